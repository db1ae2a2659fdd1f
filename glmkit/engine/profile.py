"""Finds where the profile deviance of a parameter has risen by a given amount."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.engine.batch import MATRIX_CELLS, evaluate_stack, invert_stack
from glmkit.engine.constrained import Edges
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.likelihood import RowLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.separation import Divergence
from glmkit.engine.solve import Solution, maximise, well_conditioned
from glmkit.errors import DataError

# The excess of a value that leaves no valid mean.
_INVALID = 1e3


@dataclass(frozen=True)
class _Starts:
    """Where Newton's method begins for some bounds, and what it knows of the curvature there.

    A failed start is tried again from `closer`. `shared` multiplies the vectors of the bounds at some
    positions by a rough inverse information, which is `complete` if it spans all that are `moving`.
    """

    params: Array
    closer: Array
    moving: Array
    shared: Callable[[Array, Array], Array]
    complete: bool = True


def _finite_starts(solution: Solution, targets: Array, sides: Array, rise: Array) -> _Starts:
    """Wald's bounds."""
    covariance = solution.root @ solution.root.T
    along = targets @ covariance
    variance = np.vecdot(along, targets)
    step = along * (sides * np.sqrt(rise / variance))[:, None]
    moving = np.tile(covariance.diagonal() > 0, (len(targets), 1))
    return _Starts(solution.params + step, solution.params + step / 2, moving, lambda _, v: v @ covariance)


def _carriers(divergence: Divergence, which: Array) -> Array:
    """For each of some parameters, which vectors of the basis move it."""
    return np.asarray(np.abs(divergence.basis[which]) * divergence.scales[which, None] > 1e-7)


def _diverging_starts(problem: Problem, solution: Solution, which: Array, rise: Array) -> _Starts:
    """For the finite bounds of infinite estimates: each comes back along the directions that carry it away."""
    divergence = solution.divergence
    assert divergence is not None
    basis, pivots = divergence.basis, divergence.pivots
    carries = _carriers(divergence, which)
    shares = np.linalg.solve(basis[pivots], divergence.direction[pivots])
    kinds, first, kind = np.unique(carries, axis=0, return_index=True, return_inverse=True)
    back, kind = -divergence.push * (kinds * shares) @ basis.T, kind.ravel()
    reached = np.ones(len(kinds))
    for halving in range(1, 18):
        deviance, score, _ = evaluate_stack(problem, solution.params + reached[:, None] * back, "none")
        reached += np.where(deviance - solution.deviance < rise[first], 1, -1) / 2**halving
    # In a tail the score equals the information times a unit step, which makes a pair for BFGS.
    decay = -np.vecdot(score, back) / ((deviance - solution.deviance) / 2)
    params, steps, falls = (
        (solution.params + reached[:, None] * back)[kind],
        (back / decay[:, None])[kind],
        -score[kind],
    )
    covariance, curvature = solution.root @ solution.root.T, np.vecdot(steps, falls)

    def shared(now: Array, vectors: Array) -> Array:
        share = (np.vecdot(steps[now], vectors) / curvature[now])[:, None]
        inner = (vectors - share * falls[now]) @ covariance
        return np.asarray(
            inner + (share - (np.vecdot(falls[now], inner) / curvature[now])[:, None]) * steps[now]
        )

    moving = np.tile(covariance.diagonal() > 0, (len(which), 1))
    moving[:, pivots] = carries
    return _Starts(params, params, moving, shared, bool((carries.sum(1) == 1).all()))


def _bounds_by_newton(
    problem: Problem, solution: Solution, starts: _Starts, targets: Array, sides: Array, rise: Array
) -> Array:
    """Newton's method on all bounds at once, for the held value and the other parameters alike.

    Each row of `targets` is the linear function of the parameters that is held. A failure gives NaN.
    """
    candidates, count = starts.params.copy(), len(targets)
    along = starts.shared(np.arange(count), targets)
    along /= np.vecdot(along, targets)[:, None]
    bounds, error, now = np.full(count, np.nan), np.full(count, np.inf), np.arange(count)
    tolerance = 1e-6 if problem.small else 1e-4
    own = not starts.complete
    for passes in range(25):
        deviance, score, information = evaluate_stack(problem, candidates[now], "observed" if own else "none")
        held = targets[now]
        doubtful = np.zeros(len(now), dtype=bool)
        if solution.divergence is not None and not solution.ill_conditioned:
            doubtful = ~solution.divergence.still_certain(score, starts.moving[now])
        if information is None:
            gradient, tangent = starts.shared(now, score), along[now]
        else:
            inverse, singular = invert_stack(information, starts.moving[now])
            gradient, tangent = (inverse @ np.stack([score, held], 2)).transpose(2, 0, 1)
            doubtful |= singular
            tangent = tangent / np.vecdot(tangent, held)[:, None]
        step = gradient - tangent * np.vecdot(gradient, held)[:, None]
        decrement = np.vecdot(step, score)
        # The signed root of the profile deviance is nearly straight, so Newton's method suits it.
        root = np.sqrt(deviance - decrement - solution.deviance)
        slope = -np.vecdot(score, tangent) / root
        shift = (np.sqrt(rise[now]) - root) / slope
        previous = error[now]
        error[now] = np.abs(root / np.sqrt(rise[now]) - 1) + np.abs(decrement) / rise[now]
        candidates[now] += step + tangent * shift[:, None]
        rate = error[now] / previous
        sound = (slope * sides[now] > 0) & (error[now] < 2) & ~doubtful
        arrived = sound & (error[now] * (np.clip(3 * rate, 0.01, 1) if passes else 1) < tolerance)
        bounds[now[arrived]] = np.vecdot(candidates[now[arrived]], held[arrived])
        own = own or not (rate[sound] < 0.15).all() or not sound.all()
        if information is None:  # those that the shared information misled start again
            lost = now[~sound]
            candidates[lost] = starts.closer[lost]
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

    def excess_from(own: Problem, start: Array | None, held: Array) -> float:
        try:
            fit = maximise(own, start=start, held=held)
        except DataError:  # the value leaves no valid mean
            return _INVALID
        found = math.sqrt(max(fit.deviance - solution.deviance, 0) / rise) - 1
        return found if found < _INVALID else _INVALID / 2

    @cache  # the root finder asks again for the ends of its bracket, and the check for the root
    def excess(value: float) -> float:
        shift, held = value - solution.params[which], value * (np.arange(len(free)) == which)
        if not (shift or diverges):  # on a boundary, no fit is strictly valid here
            return -1.0
        if divergence is None:
            return excess_from(held_problem, solution.params + tangent * shift, held)
        if not diverges:  # as a rule, the separated rows stay certain
            start, rest = solution.params + tangent * shift, divergence.without_pivots(free)
            found = excess_from(replace(problem, free=rest), start, start)
            # Under a column with a far origin they can come back, so then nothing else is held.
            return min(found, excess_from(held_problem, None, held)) if found > 0 else found
        found = excess_from(held_problem, None, held)
        if found > 0 and divergence.direction[which]:  # so far out, a cold start can overflow
            along = solution.params + divergence.direction * shift / divergence.direction[which]
            return min(found, excess_from(held_problem, along, held))
        return found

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
            return math.nan
    else:
        inside = float(solution.params[which])
        stride = max(
            math.sqrt(rise) * float(np.linalg.norm(solution.root[which])), 1e-6 * abs(inside), 1e-300
        )
    for _ in range(60):
        outside = inside + side * stride
        if excess(outside) > 0:
            bound = float(scipy.optimize.brentq(excess, inside, outside, xtol=1e-8 * stride, disp=False))
            # A jump is a bound only at the end of the valid means. Elsewhere a fit has failed.
            sound = abs(excess(bound)) < 1e-2 or (
                problem.likelihood.edges and excess(bound + 1e-6 * side * stride) == _INVALID
            )
            return bound if sound else math.nan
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


def _in_batches(problem: Problem, solution: Solution, which: Array, sides: Array, rise: Array) -> Array:
    """The bounds that Newton's method finds, and NaN for the others."""
    rebased, centre, lift = _conditioned(problem, solution)
    signs = (solution.divergence.signs if solution.divergence else 0 * solution.params)[which]
    bounds, height = np.full(len(which), np.nan), max(MATRIX_CELLS // len(lift) ** 2, 64)

    def groups(chosen: Array) -> list[Array]:
        return [np.flatnonzero(chosen)[start : start + height] for start in range(0, chosen.sum(), height)]

    def find(group: Array, starts: _Starts) -> None:
        own = lift[which[group]], sides[group], rise[group]
        bounds[group] = _bounds_by_newton(rebased, centre, starts, *own)

    for group in groups(signs == 0):
        find(group, _finite_starts(centre, lift[which[group]], sides[group], rise[group]))
    plain = not (solution.ill_conditioned or problem.likelihood.multimodal or problem.likelihood.limits())
    if solution.divergence is not None and plain:
        single = _carriers(solution.divergence, which).sum(1) == 1
        for group in groups((signs == -sides) & single) + groups((signs == -sides) & ~single):
            find(group, _diverging_starts(problem, centre, which[group], rise[group]))
    return bounds


@quietly
def profile_bounds(problem: Problem, solution: Solution, which: Array, rises: Array) -> Array:
    """The lower and upper value, for each parameter in `which`, at which the deviance has risen so far."""
    problem, likelihood = replace(problem, free=solution.estimated), problem.likelihood
    targets, sides = np.repeat(which, 2), np.tile([-1.0, 1.0], len(which))
    bounds, rise = np.full(len(targets), np.nan), np.repeat(rises, 2)

    def fill(find: Callable[[int, float, float], float]) -> None:
        for bound in np.flatnonzero(np.isnan(bounds)):
            bounds[bound] = find(int(targets[bound]), sides[bound], rise[bound])

    with threads.single_blas():
        if isinstance(likelihood, GroupedLikelihood):
            if solution.divergence is None:
                fill(partial(_bound_by_secants, problem, solution))
        elif not (solution.on_boundary or solution.several_peaks):
            bounds = _in_batches(problem, solution, targets, sides, rise)
        plain = isinstance(likelihood, RowLikelihood) and not (likelihood.multimodal or likelihood.extras)
        if likelihood.edges and plain and np.isnan(bounds).any():
            fill(Edges(problem, solution).bound)
        fill(partial(_bound_by_bracketing, problem, solution))
    return bounds.reshape(-1, 2)
