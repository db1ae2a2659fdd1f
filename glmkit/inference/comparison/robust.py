"""The tables of tests under a fit's own covariance: Wald's tests, or Rao and Scott's on a robust fit."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Array, lower_root
from glmkit.errors import NotAvailableError, check_choice, listing
from glmkit.fitting.estimate import refit
from glmkit.fitting.penalty import Penalty
from glmkit.fitting.record import Record
from glmkit.formula.layout import Layout
from glmkit.inference.comparison.hypotheses import Result, no_effect, rao_scott, wald
from glmkit.inference.comparison.joined import Joined
from glmkit.inference.comparison.nested import NestedPairs, Parent
from glmkit.inference.comparison.tests import TESTS, Columns, Tests, after_gap
from glmkit.report.table import Table


def tests_for(record: Record, test: str | None = None) -> Tests:
    """The model's own way of testing, unless the covariance or the test asks for more."""
    check_choice("test", test, TESTS)
    if record.members:
        return CovarianceTests(Tests(record), test)
    own = record.model.tests or Tests
    if other := own.instead(record, test):
        return other
    return CovarianceTests(own(record), test) if record.recipe.robust or test == "Wald" else own(record, test)


@dataclass(frozen=True)
class TestedPairs(NestedPairs):
    """`score` holds each pair's `Result`, and `criteria` what `CovarianceTests.parts` gives for its models."""

    criteria: Array


def _deviance(record: Record) -> float:
    solution = record.model.nested(record)[1]
    return solution.deviance if solution.converged else math.nan


def _count(record: Record) -> int:
    return record.model.nested(record)[1].rank


def _unreplicated(record: Record) -> int:
    directions = record.covariance.unreplicated
    return 0 if directions is None else directions.shape[1]


class CovarianceTests(Tests):
    """Every model needs its own covariance here, so each is a whole fit. `plain` names the columns."""

    def __init__(self, plain: Tests, test: str | None) -> None:
        self.plain, self.record = plain, plain.record
        record, lacks = self.record, self.record.lacks
        self.has_deviance, self.path_names = "a likelihood" not in lacks, plain.path_names
        self.has_criterion = "an AIC" not in lacks
        if test == "Rao":
            raise NotAvailableError("test='Rao' rests on the likelihood's own variance. Use 'Wald'.")
        if test == "LRT":
            record.require("a likelihood", "test='LRT'")
        self.test = "LRT" if test in ("LRT", "Chisq") and self.has_deviance else test or "Wald"
        if self.test == "LRT":
            self.notes = (
                "Rao and Scott's likelihood-ratio tests: LRT is divided by the mean design effect.",
            )
        elif self.test != "none":
            self.title = self.partial_title = "Analysis of Wald Statistics"
            joint = record.covariance.joint_name
            self.notes = ("Wald tests" + f"; {joint} for several coefficients" * bool(joint) + ".",)
        self.criterion_name = "design-based AIC" if record.recipe.robust else "AIC"
        self.unranked = "did not converge, or have an estimate that rests on one row or cluster"
        self.bounds_criterion = False
        self._latest: dict[Any, Record] = {}
        self._known: dict[Any, Array] = {}

    def _terms(self, parent: Parent, free: Array) -> tuple[Layout, Array]:
        """The layout of the model with these free parameters, and which of the parent's columns it has."""
        layout, used = parent.layout, parent.problem.likelihood.columns(free)
        terms, columns = [], used & (np.arange(len(used)) < layout.intercept)
        intercept = bool(columns.any())
        for term, span in zip(layout.terms, layout.spans, strict=True):
            if used[span].any():
                terms.append(term)
                columns[span] = True
        return replace(layout, terms=tuple(terms), intercept=intercept), columns

    def _fitted(self, layout: Layout) -> Record:
        """The fit of some terms. Only the last two are kept, since each holds blocks of rows."""
        record, key = self.record, (layout.terms, layout.intercept)
        if key == (record.layout.terms, record.layout.intercept):
            return record
        if key not in self._latest:
            self._latest = dict(list(self._latest.items())[-1:]) | {key: refit(record, layout)}
        return self._latest[key]

    def parts(self, parent: Parent, free: Array, with_criterion: bool = True) -> Array:
        """A model's deviance, and its criterion as a misfit and a count of parameters."""
        layout = self._terms(parent, free)[0]
        if (key := (layout.terms, layout.intercept, with_criterion)) not in self._known:
            record = self._fitted(layout)
            deviance, criterion = _deviance(record), (math.nan, math.nan)
            if with_criterion and not record.recipe.robust:
                criterion = record.criterion_parts()
            # The design effect of an unreplicated estimate is unknown, so only models that share them compare.
            elif with_criterion and _unreplicated(record) == _unreplicated(self.record):
                criterion = record.design_criterion
            self._known[key] = np.array([deviance, *criterion]) + 0 * deviance
        return self._known[key]

    def criteria(self, parent: Parent, free: Array, deviance: Any, rank: Any, cost: Penalty) -> Array:
        parts = np.array([self.parts(parent, own) for own in free]).reshape(-1, 3)
        return np.asarray(parts[:, 1] + cost(parts[:, 2]))

    def criterion_notes(self, cost: Penalty) -> list[str]:
        if not self.record.recipe.robust:
            return super().criterion_notes(cost)
        name = "AICc" if cost.corrected else "AIC" + f", with k = {cost.k:.4g}" * (cost.k != 2)
        notes = [f"AIC is Lumley and Scott's design-based {name}."]
        partial = (
            "It leaves out the estimates that rest on one row or cluster, so it compares only these models."
        )
        return notes + [partial] * bool(_unreplicated(self.record))

    def residual_df(self, rank: Any) -> Any:
        return self.plain.residual_df(rank)

    def candidates(self, df: Array, deviance: Array, criterion: Array) -> Columns:
        return self.plain.candidates(df, deviance, criterion)

    def _constraints(self, record: Record, dropped: Array) -> Array:
        return no_effect(record, record.likelihood.coefficients(dropped))

    def _tested(self, parent: Parent, smaller: Array, larger: Array) -> Result:
        layout, columns = self._terms(parent, larger | smaller)  # an aliased column may have come free
        change = self.parts(parent, smaller, False)[0] if self.test == "LRT" else math.nan
        record = self._fitted(layout)
        constraints = self._constraints(record, ~parent.problem.likelihood.columns(smaller)[columns])
        if self.test == "LRT":
            return rao_scott(record, constraints, change - _deviance(record))
        return wald(record, constraints, constraints @ record.solution.params)

    def _within_fit(self, parent: Parent, smaller: Array, larger: Array) -> Result:
        """As in car: what the fit says against the smaller model, beyond what it says against the larger."""
        record, likelihood = self.record, parent.problem.likelihood
        whole, shared = (self._constraints(record, ~likelihood.columns(own)) for own in (smaller, larger))
        if len(shared) and (count := len(whole) - len(shared)):
            if obstacle := wald(record, whole, np.zeros(len(whole))).obstacle:
                return Result(count, obstacle=obstacle)
            whole = np.linalg.solve(lower_root(whole @ record.covariance.root), whole)
            overlap = (shared @ record.covariance.root) @ (whole @ record.covariance.root).T
            whole = np.linalg.qr(overlap.T, mode="complete")[0][:, len(shared) :].T @ whole
        elif len(shared):
            return Result(0)
        return wald(record, whole, whole @ record.solution.params)

    def _pairs(self, results: Sequence[Result], criteria: Array | None = None) -> TestedPairs:
        held = np.empty(len(results), dtype=object)
        for place, result in enumerate(results):
            held[place] = result
        criteria = np.full((3, 2, len(results)), np.nan) if criteria is None else criteria
        return TestedPairs(criteria[0], np.outer([0, 1], [own.df for own in results]), held, criteria[1:])

    def compare(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        return self._pairs([self._tested(parent, *pair) for pair in zip(smaller, larger, strict=True)])

    def compare_within(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        test = self._tested if self.test == "LRT" else self._within_fit
        return self._pairs([test(parent, *pair) for pair in zip(smaller, larger, strict=True)])

    def compare_candidates(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        if not self.has_criterion:
            return self.compare(parent, smaller, larger)
        results, parts = [], np.empty((3, 2, len(smaller)))
        for place, pair in enumerate(zip(smaller, larger, strict=True)):
            parts[..., place] = np.transpose([self.parts(parent, own) for own in pair])
            results.append(self._tested(parent, *pair))
        return self._pairs(results, parts)

    def columns(self, results: Sequence[Result]) -> Columns:
        df, statistic, den_df, pvalue, effect = np.array([own[:5] for own in results], float).reshape(-1, 5).T
        finite = math.isfinite(self.record.covariance.df) or bool(self.record.members)
        if self.test == "none":
            return {"Df": df}
        columns = {"Df": df} | ({"Den Df": den_df.round(12)} if finite else {})
        if self.test == "LRT":
            return columns | {"Deff": effect, "LRT": statistic, "Pr(>F)" if finite else "Pr(>Chi)": pvalue}
        return columns | (
            {"F": statistic, "Pr(>F)": pvalue} if finite else {"Chisq": statistic, "Pr(>Chisq)": pvalue}
        )

    def _table(
        self,
        columns: Columns,
        rows: list[str],
        title: list[str],
        named: Iterable[tuple[str, Result]],
        *notes: str,
    ) -> Table:
        obstacles: dict[str, list[str]] = {}
        for label, result in named:
            obstacles.setdefault(result.obstacle, []).append(label)
        reasons = [f"No test for {listing(own)}: {reason}." for reason, own in obstacles.items() if reason]
        if self.record.solution.on_boundary:
            reasons.append("The maximum lies on the boundary, so these tests are unreliable.")
        return self.table(columns, rows, title, remarks=[*notes, *reasons])

    def sequential(self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str]) -> Table:
        return self._table(
            self.columns(list(pairs.score)), labels, title, zip(labels, pairs.score, strict=True)
        )

    def partial(
        self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str], kind: int
    ) -> Table:
        smaller, larger = parent.without([], intercept=True), parent.without([])
        if kind == 3 and self.test != "LRT" and (smaller != larger).any():  # as car shows it
            first = self._pairs([self._within_fit(parent, smaller, larger)])
            pairs, labels = NestedPairs.joined([first, pairs]), ["(Intercept)", *labels]
        return self.sequential(parent, pairs, labels, title)

    def single_terms(
        self,
        parent: Parent,
        pairs: NestedPairs,
        labels: list[str],
        title: list[str],
        adding: bool,
        cost: Penalty,
    ) -> Table:
        assert isinstance(pairs, TestedPairs)
        if not self.has_criterion:
            return self.sequential(parent, pairs, labels, title)
        own, side = self.parts(parent, parent.problem.free), int(adding)
        misfits, counts = np.column_stack([own[1:], pairs.criteria[:, side]])
        criterion = misfits + cost(counts)
        columns = self.candidates(after_gap(pairs.df), np.r_[own[0], pairs.deviance[side]], criterion)
        notes = self.criterion_notes(cost)
        if np.isnan(criterion).all():
            del columns["AIC"]
        columns |= {name: after_gap(column) for name, column in self.columns(list(pairs.score)).items()}
        return self._table(columns, ["<none>", *labels], title, zip(labels, pairs.score, strict=True), *notes)

    def _joined(self, pair: Joined) -> Result:
        larger, (rows, target) = pair.larger, pair.constraints()
        constraints = larger.likelihood.directions(rows.T).T
        if larger.layout.sections and len(constraints) != _count(larger) - _count(pair.smaller):
            raise NotAvailableError(
                "The smaller fit is not the larger with some coefficients at 0, so this test does not apply. "
                "Use drop1() or wald_test() on the larger, or test_proportional_odds() on the smaller."
            )
        if self.test == "LRT":
            return rao_scott(larger, constraints, _deviance(pair.smaller) - _deviance(larger))
        return wald(
            larger, constraints, constraints @ larger.solution.params - np.resize(target, len(constraints))
        )

    def between(
        self, records: Sequence[Record], pairs: Iterable[Joined], labels: list[str], title: list[str]
    ) -> Table:
        if len({own.model.group_parameters for own in records}) > 1:
            raise NotAvailableError(
                "Wald's and Rao and Scott's tests compare fits with the same groups, and these differ in them. "
                "Compare fits without a sandwich, and leave out test=."
            )
        results = [self._joined(pair) for pair in pairs]
        columns = {name: after_gap(column) for name, column in self.columns(results).items()}
        first = next(iter(columns))
        columns[first] *= np.sign(after_gap(np.diff([record.solution.rank for record in records])))
        named = zip((f"model {label}" for label in labels[1:]), results, strict=True)
        return self._table(
            {"Res.Df": np.array([own.df_resid for own in records])} | columns, labels, title, named
        )
