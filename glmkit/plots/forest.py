"""A forest plot: estimates with their intervals."""

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.plots import style
from glmkit.plots.style import Axes

# Beyond this a log ratio is drawn as infinite, since its exponential nears the end of floating point.
_LARGEST_LOG = 200.0


def _ratio_axis(ax: Axes, low: float, high: float) -> None:
    """A logarithmic axis with plain numbers on it."""
    from matplotlib import ticker

    decades = (high - low) / np.log(10)
    ax.set_xscale("log")
    if decades < 0.8:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,), numticks=8))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(ticker.NullLocator())


@quietly
def forest(
    names: Sequence[str], numbers: Array, ratios: bool, label: str, title: str, ax: Axes | None = None
) -> Axes:
    """`numbers` holds each estimate and its two bounds on the scale of the link. An infinite bound is an arrow."""
    ax = style.axes(ax, size=(7.0, 1.5 + 0.26 * max(len(names), 3)))
    if ratios:
        numbers = np.where(np.abs(numbers) > _LARGEST_LOG, np.copysign(np.inf, numbers), numbers)
    finite = np.r_[0, numbers[np.isfinite(numbers)]]
    margin = (np.ptp(finite) or 1.0) * (0.15 if np.isinf(numbers).any() else 0.05)
    low, high = finite.min() - margin, finite.max() + margin
    scaled, places = np.exp if ratios else np.asarray, np.arange(len(names))
    if ratios:
        _ratio_axis(ax, low, high)
    estimate, lower, upper = numbers.T
    # An infinite estimate with no interval still points its way.
    lower, upper = np.where(estimate == -np.inf, -np.inf, lower), np.where(estimate == np.inf, np.inf, upper)
    left, right = (scaled(bound.clip(low + margin / 5, high - margin / 5)) for bound in (lower, upper))
    ax.hlines(places, left, right, style.BLUE, linewidth=1.5)
    for marker, at, shown in (
        ("o", scaled(estimate), np.isfinite(estimate)),
        ("<", left, lower == -np.inf),
        (">", right, upper == np.inf),
    ):
        ax.plot(at[shown], places[shown], marker, color=style.BLUE, markersize=5.5)
    ax.axvline(float(ratios), **style.GUIDE)
    ax.set_yticks(places, [style.literal(name, 44) for name in names], fontsize=9)
    ax.grid(axis="y", color="0.93")
    ax.set(xlim=scaled([low, high]), ylim=(len(names) - 0.4, -0.6), xlabel=label, axisbelow=True)
    ax.set_title(style.literal(title, 56), fontsize=10)
    return ax
