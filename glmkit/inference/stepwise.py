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
from glmkit.fitting.recipe import Selection
from glmkit.fitting.record import Record
from glmkit.formula.layout import Layout, Variable, lay_out
from glmkit.formula.terms import Formula, Term
from glmkit.inference import scope as scopes
from glmkit.inference import tables
from glmkit.inference.anova import stacked
from glmkit.inference.nested import Parent, in_batches
from glmkit.inference.single_terms import candidate_columns
from glmkit.report.numbers import format_number
from glmkit.report.progress import progress
from glmkit.report.table import Table


@dataclass(frozen=True, eq=False)
class _Move:
    """One term dropped ("-") or added ("+"). `theta` lies in `layout`, and is None if it is no good start."""

    sign: str
    term: Term
    deviance: float
    rank: int
    criterion: float
    layout: Layout
    theta: Array | None

    @property
    def label(self) -> str:
        return f"{self.sign} {':'.join(self.term)}"


@dataclass
class _Search:
    record: Record
    selection: Selection
    variables: dict[str, Variable]
    cost: float
    trace: bool

    def criterion(self, deviance: Any, rank: Any) -> Any:
        return tables.criterion(self.record, deviance, rank, self.cost)

    def hopeless(self, ranks: Array, best: float, group: slice, low: Array, high: Array) -> Array:
        """Which candidates cannot win, given bounds on their deviances."""
        bounds = self.criterion(np.concatenate([low, high]), np.tile(ranks[group], 2)).reshape(2, -1)
        return np.asarray(bounds[0] > np.nanmin(bounds[1], initial=best) + 1e-3)

    def moves(self, formula: Formula, parent: Parent, current: float) -> list[_Move]:
        """Every move that the scope allows. Without a trace, a clear loser is not fitted to the end."""
        direction = self.selection.direction
        drops = [] if direction == "forward" else scopes.droppable(formula, self.selection.lower)
        additions = [] if direction == "backward" else scopes.addable(formula, self.selection.upper)
        moves: list[_Move] = []
        for batch in in_batches(parent, additions, self.variables):
            wide, masks = parent.widened(batch, self.variables) if batch else (parent, stacked(parent, []))
            changes = [("-", formula.terms[i]) for i in drops] + [("+", term) for term in batch]
            masks = np.concatenate(
                [wide.padded(stacked(parent, [parent.without([i]) for i in drops])), masks]
            )
            best = min([current, *(move.criterion for move in moves if not np.isnan(move.criterion))])
            refits = wide.fit(masks, None if self.trace else partial(self.hopeless, masks.sum(1), best))
            deviances = np.where(refits.converged, refits.deviance, np.nan)
            criteria = self.criterion(deviances, refits.rank)
            for i, (sign, term) in enumerate(changes):
                theta = refits.theta[i] if refits.regular[i] else None
                moves.append(_Move(sign, term, deviances[i], refits.rank[i], criteria[i], wide.layout, theta))
            drops = []
        return moves

    def after(self, formula: Formula, parent: Parent, move: _Move) -> tuple[Formula, Parent]:
        """The model after a move, coded afresh."""
        kept = [term for term in formula.terms if move.sign == "+" or term != move.term]
        formula = formula.with_terms(kept + [move.term] * (move.sign == "+"), self.selection.upper.variables)
        formula = formula.with_terms(formula.terms, {})  # spells a new term in the model's order of variables
        layout, likelihood = lay_out(formula, self.variables), parent.problem.likelihood
        problem = Problem.of(parent.problem.source.with_layout(layout), likelihood)
        spans = dict(zip(move.layout.terms, move.layout.spans, strict=True))
        if (
            move.theta is None
            or problem.free.sum() != move.rank
            or not all(term in spans for term in layout.terms)
        ):
            return formula, Parent.solved(problem, maximise(problem))
        beta, extras = likelihood.split(move.theta)
        columns = np.r_[(slice(0, int(layout.intercept)), *(spans[term] for term in layout.terms))]
        return formula, Parent(
            problem, np.r_[beta[:, columns].ravel(), extras], move.deviance, move.rank, True
        )

    def show(self, heading: str, formula: Formula, current: float) -> None:
        print(f"{heading}:  AIC={format_number(round(current, 2))}\n{tables.code_lines(formula.text)}\n")

    def show_moves(self, parent: Parent, current: float, moves: list[_Move]) -> None:
        df = tables.after_gap([abs(move.rank - parent.rank) for move in moves])
        deviance, criterion = np.array(
            [(parent.deviance, current), *((m.deviance, m.criterion) for m in moves)]
        ).T
        labels = [
            "<none>",
            *(move.label + " (not converged)" * bool(np.isnan(move.deviance)) for move in moves),
        ]
        frame = pd.DataFrame(candidate_columns(self.record, df, deviance, criterion), labels)
        print(
            Table(
                frame.sort_values("AIC", kind="stable", key=lambda aic: (aic - current).round(7)),
                style="anova",
            ),
            end="\n\n",
        )


def _path_table(record: Record, path: list[tuple[str, float, int, float]], failed: list[str]) -> Table:
    labels, deviance, rank, criterion = map(np.array, zip(*path, strict=True))
    change = np.abs(np.diff(deviance)) * (np.diff(rank) != 0)  # an aliased term leaves only rounding
    columns = {
        "Step": labels,
        "Df": tables.after_gap(-np.diff(rank)),
        "LRT" if record.recipe.estimates_theta else "Deviance": tables.after_gap(change),
        "Resid. Df": tables.residual_df(record, rank),
        tables.deviance_name(record, "Resid. Dev"): deviance,
        "AIC": criterion,
    }
    notes = [f"Not ranked, because their models did not converge: {listing(failed)}."] if failed else []
    return Table(pd.DataFrame(columns, range(1, len(path) + 1)), notes=notes)


@quietly
def search(
    record: Record, selection: Selection, trace: bool = False, quiet: bool = False
) -> tuple[Record, Table]:
    """The model that a search from `record` ends at, and the path to it. `quiet` holds back its warnings."""
    cost = tables.penalty(record, selection.k)
    if record.recipe.method == "firth":
        raise NotAvailableError(
            "step() needs an AIC, and Firth's penalised likelihoods do not compare. Use drop1()."
        )
    if np.isnan(record.llf):
        raise NotAvailableError(
            f"step() needs an AIC, and the {record.family.name} family has none. Use drop1() and add1()."
        )
    if not (record.df_resid or record.family.fixed_dispersion):
        raise NotAvailableError(
            f"The model fits all {record.nobs} rows exactly, so its AIC is -Inf. Start step() from a smaller one."
        )
    if record.exact and not quiet:
        warn(f"{tables.EXACT} Rounding decides what step() chooses. Is the response among the predictors?")
    size, upper = record.tally.size, record.formula if selection.direction == "backward" else selection.upper
    record, variables = scopes.on_common_rows(record, upper, "step()", quiet)
    cost = cost if record.tally.size == size else tables.penalty(record, selection.k)
    walk, formula, parent = (
        _Search(record, selection, variables, cost, trace),
        record.formula,
        Parent.of(record, "step()"),
    )
    path = [("", parent.deviance, parent.rank, float(walk.criterion(parent.deviance, parent.rank)))]
    failed: dict[str, None] = {}
    with progress("step"):
        while True:
            current = path[-1][3]
            if trace:
                walk.show("Step" if len(path) > 1 else "Start", formula, current)
            moves = walk.moves(formula, parent, current)
            failed |= {move.label: None for move in moves if np.isnan(move.deviance)}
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
            reached = float(walk.criterion(child.deviance, child.rank))
            if not reached < current + 1e-7 or len(path) > 1000:  # coded afresh, the model may be no better
                break
            formula, parent = following, child
            path.append((best.label, parent.deviance, parent.rank, reached))
    if failed and not quiet:
        warn(
            f"step() left out {listing(failed)}, whose models did not converge. Simplify the scope.",
            ConvergenceWarning,
        )
    recipe = replace(record.recipe.with_request(formula=formula), selection=selection, start=None)
    final = replace(record, recipe=recipe) if len(path) == 1 else fit(recipe, record.trained("step()").data)
    return final, _path_table(record, path, list(failed))


def step(
    record: Record,
    scope: Any = None,
    lower: Any = None,
    direction: str = "both",
    k: float | str = 2,
    trace: bool = False,
) -> tuple[Record, Table]:
    """Search between a lower and an upper scope. The upper one always takes in the model's own terms."""
    check_choice("direction", direction, ("both", "backward", "forward"))
    formula = record.formula
    upper, floor = formula if scope is None else scopes.read_scope(formula, scope), None
    if missing := [term for term in formula.terms if upper.find(term) is None]:
        upper = upper.with_terms([*upper.terms, *missing], formula.variables)
    if scope is not None and not upper.terms:
        warn(
            f"The scope {scope!r} has no terms: in a scope, '.' is the model's own. To search all columns, "
            "pass the full fit, such as step(gk.glm('y ~ .', ...))."
        )
    if lower is not None:
        scopes.find_terms(formula, floor := scopes.read_scope(formula, lower))
    return search(record, Selection(formula, upper, floor, direction, k), trace)
