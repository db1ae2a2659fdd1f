"""Component-plus-residual panels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array, quantiles, quietly, uneven
from glmkit.plots import style
from glmkit.plots.diagnostics import trend
from glmkit.plots.style import Axes, Figure


@dataclass(frozen=True)
class Component:
    """A term's `share` of each row's linear predictor, against `x`: a variable, or the codes of `levels`."""

    term: str
    variable: str
    x: Array
    levels: tuple[str, ...]
    share: Array


def _zoom(ax: Axes, partial: Array, share: Array, weights: Array) -> None:
    """A row of little weight can have a huge working residual, which would flatten the lines."""
    low, high = quantiles(partial, (0.005, 0.995), weights / weights.mean())
    low, high = min(low, share.min()), max(high, share.max())
    if np.ptp(weights) and np.ptp(partial) > 3 * (high - low) > 0:
        ax.set_ylim(
            max(low - (high - low) / 4, ax.get_ylim()[0]), min(high + (high - low) / 4, ax.get_ylim()[1])
        )
        beyond = ((partial < ax.get_ylim()[0]) | (partial > ax.get_ylim()[1])).sum()
        ax.text(1, 1, f"{beyond:,} beyond the axis", transform=ax.transAxes, ha="right", va="top", fontsize=8)


def _panel(ax: Axes, own: Component, residuals: Array, weights: Array) -> None:
    usable = np.isfinite(own.x + own.share + residuals) & (weights > 0)
    x, share, weights = own.x[usable], own.share[usable], weights[usable]
    partial = share + residuals[usable]
    across = x + 0.5 * (uneven(len(x)) - 0.5) if own.levels else x
    shown = style.thin_scatter(across, partial)
    size, alpha = (14, 0.6) if len(shown) < 500 else (6, 0.4)
    ax.scatter(across[shown], partial[shown], size, style.BLUE, alpha=alpha, linewidths=0)
    places, first = np.unique(x, return_index=True)
    if own.levels:
        ax.hlines(share[first], places - 0.35, places + 0.35, style.BLACK, "--")
        names = [style.literal(level, 18) for level in own.levels]
        crowded = len(names) * max(map(len, names)) > 36
        ax.set_xticks(range(len(names)), names, rotation=90 * crowded, fontsize=min(10, 220 / len(names)))
    else:
        line = first[style.thin_curve(places, share[first])]
        ax.plot(x[line], share[line], "--", color=style.BLACK, linewidth=1.3)
        # Smoothing the residuals alone keeps a bend that the term already has from being flattened.
        at, smooth = trend(x, residuals[usable], weights)
        if len(at):
            smooth = smooth + np.interp(at, places, share[first])
            ax.plot(at, smooth, color=style.RED, linewidth=1.5)
    if len(x):
        _zoom(ax, partial, share, weights)
    ax.set(title=style.literal(own.term, 40), xlabel=style.literal(own.variable, 40))
    ax.set_ylabel("Component + residual")


@quietly
def partial_panels(
    components: Sequence[Component], residuals: Array, weights: Array, title: str, remark: str
) -> Figure:
    """`weights` are those of the working residuals."""
    figure, panels = style.panels(len(components))
    for ax, own in zip(panels, components, strict=True):
        _panel(ax, own, residuals, weights)
    width = int(10 * figure.get_figwidth())
    figure.suptitle(style.wrapped(title, min(width, 80)))
    key = "Dashed: the fitted term." + " Solid: a smooth." * any(not own.levels for own in components)
    figure.supxlabel(style.wrapped(f"{key} {remark}", int(1.5 * width)), fontsize=8)
    return figure
