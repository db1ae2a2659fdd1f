"""The function that fits a generalised linear mixed model."""

from typing import Any

from glmkit.families import FAMILIES
from glmkit.habits import checks_keywords
from glmkit.models.glmer.model import Glmer
from glmkit.models.mixed.fit import MixedFit


@checks_keywords
def glmer(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    link: Any = None,
    quadrature: int | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    max_iter: int = 100,
) -> "GlmerFit":
    """Fit a generalised linear mixed model from an lme4 formula, by maximum likelihood.

    Parameters
    ----------
    formula : str
        With random terms, as for `lmer`.
    family : str or Family
        binomial, poisson, negative_binomial or gamma.
    quadrature : int, optional
        1 is Laplace's method. Up to 100 points of adaptive quadrature need a single term with one effect.
        Left out, it is Laplace's method, unless quadrature is possible and would move an estimate by a
        quarter of its standard error. Then points are added until the log-likelihood settles.
    data, link, weights, freq_weights, subset, offset, missing, impute, contrasts, max_iter
        As for `glm`. Weights are trials, or multiply a row's log-likelihood.

    Returns
    -------
    GlmerFit

    Examples
    --------
    >>> import glmkit as gk
    >>> cbpp = gk.datasets.load("cbpp")
    >>> fit = gk.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial")
    >>> fit.params.round(3).to_dict()
    {'(Intercept)': -1.399, 'period2': -0.992, 'period3': -1.129, 'period4': -1.58}
    """
    return GlmerFit._called(Glmer(FAMILIES["gaussian"]), **locals())


class GlmerFit(MixedFit):
    """A generalised linear mixed model, as `glmer` returns it. Its `deviance` is that given the random effects."""

    _fitting_function = staticmethod(glmer)
