"""Plots of data before a model is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.plots import style
from glmkit.plots.smoothing import bin_means, local_linear
from glmkit.plots.style import BLACK, BLUE, GREY, RED, SKY, Axes, Figure, colour, literal

_MOST_COLUMNS = 50
_PRESENT = "#E8E8E8"
_DENSITY_POINTS = 200
_TREND_BINS = 200


@dataclass(frozen=True)
class Variable:
    """Numbers, with NaN where missing; or, if there are `levels`, codes into them."""

    name: str
    values: Array
    levels: Sequence[str] = ()


def percent_text(percent: float) -> str:
    """A percentage that reads as 0 or 100 only if it is."""
    if percent in (0, 100):
        return f"{percent:.0f}"
    return "<0.1" if percent < 0.1 else ">99.9" if percent > 99.9 else f"{percent:.1f}"


def draw_missing(names: Sequence[str], percents: Array, gaps: Array, rows: int, ax: Axes | None) -> Axes:
    """A strip for each column, in which `gaps` (columns by bands of rows) are the shares that are missing."""
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

    shown = np.sort(np.argsort(-percents, kind="stable")[:_MOST_COLUMNS])
    if len(names) > _MOST_COLUMNS and percents.any():
        shown = shown[percents[shown] > 0]
    ax = style.axes(ax, (7.5, max(2.6, 1.2 + 0.2 * len(shown))))
    # Zero has a colour apart, so that one gap among a thousand rows still shows.
    shades = LinearSegmentedColormap.from_list("missing", [SKY, BLUE, "#00263B"]).with_extremes(bad=_PRESENT)
    strips = np.ma.masked_equal(gaps[shown], 0)
    extent = (0, rows, len(shown) - 0.5, -0.5)
    image = ax.imshow(strips, shades, aspect="auto", interpolation="none", vmin=0, vmax=1, extent=extent)
    # A lone band can be narrower than a pixel, and would vanish from the image.
    strip, band = np.nonzero((gaps[shown] > 0) & ((gaps[shown] > 0).mean(1, keepdims=True) < 0.05))
    lone = shades(gaps[shown][strip, band]).tolist()
    ax.vlines((band + 0.5) * rows / gaps.shape[1], strip - 0.5, strip + 0.5, colors=lone, linewidth=1)
    ax.hlines(np.arange(1, len(shown)) - 0.5, 0, rows, color="white", linewidth=1)
    labels = [f"{literal(names[j], 28)} ({percent_text(percents[j])}%)" for j in shown]
    ax.set_yticks(range(len(shown)), labels, fontsize="small")
    ax.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    title = "Missing values (shaded)" if percents.any() else "No missing values"
    if len(shown) < len(names):
        title += f"\n{len(shown)} of {len(names)} columns shown; {np.count_nonzero(percents)} have any"
    ax.set(xlabel="Row position", ylabel="Column (share missing)", title=title)
    if rows > gaps.shape[1] and percents.any():
        ax.figure.colorbar(image, ax=ax, format=PercentFormatter(1), label="Missing among neighbouring rows")
    return ax


def _label_levels(ax: Axes, levels: Sequence[str]) -> None:
    labels = [literal(level, 16) for level in levels]
    crowded = (max(map(len, labels)) + 1) * len(labels) > 32
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(labels)), labels, **slant)
    ax.set_xlim(-0.6, len(labels) - 0.4)


def _density(values: Array, spread: float) -> tuple[Array, Array]:
    """A Gaussian kernel estimate on a grid, from a histogram, with Silverman's bandwidth."""
    low, high = values.min(), values.max()
    tally = np.bincount(((values - low) / (high - low) * (_DENSITY_POINTS - 1)).round().astype(np.intp))
    grid = np.linspace(low, high, len(tally))
    deviation = values.std()
    bandwidth = max(0.9 * min(deviation, spread / 1.34 or deviation) * len(values) ** -0.2, grid[1] - grid[0])
    return grid, np.exp(-0.5 * ((grid[:, None] - grid) / bandwidth) ** 2) @ tally


def _violins(ax: Axes, groups: Variable, numbers: Variable, colours: Sequence[str]) -> None:
    """The distribution of the numbers in each group, with its median and quartiles."""
    finite = np.isfinite(numbers.values)
    marks = []
    for position in range(len(groups.levels)):
        values = numbers.values[finite & (groups.values == position)]
        if not len(values):
            continue
        least, lower, median, upper, most = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
        marks.append((position, lower, median, upper))
        if least < most:
            grid, density = _density(values, upper - lower)
            width = 0.42 * density / density.max()
            ax.fill_betweenx(grid, position - width, position + width, color=colours[position], linewidth=0.6)
    if marks:
        places, lowers, medians, uppers = np.transpose(marks)
        ax.vlines(places, lowers, uppers, color=BLACK, linewidth=2)
        ax.plot(places, medians, "o", markersize=4, markerfacecolor="white", markeredgecolor=BLACK)
    _label_levels(ax, groups.levels)


def _filled_bars(ax: Axes, groups: Variable, classes: Variable, colours: Sequence[str]) -> None:
    """The share of each class in each group."""
    levels, count = groups.levels, len(classes.levels)
    cells = groups.values.astype(np.intp) * count + classes.values
    table = np.bincount(cells, minlength=len(levels) * count).reshape(-1, count)
    shares = table / np.maximum(table.sum(1, keepdims=True), 1)
    # The last class, which is the event, stands on the axis, where its share is easiest to read.
    bottom = np.zeros(len(levels))
    for position in reversed(range(count)):
        ax.bar(range(len(levels)), shares[:, position], 0.85, bottom, color=colours[position])
        bottom = bottom + shares[:, position]
    ax.set_ylim(0, 1)
    _label_levels(ax, levels)


def smooth_trend(x: Array, y: Array) -> tuple[Array, Array]:
    """A local linear fit to the means of narrow bins, each point from the rows nearest to it."""
    # More rows allow a narrower span: it is about 0.5 for a thousand rows, and 0.1 for a million.
    span = min(0.9, 3 * len(x) ** -0.25)
    edges = np.unique(np.quantile(x[:: len(x) // 20_000 + 1], np.linspace(0, 1, _TREND_BINS)))
    size, x, y = bin_means(x, y, edges)
    return x, y if len(size) < 5 else local_linear(x, y, size, span, fewest=4)


def _scatter(ax: Axes, x: Variable, y: Variable) -> None:
    """The points, thinned if they are many, and a smooth trend through all of them."""
    finite = np.isfinite(x.values) & np.isfinite(y.values)
    across, up = x.values[finite], y.values[finite]
    if len(across):
        kept = style.thin_scatter(across, up)
        opacity = 0.7 if len(kept) < 300 else 0.25
        ax.plot(across[kept], up[kept], "o", color=BLUE, markersize=3, markeredgewidth=0, alpha=opacity)
        ax.plot(*smooth_trend(across, up), color=RED, linewidth=2)
    ax.locator_params(axis="x", nbins=5)


def _axis_label(variable: Variable) -> str:
    absent = 0 if variable.levels else np.count_nonzero(~np.isfinite(variable.values))
    return literal(variable.name, 30) + (f"\n({absent:,} missing)" if absent else "")


def predictors_figure(response: Variable, predictors: Sequence[Variable], note: str) -> Figure:
    """A panel for each predictor against the response, of the kind that suits the two."""
    from matplotlib.patches import Patch

    figure, grid = style.panels(len(predictors), size=(3.1, 2.7) if len(predictors) > 2 else (4.4, 3.6))
    classes = response.levels
    # Grey takes the place of black, on which the quartiles would not show.
    colours = [colour(i) if i < 6 else (GREY, colour(7))[i % 2] for i in range(len(classes))]
    for ax, predictor in zip(grid, predictors, strict=True):
        across, up = _axis_label(predictor), _axis_label(response)
        if classes and predictor.levels:
            _filled_bars(ax, predictor, response, colours)
            up = "Share of rows"
        elif classes:
            _violins(ax, response, predictor, colours)
            across, up = up, across
        elif predictor.levels:
            _violins(ax, predictor, response, [SKY] * len(predictor.levels))
        else:
            _scatter(ax, predictor, response)
        ax.set(xlabel=across, ylabel=up)
        ax.tick_params(labelsize="small")
    if classes and any(predictor.levels for predictor in predictors):
        keys = [Patch(color=colours[i], label=literal(name, 16)) for i, name in enumerate(classes)]
        title, columns = _axis_label(response), max(2, int(figure.get_figwidth() / 1.8))
        figure.legend(handles=keys, title=title, loc="outside upper center", ncols=columns, frameon=False)
    if note:
        figure.supxlabel(literal(note), fontsize="small")
    return figure
