"""`drop1` and `add1`: each term in turn against the fit."""

from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import FormulaError, warn_if_unused
from glmkit.fitting.record import Record
from glmkit.inference.comparison import scope as scopes
from glmkit.inference.comparison.nested import NestedPairs, Parent, in_batches
from glmkit.inference.comparison.robust import tests_for
from glmkit.report.progress import progress
from glmkit.report.table import Table
from glmkit.report.text import code_lines


def _table(
    record: Record,
    groups: list[tuple[Parent, Array, Array]],
    labels: list[str],
    adding: bool,
    test: str | None,
    k: float | str,
) -> Table:
    """`groups` are parents with the smaller and the larger models to fit within each."""
    tests = tests_for(record, test)
    title = [f"Single term {'additions' if adding else 'deletions'}", "", "Model:"]
    title.append(code_lines(record.formula.text))
    cost = tests.record.penalty(k)
    with progress("add1" if adding else "drop1"):
        pairs = NestedPairs.joined(tests.compare_candidates(*group) for group in groups)
    table = tests.single_terms(groups[0][0], pairs, labels, title, adding, cost)
    warn_if_unused("on a table without an AIC", k=k != 2 and "AIC" not in table.to_frame())
    return table


@quietly
def drop1(record: Record, scope: Any = None, test: str | None = None, k: float | str = 2) -> Table:
    """Drop each term of the scope, or each that no other contains, by slicing its columns away."""
    parent, formula = Parent.of(record, "drop1()"), record.formula
    named = None if scope is None else scopes.read_scope(formula, scope)
    if named is not None and named.groups and not named.terms:
        raise FormulaError(
            f"drop1() tests fixed terms. Test {named.groups[0].text} with update() and gk.anova."
        )
    dropped = scopes.droppable(formula) if named is None else scopes.find_terms(formula, named)
    smaller = parent.stack(parent.without([term]) for term in dropped)
    group = parent, smaller, np.tile(parent.problem.free, (len(dropped), 1))
    return _table(record, [group], [formula.labels[term] for term in dropped], False, test, k)


@quietly
def add1(record: Record, scope: Any, test: str | None = None, k: float | str = 2) -> Table:
    """Add each term of the scope whose margins are in the model."""
    upper = scopes.read_scope(record.require("standard errors", "add1()").formula, scope)
    if not (additions := scopes.addable(record.formula, upper)):
        raise FormulaError(
            f"The scope {scope!r} has no term that the model lacks. Widen it, as in '~ . + x' or '~ .^2'."
        )
    record, variables = scopes.on_common_rows(record, upper, "add1()")
    parent, groups = Parent.of(record, "add1()"), []
    for batch in in_batches(parent, additions, variables):
        wide, larger = parent.widened(batch, variables)
        groups.append((wide, np.tile(wide.problem.free, (len(batch), 1)), larger))
    return _table(record, groups, list(map(upper.label, additions)), True, test, k)
