"""Zero-inflated and hurdle models: a part for the counts, and one for the zeros."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, GlmkitError
from glmkit.families import FAMILIES, NegativeBinomial, Poisson, as_family
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula.snapshot import Snapshot
from glmkit.models.counts.distributions import NegativeBinomialCount, PoissonCount, Whole
from glmkit.models.distributional.model import Distributional
from glmkit.models.distributional.tables import DistributionalPrintout
from glmkit.models.zeros.distributions import Hurdle, Inflated, Mixture
from glmkit.models.zeros.starts import InflatedLikelihood


class ZerosPrintout(DistributionalPrintout):
    def response_notes(self) -> list[str]:
        return [f"The zero part models the log odds {self.model.event.format(self.record.response.name)}."]


@dataclass(frozen=True, eq=False)
class ZerosModel(Distributional):
    sides = ("count_", "zero_")
    printout = ZerosPrintout
    # What the zero part gives the odds of.
    event: ClassVar[str]

    @property
    @abstractmethod
    def density(self) -> Mixture: ...

    @property
    def is_poisson(self) -> bool:
        return type(self.family) is Poisson

    @property
    def count(self) -> Whole:
        return PoissonCount() if self.is_poisson else NegativeBinomialCount()

    @property
    def distribution(self) -> str:
        return f"{self.name.replace('_', '-')} {self.family.name}"

    @property
    def limit_kind(self) -> str | None:
        return None if self.is_poisson else type(self)(FAMILIES["poisson"]).kind

    @property
    def dispersed_family(self) -> str | None:
        return "negative_binomial" if self.is_poisson else None

    def configured(self, arguments: dict[str, Any]) -> Model:
        family = arguments.pop("family", self.family)
        return type(self)(as_family("negative_binomial" if family == "negbin" else family))

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        if not (self.is_poisson or (type(self.family) is NegativeBinomial and math.isnan(self.family.theta))):
            raise GlmkitError(
                f"{self.name}() takes family='poisson' or 'negative_binomial', not {self.family.name}."
            )
        return super().checked(recipe, data)

    def check_data(self, coding: Coding, training: Training) -> None:
        super().check_data(coding, training)
        zeros, name = training.source.over_outcomes(lambda own: int((own.y == 0).sum())), coding.response.name
        if zeros == training.source.size:
            raise DataError(f"{name} is 0 in every row used, so there are no counts to model.")
        if not zeros:
            raise DataError(
                f"{name} is never 0, so there are no zeros to model. Use gk.glm, with family='truncated_poisson' "
                "or 'truncated_negative_binomial' if a 0 cannot occur."
            )

    @quietly
    def predictions(self, eta: Array, extras: Array) -> dict[str, Array]:
        return {"count": np.exp(eta[0]), "zero": self.density.zero_prediction(self.at(eta, extras))}

    def check_state(self, record: Record) -> bool:
        return super().check_state(record) and bool(record.layout.sections)


@dataclass(frozen=True, eq=False)
class ZeroInflated(ZerosModel):
    name = "zero_inflated"
    event = "of an excess zero in {}"
    likelihood_class = InflatedLikelihood
    divergence_cause = "Some rows have no excess zeros, or nothing but zeros"

    @property
    def density(self) -> Mixture:
        return Inflated(self.count)

    def headings(self) -> dict[str, str]:
        return {
            "count": f"Count model coefficients ({'poisson' if self.is_poisson else 'negbin'} with log link)",
            "zero": "Zero-inflation model coefficients (binomial with logit link)",
        }


@dataclass(frozen=True, eq=False)
class HurdleModel(ZerosModel):
    name = "hurdle"
    event = "that {} is above 0"
    divergence_cause = (
        "Some counts are predicted perfectly, as where a group has only zeros, no zeros, or only ones"
    )

    @property
    def density(self) -> Mixture:
        return Hurdle(self.count)

    def headings(self) -> dict[str, str]:
        return {
            "count": f"Count model coefficients (truncated {'poisson' if self.is_poisson else 'negbin'} with log link)",
            "zero": "Zero hurdle model coefficients (binomial with logit link)",
        }
