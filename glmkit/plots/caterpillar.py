"""A caterpillar plot: each group's effects in order, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.plots import style
from glmkit.plots.style import Axes, Figure

_MOST_LABELS, _MOST_GROUPS, _MOST_ACROSS = 60, 500, 4


def _panel(ax: Axes, name: str, labels: Any, term: str, order: Array, modes: Array, reach: Array) -> None:
    count = len(order)
    ranks = np.unique(np.linspace(0, count - 1, min(count, _MOST_GROUPS)).round().astype(int))
    shown, few = order[ranks], count <= _MOST_LABELS
    ends = modes[shown] - reach[shown], modes[shown] + reach[shown]
    ax.hlines(ranks + 1, *ends, style.BLUE if few else style.SKY, linewidth=1.2 if few else 0.6)
    ax.plot(modes[shown], ranks + 1, "o", color=style.BLUE, markersize=4 if few else 1.5)
    ax.axvline(0, **style.GUIDE)
    if few:
        ax.set_yticks(ranks + 1, [style.literal(own, 24) for own in labels[shown]], fontsize=8)
    heading = (
        name if few else f"Rank of {name}" + f" ({len(ranks)} of {count:,} drawn)" * (len(ranks) < count)
    )
    ax.set(xlabel=style.literal(term, 40), ylabel=style.literal(heading, 60))


def caterpillar(
    groupings: Mapping[str, tuple[Any, Sequence[str], Array, Array]], title: str, ax: Axes | None
) -> "Axes | Figure":
    """Each grouping has its labels, its terms, and the modes and half-widths as (terms, groups).

    The groups keep the order of their first term that varies, so that its correlation with the others shows.
    """
    count = sum(len(terms) for _, terms, _, _ in groupings.values())
    if ax is not None and count > 1:
        raise GlmkitError(
            f"The random effects need {count} panels, and ax= is one. Leave it out, or choose a group=."
        )
    most = max(len(labels) if len(labels) <= _MOST_LABELS else 20 for labels, *_ in groupings.values())
    size = 4.0 if count > 1 else 6.0, 1.4 + 0.16 * max(most, 10)
    figure, axes = style.panels(count, _MOST_ACROSS, size) if count > 1 else (None, [style.axes(ax, size)])
    remaining = iter(axes)
    for name, (labels, terms, modes, reach) in groupings.items():
        order = np.argsort(modes[modes.any(1).argmax()], kind="stable")
        for term, own, width in zip(terms, modes, reach, strict=True):
            _panel(next(remaining), name, labels, term, order, own, width)
    if figure is None:
        axes[0].set_title(title, fontsize=10)
        return axes[0]
    figure.suptitle(title, fontsize=10)
    return figure
