"""What a family is, and everything that follows from its variance, deviance and link."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from glmkit.arrays import Array, quietly, total, weighted
from glmkit.errors import check_choice
from glmkit.families.links import LINKS, Link
from glmkit.lazy import cached_property

# The deviance, and for each row the score and the expected information in its linear predictor.
Derivatives = tuple[Any, Array, Array]
Bounds = tuple[Any, Any]


@dataclass
class Observed:
    """The response on some rows, with the constants that every pass over them needs again."""

    y: Array
    weights: Array | None = None

    @cached_property
    def binary(self) -> bool:
        return not np.vecdot(self.y, 1 - self.y)

    @cached_property
    def largest(self) -> float:
        return float(self.y.max(initial=0))

    @cached_property
    def saturated_binomial(self) -> Any:
        """Σ w (y log y + (1 − y) log(1 − y))."""
        entropy = scipy.special.entr
        return 0.0 if self.binary else -total(entropy(self.y) + entropy(1 - self.y), self.weights)

    @cached_property
    def saturated_poisson(self) -> Any:
        """Σ w (y log y − y)."""
        return total(self.y * (np.log(self.y + (self.y == 0)) - 1), self.weights)


class Family(ABC):
    """A distribution for the response, with its link.

    A family of your own sets the attributes below and defines `variance` and `unit_deviance`.
    With `log_density` too it has a likelihood, and so an AIC.

    Parameters
    ----------
    link : str or Link, optional
        The family's `default_link` if left out.

    Attributes
    ----------
    name : str
        As printed in summaries.
    default_link : str
    mean_range : tuple of float
        The open interval in which the mean lies.
    includes_ends : bool
        Whether a response may equal an end of that interval, as a count of 0 does.
    fixed_dispersion : bool
        Whether the dispersion is 1 rather than estimated.

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.families.Binomial("probit")
    Family: binomial
    Link function: probit
    """

    name = "custom"
    default_link = "identity"
    mean_range = (-math.inf, math.inf)
    includes_ends = True
    fixed_dispersion = False
    _variance_power = math.nan
    # Whether the response is a count without an upper end.
    counts = False
    # Whether its variance function and deviance are all that a fit needs.
    is_glm = True
    # What to do about a response outside the range.
    range_remedy = ""

    def __init__(self, link: str | Link | None = None) -> None:
        self.link = as_link(self.default_link if link is None else link)

    @abstractmethod
    def variance(self, mu: Array) -> Array:
        """The variance at the mean `mu`, up to the dispersion.

        Examples
        --------
        >>> import glmkit as gk
        >>> import numpy as np
        >>> gk.families.Gamma().variance(np.array([1.0, 3.0])).tolist()
        [1.0, 9.0]
        """

    @abstractmethod
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        """Each row's deviance at a weight of 1.

        Examples
        --------
        >>> import glmkit as gk
        >>> import numpy as np
        >>> gk.families.Poisson().unit_deviance(np.array([0.0, 2.0]), np.array([2.0, 2.0])).tolist()
        [4.0, 0.0]
        """

    def log_density(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Array:
        """Each row's log-likelihood, with its prior weight. NaN for a family without a likelihood.

        Examples
        --------
        >>> import glmkit as gk
        >>> import numpy as np
        >>> gk.families.Poisson().log_density(np.array([0.0]), np.array([2.0]), 1, 1).tolist()
        [-2.0]
        """
        return np.full(np.shape(y), np.nan)

    def starting_mean(self, y: Array, weights: Any) -> Array:
        """A mean near each response, for the first iteration.

        Examples
        --------
        >>> import glmkit as gk
        >>> import numpy as np
        >>> gk.families.Poisson().starting_mean(np.array([0.0, 2.0]), 1).tolist()
        [0.1, 2.1]
        """
        return y

    def likelihood_dispersion(self, deviance: Any, rows: float, weight: float) -> Any:
        """The dispersion at which the log-likelihood is reported, given the total rows and weight.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.families.Gaussian().likelihood_dispersion(30.0, 10, 10)
        3.0
        """
        return 1.0 if self.fixed_dispersion else deviance / weight

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: float) -> Bounds | None:
        """P(Y < y) and P(Y ≤ y), from which quantile residuals are drawn, if the family has them.

        Examples
        --------
        >>> import glmkit as gk
        >>> import numpy as np
        >>> np.round(gk.families.Poisson().probability_bounds(np.ones(1), np.ones(1), 1, 1), 3).tolist()
        [[0.368], [0.736]]
        """
        return None

    def draw(self, mu: Array, weights: Any, dispersion: float, rng: np.random.Generator) -> Array | None:
        """A random response for each mean, if the family has a distribution.

        Examples
        --------
        >>> import glmkit as gk
        >>> import numpy as np
        >>> gk.families.Binomial().draw(np.array([0.0, 1.0]), 5, 1, np.random.default_rng(1)).tolist()
        [0.0, 1.0]
        """
        return None

    def with_link(self, link: str | Link) -> Self:
        """The same family on another link.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.families.Gamma().with_link("log").link
        Log()
        """
        other = copy.copy(self)
        for derived in ("means", "edges"):
            vars(other).pop(derived, None)
        other.link = as_link(link)
        return other

    @cached_property
    def means(self) -> tuple[float, float]:
        """The interval of means that both the family and its link allow."""
        (low, high), (link_low, link_high) = self.mean_range, self.link.mean_range
        return max(low, link_low), min(high, link_high)

    @cached_property
    @quietly
    def edges(self) -> tuple[float, float]:
        """The linear predictor at the lowest and at the highest mean; finite where a fit can run into it."""
        low, high = self.link(np.array(self.means))
        return (float(low), float(high)) if low < high or low > high else (-math.inf, math.inf)

    @property
    def log_concave(self) -> bool:
        """Whether the likelihood is known to be concave in the linear predictor, and so has one peak."""
        power = 0.0 if self.link.name == "log" else getattr(self.link, "power", math.nan)
        return 1 - self._variance_power <= power <= 2 - self._variance_power

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.edges[0]) or math.isfinite(self.edges[1])

    def derivatives(self, observed: Observed, eta: Array) -> Derivatives:
        """The deviance, and each row's score and expected information."""
        mu, slope = self.link.inverse(eta), self.link.derivative(eta)
        # Dividing first keeps a tiny mean's slope from underflowing when squared.
        ratio = weighted(slope / np.maximum(self.variance(mu), 1e-300), observed.weights)
        deviance = total(self.unit_deviance(observed.y, mu), observed.weights)
        return deviance, (observed.y - mu) * ratio, slope * ratio

    def row_deviance(self, y: Array, eta: Array) -> Array:
        """The unit deviance, from the linear predictor."""
        return self.unit_deviance(y, self.link.inverse(eta))

    def room(self, eta: Array) -> Any:
        """How far each linear predictor is from changing its row's weight by a large factor."""
        low, high = self.means
        if self.link.name == "logit" or (self.link.name == "log" and high == math.inf):
            return 1.0
        if self.link.name == "identity" and not self.bounded:
            return math.inf
        if (low, high) == (0, 1):
            _, _, over_lower, over_upper = self.link.tails(eta)
            # A row whose weight has underflowed has no weight to change.
            return np.where(over_lower * over_upper > 1e-200, 1 / np.abs(over_lower + over_upper), np.inf)
        mu = self.link.inverse(eta)
        return np.minimum(np.minimum(mu - low, high - mu), np.abs(mu)) / np.abs(self.link.derivative(eta))

    def curvature(self, eta: Array, score: Array, expected: Array) -> Array:
        """Each row's observed information. Finite differences are used, so a new family needs no more derivatives."""
        low, high = sorted(self.edges)
        step = 1e-5 * np.minimum(self.room(eta), np.abs(eta) + 1)
        step = np.minimum(step, 0.5 * np.minimum(eta - low, high - eta))
        above, below = eta + step, eta - step
        bend = (self._score_slope(above) / self._score_slope(below) - 1) / (above - below)
        return np.asarray(expected - score * np.nan_to_num(bend, posinf=0, neginf=0))

    def _score_slope(self, eta: Array) -> Array:
        """μ′ / V(μ), the factor between a residual and its score."""
        return np.asarray(self.link.derivative(eta) / self.variance(self.link.inverse(eta)))

    def __repr__(self) -> str:
        return f"Family: {self.name}\nLink function: {self.link.name}"


def as_link(link: str | Link) -> Link:
    """The link of that name, or the link itself."""
    if isinstance(link, Link):
        return link
    check_choice("link", link, LINKS)
    return LINKS[link]
