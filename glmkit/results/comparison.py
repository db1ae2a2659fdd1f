"""The functions that set several fits side by side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import pandas as pd

from glmkit.errors import GlmkitError, listing
from glmkit.evaluation.evaluate import Evaluation
from glmkit.evaluation.side_by_side import EvaluationTable
from glmkit.inference.comparison.anova_models import anova_between
from glmkit.inference.tables.candidates import GivenFits
from glmkit.inference.tables.model_table import ModelTable, criterion_name
from glmkit.inference.tables.printout import printout_of
from glmkit.inference.tables.regression_table import UNNAMED, Options, RegressionTable, regression_table
from glmkit.report.table import Table
from glmkit.results.fit import Fit


def _named(given: Sequence[Any], verb: str, evaluations: bool = False) -> tuple[dict[str, Any], bool]:
    """Fits or `evaluations`, given one by one, as a list or a dict, by name; and whether the user named them."""
    if (
        len(given) == 1
        and isinstance(given[0], Iterable)
        and not isinstance(given[0], str | Mapping | pd.DataFrame)
    ):
        given = list(given[0])
    own = len(given) == 1 and isinstance(given[0], Mapping)
    named = given[0] if own else {f"Model {number}": fit for number, fit in enumerate(given, 1)}
    if not named:
        raise GlmkitError(f"{verb} has no fits. Pass a list or a dict of them.")
    scored = [isinstance(fit, Evaluation) for fit in named.values()] if evaluations else []
    if any(scored) and not all(scored):
        raise GlmkitError(f"{verb} takes fits or evaluations, not a mixture. Call evaluate() on every fit.")
    for name, fit in named.items():
        if not (any(scored) or isinstance(fit, Fit)):
            raise GlmkitError(
                f"{name} is a {type(fit).__name__}, not a fit. Pass {verb} a list or a dict of fits."
            )
    if len(fits := {str(name): fit for name, fit in named.items()}) < len(named):
        raise GlmkitError(f"The names {listing(map(repr, named))} do not all print differently. Rename them.")
    return fits, own


@overload
def compare(
    *fits: Fit | Sequence[Fit] | Mapping[Any, Fit],
    exponentiate: bool = False,
    level: float = 0.95,
    method: str | None = None,
    crude: bool = False,
    statistic: str = "interval",
    p_values: bool = False,
    stars: bool | Sequence[float] = False,
    counts: bool = False,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    digits: int | None = None,
) -> RegressionTable: ...


@overload
def compare(*fits: Evaluation | Sequence[Evaluation] | Mapping[Any, Evaluation]) -> EvaluationTable: ...


def compare(
    *fits: Any,
    exponentiate: bool = False,
    level: float = 0.95,
    method: str | None = None,
    crude: bool = False,
    statistic: str = "interval",
    p_values: bool = False,
    stars: bool | Sequence[float] = False,
    counts: bool = False,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    digits: int | None = None,
) -> RegressionTable | EvaluationTable:
    """Set models side by side by variable and level, as a paper shows them.

    An ordered factor shows its levels against the first, and a spline its joint test. ΔAIC is given only if
    the fits share their rows, response and weights. Otherwise a note says why not.

    Given the results of `evaluate`, it sets their metrics side by side instead, and warns if they scored
    different rows. The other arguments are for fits alone.

    Parameters
    ----------
    *fits : fits of any kind or evaluations, or one list or dict of them
        The keys of a dict name the columns.
    exponentiate : bool
        Whether to show exp(estimate): odds ratios on the logit link, rate ratios on the log link.
    level : float
        The intervals' coverage.
    method : {"profile", "wald"}, optional
        As in `confint` unless given. A loaded fit has Wald intervals, and an elastic net none.
    crude : bool
        Add a first column with each term fitted alone, on the same rows.
    statistic : {"interval", "se"}
        An interval beside each estimate; or its standard error below it, with R² at the foot.
    p_values : bool
        Add each coefficient's p-value.
    stars : bool or list of float
        Mark p-values below 0.1, 0.05 and 0.01, or below the values given.
    counts : bool
        Add the events and totals, or the exposure, at each level.
    keep, drop : str or list of str, optional
        The columns, terms or coefficients to show, in this order, or to leave out.
    labels : dict, optional
        Text to show, by column, term, coefficient, or pair of a column and a level.
    digits : int, optional
        The decimals. Left out, enough for two figures of the narrowest interval.

    Returns
    -------
    RegressionTable
        `to_frame()` has ``estimate conf_low conf_high`` under each model's name, with any ``std_error``,
        ``p_value`` and counts. `plot()` is its forest plot.
    EvaluationTable
        For evaluations: metrics by model. `plot()` overlays their curves.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.glm("low ~ smoke + lwt", gk.datasets.load("birthwt"), family="binomial")
    >>> table = gk.compare(fit, crude=True, exponentiate=True)
    >>> table.to_frame().loc["smoke"].round(2).tolist()
    [2.02, 1.08, 3.8, 1.97, 1.04, 3.73]
    """
    given = exponentiate, level, method, crude, statistic, p_values, stars, counts, keep, drop, labels, digits
    named, own = _named(fits, "compare()", evaluations=True)
    if isinstance(next(iter(named.values())), Evaluation):
        for (name, default), value in zip((compare.__kwdefaults__ or {}).items(), given, strict=True):
            if type(value) is not type(default) or value != default:
                raise GlmkitError(
                    f"{name}= shapes a table of coefficients, and these are evaluations. Leave it out."
                )
        return EvaluationTable(named)
    options = Options(*given)
    if crude and len(named) == 1 and not own:
        named = {"Adjusted": named[UNNAMED]}
    return regression_table({name: fit._record for name, fit in named.items()}, options)


def aic_table(fits: Sequence[Fit] | Mapping[Any, Fit], criterion: str = "aicc") -> ModelTable[Fit]:
    """Rank fits of the same rows by an information criterion, as MuMIn's ``model.sel``.

    Parameters
    ----------
    fits : list or dict of fits
        The keys of a dict name the rows. Otherwise their terms do.
    criterion : {"aicc", "aic", "bic"}

    Returns
    -------
    ModelTable

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.lm("mpg ~ wt", gk.datasets.load("mtcars"))
    >>> gk.aic_table([fit, fit.update(". ~ . + hp")]).to_frame().round(2)
              df  log_lik  criterion  delta  weight
    wt + hp  4.0   -74.33     158.13   0.00    0.99
    wt       3.0   -80.01     166.89   8.75    0.01
    """
    if isinstance(criterion, Fit):
        raise GlmkitError("aic_table() takes its fits together. Write gk.aic_table([first, second]).")
    criterion, (named, own) = criterion_name(criterion), _named([fits], "aic_table()")
    sides = [fit.formula.partition("~")[2].strip() for fit in named.values()]
    if len(set(sides)) < len(sides):
        sides = [
            f"{side}; {printout_of(fit._record).description()}"
            for side, fit in zip(sides, named.values(), strict=True)
        ]
    names = list(named) if own or len(set(sides)) < len(sides) else sides
    records = {name: fit._record for name, fit in zip(names, named.values(), strict=True)}
    return ModelTable(GivenFits(records, named.values()), criterion)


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
