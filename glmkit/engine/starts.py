"""Where a climb begins: at the constant mean, or at the fit to a sample of the rows."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.newton import approach, improves
from glmkit.engine.problem import Point, Problem
from glmkit.engine.rank import Inverse, invert
from glmkit.engine.rows import Block, Rows


def cold_start(problem: Problem, held: Array) -> Array:
    """Valid parameters near the constant-mean fit, if any can be found, with `held` where they are not free."""
    likelihood, source = problem.likelihood, problem.source
    theta = np.where(problem.free, likelihood.rough_start(source), held)
    centred = source.layout.intercept and problem.free[0] and not held[~problem.free].any()
    if (centred and not likelihood.edges) or (centre := likelihood.centre(source)) is None:
        return theta
    if not centred:
        theta = _towards(problem, theta, centre, centre)
    for share in (0.5, 1e-2, 1e-4, 1e-6) if likelihood.edges else ():
        # Aim for an interval that leaves this share of the centre's distance to each edge.
        aims = {inward: edge + share * (centre - edge) for edge, inward in likelihood.edges}
        for _ in range(12):
            if clearance(problem, theta) > 0:
                return theta
            theta = _towards(problem, theta, aims.get(1, -math.inf), aims.get(-1, math.inf))
    return theta


def rough_maximum(problem: Problem, held: Array, enough: float = 1e-2) -> Array:
    """Parameters near the maximum of a likelihood with one peak, as a start for a harder one."""
    point = problem.evaluate(cold_start(problem, held))
    return approach(problem, point, enough * problem.unit(point.deviance), 30)[0].theta


def clearance(problem: Problem, theta: Array) -> float:
    """How near any row's linear predictor comes to an edge; below 0 if one is beyond it."""
    likelihood, beta = problem.likelihood, theta[: len(theta) - problem.likelihood.extras]
    return float(problem.reduce(lambda block: likelihood.clearance(block.predictor(beta)), min))


def _towards(problem: Problem, theta: Array, low: float, high: float) -> Array:
    """One least-squares step that pulls the linear predictor into an interval."""
    beta = theta[: len(theta) - problem.likelihood.extras]

    def sums(block: Block) -> tuple[Array, Array]:
        eta = block.predictor(beta)
        outside = (eta <= low) | (eta >= high)
        return block.x.transposed(eta.clip(low, high) - eta), block.x.gram(np.where(outside, 1.0, 1e-4))

    pull, gram = problem.reduce(sums)
    return np.asarray(np.r_[beta + invert(gram, problem.free[: len(beta)]).solve(pull), theta[len(beta) :]])


@dataclass(frozen=True)
class Preview:
    """What a sample foretells: whether the rank is `doubtful`, or that more rows are `needed`, or else a fit.

    `inverse` and `null_deviance` are scaled to all the rows. `sample` is kept only in memory.
    """

    doubtful: bool = False
    needed: int = 0
    theta: Array | None = None
    inverse: Inverse | None = None
    null_deviance: float = math.inf
    sample: Problem | None = None
    rows: int = 0


def preview(problem: Problem, held: Array, analysed: bool) -> Preview:
    """The fit to enough rows to foretell that of all, unless that would be most of them."""
    source, count = problem.source, int(problem.free.sum())
    likelihood, free, shear, weight, local = (
        problem.likelihood,
        problem.free,
        problem.shear,
        source.totals[1],
        source.in_memory,
    )

    def examine(rows: Rows, may_ask: bool) -> Preview:
        sample = Problem(rows, likelihood, free, shear)
        if may_ask and (needed := int(40 * count * likelihood.scarcity(rows))) > 1.5 * rows.size:
            return Preview(needed=needed)
        first = sample.evaluate(cold_start(sample, held))
        assert first.information is not None
        if not analysed and invert(first.information, free).doubtful:
            return Preview(doubtful=True)
        if not first.valid or (fit := _rough_fit(sample, first)) is None:
            return Preview()
        share = rows.totals[1] / weight
        inverse = replace(fit[1], root=fit[1].root * math.sqrt(share))
        return Preview(
            False, 0, fit[0], inverse, first.deviance / share, sample if local else None, rows.size
        )

    wanted = max(source.size // 32, 60 * count, 4000)
    found = Preview(needed=wanted if wanted <= source.size / 3 else 30 * count)
    for may_ask in (True, False):
        if 0 < found.needed <= source.size / 3:
            found = source.on_sample(found.needed, functools.partial(examine, may_ask=may_ask)) or Preview()
    return found


def _rough_fit(sample: Problem, point: Point) -> tuple[Array, Inverse] | None:
    """A rough fit of the sample from `point`. A ridge on factors tames levels that it has barely seen."""
    likelihood, layout = sample.likelihood, sample.source.layout
    assert point.information is not None
    ridge = np.zeros(len(point.theta))
    if layout.intercept:
        per_row = point.information.diagonal()[0] / sample.source.size
        plain = likelihood.fixed_dispersion and not likelihood.edges
        strength = max(2 * per_row, sample.unit(1.0) if plain else 0)
        ridge[: len(ridge) - likelihood.extras] = (
            np.tile(layout.factor_columns, likelihood.predictors) * strength
        )

    def ridged(point: Point) -> Point:
        assert point.information is not None
        pull = ridge * point.theta
        return Point(
            point.theta,
            point.deviance + float(pull @ point.theta),
            point.score - pull,
            point.information + np.diag(ridge),
        )

    point = ridged(point)
    for _ in range(12):
        assert point.information is not None
        inverse = invert(point.information, sample.free)
        step, unit = inverse.solve(point.score), sample.unit(point.deviance)
        gain = float(step @ point.score)
        # Sampling error moves the deviance by about one unit for each parameter; more care is wasted.
        if gain < 0.5 * unit * sample.free.sum() or (likelihood.steady and likelihood.canonical):
            return point.theta + step, inverse
        for _ in range(8):
            trial = ridged(sample.evaluate(point.theta + step))
            if improves(point, gain, unit, trial, step):
                break
            step = step / 2
        else:
            return None
        point = trial
    return None
