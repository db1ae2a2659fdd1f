"""`drop1` and `add1`: each term in turn against the fit."""

from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import FormulaError
from glmkit.fitting.record import Record
from glmkit.inference import scope as scopes
from glmkit.inference import tables
from glmkit.inference.anova import Contrasted, contrast, stacked
from glmkit.inference.nested import Parent, in_batches, penalised_test
from glmkit.report.progress import progress
from glmkit.report.table import Table


def candidate_columns(record: Record, df: Array, deviance: Array, criterion: Array) -> dict[str, Array]:
    """The columns that the tables and the trace of a search share. The first row is the current model."""
    if record.recipe.model != "lm":
        return {"Df": df, tables.deviance_name(record): deviance, "AIC": criterion}
    return {"Df": df, "Sum of Sq": np.abs(deviance - deviance[0]) + 0 * df, "RSS": deviance, "AIC": criterion}


def _tests(record: Record, pairs: Contrasted, test: str) -> dict[str, Array]:
    df = pairs.df
    if test == "F":
        # As in R, the scale is the larger model's deviance rather than its Pearson statistic.
        scale_df = tables.residual_df(record, pairs.rank[1])
        statistic, p = tables.f_test(pairs.change, df, pairs.deviance[1] / scale_df, scale_df)
        return {"F value": statistic, "Pr(>F)": p}
    fixed, statistic = (
        record.family.fixed_dispersion,
        (pairs.score if test == "Rao" else pairs.change) / record.dispersion,
    )
    if test == "Rao":
        name = "Rao score" if fixed else "scaled Rao sc."
    else:
        name = "LRT" if fixed else "scaled dev."
        if record.family.name == "gaussian":  # the exact likelihood ratio is to hand
            statistic = record.nobs * np.log1p(pairs.change / pairs.deviance[1])
    shown = {} if record.recipe.model == "lm" else {name: statistic}
    return shown | {"Pr(>Chi)": tables.chi_squared(statistic, df)}


def _table(
    record: Record,
    groups: list[tuple[Parent, Array, Array]],
    labels: list[str],
    adding: bool,
    test: str | None,
    k: float | str,
) -> Table:
    """`groups` are parents with the smaller and the larger models to fit within each."""
    chosen, cost = tables.choose_test(record, test), tables.penalty(record, k)
    title = [f"Single term {'additions' if adding else 'deletions'}", "", "Model:"]
    title.append(tables.code_lines(record.formula.text))
    if record.recipe.method == "firth":
        tests = [
            penalised_test(p.problem, *pair) for p, *masks in groups for pair in zip(*masks, strict=True)
        ]
        return tables.penalised_table(record, tests, labels, title, chosen)
    with progress("add1" if adding else "drop1"):
        parts = [vars(contrast(*group, chosen == "Rao")).values() for group in groups]
    pairs, parent = (
        Contrasted(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))),
        groups[0][0],
    )
    deviance, rank = (
        np.r_[parent.deviance, pairs.deviance[int(adding)]],
        np.r_[parent.rank, pairs.rank[int(adding)]],
    )
    criterion = tables.criterion(record, deviance, rank, cost)
    columns = candidate_columns(record, tables.after_gap(pairs.df), deviance, criterion)
    if np.isnan(criterion[0]):
        del columns["AIC"]
    if chosen != "none":
        columns |= {name: tables.after_gap(column) for name, column in _tests(record, pairs, chosen).items()}
    return tables.test_table(record, columns, ["<none>", *labels], title, pairs.failed(labels))


@quietly
def drop1(record: Record, scope: Any = None, test: str | None = None, k: float | str = 2) -> Table:
    """Drop each term of the scope, or each that no other contains, by slicing its columns away."""
    parent, formula = Parent.of(record, "drop1()"), record.formula
    dropped = (
        scopes.droppable(formula)
        if scope is None
        else scopes.find_terms(formula, scopes.read_scope(formula, scope))
    )
    smaller = stacked(parent, [parent.without([term]) for term in dropped])
    group = parent, smaller, np.tile(parent.problem.free, (len(dropped), 1))
    return _table(record, [group], [formula.labels[term] for term in dropped], False, test, k)


@quietly
def add1(record: Record, scope: Any, test: str | None = None, k: float | str = 2) -> Table:
    """Add each term of the scope whose margins are in the model."""
    upper = scopes.read_scope(record.formula, scope)
    if not (additions := scopes.addable(record.formula, upper)):
        raise FormulaError(
            f"The scope {scope!r} has no term that the model lacks. Widen it, as in '~ . + x' or '~ .^2'."
        )
    record, variables = scopes.on_common_rows(record, upper, "add1()")
    parent, groups = Parent.of(record, "add1()"), []
    for batch in in_batches(parent, additions, variables):
        wide, larger = parent.widened(batch, variables)
        groups.append((wide, np.tile(wide.problem.free, (len(batch), 1)), larger))
    return _table(record, groups, [":".join(term) for term in additions], True, test, k)
