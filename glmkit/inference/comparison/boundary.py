"""Tests a model against the one that it becomes when a parameter reaches the end of its range."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from glmkit.errors import GlmkitError, NotAvailableError
from glmkit.fitting.record import Record
from glmkit.formula.sections import ARGUMENTS
from glmkit.inference.comparison.hypotheses import mixture_pvalue
from glmkit.inference.comparison.joined import Joined
from glmkit.inference.comparison.tests import after_gap
from glmkit.report.table import Table
from glmkit.report.text import code_lines


def at_boundary(first: Record, second: Record) -> bool:
    """Whether one model is the other's limit."""
    kinds = [(own.model.kind_without_groups, own.model.limit_kind) for own in (first, second)]
    return kinds[0][0] == kinds[1][1] or kinds[0][1] == kinds[1][0]


def _pvalue(first: Record, second: Record, statistic: float) -> float:
    if not (df := abs(second.parameter_count - first.parameter_count)):
        return np.nan
    if at_boundary(first, second):
        return mixture_pvalue(statistic, df)
    return float(scipy.special.chdtrc(df, max(statistic, 0)))


def check_nested(first: Record, second: Record, subject: str) -> None:
    smaller, larger = (
        (first, second) if first.model.kind_without_groups == second.model.limit_kind else (second, first)
    )
    if any(term.prefix == ARGUMENTS["precision"].prefix for term in larger.layout.terms):
        raise GlmkitError(
            f"{subject} at that limit the terms of the precision have no effect, so no chi-squared test applies. "
            "Put the fit without precision= between them."
        )
    if not Joined(smaller, larger).nested:
        raise GlmkitError(
            f"{subject} {smaller.formula.text} is not nested in {larger.formula.text}. "
            "Compare their AICs with gk.compare."
        )


def boundary_table(records: Sequence[Record], test: str | None) -> Table:
    """Each fit against the one before it, by their log-likelihoods."""
    if test not in (None, "Chisq", "LRT") or any(own.recipe.robust for own in records) or records[0].members:
        raise NotAvailableError(
            "A parameter at the end of its range has only a likelihood-ratio test. Leave out test=, "
            "and compare fits without a sandwich or imputations."
        )
    logliks = np.array([own.llf if own.solution.converged else np.nan for own in records])
    df = np.diff(counts := [own.parameter_count for own in records])
    statistics = np.maximum(2 * np.diff(logliks) * np.sign(df), 0)
    columns = {"npar": counts, "AIC": [own.information_criterion(2) for own in records], "logLik": logliks}
    columns |= {"Df": after_gap(df), "LRT": after_gap(np.where(statistics < 1e-6, 0, statistics))}
    columns["Pr(>Chi)"] = after_gap(list(map(_pvalue, records, records[1:], statistics)))
    labels = [str(number + 1) for number in range(len(records))]
    models = (
        f"Model {label}: {code_lines(f'{own.formula.text}, {own.model.kind}')}"
        for label, own in zip(labels, records, strict=True)
    )
    notes = [
        "Where one family is the limit of the other, the p-value is the mean of those on Df and on Df - 1."
    ]
    return Table(
        pd.DataFrame(columns, labels),
        title=["Likelihood-ratio tests", "", *models],
        notes=notes,
        style="anova",
    )
