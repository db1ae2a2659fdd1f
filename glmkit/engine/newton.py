"""Climbs to the maximum of one likelihood: as R does on small data, and by any safe route otherwise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import Curvature
from glmkit.engine.problem import Point, Problem, rounding_noise
from glmkit.engine.rank import Inverse, invert

# A last step that changes no row's weight by more than this leaves standard errors within 0.02%.
_STILL = 4e-4


@dataclass(frozen=True)
class Summit:
    """Where a climb ended. `inverse` is from the expected information at `anchor`.

    It is `settled` if that is a finite, interior maximum for certain.
    """

    theta: Array
    deviance: float
    anchor: Array
    inverse: Inverse
    iterations: int
    settled: bool
    on_boundary: bool = False


def acceptable(rise: Any, slope: Any, gain: Any, unit: Any, deviance: Any) -> Any:
    """Whether steps lowered the deviance. Tiny gains drown in its rounding, so then the slope decides."""
    blur = 1e-3 * unit + 1e-9 * abs(deviance)
    return (rise <= 0) | ((gain < blur) & (rise < blur) & (abs(slope) <= gain))


def improves(before: Point, gain: float, unit: float, after: Point, step: Array) -> bool:
    """Whether one step led to a valid and acceptable point."""
    if not (math.isfinite(after.deviance) and math.isfinite(slope := float(after.score @ step))):
        return False
    return bool(acceptable(after.deviance - before.deviance, slope, gain, unit, before.deviance))


def _shorter_steps(problem: Problem, point: Point, step: Array) -> Iterator[Array]:
    """A step, and then ever more cautious ones."""
    yield step
    yield from (step / 2**cuts for cuts in (1, 2, 3))
    if not problem.likelihood.edges:
        # Rows thrown far to the wrong side have lost their weight, so the step for them is boundless and
        # halving would stall all else. Some of the null model's information bounds it (Levenberg–Marquardt).
        own = _expected(problem, point.theta) if point.information is None else point.information
        null = _expected(problem, problem.likelihood.rough_start(problem.source))
        for damping in (1e-3, 1e-2, 0.1, 1, 10) if np.isfinite(null).all() else ():
            yield invert(own + damping * null, problem.free).solve(point.score)
    for cuts in range(4, 60):
        step = step * (1 / 16 if cuts == 4 else 0.5 if cuts < 9 else 0.1)
        if np.array_equal(point.theta + step, point.theta):
            return
        yield step


def advance(problem: Problem, point: Point, step: Array, curvature: Curvature) -> tuple[Point | None, int]:
    """The point after a step, shortened until it is an improvement, and how often it was shortened."""
    unit, cuts = problem.unit(point.deviance), 0
    for cuts, attempt in enumerate(_shorter_steps(problem, point, step)):
        trial = problem.evaluate(point.theta + attempt, curvature, None if cuts else attempt)
        if improves(point, float(attempt @ point.score), unit, trial, attempt):
            return trial, cuts
    return None, cuts


def fisher_scoring(
    problem: Problem, point: Point, before: float, tolerance: float, budget: int, done: int
) -> Summit | tuple[Point, int]:
    """R's iteration from `point`, which `done` iterations reached from a deviance of `before`.

    R takes its covariance from the weights of its last iteration, and so does this, to print R's
    digits. If R's rule stops short of the maximum, the point reached and the count are returned instead.
    """
    last: tuple[Point, Inverse] | None = None
    while not abs(point.deviance - before) < tolerance * (abs(point.deviance) + 0.1):
        point = point if point.information is not None else problem.evaluate(point.theta)
        if done >= min(budget, 25):
            return point, done
        assert point.information is not None
        last = point, invert(point.information, problem.free)
        step = last[1].solve(point.score)
        final = step @ point.score < 0.5 * tolerance * point.deviance  # then no new information is needed
        following, _ = advance(problem, point, step, "none" if final else "expected")
        before, point, done = point.deviance, following or point, done + 1
    anchor, inverse = last or (point, invert(_expected(problem, point.theta), problem.free))
    assert anchor.information is not None
    step, noise = inverse.solve(point.score), rounding_noise(point.theta, anchor.information)
    if not step @ point.score < 1e-6 * problem.unit(point.deviance) + noise:
        return problem.evaluate(point.theta), done
    movement = problem.movement(point.theta, step)
    still = movement < (0.005 if problem.likelihood.edges else 0.05)
    if still and movement > 1e-4:  # a far-out row can leave the last weights well behind
        current = problem.evaluate(point.theta)
        assert current.information is not None
        ratios = np.vecdot(inverse.root.T @ current.information, inverse.root.T)
        if np.abs(ratios - 1).max() > 0.02:
            return current, done
    return Summit(point.theta, point.deviance, anchor.theta, inverse, done, still and inverse.definite)


def approach(
    problem: Problem, point: Point, enough: float, budget: int, curvature: Curvature = "expected"
) -> tuple[Point, int, bool]:
    """Newton's method until a step would gain less than `enough`: the point, the steps, and whether it got there."""
    for done in range(budget):
        assert point.information is not None
        step = invert(point.information, problem.free).solve(point.score)
        if step @ point.score < enough + rounding_noise(point.theta, point.information):
            return point, done, True
        following, _ = advance(problem, point, step, curvature)
        if following is None:
            return point, done, bool(step @ point.score < 1e-7 * problem.unit(point.deviance))
        point = following
    return point, budget, False


@dataclass
class _Secants:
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


def _lands_still(
    sample: Problem | None, point: Point, step: Array, gain: float, shrink: float | None
) -> bool:
    """Whether the step after this one should be the last. `shrink` is None where steps shrink quadratically."""
    if gain * (shrink or 0.01) ** 2 > 1e-2:
        return False
    movement = math.sqrt(gain) / 30 if sample is None else sample.movement(point.theta, step)
    return movement * (movement / 2 if shrink is None else shrink) < 0.7 * _STILL


def climb(
    problem: Problem,
    point: Point,
    budget: int,
    guess: Inverse | None = None,
    sample: Problem | None = None,
    patient: bool = False,
) -> Summit:
    """Safeguarded Newton steps. On large data most passes find only the score, and reuse an information.

    `guess` stands in for the information if `point` lacks it, and `sample` foretells cheaply when
    the exact one is due. The climb gives up once it gains nothing while rows still move, which is
    the sign of separation or a boundary, unless it is `patient`.
    """
    likelihood = problem.likelihood
    thrifty = not problem.small and problem.source.in_memory
    kind: Curvature = "expected"
    secants = _Secants(guess, []) if guess else None
    previous, noise, exact, settled, blocked = math.inf, 0.0, False, False, 0
    done, was_fresh = 0, False
    while True:
        if point.information is not None:
            inverse = invert(point.information, problem.free)
            if kind == "observed" and not inverse.definite:
                inverse = invert(_expected(problem, point.theta), problem.free)
            secants, noise = _Secants(inverse, []), rounding_noise(point.theta, point.information)
        exact = point.information is not None or (exact and likelihood.steady and kind == "expected")
        assert secants is not None
        step, unit = secants.solve(point.score), problem.unit(point.deviance)
        gain = float(step @ point.score)
        rate = min(gain / previous, 1.0) if 0 < previous < math.inf else 1.0
        spent = not gain > 1e-10 * unit + noise
        quadratic = likelihood.canonical or kind == "observed"
        close = gain < 1e-2 * unit if quadratic else gain * min(4 * rate, 1) < 3e-7 * unit
        if exact and (spent or (close and not problem.small)):
            # A full Newton step that moved the rows by m leaves them about m²/2 to go.
            foretold = quadratic and was_fresh and point.arrival**2 < _STILL and rate < 1e-3
            settled = math.isfinite(gain) and (foretold or problem.movement(point.theta, step) < _STILL)
            if settled or (spent and not patient) or not math.isfinite(gain):
                break
        if done >= budget or blocked > 3:
            break
        fresh = point.information is not None
        # A slow step that led to a fresh information says nothing against that information.
        slow = rate > 0.1 and (was_fresh or not fresh) and done > 0
        if slow and exact and not likelihood.canonical and gain < 10 * unit * len(step):
            kind = "observed"  # scoring creeps when the model fits badly
        if likelihood.steady and exact and kind == "expected":
            wanted = False
        else:
            shrink = None if fresh and quadratic else 0.05 if fresh or not done else math.sqrt(rate)
            wanted = (
                not thrifty
                or slow
                or spent
                or _lands_still(sample, point, step, gain / max(unit, 1e-300), shrink)
            )
        was_fresh = fresh
        following, cuts = advance(problem, point, step, kind if wanted else "none")
        if following is None:
            if exact:
                settled = gain < 1e-7 * unit + 1e4 * noise and problem.movement(point.theta, step) < 1e-2
                step, gain = 0 * step, 0.0
                break
            following = problem.evaluate(point.theta, kind)
        elif cuts and following.information is None:
            following = problem.evaluate(following.theta, kind)
        blocked += bool(likelihood.edges) and cuts > 0
        secants.learn(following.theta - point.theta, point.score - following.score)
        point, previous, done = following, gain, done + 1
    theta, deviance = (
        (point.theta + step, point.deviance - gain) if settled else (point.theta, point.deviance)
    )
    if settled and exact and kind == "expected" and not problem.small and gain < 0.5 * point.deviance:
        return Summit(theta, deviance, point.theta, secants.inverse, done + 1, settled)
    return summit_at(problem, theta, done + settled, settled)


def _expected(problem: Problem, theta: Array) -> Array:
    information = problem.evaluate(theta).information
    assert information is not None
    return information


def summit_at(
    problem: Problem, theta: Array, iterations: int, settled: bool, on_boundary: bool = False
) -> Summit:
    """A summit with its deviance and its covariance taken at the very point."""
    point = problem.evaluate(theta)
    assert point.information is not None
    return Summit(
        theta,
        point.deviance,
        theta,
        invert(point.information, problem.free),
        iterations,
        settled,
        on_boundary,
    )
