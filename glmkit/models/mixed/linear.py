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
        self.gram, self.cross = (
            weighted(columns, weights) @ columns.T,
            self.design.transposed(columns, weights),
        )
        self.products = self.design.products(np.ones(columns.shape[1]) if weights is None else weights)
        self.weight = float(columns.shape[1] if weights is None else weights.sum())
        self.typical = self.space.diagonal * (count / self.weight)
        self.ceiling = np.where(self.space.diagonal, LARGEST_RATIO * self.typical, np.inf)
        self.largest = self.weight / min(own.count for own in self.design.groupings)

    def _reduced(self, roots: list[Array], right: Array, effects: Array) -> Array:
        """[X y]ᵀV⁻¹[X y]. As a sum of squares it keeps the digits that the subtraction loses."""
        reduced = self.gram - right @ effects.T
        values = np.linalg.eigvalsh(reduced / np.sqrt(np.outer(self.gram.diagonal(), self.gram.diagonal())))
        if values[0] > _CANCELLED:
            return np.asarray(reduced)
        residuals = self.columns - self.design.times(self.design.mapped(roots, effects))
        return np.asarray(weighted(residuals, self.weights) @ residuals.T + effects @ effects.T)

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
        if not math.isfinite(np.add.reduce(effects[-1])):
            return None
        factor, failed = scipy.linalg.lapack.dpotrf(self._reduced(roots, right, effects), lower=True)
        if failed:
            return None
        lengths, inverse = factor.diagonal(), scipy.linalg.lapack.dtrtri(factor, lower=True)[0]
        variance = lengths[-1] ** 2 / self.df
        value = self.df * (1 + math.log(2 * math.pi * variance)) + elimination.log_determinant
        value = value / 2 + self.reml * float(np.log(lengths[:-1]).sum())
        white = (inverse if self.reml else inverse[-1:]) @ effects
        white[-1] *= math.sqrt(self.df)
        reliability = elimination.inverse.reliability
        parts = zip(reliability, design.split(white), strict=True)
        slopes = [(own.sum(-1) - (part @ part.mT).sum(0)) / 2 for own, part in parts]
        # Only the elimination of one grouping from another loses digits.
        noise = 100 * EPSILON * (1 + self.largest * params.max() * (design.size > design.parts[0].count))
        gradient, modes = self.structure.gradient(slopes, inverses), white[-1] * math.sqrt(variance)
        return LinearPoint(
            params, value, gradient, noise, roots, inverses, reliability, inverse, modes, variance
        )

    def information(self, point: LinearPoint) -> Array:
        traces = self.structure.gradient([own.sum(-1) / 2 for own in point.reliability], point.inverses)
        information = self.structure.information(point.reliability, point.inverses)
        # Estimating the residual variance takes its share, which must leave the matrix positive definite.
        effective = sum(float(np.trace(own.sum(-1))) for own in point.reliability)
        return np.asarray(information - traces[:, None] * traces * (2 / max(self.df, 1.1 * effective)))
