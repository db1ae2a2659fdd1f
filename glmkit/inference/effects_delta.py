"""The delta method: predictions with their derivatives in the parameters, and whether the data determine them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.classes import MultinomialLikelihood, OrdinalLikelihood
from glmkit.errors import ConvergenceWarning
from glmkit.fitting.estimate import caveats
from glmkit.fitting.predict import means
from glmkit.fitting.record import Record
from glmkit.lazy import cached_property

LEVEL = 0.95
_ZERO = 1e-8


class Doubt(IntEnum):
    """What is wrong with an estimate. A combination of estimates takes the worst of their doubts."""

    NONE = 0
    LIMIT = 1
    DIVERGES = 2
    ALIASED = 3
    UNDEFINED = 4


_REASONS = {
    Doubt.LIMIT: "An estimate without a standard error is a limit under separation.",
    Doubt.DIVERGES: "NA: under separation the data give no finite estimate.",
    Doubt.ALIASED: "NA: not estimable, since it depends on an aliased coefficient, such as an empty cell's.",
    Doubt.UNDEFINED: "NA: a term has no value, or no finite slope, in some of the rows needed.",
}


@dataclass(frozen=True)
class Estimates:
    """`value` and `doubt` are (settings, outputs), and `gradient` has a further axis for the parameters.

    The outputs are the classes, or the one mean.
    """

    value: Array
    gradient: Array
    doubt: Array

    def errors(self, record: Record) -> tuple[Array, Array, Array]:
        """The estimates, their standard errors and their doubts, with NaN for what is not determined."""
        shift, allowed = aliased_share(record, self.gradient)
        doubt = np.maximum(self.doubt, Doubt.ALIASED * (np.linalg.norm(shift, axis=-1) > allowed))
        doubt = np.where(np.isfinite(self.value) | (doubt > Doubt.LIMIT), doubt, Doubt.UNDEFINED)
        errors = np.linalg.norm(self.gradient @ record.covariance_root, axis=-1)
        return np.where(doubt > Doubt.LIMIT, np.nan, self.value), np.where(doubt, np.nan, errors), doubt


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
    if extras := likelihood.extras:  # the thresholds take up whatever the idle intercept would
        vectors = np.vstack([0 * vectors[:1], vectors[1:], -vectors[[0] * extras]])
        return _share(gradient, vectors, np.r_[lengths, lengths[[0] * extras]])
    copies = likelihood.predictors
    return _share(gradient, np.kron(np.eye(copies), vectors), np.tile(lengths, copies))


def diverging_share(record: Record, gradient: Array) -> tuple[Array, Array]:
    """The same, for a linear function and the directions that separation leaves open."""
    if (divergence := record.solution.divergence) is None:
        return np.zeros((*gradient.shape[:-1], 0)), np.zeros(gradient.shape[:-1])
    return _share(gradient, divergence.basis, divergence.scales)


class Prediction:
    """The means at some linear predictors (predictors, rows), with their derivatives.

    Derivatives are (outputs, predictors + thresholds, rows).
    """

    def __init__(self, record: Record, eta: Array) -> None:
        self.record, self.eta, self.likelihood = record, eta, record.likelihood

    @cached_property
    def mean(self) -> Array:
        return means(self.record, self.eta)

    @cached_property
    def _cuts(self) -> Array:
        """Where the inverse link is taken."""
        if isinstance(self.likelihood, OrdinalLikelihood):
            return np.asarray(self.likelihood.split(self.record.solution.theta)[1][:, None] - self.eta)
        return self.eta

    @property
    def _link(self) -> Any:
        return (
            self.likelihood.link
            if isinstance(self.likelihood, OrdinalLikelihood)
            else self.record.family.link
        )

    def _by_output(self, at_cuts: Array) -> Array:
        """From a derivative of the inverse link at each cut to derivatives of the outputs."""
        if not isinstance(self.likelihood, OrdinalLikelihood):
            return at_cuts[None]
        count = len(at_cuts)
        by_threshold = (np.eye(count + 1, count) - np.eye(count + 1, count, -1))[..., None] * at_cuts
        return np.concatenate([-by_threshold.sum(1, keepdims=True), by_threshold], axis=1)

    @cached_property
    def _own_less_mean(self) -> Array:
        return np.asarray(np.eye(len(self.mean))[:, 1:, None] - self.mean[1:])

    @cached_property
    def jacobian(self) -> Array:
        if isinstance(self.likelihood, MultinomialLikelihood):
            return np.asarray(self.mean[:, None] * self._own_less_mean)
        return self._by_output(np.broadcast_to(self._link.derivative(self._cuts), self._cuts.shape))

    @cached_property
    def _curvature(self) -> Array:
        link, cuts = self._link, self._cuts
        # A power of η has no scale of its own, so its step goes with η.
        is_power = not 0 < abs(link.derivative(np.zeros(1))).max() < np.inf
        step = 1e-5 * (np.abs(cuts) + 1e-300 if is_power else np.ones(cuts.shape))
        second = (link.derivative(cuts + step) - link.derivative(cuts - step)) / (2 * step)
        return self._by_output(-second if isinstance(self.likelihood, OrdinalLikelihood) else second)

    def along(self, change: Array) -> tuple[Array, Array]:
        """The rates at which the means and their `jacobian` move when the linear predictors move by `change`."""
        if not isinstance(self.likelihood, MultinomialLikelihood):
            return self.jacobian[:, 0] * change, self._curvature * change
        rate = (self.jacobian * change).sum(1)
        return rate, rate[:, None] * self._own_less_mean - self.mean[:, None] * rate[1:]


def class_labels(record: Record, repeats: int) -> dict[str, Any]:
    """For a model of classes, a column named after the response, with each class that many times."""
    response = record.coding.response
    if not record.recipe.has_classes:
        return {}
    return {response.name: [value for value in response.values for _ in range(repeats)]}


def inference_notes(record: Record, doubt: Array) -> list[str]:
    """How the errors were found, and why any number is missing."""
    kind = (
        "clustered " * (record.recipe.request.cluster is not None)
        + f"sandwich covariance ({record.cov_type})"
    )
    source = f" from the {kind}" if record.recipe.robust else ""
    reference = "z" if np.isinf(record.test_df) else f"t on {record.test_df:.0f} degrees of freedom"
    return [
        f"Delta-method standard errors{source}; inference by {reference}.",
        *(reason for kind_of_doubt, reason in _REASONS.items() if (doubt == kind_of_doubt).any()),
        *(f"Warning: {message}" for message, kind in caveats(record) if kind is ConvergenceWarning),
    ]
