"""A model with random effects. Its `likelihood` is that of the rows given their effects."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, total
from glmkit.covariance.covariance import NOT_SAVED
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Rows
from glmkit.engine.solve import Solution
from glmkit.errors import (
    Caveat,
    ConvergenceWarning,
    DataError,
    FormulaError,
    GlmkitError,
    listing,
    warn,
)
from glmkit.fitting.model import Model, with_rows
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import OF_A_LIKELIHOOD, fit_null, vector
from glmkit.fitting.weights import observation_weights
from glmkit.formula import limits
from glmkit.formula.frame import Frame
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import label
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.models.glm.influence import glm_row_measures
from glmkit.models.glm.model import Glm
from glmkit.models.mixed.checks import MixedChecks
from glmkit.models.mixed.edges import edge_caveats
from glmkit.models.mixed.effects import RandomEffects
from glmkit.models.mixed.estimates import Estimates
from glmkit.models.mixed.identified import lies_within
from glmkit.models.mixed.likelihood import MixedLikelihood
from glmkit.models.mixed.minimise import FLAT, Minimum, principal_axes
from glmkit.models.mixed.profile import Profile, Quantity
from glmkit.models.mixed.space import Face, Space
from glmkit.models.mixed.structure import RandomTerms, Structure
from glmkit.models.mixed.tables import MixedPrintout, scaled_quartiles
from glmkit.models.mixed.tests import MixedTests


@dataclass(frozen=True, eq=False)
class Fitted:
    """What later verbs need of a fit that has its rows. `covariances` are the parameters, in the response's units.

    `joint_root` holds their rows of the root of the covariance of all parameters. Its first columns go with
    the coefficients' root.
    """

    likelihood: MixedLikelihood
    covariances: Array
    joint_root: Array | None = None


@vector(lambda record: 2 + len(record.formula.groupings))
def latent_moments(record: Record) -> Array:
    """The variance of the fixed part, the mean linear predictor, and the mean variance of each grouping's effects."""
    rows, counts = record.trained("This").in_memory("This")[1], observation_weights(record, "This")
    eta = rows.per_row(lambda block: block.predictor(record.solution.params))
    fixed = eta if rows.outcome.offset is None else eta - rows.outcome.offset
    between = cast(RandomEffects, record.groups).variances(rows.design.arrays, rows.size).values()
    means = total(np.array([fixed, eta, *between]), counts) / (rows.size if counts is None else counts.sum())
    spread = np.average((fixed - means[0]) ** 2, weights=counts)
    return np.array([np.nan if record.solution.divergence else spread, *means[1:]])


def covariance_axes(space: Space, found: Minimum[Any]) -> tuple[Array, bool]:
    """A root of the inverse Hessian, and whether the design may fail to tell some parameters apart."""
    assert found.hessian is not None
    axes, shares = principal_axes(space, found.point, found.hessian)
    at_edge = Face(space, found.point.params, found.point.gradient).at_zero.any()
    in_doubt = bool(at_edge or shares.min(initial=1) < 100 * FLAT)
    return axes / np.sqrt(np.maximum(np.abs(shares), FLAT)), in_doubt


@dataclass(frozen=True, eq=False)
class Mixed(Glm):
    estimates: Estimates | None = field(default=None, repr=False)
    working: Fitted | None = field(default=None, repr=False, metadata=NOT_SAVED)

    takes_dask = batches_folds = False
    covariances = ("model",)
    group_kind, group_effects = "random", RandomEffects
    statistics = (*OF_A_LIKELIHOOD, scaled_quartiles, latent_moments)
    printout: ClassVar[type[MixedPrintout]] = MixedPrintout
    tests, checks = MixedTests, MixedChecks
    # The function that fits the model without random effects.
    plain: ClassVar[str]

    @property
    def fitted(self) -> Fitted:
        return with_rows(self.working)

    @property
    def found(self) -> Estimates:
        return cast(Estimates, self.estimates)

    @property
    def kind_without_groups(self) -> str:
        return f"{self.distribution} ({self.family.link.name})"

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        for node in recipe.formula.variables.values():
            if node.is_call("diag", "us", "cs", "ar1", "toep") and "|" in node.text:
                raise FormulaError(
                    f"{node.text} names a covariance structure. The two on offer are (x | g), which is "
                    "unstructured, and (x || g), which is diagonal."
                )
        if not recipe.formula.groups:
            raise FormulaError(
                f"{recipe.formula.text} has no random term. Add one, such as (1 | g), or use gk.{self.plain}."
            )
        if recipe.robust:
            raise GlmkitError(
                f"{self.name}() takes no sampling weights, and fractions can be no counts of cases or trials. "
                "Use whole numbers, or gk.glm or gk.gee with cluster= and sampling_weights=."
            )
        return recipe, data

    def check_state(self, record: Record) -> bool:
        terms = RandomTerms(record.formula, record.layout.variables)
        return self.estimates is not None and self.estimates.suits(terms) and not math.isnan(self.theta or 0)

    def set_up(self, coding: Coding, training: Training) -> tuple[Frame, Rows, Structure]:
        frame, rows = training.in_memory(f"{self.name}()")
        coding.layout.check_width(limits.COEFFICIENTS)
        for name, groups in frame.groups.items():
            if len(groups) < 2:
                only = ":".join(map(label, groups.labels[0]))
                raise DataError(f"{name} has only one level, {only!r}, so it has no variance. Drop its term.")
        terms = RandomTerms(frame.request.formula, coding.layout.variables)
        return frame, rows, Structure(terms, frame.groups, rows.design)

    def unfitted(self) -> Model:
        return replace(self, estimates=None, working=None)

    def nested(self, record: Record) -> tuple[Likelihood, Solution]:
        return self.fitted.likelihood, record.solution

    def nests_groups(self, record: Record, smaller: Record) -> bool:
        if not isinstance(smaller.model, Mixed):
            return not smaller.formula.groups
        return lies_within(smaller.model.fitted.likelihood.structure, self.fitted.likelihood.structure)

    def loglik(self, record: Record, deviance: Any) -> Any:
        return -deviance / 2

    def fitted_loglik(self, record: Record) -> float:
        return -record.solution.deviance / 2

    def null_loglik(self, record: Record) -> float:
        return -fit_null(record.trained("llnull").source, self.fitted.likelihood) / 2

    def log_arrangements(self, record: Record) -> float:
        return 0.0

    def dispersion(self, record: Record) -> float:
        return self.found.dispersion

    @property
    def group_parameters(self) -> int:
        return self.found.parameter_count

    def residual_df(self, record: Record, rank: Any) -> Any:
        """As in lme4, every parameter costs one."""
        return super().residual_df(record, rank) - (not self.family.fixed_dispersion)

    def is_quadratic(self, record: Record) -> bool:
        return False

    def profile_rises(self, record: Record, level: float) -> Array:
        return np.full(len(record.solution.params), scipy.special.chdtri(1, 1 - level))

    def profile(self, record: Record) -> tuple[Solution, Profile]:
        """The profile of the likelihood, and the fit without random effects on which its coefficients build."""
        likelihood, rows = self.fitted.likelihood, record.trained("confint() by profile").source
        fixed, objective, found = likelihood.general(Problem.of(rows, likelihood))
        return fixed.plain, Profile(objective, found)

    @threads.single_blas()
    def profile_bounds(self, record: Record, which: Array, rises: Array) -> Array:
        (plain, profile), bounds = self.profile(record), np.empty((len(which), 2))
        for own, place, rise in zip(bounds, which, rises, strict=True):
            if record.finite[place]:
                weights = np.pad(plain.root[place], (0, profile.objective.space.size - plain.root.shape[1]))
                own[:] = plain.params[place] + np.array(profile.bounds(Quantity.linear(weights), rise))
            else:
                own[:] = super().profile_bounds(record, place[None], rise[None])
        if lost := [record.names[place] for place in which[np.isnan(bounds).any(1)]]:
            message = f"The profile of {listing(lost)} could not be followed to a bound. Use method='wald'."
            warn(message, ConvergenceWarning)
        return bounds

    @abstractmethod
    def dispersion_bounds(self, bounds: Array) -> dict[str, Array]:
        """From the bounds of the last parameter, those that `confint` shows of it, by their name."""

    @abstractmethod
    def latent_residual(self, record: Record) -> float:
        """The variance of a row on the scale of the link, given its random effects."""

    def icc(self, record: Record) -> float:
        between = math.nan if self.found.dispersion_unknown else latent_moments(record)[2:].sum()
        return float(between / (between + self.latent_residual(record)))

    def r_squared(self, record: Record) -> tuple[float, float]:
        """Nakagawa and Schielzeth's shares of the latent variance: of the fixed part, and of both parts."""
        fixed, between = latent_moments(record)[0], latent_moments(record)[2:].sum()
        whole = fixed + between + self.latent_residual(record)
        both = math.nan if self.found.dispersion_unknown else fixed + between
        return float(fixed / whole), float(both / whole)

    def caveats(self, record: Record) -> list[Caveat]:
        if not record.solution.converged:
            message = (
                f"The fit did not converge in {record.solution.iterations} iterations, so these are not the "
                "estimates. Raise max_iter, or simplify the random terms."
            )
            return [(message, ConvergenceWarning)]
        return edge_caveats(record.formula, cast(RandomEffects, record.groups).terms, self.found, self.plain)

    def row_measures(self, record: Record, verb: str) -> RowMeasures:
        return glm_row_measures(record, verb, squares=record.dispersion * record.df_resid)

    def to_statsmodels(self, record: Record) -> Any:
        return Model.to_statsmodels(self, record)
