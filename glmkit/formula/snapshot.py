"""The user's data, as they were when a model was fitted, and how their columns are read."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, NotAvailableError, listing, suggestion
from glmkit.formula.values import Factor, Logical, Matrix, Value, from_labels, label, move_codes, take

_DAY = pd.Timedelta(days=1)


def is_dask(data: object) -> bool:
    return "dask" in sys.modules and type(data).__module__.partition(".")[0] == "dask"


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame that later changes to `data` leave as it is."""
    if isinstance(data, pd.DataFrame):
        if isinstance(data.columns, pd.MultiIndex):
            raise DataError(
                "The columns have several header rows. Flatten them, or read with one header row."
            )
        return data.copy(deep=False)  # pandas copies on write
    if is_dask(data):
        raise NotAvailableError(
            "This needs the rows in memory, and the data are a Dask frame. "
            "Use a sample, such as data.sample(frac=0.01).compute()."
        )
    if isinstance(data, Mapping):
        try:
            one_row = data and all(np.isscalar(column) or column is None for column in data.values())
            return pd.DataFrame([data] if one_row else dict(data))
        except (ValueError, TypeError) as error:
            raise DataError(
                f"The dict of columns is not a table: {error}. Give equally long columns."
            ) from None
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return _from_arrow(data)
    raise DataError(
        f"data must be a pandas or Polars frame, an Arrow table or a dict of columns, "
        f"not {type(data).__name__}."
    )


def _from_arrow(data: Any) -> pd.DataFrame:
    try:
        import pyarrow
    except ImportError:
        raise NotAvailableError("Polars and Arrow data need pyarrow: pip install pyarrow") from None
    frame = pyarrow.table(data).to_pandas(split_blocks=True, date_as_object=False)
    if type(data).__module__.startswith("polars"):
        # An Enum fixes the order of its levels without asking for polynomial contrasts, and a
        # Categorical has no order of its own.
        for name, dtype in frame.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype):
                levels = (
                    dtype.categories
                    if dtype.ordered
                    else from_labels(np.zeros(0, int), dtype.categories).levels
                )
                if len(levels) == len(dtype.categories) and set(levels) == set(dtype.categories):
                    frame[name] = frame[name].cat.reorder_categories(levels, ordered=False)
    return frame


def read_column(column: pd.Series, name: str) -> Value:
    """A column as numbers, truth values or a factor. Dates count in days since 1970."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return np.asarray(column.array)
    if isinstance(dtype, pd.CategoricalDtype):
        return _read_categorical(column.array)
    if isinstance(dtype, pd.StringDtype):
        codes, labels = column.array.factorize()
        return from_labels(codes, labels.tolist())
    if dtype.kind == "b":
        return Logical(column.to_numpy(dtype=float, na_value=np.nan))
    if dtype.kind in "fiu":
        return np.asarray(
            column.to_numpy(dtype=float, na_value=np.nan) if column.hasnans else column.to_numpy()
        )
    if isinstance(dtype, pd.PeriodDtype):
        return read_column(column.dt.to_timestamp(), name)
    if dtype.kind in "Mm":
        elapsed = (
            pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC") if dtype.kind == "M" else column
        )
        return np.asarray((elapsed / _DAY).to_numpy(dtype=float, na_value=np.nan))
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return read_column(column.array.__arrow_array__().to_pandas(), name)
    return _read_objects(column, name)


def _read_categorical(column: pd.Categorical) -> Factor:
    originals = tuple(column.categories.tolist())
    levels = tuple(map(label, originals))
    if len(set(levels)) < len(levels):  # such as 1 and "1"
        distinct = tuple(dict.fromkeys(levels))
        return Factor(move_codes(column.codes, [distinct.index(level) for level in levels]), distinct)
    return Factor(column.codes, levels, ordered=column.ordered, originals=originals)


def _read_objects(column: pd.Series, name: str) -> Value:
    """Python objects, judged by their distinct values. Blank text is missing, among numbers too."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise DataError(f"{name} holds lists or other containers. Give one value in each row.") from None
    items = [None if isinstance(item, str) and not item.strip() else item for item in distinct.tolist()]
    table = pd.Series([*items, None], dtype=object)
    content = pd.api.types.infer_dtype(table, skipna=True)
    if content in ("integer", "floating", "mixed-integer-float", "decimal", "empty", "boolean"):
        numbers = table.to_numpy(dtype=float, na_value=np.nan).take(codes)
        return Logical(numbers) if content == "boolean" else numbers
    if content in ("date", "datetime", "datetime64", "timedelta", "timedelta64"):
        times = pd.to_timedelta(table) if content.startswith("timedelta") else pd.to_datetime(table, utc=True)
        return take(read_column(times, name), codes)
    if content == "complex":
        raise DataError(f"{name} holds complex numbers. Use its real and imaginary parts as two columns.")
    return from_labels(codes, ["" if item is None else label(item) for item in items])


def read_values(given: Any, name: str) -> Value:
    """A list, array or Series of the caller's, copied."""
    if np.ndim(given) == 2:
        table = pd.DataFrame(given)
        numbered = isinstance(table.columns, pd.RangeIndex)
        suffixes = tuple(str(column + 1 if numbered else column) for column in table.columns)
        return Matrix(np.array(table.to_numpy(dtype=float).T, order="C"), suffixes)
    if np.ndim(given) == 0:
        return take(read_column(pd.Series([given]), name), 0)
    return read_column(pd.Series(given, copy=True), name)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A frame, with `extras`: columns that were given beside it, or that stand in for its own."""

    frame: pd.DataFrame
    extras: dict[str, Value] = field(default_factory=dict)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The frame's own key for each column name. Spaces around a name are not part of it."""
        keys = self.frame.columns.tolist()
        return {str(key).strip(): key for key in keys} | {key: key for key in keys if isinstance(key, str)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(str(key).strip() for key in self.frame.columns.tolist())

    @cached_property
    def _read(self) -> dict[str, Value]:
        return dict(self.extras)

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        return name in self.extras or name in self.columns

    def __getitem__(self, name: str) -> Value:
        if name not in self._read:
            if name not in self.columns:
                raise self.unknown(name)
            column = self.frame[self.columns[name]]
            if isinstance(column, pd.DataFrame):
                raise DataError(
                    f"The data have {column.shape[1]} columns named {name!r}. Rename or drop one."
                )
            self._read[name] = read_column(column, name)
        return self._read[name]

    def __getstate__(self) -> dict[str, Any]:
        return {"frame": self.frame, "extras": self.extras}

    def with_columns(self, columns: Mapping[str, Value]) -> "Snapshot":
        """The same rows, with columns added or replaced."""
        if not columns:
            return self
        other = replace(self, extras={**self.extras, **columns})
        other._read.update({**self._read, **columns})
        return other

    def take(self, rows: Array) -> "Snapshot":
        """The rows at these positions."""
        other = Snapshot(
            self.frame.take(rows), {name: take(value, rows) for name, value in self.extras.items()}
        )
        other._read.update({name: take(value, rows) for name, value in self._read.items()})
        return other

    def aligned(self, given: Any, name: str) -> Value:
        """Values given beside the frame, one for each row. A Series is matched by its index."""
        index = self.frame.index
        if isinstance(given, pd.Series | pd.DataFrame) and not given.index.equals(index):
            if not given.index.is_unique:
                raise DataError(f"{name} has a repeated index that is not the data's. Pass it as an array.")
            if not (known := index.isin(given.index)).all():
                raise DataError(
                    f"{name} is matched by its index, which lacks row {index[~known].tolist()[0]!r}. "
                    "Give it the data's index, or pass it as an array."
                )
            given = given.reindex(index)
        if np.ndim(given) not in (1, 2) or len(given) != len(self):
            count = len(given) if np.ndim(given) else 1
            raise DataError(
                f"{name} has {count} values, but the data have {len(self)} rows. Give one for each."
            )
        return read_values(given, name)

    def unknown(self, name: str) -> DataError:
        """Why there is no such column, as far as the frame shows."""
        start = f"There is no column named {name!r}."
        for mark in (";", "\t", "|", ","):
            if joined := next((key for key in self.names if name in _split(key, mark) and mark in key), None):
                return DataError(
                    f"{start} The column {joined[:200]!r} suggests that the file was read with the wrong "
                    f"separator: read it with sep={mark!r}."
                )
        if name in self.frame.index.names:
            return DataError(f"{start} It is the frame's index: use data.reset_index().")
        top = self.frame.head(10).reset_index().astype(str).to_numpy()
        if any(name in _split(cell, mark) for cell in top.flat if isinstance(cell, str) for mark in ",;\t"):
            return DataError(
                f"{start} It is among the first rows, so the file was read with the wrong header row: "
                "read it with header= or skiprows=."
            )
        hint = suggestion(name, self.names) or f" The columns are: {listing(self.names, 12) or 'none'}."
        if sum(key.replace(".", "").lstrip("-").isdigit() for key in self.names) > len(self.names) / 3:
            hint += " If the file has no header row, read it with names=."
        return DataError(start + hint)


def _split(text: str, mark: str) -> list[str]:
    return [piece.strip(" \"'\ufeff") for piece in text.split(mark)]
