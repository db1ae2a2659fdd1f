"""The tables of an evaluation that each have a plot: calibration, lift and net benefit."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, GlmkitError, check_number
from glmkit.evaluation.grouping import Rates, tenths
from glmkit.plots import calibration as drawing
from glmkit.plots.style import Axes
from glmkit.report.table import Table

_SAME_PREDICTION = "Rows with the same prediction stay together, so there are fewer than ten groups."


def _tenths_title(rates: Rates) -> str:
    return f"by tenths of predicted {rates.quantity}"


def _size_notes(rates: Rates) -> list[str]:
    weighted = rates.target.outcome.weights is not None
    return ["All totals are weighted by the rows' weights or trials."] * weighted


def _below(notes: list[str]) -> list[str]:
    return ["", *notes] if notes else []


class Calibration(Table):
    """Observed against expected totals in groups of rows, with their `ratio`."""

    def __init__(self, rates: Rates, by: tuple[Array, pd.Index] | None, notes: list[str]) -> None:
        self._rates, self._by_column = rates, by is not None
        self._groups = tenths(rates.predicted, rates.weights) if by is None else by[0]
        frame = rates.totals(self._groups)
        frame.index = pd.RangeIndex(1, len(frame) + 1, name="group") if by is None else by[1]
        if (rates.observed >= 0).all():  # a ratio means nothing on a scale that crosses 0
            frame["ratio"] = frame["observed"] / frame["expected"].where(frame["expected"] > 0)
        how = _tenths_title(rates) if by is None else f"by {frame.index.name}"
        notes = [*[_SAME_PREDICTION] * (by is None and len(frame) < 10), *_size_notes(rates), *notes]
        super().__init__(
            frame, title=[f"Calibration of {rates.subject}, {how}", ""], notes=_below(notes), digits=4
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw observed against expected, as risks, rates or means, above a histogram of the rows.

        Risks also get a smooth curve with a pointwise 95% band. By a column, both are drawn for each of
        its groups. Rows that are clustered or sampled get no intervals.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ lwt + smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> ax = fit.evaluate().calibration().plot()
        """
        rates, index = self._rates, self._frame.index
        points, words = rates.points(self._groups), (rates.quantity, rates.subject)
        if self._by_column:
            return drawing.draw_by_column(points.set_axis(index), self._frame[rates.size_name], *words, ax)
        curve = rates.risk_curve() if rates.target.classes else None
        return drawing.draw_calibration(points, curve, rates.predicted, rates.weights, *words, ax)


class Lift(Table):
    """Groups from the highest prediction down.

    `lift` is a group's observed rate over that of all rows. The groups so far hold the `share` of the rows
    or exposure and the `gain` of the observed total, whose ratio is `cumulative_lift`.
    """

    def __init__(self, rates: Rates, notes: list[str]) -> None:
        frame = rates.totals(tenths(rates.predicted, rates.weights)).iloc[::-1]
        frame.index = pd.RangeIndex(1, len(frame) + 1, name="group")
        if not frame["observed"].sum() > 0:
            raise DataError(f"These rows hold no {rates.subject}, so they have no lift. Score more rows.")
        sizes, observed = (frame[name] / frame[name].sum() for name in (rates.size_name, "observed"))
        frame = frame.assign(lift=observed / sizes, share=sizes.cumsum(), gain=observed.cumsum())
        frame["cumulative_lift"] = frame["gain"] / frame["share"]
        self._words = rates.quantity, rates.subject
        title = [f"Lift for {rates.subject}, {_tenths_title(rates)}, highest first", ""]
        notes = [*[_SAME_PREDICTION] * (len(frame) < 10), *_size_notes(rates), *notes]
        super().__init__(frame, title=title, notes=_below(notes), digits=4)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each group's lift, the lift that was predicted for it, and the cumulative lift.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ lwt + smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> ax = fit.evaluate().lift().plot()
        """
        return drawing.draw_lift(self._frame, *self._words, ax)


def _read_thresholds(given: Any) -> Array:
    if given is None:
        return np.arange(1, 100) / 100
    listed = isinstance(given, list | tuple | pd.Series | pd.Index) or getattr(given, "ndim", 0) == 1
    if not (len(given) if listed else isinstance(given, Real)):
        raise GlmkitError(f"thresholds must be a risk or a list of risks, not {given!r:.60}.")
    values = list(given) if listed else [given]
    for value in values:
        check_number("thresholds", value, 0, 1, closed=True)
    if 1 in values:
        raise GlmkitError("At a threshold of 1 the net benefit is undefined. Give thresholds below 1.")
    return np.array(values, dtype=float)


@quietly
def net_benefit(rates: Rates, thresholds: Any = None) -> pd.DataFrame:
    """True positives less false positives at the threshold's odds, per observation."""
    cuts, order = _read_thresholds(thresholds), np.argsort(-rates.predicted)
    # A risk that equals the threshold is treated, whatever rounding did to it.
    treated = np.searchsorted(-rates.predicted[order], -cuts * (1 - 1e-11), "right")
    shares = rates.weights / rates.weights.sum()
    hits, alarms = (
        np.r_[0, np.cumsum((own * shares)[order])] for own in (rates.observed, 1 - rates.observed)
    )
    odds = cuts / (1 - cuts)
    benefits = {
        "net_benefit": hits[treated] - alarms[treated] * odds,
        "treat_all": hits[-1] - alarms[-1] * odds,
    }
    return pd.DataFrame({"threshold": cuts} | benefits)


class DecisionCurve(Table):
    """The net benefit of treating the rows at or above each `threshold`, beside that of treating all."""

    def __init__(self, rates: Rates, thresholds: Any, notes: list[str]) -> None:
        shown = frame = net_benefit(rates, thresholds)
        self._crop = thresholds is None
        notes = ["Treating no one has a net benefit of 0.", *notes]
        if thresholds is None:
            shown = frame.iloc[[0, 4, *range(9, 99, 10)]]
            notes.insert(0, "to_frame() has every threshold from 0.01 to 0.99.")
        cells = (
            (shown.round(4) + 0.0)
            .map("{:.4f}".format)
            .assign(threshold=shown["threshold"].map("{:g}".format))
        )
        title = [f"Decision curve for {rates.subject}", ""]
        super().__init__(frame, title=title, notes=_below(notes), index=False, cells=cells)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the net benefit of the model, of treating all and of treating no one.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ lwt + smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> ax = fit.evaluate().decision_curve().plot()
        """
        return drawing.draw_decisions([("Model", self._frame)], self._crop, ax)
