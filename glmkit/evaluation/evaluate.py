"""A fit's scores on some rows, beside those of the naive prediction."""

import textwrap
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, DataWarning, NotAvailableError, warn
from glmkit.evaluation import scores
from glmkit.evaluation.confusion import ConfusionMatrix
from glmkit.evaluation.curves import Calibration, DecisionCurve, Lift
from glmkit.evaluation.grouping import Rates, by_column, tenths
from glmkit.evaluation.roc import Roc
from glmkit.evaluation.scored import Scored, new_groups_for, read_data, scored_rows, training_count
from glmkit.evaluation.scores import Forecast, Target
from glmkit.fitting import baseline
from glmkit.fitting.predict import new_rows
from glmkit.fitting.record import Record
from glmkit.fitting.response import in_columns
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import label
from glmkit.lazy import cached_property
from glmkit.plots import classification, regression
from glmkit.plots.calibration import draw_calibration
from glmkit.plots.style import Axes, Figure
from glmkit.report.markup import Markup
from glmkit.report.numbers import format_column
from glmkit.report.table import Exportable, Report, Table
from glmkit.report.text import LINE_WIDTH, counted


class Evaluation(Exportable):
    """How well a fit predicts some rows. It prints and exports as a Table does.

    Attributes
    ----------
    rows : int
        How many rows were scored.
    training_rows : int
        How many of those the model was fitted to.
    skipped : int
        How many rows could not be scored.
    """

    def __init__(
        self, fit: Record, scored: Scored, naive: Forecast, threshold: float, trained: int, notes: list[str]
    ) -> None:
        self.rows, self.training_rows, self.skipped = scored.rows.size, trained, scored.skipped
        self._target, self._forecast, self._index = scored.target, scored.forecast, scored.index
        self._threshold, self._formula, self._notes = threshold, fit.formula.text, notes
        self._naive, self._data, self._positions = naive, scored.data, scored.positions
        self._one_fold = np.zeros(self.rows, dtype=np.intp)

    def _scores(self, forecast: Forecast) -> dict[str, float]:
        by_fold = scores.fold_scores(self._target, forecast, self._threshold, self._one_fold)
        return {name: float(values[0]) for name, values in by_fold.items()}

    @cached_property
    def _metrics(self) -> dict[str, float]:
        return self._scores(self._forecast)

    @cached_property
    def _baseline(self) -> dict[str, float]:
        return self._scores(self._naive)

    @property
    def metrics(self) -> pd.Series:
        """The confusion matrix's metrics with `auc log_loss brier`; for numbers, `rmse mae mean_deviance`.

        Two classes and numbers also have `calibration_intercept` (at a slope of 1), `calibration_slope` and
        `observed_expected`. Counts and amounts have `gini`: twice the area between the diagonal and the
        curve of the observed total against the exposure, in order of predicted rate. It is not normalised.
        """
        return pd.Series(self._metrics)

    @property
    def baseline(self) -> pd.Series:
        """The same metrics for the naive prediction: the training rows' class shares, or their mean."""
        return pd.Series(self._baseline)

    def to_frame(self) -> pd.DataFrame:
        """Every metric, in the columns `model` and `baseline`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.evaluate().to_frame().loc["auc"].round(3).to_dict()
        {'model': 0.933, 'baseline': 0.5}
        """
        return pd.DataFrame({"model": self._metrics, "baseline": self._baseline})

    def _classes(self, wanted: str) -> tuple[Any, ...]:
        if not self._target.classes:
            raise NotAvailableError(
                f"{wanted} needs classes, and the family is {self._target.family.name}. Use metrics or plot()."
            )
        return self._target.response.values

    @cached_property
    def confusion(self) -> ConfusionMatrix:
        """Predicted against actual classes."""
        classes, calls = self._classes("A confusion matrix"), self._forecast.classes(self._threshold)
        table = scores.confusion_tables(self._target, calls, self._one_fold)[0]
        return ConfusionMatrix(table, classes, independent=self._target.independent)

    @cached_property
    def roc(self) -> Roc | dict[Any, Roc]:
        """The ROC curve; for more than two classes, a dict of each class's curve against the rest."""
        if self._target.sets is not None:
            raise NotAvailableError(
                "A ROC curve across matched sets would reward knowing each set's number of cases. "
                "Use metrics, whose auc is taken within the sets."
            )
        y, weights = self._target.outcome.y, self._target.outcome.weights
        classes, ranks = self._classes("A ROC curve"), scores.ranking(self._forecast.values)
        curve = partial(Roc, counts=weights, index=self._index, independent=self._target.independent)
        if len(classes) == 2:
            return curve(y, ranks[0], classes=classes)
        curves = {}
        for code, name in enumerate(classes):
            pair = (f"not {label(name)}", name)
            curves[name] = curve(y == code, ranks[code], classes=pair)
        return curves

    def _rates(self, wanted: str, across_sets: bool = False) -> Rates:
        if self._target.classes > 2:
            raise NotAvailableError(
                f"{wanted} needs two classes, and {self._target.response.name} has {self._target.classes}. Set one "
                f"against the rest, as in evaluate(positive={self._target.response.values[-1]!r})."
            )
        if across_sets and self._target.sets is not None:
            raise NotAvailableError(
                f"{wanted} needs risks, and these predictions are told each matched set's number of cases. "
                "Use metrics or calibration()."
            )
        return Rates.of(self._target, self._forecast.values[0])

    @property
    def _caveats(self) -> list[str]:
        left_out = [f"{counted(self.skipped, 'row')} could not be scored."] * bool(self.skipped)
        which = "These" if self.training_rows == self.rows else f"{self.training_rows} of these"
        return [f"{which} are training rows, which flatter the model."] * bool(self.training_rows) + left_out

    def calibration(self, by: Any = None) -> Calibration:
        """Observed against expected totals, by tenths of the predicted risk or rate, or by a column.

        Parameters
        ----------
        by : str or values, optional
            Any column of the scored data, or a value for each of its rows. Numbers with more than 12
            values are cut into tenths. Missing values make a group of their own.

        Returns
        -------
        Table
            With `size` or `exposure`, `observed`, `expected` and `ratio`, and `plot`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ lwt", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.evaluate().calibration(by="smoke").to_frame()["observed"].tolist()
        [29.0, 30.0]
        """
        rates = self._rates("calibration()")
        groups = None if by is None else by_column(by, self._data, self._positions, rates.weights)
        return Calibration(rates, groups, self._caveats)

    def decision_curve(self, thresholds: Any = None) -> DecisionCurve:
        """The net benefit of treating the rows whose risk is at or above a threshold.

        Parameters
        ----------
        thresholds : float or list of float, optional
            Risks below 1; 0.01 to 0.99 unless given.

        Returns
        -------
        Table
            With `threshold`, `net_benefit` and `treat_all`, and `plot`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.evaluate().decision_curve(0.5).to_frame().round(4).to_numpy().tolist()
        [[0.5, 0.3125, -0.1875]]
        """
        self._classes("A decision curve")
        return DecisionCurve(self._rates("decision_curve()", True), thresholds, self._caveats)

    def lift(self) -> Lift:
        """How much of the events, counts or amounts each tenth of the predictions holds, highest first.

        Returns
        -------
        Table
            With the groups' totals, `lift`, `share`, `gain` and `cumulative_lift`, and `plot`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.evaluate().lift().to_frame()["lift"].round(2).tolist()[:2]
        [2.46, 2.46]
        """
        if self._target.scale == "identity":
            raise NotAvailableError(
                f"lift() needs risks, counts or amounts, and the family is {self._target.family.name}. "
                "Use calibration()."
            )
        return Lift(self._rates("lift()", True), self._caveats)

    @property
    def _rows_text(self) -> str:
        return counted(self.rows, "training row" if self.training_rows == self.rows else "row")

    def plot(self) -> "Figure":
        """Draw the predictions against what happened.

        Two classes get ROC, precision and recall, calibration, and the rates by threshold. More get
        the confusion matrix, and each class's ROC curve and calibration. Numbers get the response
        against its prediction, and calibration.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> figure = fit.evaluate().plot()
        """
        target, forecast, name = self._target, self._forecast, self._target.response.name
        title = f"{name}: {self._rows_text}"

        def points(code: int | None) -> pd.DataFrame:
            rates = Rates.of(target.against_rest(code), forecast.against_rest(code).values[0])
            return rates.points(tenths(rates.predicted, rates.weights))

        def calibration(ax: "Axes") -> "Axes":
            own = self._rates("plot()")
            return draw_calibration(
                points(None), None, own.predicted, own.weights, own.quantity, own.subject, ax
            )

        if not target.classes:
            return regression.evaluation_figure(
                forecast.values[0], target.outcome.y, calibration, name, title
            )
        if isinstance(roc := self.roc, Roc):
            return classification.evaluation_figure(roc.curve, roc.auc, calibration, self._threshold, title)
        curves = [(label(name), each.curve, each.auc) for name, each in roc.items()]
        return classification.classes_figure(self.confusion.counts.to_numpy(), curves, points, title)

    def _report(self) -> Report:
        target, frame = self._target, self.to_frame().loc[self._target.headline]
        model = textwrap.shorten(f"Model: {self._formula}", 2 * LINE_WIDTH, placeholder=" ...")
        title = [*textwrap.wrap(model, LINE_WIDTH, subsequent_indent="    "), f"Scores on {self._rows_text}"]
        if target.classes == 2:
            title[-1] += f"; {target.response.labels[1]} is predicted above {self._threshold:.4g}"
        cells = pd.DataFrame([score_texts(row) for row in frame.to_numpy()], frame.index, frame.columns)
        title, notes = [*title, ""], ["", *self._notes]
        if not target.classes:
            return Report([Table(frame, title=title, notes=notes, cells=cells)])
        counts = self.confusion.counts.rename(index=lambda name: f"Predicted {label(name)}")
        counts = counts.rename(columns=lambda name: f"Actual {label(name)}")
        return Report([Table(frame, title=title, cells=cells), "", Table(counts, notes=notes)])

    def __repr__(self) -> str:
        return repr(self._report())

    def _blocks(self, markup: Markup) -> list[str]:
        return self._report()._blocks(markup)


def score_texts(values: Array) -> list[str]:
    """One metric's values, all with the same decimals."""
    sizes = np.abs(values[~np.isnan(values)])
    if ((sizes == 0) | ((sizes >= 0.01) & (sizes < 1e5))).all():
        return ["NA" if np.isnan(value) else f"{value:.4f}" for value in values]
    return format_column(values, 4)


def _unscored_note(record: Record, data: Snapshot | None, offset: Any, scored: Scored) -> str:
    """Why rows were left out. A missing value gets only this note, but an unseen level also gives a warning."""
    start = f"{counted(scored.skipped, 'row')} could not be scored"
    if data is not None:
        try:
            new_groups = new_groups_for(record, "raise")
            complete = new_rows(record, data, offset=offset, response=True, new_groups=new_groups).rows.size
            reason = "" if complete == scored.rows.size else "Some depend on an aliased coefficient."
        except DataError as error:
            reason = str(error).partition(" Recode it")[0]
        if reason:
            warn(f"{start}, so the scores leave them out. {reason} Recode or drop those rows.", DataWarning)
            return f"{start}. {reason}"
    return f"{start}, for a missing value{' or a weight of 0' * (scored.target.outcome.weights is not None)}."


def _baseline_note(target: Target) -> str:
    if target.sets is not None:
        return (
            "The baseline gives every row its own set's share of cases, and the AUC is taken within the sets."
        )
    if target.classes:
        return "The baseline gives every row the class shares of the training rows."
    moved = target.outcome.offset is not None and baseline.follows_offset(target.response, target.family)
    return f"The baseline predicts the mean of the training rows{', adjusted by the offset' * moved}."


@quietly
def evaluate(
    record: Record, data: Any = None, threshold: float = 0.5, offset: Any = None, positive: Any = None
) -> Evaluation:
    """Score the training rows, or those of `data`."""
    snapshot = read_data(record, data)
    scored = scored_rows(record, snapshot, offset, "evaluate()")
    target, size, request = scored.target, scored.rows.size, record.recipe.request
    code = target.positive_code(positive)
    trained = size if snapshot is None else training_count(record, scored)
    if (shares := target.shares_of_sets()) is None:
        shares = baseline.predict(
            record.baseline, target.response, record.family, target.outcome.offset, size
        )
    naive, target = Forecast(shares).against_rest(code), target.against_rest(code)
    scored = replace(scored, target=target, forecast=scored.forecast.against_rest(code))
    target.check_threshold(threshold)
    notes = [_baseline_note(target)]
    if trained:
        which = "These are training rows" if trained == size else f"{trained} of these are training rows"
        notes.append(f"{which}, so the scores are optimistic. Use other rows, or gk.cross_validate.")
    if target.classes and not target.independent:
        notes.append("The rows are clustered or sampled, so the scores have no intervals or tests.")
    if snapshot is not None and new_groups_for(record, ""):
        notes.append("Groups that the fit has seen get their own effects, and others an effect of 0.")
    notes += ["Each count in the response's columns is scored as a row."] * in_columns(
        record.formula, record.response
    )
    notes += scores.selection_notes(record) if snapshot is None else []
    if scored.skipped:
        notes.append(_unscored_note(record, snapshot, offset, scored))
    for node in request.all_weights.values():
        columns = [name for name in node.names() if name not in request.bindings.constants]
        if snapshot is not None and any(name not in snapshot for name in columns):
            notes.append(f"The data lack the weights {node.text}, so the scores do not use them.")
        else:
            notes.append(f"The scores and counts are weighted by {node.text}.")
    if impossible := int(scores.ruled_out(target, scored.forecast).sum()):
        rule = scores.floor_rule(target)
        notes.append(f"In {counted(impossible, 'row')} the model rules out what happened. {rule}")
    return Evaluation(record, scored, naive, threshold, trained, notes)
