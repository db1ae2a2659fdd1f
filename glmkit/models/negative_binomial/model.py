"""The negative binomial with θ estimated, as R's `glm.nb` fits and prints it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glmkit.covariance.covariance import NOT_SAVED
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.solve import Solution, maximise
from glmkit.errors import Caveat, ConvergenceWarning
from glmkit.families import Family, NegativeBinomial, Poisson
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.inference.comparison.tests import Tests
from glmkit.models.glm.likelihood import GlmLikelihood
from glmkit.models.glm.model import Glm
from glmkit.models.glm.tables import GlmPrintout, family_text
from glmkit.models.negative_binomial.likelihood import NegativeBinomialLikelihood


class NegativeBinomialTests(Tests):
    """Deviances under different θ do not compare, so the tables show the log-likelihood."""

    change_name = "LRT"
    deviance_name = residual_name = "-2 logLik"
    path_names = change_name, deviance_name


class NegativeBinomialPrintout(GlmPrintout):
    iteration_name = "Newton"

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        return {"family": family_text(self.record.family, "negative_binomial")} | roles

    def description(self) -> str:
        return f"{self.record.family.name} ({self.record.family.link.name})"

    def after_deviances(self) -> list[str]:
        model, lines = self.record.model, super().after_deviances()
        assert isinstance(model, EstimatedTheta)
        if math.isinf(model.theta):
            return lines
        error = model.theta * model.log_theta_error
        places = max(2 - int(np.floor(np.log10(error))), 0) if 0 < error < np.inf else 3
        lines += ["", "", f"{'Theta':>19}:  {model.theta:.{places}f}"]
        if self.record.recipe.robust:  # θ's error rests on the plain likelihood
            return lines
        lines += [f"{'Std. Err.':>19}:  {error:.{places}f}"]
        return [*lines, "", f" 2 x log-likelihood:  {round(2 * self.record.llf, 3):.{max(places, 3)}f}"]


@dataclass(frozen=True, eq=False)
class EstimatedTheta(Glm):
    """Once fitted, the `family` holds θ at its estimate, or is the Poisson if θ is infinite.

    `joint` is the maximum with log θ as its last parameter, so that every refit estimates θ again.
    """

    log_theta_error: float = field(default=math.nan, repr=False)
    joint: Solution | None = field(default=None, repr=False, metadata=NOT_SAVED)

    key = "negative_binomial"
    distribution = "Negative Binomial"
    nuisance_count = 1
    batches_folds = False
    printout, tests = NegativeBinomialPrintout, NegativeBinomialTests

    @classmethod
    def claims(cls, family: Family, method: str) -> bool:
        return method == "ml" and isinstance(family, NegativeBinomial) and math.isnan(family.theta)

    @property
    def theta(self) -> float:
        return getattr(self.family, "theta", math.inf)

    @property
    def limit_kind(self) -> str:
        return Glm(Poisson(self.family.link)).kind

    def unfitted(self) -> Model:
        return EstimatedTheta(NegativeBinomial(link=self.family.link), self.link_given)

    def check_state(self, record: Record) -> bool:
        return type(self.family) in (NegativeBinomial, Poisson) and self.theta > 0

    def likelihood(self, coding: Coding) -> Likelihood:
        return (NegativeBinomialLikelihood if math.isnan(self.theta) else GlmLikelihood)(self.family)

    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        joint, source, link = super().fit(recipe, coding, training)[1], training.source, self.family.link
        theta = float(np.exp(joint.params[-1]))
        count, response = source.over_outcomes(lambda outcome: (len(outcome.y), outcome.y.sum()))
        # Counts that are all 0 say nothing of θ, and sending it to 0 would hide their separation.
        infinite = not response or theta > 1e6 * max(1, response / count)
        family = Poisson(link) if infinite else NegativeBinomial(theta, link)
        start = joint.params[:-1] if joint.regular and response else None
        held = maximise(Problem.of(source, GlmLikelihood(family)), start=start)
        model = replace(
            self, family=family, log_theta_error=float(np.linalg.norm(joint.root[-1])), joint=joint
        )
        return model, replace(held, iterations=joint.iterations, converged=held.converged and joint.converged)

    def nested(self, record: Record) -> tuple[Likelihood, Solution]:
        return NegativeBinomialLikelihood(self.unfitted().family), self.joint or record.solution

    def loglik(self, record: Record, deviance: Any) -> Any:
        return -deviance / 2

    def caveats(self, record: Record) -> list[Caveat]:
        message = (
            f"theta is infinite: {record.response.name} is no more dispersed than a Poisson count, "
            "so this is the Poisson fit. Use family='poisson'."
        )
        return super().caveats(record) + [(message, ConvergenceWarning)] * math.isinf(self.theta)
