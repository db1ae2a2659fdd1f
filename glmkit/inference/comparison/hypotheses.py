"""Tests of linear constraints on one fit: Wald's, and Rao and Scott's adjusted likelihood ratio."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from glmkit.arrays import Array, lower_root
from glmkit.fitting.record import Record

# Why a robust test can have no result.
INFINITE = "an estimate is infinite"
UNREPLICATED = "it rests on one row or cluster"
TOO_FEW = "the sandwich has too few clusters or rows for so many coefficients"
UNCONVERGED = "that model did not converge"


class Result(NamedTuple):
    """A test on `df` and `den_df` degrees of freedom, or the `obstacle` to it."""

    df: int
    statistic: float = math.nan
    den_df: float = math.nan
    pvalue: float = math.nan
    design_effect: float = math.nan
    obstacle: str = ""


def without_columns(dropped: Array, null_vectors: Array | None, lengths: Array | None) -> Array:
    """The constraints, as rows, under which the other columns of a design can give the same fit.

    With aliased columns they are fewer than those dropped, since only estimable functions count.
    """
    constraints = np.asarray(np.flatnonzero(dropped)[:, None] == np.arange(len(dropped)), dtype=float)
    if null_vectors is None or lengths is None or not null_vectors.size or not dropped.any():
        return constraints
    sizes = np.where(lengths > 0, lengths, 1)
    scaled = null_vectors * sizes[:, None]
    axes, shares, _ = np.linalg.svd((scaled / np.linalg.norm(scaled, axis=0))[dropped])
    rows = axes[:, (shares > 1e-9).sum() :].T
    return np.asarray(np.where(np.abs(rows) > 1e-12, rows, 0) @ constraints * sizes)


def no_effect(record: Record, dropped: Array) -> Array:
    """The same for some of a fit's parameters."""
    solution, likelihood = record.solution, record.likelihood
    if solution.null_vectors is None or solution.lengths is None:
        return without_columns(dropped, None, None)
    vectors = likelihood.directions(solution.null_vectors)
    lengths = likelihood.parameter_lengths(solution.lengths)
    return np.asarray(without_columns(dropped, vectors[:, vectors.any(0)], lengths) * solution.estimated)


def mixture_pvalue(statistic: float, df: int) -> float:
    """Self and Liang's even mixture of χ² on df − 1 and on df, for a test with one parameter on its boundary."""
    if statistic < 1e-6:
        return 1.0
    fewer = scipy.special.chdtrc(df - 1, statistic) if df > 1 else 0.0
    return float(fewer + scipy.special.chdtrc(df, statistic)) / 2


def _obstacle(record: Record, constraints: Array) -> str:

    if (divergence := record.solution.divergence) is not None:
        open_ended = divergence.undetermined / np.linalg.norm(
            divergence.undetermined * divergence.scales[:, None], axis=0
        )
        sizes = np.linalg.norm(constraints / divergence.scales, axis=1)
        if (np.abs(constraints @ open_ended) > 1e-9 * sizes[:, None]).any():
            return INFINITE
    return "" if record.covariance.supports(constraints).all() else UNREPLICATED


def wald(record: Record, constraints: Array, distance: Array, unconverged: bool = False) -> Result:
    """The test of independent constraints that the estimates miss by `distance`: χ², or F on a finite df.

    A fit that did not converge is tested only if `unconverged` allows it.
    """
    covariance, count = record.covariance, len(constraints)
    obstacle = _obstacle(record, constraints) if record.solution.converged or unconverged else UNCONVERGED
    if obstacle or not count:
        return Result(count, obstacle=obstacle)
    # In the model's own metric the constraints are orthonormal, so any lack of rank is the sandwich's.
    triangle = lower_root(constraints @ record.solution.root)
    both = np.column_stack([distance, covariance.joint_root(constraints)])
    if not np.isfinite(both).all():
        return Result(count, den_df=covariance.df)
    white = scipy.linalg.solve_triangular(triangle, both, lower=True)
    solved, _, rank, _ = np.linalg.lstsq(white[:, 1:], white[:, 0], rcond=1e-6)
    if covariance.robust and rank < count:
        return Result(count, obstacle=TOO_FEW)
    return tested(record, float(solved @ solved), constraints)


def tested(record: Record, chi_squared: float, constraints: Array) -> Result:
    """Wald's statistic for independent constraints, against the distribution that the fit's covariance gives it."""
    count, (statistic, den_df) = len(constraints), record.covariance.joint_test(chi_squared, constraints)
    if record.covariance.robust and math.isnan(den_df):
        return Result(count, obstacle=TOO_FEW)
    if math.isinf(den_df):
        return Result(count, statistic * count, den_df, float(scipy.special.chdtrc(count, statistic * count)))
    return Result(count, statistic, den_df, float(scipy.special.fdtrc(count, den_df, statistic)))


def independent(record: Record, constraints: Array, tolerance: float = 1e-8) -> Array:
    """The positions of some constraints from which all the others follow."""
    lengths = np.linalg.norm(plain := constraints @ record.solution.root, axis=1)
    if not len(some := np.flatnonzero(lengths > 1e-300)):
        return some
    _, triangle, order = scipy.linalg.qr(
        (plain[some] / lengths[some, None]).T, mode="economic", pivoting=True
    )
    return np.asarray(some[order[: (np.abs(triangle.diagonal()) > tolerance).sum()]])


def chi_squared_sum_tail(statistic: float, weights: Array, den_df: float) -> float:
    """P(Σ wχ²₁ > statistic · χ²_d / d), by the saddlepoint approximation (Kuonen, 1999)."""
    if statistic <= 0:
        return 1.0
    counts, x = np.ones(len(weights)), statistic / weights.max()
    weights = weights / weights.max()
    if math.isfinite(den_df):
        weights, counts, x = np.r_[weights, -x / den_df], np.r_[counts, den_df], 0.0

    def cumulant(order: int, t: float) -> float:
        terms = (weights / (1 - 2 * weights * t)) ** order
        return float(counts @ terms * 2 ** (order - 1) * math.gamma(order))

    low = 0.5 / weights.min() * (1 - 1e-14) if weights.min() < 0 else -len(weights) / x
    if not cumulant(1, low) < x < cumulant(1, 0.5 - 1e-15):
        return float(x < cumulant(1, 0))
    t = scipy.optimize.brentq(lambda t: cumulant(1, t) - x, low, 0.5 - 1e-15, xtol=1e-15, maxiter=500)
    root = math.copysign(math.sqrt(max(2 * t * x + counts @ np.log1p(-2 * weights * t), 0)), t)
    if abs(root) < 1e-3:  # at the mean, the correction tends to a sixth of the skewness
        return float(scipy.special.ndtr(-root - cumulant(3, 0) / cumulant(2, 0) ** 1.5 / 6))
    return float(scipy.special.ndtr(-root - math.log(t * math.sqrt(cumulant(2, t)) / root) / root))


def rao_scott(record: Record, constraints: Array, change: float) -> Result:
    """A rise in deviance, against the sum of χ² that the design effects of its constraints weight."""
    result = wald(record, constraints, np.zeros(len(constraints)))
    if math.isnan(result.pvalue) or math.isnan(change):
        return Result(result.df, obstacle=UNCONVERGED if math.isnan(change) else result.obstacle)
    effects, change = record.covariance.design_effects(constraints), max(change, 0)
    pvalue, mean = chi_squared_sum_tail(change, effects, result.den_df), float(effects.mean())
    return Result(result.df, change / mean, result.den_df, pvalue, mean / record.dispersion)
