"""Decides whether Laplace's method will do, and otherwise how many points of quadrature."""

from dataclasses import replace

import numpy as np

from glmkit.arrays import Array
from glmkit.models.mixed.laplace import Laplace, LaplacePoint
from glmkit.models.mixed.minimise import Minimum, confirmed, minimise
from glmkit.models.mixed.model import covariance_axes

MOST_POINTS = 100
_LADDER = (7, 15, 25, 50, MOST_POINTS)
# The share of a standard error by which an estimate has to move, and the change in a settled log-likelihood.
_MATERIAL, _SETTLED = 0.25, 1e-3


def _with_points(objective: Laplace, points: int, near: LaplacePoint) -> tuple[Laplace, LaplacePoint]:
    other = objective.with_points(points)
    return other, other.at(near.params.copy(), near, 0) or near


def _moves_an_estimate(root: Array, axes: Array, before: Array, after: Array) -> bool:
    """`root` leads from the first parameters to the coefficients, and the variance follows those."""
    free = root.shape[1]
    shifts = np.r_[root @ (after - before)[:free], (after - before)[free:]]
    shifts[len(root)] = 2 * np.sqrt(before[free]) * (np.sqrt(after[free]) - np.sqrt(before[free]))
    errors = np.linalg.norm(np.vstack([root @ axes[:free], axes[free:]]), axis=1)
    return bool((np.abs(shifts) > _MATERIAL * errors)[errors > 0].any())


def refined(
    objective: Laplace, found: Minimum[LaplacePoint], root: Array, tolerance: float, budget: int
) -> tuple[Laplace, Minimum[LaplacePoint], bool]:
    """Laplace's fit, or the one by quadrature if that differs, and whether the log-likelihood has settled."""
    axes = covariance_axes(objective.space, found)[0]
    other, point = _with_points(objective, _LADDER[0], found.point)
    # No estimate moves by more standard errors than the length of the whole step.
    if found.converged and np.linalg.norm(point.gradient @ axes) < _MATERIAL / 2:
        return objective, found, True
    better, settled = replace(found, hessian=None), False
    for points in _LADDER[1:]:
        better = minimise(other, point, 1e-4, budget, better.curvature)
        finer, point = _with_points(objective, points, better.point)
        if settled := abs(point.value - better.point.value) < _SETTLED:
            point = better.point
            break
        other = finer
    better = minimise(other, point, tolerance, budget, better.curvature)
    if (
        found.converged
        and better.converged
        and not _moves_an_estimate(root, axes, found.point.params, better.point.params)
    ):
        return objective, found, True
    better = replace(better, iterations=found.iterations + better.iterations)
    return other, confirmed(other, better, tolerance, keep=False), settled
