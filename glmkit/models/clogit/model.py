"""Conditional logistic regression: each matched set's own risk is conditioned away."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import NOT_SAVED
from glmkit.engine.grouped.design import GroupColumns
from glmkit.engine.likelihood import SATURATED, Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Outcome, Rows
from glmkit.engine.solve import Controls, Solution, maximise
from glmkit.errors import DataError, FormulaError, NotAvailableError
from glmkit.families import Binomial
from glmkit.fitting.group_effects import GroupAveraging, GroupEffects
from glmkit.fitting.model import Model, with_rows
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import OF_A_LIKELIHOOD, fit_null
from glmkit.formula import limits
from glmkit.formula.frame import Frame
from glmkit.formula.groups import Groups, way_names
from glmkit.formula.snapshot import Snapshot
from glmkit.inference.comparison.tests import Tests
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.models.absorbed.likelihood import GivenEffects
from glmkit.models.clogit.draws import set_sampler
from glmkit.models.clogit.likelihood import ConditionalLikelihood, Members
from glmkit.models.clogit.tables import ClogitChecks, ClogitPrintout, overall_statistics
from glmkit.models.glm.model import Glm
from glmkit.models.glm.working import working_model


def _sets(frame: Frame) -> Groups:
    (sets,) = frame.groups.values()
    return sets


class SetEffects(GroupEffects):
    """The effect on a row is what makes its logistic probability the one given its set's number of cases."""

    judges_rows = reads_response = True

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.separates = record.solution.divergence is not None

    @quietly
    def of_rows(self, frame: Frame, rows: Rows, unseen: str) -> Array:
        if not rows.size:
            return np.zeros(0)
        solution, codes, outcome = self.record.solution, _sets(frame).codes, rows.outcome
        eta = rows.per_row(lambda block: block.predictor(solution.params))
        first = np.unique(codes, return_index=True)[1]
        if frame.request.formula.response is None:  # each set is taken to have one case
            outcome = Outcome(np.bincount(first, minlength=rows.size).astype(float))
        effects = (
            scipy.special.logit(Members(codes, outcome).chances(eta)).clip(-2 * SATURATED, 2 * SATURATED)
            - eta
        )
        if (
            solution.null_vectors is None
            or solution.lengths is None
            or frame is getattr(self.record.training, "frame", None)
        ):
            return np.asarray(effects)
        vectors = solution.null_vectors / (solution.lengths @ np.abs(solution.null_vectors) + 1e-100)
        aliased = rows.per_row(lambda block: block.x.times(vectors.T))
        varies = np.bincount(codes, np.abs(aliased - aliased[:, first[codes]]).max(0) > 1e-8) > 0
        return np.where(varies[codes] & (unseen != "population"), np.nan, effects)

    def sampler(
        self, frame: Frame, rows: Rows, eta: Array, draw: Callable[[Array], Array], rng: np.random.Generator
    ) -> Callable[[], Array]:
        """Each set keeps its number of cases. Without a response, it has one."""
        outcome, params = rows.outcome, self.record.solution.params
        if np.any(outcome.counts != 1):
            raise NotAvailableError(
                "simulate() keeps each set's number of cases, which rows with frequency weights cannot. "
                "Repeat the rows, or use cbind(cases, controls)."
            )
        if not rows.size:
            return super().sampler(frame, rows, eta, draw, rng)
        codes, trials = _sets(frame).codes, np.rint(np.ones(rows.size) * outcome.size).astype(np.int64)
        cases: Array = np.bincount(codes, outcome.y * trials).round()
        cases = cases if frame.request.formula.response else np.ones(len(cases))
        plain = rows.with_outcome(effects=None).per_row(lambda block: block.predictor(params))
        shares = set_sampler(codes, plain, trials, cases, rng)
        return lambda: np.where(np.isnan(eta[0]), np.nan, shares())

    def uncertainty(self, frame: Frame, rows: Rows) -> tuple[Array, Array]:
        raise NotAvailableError("A probability within a set has no standard error here. Use type='link'.")

    def averaging(self, verb: str, balanced: bool) -> GroupAveraging | None:
        raise NotAvailableError(
            f"{verb} needs risks, and matched sets give only odds ratios. Use tidy(exponentiate=True) or pairwise()."
        )


@dataclass(frozen=True, eq=False)
class Clogit(Glm):
    """It has so many `events` in so many `sets`, of which the `idle` lack either cases or controls."""

    events: int = field(default=0, repr=False)
    sets: int = field(default=0, repr=False)
    idle: int = field(default=0, repr=False)
    conditional: ConditionalLikelihood | None = field(default=None, repr=False, metadata=NOT_SAVED)

    name, kind, distribution = "clogit", "conditional logistic", "conditional logistic"
    takes_dask = batches_folds = False
    covariances = ("model",)
    group_kind, group_effects = "sets", SetEffects
    statistics = (*OF_A_LIKELIHOOD, overall_statistics)
    printout, tests, checks = ClogitPrintout, Tests, ClogitChecks

    def configured(self, arguments: dict[str, Any]) -> Model:
        return self

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        if not recipe.formula.groups:
            raise FormulaError(
                f"{recipe.formula.text} names no matched sets. Add + strata(set), or use gk.glm."
            )
        return recipe, data

    def unfitted(self) -> Model:
        return Clogit(self.family)

    def check_state(self, record: Record) -> bool:
        return repr(self.family) == repr(Binomial()) and self.events > 0 and 0 <= self.idle < self.sets

    def likelihood(self, coding: Coding) -> Likelihood:
        return GivenEffects(self.family)

    @quietly
    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        frame, rows = training.in_memory("clogit()")
        coding.layout.check_width(limits.COEFFICIENTS)
        sets, (name,) = _sets(frame), frame.groups
        columns = GroupColumns(sets.codes, len(sets))
        for way, clusters in zip(way_names(recipe.request.cluster), frame.grouping.clusters, strict=True):
            if columns.parents(GroupColumns(clusters.codes, len(clusters))) is None:
                raise DataError(
                    f"The clusters of {way} split some sets of {name}. Each set must lie in one cluster."
                )
        members = Members(sets.codes, rows.outcome)
        if not (informative := int(members.sets.informative.sum())):
            raise DataError(
                f"No set of {name} has both cases and controls of {coding.response.name}. Check strata()."
            )
        likelihood = ConditionalLikelihood.of(members)
        solution = maximise(Problem.of(rows, likelihood), Controls(budget=recipe.max_iter))
        events = round(float(np.sum(rows.outcome.y * rows.outcome.prior * rows.outcome.counts)))
        return replace(
            self, events=events, sets=len(sets), idle=len(sets) - informative, conditional=likelihood
        ), solution

    def nested(self, record: Record) -> tuple[Likelihood, Solution]:
        return with_rows(self.conditional), record.solution

    def nests_groups(self, record: Record, smaller: Record) -> bool:
        one, other = (_sets(own.rows("anova()")[0]) for own in (record, smaller))
        return len(one) == len(other) == len(one.crossed(other))

    @threads.single_blas()
    def working_fit(self, record: Record) -> tuple[Problem, Solution]:
        """A set's rows' scores add up to its own, wherever its columns are centred."""
        (frame, rows), solution = record.rows("This"), record.solution
        columns, codes = rows.per_row(lambda block: block.x.times(solution.root.T)), _sets(frame).codes
        columns -= columns[:, np.unique(codes, return_index=True)[1][codes]]
        used = self.nested(record)[0].members.sets.informative[codes]  # type: ignore[attr-defined]
        residuals = replace(
            rows.outcome, y=self.residuals(record, "response", None), offset=None, effects=None, trials=None
        )
        return working_model(columns * used, residuals, rows.grouping)

    def loglik(self, record: Record, deviance: Any) -> Any:
        return -deviance / 2

    def log_arrangements(self, record: Record) -> float:
        return 0.0

    def null_deviance(self, record: Record) -> float:
        return fit_null(record.trained("This").source, self.nested(record)[0])

    def null_loglik(self, record: Record) -> float:
        return -record.null_deviance / 2

    def sample_size(self, record: Record) -> float:
        """As in R, the number of cases."""
        return self.events

    def row_measures(self, record: Record, verb: str) -> RowMeasures | None:  # type: ignore[override]
        return None

    def without_residuals(self, verb: str) -> NotAvailableError:
        return NotAvailableError(
            f"{verb} needs each row's leverage, and matched rows have none. Use residuals()."
        )

    def to_statsmodels(self, record: Record) -> Any:
        return Model.to_statsmodels(self, record)
