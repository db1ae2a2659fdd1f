"""A likelihood on some rows, with some parameters held: what every solver works on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glmkit import threads
from glmkit.arrays import EPSILON, Array
from glmkit.bordered import Bordered
from glmkit.engine.likelihood import Curvature, Likelihood
from glmkit.engine.rows import SMALL_ROWS, Block, Source, add
from glmkit.formula.blocks import DesignBlock, QuadraticForm
from glmkit.lazy import cached_property

_SERIAL_ROWS, _SERIAL_COLUMNS = 60_000, 50


class Point(NamedTuple):
    params: Array
    deviance: float
    score: Array
    information: Array | Bordered | None
    # The most that the step to this point moved any row, if that was measured.
    arrival: float = math.inf

    @property
    def valid(self) -> bool:
        return math.isfinite(self.deviance) and math.isfinite(np.add.reduce(self.score))

    def squared_distance(self, params: Array) -> float:
        """How far other parameters lie from here, by the information."""
        apart = params - self.params
        return float(apart @ np.asarray(self.information) @ apart)


@dataclass(frozen=True)
class BasisChange:
    """A change of basis that replaces some design columns by their residuals on earlier ones.

    Column `places[i]` becomes X · `combinations[i]`.
    """

    places: Array
    combinations: Array

    def matrix(self) -> Array:
        """T, such that the new columns are XT, and coefficients γ on them mean β = Tγ."""
        matrix = np.eye(self.combinations.shape[1])
        matrix[:, self.places] = self.combinations.T
        return matrix

    def apply(self, block: Block) -> Block:
        return replace(block, x=self.columns(block.x))

    def columns(self, x: DesignBlock) -> DesignBlock:
        return _RebasedBlock(x, self.places, x.times(self.combinations))


@dataclass(frozen=True)
class _RebasedBlock:
    base: DesignBlock
    places: Array
    residuals: Array

    def times(self, beta: Array) -> Array:
        rest = beta.copy()
        rest[..., self.places] = 0
        return np.asarray(self.base.times(rest) + beta[..., self.places] @ self.residuals)

    def transposed(self, values: Array) -> Array:
        result = self.base.transposed(values)
        result[..., self.places] = values @ self.residuals.T
        return result

    def gram(self, weights: Array, signed: bool = False) -> Array:
        if weights.ndim > 1:
            return np.array([self.gram(row, signed) for row in weights])
        gram, cross = self.base.gram(weights, signed), self.transposed(self.residuals * weights)
        gram[self.places] = cross
        gram[:, self.places] = cross.T
        return gram

    def quadratic(self, form: QuadraticForm) -> Array:
        return form.through_root(self)


@dataclass(frozen=True, eq=False)
class Problem:
    """Only the `free` parameters move; the others stay at the values they start with."""

    source: Source
    likelihood: Likelihood
    free: Array
    basis_change: BasisChange | None = None

    def __post_init__(self) -> None:
        vars(self)["likelihood"] = self.likelihood.for_layout(self.source.layout)

    @classmethod
    def of(cls, source: Source, likelihood: Likelihood) -> "Problem":
        """The problem in which every parameter is free."""
        likelihood = likelihood.for_layout(source.layout)
        return cls(source, likelihood, likelihood.parameters(np.ones(source.layout.width, dtype=bool)))

    @property
    def small(self) -> bool:
        return self.source.size <= SMALL_ROWS

    @cached_property
    def lift(self) -> Array | None:
        """The map from the problem's parameters to those of the design's own basis, if the two differ."""
        return None if self.basis_change is None else self.likelihood.lift(self.basis_change.matrix())

    def reduce(self, work: Callable[[Block], Any], combine: Callable[[Any, Any], Any] = add) -> Any:
        """One pass over the blocks, in the problem's own basis."""
        basis_change = self.basis_change
        return self.source.reduce(
            work if basis_change is None else lambda block: work(basis_change.apply(block)), combine
        )

    def _light_pass(self, work: Callable[[Block], Any], combine: Callable[[Any, Any], Any] = add) -> Any:
        """A pass with little arithmetic for each row, so that on few rows threads would cost more than they save."""
        rows, one_predictor = self.source.size, self.likelihood.predictors == 1
        if not (SMALL_ROWS < rows < _SERIAL_ROWS and len(self.free) < _SERIAL_COLUMNS and one_predictor):
            return self.reduce(work, combine)
        with threads.serial():
            return self.reduce(work, combine)

    def evaluate(self, params: Array, curvature: Curvature = "expected", step: Array | None = None) -> Point:
        """The deviance, score and information. On partitions, the same pass measures the movement of `step`."""
        likelihood, arrival = self.likelihood, math.inf
        if step is None or self.source.in_memory:
            reduce = self._light_pass if curvature == "none" else self.reduce
            sums = reduce(lambda block: likelihood.evaluate(block, params, curvature))
        else:
            sums, arrival = self.reduce(
                lambda b: (likelihood.evaluate(b, params, curvature), likelihood.movement(b, params, step)),
                lambda left, right: (add(left[0], right[0]), max(left[1], right[1])),
            )
        deviance, score, information = likelihood.with_global_terms(self.reduce, params, sums)
        return Point(params, float(deviance), score, information, arrival)

    def information(self, params: Array) -> Array:
        """The expected information."""
        return np.asarray(self.evaluate(params).information)

    def movement(self, params: Array, step: Array) -> float:
        likelihood = self.likelihood
        if likelihood.constant_information:
            return 0.0
        return float(self._light_pass(lambda block: likelihood.movement(block, params, step), max))

    def unit(self, deviance: Any) -> Any:
        """A rough dispersion, which scales tolerances: the change in deviance for a shift of one standard error."""
        count, weight = self.source.totals
        if self.likelihood.fixed_dispersion:
            return min(1.0, weight / count)  # tiny weights must not pass for convergence
        return abs(deviance) / count


def rounding_noise(params: Array, information: Array | Bordered) -> Any:
    """The Newton decrement that rounding in the linear predictor alone would give."""
    return (8 * EPSILON) ** 2 * abs((params * params).dot(information.diagonal()))
