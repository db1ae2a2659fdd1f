"""The studentised range, from which Tukey's method adjusts p-values."""

import math

import numpy as np
import scipy

from glmkit.arrays import Array, quietly

# Beyond this range of normal variables the tail is too small for a float.
_WIDEST = 56.0


def _log_range_tail(widths: Array, count: int) -> Array:
    """The log of the chance that the range of `count` standard normal variables exceeds each width.

    Given that the largest is z, some other lies below z − width. Integrating that chance itself, and not
    its complement, keeps the digits of a small tail. The trapezoid rule converges geometrically here.
    """
    step = 0.125
    z = widths[:, None] / 2 + np.arange(-7.5, 8.5, step)
    log_below = scipy.special.log_ndtr(z)
    log_far = np.minimum(scipy.special.log_ndtr(z - widths[:, None]) - log_below, 0)
    log_some = np.log(-np.expm1((count - 1) * np.log1p(-np.exp(log_far))))
    log_terms = -z * z / 2 + (count - 1) * log_below + log_some
    return np.asarray(
        scipy.special.logsumexp(log_terms, axis=1) + math.log(count * step / math.sqrt(2 * math.pi))
    )


@quietly
def studentised_range_tail(q: Array, count: int, df: float) -> Array:
    """The upper tail of the studentised range of `count` means, to about six significant digits however small.

    SciPy's takes many milliseconds for each value, and subtracts from 1.
    """
    if not df > 0:
        return np.full(len(q), np.nan)
    widths = np.r_[np.arange(0, 10, 0.04), np.arange(10, _WIDEST + 0.1, 0.25)]
    log_tail = scipy.interpolate.CubicSpline(widths, _log_range_tail(widths, count))
    if math.isinf(df):
        return np.asarray(np.minimum(np.exp(log_tail(np.minimum(q, _WIDEST))), 1))

    def log_density(t: Array) -> Array:
        """Of the log of the estimated standard deviation, up to a constant."""
        return np.asarray(df * (t - np.expm1(2 * t) / 2))

    reach = math.sqrt(55 / df)
    nodes = np.arange(-reach - 25 / df, min(reach, 2.5), min(0.04, reach / 20))
    # A large q comes from a small estimate of the deviation, so each value's nodes centre on its own peak.
    q = np.minimum(q, 1e150)
    centres, tail = -0.5 * np.log1p(q * q / (2 * df)), np.zeros(len(q))
    for some in np.array_split(nodes[:, None], min(len(nodes), len(nodes) * len(q) // 200_000 + 1)):
        t = centres + some
        tail += np.exp(log_density(t) + log_tail(np.minimum(q * np.exp(t), _WIDEST))).sum(0)
    return np.asarray(np.minimum(tail / np.exp(log_density(nodes)).sum(), 1))
