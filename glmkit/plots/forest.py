"""A forest plot: estimates with their intervals, and the numbers beside them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.plots import style
from glmkit.plots.style import Axes

# Beyond this a log ratio is drawn as infinite, since its exponential nears the end of floating point.
_LARGEST_LOG = 200.0
_FONT, _ROW_INCHES, _LABEL_LETTERS = 9, 0.24, 60


@dataclass(frozen=True)
class Series:
    """For each row the estimate and its two bounds, and their text. A row without text is absent."""

    name: str
    numbers: Array
    texts: Sequence[str]


@dataclass(frozen=True)
class Forest:
    """Rows with `labels` under the headings of their `groups`. A group's remark stands beside its heading."""

    groups: Sequence[str]
    labels: Sequence[str]
    series: Sequence[Series]
    ratios: bool
    heading: str
    axis_label: str
    title: str = ""
    remarks: Mapping[str, str] = field(default_factory=dict)

    def lines(self) -> Iterator[tuple[str, int | None, str]]:
        """Each line's label, its row unless it is a heading, and its remark."""
        for group, rows in itertools.groupby(range(len(self.groups)), self.groups.__getitem__):
            members, remark = list(rows), self.remarks.get(group, "")
            if not group or not (remark or any(self.labels[row] for row in members)):
                yield from ((group or self.labels[row], row, "") for row in members)
            else:
                yield group, None, remark
                yield from ((f"    {self.labels[row]}", row, "") for row in members)


def _points_wide(texts: Sequence[str]) -> float:
    """The width of the widest text, which is among the longest."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font, longest = FontProperties(size=_FONT, weight="bold"), sorted(set(texts), key=len)[-8:]
    return max(text_to_path.get_text_width_height_descent(own or " ", font, False)[0] for own in longest)


def _draw(
    ax: Axes, numbers: Array, places: Array, limits: Array, ratios: bool, number: int, name: str
) -> None:
    """`numbers` and `limits` are logs for `ratios`. An infinite bound is an arrow, and a bare point is hollow."""
    scaled, (estimate, lower, upper) = np.exp if ratios else np.asarray, numbers.T
    # An infinite estimate with no interval still points its way.
    lower, upper = np.where(estimate == -np.inf, -np.inf, lower), np.where(estimate == np.inf, np.inf, upper)
    left, right = (scaled(bound.clip(*limits)) for bound in (lower, upper))
    look: dict[str, Any] = {"color": style.colour(number), "markersize": 5}
    ax.hlines(places, left, right, look["color"], linewidth=1.4)
    marker, bare = style.MARKERS[number % len(style.MARKERS)], np.isnan(lower) & np.isnan(upper)
    for sign, at, shown, more in (
        (marker, scaled(estimate), np.isfinite(estimate) & ~bare, {"label": style.literal(name, 30)}),
        ("<", left, lower == -np.inf, {}),
        (">", right, upper == np.inf, {}),
        (marker, scaled(estimate), np.isfinite(estimate) & bare, {"markerfacecolor": "white"}),
    ):
        ax.plot(at[shown], places[shown], sign, **dict(look, **more))


@quietly
def draw_forest(forest: Forest, ax: Axes | None = None) -> Axes:
    style.check_rows(len(forest.labels) * len(forest.series), "rows", "Choose fewer.")
    lines, count = list(forest.lines()), len(forest.series)
    labels = [style.literal(label, _LABEL_LETTERS) for label, *_ in lines]
    # A row has room for each series, and a heading for one.
    heights = np.array([1.0 if row is None or count == 1 else 0.8 * count + 0.3 for _, row, _ in lines])
    centres = np.cumsum(heights) - heights / 2
    rows = centres[[row is not None for _, row, _ in lines]]
    places = rows + 0.8 * (np.arange(count)[:, None] - (count - 1) / 2)
    beside = [(place, remark, "0.35") for place, (*_, remark) in zip(centres, lines, strict=True)]
    for number, series in enumerate(forest.series):
        beside += zip(places[number], series.texts, itertools.repeat("black"))
    left, right = (
        _points_wide(labels) + 8,
        _points_wide([forest.heading, *(text for _, text, _ in beside)]) + 12,
    )
    title, axis_label = style.wrapped(forest.title, 70), style.wrapped(forest.axis_label, 64)
    extra = 1.2 + 0.18 * (title + axis_label).count("\n") + 0.25 * (count > 1)
    ax = style.axes(ax, (4.0 + (left + right) / 72, extra + _ROW_INCHES * max(heights.sum(), 3)))

    numbers = np.array([series.numbers for series in forest.series])
    if forest.ratios:
        numbers = np.log(numbers)
        numbers = np.where(np.abs(numbers) > _LARGEST_LOG, np.copysign(np.inf, numbers), numbers)
    finite = np.r_[0, numbers[np.isfinite(numbers)]]
    margins = (np.ptp(finite) or 1.0) * (0.15 if np.isinf(numbers).any() else 0.05) * np.array([-1, 1])
    limits = np.array([finite.min(), finite.max()]) + margins
    for number, series in enumerate(forest.series):
        _draw(ax, numbers[number], places[number], limits - margins / 5, forest.ratios, number, series.name)
    ax.axvline(float(forest.ratios), **style.GUIDE)
    ax.set(
        xlim=np.exp(limits) if forest.ratios else limits, ylim=(heights.sum() + 0.1, -0.1), xlabel=axis_label
    )
    if forest.ratios:
        style.log_axis(ax, "x")

    ax.set_yticks(centres, labels, fontsize=_FONT, ha="left")
    ax.tick_params("y", length=0, pad=left)
    ax.spines[["left", "top", "right"]].set_visible(False)
    for tick, label in zip(ax.get_yticklabels(), labels, strict=True) if len(rows) < len(lines) else ():
        tick.set_fontweight("normal" if label.startswith(" ") else "bold")
    at: dict[str, Any] = {
        "xytext": (right, 0),
        "textcoords": "offset points",
        "ha": "right",
        "fontsize": _FONT,
    }
    for place, text, colour in beside:
        if text:
            ax.annotate(
                style.literal(text),
                (1, place),
                xycoords=("axes fraction", "data"),
                va="center",
                color=colour,
                **at,
            )
    ax.annotate(
        style.literal(forest.heading), (1, 1), xycoords="axes fraction", va="bottom", weight="bold", **at
    )
    if count > 1:
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=min(count, 4),
            frameon=False,
            fontsize=_FONT,
            borderaxespad=0,
        )
    ax.set_title(title, fontsize=10, pad=16 + 12 * ((count + 3) // 4) * (count > 1))
    return ax
