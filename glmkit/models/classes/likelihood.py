"""What the likelihoods of a response with several classes share."""

from abc import abstractmethod

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import Curvature, Likelihood, Sums
from glmkit.engine.rows import Block, Source


class ClassLikelihood(Likelihood):
    """`y` holds class codes from 0."""

    def __init__(self, classes: int) -> None:
        self.classes, self.least_deviance = classes, 0.0

    def _shares(self, source: Source, weights: bool = True) -> Array:
        """Each class's share of the rows, never quite 0, since a sample may lack a class."""
        classes = self.classes
        tally = source.over_outcomes(
            lambda outcome: np.bincount(outcome.y, outcome.weights if weights else None, classes)
        )
        floored = np.maximum(tally / tally.sum(), 1e-12)
        return np.asarray(floored / floored.sum())

    def imbalance(self, source: Source) -> float:
        return max(
            1.0, 0.5 / (self.classes * max(self._shares(source, weights=False).min(), 1 / source.size))
        )

    def _indicators(self, block: Block) -> Array:
        return np.asarray(block.outcome.y == np.arange(self.classes)[:, None], dtype=float)

    def evaluate(self, block: Block, params: Array, curvature: Curvature) -> Sums:
        if params.ndim == 1 or curvature == "none":
            return self._evaluate(block, params, curvature != "none")
        deviance, score, information = map(
            np.array, zip(*(self._evaluate(block, t, True) for t in params), strict=True)
        )
        return deviance, score, information

    @abstractmethod
    def _evaluate(self, block: Block, params: Array, with_information: bool) -> Sums: ...
