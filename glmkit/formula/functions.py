"""The functions that a formula can call, by R's names."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, quantiles, total
from glmkit.errors import DataError, listing
from glmkit.formula import bases, contrasts, factors, limits, values
from glmkit.formula.call import Call, column, labels, scalar, whole
from glmkit.formula.operators import shaped_like, truth_of
from glmkit.formula.transforms import Learner, mean_of, spread_of
from glmkit.formula.values import Factor, Logical, Matrix, Value, as_factor, as_number, cells, is_missing


def _elementwise(function: Callable[[Array], Array]) -> Callable[..., Value]:
    return lambda call, x: shaped_like(function(as_number(x)), x)


def _log(call: Call, x: Value, base: Any = None) -> Value:
    if base is not None and (exact := {2.0: np.log2, 10.0: np.log10}.get(scalar(base, "base"))):
        return shaped_like(exact(as_number(x)), x)
    return shaped_like(np.log(as_number(x)) / (1 if base is None else np.log(as_number(base))), x)


def _round(call: Call, x: Value, digits: Any = 0) -> Value:
    """To the nearer of the two neighbouring decimals as they are stored, and on a tie to the even one."""
    numbers, unit = as_number(x), 10.0 ** whole(digits, "digits", -300, 300)
    below = np.floor(numbers * unit)
    down, up = below / unit, np.ceil(numbers * unit) / unit
    lean = (numbers - down) - (up - numbers)
    rounded = np.where((lean < 0) | ((lean == 0) & (below % 2 == 0)), down, up)
    return shaped_like(np.where(np.abs(below) < 1e15, rounded, numbers), x)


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
    made = values.on_shared_levels(*parts)
    numbers = [factor.float_codes() for factor in made]
    return numbers, lambda codes: Factor(np.nan_to_num(codes, nan=-1).astype(np.intp), made[0].levels, False)


def _ifelse(call: Call, test: Value, yes: Value, no: Value) -> Value:
    (if_true, if_false), restore = _alike(yes, no)
    truth = truth_of(test)
    result = restore(np.where(np.isnan(truth), np.nan, np.where(truth == 1, if_true, if_false)))
    if isinstance(result, Factor) and call.per_row:
        return call.transforms.pooled(call.node.text, result)
    return result


def _combine(call: Call, *parts: Value) -> Value:
    numbers, restore = _alike(*parts)
    if call.per_row:
        raise DataError("c() is for constants. Put columns side by side with cbind().")
    return restore(np.concatenate([np.zeros(0), *map(np.ravel, numbers)]))


def _cbind(call: Call, *parts: Value) -> Matrix:
    limits.check_limit(len(parts), limits.BASIS_SIZE, "It has", "columns", "Write them as terms.")
    given = zip(call.node.labels, call.node.parts, strict=True)
    suffixes = [keyword or (part.value if part.kind == "name" else "") for keyword, part in given]
    columns = np.stack(np.broadcast_arrays(*map(column, parts)))
    return Matrix(columns, tuple(suffixes) if any(suffixes) else contrasts.numbered(len(parts)))


def _chosen_columns(call: Call, x: Value, which: Value) -> Value:
    """`x[, 1]`, by R's positions from 1 or by name."""
    if not isinstance(x, Matrix):
        raise DataError("Only a matrix or a table of numbers has columns to choose.")
    names = x.suffixes if isinstance(which, Factor) else contrasts.numbered(len(x.suffixes))
    wanted = labels(which)
    if not isinstance(which, Factor) and all(own.startswith("-") and own[1:] in names for own in wanted):
        wanted = [own for own in names if f"-{own}" not in wanted]
    if unknown := [own for own in wanted if own not in names]:
        raise DataError(f"It has no column {unknown[0]}. Its columns are {listing(names)}.")
    places = [names.index(own) for own in wanted]
    named = call.node.parts[0].kind == "call" or x.suffixes != contrasts.numbered(len(x.suffixes))
    suffixes = tuple(x.suffixes[place] for place in places) if named else contrasts.numbered(len(places))
    return np.asarray(x.values[places[0]]) if len(places) == 1 else Matrix(x.values[places], suffixes)


def _rep(call: Call, x: Value, times: Any = 1, length_out: Any = None, each: Any = 1) -> Value:
    if call.per_row:
        raise DataError("rep() is for constants.")
    size, counts = cells(x).size, np.atleast_1d(as_number(times))
    if (counts < 0).any() or (counts % 1).any() or not size:
        raise DataError("It needs some values, and times must be whole numbers.")
    repeats = whole(each, "each", 1, limits.SEQUENCE)
    limits.check_limit(
        size * repeats * max(counts.max(), 1), 100 * limits.SEQUENCE, "It gives", "values", "Add a column."
    )
    places = np.repeat(np.arange(size), repeats)
    if length_out is not None:
        places = np.resize(places, whole(length_out, "length.out", 0, 100 * limits.SEQUENCE))
    else:
        places = (
            np.tile(places, int(counts[0])) if len(counts) == 1 else np.repeat(places, counts.astype(int))
        )
    return values.with_cells(x, np.ravel(cells(x))[places])


def _seq(call: Call, from_: Any, to: Any, by: Any = None, length_out: Any = None) -> Array:
    start, stop = scalar(from_, "from"), scalar(to, "to")
    if length_out is not None:
        return np.linspace(start, stop, whole(length_out, "length.out", 1, limits.SEQUENCE))
    step = math.copysign(1, stop - start) if by is None else scalar(by, "by")
    steps = whole(np.floor(np.divide(stop - start, step) + 1e-10), "Its length", 0, limits.SEQUENCE)
    return np.asarray(start + step * np.arange(steps + 1))


def _statistic(learner: Learner, degree: int | None = None) -> Callable[..., Value]:
    """A summary of a column, frozen at the fit. Missing values are always left out."""
    return lambda call, x, *, na_rm=True: np.asarray(call.learn(column(x), learner, degree), dtype=float)


def _extreme(choose: Any) -> Callable[..., Value]:
    """`min` and `max`, which take in all their arguments."""

    def extreme(call: Call, x: Value, *more: Value, na_rm: Any = True) -> Value:
        numbers = functools.reduce(choose, map(column, more), column(x))
        return np.asarray(call.learn(numbers, lambda v, _: float(choose.reduce(v))), dtype=float)

    return extreme


def _relabelled(change: Callable[[str], str]) -> Callable[..., Value]:
    """A function from text to text."""

    def relabel(call: Call, x: Value) -> Value:
        made = call.transforms.pooled(call.node.text, as_factor(x))
        return values.from_labels(made.codes, [change(level) for level in made.levels])

    return relabel


def _measured(measure: Callable[[str], float]) -> Callable[..., Array]:
    return lambda call, x: (made := as_factor(x)).lookup([measure(level) for level in made.levels], np.nan)


def _as_logical(call: Call, x: Value) -> Logical:
    spelt = _measured(lambda text: {"true": 1, "t": 1, "false": 0, "f": 0}.get(text.lower(), math.nan))
    return Logical(spelt(call, x) if isinstance(x, Factor) else truth_of(x))


def _quantile(call: Call, x: Value, probs: Any = None, na_rm: Any = True, names: Any = False) -> Array:
    shares = np.linspace(0, 1, 5) if probs is None else as_number(probs)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise DataError("probs must lie between 0 and 1.")
    return np.asarray(call.learn(column(x), lambda v, n: quantiles(v, shares, n).tolist()), dtype=float)


def _as_numeric(call: Call, x: Value) -> Array:
    """As in R, text gives the numbers it spells and a factor the positions of its levels.

    The training column decides which it is, whatever type new data have.
    """
    transforms, key = call.transforms, call.node.text
    if key not in transforms.state and not (transforms.learning and isinstance(x, Factor) and x.declared):
        if isinstance(x, Factor):
            return x.lookup(x.level_numbers(), np.nan)
        return column(x) if isinstance(x, Matrix) else as_number(x)
    made, source = as_factor(x), call.node.parts[0]
    drops_unused = source.is_call("factor", "droplevels") and len(source.parts) == 1
    known = transforms.recall(key, lambda: transforms.used(made) if drops_unused else list(made.levels))
    made = made.led_by(known)
    if (made.codes >= len(known)).any():
        raise DataError(f"The level {made.levels[made.codes.max()]!r} was not in the training rows.")
    return made.lookup(np.arange(1.0, len(made.levels) + 1), np.nan)


_ELEMENTWISE: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign")},
    **{name: getattr(np, name) for name in ("floor", "trunc", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ceiling": np.ceil,
    "plogis": lambda x: scipy.special.expit(x),
    "qlogis": lambda x: scipy.special.logit(x),
    "pnorm": lambda x: scipy.special.ndtr(x),
    "qnorm": lambda x: scipy.special.ndtri(x),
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
    "rep": _rep,
    "[": _chosen_columns,
    "mean": _statistic(mean_of, 1),
    "sd": _statistic(lambda v, n: spread_of(v, n, mean_of(v, n)), 1),
    "median": _statistic(lambda v, n: float(quantiles(v, 0.5, n))),
    "var": _statistic(lambda v, n: spread_of(v, n, mean_of(v, n)) ** 2, 1),
    "sum": _statistic(lambda v, n: float(total(v, n)), 1),
    "IQR": _statistic(lambda v, n: float(np.ptp(quantiles(v, [0.25, 0.75], n)))),
    "min": _extreme(np.fmin),
    "max": _extreme(np.fmax),
    "quantile": _quantile,
    "is.na": lambda call, x: Logical(is_missing(x).astype(float)),
    "xor": lambda call, x, y: Logical(np.abs(truth_of(x) - truth_of(y))),
    "as.logical": _as_logical,
    "as.character": _relabelled(str),
    "tolower": _relabelled(str.lower),
    "toupper": _relabelled(str.upper),
    "nchar": _measured(len),
    "as.Date": lambda call, x: (
        _measured(values.to_days)(call, x) if isinstance(x, Factor) else np.floor(as_number(x))
    ),
    **dict.fromkeys(["as.numeric", "as.double", "unclass"], _as_numeric),
    "as.integer": lambda call, x: np.trunc(_as_numeric(call, x)),
    **dict.fromkeys(["factor", "as.factor", "droplevels"], factors.factor),
    **dict.fromkeys(["ordered", "as.ordered"], factors.ordered),
    "addNA": factors.add_missing,
    "relevel": factors.relevel,
    "interaction": factors.interaction,
    "cut": factors.cut,
    "C": factors.with_contrast,
    "Treatment": factors.patsy_treatment,
    "Sum": factors.patsy_sum,
    "contr.treatment": factors.r_treatment,
    **dict.fromkeys(["Helmert", "Poly", "contr.sum", "contr.helmert", "contr.poly"], factors.named_contrast),
    "poly": bases.poly,
    "polym": bases.polym,
    "ns": bases.ns,
    "bs": bases.bs,
    "scale": bases.scale,
    "center": bases.center,
    "standardize": bases.standardize,
    "minmax": bases.minmax,
}
# Calls that give one answer for the whole column.
SUMMARIES = frozenset({"mean", "sd", "var", "sum", "IQR", "median", "min", "max", "quantile"})
# Calls by which the user declares their first argument to be categories.
DECLARATIONS = ("factor", "as.factor", "ordered", "as.ordered", "addNA", "C")
# What to write for functions of other packages.
ALTERNATIVES = {
    **dict.fromkeys(["s", "te", "cr", "rcs", "lo", "pspline"], " For a smooth curve, use ns(x, df = 4)."),
    **dict.fromkeys(["paste", "paste0"], " To cross factors, use interaction()."),
    "lag": " Compute it as a column first, as with data.x.shift().",
    "lead": " Compute it as a column first, as with data.x.shift(-1).",
    "diff": " Compute it as a column first, as with data.x.diff().",
    "Surv": " glmkit fits no survival models.",
    "strata": " For matched sets, use gk.clogit. For a survey's strata, pass strata=.",
    "Error": " For aov's Error(block/plot), use gk.lmer with (1 | block/plot), and then its anova().",
    "cluster": " Pass cluster= beside the formula.",
}
