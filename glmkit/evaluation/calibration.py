"""The regression of what happened on what was predicted, for a stack of models or of folds at once.

Risks and proportions get a logistic regression on the log odds, counts and amounts a Poisson regression on
the log rate, and other numbers least squares. The model's own link and variance play no part, so that
the lines of different models compare.
"""

from typing import TYPE_CHECKING

import numpy as np

from glmkit.arrays import Array, quietly, weighted
from glmkit.errors import NotAvailableError

if TYPE_CHECKING:
    from glmkit.evaluation.scores import Target

# A few models at a time stay in the processor's cache.
_CHUNK_CELLS = 32_000
# Newton's method squares its error, so the result of a step this small is good to about 1e-10.
_LAST_STEP = 1e-5
# Predictions this close differ only by rounding.
_TIE = 1e-11


def _means(eta: Array, logistic: bool) -> Array:
    """Overwrites `eta`. This is several times quicker than `expit`."""
    if not logistic:
        return np.asarray(np.exp(eta, out=eta))
    np.exp(np.negative(eta, out=eta), out=eta)
    eta += 1
    return np.asarray(np.reciprocal(eta, out=eta))


def _loss(line: Array, x: Array, y: Array, weights: Array, logistic: bool) -> Array:
    eta = line[0, :, None] + line[1, :, None] * x
    return np.asarray(np.vecdot((np.logaddexp(0, eta) if logistic else np.exp(eta)) - y * eta, weights))


def _newton(
    line: Array, x: Array, y: Array, weights: Array, logistic: bool, sloped: bool, careful: bool
) -> Array:
    """From starting lines (2, models) to the best ones, or NaN. Unless `sloped`, the slopes are held."""
    moments = weights * x
    observed, observed_x, reach = np.vecdot(weights, y), np.vecdot(moments, y), np.abs(x).max(1)
    squares, eta = moments * x if sloped else moments, np.empty(x.shape)
    for _ in range(100 if careful else 8):
        np.multiply(x, line[1, :, None], out=eta)
        eta += line[0, :, None]
        mean = _means(eta, logistic)
        variance = mean - mean * mean if logistic else mean
        score, information = observed - np.vecdot(weights, mean), np.vecdot(weights, variance)
        step = np.array([score / information, np.zeros(len(x))])
        if sloped:
            centre = np.vecdot(moments, variance) / information
            spread = np.vecdot(squares, variance) - centre**2 * information
            step[1] = (observed_x - np.vecdot(moments, mean) - centre * score) / spread
            step[0] -= centre * step[1]
        moved = np.abs(step[0]) + np.abs(step[1]) * reach
        if careful:
            step /= np.maximum(moved / (10 + np.abs(line[1]) * reach), 1)
            before = _loss(line, x, y, weights, logistic)
            for _ in range(40):  # a step that moves no row by more than 1 cannot overshoot
                worse = (moved > 1) & ~(_loss(line + step, x, y, weights, logistic) <= before)
                if not worse.any():
                    break
                step[:, worse] /= 2
        line = line + step
        if not (moved > _LAST_STEP).any():
            break
    return np.where(moved <= _LAST_STEP, line, np.nan)


def _solve(
    valid: Array, start: Array, x: Array, y: Array, weights: Array, logistic: bool, sloped: bool
) -> Array:
    """Plain steps from `start`; and, where they fail, halved steps from a flat line."""
    lines = np.full(start.shape, np.nan)
    for careful in (False, True):
        if not (todo := valid & np.isnan(lines[0])).any():
            break
        own = (x, y, weights) if todo.all() else (x[todo], y[todo], weights[todo])
        line = start[:, todo]
        if careful and sloped:
            mean = np.vecdot(own[1], own[2]) / own[2].sum(1)
            line = np.array([np.log(mean / (1 - mean) if logistic else mean), 0 * mean])
        lines[:, todo] = _newton(line, own[0], own[1], own[2], logistic, sloped, careful)
    return lines


def _ends(x: Array, chosen: Array) -> tuple[Array, Array]:
    # Dividing 0 by False marks the other rows NaN, without the branch that makes np.where slow.
    marked = x + 0.0 / chosen
    return np.fmin.reduce(marked, 1), np.fmax.reduce(marked, 1)


def _least_squares(y: Array, x: Array, weights: Array) -> tuple[Array, Array]:
    size = weights.sum(1)
    x = np.where(weights > 0, x, 0)
    mean_x, mean_y = np.vecdot(x, weights) / size, np.vecdot(y, weights) / size
    centred = x - mean_x[:, None]
    moments = weights * centred
    spread = np.vecdot(moments, centred)
    slope = np.vecdot(moments, y - mean_y[:, None]) / spread
    return mean_y - mean_x, np.where(spread > size * (_TIE * mean_x) ** 2, slope, np.nan)


def _lines(scale: str, y: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """All three arrays are (models, rows), and any exposure is already in the weights."""
    if scale == "identity":
        return _least_squares(y, values, weights)
    logistic, valid = scale == "logit", np.ones(len(values), dtype=bool)
    x = np.log(values / (1 - values) if logistic else values)
    if not (finite := np.isfinite(x)).all():
        # A certainty that came true fits every rising line, and one that did not fits none.
        valid = (finite | (values == y) | (weights == 0)).all(1)
        x, weights = np.where(finite, x, 0), weights * finite
    used, size, observed = weights > 0, weights.sum(1), np.vecdot(weights, y)
    (low, high), (other_low, other_high) = (
        _ends(x, used & (y > 0)),
        _ends(x, used & (y < 1) if logistic else used),
    )
    valid &= ~np.isnan(low + other_low)
    overlap = (other_high > low + _TIE) & (high > other_low + _TIE)
    if logistic:
        start = np.array([np.zeros(len(x)), np.ones(len(x))])
        intercept = _solve(valid, start, x, y, weights, True, False)[0]
    else:
        intercept = np.where(valid, np.log(observed / np.vecdot(weights, np.where(used, values, 0))), np.nan)
    centre = np.vecdot(weights, x) / size
    x -= centre[:, None]
    start = np.array([intercept + centre, np.ones(len(x))])
    return intercept, _solve(valid & overlap, start, x, y, weights, logistic, True)[1]


def _stacked(scale: str, y: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    y, weights = (np.broadcast_to(np.asarray(own, dtype=float), values.shape) for own in (y, weights))
    found, step = np.empty((2, len(values))), max(_CHUNK_CELLS // values.shape[1], 1)
    for start in range(0, len(values), step):
        some = slice(start, start + step)
        found[:, some] = _lines(scale, y[some], values[some], weights[some])
    return found[0], found[1]


def on_rates(target: "Target", values: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The response and its predictions per unit of exposure, and weights that take the exposure in."""
    y, exposure = target.outcome.y, target.exposure
    if exposure is None:
        return y, values, np.ones(len(y)) if weights is None else weights
    return y / exposure, values / exposure, weighted(exposure, weights)


@quietly
def calibration_line(target: "Target", values: Array, weights: Array | None) -> tuple[Array, Array]:
    """Each model's calibration intercept (at a slope of 1) and its slope, from means as (models, rows).

    `weights` are (rows,) or (models, rows), and take the place of the target's: None weighs all rows alike.
    A number is NaN where it has no finite estimate, and within matched sets, whose totals are given.
    """
    if target.classes > 2:
        raise NotAvailableError(
            f"A calibration line needs two classes, and {target.response.name} has {target.classes}."
        )
    if target.sets is not None:
        return np.full(len(values), np.nan), np.full(len(values), np.nan)
    return _stacked(target.scale, *on_rates(target, values, weights))


@quietly
def fold_lines(target: "Target", values: Array, folds: Array) -> tuple[Array, Array]:
    """The intercept and the slope in each fold (numbered 0, 1, …), from a mean for each row."""
    sizes = np.bincount(folds)
    if len(sizes) == 1:
        return calibration_line(target, values[None], target.outcome.weights)
    found = np.full((2, len(sizes)), np.nan)
    if target.sets is not None:
        return found[0], found[1]
    y, values, weights = on_rates(target, values, target.outcome.weights)
    order = np.argsort(folds.astype(np.min_scalar_type(len(sizes))), kind="stable")
    starts, bands = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
    # Folds of like size are stacked, and padded with rows of no weight.
    for band in np.unique(bands[sizes > 0]):
        own = np.flatnonzero(bands == band)
        places, last = np.arange(sizes[own].max()), sizes[own, None] - 1
        rows = order[starts[own, None] + np.minimum(places, last)]
        found[:, own] = _stacked(target.scale, y[rows], values[rows], weights[rows] * (places <= last))
    return found[0], found[1]
