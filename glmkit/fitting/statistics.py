"""The numbers of a fit that take a pass over its rows. Each is computed when first asked for, and is saved."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from glmkit.arrays import Array, condensed, quantiles, quietly
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Block, Rows, Source
from glmkit.engine.solve import Controls, maximise
from glmkit.errors import DataError
from glmkit.fitting.baseline import learn

if TYPE_CHECKING:
    from glmkit.fitting.record import Record

Number = TypeVar("Number")


@dataclass(frozen=True)
class Statistic(Generic[Number]):
    """A function of a record that the record remembers. `length` is given for a vector, to check a file by."""

    compute: "Callable[[Record], Number]"
    length: "Callable[[Record], int] | None" = None

    @property
    def name(self) -> str:
        return self.compute.__name__

    def __call__(self, record: "Record") -> Number:
        known: dict[str, Number] = vars(record)
        if self.name not in known:
            known[self.name] = self.compute(record)
        return known[self.name]

    def __get__(self, record: "Record", owner: type) -> Number:
        return self(record) if record is not None else self


def vector(length: "Callable[[Record], int]") -> "Callable[[Callable[[Record], Array]], Statistic[Array]]":
    """Declare a statistic that is a vector of this length."""
    return partial(Statistic, length=length)


@Statistic
def nobs(record: "Record") -> float:
    count = record.source.totals[0]
    return int(count) if count.is_integer() else count


@Statistic
def deviance(record: "Record") -> float:
    return record.model.residual_deviance(record)


@Statistic
def null_deviance(record: "Record") -> float:
    return record.model.null_deviance(record)


@Statistic
def llf(record: "Record") -> float:
    value = record.model.fitted_loglik(record)
    return math.inf if not math.isnan(value) and record.exact else value


@Statistic
def llnull(record: "Record") -> float:
    return record.model.null_loglik(record)


@Statistic
def dispersion(record: "Record") -> float:
    return record.model.dispersion(record)


@vector(lambda record: record.layout.width)
def column_means(record: "Record") -> Array:
    return column_totals(record.source) / record.nobs


@vector(lambda record: max(len(record.response.labels), 2))
def baseline(record: "Record") -> Array:
    """What the prediction that ignores every predictor needs to know."""
    return learn(record.response, record.family, record.source)


@vector(lambda record: 2)
def ungrouped(record: "Record") -> Array:
    """How many single trials or cases the rows hold, and the log of the number of ways to arrange them."""
    return np.array([record.source.totals[1], record.model.log_arrangements(record)])


OF_ANY_FIT: tuple[Statistic[Any], ...] = (nobs, deviance, null_deviance, column_means, baseline)
OF_A_LIKELIHOOD: tuple[Statistic[Any], ...] = (*OF_ANY_FIT, llf, llnull, dispersion, ungrouped)


def quartiles(source: Source, on_block: Callable[[Block], Array]) -> Array:
    """The least, the quartiles and the greatest of a value that each row has."""

    def of_rows(rows: Rows) -> tuple[Array, Array | None]:
        return rows.per_row(on_block), rows.outcome.frequencies

    def merged(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return condensed(np.r_[left[0], right[0]], np.r_[left[1], right[1]], most=65_536)

    if isinstance(source, Rows):
        values, counts = of_rows(source)
    else:
        values, counts = source.over_partitions(lambda rows: condensed(*of_rows(rows)), merged)
    return quantiles(values, (0, 0.25, 0.5, 0.75, 1), counts)


def column_totals(source: Source) -> Array:
    return source.reduce(lambda block: block.x.transposed(block.outcome.counts + 0.0 * block.outcome.y))


@quietly
def fit_null(source: Source, likelihood: Likelihood) -> float:
    """The least deviance with only the intercept, if there is one, and the offset."""
    null = source.with_layout(replace(source.layout, variables={}, terms=()))
    try:
        fit = maximise(Problem.of(null, likelihood), Controls(1e-8, 2000, False), likelihood.null_start(null))
    except DataError:
        return np.nan
    return max(fit.deviance, likelihood.least_deviance) if fit.converged else np.nan
