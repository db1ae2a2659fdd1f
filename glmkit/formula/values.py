"""What an expression evaluates to: numbers, truth values, a factor or a matrix."""

import datetime
import math
import numbers
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError
from glmkit.formula import limits
from glmkit.formula.contrasts import Contrast
from glmkit.report.numbers import format_number

_PUNCTUATION = {ord(mark): rank for rank, mark in enumerate("\t\n _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$")}
# Byte order marks and zero-width spaces, which pasted text brings along.
INVISIBLE = "\ufeff\u200b\u200e\u200f"


@dataclass(frozen=True)
class Logical:
    """Truth values as 0 and 1, with NaN where unknown."""

    values: Array


@dataclass(frozen=True)
class Matrix:
    """Several numeric columns, as the rows of `values`."""

    values: Array
    suffixes: tuple[str, ...]


@dataclass(frozen=True)
class Factor:
    """Labels as codes into `levels`, with -1 where missing.

    `declared` is false for plain text, whose meaning may be in doubt. `originals` are the levels
    as the user holds them, where those are not text. `trend` says whether an ordered factor takes
    polynomial contrasts, if anything shows that. `unranked` levels may have been sorted, not chosen.
    """

    codes: Array
    levels: tuple[str, ...]
    declared: bool = True
    ordered: bool = False
    contrast: Contrast | None = None
    originals: tuple[Any, ...] | None = None
    trend: bool | None = None
    unranked: bool = False

    def lookup(self, table: Any, missing: Any) -> Array:
        """Each row's entry in a table by level."""
        return np.asarray(np.append(table, missing).take(self.codes))

    def float_codes(self) -> Array:
        """The codes as floats, with NaN where missing."""
        return np.where(self.codes < 0, np.nan, self.codes)

    def level_numbers(self) -> Array:
        """The number that each level spells, or NaN."""
        return np.array([to_float(level) for level in self.levels])

    def recoded(self, levels: Sequence[str]) -> "Factor":
        """The same labels on other levels; those not among them become missing."""
        if (levels := tuple(levels)) == self.levels:
            return self
        place = {level: position for position, level in enumerate(levels)}
        moves = [place.get(level, place.get(level.strip(), -1)) for level in self.levels]
        originals = None
        if self.originals is not None:
            own = dict(zip(self.levels, self.originals, strict=True))
            originals = tuple(own.get(level, level) for level in levels)
        return replace(self, codes=move_codes(self.codes, moves), levels=levels, originals=originals)

    def led_by(self, levels: Sequence[str]) -> "Factor":
        """The same labels, with these levels first and any others after them."""
        return self.recoded(tuple(dict.fromkeys([*levels, *self.levels])))

    def used_levels(self) -> list[str]:
        return [level for level, used in zip(self.levels, self.used(), strict=True) if used]

    def used(self) -> Array:
        """Which levels occur."""
        # A glance across the rows usually meets every level, and saves counting them all.
        for codes in (self.codes[:: len(self.codes) // (2000 + 40 * len(self.levels)) + 1], self.codes):
            seen = np.zeros(len(self.levels) + 1, dtype=bool)
            seen[codes.astype(np.intp)] = True
            if np.count_nonzero(seen[:-1]) == len(self.levels):
                break
        return seen[:-1]


Value = Array | Logical | Factor | Matrix


def move_codes(codes: Array, moves: Sequence[int]) -> Array:
    """Codes renumbered by a table, in the smallest type that holds them."""
    table = np.array([*moves, -1], dtype=np.min_scalar_type(-max(moves, default=0) - 2))
    return np.asarray(table.take(codes))


def collation_key(text: str) -> tuple[str, str, str]:
    """Sorts as R does in an English locale: punctuation, digits, letters; then accents; lower case first."""
    if text.isascii():
        return text.lower().translate(_PUNCTUATION), "", text.swapcase()
    parts = unicodedata.normalize("NFD", text)
    letters = "".join(mark for mark in parts.casefold() if not unicodedata.combining(mark))
    return letters.translate(_PUNCTUATION), parts.casefold(), parts.swapcase()


def label(value: Any) -> str:
    """A level's name. Whole numbers read the same whether they are stored as integers or as floats."""
    if isinstance(value, str) or type(value) is int:
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        number = float(str(value))  # by its shortest text, so that a float32 0.1 is 0.1
        return str(int(number)) if number.is_integer() and abs(number) < 1e15 else format_number(number, 15)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def trimmed(text: str) -> str:
    """Text without the spaces and invisible marks around it."""
    text = text.strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text.strip(INVISIBLE).strip())


def from_labels(codes: Array, labels: Sequence[str]) -> Factor:
    """Plain text, from codes into labels that may repeat, be unsorted, be blank or have spaces around."""
    tidy = list(map(str.strip if "".join(labels).isascii() else trimmed, labels))
    distinct = set(tidy) - {""}
    if len(distinct) == len(tidy) > limits.SEQUENCE:  # identifiers, which would take seconds to sort
        return Factor(codes, tuple(tidy), declared=False)
    levels = tuple(sorted(distinct, key=collation_key))
    place = {level: position for position, level in enumerate(levels)}
    return Factor(move_codes(codes, [place.get(text, -1) for text in tidy]), levels, declared=False)


def as_factor(value: Value) -> Factor:
    """Numbers and truth values become levels in their own order."""
    if isinstance(value, Factor):
        return value
    if isinstance(value, Matrix):
        raise DataError("A matrix cannot be a factor.")
    if isinstance(value, Logical):
        codes = np.where(np.isnan(value.values), -1, value.values).astype(np.int8)
        return Factor(codes, ("FALSE", "TRUE"), originals=(False, True))
    codes, distinct = pd.factorize(np.ravel(value), sort=True)
    if len(distinct) > limits.SEQUENCE:  # identifiers, as of clusters, or else measurements
        if not ((distinct % 1 == 0) & (np.abs(distinct) < 2**63)).all():
            remedy = "Group the values with cut()."
            limits.check_limit(len(distinct), limits.LEVELS, "It has", "levels", remedy)
        whole = tuple(distinct.astype(np.int64).tolist())
        return Factor(codes, tuple(map(str, whole)), originals=whole)
    labels = [label(number) for number in distinct]
    originals = dict(zip(labels, distinct.tolist(), strict=True))  # 0.3 and 0.1 + 0.2 share a label
    place = {level: position for position, level in enumerate(originals)}
    moved = move_codes(codes, [place[text] for text in labels]).reshape(np.shape(value))
    return Factor(moved, tuple(originals), originals=tuple(originals.values()))


def on_shared_levels(*values: Value) -> list[Factor]:
    made = [as_factor(value) for value in values]
    levels = sorted({level for factor in made for level in factor.levels}, key=collation_key)
    return [factor.recoded(levels) for factor in made]


def as_number(value: Any) -> Array:
    """Floats, so that integers cannot overflow."""
    if isinstance(value, Logical | Matrix):
        return value.values
    if isinstance(value, Factor):
        example = next((level for level in value.levels if math.isnan(to_float(level))), None)
        found = f"text such as {example!r}" if example else "a factor" if value.declared else "text"
        raise DataError(f"It needs numbers but got {found}. Convert the column with pd.to_numeric.")
    if not isinstance(value, np.ndarray | numbers.Real):
        raise DataError(f"It needs numbers but got {value!r}.")
    return np.asarray(value, dtype=float)


def to_float(text: str) -> float:
    """The number that text spells, or NaN."""
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def to_days(text: str) -> float:
    """The days since 1970 of a date such as 2020-02-01, or NaN."""
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() / 86_400


def cells(value: Value) -> Array:
    """The array behind a value, with rows along the last axis."""
    if isinstance(value, Factor):
        return value.codes
    return value.values if isinstance(value, Logical | Matrix) else value


def with_cells(value: Value, new: Array) -> Value:
    """A value of the same kind on another array."""
    if isinstance(value, Factor):
        fields: dict[str, Any] = {**vars(value), "codes": new}
        return Factor(**fields)  # quicker than `replace`
    return replace(value, values=new) if isinstance(value, Logical | Matrix) else new


def take(value: Value, rows: Any) -> Value:
    """Some of a value's rows."""
    array = cells(value)
    return with_cells(value, array[rows] if array.ndim == 1 else array[..., rows])


def is_missing(value: Value) -> Array:
    """Which rows are missing."""
    if isinstance(value, Factor):
        return value.codes < 0
    missing = np.isnan(cells(value))
    return np.asarray(missing.any(0) if isinstance(value, Matrix) else missing)


def missing_with(value: Value, other: Value) -> Value:
    """A value made missing in the rows where another is missing."""
    gap = -1 if isinstance(value, Factor) else np.nan
    return with_cells(value, np.where(is_missing(other), gap, cells(value)))
