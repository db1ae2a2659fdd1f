"""emmeans' reference grid, averaged term by term, so that the whole grid is never built."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from glmkit.arrays import Array, total
from glmkit.formula.transforms import mean_of
from glmkit.formula.values import Matrix, as_number, label, with_cells
from glmkit.inference.effects.population import Choices, Columns, Part, Population, crossed
from glmkit.report.numbers import format_number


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

    The last of those varies fastest. `chosen` holds their values, and any for other columns.
    """

    def __init__(self, population: Population, by: list[str], chosen: Mapping[str, Choices]) -> None:
        record, layout = population.record, population.record.layout
        self._population, self._by = population, by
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
        own = {name: self._choices[name] for name in [*self._by, *names] if name in names}
        values = evaluate(crossed(self._population.record, own))
        shape = [len(own[name]) if name in own else 1 for name in self._by]
        whole = [len(self._choices[name]) for name in self._by]
        averaged = values.reshape(len(values), *shape, -1).mean(-1)
        return np.broadcast_to(averaged, (len(values), *whole)).reshape(len(values), -1)

    def notes(self) -> list[str]:
        """What was averaged over, and what was held."""
        others = {name: own for name, own in self._choices.items() if name not in self._by}
        averaged = [name for name, own in others.items() if len(own) > 1]
        held = [setting(name, own) for name, own in others.items() if len(own) == 1]
        held += ["the offset at its mean"] * (self._held is not None)
        over = f", averaged equally over the levels of: {', '.join(averaged)}" if averaged else ""
        return [f"Balanced grid{over}.", *([f"Held fixed: {', '.join(held)}."] if held else [])]


def setting(name: str, choices: Choices) -> str:
    """A column's values, for a note."""
    shown = (format_number(value, 4) if isinstance(value, float) else label(value) for value in choices.shown)
    return f"{name} = {' or '.join(shown)}"
