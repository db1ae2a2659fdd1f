"""The softmax likelihood of unordered classes."""

from typing import Any

import numpy as np

from glmkit.arrays import Array, total, weighted
from glmkit.engine.likelihood import NEARLY_CERTAIN, Directions, Margin, Sums, assemble
from glmkit.engine.rows import Block, Source
from glmkit.models.classes.likelihood import ClassLikelihood


def _softmax(eta: Array) -> tuple[Array, Array, Array]:
    """The probabilities of the later classes and of the first, and the log of their normaliser."""
    shift: Any = 0.0 if eta.max(initial=0) < 300 else np.maximum(eta.max(-2), 0)[..., None, :]
    odds, first = np.exp(eta - shift), np.exp(-shift)
    normaliser = odds.sum(-2, keepdims=True) + first
    odds /= normaliser
    return odds, first / normaliser, (np.log(normaliser) + shift)[..., 0, :]


def class_probabilities(eta: Array) -> Array:
    later, first, _ = _softmax(eta)
    return np.concatenate([first, later], axis=-2)


class MultinomialLikelihood(ClassLikelihood):
    """A linear predictor for each class but the first."""

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.predictors = classes - 1

    def _evaluate(self, block: Block, params: Array, with_information: bool) -> Sums:
        weights, eta = block.outcome.weights, block.predictor(self.split(params)[0])
        later, _, log_normaliser = _softmax(eta)
        own = self._indicators(block)[1:]
        deviance = 2 * total(log_normaliser - (eta * own).sum(-2), weights)
        score = block.x.transposed(weighted(own - later, weights)).reshape(params.shape)
        if not with_information:
            return deviance, score, None
        scaled = weighted(later, weights)

        def gram(a: int, b: int) -> Array:
            return block.x.gram(scaled[a] * (1 - later[a])) if a == b else -block.x.gram(scaled[a] * later[b])

        return deviance, score, assemble(block, self.predictors, gram, np.zeros(0), np.zeros((0, 0)))

    def null_start(self, source: Source) -> Array:
        shares, beta = self._shares(source), np.zeros((self.predictors, source.layout.width))
        beta[:, : source.layout.intercept] = np.log(shares[1:, None] / shares[0])
        return beta.ravel()

    def margins(self, block: Block, params: Array) -> list[Margin]:
        own, none = self._indicators(block), np.zeros((0, len(block.outcome.y)))
        chances = class_probabilities(block.predictor(self.split(params)[0]))
        return [
            Margin(Directions((own - rival[:, None])[1:], none), other, other & (chance < NEARLY_CERTAIN))
            for rival, other, chance in zip(np.eye(self.classes), own == 0, chances, strict=True)
        ]

    def row_scores(self, block: Block, params: Array, weights_at: Array) -> Directions:
        residuals = self._indicators(block)[1:] - _softmax(block.predictor(self.split(params)[0]))[0]
        return Directions(weighted(residuals, block.outcome.weights), np.zeros((0, residuals.shape[1])))
