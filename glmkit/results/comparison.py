"""The functions that set several fits side by side."""

from collections.abc import Mapping
from typing import Any

from glmkit.errors import GlmkitError, check_choice, listing
from glmkit.inference.comparison.anova_models import anova_between
from glmkit.inference.tables.regression_table import paper_table
from glmkit.report.table import Table
from glmkit.results.fit import Fit


def compare(
    *fits: Fit | Mapping[Any, Fit], exponentiate: bool = False, level: float = 0.95, method: str | None = None
) -> Table:
    """Set models side by side: estimates with intervals, reference levels, N, AIC, BIC and ΔAIC.

    ΔAIC is given only if the fits share their rows, response and weights. Otherwise a note says why not.

    Parameters
    ----------
    *fits : fits of any kind, or one dict of them
        The keys of a dict name the columns.
    exponentiate : bool
        Whether to show exp(estimate): odds ratios on the logit link, rate ratios on the log link.
    level : float
        The intervals' coverage.
    method : {"profile", "wald"}, optional
        As in `confint` unless given. A loaded fit has Wald intervals, and an elastic net none.

    Returns
    -------
    Table
        `to_frame()` has the columns ``estimate conf_low conf_high`` under each model's name.

    Examples
    --------
    >>> import glmkit as gk
    >>> crude = gk.glm("low ~ smoke", gk.datasets.load("birthwt"), family="binomial")
    >>> table = gk.compare({"Crude": crude, "Adjusted": crude.update(". ~ . + lwt")}, exponentiate=True)
    >>> table.to_frame().loc["smoke", "Adjusted"].round(2).tolist()
    [1.97, 1.04, 3.73]
    """
    check_choice("exponentiate", exponentiate, (False, True))
    named: Mapping[Any, Any] = {f"Model {number}": fit for number, fit in enumerate(fits, 1)}
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        named = fits[0]
    if not named:
        raise GlmkitError("compare() has no fits. Call gk.compare(first, second), or pass a dict of fits.")
    for name, fit in named.items():
        if not isinstance(fit, Fit):
            raise GlmkitError(
                f"{name} is a {type(fit).__name__}, not a fit. "
                "Call gk.compare(first, second), gk.compare(*fits), or pass one dict of fits."
            )
    records = {str(name): fit._record for name, fit in named.items()}
    if len(records) < len(named):
        raise GlmkitError(f"The names {listing(map(repr, named))} do not all print differently. Rename them.")
    return paper_table(records, exponentiate, level, method)


def anova(*fits: Fit, test: str | None = None) -> Table:
    """Compare nested fits, each with the one before it.

    Parameters
    ----------
    *fits
        Models of the same rows, response and weights, nested by the span of their columns. One fit
        gives its sequential table.
    test : {"Chisq", "LRT", "F", "Rao", "none"}, optional
        Left out, Chisq where the dispersion is fixed and F where it is estimated.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.glm("low ~ lwt", gk.datasets.load("birthwt"), family="binomial")
    >>> gk.anova(fit, fit.update(". ~ . + smoke"))
    Analysis of Deviance Table
    <BLANKLINE>
    Model 1: low ~ lwt
    Model 2: low ~ lwt + smoke
      Resid. Df Resid. Dev Df Deviance Pr(>Chi)
    1       187     228.69
    2       186     224.34  1     4.35  0.03701 *
    ...
    """
    for fit in fits or [None]:
        if not isinstance(fit, Fit):
            raise GlmkitError(f"anova() takes glmkit's fits, not {type(fit).__name__}.")
    if len(fits) == 1:
        return fits[0].anova(test=test)
    return anova_between([fit._record.require("standard errors", "anova()") for fit in fits], test)
