"""emmeans' reference grid, averaged term by term, so that the whole grid is never built."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, quantiles, total
from glmkit.formula.limits import check_limit
from glmkit.formula.transforms import mean_of
from glmkit.formula.values import Matrix, as_number, label, take, with_cells
from glmkit.inference.effects.columns import Choices, Columns, Part
from glmkit.inference.effects.nests import find_nests
from glmkit.inference.effects.population import Population
from glmkit.report.numbers import format_number

MOST_SETTINGS = 100_000
_FEW = 5


def _reference(population: Population, name: str) -> Choices:
    """As in emmeans: a factor's levels, both values of a column that has only two, or else the mean."""
    column = population.columns.values[name]
    if isinstance(column, Matrix):
        centres = total(column.values, population.counts) / population.record.nobs
        return Choices(with_cells(column, centres[:, None]), ["its means"])
    if (levels := population.levels(name)) is not None:
        return levels
    values, counts = population.numbers(name)
    low, high = values.min(), values.max()
    has_two = low < high and not ((values > low) & (values < high)).any()
    return population.at_numbers(name, np.array([low, high] if has_two else [mean_of(values, counts)]))


def _term_columns(part: Part, grid: Columns) -> Array:
    arrays, undefined = grid.coded(part.layout.variables)
    return np.where(undefined, np.nan, part.design(arrays, grid.size).matrix())


class BalancedGrid:
    """The mean row of the design, and the mean offset, at each combination of the `by` columns.

    The last of those varies fastest. `chosen` holds their values, and any for other columns. With nested
    factors, not every combination `exists`.
    """

    def __init__(self, population: Population, by: list[str], chosen: Mapping[str, Choices]) -> None:
        record, layout = population.record, population.record.layout
        self._population, self._by, self._chosen = population, by, chosen
        # As in emmeans, an offset given beside the formula is held at its own mean.
        beside = record.recipe.request.offset
        self._held = beside if beside and beside not in population.offsets_using(chosen) else None
        offsets = [node for node in population.frame.request.offsets if node is not self._held]
        needed = population.sources(population.variables)
        needed += [name for offset in offsets for name in population.inputs[offset.text]]
        self._choices = {
            name: chosen.get(name) or _reference(population, name) for name in dict.fromkeys(needed)
        }
        count = int(np.prod([len(chosen[name]) for name in by]))
        self._nests = find_nests(population, self._choices, by)
        self.exists = np.isfinite(self._average(by, lambda grid: np.ones((1, grid.size)))[0])

        self.design, self.offset = np.ones((count, layout.width)), np.zeros(count)
        for position, term in enumerate(layout.terms):
            part = Part.of(layout, [position])
            columns = self._average(population.sources(term.names), partial(_term_columns, part))
            self.design[:, part.places] = columns.T
        for node in offsets:
            self.offset += self._average(population.inputs[node.text], partial(Columns.numbers, node=node))[0]
        if self._held is not None:
            self.offset += mean_of(as_number(population.frame.values[self._held.text]), population.counts)

    def _average(self, names: list[str], evaluate: Callable[[Columns], Array]) -> Array:
        """Something computed from these columns alone, averaged over those that are not in `by`."""
        nests = [nest for nest in self._nests if not nest.positions.keys().isdisjoint(names)]
        sizes = [len(nest.weights) for nest in nests]
        size, weights, positions = math.prod(sizes), np.ones(math.prod(sizes)), dict[str, Array]()
        for nest, rows in zip(nests, np.indices(sizes).reshape(len(sizes), size), strict=True):
            weights *= nest.weights[rows]
            positions |= {name: own[rows] for name, own in nest.positions.items()}
        grid = {name: take(self._choices[name].values, own) for name, own in positions.items()}
        values = evaluate(Columns(self._population.record, size, grid, {}))
        whole, cells = [len(self._choices[name]) for name in self._by], np.zeros(size, dtype=np.intp)
        shape = [count if name in positions else 1 for name, count in zip(self._by, whole, strict=True)]
        for name, count in zip(self._by, shape, strict=True):
            cells = cells * count + positions.get(name, 0)
        shares = scipy.sparse.csr_array((weights, (cells, np.arange(size))), (math.prod(shape), size))
        averaged = (shares @ values.T).T / np.bincount(cells, weights, math.prod(shape))
        return np.broadcast_to(averaged.reshape(-1, *shape), (len(values), *whole)).reshape(len(values), -1)

    def notes(self, only: Collection[str] | None = None) -> list[str]:
        """What was averaged over, and what was held, of all the columns or `only` some."""
        others = {name: own for name, own in self._choices.items() if name not in self._by}
        others = {name: own for name, own in others.items() if only is None or name in only}
        if only is not None and not others:
            return []
        averaged = [
            setting(name, own) if name in self._chosen else name
            for name, own in others.items()
            if len(own) > 1
        ]
        held = [setting(name, own) for name, own in others.items() if len(own) == 1]
        held += ["the offset at its mean"] * (self._held is not None and only is None)
        over = f", averaged equally over the levels of: {', '.join(averaged)}" if averaged else ""
        nested = [", ".join(nest.positions) for nest in self._nests if len(nest.positions) > 1]
        over += "".join(f". Nested factors are averaged within their nests: {own}" for own in nested)
        return [f"Balanced grid{over}.", *([f"Held fixed: {', '.join(held)}."] if held else [])]


def setting(name: str, choices: Choices) -> str:
    """A column's values, for a note."""
    return f"{name} = {' or '.join(map(value_text, choices.shown))}"


def value_text(value: Any) -> str:
    """A number keeps four figures, and all of its whole part."""
    whole = not isinstance(value, float) or value.is_integer()
    return label(value) if whole else format_number(value, max(4, len(str(int(value))) + 1))


def spaced_values(population: Population, name: str, most: int | None = None) -> Choices:
    """A column's levels, or its own values if they are few; else `most` even steps, or without that its quartiles."""
    if levels := population.levels(name):
        return levels
    (values, counts), few = population.numbers(name), most or _FEW
    if len(np.unique(values[:1000])) <= few and len(distinct := np.unique(values)) <= few:
        return population.at_numbers(name, distinct)
    if most is None:
        return population.at_numbers(name, np.unique(quantiles(values, [0.25, 0.5, 0.75], counts)))
    return population.at_numbers(name, np.linspace(values.min(), values.max(), most))


def check_settings(choices: Mapping[str, Choices]) -> None:
    count = math.prod(map(len, choices.values()))
    check_limit(count, MOST_SETTINGS, "by and at give", "combinations", "Give fewer values in at.")


def key_columns(choices: Mapping[str, Choices], order: Array) -> list[tuple[str, list[Any]]]:
    """Each column's value in some of their combinations, which are numbered with the last varying fastest."""
    positions = np.unravel_index(order, [len(own) for own in choices.values()]) if choices else ()
    return [
        (name, [own.shown[i] for i in rows])
        for (name, own), rows in zip(choices.items(), positions, strict=True)
    ]
