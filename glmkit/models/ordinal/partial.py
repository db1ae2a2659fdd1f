"""The cumulative link likelihood whose thresholds have a formula: partial proportional odds."""

from collections.abc import Callable
from typing import Self

import numpy as np

from glmkit.arrays import Array, total, weighted
from glmkit.engine.likelihood import Directions, Sums, assemble
from glmkit.engine.rows import Block, Outcome, Source
from glmkit.engine.sectioned import SectionedLikelihood
from glmkit.families import Link
from glmkit.formula.layout import Layout
from glmkit.models.ordinal.likelihood import OrdinalLikelihood


class PartialOddsLikelihood(SectionedLikelihood, OrdinalLikelihood):
    """The first linear predictor is the location, without an intercept. Each of the others is a threshold."""

    def __init__(self, classes: int, link: Link) -> None:
        super().__init__(classes, link)
        self.predictors, self.extras, self.prefixes = classes, 0, ("", *["nominal_"] * (classes - 1))

    def for_layout(self, layout: Layout) -> Self:
        other = super().for_layout(layout)
        other.owners[0, : layout.intercept] = False
        return other

    def _cuts(self, block: Block, params: Array) -> list[Array]:
        y, eta = block.outcome.y, block.predictors(self.split(params)[0])
        places = np.minimum(y + 1, self.classes - 1), np.maximum(y, 1)
        return [eta[..., own, np.arange(len(y))] - eta[..., 0, :] for own in places]

    def _directions(self, location: Array, thresholds: Array) -> Directions:
        return Directions(np.vstack([location, thresholds]), thresholds[:0])

    def _evaluate(self, block: Block, params: Array, with_information: bool) -> Sums:
        weights, own = block.outcome.weights, self._indicators(block)
        log_chance, cuts, (upper, lower), _ = self._terms(block, params)
        at_upper, at_lower = weighted(own[:-1], weights), weighted(own[1:], weights)
        by_threshold = block.x.transposed(at_upper * upper[..., None, :] - at_lower * lower[..., None, :])
        score = np.concatenate([-by_threshold.sum(-2, keepdims=True), by_threshold], axis=-2).reshape(
            params.shape
        )
        if not with_information:
            return -2 * total(log_chance, weights), score, None
        on_upper, on_lower, across = self._curvatures(cuts, upper, lower)
        count, width = self.classes - 1, len(params) // self.classes
        grams = np.zeros((count + 1, count + 1, width, width))
        for k in range(count):
            grams[k + 1, k + 1] = block.x.gram(at_upper[k] * on_upper + at_lower[k] * on_lower, signed=True)
            if k:
                grams[k, k + 1] = grams[k + 1, k] = block.x.gram(at_upper[k] * across, signed=True)
        # The location moves every threshold the other way.
        grams[0] = -grams.sum(0)
        grams[:, 0] = -grams.sum(1)
        information = assemble(block, self.classes, lambda a, b: grams[a, b], np.zeros(0), np.zeros((0, 0)))
        return -2 * total(log_chance, weights), score, information

    def null_start(self, source: Source) -> Array:
        beta = np.zeros((self.classes, source.layout.width))
        beta[1:, 0] = super().null_start(source)[source.layout.width :]
        return beta.ravel()

    def column_groups(self, free: Array) -> list[tuple[Array, Callable[[Outcome], Array]]]:
        """A column of the location is aliased by the same one in the thresholds."""
        return [(self.columns(free), self.rank_weights)]

    def directions(self, vectors: Array) -> Array:
        """A vector within the thresholds' columns gives one for each. Any other moves them all against the location."""
        location, nominal = self.owners[:2, :, None] * vectors
        shared = location.any(0)
        together = np.vstack([location, *[-nominal] * (self.classes - 1)])[:, shared]
        return np.hstack([together, np.kron(np.eye(self.classes)[:, 1:], nominal[:, ~shared])])

    def lift(self, change: Array) -> Array:
        lifted, width = super().lift(change), len(change)
        lifted[width:, :width] = np.tile(
            -change * np.outer(self.owners[1], self.owners[0]), (self.classes - 1, 1)
        )
        return lifted

    def linear_indices(self) -> Array:
        return np.asarray(np.c_[-np.ones(self.classes - 1), np.eye(self.classes - 1)])
