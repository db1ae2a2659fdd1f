"""The count families of `glm` whose likelihood is no GLM's."""

import math
from dataclasses import dataclass

from glmkit.families import Family, NegativeBinomial, Poisson, TruncatedNegativeBinomial, TruncatedPoisson
from glmkit.formula.terms import Formula
from glmkit.models.counts.distributions import NegativeBinomialCount, PoissonCount, Truncated
from glmkit.models.distributional.distribution import Distribution
from glmkit.models.distributional.model import GlmRelative
from glmkit.models.glm.model import Glm


@dataclass(frozen=True, eq=False)
class TruncatedPoissonModel(GlmRelative):
    key = "truncated_poisson"
    dispersed_family = "truncated_negative_binomial"

    @classmethod
    def takes(cls, family: Family, formula: Formula) -> bool:
        return type(family) is TruncatedPoisson

    @property
    def density(self) -> Distribution:
        return Truncated(PoissonCount())


@dataclass(frozen=True, eq=False)
class TruncatedThetaModel(GlmRelative):
    key = "truncated_negative_binomial"
    part_arguments = ("precision",)

    @property
    def limit_kind(self) -> str:
        return TruncatedPoissonModel(TruncatedPoisson()).kind

    @classmethod
    def takes(cls, family: Family, formula: Formula) -> bool:
        return type(family) is TruncatedNegativeBinomial

    @property
    def density(self) -> Distribution:
        return Truncated(NegativeBinomialCount())


@dataclass(frozen=True, eq=False)
class VaryingTheta(GlmRelative):
    key = "negative_binomial_precision"
    part_arguments = ("precision",)

    @property
    def limit_kind(self) -> str:
        return Glm(Poisson()).kind

    @classmethod
    def takes(cls, family: Family, formula: Formula) -> bool:
        return type(family) is NegativeBinomial and math.isnan(family.theta) and bool(formula.sections)

    @property
    def density(self) -> Distribution:
        return NegativeBinomialCount()
