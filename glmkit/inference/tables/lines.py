"""The rows that a model has in a table or a forest plot: variables and levels in the place of coefficients."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glmkit.errors import GlmkitError, listing, names_in, suggestion
from glmkit.fitting.estimate import refit
from glmkit.fitting.record import Record
from glmkit.formula.layout import INTERCEPT, CodedTerm, lay_out
from glmkit.inference.effects.columns import is_binary
from glmkit.inference.tables.labels import BASES, Labels, plain_name
from glmkit.inference.tables.printout import printout_of

EXTRAS = "(extras)"


@dataclass(frozen=True)
class Line:
    """One row of one model. Lines with the same `place` share a row.

    It has the `positions` of one parameter, of none for a reference level, or of all those in a `joint` test.
    A `crossed` line is a difference of differences. `cell` gives the level of each of its factors, and `aliases`
    are the names by which a user can choose it.
    """

    outcome: str
    group: Hashable
    key: Hashable
    term: str
    level: str
    name: str
    positions: tuple[int, ...]
    aliases: frozenset[str]
    joint: bool = False
    crossed: bool = False
    cell: dict[str, int] = field(default_factory=dict)
    full_name: str = ""

    @property
    def place(self) -> tuple[str, Hashable, Hashable]:
        return self.outcome, self.group, self.key

    @property
    def is_slope(self) -> bool:
        return self.group not in (INTERCEPT, EXTRAS)


def _hides_levels(record: Record, name: str, exponentiate: bool) -> bool:
    """Whether a factor's coefficients would pass for comparisons of its levels, which they are not."""
    contrast = record.layout.variables[name].contrast
    return contrast is not None and contrast.scheme in (
        ("poly", "sum", "helmert") if exponentiate else ("poly",)
    )


def by_levels(record: Record, exponentiate: bool) -> Record:
    """The same model, with such factors' levels set against the first. That needs the rows, and no penalty."""
    variables = record.layout.variables
    recoded = {
        n: replace(own, contrast=None)
        for n, own in variables.items()
        if _hides_levels(record, n, exponentiate) and not (own.contrast and own.contrast.kept)
    }
    if not recoded or record.training is None or "standard errors" in record.lacks:
        return record
    return refit(record, lay_out(record.formula, variables | recoded))


def _joined(texts: Sequence[str], full: Sequence[bool]) -> str:
    """The parts of an interaction. A factor with a column for every level gives the others' effects within each."""
    sides = (
        [text for text, own in zip(texts, full, strict=True) if text and own == side]
        for side in (False, True)
    )
    return " within ".join(" × ".join(side) for side in sides if side)


@dataclass(frozen=True)
class Lines:
    """With `binary`, a column of 0 and 1 is shown as two levels. Without `joint`, every coefficient has a line."""

    record: Record
    labels: Labels
    exponentiate: bool
    binary: bool = False
    joint: bool = True

    def _is_basis(self, name: str, full: bool) -> bool:
        """Whether a variable's columns mean nothing one by one. Without tests, its coefficients are all there is."""
        variable, node = self.record.layout.variables[name], self.record.formula.variables[name]
        if not self.joint or ("standard errors" in self.record.lacks and not self.exponentiate):
            return False
        if variable.kind != "number":
            return not full and _hides_levels(self.record, name, self.exponentiate)
        raw = any(
            key == "raw" and own.text not in ("FALSE", "F")
            for key, own in zip(node.labels, node.parts, strict=False)
        )
        return len(variable.suffixes) > 1 and node.is_call(*BASES) and (self.exponentiate or not raw)

    def _columns(self, name: str, full: bool, alone: bool) -> list[tuple[str, str, int | None]]:
        """The suffix of each of a variable's columns, what it is shown as, and the level that it marks."""
        record, variable = self.record, self.record.layout.variables[name]
        if variable.kind == "number":
            if (
                self.binary
                and alone
                and variable.suffixes == ("",)
                and is_binary(record.rows("counts=")[1].design.arrays[name][0])
            ):
                return [
                    (
                        "",
                        self.labels.get((name, "1"), (plain_name(record.formula.bare(name)), "1")) or "1",
                        1,
                    )
                ]
            return [(own, own, None) for own in variable.suffixes]
        if (coding := variable.coding(full)).matrix is not None:
            return [(own, f"contrast {own}", None) for own in coding.suffixes]
        marked = zip(coding.suffixes, coding.indicated.tolist(), strict=True)
        return [(own, self.labels.level(record, name, own), code) for own, code in marked]

    def _of_term(self, term: CodedTerm, span: slice, outcome: str, shift: int) -> list[Line]:
        record, names, group = self.record, term.names, frozenset(term.names)
        text = self.labels.get(term.label) if len(names) > 1 else None
        written = _joined([self.labels.variable(record, name) for name in names], term.full)
        written += " (each level)" * all(term.full)
        text, crossed = text or written, term.full.count(False) > 1
        nodes = list(map(record.formula.bare, names))
        aliases = {
            term.label,
            ":".join(map(plain_name, nodes)),
            *(own for node in nodes for own in node.names()),
        }
        blank = Line(outcome, group, "", text, "", term.label, (), frozenset(aliases))
        if any(map(self._is_basis, names, term.full)):
            return [replace(blank, positions=tuple(range(span.start + shift, span.stop + shift)), joint=True)]
        columns = [
            self._columns(name, full, len(names) == 1) for name, full in zip(names, term.full, strict=True)
        ]
        lines = []
        for column, backwards in enumerate(itertools.product(*reversed(columns)), span.start):
            name, (suffixes, shown, codes) = record.layout.names[column], zip(*backwards[::-1], strict=True)
            cell = {own: code for own, code in zip(names, codes, strict=True) if code is not None}
            level = _joined(shown, term.full)
            level = (self.labels.get(name) if name != term.label else None) or level
            # A contrast's suffix is no level, though it may look like one. Nor is a level the same as its difference.
            kinds = (
                "contrast" if own.startswith("contrast ") else full
                for own, full in zip(shown, term.full, strict=True)
            )
            key = frozenset(zip(names, suffixes, kinds, strict=True))
            known = blank.aliases | {name}
            lines.append(
                Line(outcome, group, key, text, level, name, (column + shift,), known, False, crossed, cell)
            )
        if len(names) == 1 and lines[0].cell:
            variable = record.layout.variables[names[0]]
            if (at := variable.coding(term.full[0]).reference if variable.levels else 0) is not None:
                level, name = (variable.levels or "0")[at], names[0]
                reference = replace(
                    blank, key=frozenset([(name, level, False)]), name=name + level, cell={name: at}
                )
                lines.insert(at, replace(reference, level=self.labels.level(record, name, level)))
        return lines

    def __iter__(self) -> Iterator[Line]:
        parts, model = self.record.model.parts(self.record.coding), self.record.model
        for line in self._lines(parts):
            plain = parts == ("",) or line.group == EXTRAS
            yield replace(line, full_name=line.name if plain else model.named(line.outcome, line.name))

    def _lines(self, parts: tuple[str, ...]) -> Iterator[Line]:
        record, layout, shown = self.record, self.record.layout, set(self.record.shown.tolist())
        for number, outcome in enumerate(parts):
            shift = number * layout.width
            if layout.intercept and shift in shown:
                text = self.labels.get(INTERCEPT) or INTERCEPT
                yield Line(outcome, INTERCEPT, "", text, "", INTERCEPT, (shift,), frozenset([INTERCEPT]))
            for term, span in zip(layout.terms, layout.spans, strict=True):
                if span.start + shift in shown:
                    yield from self._of_term(term, span, outcome, shift)
        heading = printout_of(record).extras_name
        for position, name in enumerate(record.model.extra_names(record.coding), len(parts) * layout.width):
            if not self.exponentiate:  # a threshold is no ratio
                yield Line("", EXTRAS, name, heading, name, name, (position,), frozenset([name, heading]))


def merged(models: Sequence[Sequence[Line]]) -> list[Line]:
    """A line for each row of a table. A term's rows stay together."""
    tree: dict[str, dict[Hashable, dict[Hashable, Line]]] = {}
    for line in itertools.chain.from_iterable(models):
        tree.setdefault(line.outcome, {}).setdefault(line.group, {}).setdefault(line.key, line)
    places: dict[Hashable, int] = {INTERCEPT: -1, EXTRAS: 1}
    return [
        line
        for _, groups in sorted(tree.items(), key=lambda item: item[0] != "")
        for group in sorted(groups, key=lambda group: places.get(group, 0))
        for line in groups[group].values()
    ]


def matches(lines: Sequence[Line], argument: str, given: Any) -> Any:
    """For each line, the place of the first name that chooses it, or -1."""
    places = np.full(len(lines), -1)
    for place, name in reversed(list(enumerate(names_in(argument, given)))):
        found = [name in line.aliases or name == line.full_name for line in lines]
        if not any(found):
            known = list(dict.fromkeys(own for line in lines for own in sorted(line.aliases)))
            hint = (
                suggestion(name, known) or f" It has {listing(dict.fromkeys(line.name for line in lines))}."
            )
            raise GlmkitError(
                f"{argument} names {name!r}, which is no column, term or coefficient of the table.{hint}"
            )
        places[found] = place
    return places


def chosen(lines: Sequence[Line], keep: Any, drop: Any) -> list[Line]:
    """The lines that `keep` names, in its order, without those that `drop` names."""
    places = np.zeros(len(lines), dtype=int) if keep is None else matches(lines, "keep", keep)
    if drop is not None:
        places[matches(lines, "drop", drop) >= 0] = -1
    if places.max(initial=-1) < 0 and lines:
        raise GlmkitError("keep and drop leave no row in the table. Keep some term.")
    outcomes = list(dict.fromkeys(line.outcome for line in lines))
    order = sorted(
        np.flatnonzero(places >= 0).tolist(), key=lambda i: (outcomes.index(lines[i].outcome), places[i])
    )
    return [lines[i] for i in order]


def label_columns(rows: Sequence[Line]) -> list[list[str]]:
    """The outcome, the term and the level, with the first two written once for each group."""
    outcomes, terms = [], []
    for before, line in zip([None, *rows], rows, strict=False):
        same = before is not None and before.outcome == line.outcome
        outcomes.append("" if same else line.outcome)
        terms.append(
            "" if before and same and (before.group, before.term) == (line.group, line.term) else line.term
        )
    levels = [line.level for line in rows]
    return [outcomes] * any(outcomes) + [terms] + [levels] * any(levels)


def forest_labels(lines: Sequence[Line]) -> tuple[list[str], list[str]]:
    """Each line's heading and label."""
    return [f"{line.outcome}: {line.term}" if line.outcome else line.term for line in lines], [
        line.level for line in lines
    ]
