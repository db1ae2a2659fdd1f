"""What the engine needs from a model: its deviance and derivatives on a block of rows.

A parameter vector holds the design's coefficients for each linear predictor in turn, and then
any extras, such as thresholds. The deviance is −2 log-likelihood up to a constant; the score and
the information are those of the log-likelihood.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.rows import Block, Outcome, Source
from glmkit.formula.blocks import compact_gram
from glmkit.formula.layout import Layout

if TYPE_CHECKING:
    from glmkit.engine.problem import Problem

Curvature = Literal["none", "expected", "observed"]
# The deviance, the score, and the information: an array, or `Bordered`, or None.
Sums = tuple[Any, Array, Any]
Pass = Callable[[Callable[[Block], Any]], Any]
# A row this close to certain may be separated.
NEARLY_CERTAIN = 1e-3
# On the scale of the link, a row this far out has no weight left in double precision.
SATURATED = 700.0
# Where a parameter that runs to infinity is left: safely past saturation.
FAR_OUT = 1.2 * SATURATED


@dataclass(frozen=True)
class Directions:
    """A matrix with a row for each observation and a column for each parameter, such as the rows' scores.

    It is held in factors: a row is its x times each of `predictors` (count, rows), followed by its `extras`.
    """

    predictors: Array
    extras: Array

    @classmethod
    def of_design(cls, block: Block, factors: Array | None = None) -> "Directions":
        """The design's own rows, each times a number."""
        size = len(block.outcome.y)
        return cls(np.ones((1, size)) if factors is None else factors[None], np.zeros((0, size)))

    def transposed(self, block: Block, values: Array) -> Array:
        """The sum of the rows' vectors times their values: from (stack, rows) to (stack, parameters)."""
        slopes = block.x.transposed(values[:, None] * self.predictors).reshape(len(values), -1)
        return np.hstack([slopes, values @ self.extras.T])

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
    """One linear constraint for each row, in the test for separation: its fit improves along its direction.

    A row is `present` if it has this constraint, and `suspect` if it is already fitted almost perfectly.
    """

    directions: Directions
    present: Array
    suspect: Array


def assemble(
    block: Block, count: int, gram: Callable[[int, int], Array], cross: Array, corner: Array
) -> Array:
    """The information from its blocks: predictor by predictor, predictor by extra (as row weights), and extras."""
    parts = {(a, b): gram(a, b) for a in range(count) for b in range(a, count)}
    main = np.block([[parts[min(a, b), max(a, b)] for b in range(count)] for a in range(count)])
    if not len(corner):
        return main
    side = np.hstack(list(block.x.transposed(cross)))
    return np.block([[main, side.T], [side, corner]])


@dataclass(frozen=True)
class Limit:
    """A simpler model: the parameter at `position` is infinite with this `sign`, and the other `members` idle."""

    position: int
    sign: float
    members: Array


@dataclass(frozen=True)
class Barrier:
    """A penalty that keeps the linear predictor off its edges, and fades beyond `reach`."""

    strength: float
    reach: float


class Likelihood(ABC):
    """A model, as the engine sees it."""

    predictors = 1
    extras = 0
    # How many of the last extras are not reported among the coefficients.
    hidden = 0
    fixed_dispersion = True
    # A deviance below this is rounding error.
    least_deviance = -np.inf
    # Whether the expected information equals the observed one, and whether it is the same at all parameters.
    canonical = True
    constant_information = False
    # Whether a row's weight fades only as a power of its linear predictor.
    heavy_tails = False
    # Whether the likelihood can have more than one peak. If so, it offers `other_starts`.
    multimodal = False
    # Whether a small fit repeats R's iterations, from `first_iteration`.
    follows_r = False
    # Each finite edge of the linear predictor, with the sign of the way inside.
    edges: tuple[tuple[float, float], ...] = ()
    barrier: Barrier | None = None

    @abstractmethod
    def evaluate(self, block: Block, params: Array, curvature: Curvature) -> Sums:
        """The deviance, the score and, if asked for, the information. `params` may be a stack."""

    @abstractmethod
    def null_start(self, source: Source) -> Array:
        """Parameters that give every row about the mean response, if the design has an intercept."""

    @abstractmethod
    def margins(self, block: Block, params: Array) -> list[Margin]:
        """The ways in which the rows could be separated."""

    @abstractmethod
    def row_scores(self, block: Block, params: Array, weights_at: Array) -> Directions:
        """Each row's share of the score. Any working weights in it are taken at `weights_at`."""

    def first_iteration(self, block: Block) -> Sums:
        """R's first iteration, from means near the responses: its deviance, XᵀWz and XᵀWX."""
        raise NotImplementedError

    def centre(self, source: Source) -> float | None:
        """The link of the mean response, at which starting values aim, or None."""
        return None

    def other_starts(self, problem: "Problem", held: Array) -> Iterator[Array]:
        """Starts of another kind than the null model, which may lead to another peak."""
        return iter(())

    def starts_near(self, problem: "Problem", params: Array, root: Array, unit: float) -> Iterator[Array]:
        """Starts that may lead from this peak, whose covariance is unit · root · rootᵀ, to a neighbouring one."""
        return iter(())

    def working_weights(self, block: Block, params: Array) -> Array:
        """Each row's weight in the information. By default its prior weight, or 0 if it is fitted almost perfectly."""
        uncertain = ~np.any([margin.suspect for margin in self.margins(block, params)], axis=0)
        return np.asarray(self.rank_weights(block.outcome) * uncertain)

    def with_barrier(self, barrier: Barrier) -> Self:
        """The same likelihood, penalised near the edges."""
        other = copy.copy(self)
        other.barrier, other.canonical = barrier, False
        return other

    def clearance(self, eta: Array) -> Any:
        """How near the linear predictor comes to an edge; below 0 if it is beyond one."""
        return np.min([(inward * (eta - edge)).min(-1) for edge, inward in self.edges], axis=0)

    def within_edges(
        self, eta: Array, deviance: Any, score: Array, weights: Array
    ) -> tuple[Any, Array, Array]:
        """The derivatives with an infinite deviance beyond the edges, and with the barrier if there is one."""
        if self.edges:
            deviance = np.where(self.clearance(eta) > 0, deviance, np.inf)
        if self.barrier:
            for edge, inward in self.edges:
                near = 1 / (inward * (eta - edge))
                far = 1 / (inward * (eta - edge) + self.barrier.reach)
                deviance = deviance + 2 * self.barrier.strength * np.log(near / far).sum(-1)
                score = score + self.barrier.strength * inward * (near - far)
                weights = weights + self.barrier.strength * (near * near - far * far)
        return deviance, score, weights

    def with_global_terms(self, over_blocks: Pass, params: Array, sums: Sums) -> Sums:
        """The sums with any terms that need all the rows at once, such as Firth's penalty."""
        return sums

    def unpenalised(self) -> "Likelihood":
        """The likelihood without any penalty."""
        return self

    @property
    def is_penalised(self) -> bool:
        return self.unpenalised() is not self

    def for_layout(self, layout: Layout) -> Self:
        """The likelihood of a design with these columns."""
        return self

    def limits(self) -> list[Limit]:
        """The simpler models that this one becomes when a parameter is infinite."""
        return []

    def column_groups(self, free: Array) -> list[tuple[Array, Callable[[Outcome], Array]]]:
        """The sets of design columns within which one can be aliased, each with its rows' `rank_weights`."""
        return [(self.columns(free), self.rank_weights)]

    def reported(self, width: int) -> Array:
        """Which parameters are shown as coefficients."""
        marks = self.parameters(np.ones(width, dtype=bool))
        marks[len(marks) - self.hidden :] = False
        return marks

    def on_columns(self, estimable: Array) -> Self:
        """The likelihood once it is known which design columns are not aliased."""
        return self

    def rank_weights(self, outcome: Outcome) -> Array:
        """Row weights under which to judge the design's rank and conditioning."""
        return np.ones(len(outcome.y)) if outcome.weights is None else outcome.weights

    def imbalance(self, source: Source) -> float:
        """The factor by which a pilot sample must grow because an outcome is rare."""
        return 1.0

    def movement(self, block: Block, params: Array, step: Array) -> float:
        """The most that a step changes any row, as about a relative change in its weight."""
        beta, extras = self.split(step)
        bound = float(np.abs(block.x.times(beta)).max() + np.abs(extras).max(initial=0))
        if bound < 1e-2:
            return bound
        moves = [
            margin.directions.along(block, np.array([params, step])) for margin in self.margins(block, params)
        ]
        if self.heavy_tails:
            return max(float(np.abs(move / (1 + np.abs(now))).max()) for now, move in moves)
        return max(float(np.abs(move[now < SATURATED]).max(initial=0)) for now, move in moves)

    def split(self, params: Array) -> tuple[Array, Array]:
        """The coefficients as (..., predictors, columns), and the extras."""
        size = params.shape[-1] - self.extras
        shape = *params.shape[:-1], self.predictors, size // self.predictors
        return params[..., :size].reshape(shape), params[..., size:]

    def parameters(self, columns: Array) -> Array:
        """Which parameters a model with these design columns has."""
        if self.predictors == 1 and not self.extras:
            return columns
        return np.concatenate([*[columns] * self.predictors, np.ones(self.extras, dtype=bool)])

    def coefficients(self, columns: Array) -> Array:
        """Which parameters are the coefficients of these design columns."""
        return np.asarray(self.parameters(columns) & ~self.parameters(np.zeros_like(columns)))

    def parameter_lengths(self, lengths: Array) -> Array:
        """The length of each parameter's column. The extras take the first column's."""
        return np.asarray(np.r_[np.tile(lengths, self.predictors), lengths[[0] * self.extras]])

    def columns(self, free: Array) -> Array:
        """Which design columns are free in every linear predictor."""
        return np.asarray(self.split(free)[0].all(0))

    def directions(self, vectors: Array) -> Array:
        """Vectors (columns) of the design's coefficients as vectors of parameters, once for each predictor."""
        return np.pad(np.kron(np.eye(self.predictors), vectors), ((0, self.extras), (0, 0)))

    def linear_indices(self) -> Array:
        """The combinations of the linear predictors and the extras on which the mean depends, as rows."""
        return np.eye(self.predictors, self.predictors + self.extras)

    def lift(self, change: Array) -> Array:
        """A linear map of the design's coefficients, as a map of the parameters."""
        return np.asarray(scipy.linalg.block_diag(*[change] * self.predictors, np.eye(self.extras)))


class RowLikelihood(Likelihood):
    """A likelihood in which each row depends on one linear predictor. Only `derivatives` is required."""

    @abstractmethod
    def derivatives(self, outcome: Outcome, eta: Array) -> tuple[Any, Array, Array]:
        """The deviance summed over the rows, and each row's score and information in η, all with its weight.

        `eta` may have leading axes, one for each candidate model.
        """

    def observed_information(self, eta: Array, score: Array, expected: Array) -> Array:
        """Each row's observed information, for a likelihood that is not `canonical`."""
        return expected

    def perfect_sides(self, y: Array) -> Array:
        """For each row, the sign of the infinite η that fits it perfectly, or 0. It lets separation be named."""
        return np.zeros(len(y))

    def evaluate(self, block: Block, params: Array, curvature: Curvature) -> Sums:
        eta = block.predictor(params)
        deviance, score, weights = self.derivatives(block.outcome, eta)
        observed = curvature == "observed" and not self.canonical
        if observed:
            weights = self.observed_information(eta, score, weights)
        deviance, score, weights = self.within_edges(eta, deviance, score, weights)
        information = None if curvature == "none" else compact_gram(block.x, weights, signed=observed)
        return deviance, block.x.transposed(score), information

    def null_start(self, source: Source) -> Array:
        return np.zeros(source.layout.width)

    def margins(self, block: Block, params: Array) -> list[Margin]:
        sides = self.perfect_sides(block.outcome.y)
        score = self.row_scores(block, params, params).predictors[0]
        suspect = (sides != 0) & (np.abs(score) < NEARLY_CERTAIN * self.rank_weights(block.outcome))
        return [Margin(Directions.of_design(block, np.where(suspect, sides, 1.0)), suspect | True, suspect)]

    def working_weights(self, block: Block, params: Array) -> Array:
        return self.derivatives(block.outcome, block.predictor(params))[2]

    def working(self, block: Block, params: Array, weights_at: Array) -> tuple[Array, Array]:
        """Each row's working residual, and its working weight as of the covariance."""
        _, score, weights = self.derivatives(block.outcome, block.predictor(params))
        residuals = np.divide(score, weights, out=np.zeros_like(score), where=weights > 0)
        return residuals, weights if weights_at is params else self.working_weights(block, weights_at)

    def row_scores(self, block: Block, params: Array, weights_at: Array) -> Directions:
        return Directions.of_design(block, np.multiply(*self.working(block, params, weights_at)))
