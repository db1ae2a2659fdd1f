"""The cumulative link model: link(P(Y ≤ k)) is threshold k less the linear predictor."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.rows import Block
from glmkit.engine.solve import Solution
from glmkit.errors import DataError, FormulaError, check_choice, listing
from glmkit.families import Categorical, as_family
from glmkit.families.links import DENSITY_SLOPES
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula.layout import INTERCEPT
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.terms import Formula
from glmkit.formula.values import Factor, collation_key, to_float
from glmkit.models.classes.model import ClassModel, ClassPrintout
from glmkit.models.ordinal.likelihood import OrdinalLikelihood
from glmkit.models.ordinal.partial import PartialOddsLikelihood
from glmkit.models.ordinal.proportional import OrdinalChecks
from glmkit.report.table import named_values


def _merely_alphabetical(factor: Factor) -> bool:
    """Whether text is in an order that sorting would give it, as pandas, R or a database sorts."""
    texts = factor.originals or factor.levels
    if factor.ordered or not factor.unranked or not all(isinstance(text, str) for text in texts):
        return False
    if all(low < high for low, high in itertools.pairwise(map(to_float, texts))):
        return False
    collations: tuple[Any, ...] = (
        str,
        str.casefold,
        collation_key,
        lambda text: collation_key("".join(filter(str.isalnum, text))),
    )
    return any(all(a <= b for a, b in itertools.pairwise(map(key, texts))) for key in collations)


class OrdinalPrintout(ClassPrintout):
    extras_name = "Thresholds"

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        return {"link": f'"{self.record.family.link.name}"'} | roles

    def response_notes(self) -> list[str]:
        return [f"Order: {' < '.join(self.record.response.labels)}. A positive slope favours later classes."]

    def estimate_lines(self) -> list[str]:
        names, count = self.record.names, self.slope_count
        estimates = self.record.estimates[self.record.shown]
        slopes = ["No coefficients"]
        if count:
            slopes = ["Coefficients:", named_values(names[:count], estimates[:count], 7, 1)]
        return [*slopes, "", "Thresholds:", named_values(names[count:], estimates[count:], 7, 1)]


@dataclass(frozen=True, eq=False)
class Ordinal(ClassModel):
    name = "ordinal"
    response_kind = "ordered"
    printout, checks = OrdinalPrintout, OrdinalChecks
    part_arguments = ("nominal",)

    def configured(self, arguments: dict[str, Any]) -> Model:
        if isinstance(link := arguments.pop("link", self.family.link), str):
            check_choice("link", link.lower(), DENSITY_SLOPES, {"logistic": " Use 'logit'."})
        return Ordinal(as_family(Categorical(), link))

    def for_formula(self, formula: Formula) -> Model:
        return (PartialOdds if formula.sections else Ordinal)(self.family)

    def check_state(self, record: Record) -> bool:
        return super().check_state(record) and type(self) is type(self.for_formula(record.formula))

    def nests_groups(self, record: Record, smaller: Record) -> bool:
        """A term's effects on the thresholds are nested only in the same."""
        nominal = [term.names for term in smaller.layout.terms if term.prefix]
        return super().nests_groups(record, smaller) and all(
            record.formula.find(own) is not None for own in nominal
        )

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        check_choice("link", self.family.link.name, DENSITY_SLOPES)
        if not (recipe.formula.intercept and all(own.intercept for own in recipe.formula.sections)):
            raise FormulaError("An ordinal model's thresholds are its intercepts. Remove the 0 or - 1.")
        return recipe, data

    def check_response(self, node: Node, value: Factor, levels: tuple[str, ...]) -> None:
        name = node.text
        if not value.declared:
            raise DataError(
                f"The response {name} is text, which does not say how {listing(levels)} are ordered. "
                f"Write ordered({name}, levels = c(...)), or make it an ordered Categorical."
            )
        if _merely_alphabetical(value):
            inner = node.parts[0].text if node.is_call("factor", "as.factor", "C") else name
            raise DataError(
                f"The response {name} has its levels in alphabetical order ({listing(levels)}), which may not be "
                f"their real order. Write ordered({inner}, levels = c(...)), lowest first, "
                "or make it pd.Categorical(values, categories=[...], ordered=True)."
            )

    def likelihood(self, coding: Coding) -> Likelihood:
        return OrdinalLikelihood(len(coding.response.labels), self.family.link)

    def extra_names(self, coding: Coding) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in itertools.pairwise(coding.response.labels))

    def mean(self, eta: Array, extras: Array) -> Array:
        return np.asarray(
            np.diff(self.family.link.inverse(self._cuts(eta, extras)), axis=0, prepend=0, append=1)
        )

    def _cuts(self, eta: Array, extras: Array) -> Array:
        return np.asarray(extras[:, None] - eta)

    def jacobian(self, eta: Array, extras: Array) -> Array:
        count = len(densities := self.family.link.derivative(self._cuts(eta, extras)))
        by_threshold = (np.eye(count + 1, count) - np.eye(count + 1, count, -1))[..., None] * densities
        return np.concatenate([-by_threshold.sum(1, keepdims=True), by_threshold], axis=1)

    def link_scale(self, predictors: int) -> tuple[str, Array]:
        return "latent", np.ones((1, 1))


class PartialOddsPrintout(OrdinalPrintout):
    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.slope_count = int((record.shown < record.layout.width).sum())

    def response_notes(self) -> list[str]:
        return [*super().response_notes(), "A positive effect on a threshold favours the classes below it."]


def _crossed_rows(likelihood: Likelihood, params: Array, block: Block) -> int:
    thresholds = block.x.times(likelihood.split(params)[0][1:])
    return int((np.diff(thresholds, axis=0) < -1e-8).any(0).sum())


@dataclass(frozen=True, eq=False)
class PartialOdds(Ordinal):
    """The nominal terms have an effect on each threshold. Where those cross, a row has no probabilities."""

    key = "partial_odds"
    printout = PartialOddsPrintout

    def likelihood(self, coding: Coding) -> Likelihood:
        return PartialOddsLikelihood(len(coding.response.labels), self.family.link).for_layout(coding.layout)

    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        solution = super().fit(recipe, coding, training)[1]
        if rows := training.source.reduce(partial(_crossed_rows, self.likelihood(coding), solution.params)):
            raise DataError(
                f"With nominal = {recipe.formula.arguments['nominal']}, the thresholds cross in {rows} of the rows, "
                "which makes some probabilities negative. Merge sparse classes or levels, or use gk.multinomial."
            )
        return self, solution

    def parts(self, coding: Coding) -> tuple[str, ...]:
        return "", *super().extra_names(coding)

    def extra_names(self, coding: Coding) -> tuple[str, ...]:
        return ()

    def named(self, part: str, column: str) -> str:
        return (
            column
            if not part
            else part
            if column == INTERCEPT
            else f"{part}:{column.removeprefix('nominal_')}"
        )

    def _cuts(self, eta: Array, extras: Array) -> Array:
        return np.where((np.diff(eta[1:], axis=0) < -1e-8).any(0), np.nan, eta[1:] - eta[0])

    def link_scale(self, predictors: int) -> tuple[str, Array]:
        """For each class but the first, the link of reaching it."""
        return f"cumulative {self.family.link.name}", np.c_[np.ones(predictors - 1), -np.eye(predictors - 1)]
