"""Plots of a prediction of numbers."""

from collections.abc import Callable

from glmkit.arrays import Array
from glmkit.plots.style import BLUE, GUIDE, Axes, Figure, literal, panels, thin_scatter, wrapped


def _observed(ax: Axes, predicted: Array, observed: Array, name: str) -> None:
    """The response against its prediction."""
    kept = thin_scatter(predicted, observed)
    opacity = 0.7 if len(kept) < 300 else 0.3
    ax.scatter(predicted[kept], observed[kept], s=12, color=BLUE, alpha=opacity, linewidths=0)
    ends = [predicted[kept].min(), predicted[kept].max()] if len(kept) else []
    ax.plot(ends, ends, label="Perfect prediction", **GUIDE)[0].set_zorder(3)
    ax.set(xlabel=f"Predicted {name}", ylabel=f"Observed {name}", title="Observed and predicted")
    ax.legend(loc="upper left", frameon=False)


def evaluation_figure(
    predicted: Array, observed: Array, calibration: Callable[[Axes], Axes], name: str, title: str
) -> Figure:
    """Two panels: the response against its prediction, and calibration."""
    figure, (first, second) = panels(2, size=(4.6, 4.2))
    _observed(first, predicted, observed, literal(name, 30))
    calibration(second)
    figure.suptitle(wrapped(title, 80))
    return figure
