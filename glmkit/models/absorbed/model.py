"""The models that `lm` and `glm` fit when the formula has effects after a `|`."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import NOT_SAVED
from glmkit.covariance.sandwich import Plan
from glmkit.engine.grouped.absorption import Absorption
from glmkit.engine.grouped.design import GroupColumns
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Outcome, Rows
from glmkit.engine.solve import Solution
from glmkit.errors import (
    Caveat,
    ConvergenceWarning,
    DataError,
    GlmkitError,
    NotAvailableError,
    SeparationWarning,
)
from glmkit.fitting.dask.partitions import Partitioned
from glmkit.fitting.model import Model, with_rows
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula import limits
from glmkit.formula.frame import Frame
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.terms import Formula
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.models.absorbed.effects import AbsorbedEffects
from glmkit.models.absorbed.estimates import Estimates, estimated
from glmkit.models.absorbed.likelihood import AbsorbedLikelihood, GivenEffects, ThetaFit
from glmkit.models.absorbed.tables import (
    AbsorbedChecks,
    AbsorbedGlmPrintout,
    AbsorbedLmPrintout,
    AbsorbedThetaPrintout,
    within_deviance,
)
from glmkit.models.absorbed.uninformative import removals
from glmkit.models.glm.influence import glm_row_measures
from glmkit.models.glm.model import Glm
from glmkit.models.glm.working import working_model
from glmkit.models.lm.model import Lm
from glmkit.models.negative_binomial.model import EstimatedTheta
from glmkit.report.text import counted


@dataclass(frozen=True, eq=False)
class Fitted:
    """The effect on each row used, the likelihood's own maximum, and for a sandwich the linear model within groups."""

    likelihood: AbsorbedLikelihood
    effects: Array
    maximum: Solution
    linear: tuple[Problem, Solution] | None


def _columns(frame: Frame) -> list[GroupColumns]:
    return [GroupColumns(own.codes, len(own)) for own in frame.groups.values()]


@dataclass(frozen=True, eq=False)
class Absorbing(Glm):
    """What absorbed effects change in a model. `plain` is the same model without them."""

    estimates: Estimates | None = field(default=None, repr=False)
    working: Fitted | None = field(default=None, repr=False, metadata=NOT_SAVED)

    batches_folds = False
    covariances, default_sandwich = ("model", "HC0", "HC1"), "HC1"
    group_kind, group_effects, checks = "absorbed", AbsorbedEffects, AbsorbedChecks
    plain: ClassVar[type[Glm]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.plain.absorbing = cls

    @classmethod
    def claims(cls, family: Any, method: str) -> bool:
        return False

    @property
    def found(self) -> Estimates:
        return cast(Estimates, self.estimates)

    @property
    def fitted(self) -> Fitted:
        return with_rows(self.working)

    def for_formula(self, formula: Formula) -> Model:
        return self.plain(self.family, self.link_given).for_formula(formula)

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        if isinstance(data, Partitioned):
            raise NotAvailableError(
                "Absorbed effects need the rows in memory. Pass data.compute(), or use factor()."
            )
        if recipe.start is not None:
            raise GlmkitError("A fit with absorbed effects finds its own start. Leave out start=.")
        return recipe, data

    def unfitted(self) -> Model:
        return type(self)(super().unfitted().family, self.link_given)

    def check_state(self, record: Record) -> bool:
        variables = [len(by) for by in record.formula.groupings.values()]
        suits = self.estimates is not None and self.estimates.suits(variables, record.layout.width)
        return suits and super().check_state(record)

    def likelihood(self, coding: Coding) -> Likelihood:
        return GivenEffects(self.family)

    def informative(self, frame: Frame, rows: Rows) -> Array | None:
        found, left = removals(self.family, frame.groups, rows.outcome)
        if not left.any():
            raise DataError(
                f"The effects of {', '.join(frame.groups)} fit every row by themselves: each group has one row, or one "
                "outcome throughout. Absorb coarser groups."
            )
        return left if found else None

    def with_theta(self, theta: ThetaFit | None) -> "Absorbing":
        return self

    @quietly
    @threads.single_blas()
    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        frame, rows = training.in_memory("A fit with absorbed effects")
        coding.layout.check_width(limits.COEFFICIENTS)
        likelihood, linear = AbsorbedLikelihood(Absorption(_columns(frame)), self.family), None
        fit, theta = likelihood.fit(Problem.of(rows, likelihood), recipe.max_iter)
        model = self.with_theta(theta)
        estimates, effects = estimated(likelihood.absorption, model.family, training, fit)
        if recipe.robust:
            residuals = fit.score / (fit.weights + (fit.weights == 0))
            outcome = Outcome(residuals, fit.weights, frequencies=rows.outcome.frequencies)
            linear = working_model(fit.whitening @ fit.columns, outcome, rows.grouping)
        if fit.solution.converged and fit.separated is None:
            likelihood = replace(likelihood, near=fit.eta)
        maximum = fit.solution if theta is None else replace(fit.solution, deviance=theta.deviance)
        return replace(
            model, estimates=estimates, working=Fitted(likelihood, effects, maximum, linear)
        ), fit.solution

    def nested(self, record: Record) -> tuple[Likelihood, Solution]:
        return self.fitted.likelihood, self.fitted.maximum

    def nests_groups(self, record: Record, smaller: Record) -> bool:
        if smaller.model.group_kind not in (None, "absorbed"):
            return False
        own, others = (_columns(fit.rows("anova()")[0]) for fit in (record, smaller))
        return all(any(finer.parents(other) is not None for finer in own) for other in others)

    def working_fit(self, record: Record) -> tuple[Problem, Solution]:
        assert self.fitted.linear is not None
        return self.fitted.linear

    def sandwich_plan(self, record: Record, plan: Plan) -> Plan:
        """As in fixest, effects that lie within the clusters are not counted, and one of each grouping is redundant."""
        if not plan.ways:
            return replace(plan, absorbed=self.found.rank)
        frame = record.rows("This")[0]
        clusters = [GroupColumns(own.codes, len(own)) for own in frame.grouping.clusters]
        free = [own for own in _columns(frame) if all(own.parents(way) is None for way in clusters)]
        count = min(1 + sum(own.count - 1 for own in free), int(record.nobs) - record.solution.rank - 1)
        return replace(plan, absorbed=count, least_count=True)

    def _without_effects(self, record: Record) -> Record:
        return replace(record, model=self.plain(self.family, self.link_given))

    def null_deviance(self, record: Record) -> float:
        return self._without_effects(record).null_deviance

    def null_loglik(self, record: Record) -> float:
        return self._without_effects(record).llnull

    def absorbed_signal(self, record: Record) -> float:
        return float(record.null_deviance**0.5)

    def null_df(self, record: Record) -> float:
        return record.nobs - 1

    @property
    def group_parameters(self) -> int:
        return self.found.rank

    def caveats(self, record: Record) -> list[Caveat]:
        message = (
            f"The absorbed effects together predict {counted(self.found.separated, 'row', ',')} perfectly, so some of "
            "them are infinite. The coefficients and their tests hold. Drop those rows for finite effects."
        )
        if not record.solution.converged and self.family.bounded:
            message = (
                f"The fit did not converge, so these are not the estimates. On the {self.family.link.name} link the "
                "maximum often lies on the boundary, which only a fit with factor() terms can reach. Use those, or "
                "the family's default link."
            )
            return [(message, ConvergenceWarning)]
        alone = self.found.separated and record.solution.divergence is None
        return super().caveats(record) + [(message, SeparationWarning)] * bool(alone)

    def row_measures(self, record: Record, verb: str) -> RowMeasures:
        return glm_row_measures(record, verb, absorbed=self.found.rank)

    def to_statsmodels(self, record: Record) -> Any:
        raise NotAvailableError(
            "statsmodels has no absorbed effects. Write them as factor() terms, and fit again."
        )


@dataclass(frozen=True, eq=False)
class AbsorbedGlm(Absorbing):
    key, plain, printout = "absorbed_glm", Glm, AbsorbedGlmPrintout


@dataclass(frozen=True, eq=False)
class AbsorbedLm(Lm, Absorbing):
    key, plain, printout = "absorbed_lm", Lm, AbsorbedLmPrintout
    statistics = (*Lm.statistics, within_deviance)
    to_statsmodels = Absorbing.to_statsmodels

    def check_state(self, record: Record) -> bool:
        return Lm.check_state(self, record) and Absorbing.check_state(self, record)


@dataclass(frozen=True, eq=False)
class AbsorbedTheta(Absorbing, EstimatedTheta):
    """θ is no parameter of the likelihood's fits, so it counts among those of the groups."""

    key, plain, printout = "absorbed_negative_binomial", EstimatedTheta, AbsorbedThetaPrintout
    nuisance_count = 0

    def with_theta(self, theta: ThetaFit | None) -> Absorbing:
        assert theta is not None
        return replace(self, family=theta.family, log_theta_error=theta.log_error)

    @property
    def group_parameters(self) -> int:
        return self.found.rank + 1

    def residual_df(self, record: Record, rank: Any) -> Any:
        return super().residual_df(record, rank) + 1
