"""The ROC curve and the area under it, with DeLong's interval and paired test."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit import threads
from glmkit.arrays import Array, quietly, total
from glmkit.errors import (
    DataError,
    DataWarning,
    GlmkitError,
    NotAvailableError,
    check_number,
    listing,
    names_in,
    warn,
)
from glmkit.evaluation.labels import as_classes, find_level, read_pairs
from glmkit.formula.values import Factor, as_number, label
from glmkit.lazy import cached_property
from glmkit.plots import classification
from glmkit.plots.style import Axes
from glmkit.report.numbers import format_number, format_padded, format_pvalues
from glmkit.report.table import Printed
from glmkit.report.text import missingness_lines, named_values


class _Group:
    """The cases or the controls: their rows, and their scores in rising order with each one's count."""

    def __init__(self, score: Array, members: Array) -> None:
        self.counts: Array | None = None
        if members.dtype == bool:
            self.rows = np.flatnonzero(members)
            self.scores = score.take(self.rows)
            self.scores.sort()
            self.size = float(len(self.rows))
        else:
            rows = np.flatnonzero(members > 0)
            self.rows = rows[np.argsort(score[rows])]
            self.scores, self.counts = score[self.rows], members[self.rows]
            self._running = np.r_[0.0, np.cumsum(self.counts)]
            self.size = float(self._running[-1])

    def first(self, rows: Array) -> Array:
        """The number of observations in the first `rows` rows, in order of score."""
        return rows if self.counts is None else self._running[rows]

    def placements(self, scores: Array) -> Array:
        """The share of members below each of some rising scores, with ties counting half."""
        below = self.first(places := np.searchsorted(self.scores, scores))
        shares = below / self.size
        if len(self.scores) and (tied := self.scores.take(places, mode="clip") == scores).any():
            at_most = self.first(np.searchsorted(self.scores, scores[tied], "right"))
            shares[tied] = (below[tied] + at_most) / (2 * self.size)
        return np.asarray(shares)

    def unsorted_placements(self, scores: Array) -> Array:
        """As `placements`, for scores in any order. Sorting them first is several times quicker."""
        order, shares = np.argsort(scores), np.empty(len(scores))
        shares[order] = self.placements(scores[order])
        return shares

    def mean(self, values: Array) -> float:
        return float(np.divide(total(values, self.counts), self.size))

    def variance_of_mean(self, values: Array) -> float:
        return self.mean((values - self.mean(values)) ** 2) / (self.size - 1) if self.size > 1 else math.nan


def _members(outcome: Array, counts: Array | None) -> tuple[Array, Array]:
    """How many cases and how many controls each row holds, as booleans if every row is one observation."""
    if counts is None and (outcome.dtype == bool or ((outcome == 0) | (outcome == 1)).all()):
        cases = outcome.astype(bool, copy=False)
        return cases, ~cases
    sizes = 1.0 if counts is None else counts.astype(float, copy=False)
    return outcome * sizes, (1.0 - outcome) * sizes


@quietly
def fold_auc(score: Array, outcome: Array, folds: Array, counts: Array | None = None) -> Array:
    """The AUC of each fold (numbered 0, 1, …), or NaN where it lacks a class or has a missing score.

    `outcome` and `counts` are as in `Roc`.
    """
    fold_count = int(folds.max()) + 1
    order = np.argsort(score)
    # A stable sort of small integers is a radix sort.
    order = order[np.argsort(folds.astype(np.min_scalar_type(fold_count))[order], kind="stable")]
    score, folds = score[order], folds[order]
    ties = np.flatnonzero(np.r_[True, (score[1:] != score[:-1]) | (folds[1:] != folds[:-1])])
    cases, controls = (side[order].astype(float) for side in _members(outcome, counts))
    if len(ties) < len(score):
        cases, controls = np.add.reduceat(cases, ties), np.add.reduceat(controls, ties)
    fold = folds[ties]
    all_cases, all_controls = np.bincount(fold, cases), np.bincount(fold, controls)
    below = np.cumsum(controls) - controls / 2 - (np.cumsum(all_controls) - all_controls)[fold]
    below[np.isnan(score[ties])] = np.nan
    pairs = all_cases * all_controls
    return np.where(pairs > 0, np.bincount(fold, cases * below) / pairs, np.nan)


@dataclass(frozen=True, repr=False)
class RocTest(Printed):
    """DeLong's paired test. `difference` is the first AUC less the second, and `interval` is its 95% one."""

    statistic: float
    pvalue: float
    difference: float
    interval: tuple[float, float]
    aucs: tuple[float, float]

    def __repr__(self) -> str:
        (pvalue,) = format_pvalues([self.pvalue], 4)
        return (
            "\tDeLong's test for two correlated ROC curves\n\n"
            f"Z = {format_number(self.statistic, 5)}, p-value {'' if '<' in pvalue else '= '}{pvalue}\n"
            "alternative hypothesis: true difference in AUC is not equal to 0\n"
            f"95 percent confidence interval:\n {' '.join(format_padded(self.interval, 7))}\n"
            f"sample estimates:\n{named_values(['AUC of roc1', 'AUC of roc2'], self.aucs, digits=7, gap=1)}"
        )


class Roc(Printed):
    """How well a score ranks cases above controls. A row is called positive above the threshold.

    Parameters
    ----------
    outcome : array
        Whether each row is a case; for grouped rows, the share of cases. Without both cases and
        controls the AUC is NaN.
    score : array
        The scores, none of them missing.
    counts : array, optional
        How many observations each row stands for.
    classes : pair of labels
        The controls' and the cases' labels.
    index : Index, optional
        The rows' labels, by which `test` pairs two curves.
    dropped : sequence of int
        The positions of incomplete rows that were left out.
    independent : bool
        If the rows are not, DeLong's interval and test are refused.
    """

    def __init__(
        self,
        outcome: Array,
        score: Array,
        counts: Array | None = None,
        *,
        classes: Sequence[Any] = (0, 1),
        index: pd.Index | None = None,
        dropped: Sequence[int] | Array = (),
        independent: bool = True,
    ) -> None:
        self._score, self._independent = score, independent
        self._outcome, self._counts, self._members = outcome, counts, _members(outcome, counts)
        self._cases, self._controls = (_Group(score, members) for members in self._members)
        self._classes, self._index, self._dropped = classes, index, dropped

    @property
    def positive(self) -> Any:
        """The class that high scores stand for."""
        return self._classes[1]

    @cached_property
    @quietly
    def _case_placements(self) -> Array:
        return self._controls.placements(self._cases.scores)

    @cached_property
    @quietly
    def auc(self) -> float:
        """The area under the curve: the chance that a case scores above a control, ties counting half."""
        return self._cases.mean(self._case_placements)

    @cached_property
    @quietly
    def _std_error(self) -> float:
        of_controls = self._controls.variance_of_mean(self._cases.placements(self._controls.scores))
        return math.sqrt(self._cases.variance_of_mean(self._case_placements) + of_controls)

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """DeLong's confidence interval for the AUC, cut off at 0 and 1.

        Examples
        --------
        >>> import glmkit as gk
        >>> [round(end, 2) for end in gk.roc([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6]).auc_interval(0.9)]
        [0.63, 1.0]
        """
        check_number("level", level, 0, 1)
        self._require_independence()
        if self._std_error == 0:
            warn(
                f"The AUC of {self.auc:g} has an estimated variance of 0, so its interval has no width. "
                "That understates the uncertainty: score more rows.",
                DataWarning,
            )
        return self._interval(level)

    def _require_independence(self) -> None:
        if not self._independent:
            raise NotAvailableError(
                "DeLong's method needs independent rows, and this fit's are clustered or sampled. "
                "Compare the AUCs of gk.cross_validate."
            )

    def _interval(self, level: float) -> tuple[float, float]:
        low, high = np.clip(_normal_interval(self.auc, self._std_error, level), 0, 1).tolist()
        return low, high

    @cached_property
    def _errors(self) -> tuple[Array, Array, Array]:
        """Each threshold, with its false negatives and its false positives."""
        both = np.concatenate([self._cases.scores, self._controls.scores])
        order = np.argsort(both, kind="stable")  # two sorted runs, which this merges in one pass
        both, is_case = both[order], order < len(self._cases.scores)
        last = np.flatnonzero(np.append(both[1:] != both[:-1], len(both) > 0)[: len(both)])
        scores, cases = both[last], np.cumsum(is_case)[last]
        with np.errstate(invalid="ignore"):
            middles = scores[:-1] / 2 + scores[1:] / 2
        # Between neighbouring floats the midpoint may round up to the higher one.
        thresholds = np.r_[-np.inf, np.where(middles < scores[1:], middles, scores[:-1]), np.inf]
        misses, rejections = self._cases.first(cases), self._controls.first(last + 1 - cases)
        return thresholds, np.r_[0, misses], self._controls.size - np.r_[0, rejections]

    @property
    @quietly
    def curve(self) -> pd.DataFrame:
        """The `sensitivity`, `specificity`, `precision`, `accuracy` and `f1` at each `threshold`.

        As in pROC, the thresholds lie midway between the distinct scores, and at ±inf.
        """
        thresholds, misses, false_alarms = self._errors
        cases, controls = self._cases.size, self._controls.size
        hits = cases - misses
        columns = {
            "threshold": thresholds.copy(),
            "sensitivity": hits / cases,
            "specificity": (controls - false_alarms) / controls,
            "precision": hits / (hits + false_alarms),
            "accuracy": 1 - (misses + false_alarms) / (cases + controls),
            "f1": 2 * hits / (2 * hits + misses + false_alarms),
        }
        return pd.DataFrame(columns, copy=False)

    def best_threshold(self, cost_ratio: float = 1) -> float:
        """The threshold with the least cost on these rows, for ``predict(type="class", threshold=)``.

        Parameters
        ----------
        cost_ratio : float
            What a false negative costs in false positives. At 1 the threshold makes the fewest
            errors; at controls / cases it maximises sensitivity + specificity (Youden's rule),
            which also settles ties.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.roc([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6]).best_threshold(cost_ratio=3)
        2.5
        """
        check_number("cost_ratio", cost_ratio, 0)
        thresholds, misses, false_alarms = self._errors
        costs = cost_ratio * misses + false_alarms
        tied = np.flatnonzero(costs <= costs.min() * (1 + 1e-12))
        imbalance = misses[tied] * self._controls.size + false_alarms[tied] * self._cases.size
        best = float(thresholds[tied[imbalance.argmin()]])
        # For probabilities, 0 and 1 make the same calls as the infinite thresholds.
        low, high = self._score.min(), self._score.max()
        return min(max(best, 0.0 if low > 0 else best), 1.0) if low >= 0 and high <= 1 else best

    @quietly
    def test(self, other: "Roc") -> RocTest:
        """DeLong's test of whether another score for the same rows has the same AUC.

        It uses the rows that both curves have, and warns if that leaves any out.

        Examples
        --------
        >>> import glmkit as gk
        >>> cars = gk.datasets.load("mtcars")
        >>> round(gk.roc(cars["am"], cars["drat"]).test(gk.roc(cars["am"], cars["mpg"])).pvalue, 3)
        0.318
        """
        _check_curve(other, "test")
        self._require_independence()
        other._require_independence()
        ours, theirs = self._shared_rows(other)
        if not all(
            np.array_equal(a[ours], b[theirs]) for a, b in zip(self._members, other._members, strict=True)
        ):
            raise DataError(
                "The curves have different outcomes or weights, and the test is paired. "
                "Make both from the same actual classes, with the same positive class."
            )
        paired = other._score[theirs]
        if not any(lost := [len(own._score) - len(paired) for own in (self, other)]):
            return self._paired_test(other, paired)
        counts = None if self._counts is None else self._counts[ours]
        first, second = (Roc(self._outcome[ours], score, counts) for score in (self._score[ours], paired))
        if not (first._cases.size and first._controls.size):
            raise DataError(
                f"The curves are on different rows, and the {len(paired)} that they share do not hold both "
                "classes. The test is paired: score the same rows with both."
            )
        warn(
            f"The test is paired, so it uses the {len(paired)} rows that both curves have. It leaves out "
            f"{lost[0]} of the first curve's and {lost[1]} of the second's.",
            DataWarning,
        )
        return first._paired_test(second, paired)

    def _paired_test(self, other: "Roc", paired: Array) -> RocTest:
        """`paired` are the other curve's scores, in the order of this one's rows."""
        variance = 0.0
        sides = (self._cases, self._controls, other._controls), (self._controls, self._cases, other._cases)
        for group, mine, theirs in sides:
            pair = (mine, self._score[group.rows]), (theirs, paired[group.rows])
            parallel = len(group.rows) > 10_000
            placed = threads.each(lambda side: side[0].unsorted_placements(side[1]), pair, parallel)
            variance += group.variance_of_mean(placed[0] - placed[1])
        difference, error = self.auc - other.auc, math.sqrt(variance)
        statistic = 0.0 if error == 0 and abs(difference) < 1e-12 else float(np.divide(difference, error))
        pvalue = float(2 * scipy.special.ndtr(-abs(statistic)))
        interval = _normal_interval(difference, error, 0.95)
        return RocTest(statistic, pvalue, difference, interval, (self.auc, other.auc))

    def _shared_rows(self, other: "Roc") -> tuple[Any, Any]:
        """Where the rows that both have lie in each curve: by their labels if those are unique, or by position."""
        ours, theirs = self._index, other._index
        if ours is not None and theirs is not None:
            if ours.equals(theirs) and (ours.is_unique or np.array_equal(self._dropped, other._dropped)):
                return slice(None), slice(None)
            if ours.is_unique and theirs.is_unique and ours.nlevels == theirs.nlevels:
                places = theirs.get_indexer(ours)
                return np.flatnonzero(places >= 0), places[places >= 0]
        if (size := len(self._score) + len(self._dropped)) == len(other._score) + len(other._dropped):
            kept = np.ones((2, size), dtype=bool)
            kept[0, list(self._dropped)] = kept[1, list(other._dropped)] = False
            first, second = kept[1][kept[0]], kept[0][kept[1]]
            if ours is None or theirs is None or ours[first].equals(theirs[second]):
                return first, second
        raise DataError(
            f"The curves are on different rows ({len(self._score)} and {len(other._score)} of them), and no "
            "unique index pairs them. Make both from the rows that have both scores."
        )

    def plot(self, *others: "Roc", labels: Sequence[str] | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw this curve and any others on one plot, with `labels` and their AUCs in the legend.

        Examples
        --------
        >>> import glmkit as gk
        >>> ax = gk.roc([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6]).plot(labels=["score"])
        """
        for other in others:
            _check_curve(other, "plot")
        curves = (self, *others)
        if labels is None:
            labels = [f"Curve {number + 1}" for number in range(len(curves))] if others else [""]
        listed = isinstance(labels, Iterable) and not isinstance(labels, str | Mapping)
        names = names_in("labels", map(str, labels) if listed else labels)
        if len(names) != len(curves):
            raise GlmkitError(f"labels has {len(names)} names for {len(curves)} curves. Give one for each.")
        lines = [(name, each.curve, each.auc) for name, each in zip(names, curves, strict=True)]
        return classification.draw_roc(lines, ax)

    def __repr__(self) -> str:
        controls = f"{self._controls.size:.10g} controls ({label(self._classes[0])})"
        cases = f"{self._cases.size:.10g} cases ({label(self.positive)})"
        auc, low, high = (format_number(value, 4) for value in (self.auc, *self._interval(0.95)))
        area = f"Area under the curve: {auc}" + f"\n95% CI: {low}-{high} (DeLong)" * self._independent
        return "\n".join([f"Data: {controls} < {cases}.", area, *missingness_lines(len(self._dropped))])


def _normal_interval(estimate: float, error: float, level: float) -> tuple[float, float]:
    reach = float(scipy.special.ndtri((1 + level) / 2)) * error
    return estimate - reach, estimate + reach


def _check_curve(other: object, verb: str) -> None:
    if not isinstance(other, Roc):
        raise GlmkitError(f"{verb}() takes curves made by gk.roc(actual, score), not {type(other).__name__}.")


def roc(actual: Any, score: Any, positive: Any = None) -> Roc:
    """The ROC curve of a score, as pROC gives it, except that the direction is never flipped.

    Parameters
    ----------
    actual : Series, array or list
        The class labels, of any type.
    score : Series, array or list
        Numbers or an ordered categorical, higher for the positive class. Two Series are matched by
        their index. Pairs with a missing value are left out, and the printout says how many.
    positive : label, optional
        The positive class; the second level unless given. Among more than two classes it is set
        against all the others.

    Returns
    -------
    Roc
        With `auc`, `curve`, `auc_interval`, `test`, `best_threshold` and `plot`.

    Examples
    --------
    >>> import glmkit as gk
    >>> curve = gk.roc([0, 0, 1, 1, 0, 1], [1, 2, 2, 4, 3, 5])
    >>> curve
    Data: 3 controls (0) < 3 cases (1).
    Area under the curve: 0.8333
    95% CI: 0.4561-1 (DeLong)
    >>> curve.best_threshold()
    3.5
    """
    pairs = read_pairs(actual, score, "score")
    if isinstance(pairs.other, Factor) and not pairs.other.ordered:
        raise DataError(
            f"score holds labels ({listing(pairs.other.levels, 3)}), not numbers. "
            "Call roc(actual, score) with predicted probabilities as the score."
        )
    scores = as_number(pairs.other.codes if isinstance(pairs.other, Factor) else pairs.other)
    truth = as_classes(pairs.actual, "actual")
    used = truth.used_levels()
    if len(used) == 1:
        raise DataError(f"actual holds only the class {used[0]}. A ROC curve needs rows of both classes.")
    if len(used) > 2 and positive is None:
        raise DataError(
            f"actual has {len(used)} classes ({listing(used, 4)}). Call roc(actual, score) with the classes "
            "first, and name one with positive= to set it against the rest."
        )
    case = used[1 if positive is None else find_level(positive, tuple(used))]
    own = dict(zip(truth.levels, truth.originals or truth.levels, strict=True))
    control = own[used[1 - used.index(case)]] if len(used) == 2 else f"not {case}"
    outcome = truth.codes == truth.levels.index(case)
    return Roc(outcome, scores, classes=(control, own[case]), index=pairs.index, dropped=pairs.dropped)
