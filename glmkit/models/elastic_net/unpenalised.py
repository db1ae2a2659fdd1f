"""The terms that an elastic net leaves unpenalised: which they are, and whether the data can fit them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.problem import Problem
from glmkit.engine.rank import analyse_rank
from glmkit.engine.rows import Rows
from glmkit.engine.solve import maximise
from glmkit.errors import DataError, FormulaError, listing, names_in
from glmkit.families import Family
from glmkit.formula.terms import Formula
from glmkit.inference.comparison.scope import find_terms, read_scope
from glmkit.lazy import cached_property
from glmkit.models.glm.likelihood import GlmLikelihood


def term_labels(formula: Formula, given: Any) -> tuple[str, ...]:
    """The labels of the terms that `unpenalised=` names, in the formula's order."""
    if given is None or (isinstance(given, list | tuple) and not given):
        return ()
    known, chosen = set(formula.labels), set()
    for text in names_in("unpenalised", given):
        try:
            found = [text] if text in known else _labels_in(formula, text)
        except FormulaError as error:
            raise FormulaError(f"unpenalised={text!r} cannot be used. {error}") from None
        chosen.update(found)
    return tuple(label for label in formula.labels if label in chosen)


def _labels_in(formula: Formula, text: str) -> list[str]:
    if not (positions := find_terms(formula, read_scope(formula, text))):
        raise FormulaError("It names no term. The intercept and offsets are never penalised.")
    return [formula.labels[position] for position in positions]


class UnpenalisedTerms:
    """The plain GLM of these terms alone. No penalty can mend its aliasing or its separation.

    `columns` marks their columns among the slopes of the whole model.
    """

    def __init__(self, labels: Sequence[str], formula: Formula, rows: Rows, family: Family) -> None:
        layout, known = rows.layout, dict(zip(formula.labels, formula.terms, strict=True))
        terms = (known.get(label) or read_scope(formula, label).terms[0] for label in labels)
        # A refit on fewer rows leaves out the variables that are constant in them.
        wanted = {frozenset(name for name in term if name in layout.variables) for term in terms}
        chosen = [frozenset(term.names) in wanted for term in layout.terms]
        marks = np.zeros(layout.width, dtype=bool)
        for span in itertools.compress(layout.spans, chosen):
            marks[span] = True
        self.columns = marks[int(layout.intercept) :]
        own = replace(layout, terms=tuple(itertools.compress(layout.terms, chosen)))
        self.rows, self.family = rows.with_layout(own), family

    def _problem(self, rows: Rows) -> Problem:
        return Problem.of(rows, GlmLikelihood(self.family))

    @cached_property
    def aliased(self) -> Array:
        """Marks the slopes of the whole model whose columns are combinations of earlier unpenalised ones."""
        marks = self.columns.copy()
        if marks.any():
            estimable = analyse_rank(self._problem(self.rows)).estimable
            marks[self.columns] = ~estimable[int(self.rows.layout.intercept) :]
        return marks

    def check_finite(self, folds: Array | None) -> None:
        """Refuse terms that separate the outcomes, in all the rows or once any fold is held out."""
        if not (self.columns.any() and np.isin(self.rows.outcome.y, self.family.mean_range).any()):
            return
        merge = "Merge the levels concerned, or leave the term out of unpenalised="
        self._check_rows(self.rows, "", merge)
        if folds is not None and len(labels := np.unique(folds)) > 1:
            for label in labels:
                training = self.rows.take(np.flatnonzero(folds != label))
                self._check_rows(training, " once one of the folds is held out", f"{merge}, or give penalty=")

    def _check_rows(self, rows: Rows, where: str, remedy: str) -> None:
        if rows.totals[1] and (divergence := maximise(self._problem(rows)).divergence) is not None:
            names = itertools.compress(rows.layout.names, (divergence.signs != 0).tolist())
            raise DataError(
                f"The unpenalised terms show separation{where}: they predict some outcomes perfectly, so no "
                f"penalty gives a finite estimate for {listing(names)}. {remedy}."
            )
