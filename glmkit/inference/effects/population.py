"""The data's columns behind a model's terms: the values they take, and those that a user may give them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.engine.rows import Rows
from glmkit.errors import DataError, GlmkitError, NotAvailableError, listing, names_in, suggestion
from glmkit.fitting.group_effects import GroupAveraging
from glmkit.fitting.record import Record
from glmkit.fitting.weights import observation_weights
from glmkit.formula import impute
from glmkit.formula.design import Design
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.functions import DECLARATIONS
from glmkit.formula.snapshot import read_values
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, Matrix, Value, as_factor, as_number, cells, label, take
from glmkit.inference.effects.columns import (
    Choices,
    Columns,
    Sample,
    distinct_values,
    is_binary,
    one_row_each,
)
from glmkit.lazy import cached_property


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
        # A row keeps its absorbed effects and its set, so the columns behind them cannot be given other values.
        fixed = (term for term in record.formula.groups if term.kind != "random")
        self.grouping = {name for term in fixed for node in term.by for name in node.names()}
        self._categories: dict[str, tuple[Choices, Array] | None] = {}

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

    @cached_property
    def whole(self) -> Sample:
        return Sample(self.rows, self.columns, self.counts, np.arange(self.rows.size))

    def set_to(self, sample: Sample, setting: Mapping[str, Choices]) -> tuple[Sample, bool]:
        """The rows with one value in each of some columns, and whether a term then has no value in any row."""
        rows, first = sample.rows, np.zeros(sample.rows.size, dtype=np.intp)
        columns = sample.columns.set({name: take(own.values, first) for name, own in setting.items()})
        arrays, undefined = columns.coded(self.using(setting))
        offset = rows.outcome.offset
        for node in self.offsets_using(setting):
            offset = offset + (columns.numbers(node) - sample.columns.numbers(node))[0]
        design = Design(rows.layout, {**rows.design.arrays, **arrays}, rows.size)
        rows = Rows(design, replace(rows.outcome, offset=offset))
        return replace(sample, rows=rows, columns=columns), bool(undefined.any())

    def column(self, argument: str, name: str) -> Value:
        """Any column of the data, on the rows used."""
        data, rows = self.frame.data, self.frame.rows
        if name in self.names:
            return self.columns.values[name]
        if name not in data:
            raise DataError(
                f"{argument} names {name!r}, which is no column of the data.{suggestion(name, data.names)}"
            )
        return data[name] if rows is None else take(data[name], rows)

    def check_movable(self, names: Iterable[str]) -> None:
        for name in self.grouping.intersection(names):
            raise NotAvailableError(
                f"{name} makes the model's groups, so {self.verb} cannot give it other values. "
                f"For another variable's effect at its levels, pass by={name!r} to marginal_effects or pairwise."
            )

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
        """The columns behind the terms, apart from matrices and those of groups."""
        names = (name for name in self.sources(self.variables) if name not in self.grouping)
        return [name for name in names if not isinstance(self.columns.values[name], Matrix)]

    def interacting(self, name: str) -> list[str]:
        """The other columns that share a term with this one."""
        terms = (self.sources(term) for term in self.record.formula.terms)
        return list(dict.fromkeys(other for own in terms if name in own for other in own if other != name))

    def one(self, argument: str, given: Any) -> str:
        """The one column whose values an argument compares."""
        name, *others = self.named(argument, given)
        if others:
            raise GlmkitError(f"{argument} names {len(others) + 1} columns. Give one, such as {name!r}.")
        self.check_movable([name])
        return name

    def settings(self, at: Any) -> dict[str, Choices]:
        """The values that `at` gives for each column."""
        if at is not None and not isinstance(at, Mapping):
            raise GlmkitError(
                "at must be a dict from a column's name to its values, such as {'age': [40, 60]}."
            )
        given = zip(self.named("at", list(at)), at.values(), strict=True) if at else ()
        return {name: self.chosen(name, values) for name, values in given}

    def named(self, argument: str, given: Any) -> list[str]:
        """The columns that an argument names."""
        names = [name if name in self.names else name.strip(" `") for name in names_in(argument, given)]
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
        found = self.categories(name)
        return found[0] if found else None

    def categories(self, name: str) -> tuple[Choices, Array] | None:
        """The same, with each row's position among them, or -1."""
        if name not in self._categories:
            self._categories[name] = self._find_categories(name)
        return self._categories[name]

    def _find_categories(self, name: str) -> tuple[Choices, Array] | None:
        column, using = self.columns.values[name], self.using([name])
        kinds = self.record.layout.variables
        only_factors = bool(using) and all(kinds[v].kind != "number" for v in using)
        if only_factors and self.sources(using) == [name] and not self.offsets_using([name]):
            return self._groups(name, using)
        if isinstance(column, np.ndarray) and not (self.is_declared(name) or is_binary(column)):
            return None
        return self.distinct(name, column, as_factor(column).codes)

    def distinct(self, name: str, column: Value, codes: Array) -> tuple[Choices, Array]:
        """A value of a column for each code that occurs, and each row's position among those."""
        choices, places = distinct_values(column, codes)
        return self.at_numbers(name, as_number(choices.values)) if self._is_date(name) else choices, places

    def _is_date(self, name: str) -> bool:
        data = self.frame.data
        return name in data.columns and data.frame[data.columns[name]].dtype.kind == "M"

    def is_declared(self, name: str) -> bool:
        calls = (part for variable in self.using([name]) for part in self.variables[variable].walk())
        return any(
            part.kind == "name" and part.value == name
            for call in calls
            if call.is_call(*DECLARATIONS, "relevel", "interaction")
            for part in call.parts[: None if call.is_call("interaction") else 1]
        )

    def _groups(self, name: str, variables: list[str]) -> tuple[Choices, Array]:
        """One value for each group of values that the model tells apart, such as the intervals of `cut`."""
        arrays, kinds = self.rows.design.arrays, self.record.layout.variables
        codes = arrays[variables[0]]
        for variable in variables[1:]:
            joint = codes.astype(np.intp) * len(kinds[variable].levels) + arrays[variable]
            codes = pd.factorize(joint, sort=True)[0]
        choices, places = self.distinct(name, self.columns.values[name], codes)
        if np.array_equal(cells(choices.values).take(places), cells(self.columns.values[name])):
            return choices, places
        rows = one_row_each(codes)
        labels = [", ".join(kinds[v].levels[arrays[v][row]] for v in variables) for row in rows]
        return Choices(choices.values, labels), places

    def numbers(self, name: str) -> tuple[Array, Array | None]:
        """A numeric column's finite values, and how many observations each stands for."""
        values = as_number(self.columns.values[name])
        if (known := np.isfinite(values)).all():
            return values, self.counts
        return values[known], None if self.counts is None else self.counts[known]

    def at_numbers(self, name: str, numbers: Array) -> Choices:
        """Numbers as values of a column. Dates, which the model counts in days, are shown as dates."""
        shown = (
            list(pd.to_datetime(numbers, unit="D").round("s")) if self._is_date(name) else numbers.tolist()
        )
        return Choices(numbers, shown)

    def chosen(self, name: str, given: Any, argument: str = "at") -> Choices:
        """The values that an argument gives for a column."""
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not items or not all(pd.api.types.is_scalar(item) and not pd.isna(item) for item in items):
            raise GlmkitError(f"{argument} must give {name} a value or a list of values, with none missing.")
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
                    f"{argument} gives {name} the value {strange[0]!r}, which is not one of its levels, "
                    f"{listing(map(label, levels.shown))}.{suggestion(strange[0], levels.shown)}"
                )
        numbers = read_values(items, name)
        if not isinstance(numbers, np.ndarray) or not np.isfinite(numbers).all():
            raise DataError(
                f"{name} is numeric, but {argument} gives it {listing(map(repr, items))}. Give finite numbers."
            )
        numbers = numbers.astype(float)
        alone = Columns(self.record, len(items), {name: numbers}, {})
        for variable in self.using([name]):
            if self.sources([variable]) == [name] and (undefined := alone.coded([variable])[1]).any():
                raise DataError(
                    f"{argument} gives {name} the value {items[undefined.argmax()]!r}, where the model has no value of "
                    f"{variable}. Choose values like those in the data."
                )
        return self.at_numbers(name, numbers)

    def description(self) -> str:
        """Which rows an average is taken over."""
        text = f"the {self.rows.size} rows used in the fit"
        if self.record.members:
            text = f"the rows of all {len(self.record.members)} imputed data sets"
            return text + ", by their sampling weights" * (self.record.response.mean_weight is not None)
        if self.record.response.mean_weight is not None:
            text += ", by their sampling weights"
        elif self.counts is not None:
            text += f", counted as {self.counts.sum():.10g} observations"
        elif self.rows.outcome.weights is not None:
            text += ", each counted once whatever its weight"
        return text + (", with imputed values filled in" if self.record.counts.filled else "")
