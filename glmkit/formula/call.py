"""What a formula function is given: its call, and readers for its options."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import Learner, TransformState
from glmkit.formula.values import Factor, Logical, Matrix, as_factor, as_number


@dataclass(frozen=True)
class Call:
    """One call in a formula. `per_row` says whether its arguments come from the data.

    In `outside`, a call of `cut` leaves the rows beyond its breaks, and the first and last break.
    """

    node: Node
    transforms: TransformState
    counts: Array | None
    per_row: bool
    outside: dict[str, tuple[Array, float, float]] = field(default_factory=dict)

    def learn(self, values: Array, learner: Learner, degree: int | None = None) -> Any:
        """What the learner made of these values in the training rows."""
        if not self.per_row:
            return TransformState().learn("", np.ravel(values), None, learner, degree)
        return self.transforms.learn(self.node.text, values, self.counts, learner, degree)


def column(value: Any) -> Array:
    """One column of numbers."""
    if isinstance(value, Matrix):
        if len(value.values) > 1:
            raise DataError("It needs one column, not a matrix.")
        return np.asarray(value.values[0])
    return np.atleast_1d(as_number(value))


def scalar(value: Any, name: str) -> float:
    number = as_number(value)
    if number.size != 1 or np.isnan(number).any():
        raise DataError(f"{name} must be one number.")
    return float(number.item())


def whole(value: Any, name: str, low: int, high: int) -> int:
    number = scalar(value, name)
    if not (number.is_integer() and low <= number <= high):
        raise DataError(f"{name} is {number:g}, but must be a whole number from {low} to {high}.")
    return int(number)


def flag(value: Any, name: str) -> bool:
    return bool(scalar(value, name))


def labels(value: Any) -> list[str]:
    """A constant such as `c("a", "b")` or `c(3, 1)`, as the names of levels."""
    factor = as_factor(value if isinstance(value, Factor | Logical | Matrix) else as_number(value))
    return [factor.levels[code] for code in np.ravel(factor.codes) if code >= 0]
