"""Bars of importance."""

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Array
from glmkit.plots.style import BLACK, BLUE, GREY, Axes, axes, literal


def draw_importance(
    names: Sequence[str], values: Array, spread: Array | None, measure: str, most: int, ax: Axes | None
) -> Axes:
    """The first `most` values from the top down, with whiskers of ± `spread`."""
    places = np.arange(min(len(names), most))
    shown = values[places]
    known = np.isfinite(shown)
    ax = axes(ax, (6.4, 1.5 + 0.27 * max(len(places), 3)))
    ax.barh(places[known], shown[known], height=0.65, color=BLUE)
    for place in places[~known]:
        ax.text(0, place, " NA" if np.isnan(shown[place]) else " Inf", va="center", color=GREY)
    label = measure[0].upper() + measure[1:]
    if spread is not None and np.isfinite(spread).any():
        ax.hlines(places, shown - spread[places], shown + spread[places], color=BLACK, linewidth=1)
        label += " (± 1 SD)"
    ax.set_yticks(places, [literal(name, 36) for name in names[:most]])
    title = "Importance" if len(names) <= most else f"Importance: the first {most} of {len(names)}"
    ax.set(ylim=(max(len(places), 1) - 0.4, -0.6), xlabel=label, title=title)
    return ax
