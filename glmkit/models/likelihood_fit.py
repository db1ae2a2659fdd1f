"""The numbers and verbs of every model that is fitted by its likelihood."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, NotAvailableError
from glmkit.fitting import estimate
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula.snapshot import Snapshot
from glmkit.inference import anova as sequential
from glmkit.inference import between, frames, intervals, single_terms, stepwise, summary, wald
from glmkit.models.base import Fit
from glmkit.models.diagnostic_verbs import DiagnosticVerbs
from glmkit.models.effect_verbs import EffectVerbs
from glmkit.models.scoring_verbs import ScoringVerbs
from glmkit.models.storage_verbs import StorageVerbs
from glmkit.report.table import Report, Table


class LikelihoodFit(DiagnosticVerbs, EffectVerbs, ScoringVerbs, StorageVerbs, Fit):
    """A model with standard errors, tests and intervals."""

    _steps: Table | None

    def __init__(self, record: Record, steps: Table | None = None) -> None:
        super().__init__(record)
        vars(self)["_steps"] = steps

    @classmethod
    def _fitted(cls, instructions: Recipe, data: Snapshot, quiet: bool = False) -> Self:
        record = stepwise.select_again(instructions, data)
        return cls(record if quiet else estimate.announce(record))

    def _updated(self, instructions: Recipe, data: Snapshot) -> Self:
        """The chosen terms stand; the search is not run again."""
        record = estimate.announce(estimate.fit(instructions, data))
        return type(self)(record, self._steps if instructions.selection else None)

    def __repr__(self) -> str:
        return summary.overview(self._record)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._by_coefficient(self._record.errors)

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._by_coefficient(self._record.statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values: from z, from t where the dispersion is estimated, or from Firth's tests."""
        return self._by_coefficient(self._record.pvalues)

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self._record.df_resid

    @property
    def df_null(self) -> float:
        """The null model's residual degrees of freedom."""
        return self._record.df_null

    @property
    def llf(self) -> float:
        """The log-likelihood; NaN for a quasi family."""
        return self._record.llf

    @property
    def llnull(self) -> float:
        """The null model's own log-likelihood."""
        return self._record.llnull

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._record.information_criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's information criterion."""
        return self._record.information_criterion(math.log(self.nobs))

    @property
    def dispersion(self) -> float:
        """1, or Pearson's χ² over the residual degrees of freedom."""
        return self._record.dispersion

    @property
    def iterations(self) -> int:
        """The number of iterations."""
        return self._record.solution.iterations

    @property
    def theta(self) -> float | None:
        """The negative binomial's θ, or None for other families."""
        return self._record.theta

    @property
    def steps(self) -> Table:
        """The path of the stepwise search that chose this model."""
        if self._steps is None:
            raise NotAvailableError(
                "This fit was not chosen by a search, so it has no steps. Call step() first."
            )
        return self._steps

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients, model-based or sandwich as the fit was asked for.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("mpg ~ wt", gk.datasets.load("mtcars")).cov_params().round(3)
                     (Intercept)     wt
        (Intercept)        3.525 -1.006
        wt                -1.006  0.313
        """
        shown = self._record.shown
        return pd.DataFrame(
            self._record.covariance[np.ix_(shown, shown)], self._labels.view(), self._labels.view()
        )

    def summary(self) -> Report:
        """R's summary, followed by the event, the variables that cost rows, and any caveat.

        Returns
        -------
        Report
            It prints itself and exports as a table does; ``to_frame()`` gives the coefficients.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial").summary()
        Call:
        glm(formula = am ~ wt, family = binomial)
        ...
                    Estimate Std. Error z value Pr(>|z|)
        (Intercept)   12.040      4.510   2.670  0.00759 **
        wt            -4.024      1.436  -2.801  0.00509 **
        ...
        """
        return summary.summary(self._record)

    def tidy(self, exponentiate: bool = False, conf_int: bool = False, level: float = 0.95) -> pd.DataFrame:
        """One row for each coefficient.

        Parameters
        ----------
        exponentiate : bool
            Give odds or rate ratios. The standard error stays on the link scale.
        conf_int : bool
            Add the intervals of `confint`.
        level : float
            Their coverage.

        Returns
        -------
        DataFrame
            ``term estimate std_error statistic p_value [conf_low conf_high]``.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.tidy(exponentiate=True, conf_int=True).round(3)
                  term  estimate  std_error  statistic  p_value  conf_low  conf_high
        0  (Intercept)     0.337      0.215     -5.062    0.000     0.218      0.507
        1        smoke     2.022      0.320      2.203    0.028     1.082      3.801
        """
        return frames.tidy(self._record, exponentiate, conf_int, level)

    def glance(self) -> pd.DataFrame:
        """One row: deviances, AIC, BIC, and McFadden's and Nagelkerke's R² (for `lm`, R² and F).

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.glance()[["aic", "nobs", "mcfadden_r2"]].round(3)
              aic  nobs  mcfadden_r2
        0  23.176    32        0.556
        """
        return frames.glance(self._record)

    def anova(self, type: int = 1, test: str | None = None) -> Table:
        """The analysis of deviance of the terms.

        Parameters
        ----------
        type : {1, 2, 3}
            Each term after those before it; after all that do not contain it; or after all others.
        test : {"Chisq", "LRT", "F", "Rao", "none"}, optional
            Left out, Chisq where the dispersion is fixed and F where it is estimated.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("breaks ~ wool + tension", gk.datasets.load("warpbreaks"), family="poisson").anova()
        Analysis of Deviance Table
        ...
                Df Deviance Resid. Df Resid. Dev  Pr(>Chi)
        NULL                       53     297.37
        wool     1   16.039        52     281.33 6.206e-05 ***
        tension  2   70.942        50     210.39 3.938e-16 ***
        ...
        """
        if isinstance(type, Fit):
            raise GlmkitError(
                "fit.anova() tests one fit's terms. To compare fits, use gk.anova(first, second)."
            )
        return sequential.anova(self._record, type, test)

    def drop1(self, scope: Any = None, test: str | None = None, k: float | str = 2) -> Table:
        """Drop each term in turn.

        Parameters
        ----------
        scope : str or list of str, optional
            The terms to try. Left out, all that no other term contains.
        test : {"Chisq", "LRT", "F", "Rao", "none"}, optional
            Left out, Chisq where the dispersion is fixed and F where it is estimated.
        k : float or "bic"
            What a parameter costs in the AIC column.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("low ~ lwt + smoke", gk.datasets.load("birthwt"), family="binomial").drop1()
        Single term deletions
        ...
               Df Deviance    AIC    LRT Pr(>Chi)
        <none>      224.34 230.34
        lwt     1   229.81 233.81 5.4639  0.01941 *
        smoke   1   228.69 232.69 4.3500  0.03701 *
        ...
        """
        return single_terms.drop1(self._record, scope, test, k)

    def add1(self, scope: Any, test: str | None = None, k: float | str = 2) -> Table:
        """Add each term of a scope in turn, on the rows where the whole scope is present.

        Parameters
        ----------
        scope : str or list of str
            A formula such as ``"~ .^2 + x"``. A term is tried once its margins are in the model.
        test, k
            As for `drop1`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ lwt", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.add1("~ . + smoke + ht").to_frame()["AIC"].round(2).to_dict()
        {'<none>': 232.69, 'smoke': 230.34, 'ht': 227.14}
        """
        return single_terms.add1(self._record, scope, test, k)

    def step(
        self,
        scope: Any = None,
        *,
        lower: Any = None,
        direction: str = "both",
        k: float | str = 2,
        trace: bool = False,
    ) -> Self:
        """Choose terms one at a time by an information criterion.

        The rows are fixed once, as those where the whole scope is present.

        Parameters
        ----------
        scope : str or fit, optional
            The largest model, such as ``"~ .^2"``. Left out, the fit's own terms.
        lower : str, optional
            The terms that must stay.
        direction : {"both", "backward", "forward"}
        k : float or "bic"
            What a parameter costs: 2 for the AIC, ``"bic"`` for log n.
        trace : bool
            Print R's trace.

        Returns
        -------
        fit
            The chosen model. Its `steps` is the path, and cross-validation repeats the search.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ age + lwt + smoke + ftv", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.step().formula
        'low ~ lwt + smoke'
        """
        record, steps = stepwise.step(self._record, scope, lower, direction, k, trace)
        return type(self)(estimate.announce(record), steps)

    def wald_test(self, what: str | list[str]) -> wald.WaldTest:
        """Test terms or linear constraints on the fit's covariance.

        Parameters
        ----------
        what : str or list of str
            A term, several terms, or constraints such as ``"rank2 = rank3, gre = 0"``.

        Returns
        -------
        WaldTest
            With `statistic`, `df` and `pvalue`: chi-squared, or F where the dispersion is estimated.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("breaks ~ tension", gk.datasets.load("warpbreaks"), family="poisson")
        >>> round(fit.wald_test("tensionM = tensionH").statistic, 2)
        8.33
        """
        return wald.wald_test(self._record, what)

    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        level : float
        method : {"profile", "wald"}, optional
            Left out, the exact roots of the profile likelihood, or Wald's under a sandwich covariance.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial").confint().round(1)
                     2.5 %  97.5 %
        (Intercept)    5.2    23.6
        wt            -7.7    -1.8
        """
        return intervals.confint(self._record, level, method)


def anova(*fits: LikelihoodFit, test: str | None = None) -> Table:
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
        if not isinstance(fit, LikelihoodFit):
            raise GlmkitError(
                f"anova() takes fits of glm, lm, multinomial or ordinal, not {type(fit).__name__}."
            )
    return (
        fits[0].anova(test=test)
        if len(fits) == 1
        else between.anova_between([fit._record for fit in fits], test)
    )
