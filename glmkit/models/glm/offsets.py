"""The check for an exposure that was given as an offset without its log."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.problem import Problem
from glmkit.engine.solve import maximise
from glmkit.errors import DataError
from glmkit.fitting.record import Record
from glmkit.formula.syntax import Node
from glmkit.formula.values import as_number
from glmkit.inference.diagnostics.checks import Check
from glmkit.inference.diagnostics.findings import Finding

# The fall in scaled deviance that counts as evidence: about χ² on 1 df at the level of the other checks.
_EVIDENCE = 10.0
# A call of log, or a column such as log_years or lnPop. Not one such as catalogue or n_logins.
_LOGGED = re.compile(r"(?<![A-Za-z])(?:[Ll]og|LOG|[Ll]n|LN)(?![a-z])|(?<=[a-z])(?:Log|Ln)(?![a-z])")


def _deviance(record: Record, offset: Array) -> float:
    rows = record.trained("check()").in_memory("check()")[1].with_outcome(offset=offset)
    try:
        refit = maximise(Problem.of(rows, record.model.nested(record)[0]))
    except DataError:
        return np.nan
    return refit.deviance if refit.converged else np.nan


def _unlogged(record: Record, nodes: list[Node]) -> Finding | None:
    frame, rows = record.trained("check()").in_memory("check()")
    for node in nodes:
        values = as_number(frame.values[node.text])
        if values.min() <= 0 or values.min() == values.max():
            continue
        others = rows.outcome.offset - values
        logged = _deviance(record, others + np.log(values))
        # Over-dispersion inflates any difference. This deviance, or else the fit's, bounds it.
        scale = min(logged, record.deviance) / max(record.df_resid, 1)
        scale = max(scale, 1.0) if record.likelihood.fixed_dispersion else scale
        # A log only flattens an offset that the response does not follow, so it must beat having none too.
        as_given = record.model.nested(record)[1].deviance
        if logged + _EVIDENCE * scale < as_given and logged < _deviance(record, others):
            inner = node.parts[0] if node.is_call("offset") else node
            name = "the exposure" if node.text == "(offset)" else inner.text
            subject = "The offset" if node.text == "(offset)" else f"The offset {name}"
            return Finding(
                "offset",
                (node.text,),
                f"{subject} looks like an exposure without its log: it multiplies the mean by exp({name}), "
                f"and with its log the deviance is {as_given - logged:,.1f} lower.",
                f"Use log({name}) as the offset.",
            )
    return None


def offset_checks(record: Record, no_rows: str | None) -> Iterator[Check]:
    nodes = [node for node in record.recipe.request.offsets if not _LOGGED.search(node.text)]
    if nodes and record.family.link.name == "log":
        in_partitions = record.training and record.training.frame is None
        yield (
            "offset",
            partial(_unlogged, record, nodes),
            "the rows are in a Dask frame" if in_partitions else no_rows,
        )
