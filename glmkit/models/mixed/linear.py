"""The likelihood of a linear mixed model, with the coefficients and the residual variance profiled out.

It needs the rows only once, for their cross-products. The parameters are covariances over the residual variance.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from glmkit.arrays import EPSILON, Array, weighted
from glmkit.engine.grouped.elimination import Elimination, Indefinite
from glmkit.models.mixed.minimise import Point
from glmkit.models.mixed.structure import Structure

# If the groups explain all but this share of a column's sum of squares, the rest is taken from the rows.
_CANCELLED = 1e-5
# A variance this many times the residual one leaves too few digits for that.
LARGEST_RATIO = 1e13


@dataclass(eq=False)
class LinearPoint(Point):
    """`inverse` is that of the Cholesky factor of [X y]ᵀV⁻¹[X y], and `modes` are the effects over their roots."""

    roots: list[Array]
    inverses: list[Array]
    reliability: list[Array]
    inverse: Array
    modes: Array
    variance: float

    @property
    def coefficients(self) -> Array:
        return np.asarray(self.inverse[-1, :-1] / -self.inverse[-1, -1])


class Linear:
    """`columns` are the design's and then the response. `count` is the number of observations."""

    def __init__(
        self, structure: Structure, columns: Array, weights: Array | None, count: float, reml: bool
    ) -> None:
        self.structure, self.space, self.design = structure, structure.space, structure.design
        self.columns, self.weights, self.reml = columns, weights, reml
        self.df = count - reml * (len(columns) - 1)
        self.gram = weighted(columns, weights) @ columns.T
        self.cross = self.design.transposed(columns, weights)
        self.products = self.design.products(np.ones(columns.shape[1]) if weights is None else weights)
        self.weight = float(columns.shape[1] if weights is None else weights.sum())
        self.typical = self.space.diagonal * (count / self.weight)
        self.ceiling = np.where(self.space.diagonal, LARGEST_RATIO * self.typical, np.inf)
        self.is_large = self.design.size > 50_000 and self.design.crossed_size < 2_000
        self.largest = self.weight / min(own.count for own in self.design.groupings)

    def _factored(
        self, roots: list[Array], right: Array, effects: Array, rough: bool
    ) -> tuple[Array, Array] | None:
        """The diagonal and the inverse of the Cholesky factor of [X y]ᵀV⁻¹[X y].

        As a sum of squares over the rows, that matrix keeps the digits that the subtraction can lose.
        """
        lapack, reduced = scipy.linalg.lapack, self.gram - right @ effects.T
        for from_rows in (False, True):
            if from_rows:
                residuals = self.columns - self.design.times(self.design.mapped(roots, effects))
                reduced = weighted(residuals, self.weights) @ residuals.T + effects @ effects.T
            factor, failed = lapack.dpotrf(reduced, lower=True)
            inverse = lapack.dtrtri(factor, lower=True)[0]
            if not failed and (
                from_rows or rough or np.vdot(inverse, inverse * self.gram.diagonal()) < 1 / _CANCELLED
            ):
                return factor.diagonal(), inverse
        return None

    def at(self, params: Array, near: LinearPoint | None, slack: float) -> LinearPoint | None:
        if near is not None and params is near.params:
            return near
        design, (roots, inverses) = self.design, self.structure.roots(params, 1e-14 / self.weight)
        try:
            elimination = Elimination(design, design.transformed(self.products, roots), random=True)
        except Indefinite:
            return None
        right = design.mapped([root.T for root in roots], self.cross)
        effects = elimination.solve(right)
        if (factored := self._factored(roots, right, effects, slack >= 1)) is None:
            return None
        lengths, inverse = factored
        variance = lengths[-1] ** 2 / self.df
        value = self.df * (1 + math.log(2 * math.pi * variance)) + elimination.log_determinant
        value = value / 2 + self.reml * float(np.add.reduce(np.log(lengths[:-1])))
        if not math.isfinite(value):
            return None
        white = (inverse if self.reml else inverse[-1:]) @ effects
        white[-1] *= math.sqrt(self.df)
        reliability = elimination.inverse.reliability
        parts = zip(reliability, design.split(white), strict=True)
        slopes = [(np.add.reduce(own, -1) - np.add.reduce(part @ part.mT)) / 2 for own, part in parts]
        # Only the elimination of one grouping from another loses digits.
        noise = 100 * EPSILON * (1 + (self.largest * params.max() if len(design.columns) > 1 else 0))
        gradient, modes = self.structure.gradient(slopes, inverses), white[-1] * math.sqrt(variance)
        return LinearPoint(
            params, value, gradient, noise, roots, inverses, reliability, inverse, modes, variance
        )

    def far_starts(self, point: LinearPoint) -> list[Array]:
        structure, large = self.structure, self.typical[0]
        starts = structure.collinear_starts(large)
        if structure.may_conflict(self.products, self.cross[:-1], self.gram[:-1, :-1], large):
            free = self.at(1e4 * self.typical + point.params, point, 1) or point
            starts.append(structure.moments(free.roots, free.modes) / free.variance)
        return starts

    def information(self, point: LinearPoint) -> Array:
        sums = [np.add.reduce(own, -1) for own in point.reliability]
        traces = self.structure.gradient(sums, point.inverses)
        information = self.structure.information(point.reliability, point.inverses)
        # Estimating the residual variance takes its share, which must leave the matrix positive definite.
        effective = sum(sum(own.diagonal().tolist()) for own in sums)
        return np.asarray(information - traces[:, None] * traces * (0.5 / max(self.df, 1.1 * effective)))
