"""Finds the maximum of one likelihood: as R does on small data, and by any safe route otherwise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.bordered import SparseRoot
from glmkit.engine.likelihood import Curvature
from glmkit.engine.problem import Point, Problem, rounding_noise
from glmkit.engine.rank import Inverse, invert

# Newton decrements are in units of one squared standard error. Below these a step gains nothing; is the last
# on large data; may fail for rounding alone; and leaves R's stop standing.
_NO_GAIN, _LAST_STEP, _LOST_IN_ROUNDING, _R_ARRIVED = 1e-10, 1e-2, 1e-7, 1e-6
# The squared error, in standard errors, that scoring may leave on large data.
_LAST_ERROR = 3e-7
# A last step that changes no row's weight by more than this leaves standard errors within 0.02%.
_AT_REST = 4e-4
# Steps are slow if each keeps more than this share of the last decrement.
SLOW_RATE = 0.1
# After this many steps that an edge cut short, the maximum is sought on the boundary.
_MOST_BLOCKED = 3
_R_ITERATIONS = 25


@dataclass(frozen=True)
class Optimum:
    """Where a run of steps ended. `inverse` is from the expected information at `weights_at`.

    It is `converged` if that is a finite, interior maximum for certain.
    """

    params: Array
    deviance: float
    weights_at: Array
    inverse: Inverse
    iterations: int
    converged: bool
    on_boundary: bool = False


def acceptable(rise: Any, slope: Any, decrement: Any, unit: Any, deviance: Any) -> Any:
    """Whether steps lowered the deviance. Tiny gains drown in its rounding, so then the slope decides."""
    rounding = 1e-3 * unit + 1e-9 * abs(deviance)
    return (rise <= 0) | ((decrement < rounding) & (rise < rounding) & (abs(slope) <= decrement))


def improves(before: Point, decrement: float, unit: float, after: Point, step: Array) -> bool:
    """Whether one step led to a valid and acceptable point."""
    if not (math.isfinite(after.deviance) and math.isfinite(slope := float(after.score @ step))):
        return False
    return bool(acceptable(after.deviance - before.deviance, slope, decrement, unit, before.deviance))


def _shorter_steps(problem: Problem, point: Point, step: Array) -> Iterator[Array]:
    """A step, and then ever more cautious ones."""
    yield step
    yield from (step / 2**cuts for cuts in (1, 2, 3))
    if not problem.likelihood.edges:
        # Rows thrown far to the wrong side have lost their weight, so the step for them is boundless and
        # halving would stall all else. Some of the null model's information bounds it (Levenberg–Marquardt).
        own = (
            problem.information(point.params) if point.information is None else np.asarray(point.information)
        )
        null = problem.information(problem.likelihood.null_start(problem.source))
        for damping in (1e-3, 1e-2, 0.1, 1, 10) if np.isfinite(null).all() else ():
            yield invert(own + damping * null, problem.free).solve(point.score)
    for cuts in range(4, 60):
        step = step * (1 / 16 if cuts == 4 else 0.5 if cuts < 9 else 0.1)
        if np.array_equal(point.params + step, point.params):
            return
        yield step


def line_search(
    problem: Problem, point: Point, step: Array, curvature: Curvature
) -> tuple[Point | None, int]:
    """The point after a step, shortened until it is an improvement, and how often it was shortened."""
    unit, cuts = problem.unit(point.deviance), 0
    for cuts, attempt in enumerate(_shorter_steps(problem, point, step)):
        trial = problem.evaluate(point.params + attempt, curvature, None if cuts else attempt)
        if improves(point, float(attempt @ point.score), unit, trial, attempt):
            return trial, cuts
    return None, cuts


def _change_in_information(inverse: Inverse, point: Point) -> float:
    """The greatest relative change from the information that was inverted to the point's."""
    assert point.information is not None
    root = inverse.factor
    if not isinstance(root, SparseRoot):
        return float(np.abs(np.vecdot(root.T @ point.information, root.T) - 1).max())
    others = np.vecdot(root.columns.T, (point.information @ root.columns).T)
    return float(np.abs(np.r_[root.entries**2 * point.information.diagonal()[root.levels], others] - 1).max())


def fisher_scoring(
    problem: Problem, point: Point, before: float, tolerance: float, budget: int, done: int
) -> Optimum | tuple[Point, int]:
    """R's iteration from `point`, which `done` iterations reached from a deviance of `before`.

    R takes its covariance from the weights of its last iteration, and so does this, to print R's
    digits. If R's rule stops short of the maximum, the point reached and the count are returned instead.
    """
    last: tuple[Point, Inverse] | None = None
    while not abs(point.deviance - before) < tolerance * (abs(point.deviance) + 0.1):
        point = point if point.information is not None else problem.evaluate(point.params)
        if done >= min(budget, _R_ITERATIONS):
            return point, done
        assert point.information is not None
        last = point, invert(point.information, problem.free)
        step = last[1].solve(point.score)
        final = step @ point.score < 0.5 * tolerance * point.deviance  # then no new information is needed
        following, _ = line_search(problem, point, step, "none" if final else "expected")
        before, point, done = point.deviance, following or point, done + 1
    weights_at, inverse = last or (point, invert(problem.information(point.params), problem.free))
    assert weights_at.information is not None
    step, noise = inverse.solve(point.score), rounding_noise(point.params, weights_at.information)
    if not step @ point.score < _R_ARRIVED * problem.unit(point.deviance) + noise:
        return problem.evaluate(point.params), done
    movement = problem.movement(point.params, step)
    at_rest = movement < (0.005 if problem.likelihood.edges else 0.05)
    if at_rest and movement > 1e-4:  # a far-out row can leave the last weights well behind
        current = problem.evaluate(point.params)
        if _change_in_information(inverse, current) > 0.02:
            return current, done
    return Optimum(
        point.params, point.deviance, weights_at.params, inverse, done, at_rest and inverse.definite
    )


def newton_until(
    problem: Problem, point: Point, enough: float, budget: int, curvature: Curvature = "expected"
) -> tuple[Point, int, bool]:
    """Newton's method until a step would gain less than `enough`: the point, the steps, and whether it got there."""
    for done in range(budget):
        assert point.information is not None
        step = invert(point.information, problem.free).solve(point.score)
        if step @ point.score < enough + rounding_noise(point.params, point.information):
            return point, done, True
        following, _ = line_search(problem, point, step, curvature)
        if following is None:
            return point, done, bool(step @ point.score < _LOST_IN_ROUNDING * problem.unit(point.deviance))
        point = following
    return point, budget, False


@dataclass
class _LimitedMemoryBfgs:
    """An inverse information, corrected by the steps since it was computed (limited-memory BFGS)."""

    inverse: Inverse
    pairs: list[tuple[Array, Array, float]]

    def learn(self, step: Array, fall: Array) -> None:
        if (curvature := float(step @ fall)) > 0:
            self.pairs.append((step, fall, curvature))

    def solve(self, score: Array) -> Array:
        shares = []
        for step, fall, curvature in reversed(self.pairs):
            shares.append(step @ score / curvature)
            score = score - shares[-1] * fall
        result = self.inverse.solve(score)
        for (step, fall, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            result = result + (share - fall @ result / curvature) * step
        return result


class _Newton:
    """The state of one run of safeguarded Newton steps. Each of its methods makes one decision."""

    def __init__(self, problem: Problem, point: Point, guess: Inverse | None, sample: Problem | None) -> None:
        self.problem, self.likelihood, self.point, self.sample = problem, problem.likelihood, point, sample
        self.curvature: Curvature = "expected"
        self.bfgs = _LimitedMemoryBfgs(
            guess or Inverse(np.zeros((len(point.params), 0)), point.params, False), []
        )
        # Whether the inverse is that of the information here, and whether it was so at the last point.
        self.exact = self.was_fresh = False
        self.decrement, self.noise, self.steps, self.shortened = math.inf, 0.0, 0, 0
        self.plan_step()

    def plan_step(self) -> None:
        """The next step, its Newton decrement, and the `rate` at which the decrements fall."""
        point, problem = self.point, self.problem
        if point.information is not None:
            inverse = invert(point.information, problem.free)
            if self.curvature == "observed" and not inverse.definite:
                inverse = invert(problem.information(point.params), problem.free)
            self.bfgs = _LimitedMemoryBfgs(inverse, [])
            self.noise = rounding_noise(point.params, point.information)
        self.exact = point.information is not None or self.information_holds
        self.step, self.unit = self.bfgs.solve(point.score), problem.unit(point.deviance)
        previous, self.decrement = self.decrement, float(self.step @ point.score)
        self.rate = min(self.decrement / previous, 1.0) if 0 < previous < math.inf else 1.0
        self.stalled = not self.decrement > _NO_GAIN * self.unit + self.noise

    @property
    def information_holds(self) -> bool:
        """Whether the information in hand is also that of the next point."""
        return self.exact and self.likelihood.constant_information and self.curvature == "expected"

    @property
    def quadratic(self) -> bool:
        """Whether the steps are Newton's own, so that the error is squared by each."""
        return self.likelihood.canonical or self.curvature == "observed"

    def may_stop(self) -> bool:
        """Whether the deviance has stopped falling or, on large data, will after this step."""
        left = self.decrement * min(4 * self.rate, 1) / _LAST_ERROR
        close = (self.decrement / _LAST_STEP if self.quadratic else left) < self.unit
        return self.exact and (self.stalled or (close and not self.problem.small))

    def weights_converged(self) -> bool:
        """Whether the step would change no row's weight, which under separation it always does."""
        # A full Newton step that moved the rows by m leaves them about m²/2 to go.
        foretold = self.quadratic and self.was_fresh and self.point.arrival**2 < _AT_REST and self.rate < 1e-3
        return math.isfinite(self.decrement) and (
            foretold or self.problem.movement(self.point.params, self.step) < _AT_REST
        )

    def _next_step_is_last(self, shrink: float | None) -> bool:
        """Whether the step after this one should be the last. `shrink` is None where steps shrink quadratically."""
        scaled = self.decrement / max(self.unit, 1e-300)
        if scaled * (shrink or 0.01) ** 2 > _LAST_STEP:
            return False
        sample, params = self.sample, self.point.params
        movement = math.sqrt(scaled) / 30 if sample is None else sample.movement(params, self.step)
        return movement * (movement / 2 if shrink is None else shrink) < 0.7 * _AT_REST

    def next_curvature(self) -> Curvature:
        """Which information the next pass computes. On large data in memory, most passes need none."""
        fresh = self.point.information is not None
        # A slow step that led to a fresh information says nothing against that information.
        slow = self.rate > SLOW_RATE and (self.was_fresh or not fresh) and self.steps > 0
        near = self.decrement < 10 * self.unit * len(self.step)
        if slow and near and self.exact and not self.likelihood.canonical:
            self.curvature = "observed"  # scoring creeps when the model fits badly
        self.was_fresh = fresh
        if self.information_holds:
            return "none"
        if self.problem.small or not self.problem.source.in_memory or slow or self.stalled:
            return self.curvature
        shrink = (
            None if fresh and self.quadratic else 0.05 if fresh or not self.steps else math.sqrt(self.rate)
        )
        return self.curvature if self._next_step_is_last(shrink) else "none"

    def take_step(self) -> bool:
        """Move to a better point, or renew the information. False if neither is possible."""
        point = self.point
        following, cuts = line_search(self.problem, point, self.step, self.next_curvature())
        if following is None and self.exact:
            return False
        if following is None or (cuts and following.information is None):
            following = self.problem.evaluate((following or point).params, self.curvature)
        self.shortened += cuts > 0
        self.bfgs.learn(following.params - point.params, point.score - following.score)
        self.point, self.steps = following, self.steps + 1
        self.plan_step()
        return True

    def finish(self) -> Optimum:
        """The maximum, one last step from here."""
        point, problem = self.point, self.problem
        params, deviance = point.params + self.step, point.deviance - self.decrement
        if self.curvature == "expected" and not problem.small and self.decrement < 0.5 * point.deviance:
            return Optimum(params, deviance, point.params, self.bfgs.inverse, self.steps + 1, True)
        return optimum_at(problem, params, self.steps + 1, True)


def newton(
    problem: Problem,
    point: Point,
    budget: int,
    guess: Inverse | None = None,
    sample: Problem | None = None,
    patient: bool = False,
) -> Optimum:
    """Safeguarded Newton steps from `point` to the maximum.

    `guess` stands in for the information if `point` lacks it, and `sample` predicts cheaply when
    the exact one is due. Unless it is `patient`, the run gives up once it gains nothing while rows still
    move, which is the sign of separation or a boundary.
    """
    run = _Newton(problem, point, guess, sample)
    while True:
        if run.may_stop():
            if run.weights_converged():
                return run.finish()
            if (run.stalled and not patient) or not math.isfinite(run.decrement):
                break
        if run.steps >= budget or (problem.likelihood.edges and run.shortened > _MOST_BLOCKED):
            break
        if not run.take_step():
            small = run.decrement < _LOST_IN_ROUNDING * run.unit + 1e4 * run.noise
            converged = small and problem.movement(run.point.params, run.step) < 1e-2
            return optimum_at(problem, run.point.params, run.steps + converged, converged)
    return optimum_at(problem, run.point.params, run.steps, False)


def optimum_at(
    problem: Problem, params: Array, iterations: int, converged: bool, on_boundary: bool = False
) -> Optimum:
    """An optimum with its deviance and its covariance taken at the very point."""
    point = problem.evaluate(params)
    assert point.information is not None
    inverse = invert(point.information, problem.free)
    return Optimum(params, point.deviance, params, inverse, iterations, converged, on_boundary)
