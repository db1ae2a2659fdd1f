"""A Dask frame in the place of a snapshot, and one pass over its partitions."""

import functools
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array
from glmkit.errors import DataError, GlmkitError, NotAvailableError
from glmkit.formula.snapshot import Snapshot, as_frame
from glmkit.formula.values import Factor, Value, cells
from glmkit.lazy import cached_property
from glmkit.report.progress import count_pass

Combine = Callable[[Any, Any], Any]
_FAN_IN = 8
_CHANGED = "changed after it was first read. Fit again once the files are at rest, and seed any random step."


def _run(work: Callable[..., Any], *arguments: Any) -> Any:
    """Dask already keeps every core busy."""
    with threads.serial(), np.errstate(all="ignore"):
        return work(*arguments)


def _merge(combine: Combine, *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return functools.reduce(combine, present) if present else None


def lazily(work: Callable[..., Any], arguments: Iterable[Sequence[Any]]) -> list[Any]:
    """A task for each set of arguments. The work itself travels to each worker once."""
    from dask.delayed import delayed

    shared = delayed(work, traverse=False, pure=False)
    return [delayed(_run, pure=False)(shared, *each) for each in arguments]


def reduce_tasks(tasks: list[Any], combine: Combine) -> Any:
    """Combine the tasks' results in a tree, on the active scheduler. A result of None counts for nothing."""
    from dask.delayed import delayed

    merge = functools.partial(_merge, combine)
    while len(tasks) > 1:
        tasks = lazily(merge, [tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN)])
    result = delayed(tasks[0]).compute()
    count_pass()
    return result


def _bits(value: Value) -> Array:
    if isinstance(value, Factor):
        return value.lookup(
            np.array([zlib.crc32(level.encode()) for level in value.levels], dtype=np.int64), 0
        )
    array = cells(value)
    return array.astype(float, copy=False).view(np.int64)  # a partition with a gap turns integers into floats


def _checksums(data: Snapshot, names: Sequence[str]) -> dict[tuple[str, ...], int]:
    """Sums that wrap around and ignore the order of the rows, which Dask's shuffles do not keep."""
    bits = [_bits(data[name]) for name in names]
    sums: dict[tuple[str, ...], int] = {
        (name,): int(column.sum()) for name, column in zip(names, bits, strict=True)
    }
    paired = (bits[0] ^ (bits[0] >> 31)) @ (bits[-1] ^ (bits[-1] >> 31))
    return {(): len(data), **sums, (names[0], names[-1]): int(paired)}


def _checked(work: Callable[[Snapshot], Any], names: Sequence[str], partition: Any) -> Any:
    data = Snapshot(partition)
    return (work(data), _checksums(data, names)) if len(data) else (None, {(): 0})


@dataclass(frozen=True, eq=False)
class Partitioned(Snapshot):
    """`frame` has the columns and no rows; `lazy` is the Dask frame.

    A Dask frame cannot be frozen, so `checksums` holds what each column summed to when first read.
    """

    lazy: Any = None
    checksums: dict[tuple[str, ...], int] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Any) -> "Partitioned":
        if not hasattr(data, "columns"):
            raise DataError(f"data must be a Dask DataFrame, not a Dask {type(data).__name__}.")
        return cls(as_frame(data._meta), lazy=data.copy())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"lazy": self.lazy, "checksums": self.checksums}

    def aligned(self, given: Any, name: str) -> Value:
        raise NotAvailableError(
            f"With a Dask frame, {name} must be one of its columns. Add it with data.assign()."
        )

    @cached_property
    def _projections(self) -> dict[frozenset[str], list[Any]]:
        return {}

    def partitions(self, names: Sequence[str]) -> list[Any]:
        """The partitions, with only these columns read."""
        if (key := frozenset(names)) not in self._projections:
            # In the frame's own order, so that Dask need not copy them.
            wanted = {self.columns[name] for name in names}
            kept = [column for column in self.frame.columns if column in wanted]
            self._projections[key] = (
                self.lazy if len(kept) == len(self.names) else self.lazy[kept]
            ).to_delayed()
        return self._projections[key]

    def guarded(self, compute: Callable[[], Any]) -> Any:
        """Run a computation, in which a partition that was once readable has to be so still."""
        try:
            return compute()
        except (OSError, ValueError) as error:
            if isinstance(error, GlmkitError) or not self.checksums:
                raise
            raise DataError(f"A partition can no longer be read ({error}), so it {_CHANGED}") from error

    def scan(self, names: Sequence[str], work: Callable[[Snapshot], Any], combine: Combine) -> Any:
        """One pass over some columns. It is None if there are no rows."""

        def both(left: Any, right: Any) -> Any:
            sums = {key: left[1].get(key, 0) + right[1].get(key, 0) for key in left[1] | right[1]}
            return _merge(combine, left[0], right[0]), sums

        tasks = lazily(functools.partial(_checked, work, names), zip(self.partitions(names)))
        result, checksums = self.guarded(functools.partial(reduce_tasks, tasks, both))
        for key, total in checksums.items():
            if self.checksums.setdefault(key, total % 2**64) != total % 2**64:
                raise DataError(f"The Dask frame{''.join(f', in {name},' for name in key[:1])} {_CHANGED}")
        return result
