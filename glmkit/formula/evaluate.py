"""Evaluates an expression by walking its tree. Nothing is handed to `eval`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, FormulaError, GlmkitError, caller, respelling, silenced, suggestion
from glmkit.formula import ambiguity, dates, functions, limits, operators
from glmkit.formula.call import Call
from glmkit.formula.factors import CONTRASTS
from glmkit.formula.snapshot import Snapshot, dimensions, own_rows_only, read_values
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, Logical, Matrix, Value, as_number, cells, missing_with, take

_BUILT_IN: dict[str, Any] = {
    "pi": np.array(np.pi),
    **{f"np.{name}": np.array(getattr(np, name)) for name in ("pi", "inf", "nan")},
    "T": Logical(np.array(1.0)),
    "F": Logical(np.array(0.0)),
}
# NumPy's summaries are frozen at the fit as R's are.
_NUMPY_SUMMARIES = {f"np.{name}": name for name in ("mean", "median", "min", "max", "quantile")}
_TAKE_TEXT_AS_TYPED = (*functions.DECLARATIONS, "tolower", "toupper")


def numpy_function(name: str) -> Callable[..., Any] | None:
    """The NumPy function of that name, if it works element by element and so is safe from any source."""
    module, _, attribute = name.partition(".")
    found = vars(np).get(attribute) if module in ("np", "numpy") else None
    elementwise = isinstance(found, np.ufunc) and found.signature is None and found.nout == 1
    return found if elementwise or (found is not None and attribute in ("where", "clip", "round")) else None


@dataclass(frozen=True)
class Bindings:
    """The caller's own constants and functions that a formula uses, as they were at the fit."""

    constants: Mapping[str, Value] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


def _find_in_caller(name: str) -> Any:
    """The caller's variable or function of that name, or None."""
    if "$" in name:
        table, _, member = name.partition("$")
        found = _find_in_caller(table)
        return (
            found[member]
            if member in getattr(found, "columns", found if isinstance(found, Mapping) else ())
            else None
        )
    frame, _ = caller()
    first, *attributes = name.split(".")
    found = frame.f_locals.get(first, frame.f_globals.get(first))
    for attribute in attributes:
        found = None if attribute.startswith("_") else getattr(found, attribute or "?", None)
    # R's my.knots is Python's my_knots.
    return _find_in_caller(name.replace(".", "_")) if found is None and attributes and first else found


@functools.lru_cache(maxsize=4096)
def mentions(node: Node) -> tuple[list[str], list[str]]:
    """The variables that an expression names, and the functions that glmkit does not provide."""
    called = [part.value for part in node.walk() if part.kind == "call"]
    known = (*functions.FUNCTIONS, *_NUMPY_SUMMARIES, "Q")
    schemes = CONTRASTS if "C" in called else ()
    variables = [name for name in node.names() if name not in schemes]
    return variables, [name for name in called if name not in known and not numpy_function(name)]


def _is_column(found: Any, name: str, node: Node, rows: int) -> bool:
    """Whether a caller's variable has an entry for each row, unlike breaks, knots or a set of labels."""
    if isinstance(found, str) or not hasattr(found, "__len__") or not dimensions(found):
        return False
    calls = "cut", "ns", "bs", "quantile", *functions.DECLARATIONS
    with_options = (part for part in node.walk() if part.is_call(*calls) or "%in%" in part.labels)
    if any(name in option.names() for part in with_options for option in part.parts[1:]):
        return False
    return node.kind == "name" or isinstance(found, pd.Series) or len(found) == rows


def _check_order(name: str, found: Any, data: Snapshot) -> None:
    """R matches `d$x` to the rows by position and pandas by index, so the two have to agree."""
    alike = "$" in name and isinstance(found, pd.Series) and len(found) == len(data)
    if alike and not found.index.equals(data.index):
        raise DataError(
            f"The rows of {name} are not labelled as the data's are, so they could be matched by position or by "
            "index. Add it to the data as a column, and name that."
        )


def capture(nodes: Sequence[Node], data: Snapshot, known: Bindings) -> tuple[Snapshot, Bindings]:
    """Look up in the caller what the data lack. Values with one entry for each row join the data."""
    constants, callables, columns = dict(known.constants), dict(known.functions), {}
    for node in nodes:
        if node.kind == "name" and node.value in data:
            continue
        names, called = mentions(node)
        for name in called:
            if name not in callables and callable(found := _find_in_caller(name)):
                callables[name] = found
        for name in names:
            if name in data or name in constants or name in columns or (name in _BUILT_IN and "." in name):
                continue
            found = _find_in_caller(name)
            if found is None or callable(found) or isinstance(found, ModuleType | Mapping):
                continue
            if _is_column(found, name, node, len(data)):
                _check_order(name, found, data)
                columns[name] = data.aligned(found, name)
            elif node.kind != "name":  # a stray constant must not hide a misspelt column
                constants[name] = read_values(found, name)
    data, bindings = data.with_columns(columns), Bindings(constants, callables)
    return _with_repeats(nodes, data, bindings), bindings


def _with_repeats(nodes: Iterable[Node], data: Snapshot, bindings: Bindings) -> Snapshot:
    """A `rep` with a value for each row becomes a column, so that it follows the rows into folds and samples."""
    for part in (
        part for node in nodes if "rep(" in node.text for part in node.walk() if part.is_call("rep")
    ):
        if part.text not in data:
            value = Evaluator(data, bindings, TransformState()).evaluate(part)
            data = data.with_columns({part.text: value}) if cells(value).size == len(data) else data
    return data


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[list[str], list[str], bool]:
    """The positional parameters, all named ones, and whether more positional arguments are taken."""
    listed = list(inspect.signature(function).parameters.values())[1:]
    named = [p for p in listed if p.kind is not p.VAR_POSITIONAL]
    positional = [p.name for p in named if p.kind is not p.KEYWORD_ONLY]
    return positional, [p.name for p in named], len(named) < len(listed)


def _match(function: Any, node: Node, arguments: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """R's matching of arguments: by name or its unique start, then by position."""
    positional, names, variadic = _parameters(function)
    keywords, rest = {}, []
    for keyword, argument in zip(node.labels, arguments, strict=True):
        spelt = keyword.lower().replace(".", "_")
        matches = [spelt] if spelt in names else [name for name in names if name.startswith(spelt)]
        if not keyword or node.is_call("c", "cbind"):  # their keywords only name the parts
            rest.append(argument)
        elif len(matches) == 1 and matches[0] not in keywords:
            keywords[matches[0]] = argument
        else:
            raise DataError(f"It has no argument {keyword!r}.{suggestion(keyword, names)}")
    open_names = [name for name in positional if name not in keywords]
    if variadic:
        return [keywords.pop(name) for name in positional if name in keywords] + rest, keywords
    if len(rest) > len(open_names):
        raise DataError("It has too many arguments.")
    return [], keywords | dict(zip(open_names, rest, strict=False))


def _to_python(value: Any) -> Any:
    """An argument as a Python function expects it."""
    if not isinstance(value, Factor | Logical | Matrix | np.ndarray | np.generic):
        return value
    if isinstance(value, Factor):
        plain = value.lookup(np.array(value.originals or value.levels, dtype=object), None)
    elif isinstance(value, Logical) and not np.isnan(value.values).any():
        plain = value.values.astype(bool)
    else:
        plain = as_number(value).T
    if plain.ndim == 0:
        item = plain.item()
        return int(item) if isinstance(item, float) and item.is_integer() and abs(item) < 1e15 else item
    return plain.copy()


@dataclass
class Evaluator:
    """Evaluates expressions on one table of data.

    `counts` are its rows' frequency weights, and `unfilled` is the table before imputation.
    """

    data: Snapshot
    bindings: Bindings
    transforms: TransformState
    counts: Array | None = None
    unfilled: Snapshot | None = None
    generated: int = 0
    outside: dict[str, tuple[Array, float, float]] = field(default_factory=dict)

    def variable(self, node: Node, declared: bool = False) -> Value:
        """An expression that has one value for each row. Text that is `declared` is taken as typed."""
        value = self.evaluate(node, declared)
        shape = (len(value.suffixes), len(self.data)) if isinstance(value, Matrix) else (len(self.data),)
        if not isinstance(value, Factor | Logical | Matrix | np.ndarray) or cells(value).shape != shape:
            raise FormulaError(f"{node.text} does not give one value for each of the {len(self.data)} rows.")
        return value

    def per_row(self, node: Node) -> bool:
        """Whether an expression's value comes row by row from the data."""
        if node.kind == "call" and _NUMPY_SUMMARIES.get(node.value, node.value) in functions.SUMMARIES:
            return False
        if node.is_call("rep") and node.text in self.data:
            return True
        if node.kind == "name" or node.is_call("Q"):
            return any(name in self.data and name not in self.bindings.constants for name in node.names())
        return any(map(self.per_row, node.parts))

    def evaluate(self, node: Node, declared: bool = False) -> Any:
        if node.kind == "name":
            return self.lookup(node.value, declared)
        if node.kind == "number":
            return np.array(node.value)
        if node.kind == "text":
            return Factor(np.array(0), (node.value,), declared=False)
        if node.kind == "constant":
            return None if node.value is None else Logical(np.array(float(node.value)))
        if node.kind == "group":
            return self.evaluate(node.parts[0], declared)
        if node.is_call("Q") and len(node.parts) == 1 and node.parts[0].kind == "text":
            return self.lookup(node.parts[0].value, declared)
        if node.is_call("rep") and node.text in self.data:
            if self.transforms.learning:
                self.transforms.state[node.text] = None
            return self.lookup(node.text, declared)
        if node.is_call("rep") and not self.transforms.learning and node.text in self.transforms.state:
            raise own_rows_only(node.text)
        if node.is_call("is.na") and self.unfilled is not None:  # it asks about the gaps that were filled
            return replace(self, data=self.unfilled, unfilled=None).evaluate(node)
        arguments = [
            CONTRASTS[part.value]
            if node.is_call("C") and place and part.kind == "name" and part.value in CONTRASTS
            else self.evaluate(part, declared or (place == 0 and node.is_call(*_TAKE_TEXT_AS_TYPED)))
            for place, part in enumerate(node.parts)
        ]
        if arguments and node.is_call(*functions.DECLARATIONS, "as.character"):
            arguments[0] = self.with_dates_as_labels(node.parts[0], arguments[0])
        elif node.kind == "chain":
            arguments = self.in_one_zone(node, arguments)
        elif node.is_call("as.Date") and len(arguments) == 1 and isinstance(arguments[0], np.ndarray):
            arguments = [dates.on_the_clock(arguments[0], self.zone(node.parts[0]) or "UTC")]
        try:
            value = self.apply(node, arguments)
        except GlmkitError as error:
            raise type(error)(f"In {node.text[:200]}: {error}") from error.__cause__
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            message = f"{node.text[:200]} cannot be evaluated: {error}. Check its arguments."
            raise FormulaError(message) from error
        if isinstance(value, np.ndarray) and (":" in node.labels or node.is_call("seq")):
            self.generated += value.size
            remedy = "Compare with < and >."
            limits.check_limit(self.generated, limits.SEQUENCE, "The ranges have", "numbers", remedy)
        return value

    def own_zone(self, name: str) -> str | None:
        """The zone of a column of dates in these rows."""
        data = self.data if self.unfilled is None else self.unfilled
        return dates.zone_of(data[name]) if name in data and name not in self.bindings.constants else None

    def learnt_zone(self, name: str) -> str | None:
        """The zone that a column of dates had at the fit."""
        if self.transforms.learning and (zone := self.own_zone(name)):
            self.transforms.state.setdefault(dates.zone_key(name), zone)
        return self.transforms.state.get(dates.zone_key(name))

    def zone(self, node: Node) -> str | None:
        """The zone of the instants in an expression. `as.Date` gives days of the calendar, which have none."""
        if node.kind == "name" or node.is_call("Q"):
            return next(filter(None, map(self.learnt_zone, node.names())), None)
        return None if node.is_call("as.Date") else next(filter(None, map(self.zone, node.parts)), None)

    def in_one_zone(self, node: Node, arguments: list[Any]) -> list[Any]:
        """Read quoted dates and calendar days in the time zone of the instants that they are combined with."""
        pairs = list(zip(node.parts, arguments, strict=True))
        if not ("as.Date" in node.text or any(isinstance(value, Factor) for value in arguments)):
            return arguments
        zones = [self.zone(part) if isinstance(value, np.ndarray) else None for part, value in pairs]
        if (zone := next(filter(None, zones), "UTC")) == "UTC":
            return arguments

        def read(part: Node, value: Any, own: str | None) -> Any:
            if isinstance(value, Factor) and not self.per_row(part):
                return dates.spelt(value, zone)
            is_days = isinstance(value, np.ndarray) and any(inner.is_call("as.Date") for inner in part.walk())
            return dates.as_instants(value, zone) if is_days and own is None else value

        return [read(part, value, own) for (part, value), own in zip(pairs, zones, strict=True)]

    def with_dates_as_labels(self, node: Node, value: Any) -> Any:
        zone = None
        if isinstance(value, np.ndarray) and node.kind == "name":
            zone = self.learnt_zone(node.value) or (self.own_zone(node.value) and "UTC")
        elif node.is_call("as.Date") and self.zone(node.parts[0]):
            zone = "UTC"
        key = f"dates of {node.text}"
        return self.transforms.pooled(key, dates.as_levels(value, zone)) if zone else value

    def lookup(self, name: str, declared: bool) -> Any:
        if name in self.bindings.constants:
            return self.bindings.constants[name]
        if name in _BUILT_IN:  # a column named T or pi must not turn into the constant when new data lack it
            if name in self.data and self.transforms.learning:
                self.transforms.state[name] = 1.0
            if name not in self.transforms.state:
                return _BUILT_IN[name]
        value = self.data[name]
        if isinstance(value, Factor):
            if (own := dates.zone_of(value)) and (zone := self.learnt_zone(name) or own) != own:
                value = dates.rezoned(value, zone)
            value = self.transforms.pooled(name, value)
            if self.transforms.learning and not (declared or value.declared):
                ambiguity.check_spelling(name, value.levels)
        return value

    def apply(self, node: Node, arguments: list[Any]) -> Any:
        if node.kind == "unary":
            return operators.unary(node.value, arguments[0])
        call = Call(node, self.transforms, self.counts, any(map(self.per_row, node.parts)), self.outside)
        if node.kind == "chain":
            result = arguments[0]
            for operator, right in zip(node.labels, arguments[1:], strict=True):
                result = operators.binary(call, operator, result, right)
            return result
        if function := functions.FUNCTIONS.get(_NUMPY_SUMMARIES.get(node.value, node.value)):
            rest, keywords = _match(function, node, arguments)
            return function(call, *rest, **keywords)
        return self.call_python(call, arguments)

    def call_python(self, call: Call, arguments: list[Any]) -> Value:
        """A NumPy function, or one of the caller's, which is given each column as a Series."""
        node = call.node
        from_numpy = numpy_function(node.value)
        function = from_numpy or self.bindings.functions.get(node.value)
        if function is None:
            hint = functions.ALTERNATIVES.get(node.value) or respelling(node.value, functions.FUNCTIONS)
            raise FormulaError(f"There is no function {node.value!r}.{hint or ' Define it in Python first.'}")
        rounds = node.value.endswith("round")
        # Further arguments would tell NumPy where to write its result.
        most = from_numpy.nin if isinstance(from_numpy, np.ufunc) else 2 if rounds else 3
        if from_numpy and (len(arguments) > most or {"out", "where", "dtype"} & set(node.labels)):
            raise DataError(f"It takes {most} argument{'s' * (most > 1)} in a formula.")
        if from_numpy is np.where and len(arguments) < 3:  # with one, it gives positions and not values
            raise DataError("It takes 3 arguments in a formula.")
        parts = zip(node.parts, arguments, strict=True)
        by_row = [self.per_row(part) and np.ndim(cells(value)) > 0 for part, value in parts]

        def run(rows: slice | Array) -> Value:
            positional, named = [], {}
            for place, (keyword, value) in enumerate(zip(node.labels, arguments, strict=True)):
                plain = _to_python(take(value, rows) if by_row[place] else value)
                if from_numpy is None and by_row[place] and plain.ndim == 1:
                    plain = pd.Series(plain)
                elif from_numpy and place < 2 and type(plain) is int and not rounds:
                    plain = float(plain)  # integers would overflow, or refuse a negative power
                if keyword:
                    named[keyword] = plain
                else:
                    positional.append(plain)
            with np.errstate(all="ignore"):
                return read_values(function(*positional, **named), node.text)

        if node.text in self.transforms.state and not self.transforms.learning:
            if (frozen := self.transforms.state[node.text]) is None:
                raise DataError(
                    "Its value for a row depends on the other rows, so it cannot be computed for new data. "
                    "Use scale(), mean() and their like, which are frozen at the fit, or add a column."
                )
            return np.asarray(frozen, dtype=float)
        result = run(slice(None))
        is_own_constant = from_numpy is None and not call.per_row
        if self.transforms.learning and is_own_constant and isinstance(result, np.generic):
            return np.asarray(self.transforms.recall(node.text, result.item), dtype=float)
        if self.transforms.learning and call.per_row:
            if cells(result).shape[-1:] != (len(self.data),):  # a summary, such as np.std(x)
                return np.asarray(self.transforms.recall(node.text, as_number(result).tolist))
            if from_numpy is None and not _works_row_by_row(run, [result, *compress(arguments, by_row)]):
                self.transforms.recall(node.text, lambda: None)
        # np.where would count an unknown condition as true.
        return missing_with(result, arguments[0]) if node.value.endswith(".where") else result


def _works_row_by_row(run: Callable[[slice | Array], Value], values: list[Value]) -> bool:
    """Whether a function gives rows the same values when it sees only those.

    `values` are its result and its arguments. Trying each extreme row alone reveals ranks, centring and clipping.
    """
    count = cells(values[0]).shape[-1]
    if not count:
        return True
    alone = {0, count - 1}
    for value in values:
        first = np.atleast_2d(cells(value))[0].astype(float)
        alone.update(int(np.nan_to_num(side, nan=-np.inf).argmax()) for side in (first, -first))
    scattered = np.arange(count)[:: -max(count // 200, 2)]
    for rows in (scattered, *(np.array([row]) for row in sorted(alone))):
        try:
            with silenced():
                part, expected = (np.ravel(_to_python(v)) for v in (run(rows), take(values[0], rows)))
        except Exception:  # the user's function may refuse few rows in any way it likes
            return False
        if part.shape != expected.shape:
            return False
        if object in (part.dtype, expected.dtype):
            if not ((part == expected) | (pd.isna(part) & pd.isna(expected))).all():
                return False
        elif not np.allclose(part, expected, rtol=1e-9, atol=1e-14, equal_nan=True):
            return False
    return True
