"""The predictors of each column with gaps: all the other columns, or a formula's.

A chain's state is a donor for each gap: an observed row of the same column, whose value the gap takes.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError, FormulaError, GlmkitError, listing, silenced, warn
from glmkit.formula import limits, terms
from glmkit.formula.design import Design, conform
from glmkit.formula.evaluate import Bindings, capture
from glmkit.formula.frame import Request, build_frame, describe_gaps
from glmkit.formula.layout import describe_variables, lay_out
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import is_missing, take
from glmkit.imputation.columns import Column, own_name

MOST_COEFFICIENTS = 2_000
MOST_CELLS = 200_000_000
_FEWER = "Choose fewer with columns=, or merge rare levels."


def standardised(values: Array) -> Array:
    """Numbers about their median, in units of a spread that a few wild values do not set."""
    values = values / (np.abs(values).max() or 1.0)  # so that squares neither overflow nor vanish
    low, middle, high = np.quantile(values, [0.02, 0.5, 0.98])
    values = values - middle
    spread = values.clip(low - middle, high - middle).std() or values.std() or 1.0
    return np.asarray((values / spread).clip(-1e100, 1e100))


def filled_from(size: int, gaps: Array, donors: Array) -> Array:
    """For each row, the row whose value it takes."""
    rows = np.arange(size)
    rows[gaps] = donors
    return rows


def check_size(name: str, width: int, rows: int, copies: int) -> None:
    """Refuse a model that would take hours, or more memory than a machine has."""
    count = (width + 1) * copies
    limits.check_limit(count, MOST_COEFFICIENTS, f"The model for {name} has", "coefficients", _FEWER)
    limits.check_limit(width * rows, MOST_CELLS, f"The predictors of {name} have", "cells", _FEWER)


def main_effects(columns: list[Column], size: int) -> tuple[Array, dict[str, slice]]:
    """All columns as predictors, as (predictors, rows) with the gaps yet to fill, and where each lies."""
    ends = list(itertools.accumulate((column.width for column in columns), initial=0))
    spans = {
        column.name: slice(*pair) for column, pair in zip(columns, itertools.pairwise(ends), strict=True)
    }
    matrix = np.zeros((ends[-1], size))
    for column in columns:
        if column.method == "pmm":
            matrix[spans[column.name].start, column.observed] = standardised(column.values[column.observed])
        elif column.width:
            # Against the commonest level, the indicators are furthest from collinear.
            others = np.argsort(-np.bincount(column.values[column.observed]), kind="stable")[1:]
            matrix[spans[column.name]] = column.values == others[:, None]
    return matrix, spans


@dataclass(frozen=True, eq=False)
class Written:
    """The user's formula for the column `name`. `changing` are those of its inputs that have gaps."""

    name: str
    request: Request
    data: Snapshot
    changing: tuple[Column, ...]

    def design(self, donors: Mapping[str, Array]) -> Design:
        """The formula on the data as they are filled now. Knots and levels follow the filled values."""
        size, formula = len(self.data), self.request.formula
        filled = {
            own.name: take(self.data[own.name], filled_from(size, own.gaps, donors[own.name]))
            for own in self.changing
        }
        with silenced():  # they tell of rows without a value, which are refused here
            frame = build_frame(self.request, self.data.with_columns(filled), TransformState())
        if frame.dropped:
            raise DataError(
                f"The formula for {self.name} loses {frame.dropped} rows to {describe_gaps(frame.gaps)}. "
                "Change those terms so that every row has a value."
            )
        layout = lay_out(formula, describe_variables(formula, frame.summary(), {}))
        return Design(layout, conform(layout, frame.values), size)

    def matrix(self, donors: Mapping[str, Array], without: frozenset[str] = frozenset()) -> Array:
        """The columns but the intercept, as (predictors, rows), `without` the terms of some of the data's."""
        design = self.design(donors)
        matrix = design.matrix()[1:]
        for place in np.flatnonzero(~design.layout.factor_columns[1:]):
            matrix[place] = standardised(matrix[place])
        kept, nodes = np.ones(design.layout.width, dtype=bool), self.request.formula.variables
        for term, span in zip(design.layout.terms, design.layout.spans, strict=True):
            kept[span] = all(without.isdisjoint(nodes[name].names()) for name in term.names)
        return matrix[kept[1:]]


def _read(name: str, source: str, data: Snapshot, columns: list[Column]) -> Written:
    subject = f"The formula for {name}"
    formula = terms.read(source, [own.name for own in columns if own.width], reserved=[name])
    if formula.response and (formula.response.kind, formula.response.value) != ("name", name):
        raise FormulaError(f"{subject} has the response {formula.response.text}. Start it with ~.")
    if extra := [term.text for term in formula.groups] + [node.text for node in formula.offsets]:
        raise FormulaError(f"{subject} can have only fixed terms. Leave out {extra[0]}.")
    if not formula.intercept:
        raise FormulaError(f"{subject} needs its intercept. Leave out the - 1 or the 0.")
    if name in formula.inputs:
        raise FormulaError(f"{subject} uses {name} itself. Leave it out of the terms.")
    request = Request(formula).for_new_rows()
    data, bindings = capture(request.nodes(), data, Bindings())
    inputs = {own_name(data, own) if own in data.columns else own for own in formula.inputs if own in data}
    changing = tuple(own for own in columns if len(own.gaps) and own.name in inputs)
    imputed = {own.name for own in changing}
    if lacking := [own for own in sorted(inputs - imputed) if is_missing(data[own]).any()]:
        raise DataError(
            f"{subject} uses {listing(lacking)}, whose gaps are not imputed. Add it to columns=, or leave it out."
        )
    for part in (part for node in request.nodes() for part in node.walk()):
        if part.is_call("is.na", "addNA") and imputed.intersection(part.names()):
            raise FormulaError(
                f"{subject} has {part.text}, which would see only filled values. Make that a column of the data."
            )
    return Written(name, Request(request.formula, bindings=bindings), data, changing)


def read_formulas(formulas: object, data: Snapshot, columns: list[Column]) -> dict[str, Written]:
    """The formula of each column that has one and needs one."""
    if formulas is None:
        return {}
    if not isinstance(formulas, Mapping) or not all(
        isinstance(text, str) for pair in formulas.items() for text in pair
    ):
        raise GlmkitError(f"formulas must be a dict such as {{'bmi': '~ age + sex'}}, not {formulas!r}.")
    modelled = {own.name for own in columns if len(own.gaps) and own.width}
    written = {}
    for given, source in formulas.items():
        if given not in data:
            raise data.unknown(given)
        name = own_name(data, given)
        if name in modelled:
            written[name] = _read(name, source, data, columns)
        elif not is_missing(data[name]).any():
            warn(f"The formula for {name} has no effect, since {name} has no gaps.")
        elif any(own.name == name for own in columns):
            warn(f"The formula for {name} has no effect, since all its observed values are the same.")
        else:
            raise GlmkitError(
                f"formulas names {name}, which is left out. Add it to columns=, or drop its formula."
            )
    return written
