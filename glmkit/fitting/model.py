"""What a model is. Nothing outside a model's own folder asks which one it has: it calls these methods."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import numpy as np

from glmkit.arrays import Array
from glmkit.covariance.covariance import Covariance, ModelCovariance, critical_value, two_sided
from glmkit.covariance.sandwich import Plan
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.profile import profile_bounds
from glmkit.engine.rows import Outcome, Rows
from glmkit.engine.solve import Controls, Solution, maximise
from glmkit.errors import Caveat, ConvergenceWarning, GlmkitError, NotAvailableError
from glmkit.families import Family, as_family
from glmkit.families.family import Bounds
from glmkit.fitting.group_effects import GroupEffects
from glmkit.fitting.response import ResponseKind
from glmkit.fitting.statistics import OF_A_LIKELIHOOD, Statistic, fit_null
from glmkit.formula import limits
from glmkit.formula.frame import Frame
from glmkit.formula.group_terms import GroupKind
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.terms import Formula
from glmkit.formula.values import Factor

if TYPE_CHECKING:
    from glmkit.fitting.prepare import Coding, Training
    from glmkit.fitting.recipe import Recipe
    from glmkit.fitting.record import Record
    from glmkit.inference.comparison.tests import Tests
    from glmkit.inference.diagnostics.checks import Checks
    from glmkit.inference.diagnostics.influence import RowMeasures
    from glmkit.inference.tables.printout import Printout

# What a verb can need of a model, in the words of the refusal.
Need = Literal["standard errors", "a likelihood", "an AIC"]
State = TypeVar("State")


def with_rows(state: State | None) -> State:
    """The part of a fitted model's state that a file leaves out."""
    if state is None:
        raise NotAvailableError("This needs the data's rows, and a loaded model holds none. Fit it again.")
    return state


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A kind of model with its own settings and, once fitted, its own state. Both are fields, and are saved.

    A model has to give `name`, `likelihood`, `mean` and `loglik`. The `family` says in what range the
    response lies, what the link is called, and by which deviance predictions are scored.
    """

    family: Family

    # What a model file calls the model: its name, unless it shares a fitting function with others.
    key: ClassVar[str]
    response_kind: ClassVar[ResponseKind] = "numbers"
    takes_dask: ClassVar[bool] = False
    # For each thing that the model lacks, why, and what to use instead.
    lacks: ClassVar[Mapping[Need, str]] = {}
    covariances: ClassVar[tuple[str, ...]] = ("model", "HC0", "HC1")
    default_sandwich: ClassVar[str] = "HC0"
    intervals: ClassVar[tuple[str, ...]] = ("confidence",)
    # How many parameters `nested` adds to the reported ones. They count in an AIC, but cost no residual df.
    nuisance_count: ClassVar[int] = 0
    # Whether the likelihood takes a stack of row weights, so that all folds can be fitted in one batch.
    batches_folds: ClassVar[bool] = False
    statistics: ClassVar[tuple[Statistic[Any], ...]] = OF_A_LIKELIHOOD
    # Subclasses that change how the model is printed, tested and checked. None gives the general ones.
    printout: ClassVar["type[Printout] | None"] = None
    tests: ClassVar["type[Tests] | None"] = None
    checks: ClassVar["type[Checks] | None"] = None
    # The kind of groups that the formula may name, and what they add to the predictions.
    group_kind: ClassVar[GroupKind | None] = None
    group_effects: ClassVar[type[GroupEffects] | None] = None
    # The prefixes of the parts on the two sides of a |, and the arguments that hold the formulas of further parts.
    sides: ClassVar[tuple[str, ...]] = ()
    part_arguments: ClassVar[tuple[str, ...]] = ()
    # Whether it takes the families whose likelihood is no GLM's, such as the beta.
    takes_any_family: ClassVar[bool] = False
    usual_residuals: ClassVar[str] = "deviance"
    # Why an estimate can be infinite.
    divergence_cause: ClassVar[str] = "The data show separation: some outcomes are predicted perfectly"

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the fitting function."""

    @abstractmethod
    def likelihood(self, coding: "Coding") -> Likelihood:
        """The likelihood of the reported parameters."""

    @abstractmethod
    def mean(self, eta: Array, extras: Array) -> Array:
        """From linear predictors (predictors, rows) to means (1, rows), or probabilities (classes, rows)."""

    @abstractmethod
    def loglik(self, record: "Record", deviance: Any) -> Any:
        """The log-likelihood of any model of the record's rows, from its deviance under `nested`."""

    def __init_subclass__(cls) -> None:
        cls.key = vars(cls).get("key", vars(cls).get("name", cls.__name__))

    @property
    def distribution(self) -> str:
        """What a table calls the response's distribution."""
        return self.name

    @property
    def kind(self) -> str:
        """Fits can be nested only if this is the same."""
        settings = [
            f", {own.name} = {getattr(self.unfitted(), own.name)}" for own in fields(self) if own.repr
        ]
        return f"{self.distribution} ({self.link_name}{''.join(settings[1:])})"

    @property
    def kind_without_groups(self) -> str:
        """The `kind` of the model that is left once the groups are dropped, which this one nests."""
        return self.kind

    @property
    def limit_kind(self) -> str | None:
        """The `kind` of the model that this one becomes when one parameter reaches the end of its range."""
        return None

    @property
    def link_name(self) -> str:
        """The family's link, if that is what leads from the linear predictor to this model's mean."""
        link, eta = self.family.link, np.array([[0.3, 0.7]])
        linked = self.response_kind != "numbers" or np.allclose(self.mean(eta, np.ones(9)), link.inverse(eta))
        return link.name if linked else "linear predictor"

    # Before the fit

    def configured(self, arguments: dict[str, Any]) -> "Model":
        """The model with those of the arguments that are its own, which it removes from the dict."""
        arguments["family"] = as_family(arguments.get("family", self.family))
        return replace(self, **{f.name: arguments.pop(f.name) for f in fields(self) if f.name in arguments})

    def for_formula(self, formula: Formula) -> "Model":
        """The model that the fitting function fits for this formula."""
        return self

    def check_formula(self, formula: Formula) -> None:
        """Refuse parts and families that the model would otherwise misread."""
        for argument in formula.arguments.keys() - self.part_arguments:
            raise GlmkitError(
                f"{argument}= is for the beta, beta_binomial and negative binomial families with theta estimated, "
                f"and this fit is {self.distribution}. Leave it out, or change the family."
            )
        if not (self.family.is_glm or self.takes_any_family):
            raise NotAvailableError(
                f"This {self.name}() fit cannot take the {self.family.name} family. Use a plain gk.glm fit, "
                "with cluster= if the rows are grouped."
            )

    def checked(self, recipe: "Recipe", data: Snapshot) -> "tuple[Recipe, Snapshot]":
        """Refuse a recipe that the model cannot carry out, or complete it."""
        return recipe, data

    def check_response(self, node: Node, value: Factor, levels: tuple[str, ...]) -> None:
        """Refuse a response of labels that the model cannot take."""
        return

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that the model's own settings name."""
        return ()

    def informative(self, frame: Frame, rows: Rows) -> Array | None:
        """Which rows say something about the coefficients, if the others are to be dropped."""
        return None

    # The fit

    def fit(self, recipe: "Recipe", coding: "Coding", training: "Training") -> "tuple[Model, Solution]":
        """The model with any state of its own, and its estimates."""
        likelihood = self.likelihood(coding)
        coding.layout.check_width(limits.COEFFICIENTS, likelihood.predictors)
        problem = Problem.of(training.source, likelihood)
        start = recipe.start_for(self.names(coding), problem.free) if recipe.start is not None else None
        return self, maximise(problem, Controls(recipe.tol, recipe.max_iter), start)

    def unfitted(self) -> "Model":
        """The model as it was asked for, without what `fit` added."""
        return self

    def check_state(self, record: "Record") -> bool:
        """Whether the state that a file gave the model suits the rest of the record."""
        return True

    def parts(self, coding: "Coding") -> tuple[str, ...]:
        """A label for each linear predictor. A lone one needs none."""
        return ("",)

    def extra_names(self, coding: "Coding") -> tuple[str, ...]:
        """The names of the likelihood's extra parameters."""
        return ()

    def named(self, part: str, column: str) -> str:
        """The name of a column's coefficient in one of several linear predictors."""
        return f"{part}:{column}"

    def names(self, coding: "Coding") -> tuple[str, ...]:
        """The names of the reported parameters."""
        parts, columns = self.parts(coding), coding.layout.names
        names = (
            columns if parts == ("",) else tuple(self.named(part, name) for part in parts for name in columns)
        )
        names += self.extra_names(coding)
        return tuple(itertools.compress(names, self.likelihood(coding).reported(len(columns)).tolist()))

    # Numbers of a fit

    def nested(self, record: "Record") -> tuple[Likelihood, Solution]:
        """The likelihood under which other sets of terms are fitted, and the record's own maximum of it."""
        return record.likelihood, record.solution

    def working_fit(self, record: "Record") -> tuple[Problem, Solution]:
        """The problem whose scores and information make a sandwich. Its root whitens as the record's does."""
        return record.problem, record.solution

    def sandwich_plan(self, record: "Record", plan: Plan) -> Plan:
        return plan

    def covariance(self, record: "Record") -> Covariance:
        """The model-based covariance."""
        return ModelCovariance(record.solution.factor * math.sqrt(record.dispersion), record.dispersion_df)

    def is_quadratic(self, record: "Record") -> bool:
        """Whether the deviance is quadratic in the coefficients, so that Wald's bounds are the profile's."""
        return record.likelihood.constant_information and record.likelihood.canonical

    def profile_rises(self, record: "Record", level: float) -> Array:
        """The rise in deviance at each parameter's bounds. With an estimated dispersion the cut-off is F's."""
        covariance, root = record.covariance, record.solution.root
        # Under a sandwich, each coefficient's design effect takes the place of the dispersion.
        scale = record.errors**2 / np.vecdot(root, root) if covariance.robust else record.dispersion
        return np.asarray(critical_value(level, covariance.df_of()) ** 2 * scale)

    def profile_bounds(self, record: "Record", which: Array, rises: Array) -> Array:
        """The lower and upper value of some parameters at which the deviance has risen so far."""
        if not record.groups:
            return profile_bounds(record.problem, record.solution, which, rises)
        likelihood, solution = self.nested(record)  # the groups' effects are estimated afresh at each value
        problem = Problem(record.trained("confint()").source, likelihood, solution.estimated)
        return profile_bounds(problem, solution, which, rises)

    def residual_deviance(self, record: "Record") -> float:
        """The deviance without any penalty."""
        if (plain := record.likelihood.unpenalised()) is record.likelihood:
            return max(record.solution.deviance, plain.least_deviance) + 0.0  # never -0
        return Problem.of(record.source, plain).evaluate(record.solution.params, "none").deviance

    def fitted_loglik(self, record: "Record") -> float:
        likelihood, solution = self.nested(record)
        return float(
            self.loglik(record, record.deviance if likelihood is record.likelihood else solution.deviance)
        )

    def null_loglik(self, record: "Record") -> float:
        likelihood = self.nested(record)[0]
        null = (
            record.null_deviance if likelihood is record.likelihood else fit_null(record.source, likelihood)
        )
        return float(self.loglik(record, null))

    @property
    def group_parameters(self) -> int:
        """How many parameters belong to the groups. They count in an AIC, and cost residual df."""
        return 0

    def residual_df(self, record: "Record", rank: Any) -> Any:
        """That of a model of the record's rows and groups with this many coefficients."""
        return record.nobs - rank - self.group_parameters

    def null_df(self, record: "Record") -> float:
        df: float = self.residual_df(record, int(record.null_parameters.sum()))
        return df

    def sample_size(self, record: "Record") -> float:
        """The n of the BIC."""
        return record.nobs

    def nests_groups(self, record: "Record", smaller: "Record") -> bool:
        """Whether a fit's groups can do all that another's do."""
        return not smaller.formula.groups

    def null_deviance(self, record: "Record") -> float:
        return fit_null(record.source, record.likelihood.unpenalised())

    def dispersion(self, record: "Record") -> float:
        """The factor on the inverse information. A likelihood that does not fix it has to estimate it here."""
        return 1.0

    def reported_dispersion(self, record: "Record") -> float:
        """That factor, unless the likelihood has the dispersion among its own parameters."""
        return record.dispersion

    def absorbed_signal(self, record: "Record") -> float:
        """The length of any part of the response that was taken out before the fit. It leaves its rounding."""
        return 0.0

    def log_arrangements(self, record: "Record") -> float:
        """The part of the log-likelihood that only counts the orders in which grouped trials could fall."""
        return 0.0

    def pvalues(self, record: "Record") -> Array:
        """The p-value of each parameter."""
        return two_sided(record.tvalues, record.covariance.df_of())

    def coefficient_sizes(self, record: "Record") -> tuple[Array, str]:
        """What ranks the parameters by importance, and its name."""
        return np.abs(record.tvalues), f"absolute {'z' if np.isinf(record.covariance.df) else 't'} value"

    def caveats(self, record: "Record") -> list[Caveat]:
        """What has to be said wherever the fit is printed, besides separation and a boundary."""
        message = (
            f"The fit did not converge in {record.solution.iterations} iterations, so these are not the "
            "estimates. Raise max_iter, or simplify the model."
        )
        return [] if record.solution.converged else [(message, ConvergenceWarning)]

    def at_limits(self, record: "Record") -> Array:
        """Which parameters are infinite for a reason that the model's own `caveats` give."""
        return np.zeros(len(record.solution.params), dtype=bool)

    def warn_of_data(self, record: "Record") -> None:
        """Warn, once after the fit, of data that do not suit the model."""
        return

    @property
    def theta(self) -> float | None:
        return getattr(self.family, "theta", None)

    @property
    def sparse_remedy(self) -> str:
        """A further remedy for separation and sparse cells, as a clause."""
        return ""

    # Effects

    def jacobian(self, eta: Array, extras: Array) -> Array:
        """The derivatives of `mean`, as (outputs, predictors + extras, rows). Differences serve by default."""
        slopes = []
        for step in 1e-6 * np.eye(len(eta) + len(extras)):
            moved, others = step[: len(eta), None], step[len(eta) :]
            slopes.append(self.mean(eta + moved, extras + others) - self.mean(eta - moved, extras - others))
        return np.asarray(np.stack(slopes, axis=1) / 2e-6)

    def predictions(self, eta: Array, extras: Array) -> dict[str, Array]:
        """The model's own types of prediction."""
        return {}

    @property
    def mean_is_linked(self) -> bool:
        """If not, levels are compared on the link of the mean, which is no linear function of the parameters."""
        return True

    def linear_indices(self, record: "Record") -> Array:
        """The combinations of the linear predictors and the extras on which the mean depends, as rows."""
        return record.likelihood.linear_indices()

    def link_scale(self, predictors: int) -> tuple[str, Array]:
        """The name of the scale on which levels are compared, and its rows of weights on the predictors."""
        return self.link_name.replace("identity", "response"), np.eye(1, predictors)

    @property
    def interval_family(self) -> Family:
        """The family on whose link an interval for a mean is taken, so that it stays in range."""
        return self.family

    # The distribution of a response. `eta` is (predictors, rows), and the outcome gives any weights and trials.

    def draw(self, record: "Record", eta: Array, outcome: Outcome, rng: np.random.Generator) -> Array | None:
        """A random `y` for each row, if the model has a distribution: a number, a share of trials or a class code."""
        mean = self.mean(eta, record.extras)
        if record.response.by_class:
            return np.asarray((mean[:-1].cumsum(0) < rng.random(mean.shape[1])).sum(0))
        return self.family.draw(mean[0], outcome.size, record.dispersion, rng)

    def probability_bounds(self, record: "Record", eta: Array, outcome: Outcome) -> Bounds | None:
        """P(Y < y) and P(Y ≤ y) at the outcome's `y`, if the model has a distribution."""
        mean = self.mean(eta, record.extras)
        if record.response.by_class:
            below = (mean * (np.arange(len(mean))[:, None] < outcome.y)).sum(0)
            return below, below + np.take_along_axis(mean, outcome.y[None], 0)[0]
        # An exact fit has no spread to scale by.
        return self.family.probability_bounds(outcome.y, mean[0], outcome.size, record.dispersion or np.nan)

    # Verbs that need more than a likelihood

    def residuals(self, record: "Record", kind: str, seed: int | None) -> Array:
        """A residual for each row used."""
        raise self.without_residuals("residuals()")

    def row_measures(self, record: "Record", verb: str) -> "RowMeasures | None":
        """Each row's leverage and scaled residuals, if the model has them."""
        return None

    def without_residuals(self, verb: str) -> NotAvailableError:
        return NotAvailableError(
            f"{verb} needs one residual for each row, and this {self.name} model has none. "
            "Use check(), or evaluate().plot()."
        )

    def to_statsmodels(self, record: "Record") -> Any:
        raise NotAvailableError(
            f"to_statsmodels() has no counterpart of this {self.key} model to fill. Use params and predict()."
        )
