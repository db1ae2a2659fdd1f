"""P-values and critical values that allow for a whole family of comparisons."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import critical_value, two_sided

# Beyond this a normal variable's tail is too small for a float.
_WIDEST = 39.5
# A root is found for each of this many degrees of freedom. More are interpolated.
_DISTINCT_DF = 12
_DRAWS = 2**14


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


@dataclass(frozen=True)
class Largest:
    """The distribution of the largest |t| among `count` comparisons, from the `log_tail` of the largest |z|."""

    log_tail: Callable[[Array], Array]
    count: int

    def _tail(self, t: Array, df: float) -> Array:
        if math.isinf(df):
            return np.asarray(np.exp(self.log_tail(np.minimum(t, _WIDEST))))

        def log_density(s: Array) -> Array:
            """Of the log of the estimated standard deviation, up to a constant."""
            return np.asarray(df * (s - np.expm1(2 * s) / 2))

        reach = math.sqrt(55 / df)
        nodes = np.arange(-reach - 25 / df, min(reach, 2.5), min(0.04, reach / 20))
        # A large t comes from a small estimate of the deviation, so each value's nodes centre on its own peak.
        t = np.minimum(t, 1e150)
        centres, tail = -0.5 * np.log1p(t * t / df), np.zeros(len(t))
        for some in np.array_split(nodes[:, None], min(len(nodes), len(nodes) * len(t) // 200_000 + 1)):
            s = centres + some
            tail += np.exp(log_density(s) + self.log_tail(np.minimum(t * np.exp(s), _WIDEST))).sum(0)
        return np.asarray(tail / np.exp(log_density(nodes)).sum())

    @quietly
    def tail(self, t: Array, df: Array) -> Array:
        """The adjusted p-values, which keep their digits however small they are."""
        pvalues = np.full(len(t), np.nan)
        for own in np.unique(df[df > 0]):
            pvalues[df == own] = self._tail(np.abs(t[df == own]), own)
        return pvalues.clip(max=1)

    def _critical(self, level: float, df: float) -> float:
        """It lies between that of one test and Bonferroni's."""
        ends = critical_value(level, df) / 1.01, critical_value(1 - (1 - level) / self.count, df) * 1.01
        found = scipy.optimize.brentq(
            lambda t: self._tail(np.array([t]), df)[0] - 1 + level, *ends, xtol=1e-9
        )
        return float(found)

    @quietly
    def critical(self, level: float, df: Array) -> Array:
        distinct = np.unique(df[df > 0])
        if len(distinct) <= _DISTINCT_DF:
            values = [*(self._critical(level, own) for own in distinct), np.nan]
            return np.where(df > 0, np.array(values)[np.searchsorted(distinct, df)], np.nan)
        nodes = np.geomspace(min(distinct[0], 1e6), min(distinct[-1], 1e6) * 1.01, _DISTINCT_DF)
        ratios = [self._critical(level, own) / critical_value(level, own) for own in nodes]
        curve = scipy.interpolate.CubicSpline(np.log(nodes), ratios)
        return np.asarray(curve(np.log(np.minimum(df, nodes[-1]))) * critical_value(level, df))


@functools.lru_cache(maxsize=16)
@quietly
def tukey(means: int) -> Largest:
    """For all pairs of so many means, by the studentised range. SciPy's is slow, and subtracts from 1."""
    z = np.r_[np.arange(0, 7, 0.028), np.arange(7, _WIDEST + 0.1, 0.175)]
    log_tail = scipy.interpolate.CubicSpline(z, _log_range_tail(math.sqrt(2) * z, means))
    return Largest(log_tail, math.comb(means, 2))


def _loadings(correlation: Array) -> Array:
    """The λ whose products λᵢλⱼ are nearest to the correlations, on the log scale (Hsu, 1992)."""
    count, sums = len(correlation), np.log(np.abs(correlation).clip(1e-8)).sum(1)
    logs = sums / 2 if count == 2 else (sums - sums.sum() / (2 * count - 2)) / (count - 2)
    return np.asarray(np.exp(logs).clip(max=0.999) * np.where(correlation[0] < 0, -1, 1))


def _one_factor_tail(loadings: Array, bounds: Array) -> Array:
    """The chance that some |z| exceeds each bound. Given their common factor, the z are independent."""
    spreads, distinct, counts = np.sqrt(1 - loadings**2), *np.unique(loadings.round(12), return_counts=True)
    step = min(0.25, spreads.min() / 2)
    factor = np.arange(step / 2, bounds[-1] + 7, step)
    log_within = np.zeros((len(bounds), len(factor)))
    for loading, count in zip(distinct, counts, strict=True):
        ends = (sign * loading * factor - bounds[:, None] for sign in (1, -1))
        beyond = sum(scipy.special.ndtr(end / math.sqrt(1 - loading**2)) for end in ends)
        log_within += count * np.log1p(-np.minimum(beyond, 1))
    return np.asarray(-np.expm1(log_within) @ np.exp(-factor * factor / 2) * step * math.sqrt(2 / math.pi))


def _share_of_bonferroni(correlation: Array, bounds: Array, draws: int) -> Array:
    """The same chance over Bonferroni's bound: the mean of 1 / (how many exceed), given that one does.

    This is the estimator of Owen, Maximov and Chertkov (2019), on fixed Sobol points.
    """
    count = len(correlation)
    points = scipy.stats.qmc.Sobol(count + 2, seed=0).random(draws).clip(1e-12)
    values, vectors = np.linalg.eigh(correlation)
    normal = scipy.special.ndtri(points[:, 2:]) @ (vectors * np.sqrt(values.clip(0)) @ vectors.T)
    chosen = (points[:, 0] * count).astype(int)
    slopes = correlation[chosen]
    rest = normal - slopes * normal[np.arange(draws), chosen, None]
    beyond = (-scipy.special.ndtri(points[:, 1] * scipy.special.ndtr(-bound)) for bound in bounds)
    exceeding = (
        (np.abs(rest + slopes * z[:, None]) > bound).sum(1) for z, bound in zip(beyond, bounds, strict=True)
    )
    return np.array([np.mean(1 / np.maximum(own, 1)) for own in exceeding])


@quietly
def dunnett(correlation: Array) -> Largest:
    """For comparisons with these correlations. Independent means give products λᵢλⱼ, for which it is exact."""
    bounds, loadings = np.r_[np.arange(0, 6, 0.1), np.arange(6, 12.1, 0.5)], _loadings(correlation)
    excess = np.log(_one_factor_tail(loadings, bounds) / two_sided(bounds, np.inf))
    nearest = np.where(np.eye(len(loadings)), 1, np.outer(loadings, loadings))
    if (
        gap := np.abs(nearest - correlation).max()
    ) > 1e-3:  # the same points serve both, so that their errors cancel
        some = np.r_[np.arange(0, 4, 0.4), 4, 5, 6, 8, 12]
        draws = _DRAWS >> max(len(loadings).bit_length() - 6, 3 * int(gap < 0.05))
        ratio = _share_of_bonferroni(correlation, some, draws) / _share_of_bonferroni(nearest, some, draws)
        excess += scipy.interpolate.PchipInterpolator(some, np.log(ratio))(bounds)
    curve = scipy.interpolate.CubicSpline(bounds, excess.clip(0, math.log(len(loadings))))
    return Largest(
        lambda z: math.log(2) + scipy.special.log_ndtr(-z) + curve(np.minimum(z, 12)), len(loadings)
    )


def holm(pvalues: Array) -> Array:
    """Holm's adjusted p-values. Missing ones do not count. statsmodels' runs the garbage collector at each call."""
    order, adjusted = np.argsort(pvalues), np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(
        pvalues[order] * (np.isfinite(pvalues).sum() - np.arange(len(order)))
    )
    return np.minimum(adjusted, 1)
