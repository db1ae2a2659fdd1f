"""A Dask frame in the place of a snapshot."""

from dataclasses import dataclass
from typing import Any

from glmkit.errors import NotAvailableError
from glmkit.formula.snapshot import Snapshot, as_frame
from glmkit.formula.values import Value


@dataclass(frozen=True, eq=False)
class Partitioned(Snapshot):
    """`frame` has the columns and no rows; `lazy` is the Dask frame."""

    lazy: Any = None

    @classmethod
    def of(cls, data: Any) -> "Partitioned":
        return cls(as_frame(data._meta), lazy=data.copy())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"lazy": self.lazy}

    def aligned(self, given: Any, name: str) -> Value:
        raise NotAvailableError(
            f"With a Dask frame, {name} must be one of its columns. Add it with data.assign()."
        )
