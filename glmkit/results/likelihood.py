"""The numbers and verbs of every model that is fitted by its likelihood."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, NotAvailableError
from glmkit.fitting.estimate import warn_of
from glmkit.fitting.record import Record
from glmkit.inference import intervals
from glmkit.inference.comparison import anova as sequential
from glmkit.inference.comparison import single_terms, stepwise, wald
from glmkit.inference.tables.candidates import AllSubsets
from glmkit.inference.tables.model_table import ModelTable, criterion_name
from glmkit.report.table import Table
from glmkit.results.base import FitBase


class LikelihoodVerbs(FitBase):
    """Standard errors, tests, intervals and selection."""

    def _with_errors(self, verb: str) -> Record:
        return self._record.require("standard errors", verb)

    def _with_likelihood(self, verb: str) -> Record:
        return self._record.require("a likelihood", verb)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._by_coefficient(self._with_errors("bse").errors)

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._by_coefficient(self._with_errors("tvalues").tvalues)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values: from z or t on `test_df`, or from Firth's tests."""
        return self._by_coefficient(self._with_errors("pvalues").pvalues)

    @property
    def test_df(self) -> pd.Series:
        """The degrees of freedom of each coefficient's test: inf for z, and NaN where there is no test."""
        record = self._with_errors("test_df")
        return self._by_coefficient(np.where(np.isnan(record.errors), np.nan, record.covariance.df_of()))

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self._with_errors("df_resid").df_resid

    @property
    def df_null(self) -> float:
        """The null model's residual degrees of freedom."""
        return self._with_errors("df_null").df_null

    @property
    def llf(self) -> float:
        """The log-likelihood; NaN for a quasi family."""
        return self._with_likelihood("llf").llf

    @property
    def llnull(self) -> float:
        """The null model's own log-likelihood."""
        return self._with_likelihood("llnull").llnull

    @property
    def aic(self) -> float:
        """Akaike's information criterion; of a robust fit, Lumley and Scott's design-based one."""
        return self._with_likelihood("aic").information_criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's information criterion: the AIC with log n in the place of 2."""
        return self._with_likelihood("bic").information_criterion("bic")

    @property
    def aicc(self) -> float:
        """The AIC with Hurvich and Tsai's correction for small samples; NaN unless n > parameters + 1."""
        value = self._with_likelihood("aicc").information_criterion("aicc")
        return math.nan if value == math.inf else value

    @property
    def dispersion(self) -> float:
        """1, or Pearson's χ² over the residual df; beside an estimated Tweedie power, the ML estimate."""
        return self._record.model.reported_dispersion(self._with_errors("dispersion"))

    @property
    def iterations(self) -> int:
        """The number of iterations."""
        return self._with_errors("iterations").solution.iterations

    @property
    def theta(self) -> float | None:
        """The negative binomial's θ, or None for other families."""
        return self._record.model.theta

    @property
    def steps(self) -> Table:
        """The path of the stepwise search that chose this model."""
        if (selection := self._record.recipe.selection) is None or selection.path is None:
            raise NotAvailableError(
                "This fit was not chosen by a search, so it has no steps. Call step() first."
            )
        return selection.path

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
        shown, matrix = self._record.shown, self._with_errors("cov_params()").covariance_matrix()
        return pd.DataFrame(matrix[np.ix_(shown, shown)], self._labels.view(), self._labels.view())

    def anova(self, type: int = 1, test: str | None = None) -> Table:
        """The analysis of deviance of the terms.

        Parameters
        ----------
        type : {1, 2, 3}
            Each term after those before it; after all that do not contain it; or after all others.
        test : {"Chisq", "LRT", "F", "Rao", "Wald", "none"}, optional
            Left out, Chisq where the dispersion is fixed, F where it is estimated, and Wald on a robust
            fit. There "LRT" is Rao and Scott's adjusted test.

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
        if isinstance(type, FitBase):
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
        test : {"Chisq", "LRT", "F", "Rao", "Wald", "none"}, optional
            Left out, Chisq where the dispersion is fixed, F where it is estimated, and Wald on a robust
            fit. There "LRT" is Rao and Scott's adjusted test.
        k : float, "bic" or "aicc"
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
        k : float, "bic" or "aicc"
            What a parameter costs: 2 for the AIC, ``"bic"`` for log n, ``"aicc"`` for the corrected AIC.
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
        return type(self)(warn_of(stepwise.step(self._record, scope, lower, direction, k, trace)))

    def all_subsets(self, lower: Any = None, criterion: str = "aicc") -> ModelTable[Self]:
        """Rank every submodel that respects marginality, on the fit's own rows, as MuMIn's ``dredge``.

        Parameters
        ----------
        lower : str or list of str, optional
            The terms that every submodel keeps. There may be up to 65,536 submodels.
        criterion : {"aicc", "aic", "bic"}

        Returns
        -------
        ModelTable

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ age + lwt + smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.all_subsets().best.formula
        'low ~ lwt + smoke'
        """
        criterion = criterion_name(criterion)
        return ModelTable(AllSubsets(self._record, lower, criterion, type(self)), criterion)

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

    def confint(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        parm: str | Sequence[str] | None = None,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Confidence intervals for the coefficients.

        Parameters
        ----------
        level : float
        method : {"profile", "wald"}, optional
            Left out, the exact roots of the profile likelihood, or Wald's on a robust fit. There
            a profile is scaled by each coefficient's design effect.
        parm : str or list of str, optional
            The coefficients or terms wanted. Only they are profiled.
        exponentiate : bool
            Give the bounds of odds or rate ratios.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial").confint().round(1)
                     2.5 %  97.5 %
        (Intercept)    5.2    23.6
        wt            -7.7    -1.8
        """
        return intervals.confint(self._record, level, method, parm, exponentiate)
