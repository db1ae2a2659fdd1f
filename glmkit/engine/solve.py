"""Fits one model: settles its rank, climbs, and looks into anything that did not settle."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.engine import starts
from glmkit.engine.boundary import along_barrier
from glmkit.engine.newton import Summit, approach, climb, fisher_scoring, summit_at
from glmkit.engine.problem import Point, Problem
from glmkit.engine.rank import Rank, analyse, conditioning_shear, invert
from glmkit.engine.separation import Divergence, Undecided, find_divergence, lifted
from glmkit.errors import DataError

# Deviances this close, in units of one squared standard error, belong to the same peak.
SAME_DEVIANCE = 1e-4
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Controls:
    """The user's say in the iteration. With `like_r`, small GLMs repeat R's own steps."""

    tolerance: float = 1e-8
    budget: int = 100
    like_r: bool = True


@dataclass(frozen=True, eq=False)
class Solution:
    """A maximum, in the design's own basis.

    `theta` is always finite: 0 where aliased, and far along the `divergence` if there is one. The
    unscaled covariance is root · rootᵀ, from the information at `anchor`. It is `delicate` if
    forming that product would lose digits. `null_vectors` span the aliased design columns, in
    the units of `lengths`.
    """

    theta: Array
    estimated: Array
    root: Array
    anchor: Array
    deviance: float
    iterations: int
    converged: bool
    on_boundary: bool = False
    delicate: bool = False
    null_vectors: Array | None = None
    lengths: Array | None = None
    divergence: Divergence | None = None
    several_peaks: bool = False

    @property
    def rank(self) -> int:
        return int(self.estimated.sum())

    @property
    def regular(self) -> bool:
        """Whether the likelihood is about quadratic here, so that nearby models can start from it."""
        return self.converged and not (
            self.on_boundary or self.delicate or self.divergence or self.several_peaks
        )


class _Doubtful(Exception):
    """The design's rank has to be analysed before going on."""


def _check(problem: Problem, information: Array | None, analysed: bool) -> None:
    assert information is not None
    if not analysed and invert(information, problem.free).doubtful:
        raise _Doubtful


def _from_cold(problem: Problem, held: Array, analysed: bool) -> Point:
    point = problem.evaluate(starts.cold_start(problem, held))
    _check(problem, point.information, analysed)
    if not point.valid:
        raise DataError(
            "No coefficients give every row a mean in the family's range. "
            "Add an intercept, check the offset, or use the family's default link."
        )
    return point


def _like_r(problem: Problem, controls: Controls, analysed: bool) -> Summit | tuple[Point, int] | None:
    """R's iteration from R's start, or None if that start is invalid."""
    before, pull, information = problem.reduce(problem.likelihood.first_iteration)
    inverse = invert(information, problem.free)
    if not math.isfinite(np.add.reduce(pull)):
        return None
    if not analysed and inverse.doubtful:
        raise _Doubtful
    point = problem.evaluate(inverse.solve(pull))
    if not point.valid:
        return None
    return fisher_scoring(problem, point, float(before), controls.tolerance, controls.budget, 1)


def _climb_small(
    problem: Problem, held: Array, start: Array | None, controls: Controls, analysed: bool
) -> Summit:
    like_r = controls.like_r and problem.likelihood.follows_r
    reached: Summit | tuple[Point, int] | None
    if start is not None and (point := problem.evaluate(start)).valid:
        _check(problem, point.information, analysed)
        reached = (
            fisher_scoring(problem, point, math.inf, controls.tolerance, controls.budget, 0)
            if like_r
            else (point, 0)
        )
    else:
        reached = _like_r(problem, controls, analysed) if like_r else None
    if isinstance(reached, Summit):
        return reached
    # A first step or a given start can be wild, and end somewhere worse than the constant mean.
    cold = _from_cold(problem, held, analysed)
    point, spent = reached if reached and reached[0].deviance <= cold.deviance else (cold, 0)
    summit = climb(problem, point, controls.budget - spent)
    return replace(summit, iterations=summit.iterations + spent)


def _climb_large(
    problem: Problem, held: Array, start: Array | None, controls: Controls, analysed: bool
) -> Summit:
    if start is not None and (point := problem.evaluate(start)).valid:
        _check(problem, point.information, analysed)
        return climb(problem, point, controls.budget)
    if (preview := starts.preview(problem, held, analysed)).doubtful:
        raise _Doubtful
    if preview.theta is not None:
        # Where a pass is dear, only a rich sample's information is worth the risk of needing one more.
        poor = not problem.source.in_memory and preview.rows < 2000 * problem.free.sum()
        exact = problem.likelihood.steady or poor
        point = problem.evaluate(preview.theta, "expected" if exact else "none")
        # Rows that the sample missed can make its fit a worse start than the constant mean.
        if point.valid and point.deviance <= 1.5 * preview.null_deviance:
            return climb(problem, point, controls.budget, preview.inverse, preview.sample)
    return climb(problem, _from_cold(problem, held, analysed), controls.budget)


@dataclass(frozen=True)
class _Result:
    """A summit in the basis of its own problem, with any divergence."""

    problem: Problem
    summit: Summit
    divergence: Divergence | None = None


def _rebased(theta: Array, own: Problem, other: Problem) -> Array:
    """One problem's parameters in another's basis."""
    if other.shear is own.shear:
        return theta
    theta = theta if own.lift is None else own.lift @ theta
    return theta if other.lift is None else np.linalg.solve(other.lift, theta)


def _resume(problem: Problem, theta: Array, budget: int) -> Summit:
    """Go on from valid parameters, without giving up when the steps gain little."""
    if problem.likelihood.edges:
        return along_barrier(problem, theta, budget)
    return climb(problem, problem.evaluate(theta), budget, patient=True)


def _beyond(problem: Problem, summit: Summit, divergence: Divergence, budget: int) -> Summit:
    """The maximum over the other rows, once the separated ones are certain."""
    theta, free = summit.theta + divergence.push * divergence.direction, problem.free.copy()
    free[divergence.pivots] = False
    rest = replace(problem, free=free)
    if summit.on_boundary:  # the barrier has already placed the other rows
        pushed = summit_at(rest, theta, 0, settled=True, on_boundary=True)
        if math.isfinite(pushed.deviance):
            return pushed
    return _resume(rest, theta, budget)


def _diagnose(problem: Problem, summit: Summit, budget: int) -> _Result:
    """Finish a climb that did not settle: it met a boundary, separation or a far-out row, or ran out of steps."""
    divergence, steps = None, summit.iterations
    if problem.likelihood.edges and steps < budget:
        inside = (summit.theta + starts.cold_start(problem, summit.theta)) / 2
        summit = along_barrier(problem, inside, budget)
        steps = min(steps + summit.iterations, budget - 1)
    for attempt in range(4):
        if attempt and summit.settled and not (summit.inverse.doubtful or summit.on_boundary):
            break
        try:
            found = find_divergence(problem, summit.theta, problem.lift)
        except Undecided:
            summit = replace(summit, settled=False)
            break
        if found and (divergence is None or len(found.pivots) > len(divergence.pivots)):
            pushed = _beyond(problem, summit, found, budget)
            # A true divergence can only lower the deviance.
            if pushed.deviance <= summit.deviance + SAME_DEVIANCE * problem.unit(summit.deviance):
                summit, divergence, steps = pushed, found, steps + pushed.iterations
                continue
        if summit.settled or attempt or steps >= budget:
            break
        summit = _resume(problem, summit.theta, budget if problem.likelihood.edges else budget - steps)
        steps += summit.iterations
    return _Result(problem, replace(summit, iterations=steps), divergence)


def _reconditioned(result: _Result, budget: int) -> _Result:
    """The same fit finished in a basis that suits its final weights, where its own has lost the digits."""
    problem, summit = result.problem, result.summit
    if summit.on_boundary or (shear := conditioning_shear(problem, summit.theta)) is None:
        return result
    sheared = replace(problem, shear=shear)
    if not (point := sheared.evaluate(_rebased(summit.theta, problem, sheared))).valid:
        return result
    again = climb(sheared, point, budget)
    other = (
        _Result(sheared, again)
        if again.settled and again.inverse.definite
        else _diagnose(sheared, again, budget)
    )
    if not other.summit.deviance <= summit.deviance + SAME_DEVIANCE * problem.unit(summit.deviance):
        return result
    return replace(
        other, summit=replace(other.summit, iterations=summit.iterations + other.summit.iterations)
    )


def _finish(problem: Problem, summit: Summit, budget: int) -> _Result:
    """Accept a summit that is settled and well-conditioned, and examine any other."""
    if summit.settled and not summit.inverse.doubtful:
        return _Result(problem, summit)
    plain = summit.settled and summit.inverse.definite
    result = _Result(problem, summit) if plain else _diagnose(problem, summit, budget)
    for _ in range(3):
        trusted = result.summit.settled and not result.summit.inverse.doubtful
        if (
            trusted
            or result.summit.iterations == budget
            or (other := _reconditioned(result, budget)) is result
        ):
            break
        result = other
    return result


def _from_start(problem: Problem, start: Array, inside: Array, best: Summit, budget: int) -> _Result | None:
    """The peak that a start leads to, unless it is the best one again. `inside` are valid parameters."""
    start = np.where(problem.free, start, inside)
    for _ in range(12):
        if (point := problem.evaluate(start)).valid:
            break
        start = (start + inside) / 2
    else:
        return None
    unit = problem.unit(best.deviance)
    point, steps, arrived = approach(problem, point, 1e-2 * unit, 12)
    assert point.information is not None
    apart = point.theta - best.theta
    if arrived and best.settled and apart @ point.information @ apart < 0.1 * unit:
        return None
    summit = climb(problem, point, budget)
    return _finish(problem, replace(summit, iterations=steps + summit.iterations), budget)


def _highest_peak(problem: Problem, first: _Result, held: Array, budget: int) -> tuple[_Result, bool]:
    """The best of the peaks that starts of different kinds lead to, and whether there were several."""
    likelihood, cold = problem.likelihood, starts.cold_start(problem, held)
    margin = SAME_DEVIANCE * problem.unit(first.summit.deviance)
    best, several = first, False

    def improved(candidates: Iterable[Array]) -> bool:
        nonlocal best, several
        before = best
        for start in candidates:
            known = replace(best.summit, theta=_rebased(best.summit.theta, best.problem, problem))
            if (other := _from_start(problem, start, cold, known, budget)) is None:
                continue
            rise = other.summit.deviance - best.summit.deviance
            several |= other.summit.settled and best.summit.settled and abs(rise) > margin
            if rise < -margin or (rise < margin and other.summit.settled > best.summit.settled):
                best = other
        return best is not before

    improved([cold] * likelihood.follows_r + list(likelihood.other_starts(problem, held)))
    for _ in range(_MOST_ROUNDS):
        root = best.summit.inverse.root
        near = likelihood.starts_near(
            best.problem, best.summit.theta, root, problem.unit(best.summit.deviance)
        )
        if not improved([_rebased(start, best.problem, problem) for start in near]):
            break
    return best, several


def _no_worse_than_null(result: _Result, problem: Problem, held: Array, budget: int) -> _Result:
    """The result, if it beats the constant mean. If not, that start is followed with every safeguard."""
    cold = problem.evaluate(starts.cold_start(problem, held))
    limit = cold.deviance + SAME_DEVIANCE * problem.unit(cold.deviance)
    if not cold.valid or result.summit.deviance <= limit:
        return result
    return _finish(problem, climb(problem, cold, budget, patient=True), budget)


def _solve(
    problem: Problem, start: Array | None, held: Array, controls: Controls, rank: Rank | None
) -> Solution:
    if rank is not None:
        likelihood = problem.likelihood.on_columns(rank.estimable)
        aliased = problem.likelihood.columns(problem.free) & ~rank.estimable
        problem = Problem(
            problem.source, likelihood, problem.free & likelihood.parameters(~aliased), rank.shear
        )
        if start is not None:
            start = np.where(problem.free, start, held)
            start = start if problem.lift is None else np.linalg.solve(problem.lift, start)
    ascend = _climb_small if problem.small else _climb_large
    summit = ascend(problem, held, start, controls, rank is not None)
    if rank is None and not problem.small and summit.settled and summit.inverse.doubtful:
        raise _Doubtful  # through rows that the sample missed
    result, several = _finish(problem, summit, controls.budget), False
    # A fit that the user's limit cut short is reported as that.
    if summit.settled or summit.iterations < controls.budget or controls.budget >= Controls.budget:
        if result.summit is not summit:
            result = _no_worse_than_null(result, problem, held, controls.budget)
        if problem.likelihood.multimodal:
            result, several = _highest_peak(problem, result, held, controls.budget)
    summit, divergence, lift = result.summit, result.divergence, result.problem.lift
    theta, anchor, root = summit.theta, summit.anchor, summit.inverse.root
    if lift is not None:
        theta, anchor, root = lift @ theta, lift @ anchor, lift @ root
        divergence = divergence and lifted(divergence, lift)
    aliases = rank is not None and rank.null_vectors.shape[1] > 0
    return Solution(
        theta,
        problem.free,
        root,
        anchor if problem.small else theta,
        summit.deviance,
        summit.iterations,
        summit.settled,
        summit.on_boundary,
        lift is not None,
        rank.null_vectors if rank and aliases else None,
        rank.lengths if rank and aliases else None,
        divergence,
        several,
    )


@quietly
def maximise(
    problem: Problem, controls: Controls | None = None, start: Array | None = None, held: Array | None = None
) -> Solution:
    """The maximum over the free parameters. The others are 0, or as `held` gives them."""
    held = np.zeros(len(problem.free)) if held is None else np.where(problem.free, 0.0, held)
    start = None if start is None else np.where(problem.free, start, held)
    controls = controls or Controls(like_r=False)
    if not np.count_nonzero(problem.free):
        deviance = problem.evaluate(held, "none").deviance
        return Solution(held, problem.free, np.zeros((len(held), 0)), held, deviance, 0, True)
    tiny = problem.source.size * len(held) < 50_000
    with nullcontext() if tiny else threads.single_blas():
        try:
            return _solve(problem, start, held, controls, None)
        except _Doubtful:
            return _solve(problem, start, held, controls, analyse(problem))
