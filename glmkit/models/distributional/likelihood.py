"""The likelihood of a distribution. Its first coordinates are linear predictors, and the rest are constants."""

from collections.abc import Callable
from functools import partial

import numpy as np

from glmkit.arrays import Array, total
from glmkit.engine.likelihood import Curvature, Directions, Limit, Margin, Pass, Sums
from glmkit.engine.rows import Block, Outcome, Source
from glmkit.engine.sectioned import SectionedLikelihood
from glmkit.models.distributional.distribution import At, Distribution, Terms


def _made_definite(information: Array) -> Array:
    """Far from the maximum the likelihood can curve upwards. With those curvatures reversed, a step still climbs."""
    sizes = np.sqrt(np.abs(information.diagonal(0, -2, -1)))
    outer = sizes[..., None] * sizes[..., None, :]
    if not np.isfinite(outer).all():
        return information
    values, vectors = np.linalg.eigh(
        np.nan_to_num(np.divide(information, outer, where=outer > 0, out=0 * outer))
    )
    if values.min(initial=0) > -1e-9:
        return information
    raised = np.where(values < -1e-9, np.maximum(-values, 0.05) - values, 0)
    return np.asarray(information + (vectors * raised[..., None, :]) @ vectors.mT * outer)


class DistributionalLikelihood(SectionedLikelihood):
    """Its deviance is −2 log-likelihood in full, and its information is the observed one."""

    def __init__(self, distribution: Distribution, prefixes: tuple[str, ...]) -> None:
        self.distribution, self.prefixes, self.predictors = distribution, prefixes, len(prefixes)
        self.extras = self.hidden = distribution.coordinates - self.predictors

    def coordinates(self, block: Block, params: Array) -> At:
        beta, extras = self.split(params)
        return [*np.moveaxis(block.predictors(beta), -2, 0), *np.moveaxis(extras[..., None], -2, 0)]

    def _terms(self, block: Block, params: Array, second: bool) -> Terms:
        outcome, distribution = block.outcome, self.distribution
        repeats = (
            outcome.weights / outcome.size
            if distribution.sized and outcome.weights is not None
            else outcome.weights
        )
        return distribution.terms(outcome, self.coordinates(block, params), second).times(repeats)

    def evaluate(self, block: Block, params: Array, curvature: Curvature) -> Sums:
        terms, count, x = self._terms(block, params, curvature != "none"), self.predictors, block.x
        scores = [
            x.transposed(own) if i < count else total(own, None)[..., None]
            for i, own in enumerate(terms.score)
        ]
        deviance, score = -2 * total(terms.value, None), np.concatenate(scores, axis=-1)
        if curvature == "none":
            return deviance, score, None
        ends = np.cumsum([0, *(own.shape[-1] for own in scores)])
        information = np.zeros((*params.shape, params.shape[-1]))
        for (a, b), own in terms.information.items():
            if b < count:
                part = x.gram(own, signed=True)
            else:
                part = (x.transposed(own) if a < count else total(own, None)[..., None])[..., None]
            first, second = slice(ends[a], ends[a + 1]), slice(ends[b], ends[b + 1])
            information[..., first, second], information[..., second, first] = part, part.mT
        return deviance, score, information

    def with_global_terms(self, over_blocks: Pass, params: Array, sums: Sums) -> Sums:
        deviance, score, information = sums
        if information is not None:
            own = np.flatnonzero(self.parameters(np.ones(self.owners.shape[1], dtype=bool)))
            information[..., own[:, None], own] = _made_definite(information[..., own[:, None], own])
        return deviance, score, information

    def null_start(self, source: Source) -> Array:
        start, layout = self.distribution.start(source), source.layout
        beta = np.zeros((self.predictors, layout.width))
        beta[:, : layout.intercept] = np.array(start[: self.predictors])[:, None]
        return np.asarray(np.r_[(beta * self.for_layout(layout).owners).ravel(), start[self.predictors :]])

    def _directions(self, factors: Array) -> Directions:
        return Directions(factors[: self.predictors], factors[self.predictors :])

    def margins(self, block: Block, params: Array) -> list[Margin]:
        margins, size = [], len(block.outcome.y)
        for direction, side, present in self.distribution.trends(
            block.outcome, self.coordinates(block, params)
        ):
            factors, present = np.zeros((self.distribution.coordinates, size)), np.broadcast_to(present, size)
            for coordinate, factor in direction.items():
                factors[coordinate] = np.where(side, side, 1) * factor * present
            margins.append(Margin(self._directions(factors), present, present & (side != 0)))
        return margins

    def working_weights(self, block: Block, params: Array) -> Array:
        return self.rank_weights(block.outcome)

    def row_scores(self, block: Block, params: Array, weights_at: Array) -> Directions:
        return self._directions(np.array(self._terms(block, params, False).score))

    def _informing(self, coordinate: int, outcome: Outcome) -> Array:
        return np.asarray(self.rank_weights(outcome) * self.distribution.informs(coordinate, outcome))

    def column_groups(self, free: Array) -> list[tuple[Array, Callable[[Outcome], Array]]]:
        return [(own, partial(self._informing, i)) for i, own in enumerate(self.split(free)[0])]

    def members(self, coordinate: int) -> Array:
        """Which parameters make up a coordinate."""
        places = np.arange(self.distribution.coordinates)
        own = (self.owners & (places[: self.predictors, None] == coordinate)).ravel()
        return np.asarray(np.r_[own, places[self.predictors :] == coordinate])

    def constant(self, coordinate: int) -> int | None:
        """The position of a coordinate's intercept, or of the extra that it is."""
        if coordinate >= self.predictors:
            return self.owners.size + coordinate - self.predictors
        has_one = self.layout is not None and self.layout.intercept and self.owners[coordinate, 0]
        return coordinate * self.owners.shape[1] if has_one else None

    def limits(self) -> list[Limit]:
        places = ((self.constant(edge.coordinate), edge) for edge in self.distribution.edges)
        return [Limit(at, edge.sign, self.members(edge.coordinate)) for at, edge in places if at is not None]
