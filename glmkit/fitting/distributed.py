"""The rows of a Dask frame as a source for the engine. A partition is a set of row blocks, and only sums come back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.engine.rows import Block, Outcome, Result, Rows, add
from glmkit.fitting.partitions import Partitioned, lazily, reduce_tasks
from glmkit.fitting.pooling import PooledMemory, needed_columns
from glmkit.formula.frame import Census, Frame, Request, build_frame
from glmkit.formula.layout import Layout
from glmkit.formula.snapshot import Snapshot

_SAMPLED_PARTITIONS = 4
_MOST_SAMPLED_CELLS = 4_000_000


class _Partitions:
    """What follows from being able to run work on each partition's rows."""

    in_memory = False
    layout: Layout

    def over_partitions(
        self, work: Callable[[Rows], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        raise NotImplementedError

    def reduce(
        self, work: Callable[[Block], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        return self.over_partitions(lambda rows: rows.reduce(work, combine), combine)

    def over_outcomes(self, work: Callable[[Outcome], Result]) -> Result:
        bare: _Partitions = self.with_layout(Layout({}, (), False))
        return bare.over_partitions(lambda rows: work(rows.outcome))

    def with_layout(self, layout: Layout) -> Any:
        raise NotImplementedError


def _rows_of(
    request: Request,
    memory: PooledMemory,
    encode: Callable[[Layout, Frame], Rows],
    layout: Layout,
    data: Snapshot,
) -> Rows | None:
    frame = build_frame(request, data, memory.for_partition())
    return encode(layout, frame) if frame.size else None


def _if_any(work: Callable[[Rows], Any], rows: Rows | None) -> Any:
    return None if rows is None else work(rows)


@dataclass(frozen=True, eq=False)
class DaskRows(_Partitions):
    """Every pass reads the columns again and evaluates the formula under its learnt state."""

    data: Partitioned
    request: Request
    memory: PooledMemory
    census: Census
    encode: Callable[[Layout, Frame], Rows]
    layout: Layout
    known_totals: list[tuple[float, float]]

    @property
    def size(self) -> int:
        return self.census.size

    @property
    def totals(self) -> tuple[float, float]:
        if not self.known_totals:  # shared by all layouts of these rows
            bare = self.with_layout(Layout({}, (), False))
            self.known_totals.append(bare.over_partitions(lambda rows: rows.totals))
        return self.known_totals[0]

    def _reader(self) -> tuple[list[str], Callable[[Snapshot], Rows | None]]:
        """The columns to read, and how they become rows. A variable that is unused and costs no rows is skipped."""
        request, formula = self.request, self.request.formula
        if not request.impute:
            kept = {
                n: v
                for n, v in formula.variables.items()
                if n in self.layout.variables or n in self.census.gaps
            }
            request = replace(
                request,
                formula=replace(formula, variables=kept, terms=tuple((n,) for n in self.layout.variables)),
            )
        return needed_columns(request, self.data), functools.partial(
            _rows_of, request, self.memory, self.encode, self.layout
        )

    def over_partitions(
        self, work: Callable[[Rows], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        names, read = self._reader()
        result: Result = self.data.scan(names, lambda data: _if_any(work, read(data)), combine)
        return result

    def with_layout(self, layout: Layout) -> "DaskRows":
        return replace(self, layout=layout)

    def sample(self, count: int) -> "_Sample":
        """Rows from a few partitions across the frame, which stay on the workers."""
        import dask

        names, read = self._reader()
        partitions = self.data.partitions(names)
        wanted = min(count, max(_MOST_SAMPLED_CELLS // max(self.layout.width, 1), 60 * self.layout.width))
        spread = max(_SAMPLED_PARTITIONS, 2 * wanted * len(partitions) // self.size)
        chosen = np.unique(np.linspace(0, len(partitions) - 1, spread).round().astype(int))
        share = wanted // len(chosen)

        def draw(partition: Any) -> Rows | None:
            rows = read(Snapshot(partition)) if len(partition) else None
            return rows and rows.sample(min(share, rows.size))

        pieces = list(dask.persist(*lazily(draw, ([partitions[number]] for number in chosen))))
        found = reduce_tasks(
            lazily(functools.partial(_if_any, lambda rows: (rows.size, rows.totals)), zip(pieces)), add
        )
        return _Sample(pieces, self.layout, *(found or (0, (0.0, 0.0))))


@dataclass(frozen=True, eq=False)
class _Sample(_Partitions):
    pieces: list[Any]
    layout: Layout
    size: int
    totals: tuple[float, float]

    def over_partitions(
        self, work: Callable[[Rows], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        result: Result = reduce_tasks(lazily(functools.partial(_if_any, work), zip(self.pieces)), combine)
        return result

    def with_layout(self, layout: Layout) -> "_Sample":
        """A sample serves only its own model, whose outcomes are the same under any layout."""
        return self

    def sample(self, count: int) -> "_Sample":
        return self
