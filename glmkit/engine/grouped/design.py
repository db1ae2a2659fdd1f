"""The model matrix Z of effects that belong to groups, and its cross-products. It is never formed.

The grouping with the most effects, and those within which it is nested, make a chain. A chain's part of
ZᵀWZ is a small matrix for each of its finest groups. All other groupings are crossed with it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, weighted
from glmkit.formula.groups import coded
from glmkit.lazy import cached_property

# For each pair of parts (the chain is part 0), the cross-products as (columns, columns, cells).
Products = dict[tuple[int, int], Array]
# Up to this many multiplications, a dense product is quicker than the bookkeeping of a sparse one.
_DENSE_WORK = 20_000_000


def group_sums(codes: Array, count: int, values: Array) -> Array:
    """Sums within groups along the last axis."""
    if values.ndim == 1:
        return np.bincount(codes, values, count)
    sums = [np.bincount(codes, row, count) for row in values.reshape(-1, len(codes))]
    return np.array(sums).reshape(*values.shape[:-1], count)


@dataclass(frozen=True, eq=False)
class GroupColumns:
    """Columns that have a coefficient for each of `count` groups. None stands for a column of ones."""

    codes: Array
    count: int
    columns: tuple[Array | None, ...] = (None,)

    @property
    def size(self) -> int:
        return self.count * len(self.columns)

    def parents(self, other: "GroupColumns") -> Array | None:
        """The other's group that holds each of these, or None if these are not nested in the other's."""
        if other.count > self.count:
            return None
        parents = np.zeros(self.count, dtype=np.intp)
        parents[self.codes] = other.codes
        return parents if np.array_equal(parents.take(self.codes), other.codes) else None


@dataclass(frozen=True, eq=False)
class Cells:
    """The pairs of groups that occur, with each row's pair. Without `codes` every row is a cell of its own."""

    first: Array
    second: Array
    codes: Array | None

    @classmethod
    def of(cls, one: GroupColumns, other: GroupColumns) -> "Cells":
        if one is other:
            return cls(np.arange(one.count), np.arange(one.count), one.codes)
        if one.count * other.count > 4 * len(one.codes):  # few pairs repeat, and finding them needs a sort
            return cls(one.codes, other.codes, None)
        codes, pairs = coded(one.codes * other.count + other.codes)
        return cls(pairs // other.count, pairs % other.count, codes)

    def sums(self, values: Array) -> Array:
        return values if self.codes is None else np.bincount(self.codes, values, len(self.first))

    def at_rows(self, values: Array) -> Array:
        return values if self.codes is None else values.take(self.codes)


class GroupDesign:
    """A vector of effects has the groupings of the chain first, and in each the groups vary fastest."""

    def __init__(self, groupings: Sequence[GroupColumns]) -> None:
        self.groupings = tuple(groupings)
        first, *others = sorted(range(len(groupings)), key=lambda own: -groupings[own].size)
        self.chain, self.parents, self.crossed = [first], list[Array](), list[int]()
        for own in sorted(others, key=lambda own: -groupings[own].count):
            if (parents := groupings[self.chain[-1]].parents(groupings[own])) is None:
                self.crossed.append(own)
            else:
                self.chain.append(own)
                self.parents.append(parents)
        order = self.chain + self.crossed
        ends = list(itertools.accumulate((groupings[own].size for own in order), initial=0))
        self.spans = [slice(*ends[order.index(own) :][:2]) for own in range(len(order))]
        self.size, self.chain_size = ends[-1], ends[len(self.chain)]
        self.crossed_size = self.size - self.chain_size
        columns = tuple(column for own in self.chain for column in groupings[own].columns)
        self.parts = [GroupColumns(groupings[first].codes, groupings[first].count, columns)]
        self.parts += [groupings[own] for own in self.crossed]
        self.order = order
        # Each column's effects, with its rows' groups and its values.
        self.columns = [
            (slice(span.start + place * own.count, span.start + (place + 1) * own.count), own.codes, column)
            for own, span in zip(groupings, self.spans, strict=True)
            for place, column in enumerate(own.columns)
        ]

    def split(self, effects: Array) -> list[Array]:
        """Views of each grouping's effects, as (..., columns, groups)."""
        return [
            effects[..., span].reshape(*effects.shape[:-1], len(own.columns), own.count)
            for own, span in zip(self.groupings, self.spans, strict=True)
        ]

    def mapped(self, matrices: Sequence[Array], effects: Array) -> Array:
        """Every group's effects multiplied by its grouping's matrix."""
        lead, parts = effects.shape[:-1], []
        for own in self.order:
            matrix, values = matrices[own], effects[..., self.spans[own]]
            if len(matrix) == 1:
                parts.append(values * matrix.item())
            else:
                parts.append(
                    (matrix @ values.reshape(*lead, len(matrix), self.groupings[own].count)).reshape(
                        values.shape
                    )
                )
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def times(self, effects: Array) -> Array:
        """Zb: from (..., effects) to (..., rows)."""
        result: Any = None
        for span, codes, column in self.columns:
            term = effects[..., span].take(codes, axis=-1)
            if column is not None:
                term *= column
            result = term if result is None else np.add(result, term, out=result)
        return np.asarray(result)

    def transposed(self, values: Array, weights: Array | None = None) -> Array:
        """ZᵀWv, from one row of values or from a stack of them."""
        result = np.empty((*values.shape[:-1], self.size))
        stack, targets = (values, result) if values.ndim > 1 else ((values,), (result,))
        for span, codes, column in self.columns:
            factor = column if weights is None else weighted(weights, column)
            for row, target in zip(stack, targets, strict=True):
                target[span] = np.bincount(codes, weighted(row, factor), span.stop - span.start)
        return result

    @cached_property
    def cells(self) -> dict[tuple[int, int], Cells]:
        pairs = itertools.combinations_with_replacement(range(len(self.parts)), 2)
        return {(a, b): Cells.of(self.parts[a], self.parts[b]) for a, b in pairs}

    def products(self, weights: Array) -> Products:
        """ZᵀWZ."""
        found = {}
        for (a, b), cells in self.cells.items():
            left, right = self.parts[a].columns, self.parts[b].columns
            found[a, b] = sums = np.empty((len(left), len(right), len(cells.first)))
            for i, column in enumerate(left):
                scaled = weighted(weights, column)
                for j, other in enumerate(right):
                    sums[i, j] = sums[j, i] if a == b and j < i else cells.sums(weighted(scaled, other))
        return found

    def transformed(self, products: Products, matrices: Sequence[Array]) -> Products:
        """AᵀPA, where A has a block for each grouping."""
        chain = [matrices[own] for own in self.chain]
        by_part = [
            chain[0] if len(chain) == 1 else block_diagonal(chain),
            *(matrices[k] for k in self.crossed),
        ]
        return {
            (a, b): own * (by_part[a].item() * by_part[b].item())
            if own.shape[:2] == (1, 1)
            else by_part[b].T @ (by_part[a].T @ own.reshape(len(own), -1)).reshape(own.shape)
            for (a, b), own in products.items()
        }

    def quadratic(self, matrix: Products) -> Array:
        """zᵀVz for each row, given V where ZᵀZ has entries."""
        result = None
        for (a, b), cells in self.cells.items():
            for i, column in enumerate(self.parts[a].columns):
                for j, other in list(enumerate(self.parts[b].columns))[i if a == b else 0 :]:
                    entries = matrix[a, b][i, j] * (1 if a == b and i == j else 2)
                    term = weighted(weighted(cells.at_rows(entries), column), other)
                    result = term if result is None else np.add(result, term, out=result)
        return np.asarray(result)

    def places(self, part: int, groups: Array) -> Array:
        """Where these groups of a crossed part lie among the crossed effects, as (columns, groups)."""
        own, start = self.parts[part], self.spans[self.crossed[part - 1]].start - self.chain_size
        return np.asarray(start + own.count * np.arange(len(own.columns))[:, None] + groups)

    @cached_property
    def crossed_entries(self) -> dict[tuple[int, int], tuple[Array, Array]]:
        """The row and the column of each cross-product between crossed effects."""
        found = {}
        for (a, b), cells in self.cells.items():
            if a:
                rows, columns = self.places(a, cells.first)[:, None], self.places(b, cells.second)
                shape = np.broadcast_shapes(rows.shape, columns.shape)
                found[a, b] = np.broadcast_to(rows, shape), np.broadcast_to(columns, shape)
        return found

    @cached_property
    def crossed_places(self) -> Array:
        """The same as places in the flat matrix, with those between two groupings also mirrored."""
        places = []
        for (a, b), (rows, columns) in self.crossed_entries.items():
            places += [rows * self.crossed_size + columns, columns * self.crossed_size + rows][: 1 + (a != b)]
        return np.concatenate(places, axis=None)

    @cached_property
    def links(self) -> "list[Links]":
        """For each grouping of the chain, where it meets the crossed effects."""
        crossed = [(part, self.cells[0, part]) for part in range(1, len(self.parts))]
        columns = np.concatenate([self.places(part, cells.second).ravel() for part, cells in crossed])
        groups = np.concatenate(
            [np.tile(cells.first, len(self.parts[part].columns)) for part, cells in crossed]
        )
        by_level = itertools.accumulate(self.parents, lambda own, parents: parents.take(own), initial=groups)
        shapes = [(self.groupings[own].count, self.crossed_size) for own in self.chain]
        return [Links(own, columns, shape) for own, shape in zip(by_level, shapes, strict=True)]


@dataclass(frozen=True, eq=False)
class Links:
    """The entries of a matrix of groups by crossed effects. An entry may come more than once."""

    groups: Array
    columns: Array
    shape: tuple[int, int]

    @cached_property
    def is_dense(self) -> bool:
        size = self.shape[0] * self.shape[1]
        return size * self.shape[1] <= _DENSE_WORK or size <= 8 * len(self.groups)

    @cached_property
    def _flat(self) -> Array:
        return np.asarray(self.groups * self.shape[1] + self.columns)

    @cached_property
    def _pattern(self) -> tuple[Array, Array, Array, Array]:
        """The distinct entries' places in the flat matrix, which each entry is, their columns, and each row's start."""
        places, which = np.unique(self._flat, return_inverse=True)
        starts = np.searchsorted(places, np.arange(self.shape[0] + 1) * self.shape[1])
        index = np.int32 if max(len(places), *self.shape) < 2**31 else np.int64
        return places, which, (places % self.shape[1]).astype(index), starts.astype(index)

    def matrix(self, values: Array) -> Any:
        """The matrix with these entries, dense or sparse."""
        if self.is_dense:
            return np.bincount(self._flat, values, self.shape[0] * self.shape[1]).reshape(self.shape)
        _, which, columns, starts = self._pattern
        return scipy.sparse.csr_array((np.bincount(which, values), columns, starts), self.shape)

    def subtract_squares(self, matrix: Any, weights: Array, target: Array) -> None:
        """Take matrixᵀ · diag(weights) · matrix from the target."""
        if self.is_dense:
            scaled = matrix * np.sqrt(weights)[:, None]
            target -= scaled.T @ scaled
            return
        back = matrix.T.tocsr()
        back.data *= weights.take(back.indices)

        def subtract(rows: slice) -> None:
            target[rows] -= (back[rows] @ matrix).toarray()

        threads.each(subtract, _slices(self.shape[1], self.shape[1]), len(self.groups) > 20_000)

    def product_entries(self, matrix: Any, right: Array) -> Array:
        """The entries of matrix · right, where `matrix` is one of this shape."""
        if self.is_dense:
            return np.asarray((matrix @ right).ravel().take(self._flat))
        places, which, _, starts = self._pattern

        def entries(rows: slice) -> Array:
            own = places[starts[rows.start] : starts[rows.stop]] - rows.start * self.shape[1]
            return np.asarray((matrix[rows] @ right).ravel().take(own))

        return np.concatenate(threads.each(entries, _slices(*self.shape), len(self.groups) > 20_000)).take(
            which
        )


def _slices(rows: int, columns: int) -> list[slice]:
    """An even number of slices of a matrix's rows, each small enough to be made dense."""
    count = min(2 * (rows * columns // 1_000_000 + 1), rows)
    return [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]


def block_diagonal(blocks: Sequence[Array]) -> Array:
    """SciPy's takes fifty times as long on such small matrices."""
    size, start = sum(map(len, blocks)), 0
    result = np.zeros((size, size))
    for block in blocks:
        result[start : start + len(block), start : start + len(block)] = block
        start += len(block)
    return result
