"""The cumulative link likelihood of ordered classes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glmkit.arrays import Array, total, weighted
from glmkit.engine.likelihood import NEARLY_CERTAIN, Directions, Margin, Sums, assemble
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Block, Source
from glmkit.engine.starts import rough_maximum
from glmkit.families import Link, Logit
from glmkit.families.links import DENSITY_SLOPES
from glmkit.models.classes.likelihood import ClassLikelihood


class OrdinalLikelihood(ClassLikelihood):
    """link(P(Y ≤ k)) = threshold k − η. The thresholds stand in for the design's intercept, which is held at 0."""

    def __init__(self, classes: int, link: Link) -> None:
        super().__init__(classes)
        self.extras, self.link = classes - 1, link
        self.heavy_tails = self.multimodal = link.name == "cauchit"

    def other_starts(self, problem: Problem, held: Array) -> Iterator[Array]:
        """The logit fit, and a steeper one that writes off the rows on the wrong side."""
        params = rough_maximum(replace(problem, likelihood=type(self)(self.classes, Logit())), held)
        return iter([params, 3 * params])

    def _cuts(self, block: Block, params: Array) -> list[Array]:
        """The thresholds above and below each row's class, less its linear predictor."""
        y, (beta, thresholds) = block.outcome.y, self.split(params)
        eta = block.predictor(beta[..., 0, :])
        return [
            thresholds.take(own, -1) - eta for own in (np.minimum(y, self.classes - 2), np.maximum(y - 1, 0))
        ]

    def _directions(self, location: Array, thresholds: Array) -> Directions:
        return Directions(location[None], thresholds)

    def _terms(self, block: Block, params: Array) -> tuple[Array, list[Array], list[Array], list[Array]]:
        """Each row's log probability p. For its upper and lower cut: the position, density / p, and the tail beyond."""
        y, cuts, last = block.outcome.y, self._cuts(block, params), self.classes - 1
        (below_upper, above_upper, *hazards_upper), (below_lower, above_lower, *hazards_lower) = map(
            self.link.tails, cuts
        )
        below_upper = np.where(y == last, 0, below_upper)
        above_upper = np.where(y == last, -np.inf, above_upper)
        below_lower, above_lower = np.where(y == 0, -np.inf, below_lower), np.where(y == 0, 0, above_lower)
        # The difference is taken in the tail where the row lies, so that it keeps its digits.
        right = below_lower > above_upper
        outer, inner = np.where(right, above_lower, below_upper), np.where(right, above_upper, below_lower)
        log_chance = outer + np.log(-np.expm1(inner - outer))
        densities = [
            np.exp(below_upper + above_upper - log_chance) * sum(hazards_upper),
            np.exp(below_lower + above_lower - log_chance) * sum(hazards_lower),
        ]
        return log_chance, cuts, densities, [above_upper, below_lower]

    def _curvatures(self, cuts: list[Array], upper: Array, lower: Array) -> tuple[Array, Array, Array]:
        """Each row's information in its upper cut, in its lower one, and across the two."""
        slope = DENSITY_SLOPES[self.link.name]
        return upper * (upper - slope(cuts[0])), lower * (lower + slope(cuts[1])), -upper * lower

    def _evaluate(self, block: Block, params: Array, with_information: bool) -> Sums:
        weights, own = block.outcome.weights, self._indicators(block)
        log_chance, cuts, (upper, lower), _ = self._terms(block, params)
        at_upper, at_lower = weighted(own[:-1], weights), weighted(own[1:], weights)
        slopes = block.x.transposed(weighted(lower - upper, weights))
        score = np.concatenate([slopes, upper @ at_upper.T - lower @ at_lower.T], axis=-1)
        if not with_information:
            return -2 * total(log_chance, weights), score, None
        on_upper, on_lower, across = self._curvatures(cuts, upper, lower)
        between = (at_upper @ across)[1:]
        corner = (
            np.diag(at_upper @ on_upper + at_lower @ on_lower) + np.diag(between, 1) + np.diag(between, -1)
        )
        cross = -(at_upper * (on_upper + across) + at_lower * (on_lower + across))
        gram = block.x.gram(weighted(on_upper + on_lower + 2 * across, weights), signed=True)
        information = assemble(block, 1, lambda a, b: gram, cross[None], corner)
        return -2 * total(log_chance, weights), score, information

    def null_start(self, source: Source) -> Array:
        count, offset = source.over_outcomes(
            lambda outcome: (len(outcome.y), 0.0 if outcome.offset is None else outcome.offset.sum())
        )
        thresholds = self.link(np.cumsum(self._shares(source))[:-1]) + offset / count
        return np.concatenate([np.zeros(source.layout.width), thresholds])

    def margins(self, block: Block, params: Array) -> list[Margin]:
        own, beyond = self._indicators(block), self._terms(block, params)[3]
        return [
            Margin(
                self._directions(-sign * cut.sum(0), sign * cut),
                cut.sum(0) > 0,
                cut.any(0) & (tail < np.log(NEARLY_CERTAIN)),
            )
            for sign, cut, tail in zip((1, -1), (own[:-1], own[1:]), beyond, strict=True)
        ]

    def row_scores(self, block: Block, params: Array, weights_at: Array) -> Directions:
        own = self._indicators(block)
        upper, lower = (weighted(density, block.outcome.weights) for density in self._terms(block, params)[2])
        return self._directions(lower - upper, own[:-1] * upper - own[1:] * lower)

    def parameters(self, columns: Array) -> Array:
        return np.asarray(np.r_[False, super().parameters(columns)[1:]])

    def columns(self, free: Array) -> Array:
        return np.asarray(np.r_[free[-self.extras :].all(), super().columns(free)[1:]])

    def directions(self, vectors: Array) -> Array:
        """The thresholds take up whatever the idle intercept would."""
        return np.vstack([0 * vectors[:1], vectors[1:], -vectors[[0] * self.extras]])

    def linear_indices(self) -> Array:
        return np.asarray(np.c_[-np.ones(self.extras), np.eye(self.extras)])

    def lift(self, change: Array) -> Array:
        lifted = super().lift(change)
        # Whatever the map would add to the intercept comes off every threshold instead.
        lifted[-self.extras :, 1 : len(change)] = -change[0, 1:]
        lifted[0, 1:] = 0
        return lifted
