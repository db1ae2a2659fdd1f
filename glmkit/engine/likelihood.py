"""What the engine needs from a model: its deviance and derivatives on a block of rows.

A parameter vector holds the design's coefficients for each linear predictor in turn, and then
any extras, such as thresholds. The deviance is −2 log-likelihood up to a constant; the score and
the information are those of the log-likelihood.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.rows import Block, Outcome, Source

Curvature = Literal["none", "expected", "observed"]
Sums = tuple[Any, Array, Array | None]
Pass = Callable[[Callable[[Block], Any]], Any]
# A row this close to certain may be separated.
NEARLY_CERTAIN = 1e-3
# On the scale of the link, a row this far out has no weight left in double precision.
SATURATED = 700.0


@dataclass(frozen=True)
class Directions:
    """A vector in parameter space for each row: its x times `predictors` (count, rows), then `extras`."""

    predictors: Array
    extras: Array

    def along(self, block: Block, vectors: Array) -> Array:
        """Each row's product with each of the vectors, as (vectors, rows)."""
        count, size = len(self.predictors), vectors.shape[1] - len(self.extras)
        etas = block.x.times(vectors[:, :size].reshape(len(vectors), count, size // count))
        return np.asarray((etas * self.predictors).sum(1) + vectors[:, size:] @ self.extras)

    def outer(self, block: Block, weights: Array) -> Array:
        """The weighted sum of the rows' outer products."""
        scaled = self.predictors * weights
        return assemble(
            block,
            len(scaled),
            lambda a, b: block.x.gram(scaled[a] * self.predictors[b], signed=a != b),
            scaled[:, None] * self.extras,
            (self.extras * weights) @ self.extras.T,
        )


@dataclass(frozen=True)
class Margin:
    """A way for rows to become certain: by moving along their directions.

    Rows that are `present` but not `suspect` are uncertain at the current fit.
    """

    directions: Directions
    present: Array
    suspect: Array


def assemble(
    block: Block, count: int, gram: Callable[[int, int], Array], cross: Array, corner: Array
) -> Array:
    """One matrix from the parts between predictors, the weights (count, extras, rows) across, and the extras'."""
    parts = {(a, b): gram(a, b) for a in range(count) for b in range(a, count)}
    main = np.block([[parts[min(a, b), max(a, b)] for b in range(count)] for a in range(count)])
    if not len(corner):
        return main
    side = np.hstack(list(block.x.transposed(cross)))
    return np.block([[main, side.T], [side, corner]])


class Likelihood(ABC):
    """A model, as the engine sees it."""

    predictors = 1
    extras = 0
    # Whether the dispersion is 1, whether the expected information is the observed, whether it is
    # the same at all parameters, and whether the linear predictor has a finite edge.
    fixed_dispersion = True
    canonical = True
    steady = False
    bounded = False
    # Whether a row's weight fades only as a power of its linear predictor.
    heavy_tails = False
    # Whether badly fitting data can give the likelihood more than one peak.
    rugged = False

    @abstractmethod
    def evaluate(self, block: Block, theta: Array, curvature: Curvature) -> Sums:
        """The deviance, the score and, if asked for, the information. `theta` may be a stack."""

    @abstractmethod
    def rough_start(self, source: Source) -> Array:
        """Parameters that give every row about the mean response, if the design has an intercept."""

    @abstractmethod
    def margins(self, block: Block, theta: Array) -> list[Margin]:
        """The ways in which the rows could be separated."""

    @abstractmethod
    def row_scores(self, block: Block, theta: Array) -> Directions:
        """Each row's share of the score."""

    def completed(self, over_blocks: Pass, theta: Array, sums: Sums) -> Sums:
        """The sums after whatever cannot be done block by block."""
        return sums

    def on_columns(self, estimable: Array) -> Self:
        """The likelihood once it is known which design columns are not aliased."""
        return self

    def rank_weights(self, outcome: Outcome) -> Array:
        """Row weights under which to judge the design's rank and conditioning."""
        return np.ones(len(outcome.y)) if outcome.weights is None else outcome.weights

    def scarcity(self, source: Source) -> float:
        """How many rows carry the information of one row of well-balanced data."""
        return 1.0

    def movement(self, block: Block, theta: Array, step: Array) -> float:
        """The most that a step changes any row, as about a relative change in its weight."""
        beta, extras = self.split(step)
        bound = float(np.abs(block.x.times(beta)).max() + np.abs(extras).max(initial=0))
        if bound < 1e-2:
            return bound
        moves = [
            margin.directions.along(block, np.array([theta, step])) for margin in self.margins(block, theta)
        ]
        if self.heavy_tails:
            return max(float(np.abs(move / (1 + np.abs(now))).max()) for now, move in moves)
        return max(float(np.abs(move[now < SATURATED]).max(initial=0)) for now, move in moves)

    def split(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients as (..., predictors, columns), and the extras."""
        size = theta.shape[-1] - self.extras
        return theta[..., :size].reshape(*theta.shape[:-1], self.predictors, size // self.predictors), theta[
            ..., size:
        ]

    def parameters(self, columns: Array) -> Array:
        """Which parameters a model with these design columns has."""
        if self.predictors == 1 and not self.extras:
            return columns
        return np.concatenate([*[columns] * self.predictors, np.ones(self.extras, dtype=bool)])

    def columns(self, free: Array) -> Array:
        """Which design columns are free in every linear predictor."""
        return np.asarray(self.split(free)[0].all(0))

    def lift(self, change: Array) -> Array:
        """A linear map of the design's coefficients, as a map of the parameters."""
        return np.asarray(scipy.linalg.block_diag(*[change] * self.predictors, np.eye(self.extras)))
