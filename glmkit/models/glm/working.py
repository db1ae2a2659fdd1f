"""The linear model that stands in for a fit whose own scores and information no likelihood gives."""

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Outcome, Rows
from glmkit.engine.solve import Solution
from glmkit.families import Gaussian
from glmkit.formula.design import Design
from glmkit.formula.groups import Grouping
from glmkit.formula.layout import CodedTerm, Layout, Variable
from glmkit.models.glm.likelihood import GlmLikelihood


def working_model(columns: Array, residuals: Outcome, grouping: Grouping) -> tuple[Problem, Solution]:
    """The regression of residuals on whitened columns, whose information is the identity and whose estimates are 0."""
    width, size = columns.shape
    variable = Variable("x", "number", suffixes=tuple(map(str, range(width))))
    layout = (
        Layout({"x": variable}, (CodedTerm(("x",), (False,)),), False) if width else Layout({}, (), False)
    )
    rows = Rows(Design(layout, {"x": columns}, size), residuals, grouping)
    zeros, free = np.zeros(width), np.ones(width, dtype=bool)
    return Problem(rows, GlmLikelihood(Gaussian()), free), Solution(
        zeros, free, np.eye(width), zeros, 0.0, 0, True
    )
