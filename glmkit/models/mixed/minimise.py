"""Minimises a mixed model's negative log-likelihood, from its exact gradient and an approximate information."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array
from glmkit.engine.newton import SLOW_RATE, acceptable
from glmkit.models.mixed.space import Face, Space, symmetric, triangle
from glmkit.report.progress import count_pass

# Newton decrements, in squared standard errors: what small data may leave, what large data may, and what rounding may.
EXACT, CLOSE, _STUCK = 1e-10, 1e-7, 1e-6
# A run that comes this near to a known minimum, in squared standard errors, leads there.
_SAME = 0.05
# A variance within this many standard errors of 0 may have a second minimum.
_WEAK = 4.0
# A share of the approximate information below which the likelihood is flat.
FLAT = 1e-4


@dataclass(eq=False)
class Point:
    """`value` is infinite where the model is not defined. `noise` is the gradient's rounding, in standard errors."""

    params: Array
    value: float
    gradient: Array
    noise: float


Own = TypeVar("Own", bound=Point)


class Objective(Protocol[Own]):
    """`typical` are parameters whose variances are large, and a run that passes the `ceiling` has no end."""

    space: Space
    typical: Array
    ceiling: Array
    # Whether an evaluation takes long enough to share several among threads.
    is_large: bool

    def at(self, params: Array, near: Own | None, slack: float) -> Own | None:
        """The point, or None if it is invalid. Any inner iteration may leave a Newton decrement of `slack`."""

    def information(self, point: Own) -> Array:
        """A cheap approximation to the Hessian."""

    def far_starts(self, point: Own) -> list[Array]:
        """Starts that the design suggests may lead to another minimum than this."""


@dataclass(frozen=True, eq=False)
class Hessian(Generic[Own]):
    """The Hessian by differences of the gradient. The `probes` lie at the columns of `steps` from the point."""

    matrix: Array
    information: Array
    steps: Array
    probes: list[Own | None]


@dataclass(frozen=True, eq=False)
class Minimum(Generic[Own]):
    point: Own
    iterations: int
    converged: bool
    # The Hessian, or its last approximation.
    curvature: Array
    hessian: Hessian[Own] | None = None
    several_peaks: bool = False


def hessian_at(objective: Objective[Own], point: Own, keep: bool = False) -> tuple[Own, Hessian[Own]]:
    """The point with its inner iteration finished, and the Hessian there. With `keep`, the probes are kept."""
    point = objective.at(point.params, point, 0) or point
    space, information = objective.space, objective.information(point)
    face, size = Face(space, point.params, point.gradient), max(1e-5, math.sqrt(point.noise))
    local = face.local(information)
    steps = np.diag(size / np.sqrt(np.abs(local.diagonal()) + 1e-200))
    if space.free:  # a covariate of the groups can be known far less well than the others
        values, vectors = np.linalg.eigh(local[: space.free, : space.free])
        steps[: space.free, : space.free] = size * vectors / np.sqrt(np.abs(values) + 1e-200)
    # A covariance between two zero variances cannot move.
    movable = np.ones(space.size, dtype=bool)
    for entry, row, column in face.pairs:
        movable[entry] = face.room[row] + face.room[column] > steps[entry, entry]
    local_steps, steps = steps, face.basis @ steps
    changes = information @ steps

    def probed(place: int) -> Own | None:
        probe = objective.at(face.moved(local_steps[:, place], local), point, 0) if movable[place] else None
        if probe is not None:
            changes[:, place] = probe.gradient - point.gradient
        return probe if keep else None

    probes = threads.each(probed, range(space.size), objective.is_large)
    white, back = steps.T @ changes, np.linalg.inv(steps)
    white[np.ix_(movable, ~movable)] = white[np.ix_(~movable, movable)].T
    return point, Hessian(back.T @ ((white + white.T) / 2) @ back, information, steps, probes)


def principal_axes(space: Space, point: Point, hessian: Hessian[Own]) -> tuple[Array, Array]:
    """The directions in which a minimum can move, and the Hessian's share of the information along each."""
    face = Face(space, point.params, point.gradient)
    exact, moving = face.within(face.local(hessian.matrix), face.at_zero)
    rough = face.within(face.local(hessian.information), face.at_zero)[0][np.ix_(moving, moving)]
    scale = np.diag(1 / np.sqrt(np.abs(rough.diagonal()) + 1e-200))
    if free := space.free:
        values, vectors = np.linalg.eigh(rough[:free, :free])
        scale[:free, :free] = vectors / np.sqrt(np.abs(values) + 1e-200)
    values, vectors = np.linalg.eigh(scale.T @ exact[np.ix_(moving, moving)] @ scale)
    return face.basis[:, moving] @ scale @ vectors, values


def _with_secants(matrix: Array, secants: list[tuple[Array, Array]]) -> Array:
    """BFGS's corrections for the latest steps, which would only mislead from an indefinite matrix."""
    if secants and scipy.linalg.lapack.dpotrf(matrix)[1]:
        return matrix
    for step, rise in secants:
        mapped = matrix @ step
        if (own := step @ mapped) > 0 and (seen := step @ rise) > 1e-3 * own:
            matrix = matrix + rise[:, None] * (rise / seen) - mapped[:, None] * (mapped / own)
    return matrix


def _line_search(
    objective: Objective[Own], point: Own, face: Face, step: Array, curvature: Array, decrement: float
) -> Own | None:
    slack = min(1e-3 * decrement, 0.1)
    for cuts in range(25):
        count_pass()
        if (trial := objective.at(face.moved(step, curvature), point, slack)) is not None:
            slope = trial.gradient @ (trial.params - point.params)
            if acceptable(
                trial.value - point.value, slope, decrement, 1e-3 + 1e3 * point.noise, 1e-3 * point.value
            ):
                return trial
        if not cuts:  # the comparison must not fail for an unfinished inner iteration
            point, slack = objective.at(point.params, point, 0) or point, 0
        step, decrement = step / 3, decrement / 3
        if decrement < 1e-16:
            break
    return None


def _heads_for(known: Minimum[Own], point: Point, landing: Array, curvature: Array) -> bool:
    """Whether a step leads most of the way to a known minimum, with no sign of a ridge in between."""
    rise = point.value - known.point.value
    away = point.params - known.point.params
    left = landing - known.point.params
    if rise < -1e-9:
        return False
    before, after = away @ curvature @ away, abs(left @ curvature @ left)
    if rise < 1 and max(after, abs(left @ known.curvature @ left)) < _SAME:
        return True
    return bool(after < 0.3 * before and point.gradient @ away > 0.8 * rise)


def _patience(decrement: float, is_further_start: bool) -> int:
    """How many slow steps of scoring to take before the Hessian. It pays soonest near a minimum that will be kept."""
    if decrement > 1:
        return 8
    if is_further_start:
        return 6
    return 3 if decrement < 1e-2 else 5


def minimise(
    objective: Objective[Own],
    point: Own,
    tolerance: float,
    budget: int,
    guess: Array | None = None,
    known: Minimum[Own] | None = None,
) -> Minimum[Own]:
    """Scoring with secant corrections, and Newton's method once that is slow. `guess` is a Hessian from nearby.

    A run that heads for a `known` minimum gives that back.
    """
    base = objective.information(point) if guess is None else guess
    secants, is_scoring = list[tuple[Array, Array]](), guess is None
    # The last decrement, how many steps in a row have been slow, and whether `base` is the Hessian at this point.
    previous, slow, is_exact = math.inf, 0, False
    for iteration in range(budget + 1):
        if slow >= (_patience(previous, known is not None) if is_scoring else 2):
            point, hessian = hessian_at(objective, point)
            base, secants, is_scoring, previous, slow, is_exact = hessian.matrix, [], False, math.inf, 0, True
        face = Face(objective.space, point.params, point.gradient)
        local = face.local(curvature := _with_secants(base, secants))
        step, lands = face.step(local)
        decrement = -float(face.gradient @ step)
        if decrement <= tolerance + 100 * point.noise**2 and not (lands and iteration < budget):
            return Minimum(point, iteration, True, curvature)
        if known is not None and _heads_for(known, point, face.moved(step, local), curvature):
            return known
        if iteration == budget or not math.isfinite(decrement) or (point.params > objective.ceiling).any():
            break
        if (following := _line_search(objective, point, face, step, local, decrement)) is None:
            if is_exact or decrement < 1e-3 * _STUCK:
                return Minimum(point, iteration, decrement < _STUCK, curvature)
            slow = 8
            continue
        moved, rise = following.params - point.params, following.gradient - point.gradient
        slow = slow + 1 if decrement > SLOW_RATE * previous else 0
        point, previous, is_exact = following, decrement, False
        secants = [*secants[-4:], (moved, rise)]
        if decrement > (1e-2 if is_scoring else 10):
            before, base = moved @ base @ moved, objective.information(point)
            # A long step says little about the curvature at its end.
            secants, is_scoring = secants if 0.5 * before < moved @ base @ moved < 2 * before else [], True
    return Minimum(point, min(iteration, budget), False, curvature)


def _other_starts(objective: Objective[Own], found: Minimum[Own]) -> Iterator[Array]:
    """Starts at which a poorly known covariance is made large, made 0, or turned."""
    space, typical, params = objective.space, objective.typical, found.point.params
    face = Face(space, params, found.point.gradient)
    sizes = face.room * np.sqrt(np.abs(face.local(found.curvature).diagonal()))
    spans = [(span, size) for span, size in zip(space.spans, space.sizes, strict=True) if typical[span].any()]
    weak, large = [(span, size) for span, size in spans if sizes[span][:size].min() < _WEAK], params.copy()
    for span, _ in weak:
        large[span] = 3 * params[span] + 3 * typical[span]
    if weak:
        yield large
    for span, size in weak:
        others = [params, large] if len(weak) > 1 else [params]
        matrix, reversal = symmetric(params[span], size), np.where(np.arange(size) == size - 1, -1, 1)
        values, vectors = np.linalg.eigh(matrix + symmetric(typical[span], size) / 10)
        choices = [0 * matrix] if sizes[span][0] < _WEAK else []
        if size > 1:
            choices += [np.outer(own, own) * values[-1] for own in vectors.T[[0, -1]]]
            choices.append(matrix * np.outer(reversal, reversal))
        for choice in choices:
            for base in others if not choice.any() else others[:1]:
                start = base.copy()
                start[span] = choice[triangle(size)]
                if not np.array_equal(start, params):
                    yield start


def search(objective: Objective[Own], point: Own, tolerance: float, budget: int) -> Minimum[Own]:
    """The lowest of the minima that several starts lead to."""
    best = minimise(objective, point, tolerance, budget)
    if not best.converged and best.iterations == budget < 100:  # the user's limit cut it short
        return best
    several, far = False, objective.far_starts(best.point)
    for _ in range(4):
        before = best
        for start in [*far, *_other_starts(objective, before)]:
            if (point := objective.at(start, best.point, 1e-3)) is None:  # type: ignore[assignment]
                continue
            other = minimise(objective, point, tolerance, budget, known=best if best.converged else None)
            gain = best.point.value - other.point.value
            several |= other.converged and best.converged and abs(gain) > 1e-4
            if gain > 1e-7 or (gain > -1e-7 and other.converged > best.converged):
                best = other
        if best.point.value > before.point.value - 1e-4 or (best.point.params > objective.ceiling).any():
            break
        far = []
    return replace(best, several_peaks=several)


def confirmed(objective: Objective[Own], found: Minimum[Own], tolerance: float, keep: bool) -> Minimum[Own]:
    """The minimum with its Hessian, which has to show that it is one. From a saddle the search goes on."""
    for _ in range(4):
        point, hessian = hessian_at(objective, found.point, keep)
        found = replace(found, point=point, curvature=hessian.matrix, hessian=hessian)
        if not found.converged:
            return found
        face = Face(objective.space, point.params, point.gradient)
        axes, shares = principal_axes(objective.space, point, hessian)
        sound = shares > FLAT
        left = np.sum((point.gradient @ axes[:, sound]) ** 2 / shares[sound])
        if shares.min(initial=1) > -100 * FLAT and left < 100 * tolerance + 1e4 * point.noise**2:
            return found
        if shares.min(initial=1) <= -100 * FLAT:
            downhill = np.linalg.solve(face.basis, axes[:, 0]) * (
                0.3 if point.gradient @ axes[:, 0] < 0 else -0.3
            )
            point = objective.at(face.moved(downhill, face.local(hessian.information)), point, 0) or point
        other = minimise(objective, point, tolerance, 100, hessian.matrix)
        found = replace(
            other, iterations=found.iterations + other.iterations, several_peaks=found.several_peaks
        )
    return replace(found, converged=False, hessian=hessian)
