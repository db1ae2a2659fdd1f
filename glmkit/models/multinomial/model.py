"""The multinomial logit: a linear predictor for the log odds of each class against the first."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.engine.likelihood import Likelihood
from glmkit.errors import FormulaError
from glmkit.fitting.prepare import Coding
from glmkit.fitting.recipe import Recipe
from glmkit.formula.snapshot import Snapshot
from glmkit.models.classes.model import ClassModel, ClassPrintout
from glmkit.models.multinomial.likelihood import MultinomialLikelihood, class_probabilities
from glmkit.report.table import Table
from glmkit.report.text import LINE_WIDTH


def _in_panels(frame: pd.DataFrame) -> str:
    """A wide matrix, with as many columns at a time as fit a line."""
    panels, start = [], 0
    for stop in range(1, frame.shape[1] + 1):
        text = repr(Table(frame.iloc[:, start:stop]))
        if stop - start > 1 and text.index("\n") > LINE_WIDTH:
            panels.append(repr(Table(frame.iloc[:, start : stop - 1])))
            start = stop - 1
    return "\n".join([*panels, repr(Table(frame.iloc[:, start:]))])


class MultinomialPrintout(ClassPrintout):
    def description(self) -> str:
        return "multinomial"

    def response_notes(self) -> list[str]:
        return [f"Reference class: {self.record.response.name} = {self.record.response.labels[0]}"]

    def estimate_lines(self) -> list[str]:
        classes, columns = list(self.record.response.labels[1:]), list(self.record.layout.names)
        if not columns:
            return ["No coefficients"]
        estimates = pd.DataFrame(self.record.estimates.reshape(len(classes), -1), classes, columns)
        return ["Coefficients:", _in_panels(estimates)]


@dataclass(frozen=True, eq=False)
class Multinomial(ClassModel):
    name = "multinomial"
    response_kind = "unordered"
    printout = MultinomialPrintout

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        if recipe.request.offsets:
            raise FormulaError(
                "A multinomial model has a predictor for each class, so it takes no offset. Remove it."
            )
        return recipe, data

    def likelihood(self, coding: Coding) -> Likelihood:
        return MultinomialLikelihood(len(coding.response.labels))

    def parts(self, coding: Coding) -> tuple[str, ...]:
        return coding.response.labels[1:]

    def mean(self, eta: Array, extras: Array) -> Array:
        return class_probabilities(eta)

    def jacobian(self, eta: Array, extras: Array) -> Array:
        mean = class_probabilities(eta)
        return np.asarray(mean[:, None] * (np.eye(len(mean))[:, 1:, None] - mean[1:]))

    def link_scale(self, predictors: int) -> tuple[str, Array]:
        """As in emmeans, each class's log probability is set against the mean of them all."""
        return "centred log-probability", np.eye(predictors + 1)[:, 1:] - 1 / (predictors + 1)
