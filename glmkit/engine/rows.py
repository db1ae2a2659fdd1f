"""The rows of a model, as blocks whose sums add up. Threads and Dask partitions schedule the same blocks."""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly, uneven
from glmkit.families.family import Observed
from glmkit.formula.blocks import DesignBlock
from glmkit.formula.design import Design
from glmkit.formula.groups import Grouping
from glmkit.formula.layout import Layout
from glmkit.lazy import cached_property
from glmkit.report.progress import count_pass

Result = TypeVar("Result")
# Up to this many rows a fit repeats R's own iterations, so that every printed digit is R's.
SMALL_ROWS = 20_000
# Blocks that hold no more numbers than this in all are kept from one pass to the next.
_KEPT_CELLS = 3_000_000
_UNGROUPED = Grouping(0)


@dataclass
class Outcome(Observed):
    """The response with all that accompanies it.

    `y` is a number, a proportion or a class code. `weights` is the product of the prior weights,
    the `trials` of a two-column response, the `frequencies`, and the `sampling` weights, which take in
    any class weights. `effects` are what the rows' groups add to the linear predictor of a finished fit.
    """

    offset: Array | None = None
    frequencies: Array | None = None
    trials: Array | None = None
    sampling: Array | None = None
    effects: Array | None = None

    def take(self, rows: Any) -> "Outcome":
        columns = (getattr(self, field.name) for field in fields(self))
        return Outcome(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    @property
    def counts(self) -> Any:
        """How many observations each row stands for."""
        return 1.0 if self.frequencies is None else self.frequencies

    @property
    def prior(self) -> Any:
        """The weight of one of the observations that a row stands for."""
        return 1.0 if self.weights is None else self.weights / self.counts

    @property
    def precision(self) -> Any:
        """The part of that weight which divides the observation's variance."""
        return self.prior if self.sampling is None else self.prior / self.sampling

    @property
    def size(self) -> Any:
        """The trials of a two-column response, or else that precision."""
        return self.precision if self.trials is None else self.trials

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The distinct responses, and the position of each row's among them."""
        return np.unique(self.y, return_inverse=True)

    @cached_property
    def tally(self) -> tuple[Array, Array]:
        """The distinct responses and their total weights."""
        distinct, position = np.unique(self.y, return_inverse=True)
        return distinct, np.bincount(position, self.weights).astype(float)


@dataclass(frozen=True)
class Block:
    """Consecutive rows: their design, their outcome, and where they lie in their partition."""

    x: DesignBlock
    outcome: Outcome
    rows: slice

    def predictors(self, beta: Array) -> Array:
        """From (..., predictors, columns) to (..., predictors, rows). The offset belongs to the first."""
        return self._shifted(self.x.times(beta), (..., 0, slice(None)))

    def predictor(self, beta: Array) -> Array:
        """The linear predictor, with its offset and the groups' effects."""
        return self._shifted(self.x.times(beta), ...)

    def _shifted(self, eta: Array, where: Any) -> Array:
        if self.outcome.offset is not None:
            eta[where] += self.outcome.offset
        if self.outcome.effects is not None:
            eta[where] += self.outcome.effects
        return eta


def add(left: Any, right: Any) -> Any:
    """The sum of two numbers or arrays, or of two tuples of them, where None stays None."""
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    return None if left is None else left + right


class Source(Protocol):
    """Rows in memory or in partitions. Work sent to one must not hold the source itself."""

    @property
    def layout(self) -> Layout: ...

    @property
    def size(self) -> int:
        """The number of rows."""

    @property
    def totals(self) -> tuple[float, float]:
        """The number of observations, which frequency weights raise, and their total weight."""

    @property
    def whole(self) -> bool:
        """Whether every response is known to be a whole number."""

    @property
    def in_memory(self) -> bool:
        """If not, reading costs more than arithmetic, and no pass may bring back a value for each row."""

    def reduce(
        self, work: Callable[[Block], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        """One pass over the blocks."""

    def over_partitions(
        self, work: "Callable[[Rows], Result]", combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        """One pass over the partitions, of which rows in memory have one."""

    def over_outcomes(self, work: Callable[[Outcome], Result]) -> Result:
        """A sum over the partitions' outcomes, which need not read the predictors."""

    def on_sample(self, count: int, work: "Callable[[Rows], Result]") -> Result | None:
        """What `work` makes of about this many rows from all over. The rows stay where they are."""

    def with_layout(self, layout: Layout) -> "Source":
        """The same rows under other terms of the same variables."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows in memory."""

    design: Design
    outcome: Outcome
    grouping: Grouping = _UNGROUPED
    in_memory = True

    def __getstate__(self) -> dict[str, Any]:
        return {"design": self.design, "outcome": self.outcome, "grouping": self.grouping}

    @property
    def layout(self) -> Layout:
        return self.design.layout

    @property
    def size(self) -> int:
        return self.design.size

    @property
    def whole(self) -> bool:
        return all((part == np.floor(part)).all() for part in (self.outcome.y[:100], self.outcome.y))

    @cached_property
    def totals(self) -> tuple[float, float]:
        counts, weights = self.outcome.frequencies, self.outcome.weights
        count, weight = (float(self.size if own is None else own.sum()) for own in (counts, weights))
        return count, weight

    @cached_property
    def _pieces(self) -> list[tuple[slice, Outcome]]:
        count = -(-self.size // self.design.block_rows)
        if self.size > SMALL_ROWS or count > 1:
            # 2, 4 or a multiple of 8 shares out evenly. The number of threads must not move the rounding.
            count = count + count % 2 if count <= 4 else round(count / threads.SHARES) * threads.SHARES
        if count <= 1:
            return [(slice(0, self.size), self.outcome)]
        ends = [self.size * i // count for i in range(count + 1)]
        return [(slice(a, b), self.outcome.take(slice(a, b))) for a, b in itertools.pairwise(ends)]

    @cached_property
    def _tiny(self) -> bool:
        """Whether BLAS keeps to one thread unasked. On more, its rounding depends on how many."""
        return self.size <= 10_000 and self.size * self.layout.width < 50_000

    @cached_property
    def _kept(self) -> dict[int, Block]:
        return {}

    def _block(self, position: int) -> Block:
        if (block := self._kept.get(position)) is None:
            rows, outcome = self._pieces[position]
            block = Block(self.design.block(rows), outcome, rows)
            if self.design.held_cells <= _KEPT_CELLS:
                self._kept[position] = block
        return block

    @quietly
    def reduce(
        self, work: Callable[[Block], Result], combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        count_pass()
        if len(self._pieces) == 1:
            if self._tiny:
                return work(self._block(0))
            with threads.single_blas():
                return work(self._block(0))
        return threads.fold(lambda position: work(self._block(position)), range(len(self._pieces)), combine)

    def over_partitions(
        self, work: "Callable[[Rows], Result]", combine: Callable[[Result, Result], Result] = add
    ) -> Result:
        # Once woken, BLAS's own threads spin for a long time, and would take a core from the next passes.
        with np.errstate(all="ignore"), nullcontext() if self._tiny else threads.single_blas():
            return work(self)

    def over_outcomes(self, work: Callable[[Outcome], Result]) -> Result:
        return self.over_partitions(lambda rows: work(rows.outcome))

    def per_row(self, work: Callable[[Block], Array]) -> Array:
        """The arrays that `work` gives for each block, joined along their last axis."""
        if len(self._pieces) == 1:
            return self.reduce(work)
        results: dict[None, Array] = {}

        def fill(block: Block) -> None:
            part = work(block)
            if not results:  # two threads may both get here, and setdefault keeps the first
                results.setdefault(None, np.empty((*part.shape[:-1], self.size), part.dtype))
            results[None][..., block.rows] = part

        self.reduce(fill)
        return results[None]

    def take(self, rows: Array) -> "Rows":
        return Rows(self.design.take(rows), self.outcome.take(rows))

    def with_outcome(self, **changes: Array | None) -> "Rows":
        return replace(self, outcome=replace(self.outcome, **changes))  # type: ignore[arg-type]

    def on_sample(self, count: int, work: "Callable[[Rows], Result]") -> Result:
        return work(self if count >= self.size else self.sample(count))

    def sample(self, count: int) -> "Rows":
        # Short runs are nearly as quick to gather as one long one. They are spaced
        # unevenly, so that data with a period cannot hide between them.
        runs = np.arange(max(count // 16, 1))
        stride = self.size / len(runs)
        starts = (runs * stride + uneven(len(runs)) * max(stride - 16, 0)).astype(np.intp)
        rows = (starts[:, None] + np.arange(16)).ravel()
        return self.take(rows[rows < self.size])

    def with_layout(self, layout: Layout) -> "Rows":
        return Rows(Design(layout, self.design.arrays, self.size), self.outcome, self.grouping)
