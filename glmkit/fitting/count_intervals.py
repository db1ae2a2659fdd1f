"""Prediction intervals for counts: quantiles of their distribution, averaged over the parameters' errors."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from glmkit.arrays import Array, quietly
from glmkit.engine.rows import Block, Outcome
from glmkit.errors import NotAvailableError
from glmkit.fitting.distribution import LARGEST_COUNT, Distribution, predictors, weighs_counts
from glmkit.fitting.predict import NewRows, means
from glmkit.fitting.record import Record

_VERB = "A prediction interval"
# Standard normal points as (points, dimensions), and their weights.
Rule = tuple[Array, Array]


def _gauss_rule(dimensions: int, each: int) -> Rule:
    nodes, weights = np.polynomial.hermite_e.hermegauss(each)
    places = np.array(list(itertools.product(range(each), repeat=dimensions)))
    return nodes[places], (weights / weights.sum())[places].prod(1)


def _even_rule(dimensions: int, count: int) -> Rule:
    """Symmetric points of equal weight, with evenly spaced quantiles on every axis, and no correlation."""
    steps = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31])[: dimensions - 1]
    half = np.arange(count // 2) + 0.5
    ranks = np.argsort(np.argsort(np.outer(half, steps) % 1, axis=0), axis=0) + 0.5
    points = scipy.special.ndtri(np.column_stack([half / count, ranks / len(half)]))
    points = np.vstack([points, -points])
    root = np.linalg.cholesky(points.T @ points / len(points))
    return np.linalg.solve(root, points.T).T, np.full(len(points), 1 / len(points))


@quietly
def _loadings(record: Record, new: NewRows) -> tuple[Array, Array]:
    """How independent normal errors move the predictors, as (errors, predictors, rows), and the extras."""
    split, root = record.likelihood.split, record.covariance.root * record.finite[:, None]
    extras, count = split(root.T)[1], record.likelihood.predictors
    # In this basis only the first few errors move the extras.
    root = root @ np.linalg.qr(extras, mode="complete")[0] if extras.size else root
    (slopes, extras), shared = split(root.T), min(extras.shape)

    def on_block(block: Block) -> Array:
        found = np.zeros((shared + count, count, len(block.outcome.y)))
        for place, slope in enumerate(slopes):
            moved = block.x.times(slope)
            if place < shared:
                found[place] = moved
            else:
                found[shared:] += moved * moved[:, None]
        return found

    loadings = new.rows.per_row(on_block)
    own = loadings[shared:]  # the covariance that the other errors give, and then its root
    if groups := record.groups:
        if new.rows.outcome.effects is not None:
            if record.recipe.robust:
                raise NotAvailableError("The effects of groups have no sandwich errors. Leave out interval.")
            gradients, variance = groups.uncertainty(new.frame, new.rows)
            own[0, 0] = record.covariance.errors(gradients) ** 2 + variance
        own[0, 0] += groups.unknown_variance(new.frame, new.rows)
    for place in range(count):
        column = own[place] - (own[:place] * own[:place, place, None]).sum(0)
        column[:place] = 0
        own[place] = np.where(column[place] <= 0, 0, column / np.sqrt(column[place]))
    # The predictors' own errors come first, since the first axis of a rule is the most even.
    return loadings[::-1], np.vstack([extras[:shared], np.zeros((count, extras.shape[1]))])[::-1]


@dataclass(frozen=True, eq=False)
class _Predictive:
    own: Distribution
    eta: Array
    loadings: Array
    extra_loadings: Array

    def _moved(self, point: Array) -> Distribution:
        if not (shift := point @ self.extra_loadings).any():
            return self.own
        record = copy.copy(self.own.record)  # it keeps the numbers that a loaded model cannot compute again
        params = record.solution.params + np.pad(shift, (len(record.solution.params) - len(shift), 0))
        vars(record)["solution"] = replace(record.solution, params=params)
        return replace(self.own, record=record)

    def at_most(self, rule: Rule, counts: Array, rows: Array) -> Array:
        """P(Y ≤ count) on some rows."""
        eta, loadings, total = self.eta[:, rows], self.loadings[..., rows], np.zeros(len(rows))
        record = self.own.record
        low, high = sorted(record.family.edges) if record.model.mean_is_linked else (-np.inf, np.inf)
        for point, weight in zip(*rule, strict=True):
            moved = eta + np.tensordot(point, loadings, 1)
            moved[0] = moved[0].clip(low + 0.0, high)
            total += weight * self._moved(point).bounds(moved, Outcome(counts))[1]
        return total

    def sway(self, counts: Array, rows: Array) -> Array:
        """The parameters' standard error as a share of the count's own spread, judged at these counts."""
        squares = np.zeros(len(rows))
        for axis in np.eye(len(self.loadings)):
            ends = [self.at_most((sign * axis[None], np.ones(1)), counts, rows) for sign in (-1, 1)]
            probits = scipy.special.ndtri(np.clip(ends, 1e-12, 1 - 1e-12))
            squares += ((probits[1] - probits[0]) / 2) ** 2
        return np.sqrt(squares)


def _quantile(at_most: Callable[[Array, Array], Array], share: float, start: Array, rows: Array) -> Array:
    """The least count with this share at or below it, by doubling steps from a guess and then bisection."""
    low, high = np.full(len(rows), -1.0), np.full(len(rows), np.inf)
    trial, step, active = start.copy(), 1 + np.floor(np.sqrt(start) / 4), np.arange(len(rows))
    while len(active):
        counts = trial[active]
        chances = at_most(counts, rows[active])
        enough = chances >= share
        high[active[enough]], low[active[~enough]] = counts[enough], counts[~enough]
        high[active[np.isnan(chances) | (~enough & (counts >= LARGEST_COUNT))]] = np.nan
        active = active[high[active] - low[active] > 1]
        below, above = low[active], high[active]
        middle = np.maximum(np.floor((below + above) / 2), above - step[active])
        trial[active] = np.where(np.isinf(above), np.minimum(below + step[active], LARGEST_COUNT), middle)
        step[active] *= 2
    return high


@quietly
def count_interval(record: Record, new: NewRows, level: float) -> tuple[Array, Array]:
    """Whole bounds for each of `new.rows`, outside each of which lies at most (1 − level) / 2 of its counts.

    They are NaN where a row has no positive mean.
    """
    own = Distribution.of(record, _VERB)
    if own.rates or not record.family.counts:
        raise NotAvailableError(
            f"{_VERB} of this kind is for whole counts, and {record.response.name} is none. "
            "For a rate, model the count with offset(log(exposure))."
        )
    if record.training is None and weighs_counts(record):
        raise NotAvailableError(
            f"{_VERB} needs whole counts, and without its rows a weighted fit may be one of rates. "
            "Use freq_weights= for numbers of cases, and offset(log(exposure)) for exposures."
        )
    eta, bounds = predictors(record, new.rows), np.full((2, new.rows.size), np.nan)
    own.bounds(eta[:, :1], Outcome(np.ones(eta[0, :1].shape)))  # a family without any is refused here
    predictive, mean = _Predictive(own, eta, *_loadings(record, new)), means(record, eta)[0]
    usable = np.flatnonzero(own.in_range(eta) & (mean > 0) & np.isfinite(predictive.loadings).all((0, 1)))
    dimensions = len(predictive.loadings)
    each = {1: 12, 2: 5, 3: 3}.get(dimensions, 2)
    centre = partial(predictive.at_most, (np.zeros((1, dimensions)), np.ones(1)))
    # Where the parameters' error is the larger, the average is over steep steps, and needs many even points.
    count = 2 * int(np.clip(6 / (1 - level), 128, 2048)) * min(dimensions, 2)
    rules = _gauss_rule(dimensions, each), _even_rule(dimensions, count)
    for found, share in zip(bounds, ((1 - level) / 2, (1 + level) / 2), strict=True):
        plain = _quantile(centre, share, np.floor(mean[usable]), usable)
        rows, plain = usable[np.isfinite(plain)], plain[np.isfinite(plain)]
        smooth = predictive.sway(plain, rows) < each / 15
        for rule, chosen in zip(rules, (smooth, ~smooth), strict=True):
            found[rows[chosen]] = _quantile(
                partial(predictive.at_most, rule), share, plain[chosen], rows[chosen]
            )
    return bounds[0], bounds[1]
