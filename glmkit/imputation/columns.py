"""Which columns take part in an imputation, and by what method each is filled."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError, DataWarning, GlmkitError, listing, names_in, warn
from glmkit.formula import ambiguity, dates
from glmkit.formula.frame import row_name
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import Factor, Logical, Value, as_factor, as_number, is_missing, to_days

# An ordered factor with no more levels than this, and so many observed rows in each, is drawn as an unordered one.
_MANY_GRADES, _AMPLE = 7, 50
Method = Literal["pmm", "logistic", "multinomial", "ordinal", "constant"]

_IDENTIFIER = "an identifier or free text"
_ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_]|^index$|^unnamed: 0$)|[a-z]I[dD]$")


@dataclass(frozen=True, eq=False)
class Column:
    """A column that takes part. `values` are numbers, or codes into the `levels` that occur."""

    name: str
    method: Method
    values: Array
    observed: Array
    gaps: Array
    levels: tuple[str, ...] = ()
    unit: str = ""

    @property
    def width(self) -> int:
        """How many columns it has as a predictor."""
        return 0 if self.method == "constant" else max(len(self.levels) - 1, 1)


def _names_rows(name: str, value: Value, present: Array) -> str | None:
    """Why a column tells rows apart instead of describing them, if it does."""
    count = int(present.sum())
    if isinstance(value, Logical):
        return None
    if not isinstance(value, Factor):
        # Years and doses can be distinct whole numbers too, so the name has to agree.
        if not _ID_NAME.search(name) or count < 10:
            return None
        numbers = as_number(value)[present]
        distinct = (numbers == np.floor(numbers)).all() and len(np.unique(numbers)) == count
        return "an identifier" if distinct else None
    levels = value.used_levels()
    if not ((len(levels) > 20 and len(levels) > count / 2) or len(levels) >= max(count, 10)):
        return None
    if not value.declared:
        if "-" in levels[0] and not math.isnan(to_days(levels[0])):
            return "dates as text, which pd.to_datetime would make usable"
        is_code = len(levels) == count and len(set(map(len, levels))) == 1 and levels[0].isdigit()
        if not (is_code or _ID_NAME.search(name)):
            _check_text(name, levels, spelling=False)
    return _IDENTIFIER


def _check_text(name: str, levels: list[str], spelling: bool = True) -> None:
    """The checks that a fit makes of plain text, with remedies that need no formula."""
    try:
        ambiguity.check_not_numbers(name, levels)
        if spelling:
            ambiguity.check_spelling(name, levels)
    except DataError as error:
        raise DataError(str(error).replace(f"write factor({name})", "use .astype('category')")) from None


def _of_classes(name: str, factor: Factor, observed: Array, gaps: Array) -> Column:
    levels = factor.used_levels()
    if not factor.declared:
        _check_text(name, levels)
    # Proportional odds would weaken a bend across the levels, so they serve only where rows are too few to show one.
    counts = np.bincount(factor.codes[factor.codes >= 0])
    sparse = counts[counts > 0].min(initial=_AMPLE) < _AMPLE or np.count_nonzero(counts) > _MANY_GRADES
    method: Method = "ordinal" if factor.ordered and sparse else "multinomial"
    if len(levels) <= 2:
        method = "logistic" if len(levels) == 2 else "constant"
    return Column(name, method, factor.recoded(levels).codes.astype(np.intp), observed, gaps, tuple(levels))


def _of_numbers(name: str, data: Snapshot, observed: Array, gaps: Array) -> Column:
    values = as_number(data[name])
    if (infinite := np.isinf(values)).any():
        at = int(infinite.argmax())
        raise DataError(
            f"{name} is {values[at]} in row {row_name(data, at)}. Correct it, or make it NaN to have it imputed."
        )
    is_duration = data.frame.dtypes.iloc[data.names.index(name)].kind == "m"
    unit = "days since 1970" if dates.zone_of(data[name]) else "days" * is_duration
    varies = values[observed].min() < values[observed].max()
    return Column(name, "pmm" if varies else "constant", values, observed, gaps, unit=unit)


def _chosen(data: Snapshot, columns: object) -> set[str]:
    names = names_in("columns", columns)
    for name in names:
        if name not in data:
            raise data.unknown(name)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise GlmkitError(f"columns names {twice!r} twice. Name it once.")
    return {own_name(data, name) for name in names}


def own_name(data: Snapshot, name: str) -> str:
    """A column's name without any spaces around it."""
    return name if name in data.names else next(n for n in data.names if data.columns[n] == name)


def read_columns(data: Snapshot, columns: object) -> tuple[list[Column], dict[str, str]]:
    """The columns that take part, in the data's order, and the reason why each of the others does not."""
    if not (len(data) and data.names):
        raise DataError(f"The data are empty: they have {len(data)} rows and {len(data.names)} columns.")
    chosen = None if columns is None else _chosen(data, columns)
    used, left_out, staying = [], {}, []
    for name in data.names:
        if chosen is not None and name not in chosen:
            left_out[name] = "not in columns="
            continue
        value = data[name]
        missing = is_missing(value)
        observed, gaps = np.flatnonzero(~missing), np.flatnonzero(missing)
        if not len(observed):
            raise DataError(
                f"{name} has no values at all, so there is nothing to impute it from. "
                "Drop it, or leave it out of columns=."
            )
        reason = _names_rows(name, value, ~missing)
        if reason and chosen is None:
            left_out[name] = reason + f"; gaps that stay: {len(gaps)}" * bool(len(gaps))
            staying += [f"{name} ({len(gaps)})"] * bool(len(gaps))
            continue
        if reason and isinstance(value, Factor) and not value.declared:
            raise DataError(
                f"{name} has {len(value.levels)} distinct labels in {len(observed)} rows, so it looks like "
                f"{reason}. Leave it out of columns=, or use .astype('category') if the labels are groups."
            )
        if isinstance(value, Factor | Logical):
            column = _of_classes(name, as_factor(value), observed, gaps)
        else:
            column = _of_numbers(name, data, observed, gaps)
        if column.method == "constant" and not len(gaps):
            left_out[name] = "constant"
        else:
            used.append(column)
    if staying:
        warn(
            f"Gaps stay in {listing(staying)}: labels that are mostly distinct cannot be imputed. "
            "Group the labels, or name the columns to use in columns=.",
            DataWarning,
        )
    return used, left_out
