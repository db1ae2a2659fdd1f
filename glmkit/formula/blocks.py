"""Some rows of a design, reached through Xβ, Xᵀv and XᵀWX. Coefficients and weights may come in stacks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy

from glmkit.arrays import Array, weighted
from glmkit.bordered import Bordered
from glmkit.lazy import cached_property
from glmkit.threads import scratch


class DesignBlock(Protocol):
    def times(self, beta: Array) -> Array:
        """Xβ: from (..., columns) to (..., rows)."""

    def transposed(self, values: Array) -> Array:
        """Xᵀv: from (..., rows) to (..., columns)."""

    def gram(self, weights: Array, signed: bool = False) -> Array:
        """XᵀWX: from (..., rows) to (..., columns, columns). Weights below 0 need `signed`."""

    def quadratic(self, form: "QuadraticForm") -> Array:
        """xᵀVx for each row."""


@dataclass(frozen=True)
class QuadraticForm:
    """V = root · rootᵀ. If V is `ill_conditioned`, xᵀVx is computed from the root, which keeps its digits."""

    root: Array
    ill_conditioned: bool = False

    @cached_property
    def matrix(self) -> Array:
        return self.root @ self.root.T

    def through_root(self, block: DesignBlock) -> Array:
        pieces = np.array_split(self.root.T, self.root.shape[1] // 64 + 1)
        return np.asarray(sum(np.einsum("ij,ij->j", *[block.times(piece)] * 2) for piece in pieces))


def inner(left: Array, right: Array) -> Array:
    """left · rightᵀ over long rows, without holding the interpreter lock, as `@` does when its result is small."""
    if right.flags.c_contiguous:
        return np.asarray(np.dot(left, right.T))
    # np.dot would copy a view. Cut into pieces, the product has a result large enough for `@` to release it.
    stack = np.atleast_2d(left)
    pieces = 512 // (len(stack) * len(right)) + 1
    whole = right.shape[1] // pieces * pieces
    first = stack[:, :whole].reshape(len(stack), pieces, -1).transpose(1, 0, 2)
    second = right[:, :whole].reshape(len(right), pieces, -1).transpose(1, 0, 2)
    result = (first @ second.mT).sum(0) + stack[:, whole:] @ right[:, whole:].T
    return np.asarray(result.reshape(*left.shape[:-1], len(right)))


@dataclass(frozen=True)
class DenseBlock:
    """Columns held as the rows of one array."""

    columns: Array

    def times(self, beta: Array) -> Array:
        if beta.ndim <= 2:
            return beta.dot(self.columns) if self.columns.flags.c_contiguous else beta @ self.columns
        flat = beta.reshape(int(np.prod(beta.shape[:-1])), beta.shape[-1])
        return (flat @ self.columns).reshape(*beta.shape[:-1], self.columns.shape[1])

    def transposed(self, values: Array) -> Array:
        if values.ndim <= 2:
            return inner(values, self.columns)
        flat = values.reshape(-1, values.shape[-1])
        return inner(flat, self.columns).reshape(*values.shape[:-1], len(self.columns))

    def gram(self, weights: Array, signed: bool = False) -> Array:
        columns, width = self.columns, len(self.columns)
        if weights.ndim > 1:
            if len(weights) < width or width * columns.size > 8_000_000:
                return np.array([self.gram(row, signed) for row in weights])
            # With many sets of weights, the products of column pairs serve them all in one product.
            left, right = np.triu_indices(width)
            grams = np.empty((len(weights), width, width))
            grams[:, left, right] = grams[:, right, left] = weights @ (columns[left] * columns[right]).T
            return grams
        if width <= 8 and columns.size < 50_000:  # BLAS is slow on so few columns
            return np.asarray(np.vecdot((columns * weights)[:, None], columns))
        if signed:
            return inner(np.multiply(columns, weights, out=scratch(columns.shape)), columns)
        scaled = np.multiply(columns, np.sqrt(weights), out=scratch(columns.shape))
        return inner(scaled, scaled)  # BLAS halves the work of a product with its own transpose

    def quadratic(self, form: QuadraticForm) -> Array:
        return form.through_root(self)


@dataclass(frozen=True)
class InterceptBlock:
    """A column of ones before dense columns, which can then stay where they lie in the user's frame."""

    rest: DenseBlock

    def times(self, beta: Array) -> Array:
        result = self.rest.times(np.ascontiguousarray(beta[..., 1:]))
        result += beta[..., :1]
        return result

    def transposed(self, values: Array) -> Array:
        return np.concatenate([values.sum(-1, keepdims=True), self.rest.transposed(values)], axis=-1)

    def gram(self, weights: Array, signed: bool = False) -> Array:
        gram = np.empty((*weights.shape[:-1], *[len(self.rest.columns) + 1] * 2))
        gram[..., 1:, 1:] = self.rest.gram(weights, signed)
        gram[..., 0, :] = gram[..., :, 0] = self.transposed(weights)
        return gram

    def quadratic(self, form: QuadraticForm) -> Array:
        return form.through_root(self)


@dataclass(frozen=True, eq=False)
class CodedGroup:
    """Columns that depend only on a row's cell, times an optional number.

    `table` has a row for each cell and a column for each of `columns`; it is sparse when large.
    Groups with the same `key` have the same cells.
    """

    key: tuple[str, ...]
    codes: Array
    multiplier: Array | None
    table: Any
    columns: Array

    def totals(self, values: Array) -> Array:
        """Sums by cell, as (cells, stack)."""
        size, stack = self.table.shape[0], weighted(values, self.multiplier)
        return np.array([np.bincount(self.codes, row, size) for row in stack]).reshape(len(stack), size).T

    def by_cell(self, rows: Array) -> Array:
        """Sums by cell of an array with a row for each row. Unlike `bincount`, this runs in parallel."""
        entries = np.ones(len(rows)) if self.multiplier is None else self.multiplier
        marks = entries, self.codes, np.arange(len(rows) + 1)
        return np.asarray(scipy.sparse.csc_array(marks, (self.table.shape[0], len(rows))) @ rows)

    def crossed(self, other: "CodedGroup", weights: Array) -> Array:
        """The part of XᵀWX between two groups."""
        weights = weighted(weighted(weights, self.multiplier), other.multiplier)
        shape = self.table.shape[0], other.table.shape[0]
        if self.key == other.key:
            return _dense(self.table.T @ (other.table * np.bincount(self.codes, weights, shape[0])[:, None]))
        if (size := shape[0] * shape[1]) <= 8 * len(weights):
            cells = np.bincount(self.codes * shape[1] + other.codes, weights, size).reshape(shape)
        else:
            cells = scipy.sparse.csr_array((weights, (self.codes, other.codes)), shape)
        return _dense(self.table.T @ (cells @ other.table))


def _dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


@dataclass(frozen=True)
class CodedBlock:
    """Dense columns at `places`, and factors kept as codes. The `large` one's columns never share a row."""

    dense: DenseBlock
    places: Array
    groups: list[CodedGroup]
    width: int
    large: int | None = None

    def times(self, beta: Array) -> Array:
        stack = beta.reshape(-1, self.width)
        result = self.dense.times(stack[:, self.places])
        for group in self.groups:
            by_cell = np.ascontiguousarray((group.table @ stack[:, group.columns].T).T)
            for row, values in zip(result, by_cell, strict=True):
                row += weighted(values.take(group.codes), group.multiplier)
        return result.reshape(*beta.shape[:-1], result.shape[-1])

    def transposed(self, values: Array) -> Array:
        stack = values.reshape(-1, values.shape[-1])
        result = np.empty((len(stack), self.width))
        result[:, self.places] = self.dense.transposed(stack)
        for group in self.groups:
            result[:, group.columns] = (group.table.T @ group.totals(stack)).T
        return result.reshape(*values.shape[:-1], self.width)

    def gram(self, weights: Array, signed: bool = False) -> Array:
        if weights.ndim > 1:
            return np.array([self.gram(row, signed) for row in weights])
        gram = np.empty((self.width, self.width))
        for rows, columns, part in self._parts(weights):
            gram[_outer_index(rows, columns)] = part
            if rows is not columns:
                gram[_outer_index(columns, rows)] = part.T
        return gram

    def _parts(
        self, weights: Array, without: CodedGroup | None = None
    ) -> Iterator[tuple[Array, Array, Array]]:
        """One triangle of XᵀWX in parts, each with its rows and columns. One group's own part can be left out."""
        scaled = self.dense.columns * weights
        yield self.places, self.places, self.dense.transposed(scaled)
        by_row = np.ascontiguousarray(scaled.T) if len(scaled) > 2 else None
        for position, group in enumerate(self.groups):
            totals = group.totals(scaled) if by_row is None else group.by_cell(by_row)
            yield group.columns, self.places, group.table.T @ totals
            for other in self.groups[position + (group is without) :]:
                yield group.columns, other.columns, group.crossed(other, weights)

    def bordered_gram(self, weights: Array) -> Bordered:
        assert self.large is not None
        large, place = self.groups[self.large], np.zeros(self.width, dtype=np.intp)
        others = np.delete(np.arange(self.width), large.columns)
        place[others] = np.arange(len(others))
        border = np.empty((len(others), self.width))
        for rows, columns, part in self._parts(weights, without=large):
            if rows is not large.columns:
                border[_outer_index(place[rows], columns)] = part
            if columns is not large.columns and rows is not columns:
                border[_outer_index(place[columns], rows)] = part.T
        entries = large.totals(weighted(weights, large.multiplier)[None])[:, 0] @ large.table**2
        return Bordered(large.columns, entries, others, border)

    def quadratic(self, form: QuadraticForm) -> Array:
        if form.ill_conditioned:
            return form.through_root(self)
        matrix, columns = form.matrix, self.dense.columns
        mixed = matrix[np.ix_(self.places, self.places)] @ columns
        result = np.zeros(columns.shape[1])
        for position, group in enumerate(self.groups):
            by_cell = 2 * (group.table @ matrix[np.ix_(group.columns, self.places)]).T
            mixed += weighted(by_cell.take(group.codes, axis=1), group.multiplier)
            for other in self.groups[position:]:
                half = group.table @ matrix[_outer_index(group.columns, other.columns)]
                if group.key == other.key:
                    entries = np.asarray((other.table * half).sum(1)).take(group.codes)
                else:
                    pairs = other.table @ half.T
                    entries = pairs.ravel().take(other.codes * pairs.shape[1] + group.codes)
                twice = 1 if other is group else 2
                result += twice * weighted(weighted(entries, group.multiplier), other.multiplier)
        return np.asarray(np.maximum(result + np.einsum("ij,ij->j", mixed, columns), 0))


def compact_gram(block: DesignBlock, weights: Array, signed: bool) -> Array | Bordered:
    """XᵀWX, without the zeros between the levels of a large factor."""
    if isinstance(block, CodedBlock) and block.large is not None and weights.ndim == 1:
        return block.bordered_gram(weights)
    return block.gram(weights, signed)


def _outer_index(rows: Array, columns: Array) -> Any:
    """Slices where the positions are consecutive, which is far quicker than a pair of index arrays."""
    spans = [
        slice(places[0], places[-1] + 1) if len(places) and (np.diff(places) == 1).all() else places
        for places in (rows, columns)
    ]
    return tuple(spans) if any(isinstance(span, slice) for span in spans) else np.ix_(rows, columns)
