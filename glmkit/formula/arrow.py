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
        raise NotAvailableError("Polars and Arrow data need pyarrow: pip install pyarrow") from None
    return pyarrow


def is_table(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns") and library(data) != "pandas"


def is_column(data: Any) -> bool:
    return library(data) in ("polars", "pyarrow") and hasattr(data, "null_count") and not is_table(data)


def _objects(items: list[Any]) -> Any:
    return np.fromiter(items, dtype=object, count=len(items))


def _from_polars(column: Any) -> Any:
    kind = column.dtype.base_type().__name__
    if column.dtype.is_nested() or kind in ("Object", "Int128", "UInt128"):
        return _objects(column.to_list())
    _pyarrow()
    array = converted(column.to_arrow())
    if kind == "Enum":
        return array.set_categories(pd.Index(column.dtype.categories.to_list(), name=ENUM), ordered=False)
    if kind == "Categorical":  # it has no order of its own
        return array.reorder_categories(sorted(array.categories, key=collation_key), ordered=False)
    return array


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
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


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
