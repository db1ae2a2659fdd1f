"""Arranges estimates on a grid into the panels of a plot, with smooth curves where the data lie."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import LimitError
from glmkit.formula.values import as_number, label
from glmkit.inference.effects.columns import Choices
from glmkit.inference.effects.population import Population
from glmkit.plots.effects import MOST_LINES, MOST_PANELS, Axis, Panel, Points
from glmkit.plots.style import thin_scatter

_BINS, _RUG = 10, 1000
# Each point of a curve may cost a pass over the rows, so beyond this many it has half as many points.
_MANY_ROWS = 50_000
# The share of the rows at each end of a range that a curve leaves out.
_TRIM = 0.005


def _ends(values: Array) -> Array:
    return np.array(
        [np.quantile(values, _TRIM, method="lower"), np.quantile(values, 1 - _TRIM, method="higher")]
    )


def data_range(population: Population, name: str) -> Array:
    """The range of a column without its farthest values, unless that leaves none."""
    values = population.numbers(name)[0]
    ends = _ends(values)
    return ends if ends[0] < ends[1] else np.array([values.min(), values.max()])


@dataclass(frozen=True)
class Curves:
    """Estimates at each combination of the `chosen` values. Those in `given` are the user's, not the data's.

    `compute` gives the estimates and their bounds at any values, as (3, outputs, *columns). `observed` gives each
    row's response, as (outputs, rows), or is None if a rug has to show the data.
    """

    population: Population
    chosen: Mapping[str, Choices]
    given: Mapping[str, Choices]
    compute: Callable[[Mapping[str, Choices]], Array]
    outcome: str
    classes: Axis | None
    observed: Callable[[], Array] | None = None
    # The estimate that stands for no effect, and the value of the first column that has it.
    null: float | None = None
    reference: float | None = None

    def _axis(self, name: str, values: Choices) -> Axis:
        is_number = self.population.levels(name) is None
        return Axis(
            name, values.shown if is_number else list(map(label, values.shown)), is_number and len(values) > 1
        )

    def _smooth(self, name: str, log: bool) -> Choices:
        """Even steps, and more where the rows are dense, as a spline's knots are."""
        values, own = self.population.numbers(name)[0], self.given.get(name)
        if log and own is None and (values > 0).any():
            values = values[values > 0]
            low, high = _ends(values)
        else:
            low, high = (
                data_range(self.population, name)
                if own is None
                else (np.min(as_number(own.values)), np.max(as_number(own.values)))
            )
        if self.reference is not None and own is None and (self.reference > 0 or not log):
            low, high = min(low, self.reference), max(high, self.reference)
        count = 20 if len(values) <= _MANY_ROWS else 10
        even = (np.geomspace if log and low > 0 else np.linspace)(low, high, 3 * count)
        dense = np.r_[
            np.quantile(values, np.arange(1, count) / count),
            low if self.reference is None else self.reference,
        ]
        return self.population.at_numbers(name, np.unique(np.r_[even, dense[(dense > low) & (dense < high)]]))

    def _places(self, name: str, values: Choices) -> Array | None:
        """Each row's position among some of a column's levels, or -1; None for a number."""
        if (found := self.population.categories(name)) is None:
            return None
        return np.asarray(
            np.r_[pd.Index(values.shown, dtype=object).get_indexer(found[0].shown), -1][found[1]]
        )

    def _points(self, x: Array, y: Array | None, rows: Array, across: Axis, line: int | None) -> Points:
        """A response of classes is shown by its shares in tenths of the rows, or at each level."""
        x, population = x[rows], self.population
        if y is None:
            points = Points(np.sort(x)[:: len(x) // _RUG + 1], line=line)
        elif population.record.response.labels or population.record.response.binary:
            weights = np.ones(len(x)) if population.counts is None else population.counts[rows]
            binned = across.continuous and len(np.unique(x)) > 2 * _BINS
            bins = (
                pd.qcut(x, min(_BINS, len(x) // 10 + 1), labels=False, duplicates="drop")
                if binned
                else pd.factorize(x)[0]
            )
            sizes, xs, ys = (np.bincount(bins, weights * own) for own in (1, x, y[rows]))
            points = Points(xs / sizes, ys / sizes, line, sizes / sizes.max(initial=0))
        else:
            kept = thin_scatter(x, y[rows])
            points = Points(x[kept], y[rows][kept], line)
        is_date = across.continuous and not isinstance(across.values[0], float)
        return (
            Points(pd.to_datetime(points.x, unit="D").to_numpy(), points.y, line, points.sizes)
            if is_date
            else points
        )

    @quietly
    def panels(self, data: bool, log: str) -> tuple[list[Panel], int | None]:
        """The first column runs across, the next gives lines, and the rest give panels. Also the grid's width."""
        chosen, population = dict(self.chosen), self.population
        axes = [self._axis(*item) for item in chosen.items()]
        order = [*range(1, len(axes) + 1), 0]  # the classes come last
        if len(axes) > 1 and self.null is None:
            crowded = len(axes[1].values) > max(MOST_LINES, len(axes[0].values))
            if crowded or (axes[1].continuous and not axes[0].continuous):
                order[:2] = 2, 1
        axes.insert(0, self.classes or Axis("", [""], False))
        across = axes[order[0]]
        if across.continuous:
            chosen[across.name] = self._smooth(across.name, "x" in log)
            across = self._axis(across.name, chosen[across.name])
        others = [axes[i] for i in order[1:]]
        if (count := int(np.prod([len(axis.values) for axis in others[1:]]))) > MOST_PANELS:
            raise LimitError(
                f"This would need {count} panels, and a plot holds {MOST_PANELS}. Choose fewer with at=."
            )
        numbers: Any = self.compute(chosen).transpose(0, *(i + 1 for i in [*order[1:], order[0]])).copy()

        own = self._places(across.name, chosen[across.name])
        x = (
            as_number(population.columns.values[across.name])
            if own is None
            else np.where(own < 0, np.nan, own)
        )
        if own is None and not across.continuous:  # a lone number
            x = np.where(x == as_number(chosen[across.name].values)[0], 0, np.nan)
        usable, y = np.isfinite(x), self.observed() if data and self.observed else None
        for name in self.given.keys() - chosen.keys():
            usable &= True if (own := self._places(name, self.given[name])) is None else own >= 0
        places = [None if i == 0 else self._places(axes[i].name, chosen[axes[i].name]) for i in order[1:]]
        panels, lines = [], others[0] if others[0].name else None
        for cell in itertools.product(*(range(len(axis.values)) for axis in others[1:])):
            points = []
            for line in range(len(others[0].values)):
                index, rows = (line, *cell), usable.copy()
                for own, place in zip(places, index, strict=True):
                    rows &= True if own is None else own == place
                if across.continuous and across.name not in self.given and rows.sum() < np.isfinite(x).sum():
                    _keep_within(
                        numbers[(slice(None), *index)], as_number(chosen[across.name].values), x[rows]
                    )
                coloured = lines is not None and (places[0] is not None or (order[1] == 0 and y is not None))
                if data and rows.any() and (coloured or not line) and (y is not None or across.continuous):
                    response = None if y is None else y[index[-1]]
                    points.append(self._points(x, response, rows, across, line if coloured else None))
            named = (
                f"{axis.name} = {axis.labels()[i]}"
                for axis, i in zip(others[1:], cell, strict=True)
                if axis.name
            )
            own_numbers = numbers[(slice(None), slice(None), *cell)]
            panels.append(
                Panel(own_numbers, across, lines, self.outcome, ", ".join(named), points, self.null)
            )
        facets = [len(axis.values) for axis in others[1:] if axis.name]
        return panels, facets[-1] if len(facets) > 1 else None


def _keep_within(numbers: Array, grid: Array, values: Array) -> None:
    """Blank a curve beyond its own rows, unless that would leave nothing to see."""
    if len(values) and np.ptp(values):
        first, last = np.searchsorted(grid, values.min(), "right") - 1, np.searchsorted(grid, values.max())
        if last > max(first, 0) and first < len(grid) - 1:
            numbers[:, : max(first, 0)] = numbers[:, last + 1 :] = np.nan
