"""A fit as a frozen record: its recipe, its coding, its solution and its data, with the numbers that follow."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, quietly
from glmkit.engine.classes import MultinomialLikelihood, OrdinalLikelihood
from glmkit.engine.exponential import GlmLikelihood
from glmkit.engine.firth import FirthLikelihood
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.negative_binomial import NegativeBinomialLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Source
from glmkit.engine.solve import Solution, maximise
from glmkit.errors import NotAvailableError
from glmkit.families import Binomial, Family
from glmkit.fitting import baseline, statistics
from glmkit.fitting.prepare import Coding, Tally, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.sandwich import sandwich_root
from glmkit.formula.layout import Layout
from glmkit.formula.terms import Formula
from glmkit.lazy import cached_property

# The numbers that come from the rows. They are computed when first asked for, and all before saving.
FROM_ROWS = (
    "nobs",
    "deviance",
    "null_deviance",
    "llf",
    "llnull",
    "dispersion",
    "covariance_root",
    "cluster_count",
    "residual_quartiles",
    "column_means",
    "ungrouped",
    "naive",
    "penalised_statistics",
    "penalised_overall",
)


def likelihood_for(recipe: Recipe, coding: Coding, family: Family) -> Likelihood:
    classes = len(coding.response.labels)
    if recipe.has_classes:
        return (
            OrdinalLikelihood(classes, family.link)
            if recipe.model == "ordinal"
            else MultinomialLikelihood(classes)
        )
    if recipe.estimates_theta and family is recipe.family:
        return NegativeBinomialLikelihood(family)
    return FirthLikelihood(family) if recipe.method == "firth" else GlmLikelihood(family)


@dataclass(frozen=True, eq=False)
class Record:
    """A fitted model. A loaded one has no `training`, and knows the numbers in `FROM_ROWS` already.

    For a negative binomial with θ estimated, `family` and `solution` hold θ at its estimate, and
    `joint` is the solution with log θ as its last parameter.
    """

    recipe: Recipe
    coding: Coding
    tally: Tally
    family: Family
    solution: Solution
    training: Training | None
    joint: Solution | None = None

    @property
    def formula(self) -> Formula:
        return self.recipe.formula

    @property
    def layout(self) -> Layout:
        return self.coding.layout

    def trained(self, verb: str) -> Training:
        """The data, for a verb that needs them."""
        if self.training is None:
            raise NotAvailableError(
                f"{verb} needs the data's rows, and a loaded model holds none. Fit it again."
            )
        return self.training

    @property
    def source(self) -> Source:
        return self.trained("This").source

    def index(self, verb: str) -> pd.Index:
        """The labels of the rows used."""
        return self.trained(verb).in_memory(verb)[0].index.view()  # naming a result's index stays there

    @cached_property
    def likelihood(self) -> Likelihood:
        likelihood = likelihood_for(self.recipe, self.coding, self.family)
        return likelihood.on_columns(likelihood.columns(self.solution.estimated))

    @property
    def problem(self) -> Problem:
        return Problem(self.source, self.likelihood, self.solution.estimated)

    @property
    def nested_likelihood(self) -> Likelihood:
        """The likelihood under which other sets of terms are fitted."""
        return self.likelihood if self.joint is None else NegativeBinomialLikelihood(self.recipe.family)

    @cached_property
    def shown(self) -> Array:
        """The positions of the parameters that are reported: all but an ordinal model's idle intercept."""
        return np.arange(self.recipe.model == "ordinal", len(self.solution.theta))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the reported parameters."""
        columns, classes = self.layout.names, self.coding.response.labels
        if self.recipe.model == "multinomial":
            return tuple(f"{label}:{column}" for label in classes[1:] for column in columns)
        if self.recipe.model == "ordinal":
            return (*columns[1:], *(f"{low}|{high}" for low, high in itertools.pairwise(classes)))
        return columns

    def term_parameters(self, position: int) -> Array:
        """Which parameters belong to a term."""
        columns = np.zeros(self.layout.width, dtype=bool)
        columns[self.layout.spans[position]] = True
        return self.likelihood.parameters(columns) & ~self.likelihood.parameters(np.zeros_like(columns))

    @cached_property
    def finite(self) -> Array:
        """Which parameters have a finite estimate."""
        solution = self.solution
        return (
            solution.estimated
            if solution.divergence is None
            else solution.estimated & (solution.divergence.signs == 0)
        )

    @cached_property
    @quietly
    def estimates(self) -> Array:
        """All parameters: NaN where aliased, and ±inf or NaN where they diverge."""
        divergence = self.solution.divergence
        return np.where(
            self.finite, self.solution.theta, np.nan if divergence is None else divergence.signs * np.inf
        )

    @cached_property
    def errors(self) -> Array:
        root = self.covariance_root
        return np.where(self.finite, np.sqrt(np.vecdot(root, root)), np.nan)

    @cached_property
    def covariance(self) -> Array:
        return np.where(
            np.outer(self.finite, self.finite), self.covariance_root @ self.covariance_root.T, np.nan
        )

    @cached_property
    @quietly
    def statistics(self) -> Array:
        """Each estimate over its standard error; NaN where both are only the rounding of an exact fit."""
        ratios = self.estimates / self.errors
        if self.exact:
            ratios[self._signals < 1e-11 * self._signals.max()] = np.nan
        return ratios

    @cached_property
    @quietly
    def _signals(self) -> Array:
        """The size of each estimate in standard errors at a dispersion of 1."""
        sizes = np.abs(self.solution.theta) / np.linalg.norm(self.solution.root, axis=1)
        return np.where(self.finite, sizes, 0)

    @cached_property
    def exact(self) -> bool:
        """Whether the residuals that estimate the dispersion are only rounding error."""
        if self.family.fixed_dispersion or not self.finite.any():
            return False
        if not self.df_resid:
            return self.deviance <= 1e-12 * self.null_deviance or not self.df_null
        return bool(math.sqrt(self.dispersion * self.nobs) <= 1e-13 * self._signals.max())

    @cached_property
    def pvalues(self) -> Array:
        if self.penalised_statistics is not None:
            return np.asarray(scipy.special.chdtrc(1, self.penalised_statistics))
        return self.two_sided(self.statistics)

    @property
    def test_df(self) -> float:
        """The degrees of freedom of a t statistic: infinite where the dispersion is known."""
        return math.inf if self.family.fixed_dispersion else self.df_resid

    def two_sided(self, statistic: Any) -> Array:
        return np.asarray(2 * scipy.special.stdtr(self.test_df, -np.abs(statistic)))

    def critical_value(self, level: float) -> float:
        """The z or t quantile for a two-sided interval."""
        return float(scipy.special.stdtrit(self.test_df, (1 + level) / 2))

    @cached_property
    def nobs(self) -> float:
        count = self.source.totals[0]
        return int(count) if count.is_integer() else count

    @property
    def df_resid(self) -> float:
        return self.nobs - self.solution.rank

    @property
    def null_parameters(self) -> Array:
        """Which parameters the null model keeps."""
        return self.likelihood.parameters(np.arange(self.layout.width) < self.layout.intercept)

    @property
    def df_null(self) -> float:
        return self.nobs - int(self.null_parameters.sum())

    @cached_property
    def deviance(self) -> float:
        """Without any penalty."""
        if self.recipe.method != "firth":
            return max(self.solution.deviance, 0.0) + 0.0  # never -0
        return (
            Problem.of(self.source, GlmLikelihood(self.family)).evaluate(self.solution.theta, "none").deviance
        )

    @cached_property
    def null_deviance(self) -> float:
        plain = GlmLikelihood(self.family) if self.recipe.method == "firth" else self.likelihood
        return statistics.null_deviance(self.source, plain)

    def loglik(self, deviance: Any) -> Any:
        """The log-likelihood of any model of these rows, from its deviance under `nested_likelihood`."""
        if self.recipe.has_classes or self.joint is not None:
            return -deviance / 2
        if self.family.fixed_dispersion:
            return self._saturated_loglik - deviance / 2
        return statistics.loglik_with_dispersion(self.source, self.family, deviance)

    @cached_property
    def _saturated_loglik(self) -> float:
        return float(statistics.saturated_loglik(self.source, self.family, np.ones(1))[0])

    @cached_property
    def llf(self) -> float:
        value = float(self.loglik(self.deviance if self.joint is None else self.joint.deviance))
        return math.inf if not math.isnan(value) and self.exact else value

    @cached_property
    def llnull(self) -> float:
        null = (
            self.null_deviance
            if self.joint is None
            else statistics.null_deviance(self.source, self.nested_likelihood)
        )
        return float(self.loglik(null))

    @property
    def parameter_count(self) -> int:
        """As an AIC counts them, with the dispersion or θ."""
        return self.solution.rank + (self.recipe.estimates_theta or not self.family.fixed_dispersion)

    def information_criterion(self, k: float) -> float:
        return -2 * self.llf + k * self.parameter_count

    @cached_property
    def dispersion(self) -> float:
        if self.family.fixed_dispersion:
            return 1.0
        return (
            statistics.pearson(self.source, self.family, self.solution) / self.df_resid
            if self.df_resid
            else math.nan
        )

    @cached_property
    def covariance_root(self) -> Array:
        """F such that the covariance of all parameters is FFᵀ. Going through F keeps the digits of xᵀVx."""
        if self.recipe.robust:
            return self._sandwich[0]
        return self.solution.root * math.sqrt(self.dispersion)

    @cached_property
    def cluster_count(self) -> int | None:
        return None if self.recipe.request.cluster is None else self._sandwich[1]

    @cached_property
    def _sandwich(self) -> tuple[Array, int]:
        return sandwich_root(self.problem, self.solution, self.cov_type, self.recipe.request.cluster)

    @property
    def cov_type(self) -> str:
        """The covariance in use. As in `vcovCL`, clusters default to HC1 for `lm` and to HC0 otherwise."""
        if self.recipe.cov_type != "model" or not self.recipe.robust:
            return self.recipe.cov_type
        return "HC1" if self.recipe.model == "lm" else "HC0"

    @cached_property
    def residual_quartiles(self) -> Array | None:
        """The least, the quartiles and the greatest of the deviance residuals."""
        return (
            None
            if self.recipe.has_classes
            else statistics.residual_quartiles(self.source, self.family, self.solution)
        )

    @cached_property
    def column_means(self) -> Array:
        totals = self.source.reduce(lambda b: b.x.transposed(b.outcome.counts * np.ones(len(b.outcome.y))))
        return np.asarray(totals / self.nobs)

    @cached_property
    def ungrouped(self) -> Array:
        """How many single trials or cases the rows hold, and the log of the number of ways to arrange them."""
        ways, family = 0.0, self.family
        if isinstance(family, Binomial) and not self.recipe.has_classes:
            ways = self._saturated_loglik - self.source.over_outcomes(
                lambda outcome: outcome.saturated_binomial
            )
        return np.array([self.source.totals[1], ways])

    @cached_property
    def naive(self) -> Array:
        """What the prediction that ignores every predictor needs to know."""
        return baseline.learn(self.recipe, self.coding.response, self.family, self.source)

    @cached_property
    def penalised_statistics(self) -> Array | None:
        """For Firth's method, each coefficient's penalised likelihood-ratio statistic."""
        return (
            statistics.penalised_tests(self.problem, self.solution) if self.recipe.method == "firth" else None
        )

    @cached_property
    def penalised_overall(self) -> float | None:
        """For Firth's method, the penalised likelihood-ratio statistic of all the terms together."""
        if self.recipe.method != "firth":
            return None
        null = maximise(Problem(self.source, self.likelihood, self.null_parameters))
        return max(null.deviance - self.solution.deviance, 0.0) if null.converged else math.nan

    @property
    def theta(self) -> float | None:
        """The negative binomial's θ."""
        if self.joint is not None and not hasattr(self.family, "theta"):
            return math.inf
        return getattr(self.family, "theta", None)
