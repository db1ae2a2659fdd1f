"""A layout on some rows. It gathers blocks from the data's own columns, and never needs the whole matrix."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, weighted
from glmkit.bordered import LEAST_WIDTH
from glmkit.formula import limits
from glmkit.formula.blocks import CodedBlock, CodedGroup, DenseBlock, DesignBlock, InterceptBlock
from glmkit.formula.layout import CodedTerm, Layout
from glmkit.formula.values import Value
from glmkit.lazy import cached_property

# Up to this many multiplications for XᵀWX, dummy columns beat the bookkeeping of codes.
_DENSE_WORK = 20_000_000


def conform(layout: Layout, values: Mapping[str, Value]) -> dict[str, Array]:
    """Each variable as its codes or its numeric columns."""
    return {name: variable.conform(values[name]) for name, variable in layout.variables.items()}


def _products(parts: list[Array], rows: int) -> Array:
    """Every product of one row from each part, with the first part varying fastest."""
    result = parts[0]
    for part in parts[1:]:
        result = np.multiply(part[:, None], result, dtype=float).reshape(len(part) * len(result), rows)
    return result


@dataclass(frozen=True, eq=False)
class Design:
    """`arrays` holds each variable as `conform` gives it."""

    layout: Layout
    arrays: Mapping[str, Array]
    size: int

    def __getstate__(self) -> dict[str, Any]:
        return {"layout": self.layout, "arrays": self.arrays, "size": self.size}

    def take(self, rows: Array) -> "Design":
        names = list(self.layout.variables)
        taken = threads.each(
            lambda name: self.arrays[name].take(rows, axis=-1),
            names,
            len(rows) > 200_000 or len(rows) * len(names) > 2_000_000,
        )
        return Design(self.layout, dict(zip(names, taken, strict=True)), len(rows))

    def matrix(self) -> Array:
        """All columns, as the rows of one array."""
        cells = self.size * self.layout.width
        limits.check_limit(cells, limits.DENSE_CELLS, "The model matrix has", "cells", "Use fewer rows.")
        return self._gather(self.layout.terms, self.layout.width, slice(0, self.size))

    def block(self, rows: slice) -> DesignBlock:
        terms, places, groups = self._plan
        if not groups and self.size > _DENSE_WORK // max(len(places), 1) ** 2 and self._panel is not None:
            panel = DenseBlock(self._panel[:, rows])
            return InterceptBlock(panel) if self.layout.intercept else panel
        dense = DenseBlock(self._gather(terms, len(places), rows))
        if not groups:
            return dense
        codes = {key: group.codes[rows].astype(np.intp) for key, group in {g.key: g for g in groups}.items()}
        sliced = [
            replace(g, codes=codes[g.key], multiplier=None if g.multiplier is None else g.multiplier[rows])
            for g in groups
        ]
        return CodedBlock(dense, places, sliced, self.layout.width, self._large)

    @property
    def block_rows(self) -> int:
        """Enough rows to hide the cost of each call, and few enough for a block to stay in the cache."""
        _, places, groups = self._plan
        if groups:  # every block also pays for a whole XᵀWX
            return max(32_768 * 16 // max(len(places), 16), self.layout.width**2 // 4)
        return min(max(320_000 // max(len(places), 1), 2048), 32_768)

    @property
    def held_cells(self) -> int:
        """How many numbers all the blocks together hold."""
        _, places, groups = self._plan
        return self.size * (len(places) + len(groups))

    def cluster_totals(self, clusters: Array, count: int, values: Array) -> Any:
        """Σ value · x within each cluster, as (clusters, columns); sparse if that saves much room."""
        terms, places, groups = self._plan
        pieces = (self._term(term, slice(0, self.size)) for term in terms)
        room = 4 * self.size
        is_dense = all(count * max(group.table.shape) <= 2 * room for group in groups)

        def of_column(column: Array | None) -> Array:
            return np.bincount(clusters, weighted(values, column), count)

        def of_group(group: CodedGroup) -> Any:
            cells, own = group.table.shape[0], weighted(values, group.multiplier)
            if is_dense:
                by_cell = np.bincount(clusters * cells + group.codes, own, count * cells).reshape(
                    count, cells
                )
                return by_cell @ group.table
            by_cell = scipy.sparse.csr_array((own, (clusters, group.codes)), (count, cells))
            return by_cell @ scipy.sparse.csr_array(group.table)

        columns = [None] * self.layout.intercept + [row for piece in pieces for row in piece]
        work = [
            *(partial(of_group, group) for group in groups),
            *(partial(of_column, own) for own in columns),
        ]
        results = threads.each(lambda task: task(), work, parallel=self.size > 100_000)
        coded, dense = results[: len(groups)], results[len(groups) :]
        if not is_dense:
            parts = [scipy.sparse.csr_array(np.reshape(dense, (len(places), count)).T), *coded]
            order = np.concatenate([places, *(group.columns for group in groups)])
            return scipy.sparse.hstack(parts, format="csc")[:, np.argsort(order)]
        totals = np.empty((self.layout.width, count))
        for place, own in (
            *zip(places, dense, strict=True),
            *((g.columns, t.T) for g, t in zip(groups, coded, strict=True)),
        ):
            totals[place] = own
        return totals.T

    def _factors(self, term: CodedTerm) -> tuple[str, ...]:
        return tuple(name for name in term.names if self.layout.variables[name].kind != "number")

    def _cells(self, factors: tuple[str, ...]) -> int:
        return math.prod(len(self.layout.variables[name].levels) for name in factors)

    def _term(self, term: CodedTerm, rows: slice) -> Array:
        parts = []
        for name, full in zip(term.names, term.full, strict=True):
            variable, array = self.layout.variables[name], self.arrays[name]
            if variable.kind == "number":
                parts.append(array[:, rows])
            elif (coding := variable.coding(full)).matrix is None:
                parts.append(coding.indicated[:, None] == array[rows])
            else:
                parts.append(coding.matrix.T.take(array[rows], axis=1))
        return _products(parts, rows.stop - rows.start)

    def _gather(self, terms: tuple[CodedTerm, ...], width: int, rows: slice) -> Array:
        columns = np.empty((width, rows.stop - rows.start))
        columns[: self.layout.intercept] = 1
        if terms:
            plain = self._plain
            parts = [plain[t.names][:, rows] if t.names in plain else self._term(t, rows) for t in terms]
            np.concatenate(parts, out=columns[self.layout.intercept :])
        return columns

    @cached_property
    def _plain(self) -> dict[tuple[str, ...], Array]:
        """The terms that are one numeric variable, with its columns."""
        variables = self.layout.variables
        return {(name,): self.arrays[name] for name in variables if variables[name].kind == "number"}

    @cached_property
    def _panel(self) -> Array | None:
        """All terms as one view, if they are neighbouring columns of one array, as pandas often holds them."""
        parts = [self._plain.get(term.names) for term in self.layout.terms]
        first = parts[0] if parts else None
        if first is None or first.dtype != float or not isinstance(first.base, np.ndarray):
            return None
        for place, part in enumerate(parts):
            if part is None or part.base is not first.base or part.shape != (1, self.size):
                return None
            if part.strides[1] != 8 or part.ctypes.data != first.ctypes.data + 8 * self.size * place:
                return None
        shape, strides = (len(parts), self.size), (8 * self.size, 8)
        return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)

    @cached_property
    def _plan(self) -> tuple[tuple[CodedTerm, ...], Array, list[CodedGroup]]:
        """The terms to gather as dense columns, those columns' places, and the groups kept as codes."""
        layout = self.layout
        if self.size * layout.width**2 <= _DENSE_WORK:
            return layout.terms, np.arange(layout.width), []
        spans = dict(zip(layout.terms, layout.spans, strict=True))
        pure = [term for term in layout.terms if len(self._factors(term)) == len(term.names)]
        groups, coded = [], set()
        for factors, members in self._bundles(pure):
            if sum(spans[term].stop - spans[term].start for term in members) > 3:
                tables = [self._table(term, factors) for term in members]
                columns = np.r_[tuple(spans[term] for term in members)]
                groups.append(CodedGroup(factors, self._codes(factors), None, _compact(tables), columns))
                coded.update(members)
        for term in layout.terms:
            if term not in pure and self._cells(self._factors(term)) > 8:
                groups += self._slope_groups(term, spans[term])
                coded.add(term)
        dense = tuple(term for term in layout.terms if term not in coded)
        return dense, np.r_[(slice(0, int(layout.intercept)), *(spans[term] for term in dense))], groups

    @cached_property
    def _large(self) -> int | None:
        """The position of the widest group of indicators, if it has a third of all the columns."""
        widths = {
            position: len(group.columns)
            for position, group in enumerate(self._plan[2])
            if scipy.sparse.issparse(group.table) and np.diff(group.table.indptr).max() == 1
        }
        widest = max(widths, key=widths.__getitem__, default=None)
        return widest if widest is not None and 3 * widths[widest] >= self.layout.width else None

    def _bundles(self, terms: list[CodedTerm]) -> list[tuple[tuple[str, ...], list[CodedTerm]]]:
        """Small factors share one code for their joint cells, so that one count serves them all."""
        everything = tuple(dict.fromkeys(name for term in terms for name in term.names))
        small = all(self._cells((name,)) <= LEAST_WIDTH for name in everything)
        if terms and small and self._cells(everything) <= min(2048, self.size // 16):
            return [(everything, terms)]
        bundles: list[tuple[tuple[str, ...], list[CodedTerm]]] = []
        for term in sorted(terms, key=lambda term: -self._cells(term.names)):
            for position, (factors, members) in enumerate(bundles):
                joint = tuple(dict.fromkeys(factors + term.names))
                if joint == factors or self._cells(joint) <= min(256, self.size // 64):
                    bundles[position] = joint, [*members, term]
                    break
            else:
                bundles.append((term.names, [term]))
        return bundles

    def _codes(self, factors: tuple[str, ...]) -> Array:
        """Each row's joint cell, with the first factor varying fastest."""
        if len(factors) == 1:
            return self.arrays[factors[0]]
        codes = self.arrays[factors[-1]].astype(np.min_scalar_type(-self._cells(factors) - 1))
        for name in reversed(factors[:-1]):
            codes *= len(self.layout.variables[name].levels)
            codes += self.arrays[name]
        return codes

    def _table(self, term: CodedTerm, factors: tuple[str, ...]) -> Any:
        """The factor part of a term's columns, at each joint cell of these factors."""
        variables = self.layout.variables
        codings = [v.coding(full) for v, full in reversed(self.layout.parts(term)) if v.kind != "number"]
        shape = [len(variables[name].levels) for name in factors]
        levels = np.unravel_index(np.arange(math.prod(shape)), shape, order="F")
        own = self._factors(term)
        axes = [factors.index(name) for name in own]
        own_cell = np.ravel_multi_index([levels[i] for i in axes], [shape[i] for i in axes], order="F")
        if math.prod(shape) * self._cells(own) <= 50_000:
            return functools.reduce(np.kron, [coding.table().T for coding in codings])[own_cell]
        identity = functools.partial(scipy.sparse.eye_array, format="csc")
        tables = [identity(c.level_count)[:, c.indicated] if c.matrix is None else c.matrix for c in codings]
        return scipy.sparse.csr_array(functools.reduce(scipy.sparse.kron, tables))[own_cell]

    def _slope_groups(self, term: CodedTerm, span: slice) -> list[CodedGroup]:
        """A group for each numeric column of a term that crosses numbers with factors."""
        factors = self._factors(term)
        widths = [variable.width(full) for variable, full in self.layout.parts(term)]
        axes = sorted(range(len(widths)), key=lambda axis: term.names[axis] not in factors)
        numbers = _products([self.arrays[name] for name in term.names if name not in factors], self.size)
        places = np.arange(span.start, span.stop).reshape(widths, order="F").transpose(axes)
        codes, table = self._codes(factors), _compact([self._table(term, factors)])
        by_number = zip(numbers, places.reshape(-1, len(numbers), order="F").T, strict=True)
        return [CodedGroup(factors, codes, np.asarray(x, float), table, at) for x, at in by_number]


def _compact(tables: list[Any]) -> Any:
    """Tables side by side: dense if all are, since small sparse products cost more than they save."""
    if all(isinstance(table, np.ndarray) for table in tables):
        return np.hstack(tables)
    return scipy.sparse.hstack([scipy.sparse.csr_array(table) for table in tables], format="csr")
