"""The delta method: predictions with their derivatives in the parameters, and whether the data determine them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.covariance.covariance import NEGLIGIBLE
from glmkit.errors import ConvergenceWarning
from glmkit.fitting.estimate import caveats
from glmkit.fitting.group_effects import GroupAveraging
from glmkit.fitting.record import Record
from glmkit.fitting.robust import basis_notes
from glmkit.lazy import cached_property

LEVEL = 0.95
_ZERO = 1e-9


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
    Estimability.UNDEFINED: "NA: a term has no value, or no finite slope, in some of the rows needed.",
}


@dataclass(frozen=True)
class Averages:
    """`value` and `estimability` are (settings, outputs), and `gradient` has a further axis for the parameters.

    The outputs are the classes, or the one mean.
    """

    value: Array
    gradient: Array
    estimability: Array

    def __add__(self, other: "Averages") -> "Averages":
        worst = np.maximum(self.estimability, other.estimability)
        return Averages(self.value + other.value, self.gradient + other.gradient, worst)

    def errors(
        self, record: Record, groups: GroupAveraging | None = None
    ) -> tuple[Array, Array, Array, Array]:
        """The estimates and their errors, which are NaN if not determined; their df; and their estimability."""
        gradient, variance = self.gradient, np.zeros(self.value.shape)
        if groups is not None:
            gradient, variance = groups.reduced(*np.split(gradient, [len(record.solution.params)], axis=-1))
        shift, allowed = aliased_share(record, gradient)
        aliased = np.linalg.norm(shift, axis=-1) > allowed
        status = np.maximum(self.estimability, Estimability.ALIASED * aliased)
        status[~np.isfinite(self.value) & (status <= Estimability.LIMIT)] = Estimability.UNDEFINED
        errors = record.covariance.errors(gradient, NEGLIGIBLE)
        errors = errors if groups is None else np.sqrt(errors**2 + variance)
        errors = np.where(status, np.nan, errors)
        values = np.where(status > Estimability.LIMIT, np.nan, self.value)
        status[(status == 0) & ~record.covariance.supports(gradient, NEGLIGIBLE)] = Estimability.UNREPLICATED
        return values, errors, record.covariance.df_of(gradient), status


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
    units = np.r_[np.tile(lengths, likelihood.predictors), lengths[[0] * likelihood.extras]]
    return _share(gradient, likelihood.directions(vectors), units)


def diverging_share(record: Record, gradient: Array) -> tuple[Array, Array]:
    """The same, for a linear function and the directions that separation leaves open."""
    if (divergence := record.solution.divergence) is None:
        return np.zeros((*gradient.shape[:-1], 0)), np.zeros(gradient.shape[:-1])
    return _share(gradient, divergence.basis, divergence.scales)


class Prediction:
    """The means at some linear predictors (predictors, rows), with their derivatives.

    Derivatives are (outputs, predictors + extras, rows). With `groups`, their predictor comes last.
    """

    def __init__(self, record: Record, eta: Array, groups: GroupAveraging | None = None) -> None:
        self.model, self.eta = groups or record.model, eta
        self.extras = record.likelihood.split(record.solution.params)[1]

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


def class_labels(record: Record, repeats: int) -> dict[str, Any]:
    """For a model of classes, a column named after the response, with each class that many times."""
    response = record.response
    if not record.response.by_class:
        return {}
    return {response.name: [value for value in response.values for _ in range(repeats)]}


def inference_notes(record: Record, estimability: Array) -> list[str]:
    """How the errors were found, and why any number is missing."""
    basis = basis_notes(record)
    method = "." if record.recipe.robust else f"; inference by {record.covariance.reference}."
    return [
        f"Delta-method standard errors{method}",
        *basis,
        *(reason for kind, reason in _REASONS.items() if (estimability == kind).any()),
        *(f"Warning: {message}" for message, kind in caveats(record) if kind is ConvergenceWarning),
    ]


def estimate_frame(columns: Iterable[tuple[str, Any]]) -> pd.DataFrame:
    """A frame from headings and columns. A user's variable may share its name with one of the numbers."""
    return pd.concat([pd.Series(values, name=heading) for heading, values in columns], axis=1)
