"""Finds where the profile deviance of a parameter has risen by a given amount."""

import math
from dataclasses import replace

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.engine.batch import MATRIX_CELLS, evaluate_stack, invert_stack
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.solve import Solution, maximise, well_conditioned
from glmkit.errors import DataError


def _bounds_by_newton(
    problem: Problem, solution: Solution, targets: Array, sides: Array, rise: Array
) -> Array:
    """Newton's method on all bounds at once, for the held value and the other parameters alike.

    Each row of `targets` is the linear function of the parameters that is held. A failure gives NaN.
    """
    covariance, count = solution.root @ solution.root.T, len(targets)
    moving = np.tile(covariance.diagonal() > 0, (count, 1))
    along = targets @ covariance
    variance = np.vecdot(along, targets)
    along, spread = along / variance[:, None], np.sqrt(rise * variance)
    candidates = solution.params + along * (sides * spread)[:, None]
    bounds, error, now = np.full(count, np.nan), np.full(count, np.inf), np.arange(count)
    tolerance = 1e-6 if problem.small else 1e-4
    own = False
    for passes in range(25):
        deviance, score, information = evaluate_stack(problem, candidates[now], "observed" if own else "none")
        held = targets[now]
        if information is None:
            gradient, tangent = score @ covariance, along[now]
        else:
            gradient, tangent = (
                invert_stack(information, moving[now])[0] @ np.stack([score, held], 2)
            ).transpose(2, 0, 1)
            tangent = tangent / np.vecdot(tangent, held)[:, None]
        step = gradient - tangent * np.vecdot(gradient, held)[:, None]
        decrement = np.vecdot(step, score)
        # The signed root of the profile deviance is nearly straight, so Newton's method suits it.
        root = np.sqrt(deviance - decrement - solution.deviance)
        slope = -np.vecdot(score, tangent) / root
        shift = (np.sqrt(rise[now]) - root) / slope
        previous, error[now] = error[now], np.abs(shift) / spread[now] + np.abs(decrement) / rise[now]
        candidates[now] += step + tangent * shift[:, None]
        rate = error[now] / previous
        sound = (slope * sides[now] > 0) & (error[now] < 2)
        arrived = sound & (error[now] * (np.clip(3 * rate, 0.01, 1) if passes else 1) < tolerance)
        bounds[now[arrived]] = np.vecdot(candidates[now[arrived]], held[arrived])
        own = own or not (rate[sound] < 0.15).all() or not sound.all()
        if information is None:  # those that the shared information misled start again, closer in
            lost = now[~sound]
            candidates[lost] = solution.params + along[lost] * (0.5 * sides * spread)[lost, None]
            error[lost], sound = np.inf, np.ones(len(now), dtype=bool)
        if not len(now := now[sound & ~arrived]):
            break
    return bounds


def _bound_by_bracketing(problem: Problem, solution: Solution, which: int, side: float, rise: float) -> float:
    """One bound by bracketing, with every fit safeguarded. Infinite if the deviance never rises enough."""
    free = problem.free.copy()
    free[which] = False
    held_problem, divergence = replace(problem, free=free), solution.divergence
    diverges = divergence is not None and divergence.signs[which] != 0

    tangent = solution.root @ solution.root[which] / (solution.root[which] @ solution.root[which])

    def excess(value: float) -> float:
        if value == solution.params[which] and not diverges:  # on a boundary, no fit is strictly valid here
            return -1.0
        params = value * (np.arange(len(free)) == which)
        try:
            start = solution.params + tangent * (value - solution.params[which])
            fit = maximise(held_problem, start=None if divergence else start, held=params)
        except DataError:  # the value leaves no valid mean
            return 1e3
        return (
            math.sqrt(max(fit.deviance - solution.deviance, 0) / rise) - 1 if fit.deviance < math.inf else 1e3
        )

    if divergence is not None and diverges:
        if divergence.signs[which] != -side:
            return side * math.inf
        # The estimate is at the other infinity, so walk in from 0 to a value that the data allow.
        inside, stride = 0.0, 1 / (divergence.scales[which] * math.sqrt(problem.source.size))
        for _ in range(80):
            if excess(inside) < 0:
                break
            inside, stride = inside - side * stride, 2 * stride
    else:
        inside = float(solution.params[which])
        stride = max(
            math.sqrt(rise) * float(np.linalg.norm(solution.root[which])), 1e-6 * abs(inside), 1e-300
        )
    for _ in range(60):
        outside = inside + side * stride
        if excess(outside) > 0:
            return float(scipy.optimize.brentq(excess, inside, outside, xtol=1e-8 * stride, disp=False))
        inside, stride = outside, 2 * stride
    return side * math.inf


def _bound_by_secants(problem: Problem, solution: Solution, which: int, side: float, rise: float) -> float:
    """One bound from a few whole fits, since the signed root of the profile deviance is nearly straight."""
    unit, error = np.arange(len(problem.free)) == which, float(np.linalg.norm(solution.root[which]))
    held_problem = replace(problem, free=problem.free & ~unit)
    tangent = solution.root @ solution.root[which] / error
    before, distance = (0.0, 0.0), math.sqrt(rise)
    for _ in range(12):
        start = solution.params + side * distance * tangent
        try:
            fit = maximise(held_problem, start=start, held=start * unit)
        except DataError:
            break
        root = math.sqrt(max(fit.deviance - solution.deviance, 0))
        if not (fit.converged and (slope := (root - before[1]) / (distance - before[0])) > 0):
            break
        shift = (math.sqrt(rise) - root) / slope
        before, distance = (distance, root), min(max(distance + shift, distance / 3), 3 * distance)
        if abs(shift) < 1e-4 * distance:
            return float(solution.params[which] + side * distance * error)
    return math.nan


def _conditioned(problem: Problem, solution: Solution) -> tuple[Problem, Solution, Array]:
    """The problem in a well-conditioned basis, its least deviance after one more Newton step, and the map back."""
    problem, solution = well_conditioned(problem, solution)
    lift = np.eye(len(solution.params)) if problem.lift is None else problem.lift
    # R's stopping rule can leave the deviance a little above its least.
    point = problem.evaluate(solution.params, "none")
    least = point.deviance - np.sum((point.score @ solution.root) ** 2)
    return problem, replace(solution, deviance=least), lift


@quietly
def profile_bounds(problem: Problem, solution: Solution, which: Array, rises: Array) -> Array:
    """The lower and upper value, for each parameter in `which`, at which the deviance has risen so far."""
    problem = replace(problem, free=solution.estimated)
    targets, sides = np.repeat(which, 2), np.tile([-1.0, 1.0], len(which))
    bounds, rise = np.full(len(targets), np.nan), np.repeat(rises, 2)
    finite = (solution.divergence.signs if solution.divergence else 0 * solution.params)[targets] == 0
    with threads.single_blas():
        if isinstance(problem.likelihood, GroupedLikelihood):
            for bound in np.flatnonzero(finite & (solution.divergence is None)):
                bounds[bound] = _bound_by_secants(
                    problem, solution, int(targets[bound]), sides[bound], rise[bound]
                )
        elif not (solution.on_boundary or solution.several_peaks):
            rebased, centre, lift = _conditioned(problem, solution)
            height, quick = max(MATRIX_CELLS // len(lift) ** 2, 64), np.flatnonzero(finite)
            for start in range(0, len(quick), height):
                group = quick[start : start + height]
                bounds[group] = _bounds_by_newton(
                    rebased, centre, lift[targets[group]], sides[group], rise[group]
                )
        for bound in np.flatnonzero(np.isnan(bounds)):
            bounds[bound] = _bound_by_bracketing(
                problem, solution, int(targets[bound]), sides[bound], rise[bound]
            )
    return bounds.reshape(-1, 2)
