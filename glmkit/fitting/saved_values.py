"""Numbers, labels, constants, contrasts and families, to the model file's types and back."""

import datetime
import decimal
import math
import zoneinfo
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit import families
from glmkit.arrays import Array
from glmkit.errors import ModelFileError, NotAvailableError
from glmkit.families import Family, Link, NegativeBinomial, Power, Tweedie
from glmkit.families.links import LINKS
from glmkit.fitting import saved_schema as schema
from glmkit.formula.contrasts import Contrast
from glmkit.formula.values import Factor, Logical, Matrix, Value, cells


class Damaged(ValueError):
    """What is wrong with a file, as a clause."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Damaged(fault)


def write_number(number: float) -> schema.Number:
    if math.isfinite(number):
        return float(number)
    return "NaN" if math.isnan(number) else "Inf" if number > 0 else "-Inf"


def write_array(array: Array) -> schema.Array:
    """The order in memory is kept, because it decides the order of sums and so their last digit."""
    array = np.asarray(array, dtype=float)
    by_column = array.ndim == 2 and array.strides[0] < array.strides[1]
    values = array.ravel("F" if by_column else "C").tolist()
    return schema.Array(
        list(array.shape), values if np.isfinite(array).all() else list(map(write_number, values)), by_column
    )


def read_array(saved: schema.Array, what: str, *shape: int | None, finite: bool = False) -> Array:
    """An array of this shape, in which None stands for any length."""
    fits = len(saved.shape) == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, saved.shape, strict=True)
    )
    whole = math.prod(saved.shape) == len(saved.values) and max(saved.shape, default=0) <= 10**5 + len(
        saved.values
    )
    require(fits and whole, f"the size of {what} does not suit the model")
    array = np.array(saved.values, dtype=float).reshape(saved.shape, order="F" if saved.by_column else "C")
    require(not finite or np.isfinite(array).all(), f"a number in {what} is not finite")
    return array


def write_label(value: Any) -> Any:
    """A class as the user holds it."""
    if isinstance(value, datetime.datetime | np.datetime64):
        moment = pd.Timestamp(value)
        return schema.Spelt("timestamp", moment.isoformat(), getattr(moment.tz, "key", None), moment.unit)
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
        return value.tz_convert(zoneinfo.ZoneInfo(detail)) if saved.kind == "timestamp" and detail else value
    except (ValueError, TypeError, LookupError, ArithmeticError, OSError):
        raise Damaged("a label cannot be read") from None


def write_constant(value: Value) -> schema.Numbers | schema.Labels:
    if isinstance(value, Factor):
        originals = None if value.originals is None else list(map(write_label, value.originals))
        return schema.Labels(
            value.codes.tolist(), list(value.levels), value.declared, value.ordered, originals
        )
    names = list(value.suffixes) if isinstance(value, Matrix) else None
    return schema.Numbers(write_array(cells(value)), isinstance(value, Logical), names)


def read_constant(saved: schema.Numbers | schema.Labels, name: str) -> Value:
    what = f"the constant {name}"
    if isinstance(saved, schema.Labels):
        count, codes = len(saved.levels), [saved.codes] if isinstance(saved.codes, int) else saved.codes
        require(all(-1 <= code < count for code in codes), f"{what} has a code without a label")
        require(saved.originals is None or len(saved.originals) == count, f"{what} lacks some labels")
        return Factor(
            np.array(saved.codes, dtype=np.intp),
            tuple(saved.levels),
            declared=saved.declared,
            ordered=saved.ordered,
            originals=None if saved.originals is None else tuple(map(read_label, saved.originals)),
        )
    if saved.column_names is not None:
        return Matrix(read_array(saved.array, what, len(saved.column_names), None), tuple(saved.column_names))
    array = read_array(saved.array, what, *saved.array.shape[:1])
    return Logical(array) if saved.logical else array


def write_contrast(contrast: Contrast) -> schema.Contrast:
    scheme: Any = contrast.scheme
    return schema.Contrast(
        scheme,
        contrast.reference,
        contrast.position,
        [list(row) for row in contrast.matrix],
        list(contrast.row_names),
        list(contrast.suffixes),
        contrast.completed,
    )


def read_contrast(saved: schema.Contrast) -> Contrast:
    if saved.scheme == "matrix":
        widths = {len(row) for row in saved.matrix}
        require(len(widths) == 1 and 0 not in widths, "a contrast matrix is empty or ragged")
        named = len(saved.row_names) in (0, len(saved.matrix)) and len(saved.suffixes) in (0, *widths)
        require(named, "the names of a contrast matrix do not match its size")
    return Contrast(
        saved.scheme,
        reference=saved.reference,
        position=saved.position,
        matrix=tuple(map(tuple, saved.matrix)),
        row_names=tuple(saved.row_names),
        suffixes=tuple(saved.suffixes),
        completed=saved.completed,
    )


def _write_link(link: Link) -> schema.Link:
    if type(link) is type(LINKS.get(link.name)):
        return schema.Link(link.name)
    return schema.Link(power=link.power) if type(link) is Power else schema.Link(link.name, own=True)


def write_family(family: Family, link_given: bool) -> schema.Family:
    """A subclass of a built-in family is the user's own."""
    link = _write_link(family.link)
    if type(family) is Tweedie:
        return schema.Family("tweedie", link, link_given, family.power)
    if type(family) is NegativeBinomial and not math.isnan(family.theta):
        return schema.Family("negative_binomial", link, link_given, family.theta)
    for name, known in families.FAMILIES.items():
        if type(family) is type(known):
            return schema.Family(name, link, link_given)
    return schema.Family(family.name, link, link_given, own=True)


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
    elif saved.name == "negative_binomial":
        family = NegativeBinomial(saved.parameter)
    else:
        require(saved.name in families.FAMILIES, f"there is no family {saved.name!r}")
        family = families.FAMILIES[saved.name]
    name = saved.link.name
    if name is None:
        return family.with_link(Power(saved.link.power or 0))
    if not saved.link.own:
        return family.with_link(name)
    if saved.own and family.link.name == name:  # the family brings its link along
        return family
    return families.as_family(family, supplied(functions, name, "link"))
