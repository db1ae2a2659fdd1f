"""Firth's penalised likelihood-ratio tests, and the printout that shows them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.batch import fit_subsets
from glmkit.engine.problem import Problem
from glmkit.engine.rank import analyse_rank
from glmkit.engine.solve import Solution, maximise
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import vector
from glmkit.inference.comparison.nested import NestedPairs, Parent
from glmkit.inference.comparison.tests import SeparateTests, chi_squared
from glmkit.inference.diagnostics.checks import Check
from glmkit.inference.tables.printout import count_text
from glmkit.models.firth.likelihood import FirthLikelihood
from glmkit.models.glm.checks import GlmChecks
from glmkit.models.glm.tables import GlmPrintout
from glmkit.report.numbers import format_number, format_pvalues


@vector(lambda record: record.layout.width + 1)
def penalised_statistics(record: Record) -> Array:
    """How much the penalised deviance rises without each coefficient in turn, and last without all the terms."""
    solution, width = record.solution, record.layout.width
    tested = np.r_[solution.estimated, True]
    free = np.vstack([solution.estimated & ~np.eye(width, dtype=bool), record.null_parameters])[tested]
    refits, rises = fit_subsets(record.problem, solution.params, free), np.full(width + 1, np.nan)
    rises[tested] = np.where(refits.converged, np.maximum(refits.deviance - solution.deviance, 0), np.nan)
    return rises


class FirthTests(SeparateTests):
    refused: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("F", "Rao"), "does not apply to Firth's method. Use its likelihood-ratio test, 'Chisq'."
    )
    notes = ("Penalised likelihood-ratio tests, each under the larger model's penalty.",)

    def compare(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        fits, problem = [], parent.problem
        largest: dict[bytes, tuple[FirthLikelihood, Solution]] = {}  # many pairs share their larger model
        for own, wider in zip(smaller, larger, strict=True):
            if (key := wider.tobytes()) not in largest:
                estimable = analyse_rank(replace(problem, free=wider)).estimable
                likelihood = FirthLikelihood(self.record.family, estimable)
                largest[key] = likelihood, maximise(Problem(problem.source, likelihood, estimable))
            likelihood, whole = largest[key]
            fits += [maximise(Problem(problem.source, likelihood, own)), whole]
        numbers = [(fit.deviance if fit.converged else np.nan, fit.rank) for fit in fits]
        deviance, rank = np.reshape(numbers, (-1, 2, 2)).T
        return NestedPairs(deviance, rank, np.zeros(0))


class FirthPrintout(GlmPrintout):
    iteration_name, test_name = "Newton", "likelihood-ratio"

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        return super().arguments(roles) | {"method": '"firth"'}

    def description(self) -> str:
        return "binomial (logit)"

    def without_aic(self) -> str:
        return "No AIC, since Firth's estimates do not maximise the likelihood."

    def method_notes(self) -> list[str]:
        return ["Firth's penalised likelihood: p-values are from penalised likelihood-ratio tests."]

    def test_columns(self) -> dict[str, Array]:
        return {"Chisq": penalised_statistics(self.record)[:-1], "Pr(>Chi)": self.record.pvalues}

    def before_deviances(self) -> list[str]:
        return []

    def after_deviances(self) -> list[str]:
        statistic, df = penalised_statistics(self.record)[-1], self.record.df_null - self.record.df_resid
        p = format_pvalues([float(chi_squared(statistic, np.array(df)))], 4)[0]
        test = f"Penalised likelihood-ratio test: {format_number(statistic, 5)} on {count_text(df)} df,  p-value: {p}"
        return [*([test, ""] if df else []), *super().after_deviances()]


class FirthChecks(GlmChecks):
    def of_counts(self) -> Iterator[Check]:
        """Firth's method is itself the remedy for sparse cells and few events."""
        return iter(())
