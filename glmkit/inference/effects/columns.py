"""The data's columns on some rows or at chosen values, and the model's variables there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.engine.rows import Rows
from glmkit.fitting.record import Record
from glmkit.formula.design import Design
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.layout import Layout
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Value, as_factor, as_number, take
from glmkit.lazy import cached_property


@dataclass(frozen=True)
class Choices:
    """Values to give a column, with the form in which a table shows each."""

    values: Value
    shown: list[Any]

    def __len__(self) -> int:
        return len(self.shown)

    def take(self, positions: Any) -> "Choices":
        return Choices(take(self.values, np.asarray(positions)), [self.shown[i] for i in positions])


@dataclass(frozen=True)
class Columns:
    """Columns on some rows. `unfilled` holds the imputed ones as they were, which `is.na` asks about."""

    record: Record
    size: int
    values: Mapping[str, Value]
    unfilled: Mapping[str, Value]

    def take(self, rows: slice | Array) -> "Columns":
        values, unfilled = (
            {n: take(v, rows) for n, v in own.items()} for own in (self.values, self.unfilled)
        )
        size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        return Columns(self.record, size, values, unfilled)

    def set(self, given: Mapping[str, Value]) -> "Columns":
        """With these columns known to have these values."""
        unfilled = {name: value for name, value in self.unfilled.items() if name not in given}
        return replace(self, values={**self.values, **given}, unfilled=unfilled)

    def shifted(self, name: str, amount: Any) -> "Columns":
        """With an amount added to a numeric column."""
        return replace(self, values={**self.values, name: as_number(self.values[name]) + amount})

    @cached_property
    def evaluator(self) -> Evaluator:
        data = Snapshot(pd.DataFrame(index=pd.RangeIndex(self.size)), dict(self.values))
        transforms = TransformState(self.record.coding.state, learning=False)
        bindings = self.record.recipe.request.bindings
        return Evaluator(data, bindings, transforms, unfilled=data.with_columns(self.unfilled))

    def numbers(self, node: Node) -> Array:
        """A numeric expression, as (columns, rows)."""
        return np.atleast_2d(as_number(self.evaluator.variable(node)))

    def coded(self, names: Iterable[str]) -> tuple[dict[str, Array], Array]:
        """These variables of the model as a design holds them, and the rows where any of them has no value."""
        arrays, undefined = {}, np.zeros(self.size, dtype=bool)
        for name in names:
            variable, node = self.record.layout.variables[name], self.record.formula.variables[name]
            array = variable.conform(self.evaluator.variable(node))
            gaps = ~np.isfinite(array).all(0) if variable.kind == "number" else array < 0
            arrays[name] = np.where(gaps, 0, array) if gaps.any() else array
            undefined |= gaps
        return arrays, undefined


@dataclass(frozen=True)
class Part:
    """Some of a model's terms, and the places of their columns in the whole design."""

    layout: Layout
    places: Array

    @classmethod
    def of(cls, layout: Layout, positions: list[int]) -> "Part":
        terms = tuple(layout.terms[i] for i in positions)
        variables = {name: layout.variables[name] for term in terms for name in term.names}
        places = np.r_[(slice(0, 0), *(layout.spans[i] for i in positions))]
        return cls(Layout(variables, terms, intercept=False), places)

    def design(self, arrays: Mapping[str, Array], size: int) -> Design:
        return Design(self.layout, arrays, size)


@dataclass(frozen=True)
class Sample:
    """Rows to average over: their design and columns, what each counts for, and their places among the fit's."""

    rows: Rows
    columns: Columns
    counts: Array | None
    places: Array

    @property
    def count(self) -> float:
        return self.rows.size if self.counts is None else float(self.counts.sum())

    def of_block(self, rows: slice | Array) -> tuple[Columns, Array | None, Array]:
        return self.columns.take(rows), None if self.counts is None else self.counts[rows], self.places[rows]

    def take(self, rows: Array) -> "Sample":
        return Sample(self.rows.take(rows), *self.of_block(rows))


def is_binary(values: Array) -> bool:
    """Whether the values are 0 and 1. The first rows rule out most columns."""
    within = all(((part == 0) | (part == 1)).all() for part in (values[:100], values))
    return within and bool(values.min() < values.max())


def one_row_each(codes: Array) -> Array:
    """A row for each code that occurs, in the order of the codes."""
    rows = np.full(int(codes.max()) + 2, -1)
    rows[codes] = np.arange(len(codes))
    return np.asarray(rows[:-1][rows[:-1] >= 0])


def distinct_values(column: Value, codes: Array) -> tuple[Choices, Array]:
    """A value of the column for each code that occurs, and each row's position among those, or -1."""
    rows = one_row_each(codes)
    places = np.full(int(codes.max()) + 2, -1)
    places[codes[rows]] = np.arange(len(rows))
    factor = as_factor(values := take(column, rows))
    shown = factor.lookup(np.array(factor.originals or factor.levels, object), None)
    return Choices(values, shown.tolist()), places[codes]


def crossed(record: Record, choices: Mapping[str, Choices]) -> Columns:
    """Every combination of the columns' values, with the last column varying fastest."""
    shape = [len(own) for own in choices.values()]
    size = int(np.prod(shape))
    positions = np.indices(shape).reshape(len(shape), size)
    values = {name: take(own.values, at) for (name, own), at in zip(choices.items(), positions, strict=True)}
    return Columns(record, size, values, {})
