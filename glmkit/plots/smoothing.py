"""Means within bins, and the local linear regression through them that draws a trend."""

import numpy as np

from glmkit.arrays import Array, weighted


def bin_means(x: Array, y: Array, edges: Array, counts: Array | None = None) -> tuple[Array, Array, Array]:
    """The size, the mean of x and the mean of y in each bin of x that holds any rows."""
    # A value that is itself an edge, and may be heavily tied, closes its bin.
    member = np.searchsorted(edges, x)
    size = np.bincount(member, counts)
    x, y = (np.bincount(member, weighted(values, counts))[size > 0] / size[size > 0] for values in (x, y))
    return size[size > 0], x, y


def local_linear(x: Array, y: Array, size: Array, span: float, fewest: int = 0) -> Array:
    """The fitted values of a local linear regression with tricube weights, through the means of bins.

    Each window reaches over the share `span` of the rows, and to at least `fewest` other bins.
    """
    gaps, each = x - x[:, None], np.arange(len(x))
    nearest = np.argsort(np.abs(gaps), axis=1)
    furthest = np.maximum((np.cumsum(size[nearest], axis=1) < span * size.sum()).sum(1), fewest)
    reach = np.abs(gaps[each, nearest[each, furthest]])
    gaps = (gaps / np.where(reach > 0, reach, 1e-300)[:, None]).clip(-1, 1)
    weights = size * (1 - np.abs(gaps) ** 3) ** 3
    weights /= weights.sum(1, keepdims=True)
    centre = np.vecdot(weights, gaps)
    gaps -= centre[:, None]
    slope = (weights * gaps) @ y / np.maximum(np.vecdot(weights, gaps**2), 1e-12)
    return np.asarray(weights @ y - slope * centre)
