"""Effects within subgroups: reading `by`, laying out the rows, and testing whether the effects differ."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import NotAvailableError, listing, names_in
from glmkit.inference.comparison.hypotheses import Result
from glmkit.inference.effects.delta import Estimates
from glmkit.inference.effects.grid import value_text
from glmkit.inference.effects.population import Population
from glmkit.inference.effects.table import EstimateTable, Keys, Numbers, Outline, Wording
from glmkit.report.estimates import p_equals
from glmkit.report.numbers import format_number


def ways_of(population: Population, by: Any) -> list[list[str]]:
    """Each way of dividing the rows. A list or "a:b" gives the cells of both, and "a + b" each in turn."""
    if by is None:
        return [[]]
    if not isinstance(by, str) or by in population.frame.data:
        return [names_in("by", by)]
    parts = re.findall(r"(?:`[^`]*`|[^+`])+", by) or [by]
    return [[name.strip(" `~") for name in re.findall(r"(?:`[^`]*`|[^:`])+", part)] for part in parts]


def interacts(population: Population, name: str, way: Sequence[str], as_levels: bool) -> bool:
    """Whether one term has the column with all those of a way, and if asked takes each of them by its levels."""
    variables = population.record.layout.variables
    for term in population.record.formula.terms:
        others = [own for own in term if not set(way).isdisjoint(population.sources([own]))]
        numbers = population.sources(own for own in others if variables[own].kind == "number")
        free = not as_levels or all(len(population.levels(own) or ()) == 2 for own in numbers)
        if {name, *way} <= set(population.sources(term)) and name not in way and free:
            return True
    return False


@dataclass(frozen=True)
class Cell:
    """A subgroup: the columns that define it, their values, and perhaps the rows that it has."""

    way: tuple[str, ...]
    values: tuple[Any, ...]
    size: float | None = None

    @property
    def name(self) -> str:
        return ", ".join(self.way)

    @property
    def text(self) -> str:
        return ", ".join(map(value_text, self.values))


@dataclass(frozen=True)
class Family:
    """One variable's contrasts within a subgroup. `settings` are the columns set for it, and its class."""

    cell: Cell
    settings: tuple[tuple[str, Any], ...]
    variable: str
    contrasts: Sequence[str]
    found: Estimates

    @property
    def subject(self) -> str:
        return ", ".join([self.variable, *(f"{name} = {value_text(value)}" for name, value in self.settings)])


@dataclass
class Subgroups:
    """The rows of a table as they are gathered, and for each way and subject its test of interaction."""

    families: list[Family] = field(default_factory=list)
    tests: dict[tuple[str, str], Result] = field(default_factory=dict)
    untested: dict[str, None] = field(default_factory=dict)

    def estimates(self) -> Estimates:
        return Estimates.joined(family.found for family in self.families)

    def _column(self, values: Sequence[Any]) -> list[Any]:
        return [value for own, value in zip(self.families, values, strict=True) for _ in own.contrasts]

    def keys(self, with_variable: bool, classes: str | None) -> list[tuple[str, list[Any]]]:
        """Subgroups vary slowest. The class, if any, is the last of the settings, and follows the variable."""
        cells, first = [own.cell for own in self.families], self.families[0]
        columns: list[tuple[str, Sequence[Any]]]
        if len({cell.way for cell in cells}) > 1:
            columns = [("by", [cell.name for cell in cells]), ("level", [cell.text for cell in cells])]
        else:
            columns = [(name, [cell.values[i] for cell in cells]) for i, name in enumerate(first.cell.way)]
        columns += [("n", [cell.size for cell in cells])] * (first.cell.size is not None)
        settings = [
            (name, [own.settings[i][1] for own in self.families])
            for i, (name, _) in enumerate(first.settings)
        ]
        settings[len(settings) - bool(classes) :] = [
            *[("variable", [own.variable for own in self.families])] * with_variable,
            *settings[len(settings) - bool(classes) :],
        ]
        contrasts = list(itertools.chain.from_iterable(own.contrasts for own in self.families))
        return [*((name, self._column(own)) for name, own in [*columns, *settings]), ("contrast", contrasts)]

    def notes(self) -> list[str]:
        notes = []
        for (way, subject), test in self.tests.items():
            value = format_number(test.statistic, 3)
            if math.isnan(test.pvalue):
                outcome = f"no test, since {test.obstacle or 'some estimates have no standard error'}"
            elif math.isinf(test.den_df):
                outcome = f"X2 = {value} on {test.df} df, {p_equals(test.pvalue)}"
            else:
                outcome = f"F = {value} on {test.df} and {test.den_df:.4g} df, {p_equals(test.pvalue)}"
            notes.append(f"Interaction of {subject} with {way}: {outcome}.")
        missing = (
            f"No test of interaction, since the model has no term for {listing(self.untested)} by level."
        )
        return notes + [missing] * bool(self.untested)

    def outline(self, keys: Keys) -> Outline:
        rows = [(own, contrast) for own in self.families for contrast in own.contrasts]
        if not rows[0][0].cell.way:
            return Outline([own.subject for own, _ in rows], [contrast for _, contrast in rows])
        effects = [f"{own.subject}: {contrast}" for own, contrast in rows]
        one, remarks = len(set(effects)) == 1, {}
        groups = [
            own.cell.name if one else f"{effect}, by {own.cell.name}"
            for (own, _), effect in zip(rows, effects, strict=True)
        ]
        for group, (own, _) in zip(groups, rows, strict=True):
            if (test := self.tests.get((own.cell.name, own.subject))) and not math.isnan(test.pvalue):
                remarks[group] = f"{'joint ' * (len(own.contrasts) > 1)}interaction {p_equals(test.pvalue)}"
        labels = [
            own.cell.text + ("" if own.cell.size is None else f" (n = {own.cell.size:,.0f})")
            for own, _ in rows
        ]
        if not one:
            return Outline(groups, labels, remarks)
        first = rows[0][0].cell
        count = (2 if len({own.cell.way for own, _ in rows}) > 1 else len(first.way)) + (
            first.size is not None
        )
        return Outline(groups, labels, remarks, effects[0], keys[:count])


class EffectTable(EstimateTable):
    """An estimate table of contrasts, perhaps within subgroups.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.lm("breaks ~ wool * tension", gk.datasets.load("warpbreaks"))
    >>> fit.pairwise("wool", by="tension").interactions.round(3)
            by variable  df  statistic  den_df  p_value
    0  tension     wool   2      4.189    48.0    0.021
    """

    def __init__(self, keys: Keys, numbers: Numbers, wording: Wording, subgroups: Subgroups) -> None:
        super().__init__(keys, numbers, wording, subgroups.outline(keys))
        self._tests, self._divided = subgroups.tests, bool(subgroups.families[0].cell.way)

    @property
    def interactions(self) -> pd.DataFrame:
        """Wald's tests that the effects are the same in all subgroups: F, or chi-squared if `den_df` is inf."""
        if not self._divided:
            raise NotAvailableError(
                "This table has no subgroups to test. Pass by= for a column that at= does not set."
            )
        rows = [(*key, *test[:4]) for key, test in self._tests.items()]
        return pd.DataFrame(rows, columns=["by", "variable", "df", "statistic", "den_df", "p_value"]).astype(
            {"den_df": float}
        )


def joint_codes(codes: Sequence[Any]) -> tuple[list[tuple[int, ...]], list[Any]]:
    """The combinations of codes that occur, in order, and the rows of each. A code of -1 is in none."""
    groups = pd.DataFrame(dict(enumerate(codes))).groupby(list(range(len(codes)))).indices
    keys = sorted((tuple(np.atleast_1d(np.array(key)).tolist()), key) for key in groups)
    return [own for own, _ in keys if min(own) >= 0], [groups[key] for own, key in keys if min(own) >= 0]
