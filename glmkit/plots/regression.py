"""Plots of a prediction of numbers."""

import numpy as np

from glmkit.arrays import Array, quantiles, quietly, weighted
from glmkit.plots.style import BLUE, GUIDE, Axes, Figure, literal, panels, thin_scatter, wrapped


def _diagonal(ax: Axes, predicted: Array, label: str) -> None:
    ends = [predicted.min(), predicted.max()] if len(predicted) else []
    ax.plot(ends, ends, label=label, **GUIDE)[0].set_zorder(3)


def _observed(ax: Axes, predicted: Array, observed: Array, name: str) -> None:
    """The response against its prediction."""
    kept = thin_scatter(predicted, observed)
    opacity = 0.7 if len(kept) < 300 else 0.3
    ax.scatter(predicted[kept], observed[kept], s=12, color=BLUE, alpha=opacity, linewidths=0)
    _diagonal(ax, predicted[kept], "Perfect prediction")
    ax.set(xlabel=f"Predicted {name}", ylabel=f"Observed {name}", title="Observed and predicted")
    ax.legend(loc="upper left", frameon=False)


@quietly
def _calibration(ax: Axes, predicted: Array, observed: Array, weights: Array | None, name: str) -> None:
    """The mean response in up to ten bins of the prediction, with two standard errors each way."""
    known = np.isfinite(predicted)
    predicted, observed = predicted[known], observed[known]
    weights = None if weights is None else weights[known]
    bins = int(np.clip(len(predicted) // 8, 2, 10))
    edges = np.unique(quantiles(predicted, np.linspace(0, 1, bins + 1)[1:-1]))
    member = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    rows, size = np.bincount(member), np.bincount(member, weights)
    across, up = (np.bincount(member, weighted(values, weights)) / size for values in (predicted, observed))
    errors = observed - predicted - (up - across)[member]
    reach = 2 * np.sqrt(np.bincount(member, weighted(errors, weights) ** 2) * rows / (rows - 1)) / size
    _diagonal(ax, across, "Perfect calibration")
    ax.vlines(across, up - reach, up + reach, color=BLUE, linewidth=1)
    ax.plot(across, up, "o", color=BLUE, markersize=4, label="Bin, ± 2 standard errors")
    ax.set(xlabel=f"Mean predicted {name}", ylabel=f"Mean observed {name}", title="Calibration")
    ax.legend(loc="upper left", frameon=False)


def evaluation_figure(
    predicted: Array, observed: Array, weights: Array | None, name: str, title: str
) -> Figure:
    """Two panels: the response against its prediction, and calibration."""
    figure, (first, second) = panels(2, size=(4.6, 4.2))
    _observed(first, predicted, observed, literal(name, 30))
    _calibration(second, predicted, observed, weights, literal(name, 30))
    figure.suptitle(wrapped(title, 80))
    return figure
