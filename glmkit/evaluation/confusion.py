"""The confusion matrix and the metrics that follow from its counts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError
from glmkit.evaluation.labels import common_classes, find_level, read_pairs
from glmkit.formula.values import label
from glmkit.lazy import cached_property
from glmkit.report.markup import Markup
from glmkit.report.numbers import format_column, format_number, format_pvalues, round_to
from glmkit.report.table import Exportable, Report, Table
from glmkit.report.text import LINE_WIDTH, missingness_lines, one_line

_DIGITS = 4
_TITLE = "Confusion Matrix and Statistics"
_CLASS_LINES = {
    "Sensitivity": "sensitivity",
    "Specificity": "specificity",
    "Pos Pred Value": "precision",
    "Neg Pred Value": "negative_predictive_value",
    "Precision": "precision",
    "Recall": "sensitivity",
    "F1": "f1",
    "Prevalence": "prevalence",
    "Detection Rate": "detection_rate",
    "Detection Prevalence": "detection_prevalence",
    "Balanced Accuracy": "balanced_accuracy",
}


def count_tables(
    actual: Array, predicted: Array, classes: int, folds: Array | None = None, counts: Array | None = None
) -> Array:
    """The table of class codes, rows predicted and columns actual; with `folds` (0, 1, …), one for each."""
    cells = predicted.astype(np.intp) * classes + actual
    shape: tuple[int, ...] = (classes, classes)
    if folds is not None:
        cells += folds.astype(np.intp) * classes**2
        shape = (int(folds.max()) + 1, *shape)
    return np.bincount(cells, counts, math.prod(shape)).reshape(shape)


@quietly
def class_metrics(tables: Array) -> dict[str, Array]:
    """Each class against the rest, from tables of shape (..., k, k) to arrays of shape (..., k)."""
    tables = np.asarray(tables, dtype=float)
    others = 1 - np.eye(tables.shape[-1])
    # Sums alone: differences of weighted counts would leave rounding error where there should be a zero.
    hits = np.diagonal(tables, axis1=-2, axis2=-1)
    false_alarms, misses = (tables * others).sum(-1), (tables * others).sum(-2)
    rejections = (tables @ others * others).sum(-2)
    rows = tables.sum((-2, -1))[..., None]
    sensitivity, specificity = hits / (hits + misses), rejections / (rejections + false_alarms)
    precision = hits / (hits + false_alarms)
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "precision": precision,
        "negative_predictive_value": rejections / (rejections + misses),
        "f1": 2 * precision * sensitivity / (precision + sensitivity),
        "prevalence": (hits + misses) / rows,
        "detection_rate": hits / rows,
        "detection_prevalence": (hits + false_alarms) / rows,
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "false_positive_rate": false_alarms / (rejections + false_alarms),
        "false_negative_rate": misses / (hits + misses),
    }


@quietly
def overall_metrics(tables: Array) -> dict[str, Array]:
    """Accuracy, kappa and their tests, from tables of shape (..., k, k) to arrays of shape (...)."""
    tables = np.asarray(tables, dtype=float)
    right = np.trace(tables, axis1=-2, axis2=-1)
    wrong = (tables * (1 - np.eye(tables.shape[-1]))).sum((-2, -1))
    rows = right + wrong
    actual, predicted = tables.sum(-2), tables.sum(-1)
    accuracy, commonest = right / rows, actual.max(-1) / actual.sum(-1)
    chance = np.vecdot(actual, predicted) / rows**2
    # The interval is Clopper and Pearson's, and the test is the exact binomial one.
    upper_tail = scipy.special.betainc(right, wrong + 1, commonest)
    return {
        "accuracy": accuracy,
        "accuracy_low": np.where(right > 0, scipy.special.betaincinv(right, wrong + 1, 0.025), accuracy),
        "accuracy_high": np.where(wrong > 0, scipy.special.betaincinv(right + 1, wrong, 0.975), accuracy),
        "no_information_rate": commonest,
        "accuracy_pvalue": np.where(right > 0, upper_tail, 1 - accuracy),
        "kappa": (accuracy - chance) / (1 - chance),
        "mcnemar_pvalue": _mcnemar(tables),
    }


def _mcnemar(tables: Array) -> Array:
    """The test of symmetry, with the continuity correction that R applies to two classes."""
    i, j = np.triu_indices(tables.shape[-1], 1)
    above, below = tables[..., i, j], tables[..., j, i]
    gap = np.maximum(np.abs(above - below) - (len(i) == 1), 0)
    return np.asarray(scipy.special.chdtrc(len(i), (gap**2 / (above + below)).sum(-1)))


@quietly
def table_metrics(tables: Array, positive: int = 1, independent: bool = True) -> dict[str, Array]:
    """Every metric of a stack of tables (..., k, k), whose counts may be weighted. NaN where undefined.

    With two classes the rates are those of the class at position `positive`. With more they are
    macro averages: see `ConfusionMatrix`.
    """
    overall, by_class = overall_metrics(tables), class_metrics(tables)
    if not independent:
        tests = "accuracy_low", "accuracy_high", "accuracy_pvalue", "mcnemar_pvalue"
        overall |= {name: overall[name] * np.nan for name in tests}
    if tables.shape[-1] == 2:
        return overall | {name: rates[..., positive] for name, rates in by_class.items()}
    occurs = by_class["prevalence"] > 0
    for name in ("precision", "f1"):  # leaving out a class that is never found would reward missing it
        by_class[name] = np.nan_to_num(by_class[name])
    means = {name: rates.sum(-1, where=occurs) / occurs.sum(-1) for name, rates in by_class.items()}
    return overall | means


class ConfusionMatrix(Exportable):
    """Predicted against actual classes, with the statistics of caret's ``confusionMatrix``.

    Parameters
    ----------
    table : array of shape (k, k)
        The counts, which may be weighted. Rows are predicted and columns actual.
    classes : sequence
        The k labels.
    positive : int
        With two classes, the position of the positive one.
    dropped : int
        How many incomplete pairs were left out.
    independent : bool
        If the rows are not, the interval and the tests are NaN.
    """

    def __init__(
        self,
        table: Array,
        classes: Sequence[Any],
        positive: int = 1,
        dropped: int = 0,
        independent: bool = True,
    ) -> None:
        self._independent = independent
        self._table = table.astype(np.int64) if (table % 1 == 0).all() else table
        self._classes, self._positive, self._dropped = list(classes), positive, dropped

    @property
    def positive(self) -> Any:
        """The positive class, or None if there are more than two classes."""
        return self._classes[self._positive] if len(self._classes) == 2 else None

    @property
    def counts(self) -> pd.DataFrame:
        """The counts: rows are predicted and columns actual."""
        index = pd.Index(self._classes, name="Prediction")
        return pd.DataFrame(self._table, index, index.rename("Reference"), copy=True)

    @property
    def metrics(self) -> pd.Series:
        """The overall statistics, then the positive class's rates. NaN where undefined.

        With more than two classes the rates are averaged over the classes that actually occur. There
        a class that is never predicted rightly has a precision and an F1 of 0, as in scikit-learn.
        """
        return pd.Series(self._metrics)

    @property
    def by_class(self) -> pd.DataFrame:
        """The rates of each class (a row) against all the others."""
        return pd.DataFrame(class_metrics(self._table), pd.Index(self._classes, name="class"))

    def to_frame(self) -> pd.DataFrame:
        """The counts.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.confusion_matrix([0, 0, 1, 1], [0, 1, 1, 1]).to_frame().to_numpy().tolist()
        [[1, 0], [1, 2]]
        """
        return self.counts

    @cached_property
    def _metrics(self) -> dict[str, float]:
        metrics = table_metrics(self._table, self._positive, self._independent)
        return {name: float(value) for name, value in metrics.items()}

    def _statistics(self) -> list[tuple[str, str]]:
        """The printout's names and values, with blank pairs between their groups."""
        metrics = self._metrics
        rounded = {
            name: "NaN" if math.isnan(value) else format_number(round_to(value, _DIGITS))
            for name, value in metrics.items()
        }
        better, mcnemar = format_pvalues([metrics["accuracy_pvalue"], metrics["mcnemar_pvalue"]], _DIGITS)
        gap = ("", "")
        lines = [
            ("Accuracy", rounded["accuracy"]),
            ("95% CI", f"({rounded['accuracy_low']}, {rounded['accuracy_high']})"),
            ("No Information Rate", rounded["no_information_rate"]),
            ("P-Value [Acc > NIR]", better),
            gap,
            ("Kappa", rounded["kappa"]),
            gap,
            ("Mcnemar's Test P-Value", mcnemar),
        ]
        if not self._independent:
            lines = [lines[0], lines[2], gap, lines[5]]
        if len(self._classes) > 2:
            return lines
        rates = _rate_texts(self.metrics)
        width = max(map(len, rates))
        lines += [gap, *((name, text.rjust(width)) for name, text in zip(_CLASS_LINES, rates, strict=True))]
        return [*lines, gap, ("'Positive' Class", one_line(label(self.positive))), gap]

    def _class_cells(self) -> pd.DataFrame:
        texts = [_rate_texts(rates) for _, rates in self.by_class.iterrows()]
        headings = [f"Class: {one_line(label(name))}" for name in self._classes]
        return pd.DataFrame(texts, headings, list(_CLASS_LINES)).T

    def _counts_text(self) -> list[str]:
        names = [one_line(label(name)) for name in self._classes]
        flat = self._table.ravel().tolist()
        texts = format_column(flat) if self._table.dtype.kind == "f" else list(map(str, flat))
        width, longest = max(map(len, texts)), max(map(len, names))
        cells = np.reshape([text.rjust(width) for text in texts], self._table.shape)
        margin = max(len("Prediction"), longest + 2)
        stub = [name.ljust(longest).rjust(margin) for name in names]
        frame = pd.DataFrame(cells, stub, names)
        return _matrix_lines(frame, "Prediction", above=[" " * margin + "Reference"])

    def __repr__(self) -> str:
        statistics = [("", ""), *self._statistics()]
        left, right = (max(map(len, side)) for side in zip(*statistics, strict=True))
        body = [f" {name:>{left}} {':' if name else ' '} {text:<{right}}" for name, text in statistics]
        if len(self._classes) > 2:
            by_class = _matrix_lines(self._class_cells())
            body = ["", "Overall Statistics", *body, "", "Statistics by Class:", "", *by_class]
        return "\n".join([_TITLE, "", *self._counts_text(), *body, *missingness_lines(self._dropped)])

    def _blocks(self, markup: Markup) -> list[str]:
        statistics = pd.DataFrame({"Value": {name: text for name, text in self._statistics() if name}})
        counts = self.counts.rename(index=lambda name: f"Prediction: {label(name)}")
        counts = counts.rename(columns=lambda name: f"Reference: {label(name)}")
        notes = missingness_lines(self._dropped)
        parts = [Table(counts, title=[_TITLE], notes=notes), Table(statistics, cells=statistics)]
        if len(self._classes) > 2:
            parts.append(Table(self.by_class, title=["Statistics by Class"], cells=self._class_cells()))
        return Report(parts)._blocks(markup)


def _rate_texts(rates: pd.Series) -> list[str]:
    """One class's lines. As in caret, NA is a rate that lacks a class, and NaN is 0/0 from other rates."""
    values = {line: rates[name] for line, name in _CLASS_LINES.items()}
    one_class = math.isnan(rates["balanced_accuracy"])
    if one_class:
        values["Pos Pred Value"] = values["Neg Pred Value"] = math.nan
    derivable = dict.fromkeys(("Pos Pred Value", "Neg Pred Value"), not one_class)
    derivable["F1"] = not math.isnan(rates["precision"] + rates["sensitivity"])
    texts = zip(values, format_column(values.values(), _DIGITS), strict=True)
    return ["NaN" if text == "NA" and derivable.get(line) else text for line, text in texts]


def _matrix_lines(cells: pd.DataFrame, corner: str = "", above: Sequence[str] = ()) -> list[str]:
    """A matrix of text as R prints it, in as many blocks of columns as the line width needs."""
    stub = [corner, *cells.index]
    margin = max(map(len, stub))
    blocks: list[list[str]] = []
    for heading, column in cells.items():
        texts = [heading, *column]
        width = max(map(len, texts)) + 1
        if not blocks or len(blocks[-1][0]) + width > LINE_WIDTH:
            blocks.append([text.ljust(margin) for text in stub])
        blocks[-1] = [line + text.rjust(width) for line, text in zip(blocks[-1], texts, strict=True)]
    return [line for block in blocks for line in (*above, *block)]


def confusion_matrix(actual: Any, predicted: Any, positive: Any = None) -> ConfusionMatrix:
    """Count predicted against actual classes, as caret's ``confusionMatrix`` does.

    Parameters
    ----------
    actual, predicted : Series, array or list
        Class labels of any type; 1, 1.0 and True are the same label. Two Series are matched by
        their index. Pairs with a missing value are left out, and the printout says how many.
    positive : label, optional
        The positive one of two classes; the second level unless given.

    Returns
    -------
    ConfusionMatrix
        With `counts` (rows predicted, columns actual), `metrics` and `by_class`.

    Examples
    --------
    >>> import glmkit as gk
    >>> matrix = gk.confusion_matrix(["no", "no", "yes", "yes"], ["no", "yes", "yes", "yes"])
    >>> matrix.counts
    Reference   no  yes
    Prediction
    no           1    0
    yes          1    2
    >>> matrix.metrics[["accuracy", "sensitivity", "specificity"]].tolist()
    [0.75, 1.0, 0.5]
    """
    pairs = read_pairs(actual, predicted, "predicted")
    truth, guess = common_classes(pairs)
    classes = list(truth.originals or truth.levels)
    table = count_tables(truth.codes, guess.codes, max(2, len(classes)))
    if len(classes) == 1:
        # Nothing names the other class, unless positive= does.
        named = positive is not None and label(positive) != truth.levels[0]
        classes.append(positive if named else f"not {truth.levels[0]}")
        return ConfusionMatrix(table, classes, int(named), len(pairs.dropped))
    position = 1 if positive is None else find_level(positive, truth.levels)
    if positive is not None and len(classes) > 2:
        raise DataError(
            f"positive={positive!r} needs two classes, but there are {len(classes)}. "
            "Leave it out: by_class sets each class against the rest."
        )
    return ConfusionMatrix(table, classes, position, len(pairs.dropped))
