"""The cumulative link model: link(P(Y ≤ k)) is threshold k less the linear predictor."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import Likelihood
from glmkit.errors import DataError, FormulaError, check_choice, listing
from glmkit.families import Categorical, as_family
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding
from glmkit.fitting.recipe import Recipe
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.values import Factor, collation_key, to_float
from glmkit.models.classes.model import ClassModel, ClassPrintout
from glmkit.models.ordinal.likelihood import DENSITY_SLOPES, OrdinalLikelihood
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
    printout = OrdinalPrintout

    def configured(self, arguments: dict[str, Any]) -> Model:
        return Ordinal(as_family(Categorical(), arguments.pop("link", self.family.link)))

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        check_choice("link", self.family.link.name, DENSITY_SLOPES)
        if not recipe.formula.intercept:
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
            np.diff(self.family.link.inverse(extras[:, None] - eta), axis=0, prepend=0, append=1)
        )

    def jacobian(self, eta: Array, extras: Array) -> Array:
        count, densities = len(extras), self.family.link.derivative(extras[:, None] - eta)
        by_threshold = (np.eye(count + 1, count) - np.eye(count + 1, count, -1))[..., None] * densities
        return np.concatenate([-by_threshold.sum(1, keepdims=True), by_threshold], axis=1)

    def link_scale(self, predictors: int) -> tuple[str, Array]:
        return "latent", np.ones((1, 1))
