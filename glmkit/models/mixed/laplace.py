"""The likelihood of a generalised mixed model by Laplace's method or adaptive quadrature, with its exact gradient.

The parameters are the coefficients, the covariances and any dispersion. The gradient allows for how the modes
and the weights move with them.
"""

import copy
import functools
import math
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import EPSILON, Array
from glmkit.engine.grouped.design import Products, block_diagonal
from glmkit.engine.grouped.elimination import Elimination, Indefinite
from glmkit.models.glm.densities import Density
from glmkit.models.mixed.minimise import Point
from glmkit.models.mixed.quadrature import Quadrature
from glmkit.models.mixed.space import Space, solve_definite
from glmkit.models.mixed.structure import Structure

# The Newton decrement at which modes are as exact as differences of the gradient need.
_EXACT = 1e-18
_ROOT_HALF = math.sqrt(0.5)


@dataclass(eq=False)
class Modes:
    """The modes of the effects over their roots, and the rows there. `change` is the last step's in `eta`.

    That step is taken in `modes`, `loss` and `pull`, but `eta`, `score` and `weights` are from before it.
    """

    modes: Array
    loss: float
    eta: Array
    score: Array
    weights: Array
    change: Array
    products: Products
    elimination: Elimination
    decrement: float

    @functools.cached_property
    def pull(self) -> Array:
        """The working response times the weight."""
        return np.asarray(self.score + self.weights * self.eta)


@dataclass(eq=False)
class LaplacePoint(Point):
    roots: list[Array]
    inverses: list[Array]
    found: Modes

    @property
    def modes(self) -> Array:
        return self.found.modes

    @property
    def reliability(self) -> list[Array]:
        return self.found.elimination.inverse.reliability


class Laplace:
    """The linear predictor is `offset`, plus the coefficients on `columns`, plus the effects.

    `weight` is the rows' total weight in a fit without random effects. A variance of `large` is so, and none
    can exceed `most` times that.
    """

    def __init__(
        self,
        structure: Structure,
        density: Density,
        columns: Array,
        offset: Array,
        weight: float,
        large: float,
        most: float,
    ) -> None:
        self.structure, self.design, self.density = structure, structure.design, density
        self.columns, self.offset, self.weight = columns, offset, weight
        self.quadrature: Quadrature | None = None
        self.is_large = len(offset) > 200_000 and self.design.crossed_size < 2_000
        self.space = Space(len(columns), structure.sizes + [1] * density.dispersion)
        self.typical, self.ceiling = np.zeros(self.space.size), np.full(self.space.size, np.inf)
        own = slice(len(columns), len(columns) + structure.space.size)
        self.typical[own] = large * structure.space.diagonal
        self.ceiling[own] = np.where(structure.space.diagonal, large * most * structure.inflations, np.inf)

    @property
    def points(self) -> int:
        return self.quadrature.points if self.quadrature else 1

    def with_points(self, points: int) -> "Laplace":
        """More than one needs one scalar effect for each group."""
        other = copy.copy(self)
        other.quadrature = Quadrature(self.design.groupings[0], self.density, points) if points > 1 else None
        return other

    def _eliminated(self, products: Products, roots: list[Array]) -> Elimination | None:
        try:
            return Elimination(self.design, self.design.transformed(products, roots), random=True)
        except Indefinite:
            return None

    def _first_modes(self, fixed: Array, roots: list[Array], near: LaplacePoint | None) -> Array:
        """One step of least squares on the working response of a point nearby."""
        if near is None or (elimination := self._eliminated(near.found.products, roots)) is None:
            return np.zeros(self.design.size)
        right = self.design.transposed(near.found.pull - near.found.weights * fixed)
        return elimination.solve(self.design.mapped([root.T for root in roots], right))

    def _modes(
        self, fixed: Array, roots: list[Array], dispersion: float, near: LaplacePoint | None, slack: float
    ) -> Modes | None:
        design, density, transposes = self.design, self.density, [root.T for root in roots]
        modes = self._first_modes(fixed, roots, near)
        eta = fixed + design.times(design.mapped(roots, modes))
        loss, score, weights = density.derivatives(eta, dispersion)
        loss += float(modes @ modes) / 2
        if near is not None and not loss < near.found.loss + 1 + abs(near.found.loss):  # that step overshot
            cold = density.derivatives(fixed, dispersion)
            if not cold[0] > loss:
                modes, eta, (loss, score, weights) = 0 * modes, fixed, cold
        previous = math.inf
        for _ in range(100):
            if not math.isfinite(loss):
                return None
            products = design.products(weights)
            elimination = exact = self._eliminated(products, roots)
            if (
                elimination := elimination or self._eliminated(design.products(np.abs(weights)), roots)
            ) is None:
                return None
            slope = design.mapped(transposes, design.transposed(score)) - modes
            step = elimination.solve(slope)
            decrement, change = float(step @ slope), design.times(design.mapped(roots, step))
            if decrement <= max(slack, _EXACT) or previous / 10 < decrement < 1e-10:
                found = modes + step, loss - decrement / 2, eta, score, weights, change, products
                return Modes(*found, exact, decrement) if exact else None
            share = 1.0 if decrement < 1e-3 else min(1.0, density.stride / np.abs(change).max())
            previous = decrement
            for _ in range(30):
                moved, trial = modes + share * step, eta + (change if share == 1 else share * change)
                new, score, weights = density.derivatives(trial, dispersion)
                if (new := new + float(moved @ moved) / 2) <= loss + 1e-9 + 1e-13 * abs(loss):
                    break
                share /= 3
            else:
                return None
            modes, eta, loss = moved, trial, new
        return None

    def at(self, params: Array, near: LaplacePoint | None, slack: float) -> LaplacePoint | None:
        if near is not None and params is near.params and near.found.decrement <= max(slack, _EXACT):
            return near
        design, density, free = self.design, self.density, self.space.free
        roots, inverses = self.structure.roots(params[free:], 1e-14 / self.weight)
        dispersion, fixed = float(params[-1]), params[:free] @ self.columns + self.offset
        if (found := self._modes(fixed, roots, dispersion, near, slack)) is None:
            return None
        transposes, inverse = [root.T for root in roots], found.elimination.inverse
        # The derivative of half the log-determinant in each row's weight, and through it in its linear predictor.
        by_weight = design.quadratic(
            design.transformed(inverse.entries, [root * _ROOT_HALF for root in transposes])
        )
        integral = None
        if self.quadrature:
            eta, widths = found.eta + found.change, 1 / np.sqrt(found.elimination.steps[0].pivots)
            integral = self.quadrature.integral(eta, found.modes, widths, roots[0].item(), dispersion)
            by_weight *= integral.by_width.take(design.groupings[0].codes)
        by_eta = by_weight * density.weight_slopes(found.eta, dispersion, found.score, found.weights)
        right = design.mapped(transposes, design.transposed(by_eta))
        adjoint = found.elimination.solve(right + integral.by_mode if integral else right)
        shift = design.times(design.mapped(roots, adjoint))
        constant, by_dispersion = density.constant(dispersion)
        value = found.loss + constant + found.elimination.log_determinant / 2 + by_eta @ found.change
        if integral:
            value, residuals = value + integral.loss, by_eta - integral.score - found.weights * shift
            by_root = integral.by_width @ inverse.reliability[0][0, 0] - integral.by_root
            slopes = [np.array([[by_root + (2 * adjoint - integral.by_mode) @ found.modes]]) / 2]
        else:
            residuals, slopes = by_eta - found.score + found.weights * (found.change - shift), []
            for own, modes, other in zip(
                inverse.reliability, design.split(found.modes), design.split(adjoint), strict=True
            ):
                cross = (other - modes / 2) @ modes.T
                slopes.append((np.add.reduce(own, -1) + cross + cross.T) / 2)
        parts = [self.columns @ residuals, self.structure.gradient(slopes, inverses)]
        if density.dispersion:
            losses, score, weights = density.by_dispersion(found.eta, dispersion)
            by_dispersion += integral.by_dispersion if integral else losses.sum() - score @ found.change
            parts.append(np.array([by_dispersion + by_weight @ weights + shift @ score]))
        if not math.isfinite(value + np.add.reduce(gradient := np.concatenate(parts))):
            return None
        largest = max(params[free : free + self.structure.space.size].tolist()) * self.weight
        noise = 100 * EPSILON * (1 + (largest / 100 if len(design.columns) > 1 else math.sqrt(largest)))
        return LaplacePoint(params, float(value), gradient, noise, roots, inverses, found)

    def _cross_products(self, point: LaplacePoint) -> tuple[Array, Array]:
        """ZᵀWX and XᵀWX."""
        scaled = self.columns * point.found.weights
        return self.design.transposed(scaled), scaled @ self.columns.T

    def _coefficient_information(self, point: LaplacePoint) -> Array:
        cross, gram = self._cross_products(point)
        right = self.design.mapped([root.T for root in point.roots], cross)
        return np.asarray(gram - right @ point.found.elimination.solve(right).T)

    def far_starts(self, point: LaplacePoint) -> list[Array]:
        structure, free = self.structure, self.space.free
        own, large = slice(free, free + structure.space.size), self.typical[free]
        starts = [
            np.r_[point.params[:free], start, point.params[own.stop :]]
            for start in structure.collinear_starts(large)
        ]
        if structure.may_conflict(point.found.products, *self._cross_products(point), large):
            near, params = point, point.params + 100 * self.typical
            for _ in range(4):  # towards the slopes within groups
                if (trial := self.at(params, near, 0.1)) is None or (
                    near is not point and trial.value > near.value
                ):
                    break
                near, params = trial, params.copy()
                params[:free] -= solve_definite(self._coefficient_information(near), near.gradient[:free])
            starts.append(
                np.r_[near.params[:free], structure.moments(near.roots, near.modes), near.params[own.stop :]]
            )
        return starts

    def information(self, point: LaplacePoint) -> Array:
        blocks = [
            self._coefficient_information(point),
            self.structure.information(point.reliability, point.inverses),
        ]
        if self.density.dispersion:
            effective = sum(float(np.trace(own.sum(-1))) for own in point.reliability)
            share = max(1 - effective / len(self.offset), 0.1)
            blocks.append(
                np.array([[share * self.density.dispersion_information(point.found.eta, point.params[-1])]])
            )
        return block_diagonal(blocks)
