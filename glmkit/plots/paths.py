"""The elastic net's two plots: coefficients, and held-out deviance, against the log of the penalty."""

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.plots import style
from glmkit.plots.style import Axes

MOST_LABELS = 12


def plot_paths(
    penalties: Array, slopes: Array, names: Sequence[str], chosen: float = 0, ax: Axes | None = None
) -> Axes:
    """Draw each column of `slopes`, naming those that grow largest and leaving the others grey."""
    from matplotlib.collections import LineCollection

    ax, x = style.axes(ax, size=(7.0, 4.6)), np.log(penalties)
    peaks = np.abs(slopes).max(0)
    ranked = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    named, others = ranked[:MOST_LABELS], ranked[MOST_LABELS:]
    ax.axhline(0, **style.GUIDE)
    lines = [np.column_stack([x, slopes[:, column]]) for column in others]
    ax.add_collection(LineCollection(lines, colors="#c4c4c4", linewidths=0.6, rasterized=len(lines) > 500))
    # The legend runs from top to bottom in the order in which the lines end.
    for position, column in enumerate(named[np.argsort(-slopes[penalties.argmin(), named])]):
        # Yellow, the last colour, is too faint for a thin line.
        look = style.line_style(position + position // 7)
        ax.plot(x, slopes[:, column], label=style.literal(names[column], 24), **look)
    if len(others):
        ax.plot([], [], color="#c4c4c4", label=f"{len(others):,} more")
    if chosen:
        ax.axvline(np.log(chosen), color=style.GREY, linewidth=1, label=f"Penalty {chosen:.4g}")
    if len(named) or chosen:
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    _label(ax, x, np.count_nonzero(slopes, axis=1), "Coefficient")
    return ax


@quietly
def plot_validation(
    penalties: Array,
    mean: Array,
    standard_error: Array,
    nonzero: Array,
    *,
    minimum: int,
    one_standard_error: int,
    ax: Axes | None = None,
) -> Axes:
    """Draw the held-out deviance ± one standard error, and mark the two choices, given by position."""
    ax, x = style.axes(ax), np.log(penalties)
    ax.vlines(x, mean - standard_error, mean + standard_error, color="#b0b0b0", linewidth=1)
    ax.plot(x, mean, "o", color=style.BLUE, markersize=3)
    choices = (
        ("Minimum", minimum, style.RED, "--"),
        ("One standard error", one_standard_error, style.BLACK, ":"),
    )
    for name, step, colour, dashes in choices:
        ax.axvline(x[step], color=colour, linestyle=dashes, label=f"{name}: penalty {penalties[step]:.4g}")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False, fontsize="small")
    _label(ax, x, nonzero, "Mean held-out deviance")
    return ax


def _label(ax: Axes, x: Array, nonzero: Array, ylabel: str) -> None:
    """Label the axes, and count the non-zero coefficients along the top."""
    ax.set(xlabel="log(penalty)", ylabel=ylabel)
    steps = np.unique(np.linspace(0, len(x) - 1, 7).round().astype(int))
    top = ax.secondary_xaxis("top")
    top.set_xticks(x[steps], [f"{count:,}" for count in nonzero[steps]])
    top.set_xlabel("Non-zero coefficients")
