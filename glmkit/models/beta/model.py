"""The families of `glm` whose response is, or rests on, a beta variable."""

from dataclasses import dataclass

import numpy as np

from glmkit.errors import DataError
from glmkit.families import Beta, BetaBinomial, Binomial, Family
from glmkit.families.links import DENSITY_SLOPES
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.record import Record
from glmkit.formula.terms import Formula
from glmkit.models.beta.distributions import BetaCount, BetaShare
from glmkit.models.distributional.distribution import Distribution
from glmkit.models.distributional.model import GlmRelative
from glmkit.models.glm.model import Glm


@dataclass(frozen=True, eq=False)
class BetaModel(GlmRelative):
    key = "beta"
    part_arguments = ("precision",)
    links = tuple(DENSITY_SLOPES)
    precision_name = "Phi"

    @classmethod
    def takes(cls, family: Family, formula: Formula) -> bool:
        return type(family) is Beta

    @property
    def density(self) -> Distribution:
        return BetaShare(self.family.link)


@dataclass(frozen=True, eq=False)
class BetaBinomialModel(BetaModel):
    key = "beta_binomial"

    @classmethod
    def takes(cls, family: Family, formula: Formula) -> bool:
        return type(family) is BetaBinomial

    @property
    def density(self) -> Distribution:
        return BetaCount(self.family.link)

    @property
    def limit_kind(self) -> str:
        return Glm(Binomial(self.family.link)).kind

    def check_data(self, coding: Coding, training: Training) -> None:
        super().check_data(coding, training)
        if not training.source.over_outcomes(lambda own: int(np.count_nonzero(own.size > 1.5))):
            raise DataError(
                f"Every row of {coding.response.name} is one trial, which cannot show over-dispersion. Give "
                "cbind(successes, failures), or use family='binomial' with cluster=."
            )

    def log_arrangements(self, record: Record) -> float:
        return Glm(Binomial()).log_arrangements(record)
