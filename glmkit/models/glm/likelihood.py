"""The likelihood of a generalised linear model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Array, weighted
from glmkit.engine.likelihood import NEARLY_CERTAIN, SATURATED, Directions, Margin, RowLikelihood, Sums
from glmkit.engine.problem import Problem
from glmkit.engine.rank import invert
from glmkit.engine.rows import Block, Outcome, Source
from glmkit.engine.starts import rough_maximum
from glmkit.families import Binomial, Family, Gamma, Gaussian, InverseGaussian, Poisson, QuasiPoisson
from glmkit.fitting.baseline import mean_response
from glmkit.formula.blocks import QuadraticForm, compact_gram

_MOST_MOVES = 10
_CANONICAL = {
    "logit": Binomial,
    "log": Poisson,
    "identity": Gaussian,
    "inverse": Gamma,
    "1/mu^2": InverseGaussian,
}


def _log_concave_relatives(family: Family, source: Source) -> list[Family]:
    """Families with one peak that take the same response, and that weigh its large values differently."""
    if family.means == (0, 1):
        return [Binomial()]
    negative, zero = source.over_outcomes(lambda outcome: ((outcome.y < 0).sum(), (outcome.y == 0).sum()))
    if negative:
        return [Gaussian()]
    return [QuasiPoisson()] if zero else [QuasiPoisson(), Gamma("log")]


class GlmLikelihood(RowLikelihood):
    follows_r, least_deviance = True, 0.0

    def __init__(self, family: Family) -> None:
        self.family, self.fixed_dispersion = family, family.fixed_dispersion
        link, (low, high) = family.link.name, sorted(family.edges)
        self.edges = tuple(pair for pair in ((low, 1.0), (high, -1.0)) if math.isfinite(pair[0]))
        self.canonical = isinstance(family, _CANONICAL.get(link, ()))
        self.multimodal = not family.log_concave
        self.constant_information = (type(family), link) in ((Gaussian, "identity"), (Gamma, "log"))

    def derivatives(self, outcome: Outcome, eta: Array) -> tuple[Any, Array, Array]:
        return self.family.derivatives(outcome, eta)

    def observed_information(self, eta: Array, score: Array, expected: Array) -> Array:
        return self.family.curvature(eta, score, expected)

    def _towards(self, block: Block, means: Array) -> Sums:
        """The deviance at these means, and XᵀWz and XᵀWX of one scoring step from them."""
        eta = self.family.link(means)
        deviance, score, weights = self.family.derivatives(block.outcome, eta)
        working = eta if block.outcome.offset is None else eta - block.outcome.offset
        return deviance, block.x.transposed(weights * working + score), compact_gram(block.x, weights, False)

    def first_iteration(self, block: Block) -> Sums:
        return self._towards(block, self.family.starting_mean(block.outcome.y, block.outcome.prior))

    def other_starts(self, problem: Problem, held: Array) -> Iterator[Array]:
        """A scoring step from the responses, and one from the means of each related model with a single peak."""
        towards = [self.first_iteration]
        for family in _log_concave_relatives(self.family, problem.source):
            simpler = replace(problem, likelihood=GlmLikelihood(family))
            towards.append(partial(self._from_fit, family, rough_maximum(simpler, held)))
        for sums in towards:
            _, right, information = problem.reduce(sums)
            yield held + invert(information, problem.free).solve(right - np.asarray(information) @ held)

    def starts_near(self, problem: Problem, params: Array, root: Array, unit: float) -> Iterator[Array]:
        """Starts that move one decisive row's linear predictor, at the least cost to the other rows."""
        form = QuadraticForm(root * math.sqrt(unit))

        def promising(block: Block) -> list[tuple[float, Array]]:
            eta, variance = self._predictor(block, params), block.x.quadratic(form)
            change, promise = self._trial_moves(block, eta, variance, unit)
            moves, rows = np.nonzero(promise > 0)
            best = np.argsort(-promise[moves, rows], kind="stable")[:_MOST_MOVES]
            moves, rows = moves[best], rows[best]
            shifts = (change / variance)[moves, rows, None] * (rows[:, None] == np.arange(len(eta)))
            return (
                list(zip(promise[moves, rows], block.x.transposed(shifts), strict=True)) if len(best) else []
            )

        found = sorted(problem.reduce(promising), key=lambda pair: -pair[0])[:_MOST_MOVES]
        return (params + unit * root @ (shift @ root) for _, shift in found)

    def _trial_moves(self, block: Block, eta: Array, variance: Array, unit: float) -> tuple[Array, Array]:
        """Changes to each row's linear predictor, as (moves, rows), and a promise that is above 0 if worth a try.

        A row that fits badly may be better fitted. One whose weight would change within a few standard
        errors may be holding the fit back.
        """
        family, outcome, error = self.family, block.outcome, np.sqrt(variance)
        fitted = family.link(family.starting_mean(outcome.y, outcome.prior)) - eta
        loss = weighted(family.row_deviance(outcome.y, eta), outcome.weights) / unit
        reach = error / family.room(eta) - 0.2
        changes = [fitted, *(count * error for count in (-4, 4, -12, 12))]
        gain = np.minimum(loss - 4, loss - fitted**2 / variance / 4)
        return np.array(changes), np.array([gain, *[reach] * 4])

    def _from_fit(self, family: Family, params: Array, block: Block) -> Sums:
        return self._towards(block, family.link.inverse(block.predictor(params)))

    def rank_weights(self, outcome: Outcome) -> Array:
        # Working weights show the conditioning that the fit will meet, but only a count's are tame enough.
        plain = super().rank_weights(outcome)
        return plain * (outcome.y + 0.1) if isinstance(self.family, Poisson) and self.canonical else plain

    def centre(self, source: Source) -> float:
        return mean_response(self.family, source)[0]

    def null_start(self, source: Source) -> Array:
        params = np.zeros(source.layout.width)
        eta, offset = mean_response(self.family, source)
        params[: source.layout.intercept] = eta - offset
        return params

    def imbalance(self, source: Source) -> float:
        if not isinstance(self.family, Binomial | Poisson):
            return 1.0
        counts = source.over_outcomes(
            lambda outcome: np.array([(outcome.y > 0).sum(), (outcome.y != 1).sum()])
        )
        rarer = counts.min() if isinstance(self.family, Binomial) else counts[0]
        return max(1.0, 0.25 * source.size / max(int(rarer), 1))

    def perfect_sides(self, y: Array) -> Array:
        (low, high), (at_low, at_high) = self.family.means, self.family.edges
        sides = np.zeros(len(y))
        for reached, edge in ((y <= low, at_low), (y >= high, at_high)):
            if math.isinf(edge):
                sides += math.copysign(1, edge) * reached
        return sides

    def _predictor(self, block: Block, params: Array) -> Array:
        return block.predictor(params[: len(params) - self.extras])

    def margins(self, block: Block, params: Array) -> list[Margin]:
        y, eta = block.outcome.y, self._predictor(block, params)
        sides = self.perfect_sides(y)
        scale = 1.0 if self.family.fixed_dispersion else max(1.0, float(np.abs(y).mean()))
        missed = np.abs(self.family.link.inverse(eta) - y.clip(*self.family.means))
        suspect = (sides != 0) & (missed < NEARLY_CERTAIN * scale)
        if self.family.mean_range[0] < self.family.means[0] and math.isinf(self.family.edges[0]):
            # A Gaussian group whose mean is below 0 takes even its positive responses to the link's end.
            gone = self.family.link.inverse(eta) < 1e-30 * np.abs(y).max()
            sides, suspect = np.where(gone, np.sign(self.family.edges[0]), sides), gone
        directions = Directions(np.where(suspect, sides, 1.0)[None], np.zeros((self.extras, len(y))))
        return [Margin(directions, np.ones(len(y), dtype=bool), suspect)]

    def movement(self, block: Block, params: Array, step: Array) -> float:
        change = np.abs(block.x.times(step[: len(step) - self.extras]))
        constant = isinstance(room := self.family.room(change[:0]), float)
        if constant and (most := float(np.maximum.reduce(change)) / room) < 1e-2:
            return float(most)
        eta = self._predictor(block, params)
        matters = not constant or self.perfect_sides(block.outcome.y) * eta < SATURATED
        return float(np.fmax.reduce(change / self.family.room(eta), where=matters, initial=0))
