"""The array type that every layer passes around, and the few operations on it that several share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EPSILON = float(np.finfo(float).eps)

# Overflow and 0/0 are handled where they arise, so NumPy's own warnings would only be noise.
quietly = np.errstate(all="ignore")


def total(values: Array, weights: Array | None) -> Any:
    """The weighted sum along the last axis."""
    return np.add.reduce(values, -1) if weights is None else np.vecdot(values, weights)


def weighted(values: Array, weights: Array | None) -> Array:
    """Each value times its weight."""
    return values if weights is None else values * weights


def fractional(values: Any, rounded: bool = False) -> Array:
    """Which values are no whole numbers. Products of `rounded` shares or rates and their sizes get R's 0.001."""
    tolerance = (1e-3 if rounded else 1e-6) * np.abs(values).clip(1e-7, 1)
    return np.asarray(np.abs(values - np.rint(values)) > tolerance)


def uneven(count: int) -> Array:
    """Numbers between 0 and 1 that follow no period, without being random: steps of the golden ratio."""
    return np.arange(count) * 0.6180339887 % 1


def quantiles(values: Array, shares: Any, counts: Array | None = None) -> Array:
    """R's default quantiles of the values, each repeated as often as its count says."""
    if counts is None:  # NumPy sorts faster than it selects
        ordered, size, ends = np.sort(values), len(values), None
    else:
        order = np.argsort(values)
        ordered, ends = values[order], np.cumsum(counts[order])
        size = ends[-1]
    position = np.asarray(shares) * max(size - 1, 0)
    below = np.floor(position).astype(np.intp)
    places = (rank if ends is None else ends.searchsorted(rank, "right") for rank in (below, below + 1))
    low, high = (1.0 * ordered.take(place, mode="clip") for place in places)
    return np.asarray(low + (position - below) * (high - low), dtype=float)


def equal_groups(values: Array, weights: Array, count: int, few: int = 0) -> Array:
    """Each row's group, of up to `count` with about equal weight. Up to `few` distinct values each get their own."""
    distinct, member = np.unique(values, return_inverse=True)
    if len(distinct) <= few:
        return member
    sizes = np.bincount(member, weights)
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    groups = np.minimum((middles * count + 1e-9).astype(np.intp), count - 1)
    return np.asarray(np.unique(groups, return_inverse=True)[1][member])


def condensed(values: Array, counts: Array | None, most: int = 4096) -> tuple[Array, Array]:
    """Values and counts with the same quantiles: exactly if few values are distinct, else to 1/`most`."""
    distinct, position = np.unique(values, return_inverse=True)
    tally = np.bincount(position, counts, len(distinct)).astype(float)
    if len(distinct) <= most:
        return distinct, tally
    ends = np.cumsum(tally)
    # The extremes stay on their own, so that ranges are exact.
    cuts = np.searchsorted(ends, np.linspace(0, ends[-1], most)[1:-1])
    starts = np.unique(np.r_[0, 1, cuts, len(distinct) - 1])
    merged = np.add.reduceat(tally, starts)
    middles = np.searchsorted(ends, np.cumsum(merged) - merged / 2).clip(max=len(distinct) - 1)
    return distinct[middles], merged


def upper_root(columns: Array) -> Array:
    """The R of a QR factorisation."""
    return np.asarray(np.linalg.qr(columns, mode="r"))


def lower_root(rows: Array) -> Array:
    """The lower-triangular L with LLᵀ = rows · rowsᵀ, without forming that product."""
    return upper_root(rows.T).T
