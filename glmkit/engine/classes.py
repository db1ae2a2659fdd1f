"""The likelihoods of a response with several classes: unordered (softmax) and ordered (cumulative link)."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit.arrays import Array, total, weighted
from glmkit.engine.likelihood import NEARLY_CERTAIN, Curvature, Directions, Likelihood, Margin, Sums, assemble
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Block, Source
from glmkit.engine.starts import rough_maximum
from glmkit.families import Link, Logit


class ClassLikelihood(Likelihood):
    """`y` holds class codes from 0."""

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def _shares(self, source: Source, weights: bool = True) -> Array:
        """Each class's share of the rows, never quite 0, since a sample may lack a class."""
        classes = self.classes
        tally = source.over_outcomes(
            lambda outcome: np.bincount(outcome.y, outcome.weights if weights else None, classes)
        )
        floored = np.maximum(tally / tally.sum(), 1e-12)
        return np.asarray(floored / floored.sum())

    def scarcity(self, source: Source) -> float:
        return max(
            1.0, 0.5 / (self.classes * max(self._shares(source, weights=False).min(), 1 / source.size))
        )

    def _indicators(self, block: Block) -> Array:
        return np.asarray(block.outcome.y == np.arange(self.classes)[:, None], dtype=float)

    def evaluate(self, block: Block, theta: Array, curvature: Curvature) -> Sums:
        if theta.ndim == 1 or curvature == "none":
            return self._evaluate(block, theta, curvature != "none")
        deviance, score, information = map(
            np.array, zip(*(self._evaluate(block, t, True) for t in theta), strict=True)
        )
        return deviance, score, information

    @abstractmethod
    def _evaluate(self, block: Block, theta: Array, with_information: bool) -> Sums: ...

    @abstractmethod
    def probabilities(self, eta: Array, extras: Array) -> Array:
        """From the linear predictors (predictors, rows) and the extras to (classes, rows)."""


class MultinomialLikelihood(ClassLikelihood):
    """A linear predictor for each class but the first."""

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.predictors = classes - 1

    def _softmax(self, eta: Array) -> tuple[Array, Array, Array]:
        """The probabilities of the later classes and of the first, and the log of their normaliser."""
        shift: Any = 0.0 if eta.max(initial=0) < 300 else np.maximum(eta.max(-2), 0)[..., None, :]
        odds, first = np.exp(eta - shift), np.exp(-shift)
        normaliser = odds.sum(-2, keepdims=True) + first
        odds /= normaliser
        return odds, first / normaliser, (np.log(normaliser) + shift)[..., 0, :]

    def probabilities(self, eta: Array, extras: Array) -> Array:
        later, first, _ = self._softmax(eta)
        return np.concatenate([first, later], axis=-2)

    def _evaluate(self, block: Block, theta: Array, with_information: bool) -> Sums:
        weights, eta = block.outcome.weights, block.predictor(self.split(theta)[0])
        later, _, log_normaliser = self._softmax(eta)
        own = self._indicators(block)[1:]
        deviance = 2 * total(log_normaliser - (eta * own).sum(-2), weights)
        score = block.x.transposed(weighted(own - later, weights)).reshape(theta.shape)
        if not with_information:
            return deviance, score, None
        scaled = weighted(later, weights)

        def gram(a: int, b: int) -> Array:
            return block.x.gram(scaled[a] * (1 - later[a])) if a == b else -block.x.gram(scaled[a] * later[b])

        return deviance, score, assemble(block, self.predictors, gram, np.zeros(0), np.zeros((0, 0)))

    def rough_start(self, source: Source) -> Array:
        shares, beta = self._shares(source), np.zeros((self.predictors, source.layout.width))
        beta[:, : source.layout.intercept] = np.log(shares[1:, None] / shares[0])
        return beta.ravel()

    def margins(self, block: Block, theta: Array) -> list[Margin]:
        own, none = self._indicators(block), np.zeros((0, len(block.outcome.y)))
        chances = self.probabilities(block.predictor(self.split(theta)[0]), none)
        return [
            Margin(Directions((own - rival[:, None])[1:], none), other, other & (chance < NEARLY_CERTAIN))
            for rival, other, chance in zip(np.eye(self.classes), own == 0, chances, strict=True)
        ]

    def row_scores(self, block: Block, theta: Array) -> Directions:
        residuals = self._indicators(block)[1:] - self._softmax(block.predictor(self.split(theta)[0]))[0]
        return Directions(weighted(residuals, block.outcome.weights), np.zeros((0, residuals.shape[1])))


# f′/f for the density f behind each link.
DENSITY_SLOPES: dict[str, Callable[[Array], Array]] = {
    "logit": lambda x: -np.tanh(x / 2),
    "probit": np.negative,
    "cloglog": lambda x: -np.expm1(np.minimum(x, 300)),
    "cauchit": lambda x: -2 * x / (1 + x * x),
}


class OrdinalLikelihood(ClassLikelihood):
    """link(P(Y ≤ k)) = threshold k − η. The thresholds stand in for the design's intercept, which is held at 0."""

    def __init__(self, classes: int, link: Link) -> None:
        super().__init__(classes)
        self.extras, self.link = classes - 1, link
        self.heavy_tails = self.multimodal = link.name == "cauchit"

    def other_starts(self, problem: Problem, held: Array) -> Iterator[Array]:
        """The logit fit, and a steeper one that writes off the rows on the wrong side."""
        theta = rough_maximum(replace(problem, likelihood=OrdinalLikelihood(self.classes, Logit())), held)
        return iter([theta, 3 * theta])

    def probabilities(self, eta: Array, extras: Array) -> Array:
        return np.asarray(np.diff(self.link.inverse(extras[:, None] - eta), axis=0, prepend=0, append=1))

    def _terms(self, block: Block, theta: Array) -> tuple[Array, list[Array], list[Array], list[Array]]:
        """Each row's log probability p. For its upper and lower cut: the position, density / p, and the tail beyond."""
        y, (beta, thresholds) = block.outcome.y, self.split(theta)
        eta, last = block.predictor(beta[..., 0, :]), self.classes - 1
        cuts = [
            thresholds.take(np.minimum(y, last - 1), -1) - eta,
            thresholds.take(np.maximum(y - 1, 0), -1) - eta,
        ]
        (below_upper, above_upper, *hazards_upper), (below_lower, above_lower, *hazards_lower) = map(
            self.link.tails, cuts
        )
        below_upper, above_upper = (
            np.where(y == last, 0, below_upper),
            np.where(y == last, -np.inf, above_upper),
        )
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

    def _evaluate(self, block: Block, theta: Array, with_information: bool) -> Sums:
        weights, own = block.outcome.weights, self._indicators(block)
        log_chance, cuts, (upper, lower), _ = self._terms(block, theta)
        at_upper, at_lower = weighted(own[:-1], weights), weighted(own[1:], weights)
        slopes = block.x.transposed(weighted(lower - upper, weights))
        score = np.concatenate([slopes, upper @ at_upper.T - lower @ at_lower.T], axis=-1)
        if not with_information:
            return -2 * total(log_chance, weights), score, None
        bend = DENSITY_SLOPES[self.link.name]
        on_upper, on_lower, across = (
            upper * (upper - bend(cuts[0])),
            lower * (lower + bend(cuts[1])),
            -upper * lower,
        )
        between = (at_upper @ across)[1:]
        corner = (
            np.diag(at_upper @ on_upper + at_lower @ on_lower) + np.diag(between, 1) + np.diag(between, -1)
        )
        cross = -(at_upper * (on_upper + across) + at_lower * (on_lower + across))
        gram = block.x.gram(weighted(on_upper + on_lower + 2 * across, weights), signed=True)
        return (
            -2 * total(log_chance, weights),
            score,
            assemble(block, 1, lambda a, b: gram, cross[None], corner),
        )

    def rough_start(self, source: Source) -> Array:
        count, offset = source.over_outcomes(
            lambda outcome: (len(outcome.y), 0.0 if outcome.offset is None else outcome.offset.sum())
        )
        thresholds = self.link(np.cumsum(self._shares(source))[:-1]) + offset / count
        return np.concatenate([np.zeros(source.layout.width), thresholds])

    def margins(self, block: Block, theta: Array) -> list[Margin]:
        own, beyond = self._indicators(block), self._terms(block, theta)[3]
        return [
            Margin(
                Directions(-sign * cut.sum(0)[None], sign * cut),
                cut.sum(0) > 0,
                cut.any(0) & (tail < np.log(NEARLY_CERTAIN)),
            )
            for sign, cut, tail in zip((1, -1), (own[:-1], own[1:]), beyond, strict=True)
        ]

    def row_scores(self, block: Block, theta: Array) -> Directions:
        own = self._indicators(block)
        upper, lower = (weighted(density, block.outcome.weights) for density in self._terms(block, theta)[2])
        return Directions((lower - upper)[None], own[:-1] * upper - own[1:] * lower)

    def parameters(self, columns: Array) -> Array:
        return np.asarray(np.r_[False, super().parameters(columns)[1:]])

    def columns(self, free: Array) -> Array:
        return np.asarray(np.r_[free[-self.extras :].all(), super().columns(free)[1:]])

    def lift(self, change: Array) -> Array:
        lifted = super().lift(change)
        # Whatever the map would add to the intercept comes off every threshold instead.
        lifted[-self.extras :, 1 : len(change)] = -change[0, 1:]
        lifted[0, 1:] = 0
        return lifted
