"""Box plots of cross-validated scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.plots.style import BLACK, GREY, Axes, Figure, axes, colour, literal, panels, wrapped

_NAMES = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "f1": "F1", "brier": "Brier score"}
_LOSSES = ("rmse", "mae", "mean_deviance", "log_loss", "brier", "false_positive_rate", "false_negative_rate")


def _height(models: Sequence[Any]) -> float:
    return 1.1 + 0.4 * len(models)


def _box(ax: Axes, values: Array, place: int) -> None:
    """Drawn in parts, because matplotlib's releases disagree on how to lay a box plot on its side."""
    from matplotlib.cbook import boxplot_stats

    (box,) = boxplot_stats(values)
    ax.hlines([place] * 2, [box["whislo"], box["q3"]], [box["q1"], box["whishi"]], color=BLACK, linewidth=1)
    ax.barh(place, box["iqr"], 0.55, box["q1"], facecolor=(colour(place), 0.55), edgecolor=BLACK, linewidth=1)
    ax.vlines(box["med"], place - 0.275, place + 0.275, color=BLACK, linewidth=1.5)
    ax.plot(box["fliers"], np.full(len(box["fliers"]), place), "o", color=GREY, markersize=2.5)
    ax.plot(box["mean"], place, "D", markersize=5, markerfacecolor="white", markeredgecolor=BLACK)
    ax.use_sticky_edges = False


def draw_scores(models: Sequence[Any], scores: Array, metric: str, ax: Axes | None = None) -> Axes:
    """A box for each model's row of `scores`, with a diamond at its mean."""
    ax = axes(ax, (6.0, 0.4 + _height(models)))
    for place, values in enumerate(scores):
        if len(known := values[np.isfinite(values)]):
            _box(ax, known, place)
        else:
            across = ax.get_yaxis_transform()
            ax.text(0.5, place, "undefined", transform=across, ha="center", va="center", color=GREY)
    name = _NAMES.get(metric, metric.replace("_", " ").capitalize())
    ax.set_yticks(range(len(models)), [literal(model, 24) for model in models])
    ax.set(ylim=(len(models) - 0.4, -0.6), xlabel=name + " (lower is better)" * (metric in _LOSSES))
    ax.locator_params(axis="x", nbins=5)
    return ax


def scores_figure(models: Sequence[Any], scores: Mapping[str, Array], title: str) -> Figure:
    """A panel for each metric."""
    columns, width = (2, 4.8) if len(scores) > 3 else (1, 7.0)
    figure, made = panels(len(scores), columns, (width, _height(models)))
    for ax, (metric, values) in zip(made, scores.items(), strict=True):
        draw_scores(models, values, metric, ax)
    figure.suptitle(f"Held-out scores (◇ mean)\n{wrapped(title, 80)}", fontsize="medium")
    figure.set_figheight(figure.get_figheight() + 0.5)
    return figure
