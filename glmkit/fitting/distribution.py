"""The distribution that a fit gives one observation, with its weights read as the fit read them."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Array, fractional, quietly
from glmkit.engine.rows import Outcome, Rows
from glmkit.errors import DataError, NotAvailableError
from glmkit.families import Family
from glmkit.fitting.model import Model
from glmkit.fitting.predict import linear_predictors, means
from glmkit.fitting.record import Record
from glmkit.fitting.response import in_columns

# Past this a float no longer holds every whole number.
LARGEST_COUNT = 2.0**52


def predictors(record: Record, rows: Rows) -> Array:
    return rows.per_row(lambda block: linear_predictors(record, block))


def is_whole(values: Any) -> bool:
    return not fractional(np.asarray(values), rounded=True).any()


def has_trials(record: Record) -> bool:
    """Whether the response is cbind(successes, failures), whose classes are named after its columns."""
    response = record.response
    return bool(response.labels) and not response.coded and isinstance(response.values[0], str)


def weighs_counts(record: Record) -> bool:
    """Whether a count has prior weights, which are either exposures or numbers of cases."""
    return record.family.counts and record.recipe.request.weights is not None and not record.response.sampled


@dataclass(frozen=True, eq=False)
class Distribution:
    """With `rates`, the response is a count over its weight. `eta` is (predictors, rows)."""

    record: Record
    verb: str
    rates: bool = False

    @classmethod
    def of(cls, record: Record, verb: str, remedy: str = "") -> "Distribution":
        """That of a fit which has one. A loaded fit does not know whether it has `rates`."""
        model, reason = record.model, ""
        rates = bool(weighs_counts(record) and record.training and not record.training.source.whole)
        found = cls(record, verb, rates)
        if "a likelihood" in model.lacks:
            reason = f"{model.name}() gives only its mean. {remedy or 'Use gk.glm or gk.glmer.'}"
        elif record.recipe.class_weight is not None:
            reason = f"class weights distort the fitted probabilities. {remedy or 'Leave out class_weight.'}"
        elif in_columns(record.formula, record.response):
            reason = (
                "that of counts in columns is not offered. Melt the data, and give the counts as weights=."
            )
        elif found.of_family and model.link_name == "linear predictor":
            reason = f"the {model.name} model defines neither draw nor probability_bounds. {remedy}"
        if reason:
            raise NotAvailableError(f"{verb} needs the response's distribution, and {reason}".strip())
        return found

    @property
    def of_family(self) -> bool:
        """Whether the model leaves the distribution to its family."""
        kind = type(self.record.model)
        inherited = kind.draw is Model.draw and kind.probability_bounds is Model.probability_bounds
        return inherited and not self.record.response.by_class

    def _absent(self) -> NotAvailableError:
        return NotAvailableError(
            f"{self.verb} needs the response's distribution, and the {self.record.family.name} family gives only "
            "its mean and variance. Use a family with a likelihood, such as 'negative_binomial' or 'beta_binomial'."
        )

    def single(self, outcome: Outcome) -> Outcome:
        """The outcome with weights that count cases as frequencies, so that `size` is that of one observation."""
        record = self.record
        cases = not self.rates if record.family.counts else record.response.binary and record.response.labels
        if not cases or outcome.weights is None:
            return outcome
        return replace(outcome, frequencies=outcome.counts * outcome.precision)

    def _exposed(self, exposure: Array) -> Family:
        """The family of a count over so much exposure. As in any sum of such counts, θ grows with it."""
        if not self.of_family:
            raise NotAvailableError(
                f"{self.verb} needs counts, not rates. Give the exposure as offset(log(...))."
            )
        family = copy.copy(self.record.family)
        if hasattr(family, "theta"):
            family.theta = family.theta * exposure
        return family

    def _check_trials(self, outcome: Outcome) -> None:
        if self.record.response.labels and not is_whole(outcome.size):
            raise DataError(
                f"{self.verb} needs a whole number of trials for {self.record.response.name} in every row. "
                "Correct the trials, or the weights that give them."
            )

    @quietly
    def in_range(self, eta: Array) -> Array:
        """Which rows have a mean that the response can have."""
        mean, family = means(self.record, eta), self.record.family
        if self.record.response.by_class:
            return np.asarray(np.isfinite(mean).all(0))
        low, high = family.mean_range[0], LARGEST_COUNT if family.counts else family.mean_range[1]
        inside = (low < mean[0]) & (mean[0] < high)
        ends = family.includes_ends & np.isfinite(mean[0]) & ((mean[0] == low) | (mean[0] == high))
        return np.asarray(inside | ends)

    @quietly
    def draw(self, eta: Array, outcome: Outcome, rng: np.random.Generator) -> Array:
        """A random `y` for each row, or NaN where it has no mean."""
        record, values = self.record, np.full(eta.shape[1], np.nan)
        if not (usable := self.in_range(eta)).all():
            eta, outcome = eta[:, usable], outcome.take(usable)
        if self.rates:
            drawn = self._exposed(outcome.size).draw(means(record, eta)[0] * outcome.size, 1.0, 1.0, rng)
        else:
            drawn = record.model.draw(record, eta, outcome, rng)
        if drawn is None:
            raise self._absent()
        self._check_trials(outcome)
        values[usable] = drawn / outcome.size if self.rates else drawn
        return values

    @quietly
    def bounds(self, eta: Array, outcome: Outcome) -> Array:
        """P(Y < y) and P(Y ≤ y), as (2, rows)."""
        record, size = self.record, outcome.size
        if record.groups and record.groups.reads_response and np.any(size > 1):
            raise NotAvailableError(
                f"{self.verb} needs independent trials, and a matched set's are not. Give each its own row."
            )
        if self.rates:
            counts = outcome.y * size
            counts = np.where(np.abs(counts - np.rint(counts)) < 1e-3, np.rint(counts), counts)
            found = self._exposed(size).probability_bounds(counts, means(record, eta)[0] * size, 1.0, 1.0)
        else:
            found = record.model.probability_bounds(record, eta, outcome)
        if found is None:
            raise self._absent()
        return np.array(found)
