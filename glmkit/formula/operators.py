"""R's operators, on values. Logic is three-valued, as in R."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError, listing
from glmkit.formula import dates, factors, limits, values
from glmkit.formula.call import Call, column, labels, scalar
from glmkit.formula.values import Factor, Logical, Matrix, Value, as_factor, as_number, cells, is_missing

_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": lambda base, power: base ** (power.item() if power.ndim == 0 else power),
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_EQUALITIES = {"==": np.equal, "!=": np.not_equal}
_COMPARISONS = _EQUALITIES | {"<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal}


def shaped_like(result: Array, *inputs: Any) -> Value:
    matrix = next((value for value in inputs if isinstance(value, Matrix)), None)
    return np.asarray(result) if matrix is None else Matrix(result, matrix.suffixes)


def truth_of(value: Value) -> Array:
    return np.asarray(value.values if isinstance(value, Logical) else np.sign(np.abs(as_number(value))))


def _ranks(call: Call, operator: str, left: Value, right: Value) -> list[Array]:
    """Numbers that compare as two values do when one of them holds labels."""
    own, other = (left, right) if isinstance(left, Factor) else (right, left)
    assert isinstance(own, Factor)
    is_text_column = not own.declared and own.codes.ndim
    beside_numbers = is_text_column and not isinstance(other, Factor | Logical)
    if beside_numbers and (operator not in _EQUALITIES or np.isnan(own.level_numbers()).all()):
        as_number(own)  # this refuses the text, where R would compare the digits as text
    declared = [side for side in (left, right) if isinstance(side, Factor) and side.declared]
    if operator in _EQUALITIES or not declared:
        return [factor.float_codes() for factor in values.on_shared_levels(left, right)]
    if not declared[0].ordered:
        raise DataError(f"{operator} means nothing for a factor without an order. Use ordered() or numbers.")
    levels = call.transforms.recall(call.node.text, lambda: list(declared[0].levels))
    made = [as_factor(left), as_factor(right)]
    if strangers := [level for factor in made for level in factor.levels if level not in levels]:
        raise DataError(f"There is no level {strangers[0]!r}. Choose one of {listing(levels)}.")
    return [factor.recoded(levels).float_codes() for factor in made]


def _as_compared(value: Value, other: Value) -> Value:
    """Quoted text beside a column of numbers or dates is the number or date that it spells."""
    if not (isinstance(value, Factor) and value.codes.ndim == 0 and isinstance(other, np.ndarray)):
        return value
    text = "".join(labels(value))
    if not math.isnan(number := dates.number_or_days(text)):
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
            left, right = values.on_shared_levels(left, right)
        found = np.isin(cells(left), cells(right)) | (is_missing(left) & is_missing(right).any())
        return Logical(found.astype(float))
    if operator == ":":
        if has_labels:
            return factors.interaction(call, left, right, sep=Factor(np.array(0), (":",)), lex_order=True)
        start, stop = scalar(left, "The start of a range"), scalar(right, "The end of a range")
        length = abs(stop - start)
        limits.check_limit(length, limits.SEQUENCE, "The range has", "numbers", "Compare with < and >.")
        return np.asarray(start + np.sign(stop - start) * np.arange(math.floor(length + 1e-10) + 1))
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
