"""Scores of predictions against what happened, for any number of folds at once."""

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array, quietly, weighted
from glmkit.engine.rows import Outcome, Rows
from glmkit.errors import GlmkitError, check_number
from glmkit.evaluation.confusion import count_tables, table_metrics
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


@quietly
def fold_scores(target: Target, forecast: Forecast, threshold: float, folds: Array) -> dict[str, Array]:
    """Every metric for each fold (numbered 0, 1, …), as a mean weighted by the rows' weights."""
    y, weights, values = target.outcome.y, target.outcome.weights, forecast.values
    sizes = np.bincount(folds, weights)

    def mean(by_row: Array) -> Array:
        return np.asarray(np.bincount(folds, weighted(by_row, weights)) / sizes)

    if not target.classes:
        errors = y - values[0]
        deviance = mean(row_losses(target, values))
        return {"rmse": np.sqrt(mean(errors**2)), "mae": mean(np.abs(errors)), "mean_deviance": deviance}
    scores = table_metrics(
        confusion_tables(target, forecast.classes(threshold), folds), independent=target.independent
    )
    scores["auc"] = _auc(target, values, folds)
    if forecast.calls is not None:
        return scores | {"log_loss": sizes * np.nan, "brier": sizes * np.nan}
    if target.classes == 2:
        squares = y * (1 - values[0]) ** 2 + (1 - y) * values[0] ** 2
    else:
        squares = (values**2).sum(0) - 2 * _of_actual(target, values) + 1
    return scores | {"log_loss": mean(row_losses(target, values)), "brier": mean(squares)}


def selection_notes(record: Record) -> list[str]:
    """What scores of the training rows have to say of those that the fit found uninformative."""
    if record.training is None or record.training.complete is None:
        return []
    count = counted(record.training.complete[0].size - record.counts.size, "row", ",")
    return [
        f"The scores leave out {count} whose groups carry no information, so they do not describe all the data."
    ]
