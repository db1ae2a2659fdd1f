"""One model's numbers on the rows of a table, and what has to be said of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import check_choice, check_number, listing
from glmkit.fitting.estimate import with_terms
from glmkit.fitting.record import Record
from glmkit.formula.layout import INTERCEPT
from glmkit.inference.comparison.hypotheses import no_effect, wald
from glmkit.inference.diagnostics.collinearity import data_columns
from glmkit.inference.intervals import default_method, interval_bounds
from glmkit.inference.tables.lines import Line, Lines
from glmkit.inference.tables.printout import printout_of, scale_name
from glmkit.plots.forest import Series
from glmkit.report.estimates import even_decimals, interval_text, p_equals, percent

NUMBERS = ("estimate", "std_error", "conf_low", "conf_high", "p_value")


@dataclass(frozen=True)
class Intervals:
    """The intervals that were asked for. A loaded fit has no rows to profile."""

    level: float
    method: str | None

    def __post_init__(self) -> None:
        check_number("level", self.level, 0, 1)
        check_choice("method", self.method, (None, "profile", "wald"))

    def method_for(self, record: Record) -> str | None:
        if "standard errors" in record.lacks or not record.solution.converged:
            return None
        return self.method or (default_method(record) if record.training else "wald")

    def name(self, record: Record) -> str:
        method = self.method_for(record)
        return (
            f"{percent(self.level)} {printout_of(record).interval_name(method)} intervals"
            if method
            else "no intervals"
        )


def _joint_pvalue(record: Record, positions: Sequence[int]) -> float:
    constraints = no_effect(record, np.isin(np.arange(len(record.solution.params)), positions))
    return wald(record, constraints, constraints @ record.solution.params).pvalue


@quietly
def line_numbers(
    record: Record, lines: Sequence[Line], intervals: Intervals, exponentiate: bool, tests: bool
) -> Array:
    """The `NUMBERS` of each line. A ratio's error is the delta method's. Only the lines given are profiled."""
    numbers, method = np.full((len(lines), len(NUMBERS)), np.nan), intervals.method_for(record)
    rows = [row for row, line in enumerate(lines) if line.positions and not line.joint]
    wanted = np.array([lines[row].positions[0] for row in rows], dtype=int)
    numbers[[not line.positions for line in lines], 0] = 0
    numbers[rows, 0] = record.estimates[wanted]
    if method:
        numbers[rows, 1] = record.errors[wanted]
        numbers[rows, 2:4] = interval_bounds(record, intervals.level, method, wanted)
        numbers[rows, 4] = record.pvalues[wanted] if tests else np.nan
        for row, line in enumerate(lines):
            if line.joint:
                numbers[row, 4] = _joint_pvalue(record, line.positions)
    if exponentiate:
        numbers[:, [0, 2, 3]] = np.exp(numbers[:, [0, 2, 3]])
        numbers[:, 1] *= numbers[:, 0]
    return numbers


def crude_parts(lines: Lines, wanted: Sequence[Line]) -> list[tuple[Record, list[Line]]]:
    """Each term's own fit, with its lines there. Margins and other powers of its columns go with a term."""
    record, parts, places = lines.record, [], {line.place for line in wanted}
    formula, groups = record.formula, {line.group for line in wanted}
    plain = replace(record, recipe=replace(record.recipe, selection=None))
    sources = [data_columns(record, term) for term in formula.terms]
    for term, own in zip(formula.terms, sources, strict=True):
        if (group := frozenset(term)) in groups:
            kept = [other for other, its in zip(formula.terms, sources, strict=True) if its <= own]
            # A factor that stands in for the intercept does so here too.
            intercept = not any(own.names == term and all(own.full) for own in record.layout.terms)
            alone = with_terms(
                plain, replace(formula, intercept=intercept or formula.intercept).with_terms(kept)
            )
            found = replace(lines, record=alone)
            parts.append((alone, [line for line in found if line.group == group and line.place in places]))
    return parts


def plural_scale(record: Record, exponentiate: bool) -> str:
    scale = scale_name(record, exponentiate)
    return (
        scale.replace("ratio", "ratios") if "ratio" in scale else scale.replace("coefficient", "coefficients")
    )


def reading_notes(record: Record, lines: Sequence[Line], exponentiate: bool) -> list[str]:
    """The rows that are not what the heading says."""
    notes, ratios = [], exponentiate and "ratio" in scale_name(record, True)
    if joint := dict.fromkeys(line.term for line in lines if line.joint):
        tested = (
            "have no estimate of their own"
            if "standard errors" in record.lacks
            else "are tested jointly, by Wald's test"
        )
        notes.append(f"The coefficients of {listing(joint)} {tested}.")
    alone = [sorted(data_columns(record, term)) for term in record.formula.terms if len(term) == 1]
    if ratios and (twice := {own[0]: None for own in alone if len(own) == 1 and alone.count(own) > 1}):
        notes.append(
            f"{listing(twice)} is in several terms, so no one row gives its ratio: see dose_response()."
        )
    if any(line.crossed for line in lines):
        what = "a ratio of ratios" if ratios else "an interaction"
        notes.append(
            f"A row with × is {what}. A variable in it has its own row where the other is at its reference, or 0."
        )
    shown, terms = {line.group for line in lines}, list(map(frozenset, record.formula.terms))
    partial = {
        line.term: None
        for line in lines
        if any(own not in shown and own > line.group for own in terms if isinstance(line.group, frozenset))
    }
    if partial:
        notes.append(
            f"{listing(partial)} is in an interaction that is not shown. Its row holds where the other variable "
            "is at its reference, or 0."
        )
    if ratios and any(line.group == INTERCEPT for line in lines):
        notes.append("The intercept is the baseline, not a ratio.")
    elif (
        ratios
        and not record.layout.intercept
        and (levels := [t.label for t in record.layout.terms if t.full == (True,)])
    ):
        notes.append(f"Without an intercept, the rows of {levels[0]} are baselines, not ratios.")
    if exponentiate and record.likelihood.extras > record.likelihood.hidden:
        notes.append(f"{printout_of(record).extras_name} are no ratios, and are left out.")
    return notes


@dataclass(frozen=True)
class ModelColumn:
    """A model's line on each row of a table, if it has one, and the `NUMBERS` there."""

    name: str
    lines: Sequence[Line | None]
    numbers: Array
    ratios: bool

    @classmethod
    def of(
        cls,
        name: str,
        rows: Sequence[Line],
        parts: Sequence[tuple[Record, Sequence[Line]]],
        intervals: Intervals,
        ratios: bool,
        tests: bool,
    ) -> "ModelColumn":
        """From the lines of one fit, or of several."""
        places = {line.place: row for row, line in enumerate(rows)}
        lines: list[Line | None] = [None] * len(rows)
        numbers = np.full((len(rows), len(NUMBERS)), np.nan)
        for record, own in parts:
            own = [line for line in own if line.place in places]
            numbers[[places[line.place] for line in own]] = line_numbers(
                record, own, intervals, ratios, tests
            )
            for line in own:
                lines[places[line.place]] = line
        return cls(name, lines, numbers, ratios)

    def widths(self, by_error: bool) -> Array:
        """Those that decide the decimals, and 0 for the rest. Among ratios, only the slopes do."""
        widths = self.numbers[:, 1] if by_error else self.numbers[:, 3] - self.numbers[:, 2]
        deciding = [bool(own and own.positions and (own.is_slope or not self.ratios)) for own in self.lines]
        return np.where(deciding, widths, 0)

    def series(self, cells: Sequence[Sequence[str]], rows: Sequence[int]) -> Series:
        """Some rows for a forest plot, given the `cell_texts` of all."""
        texts = [f"{own[0]} {interval_text(*own[2:])}".strip() for own in cells]
        for row, line in enumerate(self.lines):
            if line and line.joint and not np.isnan(p := self.numbers[row, 4]):
                texts[row] = f"joint {p_equals(p)}"
        return Series(self.name, self.numbers[np.ix_(rows, [0, 2, 3])], [texts[row] for row in rows])


@quietly
def cell_texts(
    models: Sequence[ModelColumn], digits: int | None = None, by_error: bool = False
) -> list[list[list[str]]]:
    """For each model and row its estimate, error and bounds, all with the same decimals."""
    numbers = np.concatenate([model.numbers[:, :4] for model in models])
    widths = np.concatenate([model.widths(by_error) for model in models])
    texts, count = even_decimals(numbers, widths, models[0].ratios, 2, digits), len(models[0].lines)
    for own, line in zip(texts, (line for model in models for line in model.lines), strict=True):
        if line is None or line.joint or not line.positions:
            own[:] = "" if line is None or line.joint else "ref.", "NA", "NA", "NA"
    return [texts[number * count : (number + 1) * count] for number in range(len(models))]
