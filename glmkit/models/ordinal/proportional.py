"""Tests whether each term moves all thresholds alike."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit.arrays import quietly
from glmkit.errors import DataError, NotAvailableError, listing, silenced
from glmkit.fitting import estimate
from glmkit.fitting.recipe import revise
from glmkit.fitting.record import Record
from glmkit.inference.comparison.hypotheses import Result, rao_scott
from glmkit.inference.comparison.tests import chi_squared
from glmkit.inference.diagnostics.checks import Check, Checks
from glmkit.inference.diagnostics.findings import LEVEL, Finding, p_text
from glmkit.report.progress import progress
from glmkit.report.table import Table
from glmkit.report.text import code_lines


def _tested(record: Record, label: str) -> Result:
    """The fit against one in which the term is nominal too."""
    nominal = f"~ . + {label}" if record.layout.sections else f"~ {label}"
    data = record.trained("test_proportional_odds()").data
    try:
        with silenced():
            larger = estimate.fit(
                *revise(replace(record.recipe, start=None), data, record.formula, {"nominal": nominal})
            )
    except DataError:
        return Result(0, obstacle="the thresholds then cross, as they do where a group lacks a middle class")
    df, change = larger.solution.rank - record.solution.rank, max(record.deviance - larger.deviance, 0)
    if not (larger.solution.converged and record.solution.converged):
        return Result(df, obstacle="that model did not converge")
    if not record.recipe.robust:
        return Result(df, change, math.inf, float(chi_squared(np.array(change), np.array(df))))
    old, layout = {term.names for term in record.layout.terms}, larger.layout
    columns = np.zeros(layout.width, dtype=bool)
    for term, span in zip(layout.terms, layout.spans, strict=True):
        columns[span] = term.names not in old
    columns &= larger.likelihood.columns(larger.solution.estimated)
    steps = np.diff(np.eye(larger.likelihood.predictors)[1:], axis=0)
    return rao_scott(larger, np.kron(steps, np.eye(layout.width)[columns]), change)


def _results(record: Record) -> dict[str, Result]:
    nominal = {term.label.removeprefix(term.prefix) for term in record.layout.terms if term.prefix}
    labels = [term.label for term in record.layout.terms if not term.prefix and term.label not in nominal]
    with progress("test_proportional_odds"):
        return {label: _tested(record, label) for label in labels}


@quietly
def proportional_odds_table(record: Record) -> Table:
    if len(record.response.labels) < 3:
        raise NotAvailableError(
            "With two classes there is one threshold, so the odds are always proportional."
        )
    if not (results := _results(record)):
        raise NotAvailableError(f"{record.formula.text} has no term whose odds are taken to be proportional.")
    numbers = [(own.df or math.nan, own.statistic, own.pvalue) for own in results.values()]
    finite = record.recipe.robust and math.isfinite(record.covariance.df)
    notes = [f"No test for {label}: {own.obstacle}." for label, own in results.items() if own.obstacle]
    notes += ["Rao and Scott's tests: LRT is divided by the mean design effect."] * record.recipe.robust
    frame = pd.DataFrame(numbers, list(results), ["Df", "LRT", "Pr(>F)" if finite else "Pr(>Chi)"])
    title = ["Tests of proportional odds", "", "Model:", code_lines(record.formula.text)]
    return Table(frame, title=title, notes=notes, style="anova")


class OrdinalChecks(Checks):
    def proportional_odds(self) -> Finding | None:
        results = _results(self.record)
        found = {label: own for label, own in results.items() if own.pvalue < 2.5 * LEVEL / len(results)}
        if not found:
            return None
        names = sorted(found, key=lambda label: found[label].pvalue)
        tests = (
            f"{name} (LRT = {found[name].statistic:.1f} on {found[name].df} df, {p_text(found[name].pvalue)})"
            for name in names
        )
        return Finding(
            "proportional odds",
            tuple(names),
            f"The effect is not the same at every threshold for {listing(tests, 5)}.",
            f"Let it differ with nominal='~ {names[0]}', or use gk.multinomial.",
        )

    def of_distribution(self) -> Iterator[Check]:
        if len(self.record.response.labels) > 2:
            yield "proportional odds", self.proportional_odds, self.no_residuals
