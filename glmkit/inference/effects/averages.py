"""Predictions and slopes averaged over the training rows, with some columns changed.

All the averages of a table share one pass. Only the terms that use a changed column are evaluated
again, and the derivatives in the parameters are sums Xᵀv over each block.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, total, weighted
from glmkit.engine.rows import Block
from glmkit.formula.blocks import DesignBlock
from glmkit.formula.values import as_number, take
from glmkit.inference.effects.columns import Choices, Columns, Part, Sample, crossed
from glmkit.inference.effects.delta import Estimability, Functions, Prediction
from glmkit.inference.effects.population import Population
from glmkit.inference.effects.slopes import slope
from glmkit.inference.tables.printout import log_response
from glmkit.lazy import cached_property

_ZERO, _STEP = 1e-7, 1e-3
# Beyond this many open directions, a row's position is told by this many random combinations of them.
_KEY_SIZE = 8


def _distinct(keys: Array) -> Array:
    """The distinct keys, as rows."""
    return np.asarray(pd.DataFrame(np.nan_to_num(keys.T).round(9)).drop_duplicates())


class Averager:
    """What all blocks share.

    Under separation the coefficients `beta` have further rows, which give each row of data a key: its
    position along the directions that the data leave open. Rows with one key diverge together.
    """

    def __init__(self, population: Population) -> None:
        self.population, self.record = population, population.record
        self.groups = population.averaging(balanced=False)
        likelihood, divergence = self.record.likelihood, self.record.solution.divergence
        self.predictors, self.separated = likelihood.predictors, divergence is not None
        self.beta = likelihood.split(self.record.solution.params)[0]
        if divergence is not None:
            directions, thresholds = likelihood.split(divergence.basis.T)
            directions = directions.reshape(-1, directions.shape[-1])
            if len(directions) > _KEY_SIZE:
                directions = np.random.default_rng(0).normal(size=(_KEY_SIZE, len(directions))) @ directions
            self.beta = np.vstack([self.beta, directions])
            self.zero_is_finite = bool((np.abs(thresholds) <= _ZERO).all())
            keys = population.rows.per_row(lambda block: block.x.times(directions))
            self.keys = scipy.spatial.KDTree(_distinct(keys))

    def estimability(self, eta: Array, observed: Array) -> Estimability:
        """A changed row has a known limit only if it diverges as some observed row does."""
        keys = eta[self.predictors :]
        moved = (np.abs(keys - observed[self.predictors :]) > _ZERO).any(0)
        keys = keys[:, moved & (np.abs(keys) > _ZERO).any(0) if self.zero_is_finite else moved]
        if not keys.size:
            return Estimability.FULL
        distances = self.keys.query(_distinct(keys), distance_upper_bound=10 * _ZERO)[0]
        return Estimability.LIMIT if np.isfinite(distances).all() else Estimability.DIVERGES

    def run(self, tasks: Sequence["Task"], sample: Sample | None = None) -> list[Functions]:
        """Each task's average, over all the rows unless a sample is given."""
        rows = sample or self.population.whole

        def work(block: Block) -> tuple[Functions, ...]:
            piece = Piece(self, block, rows.rows.design.arrays, *rows.of_block(block.rows))
            return tuple(task(piece) for task in tasks)

        return [own.mapped(own.value / rows.count, 1 / rows.count) for own in rows.rows.reduce(work)]


@dataclass(frozen=True)
class Piece:
    """A block of a sample, with the data's columns, what each row counts for, and its place among the fit's."""

    averager: Averager
    block: Block
    sample_arrays: Mapping[str, Array]
    columns: Columns
    counts: Array | None
    places: Array

    @cached_property
    def observed(self) -> Array:
        """The linear predictors, and under separation the keys."""
        return self.linear(self.averager.beta)

    @cached_property
    def prediction(self) -> Prediction:
        return self.predicted(self.observed, {})

    def predicted(self, eta: Array, changed: Mapping[str, Array]) -> Prediction:
        """The prediction at these linear predictors, with some variables replaced."""
        averager, eta = self.averager, eta[: self.averager.predictors]
        if averager.groups is not None:
            eta = np.vstack([eta, averager.groups.predictor(self.arrays | dict(changed), self.places)])
        return Prediction(averager.record, eta, averager.groups)

    def by_others(self, jacobian: Array, changed: Mapping[str, Array]) -> Array:
        """The summed derivatives in the parameters that are no coefficients: the extras, or the groups' own."""
        if (groups := self.averager.groups) is None:
            return np.asarray(jacobian[:, self.averager.predictors :].sum(-1))
        return groups.transposed(self.arrays | dict(changed), self.places, jacobian[0, -1])[None]

    @cached_property
    def arrays(self) -> dict[str, Array]:
        names = self.averager.record.layout.variables
        return {name: self.sample_arrays[name][..., self.block.rows] for name in names}

    def linear(self, beta: Array) -> Array:
        eta = self.block.x.times(beta)
        if self.block.outcome.offset is not None:
            eta[0] += self.block.outcome.offset
        return eta

    def design(self, part: Part, changed: Mapping[str, Array]) -> DesignBlock:
        """Some terms on these rows, with some of their variables replaced."""
        size = self.columns.size
        return part.design(self.arrays | dict(changed), size).block(slice(0, size))

    def counted(self, values: Array) -> Array:
        return weighted(values, self.counts)

    def total(self, values: Array) -> Array:
        return np.asarray(total(values, self.counts))


Task = Callable[[Piece], Functions]


def _summed(
    value: Array, by_column: Array, by_others: Array, estimability: Estimability
) -> tuple[Array, Array, Array]:
    """One setting's entries in `Functions`."""
    gradient = np.hstack([by_column.reshape(len(value), -1), by_others])
    return value, gradient, np.full(len(value), estimability)


class Change:
    """The mean prediction at each of several settings of some columns.

    With a `grid`, each of its rows is a setting. Without, the column is left as it is and then raised by `step`.
    """

    def __init__(
        self, population: Population, names: list[str], grid: Columns | None = None, step: float = 1
    ) -> None:
        layout, using = population.record.layout, population.using(names)
        self.names, self.grid, self.offsets = names, grid, population.offsets_using(names)
        self.count, self.step = 2 if grid is None else grid.size, step
        alike = [] if grid is None else [v for v in using if set(population.sources([v])) <= set(names)]
        self.by_row = [variable for variable in using if variable not in alike]
        self.arrays, self.undefined = ({}, np.zeros(2, bool)) if grid is None else grid.coded(alike)
        # A term that is the same in every row needs one row of the design for each setting.
        touched = [i for i, term in enumerate(layout.terms) if not set(using).isdisjoint(term.names)]
        constant = [i for i in touched if set(layout.terms[i].names) <= set(alike)]
        self.constant = Part.of(layout, constant)
        self.varying = Part.of(layout, [i for i in touched if i not in constant])
        self.constants = self.constant.design(self.arrays, self.count).matrix().T

    @classmethod
    def to(cls, population: Population, choices: Mapping[str, Choices]) -> "Change":
        return cls(population, list(choices), crossed(population.record, choices))

    def _columns(self, observed: Columns, setting: int) -> Columns:
        if self.grid is None:
            return observed.shifted(self.names[0], setting * self.step)
        rows = np.full(observed.size, setting)
        return observed.set({name: take(value, rows) for name, value in self.grid.values.items()})

    def __call__(self, piece: Piece) -> Functions:
        beta = piece.averager.beta.copy()
        beta[:, self.constant.places] = beta[:, self.varying.places] = 0
        rest = piece.linear(beta)
        rest[:1] -= sum(piece.columns.numbers(node) for node in self.offsets)
        sums = [self._at(piece, rest, setting) for setting in range(self.count)]
        return Functions(*map(np.array, zip(*sums, strict=True)))

    def _at(self, piece: Piece, rest: Array, setting: int) -> tuple[Array, Array, Array]:
        averager, size, undefined = piece.averager, piece.columns.size, self.undefined[setting]
        beta, predictors = averager.beta, averager.predictors
        eta = rest + (beta[:, self.constant.places] @ self.constants[setting])[:, None]
        arrays = {
            name: np.broadcast_to(array[..., setting, None], (*array.shape[:-1], size))
            for name, array in self.arrays.items()
        }
        if self.by_row or self.offsets:
            columns = self._columns(piece.columns, setting)
            by_row, gaps = columns.coded(self.by_row)
            arrays, undefined = arrays | by_row, undefined or gaps.any()
            eta[:1] += sum(columns.numbers(node) for node in self.offsets)
        varying = piece.design(self.varying, arrays) if self.varying.layout.terms else None
        if varying is not None:
            eta += varying.times(beta[:, self.varying.places])

        prediction = piece.predicted(eta, arrays)
        jacobian = piece.counted(prediction.jacobian)
        totals, by_column = jacobian.sum(-1), piece.block.x.transposed(jacobian[:, :predictors])
        by_column[..., self.constant.places] = totals[:, :predictors, None] * self.constants[setting]
        if varying is not None:
            by_column[..., self.varying.places] = varying.transposed(jacobian[:, :predictors])
        estimability = averager.estimability(eta, piece.observed) if averager.separated else Estimability.FULL
        estimability = Estimability.UNDEFINED if undefined else estimability
        return _summed(
            piece.total(prediction.mean), by_column, piece.by_others(jacobian, arrays), estimability
        )


class Slope:
    """The mean derivative of the prediction in a numeric column. Factors made from the column stay as they are.

    An `elasticity` is that of the prediction's log in the column's log. A logged response is such a log already.
    """

    def __init__(self, population: Population, name: str, elasticity: bool = False) -> None:
        layout, self.elasticity = population.record.layout, elasticity
        self.logged = log_response(population.record) if elasticity else None
        self.name, self.offsets = name, population.offsets_using([name])
        # A term is a product of its variables, so the product rule gives a part for each.
        self.parts = {
            variable: Part.of(layout, [i for i, term in enumerate(layout.terms) if variable in term.names])
            for variable in population.using([name])
            if layout.variables[variable].kind == "number"
        }
        self.nodes = population.variables
        self.spread = float(population.numbers(name)[0].std()) or 1.0

    def __call__(self, piece: Piece) -> Functions:
        averager, columns = piece.averager, piece.columns
        predictors, change = averager.predictors, np.zeros(piece.observed.shape)
        rates = {name: slope(columns, self.nodes[name], self.name, self.spread) for name in self.parts}
        designs = [
            (part.places, piece.design(part, {name: rates[name]})) for name, part in self.parts.items()
        ]
        for places, design in designs:
            change += design.times(averager.beta[:, places])
        for node in self.offsets:
            change[:1] += slope(columns, node, self.name, self.spread)

        moving, step = change[:predictors], _STEP * self.spread
        if averager.groups is not None:  # the groups' predictor moves too if the column is a random slope
            ends = [{name: piece.arrays[name] + h * rates[name] for name in rates} for h in (step, -step)]
            above, below = (averager.groups.predictor(piece.arrays | own, piece.places) for own in ends)
            moving = np.vstack([moving, (above - below) / (2 * step)])
        rate, second = piece.prediction.along(moving)
        whole = piece.prediction.jacobian
        if self.logged:
            factor = self.logged.unit * as_number(columns.values[self.name])
            rate, second, whole = rate * factor, second * factor, whole * factor
        elif self.elasticity:
            mean, x = piece.prediction.mean[:, None], as_number(columns.values[self.name])
            second, whole = (second - whole * rate[:, None] / mean) * x / mean, whole * x / mean
            rate = rate * x / mean[:, 0]
        second, whole = piece.counted(second), piece.counted(whole)
        jacobian, by_others = whole[:, :predictors], piece.by_others(second, {})
        if averager.groups is not None:
            by_others += (piece.by_others(whole, ends[0]) - piece.by_others(whole, ends[1])) / (2 * step)
        by_column = piece.block.x.transposed(second[:, :predictors])
        for places, design in designs:
            by_column[..., places] += design.transposed(jacobian)
        diverges = averager.separated and (np.abs(change[predictors:]) * self.spread > _ZERO).any()
        # The log of a prediction that tends to 0 has no slope.
        diverges = diverges or (self.elasticity and (np.abs(piece.observed[predictors:]) > _ZERO).any())
        estimability = Estimability.DIVERGES if diverges else Estimability.FULL
        sums = _summed(piece.total(rate), by_column, by_others, estimability)
        return Functions(*(entry[None] for entry in sums))
