"""Partial dependence: marginal means along a number or across levels, with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import GlmkitError, LimitError
from glmkit.plots.style import Axes, Figure, axes, colour, line_style, literal, panels

MOST_LINES = 16
_MOST_TICKS = 40
_MARKERS = "os^Dv"


@dataclass(frozen=True)
class Axis:
    """A variable and its values, which are joined by a line if they are `continuous`."""

    name: str
    values: Sequence[Any]
    continuous: bool

    def labels(self) -> list[str]:
        texts = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in self.values]
        return [literal(text, 24) for text in (texts if len(set(texts)) == len(texts) else self.values)]


@dataclass(frozen=True)
class Dependence:
    """`numbers` holds the estimates and both ends of their intervals, as (3, outputs, *variables)."""

    numbers: Array
    variables: Sequence[Axis]
    classes: Axis | None
    outcome: str


def _draw(ax: Axes, numbers: Array, across: Axis, lines: Axis | None) -> None:
    """`numbers` is (3, lines, points)."""
    count, labels = numbers.shape[1], lines.labels() if lines else [None]
    for position, (estimate, low, high) in enumerate(numbers.swapaxes(0, 1)):
        if across.continuous:
            order = np.argsort(np.array(across.values))
            x = [across.values[i] for i in order]
            ax.fill_between(x, low[order], high[order], color=colour(position), alpha=0.18, linewidth=0)
            ax.plot(x, estimate[order], label=labels[position], **line_style(position))
        else:
            dodged = np.arange(len(estimate)) + (position - (count - 1) / 2) * min(0.15, 0.7 / count)
            ax.vlines(dodged, low, high, color=colour(position))
            marker = _MARKERS[position % len(_MARKERS)]
            size = 6 if estimate.size * count <= _MOST_TICKS else 3
            ax.plot(dodged, estimate, marker, markersize=size, color=colour(position), label=labels[position])
    if not across.continuous:
        every = -(-len(across.values) // _MOST_TICKS)
        ticks = across.labels()[::every]
        crowded = len(ticks) * (max(map(len, ticks)) + 1) > 45
        ax.set_xticks(range(0, len(across.values), every), ticks, rotation=90 * crowded)
        ax.tick_params("x", labelsize="small" if len(ticks) > 20 else "medium")
        ax.set_xlim(-0.5, len(across.values) - 0.5)
    elif not isinstance(across.values[0], float):  # dates
        ax.tick_params("x", rotation=45)
    ax.set_xlabel(literal(across.name, 50))


def plot_dependence(dependence: Dependence, ax: Axes | None = None) -> Axes | Figure:
    """One panel, or one for each class if the lines are taken by a second variable."""
    numbers, (across, *others) = dependence.numbers, dependence.variables
    lines = others[0] if others else dependence.classes
    most = max(MOST_LINES, len(across.values))
    if not (others and lines):
        numbers = numbers[:, None]
    elif (lines.continuous and not across.continuous) or len(lines.values) > most:
        across, lines = lines, across
    else:
        numbers = numbers.swapaxes(2, 3)
    if lines and len(lines.values) > MOST_LINES:
        raise LimitError(
            f"{lines.name} would need {len(lines.values)} lines, and a plot holds {MOST_LINES}. "
            "Choose fewer values with at=, or draw to_frame() yourself."
        )
    count = numbers.shape[1]
    if count > 1 and ax is not None:
        raise GlmkitError("Two variables and several classes need a panel for each class. Leave out ax=.")
    figure, made = panels(count) if count > 1 else (None, [axes(ax)])
    for position, panel in enumerate(made):
        _draw(panel, numbers[:, position], across, lines)
        panel.set_ylabel(literal(dependence.outcome, 50))
        if figure and (classes := dependence.classes):
            panel.set_title(f"{literal(classes.name, 24)} = {classes.labels()[position]}")
            panel.sharey(made[0])
    if figure:
        made[0].autoscale(axis="y")
    if lines:
        style: dict[str, Any] = {"title": literal(lines.name, 24), "frameon": False}
        if figure:
            figure.legend(*made[0].get_legend_handles_labels(), loc="outside right upper", **style)
        else:  # the user's own figure may have no room beside the panel
            made[0].legend(**style, **({} if ax else {"loc": "upper left", "bbox_to_anchor": (1, 1)}))
    return figure or made[0]
