"""Converts Polars and Arrow data to pandas arrays, one column at a time."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import NotAvailableError
from glmkit.formula.values import collation_key

# pandas has no type for an Enum, which fixes an order without asking for polynomial contrasts.
# It becomes an unordered Categorical whose categories bear this name.
ENUM = "Enum"


def library(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def _pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError:
        raise NotAvailableError("Arrow data need pyarrow: pip install pyarrow") from None
    return pyarrow


def is_table(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns") and library(data) != "pandas"


def is_column(data: Any) -> bool:
    return library(data) in ("polars", "pyarrow") and hasattr(data, "null_count") and not is_table(data)


def _objects(items: list[Any]) -> Any:
    return np.fromiter(items, dtype=object, count=len(items))


def _array(series: pd.Series) -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def _codes(column: Any, labels: Any) -> Any:
    """The position of each row's text among the labels, or -1 for a gap."""
    import polars

    return column.cast(polars.Enum(labels)).to_physical().cast(int).fill_null(-1).to_numpy()


def _from_polars(column: Any) -> Any:
    """By way of NumPy, since Polars does not bring pyarrow along."""
    dtype = column.dtype
    kind = dtype.base_type().__name__
    if kind == "Enum":
        levels = dtype.categories.to_list()
        return pd.Categorical.from_codes(_codes(column, levels), pd.Index(levels, name=ENUM))
    if kind == "Categorical":  # it has no order of its own
        levels = sorted(column.unique().drop_nulls().to_list(), key=collation_key)
        return pd.Categorical.from_codes(_codes(column.cast(str), levels), levels)
    if kind == "String":  # one Python object for each label is far quicker than one for each row
        labels = column.unique().drop_nulls()
        return _array(pd.Series([*labels.to_list(), None])).take(_codes(column, labels))
    if kind == "Datetime" and dtype.time_zone:
        return pd.array(column.to_numpy()).tz_localize("UTC").tz_convert(dtype.time_zone)
    if kind == "Date":  # pandas has no unit of days
        return column.to_numpy().astype("datetime64[ms]")
    if dtype.is_float() or kind in ("Boolean", "Datetime", "Duration"):
        return column.to_numpy()
    if not dtype.is_integer() or kind in ("Int128", "UInt128"):
        return _objects(column.to_list())
    if not column.null_count():
        return column.to_numpy()
    floats = column.cast(float).to_numpy()
    if (np.abs(floats) >= 2**53).any():  # identifiers, which floats would merge
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), np.isnan(floats), copy=True)
    return floats


def converted(column: Any) -> Any:
    """A column as an array for pandas. A type that pandas lacks gives Python's objects."""
    if library(column) == "polars":
        return _from_polars(column)
    pyarrow = _pyarrow()
    if column.null_count and column.type in (pyarrow.int64(), pyarrow.uint64()):
        nullable = pd.Int64Dtype() if column.type == pyarrow.int64() else pd.UInt64Dtype()
        exact = nullable.__from_arrow__(column)
        if (np.abs(exact.to_numpy(dtype=float, na_value=0)) >= 2**53).any():  # floats would merge them
            return exact
    try:
        series = column.to_pandas(date_as_object=False)
    except pyarrow.ArrowException:
        return _objects(column.to_pylist())
    return _array(series)


class Table:
    """A copy of a Polars frame or an Arrow table, unaffected by later changes to the original."""

    def __init__(self, data: Any) -> None:
        if library(data) == "polars":
            self.names, self.columns = data.columns, data.clone().get_columns()
            self.index = pd.RangeIndex(len(data))
            return
        table = _pyarrow().table(data)
        stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
        labels = [name for name in stored if name in table.column_names]
        index = table.select(labels).to_pandas().index if stored else ()
        self.index = index if stored and len(index) == len(table) else pd.RangeIndex(len(table))
        table = table.drop_columns(labels)
        self.names, self.columns = table.column_names, table.columns

    def to_frame(self) -> pd.DataFrame:
        arrays = dict(enumerate(map(converted, self.columns)))
        return pd.DataFrame(arrays, self.index, copy=False).set_axis(self.names, axis=1)
