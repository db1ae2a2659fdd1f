"""What every plot shares: colours, figures, labels, and the thinning of points too many to draw."""

import functools
import math
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import GlmkitError, LimitError
from glmkit.report.text import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.figure import Figure as Figure
else:  # these names serve only in annotations, so that matplotlib is not imported before the first plot
    Axes = Figure = Any

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
BLUE, ORANGE, GREEN, PURPLE, SKY, RED, BLACK, YELLOW = PALETTE
GREY = "#808080"
# For a line of reference: ax.axhline(0, **GUIDE).
GUIDE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1, "zorder": 1}
MOST_POINTS, MOST_LEVELS = 4000, 1000
MARKERS = "os^Dv"

_DASHES = ("-", "--", "-.", ":")
_GRID_CELLS = 64
_GOLDEN = (math.sqrt(5) - 1) / 2


def colour(position: int) -> str:
    """The colour of a series, by its position."""
    return PALETTE[position % len(PALETTE)]


def line_style(position: int) -> dict[str, Any]:
    """The colour and dashes of a line, so that lines also differ when printed in grey."""
    return {"color": colour(position), "linestyle": _DASHES[(position + position // 8) % len(_DASHES)]}


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.0, 4.2)) -> Axes:
    """The user's axes, or those of a new figure of `size` inches."""
    import matplotlib.axes

    if ax is None:
        return panels(1, size=size)[1][0]
    if not isinstance(ax, matplotlib.axes.Axes):
        raise GlmkitError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def panels(
    count: int, columns: int | None = None, size: tuple[float, float] = (4.2, 3.4)
) -> tuple[Figure, list[Axes]]:
    """A new figure and its `count` panels, row by row, each of `size` inches."""
    from matplotlib import pyplot

    columns = min(count, columns or (count if count <= 3 else min(5, math.ceil(math.sqrt(count)))))
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    made = [figure.add_subplot(grid[position]) for position in range(count)]
    for ax in made:
        ax.spines[["top", "right"]].set_visible(False)
    if "inline" in pyplot.get_backend():
        vars(figure)["_ipython_display_"] = functools.partial(_show_once, figure)
    return figure, made


def _show_once(figure: Figure) -> None:
    """Show a figure that is a notebook cell's value, which pyplot would show again when the cell ends."""
    from matplotlib import pyplot

    del vars(figure)["_ipython_display_"]
    sys.modules["IPython.display"].display(figure)
    pyplot.close(figure)


def literal(text: object, most: int | None = None) -> str:
    """Text that matplotlib shows as it is, shortened in the middle to `most` characters.

    Otherwise two dollar signs would start mathematics, and a legend would skip a leading underscore.
    """
    plain = one_line(str(text))
    if most is not None and len(plain) > most:
        tail = most // 3
        plain = plain[: most - tail - 1] + "…" + plain[len(plain) - tail :]
    return ("\u200b" if plain.startswith("_") else "") + plain.replace("$", r"\$")


def wrapped(text: object, width: int) -> str:
    """A title or label in lines of `width` characters. Only a text of more than six lines is shortened."""
    lines = [line for own in str(text).split("\n") for line in textwrap.wrap(own, width)]
    return "\n".join(map(literal, lines if len(lines) <= 6 else [*lines[:4], "…", lines[-1]]))


def log_axis(ax: Axes, which: str) -> None:
    """Make the "x" or the "y" axis logarithmic, with plain numbers on it. Draw first."""
    from matplotlib import ticker

    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    decades = np.ptp(np.log10(axis.get_view_interval()))
    if decades < 0.8:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 3.2 else (1,), numticks=10))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def check_rows(count: int, what: str, remedy: str) -> None:
    """Every level is drawn and named, so there is a limit to them."""
    if count > MOST_LEVELS:
        raise LimitError(f"This plot would have {count:,} {what}, and the limit is {MOST_LEVELS}. {remedy}")


def thin_scatter(x: Array, y: Array, most: int = MOST_POINTS) -> Array:
    """The positions of about `most` finite points: an even sample, the extremes, and those that lie apart."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) <= most:
        return rows
    x, y = x[rows], y[rows]
    # Steps of the golden ratio cannot coincide with a periodic pattern in the rows.
    sample = (np.arange(most) * _GOLDEN % 1 * len(rows)).astype(np.intp)
    across, up = ((_unit(values) * (_GRID_CELLS - 1)).astype(np.intp) for values in (x, y))
    cells = across * _GRID_CELLS + up
    member = np.full(_GRID_CELLS**2, -1)
    member[cells] = np.arange(len(rows))
    member[cells[sample]] = -1
    return np.asarray(rows[np.unique(np.r_[sample, member[member >= 0], _extremes(x, y)])])


def thin_curve(x: Array, y: Array, most: int = 2000) -> Array:
    """The positions of at most about `most` finite points that trace the same line, with its extremes."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) <= most:
        return rows
    x, y = x[rows], y[rows]
    travelled = np.cumsum(np.abs(np.diff(_unit(x))) + np.abs(np.diff(_unit(y))))
    # Both ends of each chosen step are kept, so that a jump stays a jump.
    steps = np.searchsorted(travelled, np.linspace(0, travelled[-1], most // 2))
    return np.asarray(rows[np.unique(np.r_[0, steps, steps + 1, len(rows) - 1, _extremes(x, y)])])


def _unit(values: Array) -> Array:
    low, high = float(values.min()), float(values.max())
    return (values - low) / (high - low or 1.0)


def _extremes(x: Array, y: Array) -> Array:
    return np.array([x.argmin(), x.argmax(), y.argmin(), y.argmax()])
