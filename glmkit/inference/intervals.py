"""Confidence intervals for coefficients: by profile likelihood or by Wald's rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import critical_value
from glmkit.errors import (
    GlmkitError,
    NotAvailableError,
    check_choice,
    check_number,
    listing,
    names_in,
    suggestion,
)
from glmkit.fitting.record import Record
from glmkit.report.progress import progress


def default_method(record: Record) -> str:
    """As in R's survey package, a robust fit takes Wald's intervals."""
    return "wald" if record.recipe.robust or record.members else "profile"


@quietly
def interval_bounds(
    record: Record, level: float = 0.95, method: str | None = None, wanted: Array | None = None
) -> Array:
    """The lower and the upper bound of the parameters at some positions, or of all that are reported."""
    wanted = record.shown if wanted is None else wanted
    check_number("level", level, 0, 1)
    check_choice("method", method, (None, "profile", "wald"))
    covariance = record.require("standard errors", "confint()").covariance
    reach = critical_value(level, covariance.df_of())
    solution = record.solution
    quadratic = record.model.is_quadratic(record) or record.exact
    if method == "profile":
        record.require("a likelihood", "confint() by profile")
    if (method or default_method(record)) == "wald" or quadratic:
        return np.asarray((record.estimates[:, None] + np.outer(record.errors * reach, [-1, 1]))[wanted])
    record.trained("confint() by profile, unlike method='wald',")
    if not solution.converged:
        raise NotAvailableError(
            "The fit did not converge, so it has no profile. Raise max_iter, or simplify the model."
        )
    rises = record.model.profile_rises(record, level)
    bounds = np.full((len(solution.params), 2), np.nan)
    which = np.intersect1d(np.flatnonzero(solution.estimated & (rises > 0)), wanted)
    if len(which):
        with progress("confint"):
            bounds[which] = record.model.profile_bounds(record, which, rises[which])
    return np.asarray(bounds[wanted])


def bounds_frame(bounds: Array, names: Sequence[str], level: float) -> pd.DataFrame:
    tail = 50 * (1 - level)
    places = len(np.format_float_positional(tail, 3, fractional=False).partition(".")[2].rstrip("0"))
    shares = (f"{share:.{places}f}" for share in (tail, 100 - tail))
    return pd.DataFrame(bounds, list(names), [f"{share} %" for share in shares])


def named_parameters(record: Record, parm: Any) -> Array:
    """The places among the reported parameters of those that `parm` names, by their own name or their term's."""
    names, labels, places = np.array(record.names, dtype=object), record.formula.labels, list[int]()
    for name in names_in("parm", parm):
        if name in record.names:
            places += np.flatnonzero(names == name).tolist()
        elif name in labels:
            places += np.flatnonzero(record.term_parameters(labels.index(name))[record.shown]).tolist()
        else:
            hint = suggestion(name, [*names, *labels]) or f" The coefficients are {listing(names)}."
            raise GlmkitError(f"parm names {name!r}, which is no coefficient or term of the model.{hint}")
    return np.array(list(dict.fromkeys(places)), dtype=int)


@quietly
def confint(record: Record, level: Any, method: str | None, parm: Any, exponentiate: bool) -> pd.DataFrame:
    if isinstance(level, str | list | tuple):
        raise GlmkitError(f"The first argument of confint() is the level. Write confint(parm={level!r}).")
    check_choice("exponentiate", exponentiate, (False, True))
    places = np.arange(len(record.shown)) if parm is None else named_parameters(record, parm)
    bounds = interval_bounds(record, level, method, record.shown[places])
    return bounds_frame(np.exp(bounds) if exponentiate else bounds, [record.names[i] for i in places], level)
