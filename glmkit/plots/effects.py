"""Estimates along a number or across levels, with their intervals and perhaps the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array, uneven
from glmkit.errors import GlmkitError, LimitError, check_choice
from glmkit.plots import style
from glmkit.plots.style import Axes, Figure, colour, literal

MOST_LINES, MOST_PANELS = 16, 64


@dataclass(frozen=True)
class Axis:
    """A variable and its values, which are joined by a line if they are `continuous`."""

    name: str
    values: Sequence[Any]
    continuous: bool

    def labels(self) -> list[str]:
        texts = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in self.values]
        texts = texts if len(set(texts)) == len(texts) else list(map(str, self.values))
        short = [literal(text, 32) for text in texts]
        return short if len(set(short)) == len(short) else list(map(literal, texts))


@dataclass(frozen=True)
class Points:
    """Data in the colour of a `line`, or grey. With `sizes` they are averages, and without `y` a rug."""

    x: Array
    y: Array | None = None
    line: int | None = None
    sizes: Array | None = None


@dataclass(frozen=True)
class Panel:
    """`numbers` holds the estimates and both ends of their intervals, as (3, lines, points)."""

    numbers: Array
    across: Axis
    lines: Axis | None
    outcome: str
    title: str = ""
    points: Sequence[Points] = ()
    null: float | None = None


def _dodge(line: int | None, count: int) -> float:
    return 0.0 if line is None else (line - (count - 1) / 2) * min(0.2, 0.7 / count)


def _draw_points(ax: Axes, panel: Panel, points: Points) -> None:
    shade, x, count = "0.35" if points.line is None else colour(points.line), points.x, panel.numbers.shape[1]
    if not panel.across.continuous:
        jitter = 0 if points.sizes is not None else (uneven(len(x)) - 0.5) * 0.25 / count
        x = x + _dodge(points.line, count) + jitter
    if points.y is None:
        ax.vlines(x, 0, 0.035, shade, transform=ax.get_xaxis_transform(), linewidth=0.5, alpha=0.5)
    elif points.sizes is None:
        ax.scatter(
            x,
            points.y,
            10,
            shade,
            alpha=float(np.clip(60 / (len(x) + 1), 0.15, 0.45)),
            linewidths=0,
            zorder=1,
        )
    else:
        ax.scatter(
            x, points.y, 12 + 60 * points.sizes, facecolors="none", edgecolors=shade, linewidths=0.8, zorder=1
        )


def _draw(ax: Axes, panel: Panel, log: str) -> None:
    across, count = panel.across, panel.numbers.shape[1]
    labels = panel.lines.labels() if panel.lines else [None]
    for line, (estimate, low, high) in enumerate(panel.numbers.swapaxes(0, 1)):
        if across.continuous:
            ax.fill_between(across.values, low, high, color=colour(line), alpha=0.18, linewidth=0)
            ax.plot(across.values, estimate, label=labels[line], **style.line_style(line))
        else:
            dodged, marker = (
                np.arange(len(estimate)) + _dodge(line, count),
                style.MARKERS[line % len(style.MARKERS)],
            )
            ax.vlines(dodged, low, high, color=colour(line))
            size = 6 if estimate.size * count <= 40 else 3
            ax.plot(dodged, estimate, marker, markersize=size, color=colour(line), label=labels[line])
    for points in panel.points:
        _draw_points(ax, panel, points)
    if panel.null is not None:
        ax.axhline(panel.null, **style.GUIDE)
    if not across.continuous:
        ticks = across.labels()
        crowded = len(ticks) * (max(map(len, ticks)) + 1) > 45
        ax.set_xticks(range(len(ticks)), ticks, rotation=90 * crowded)
        ax.tick_params("x", labelsize="small" if len(ticks) > 20 else "medium")
        ax.set_xlim(-0.5, len(ticks) - 0.5)
    elif not isinstance(across.values[0], float):  # dates
        ax.tick_params("x", rotation=45)
    for which in log:
        if which == "y" or _takes_log(across):
            style.log_axis(ax, which)
    ax.set(xlabel=style.wrapped(across.name, 44), ylabel=style.wrapped(panel.outcome, 36))
    ax.set_title(style.wrapped(panel.title, 44), fontsize="medium")


def _takes_log(axis: Axis) -> bool:
    return axis.continuous and isinstance(axis.values[0], float) and min(axis.values) > 0


def check_log(log: str | None) -> str:
    check_choice("log", log, (None, "", "x", "y", "xy"))
    return log or ""


def draw_panels(
    panels: Sequence[Panel], ax: Axes | None, log: str, columns: int | None = None
) -> Axes | Figure:
    """One panel, or a grid of them on one scale. They all have the same lines."""
    first, lines = panels[0], panels[0].lines
    if lines and len(lines.values) > MOST_LINES:
        raise LimitError(
            f"{lines.name} would need {len(lines.values)} lines, and a plot holds {MOST_LINES}. "
            "Choose fewer values with at=, or draw to_frame() yourself."
        )
    if len(panels) > MOST_PANELS:
        raise LimitError(
            f"This would need {len(panels)} panels, and a plot holds {MOST_PANELS}. Choose fewer."
        )
    if len(panels) > 1 and ax is not None:
        raise GlmkitError(
            f"This plot has {len(panels)} panels, so it needs a figure of its own. Leave out ax=."
        )
    if "x" in log and not any(_takes_log(panel.across) for panel in panels):
        raise GlmkitError(
            f"log={log!r} needs positive numbers on the x axis, and {first.across.name} has others."
        )
    if "y" in log and any((panel.numbers[0] < 0).any() for panel in panels):
        raise GlmkitError(f"log={log!r} needs positive estimates, and some are negative. Leave out the y.")
    levels = max(0 if panel.across.continuous else len(panel.across.values) for panel in panels)
    style.check_rows(levels, "levels", "Choose fewer with at=.")
    if len(panels) > 1:
        figure, made = style.panels(len(panels), columns, (max(3.8, 1 + 0.15 * levels), 3.1))
    else:
        figure, made = None, [style.axes(ax, (max(6, 1 + 0.15 * levels), 4.2))]
    for own in made[1:]:
        own.sharey(made[0])
    for own, panel in zip(made, panels, strict=True):
        _draw(own, panel, log)
        if (place := own.get_subplotspec()) and figure and not place.is_first_col():
            own.set_ylabel("")
    if lines:
        look: dict[str, Any] = {"title": style.wrapped(lines.name, 24), "frameon": False}
        if figure:
            figure.legend(*made[0].get_legend_handles_labels(), loc="outside right upper", **look)
        else:  # the user's own figure may have no room beside the panel
            made[0].legend(**look, **({} if ax else {"loc": "upper left", "bbox_to_anchor": (1, 1)}))
    return figure or made[0]
