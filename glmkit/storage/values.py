"""Numbers, labels, constants, contrasts and families, to the model file's types and back."""

import dataclasses
import datetime
import decimal
import math
import zoneinfo
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from glmkit import families
from glmkit.arrays import Array
from glmkit.errors import ModelFileError, NotAvailableError
from glmkit.families import Family, Link, NegativeBinomial, Power, Tweedie
from glmkit.families.links import LINKS
from glmkit.formula.contrasts import Contrast
from glmkit.formula.values import Factor, Logical, Matrix, Value, cells
from glmkit.storage import schema

_FAMILIES = families.FAMILIES | {"categorical": families.Categorical()}


class Damaged(ValueError):
    """What is wrong with a file, as a clause."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Damaged(fault)


def write_number(number: float) -> schema.Number:
    if math.isfinite(number):
        return float(number)
    return "NaN" if math.isnan(number) else "Inf" if number > 0 else "-Inf"


def write_array(array: Any) -> schema.Numbers:
    """The order in memory is kept, because it decides the order of sums and so their last digit."""
    if not isinstance(array, np.ndarray):
        raise ValueError(f"it holds a {type(array).__name__}")
    by_column = array.ndim == 2 and array.strides[0] < array.strides[1]
    values = array.astype(float).ravel("F" if by_column else "C").tolist()
    values = values if np.isfinite(array).all() else list(map(write_number, values))
    return schema.Numbers(list(array.shape), values, by_column, array.dtype == bool)


def read_array(_: Any, content: Any) -> Array:
    """The array that some content of a file stands for."""
    saved = msgspec.convert(content, schema.Numbers)
    count = len(saved.values)
    fits = math.prod(saved.shape) == count and max(saved.shape, default=0) <= 10**5 + count
    require(fits, "an array has the wrong size")
    array = np.array(saved.values, dtype=float).reshape(saved.shape, order="F" if saved.by_column else "C")
    return array != 0 if saved.logical else array


def shaped(array: Array | None, what: str, *shape: int | None, finite: bool = True) -> Array:
    """The numbers, if they have this shape, in which None stands for any length."""
    if array is None or array.dtype != float or array.ndim != len(shape):
        raise Damaged(f"{what} cannot be right")
    fits = all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True))
    require(fits, f"the size of {what} does not suit the model")
    require(not finite or np.isfinite(array).all(), f"a number in {what} is not finite")
    return array


def _saved_fields(kind: Any) -> list[dataclasses.Field[Any]]:
    return [own for own in fields(kind) if own.name != "family" and own.metadata.get("saved", True)]


def write_fields(holder: Any) -> dict[str, Any]:
    """The fields of a dataclass as JSON. They may hold numbers, text, arrays and other dataclasses."""

    def spelt(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: spelt(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(spelt, value))
        return write_number(value) if isinstance(value, float) else value

    def plain(value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else write_array(value)

    state = {own.name: getattr(holder, own.name) for own in _saved_fields(holder)}
    return dict(spelt(msgspec.to_builtins(state, enc_hook=plain)))


def read_fields(kind: Any, content: dict[str, Any]) -> dict[str, Any]:
    """The fields of a dataclass, checked against their annotations."""
    annotated = [(own.name, own.type) for own in _saved_fields(kind)]
    struct = msgspec.defstruct(kind.__name__, annotated, module=kind.__module__, forbid_unknown_fields=True)
    # Not being strict is what reads "Inf" and "NaN" as numbers.
    return dict(msgspec.structs.asdict(msgspec.convert(content, struct, strict=False, dec_hook=read_array)))


def write_label(value: Any) -> Any:
    """A class as the user holds it."""
    if isinstance(value, datetime.datetime | np.datetime64):
        moment = pd.Timestamp(value)
        zone = getattr(moment.tz, "key", None) or getattr(moment.tz, "zone", None)  # zoneinfo or pytz
        return schema.Spelt("timestamp", moment.isoformat(), zone, moment.unit)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        span = pd.Timedelta(value)
        return schema.Spelt("timedelta", span.isoformat(), unit=span.unit)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return schema.Spelt("float", repr(value))
    if type(value) in (bool, int, float, str):
        return value
    if isinstance(value, pd.Interval):
        return schema.Interval(write_label(value.left), write_label(value.right), value.closed)
    if isinstance(value, pd.Period):
        return schema.Spelt("period", value.start_time.isoformat(), value.freqstr)
    if isinstance(value, datetime.date | decimal.Decimal):
        return schema.Spelt("date" if isinstance(value, datetime.date) else "decimal", str(value))
    raise NotAvailableError(
        f"The label {value!r} is a {type(value).__name__}, which a model file cannot hold. "
        "Convert its column to text and fit again, or use pickle."
    )


def read_label(saved: schema.Label) -> Any:
    if not isinstance(saved, schema.Spelt | schema.Interval):
        require(not isinstance(saved, int) or -(2**63) <= saved < 2**64, "a label is too large")
        return saved
    try:
        if isinstance(saved, schema.Interval):
            return pd.Interval(read_label(saved.left), read_label(saved.right), saved.closed)
        text, detail = saved.text, saved.detail
        readers = {
            "float": float,
            "decimal": decimal.Decimal,
            "date": datetime.date.fromisoformat,
            "timedelta": pd.Timedelta,
            "period": lambda text: pd.Period(pd.Timestamp(text), detail),
            "timestamp": pd.Timestamp,
        }
        value = readers[saved.kind](text)
        require(not pd.isna(value), "a label is missing")
        if isinstance(value, pd.Timestamp | pd.Timedelta) and saved.unit:
            value = value.as_unit(saved.unit)
        if saved.kind == "timestamp" and detail:
            # zoneinfo vets the name, and pandas makes its usual kind of zone, which in version 2 is pytz's.
            return value.tz_convert(zoneinfo.ZoneInfo(detail).key)
        return value
    except (ValueError, TypeError, LookupError, ArithmeticError, OSError):
        raise Damaged("a label cannot be read") from None


def write_constant(value: Value) -> schema.NumericConstant | schema.Labels:
    if isinstance(value, Factor):
        originals = None if value.originals is None else list(map(write_label, value.originals))
        return schema.Labels(
            value.codes.tolist(), list(value.levels), value.declared, value.ordered, originals
        )
    names = list(value.suffixes) if isinstance(value, Matrix) else None
    return schema.NumericConstant(np.asarray(cells(value), dtype=float), isinstance(value, Logical), names)


def read_constant(saved: schema.NumericConstant | schema.Labels, name: str) -> Value:
    what = f"the constant {name}"
    if isinstance(saved, schema.Labels):
        count, codes = len(saved.levels), [saved.codes] if isinstance(saved.codes, int) else saved.codes
        require(all(-1 <= code < count for code in codes), f"{what} has a code without a label")
        require(saved.originals is None or len(saved.originals) == count, f"{what} lacks some labels")
        originals = None if saved.originals is None else tuple(map(read_label, saved.originals))
        factor = Factor(
            np.array(saved.codes, dtype=np.intp), tuple(saved.levels), saved.declared, saved.ordered
        )
        return replace(factor, originals=originals)
    if saved.column_names is not None:
        return Matrix(
            shaped(saved.array, what, len(saved.column_names), None, finite=False), tuple(saved.column_names)
        )
    array = shaped(saved.array, what, *saved.array.shape[:1], finite=False)
    return Logical(array) if saved.logical else array


def write_contrast(contrast: Contrast) -> schema.Contrast:
    return schema.Contrast(**{name: getattr(contrast, name) for name in schema.Contrast.__struct_fields__})


def read_contrast(saved: schema.Contrast) -> Contrast:
    if saved.scheme == "matrix":
        widths = {len(row) for row in saved.matrix}
        require(len(widths) == 1 and 0 not in widths, "a contrast matrix is empty or ragged")
        named = len(saved.row_names) in (0, len(saved.matrix)) and len(saved.suffixes) in (0, *widths)
        require(named, "the names of a contrast matrix do not match its size")
    return Contrast(**msgspec.structs.asdict(saved))


def _write_link(link: Link) -> schema.Link:
    if type(link) is type(LINKS.get(link.name)):
        return schema.Link(link.name)
    return schema.Link(power=link.power) if type(link) is Power else schema.Link(link.name, own=True)


def write_family(family: Family) -> schema.Family:
    """A subclass of a built-in family is the user's own."""
    link = _write_link(family.link)
    if type(family) is Tweedie:
        return schema.Family("tweedie", link, family.power)
    if type(family) is families.Quasi:
        return schema.Family("quasi", link, variance=family.variance_name)
    if type(family) is NegativeBinomial and not math.isnan(family.theta):
        return schema.Family("negative_binomial", link, family.theta)
    for name, known in _FAMILIES.items():
        if type(family) is type(known):
            return schema.Family(name, link)
    return schema.Family(family.name, link, own=True)


def supplied(functions: Mapping[str, Any], name: str, kind: str) -> Any:
    """One of the user's own objects, which a file only names."""
    if name not in functions:
        raise ModelFileError(
            f"The model uses the {kind} {name!r}, which is not part of glmkit, and a model file holds no code. "
            f"If it is yours, pass it: gk.load(path, functions={{{name!r}: ...}})."
        )
    return functions[name]


def read_family(saved: schema.Family, functions: Mapping[str, Any]) -> Family:
    if saved.own:
        family = families.as_family(supplied(functions, saved.name, "family"))
    elif saved.name == "tweedie":
        family = Tweedie(saved.parameter or 0)
    elif saved.name == "quasi":
        family = families.Quasi(saved.variance or "")
    elif saved.name == "negative_binomial":
        family = NegativeBinomial(saved.parameter)
    else:
        require(saved.name in _FAMILIES, f"there is no family {saved.name!r}")
        family = _FAMILIES[saved.name]
    name = saved.link.name
    if name is None:
        return family.with_link(Power(saved.link.power or 0))
    if not saved.link.own:
        return family.with_link(name)
    if saved.own and family.link.name == name:  # the family brings its link along
        return family
    return families.as_family(family, supplied(functions, name, "link"))
