"""The generalised linear model. Firth's, the negative binomial, `lm` and the elastic net build on it."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Array, fractional, total
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.rows import Block, Outcome, Rows
from glmkit.errors import DataWarning, check_choice, warn
from glmkit.families import Binomial, Categorical, Family, Gaussian, NegativeBinomial, Poisson, as_family
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import OF_A_LIKELIHOOD, Statistic
from glmkit.formula.terms import Formula
from glmkit.inference.comparison.tests import Tests
from glmkit.inference.diagnostics.checks import Checks
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.inference.tables.printout import Printout
from glmkit.models.glm import loglik
from glmkit.models.glm.checks import GlmChecks
from glmkit.models.glm.export import export
from glmkit.models.glm.influence import glm_row_measures
from glmkit.models.glm.likelihood import GlmLikelihood
from glmkit.models.glm.residuals import residual_quartiles, row_residuals
from glmkit.models.glm.tables import GlmPrintout, GlmTests


def _first_fraction(outcome: Outcome) -> list[float]:
    """A response that is no count, even as a rate times its weight, if there is one."""
    counts = outcome.y * (outcome.prior if outcome.trials is None else outcome.trials)
    return list(counts[fractional(counts, rounded=True) & (outcome.y != np.floor(outcome.y))][:1])


@Statistic
def _saturated_loglik(record: Record) -> float:
    return float(loglik.saturated_loglik(record.source, record.family, np.ones(1))[0])


@dataclass(frozen=True, eq=False)
class Glm(Model):
    """`link_given` says whether the link outlasts a change of family."""

    link_given: bool = field(default=False, repr=False)

    name = "glm"
    method = "ml"
    takes_dask = batches_folds = True
    covariances: ClassVar[tuple[str, ...]] = ("model", "HC0", "HC1", "HC2", "HC3")
    statistics = (*OF_A_LIKELIHOOD, residual_quartiles)
    printout: ClassVar[type[Printout]] = GlmPrintout
    checks: ClassVar[type[Checks]] = GlmChecks
    tests: ClassVar[type[Tests]] = GlmTests
    # The model that takes this one's place when the formula has effects after a |. No subclass inherits it.
    absorbing: ClassVar["type[Glm]"]
    # The models of other likelihoods that `glm` fits, each for the families that it `takes`.
    relatives: ClassVar[list[Any]] = []

    @classmethod
    def claims(cls, family: Family, method: str) -> bool:
        """Whether this subclass is the model that `glm` fits for these arguments."""
        return False

    def chosen_family(self, arguments: dict[str, Any]) -> tuple[Family, bool]:
        """The family that the arguments ask for, and whether its link was given."""
        if "family" not in arguments and "link" not in arguments:
            return self.family, self.link_given
        by_name = isinstance(arguments.get("family", ""), str)  # a family object brings its own link
        link = arguments.pop("link", self.family.link if self.link_given and by_name else None)
        if "family" not in arguments:
            arguments["family"] = self.family.with_link(self.family.default_link)
        return as_family(arguments.pop("family"), link), link is not None

    def configured(self, arguments: dict[str, Any]) -> Model:
        check_choice("method", method := arguments.pop("method", self.method), ("ml", "firth"))
        family, link_given = self.chosen_family(arguments)
        kind = next((kind for kind in Glm.__subclasses__() if kind.claims(family, method)), Glm)
        return kind(family, link_given)

    def for_formula(self, formula: Formula) -> Model:
        if (self.name, self.method) == ("glm", "ml"):
            for kind in self.relatives:
                if kind.takes(self.family, formula):
                    relative: Model = kind(self.family, link_given=self.link_given)
                    return relative
        absorbs = "absorbing" in vars(type(self)) and any(term.kind == "absorbed" for term in formula.groups)
        return self.absorbing(self.family, self.link_given) if absorbs else self

    def check_state(self, record: Record) -> bool:
        return not isinstance(self.family, Categorical) and not math.isnan(self.theta or 0)

    @property
    def distribution(self) -> str:
        return self.family.name

    @property
    def sparse_remedy(self) -> str:
        logistic = type(self.family) is Binomial and self.family.link.name == "logit"
        return ", or use method='firth'" * (logistic and not self.group_kind)

    def likelihood(self, coding: Coding) -> Likelihood:
        return GlmLikelihood(self.family)

    def mean(self, eta: Array, extras: Array) -> Array:
        return np.asarray(self.family.link.inverse(eta))

    def jacobian(self, eta: Array, extras: Array) -> Array:
        return np.broadcast_to(self.family.link.derivative(eta), eta.shape)[None]

    def loglik(self, record: Record, deviance: Any) -> Any:
        if self.family.fixed_dispersion:
            return _saturated_loglik(record) - deviance / 2
        return loglik.loglik_with_dispersion(record.source, self.family, deviance)

    def log_arrangements(self, record: Record) -> float:
        if not isinstance(self.family, Binomial):
            return 0.0
        ungrouped = record.source.over_outcomes(lambda own: own.saturated_binomial)
        return float(_saturated_loglik(record) - ungrouped)

    def null_deviance(self, record: Record) -> float:
        if isinstance(rows := record.source, Rows) and rows.outcome.offset is None:
            return loglik.deviance_about_the_mean(rows, self.family)
        return super().null_deviance(record)

    def dispersion(self, record: Record) -> float:
        """Pearson's χ² over its degrees of freedom, with the working weights of the covariance, as in R."""
        if self.family.fixed_dispersion or not record.df_resid:
            return 1.0 if self.family.fixed_dispersion else math.nan
        if type(self.family) is Gaussian and self.family.link.name == "identity":
            return record.deviance / record.df_resid
        likelihood, solution = GlmLikelihood(self.family), record.solution

        def on_block(block: Block) -> float:
            residuals, weights = likelihood.working(block, solution.params, solution.weights_at)
            return float(total(residuals * residuals, weights))

        return record.source.reduce(on_block) / record.df_resid

    def warn_of_data(self, record: Record) -> None:
        family, response = self.family, record.response
        counts = isinstance(family, Binomial | Poisson | NegativeBinomial) and family.fixed_dispersion
        if not counts or response.coded or record.recipe.robust:
            return
        source = record.trained("This").source
        if not source.whole and (fractions := source.over_outcomes(_first_fraction)):
            remedy = "Use family='quasipoisson'"
            if isinstance(family, Binomial):
                remedy = "Give the trials as weights=, or use family='quasibinomial'"
            warn(
                f"The response {response.name} gives counts that are not whole, such as {fractions[0]:g}, "
                f"so the standard errors and the AIC have no basis. {remedy}.",
                DataWarning,
            )

    def residuals(self, record: Record, kind: str, seed: int | None) -> Array:
        return row_residuals(record, kind, seed)

    def row_measures(self, record: Record, verb: str) -> RowMeasures:
        return glm_row_measures(record, verb)

    def to_statsmodels(self, record: Record) -> Any:
        return export(record)
