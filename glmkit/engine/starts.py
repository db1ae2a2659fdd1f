"""Where Newton's method begins: at the constant mean, or at the fit to a sample of the rows."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array
from glmkit.bordered import with_ridge
from glmkit.engine.newton import improves, newton_until
from glmkit.engine.problem import Point, Problem
from glmkit.engine.rank import Inverse, invert
from glmkit.engine.rows import Block, Rows
from glmkit.formula.blocks import QuadraticForm

# A row is far out if its leverage is this many times the mean.
_FAR_LEVERAGE = 20


def default_start(problem: Problem, held: Array) -> Array:
    """Valid parameters near the constant-mean fit, if any can be found, with `held` where they are not free."""
    likelihood, source = problem.likelihood, problem.source
    params = np.where(problem.free, likelihood.null_start(source), held)
    centred = source.layout.intercept and problem.free[0] and not held[~problem.free].any()
    if (centred and not likelihood.edges) or (centre := likelihood.centre(source)) is None:
        return params
    if not centred:
        params = _towards(problem, params, centre, centre)
    for share in (0.5, 1e-2, 1e-4, 1e-6) if likelihood.edges else ():
        # Aim for an interval that leaves this share of the centre's distance to each edge.
        aims = {inward: edge + share * (centre - edge) for edge, inward in likelihood.edges}
        for _ in range(12):
            if clearance(problem, params) > 0:
                return params
            params = _towards(problem, params, aims.get(1, -math.inf), aims.get(-1, math.inf))
    return params


def rough_maximum(problem: Problem, held: Array, enough: float = 1e-2) -> Array:
    """Parameters near the maximum of a likelihood with one peak, as a start for a harder one."""
    point = problem.evaluate(default_start(problem, held))
    return newton_until(problem, point, enough * problem.unit(point.deviance), 30)[0].params


def clearance(problem: Problem, params: Array) -> float:
    """How near any row's linear predictor comes to an edge; below 0 if one is beyond it."""
    likelihood, beta = problem.likelihood, params[: len(params) - problem.likelihood.extras]
    return float(problem.reduce(lambda block: likelihood.clearance(block.predictor(beta)), min))


def _towards(problem: Problem, params: Array, low: float, high: float) -> Array:
    """One least-squares step that pulls the linear predictor into an interval."""
    beta = params[: len(params) - problem.likelihood.extras]

    def sums(block: Block) -> tuple[Array, Array]:
        eta = block.predictor(beta)
        outside = (eta <= low) | (eta >= high)
        return block.x.transposed(eta.clip(low, high) - eta), block.x.gram(np.where(outside, 1.0, 1e-4))

    gradient, gram = problem.reduce(sums)
    return np.asarray(
        np.r_[beta + invert(gram, problem.free[: len(beta)]).solve(gradient), params[len(beta) :]]
    )


@dataclass(frozen=True)
class Pilot:
    """What a subsample shows: whether the rank is `doubtful`, or that more rows are `needed`, or else a fit.

    `inverse` and `null_deviance` are scaled to all the rows. `sample` is kept only in memory.
    """

    doubtful: bool = False
    needed: int = 0
    params: Array | None = None
    inverse: Inverse | None = None
    null_deviance: float = math.inf
    sample: Problem | None = None
    rows: int = 0


def pilot_fit(problem: Problem, held: Array, analysed: bool) -> Pilot:
    """The fit to a subsample, for starting values and a rough information, unless it needs most of the rows."""
    source, count = problem.source, int(problem.free.sum())
    likelihood, free, basis_change = problem.likelihood, problem.free, problem.basis_change
    weight, local = source.totals[1], source.in_memory

    def examine(rows: Rows, may_ask: bool) -> Pilot:
        sample = Problem(rows, likelihood, free, basis_change)
        if may_ask and (needed := int(40 * count * likelihood.imbalance(rows))) > 1.5 * rows.size:
            return Pilot(needed=needed)
        first = sample.evaluate(default_start(sample, held))
        assert first.information is not None
        if not analysed and invert(first.information, free).doubtful:
            return Pilot(doubtful=True)
        if not first.valid or (fit := _rough_fit(sample, first)) is None:
            return Pilot()
        share = rows.totals[1] / weight
        inverse = replace(fit[1], factor=fit[1].factor * math.sqrt(share))
        return Pilot(False, 0, fit[0], inverse, first.deviance / share, sample if local else None, rows.size)

    wanted = max(source.size // 32, 60 * count, 4000)
    found = Pilot(needed=wanted if wanted <= source.size / 3 else 30 * count)
    for may_ask in (True, False):
        if 0 < found.needed <= source.size / 3:
            found = source.on_sample(found.needed, functools.partial(examine, may_ask=may_ask)) or Pilot()
    return found


def _rough_fit(sample: Problem, point: Point) -> tuple[Array, Inverse] | None:
    """A rough fit of the sample from `point`. A ridge on factors tames levels that it has barely seen."""
    likelihood, layout = sample.likelihood, sample.source.layout
    assert point.information is not None
    ridge = np.zeros(len(point.params))
    if layout.intercept:
        per_row = point.information.diagonal()[0] / sample.source.size
        plain = likelihood.fixed_dispersion and not likelihood.edges
        strength = max(2 * per_row, sample.unit(1.0) if plain else 0)
        ridge[: len(ridge) - likelihood.extras] = (
            np.tile(layout.factor_columns, likelihood.predictors) * strength
        )

    def ridged(point: Point) -> Point:
        assert point.information is not None
        gradient = ridge * point.params
        deviance, score = point.deviance + float(gradient @ point.params), point.score - gradient
        return Point(point.params, deviance, score, with_ridge(point.information, ridge))

    point = ridged(point)
    for _ in range(12):
        assert point.information is not None
        inverse = invert(point.information, sample.free)
        step, unit = inverse.solve(point.score), sample.unit(point.deviance)
        decrement = float(step @ point.score)
        # Sampling error moves the deviance by about one unit for each parameter; more care is wasted.
        if decrement < 0.5 * unit * sample.free.sum() or (
            likelihood.constant_information and likelihood.canonical
        ):
            return point.params + step, inverse
        for _ in range(8):
            trial = ridged(sample.evaluate(point.params + step))
            if improves(point, decrement, unit, trial, step):
                break
            step = step / 2
        else:
            return None
        point = trial
    return None


def without_high_leverage_rows(problem: Problem, held: Array) -> list[Array]:
    """The fit to a sample from which far-out rows are left out, unless that is simply all the rows.

    Such a row can pin every other start to a peak at which its own column has no effect.
    """
    likelihood, free, basis_change = problem.likelihood, problem.free, problem.basis_change
    size = problem.source.size
    columns = likelihood.columns(free) & ~problem.source.layout.factor_columns

    def leverages(rows: Rows) -> Array:
        gram = rows.reduce(lambda block: block.x.gram(np.ones(len(block.outcome.y))))
        form = QuadraticForm(invert(gram, columns).root)
        return rows.per_row(lambda block: form.through_root(block.x))

    def fit(rows: Rows) -> list[Array]:
        for _ in range(3):  # the farthest rows hide the next
            far = leverages(rows) > min(0.5, _FAR_LEVERAGE * columns.sum() / rows.size)
            if not 0 < far.mean() <= 0.2:
                break
            rows = rows.take(np.flatnonzero(~far))
        inner = Problem(rows, likelihood, free, basis_change)
        return [rough_maximum(inner, held)] if rows.size < size else []

    return problem.source.on_sample(max(4000, 40 * len(free)), fit) or []


def alternative_starts(problem: Problem, held: Array) -> list[Array]:
    """Starts that may lead to other peaks than the null model does."""
    return [*problem.likelihood.other_starts(problem, held), *without_high_leverage_rows(problem, held)]
