"""Plots of calibration, lift and net benefit.

`points` and a smooth `curve` are frames of `predicted`, `observed`, `low` and `high`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.plots.style import (
    BLACK,
    BLUE,
    GREY,
    GUIDE,
    ORANGE,
    SKY,
    Axes,
    axes,
    check_rows,
    line_style,
    literal,
    thin_curve,
)

# The share of the axes' height that a histogram at their foot takes.
_FOOT = 0.14


def _limits(values: Array) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
    margin = 0.03 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * (abs(high) or 1.0)
    return low - margin, high + margin


def _foot(
    ax: Axes, centres: Array, sizes: Array, width: float, limits: tuple[float, float], name: str
) -> None:
    """Bars in a strip of their own, below the range `limits` of the vertical axis."""
    low, high = limits
    depth = (high - low) * _FOOT / (1 - _FOOT)
    heights = 0.9 * depth * sizes / (sizes.max() or 1)
    ax.bar(centres, heights, width, low - depth, color=GREY, alpha=0.45, linewidth=0, label=name)
    ax.set_ylim(low, high)
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low - depth, high)


def _observed(ax: Axes, across: Array, points: pd.DataFrame, name: str) -> None:
    ax.vlines(across, points["low"], points["high"], color=BLACK, linewidth=0.8)
    label = name + ", 95% interval" * bool(points["low"].notna().any())
    ax.plot(across, points["observed"], "o", color=BLACK, markersize=4, label=label)


def draw_calibration(
    points: pd.DataFrame,
    curve: pd.DataFrame | None,
    predicted: Array,
    weights: Array,
    quantity: str,
    subject: str,
    ax: Axes | None = None,
) -> Axes:
    """The groups' points and any smooth curve beside the diagonal, above a histogram of the predictions."""
    ax = axes(ax, (5.4, 5.4))
    known = predicted[np.isfinite(predicted)]
    # A few extreme predictions would squeeze all the others into a corner.
    bulk = np.quantile(known, [0.005, 0.995]) if len(known) else known
    across = _limits(np.r_[points["predicted"], bulk, [0.0] * (quantity == "risk")])
    ax.plot(across, across, label="Perfect calibration", **GUIDE)
    heights = np.r_[across, points.to_numpy().ravel()]
    if curve is not None:
        banded = bool(curve["low"].notna().any())
        if banded:
            ax.fill_between(
                curve["predicted"], curve["low"], curve["high"], color=BLUE, alpha=0.18, linewidth=0
            )
        ax.plot(
            curve["predicted"], curve["observed"], color=BLUE, label="Smooth curve" + ", 95% band" * banded
        )
        heights = np.r_[heights, curve.to_numpy().ravel()]
    _observed(ax, points["predicted"].to_numpy(), points, "Group")
    sizes, edges = np.histogram(predicted, 50, across, weights=weights)
    _foot(
        ax, (edges[1:] + edges[:-1]) / 2, sizes, 0.9 * (edges[1] - edges[0]), _limits(heights), "Predictions"
    )
    ax.set(xlim=across, xlabel=f"Predicted {quantity}", ylabel=f"Observed {quantity}")
    ax.set_title(f"Calibration of {literal(subject, 36)}")
    ax.legend(loc="upper left", frameon=False)
    return ax


def draw_by_column(
    points: pd.DataFrame, sizes: pd.Series, quantity: str, subject: str, ax: Axes | None = None
) -> Axes:
    """Observed and expected in each group of a column, above the groups' sizes."""
    check_rows(len(points), "groups", "Choose a column with fewer levels.")
    ax = axes(ax, (min(max(6.4, 0.2 * len(points)), 200), 4.8))
    places, names = np.arange(len(points)), [literal(name, 24) for name in points.index]
    ax.plot(
        places, points["predicted"], "_", color=ORANGE, markersize=16, markeredgewidth=2.5, label="Expected"
    )
    _observed(ax, places, points, "Observed")
    low, high = _limits(points.to_numpy().ravel())
    _foot(ax, places, sizes.to_numpy(), 0.7, (low, high + 0.12 * (high - low)), str(sizes.name).capitalize())
    if max(map(len, names)) * len(names) > 60:
        ax.set_xticks(places, names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(places, names)
    ax.set(
        xlim=(-0.6, len(points) - 0.4), xlabel=literal(points.index.name, 40), ylabel=quantity.capitalize()
    )
    ax.set_title(f"Observed and expected {literal(subject, 36)}")
    ax.legend(loc="upper center", ncols=3, frameon=False, borderaxespad=0)
    return ax


def draw_lift(frame: pd.DataFrame, quantity: str, subject: str, ax: Axes | None = None) -> Axes:
    """A bar for each group, as wide as its share."""
    ax = axes(ax)
    ends = frame["share"].to_numpy()
    widths = np.diff(ends, prepend=0)
    ax.bar(ends - widths / 2, frame["lift"], widths, color=SKY, edgecolor="white", label="Observed")
    predicted = frame["expected"] / frame["observed"].sum() / widths
    ax.plot(ends - widths / 2, predicted, "D", color=ORANGE, markeredgecolor=BLACK, label="Predicted")
    ax.plot(ends, frame["cumulative_lift"], ".-", color=BLACK, linewidth=1, label="Cumulative")
    ax.axhline(1, **GUIDE)
    whole = "exposure" if "exposure" in frame else "rows"
    ax.set(xlim=(0, 1.01), xlabel=f"Share of the {whole}, from the highest predicted {quantity}")
    ax.set(ylabel=f"{quantity.capitalize()} relative to all rows", title=f"Lift for {literal(subject, 36)}")
    ax.set_ylim(top=1.12 * ax.get_ylim()[1])  # room for the legend above the tallest bar
    ax.legend(loc="upper center", ncols=3, frameon=False, borderaxespad=0)
    return ax


def draw_decisions(curves: Sequence[tuple[str, pd.DataFrame]], crop: bool, ax: Axes | None = None) -> Axes:
    """Frames of `threshold net_benefit treat_all`. With `crop`, the axis ends soon after the last benefit."""
    ax = axes(ax)
    frames = [frame.sort_values("threshold") for _, frame in curves]
    marker = "o" if len(frames[0]) < 12 else ""
    for position, ((name, _), frame) in enumerate(zip(curves, frames, strict=True)):
        label = literal(name, 32)
        ax.plot(frame["threshold"], frame["net_benefit"], marker=marker, label=label, **line_style(position))
    shared = all(np.allclose(frame["treat_all"], frames[0]["treat_all"]) for frame in frames)
    for position, frame in enumerate(frames[:1] if shared else frames):
        name = "Treat all" if shared else f"Treat all, {literal(curves[position][0], 24)}"
        look: dict[str, Any] = {"color": GREY} if shared else line_style(position) | {"alpha": 0.4}
        ax.plot(frame["threshold"], frame["treat_all"], marker=marker, linewidth=1, label=name, **look)
    ax.axhline(0, color=BLACK, linewidth=1, label="Treat no one")
    every = pd.concat(frames)
    # Treating all falls without limit, and what matters lies above 0.
    if (top := every[["net_benefit", "treat_all"]].to_numpy().max()) > 0:
        ax.set_ylim(
            -0.2 * top if crop else max(min(-0.2 * top, 1.1 * every["net_benefit"].min()), -top), 1.08 * top
        )
    if crop and (useful := every["net_benefit"] > 0).any():
        ax.set_xlim(0, min(1.0, 1.2 * every["threshold"][useful].max() + 0.02))
    ax.set(xlabel="Threshold risk", ylabel="Net benefit", title="Decision curve")
    ax.legend(loc="upper right", frameon=False)
    return ax


def draw_calibrations(lines: Sequence[tuple[str, pd.DataFrame, bool]], quantity: str, ax: Axes) -> None:
    """Several models' smooth curves or, where the flag is false, their groups' points."""
    limits = _limits(
        np.concatenate([own[["predicted", "observed"]].to_numpy().ravel() for _, own, _ in lines])
    )
    ax.plot(limits, limits, **GUIDE)
    for position, (name, own, smooth) in enumerate(lines):
        look: dict[str, Any] = line_style(position) | {"marker": "" if smooth else "o"}
        ax.plot(own["predicted"], own["observed"], label=literal(name, 32), markersize=4, **look)
    ax.set(xlim=limits, ylim=limits, xlabel=f"Predicted {quantity}", ylabel=f"Observed {quantity}")
    ax.set_title("Calibration")
    ax.legend(loc="upper left", frameon=False)


def draw_gains(curves: Sequence[tuple[str, Array, Array, float]], whole: str, ax: Axes) -> None:
    """Each model's name, shares of the `whole` and of the observed total, and Gini index."""
    ax.plot([0, 1], [0, 1], **GUIDE)
    for position, (name, across, up, gini) in enumerate(curves):
        kept, label = (
            thin_curve(across, up),
            literal(name, 32) + f" (Gini {gini:.3f})" * bool(np.isfinite(gini)),
        )
        ax.plot(across[kept], up[kept], label=label, **line_style(position))
    ax.set(xlabel=f"Share of the {whole}, from the highest prediction", ylabel="Share of the observed total")
    ax.set_title("Gains")
    ax.legend(loc="lower right", frameon=False)
