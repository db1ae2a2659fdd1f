"""The Poisson and the negative binomial on the log link, whole or without their zeros."""

from abc import abstractmethod
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.rows import Outcome, Source
from glmkit.families import Poisson
from glmkit.families.family import Bounds
from glmkit.families.special import rising_factorial
from glmkit.fitting.baseline import mean_response
from glmkit.models.distributional.distribution import (
    NEAR,
    SETTLED,
    At,
    Distribution,
    Edge,
    Terms,
    Trend,
    settled,
)

# Products of two such numbers still fit in a float.
_LARGEST_LOG = 150.0
INFINITE_THETA = (
    "theta is infinite: the counts of {response} are no more dispersed than a Poisson's, so this is the Poisson "
    "model's fit. Use that family."
)


def _rate(at: At) -> Array:
    return np.exp(np.minimum(at[0], _LARGEST_LOG))


def _log_factorials(outcome: Outcome) -> Array:
    values, position = outcome.distinct
    return np.asarray(scipy.special.gammaln(values + 1)[position])


class Count(Distribution):
    discrete = True

    @abstractmethod
    def survival(self, y: Array, at: At) -> Array:
        """P(Y > y), for y of at least 0."""

    def bounds(self, y: Array, at: At, size: Any) -> Bounds:
        below = np.where(y > 0, 1 - self.survival(np.maximum(y - 1, 0), at), 0)
        return below, np.where(y >= 0, 1 - self.survival(np.maximum(y, 0), at), 0)


class Whole(Count):
    """A count that can be 0, whose mean is the exponential of the first coordinate."""

    @abstractmethod
    def at_zero(self, at: At, second: bool) -> Terms:
        """The terms of a count of 0."""

    @abstractmethod
    def draw_positive(self, at: At, left: Array, rng: np.random.Generator) -> Array:
        """A count that arrives in batches, given that the first came with this share of the time `left`."""

    def mean(self, at: At) -> Array:
        return _rate(at)

    def mean_slopes(self, at: At) -> dict[int, Array]:
        return {0: _rate(at)}

    def start(self, source: Source) -> list[float]:
        eta, offset = mean_response(Poisson(), source)
        return [eta - offset, 0.0][: self.coordinates]

    def trends(self, outcome: Outcome, at: At) -> list[Trend]:
        certain = (outcome.y == 0) & (self.at_zero(at, False).value > -1e-3)
        trends = [Trend({0: 1.0}, -1.0 * certain)]
        if len(at) > 1:  # a smaller θ also makes a zero likelier
            trends.append(Trend({1: 1.0}, np.where(certain, -1.0, at[1] > NEAR + np.maximum(at[0], 0))))
        return trends


class PoissonCount(Whole):
    coordinates = 1

    def at_zero(self, at: At, second: bool) -> Terms:
        mu = _rate(at)
        return Terms(-mu, [-mu], {(0, 0): mu} if second else {})

    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        y, mu = outcome.y, _rate(at)
        return Terms(y * at[0] - mu - _log_factorials(outcome), [y - mu], {(0, 0): mu} if second else {})

    def variance(self, at: At, size: Any) -> Array:
        return _rate(at)

    def survival(self, y: Array, at: At) -> Array:
        return np.asarray(scipy.special.gammainc(y + 1, _rate(at)))

    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array:
        return 1.0 * rng.poisson(_rate(at))

    def draw_positive(self, at: At, left: Array, rng: np.random.Generator) -> Array:
        return 1.0 + rng.poisson(_rate(at) * left)


class NegativeBinomialCount(Whole):
    """The second coordinate is log θ."""

    coordinates = 2
    edges = (Edge(1, 1.0, INFINITE_THETA),)

    def _theta(self, at: At) -> Array:
        return np.asarray(np.exp(at[1].clip(-_LARGEST_LOG, SETTLED)))

    def _terms(self, y: Any, rising: Any, at: At, second: bool) -> Terms:
        theta, eta = self._theta(at), np.minimum(at[0], _LARGEST_LOG)
        mu = np.exp(eta)
        ratio = mu / theta
        spread, rest, top = np.log1p(ratio), 1 / (1 + ratio), y + theta
        share = ratio * rest
        score, shrunk, lost = (y - mu) * rest, top * share, theta * spread
        information = {}
        if second:
            curve = shrunk * rest
            information = {
                (0, 0): curve,
                (0, 1): -score * share,
                (1, 1): curve + lost - 2 * theta * share - rising[2],
            }
        terms = Terms(rising[0] + y * eta - top * spread, [score, rising[1] + shrunk - lost], information)
        return settled(terms, 1, at[1])

    def at_zero(self, at: At, second: bool) -> Terms:
        return self._terms(0.0, (0.0, 0.0, 0.0), at, second)

    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        theta, (values, position) = self._theta(at), outcome.distinct
        if theta.shape[-1] > 1:
            value, *slopes = rising_factorial(outcome.y, theta)
            return self._terms(outcome.y, (value - _log_factorials(outcome), *slopes), at, second)
        value, *slopes = rising_factorial(values, theta)
        tables = value - scipy.special.gammaln(values + 1), *slopes[: 1 + second]
        return self._terms(outcome.y, [own.take(position, axis=-1) for own in tables], at, second)

    def variance(self, at: At, size: Any) -> Array:
        return np.asarray(_rate(at) * (1 + _rate(at) / self._theta(at)))

    def survival(self, y: Array, at: At) -> Array:
        mu, theta = _rate(at), self._theta(at)
        return np.asarray(scipy.special.betainc(y + 1, theta, mu / (mu + theta)))

    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array:
        return 1.0 * rng.poisson(rng.gamma(self._theta(at), _rate(at) / self._theta(at)))

    def draw_positive(self, at: At, left: Array, rng: np.random.Generator) -> Array:
        mu, theta = _rate(at), self._theta(at)
        first = rng.logseries(np.minimum(mu / (mu + theta), 1 - 1e-15))
        return np.asarray(1.0 * first + rng.poisson(rng.gamma(theta * left, mu / theta)))


class Truncated(Count):
    """A count given that it is not 0."""

    def __init__(self, whole: Whole) -> None:
        self.whole, self.coordinates, self.edges = whole, whole.coordinates, whole.edges
        self.in_mean = tuple(range(self.coordinates))

    def _held(self, at: At) -> At:
        """Coordinates that give the same distribution without underflow. As θ falls to 0, only μ / θ matters."""
        if len(at) == 1:
            return [np.maximum(at[0], -SETTLED)]
        log_theta = np.maximum(at[1], -SETTLED)
        return [np.maximum(at[0] + (log_theta - at[1]), np.minimum(log_theta, 0) - SETTLED), log_theta]

    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        held = self._held(at)
        own, zero = self.whole.terms(outcome, held, second), self.whole.at_zero(held, second)
        odds = 1 / np.expm1(-zero.value)
        pulls = [odds * slope for slope in zero.score]
        information = {
            (a, b): curve + odds * zero.information[a, b] - pulls[a] * (zero.score[b] + pulls[b])
            for (a, b), curve in own.information.items()
        }
        raised = held[0] - at[0] - (held[1] - at[1] if len(at) > 1 else 0)
        value = own.value - np.log(-np.expm1(zero.value)) - (outcome.y - 1) * raised
        return Terms(value, [slope + pull for slope, pull in zip(own.score, pulls, strict=True)], information)

    def _positive(self, held: At) -> Array:
        return np.asarray(-np.expm1(self.whole.at_zero(held, False).value))

    def mean(self, at: At) -> Array:
        held = self._held(at)
        return np.asarray(_rate(held) / self._positive(held))

    def mean_slopes(self, at: At) -> dict[int, Array]:
        zero, mean = self.whole.at_zero(self._held(at), False), self.mean(at)
        return {i: mean * ((i == 0) + own / np.expm1(-zero.value)) for i, own in enumerate(zero.score)}

    def variance(self, at: At, size: Any) -> Array:
        held, mean = self._held(at), self.mean(at)
        return np.asarray(
            mean * np.maximum(self.whole.variance(held, size) / _rate(held) + _rate(held) - mean, 0)
        )

    def survival(self, y: Array, at: At) -> Array:
        held = self._held(at)
        return np.where(y > 0, self.whole.survival(y, held) / self._positive(held), 1.0)

    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array:
        held = self._held(at)
        log_zero = self.whole.at_zero(held, False).value
        first = np.log1p(rng.random(len(log_zero)) * np.expm1(log_zero)) / log_zero
        return self.whole.draw_positive(held, np.maximum(1 - first, 0), rng)

    def start(self, source: Source) -> list[float]:
        return self.whole.start(source)

    def trends(self, outcome: Outcome, at: At) -> list[Trend]:
        certain = (outcome.y == 1) & (self.mean(at) < 1 + 1e-3)
        if len(at) == 1:
            return [Trend({0: 1.0}, -1.0 * certain)]
        low = at[1] < -NEAR
        side = np.where(low, -1.0, certain | (at[1] > NEAR + np.maximum(at[0], 0)))
        return [Trend({0: 1.0, 1: -1.0 * low}, -1.0 * certain), Trend({1: 1.0}, side)]
