"""The function that fits a linear mixed model."""

from typing import Any

import pandas as pd

from glmkit.families import FAMILIES
from glmkit.habits import checks_keywords
from glmkit.models.lmer.model import Lmer
from glmkit.models.mixed.fit import MixedFit
from glmkit.report.table import Table


@checks_keywords
def lmer(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    weights: Any = None,
    freq_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    max_iter: int = 100,
) -> "LmerFit":
    """Fit a linear mixed model from an lme4 formula, with lmerTest's tests.

    Parameters
    ----------
    formula : str
        With random terms such as ``(1 | g)``, ``(x | g)``, ``(0 + x | g)``, ``(x || g)``, ``(1 | a/b)`` and
        ``(1 | a:b)``. Groupings may be nested or crossed.
    reml : bool
        Whether to maximise the restricted likelihood. Comparisons and searches always use the plain one.
    data, weights, freq_weights, subset, offset, missing, impute, contrasts, max_iter
        As for `glm`. A row's residual variance is divided by its weight.

    Returns
    -------
    LmerFit

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.lmer("Reaction ~ Days + (Days | Subject)", gk.datasets.load("sleepstudy"))
    >>> fit.bse.round(3).to_dict()
    {'(Intercept)': 6.825, 'Days': 1.546}
    """
    return LmerFit._called(Lmer(FAMILIES["gaussian"]), **locals())


class LmerFit(MixedFit):
    """A linear mixed model, as `lmer` returns it. Its `deviance` is −2 `llf`, and its `dispersion` is σ²."""

    _fitting_function = staticmethod(lmer)

    def anova(self, type: int = 3, test: str | None = None) -> Table:
        """F tests of the fixed terms on Satterthwaite's degrees of freedom.

        Parameters
        ----------
        type : {1, 2, 3}
            As in lmerTest, the default tests each term after all others, averaged equally over the factors
            that it interacts with. No contrasts change that.
        test : {"F", "LRT"}, optional
            "LRT" gives likelihood ratios of fits by maximum likelihood.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.lmer("Reaction ~ Days + (Days | Subject)", gk.datasets.load("sleepstudy")).anova()
        Type III Analysis of Variance Table with Satterthwaite's method
             Sum Sq Mean Sq NumDF DenDF F value    Pr(>F)
        Days  30031   30031     1    17  45.853 3.264e-06 ***
        ...
        """
        return super().anova(type, test)

    def residuals(self, type: str | None = "response", *, seed: int | None = None) -> pd.Series:
        """The differences from the fitted values, which take in the random effects.

        Parameters
        ----------
        type, seed
            As for `GlmFit.residuals`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lmer("Reaction ~ Days + (Days | Subject)", gk.datasets.load("sleepstudy"))
        >>> fit.residuals().head(2).round(2).tolist()
        [-4.1, -14.63]
        """
        return super().residuals(type, seed=seed)
