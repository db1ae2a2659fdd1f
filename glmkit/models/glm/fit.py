"""The function that fits a generalised linear model."""

from collections.abc import Callable
from typing import Any, ClassVar

import pandas as pd

# glm() fits these models too, and each makes itself known when it is imported.
import glmkit.models.absorbed.model as _absorbed  # noqa: F401
import glmkit.models.beta.model as _beta  # noqa: F401
import glmkit.models.counts.model as _counts  # noqa: F401
import glmkit.models.firth.model as _firth  # noqa: F401
import glmkit.models.negative_binomial.model as _negative_binomial  # noqa: F401
import glmkit.models.tweedie.model as _tweedie  # noqa: F401
from glmkit.errors import NotAvailableError
from glmkit.families import FAMILIES
from glmkit.habits import checks_keywords
from glmkit.models.absorbed.effects import AbsorbedEffects
from glmkit.models.glm.model import Glm
from glmkit.results.fit import Fit


@checks_keywords
def glm(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    link: Any = None,
    precision: str | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
    strata: Any = None,
    fpc: Any = None,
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
        is the event), a proportion with `weights`, or ``cbind(successes, failures)``. The effects of
        groups after a ``|`` are absorbed, as in ``"y ~ x | firm + region^year"``.
    data : table
        A pandas, Polars or Dask frame, an Arrow table, or a dict of columns.
    family : str or Family
        gaussian, binomial, poisson, gamma, inverse_gaussian, quasibinomial, quasipoisson,
        negative_binomial, beta, beta_binomial, truncated_poisson, truncated_negative_binomial, an object
        from `glmkit.families`, or a statsmodels family.
    link : str or Link, optional
        logit, probit, cloglog, loglog, cauchit, log, identity, inverse, sqrt or 1/mu^2.
    precision : str, optional
        Such as ``"~ z"``: a formula for log φ of a beta or beta-binomial, or log θ of a negative binomial.
        Its coefficients and terms are named ``precision_z``.
    weights, freq_weights, offset : str or values, optional
        R's prior weights; counts of repeated rows; a known part of the linear predictor. Each is a
        column name, an expression, a Series (matched by index) or an array. A row of weight 0 is absent.
        Fractional `weights` on a 0/1 or whole-count response are taken as sampling weights.
    sampling_weights : str or values, optional
        Survey or propensity weights. Their scale changes nothing, and the errors are design-based.
    subset : str or values, optional
        Which rows to use, such as ``"age >= 18"``. In a survey design it is a domain.
    missing : {"drop", "raise"}
        What an incomplete row gets.
    impute : str or dict, optional
        "mean", "median", "mode", "level" or "regression", for all predictors or by column.
    contrasts : dict, optional
        By variable: "treatment", "sum", "helmert", "poly" or a matrix.
    cov_type : {"model", "HC0", "HC1", "HC2", "HC3"}
        The covariance, which every standard error, test and interval then uses. Left at "model", it
        follows from the clusters and the weights.
    cluster : str, list of str or values, optional
        The groups within which errors may be correlated. ``"firm + year"`` is two-way, and
        ``"region:year"`` gives cells. In a survey design, the first-stage units.
    strata, fpc : str or values, optional
        A survey's strata (``"a:b"`` for cells), and the population's count of first-stage units in each.
    class_weight : "balanced" or dict, optional
        Weights by class. They are treated as sampling weights.
    method : {"ml", "firth"}
        Maximum likelihood, or Firth's penalised logistic regression.
    start : values, optional
        Coefficients to start from. No family or link needs them.
    tol, max_iter
        R's rule on the relative change in deviance, and the most iterations. `tol` ends R's own iterations,
        which a plain fit of up to 20,000 rows repeats. Every fit then checks that it is at the maximum.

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
    return GlmFit._called(Glm(FAMILIES["gaussian"]), **locals())


class GlmFit(Fit):
    """A generalised linear model, as `glm` returns it."""

    _fitting_function: ClassVar[Callable[..., Any]] = staticmethod(glm)

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """The absorbed effects of each grouping after the `|`. The first takes in the intercept."""
        if not isinstance(groups := self._record.groups, AbsorbedEffects):
            raise NotAvailableError(
                "fixed_effects are those after a |, as in y ~ x | firm, and this fit has none."
            )
        return groups.by_grouping()
