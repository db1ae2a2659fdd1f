"""R's operators, on values. Logic is three-valued, as in R."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError, listing
from glmkit.formula import dates, factors, limits
from glmkit.formula.call import Call, column, labels, scalar
from glmkit.formula.values import (
    Factor,
    Logical,
    Matrix,
    Value,
    as_factor,
    as_number,
    cells,
    collation_key,
    is_missing,
    to_days,
    to_float,
)

_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": lambda base, power: base ** (power.item() if power.ndim == 0 else power),
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    ">": np.greater,
    "<=": np.less_equal,
    ">=": np.greater_equal,
}


def shaped_like(result: Array, *inputs: Any) -> Value:
    matrix = next((value for value in inputs if isinstance(value, Matrix)), None)
    return np.asarray(result) if matrix is None else Matrix(result, matrix.suffixes)


def truth_of(value: Value) -> Array:
    return np.asarray(value.values if isinstance(value, Logical) else np.sign(np.abs(as_number(value))))


def on_shared_levels(*values: Value) -> list[Factor]:
    made = [as_factor(value) for value in values]
    levels = sorted({level for factor in made for level in factor.levels}, key=collation_key)
    return [factor.recoded(levels) for factor in made]


def _ranks(call: Call, operator: str, left: Value, right: Value) -> list[Array]:
    """Numbers that compare as two values do when one of them holds labels."""
    own, other = (left, right) if isinstance(left, Factor) else (right, left)
    assert isinstance(own, Factor)
    if (
        not isinstance(other, Factor)
        and not own.declared
        and own.codes.ndim
        and not isinstance(other, Logical)
        and (operator not in ("==", "!=") or all(math.isnan(to_float(level)) for level in own.levels))
    ):
        as_number(own)  # R would compare the digits as text
    if operator in ("==", "!=") or not any(
        isinstance(side, Factor) and side.declared for side in (left, right)
    ):
        made = on_shared_levels(left, right)
    else:
        own = next((side for side in (left, right) if isinstance(side, Factor) and side.declared), own)
        if not own.ordered:
            raise DataError(
                f"{operator} means nothing for a factor without an order. Use ordered() or numbers."
            )
        levels = call.transforms.recall(call.node.text, lambda: list(own.levels))
        if strangers := [
            level for side in (left, right) for level in as_factor(side).levels if level not in levels
        ]:
            raise DataError(f"There is no level {strangers[0]!r}. Choose one of {listing(levels)}.")
        made = [as_factor(side).recoded(levels) for side in (left, right)]
    return [np.where(factor.codes < 0, np.nan, factor.codes) for factor in made]


def _as_compared(value: Value, other: Value) -> Value:
    """Quoted text beside a column of numbers or dates is the number or date that it spells."""
    if not (isinstance(value, Factor) and value.codes.ndim == 0 and isinstance(other, np.ndarray)):
        return value
    text = "".join(labels(value))
    number = to_days(text) if math.isnan(to_float(text)) else to_float(text)
    if not math.isnan(number):
        return np.array(number)
    if not np.isnan(other).all():  # a column of text that holds only gaps is read as numbers
        raise DataError(
            f"It compares numbers with the text {text!r}. Give a number, or a date as 2020-12-31."
        )
    return value


def binary(call: Call, operator: str, left: Value, right: Value) -> Value:
    """`left operator right`."""
    if operator in _COMPARISONS:
        left, right = _as_compared(left, right), _as_compared(right, left)
    elif operator == "%in%" and isinstance(left, np.ndarray) and isinstance(right, Factor):
        days = dates.spelt(right, "UTC")
        # Noted at the fit, because models saved by the first release matched no date with text.
        if days is not right and (call.transforms.learning or call.node.text in call.transforms.state):
            call.transforms.recall(call.node.text, lambda: ["dates"])
            right = days
    has_labels = isinstance(left, Factor) or isinstance(right, Factor)
    if operator == "%in%":
        if has_labels:
            left, right = on_shared_levels(left, right)
        found = np.isin(cells(left), cells(right)) | (is_missing(left) & is_missing(right).any())
        return Logical(found.astype(float))
    if operator == ":":
        if has_labels:
            return factors.interaction(call, left, right, sep=Factor(np.array(0), (":",)), lex_order=True)
        start, stop = scalar(left, "The start of a range"), scalar(right, "The end of a range")
        limits.check_limit(
            abs(stop - start), limits.SEQUENCE, "The range has", "numbers", "Compare with < and >."
        )
        return np.asarray(
            start + np.sign(stop - start) * np.arange(math.floor(abs(stop - start) + 1e-10) + 1)
        )
    if operator in _ARITHMETIC:
        return shaped_like(_ARITHMETIC[operator](as_number(left), as_number(right)), left, right)
    if operator in _COMPARISONS:
        a, b = _ranks(call, operator, left, right) if has_labels else (column(left), column(right))
        result = np.where(np.isnan(a) | np.isnan(b), np.nan, _COMPARISONS[operator](a, b))
        return Logical(result.reshape(np.broadcast_shapes(cells(left).shape[-1:], cells(right).shape[-1:])))
    a, b, decisive = truth_of(left), truth_of(right), float(operator[0] == "|")
    return Logical(np.where((a == decisive) | (b == decisive), decisive, np.minimum(a, b)))


def unary(operator: str, value: Value) -> Value:
    if operator in "!~":
        return Logical(1 - truth_of(value))
    return shaped_like(as_number(value) * (-1 if operator == "-" else 1), value)
