"""The Tweedie family whose power and dispersion are estimated with the coefficients."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.problem import Problem
from glmkit.engine.solve import Solution, maximise
from glmkit.errors import DataError
from glmkit.families import Family, Tweedie
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula.terms import Formula
from glmkit.models.distributional.distribution import Distribution
from glmkit.models.distributional.model import GlmRelative
from glmkit.models.tweedie.distribution import LOWEST, CompoundPoisson, power_at


@dataclass(frozen=True, eq=False)
class EstimatedPower(GlmRelative):
    """Once fitted, the `family` holds the power at its estimate."""

    key = "tweedie"

    @classmethod
    def takes(cls, family: Family, formula: Formula) -> bool:
        return type(family) is Tweedie and math.isnan(family.power)

    @property
    def density(self) -> Distribution:
        return CompoundPoisson(self.family.link)

    def check_data(self, coding: Coding, training: Training) -> None:
        if not training.source.over_outcomes(lambda own: own.largest):
            raise DataError(
                f"{coding.response.name} is 0 in every row used, so there are no amounts to model."
            )

    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        model, solution = super().fit(recipe, coding, training)
        if solution.params[-1] < LOWEST + 1:
            # Near 1 the likelihood has spikes, so a long step may have passed a proper maximum.
            problem = Problem.of(training.source, self.likelihood(coding))
            is_power = np.arange(len(problem.free)) == len(problem.free) - 1
            near = maximise(replace(problem, free=problem.free & ~is_power), held=-1.5 * is_power)
            solution = maximise(problem, start=near.params)
            model = self.at_estimates(solution.params[-2:])
        if solution.params[-1] < LOWEST + 1:
            raise DataError(
                f"The Tweedie power runs to 1, as it does when the values of {coding.response.name} are multiples of "
                "one amount, and there the likelihood has no maximum. Use a count family, or fix the power."
            )
        return model, solution

    def at_estimates(self, extras: Array) -> Model:
        return replace(self, family=Tweedie(power_at(extras[1]), self.family.link))

    def unfitted(self) -> Model:
        return replace(self, family=Tweedie(None, self.family.link))

    def check_state(self, record: Record) -> bool:
        return type(self.family) is Tweedie and self.precision is None and not record.layout.sections

    def constants(self, record: Record) -> list[tuple[str, float, float]]:
        dispersion, power = self.reported_dispersion(record), power_at(record.extras[1])
        return [("Dispersion", dispersion, dispersion), ("Power", power, (power - 1) * (2 - power))]

    def reported_dispersion(self, record: Record) -> float:
        return math.exp(record.extras[0])
