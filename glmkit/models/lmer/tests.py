"""F tests of a linear mixed model's fixed terms on Satterthwaite's degrees of freedom, in lmerTest's tables."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, upper_root, weighted
from glmkit.fitting.penalty import Penalty
from glmkit.fitting.record import Record
from glmkit.formula.contrasts import Contrast
from glmkit.formula.layout import Layout
from glmkit.inference.comparison.hypotheses import Result, wald
from glmkit.inference.comparison.joined import Joined
from glmkit.inference.comparison.nested import NestedPairs, Parent
from glmkit.inference.comparison.robust import CovarianceTests
from glmkit.inference.comparison.tests import Columns, Tests
from glmkit.lazy import cached_property
from glmkit.models.mixed.tests import MixedTests
from glmkit.report.table import Table


class LmerTests(MixedTests):
    @classmethod
    def instead(cls, record: Record, test: str | None) -> Tests | None:
        return SatterthwaiteTests(cls(record), test) if test in (None, "F", "Wald") else None


class SatterthwaiteTests(CovarianceTests):
    """Searches and comparisons of fits stay with the likelihood, by way of the `plain` tests."""

    def __init__(self, plain: Tests, test: str | None) -> None:
        super().__init__(plain, "Wald")
        self.asked, self.notes, self.has_criterion, self.adding = test, (), False, False
        self.title, self.unranked = plain.title, plain.unranked

    def criteria(self, parent: Parent, free: Array, deviance: Any, rank: Any, cost: Penalty) -> Array:
        return self.plain.criteria(parent, free, deviance, rank, cost)

    def criterion_notes(self, cost: Penalty) -> list[str]:
        return self.plain.criterion_notes(cost)

    def between(
        self, records: Sequence[Record], pairs: Iterable[Joined], labels: list[str], title: list[str]
    ) -> Table:
        if self.asked is None:
            return self.plain.between(records, pairs, labels, title)
        self.adding = True
        return super().between(records, pairs, labels, ["F tests with Satterthwaite's method", *title[1:]])

    def _matrix(self, layout: Layout) -> Array:
        """The columns of some terms, with a row's repeats counted."""
        rows = self.record.rows("anova()")[1].with_layout(layout)
        counts = rows.outcome.frequencies
        return weighted(rows.design.matrix(), None if counts is None else np.sqrt(counts)).T

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """The QR factors of the estimable columns."""
        return np.linalg.qr(self._matrix(self.record.layout)[:, self.record.solution.estimated])

    def _test(self, rows: Array) -> Result:
        constraints = np.zeros((len(rows), len(self.record.solution.params)))
        constraints[:, self.record.solution.estimated] = rows
        return wald(self.record, constraints, constraints @ self.record.solution.params)

    def _after(self, smaller: Array, larger: Array) -> Result:
        """The hypothesis that least squares would test for some columns after others, and before the rest."""
        smaller, larger = smaller[self.record.solution.estimated], larger[self.record.solution.estimated]
        order = np.argsort(2 - smaller.astype(int) - larger, kind="stable")
        triangle = upper_root(self._factors[1][:, order])
        rows = (triangle / triangle.diagonal()[:, None])[smaller.sum() : larger.sum()]
        return self._test(rows[:, np.argsort(order)])

    def _at_means_of_factors(self, position: int) -> Result:
        """A term's effect averaged equally over the factors that it interacts with, whatever their contrasts."""
        layout, (basis, triangle) = self.record.layout, self._factors
        variables = {
            name: replace(own, contrast=Contrast("sum")) if own.width(False) == len(own.levels) - 1 else own
            for name, own in layout.variables.items()
        }
        others = self._matrix(
            Layout(variables, layout.terms[:position] + layout.terms[position + 1 :], layout.intercept)
        )
        others = basis.T @ (others / np.maximum(np.linalg.norm(others, axis=0), 1e-300))
        rows = scipy.linalg.null_space(others.T, rcond=1e-11).T @ triangle
        own = self.record.term_parameters(position)[self.record.solution.estimated]
        # The df depend a little on the basis of the hypothesis, and lmerTest's is that of the term's own columns.
        return self._test(np.linalg.solve(rows[:, own], rows) if own.sum() == len(rows) else rows)

    def compare(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        return self._pairs([self._after(*pair) for pair in zip(smaller, larger, strict=True)])

    def compare_candidates(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        return super().compare(parent, smaller, larger)

    def partial_pairs(self, parent: Parent, kind: int) -> NestedPairs:
        terms, results = [set(term) for term in self.record.formula.terms], []
        for position, pair in enumerate(zip(*parent.partial_models(self.record.formula), strict=True)):
            if not any(terms[position] < other for other in terms):
                results.append(self._tested(parent, *pair))
            else:
                results.append(self._after(*pair) if kind == 2 else self._at_means_of_factors(position))
        return self._pairs(results)

    def columns(self, results: Sequence[Result]) -> Columns:
        df, statistic, den_df, pvalue = np.array([own[:4] for own in results], float).reshape(-1, 4).T
        mean = statistic * self.record.dispersion
        squares = {} if self.adding else {"Sum Sq": mean * df, "Mean Sq": mean}
        return squares | {"NumDF": df, "DenDF": den_df, "F value": statistic, "Pr(>F)": pvalue}

    def sequential(self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str]) -> Table:
        return self.partial(parent, pairs, labels, title, 1)

    def partial(
        self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str], kind: int
    ) -> Table:
        title = [f"Type {'I' * kind} Analysis of Variance Table with Satterthwaite's method"]
        if (
            kind == 3
            and self.record.solution.null_vectors is not None
            and any(len(own) > 1 for own in self.record.formula.terms)
        ):
            self.notes = (
                "Some coefficients are aliased, so a term is tested only on its estimable contrasts. "
                "With empty cells, use type=2.",
            )
        return super().sequential(parent, pairs, labels, title)

    def single_terms(
        self,
        parent: Parent,
        pairs: NestedPairs,
        labels: list[str],
        title: list[str],
        adding: bool,
        cost: Penalty,
    ) -> Table:
        self.adding = (
            adding  # each larger model has its own residual variance, so there are no sums of squares
        )
        return super().sequential(
            parent, pairs, labels, [f"{title[0]} using Satterthwaite's method:", *title[1:]]
        )
