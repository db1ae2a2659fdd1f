"""The likelihood of a generalised linear model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array, total
from glmkit.engine.likelihood import (
    NEARLY_CERTAIN,
    SATURATED,
    Curvature,
    Directions,
    Likelihood,
    Margin,
    Sums,
)
from glmkit.engine.rows import Block, Outcome, Source
from glmkit.families import Binomial, Family, Gamma, Gaussian, InverseGaussian, Poisson
from glmkit.families.family import Derivatives
from glmkit.lazy import cached_property

_CANONICAL = {
    "logit": Binomial,
    "log": Poisson,
    "identity": Gaussian,
    "inverse": Gamma,
    "1/mu^2": InverseGaussian,
}


@dataclass(frozen=True)
class Barrier:
    """A penalty that keeps the linear predictor off its edges, and fades beyond `reach`."""

    strength: float
    reach: float


class GlmLikelihood(Likelihood):
    def __init__(self, family: Family, barrier: Barrier | None = None) -> None:
        self.family, self.barrier = family, barrier
        self.fixed_dispersion, self.bounded = family.fixed_dispersion, family.bounded
        link = family.link.name
        self.canonical = not barrier and isinstance(family, _CANONICAL.get(link, ()))
        continuous = not self.canonical and isinstance(family, Gaussian | Gamma | InverseGaussian)
        self.rugged = link == "cauchit" or (continuous and link != "log")
        self.steady = (type(family), link) in ((Gaussian, "identity"), (Gamma, "log"))

    def behind(self, barrier: Barrier) -> "GlmLikelihood":
        """The same likelihood, penalised near the edges."""
        return type(self)(self.family, barrier)

    @cached_property
    def walls(self) -> list[tuple[float, float]]:
        """Each finite edge of the linear predictor, with the sign of the way inside."""
        low, high = sorted(self.family.edges)
        return [(edge, inward) for edge, inward in ((low, 1.0), (high, -1.0)) if math.isfinite(edge)]

    def clearance(self, eta: Array) -> Any:
        """How near the linear predictor comes to an edge; below 0 if it is beyond one."""
        return np.min([(inward * (eta - edge)).min(-1) for edge, inward in self.walls], axis=0)

    def fenced(self, eta: Array, deviance: Any, score: Array, weights: Array) -> Derivatives:
        """The derivatives with an infinite deviance beyond the edges, and with the barrier if there is one."""
        if self.bounded:
            deviance = np.where(self.clearance(eta) > 0, deviance, np.inf)
        if self.barrier:
            for edge, inward in self.walls:
                near = 1 / (inward * (eta - edge))
                far = 1 / (inward * (eta - edge) + self.barrier.reach)
                deviance = deviance + 2 * self.barrier.strength * np.log(near / far).sum(-1)
                score = score + self.barrier.strength * inward * (near - far)
                weights = weights + self.barrier.strength * (near * near - far * far)
        return deviance, score, weights

    def evaluate(self, block: Block, theta: Array, curvature: Curvature) -> Sums:
        eta = block.predictor(theta)
        deviance, score, weights = self.family.derivatives(block.outcome, eta)
        observed = curvature == "observed" and not self.canonical
        if observed:
            weights = self.family.curvature(eta, score, weights)
        deviance, score, weights = self.fenced(eta, deviance, score, weights)
        information = None if curvature == "none" else block.x.gram(weights, signed=observed)
        return deviance, block.x.transposed(score), information

    def _at_starting_means(self, outcome: Outcome) -> tuple[Array, Any, Array, Array]:
        eta = self.family.link(self.family.starting_mean(outcome.y, outcome.prior))
        return eta, *self.family.derivatives(outcome, eta)

    def opening(self, block: Block) -> Sums:
        """R's first iteration, from means near the responses: its deviance, XᵀWz and XᵀWX."""
        eta, deviance, score, weights = self._at_starting_means(block.outcome)
        working = eta if block.outcome.offset is None else eta - block.outcome.offset
        return deviance, block.x.transposed(weights * working + score), block.x.gram(weights)

    def rank_weights(self, outcome: Outcome) -> Array:
        # Working weights show the conditioning that the fit will meet, but only a count's are tame enough.
        plain = super().rank_weights(outcome)
        return plain * (outcome.y + 0.1) if isinstance(self.family, Poisson) and self.canonical else plain

    def centre(self, source: Source) -> tuple[float, float]:
        """The linear predictor of the mean response, and a typical offset."""
        log = self.family.link.name == "log"

        def sums(outcome: Outcome) -> Array:
            offset = np.zeros(1) if outcome.offset is None else outcome.offset
            columns = np.broadcast_arrays(
                1.0, outcome.y, np.abs(outcome.y), np.exp(offset) if log else offset
            )
            return np.array([total(column, outcome.weights) for column in columns])

        weight, response, size, offset = source.over_outcomes(sums)
        low, high = self.family.means
        mean, slack = response / weight, 0.01 * (size / weight or 1.0)
        if not low < mean < high or not np.isfinite(self.family.link(mean)):
            mean = high - slack if mean >= high else max(mean, low) + slack
        typical = np.log(offset / weight) if log else offset / weight
        return float(self.family.link(mean)), float(typical) if np.isfinite(typical) else 0.0

    def rough_start(self, source: Source) -> Array:
        theta = np.zeros(source.layout.width)
        eta, offset = self.centre(source)
        theta[: source.layout.intercept] = eta - offset
        return theta

    def scarcity(self, source: Source) -> float:
        if not isinstance(self.family, Binomial | Poisson):
            return 1.0
        counts = source.over_outcomes(
            lambda outcome: np.array([(outcome.y > 0).sum(), (outcome.y != 1).sum()])
        )
        rarer = counts.min() if isinstance(self.family, Binomial) else counts[0]
        return max(1.0, 0.25 * source.size / max(int(rarer), 1))

    def _sides(self, y: Array) -> Array:
        """For each row, the sign of the infinity at which its fit is perfect, or 0 if there is none."""
        (low, high), (at_low, at_high) = self.family.means, self.family.edges
        sides = np.zeros(len(y))
        for reached, edge in ((y <= low, at_low), (y >= high, at_high)):
            if math.isinf(edge):
                sides[reached] = np.sign(edge)
        return sides

    def _predictor(self, block: Block, theta: Array) -> Array:
        return block.predictor(theta[: len(theta) - self.extras])

    def margins(self, block: Block, theta: Array) -> list[Margin]:
        y, eta = block.outcome.y, self._predictor(block, theta)
        sides = self._sides(y)
        scale = 1.0 if self.family.fixed_dispersion else max(1.0, float(np.abs(y).mean()))
        missed = np.abs(self.family.link.inverse(eta) - y.clip(*self.family.means))
        suspect = (sides != 0) & (missed < NEARLY_CERTAIN * scale)
        if self.family.mean_range[0] < self.family.means[0] and math.isinf(self.family.edges[0]):
            # A Gaussian group whose mean is below 0 takes even its positive responses to the link's end.
            gone = self.family.link.inverse(eta) < 1e-30 * np.abs(y).max()
            sides, suspect = np.where(gone, np.sign(self.family.edges[0]), sides), gone
        directions = Directions(np.where(suspect, sides, 1.0)[None], np.zeros((self.extras, len(y))))
        return [Margin(directions, np.ones(len(y), dtype=bool), suspect)]

    def movement(self, block: Block, theta: Array, step: Array) -> float:
        change = np.abs(block.x.times(step[: len(step) - self.extras]))
        constant = isinstance(room := self.family.room(change[:0]), float)
        if constant and (most := float(np.maximum.reduce(change)) / room) < 1e-2:
            return float(most)
        eta = self._predictor(block, theta)
        matters = not constant or self._sides(block.outcome.y) * eta < SATURATED
        return float(np.fmax.reduce(change / self.family.room(eta), where=matters, initial=0))

    def row_scores(self, block: Block, theta: Array) -> Directions:
        score = self.family.derivatives(block.outcome, block.predictor(theta))[1]
        return Directions(score[None], np.zeros((0, len(score))))
