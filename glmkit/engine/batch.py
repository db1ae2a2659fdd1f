"""Fits many neighbours of one model together, so that they share each pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly, weighted
from glmkit.bordered import LEAST_WIDTH, variances
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.likelihood import Curvature, Sums
from glmkit.engine.newton import SLOW_RATE, acceptable
from glmkit.engine.problem import Point, Problem, rounding_noise
from glmkit.engine.rank import DOUBTFUL_INFLATION, invert
from glmkit.engine.rows import Block, Outcome
from glmkit.engine.solve import SAME_DEVIANCE, maximise
from glmkit.engine.starts import alternative_starts, default_start
from glmkit.errors import DataError
from glmkit.report.progress import count_pass

# The most numbers in one stack of information matrices, and in one stack of linear predictors.
MATRIX_CELLS = 16_000_000
_PREDICTOR_CELLS = 65_536
# In squared standard errors: what a refit may leave of the deviance on small data, and of the error on large.
_DEVIANCE_TOLERANCE, _SQUARED_ERROR_TOLERANCE = 1e-9, 5e-7
# Sweeping loses digits, so it starts only from a model whose variances are inflated less than this.
_SWEPT_INFLATION = 1e4
# A candidate that needs more passes than the first may be separated, and past the second it is fitted alone.
_REGULAR_PASSES, _MOST_PASSES = 12, 60


@dataclass(frozen=True)
class Refits:
    """For each candidate its parameters, deviance and count of parameters.

    A candidate is `regular` if it converged in a few passes, which none does under separation. The
    deviance of a pruned one is an upper bound, and it cannot be the best.
    """

    params: Array
    deviance: Array
    rank: Array
    converged: Array
    regular: Array


def evaluate_stack(
    problem: Problem, candidates: Array, curvature: Curvature, included: Array | None = None
) -> Sums:
    """The sums at a stack of parameters, in one pass. `included` gives each its own rows, as booleans."""
    likelihood, size = problem.likelihood, problem.source.size

    # At one set of parameters, the weights alone make the stack.
    alike = included is not None and bool((candidates == candidates[0]).all())

    def on_block(block: Block) -> Sums:
        rows = block.rows.stop - block.rows.start
        # Wide designs need a taller stack for the matrix product to run at speed.
        height = max(_PREDICTOR_CELLS // (rows * likelihood.predictors), min(candidates.shape[1] // 4, 16), 1)
        alone = rows == size and len(candidates) * rows > 40_000
        count = -(-len(candidates) // height)
        count = min(count + (count % 2 if alone else 0), len(candidates))

        def on_share(share: int) -> Sums:
            part, own = slice(len(candidates) * share // count, len(candidates) * (share + 1) // count), block
            count_pass(0)
            if included is not None:
                weights = weighted(included[part, block.rows].astype(float), block.outcome.weights)
                own = replace(block, outcome=Outcome(block.outcome.y, weights, block.outcome.offset))
            return likelihood.evaluate(own, candidates[0] if alike else candidates[part], curvature)

        deviance, score, information = zip(*threads.each(on_share, range(count), alone), strict=True)
        stacked = None if information[0] is None else np.concatenate(information)
        return np.concatenate(deviance), np.concatenate(score), stacked

    return likelihood.with_global_terms(problem.reduce, candidates, problem.reduce(on_block))


def invert_stack(information: Array, free: Array) -> tuple[Array, Array]:
    """The inverse on each candidate's free parameters (0 elsewhere), and which are too ill-conditioned to trust."""
    diagonal = information.diagonal(0, -2, -1)
    usable = free & (diagonal > 0) & np.isfinite(information.sum(-1))
    scale = np.where(usable, 1 / np.sqrt(diagonal), 0)
    outer = scale[:, :, None] * scale[:, None, :]
    scaled = np.nan_to_num(information) * outer
    along = np.arange(free.shape[1])
    scaled[:, along, along] = 1 + 1e-13  # keeps an aliased candidate from failing the whole stack
    inverse = np.linalg.inv(scaled)
    inflation = inverse[:, along, along]
    sound = (inflation > 0.5) & (inflation < 100 * DOUBTFUL_INFLATION) & (usable == free)
    inverse *= outer
    return inverse, ~sound.all(1)


def _invert_neighbours(information: Array, free: Array) -> tuple[Array, Array]:
    """`invert_stack` for one matrix. Candidates that differ in a few parameters need only those swept."""
    common = 2 * free.sum(0) > len(free)
    changed = free != common
    most = max(int(changed.sum(1).max()), 1)
    if 4 * most > len(common) or len(free) < 8 or not np.isfinite(information.sum()):
        return invert_stack(information, free)
    base, diagonal = invert(information, common), information.diagonal()
    if not (
        base.definite and (variances(base.root) * diagonal).max() < _SWEPT_INFLATION and diagonal.min() > 0
    ):
        return invert_stack(information, free)
    covariance = base.root @ base.root.T
    slopes = covariance @ information
    # A parameter's row says how the others move with it, and `pivots` how firmly the changed ones are known.
    moves = np.where(common[:, None], covariance, np.eye(len(common)) - slopes.T)
    residual = information - information @ slopes + np.diag(1e-13 * diagonal)
    pivots = np.where(
        common[:, None], np.where(common, -covariance, slopes), np.where(common, slopes.T, residual)
    )
    order = np.argsort(~changed, axis=1, kind="stable")[:, :most]
    used = np.take_along_axis(changed, order, 1)
    small = np.where(
        used[:, :, None] & used[:, None], pivots[order[:, :, None], order[:, None]], np.eye(most)
    )
    rows = moves[order] * used[:, :, None] * free[:, None]
    inverse = rows.mT @ (np.linalg.inv(small) @ rows)
    inverse += covariance * (free[:, :, None] & free[:, None])
    inflation = inverse.diagonal(0, 1, 2) * diagonal
    return inverse, ~(((inflation > 0.5) & (inflation < 100 * DOUBTFUL_INFLATION)) == free).all(1)


def _apply(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[:, :, None])[:, :, 0])


def _secant_update(inverse: Array, step: Array, fall: Array) -> Array:
    """BFGS, for a stack."""
    curvature = np.vecdot(step, fall)
    weight = np.where(curvature > 0, 1 / curvature, 0)[:, None]
    mapped = _apply(inverse, fall)
    half = weight * (0.5 * (1 + weight * np.vecdot(fall, mapped)[:, None]) * step - mapped)
    return np.asarray(inverse + np.stack([step, half], 2) @ np.stack([half, step], 1))


def _iterate(
    problem: Problem,
    parent: Point,
    free: Array,
    included: Array | None,
    prune: Callable[[Array, Array], Array] | None,
) -> Refits:
    """Quasi-Newton steps from the parent's quadratic model; a slow candidate gets its own information."""
    count, information = len(free), np.asarray(parent.information)
    shift = np.where(free, 0, -parent.params)
    if included is None:
        inverse, abandoned = _invert_neighbours(information, free)
        step = _apply(inverse, parent.score - shift @ information)
    else:  # folds: their own information comes with the first pass, and shows any that lost a column
        inverse, abandoned = np.zeros((count, *information.shape)), np.zeros(count, dtype=bool)
        step = 0 * shift
    step += shift
    decrement = np.vecdot(step, step @ information)
    params, score, deviance = np.tile(parent.params, (count, 1)), np.zeros(free.shape), np.full(count, np.inf)
    active, converged, regular = ~abandoned, np.zeros(count, dtype=bool), np.ones(count, dtype=bool)
    slow, noise = np.full(count, included is not None), rounding_noise(parent.params, information)
    tolerance = _DEVIANCE_TOLERANCE if problem.small else _SQUARED_ERROR_TOLERANCE
    for passes in range(_MOST_PASSES):
        # One pass has one kind of curvature, so the slow wait until they are most of those left.
        refresh = slow[active].sum() * 2 > active.sum()
        if not len(now := np.flatnonzero(active)):
            break
        rows = None if included is None else included[now]
        new_deviance, new_score, curvature = evaluate_stack(
            problem, params[now] + step[now], "observed" if refresh else "none", rows
        )
        unit = problem.unit(new_deviance) + np.zeros(len(now))
        rise, slope = new_deviance - deviance[now], np.vecdot(new_score, step[now])
        better = np.isfinite(new_deviance + slope) & acceptable(
            rise, slope, decrement[now], unit, new_deviance
        )
        worse, moved = now[~better], now[better]
        step[worse] /= 3
        slow[worse] = True
        active[worse] &= passes > 0  # an invalid first point has nothing to fall back to
        if curvature is not None:
            inverse[moved], doubtful = invert_stack(curvature[better], free[moved])
            active[moved[doubtful]] = False
        elif passes:
            inverse[moved] = _secant_update(inverse[moved], step[moved], score[moved] - new_score[better])
        params[moved] += step[moved]
        deviance[moved], score[moved] = new_deviance[better], new_score[better]
        step[moved] = _apply(inverse[moved], score[moved])
        previous, decrement[moved] = decrement[moved], np.vecdot(step[moved], score[moved])
        active[moved[~(decrement[moved] >= 0)]] = False
        rate = np.where(previous > 0, decrement[moved] / previous, 0)
        slow[moved] = rate > SLOW_RATE
        # What is left after the next step: of the deviance on small data, else of the estimates' error squared.
        left = decrement[moved] * (
            np.clip(4 * np.sqrt(rate), 0.2, 5) if problem.small else np.clip(4 * rate, 1e-3, 5)
        )
        arrived = active[moved] & (left <= tolerance * unit[better] + noise)
        done = moved[arrived]
        params[done] += step[done]
        deviance[done] -= decrement[done]
        converged[done], active[done], regular[done] = True, False, passes < _REGULAR_PASSES
        if prune is not None:
            # Only a candidate that behaves like its quadratic model is judged by it.
            trusted = moved[active[moved] & (rate < 0.03)]
            lowest = deviance.copy()
            lowest[trusted] -= 8 * decrement[trusted]
            hopeless = trusted[prune(lowest, np.where(active | converged, deviance, np.inf))[trusted]]
            converged[hopeless], active[hopeless] = True, False
    return Refits(params, deviance, free.sum(1), converged, regular & converged)


def _in_groups(count: int, size: int, fit: Callable[[slice], Refits]) -> Refits:
    """Fit as many candidates at a time as memory allows."""
    height = max(MATRIX_CELLS // max(size, 1) ** 2, 1)
    with threads.single_blas():
        groups = [
            vars(fit(slice(start, start + height))).values() for start in range(0, max(count, 1), height)
        ]
    return Refits(*map(np.concatenate, zip(*groups, strict=True)))


def _other_starts(problem: Problem, params: Array) -> list[Array]:
    """Starts of other kinds that lie well away from `params`, if the likelihood can have several peaks."""
    if not problem.likelihood.multimodal:
        return []
    zeros, fitted = np.zeros(len(params)), problem.evaluate(params)
    near = 4 * len(params) * problem.unit(fitted.deviance)
    starts = [default_start(problem, zeros), *alternative_starts(problem, zeros)]
    return [start for start in starts if fitted.squared_distance(start) > near]


def _compare_peaks(problem: Problem, refits: Refits, others: Refits) -> None:
    """Mark as unfinished each candidate whose other start did better or failed, so that it is fitted alone."""
    better = others.deviance < refits.deviance - SAME_DEVIANCE * problem.unit(refits.deviance)
    doubtful = better | ~others.converged
    refits.converged[doubtful] = refits.regular[doubtful] = False


@quietly
def fit_subsets(
    problem: Problem,
    params: Array | None,
    free: Array,
    prune: Callable[[slice, Array, Array], Array] | None = None,
    at_params: Point | None = None,
) -> Refits:
    """Fit the models that have only the parameters in each row of `free`, from a nearby `params` if there is one.

    `prune` takes a group of candidates with lower and upper bounds on their deviances, and says
    which of them need no more work. What the batch cannot finish is fitted alone, with every safeguard.
    `at_params` spares a pass, if the score and about the observed information there are known.
    """
    if not len(free):
        return Refits(0.0 * free, *np.zeros((2, 0), dtype=int), *np.zeros((2, 0), dtype=bool))
    # A batch inverts a dense matrix for each candidate, where a lone fit can eliminate a large factor.
    widest = max((span.stop - span.start for span in problem.source.layout.spans), default=0)
    wide = widest > LEAST_WIDTH and widest**3 > 1000 * problem.source.size
    if wide or isinstance(problem.likelihood, GroupedLikelihood):
        unfitted = Refits(0.0 * free, np.zeros(len(free)), free.sum(1), *np.zeros((2, len(free)), dtype=bool))
        return _finish_alone(problem, free, unfitted, params)
    if params is None:
        params = problem.likelihood.null_start(problem.source)

    def from_start(parent: Point) -> Refits:
        def fit(group: slice) -> Refits:
            judge = None if prune is None else lambda low, high: prune(group, low, high)
            return _iterate(problem, parent, free[group], None, judge)

        return _in_groups(len(free), len(parent.params), fit)

    with threads.single_blas():
        refits = from_start(at_params or problem.evaluate(params, "observed"))
        for start in _other_starts(problem, params):  # far out, the observed information is indefinite
            _compare_peaks(problem, refits, from_start(problem.evaluate(start)))
    return _finish_alone(problem, free, refits, None)


def _finish_alone(problem: Problem, free: Array, refits: Refits, start: Array | None) -> Refits:
    for candidate in np.flatnonzero(~refits.converged):
        try:
            alone = maximise(replace(problem, free=free[candidate]), start=start)
        except DataError:  # no valid mean at all
            refits.deviance[candidate] = np.nan
            continue
        refits.params[candidate], refits.deviance[candidate] = alone.params, alone.deviance
        refits.rank[candidate], refits.converged[candidate] = alone.rank, alone.converged
    return refits


@quietly
def fit_folds(problem: Problem, params: Array, included: Array) -> Refits:
    """Fit one GLM on each subset of its rows in memory, given as booleans (subsets, rows), from its full fit.

    A fold that is not `regular` lost a column or met separation, and has to be fitted on its own.
    """
    parent = problem.evaluate(params)
    free = np.tile(problem.free, (len(included), 1))
    return _in_groups(
        len(free), len(params), lambda group: _iterate(problem, parent, free[group], included[group], None)
    )
