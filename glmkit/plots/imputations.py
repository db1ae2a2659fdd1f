"""The chains of an imputation, and imputed against observed values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.plots.style import BLUE, GREY, ORANGE, Axes, Figure, colour, literal, panels, wrapped

_MOST_STEPS = 500


@dataclass(frozen=True, eq=False)
class Filled:
    """One column: numbers, or codes into `levels`. `imputed` is (chains, gaps), `trace` (chains, iterations, 2)."""

    name: str
    levels: Sequence[str]
    observed: Array
    imputed: Array
    trace: Array


def _chains(ax: Axes, values: Array, label: str) -> None:
    from matplotlib.ticker import MaxNLocator

    steps = np.arange(1, values.shape[1] + 1)
    for place, own in enumerate(values):
        ax.plot(
            steps, own, "o" if len(steps) == 1 else "-", color=colour(place % 6), linewidth=0.8, alpha=0.7
        )
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(xlabel="Iteration", ylabel=label)


def _distributions(ax: Axes, own: Filled) -> None:
    """Cumulative shares, which need no bandwidth, and so suit counts and a handful of gaps too."""

    def draw(values: Array, **style: Any) -> None:
        ranks = np.unique(np.linspace(0, len(values) - 1, _MOST_STEPS).round().astype(int))
        ranked = np.sort(values)[ranks]
        ax.step(np.r_[ranked[0], ranked], np.r_[0, (ranks + 1) / len(values)], where="post", **style)

    for values in own.imputed:
        draw(values, color=ORANGE, linewidth=0.6, alpha=0.35)
    draw(own.observed, color=BLUE, linewidth=2, label="Observed")
    draw(own.imputed.ravel(), color=ORANGE, linewidth=2, linestyle="--", label="Imputed")
    ax.set(xlabel=wrapped(own.name, 34), ylabel="Cumulative share")
    ax.locator_params(axis="x", nbins=5)
    ax.legend(frameon=False, fontsize="small", loc="lower right")


def _shares(ax: Axes, own: Filled) -> None:
    places = np.arange(len(own.levels))
    observed, *imputed = (
        np.bincount(v, minlength=len(places)) / len(v) for v in (own.observed, *own.imputed)
    )
    ax.bar(places - 0.2, observed, 0.4, color=BLUE, label="Observed")
    ax.bar(places + 0.2, np.mean(imputed, 0), 0.4, color=ORANGE, label="Imputed")
    ax.plot(np.tile(places + 0.2, len(imputed)), np.ravel(imputed), ".", color=GREY, markersize=3)
    labels = [literal(level, 12) for level in own.levels]
    crowded = len(labels) * max(map(len, labels)) > 30
    size = min(10, 170 / len(labels))
    ax.set_xticks(places, labels, rotation=90 * crowded, fontsize=size)
    ax.set(
        xlabel=wrapped(own.name, 34), ylabel="Share", ylim=(0, 1.25 * max(observed.max(), np.max(imputed)))
    )
    ax.legend(frameon=False, fontsize="small", loc="upper center", ncols=2, borderaxespad=0)


def figure(columns: Sequence[Filled], title: str) -> Figure:
    """A row for each column: its chains' means, their standard deviations, and its values."""
    made, axes = panels(3 * len(columns), 3, (3.4, 2.4))
    for row, own in enumerate(columns):
        means, spreads, values = axes[3 * row : 3 * row + 3]
        of = "imputed level" if own.levels else "imputed values"
        _chains(means, own.trace[..., 0] + bool(own.levels), f"Mean of {of}")
        _chains(spreads, own.trace[..., 1], f"SD of {of}")
        gaps = own.imputed.shape[1]
        means.set_title(
            f"{literal(own.name, 28)}: {gaps} gap{'s' * (gaps > 1)}", loc="left", fontsize="medium"
        )
        (_shares if own.levels else _distributions)(values, own)
    if title:
        made.suptitle(title, fontsize="medium")
    return made
