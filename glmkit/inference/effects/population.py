"""The data's columns behind a model's terms: the values they take, and the terms' variables at other values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, GlmkitError, listing, suggestion
from glmkit.fitting.group_effects import GroupAveraging
from glmkit.fitting.record import Record
from glmkit.fitting.weights import observation_weights
from glmkit.formula import impute
from glmkit.formula.design import Design
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.functions import DECLARATIONS
from glmkit.formula.layout import Layout
from glmkit.formula.snapshot import Snapshot, read_values
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, Matrix, Value, as_factor, as_number, cells, label, take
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


class Population:
    """The rows that a model was fitted to, as the data's own columns after imputation."""

    def __init__(self, record: Record, verb: str) -> None:
        self.record, self.verb = record, verb
        self.frame, self.rows = record.require("standard errors", verb).rows(verb)
        request, data = record.recipe.request, self.frame.data
        self.variables = record.formula.predictors
        self.inputs = {
            node.text: [n for n in node.names() if n in data and n not in request.bindings.constants]
            for node in (*self.variables.values(), *request.offsets)
        }
        self.names = list(dict.fromkeys(name for names in self.inputs.values() for name in names))
        self.counts = observation_weights(record, verb)

    @cached_property
    def columns(self) -> Columns:
        record, data, rows = self.record, self.frame.data, self.frame.rows
        request, filled = record.recipe.request, {}
        if request.impute:
            evaluator = Evaluator(data, request.bindings, TransformState(record.coding.state, learning=False))
            filled = impute.fill(record.formula, request.complete, request.impute, evaluator)[0]
        imputed = [
            name
            for name in self.names
            if name in filled and not all(self.variables[v].is_call("is.na") for v in self.using([name]))
        ]
        values = {name: filled[name] if name in imputed else data[name] for name in self.names}
        whole = Columns(record, len(data), values, {name: data[name] for name in imputed})
        return whole if rows is None else whole.take(rows)

    def averaging(self, balanced: bool) -> GroupAveraging | None:
        """How the fit's groups enter an average, if they do."""
        return self.record.groups.averaging(self.verb, balanced) if self.record.groups else None

    def using(self, names: Iterable[str]) -> list[str]:
        """The model's variables that are computed from any of these columns."""
        wanted = set(names)
        return [
            name for name, node in self.variables.items() if not wanted.isdisjoint(self.inputs[node.text])
        ]

    def sources(self, variables: Iterable[str]) -> list[str]:
        """The columns from which these variables are computed."""
        return list(dict.fromkeys(n for name in variables for n in self.inputs[self.variables[name].text]))

    def offsets_using(self, names: Iterable[str]) -> list[Node]:
        wanted = set(names)
        return [node for node in self.frame.request.offsets if not wanted.isdisjoint(self.inputs[node.text])]

    def predictors(self) -> list[str]:
        """The columns behind the terms, apart from matrices."""
        return [n for n in self.sources(self.variables) if not isinstance(self.columns.values[n], Matrix)]

    def named(self, argument: str, given: Any) -> list[str]:
        """The columns that an argument names."""
        names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not names or not all(isinstance(name, str) for name in names):
            raise GlmkitError(
                f"{argument} must be a column's name or a list of names, such as {self.names[:1]}."
            )
        names = [name if name in self.names else name.strip(" `") for name in names]
        for name in names:
            if name not in self.names:
                hint = suggestion(name, self.names)
                if name in self.variables:
                    hint = f" Name the column itself: {listing(map(repr, self.sources([name])))}."
                raise GlmkitError(
                    f"{argument} names {name!r}, which is not among the columns that the model's terms use "
                    f"({listing(self.predictors()) or 'there are none'}).{hint}"
                )
            if isinstance(self.columns.values[name], Matrix):
                raise DataError(f"{name} is a matrix. Put its columns in the data, each under its own name.")
            if names.count(name) > 1:
                raise GlmkitError(f"{argument} names {name!r} twice. Give it once.")
        return names

    def levels(self, name: str) -> Choices | None:
        """The categories of a column, with the reference first, or None if the model treats it as a number."""
        column, using = self.columns.values[name], self.using([name])
        kinds = self.record.layout.variables
        only_factors = bool(using) and all(kinds[v].kind != "number" for v in using)
        if only_factors and self.sources(using) == [name] and not self.offsets_using([name]):
            return self._groups(name, using)
        if isinstance(column, np.ndarray) and not (self._is_declared(name) or _is_binary(column)):
            return None
        factor = as_factor(column)
        return self._at_rows(name, _one_row_each(factor.codes))

    def _is_declared(self, name: str) -> bool:
        calls = (part for variable in self.using([name]) for part in self.variables[variable].walk())
        return any(
            part.kind == "name" and part.value == name
            for call in calls
            if call.is_call(*DECLARATIONS, "relevel", "interaction")
            for part in call.parts[: None if call.is_call("interaction") else 1]
        )

    def _at_rows(self, name: str, rows: Array) -> Choices:
        values = take(self.columns.values[name], rows)
        factor = as_factor(values)
        shown = factor.lookup(np.array(factor.originals or factor.levels, object), None)
        return Choices(values, shown.tolist())

    def _groups(self, name: str, variables: list[str]) -> Choices:
        """One value for each group of values that the model tells apart, such as the intervals of `cut`."""
        arrays, kinds = self.rows.design.arrays, self.record.layout.variables
        codes = arrays[variables[0]]
        for variable in variables[1:]:
            joint = codes.astype(np.intp) * len(kinds[variable].levels) + arrays[variable]
            codes = pd.factorize(joint, sort=True)[0]
        rows = _one_row_each(codes)
        choices = self._at_rows(name, rows)
        if np.array_equal(cells(choices.values).take(codes), cells(self.columns.values[name])):
            return choices
        labels = [", ".join(kinds[v].levels[arrays[v][row]] for v in variables) for row in rows]
        return Choices(choices.values, labels)

    def numbers(self, name: str) -> tuple[Array, Array | None]:
        """A numeric column's finite values, and how many observations each stands for."""
        values = as_number(self.columns.values[name])
        if (known := np.isfinite(values)).all():
            return values, self.counts
        return values[known], None if self.counts is None else self.counts[known]

    def at_numbers(self, name: str, numbers: Array) -> Choices:
        """Numbers as values of a column. Dates, which the model counts in days, are shown as dates."""
        data = self.frame.data
        is_date = name in data.columns and data.frame[data.columns[name]].dtype.kind == "M"
        return Choices(
            numbers, list(pd.to_datetime(numbers, unit="D").round("s")) if is_date else numbers.tolist()
        )

    def chosen(self, name: str, given: Any) -> Choices:
        """The values that `at` gives for a column."""
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not items or not all(pd.api.types.is_scalar(item) and not pd.isna(item) for item in items):
            raise GlmkitError(f"at[{name!r}] must be a value or a list of values, with none missing.")
        items, column, levels = list(dict.fromkeys(items)), self.columns.values[name], self.levels(name)
        if levels is not None:
            known = {label(shown): position for position, shown in enumerate(levels.shown)}
            if not isinstance(column, Factor):
                for truth, number in (("FALSE", "0"), ("TRUE", "1")):
                    if truth in known or number in known:
                        known[truth] = known[number] = known.get(truth, known.get(number, 0))
            if not (strange := [item for item in items if label(item) not in known]):
                return levels.take([known[label(item)] for item in items])
            if not isinstance(column, np.ndarray) or isinstance(strange[0], str):
                raise DataError(
                    f"at gives {name} the value {strange[0]!r}, which is not one of its levels, "
                    f"{listing(map(label, levels.shown))}.{suggestion(strange[0], levels.shown)}"
                )
        numbers = read_values(items, name)
        if not isinstance(numbers, np.ndarray) or not np.isfinite(numbers).all():
            raise DataError(
                f"{name} is numeric, but at gives it {listing(map(repr, items))}. Give finite numbers."
            )
        numbers = numbers.astype(float)
        alone = Columns(self.record, len(items), {name: numbers}, {})
        for variable in self.using([name]):
            if self.sources([variable]) == [name] and (undefined := alone.coded([variable])[1]).any():
                raise DataError(
                    f"at gives {name} the value {items[undefined.argmax()]!r}, where the model has no value of "
                    f"{variable}. Choose values like those in the data."
                )
        return self.at_numbers(name, numbers)

    def description(self) -> str:
        """Which rows an average is taken over."""
        text = f"the {self.rows.size} rows used in the fit"
        if self.record.response.mean_weight is not None:
            text += ", by their sampling weights"
        elif self.counts is not None:
            text += f", counted as {self.counts.sum():.10g} observations"
        elif self.rows.outcome.weights is not None:
            text += ", each counted once whatever its weight"
        return text + (", with imputed values filled in" if self.record.counts.filled else "")


def _is_binary(values: Array) -> bool:
    """Whether the values are 0 and 1. The first rows rule out most columns."""
    within = all(((part == 0) | (part == 1)).all() for part in (values[:100], values))
    return within and bool(values.min() < values.max())


def _one_row_each(codes: Array) -> Array:
    """A row for each code that occurs, in the order of the codes."""
    rows = np.full(int(codes.max()) + 2, -1)
    rows[codes] = np.arange(len(codes))
    return np.asarray(rows[:-1][rows[:-1] >= 0])


def crossed(record: Record, choices: Mapping[str, Choices]) -> Columns:
    """Every combination of the columns' values, with the last column varying fastest."""
    shape = [len(own) for own in choices.values()]
    size = int(np.prod(shape))
    positions = np.indices(shape).reshape(len(shape), size)
    values = {name: take(own.values, at) for (name, own), at in zip(choices.items(), positions, strict=True)}
    return Columns(record, size, values, {})
