"""Polynomial and spline bases, and rescalings. Each freezes what it learns from the training rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, quantiles
from glmkit.errors import DataError, DataWarning, warn
from glmkit.formula import contrasts, limits
from glmkit.formula.call import Call, column, flag, scalar, whole
from glmkit.formula.transforms import mean_of, spread_of
from glmkit.formula.values import Logical, Matrix, Value, cells

_RUN = 16_384


def _numbered(columns: Array) -> Matrix:
    return Matrix(np.ascontiguousarray(columns), contrasts.numbered(len(columns)))


@threads.single_blas()
def recurrence(values: Array, counts: Array | None, degree: int) -> tuple[list[float], list[float]]:
    """The centres and norms of the three-term recurrence of the values' orthonormal polynomials.

    It stops early if there are too few distinct values.
    """
    shift = mean_of(values, counts)
    x = values - shift
    centres, norms = [], [math.sqrt(len(values) if counts is None else counts.sum())]
    current = np.full(len(x), 1 / norms[0]) if counts is None else np.sqrt(counts) / norms[0]
    previous, following = np.zeros(len(x)), np.empty(len(x))
    for _ in range(degree):
        size = np.linalg.norm(np.multiply(x, current, out=following))
        centres.append(float(following @ current))
        following = scipy.linalg.blas.daxpy(current, following, a=-centres[-1])
        following = scipy.linalg.blas.daxpy(previous, following, a=-norms[-1])
        if not (norm := float(np.linalg.norm(following))) > 1e-9 * size:
            break
        norms.append(norm)
        following /= norm
        previous, current, following = current, following, previous
    return [centre + shift for centre in centres], norms


def poly(call: Call, x: Value, *more: Value, degree: Any = None, raw: Any = False) -> Matrix:
    if len(more) + (degree is not None) > 1 or any(np.ndim(cells(part)) for part in more):
        raise DataError("With several variables, name the degree, as in poly(x, z, degree = 2).")
    degree = more[0] if more else 1 if degree is None else degree
    values, count = column(x), whole(degree, "degree", 1, limits.DEGREE)
    if flag(raw, "raw"):
        return _numbered(np.array([values**power for power in range(1, count + 1)]))
    centres, norms = call.learn(values, lambda v, n: recurrence(v, n, count), count)
    if len(norms) <= count:
        raise DataError(f"The degree must be less than the number of distinct values, {len(norms)}.")

    def fill(x: Array, columns: Array) -> None:
        before, current = 0.0, 1 / norms[0]
        for k in range(count):
            columns[k] = ((x - centres[k]) * current - norms[k] * before) / norms[k + 1]
            before, current = current, columns[k]

    return _numbered(_by_columns(count, values, fill))


def polym(call: Call, *bases: Value) -> Matrix:
    """The products of each variable's polynomials, up to their degree in all. The first varies fastest."""
    if not all(isinstance(basis, Matrix) for basis in bases):
        raise DataError("Name the degree, as in polym(x, z, degree = 2).")
    columns = [cells(basis) for basis in bases]
    degree, powers = len(columns[0]), [tuple[int, ...]()]
    limits.check_limit(
        math.comb(degree + len(bases), degree) - 1,
        limits.BASIS_SIZE,
        "It has",
        "columns",
        "Lower the degree.",
    )
    for _ in bases:
        powers = [
            (*own, power) for power in range(degree + 1) for own in powers if sum(own) + power <= degree
        ]
    products = [
        math.prod(basis[power - 1] for basis, power in zip(columns, own, strict=True) if power)
        for own in powers[1:]
    ]
    return Matrix(np.array(products), tuple(".".join(map(str, own)) for own in powers[1:]))


def _knots(call: Call, values: Array, inner_count: int, knots: Any, boundary: Any) -> Array:
    """The two boundary knots, with the inner ones between them: as given, or else at quantiles."""
    given = None if knots is None else np.sort(column(knots))
    ends = None if boundary is None else np.sort(column(boundary))
    if ends is not None and len(ends) != 2:
        raise DataError("Boundary.knots must be two numbers.")
    if given is not None:
        limits.check_limit(len(given), limits.BASIS_SIZE, "The spline has", "knots", "Use fewer.")

    def learn(x: Array, counts: Array | None) -> list[float]:
        low, high = (x.min(), x.max()) if ends is None else ends
        inside = slice(None) if ends is None else (x >= low) & (x <= high)
        inner = np.zeros(0) if given is None else given
        if given is None and inner_count > 0 and len(within := x[inside]):
            shares = np.linspace(0, 1, inner_count + 2)[1:-1]
            inner = quantiles(within, shares, None if counts is None else counts[inside])
            # As in R, a quantile that falls on the boundary moves an eighth of the way to its neighbour.
            for end, others in ((low, inner[inner > low]), (high, inner[inner < high][::-1])):
                inner[inner == end] += ((others[0] if len(others) else low + high - end) - end) / 8
        return [float(knot) for knot in (low, *inner, high)]

    placed = np.array(call.learn(values, learn), dtype=float)
    if not (np.isfinite(placed).all() and placed[0] < placed[-1] and (np.diff(placed) >= 0).all()):
        span = f"{placed[0]:g} to {placed[-1]:g}"
        raise DataError(f"The knots must lie within the range {span}, which must not be empty.")
    return placed


def _b_splines(knots: Array, degree: int, intercept: bool) -> Any:
    """An inner knot on the boundary adds a spline that is 0 everywhere, as in R."""
    inner = knots[(knots > knots[0]) & (knots < knots[-1])]
    padded = np.r_[[knots[0]] * (degree + 1), inner, [knots[-1]] * (degree + 1)]
    count, idle = len(inner) + degree + 1, int(np.count_nonzero(knots == knots[0])) - 1
    coefficients = np.eye(count, len(knots) + degree - 1, idle)[:, 0 if intercept else 1 :]
    return scipy.interpolate.BSpline(padded, coefficients, degree)


def _by_columns(count: int, values: Array, fill: Callable[[Array, Array], None]) -> Array:
    """A basis as (count, rows). `fill` writes it for a run of values that is short enough to stay in the cache."""
    basis = np.empty((count, len(values)))
    runs = [slice(start, start + _RUN) for start in range(0, len(values), _RUN)]
    threads.each(lambda run: fill(values[run], basis[:, run]), runs, parallel=len(runs) > 2)
    return basis


def _spline_columns(spline: Any, values: Array) -> Array:
    """Splines at some values, as (splines, rows). On many rows, a polynomial for each piece is far quicker."""
    if len(values) < _RUN // 4 or spline.k > 3:
        return np.asarray(spline(values).T)
    # The last knot starts a piece too, so that a spline that is 0 at a knot is exactly 0 there.
    knots = np.unique(spline.t)
    powers = [spline(knots, power).T / math.factorial(power) for power in range(spline.k, -1, -1)]

    def fill(x: Array, columns: Array) -> None:
        piece = np.add.reduce(x >= knots[1:, None], dtype=np.int16).astype(np.intp)
        distance, total = x - knots.take(piece), powers[0].take(piece, axis=1)
        for coefficients in powers[1:]:
            total *= distance
            total += coefficients.take(piece, axis=1)
        columns[:] = total

    return _by_columns(len(powers[0]), values, fill)


def bs(
    call: Call,
    x: Value,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: Any = False,
    boundary_knots: Any = None,
    *,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Matrix:
    """A B-spline basis, as R's `bs` gives it. The last three arguments are patsy's."""
    values, order = column(x), whole(degree, "degree", 1, 20)
    constant = flag(intercept, "intercept") or flag(include_intercept, "include_intercept")
    if lower_bound is not None or upper_bound is not None:
        if lower_bound is None or upper_bound is None:
            raise DataError("Give both lower_bound and upper_bound, or neither.")
        boundary_knots = np.array([scalar(lower_bound, "lower_bound"), scalar(upper_bound, "upper_bound")])
    size = 0 if df is None else whole(df, "df", order + constant, limits.BASIS_SIZE)
    placed = _knots(call, values, size - order - constant, knots, boundary_knots)
    if ((values < placed[0]) | (values > placed[-1])).any():
        warn(
            f"{call.node.text} is extrapolated beyond {placed[0]:g} to {placed[-1]:g}, where it can "
            "swing widely. ns() goes on in a straight line.",
            DataWarning,
        )
    return _numbered(_spline_columns(_b_splines(placed, order, constant), values))


def ns(
    call: Call,
    x: Value,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    boundary_knots: Any = None,
) -> Matrix:
    values, constant = column(x), flag(intercept, "intercept")
    size = 0 if df is None else whole(df, "df", 1 + constant, limits.BASIS_SIZE)
    placed = _knots(call, values, size - 1 - constant, knots, boundary_knots)
    cubic, ends = _b_splines(placed, 3, constant), placed[[0, -1]]
    # The natural splines are those with no curvature at either end.
    straight = np.linalg.qr(cubic(ends, 2).T, mode="complete")[0][:, 2:]
    natural = scipy.interpolate.BSpline(cubic.t, cubic.c @ straight, 3)
    basis = _spline_columns(natural, values)
    for end, beyond in ((ends[0], values < ends[0]), (ends[1], values > ends[1])):
        if beyond.any():
            basis[:, beyond] = natural(end)[:, None] + np.outer(natural(end, 1), values[beyond] - end)
    return _numbered(basis)


def _rescaled(call: Call, x: Value, centre: float | None, spread: float | None, ddof: float) -> Array:
    """(x − centre) / spread, each learnt if it is None."""

    def learn(values: Array, counts: Array | None) -> list[float]:
        middle = mean_of(values, counts) if centre is None else centre
        return [middle, spread_of(values, counts, middle, ddof) if spread is None else spread]

    values = column(x)
    return _divided(values, *call.learn(values, learn, 1))


def _divided(values: Array, origin: float, unit: float) -> Array:
    if not abs(unit) > 1e-15 * abs(origin):
        raise DataError("The values are all alike, so they cannot be rescaled. Leave the variable out.")
    return (values - origin) / unit


def scale(call: Call, x: Value, center: Any = True, scale: Any = True) -> Array:
    def option(value: Any, name: str, neutral: float) -> float | None:
        if isinstance(value, Logical | bool):
            return None if flag(value, name) else neutral
        return scalar(value, name)

    return _rescaled(call, x, option(center, "center", 0.0), option(scale, "scale", 1.0), 1)


def center(call: Call, x: Value) -> Array:
    return _rescaled(call, x, None, 1.0, 0)


def standardize(call: Call, x: Value, center: Any = True, rescale: Any = True, ddof: Any = 0) -> Array:
    centre, spread = None if flag(center, "center") else 0.0, None if flag(rescale, "rescale") else 1.0
    return _rescaled(call, x, centre, spread, scalar(ddof, "ddof"))


def minmax(call: Call, x: Value) -> Array:
    values = column(x)
    low, high = call.learn(values, lambda v, _: [float(v.min()), float(v.max())])
    return _divided(values, low, high - low)
