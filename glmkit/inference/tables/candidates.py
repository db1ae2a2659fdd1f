"""The models in a ranked table: the user's own fits, or all the subsets of one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import GlmkitError, NotAvailableError
from glmkit.fitting.estimate import warn_of
from glmkit.fitting.recipe import Search
from glmkit.fitting.record import Record
from glmkit.formula.terms import Term
from glmkit.inference.comparison import scope as scopes
from glmkit.inference.comparison.stepwise import remembering
from glmkit.inference.comparison.subsets import Subsets
from glmkit.inference.tables.criteria import criterion_parts, incomparable
from glmkit.inference.tables.labels import Labels, terms_text
from glmkit.inference.tables.lines import Line, Lines
from glmkit.inference.tables.printout import printout_of
from glmkit.lazy import cached_property
from glmkit.report.progress import progress


@dataclass
class Coefficients:
    """Some models' estimates, errors and 1/df by coefficient, with 0 where one is absent."""

    count: int
    lines: dict[Any, Line] = field(default_factory=dict)
    numbers: dict[Any, Array] = field(default_factory=dict)
    codings: dict[Any, Any] = field(default_factory=dict)

    def _check_coding(self, record: Record) -> None:
        layout = record.layout
        codings: dict[Any, Any] = {
            "link": record.model.link_name,
            "intercept": layout.intercept and 0 in record.shown,
        }
        codings["kind"] = record.response.kind, record.model.parts(record.coding)
        codings["offset"] = sorted(node.text for node in record.recipe.request.offsets)
        codings |= {name: (own.levels, own.contrast) for name, own in layout.variables.items()}
        codings |= {
            ":".join(sorted(t.names)) + " ": sorted(zip(t.names, t.full, strict=True)) for t in layout.terms
        }
        for name, coding in codings.items():
            if self.codings.setdefault(name, coding) != coding:
                what = (
                    f"their {name}"
                    if name in ("link", "intercept", "offset", "kind")
                    else f"how they code {name.strip()}"
                )
                raise NotAvailableError(
                    f"The models differ in {what}, so their coefficients mean different things and cannot be averaged."
                )

    def add(self, rows: Any, record: Record, estimates: Array, errors: Array) -> None:
        """The numbers of the models at these rows, with the record's parameters along the last axis."""
        self._check_coding(record)
        df = (
            record.covariance.df_of()
            if record.recipe.robust
            else np.full(len(record.solution.params), np.inf)
        )
        for line in Lines(record, Labels(), exponentiate=False, joint=False):
            for position in line.positions:
                self.lines.setdefault(line.place, line)
                numbers = self.numbers.setdefault(line.place, np.zeros((3, self.count)))
                numbers[:2, rows] = estimates[..., position], errors[..., position]
                numbers[2, rows] = 1 / df[position]

    def add_fit(self, row: int, record: Record) -> None:
        """An aliased coefficient is as good as absent."""
        self.add(row, record, *np.where(record.solution.estimated, [record.estimates, record.errors], 0))


class Candidates(ABC):
    """Models with their `names`, the `terms` that are `present` in each, and their misfits and counts as `parts`."""

    names: list[str]
    terms: list[Term]
    present: Array
    parts: Array
    notes: list[str]
    # Any of the models. They share their rows.
    record: Record

    def label(self, model: int) -> str:
        """What a printed table calls a model."""
        return self.names[model]

    @abstractmethod
    def fit(self, model: int, criteria: Array) -> Any:
        """A model as the user's kind of fit."""

    @abstractmethod
    def coefficients(self, models: Array, weights: Array) -> Coefficients: ...


class GivenFits(Candidates):
    def __init__(self, records: Mapping[str, Record], fits: Iterable[Any]) -> None:
        for name, record in records.items():
            if reason := printout_of(record).without_aic():
                raise NotAvailableError(f"{name} cannot be ranked. {reason} Leave it out.")
        if reason := incomparable(records):
            raise GlmkitError(f"These fits cannot be ranked: {reason}")
        self.names, self._records, self._fits = list(records), list(records.values()), list(fits)
        formulas = [record.formula for record in self._records]
        self.terms = sorted(
            {frozenset(term): term for own in formulas for term in own.terms}.values(), key=len
        )
        self.present = np.array(
            [[own.find(term) is not None for term in self.terms] for own in formulas], dtype=bool
        )
        self.record, (self.parts, self.notes) = self._records[0], criterion_parts(self._records)
        for name, record in records.items():
            self.notes += [f"{name}: {' '.join(own.split())}" for own in printout_of(record).warnings()]

    def fit(self, model: int, criteria: Array) -> Any:
        return self._fits[model]

    def coefficients(self, models: Array, weights: Array) -> Coefficients:
        found = Coefficients(len(models))
        for row, model in enumerate(models):
            found.add_fit(row, self._records[model])
        return found


class AllSubsets(Candidates):
    # Together the submodels that are left out of an average have less weight than this.
    NEGLIGIBLE = 1e-9

    def __init__(self, record: Record, lower: Any, criterion: str, kind: type) -> None:
        self._search = Search(None, scopes.scope_text(lower), "all", criterion, record.recipe.model)
        floor = None if self._search.lower is None else record.formula.substituted(self._search.lower)
        self.record, self._kind, self._subsets = record, kind, (subsets := Subsets.of(record, floor))
        self.names, self.terms = subsets.labels(), list(record.formula.terms)
        self.present, self.parts = subsets.present, subsets.parts
        self.notes = subsets.notes + [
            f"The full model: {' '.join(own.split())}" for own in printout_of(record).warnings()
        ]

    @cached_property
    def _labels(self) -> Array:
        return np.array([terms_text(self.record, [term]) for term in self.terms], dtype=object)

    def label(self, model: int) -> str:
        return " + ".join(self._labels[self.present[model]]) or "(no terms)"

    def fit(self, model: int, criteria: Array) -> Any:
        chosen = self._subsets.chosen(model, criteria)
        return self._kind(warn_of(remembering(self.record, self._search, self.record.formula, *chosen)))

    def coefficients(self, models: Array, weights: Array) -> Coefficients:
        found, left = Coefficients(len(models)), np.ones(len(models), dtype=bool)
        if batch := self._subsets.batch_estimates(models):
            estimates, errors, served = batch
            found.add(served, self.record, estimates[served], errors[served])
            left = ~served
        rows = np.flatnonzero(left & (np.cumsum(weights[::-1])[::-1] > self.NEGLIGIBLE))
        with progress("average", len(rows)) as bar:
            for row in rows.tolist():
                found.add_fit(row, self._subsets.on_own_rows(models[row]))
                bar.advance()
        return found
