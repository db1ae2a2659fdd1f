"""The delta method: the errors and tests of functions of the parameters, and whether the data determine them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.covariance.covariance import NEGLIGIBLE, STRICT
from glmkit.errors import ConvergenceWarning
from glmkit.fitting.estimate import caveats
from glmkit.fitting.group_effects import GroupAveraging
from glmkit.fitting.record import Record
from glmkit.fitting.robust import basis_notes
from glmkit.inference.comparison.hypotheses import INFINITE, Result, independent, tested, wald
from glmkit.inference.comparison.tests import EXACT
from glmkit.lazy import cached_property

_ZERO = 1e-9
# The most numbers held for one chunk of differences.
_CELLS = 100_000


class Estimability(IntEnum):
    """How far the data determine an estimate, from best to worst. A combination of estimates takes the worst."""

    UNREPLICATED = -1  # of a finished estimate only
    FULL = 0
    LIMIT = 1
    DIVERGES = 2
    ALIASED = 3
    UNDEFINED = 4


_REASONS = {
    Estimability.UNREPLICATED: "An estimate that rests on one row or cluster has no sandwich error.",
    Estimability.LIMIT: "An estimate without a standard error is a limit under separation.",
    Estimability.DIVERGES: "NA: under separation the data give no finite estimate.",
    Estimability.ALIASED: "NA: not estimable, since it depends on an aliased coefficient, such as an empty cell's.",
    Estimability.UNDEFINED: "NA: a term or function has no value, or no finite slope, where it is needed.",
}


@dataclass(frozen=True)
class Estimates:
    """Finished estimates with their errors, which are NaN if not determined, and degrees of freedom."""

    value: Array
    error: Array
    df: Array
    estimability: Array

    @staticmethod
    def joined(parts: Iterable["Estimates"]) -> "Estimates":
        return Estimates(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def each(self, change: Callable[[Array], Array]) -> "Estimates":
        return Estimates(*map(change, vars(self).values()))

    def exponentiated(self, unit: float = 1.0) -> "Estimates":
        """From a log whose base has the natural log `unit`."""
        value = np.exp(unit * self.value)
        return replace(self, value=value, error=value * unit * self.error)


@dataclass(frozen=True)
class Functions:
    """Functions of the parameters at their estimates. `gradient` has a further axis for the parameters.

    For predictions, the axes are the settings and then the outputs: the classes, or the one mean.
    """

    value: Array
    gradient: Array
    estimability: Array

    @staticmethod
    def stacked(parts: Iterable["Functions"]) -> "Functions":
        return Functions(*map(np.array, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, index: Any) -> "Functions":
        return Functions(self.value[index], self.gradient[index], self.estimability[index])

    def __add__(self, other: "Functions") -> "Functions":
        worst = np.maximum(self.estimability, other.estimability)
        return Functions(self.value + other.value, self.gradient + other.gradient, worst)

    def __sub__(self, other: "Functions") -> "Functions":
        return self + other.mapped(-other.value, -1.0)

    def mapped(self, value: Any, slope: Any) -> "Functions":
        """By the chain rule, a function of these that has this value and slope."""
        return Functions(np.asarray(value), self.gradient * np.asarray(slope)[..., None], self.estimability)

    def at_least(self, estimability: Any) -> "Functions":
        return replace(self, estimability=np.maximum(self.estimability, estimability))

    def in_coefficients(self, record: Record, groups: GroupAveraging | None) -> tuple[Array, Array]:
        """The gradient in the reported parameters, and what the groups' own add to the variance."""
        if groups is None:
            return self.gradient, np.zeros(self.value.shape)
        return groups.reduced(*np.split(self.gradient, [len(record.solution.params)], axis=-1))

    def estimates(
        self, record: Record, groups: GroupAveraging | None = None, of_rows: bool = True
    ) -> Estimates:
        """A function `of_rows` has to be estimable. One that names coefficients takes them as they are printed."""
        gradient, variance = self.in_coefficients(record, groups)
        shift, allowed = aliased_share(record, gradient)
        aliased = of_rows & (np.linalg.norm(shift, axis=-1) > allowed)
        status = np.maximum(self.estimability, Estimability.ALIASED * aliased)
        known = np.isfinite(self.value) & ((status > 0) | np.isfinite(gradient).all(-1))
        status[~known & (status <= Estimability.LIMIT)] = Estimability.UNDEFINED
        tolerance = NEGLIGIBLE if of_rows else STRICT
        errors = record.covariance.errors(gradient, tolerance)
        errors = np.where(status, np.nan, errors if groups is None else np.sqrt(errors**2 + variance))
        values = np.where(status > Estimability.LIMIT, np.nan, self.value)
        status[(status == 0) & ~record.covariance.supports(gradient, tolerance)] = Estimability.UNREPLICATED
        return Estimates(values, errors, record.covariance.df_of(gradient), status)


def _distances(rows: Array, first: Array, second: Array) -> Array:
    count = len(first) * rows.shape[1] // _CELLS + 1
    chunks = zip(np.array_split(first, count), np.array_split(second, count), strict=True)
    return np.concatenate([np.sqrt(np.vecdot(gap := rows[i] - rows[j], gap)) for i, j in chunks])


def differences(record: Record, gradient: Array, offset: Array, first: Array, second: Array) -> Estimates:
    """The differences between pairs of linear functions, of which there may be too many to hold each gradient."""
    undefined, covariance = ~np.isfinite(gradient.sum(1) + offset), record.covariance
    # What all the functions share would only cost digits.
    gradient = np.nan_to_num(gradient - gradient[undefined.argmin()])
    status = np.zeros(len(first), dtype=int)
    for kind, share in ((Estimability.DIVERGES, diverging_share), (Estimability.ALIASED, aliased_share)):
        shift, allowed = share(record, gradient)
        status[_distances(shift, first, second) > np.minimum(allowed[first] + allowed[second], 1e50)] = kind
    status[undefined[first] | undefined[second]] = Estimability.UNDEFINED
    values, errors = (
        gradient @ record.solution.params + offset,
        _distances(gradient @ covariance.root, first, second),
    )
    df, supported = np.full(len(first), covariance.df if covariance.df > 0 else np.nan), status >= 0
    if covariance.robust or covariance.coefficient_df is not None:
        for some in np.array_split(np.arange(len(first)), len(first) * gradient.shape[1] // _CELLS + 1):
            gaps = gradient[first[some]] - gradient[second[some]]
            df[some], supported[some] = covariance.df_of(gaps), covariance.supports(gaps)
    value, error = np.where(
        status, np.nan, [values[first] - values[second], np.where(supported, errors, np.nan)]
    )
    status[(status == 0) & ~supported] = Estimability.UNREPLICATED
    return Estimates(value, error, df, status)


def equality_test(record: Record, effects: Functions, groups: GroupAveraging | None = None) -> Result:
    """Wald's test that each of some effects (the second axis) is the same in all subgroups that have it.

    Differences that follow from the others count once.
    """
    contrast, cell = np.nonzero(effects.estimability.T <= Estimability.FULL)
    follows = np.flatnonzero(contrast[1:] == contrast[:-1])
    if np.isin(effects.estimability, [Estimability.LIMIT, Estimability.DIVERGES]).any():
        return Result(0, obstacle=INFINITE)
    functions = effects[cell[follows + 1], contrast[follows]] - effects[cell[follows], contrast[follows]]
    gradient, variance = functions.in_coefficients(record, groups)
    # What is left of two equal gradients is rounding.
    sizes = np.linalg.norm(effects.gradient[cell[follows], contrast[follows]], axis=-1, keepdims=True)
    gradient = gradient * (np.linalg.norm(functions.gradient, axis=-1, keepdims=True) > 1e-12 * sizes)
    kept = independent(record, gradient)
    if not variance[kept].any():
        return wald(record, gradient[kept], functions.value[kept])
    # The groups give the variance of any one function, and so the covariance of two from that of their sum.
    functions, gradient, variance = functions[kept], gradient[kept], variance[kept]
    sums = (functions[:, None] + functions[None]).in_coefficients(record, groups)[1]
    spread = gradient @ record.covariance.root
    matrix = spread @ spread.T + (sums - variance[:, None] - variance) / 2
    statistic = (
        functions.value @ np.linalg.solve(matrix, functions.value) if np.isfinite(matrix).all() else np.nan
    )
    return tested(record, float(statistic), gradient)


def _share(gradient: Array, vectors: Array, units: Array) -> tuple[Array, Array]:
    """How far estimates move along each of some directions (the last axis), and how far rounding could explain."""
    directions = vectors / np.linalg.norm(vectors * units[:, None], axis=0)
    return gradient @ directions, _ZERO * np.linalg.norm(gradient / units, axis=-1)


def aliased_share(record: Record, gradient: Array) -> tuple[Array, Array]:
    """An estimate is estimable if it does not move along the directions that leave the fit as it is."""
    vectors, lengths, likelihood = record.solution.null_vectors, record.solution.lengths, record.likelihood
    if vectors is None or lengths is None:
        return np.zeros((*gradient.shape[:-1], 0)), np.zeros(gradient.shape[:-1])
    lengths = np.where(lengths > 0, lengths, 1e-100)
    units = likelihood.parameter_lengths(lengths)
    return _share(gradient, likelihood.directions(vectors), units)


def diverging_share(record: Record, gradient: Array) -> tuple[Array, Array]:
    """The same, for a linear function and the directions that separation leaves open."""
    if (divergence := record.solution.divergence) is None:
        return np.zeros((*gradient.shape[:-1], 0)), np.zeros(gradient.shape[:-1])
    return _share(gradient, divergence.undetermined, divergence.scales)


class Prediction:
    """The means at some linear predictors (predictors, rows), with their derivatives.

    Derivatives are (outputs, predictors + extras, rows). With `groups`, their predictor comes last.
    """

    def __init__(self, record: Record, eta: Array, groups: GroupAveraging | None = None) -> None:
        self.model, self.eta = groups or record.model, eta
        self.extras = record.extras

    @cached_property
    def mean(self) -> Array:
        return self.model.mean(self.eta, self.extras)

    @cached_property
    def jacobian(self) -> Array:
        return self.model.jacobian(self.eta, self.extras)

    def along(self, change: Array) -> tuple[Array, Array]:
        """The rates at which the means and their `jacobian` move when the linear predictors move by `change`."""
        # A power of η has no scale of its own, so its step goes with η.
        is_power = not 0 < np.abs(self.model.jacobian(np.zeros((len(change), 1)), self.extras)).max() < np.inf
        size = np.abs(change).max(0)
        step = 1e-5 * (np.abs(self.eta).max(0) + 1e-300 if is_power else 1.0)
        shift = change * step / np.where(size > 0, size, 1)
        above, below = (self.model.jacobian(self.eta + sign * shift, self.extras) for sign in (1, -1))
        return (self.jacobian[:, : len(change)] * change).sum(1), (above - below) * (size / (2 * step))


def class_labels(record: Record, outputs: int, repeats: int) -> list[tuple[str, list[Any]]]:
    """For several outputs, a column named after the response, with each of the last classes so many times."""
    response = record.response
    labels = [value for value in response.values[-outputs:] for _ in range(repeats)]
    return [(response.name, labels)] if outputs > 1 else []


def inference_notes(record: Record, estimability: Array) -> list[str]:
    """How the errors were found, and why any number is missing."""
    basis = basis_notes(record)
    method = (
        "." if record.recipe.robust or record.members else f"; inference by {record.covariance.reference}."
    )
    return [
        f"Delta-method standard errors{method}",
        *basis,
        *["These are about the mean of the response as it is observed, which no one coefficient gives."]
        * (not record.model.mean_is_linked),
        *[EXACT] * bool(record.df_resid and record.exact),
        *(reason for kind, reason in _REASONS.items() if (estimability == kind).any()),
        *(f"Warning: {message}" for message, kind in caveats(record) if kind is ConvergenceWarning),
    ]
