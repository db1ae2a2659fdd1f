"""A likelihood in which groups tie the rows together, so that it is no sum over blocks and has its own solver."""

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import Curvature, Directions, Likelihood, Margin, Sums
from glmkit.engine.rows import Block, Source

if TYPE_CHECKING:
    from glmkit.engine.problem import Problem
    from glmkit.engine.solve import Controls, Solution


class GroupedLikelihood(Likelihood):
    """Its parameters are the design's coefficients. Whatever belongs to the groups is estimated afresh in each fit."""

    canonical = False

    @abstractmethod
    def maximise(
        self, problem: "Problem", controls: "Controls", start: Array | None, held: Array
    ) -> "Solution":
        """The maximum over the free parameters, with the others as `held` gives them."""

    @abstractmethod
    def rank(self, problem: "Problem") -> int:
        """How many of the free parameters can be estimated."""

    def null_start(self, source: Source) -> Array:
        return np.zeros(source.layout.width)

    def evaluate(self, block: Block, params: Array, curvature: Curvature) -> Sums:
        raise NotImplementedError

    def margins(self, block: Block, params: Array) -> list[Margin]:
        raise NotImplementedError

    def row_scores(self, block: Block, params: Array, weights_at: Array) -> Directions:
        raise NotImplementedError
