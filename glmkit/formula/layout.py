"""The columns of a model: which there are, in R's order and under R's names. It holds no rows."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError, GlmkitError, listing, suggestion
from glmkit.formula import ambiguity, contrasts, limits
from glmkit.formula.contrasts import Contrast, FactorColumns
from glmkit.formula.frame import FrameSummary
from glmkit.formula.functions import DECLARATIONS
from glmkit.formula.sections import Section, joined, prefix_of
from glmkit.formula.terms import Formula, Term
from glmkit.formula.values import Factor, Logical, Matrix, Value, as_factor, cells, collation_key
from glmkit.lazy import cached_property

INTERCEPT = "(Intercept)"
# What Python makes of a truth value or a whole float when it turns them into text.
_PRINTED = re.compile(r"(?i)true|false|-?[0-9]+\.0")


def _respelt(factor: Factor, levels: tuple[str, ...]) -> Factor:
    """A factor on the given levels, though its column has another type: 4 for "04", "4.0" for 4, 1 for TRUE."""
    if not set(factor.levels) <= (known := set(levels)):
        meanings = [_meaning(level) for level in levels]
        uses = Counter(meanings)
        by_meaning = {key: level for key, level in zip(meanings, levels, strict=True) if uses[key] == 1}
        names = [
            level
            if level in known or (isinstance(original, str) and not _PRINTED.fullmatch(level))
            else by_meaning.get(_meaning(level), level)
            for level, original in zip(factor.levels, factor.originals or factor.levels, strict=True)
        ]
        factor = Factor(factor.codes, tuple(names))
    return factor.recoded(levels)


def _meaning(level: str) -> Decimal | str:
    text = {"true": "1", "false": "0"}.get(level.lower(), level)
    return Decimal(text) if re.fullmatch(r"-?[0-9]+\.?[0-9]*", text) else text


@dataclass(frozen=True)
class Variable:
    """A predictor as it was in training: numeric columns with `suffixes`, or `levels` with a contrast."""

    name: str
    kind: Literal["number", "logical", "factor"]
    suffixes: tuple[str, ...] = ("",)
    levels: tuple[str, ...] = ()
    contrast: Contrast | None = None

    @cached_property
    def _contrast_coding(self) -> FactorColumns:
        return contrasts.code(self.name, self.contrast or Contrast(), self.levels)

    def coding(self, full: bool) -> FactorColumns:
        """A factor's columns: one for every level, or its contrasts."""
        return FactorColumns(self.levels) if full else self._contrast_coding

    def column_suffixes(self, full: bool) -> tuple[str, ...]:
        return self.suffixes if self.kind == "number" else self.coding(full).suffixes

    def width(self, full: bool) -> int:
        """How many columns it has, without building a contrast matrix that a limit may yet refuse."""
        if self.kind == "number" or (self.contrast and (self.contrast.matrix or self.contrast.kept)):
            return len(self.column_suffixes(full))
        return len(self.levels) - (not full)

    def conform(self, value: Value) -> Array:
        """A value as this variable's codes (-1 for an unseen level) or its numeric columns."""
        if self.kind != "number":
            factor = as_factor(value)
            return (factor if factor.levels == self.levels else _respelt(factor, self.levels)).codes
        if isinstance(value, Factor):
            numbers = value.level_numbers()
            if (wrong := ~np.isfinite(numbers) & value.used()).any():
                raise DataError(
                    f"{self.name} was numeric when the model was fitted, but here it holds "
                    f"{value.levels[wrong.argmax()]!r}. Convert it with pd.to_numeric."
                )
            value = value.lookup(numbers, np.nan)
        columns = cells(value)
        columns = columns[None] if columns.ndim == 1 else columns
        if len(columns) != len(self.suffixes):
            expected = len(self.suffixes)
            raise DataError(f"{self.name} has {len(columns)} columns here, but had {expected} in the fit.")
        return columns


@dataclass(frozen=True)
class CodedTerm:
    """A term's variables, and for each whether it takes a column for every level."""

    names: Term
    full: tuple[bool, ...]
    prefix: str = ""

    @property
    def label(self) -> str:
        return joined(self.prefix, self.names)


@dataclass(frozen=True, eq=False)
class Layout:
    """The intercept, if any, and then each term's columns, with its first variable varying fastest."""

    variables: dict[str, Variable]
    terms: tuple[CodedTerm, ...]
    intercept: bool
    sections: tuple[Section, ...] = ()

    def section_columns(self, prefix: str) -> Array:
        """Which columns belong to the part with this prefix. All parts share the intercept's."""
        marks = np.zeros(self.width, dtype=bool)
        marks[: self.intercept] = all(own.intercept for own in self.sections if own.prefix == prefix)
        for term, span in zip(self.terms, self.spans, strict=True):
            marks[span] = term.prefix == prefix
        return marks

    def parts(self, term: CodedTerm) -> list[tuple[Variable, bool]]:
        """A term's variables, each with whether it takes a column for every level."""
        return [(self.variables[name], full) for name, full in zip(term.names, term.full, strict=True)]

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Each term's columns."""
        widths = (math.prod(v.width(full) for v, full in self.parts(term)) for term in self.terms)
        ends = itertools.accumulate(widths, initial=int(self.intercept))
        return tuple(slice(start, stop) for start, stop in itertools.pairwise(ends))

    @property
    def width(self) -> int:
        return int(self.spans[-1].stop) if self.terms else int(self.intercept)

    @cached_property
    def names(self) -> tuple[str, ...]:
        names = [INTERCEPT] * self.intercept
        for term in self.terms:
            suffixes = [variable.column_suffixes(full) for variable, full in self.parts(term)]
            parts = [[name + end for end in ends] for name, ends in zip(term.names, suffixes, strict=True)]
            names += [joined(term.prefix, cell[::-1]) for cell in itertools.product(*reversed(parts))]
        return tuple(names)

    @cached_property
    def factor_columns(self) -> Array:
        """Which columns belong to terms made of factors alone."""
        marks = np.zeros(self.width, dtype=bool)
        for term, span in zip(self.terms, self.spans, strict=True):
            marks[span] = all(self.variables[name].kind != "number" for name in term.names)
        return marks

    def check_width(self, limit: int, copies: int = 1) -> None:
        """Refuse too many coefficients, naming the widest term."""
        if self.width * copies > limit:
            widths = [span.stop - span.start for span in self.spans]
            widest = self.terms[widths.index(max(widths))]
            remedy = f"The widest term is {widest.label}: drop it, or merge rare levels."
            limits.check_limit(min(self.width * copies, 10**18), limit, "The model has", "columns", remedy)


def used_levels(name: str, summary: FrameSummary) -> tuple[str, ...]:
    """The levels of a factor that occur in the rows kept."""
    factor = summary.kinds[name]
    assert isinstance(factor, Factor)
    return tuple(itertools.compress(factor.levels, summary.used[name].tolist()))


def _contrast_targets(formula: Formula, chosen: Mapping[str, Contrast]) -> dict[str, Contrast]:
    """`contrasts={"x": ...}` serves the variable `x`, and also `factor(x)`."""
    targets = {}
    for name in formula.variables:
        node = formula.bare(name)
        inner = node.parts[0] if node.is_call(*DECLARATIONS) and node.parts else node
        for key in (
            inner.value if inner.kind == "name" else name,
            node.text.replace(" ", ""),
            node.text,
            name,
        ):
            if key in chosen:
                targets[name] = chosen[key]
    return targets


def check_contrasts(formula: Formula, chosen: Mapping[str, Contrast]) -> None:
    """Refuse contrasts for a variable that the model lacks."""
    for name, contrast in chosen.items():
        if not _contrast_targets(formula, {name: contrast}):
            hint = suggestion(name, formula.variables)
            raise GlmkitError(f"contrasts names {name!r}, which is not a variable of the model.{hint}")


def describe_variables(
    formula: Formula, summary: FrameSummary, chosen: Mapping[str, Contrast]
) -> dict[str, Variable]:
    """The predictors, with unused levels dropped. Text of doubtful meaning is refused here."""
    targets = _contrast_targets(formula, chosen) if chosen else {}
    variables = {}
    for name in formula.predictors:
        value, contrast = summary.kinds[name], targets.get(name)
        if isinstance(value, Factor):
            levels, shown = used_levels(name, summary), formula.bare(name).text
            if not value.declared:
                ambiguity.check_not_numbers(shown, levels)
                ambiguity.check_not_identifier(shown, levels, summary.count)
            limits.check_limit(len(levels), limits.LEVELS, f"{name} has", "levels", "Merge the rare ones.")
            if len(value.levels) > limits.SEQUENCE and value.originals is None:  # too many to sort before now
                levels = tuple(sorted(levels, key=collation_key))
            if len(levels) < 2:
                only = listing(map(repr, levels))
                raise DataError(f"{shown} has only one level, {only}, in the rows used. Drop it.")
            # As in R, C(x, sum) lapses when incomplete rows take a level with them; the names show it.
            if contrast is None and value.contrast and value.contrast.level_count in (None, len(levels)):
                contrast = value.contrast
            trend = value.ordered and (len(levels) > 2 if value.trend is None else value.trend)
            contrast = contrast or (Contrast("poly") if trend else None)
            variables[name] = Variable(name, "factor", levels=levels, contrast=contrast)
        elif isinstance(value, Logical):
            variables[name] = Variable(name, "logical", levels=("FALSE", "TRUE"), contrast=contrast)
        elif contrast is not None:
            raise DataError(
                f"{name} is numeric, so it takes no contrasts. Write factor({name}) in the formula."
            )
        elif isinstance(value, Matrix) and len(value.suffixes) > 1:
            variables[name] = Variable(name, "number", value.suffixes)
        else:
            variables[name] = Variable(name, "number")
    return variables


@functools.lru_cache(maxsize=256)
def _code_terms(
    terms: tuple[Term, ...], factors: frozenset[str], intercept: bool, prefix: str
) -> tuple[CodedTerm, ...]:
    """A factor takes contrasts when the rest of its term is empty or lies within an earlier term."""
    earlier: dict[str, list[frozenset[str]]] = {}
    seen: set[frozenset[str]] = set()
    coded = []
    for term in terms:
        full = []
        for name in term:
            rest = [other for other in term if other != name]
            covered = (
                name not in factors
                or not rest
                or frozenset(rest) in seen
                or any(known.issuperset(rest) for known in earlier.get(rest[0], ()))
            )
            stands_in = name in factors and not intercept  # the first factor takes the intercept's place
            intercept = intercept or stands_in
            full.append(stands_in or not covered)
        coded.append(CodedTerm(term, tuple(full), prefix))
        seen.add(frozenset(term))
        for name in term:
            earlier.setdefault(name, []).append(frozenset(term))
    return tuple(coded)


def lay_out(formula: Formula, variables: dict[str, Variable]) -> Layout:
    """A formula's columns, from variables that include its predictors."""
    return _lay_out(formula, tuple(variables[name] for name in formula.predictors))


@functools.lru_cache(maxsize=16)
def _lay_out(formula: Formula, variables: tuple[Variable, ...]) -> Layout:
    own = dict(zip(formula.predictors, variables, strict=True))
    factors = frozenset(name for name, variable in own.items() if variable.kind != "number")
    coded: dict[Term, CodedTerm] = {}
    for section in formula.sections or [Section("", intercept=formula.intercept)]:
        terms = tuple(
            term for term in formula.terms if prefix_of(formula.sections, term[0]) == section.prefix
        )
        coded |= {term.names: term for term in _code_terms(terms, factors, section.intercept, section.prefix)}
    layout = Layout(own, tuple(coded[term] for term in formula.terms), formula.intercept, formula.sections)
    layout.check_width(limits.COLUMNS)
    for variable in own.values():
        if variable.contrast:
            variable.coding(False)  # a contrast that does not fit its levels is refused here
    return layout


def widen(layout: Layout, additions: list[Term], variables: dict[str, Variable]) -> Layout:
    """A layout followed by further terms, each coded as if it alone were added."""
    present = tuple(term.names for term in layout.terms)
    known = layout.variables | {name: variables[name] for term in additions for name in term}
    factors = frozenset(name for name, variable in known.items() if variable.kind != "number")
    spanned = {own.prefix for own in layout.sections or [Section("")] if own.intercept and layout.intercept}
    spanned |= {term.prefix for term in layout.terms if len(term.names) == 1 and term.names[0] in factors}

    def coded(term: Term) -> CodedTerm:
        if (prefix := prefix_of(layout.sections, term[0])) not in spanned:
            return CodedTerm(term, tuple(name in factors for name in term), prefix)
        related = [other for other in present if not set(other).isdisjoint(term)]
        return _code_terms((*related, term), factors, True, prefix)[-1]

    return replace(layout, variables=known, terms=(*layout.terms, *map(coded, additions)))
