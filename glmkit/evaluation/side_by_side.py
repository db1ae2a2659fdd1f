"""Several evaluations in one table and one figure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import DataError, DataWarning, NotAvailableError, listing, warn
from glmkit.evaluation.curves import net_benefit
from glmkit.evaluation.evaluate import Evaluation, score_texts
from glmkit.evaluation.grouping import tenths
from glmkit.evaluation.roc import Roc
from glmkit.evaluation.scores import CALIBRATION
from glmkit.plots import calibration, classification
from glmkit.plots.style import Figure, panels
from glmkit.report.table import Table


def _same_rows(first: Evaluation, other: Evaluation) -> bool:
    """Whether the rows have the same labels, responses and weights, in any order."""
    if first.rows != other.rows:
        return False
    order: Any = slice(None)
    if not first._index.equals(other._index):
        comparable = first._index.is_unique and other._index.is_unique
        if not comparable or first._index.nlevels != other._index.nlevels:
            return False
        if ((order := other._index.get_indexer(first._index)) < 0).any():
            return False
    ours, theirs = first._target, other._target
    y = theirs.outcome.y
    if ours.classes > 2:
        y = np.array([ours.response.labels.index(name) for name in theirs.response.labels])[y]
    a, b = (
        np.ones(first.rows) if own.outcome.weights is None else own.outcome.weights for own in (ours, theirs)
    )
    pairs = (ours.outcome.y, y), (a / a.mean(), b / b.mean())
    return all(np.allclose(one, two[order], rtol=1e-9, atol=0) for one, two in pairs)


def _check_alike(named: Mapping[str, Evaluation]) -> None:
    (first, ours), *others = ((name, own._target) for name, own in named.items())
    for name, theirs in others:
        a, b = ours.response.labels, theirs.response.labels
        if len(a) != len(b) or (len(a) > 2 and set(a) != set(b)):
            problem = "do not predict the same classes, or one predicts numbers. Compare like with like."
        elif len(a) == 2 and a == b[::-1]:
            problem = "have opposite positive classes. Give both the same positive=."
        elif (ours.sets is None) != (theirs.sets is None):
            problem = "do not compare, since only one is told each matched set's number of cases."
        else:
            continue
        raise DataError(f"The evaluations {first!r} and {name!r} {problem}")


def _notes(named: Mapping[str, Evaluation]) -> list[str]:
    first, *others = named.values()
    notes, targets = [], [own._target for own in named.values()]
    if not all(_same_rows(first, other) for other in others):
        sizes = listing(f"{name} {own.rows}" for name, own in named.items())
        notes.append(
            f"The evaluations scored different rows, responses or weights (rows: {sizes}), so a gap between "
            "them need not be the models'. To rank models, evaluate all on the same complete rows."
        )
        warn(notes[0], DataWarning)
    if len({own._threshold for own in named.values()}) > 1:
        notes.append(
            f"The thresholds differ: {listing(f'{k} {v._threshold:.4g}' for k, v in named.items())}."
        )
    if trained := [name for name, own in named.items() if own.training_rows]:
        notes.append(f"Training rows make the scores of {listing(trained)} optimistic.")
    if len({own.exposure is None for own in targets}) > 1:
        notes.append(
            "Only some models have an exposure, so only their slope and Gini index are those of rates."
        )
    return notes


class EvaluationTable(Table):
    """The metrics of several evaluations, with a column for each. `to_frame()` has every metric."""

    def __init__(self, named: Mapping[str, Evaluation]) -> None:
        _check_alike(named)
        self._named, notes = dict(named), _notes(named)
        targets = [own._target for own in named.values()]
        frame = pd.DataFrame({name: own._metrics for name, own in named.items()})
        frame = frame.loc[list(dict.fromkeys(metric for own in named.values() for metric in own._metrics))]
        shown = frame.loc[
            [name for name in (*targets[0].headline, *CALIBRATION, "gini") if name in frame.index]
        ]
        if not targets[0].classes:
            # Families of different names, such as the Poisson and the quasi-Poisson, can share a deviance.
            with np.errstate(all="ignore"):
                probes = [own.family.unit_deviance(np.array([0.3, 3]), np.array([0.6, 2])) for own in targets]
            if not all(np.allclose(own, probes[0], equal_nan=True) for own in probes):
                shown = shown.drop("mean_deviance")
                notes.append("The families' mean deviances do not compare, so only to_frame() has them.")
        shown = shown.dropna(how="all")
        if "calibration_intercept" in shown.index:  # on training rows it is 0 but for rounding
            shown.loc["calibration_intercept"] = shown.loc["calibration_intercept"].round(6) + 0.0
        cells = pd.DataFrame([score_texts(row) for row in shown.to_numpy()], shown.index, shown.columns)
        sizes = {own._rows_text for own in named.values()}
        title = [f"Scores on {sizes.pop()}" if len(sizes) == 1 else "Scores", ""]
        super().__init__(frame, title=title, notes=["", *notes] if notes else [], cells=cells)

    def plot(self) -> "Figure":
        """Overlay the ROC, calibration and decision curves; for counts and amounts, calibration and gains.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ lwt + smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> figure = gk.compare({"both": fit.evaluate(), "lwt": fit.update(". ~ lwt").evaluate()}).plot()
        """
        rates = {name: own._rates("This plot") for name, own in self._named.items()}
        first = next(iter(rates.values()))
        if len({own.quantity for own in rates.values()}) > 1:
            raise NotAvailableError(
                "Only some models have an exposure, so their curves share no axis. Plot each calibration()."
            )
        lines = []
        for name, own in rates.items():
            curve = own.risk_curve() if own.target.classes else None
            line = own.points(tenths(own.predicted, own.weights)) if curve is None else curve
            lines.append((name, line, curve is not None))
        risks = bool(first.target.classes) and first.target.sets is None
        amounts = all(own.target.scale == "log" for own in rates.values())
        figure, made = panels(3 if risks else 1 + amounts, size=(4.5, 4.3))
        calibration.draw_calibrations(lines, first.quantity, made[risks])
        if risks:
            rocs = {name: own.roc for name, own in self._named.items()}
            classification.draw_roc(
                [(k, v.curve, v.auc) for k, v in rocs.items() if isinstance(v, Roc)], made[0]
            )
            calibration.draw_decisions(
                [(name, net_benefit(own)) for name, own in rates.items()], True, made[2]
            )
        elif amounts:
            gains = [(name, *own.gains(), self._named[name]._metrics["gini"]) for name, own in rates.items()]
            calibration.draw_gains(gains, "rows" if first.target.exposure is None else "exposure", made[1])
        return figure
