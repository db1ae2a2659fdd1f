"""Fits one model: settles its rank, climbs, and looks into anything that did not settle."""

import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.engine import starts
from glmkit.engine.boundary import along_barrier
from glmkit.engine.exponential import GlmLikelihood
from glmkit.engine.newton import Summit, climb, fisher_scoring, summit_at
from glmkit.engine.problem import Point, Problem
from glmkit.engine.rank import Rank, analyse, invert
from glmkit.engine.separation import Divergence, find_divergence, lifted
from glmkit.errors import DataError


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

    @property
    def rank(self) -> int:
        return int(self.estimated.sum())

    @property
    def regular(self) -> bool:
        """Whether the likelihood is about quadratic here, so that nearby models can start from it."""
        return self.converged and not (self.on_boundary or self.delicate or self.divergence)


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
    likelihood = problem.likelihood
    assert isinstance(likelihood, GlmLikelihood)
    before, pull, information = problem.reduce(likelihood.opening)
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
    like_r = controls.like_r and type(problem.likelihood) is GlmLikelihood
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


def _look_into(
    problem: Problem, summit: Summit, lift: Array | None, budget: int
) -> tuple[Summit, Divergence | None]:
    """Finish a climb that did not settle: it met a boundary, separation or a far-out row, or ran out of steps."""
    divergence, working, steps = None, problem, summit.iterations
    if problem.likelihood.bounded and steps < budget:
        inside = (summit.theta + starts.cold_start(problem, summit.theta)) / 2
        summit = along_barrier(problem, inside, budget)
        steps = min(steps + summit.iterations, budget - 1)
    for attempt in range(4):
        certain = attempt and summit.settled and summit.inverse.definite and not summit.on_boundary
        found = None if certain else find_divergence(problem, summit.theta, lift)
        theta = summit.theta
        if found and (divergence is None or len(found.pivots) > len(divergence.pivots)):
            divergence, theta = found, theta + found.push * found.direction
            free = problem.free.copy()
            free[found.pivots] = False
            working = replace(problem, free=free)
        elif summit.settled or attempt or steps >= budget:
            break
        pushed = summit_at(working, theta, 0, settled=True, on_boundary=True) if summit.on_boundary else None
        if pushed and math.isfinite(pushed.deviance):
            summit = pushed  # the barrier has already placed the other rows
        elif problem.likelihood.bounded:
            summit = along_barrier(working, theta, budget)
        else:
            allowance = budget if divergence else budget - steps
            summit = climb(working, working.evaluate(theta), allowance, patient=True)
        steps += summit.iterations
    return replace(summit, iterations=steps), divergence


def _solve(
    problem: Problem, start: Array | None, held: Array, controls: Controls, rank: Rank | None
) -> Solution:
    lift = None
    if rank is not None:
        likelihood = problem.likelihood.on_columns(rank.estimable)
        aliased = problem.likelihood.columns(problem.free) & ~rank.estimable
        free = problem.free & likelihood.parameters(~aliased)
        problem = Problem(problem.source, likelihood, free, rank.shear)
        if rank.shear is not None:
            lift = likelihood.lift(rank.shear.matrix())
        if start is not None:
            start = np.where(free, start, held)
            start = start if lift is None else np.linalg.solve(lift, start)
    ascend = _climb_small if problem.small else _climb_large
    summit = ascend(problem, held, start, controls, rank is not None)
    if rank is None and not problem.small and summit.settled and summit.inverse.doubtful:
        raise _Doubtful  # through rows that the sample missed
    divergence = None
    if not (summit.settled and summit.inverse.definite):
        summit, divergence = _look_into(problem, summit, lift, controls.budget)
    theta, anchor, root = summit.theta, summit.anchor, summit.inverse.root
    if lift is not None:
        theta, anchor, root = lift @ theta, lift @ anchor, lift @ root
        divergence = divergence and lifted(divergence, lift)
    aliases = rank is not None and rank.null_vectors.shape[1] > 0
    return Solution(
        theta,
        problem.free,
        root,
        anchor,
        summit.deviance,
        summit.iterations,
        summit.settled,
        summit.on_boundary,
        lift is not None,
        rank.null_vectors if rank and aliases else None,
        rank.lengths if rank and aliases else None,
        divergence,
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
        rank = None
        try:
            solution = _solve(problem, start, held, controls, rank)
        except _Doubtful:
            solution = _solve(problem, start, held, controls, rank := analyse(problem))
        if not (problem.likelihood.rugged and problem.small and controls.like_r and solution.converged):
            return solution
        with suppress(DataError, _Doubtful):  # a second start, in case R's led to a lesser peak
            other = _solve(problem, None, held, replace(controls, like_r=False), rank)
            margin = 1e-4 * problem.unit(solution.deviance)
            if other.converged and other.deviance < solution.deviance - margin:
                return other
        return solution
