"""Logistic regression with Firth's penalty, which keeps every estimate finite."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.likelihood import Likelihood
from glmkit.errors import GlmkitError
from glmkit.families import Binomial, Family
from glmkit.fitting.model import Model, Need
from glmkit.fitting.prepare import Coding
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.terms import Formula
from glmkit.models.firth.likelihood import FirthLikelihood
from glmkit.models.firth.tables import FirthChecks, FirthPrintout, FirthTests, penalised_statistics
from glmkit.models.glm.model import Glm


@dataclass(frozen=True, eq=False)
class Firth(Glm):
    key = method = "firth"
    kind = "Firth binomial (logit)"
    batches_folds = False
    lacks: ClassVar[Mapping[Need, str]] = {
        "an AIC": "Firth's penalised likelihoods do not compare. Use drop1()."
    }
    statistics = (*Glm.statistics, penalised_statistics)
    printout, tests, checks = FirthPrintout, FirthTests, FirthChecks

    @classmethod
    def claims(cls, family: Family, method: str) -> bool:
        return method == "firth"

    def for_formula(self, formula: Formula) -> Model:
        if any(term.kind == "absorbed" for term in formula.groups):
            raise GlmkitError(
                "method='firth' cannot absorb effects. Write them as factor() terms, or use gk.clogit."
            )
        return self

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        if type(self.family) is not Binomial or self.family.link.name != "logit":
            raise GlmkitError(
                "method='firth' is for logistic regression. Use family='binomial' with the logit link."
            )
        if recipe.robust:
            raise GlmkitError(
                "method='firth' has its own tests, which assume independent, equally likely rows. Use method='ml' "
                "with cov_type, clusters, strata, and class, sampling or fractional weights."
            )
        return recipe, data

    def likelihood(self, coding: Coding) -> Likelihood:
        return FirthLikelihood(self.family)

    def pvalues(self, record: Record) -> Array:
        return np.asarray(scipy.special.chdtrc(1, penalised_statistics(record)[:-1]))
