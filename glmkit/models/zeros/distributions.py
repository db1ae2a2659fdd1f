"""Counts whose zeros have a model of their own. Its log odds are the second coordinate, and any log θ the third."""

from abc import abstractmethod
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, total
from glmkit.engine.rows import Outcome, Source
from glmkit.models.counts.distributions import Count, Truncated, Whole
from glmkit.models.distributional.distribution import NEAR, At, Edge, Terms, Trend

_NO_INFLATION = (
    "The fit finds no zero inflation: the count model alone explains the zeros of {response}, so this is its fit, and "
    "the zero part has no estimates. Use gk.glm, or gk.hurdle, which allows too few zeros as well."
)


def _own(at: At) -> At:
    """The count's coordinates."""
    return [at[0], *at[2:]]


def _softplus(x: Array) -> tuple[Array, Array]:
    """log(1 + eˣ) and its slope, from one exponential."""
    small = np.exp(-np.abs(x))
    return np.maximum(x, 0) + np.log1p(small), np.where(x > 0, 1, small) / (1 + small)


def _zero_share(source: Source) -> float:
    zeros = source.over_outcomes(lambda own: total(1.0 * (own.y == 0), own.weights))
    return float(np.clip(zeros / source.totals[1], 0.01, 0.99))


class Mixture(Count):
    """A 0, or else a `count`. That has probability expit(`sign` · the second coordinate)."""

    sign: float

    def __init__(self, whole: Whole, count: Count) -> None:
        self.whole, self.count, self.coordinates = whole, count, count.coordinates + 1
        self.in_mean = (0, 1, 2)[: 1 + len(count.in_mean)]
        self.edges = tuple(edge._replace(coordinate=2) for edge in count.edges)

    def _chance(self, at: At) -> Array:
        return np.asarray(scipy.special.expit(self.sign * at[1]))

    @abstractmethod
    def zero_prediction(self, at: At) -> Array:
        """What pscl predicts as type "zero"."""

    def mean(self, at: At) -> Array:
        return np.asarray(self._chance(at) * self.count.mean(_own(at)))

    def mean_slopes(self, at: At) -> dict[int, Array]:
        slopes = {2 * i: self._chance(at) * own for i, own in self.count.mean_slopes(_own(at)).items()}
        return slopes | {1: self.sign * self.mean(at) * scipy.special.expit(-self.sign * at[1])}

    def variance(self, at: At, size: Any) -> Array:
        chance, mean = self._chance(at), self.count.mean(_own(at))
        return np.asarray(chance * (self.count.variance(_own(at), size) + (1 - chance) * mean**2))

    def survival(self, y: Array, at: At) -> Array:
        return np.asarray(self._chance(at) * self.count.survival(y, _own(at)))

    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array:
        return np.asarray((rng.random(len(at[0])) < self._chance(at)) * self.count.draw(_own(at), size, rng))

    def _count_trends(self, outcome: Outcome, at: At) -> list[Trend]:
        trends = self.count.trends(outcome, _own(at))
        return [
            own._replace(direction={2 * i: factor for i, factor in own.direction.items()}) for own in trends
        ]


class Inflated(Mixture):
    sign = -1.0

    def __init__(self, whole: Whole) -> None:
        super().__init__(whole, whole)
        self.edges = (Edge(1, -1.0, _NO_INFLATION), *self.edges)

    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        count, is_zero = self.count.terms(outcome, _own(at), second), outcome.y == 0
        normaliser, chance = _softplus(at[1])
        gap = at[1] - count.value
        small = np.exp(-np.abs(gap)) * is_zero
        excess = is_zero & (gap > 0)
        # The probability that the row came from the count, given its response.
        counted = np.where(excess, small, 1) / (1 + small)
        value = np.where(excess, at[1], count.value) + np.log1p(small) - normaliser
        score = [counted * own for own in count.score]
        information = {}
        if second:
            doubt = small / (1 + small) ** 2
            pulls = [doubt * own for own in count.score]
            information = {
                (2 * a, 2 * b): counted * own - pulls[a] * count.score[b]
                for (a, b), own in count.information.items()
            }
            information |= dict(zip([(0, 1), (1, 2)], pulls, strict=False))
            information[1, 1] = chance * (1 - chance) - doubt
        return Terms(
            value, [score[0], np.where(excess, 1, small) / (1 + small) - chance, *score[1:]], information
        )

    def zero_prediction(self, at: At) -> Array:
        return np.asarray(scipy.special.expit(at[1]))

    def start(self, source: Source) -> list[float]:
        share, (eta, *rest) = _zero_share(source) / 2, self.count.start(source)
        return [eta - np.log1p(-share), float(scipy.special.logit(share)), *rest]

    def trends(self, outcome: Outcome, at: At) -> list[Trend]:
        is_zero = outcome.y == 0
        certain = is_zero & (self.survival(np.zeros(1), at) < 1e-3)
        # A zero that the count makes very unlikely still rests on the zero part, however small that is.
        idle = at[1] < -NEAR + is_zero * self.whole.at_zero(_own(at), False).value
        trends = [
            own._replace(side=np.where(certain, -1.0, own.side)) for own in self._count_trends(outcome, at)
        ]
        return [*trends, Trend({1: 1.0}, np.where(certain & ~idle, 1.0, -1.0 * idle))]


class Hurdle(Mixture):
    sign = 1.0

    def __init__(self, whole: Whole) -> None:
        super().__init__(whole, Truncated(whole))

    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        positive = outcome.y > 0
        count, (normaliser, chance) = (
            self.count.terms(outcome, _own(at), second).times(positive),
            _softplus(at[1]),
        )
        information = {(2 * a, 2 * b): own for (a, b), own in count.information.items()}
        if second:
            information[1, 1] = chance * scipy.special.expit(-at[1])
        score = [count.score[0], positive - chance, *count.score[1:]]
        return Terms(count.value + positive * at[1] - normaliser, score, information)

    def zero_prediction(self, at: At) -> Array:
        return np.asarray(self._chance(at) / -np.expm1(self.whole.at_zero(_own(at), False).value))

    def start(self, source: Source) -> list[float]:
        share, (eta, *rest) = _zero_share(source), self.count.start(source)
        return [eta - np.log1p(-share), float(-scipy.special.logit(share)), *rest]

    def trends(self, outcome: Outcome, at: At) -> list[Trend]:
        side = np.where(positive := outcome.y > 0, 1.0, -1.0)
        trends = [own._replace(present=positive) for own in self._count_trends(outcome, at)]
        return [*trends, Trend({1: 1.0}, side * (side * at[1] > NEAR))]

    def informs(self, coordinate: int, outcome: Outcome) -> Any:
        return coordinate == 1 or outcome.y > 0
