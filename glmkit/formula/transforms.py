"""What a formula learns from its training rows: levels, knots, centres. It is plain data, frozen at the fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError
from glmkit.formula.values import Factor

Item = TypeVar("Item")
Result = TypeVar("Result")
# From values and their counts (None for once each) to lists and floats.
Learner = Callable[[Array, Array | None], Any]


@dataclass
class TransformState:
    """The learnt state by expression. While `learning`, what is not there yet is learnt and added."""

    state: dict[str, Any] = field(default_factory=dict)
    learning: bool = True
    sees_all_rows = True

    def recall(self, key: str, compute: Callable[[], Any]) -> Any:
        """The state under a key, computed from all the rows at once."""
        if key not in self.state:
            if not self.learning:
                raise DataError(f"The model holds nothing learnt for {key}. Fit it again.")
            self.state[key] = compute()
        return self.state[key]

    def learn(
        self, key: str, values: Array, counts: Array | None, learner: Learner, degree: int | None
    ) -> Any:
        """The state under a key, learnt from the values that are present.

        `degree` tells data in partitions what to pool: the moments that fix orthogonal polynomials
        of that degree, or, for None, the quantiles.
        """
        return self.recall(key, lambda: learner(*present(values, counts, required=True)))

    def gather(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Do independent pieces of work. Data in partitions learn for all of them in one pass."""
        return [work(item) for item in items]

    def pooled(self, key: str, factor: Factor) -> Factor:
        """The factor on the levels of all partitions. In memory there is only one."""
        return factor

    def used(self, factor: Factor) -> list[str]:
        """The levels that occur in the training rows."""
        return factor.used_levels()


def present(values: Array, counts: Array | None, required: bool = False) -> tuple[Array, Array | None]:
    """The values that are not missing, with their counts."""
    if not np.isfinite(values.sum()):
        if np.isinf(values).any():
            raise DataError(f"It got the value {values[np.isinf(values)][0]}. Remove or recode those rows.")
        known = ~np.isnan(values)
        values, counts = values[known], None if counts is None else counts[known]
    if required and not values.size:
        raise DataError("Every value is missing.")
    return values, counts


def mean_of(values: Array, counts: Array | None) -> float:
    return float(values.mean() if counts is None else values @ counts / counts.sum())


def spread_of(values: Array, counts: Array | None, centre: float, ddof: float = 1) -> float:
    """The root mean square distance from a centre."""
    rows = len(values) if counts is None else counts.sum()
    return float(np.sqrt(mean_of((values - centre) ** 2, counts) * np.divide(rows, rows - ddof)))
