"""Fits one model: decides its rank, finds its maximum, and checks the result."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.bordered import Bordered, SparseRoot
from glmkit.engine import starts
from glmkit.engine.boundary import along_barrier
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.levels import separated_levels
from glmkit.engine.limits import best_of_limits
from glmkit.engine.newton import Optimum, fisher_scoring, newton, newton_until, optimum_at
from glmkit.engine.problem import Point, Problem
from glmkit.engine.rank import Rank, analyse_rank, conditioning_basis, invert
from glmkit.engine.rows import Rows
from glmkit.engine.separation import Divergence, Undecided, find_divergence, lifted
from glmkit.errors import DataError
from glmkit.lazy import cached_property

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

    `params` is always finite: 0 where aliased, and far along the `divergence` if there is one. The
    unscaled covariance is root · rootᵀ, from the information at `weights_at`, and `factor` is that root as it
    is held. It is `ill_conditioned` if forming that product would lose digits. `null_vectors` span the aliased
    design columns, in the units of `lengths`.
    """

    params: Array
    estimated: Array
    factor: Array | SparseRoot
    weights_at: Array
    deviance: float
    iterations: int
    converged: bool
    on_boundary: bool = False
    ill_conditioned: bool = False
    null_vectors: Array | None = None
    lengths: Array | None = None
    divergence: Divergence | None = None
    several_peaks: bool = False

    @classmethod
    def without_covariance(cls, params: Array, deviance: float, converged: bool) -> "Solution":
        """Estimates that no information matrix belongs to."""
        estimated = np.ones(len(params), dtype=bool)
        return cls(params, estimated, np.zeros((len(params), 0)), params, deviance, 0, converged)

    @cached_property
    def root(self) -> Array:
        return np.asarray(self.factor)

    @property
    def rank(self) -> int:
        return int(self.estimated.sum())

    @property
    def regular(self) -> bool:
        """Whether the likelihood is about quadratic here, so that nearby models can start from it."""
        return self.converged and not (
            self.on_boundary or self.ill_conditioned or self.divergence or self.several_peaks
        )


class _RankInDoubt(Exception):
    """The design's rank has to be analysed before going on."""


def _raise_if_rank_doubtful(problem: Problem, information: Array | Bordered | None, analysed: bool) -> None:
    assert information is not None
    if not analysed and invert(information, problem.free).doubtful:
        raise _RankInDoubt


def _at_default_start(problem: Problem, held: Array, analysed: bool) -> Point:
    point = problem.evaluate(starts.default_start(problem, held))
    _raise_if_rank_doubtful(problem, point.information, analysed)
    if not point.valid:
        raise DataError(
            "No coefficients give every row a mean in the family's range. "
            "Add an intercept, check the offset, or use the family's default link."
        )
    return point


def _like_r(problem: Problem, controls: Controls, analysed: bool) -> Optimum | tuple[Point, int] | None:
    """R's iteration from R's start, or None if that start is invalid."""
    before, gradient, information = problem.reduce(problem.likelihood.first_iteration)
    inverse = invert(information, problem.free)
    if not math.isfinite(np.add.reduce(gradient)):
        return None
    if not analysed and inverse.doubtful:
        raise _RankInDoubt
    point = problem.evaluate(inverse.solve(gradient))
    if not point.valid:
        return None
    return fisher_scoring(problem, point, float(before), controls.tolerance, controls.budget, 1)


def _maximise_small(
    problem: Problem, held: Array, start: Array | None, controls: Controls, analysed: bool
) -> Optimum:
    like_r = controls.like_r and problem.likelihood.follows_r
    reached: Optimum | tuple[Point, int] | None
    if start is not None and (point := problem.evaluate(start)).valid:
        _raise_if_rank_doubtful(problem, point.information, analysed)
        reached = point, 0
        if like_r:
            reached = fisher_scoring(problem, point, math.inf, controls.tolerance, controls.budget, 0)
    else:
        reached = _like_r(problem, controls, analysed) if like_r else None
    if isinstance(reached, Optimum):
        return reached
    # A first step or a given start can be wild, and end somewhere worse than the constant mean.
    try:
        cold = _at_default_start(problem, held, analysed)
    except DataError:  # a held parameter can rule out the constant mean, and leave the given start valid
        if reached is None:
            raise
        cold = reached[0]
    point, spent = reached if reached and reached[0].deviance <= cold.deviance else (cold, 0)
    optimum = newton(problem, point, controls.budget - spent)
    return replace(optimum, iterations=optimum.iterations + spent)


def _maximise_large(
    problem: Problem, held: Array, start: Array | None, controls: Controls, analysed: bool
) -> Optimum:
    if start is not None and (point := problem.evaluate(start)).valid:
        _raise_if_rank_doubtful(problem, point.information, analysed)
        return newton(problem, point, controls.budget)
    if (pilot_fit := starts.pilot_fit(problem, held, analysed)).doubtful:
        raise _RankInDoubt
    if pilot_fit.params is not None:
        # Where a pass is dear, only a rich sample's information is worth the risk of needing one more.
        poor = not problem.source.in_memory and pilot_fit.rows < 2000 * problem.free.sum()
        exact = problem.likelihood.constant_information or poor
        point = problem.evaluate(pilot_fit.params, "expected" if exact else "none")
        # Rows that the sample missed can make its fit a worse start than the constant mean.
        if point.valid and point.deviance <= 1.5 * pilot_fit.null_deviance:
            return newton(problem, point, controls.budget, pilot_fit.inverse, pilot_fit.sample)
    return newton(problem, _at_default_start(problem, held, analysed), controls.budget)


@dataclass(frozen=True)
class _Result:
    """An optimum in the basis of its own problem, with any divergence."""

    problem: Problem
    optimum: Optimum
    divergence: Divergence | None = None


def _rebased(params: Array, own: Problem, other: Problem) -> Array:
    """One problem's parameters in another's basis."""
    if other.basis_change is own.basis_change:
        return params
    params = params if own.lift is None else own.lift @ params
    return params if other.lift is None else np.linalg.solve(other.lift, params)


def well_conditioned(problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
    """A problem and its solution in a basis that keeps their digits. The problem's `lift` leads back."""
    if not (solution.ill_conditioned and (basis_change := conditioning_basis(problem, solution.params))):
        return problem, solution
    lift = problem.likelihood.lift(basis_change.matrix())
    parts = solution.params, solution.weights_at, solution.root
    params, weights_at, root = (np.linalg.solve(lift, part) for part in parts)
    moved = replace(solution, params=params, weights_at=weights_at, factor=root)
    return replace(problem, basis_change=basis_change), moved


def _resume(problem: Problem, params: Array, budget: int) -> Optimum:
    """Go on from valid parameters, without giving up when the steps gain little."""
    if problem.likelihood.edges:
        return along_barrier(problem, params, budget)
    return newton(problem, problem.evaluate(params), budget, patient=True)


def _beyond(problem: Problem, optimum: Optimum, divergence: Divergence, budget: int) -> Optimum:
    """Move far along the separating direction, and then maximise over the remaining parameters."""
    params = optimum.params + divergence.push * divergence.direction
    rest = replace(problem, free=divergence.without_pivots(problem.free))
    if optimum.on_boundary:  # the barrier has already placed the other rows
        inward = starts.default_start(problem, optimum.params) - optimum.params
        for share in (0, 1e-11, 1e-9):  # the push's rounding can take a row over its edge
            pushed = optimum_at(rest, params + share * inward, 0, converged=True, on_boundary=True)
            if math.isfinite(pushed.deviance):
                return pushed
    return _resume(rest, params, budget)


def _recover_from_nonconvergence(problem: Problem, optimum: Optimum, budget: int) -> _Result:
    """Finish a run that did not converge: it met a boundary, separation or a far-out row, or ran out of steps."""
    if optimum.converged and optimum.inverse.definite:
        return _Result(problem, optimum)
    divergence, steps = None, optimum.iterations
    if problem.likelihood.edges and steps < budget:
        inside = (optimum.params + starts.default_start(problem, optimum.params)) / 2
        optimum = along_barrier(problem, inside, budget)
        steps = min(steps + optimum.iterations, budget - 1)
    for attempt in range(4):
        if attempt and optimum.converged and not (optimum.inverse.doubtful or optimum.on_boundary):
            break
        try:
            found = find_divergence(problem, optimum.params)
        except Undecided:
            optimum = replace(optimum, converged=False)
            break
        if found and (divergence is None or len(found.pivots) > len(divergence.pivots)):
            pushed = _beyond(problem, optimum, found, budget)
            # A true divergence can only lower the deviance.
            if pushed.deviance <= optimum.deviance + SAME_DEVIANCE * problem.unit(optimum.deviance):
                optimum, divergence, steps = pushed, found, steps + pushed.iterations
                continue
        if optimum.converged or attempt or steps >= budget:
            break
        optimum = _resume(problem, optimum.params, budget if problem.likelihood.edges else budget - steps)
        steps += optimum.iterations
    return _Result(problem, replace(optimum, iterations=steps), divergence)


def _reconditioned(result: _Result, budget: int) -> _Result:
    """The same fit finished in a basis that suits its final weights, where its own has lost the digits."""
    problem, optimum = result.problem, result.optimum
    if optimum.on_boundary or (basis_change := conditioning_basis(problem, optimum.params)) is None:
        return result
    rebased = replace(problem, basis_change=basis_change)
    if not (point := rebased.evaluate(_rebased(optimum.params, problem, rebased))).valid:
        return result
    again = newton(rebased, point, budget)
    other = _recover_from_nonconvergence(rebased, again, budget)
    if not other.optimum.deviance <= optimum.deviance + SAME_DEVIANCE * problem.unit(optimum.deviance):
        return result
    steps = optimum.iterations + other.optimum.iterations
    return replace(other, optimum=replace(other.optimum, iterations=steps))


def _finish(problem: Problem, optimum: Optimum, budget: int) -> _Result:
    """Accept an optimum that is converged and well-conditioned, and examine any other."""
    if optimum.converged and not optimum.inverse.doubtful:
        return _Result(problem, optimum)
    result = _recover_from_nonconvergence(problem, optimum, budget)
    for _ in range(3):
        trusted = result.optimum.converged and not result.optimum.inverse.doubtful
        cut_short = result.optimum.iterations == budget < Controls.budget
        if trusted or cut_short or (other := _reconditioned(result, budget)) is result:
            break
        result = other
    return result


def _from_start(problem: Problem, start: Array, inside: Array, best: Optimum, budget: int) -> _Result | None:
    """The peak that a start leads to, unless it is the best one again. `inside` are valid parameters."""
    start = np.where(problem.free, start, inside)
    for _ in range(12):
        if (point := problem.evaluate(start)).valid:
            break
        start = (start + inside) / 2
    else:
        return None
    unit = problem.unit(best.deviance)
    point, steps, arrived = newton_until(problem, point, 1e-2 * unit, 12)
    if arrived and best.converged and point.squared_distance(best.params) < 0.1 * unit:
        return None
    optimum = newton(problem, point, budget)
    return _finish(problem, replace(optimum, iterations=steps + optimum.iterations), budget)


def _highest_peak(problem: Problem, first: _Result, held: Array, budget: int) -> tuple[_Result, bool]:
    """The best of the peaks that starts of different kinds lead to, and whether there were several."""
    likelihood, cold = problem.likelihood, starts.default_start(problem, held)
    margin = SAME_DEVIANCE * problem.unit(first.optimum.deviance)
    best, several = first, False

    def improved(candidates: Iterable[Array]) -> bool:
        nonlocal best, several
        before = best
        for start in candidates:
            known = replace(best.optimum, params=_rebased(best.optimum.params, best.problem, problem))
            if (other := _from_start(problem, start, cold, known, budget)) is None:
                continue
            rise = other.optimum.deviance - best.optimum.deviance
            several |= other.optimum.converged and best.optimum.converged and abs(rise) > margin
            if rise < -margin or (rise < margin and other.optimum.converged > best.optimum.converged):
                best = other
        return best is not before

    improved([cold] * likelihood.follows_r + starts.alternative_starts(problem, held))
    for _ in range(_MOST_ROUNDS):
        root = best.optimum.inverse.root
        near = likelihood.starts_near(
            best.problem, best.optimum.params, root, problem.unit(best.optimum.deviance)
        )
        if not improved([_rebased(start, best.problem, problem) for start in near]):
            break
    return best, several


def _no_worse_than_null(result: _Result, problem: Problem, held: Array, budget: int) -> _Result:
    """The result, if it beats the constant mean. If not, that start is followed with every safeguard."""
    cold = problem.evaluate(starts.default_start(problem, held))
    limit = cold.deviance + SAME_DEVIANCE * problem.unit(cold.deviance)
    if not cold.valid or result.optimum.deviance <= limit:
        return result
    return _finish(problem, newton(problem, cold, budget, patient=True), budget)


def _solve(
    problem: Problem, start: Array | None, held: Array, controls: Controls, rank: Rank | None
) -> Solution:
    if rank is not None:
        likelihood = problem.likelihood.on_columns(rank.estimable)
        aliased = problem.likelihood.columns(problem.free) & ~rank.estimable
        problem = Problem(
            problem.source, likelihood, problem.free & likelihood.parameters(~aliased), rank.basis_change
        )
        if start is not None:
            start = np.where(problem.free, start, held)
            start = start if problem.lift is None else np.linalg.solve(problem.lift, start)
    ascend = _maximise_small if problem.small else _maximise_large
    optimum = ascend(problem, held, start, controls, rank is not None)
    if rank is None and not problem.small and optimum.converged and optimum.inverse.doubtful:
        raise _RankInDoubt  # through rows that the sample missed
    result, several = _finish(problem, optimum, controls.budget), False
    # A fit that the user's limit cut short is reported as that.
    if optimum.converged or optimum.iterations < controls.budget or controls.budget >= Controls.budget:
        if result.optimum is not optimum:
            result = _no_worse_than_null(result, problem, held, controls.budget)
        if problem.likelihood.multimodal:
            result, several = _highest_peak(problem, result, held, controls.budget)
    optimum, divergence, lift = result.optimum, result.divergence, result.problem.lift
    params, weights_at, root = optimum.params, optimum.weights_at, optimum.inverse.factor
    if lift is not None:
        params, weights_at, root = lift @ params, lift @ weights_at, lift @ optimum.inverse.root
        divergence = divergence and lifted(divergence, lift)
    aliases = rank is not None and rank.null_vectors.shape[1] > 0
    return Solution(
        params,
        problem.free,
        root,
        weights_at if problem.small else params,
        optimum.deviance,
        optimum.iterations,
        optimum.converged,
        optimum.on_boundary,
        lift is not None,
        rank.null_vectors if rank and aliases else None,
        rank.lengths if rank and aliases else None,
        divergence,
        several,
    )


def _without_separated_levels(
    problem: Problem, start: Array | None, held: Array, controls: Controls
) -> Solution | None:
    """The fit to the rows outside any separated levels, if no other parameter diverges or is aliased."""
    if problem.basis_change is not None or (found := separated_levels(problem)) is None:
        return None
    divergence, kept = found
    free = divergence.without_pivots(problem.free)
    assert isinstance(problem.source, Rows)
    rest = Problem(problem.source.take(np.flatnonzero(kept)), problem.likelihood, free)
    start = None if start is None or start[~free & problem.free].any() else start
    try:
        inner = _solve(rest, start, held, controls, None) if free.any() else None
    except _RankInDoubt:
        return None
    if inner is None or not inner.regular:
        return None
    shift = divergence.push * divergence.direction
    # The other columns could hold a separated row back from certainty.
    rise = problem.evaluate(inner.params + shift, "none").deviance - inner.deviance
    if not abs(rise) < SAME_DEVIANCE * problem.unit(inner.deviance):
        return None
    moved = {"params": inner.params + shift, "weights_at": inner.weights_at + shift}
    return replace(inner, estimated=problem.free, divergence=divergence, **moved)  # type: ignore[arg-type]


@quietly
def maximise(
    problem: Problem, controls: Controls | None = None, start: Array | None = None, held: Array | None = None
) -> Solution:
    """The maximum over the free parameters. The others are 0, or as `held` gives them."""
    held = np.zeros(len(problem.free)) if held is None else np.where(problem.free, 0.0, held)
    start = None if start is None else np.where(problem.free, start, held)
    controls = controls or Controls(like_r=False)
    if isinstance(problem.likelihood, GroupedLikelihood):
        with threads.single_blas():
            return problem.likelihood.maximise(problem, controls, start, held)
    if not np.count_nonzero(problem.free):
        fixed = Solution.without_covariance(held, problem.evaluate(held, "none").deviance, True)
        return replace(fixed, estimated=problem.free)
    tiny = problem.source.size * len(held) < 50_000
    with nullcontext() if tiny else threads.single_blas():
        if (solution := _without_separated_levels(problem, start, held, controls)) is not None:
            return solution
        try:
            solution = _solve(problem, start, held, controls, None)
        except _RankInDoubt:
            solution = _solve(problem, start, held, controls, analyse_rank(problem))
        return best_of_limits(
            problem, solution, held, lambda inner, rest: maximise(inner, controls, held=rest)
        )
