"""Generalised linear models, and the linear model as a thin layer on them."""

from collections.abc import Callable
from typing import Any, ClassVar

import pandas as pd

from glmkit.fitting import residuals
from glmkit.fitting.export import to_statsmodels
from glmkit.inference.frames import linear_fit
from glmkit.models.diagnostic_verbs import GlmDiagnosticVerbs
from glmkit.models.likelihood_fit import LikelihoodFit


def glm(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    link: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
    class_weight: str | dict[Any, float] | None = None,
    method: str = "ml",
    start: Any = None,
    tol: float = 1e-8,
    max_iter: int = 100,
) -> "GlmFit":
    """Fit a generalised linear model from an R formula.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + factor(g)"``. A binomial response is 0/1, boolean, two labels (the second
        is the event), a proportion with `weights`, or ``cbind(successes, failures)``.
    data : table
        A pandas, Polars or Dask frame, an Arrow table, or a dict of columns.
    family : str or Family
        gaussian, binomial, poisson, gamma, inverse_gaussian, quasibinomial, quasipoisson,
        negative_binomial, an object from `glmkit.families`, or a statsmodels family.
    link : str or Link, optional
        logit, probit, cloglog, cauchit, log, identity, inverse, sqrt or 1/mu^2.
    weights, freq_weights, offset : str or values, optional
        R's prior weights; counts of repeated rows; a known part of the linear predictor. Each is a
        column name, an expression, a Series (matched by index) or an array. A row of weight 0 is absent.
    missing : {"drop", "raise"}
        What an incomplete row gets.
    impute : str or dict, optional
        "mean", "median", "mode", "level" or "regression", for all predictors or by column.
    contrasts : dict, optional
        By variable: "treatment", "sum", "helmert", "poly" or a matrix.
    cov_type : {"model", "HC0", "HC1", "HC2", "HC3"}
        The covariance, which every standard error, Wald test and interval then uses.
    cluster : str or values, optional
        The groups within which errors may be correlated.
    class_weight : "balanced" or dict, optional
        Weights by class. They imply sandwich errors.
    method : {"ml", "firth"}
        Maximum likelihood, or Firth's penalised logistic regression.
    start : values, optional
        Coefficients to start from. No family or link needs them.
    tol, max_iter
        R's rule on the relative change in deviance, and the most iterations.

    Returns
    -------
    GlmFit

    Examples
    --------
    >>> import glmkit as gk
    >>> titanic = gk.datasets.load("titanic")
    >>> fit = gk.glm("Survived ~ Pclass + Sex + Age", titanic, family="binomial")
    >>> fit.params.round(3).to_dict()
    {'(Intercept)': 5.056, 'Pclass': -1.289, 'Sexmale': -2.522, 'Age': -0.037}
    """
    return GlmFit._called("glm", **locals())


def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
) -> "LmFit":
    """Fit a linear model, with R's summary, sums of squares and prediction intervals.

    Parameters
    ----------
    formula, data, weights, freq_weights, offset, missing, impute, contrasts, cov_type, cluster
        As for `glm`.

    Returns
    -------
    LmFit

    Examples
    --------
    >>> import glmkit as gk
    >>> round(gk.lm("mpg ~ wt + hp", gk.datasets.load("mtcars")).rsquared, 4)
    0.8268
    """
    return LmFit._called("lm", **locals())


class GlmFit(GlmDiagnosticVerbs, LikelihoodFit):
    """A generalised linear model, as `glm` returns it."""

    _fitting_function: ClassVar[Callable[..., Any]] = staticmethod(glm)

    def residuals(self, type: str = "deviance", *, seed: int | None = None) -> pd.Series:
        """The residual of each row used.

        Parameters
        ----------
        type : {"deviance", "pearson", "working", "response", "quantile"}
            Quantile residuals are standard normal under a true model, whatever the family.
        seed : int, optional
            For the quantile residuals of counts, which are randomised.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("breaks ~ wool", gk.datasets.load("warpbreaks"), family="poisson")
        >>> fit.residuals("pearson").head(2).round(3).tolist()
        [-0.904, -0.186]
        """
        return residuals.residuals(self._record, type, seed)

    def to_statsmodels(self) -> Any:
        """The same model as statsmodels results, without any aliased columns.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.to_statsmodels().params.round(3).to_dict()
        {'(Intercept)': 12.04, 'wt': -4.024}
        """
        return to_statsmodels(self._record)


class LmFit(GlmFit):
    """A linear model, as `lm` returns it."""

    _fitting_function = staticmethod(lm)

    @property
    def rsquared(self) -> float:
        """The share of the variation that the terms explain."""
        return linear_fit(self._record)["r_squared"]

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the number of coefficients."""
        return linear_fit(self._record)["adj_r_squared"]

    def residuals(self, type: str = "response", *, seed: int | None = None) -> pd.Series:
        """As for `glm`, but, as in R, the default is the plain difference from the fitted value.

        Parameters
        ----------
        type, seed
            As for `GlmFit.residuals`.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).residuals().head(2).round(3).tolist()
        [-2.283, -0.92]
        """
        return super().residuals(type, seed=seed)
