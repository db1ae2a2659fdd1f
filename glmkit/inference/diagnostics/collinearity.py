"""Fox and Monette's generalised variance inflation factors, from the covariance alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, quietly, upper_root
from glmkit.engine.rank import invert
from glmkit.errors import NotAvailableError, listing
from glmkit.fitting.record import Record
from glmkit.formula.sections import prefix_of
from glmkit.report.table import Table


def aliased_names(record: Record) -> list[str]:
    estimated = record.solution.estimated[record.shown]
    return [name for name, own in zip(record.names, estimated, strict=True) if not own]


def data_columns(record: Record, variables: Sequence[str]) -> frozenset[str]:
    """The columns of the data that some of the model's variables are computed from."""
    nodes, constants = record.formula.variables, record.recipe.request.bindings.constants
    names = frozenset(name for variable in variables for name in nodes[variable].names())
    prefix = "".join(prefix_of(record.formula.sections, name) for name in variables[:1])
    return frozenset(prefix + name for name in names.difference(constants) or names)


def _inverse_root(columns: Array) -> Array:
    """F such that FFᵀ is the inverse of the columns' cross-products."""
    triangle = upper_root(columns)
    return np.asarray(scipy.linalg.solve_triangular(triangle, np.eye(len(triangle)), check_finite=False))


def _covariance_root(record: Record) -> Array:
    """A row on the boundary has a boundless working weight, so there the prior weights serve instead."""
    if not record.solution.on_boundary:
        return record.solution.root
    likelihood, source = record.likelihood, record.trained("vif() of a fit on the boundary").source
    gram = source.reduce(lambda block: block.x.gram(likelihood.rank_weights(block.outcome)))
    return invert(gram, record.finite).root


def log_inflation(record: Record, groups: Sequence[Array], base: Array) -> tuple[Array, Array]:
    """Each group's log GVIF and its size, in a model of only these groups of parameters and the `base`.

    The columns of a root of the information have the same angles as the weighted design's. Working
    on those, never on their cross-products, keeps the digits of raw polynomials.
    """
    finite = record.finite
    sizes = np.array([int((group & finite).sum()) for group in groups])
    logs = np.full(len(groups), np.nan)
    if not sizes.any():
        return logs, sizes
    columns = _inverse_root(_covariance_root(record)[finite].T).T
    fixed = columns[:, base[finite]]
    bases = [
        np.linalg.qr(np.hstack([fixed, columns[:, group[finite]]]))[0][:, fixed.shape[1] :]
        for group in groups
    ]
    root = _inverse_root(np.hstack(bases))
    for position, own in enumerate(np.split(root, np.cumsum(sizes)[:-1])):
        if len(own):
            logs[position] = 2 * np.log(np.abs(upper_root(own.T).diagonal())).sum()
    return np.maximum(logs, 0), sizes


@quietly
def vif(record: Record) -> Table:
    labels, layout = record.require("standard errors", "vif()").formula.labels, record.layout
    if len(labels) < 2:
        raise NotAvailableError(
            f"vif() compares terms with one another, and {record.formula.text} has fewer than 2. "
            "Use it on a model with more terms."
        )
    if aliased := aliased_names(record):
        raise NotAvailableError(
            f"The variance inflation is infinite, because other columns determine {listing(aliased)} exactly. "
            "Drop the terms concerned, or merge their levels."
        )
    groups = [record.term_parameters(position) for position in range(len(labels))]
    logs, sizes = log_inflation(record, groups, record.null_parameters)
    notes = []
    if not layout.intercept:
        notes.append("With no intercept the columns are not centred, so their means raise these values too.")
    if any(len(term.names) > 1 for term in layout.terms):
        notes.append("Interactions raise the values of their own variables, which does no harm.")
    if record.solution.divergence is not None:
        notes.append("Coefficients that separation leaves without a finite estimate are left out.")
    if not record.solution.converged:
        notes.append("The fit did not converge, so these values are not final.")
    columns = {"GVIF": np.exp(logs), "Df": sizes, "GVIF^(1/(2*Df))": np.exp(logs / (2 * sizes))}
    return Table(pd.DataFrame(columns, list(labels)), notes=notes)
