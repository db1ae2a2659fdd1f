"""Profile-likelihood bounds for a mixed model's coefficients, standard deviations and correlations.

A stiff quadratic penalty holds the quantity near a chosen value. Wherever the penalised minimum then lies,
it is an exact point of the profile, and the penalty's slope there is the profile's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.models.mixed.laplace import Laplace, LaplacePoint
from glmkit.models.mixed.minimise import Minimum, Point, confirmed, minimise, search
from glmkit.models.mixed.space import triangle

# How many times as stiff as the profile the penalty is.
_STIFFNESS = 100.0
_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Quantity:
    """A function of the parameters with its gradient, and the range of its values."""

    at: Callable[[Array], tuple[float, Array]]
    limits: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def linear(cls, weights: Array, least: float = -math.inf) -> "Quantity":
        return cls(lambda params: (float(weights @ params), weights), (least, math.inf))

    @classmethod
    def correlation(cls, cross: Array, first: Array, second: Array) -> "Quantity":
        """From the weights that give a covariance and its two variances."""

        def at(params: Array) -> tuple[float, Array]:
            one, other = first @ params, second @ params
            value = float(cross @ params / np.sqrt(one * other))
            return value, cross / np.sqrt(one * other) - value / 2 * (first / one + second / other)

        return cls(at, (-1, 1))


def entry_weights(objective: Laplace, component: int, i: int, j: int) -> Array:
    """The weights on the parameters that give an entry of a component's covariance, in the formula's columns."""
    change, weights = objective.structure.changes[component], np.zeros(objective.space.size)
    (rows, columns), outer = triangle(len(change)), np.outer(change[i], change[j])
    weights[objective.space.spans[component]] = (outer + outer.T)[rows, columns] / (1 + (rows == columns))
    return weights


@dataclass(eq=False)
class _HeldPoint(Point):
    own: LaplacePoint
    quantity: float
    slope: Array


@dataclass(frozen=True)
class _Held:
    objective: Laplace
    quantity: Quantity
    target: float
    stiffness: float

    def __post_init__(self) -> None:
        vars(self).update(
            {name: getattr(self.objective, name) for name in ("space", "typical", "ceiling", "is_large")}
        )

    def penalised(self, own: LaplacePoint) -> _HeldPoint | None:
        value, slope = self.quantity.at(own.params)
        pull = self.stiffness * (value - self.target)
        found = (
            own.params,
            own.value + pull * (value - self.target) / 2,
            own.gradient + pull * slope,
            own.noise,
        )
        return _HeldPoint(*found, own, value, slope) if math.isfinite(value) else None

    def at(self, params: Array, near: _HeldPoint | None, slack: float) -> _HeldPoint | None:
        own = self.objective.at(params, near.own if near else None, slack)
        return self.penalised(own) if own else None

    def stiffened(self, curvature: Array, point: _HeldPoint) -> Array:
        return np.asarray(curvature + self.stiffness * point.slope[:, None] * point.slope)

    def far_starts(self, point: _HeldPoint) -> list[Array]:
        return []

    def information(self, point: _HeldPoint) -> Array:
        return self.stiffened(self.objective.information(point.own), point)


class Profile:
    """Each bound is checked from other starts, for a higher peak."""

    def __init__(self, objective: Laplace, found: Minimum[LaplacePoint]) -> None:
        self.objective = objective
        self.found = confirmed(objective, found, _TOLERANCE, False)

    def bound(self, quantity: Quantity, side: int, rise: float) -> float:
        """Where the deviance has risen so far, by Newton's method on its signed root, kept within a bracket."""
        best, cut, limit = self.found.point, math.sqrt(rise), quantity.limits[side > 0]
        estimate, slope = quantity.at(best.params)
        if not side * (limit - estimate) > 1e-9 * (limit == 1 or limit == -1):
            return limit
        assert self.found.hessian is not None
        information = self.found.hessian.information
        # The change in the quantity for one unit of the signed root.
        units = 1 / np.sqrt(np.abs(information.diagonal()) + 1e-300)
        solved = np.linalg.lstsq(information * units * units[:, None], slope * units, rcond=1e-15)[0]
        if not (spread := (first_spread := math.sqrt(abs(slope * units @ solved)))) > 0:
            return math.nan
        point, curvature, thorough = best, self.found.curvature, False
        inside, outside, wanted = estimate, limit, estimate + side * cut * spread
        for _ in range(60):
            if not side * (outside - wanted) > 0:
                wanted = outside + (inside - outside) / (20 if outside == limit else 2)
            held = _Held(
                self.objective, quantity, wanted + side * cut * spread / _STIFFNESS, _STIFFNESS / spread**2
            )
            if (start := held.penalised(point)) is None:
                return math.nan
            found = minimise(held, start, _TOLERANCE, 100, held.stiffened(curvature, start))  # type: ignore[arg-type]
            if thorough:
                found = search(held, found.point, _TOLERANCE, 100)  # type: ignore[arg-type]
            point, value = found.point.own, found.point.quantity
            curvature = found.curvature - held.stiffened(0 * curvature, found.point)
            root = math.sqrt(max(2 * (point.value - best.value), 0))
            rate = side * held.stiffness * (held.target - value) / max(root, 1e-3)
            spread = min(1 / rate, 10 * spread) if rate > 0 else 10 * spread
            wanted = value + side * (cut - root) * spread
            if (
                root < cut
                and abs(limit - value) <= 1e-4 * abs(limit - estimate)
                and side * (wanted - limit) >= 0
            ):
                return limit
            if abs(cut - root) < 1e-3 or (thorough and abs(outside - inside) < 1e-6 * abs(inside - estimate)):
                if thorough:
                    return float(np.clip(wanted, *quantity.limits)) if found.converged else math.nan
                other = search(held, found.point, _TOLERANCE, 100)  # type: ignore[arg-type]
                if found.converged and other.point.value > found.point.value - 1e-5:
                    return float(np.clip(wanted, *quantity.limits))
                point, outside, thorough = other.point.own, limit, True
            elif root < cut:
                inside = value
            else:
                outside = value
                wanted = wanted if side * (wanted - inside) > 0 else (inside + outside) / 2
                thorough |= abs(outside - inside) < 1e-6 * abs(inside - estimate)
            if abs(wanted - estimate) > 1e8 * cut * first_spread:
                return limit
        return math.nan

    def bounds(self, quantity: Quantity, rise: float) -> list[float]:
        return [self.bound(quantity, side, rise) for side in (-1, 1)]

    def component_bounds(self, component: int, unknown: Array, rise: float) -> Array:
        """The bounds of a component's standard deviations and then of its correlations."""
        size = len(unknown)
        variances = [entry_weights(self.objective, component, i, i) for i in range(size)]
        found = np.full((size * (size + 1) // 2, 2), np.nan)
        for place, (i, j) in enumerate(zip(*triangle(size), strict=True)):
            if unknown[[i, i, j], [j, i, j]].any():
                continue
            if i == j:
                found[place] = np.sqrt(self.bounds(Quantity.linear(variances[i], 0), rise))
            elif not found[[i, j], 0].all():  # a variance of 0 goes with any correlation
                found[place] = -1, 1
            else:
                cross = entry_weights(self.objective, component, i, j)
                found[place] = self.bounds(Quantity.correlation(cross, variances[i], variances[j]), rise)
        return found
