"""Confidence intervals for coefficients: by profile likelihood or by Wald's rule."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import critical_value
from glmkit.errors import NotAvailableError, check_choice, check_number
from glmkit.fitting.record import Record
from glmkit.report.progress import progress


def default_method(record: Record) -> str:
    """As in R's survey package, a robust fit takes Wald's intervals."""
    return "wald" if record.recipe.robust else "profile"


@quietly
def interval_bounds(record: Record, level: float = 0.95, method: str | None = None) -> Array:
    """The lower and the upper bound of every reported parameter."""
    check_number("level", level, 0, 1)
    check_choice("method", method, (None, "profile", "wald"))
    covariance = record.require("standard errors", "confint()").covariance
    reach = critical_value(level, covariance.df_of())
    solution = record.solution
    quadratic = record.model.is_quadratic(record) or record.exact
    if method == "profile":
        record.require("a likelihood", "confint() by profile")
    if (method or default_method(record)) == "wald" or quadratic:
        return np.asarray(
            (record.estimates[:, None] + np.outer(record.errors * reach, [-1, 1]))[record.shown]
        )
    record.trained("confint() by profile, unlike method='wald',")
    if not solution.converged:
        raise NotAvailableError(
            "The fit did not converge, so it has no profile. Raise max_iter, or simplify the model."
        )
    rises = record.model.profile_rises(record, level)
    bounds = np.full((len(solution.params), 2), np.nan)
    which = np.flatnonzero(solution.estimated & (rises > 0))
    if len(which):
        with progress("confint"):
            bounds[which] = record.model.profile_bounds(record, which, rises[which])
    return np.asarray(bounds[record.shown])


def bounds_frame(bounds: Array, names: Sequence[str], level: float) -> pd.DataFrame:
    tail = 50 * (1 - level)
    places = len(np.format_float_positional(tail, 3, fractional=False).partition(".")[2].rstrip("0"))
    shares = (f"{share:.{places}f}" for share in (tail, 100 - tail))
    return pd.DataFrame(bounds, list(names), [f"{share} %" for share in shares])


def confint(record: Record, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
    return bounds_frame(interval_bounds(record, level, method), record.names, level)
