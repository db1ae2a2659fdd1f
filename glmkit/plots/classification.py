"""Plots of a prediction of classes.

A `curve` is a frame of `threshold`, `sensitivity`, `specificity`, `precision`, `accuracy` and `f1`,
by rising threshold.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.plots.style import (
    BLUE,
    GUIDE,
    Axes,
    Figure,
    axes,
    line_style,
    literal,
    panels,
    thin_curve,
    wrapped,
)

# The name, which may be empty, the curve and the AUC of each of several predictions.
Curves = Sequence[tuple[str, pd.DataFrame, float]]

_UNIT = (-0.02, 1.02)
_MOST_LINES = 8
_RATES = ("sensitivity", "specificity", "precision", "accuracy", "f1")


def _thinned(x: pd.Series, y: pd.Series) -> tuple[Array, Array]:
    across, up = np.asarray(x), np.asarray(y)
    kept = thin_curve(across, up)
    return across[kept], up[kept]


def draw_roc(curves: Curves, ax: Axes | None = None) -> Axes:
    """ROC curves, with their AUCs in the legend."""
    ax = axes(ax, (4.8, 4.6))
    ax.plot([0, 1], [0, 1], **GUIDE)
    # Counted from the lines that are there, so that a second call on the same axes takes new colours.
    drawn = len(ax.get_legend_handles_labels()[0])
    for position, (name, curve, auc) in enumerate(curves, drawn):
        text = f"AUC {auc:.3f}" if name == "" else f"{literal(name, 32)} (AUC {auc:.3f})"
        ax.plot(*_thinned(1 - curve["specificity"], curve["sensitivity"]), label=text, **line_style(position))
    ax.set(xlim=_UNIT, ylim=_UNIT, xlabel="1 − specificity", ylabel="Sensitivity", title="ROC curve")
    ax.legend(loc="upper left" if all(auc < 0.5 for *_, auc in curves) else "lower right", frameon=False)
    return ax


def _precision_recall(ax: Axes, curve: pd.DataFrame) -> None:
    """Precision against recall, beside the prevalence, which is what guessing would give."""
    recall, precision = _thinned(curve["sensitivity"], curve["precision"])
    # Steps, since a straight line between two points of this curve cannot be attained.
    ax.step(np.r_[recall, recall[-1:] * 0], np.r_[precision, precision[-1:]], where="post", color=BLUE)
    prevalence = curve["precision"].iloc[0]
    ax.axhline(prevalence, label=f"Prevalence {prevalence:.3g}", **GUIDE)
    ax.set(xlim=_UNIT, ylim=_UNIT, xlabel="Recall (sensitivity)", ylabel="Precision")
    ax.set_title("Precision and recall")
    ax.legend(loc="best", frameon=False)


def _thresholds(ax: Axes, curve: pd.DataFrame, threshold: float) -> None:
    """The rates against the threshold on a probability, with the one in use marked."""
    cuts = curve["threshold"].clip(0, 1)
    for position, rate in enumerate(_RATES):
        ax.plot(*_thinned(cuts, curve[rate]), label=rate.capitalize(), **line_style(position))
    ax.plot([threshold, threshold], _UNIT, label=f"Threshold {threshold:.3g}", **GUIDE)
    # The lines may run anywhere, so the legend gets a band of its own above them.
    ax.set(xlim=_UNIT, ylim=(_UNIT[0], 1.22), yticks=np.linspace(0, 1, 6), xlabel="Threshold", ylabel="Rate")
    ax.set_title("Rates by threshold")
    ax.legend(loc="upper center", ncols=3, frameon=False, fontsize="small", columnspacing=1, borderaxespad=0)


def evaluation_figure(
    curve: pd.DataFrame, auc: float, calibration: Callable[[Axes], Axes], threshold: float, title: str
) -> Figure:
    """Four panels: ROC, precision and recall, calibration, and the rates by threshold."""
    figure, (first, second, third, fourth) = panels(4, size=(4.6, 4.0))
    draw_roc([("", curve, auc)], first)
    _precision_recall(second, curve)
    calibration(third)
    _thresholds(fourth, curve, threshold)
    figure.suptitle(wrapped(title, 80))
    return figure


def _confusion(ax: Axes, counts: Array, names: Sequence[str]) -> None:
    """Counts with rows predicted and columns actual, shaded by their share of the actual class."""
    totals = counts.sum(0)
    shares = counts / np.where(totals > 0, totals, 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Share of the actual class")
    if len(names) <= _MOST_LINES:
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if shares[row, column] > 0.55 else "black"
            text = f"{count:.0f}" if count >= 100 else f"{count:.3g}"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=min(10, 50 / len(names)))
    ticks = range(0, len(names), len(names) // 20 + 1)
    labels = [literal(names[tick], 14) for tick in ticks]
    ax.set_xticks(ticks, labels, rotation=90 * (max(map(len, labels)) * len(labels) > 28))
    ax.set_yticks(ticks, labels)
    ax.set(xlabel="Actual", ylabel="Predicted", title="Confusion matrix")


def classes_figure(table: Array, curves: Curves, points: Callable[[int], pd.DataFrame], title: str) -> Figure:
    """Three panels: the confusion matrix, and the ROC curves and calibration of the commonest classes."""
    figure, (first, second, third) = panels(3, size=(4.7, 4.3))
    _confusion(first, table, [name for name, *_ in curves])
    totals = table.sum(0)
    shown = [code for code in np.sort(np.argsort(-totals, kind="stable")[:_MOST_LINES]) if totals[code]]
    which = "each class" if len(shown) == np.count_nonzero(totals) else f"the {len(shown)} commonest classes"
    draw_roc([curves[code] for code in shown], second).set_title(f"ROC of {which}")
    third.plot([0, 1], [0, 1], **GUIDE)
    for position, code in enumerate(shown):
        bins = points(int(code))
        name, look = literal(curves[code][0], 24), line_style(position)
        third.plot(bins["predicted"], bins["observed"], marker="o", markersize=3, label=name, **look)
    third.set(xlim=_UNIT, ylim=_UNIT, xlabel="Predicted probability", ylabel="Observed share")
    third.set_title(f"Calibration of {which}")
    third.legend(loc="best", frameon=False)
    figure.suptitle(wrapped(title, 80))
    return figure
