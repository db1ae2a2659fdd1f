"""Stepwise selection by an information criterion, choosing what R's `step` chooses."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.engine.problem import Problem
from glmkit.engine.solve import maximise
from glmkit.errors import ConvergenceWarning, NotAvailableError, check_choice, listing, warn
from glmkit.fitting.estimate import fit
from glmkit.fitting.penalty import Penalty
from glmkit.fitting.recipe import Recipe, Search, Selection
from glmkit.fitting.record import Record
from glmkit.formula import terms
from glmkit.formula.layout import Layout, Variable, lay_out
from glmkit.formula.sections import joined, prefix_of
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.terms import Formula, Term
from glmkit.inference.comparison import scope as scopes
from glmkit.inference.comparison.nested import Parent, in_batches
from glmkit.inference.comparison.robust import tests_for
from glmkit.inference.comparison.subsets import best_subset, check_ranked
from glmkit.inference.comparison.tests import Tests, after_gap
from glmkit.report.numbers import format_number
from glmkit.report.progress import progress
from glmkit.report.table import Table
from glmkit.report.text import code_lines


@dataclass(frozen=True, eq=False)
class _Move:
    """One term dropped ("-") or added ("+"). `params` lies in `layout`, and is None if it is no good start."""

    sign: str
    term: Term
    deviance: float
    rank: int
    criterion: float
    layout: Layout
    params: Array | None

    @property
    def label(self) -> str:
        return f"{self.sign} {joined(prefix_of(self.layout.sections, self.term[0]), self.term)}"


@dataclass
class _Walk:
    tests: Tests
    direction: str
    upper: Formula
    lower: Formula | None
    variables: dict[str, Variable]
    cost: Penalty
    trace: bool

    def criterion(self, model: Parent) -> float:
        free, deviance = model.problem.free[None], np.array([model.deviance])
        return float(self.tests.criteria(model, free, deviance, model.rank, self.cost)[0])

    def hopeless(self, ranks: Array, best: float, group: slice, low: Array, high: Array) -> Array:
        """Which candidates cannot win, given bounds on their deviances."""
        bounds = self.tests.criterion(np.r_[low, high], np.tile(ranks[group], 2), self.cost).reshape(2, -1)
        return np.asarray(bounds[0] > np.nanmin(bounds[1], initial=best) + 1e-3)

    def moves(self, formula: Formula, parent: Parent, current: float) -> list[_Move]:
        """Every move that the scope allows. Without a trace, a clear loser is not fitted to the end."""
        direction = self.direction
        drops = [] if direction == "forward" else scopes.droppable(formula, self.lower)
        additions = [] if direction == "backward" else scopes.addable(formula, self.upper)
        moves: list[_Move] = []
        for batch in in_batches(parent, additions, self.variables):
            wide, masks = parent.widened(batch, self.variables) if batch else (parent, parent.stack([]))
            changes = [("-", formula.terms[i]) for i in drops] + [("+", term) for term in batch]
            masks = np.concatenate([wide.padded(parent.stack(parent.without([i]) for i in drops)), masks])
            best = min([current, *(move.criterion for move in moves if not np.isnan(move.criterion))])
            prunes = self.tests.bounds_criterion and not self.trace
            refits = wide.fit(masks, partial(self.hopeless, masks.sum(1), best) if prunes else None)
            deviances = np.where(refits.converged, refits.deviance, np.nan)
            criteria = self.tests.criteria(wide, masks, deviances, refits.rank, self.cost)
            for i, (sign, term) in enumerate(changes):
                params = refits.params[i] if refits.regular[i] else None
                moves.append(
                    _Move(sign, term, deviances[i], refits.rank[i], criteria[i], wide.layout, params)
                )
            drops = []
        return moves

    def after(self, formula: Formula, parent: Parent, move: _Move) -> tuple[Formula, Parent]:
        """The model after a move, coded afresh."""
        kept = [term for term in formula.terms if move.sign == "+" or term != move.term]
        formula = formula.with_terms(kept + [move.term] * (move.sign == "+"), self.upper.variables)
        formula = formula.with_terms(formula.terms, {})  # spells a new term in the model's order of variables
        layout, likelihood = lay_out(formula, self.variables), parent.problem.likelihood
        problem = Problem.of(parent.problem.source.with_layout(layout), likelihood)
        spans = dict(zip(move.layout.terms, move.layout.spans, strict=True))
        if move.params is None or problem.free.sum() != move.rank or not set(layout.terms) <= set(spans):
            return formula, Parent.solved(problem, maximise(problem))
        beta, extras = likelihood.split(move.params)
        columns = np.r_[(slice(0, int(layout.intercept)), *(spans[term] for term in layout.terms))]
        params = np.r_[beta[:, columns].ravel(), extras]
        return formula, Parent(problem, params, move.deviance, move.rank, warm=True)

    def show(self, heading: str, formula: Formula, current: float) -> None:
        value = f"{self.tests.criterion_name}={format_number(round(current, 2))}"
        print(f"{heading}:  {value}\n{code_lines(formula.text)}\n")

    def show_moves(self, parent: Parent, current: float, moves: list[_Move]) -> None:
        df = after_gap([abs(move.rank - parent.rank) for move in moves])
        deviance = np.array([parent.deviance, *(move.deviance for move in moves)])
        criterion = np.array([current, *(move.criterion for move in moves)])
        labels = [move.label + " (not converged)" * bool(np.isnan(move.deviance)) for move in moves]
        frame = pd.DataFrame(self.tests.candidates(df, deviance, criterion), ["<none>", *labels])
        frame = frame.sort_values("AIC", kind="stable", key=lambda aic: (aic - current).round(7))
        print(Table(frame, style="anova"), end="\n\n")


def _path_table(
    tests: Tests, cost: Penalty, path: list[tuple[str, float, int, float]], failed: list[str]
) -> Table:
    labels, deviance, rank, criterion = map(np.array, zip(*path, strict=True))
    change = np.abs(np.diff(deviance)) * (np.diff(rank) != 0)  # an aliased term leaves only rounding
    columns = {
        "Step": labels,
        "Df": after_gap(-np.diff(rank)),
        tests.path_names[0]: after_gap(change),
        "Resid. Df": tests.residual_df(rank),
        tests.path_names[1]: deviance,
        "AIC": criterion,
    }
    notes = [f"Not ranked, because their models {tests.unranked}: {listing(failed)}."] if failed else []
    notes += tests.criterion_notes(cost)
    return Table(pd.DataFrame(columns, range(1, len(path) + 1)), notes=notes)


@quietly
def _search(
    record: Record, search: Search, upper: Formula, lower: Formula | None, trace: bool = False
) -> tuple[Record, Table]:
    """The model that a search from `record` ends at, and the path to it."""
    check_ranked(record, "step()")
    upper = record.formula if search.direction == "backward" else upper
    record, variables = scopes.on_common_rows(record, upper, "step()")
    tests = tests_for(record)
    walk = _Walk(tests, search.direction, upper, lower, variables, record.penalty(search.k), trace)
    formula, parent = record.formula, Parent.of(record, "step()")
    path = [("", parent.deviance, parent.rank, walk.criterion(parent))]
    if path[0][3] == np.inf:
        raise NotAvailableError(
            f"The model has too many parameters for an AICc on {record.nobs:g} rows. Start step() from a smaller one."
        )
    failed: dict[str, None] = {}
    with progress("step"):
        while True:
            current = path[-1][3]
            if trace:
                walk.show("Step" if len(path) > 1 else "Start", formula, current)
            moves = walk.moves(formula, parent, current)
            failed |= {move.label: None for move in moves if np.isnan(move.criterion)}
            # As in R, a term that is wholly aliased goes first, and none such is added.
            if idle := [move for move in moves if move.rank == parent.rank and move.sign == "-"]:
                best = idle[-1]
            else:
                moves = [move for move in moves if move.rank != parent.rank]
                if trace and moves:
                    walk.show_moves(parent, current, moves)
                if not (better := [move for move in moves if move.criterion < current - 1e-9]):
                    break
                least = min(move.criterion for move in better)
                best = next(move for move in better if move.criterion <= least + 1e-9)
            following, child = walk.after(formula, parent, best)
            reached = walk.criterion(child)
            if not reached < current + 1e-7 or len(path) > 1000:  # coded afresh, the model may be no better
                break
            formula, parent = following, child
            path.append((best.label, parent.deviance, parent.rank, reached))
    if failed:
        warn(
            f"step() left out {listing(failed)}, whose models {tests.unranked}. Simplify the scope.",
            ConvergenceWarning,
        )
    recipe = replace(record.recipe.with_request(formula=formula), start=None)
    final = replace(record, recipe=recipe) if len(path) == 1 else fit(recipe, record.trained("step()").data)
    return final, _path_table(tests, walk.cost, path, list(failed))


def _including(formula: Formula, other: Formula) -> Formula:
    missing = [term for term in other.terms if formula.find(term) is None]
    return formula.with_terms([*formula.terms, *missing], other.variables) if missing else formula


def _scopes(formula: Formula, search: Search) -> tuple[Formula, Formula | None]:
    """The upper and the lower scope of a search from this formula."""
    upper = formula if search.scope is None else _including(scopes.read_scope(formula, search.scope), formula)
    return upper, None if search.lower is None else formula.substituted(search.lower)


def step(
    record: Record,
    scope: Any = None,
    lower: Any = None,
    direction: str = "both",
    k: float | str = 2,
    trace: bool = False,
) -> Record:
    """Search between a lower and an upper scope. The upper one always takes in the model's own terms."""
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("trace", trace, (False, True))
    formula = record.formula
    search = Search(scopes.scope_text(scope), scopes.scope_text(lower), direction, k, record.recipe.model)
    upper, floor = _scopes(formula, search)
    if scope is not None and not upper.terms:
        warn(
            f"The scope {scope!r} has no terms: in a scope, '.' is the model's own. To search all columns, "
            "pass the full fit, such as step(gk.glm('y ~ .', ...))."
        )
    if floor is not None:
        scopes.find_terms(formula, floor)
    return remembering(record, search, upper, *_search(record, search, upper, floor, trace))


def remembering(start: Record, search: Search, upper: Formula, chosen: Record, steps: Table) -> Record:
    """The chosen fit, with the search added to its recipe."""
    selection = (start.recipe.selection or Selection(start.formula, (), start.formula)).then(search, upper)
    return replace(chosen, recipe=replace(chosen.recipe, selection=replace(selection, path=steps)))


def select_again(recipe: Recipe, data: Snapshot) -> Record:
    """Fit a recipe with the terms that its searches and updates choose on these data."""
    selection, record = recipe.selection, None
    if selection is None:
        return fit(recipe, data)
    formula, complete = selection.start.without(selection.left_out), tuple[Node, ...]()
    for stage in selection.stages:
        if isinstance(stage, str):
            formula, complete, record = terms.update(formula, stage).without(selection.left_out), (), None
            continue
        upper, lower = (each and each.without(selection.left_out) for each in _scopes(formula, stage))
        assert upper is not None
        if record is None or record.recipe.model.kind != stage.model.kind or lower:
            # An earlier search may have dropped here what this one has to keep.
            formula = _including(formula, lower) if lower else formula
            record = fit(
                replace(recipe.with_request(formula=formula, complete=complete), model=stage.model), data
            )
        record = (
            best_subset(record, stage, lower)
            if stage.direction == "all"
            else _search(record, stage, upper, lower)[0]
        )
        formula, complete = record.formula, record.recipe.request.complete
    same = record and (record.model.key, record.model.kind) == (recipe.model.key, recipe.model.kind)
    if record and same and formula.response is recipe.formula.response:
        return record
    formula = replace(formula, response=recipe.formula.response)
    return fit(recipe.with_request(formula=formula, complete=complete), data)
