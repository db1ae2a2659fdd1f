"""Scores of predictions against what happened, for any number of folds at once."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly, weighted
from glmkit.engine.rows import Outcome, Rows
from glmkit.errors import GlmkitError, check_choice, check_number
from glmkit.evaluation.calibration import fold_lines
from glmkit.evaluation.confusion import count_tables, table_metrics
from glmkit.evaluation.labels import find_level
from glmkit.evaluation.roc import fold_auc
from glmkit.families import Family
from glmkit.fitting import predict
from glmkit.fitting.record import Record
from glmkit.fitting.response import Response
from glmkit.fitting.weights import without_class_weights
from glmkit.formula.frame import Frame
from glmkit.formula.groups import coded
from glmkit.report.text import counted

# The least probability that log loss takes, as in caret's mnLogLoss.
FLOOR = 1e-15
CALIBRATION = ("calibration_intercept", "calibration_slope", "observed_expected")


@cache
def _table_names() -> tuple[str, ...]:
    return tuple(table_metrics(np.eye(2)))


@dataclass(frozen=True, eq=False)
class Target:
    """The observed response. With two classes `outcome.y` is the share of events, and with more a class code.

    Rows that are clustered or sampled are not `independent`, so their scores have no intervals or tests.
    Predictions that are conditional on each matched set's number of cases have the rows' `sets`.
    """

    response: Response
    family: Family
    outcome: Outcome
    independent: bool = True
    sets: Array | None = None

    @classmethod
    def of(cls, record: Record, outcome: Outcome, frame: Frame) -> "Target":
        response = replace(record.response, class_weights=None)
        if len(response.labels) == 2:
            response = replace(response, kind="numbers")
            outcome = replace(outcome, y=outcome.y.astype(float, copy=False))
        request = record.recipe.request
        design = request.cluster or request.strata or request.sampling_weights or response.sampled
        design = design or any(term.kind != "absorbed" for term in record.formula.groups)
        sets = [frame.groups[term.name].codes for term in record.formula.groups if term.kind == "sets"]
        return cls(response, record.family, outcome, not design, *sets)

    @classmethod
    def in_training(cls, record: Record, verb: str) -> "Target":
        """The rows that a model was fitted to, without its class weights."""
        return cls.of(record, without_class_weights(record, verb), record.rows(verb)[0])

    @property
    def classes(self) -> int:
        """The number of classes, or 0 for a numeric response."""
        return len(self.response.labels)

    @property
    def headline(self) -> list[str]:
        """The metrics that a printout shows."""
        if not self.classes:
            return ["rmse", "mae", "mean_deviance"]
        rates = ["sensitivity", "specificity"] if self.classes == 2 else ["balanced_accuracy"]
        return ["accuracy", "kappa", *rates, "f1", "auc", "log_loss", "brier"]

    @property
    def scale(self) -> str:
        """Where calibration is judged: "logit" for risks and shares, "log" for counts and amounts, or "identity"."""
        low, high = self.family.mean_range
        if self.classes or (low, high) == (0, 1):
            return "logit"
        return "log" if low >= 0 and high == np.inf else "identity"

    @property
    def exposure(self) -> Array | None:
        """What a log offset multiplies a count or an amount by."""
        exposed = self.scale == "log" and self.family.link.name == "log"
        return np.exp(self.outcome.offset) if exposed and self.outcome.offset is not None else None

    @property
    def metrics(self) -> list[str]:
        """The name of every metric, in the order of `fold_scores`."""
        if not self.classes:
            return ["rmse", "mae", "mean_deviance", *CALIBRATION, *["gini"] * (self.scale == "log")]
        return [*_table_names(), "auc", "log_loss", "brier", *CALIBRATION * (self.classes == 2)]

    def positive_code(self, positive: Any) -> int | None:
        """The position of the class that `positive=` names, or None if that changes nothing."""
        if positive is None:
            return None
        if not self.classes:
            raise GlmkitError(
                f"positive={positive!r} needs a response with classes, and {self.response.name} has none. "
                "Leave it out."
            )
        code = find_level(positive, self.response.labels)
        return None if (self.classes, code) == (2, 1) else code

    def against_rest(self, code: int | None) -> "Target":
        """Two classes, of which the second is the one at this position."""
        if code is None:
            return self
        labels, values, y = self.response.labels, self.response.values, self.outcome.y
        if self.classes == 2:
            labels, values, y = labels[::-1], values[::-1], 1 - y
        else:
            rest = f"not {labels[code]}"
            labels, values, y = (rest, labels[code]), (rest, values[code]), (y == code).astype(float)
        response = replace(self.response, labels=labels, values=values, kind="numbers")
        return replace(self, response=response, outcome=replace(self.outcome, y=y))

    def bounded(self, means: Array) -> Array:
        """Predictions as they are scored. On new rows the log and identity links can give risks outside 0 to 1."""
        return means.clip(0, 1) if self.classes else means

    def take(self, rows: Array) -> "Target":
        return replace(
            self, outcome=self.outcome.take(rows), sets=None if self.sets is None else self.sets[rows]
        )

    def shares_of_sets(self) -> Array | None:
        """The naive prediction within matched sets: each set's own share of cases."""
        if self.sets is None:
            return None
        y, weights = self.outcome.y, self.outcome.weights
        return np.asarray(
            np.bincount(self.sets, weighted(y, weights))[self.sets]
            / np.bincount(self.sets, weights)[self.sets]
        )[None]

    def check_threshold(self, threshold: float) -> None:
        check_number("threshold", threshold, 0, 1, closed=True)
        if threshold != 0.5 and self.classes != 2:
            raise GlmkitError(
                f"threshold={threshold} needs a response with two classes, "
                f"and {self.response.name} has {self.classes or 'none'}. Leave it out."
            )


@dataclass(frozen=True, eq=False)
class Forecast:
    """`values` are (1, rows) means or probabilities of the event, or (classes, rows) probabilities.

    A classifier without probabilities has `calls`, its own class codes, and its values only rank the rows.
    """

    values: Array
    calls: Array | None = None

    @classmethod
    def of(cls, means: Array) -> "Forecast":
        """From a model's means. With two classes, only the probability of the second is kept."""
        return cls(means[1:] if len(means) == 2 else means)

    def against_rest(self, code: int | None) -> "Forecast":
        """The forecast for `Target.against_rest`."""
        if code is None:
            return self
        values = 1 - self.values if len(self.values) == 1 else self.values[[code]]
        return Forecast(values, None if self.calls is None else self.calls == code)

    def classes(self, threshold: float) -> Array:
        if self.calls is not None:
            return self.calls
        return np.asarray(self.values[0] > threshold if len(self.values) == 1 else self.values.argmax(0))


def row_means(record: Record, rows: Rows) -> Array:
    """A fit's (1, rows) means, or its (classes, rows) probabilities."""
    return rows.per_row(lambda block: predict.means(record, predict.linear_predictors(record, block)))


def ranking(values: Array) -> Array:
    """The values without their last bits, so that rounding in a matrix product does not break ties."""
    bits = np.ascontiguousarray(values, dtype=float).view(np.int64)
    return np.asarray(((bits + 512) & ~1023).view(float))


def tied(values: Array) -> Array:
    """The values, made equal where they differ only by rounding, as rates do once an exposure is divided out."""
    order = np.argsort(values)
    rising, merged = values[order], np.empty(len(values))
    first = np.r_[True, ~np.isclose(rising[1:], rising[:-1], rtol=1e-13, atol=0)]
    merged[order] = rising[first][np.cumsum(first) - 1]
    return merged


def confusion_tables(target: Target, calls: Array, folds: Array) -> Array:
    """A table for each fold, with rows predicted and columns actual."""
    y, weights = target.outcome.y, target.outcome.weights
    if target.classes > 2 or target.outcome.binary:
        return count_tables(y.astype(np.intp), calls, target.classes, folds, weights)
    failures = count_tables(np.full(len(y), 0), calls, 2, folds, weighted(1 - y, weights))
    tables = failures + count_tables(np.full(len(y), 1), calls, 2, folds, weighted(y, weights))
    # A share times its trials is whole only up to rounding.
    return np.where(np.isclose(tables, tables.round(), rtol=1e-10, atol=0), tables.round(), tables)


def _of_actual(target: Target, values: Array) -> Array:
    return np.asarray(np.take_along_axis(values, target.outcome.y[None], 0)[0])


@quietly
def row_losses(target: Target, values: Array) -> Array:
    """Each row's log loss or unit deviance, with the prediction held `FLOOR` inside its range."""
    y = target.outcome.y
    if not target.classes:
        low, high = target.family.mean_range
        return target.family.unit_deviance(y, values[0].clip(low + FLOOR, high - FLOOR))
    if target.classes > 2:
        return np.asarray(-np.log(np.maximum(_of_actual(target, values), FLOOR)))
    event, other = np.maximum(values[0], FLOOR), np.maximum(1 - values[0], FLOOR)
    return np.asarray(-y * np.log(event) - (1 - y) * np.log(other))


def ruled_out(target: Target, forecast: Forecast) -> Array:
    """Which rows had an outcome that the prediction held impossible."""
    y, values = target.outcome.y, forecast.values
    if forecast.calls is not None:
        return np.zeros(len(y), dtype=bool)
    if target.classes > 2:
        return _of_actual(target, values) < FLOOR
    low, high = (0, 1) if target.classes else target.family.mean_range
    return np.asarray(((values[0] < low + FLOOR) & (y > low)) | ((values[0] > high - FLOOR) & (y < high)))


def floor_rule(target: Target) -> str:
    """The sentence that says how the rows of `ruled_out` are scored."""
    if target.classes:
        return f"Log loss takes that probability as {FLOOR:g}, which costs {-np.log(FLOOR):.1f} a row."
    return f"The deviance takes such a mean as lying {FLOOR:g} inside the family's range."


def _auc(target: Target, values: Array, folds: Array) -> Array:
    """With several classes, each is set against the rest, and those that occur are averaged."""
    y, weights = target.outcome.y, target.outcome.weights
    if target.sets is not None:  # only a case and a control of one set make a pair
        cells, _ = coded(folds * (int(target.sets.max()) + 1) + target.sets)
        pairs = np.bincount(cells, weighted(y, weights)) * np.bincount(cells, weighted(1 - y, weights))
        within, owners = fold_auc(ranking(values[0]), y, cells, weights), np.zeros(len(pairs), dtype=np.intp)
        owners[cells] = folds
        return np.asarray(
            np.bincount(owners, np.where(pairs > 0, within * pairs, 0)) / np.bincount(owners, pairs)
        )
    if target.classes == 2:
        return fold_auc(ranking(values[0]), y, folds, weights)
    by_class = [fold_auc(ranking(row), y == code, folds, weights) for code, row in enumerate(values)]
    return np.asarray(np.nansum(by_class, 0) / np.isfinite(by_class).sum(0))


def _gini(target: Target, values: Array, folds: Array) -> Array:
    """Twice the area between the diagonal and the curve of the observed total against the exposure.

    That is 2 AUC - 1 with the observed total as the cases and the exposure as the controls.
    """
    y, exposure = target.outcome.y, target.exposure
    rates = ranking(values) if exposure is None else tied(values / exposure)
    cases = y / (y.mean() or 1)  # on one scale, so that their sum keeps the digits of both
    both = cases + (1 if exposure is None else exposure / exposure.mean())
    gini = 2 * fold_auc(rates, cases / both, folds, weighted(both, target.outcome.weights)) - 1
    return np.where(np.abs(gini) < 1e-12, 0, gini)


def _observed_expected(target: Target, values: Array, folds: Array) -> Array:
    y, weights = target.outcome.y, target.outcome.weights
    observed, expected = (np.bincount(folds, weighted(own, weights)) for own in (y, values))
    # The ratio means nothing on a scale that crosses 0, or where the sets' totals were given.
    return np.where((expected > 0) & (target.sets is None and y.min() >= 0), observed / expected, np.nan)


@quietly
def fold_scores(
    target: Target, forecast: Forecast, threshold: float, folds: Array, names: Collection[str] | None = None
) -> dict[str, Array]:
    """The metrics in `names`, or all, for each fold (numbered 0, 1, …), weighted by the rows' weights."""
    y, weights, values = target.outcome.y, target.outcome.weights, forecast.values
    sizes, known = np.bincount(folds, weights), target.metrics
    for name in names or ():
        check_choice("metrics", name, known)

    def mean(by_row: Array) -> Array:
        return np.asarray(np.bincount(folds, weighted(by_row, weights)) / sizes)

    def squares() -> Array:
        if target.classes == 2:
            return np.asarray(y * (1 - values[0]) ** 2 + (1 - y) * values[0] ** 2)
        return np.asarray((values**2).sum(0) - 2 * _of_actual(target, values) + 1)

    single: dict[str, Callable[[], Array]] = {
        "rmse": lambda: np.sqrt(mean((y - values[0]) ** 2)),
        "mae": lambda: mean(np.abs(y - values[0])),
        "mean_deviance": lambda: mean(row_losses(target, values)),
        "log_loss": lambda: mean(row_losses(target, values)),
        "auc": lambda: _auc(target, values, folds),
        "brier": lambda: mean(squares()),
        "observed_expected": lambda: _observed_expected(target, values[0], folds),
        "gini": lambda: _gini(target, values[0], folds),
    }
    wanted = [name for name in known if names is None or name in names]
    found: dict[str, Array] = {}
    if forecast.calls is not None:
        found = dict.fromkeys(("log_loss", "brier", *CALIBRATION), sizes * np.nan)
    for name in wanted:
        if name in found:
            continue
        if name in single:
            found[name] = single[name]()
        elif name in CALIBRATION:
            found["calibration_intercept"], found["calibration_slope"] = fold_lines(target, values[0], folds)
        else:
            tables = confusion_tables(target, forecast.classes(threshold), folds)
            found |= table_metrics(tables, independent=target.independent)
    return {name: found[name] for name in wanted}


def selection_notes(record: Record) -> list[str]:
    """What scores of the training rows have to say of those that the fit found uninformative."""
    if record.training is None or record.training.complete is None:
        return []
    count = counted(record.training.complete[0].size - record.counts.size, "row", ",")
    return [
        f"The scores leave out {count} whose groups carry no information, so they do not describe all the data."
    ]
