"""Special functions that several distributions need, quicker or more exact than SciPy's general ones."""

import numpy as np
import scipy

from glmkit.arrays import Array


def trigamma(x: Array) -> Array:
    """By recurrence and the asymptotic series, to 12 digits. SciPy's Hurwitz zeta takes ten times as long."""
    if np.size(x) < 200:
        return np.asarray(scipy.special.zeta(2, x))
    inverse = 1 / (x + 8)
    square = inverse * inverse
    series = 1 / 6 - square * (1 / 30 - square * (1 / 42 - square * (1 / 30 - square * 5 / 66)))
    result = inverse + square * (0.5 + inverse * series)
    for shift in range(8):
        result += 1 / (x + shift) ** 2
    return np.asarray(result)


def rising_factorial(y: Array, theta: Array) -> tuple[Array, Array, Array]:
    """log(Γ(θ + y) / (Γ(θ) θ^y)) and its two derivatives in log θ. For a large θ, by Stirling's series."""
    special, top = scipy.special, theta + y
    value = special.gammaln(top) - special.gammaln(theta) - y * np.log(theta)
    first, second = special.digamma(top) - special.digamma(theta), trigamma(top) - trigamma(theta)
    if np.any(large := theta > 1e3):
        growth = np.log1p(y / theta)
        series = (
            (top - 0.5) * growth - y - y / (12 * theta * top),
            growth + y / (2 * theta * top) + (theta**-2 - top**-2) / 12,
            -y / (theta * top) + (top**-2 - theta**-2) / 2 + (top**-3 - theta**-3) / 6,
        )
        value, first, second = np.where(large, series, (value, first, second))
    return value, theta * first - y, theta * first + theta**2 * second


def series_nodes(peak: Array, spread: Array) -> tuple[Array, Array]:
    """Whole numbers from 1, as (nodes, ...), and their spacing, over which to sum a bell-shaped series.

    Terms that are less than a standard deviation apart give the sum of them all, to eight digits or more.
    """
    spacing = np.maximum(np.floor(np.minimum(0.9 * spread, peak / 20)), 1)
    reach = int(min(np.nanmax((7.5 * spread + 4) / spacing, initial=1), 60))
    first = np.maximum(np.round(peak) - reach * spacing, 1)
    return first + np.multiply.outer(np.arange(2 * reach + 1), spacing), spacing
