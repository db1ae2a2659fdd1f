"""The slope of a formula's expression in one column, row by row, whatever functions it calls."""

import numpy as np

from glmkit.arrays import Array
from glmkit.formula.syntax import Node
from glmkit.formula.values import as_number
from glmkit.inference.effects.columns import Columns

_STEP = 1e-5
# One-sided slopes that agree this closely leave an error of about its square in their mean.
_AGREEMENT = 1e-4
_ROUNDS = 8


def _one_sided(columns: Columns, node: Node, name: str, step: Array) -> Array:
    """Backward and forward differences, as (2, columns, rows), over the steps that rounding leaves."""
    x, here = as_number(columns.values[name]), columns.numbers(node)
    return np.array([(columns.shifted(name, h).numbers(node) - here) / ((x + h) - x) for h in (-step, step)])


def _agree(one: Array, other: Array, typical: float) -> Array:
    gap = np.abs(one - other).max(-2)
    return np.asarray(np.isfinite(gap) & (gap <= _AGREEMENT * (np.abs(one).max(-2) + typical)))


def slope(columns: Columns, node: Node, name: str, spread: float) -> Array:
    """The derivative, as (columns, rows), or NaN where it is infinite.

    Each row's step shrinks until its two sides agree, which keeps the digits beside a pole or the
    edge of a domain. At a corner the two sides are averaged, and at a jump the smooth side serves.
    """
    if node.kind == "name":
        return np.ones((1, columns.size))
    x = as_number(columns.values[name])
    step = np.maximum(_STEP * spread, _STEP**2 * np.abs(x))
    sides = _one_sided(columns, node, name, step)
    sides[..., ~np.isfinite(x)] = 0  # a gap that the formula fills stays a gap
    result = sides.mean(0)
    sizes = np.abs(result[:, :: columns.size // 1000 + 1]).max(0)
    typical = float(np.median(np.nan_to_num(sizes, posinf=0)))
    rows = np.flatnonzero(~_agree(sides[0], sides[1], typical))
    earlier, step = sides[..., rows], step[rows]
    for _ in range(_ROUNDS):
        if not len(rows):
            break
        # A column that spans many powers of ten needs a step in proportion to each value.
        step = np.where(np.abs(x[rows]) > 0, np.minimum(step, np.abs(x[rows])), step) / 100
        sides = _one_sided(columns.take(rows), node, name, step)
        steady = _agree(sides, earlier, typical) | _agree(sides[0], sides[1], typical)
        result[:, rows] = np.where(steady[:, None], sides, 0).sum(0) / steady.sum(0)
        unsettled = ~steady.any(0)
        rows, earlier, step = rows[unsettled], sides[..., unsettled], step[unsettled]
    return np.asarray(result)
