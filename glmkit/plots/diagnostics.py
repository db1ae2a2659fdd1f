"""R's four diagnostic panels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from glmkit.arrays import Array, quietly
from glmkit.plots import style
from glmkit.plots.smoothing import bin_means, local_linear
from glmkit.plots.style import Axes, Figure

_BINS = 200
_SPAN = 2 / 3
_POINTER = {"arrowstyle": "-", "color": style.GREY, "linewidth": 0.6, "shrinkA": 0}


@dataclass(frozen=True)
class Residuals:
    """A value for each row. `counts` are frequency weights, and `name` gives the label of a row's position."""

    predicted: Array
    pearson: Array
    std_pearson: Array
    std_deviance: Array
    leverage: Array
    cooks_distance: Array
    counts: Array
    name: Callable[[int], object]


def trend(x: Array, y: Array, counts: Array) -> tuple[Array, Array]:
    """A local linear smooth, through the means of narrow bins.

    Unlike lowess it does not discount outliers: of binary data, those are all the rarer outcomes.
    """
    usable = np.isfinite(x) & np.isfinite(y)
    x, y, counts = x[usable], y[usable], counts[usable]
    if len(x) < 3:
        return x[:0], y[:0]
    edges = np.unique(np.quantile(x[:: len(x) // 20_000 + 1], np.linspace(0, 1, _BINS + 1), method="lower"))
    size, x, y = bin_means(x, y, edges, counts)
    return x, local_linear(x, y, size, _SPAN)


def _label_rows(ax: Axes, x: Array, y: Array, rows: Array, name: Callable[[int], object]) -> None:
    """Name some points, towards the middle of the panel and each on a line of its own."""
    (left, right), (bottom, top), ceiling = ax.get_xlim(), ax.get_ylim(), np.inf
    rows = rows[np.argsort(-y[rows])]
    acrosses, ups = (x[rows] - left) / (right - left), (y[rows] - bottom) / (top - bottom)
    for place, (row, across, up) in enumerate(zip(rows, acrosses, ups, strict=True)):
        height = max(min(up + 0.045, ceiling), 0.03 + 0.055 * (len(rows) - 1 - place))
        ceiling, side = height - 0.055, 1 if across < 0.5 else -1
        ahead = (acrosses - across) * side  # the text starts past any named point in its way
        gap = 0.04 + ahead[(np.abs(ups - height) < 0.04) & (ahead < 0.3)].max(initial=0)
        ax.annotate(
            style.literal(name(int(row)), 22),
            (x[row], y[row]),
            (across + gap * side, height),
            textcoords="axes fraction",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=8,
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
            arrowprops={**_POINTER, "relpos": (side < 0, 0.5)},
        )


def scatter(
    ax: Axes, x: Array, y: Array, extremity: Array, name: Callable[[int], object], labelled: int
) -> None:
    """The points, with the most extreme ones named."""
    candidates = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & (extremity > 0))
    if len(candidates) > labelled:
        candidates = candidates[np.argpartition(-extremity[candidates], labelled)[:labelled]]
    shown = np.union1d(style.thin_scatter(x, y), candidates)
    size, alpha = (16, 0.7) if len(shown) < 500 else (6, 0.45)
    ax.scatter(x[shown], y[shown], size, style.BLUE, alpha=alpha, linewidths=0)
    ax.scatter(x[candidates], y[candidates], 16, style.BLACK, linewidths=0, zorder=4)
    ax.margins(0.06, 0.09)
    # Guides and trends must not stretch the axes.
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    _label_rows(ax, x, y, candidates, name)


def _with_trend(ax: Axes, x: Array, y: Array, extremity: Array, rows: Residuals, labelled: int) -> None:
    scatter(ax, x, y, extremity, rows.name, labelled)
    ax.plot(*trend(x, y, rows.counts), color=style.RED, linewidth=1.5)


def _quantiles(ax: Axes, rows: Residuals, linear: bool, labelled: int) -> None:
    """Against the normal for a linear model and, as in R, against the half-normal for a GLM."""
    values = rows.std_deviance if linear else np.abs(rows.std_deviance)
    order = np.flatnonzero(np.isfinite(values) & np.isfinite(rows.predicted))
    order = order[np.argsort(values[order])]
    counts, expected = rows.counts[order], np.full(len(values), np.nan)
    shares = (np.cumsum(counts) - counts / 2) / counts.sum()
    expected[order] = scipy.special.ndtri(shares if linear else (1 + shares) / 2)
    scatter(ax, expected, values, np.abs(values), rows.name, labelled)
    if len(order) > 3:
        across, up = (np.interp([0.25, 0.75], shares, own[order]) for own in (expected, values))
        ax.axline((across[0], up[0]), slope=(up[1] - up[0]) / (across[1] - across[0]), **style.GUIDE)
    ax.set(title="Q-Q residuals", xlabel="Normal quantile" if linear else "Half-normal quantile")
    ax.set_ylabel("Standardised residual" if linear else "|Std. deviance residual|")


def _cook_contours(ax: Axes, rank: int) -> None:
    right = min(ax.get_xlim()[1], 0.999)
    ax.set_xlim(left=0)
    if not (rank and right > 0):
        return
    leverage, reach = np.linspace(right / 200, right, 200), np.abs(ax.get_ylim()).max()
    for distance, dashes in ((0.5, "--"), (1, "-.")):
        bound = np.sqrt(distance * rank * (1 - leverage) / leverage)
        if bound.min() < reach:
            across, up = np.r_[leverage, np.nan, leverage], np.r_[bound, np.nan, -bound]
            ax.plot(across, up, dashes, color=style.GREY, linewidth=1, label=f"Cook's distance {distance:g}")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, fontsize=8, frameon=False)


@quietly
def diagnostic_panels(rows: Residuals, rank: int, linear: bool, title: str, labelled: int) -> Figure:
    """Residuals against fitted values, their quantiles, their spread, and against leverage."""
    figure, (fitted, normal, spread, leverage) = style.panels(4, columns=2, size=(4.6, 3.6))
    predicted = "Fitted value" if linear else "Linear predictor"
    residual = "Residual" if linear else "Pearson residual"
    standardised = "Standardised residual" if linear else "Std. Pearson residual"
    _with_trend(fitted, rows.predicted, rows.pearson, np.abs(rows.pearson), rows, labelled)
    fitted.set(title="Residuals vs fitted", xlabel=predicted, ylabel=residual)
    _quantiles(normal, rows, linear, labelled)
    size = np.sqrt(np.abs(rows.std_pearson))
    _with_trend(spread, rows.predicted, size, size, rows, labelled)
    spread.set(title="Scale-location", xlabel=predicted, ylabel=f"√|{standardised}|")
    weight = np.where(np.isfinite(rows.predicted), rows.leverage, np.nan)
    leverage.update_datalim([(0, 0)])
    _with_trend(leverage, weight, rows.std_pearson, rows.cooks_distance, rows, labelled)
    leverage.set(title="Residuals vs leverage", xlabel="Leverage", ylabel=standardised)
    leverage.locator_params(axis="x", nbins=5)
    _cook_contours(leverage, rank)
    for ax in (fitted, leverage):
        ax.axhline(0, **style.GUIDE)
    figure.suptitle(style.wrapped(title, 80))
    hidden = {
        "Separated rows, not shown": np.isinf(rows.predicted),
        "Rows of leverage 1, first panel only": weight == 1,
    }
    remarks = [f"{text}: {marks.sum():,}." for text, marks in hidden.items() if marks.any()]
    if len(weight) > style.MOST_POINTS:
        sample = f"a sample of the {len(weight):,} rows, and the outlying ones"
        remarks.append(f"Points: {sample}. Trends: all rows.")
    if remarks:
        figure.supxlabel(" ".join(remarks), fontsize=8)
    return figure
