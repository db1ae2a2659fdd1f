"""Likelihood-ratio tests of a mixed model's fixed and random terms, always by maximum likelihood."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np
import scipy

import glmkit.models.negative_binomial.model  # noqa: F401  (it is what is left of such a glmer)
from glmkit.arrays import Array, quietly
from glmkit.engine.problem import Problem
from glmkit.engine.solve import maximise
from glmkit.errors import silenced
from glmkit.families import Gamma
from glmkit.fitting.estimate import estimate
from glmkit.fitting.penalty import Penalty
from glmkit.fitting.record import Record
from glmkit.formula.group_terms import GroupTerm
from glmkit.formula.terms import Formula
from glmkit.inference.comparison.hypotheses import mixture_pvalue
from glmkit.inference.comparison.joined import Joined
from glmkit.inference.comparison.scope import droppable
from glmkit.inference.comparison.tests import Tests, after_gap, chi_squared
from glmkit.models.glm.loglik import saturated_loglik
from glmkit.models.glm.model import Glm
from glmkit.models.mixed.likelihood import LaplaceLikelihood
from glmkit.report.progress import progress
from glmkit.report.table import Table
from glmkit.report.text import code_lines

if TYPE_CHECKING:
    from glmkit.models.mixed.model import Mixed

_MIXTURE = (
    "One variance more is tested on the even mixture of two chi-squared distributions, since 0 is its bound."
)
_CONSERVATIVE = "A test of several variances is conservative, since 0 is their bound."


def _is_mixed(record: Record) -> bool:
    return any(term.kind == "random" for term in record.formula.groups)


def _sizes(record: Record) -> list[int]:
    """The size of each of a fit's covariance matrices."""
    return cast("Mixed", record.model).fitted.likelihood.structure.sizes if _is_mixed(record) else []


def _common_points(records: Sequence[Record]) -> int:
    """The most points of quadrature among the fits, if all of them can take more than one."""
    likelihoods = [record.model.nested(record)[0] for record in records]
    points = [own.points for own in likelihoods if isinstance(own, LaplaceLikelihood)]
    return max(points, default=1) if all(sum(_sizes(record)) < 2 for record in records) else 1


def _deviance(record: Record, points: int) -> float:
    """−2 log-likelihood at its maximum, under this approximation."""
    likelihood, solution = record.model.nested(record)
    if isinstance(likelihood, LaplaceLikelihood) and likelihood.points != points:
        solution = maximise(Problem.of(record.trained("anova()").source, replace(likelihood, points=points)))
    if not solution.converged:
        return math.nan
    if _is_mixed(record):
        return solution.deviance
    if not isinstance(record.family, Gamma):
        return -2 * record.llf

    def at(log_dispersion: float) -> float:
        """R's gamma likelihood is taken at an estimate of the dispersion that does not maximise it."""
        dispersion = np.exp([log_dispersion])
        return float(
            record.deviance / dispersion[0]
            - 2 * saturated_loglik(record.source, record.family, dispersion)[0]
        )

    rough = math.log(record.deviance / record.source.totals[1])
    return float(scipy.optimize.minimize_scalar(at, (rough - 1, rough)).fun)


def _ratio_tests(pairs: Sequence[tuple[Record, Record]], statistics: Array) -> tuple[Array, Array, list[str]]:
    """The df and the p-value of each test of a smaller fit in a larger, and what has to be said of them."""
    df = np.array([larger.parameter_count - smaller.parameter_count for smaller, larger in pairs])
    pvalues, notes = chi_squared(statistics, df), []
    for place, (smaller, larger) in enumerate(pairs):
        few, many = _sizes(smaller), _sizes(larger)
        added = sum(math.comb(size + 1, 2) for size in many) - sum(math.comb(size + 1, 2) for size in few)
        if sum(many) == sum(few) + 1 and added in many:
            pvalues[place] = mixture_pvalue(statistics[place], df[place])
            notes.append(_MIXTURE)
        elif sum(many) > sum(few):
            notes.append(_CONSERVATIVE)
    return df, pvalues, list(dict.fromkeys(notes))


def _rise(smaller: Array, larger: Array) -> Array:
    """A difference within the tolerance of the fits is none."""
    return np.where(smaller - larger < 1e-6, 0, smaller - larger)


def _method_notes(records: Sequence[Record], points: int) -> list[str]:
    mixed = list(filter(_is_mixed, records))
    likelihoods = [record.model.nested(record) for record in mixed]
    if any(solution is not record.solution for (_, solution), record in zip(likelihoods, mixed, strict=True)):
        return ["The models were refitted by maximum likelihood."]
    if any(isinstance(own, LaplaceLikelihood) and own.points != points for own, _ in likelihoods):
        method = "Laplace's approximation" if points == 1 else f"{points} points of quadrature"
        return [f"All the models were fitted with {method}."]
    return []


def likelihood_criteria(records: Sequence[Record]) -> tuple[Array, list[str]]:
    """The misfits and counts of some fits at the maximum of their likelihoods, under one approximation."""
    counts = [record.parameter_count for record in records]
    points = _common_points(list(filter(_is_mixed, records)))
    return np.array([[_deviance(record, points) for record in records], counts]), _method_notes(
        records, points
    )


class MixedTests(Tests):
    title = partial_title = "Likelihood-ratio tests"
    change_name = "LRT"
    deviance_name = residual_name = "-2 logLik"
    path_names = change_name, deviance_name
    bounds_criterion = False
    refused: ClassVar[Mapping[str, str]] = {
        "F": "needs degrees of freedom that this model lacks. Use 'Chisq'.",
    }

    def __init__(self, record: Record, test: str | None = None) -> None:
        super().__init__(record, test or "Chisq")
        self.fixed = True
        self.notes = tuple(_method_notes([record], _common_points([record])))

    @property
    def scale(self) -> float:
        return 1.0

    def criterion_notes(self, cost: Penalty) -> list[str]:
        return [*self.notes, *super().criterion_notes(cost)]

    def between(
        self, records: Sequence[Record], pairs: Iterable[Joined], labels: list[str], title: list[str]
    ) -> Table:
        points, counts = _common_points(records), np.array([record.parameter_count for record in records])
        deviance, joined = np.array([_deviance(record, points) for record in records]), list(pairs)
        signs = np.array(
            [1 if pair.smaller is first else -1 for pair, first in zip(joined, records, strict=False)]
        )
        statistics = _rise(deviance[:-1] * signs, deviance[1:] * signs)
        df, pvalues, notes = _ratio_tests([(pair.smaller, pair.larger) for pair in joined], statistics)
        columns = {
            "npar": counts,
            "AIC": deviance + 2 * counts,
            "BIC": deviance + self.record.penalty("bic")(counts),
        }
        columns |= {
            "logLik": -deviance / 2,
            "-2*log(L)": deviance,
            "LRT": after_gap(statistics),
            "Df": after_gap(df),
        }
        if self.test != "none":
            columns["Pr(>Chi)"] = after_gap(pvalues)
        self.notes, failed = (), [f"model {labels[i]}" for i in np.flatnonzero(np.isnan(deviance))]
        return self.table(columns, labels, title, failed, [*_method_notes(records, points), *notes])


def _reductions(formula: Formula) -> dict[str, list[GroupTerm]]:
    """The random terms that are left once each droppable slope, or each term without slopes, is gone."""
    found = {}
    for term in formula.groups:
        slopes = cast(Formula, term.slopes)
        if len(slopes.terms) + slopes.intercept == 1:
            found[term.text] = [own for own in formula.groups if own is not term]
            continue
        for position in droppable(slopes):
            simpler = term.with_slopes(
                slopes.terms[:position] + slopes.terms[position + 1 :], slopes.intercept
            )
            found[f"{slopes.labels[position]} in {term.text}"] = [
                simpler if own is term else own for own in formula.groups
            ]
    return found


@quietly
def ranova(record: Record) -> Table:
    """Each random slope, and each random term without slopes, dropped in turn."""
    training, reductions, smaller = record.trained("ranova()"), _reductions(record.formula), []
    assert training.frame is not None
    with progress("ranova"), silenced():
        for groups in reductions.values():
            recipe = record.recipe.with_request(formula=record.formula.with_groups(groups))
            recipe = recipe if groups else replace(recipe, model=Glm(recipe.model.family).configured({}))
            frame = replace(training.frame, request=recipe.request)
            smaller.append(estimate(recipe, record.coding, record.counts, replace(training, frame=frame)))
    records = [record, *smaller]
    points, counts = _common_points(records), np.array([own.parameter_count for own in records])
    deviance = np.array([_deviance(own, points) for own in records])
    statistics = _rise(deviance[1:], deviance[0])
    df, pvalues, notes = _ratio_tests(list(zip(smaller, itertools.repeat(record))), statistics)
    columns = {"npar": counts, "logLik": -deviance / 2, "AIC": deviance + 2 * counts}
    columns |= {"LRT": after_gap(statistics), "Df": after_gap(df), "Pr(>Chi)": after_gap(pvalues)}
    title = ["Single term deletions of random effects", "", "Model:", code_lines(record.formula.text)]
    labels = ["<none>", *reductions]
    failed = [labels[i] for i in np.flatnonzero(np.isnan(deviance))]
    return Tests(record, "Chisq").table(
        columns, labels, title, failed, [*_method_notes(records, points), *notes]
    )
