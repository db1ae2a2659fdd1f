"""The function that fits a linear model."""

from typing import Any

import pandas as pd

from glmkit.families import FAMILIES
from glmkit.habits import checks_keywords
from glmkit.models.glm.fit import GlmFit
from glmkit.models.lm.model import Lm
from glmkit.models.lm.tables import linear_fit


@checks_keywords
def lm(
    formula: str,
    data: Any,
    *,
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
) -> "LmFit":
    """Fit a linear model, with R's summary, sums of squares and prediction intervals.

    Parameters
    ----------
    formula, data, weights, freq_weights, offset, missing, impute, contrasts, cov_type, cluster
        As for `glm`.
    sampling_weights, subset, strata, fpc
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
    return LmFit._called(Lm(FAMILIES["gaussian"]), **locals())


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

    def residuals(self, type: str | None = "response", *, seed: int | None = None) -> pd.Series:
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
