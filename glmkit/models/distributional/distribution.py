"""A distribution whose parameters, its coordinates, each range over all numbers. The first is the mean's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.rows import Outcome, Source
from glmkit.families import Link
from glmkit.families.family import Bounds

# A value of each coordinate: one for every row, or one for all. There may be leading axes for candidate models.
At = Sequence[Array]
# Past this log, a precision is infinite in double precision, and so has no derivatives.
SETTLED = 30.0
NEAR = float(np.log(1e3))


class Terms(NamedTuple):
    """Each row's log density, its score in each coordinate, and, if asked for, its information in each pair."""

    value: Array
    score: list[Array]
    information: dict[tuple[int, int], Array]

    def times(self, factor: Any, coordinate: int | None = None) -> "Terms":
        """All of it times a factor, or only the derivatives in one coordinate."""
        if factor is None:
            return self
        score = [own * factor if coordinate in (None, i) else own for i, own in enumerate(self.score)]
        pairs = {
            pair: own * factor if coordinate in (None, *pair) else own
            for pair, own in self.information.items()
        }
        return Terms(self.value * factor if coordinate is None else self.value, score, pairs)


class Trend(NamedTuple):
    """A combination of the coordinates on which the `present` rows depend.

    Where `side` is not 0 the row has nearly reached a limit, and would stay there along that sign of it.
    """

    direction: dict[int, Any]
    side: Array
    present: Any = True


class Edge(NamedTuple):
    """A coordinate that gives a simpler model when it is infinite, and what to say of `{response}` then."""

    coordinate: int
    sign: float
    message: str


class Distribution(ABC):
    """`size` is a row's number of trials, or the prior weight that divides its variance."""

    coordinates: int
    # The coordinates on which the mean depends.
    in_mean: tuple[int, ...] = (0,)
    edges: tuple[Edge, ...] = ()
    # Whether the response is a whole number, and whether a row's weight is its size instead of a repeat.
    discrete = sized = False

    @abstractmethod
    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms: ...

    @abstractmethod
    def mean(self, at: At) -> Array: ...

    @abstractmethod
    def mean_slopes(self, at: At) -> dict[int, Array]: ...

    @abstractmethod
    def variance(self, at: At, size: Any) -> Array: ...

    @abstractmethod
    def bounds(self, y: Array, at: At, size: Any) -> Bounds:
        """P(Y < y) and P(Y ≤ y)."""

    @abstractmethod
    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def start(self, source: Source) -> list[float]:
        """Rough coordinates for a model without predictors."""

    def trends(self, outcome: Outcome, at: At) -> list[Trend]:
        return [Trend({i: 1.0}, np.zeros(len(outcome.y))) for i in range(self.coordinates)]

    def informs(self, coordinate: int, outcome: Outcome) -> Any:
        """Which rows say anything about a coordinate."""
        return True


class Linked(Distribution):
    """One whose mean is the inverse link of the first coordinate."""

    def __init__(self, link: Link) -> None:
        self.link = link

    def mean(self, at: At) -> Array:
        return np.asarray(self.link.inverse(at[0]))

    def mean_slopes(self, at: At) -> dict[int, Array]:
        return {0: self.link.derivative(at[0])}


def settled(terms: Terms, coordinate: int, values: Array, limit: float = SETTLED) -> Terms:
    """The terms without derivatives in a coordinate wherever it is past a limit."""
    return terms.times(values < limit if values.max(initial=0) >= limit else None, coordinate)
