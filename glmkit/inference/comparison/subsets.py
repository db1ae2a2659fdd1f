"""Fits every submodel that respects marginality."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.engine.batch import MATRIX_CELLS, Refits, evaluate_stack, invert_stack
from glmkit.errors import DataError, LimitError, NotAvailableError, warn
from glmkit.fitting.estimate import fit, with_terms
from glmkit.fitting.recipe import Search
from glmkit.fitting.record import Record
from glmkit.formula.terms import Formula
from glmkit.inference.comparison import scope as scopes
from glmkit.inference.comparison.nested import Parent
from glmkit.inference.comparison.tests import EXACT, Tests
from glmkit.report.progress import progress
from glmkit.report.table import Table

MOST_SUBMODELS = 65_536


def check_ranked(record: Record, verb: str) -> None:
    """Refuse a search among models that have no information criterion."""
    if np.isnan(record.require("an AIC", verb).llf) and not record.recipe.robust:
        raise NotAvailableError(
            f"{verb} needs an AIC, and the {record.family.name} family has none. Use drop1() and add1()."
        )
    if not (record.df_resid or record.likelihood.fixed_dispersion):
        raise NotAvailableError(
            f"The model fits all {record.nobs} rows exactly, so its AIC is -Inf. Start {verb} from a smaller one."
        )
    if record.exact:
        warn(f"{EXACT} Rounding decides what {verb} chooses. Is the response among the predictors?")


def _term_sets(formula: Formula, lower: Formula | None) -> Array:
    """Which terms each submodel has, as (models, terms). A term needs all of the model's terms that it contains."""
    sets = [set(term) for term in formula.terms]
    kept = [sets[i] for i in scopes.find_terms(formula, lower)] if lower else []
    present = np.array([[any(term <= own for own in kept) for term in sets]], dtype=bool)
    for position, term in enumerate(sets):  # terms come by degree
        if not present[0, position]:
            more = present[present[:, [other < term for other in sets]].all(1)]
            more[:, position] = True
            if len(present := np.vstack([present, more])) > MOST_SUBMODELS:
                raise LimitError(
                    f"{formula.text} has more than {MOST_SUBMODELS:,} submodels, which is the limit. "
                    "Keep some terms in all of them with lower=, or use step()."
                )
    return present


def _keeps_coding(record: Record) -> bool:
    """Whether every submodel's columns are some of the model's own. A missing margin can change them."""
    layout, formula = record.layout, record.formula
    for term in layout.terms:
        for name, full in zip(term.names, term.full, strict=True):
            rest, is_factor = set(term.names) - {name}, layout.variables[name].kind != "number"
            if is_factor and (not layout.intercept or (rest and not full and formula.find(rest) is None)):
                return False
    return True


@dataclass(frozen=True, eq=False)
class Subsets:
    """The terms `present` in each submodel, with its misfit and count of parameters as `parts`.

    Submodels that were fitted in one batch have the `parent`, their `free` parameters and the `refits`.
    """

    record: Record
    present: Array
    parts: Array
    notes: list[str]
    batch: tuple[Parent, Array, Refits] | None = None

    @classmethod
    @quietly
    def of(cls, record: Record, lower: Formula | None) -> "Subsets":
        check_ranked(record, "all_subsets()")
        present = _term_sets(record.formula, lower)
        record = scopes.on_common_rows(record, record.formula, "all_subsets()")[0]
        tests = (record.model.tests or Tests)(record)
        found = cls(record, present, np.full((2, len(present)), np.nan), list(tests.notes))
        if record.recipe.robust or not _keeps_coding(record):
            with progress("all_subsets", len(present)) as bar:
                for model in range(len(present)):
                    found.parts[:, model] = found._alone(model, tests)
                    bar.advance()
            return replace(
                found, notes=found.notes + ["The criteria are design-based."] * record.recipe.robust
            )
        parent = Parent.of(record, "all_subsets()")
        if parent.null_vectors is None:
            dropped = parent.stack(~parent.without([term]) for term in range(present.shape[1]))
            free = parent.without([]) & ~(~present @ dropped)
        else:
            free = parent.stack(parent.without(np.flatnonzero(~own).tolist()) for own in present)
        with progress("all_subsets"):
            refits = parent.fit(free)
        parts = np.array(
            tests.criterion_parts(np.where(refits.converged, refits.deviance, np.nan), refits.rank)
        )
        return replace(found, parts=parts, batch=(parent, free, refits))

    def _alone(self, model: int, tests: Tests) -> tuple[float, float]:
        try:
            record = self.on_own_rows(model)
        except DataError:  # no valid mean at all
            return math.nan, math.nan
        solution = record.model.nested(record)[1]
        parts = (
            record.criterion_parts()
            if record.recipe.robust
            else tests.criterion_parts(solution.deviance, solution.rank)
        )
        return parts if solution.converged else (math.nan, math.nan)

    def formula(self, model: int) -> Formula:
        formula = self.record.formula
        return formula.with_terms(
            term for term, kept in zip(formula.terms, self.present[model], strict=True) if kept
        )

    def labels(self) -> list[str]:
        labels, blank = (
            np.array(self.record.formula.labels, dtype=object),
            str(int(self.record.formula.intercept)),
        )
        return [" + ".join(labels[own]) or blank for own in self.present]

    def on_own_rows(self, model: int) -> Record:
        return with_terms(self.record, self.formula(model))

    def chosen(self, model: int, criteria: Array) -> tuple[Record, Table]:
        """A submodel as a fit of its own, which keeps to these rows, and the best few as the path to it."""
        recipe = replace(self.record.recipe.with_request(formula=self.formula(model)), start=None)
        best = np.argsort(criteria, kind="stable")[:10]
        columns = {
            "Step": [self.formula(own).text for own in best],
            "Df": self.parts[1, best],
            "AIC": criteria[best],
        }
        path = Table(pd.DataFrame(columns, range(1, len(best) + 1)), notes=["The best of all subsets."])
        return fit(recipe, self.record.trained("all_subsets()").data), path

    @quietly
    def batch_estimates(self, models: Array) -> tuple[Array, Array, Array] | None:
        """The parameters and errors of some submodels from one pass, and which of them that serves.

        It takes the dispersion from the deviance, so it is checked against the whole fit of the first.
        """
        record = self.record
        plain = record.likelihood.fixed_dispersion or record.model.is_quadratic(record)
        if self.batch is None or not plain or record.groups or record.model.nuisance_count:
            return None
        parent, free, refits = self.batch
        errors, served = np.zeros((len(models), free.shape[1])), refits.regular[models]
        for some in np.array_split(
            np.arange(len(models)), len(models) * free.shape[1] ** 2 // MATRIX_CELLS + 1
        ):
            information = evaluate_stack(parent.problem, refits.params[models[some]], "expected")[2]
            assert information is not None
            inverse, doubtful = invert_stack(information, free[models[some]])
            errors[some], served[some] = np.sqrt(inverse.diagonal(0, 1, 2)), served[some] & ~doubtful
        if not record.likelihood.fixed_dispersion:
            errors *= np.sqrt(refits.deviance / record.model.residual_df(record, refits.rank))[models, None]
        if not served.any():
            return None
        first = int(served.argmax())
        whole = self.on_own_rows(models[first])
        own, expected = errors[first, free[models[first]]], whole.errors[whole.solution.estimated]
        agrees = own.shape == expected.shape and np.allclose(own, expected, rtol=1e-3, atol=0)
        return (refits.params[models], errors, served) if agrees else None


def best_subset(record: Record, search: Search, lower: Formula | None) -> Record:
    """The submodel with the least criterion."""
    subsets = Subsets.of(record, lower)
    criteria = subsets.parts[0] + record.penalty(search.k)(subsets.parts[1])
    return subsets.chosen(int(np.argsort(criteria, kind="stable")[0]), criteria)[0]
