"""Differences on the link scale between points of a balanced grid, as `pairwise` and `dose_response` take them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.fitting.record import Record
from glmkit.inference.effects import delta
from glmkit.inference.effects.columns import Choices
from glmkit.inference.effects.delta import Estimates, Functions, Prediction
from glmkit.inference.effects.grid import BalancedGrid, check_settings
from glmkit.inference.effects.population import Population
from glmkit.inference.tables.printout import log_response, scale_name


def on_grid(record: Record, grid: BalancedGrid) -> Prediction:
    eta = record.likelihood.split(record.solution.params)[0] @ grid.design.T
    eta[0] += grid.offset
    return Prediction(record, eta)


def grid_gradient(record: Record, grid: BalancedGrid, jacobian: Array) -> Array:
    """From derivatives in the predictors and the extras to (points, outputs, parameters)."""
    count = record.likelihood.predictors
    by_column = np.einsum("kpg,gc->gkpc", jacobian[:, :count], grid.design)
    return np.concatenate(
        [by_column.reshape(*by_column.shape[:2], -1), jacobian[:, count:].transpose(2, 0, 1)], axis=-1
    )


@dataclass(frozen=True)
class LinearPoints:
    """A linear predictor at each value of a column, in one cell of the grid. With nests, not every one `exists`."""

    record: Record
    gradient: Array
    offset: Array
    exists: Array

    def differences(self, first: Array, second: Array) -> Estimates:
        return delta.differences(self.record, self.gradient, self.offset, first, second)

    def less_the_first(self) -> Functions:
        others = np.arange(1, len(self.offset))
        found = self.differences(others, 0 * others)
        return Functions(found.value, self.gradient[1:] - self.gradient[0], found.estimability)


class LinearGrid:
    """A column's values within each combination of the `outer` columns. Any `fixed` ones are averaged over."""

    def __init__(
        self,
        population: Population,
        outer: Mapping[str, Choices],
        name: str,
        values: Choices,
        fixed: Mapping[str, Choices],
    ) -> None:
        check_settings(chosen := {**fixed, **outer, name: values})
        self.record, self.cells = population.record, math.prod(map(len, outer.values()))
        self.grid = BalancedGrid(population, [*outer, name], chosen)

    def points(self, mix: Array) -> Iterator[LinearPoints]:
        """In each cell, for a mix of the model's linear predictors."""
        grid, record = self.grid, self.record
        gradient = np.pad(np.kron(mix, grid.design), ((0, 0), (0, record.likelihood.extras)))
        offset = grid.offset * mix[0]
        if not record.model.mean_is_linked:  # its tangent at the estimates stands in for the link of the mean
            prediction, link = on_grid(record, grid), record.family.link
            value = link(prediction.mean[0])
            gradient = grid_gradient(record, grid, prediction.jacobian / link.derivative(value))[:, 0]
            offset = value - gradient @ record.solution.params
        parts = (np.split(own, self.cells) for own in (gradient, offset, grid.exists))
        return (LinearPoints(self.record, *own) for own in zip(*parts, strict=True))


def ratio_scale(record: Record) -> tuple[str, float]:
    """What a difference on the link scale is once it is exponentiated, and the natural log of the base."""
    if logged := log_response(record):
        return "ratio of geometric means" + f" of {logged.inner}" * bool(logged.shift), logged.unit
    if not record.model.mean_is_linked:
        return "ratio of means", 1.0
    return scale_name(record, True, of_mean=True).replace("coefficient", "difference"), 1.0
