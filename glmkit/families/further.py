"""R's `quasi`, and the families whose likelihood is no GLM's. Those give a range, a link and a score of predictions."""

import math
from typing import Any

from glmkit.arrays import Array
from glmkit.errors import check_choice
from glmkit.families.distributions import Binomial, Gamma, Gaussian, InverseGaussian, Poisson
from glmkit.families.family import Family
from glmkit.families.links import Link

_VARIANCES: dict[str, type[Family]] = {
    "constant": Gaussian,
    "mu(1-mu)": Binomial,
    "mu": Poisson,
    "mu^2": Gamma,
    "mu^3": InverseGaussian,
}


class Quasi(Family):
    """A mean and a variance function, without a distribution. As in R, the link is the identity by default.

    Parameters
    ----------
    variance : {"constant", "mu(1-mu)", "mu", "mu^2", "mu^3"}
    link : str or Link, optional

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.families.Quasi(variance="mu^2", link="log")
    Family: quasi(variance = "mu^2")
    Link function: log
    """

    def __init__(self, variance: str = "constant", link: str | Link | None = None) -> None:
        super().__init__(link)
        check_choice("variance", variance, _VARIANCES)
        self.variance_name, self.name = variance, f'quasi(variance = "{variance}")'
        self._like = like = _VARIANCES[variance]()
        self.mean_range, self.includes_ends = like.mean_range, like.includes_ends
        self._variance_power = like._variance_power

    @property
    def log_concave(self) -> bool:
        return self._like.with_link(self.link).log_concave

    def variance(self, mu: Array) -> Array:
        return self._like.variance(mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return self._like.unit_deviance(y, mu)

    def starting_mean(self, y: Array, weights: Any) -> Array:
        return self._like.starting_mean(y, weights)


class Beta(Family):
    """Proportions strictly between 0 and 1, with variance μ(1 − μ) / (1 + φ), on the logit link by default."""

    name = "beta"
    default_link = "logit"
    mean_range = (0.0, 1.0)
    includes_ends = is_glm = False
    range_remedy = (
        "A beta response is never exactly 0 or 1. Use family='quasibinomial', which allows both; or "
        "'beta_binomial' with cbind(successes, failures) for counts; or squeeze the n values in by "
        "(y * (n - 1) + 0.5) / n. Divide percentages by 100"
    )

    def variance(self, mu: Array) -> Array:
        return Binomial().variance(mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return Binomial().unit_deviance(y, mu)


class BetaBinomial(Binomial):
    """Successes out of trials whose probability varies from row to row as a beta with precision φ."""

    name = "beta_binomial"
    is_glm = False


class TruncatedPoisson(Poisson):
    """A Poisson count that cannot be 0. The coefficients are those of the count before it was truncated."""

    name = "truncated_poisson"
    mean_range = (1.0, math.inf)
    is_glm = False
    range_remedy = "Use gk.hurdle, which models the zeros too, or leave them out with subset="


class TruncatedNegativeBinomial(TruncatedPoisson):
    """A negative binomial count that cannot be 0."""

    name = "truncated_negative_binomial"
