"""R's operators and plain functions, on values. Logic is three-valued, as in R."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from glmkit.arrays import Array, quantiles
from glmkit.errors import DataError, listing
from glmkit.formula import bases, factors, limits
from glmkit.formula.call import Call, column, scalar, whole
from glmkit.formula.memory import Learner, mean_of, spread_of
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


def _shaped_like(result: Array, *inputs: Any) -> Value:
    matrix = next((value for value in inputs if isinstance(value, Matrix)), None)
    return np.asarray(result) if matrix is None else Matrix(result, matrix.suffixes)


def _truth(value: Value) -> Array:
    return np.asarray(value.values if isinstance(value, Logical) else np.sign(np.abs(as_number(value))))


def _on_shared_levels(*values: Value) -> list[Factor]:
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
        made = _on_shared_levels(left, right)
    else:
        own = next((side for side in (left, right) if isinstance(side, Factor) and side.declared), own)
        if not own.ordered:
            raise DataError(
                f"{operator} means nothing for a factor without an order. Use ordered() or numbers."
            )
        levels = call.memory.recall(call.node.text, lambda: list(own.levels))
        if strangers := [
            level for side in (left, right) for level in as_factor(side).levels if level not in levels
        ]:
            raise DataError(f"There is no level {strangers[0]!r}. Choose one of {listing(levels)}.")
        made = [as_factor(side).recoded(levels) for side in (left, right)]
    return [np.where(factor.codes < 0, np.nan, factor.codes) for factor in made]


def binary(call: Call, operator: str, left: Value, right: Value) -> Value:
    """`left operator right`."""
    has_labels = isinstance(left, Factor) or isinstance(right, Factor)
    if operator == "%in%":
        if has_labels:
            left, right = _on_shared_levels(left, right)
        return Logical(np.isin(cells(left), cells(right)).astype(float))
    if operator == ":":
        if has_labels:
            return factors.interaction(call, left, right, sep=Factor(np.array(0), (":",)))
        start, stop = scalar(left, "The start of a range"), scalar(right, "The end of a range")
        limits.check_limit(
            abs(stop - start), limits.SEQUENCE, "The range has", "numbers", "Compare with < and >."
        )
        return np.asarray(
            start + np.sign(stop - start) * np.arange(math.floor(abs(stop - start) + 1e-10) + 1)
        )
    if operator in _ARITHMETIC:
        return _shaped_like(_ARITHMETIC[operator](as_number(left), as_number(right)), left, right)
    if operator in _COMPARISONS:
        a, b = _ranks(call, operator, left, right) if has_labels else (column(left), column(right))
        result = np.where(np.isnan(a) | np.isnan(b), np.nan, _COMPARISONS[operator](a, b))
        return Logical(result.reshape(np.broadcast_shapes(cells(left).shape[-1:], cells(right).shape[-1:])))
    a, b, decisive = _truth(left), _truth(right), float(operator[0] == "|")
    return Logical(np.where((a == decisive) | (b == decisive), decisive, np.minimum(a, b)))


def unary(operator: str, value: Value) -> Value:
    if operator in "!~":
        return Logical(1 - _truth(value))
    return _shaped_like(as_number(value) * (-1 if operator == "-" else 1), value)


def _elementwise(function: Callable[[Array], Array]) -> Callable[..., Value]:
    return lambda call, x: _shaped_like(function(as_number(x)), x)


def _log(call: Call, x: Value, base: Any = None) -> Value:
    if base is not None and (exact := {2.0: np.log2, 10.0: np.log10}.get(scalar(base, "base"))):
        return _shaped_like(exact(as_number(x)), x)
    return _shaped_like(np.log(as_number(x)) / (1 if base is None else np.log(as_number(base))), x)


def _round(call: Call, x: Value, digits: Any = 0) -> Value:
    return _shaped_like(np.round(as_number(x), whole(digits, "digits", -300, 300)), x)


def _parallel(keeping_missing: Any, skipping_missing: Any) -> Callable[..., Value]:
    def extreme(call: Call, *parts: Value, na_rm: Any = False) -> Value:
        choose = skipping_missing if scalar(na_rm, "na.rm") else keeping_missing
        return np.asarray(functools.reduce(choose, map(as_number, parts)))

    return extreme


def _alike(*parts: Value) -> tuple[list[Array], Callable[[Array], Value]]:
    """The parts as floats on one scale, and how to turn such floats back into their common kind."""
    if not any(isinstance(part, Factor) for part in parts):
        known = [part for part in parts if cells(part).ndim or not np.isnan(cells(part))]
        logical = bool(known) and all(isinstance(part, Logical) for part in known)
        return [as_number(part) for part in parts], Logical if logical else np.asarray
    made = _on_shared_levels(*parts)
    numbers = [np.where(factor.codes < 0, np.nan, factor.codes) for factor in made]
    return numbers, lambda codes: Factor(np.nan_to_num(codes, nan=-1).astype(np.intp), made[0].levels, False)


def _ifelse(call: Call, test: Value, yes: Value, no: Value) -> Value:
    (if_true, if_false), restore = _alike(yes, no)
    truth = _truth(test)
    result = restore(np.where(np.isnan(truth), np.nan, np.where(truth == 1, if_true, if_false)))
    return (
        call.memory.pooled(call.node.text, result) if isinstance(result, Factor) and call.per_row else result
    )


def _combine(call: Call, *parts: Value) -> Value:
    numbers, restore = _alike(*parts)
    if any(cells(part).size > limits.SEQUENCE for part in parts):
        raise DataError("c() is for constants, not for columns.")
    return restore(np.concatenate([np.zeros(0), *map(np.ravel, numbers)]))


def _cbind(call: Call, *parts: Value) -> Matrix:
    suffixes = [part.value if part.kind == "name" else str(i + 1) for i, part in enumerate(call.node.parts)]
    return Matrix(np.stack(np.broadcast_arrays(*map(column, parts))), tuple(suffixes))


def _seq(call: Call, from_: Any, to: Any, by: Any = None, length_out: Any = None) -> Array:
    start, stop = scalar(from_, "from"), scalar(to, "to")
    if length_out is not None:
        return np.linspace(start, stop, whole(length_out, "length.out", 1, limits.SEQUENCE))
    step = math.copysign(1, stop - start) if by is None else scalar(by, "by")
    return np.asarray(
        start
        + step
        * np.arange(
            whole(np.floor(np.divide(stop - start, step) + 1e-10), "Its length", 0, limits.SEQUENCE) + 1
        )
    )


def _statistic(learner: Learner, degree: int | None = None) -> Callable[..., Value]:
    """A summary of a column, frozen at the fit. Missing values are always left out."""
    return lambda call, x, *, na_rm=True: np.asarray(call.learn(column(x), learner, degree), dtype=float)


def _quantile(call: Call, x: Value, probs: Any = None, na_rm: Any = True, names: Any = False) -> Array:
    shares = np.linspace(0, 1, 5) if probs is None else as_number(probs)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise DataError("probs must lie between 0 and 1.")
    return np.asarray(call.learn(column(x), lambda v, n: quantiles(v, shares, n).tolist()), dtype=float)


def _as_numeric(call: Call, x: Value) -> Array:
    if not isinstance(x, Factor):
        return column(x) if isinstance(x, Matrix) else as_number(x)
    # As in R, text gives the numbers it spells and a factor the positions of its levels.
    if not x.declared and call.node.text not in call.memory.state:
        return x.lookup([to_float(level) for level in x.levels], np.nan)
    known = call.memory.recall(call.node.text, lambda: list(x.levels))
    made = x.led_by(known)
    if (made.codes >= len(known)).any():
        raise DataError(f"The level {made.levels[made.codes.max()]!r} was not in the training rows.")
    return made.lookup(np.arange(1.0, len(made.levels) + 1), np.nan)


_ELEMENTWISE = {
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "expm1": np.expm1,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceiling": np.ceil,
    "trunc": np.trunc,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "tanh": np.tanh,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    "I": lambda call, x: x,
    "offset": lambda call, x: as_number(x),
    "log": _log,
    "round": _round,
    "pmin": _parallel(np.minimum, np.fmin),
    "pmax": _parallel(np.maximum, np.fmax),
    "ifelse": _ifelse,
    "c": _combine,
    "cbind": _cbind,
    "seq": _seq,
    "mean": _statistic(mean_of, 1),
    "sd": _statistic(lambda v, n: spread_of(v, n, mean_of(v, n)), 1),
    "median": _statistic(lambda v, n: float(quantiles(v, 0.5, n))),
    "min": _statistic(lambda v, n: float(v.min())),
    "max": _statistic(lambda v, n: float(v.max())),
    "quantile": _quantile,
    "is.na": lambda call, x: Logical(is_missing(x).astype(float)),
    "as.numeric": _as_numeric,
    "as.integer": lambda call, x: np.trunc(_as_numeric(call, x)),
    "factor": factors.factor,
    "as.factor": factors.factor,
    "ordered": factors.ordered,
    "relevel": factors.relevel,
    "interaction": factors.interaction,
    "cut": factors.cut,
    "C": factors.with_contrast,
    "Treatment": factors.patsy_treatment,
    "Sum": factors.patsy_sum,
    "contr.treatment": factors.r_treatment,
    **dict.fromkeys(["Helmert", "Poly", "contr.sum", "contr.helmert", "contr.poly"], factors.named_contrast),
    "poly": bases.poly,
    "ns": bases.ns,
    "bs": bases.bs,
    "scale": bases.scale,
    "center": bases.center,
    "standardize": bases.standardize,
    "minmax": bases.minmax,
}
# Calls that give one answer for the whole column.
SUMMARIES = frozenset({"mean", "sd", "median", "min", "max", "quantile"})
# Calls by which the user declares their first argument to be categories.
DECLARATIONS = ("factor", "as.factor", "ordered", "C")
