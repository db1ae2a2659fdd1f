"""The user's data, as they were when a model was fitted, and how their columns are read."""

import math
import numbers
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, NotAvailableError, listing, suggestion
from glmkit.formula import arrow, dates
from glmkit.formula.values import Factor, Logical, Matrix, Value, from_labels, label, take, to_float, trimmed
from glmkit.lazy import cached_property

_DAY = np.timedelta64(86_400, "s")
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def is_dask(data: object) -> bool:
    return "dask" in sys.modules and type(data).__module__.partition(".")[0] == "dask"


def detached(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy, so that editing either frame leaves the other alone. It costs nothing from pandas 3 on."""
    return frame.copy(deep=not _COPIES_ON_WRITE)


def as_frame(data: Any) -> pd.DataFrame:
    """The data as a pandas frame that is unaffected by later changes to `data`."""
    if isinstance(data, pd.DataFrame):
        if isinstance(data.columns, pd.MultiIndex):
            raise DataError(
                "The columns have several header rows. Flatten them, or read with one header row."
            )
        return detached(data)
    if is_dask(data):
        raise NotAvailableError(
            "This needs the rows in memory, and the data are a Dask frame. "
            "Use a sample, such as data.sample(frac=0.01).compute()."
        )
    if isinstance(data, Mapping):
        try:
            one_row = data and all(np.isscalar(column) or column is None for column in data.values())
            return pd.DataFrame([data] if one_row else {key: _exact(data[key]) for key in data})
        except (ValueError, TypeError) as error:
            remedy = "Give equally long columns."
            raise DataError(f"The dict of columns is not a table: {error}. {remedy}") from None
    if type(data).__name__ == "LazyFrame":
        raise DataError("data is a Polars LazyFrame. Pass data.collect().")
    if arrow.is_table(data):
        return arrow.Table(data).to_frame()
    kinds = "a pandas or Polars frame, an Arrow table or a dict of columns"
    raise DataError(f"data must be {kinds}, not {type(data).__name__}.")


def _exact(given: Any) -> Any:
    """A column in a form from which pandas loses neither the order of levels nor the digits of an identifier."""
    if type(given) is list and set(map(type, given)) == {int, type(None)}:
        large = any(item and abs(item) > 2**53 for item in given)
        return np.array(given, dtype=object) if large else given
    return arrow.converted(given) if arrow.is_column(given) else given


def _listed(labels: Any) -> list[Any]:
    """An index or an array as a list. Text that Arrow holds converts far more quickly by Arrow's own call."""
    array = getattr(labels, "array", labels)
    in_arrow = isinstance(array, pd.arrays.ArrowStringArray)
    return list(array.__arrow_array__().to_pylist() if in_arrow else labels.tolist())


def _read_plain(array: Any) -> Value | None:
    """The commonest kinds of column, which need no Series around them."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "fiu":
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    if isinstance(array, pd.Categorical):
        return _read_categorical(array)
    if isinstance(array.dtype, pd.StringDtype):
        codes, labels = array.factorize()
        return from_labels(codes, _listed(labels))
    return None


def read_column(column: pd.Series, name: str) -> Value:
    """A column as numbers, truth values or a factor. Dates count in days since 1970."""
    dtype = column.dtype
    array = np.asarray(column.array) if isinstance(dtype, np.dtype) and dtype.kind in "fiu" else column.array
    if (value := _read_plain(array)) is not None:
        return value
    if dtype.kind == "b":
        return Logical(column.to_numpy(dtype=float, na_value=np.nan))
    if dtype.kind in "fiu":
        if not column.hasnans:
            return np.asarray(column.to_numpy())
        floats = np.asarray(column.to_numpy(dtype=float, na_value=np.nan))
        if dtype.kind != "f" and (np.abs(floats) >= 2**53).any():  # identifiers, which floats would merge
            return read_column(column.astype("string"), name)
        return floats
    if isinstance(dtype, pd.PeriodDtype):
        return read_column(column.dt.to_timestamp(), name)
    if dtype.kind in "Mm":
        elapsed = pd.to_datetime(column, utc=True) - _EPOCH if dtype.kind == "M" else column
        days = np.asarray((elapsed / _DAY).to_numpy(dtype=float, na_value=np.nan))
        if dtype.kind == "m":
            return days
        return dates.in_zone(days, None if str(dtype).startswith(("date32", "date64")) else column.dt.tz)
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return read_column(column.array.__arrow_array__().to_pandas(), name)
    return _read_objects(column, name)


def _read_categorical(column: pd.Categorical) -> Factor:
    originals = tuple(_listed(column.categories))
    levels = tuple(map(str if column.categories.dtype.kind == "i" else label, originals))
    is_enum = column.categories.name == arrow.ENUM
    if len(set(levels)) < len(levels):  # such as 1 and "1"
        distinct = tuple(dict.fromkeys(levels))
        return Factor(column.codes, levels, unranked=True).recoded(distinct)
    # pd.cut and pd.qcut mark their bands as ordered without being asked.
    trend = False if is_enum or isinstance(column.categories, pd.IntervalIndex) else None
    ordered = column.ordered or is_enum
    return Factor(column.codes, levels, ordered=ordered, originals=originals, trend=trend, unranked=True)


def _is_number(item: Any) -> bool:
    """Spreadsheets store some cells of a numeric column as text."""
    if isinstance(item, str):
        return math.isfinite(to_float(item))
    return item is None or (isinstance(item, numbers.Number | np.bool_) and not isinstance(item, complex))


def _read_objects(column: pd.Series, name: str) -> Value:
    """Python objects, judged by their distinct values. Blank text is missing, among numbers too."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise DataError(f"{name} holds lists or other containers. Give one value in each row.") from None
    items = [None if isinstance(item, str) and not item.strip() else item for item in distinct.tolist()]
    table = pd.Series([*items, None], dtype=object)
    content = pd.api.types.infer_dtype(table, skipna=True)
    numeric = content in ("integer", "floating", "mixed-integer-float", "decimal", "empty", "boolean")
    if numeric or (content.startswith("mixed") and all(map(_is_number, items))):
        try:
            floats = table.to_numpy(dtype=float, na_value=np.nan).take(codes)
        except OverflowError:
            raise DataError(f"{name} holds a number beyond 1e308. Divide it by a constant.") from None
        large = (np.abs(floats) >= 2**53) & (content in ("integer", "decimal"))
        if len(np.unique(floats[large])) < len(np.unique(codes[large])):  # identifiers, which floats merge
            return from_labels(codes, ["" if item is None else str(item) for item in items])
        return Logical(floats) if content == "boolean" else floats
    if content in ("date", "datetime", "datetime64", "timedelta", "timedelta64"):
        # In nanoseconds, which pandas 2 would choose, dates reach only from 1677 to 2262.
        spans = content.startswith("timedelta")
        times = pd.to_timedelta(table) if spans else table.astype("datetime64[us, UTC]")
        zones = {dates.zone_name(zone): zone for zone in (getattr(item, "tzinfo", None) for item in items)}
        if len(zones) == 1 and None not in zones.values():
            times = times.dt.tz_convert(*zones.values())
        return take(read_column(times, name), codes)
    if content == "complex":
        raise DataError(f"{name} holds complex numbers. Use its real and imaginary parts as two columns.")
    return from_labels(codes, ["" if item is None else label(item) for item in items])


def dimensions(given: Any) -> int:
    """How many axes something has. Ragged lists count as having too many."""
    try:
        return int(np.ndim(given))
    except ValueError:
        return 3


def own_rows_only(text: str) -> DataError:
    return DataError(
        f"{text} has no values for these rows. Write the formula with columns of the data alone."
    )


def read_values(given: Any, name: str) -> Value:
    """A list, array or Series of the caller's, copied."""
    if isinstance(given, set | frozenset):
        given = sorted(given, key=str)
    given = as_frame(given) if arrow.is_table(given) else _exact(given)
    if dimensions(given) > 2:
        raise DataError(f"{name} is not a column or a table of values. Give one value for each row.")
    if dimensions(given) == 2:
        table = pd.DataFrame(given)
        if table.shape[1] == 1:
            return read_column(table.iloc[:, 0].copy(), name)
        if not table.shape[1] or any(dtype.kind not in "fiub" for dtype in table.dtypes):
            raise DataError(f"{name} is a table, so all its columns must be numbers. Give them one by one.")
        numbered = isinstance(table.columns, pd.RangeIndex)
        suffixes = tuple(str(column + 1 if numbered else column) for column in table.columns)
        return Matrix(np.array(table.to_numpy(dtype=float, na_value=np.nan).T, order="C"), suffixes)
    if dimensions(given) == 0:
        alone = given.item() if isinstance(given, np.ndarray) else given
        return take(read_column(pd.Series([alone]), name), 0)
    return read_column(pd.Series(given, copy=True), name)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A frame, with `extras`: columns that were given beside it, or that stand in for its own."""

    frame: pd.DataFrame
    extras: dict[str, Value] = field(default_factory=dict)

    @staticmethod
    def of(data: Any) -> "Snapshot":
        """Any table in memory, as it is now."""
        return _Unconverted(arrow.Table(data)) if arrow.is_table(data) else Snapshot(as_frame(data))

    @property
    def index(self) -> pd.Index:
        return self.frame.index

    @cached_property
    def _keys(self) -> list[Any]:
        return _listed(self.frame.columns)

    @cached_property
    def _positions(self) -> dict[Any, list[int]]:
        positions: dict[Any, list[int]] = {}
        for position, key in enumerate(self._keys):
            positions.setdefault(key, []).append(position)
        return positions

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The frame's own key for each column name. Spaces around a name are not part of it."""
        keys = self._keys
        return dict(zip(self.names, keys, strict=True)) | {key: key for key in keys if isinstance(key, str)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        keys = [str(key) for key in self._keys]
        names = tuple(map(trimmed, keys))
        if len(set(names)) == len(names):
            return names
        uses = Counter(names)  # "x" and "x " stay two columns
        return tuple(name if uses[name] == 1 else key for name, key in zip(names, keys, strict=True))

    @cached_property
    def _read(self) -> dict[str, Value]:
        return dict(self.extras)

    def __len__(self) -> int:
        return self._size

    @cached_property
    def _size(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self.extras or name in self.columns

    def __getitem__(self, name: str) -> Value:
        if name not in self._read:
            if name not in self.columns:
                raise self.unknown(name)
            position, *twins = self._positions[self.columns[name]]
            if twins:
                raise DataError(f"The data have {len(twins) + 1} columns named {name!r}. Rename or drop one.")
            self._read[name] = self._column(position, name)
        return self._read[name]

    def _column(self, position: int, name: str) -> Value:
        # Building a Series for each column would be a fifth of a small fit.
        plain = _read_plain(self.frame._get_column_array(position))
        return read_column(self.frame.iloc[:, position], name) if plain is None else plain

    def __getstate__(self) -> dict[str, Any]:
        return {"frame": self.frame, "extras": self.extras}

    def with_columns(self, columns: Mapping[str, Value]) -> "Snapshot":
        """The same rows, with columns added or replaced."""
        if not columns:
            return self
        other = type(self)(**self.__getstate__() | {"extras": {**self.extras, **columns}})
        other._read.update({**self._read, **columns})
        return other

    def take(self, rows: Array) -> "Snapshot":
        """The rows at these positions."""
        extras = {name: take(value, rows) for name, value in self.extras.items()}
        other = Snapshot(self.frame.take(rows), extras)
        other._read.update({name: take(value, rows) for name, value in self._read.items()})
        return other

    def aligned(self, given: Any, name: str) -> Value:
        """Values given beside the frame, one for each row. A Series is matched by its index."""
        index, given = self.index, _exact(given)
        if isinstance(given, pd.Series | pd.DataFrame) and not given.index.equals(index):
            if not given.index.is_unique:
                raise DataError(f"{name} has a repeated index that is not the data's. Pass it as an array.")
            alike = given.index.nlevels == index.nlevels
            if not (known := index.isin(given.index) if alike else np.zeros(len(index), dtype=bool)).all():
                raise DataError(
                    f"{name} is matched by its index, which lacks row {index[~known].tolist()[0]!r}. "
                    "Give it the data's index, or pass it as an array."
                )
            given = given.reindex(index)
        if not dimensions(given):
            kind = type(given).__name__
            raise DataError(f"{name} is a single {kind}. Give a column's name, or a value for each row.")
        if len(given) != len(self):
            remedy = "Give one for each."
            raise DataError(f"{name} has {len(given)} values, but the data have {len(self)} rows. {remedy}")
        return read_values(given, name)

    def unknown(self, name: str) -> DataError:
        """Why there is no such column, as far as the frame shows."""
        if "$" in name and name.partition("$")[2] in self:
            return own_rows_only(name[:200])
        start = f"There is no column named {name[:200]!r}."
        for mark in (";", "\t", "|", ","):
            if joined := next((key for key in self.names if name in _split(key, mark) and mark in key), None):
                return DataError(
                    f"{start} The column {joined[:200]!r} suggests that the file was read with the wrong "
                    f"separator: read it with sep={mark!r}."
                )
        if name in self.frame.index.names:
            return DataError(f"{start} It is the frame's index: use data.reset_index().")
        top = self.frame.iloc[:10, :200].reset_index(allow_duplicates=True).to_numpy(dtype=object)
        if any(name in _split(cell, mark) for cell in top.flat if isinstance(cell, str) for mark in ",;\t"):
            return DataError(
                f"{start} It is among the first rows, so the file was read with the wrong header row: "
                "read it with header= or skiprows=."
            )
        hint = suggestion(name, self.names) or f" The columns are: {listing(self.names, 12) or 'none'}."
        if sum(key.replace(".", "").lstrip("-").isdigit() for key in self.names) > len(self.names) / 3:
            hint += " If the file has no header row, read it with names=."
        return DataError(start + hint)


class _Unconverted(Snapshot):
    """Polars or Arrow data. A column is converted when it is first read, and all only if `frame` is asked for."""

    table: arrow.Table

    def __init__(self, table: arrow.Table, extras: dict[str, Value] | None = None) -> None:
        vars(self).update(table=table, extras=extras or {}, _keys=table.names)

    def __getstate__(self) -> dict[str, Any]:
        return {"table": self.table, "extras": self.extras}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _keys=state["table"].names)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self.table.to_frame()

    @property
    def index(self) -> pd.Index:
        return self.table.index

    def _column(self, position: int, name: str) -> Value:
        plain = _read_plain(array := arrow.converted(self.table.columns[position]))
        return read_column(pd.Series(array, copy=False), name) if plain is None else plain


def _split(text: str, mark: str) -> list[str]:
    return [piece.strip(" \"'\ufeff") for piece in text.split(mark)]
