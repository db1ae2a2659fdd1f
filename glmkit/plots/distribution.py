"""Plots that set the response against a model's whole distribution."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from glmkit.arrays import Array, quietly
from glmkit.plots import style
from glmkit.plots.diagnostics import scatter, trend
from glmkit.plots.style import Axes, Figure


@dataclass(frozen=True)
class QuantileResiduals:
    """A value for each observation. Without `weights` they count alike, and the Q-Q plot has a band."""

    values: Array
    fitted: Array
    fitted_name: str
    weights: Array | None
    name: Callable[[int], object]


@dataclass(frozen=True)
class Bins:
    """For one class, in bins of its probability: their mean, the observed share less that, and its error."""

    title: str
    expected: Array
    excess: Array
    error: Array


def _quantile_panels(normal: Axes, fitted: Axes, rows: QuantileResiduals, labelled: int) -> None:
    values, expected = rows.values, np.full(len(rows.values), np.nan)
    weights = np.ones(len(values)) if rows.weights is None else rows.weights
    order = np.flatnonzero(np.isfinite(values))
    order = order[np.argsort(values[order])]
    expected[order] = scipy.special.ndtri(
        (weights[order].cumsum() - weights[order] / 2) / weights[order].sum()
    )
    if rows.weights is None and (count := len(order)):
        # The kth of n uniform values has a beta distribution.
        ranks = np.unique(np.geomspace(1, (count + 1) / 2, 100).round().astype(np.intp))
        ranks = np.union1d(ranks, count + 1 - ranks)
        band = scipy.special.ndtri(scipy.special.betaincinv(ranks, count + 1 - ranks, [[0.025], [0.975]]))
        normal.fill_between(
            expected[order[ranks - 1]],
            band[0],
            band[1],
            label="95% pointwise band",
            color=style.GREY,
            alpha=0.22,
            linewidth=0,
        )
        normal.legend(loc="lower right", fontsize=8, frameon=False)
    scatter(normal, expected, values, np.abs(values), rows.name, labelled)
    normal.axline((0, 0), slope=1, **style.GUIDE)
    normal.set(title="Q-Q quantile residuals", xlabel="Normal quantile", ylabel="Quantile residual")
    scatter(fitted, rows.fitted, values, np.abs(values), rows.name, labelled)
    fitted.plot(*trend(rows.fitted, values, weights), color=style.RED, linewidth=1.5)
    fitted.axhline(0, **style.GUIDE)
    fitted.set(title="Residuals vs fitted", xlabel=rows.fitted_name, ylabel="Quantile residual")


def _binned_panel(ax: Axes, bins: Bins) -> None:
    reach = 1.96 * bins.error
    ax.vlines(bins.expected, -reach, reach, color=style.GREY, alpha=0.3, linewidth=5)
    colours = np.where(np.abs(bins.excess) > reach + 1e-9, style.RED, style.BLUE)
    ax.scatter(bins.expected, bins.excess, 18, colours, linewidths=0, zorder=3)
    ax.axhline(0, **style.GUIDE)
    ax.set(title=style.literal(bins.title, 40), xlabel="Fitted probability", ylabel="Observed − expected")


@quietly
def distribution_panels(
    classes: Sequence[Bins], rows: QuantileResiduals | None, title: str, labelled: int, remarks: list[str]
) -> Figure:
    """A panel for each class, and two for any quantile residuals."""
    size = (3.9, 3.1) if classes else (4.6, 3.8)
    figure, panels = style.panels(len(classes) + 2 * (rows is not None), size=size)
    for ax, bins in zip(panels, classes, strict=False):
        _binned_panel(ax, bins)
    remarks = ["Bars: where 95% of bins lie under the model."] * bool(classes) + remarks
    if rows is not None:
        _quantile_panels(panels[-2], panels[-1], rows, labelled)
        if len(rows.values) > style.MOST_POINTS:
            remarks.append(f"Points: a sample of the {len(rows.values):,} residuals, and the outlying ones.")
    figure.suptitle(style.wrapped(title, 80))
    if remarks:
        figure.supxlabel(style.wrapped(" ".join(remarks), 120), fontsize=8)
    return figure


def hanging_bars(labels: Sequence[str], observed: Array, expected: Array, name: str, ax: Axes | None) -> Axes:
    """Tukey's hanging rootogram."""
    ax, places = style.axes(ax), np.arange(len(labels))
    ax.use_sticky_edges = False
    top, length = np.sqrt(expected), np.sqrt(observed)
    ax.bar(places, length, 0.85, top - length, color=style.SKY, label="Observed")
    ax.plot(places, top, "o-", color=style.RED, markersize=3.5, linewidth=1.3, label="Expected")
    ax.axhline(0, color=style.BLACK, linewidth=0.8)
    step = math.ceil(len(labels) * (max(map(len, labels)) + 2) / 60)
    ticks = [*places[: len(labels) - step : step], places[-1]]
    ax.set_xticks(ticks, [labels[place] for place in ticks])
    ax.set(title="Hanging rootogram", xlabel=style.literal(name, 60), ylabel="√Frequency")
    ax.legend(frameon=False)
    return ax
