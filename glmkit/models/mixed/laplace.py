"""The likelihood of a generalised mixed model by Laplace's method or adaptive quadrature, with its exact gradient.

The parameters are the coefficients, the covariances and any dispersion. The gradient allows for how the modes
and the weights move with them.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from glmkit.arrays import EPSILON, Array, weighted
from glmkit.engine.grouped.design import Products, block_diagonal, group_sums
from glmkit.engine.grouped.elimination import Elimination, Indefinite
from glmkit.models.glm.densities import Density
from glmkit.models.mixed.minimise import Point
from glmkit.models.mixed.space import Space
from glmkit.models.mixed.structure import Structure

# The Newton decrement at which modes are as exact as differences of the gradient need.
_EXACT = 1e-18
# How many rows times points of quadrature are evaluated at once.
_CELLS = 100_000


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


class _Integral(NamedTuple):
    """What quadrature adds to the loss at the modes, and means over the effects given the data.

    `by_mode` and `by_width` are the derivatives in each group's centre and in the log of its points' precision.
    """

    loss: float
    score: Array
    by_mode: Array
    by_width: Array
    by_root: float
    by_dispersion: float


@functools.cache
def _rule(points: int) -> tuple[Array, Array]:
    """Gauss and Hermite's nodes, and the log of each weight over the normal density there."""
    nodes, weights = scipy.special.roots_hermitenorm(points)
    return nodes, np.log(weights / math.sqrt(2 * math.pi)) + nodes**2 / 2


class Laplace:
    """The linear predictor is `offset`, plus the coefficients on `columns`, plus the effects.

    `weight` is the rows' total weight in a fit without random effects. A variance of `large` is so, and none
    can exceed `most` times that. More than one of `points` needs one scalar effect for each group.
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
        self.columns, self.offset, self.weight, self.points = columns, offset, weight, 1
        self.space = Space(len(columns), structure.sizes + [1] * density.dispersion)
        self.typical, self.ceiling = np.zeros(self.space.size), np.full(self.space.size, np.inf)
        own = slice(len(columns), len(columns) + structure.space.size)
        self.typical[own] = large * structure.space.diagonal
        self.ceiling[own] = np.where(structure.space.diagonal, large * most * structure.inflations, np.inf)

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
            share, previous = (
                1.0 if decrement < 1e-3 else min(1.0, density.stride / np.abs(change).max()),
                decrement,
            )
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

    def _integral(self, found: Modes, root: float, dispersion: float) -> _Integral:
        """Adaptive quadrature, with each group's points centred on its mode and spread by its curvature."""
        (own,), density, (nodes, log_weights) = self.design.groupings, self.density, _rule(self.points)
        (column,), widths = own.columns, 1 / np.sqrt(found.elimination.steps[0].pivots)
        eta, stride = found.eta + found.change, weighted(root * widths.take(own.codes), column)
        centre = np.bincount(own.codes, density.by_row(eta, dispersion)[0]) + found.modes**2 / 2
        sums, mean_score, height = np.zeros((5, own.count)), np.zeros(len(eta)), max(_CELLS // len(eta), 1)
        for start in range(0, len(nodes), height):
            at = nodes[start : start + height, None]
            effects, moved = found.modes + at * widths, eta + at * stride
            losses, score = density.by_row(moved, dispersion)
            logs = centre - group_sums(own.codes, own.count, losses) - effects**2 / 2
            # A point beyond the edge of a link has no probability.
            shares = np.nan_to_num(np.exp(logs + log_weights[start : start + height, None]))
            if not math.isfinite(score.sum()):
                score = np.nan_to_num(score, posinf=0, neginf=0)
            pulls = root * group_sums(own.codes, own.count, weighted(score, column))
            terms = [np.ones(effects.shape), pulls - effects, at * (pulls - effects), effects * pulls]
            if density.dispersion:
                slopes = density.by_dispersion(moved, dispersion)[0]
                terms.append(np.nan_to_num(group_sums(own.codes, own.count, slopes), posinf=0, neginf=0))
            sums[: len(terms)] += (np.array(terms) * shares).sum(1)
            mean_score += np.einsum("kn,kn->n", shares.take(own.codes, axis=1), score)
        means, loss = sums[1:] / sums[0], -float(np.log(sums[0]).sum())
        mean_score /= sums[0].take(own.codes)
        return _Integral(loss, mean_score, -means[0], 1 + widths * means[1], means[2].sum(), means[3].sum())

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
            design.transformed({k: v / 2 for k, v in inverse.entries.items()}, transposes)
        )
        integral = self._integral(found, roots[0][0, 0], dispersion) if self.points > 1 else None
        if integral:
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
                slopes.append((own.sum(-1) + cross + cross.T) / 2)
        parts = [self.columns @ residuals, self.structure.gradient(slopes, inverses)]
        if density.dispersion:
            losses, score, weights = density.by_dispersion(found.eta, dispersion)
            by_dispersion += integral.by_dispersion if integral else losses.sum() - score @ found.change
            parts.append(np.array([by_dispersion + by_weight @ weights + shift @ score]))
        if not math.isfinite(value + np.add.reduce(gradient := np.concatenate(parts))):
            return None
        largest = max(float(np.abs(root).max()) for root in roots) ** 2 * self.weight
        noise = (
            100
            * EPSILON
            * (1 + (largest / 100 if design.size > design.parts[0].count else math.sqrt(largest)))
        )
        return LaplacePoint(params, float(value), gradient, noise, roots, inverses, found)

    def coefficient_information(self, point: LaplacePoint) -> tuple[Array, Array]:
        """XᵀV⁻¹X at the modes, and the rate at which each coefficient moves the modes the other way."""
        scaled, design = self.columns * point.found.weights, self.design
        right = design.mapped([root.T for root in point.roots], design.transposed(scaled))
        effects = point.found.elimination.solve(right)
        return scaled @ self.columns.T - right @ effects.T, effects

    def information(self, point: LaplacePoint) -> Array:
        blocks = [
            self.coefficient_information(point)[0],
            self.structure.information(point.reliability, point.inverses),
        ]
        if self.density.dispersion:
            effective = sum(float(np.trace(own.sum(-1))) for own in point.reliability)
            share = max(1 - effective / len(self.offset), 0.1)
            blocks.append(
                np.array([[share * self.density.dispersion_information(point.found.eta, point.params[-1])]])
            )
        return block_diagonal(blocks)
