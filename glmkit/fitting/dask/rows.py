"""The rows of a Dask frame as a source for the engine. A partition is a set of row blocks, and only sums come back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from glmkit.engine.rows import Block, Outcome, Result, Rows, add
from glmkit.errors import DataWarning, silenced
from glmkit.fitting.dask.learning import PartitionedTransforms, needed_columns
from glmkit.fitting.dask.partitions import Partitioned, lazily, reduce_tasks
from glmkit.formula.design import Design
from glmkit.formula.frame import Frame, FrameSummary, Request, build_frame, lost_to
from glmkit.formula.layout import Layout
from glmkit.formula.snapshot import Snapshot

_SAMPLED_PARTITIONS = 4
_MOST_SAMPLED_CELLS = 4_000_000
_NO_COLUMNS = Layout({}, (), False)


def _joined(pieces: list[Rows]) -> Rows:
    layout = pieces[0].layout
    arrays = {
        name: np.concatenate([rows.design.arrays[name] for rows in pieces], axis=-1)
        for name in layout.variables
    }
    columns = ([getattr(rows.outcome, field.name) for rows in pieces] for field in fields(Outcome))
    outcome = Outcome(*(None if column[0] is None else np.concatenate(column) for column in columns))  # type: ignore[arg-type]
    return Rows(Design(layout, arrays, len(outcome.y)), outcome)


@dataclass(frozen=True, eq=False)
class DaskRows:
    """Every pass reads the columns again and evaluates the formula under its learnt state."""

    data: Partitioned
    request: Request
    transforms: PartitionedTransforms
    summary: FrameSummary
    encode: Callable[[Layout, Frame], Rows]
    layout: Layout
    whole: bool
    known_totals: list[tuple[float, float]]
    in_memory = False

    @property
    def size(self) -> int:
        return self.summary.size

    @property
    def totals(self) -> tuple[float, float]:
        if not self.known_totals:  # shared by all layouts of these rows
            self.known_totals.append(self.with_layout(_NO_COLUMNS).over_partitions(lambda rows: rows.totals))
        return self.known_totals[0]

    def _reader(self) -> tuple[list[str], Callable[[Snapshot], Rows | None]]:
        """The columns to read, and how they become rows. A variable that is unused and costs no rows is skipped."""
        request, formula = self.request, self.request.formula
        transforms, encode, layout = self.transforms, self.encode, self.layout
        gaps = lost_to(self.summary.gaps)
        if not request.impute:
            kept = {n: node for n, node in formula.variables.items() if n in layout.variables or n in gaps}
            terms = tuple((name,) for name in layout.variables)
            request = replace(request, formula=replace(formula, variables=kept, terms=terms))

        def read(data: Snapshot) -> Rows | None:
            # The checksums show that rows which were complete still are.
            with silenced(DataWarning):  # the first pass has given them
                frame = build_frame(request, data, transforms.for_partition(), complete=not gaps)
            return encode(layout, frame) if frame.size else None

        return needed_columns(request, self.data), read

    def over_partitions(
        self, work: Callable[[Rows], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        names, read = self._reader()
        result: Result = self.data.scan(names, lambda data: (rows := read(data)) and work(rows), combine)
        return result

    def reduce(
        self, work: Callable[[Block], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        return self.over_partitions(lambda rows: rows.reduce(work, combine), combine)

    def over_outcomes(self, work: Callable[[Outcome], Result]) -> Result:
        return self.with_layout(_NO_COLUMNS).over_partitions(lambda rows: work(rows.outcome))

    def with_layout(self, layout: Layout) -> "DaskRows":
        return replace(self, layout=layout)

    def on_sample(self, count: int, work: Callable[[Rows], Result]) -> Result | None:
        """The rows come from a few partitions across the frame, and meet on one worker."""
        names, read = self._reader()
        partitions, width = self.data.partitions(names), max(self.layout.width, 1)
        wanted = min(count, max(_MOST_SAMPLED_CELLS // width, 60 * width))
        spread = max(_SAMPLED_PARTITIONS, 2 * wanted * len(partitions) // self.size)
        chosen = np.unique(np.linspace(0, len(partitions) - 1, spread).round().astype(int))
        share = wanted // len(chosen)

        def draw(partition: pd.DataFrame) -> Rows | None:
            rows = read(Snapshot(partition)) if len(partition) else None
            return rows and rows.on_sample(max(share, 16), lambda sample: sample)

        def finish(*pieces: Rows | None) -> Result | None:
            return work(_joined(drawn)) if (drawn := [rows for rows in pieces if rows]) else None

        draws = lazily(draw, ([partitions[number]] for number in chosen))
        result: Result | None = self.data.guarded(
            functools.partial(reduce_tasks, lazily(finish, [draws]), add)
        )
        return result
