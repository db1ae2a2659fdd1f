"""Solves equations in the effects of groups, by eliminating the chain and factoring what is left.

The matrix is ZᵀWZ + I for random effects on the scale of their standard deviations, and ZᵀWZ for absorbed
ones. Each column of the chain is eliminated in all its groups at once. That leaves the Schur complement of
the crossed effects (Bates, Alday and Kokandakar, 2025). The inverse follows by Takahashi's recurrence.
"""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array
from glmkit.engine.grouped.design import GroupDesign, Products, group_sums
from glmkit.lazy import cached_property

# The most crossed effects whose Schur complement is formed.
MOST_CROSSED = 10_000
# An absorbed effect is redundant if the others leave it this share of its information.
_REDUNDANT = 1e-10
_TINY = 1e-290


class Indefinite(Exception):
    """The matrix is not positive definite."""


class _Cholesky:
    """The factor of a Schur complement plus the identity."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, shifted = matrix, matrix.copy()
        shifted.ravel()[:: len(matrix) + 1] += 1
        self.factor, failed = scipy.linalg.lapack.dpotrf(shifted.T, overwrite_a=True)
        if failed:
            raise Indefinite

    def solve(self, right: Array) -> Array:
        return np.asarray(scipy.linalg.lapack.dpotrs(self.factor, right.T)[0].T)

    def inverse(self) -> Array:
        return _symmetric(scipy.linalg.lapack.dpotri(self.factor)[0])


class _Pivoted:
    """A generalised inverse of a singular Schur complement: the redundant effects are held at 0."""

    def __init__(self, matrix: Array, diagonal: Array) -> None:
        self.scale = 1 / np.sqrt(diagonal + _TINY)
        matrix *= self.scale
        matrix *= self.scale[:, None]
        factor, order, rank, _ = scipy.linalg.lapack.dpstrf(matrix.T, tol=_REDUNDANT, overwrite_a=True)
        rank *= factor[0, 0] > math.sqrt(_REDUNDANT)  # LAPACK always takes one pivot
        self.kept, self.factor = order[:rank] - 1, np.asfortranarray(np.triu(factor[:rank, :rank]))

    def solve(self, right: Array) -> Array:
        result = np.zeros(right.shape)
        if len(self.kept):
            scaled = (right * self.scale)[..., self.kept]
            result[..., self.kept] = scipy.linalg.lapack.dpotrs(self.factor, scaled.T)[0].T
        return np.asarray(result * self.scale)

    def inverse(self) -> Array:
        result = np.zeros((len(self.scale), len(self.scale)))
        if len(self.kept):
            result[np.ix_(self.kept, self.kept)] = _symmetric(scipy.linalg.lapack.dpotri(self.factor)[0])
        return np.asarray(result * self.scale * self.scale[:, None])


class Unsolved(Exception):
    """Conjugate gradients were too slow."""


@dataclass(frozen=True)
class _ConjugateGradients:
    """The Schur complement own − linkᵀ · link / pivots, which is applied and never formed."""

    own: Any
    link: Any
    pivots: Array
    tolerance: float
    budget: int

    def solve(self, right: Array, sizes: Array | None = None) -> Array:
        """`sizes` are those of the right sides before elimination, below which lies only rounding."""
        link = scipy.sparse.csr_array(self.link, copy=True)
        link.sum_duplicates()
        back, whole = link.T, self.own.diagonal()
        # The complement's own diagonal is far the smaller for a group that few rows connect to others.
        diagonal = whole - (back * back) @ (1 / self.pivots)
        scale = np.where(diagonal > _REDUNDANT * whole, 1 / np.sqrt(np.abs(diagonal) + _TINY), 0)

        def times(vector: Array) -> Array:
            effects = vector * scale
            return np.asarray((self.own @ effects - back @ (link @ effects / self.pivots)) * scale)

        operator = scipy.sparse.linalg.LinearOperator(self.own.shape, times, dtype=float)
        stack = right.reshape(-1, right.shape[-1]) * scale
        floors = np.zeros(len(stack)) if sizes is None else 1e-14 * np.ravel(sizes)

        def one(place: int) -> Array:
            options = {"rtol": self.tolerance, "atol": floors[place], "maxiter": self.budget}
            found, failed = scipy.sparse.linalg.cg(operator, stack[place], **options)
            if failed:
                raise Unsolved
            return np.asarray(found * scale)

        return np.reshape(threads.each(one, range(len(stack)), self.link.size > 100_000), right.shape)


def _symmetric(upper: Array) -> Array:
    result = upper.T + upper
    result.ravel("K")[:: len(upper) + 1] /= 2
    return np.asarray(result if result.flags.c_contiguous else result.T)


@dataclass(frozen=True)
class _Step:
    """The elimination of one column of the chain, whose grouping is at `level`.

    `own` is its diagonal entry in each group, and `below` are the multipliers of the later columns. Its
    products with the crossed effects are the `entries` of the matrix `link`.
    """

    level: int
    span: slice
    own: Array
    pivots: Array
    below: Array
    entries: Array | None
    link: Any


@dataclass(frozen=True)
class Inverse:
    """`entries` are those of the inverse V where ZᵀZ has any.

    For random effects, `reliability` holds I − V within each group, as (columns, columns, groups). It is
    computed without that subtraction, so it keeps its digits when a variance is nearly 0.
    """

    entries: Products
    reliability: list[Array]


class Elimination:
    """With a `tolerance` and a `budget` of iterations, absorbed effects are solved by conjugate gradients."""

    def __init__(
        self, design: GroupDesign, products: Products, random: bool, tolerance: float = 0, budget: int = 0
    ) -> None:
        self.design, self.steps, self.random = design, list[_Step](), random
        front, coupling = products[0, 0], None
        if design.crossed:
            parts = [products[0, part].reshape(len(front), -1) for part in range(1, len(design.parts))]
            coupling = parts[0] if len(parts) == 1 else np.hstack(parts)
        for level, position in enumerate(design.chain):
            count, span = design.groupings[position].count, design.spans[position]
            if level:
                front = group_sums(design.parents[level - 1], count, front)
            for start in range(span.start, span.stop, count):
                own = front[0, 0]
                pivots = own + (1.0 if random else _TINY)
                below, entries, link = front[1:, 0] / pivots, None, None
                if coupling is not None:
                    entries, links = coupling[0], design.links[level]
                    coupling = coupling[1:] - below.take(links.groups, axis=1) * entries
                    link = links.matrix(entries)
                self.steps.append(
                    _Step(level, slice(start, start + count), own, pivots, below, entries, link)
                )
                front = front[1:, 1:] - below[:, None] * front[0, 1:]
        if not all(np.minimum.reduce(step.pivots) > 0 for step in self.steps):
            raise Indefinite
        self.complement: _Cholesky | _Pivoted | _ConjugateGradients | None = None
        if design.crossed and budget:
            (step,) = self.steps
            self.complement = _ConjugateGradients(
                self._sparse(products), step.link, step.pivots, tolerance, budget
            )
        elif design.crossed:
            self.complement = self._factored(products)

    def _crossed_entries(self, products: Products) -> tuple[Array, Array, Array]:
        rows, columns, values = [], [], []
        for (a, b), (own_rows, own_columns) in self.design.crossed_entries.items():
            for first, second in [(own_rows, own_columns), (own_columns, own_rows)][: 1 + (a != b)]:
                rows.append(first.ravel())
                columns.append(second.ravel())
                values.append(products[a, b].ravel())
        return np.concatenate(rows), np.concatenate(columns), np.concatenate(values)

    def _sparse(self, products: Products) -> Any:
        rows, columns, values = self._crossed_entries(products)
        return scipy.sparse.coo_array((values, (rows, columns)), [self.design.crossed_size] * 2)

    def _factored(self, products: Products) -> _Cholesky | _Pivoted:
        size, (rows, columns, values) = self.design.crossed_size, self._crossed_entries(products)
        matrix = np.bincount(rows * size + columns, values, size * size).reshape(size, size)
        diagonal = matrix.diagonal().copy()
        for step in self.steps:
            links = self.design.links[step.level]
            if links.is_dense:
                scaled = step.link / np.sqrt(step.pivots)[:, None]
                matrix -= scaled.T @ scaled
            else:
                scaled = links.matrix(step.entries / np.sqrt(step.pivots).take(links.groups))
                matrix -= (scaled.T.tocsr() @ scaled).toarray()
        return _Cholesky(matrix) if self.random else _Pivoted(matrix, diagonal)

    @cached_property
    def log_determinant(self) -> float:
        """That of random effects."""
        found = sum(float(np.add.reduce(np.log1p(step.own))) for step in self.steps)
        if isinstance(self.complement, _Cholesky):
            found += 2 * float(np.log(self.complement.factor.diagonal()).sum())
        return found

    @property
    def rank(self) -> int:
        """That of absorbed effects whose Schur complement was formed, or that have none."""
        kept = self.complement.kept if isinstance(self.complement, _Pivoted) else ()
        return self.design.chain_size + len(kept)

    def solve(self, right: Array) -> Array:
        """The effects for each right side, as (..., effects)."""
        design, steps = self.design, self.steps
        if len(steps) == 1 and self.complement is None:
            return np.asarray(right / steps[0].pivots)
        result, level = right.copy(), 0
        rest = result[..., design.chain_size :]
        # What the eliminated columns take from the later ones, as (..., columns, groups).
        taken = np.zeros((*right.shape[:-1], len(steps), len(steps[0].pivots)))
        for step in steps:
            if step.level > level:
                taken, level = group_sums(design.parents[level], len(step.pivots), taken), step.level
            own = result[..., step.span] - taken[..., 0, :]
            taken = taken[..., 1:, :] + step.below * own[..., None, :]
            result[..., step.span] = own / step.pivots
            if step.link is not None:
                rest -= (step.link.T @ result[..., step.span].T).T
        if isinstance(self.complement, _ConjugateGradients):
            sizes = np.sqrt(np.vecdot(right[..., : design.chain_size], result[..., : design.chain_size]))
            rest[...] = self.complement.solve(rest, sizes)
        elif self.complement is not None:
            rest[...] = self.complement.solve(rest)
        later = taken
        for step in reversed(steps):
            if step.level < level:
                later, level = later.take(design.parents[step.level], axis=-1), step.level
            own = result[..., step.span]
            own -= (step.below * later).sum(-2)
            if step.link is not None:
                own -= (step.link @ rest.T).T / step.pivots
            later = np.concatenate([own[..., None, :], later], axis=-2)
        return result

    def _crossed_inverse(self, entries: Products, reliability: dict[int, Array]) -> Array | None:
        """The inverse among the crossed effects, whose entries and reliabilities are filled in."""
        if not isinstance(self.complement, _Cholesky | _Pivoted):
            return None
        design, inverse = self.design, self.complement.inverse()
        entries |= {pair: inverse[places] for pair, places in design.crossed_entries.items()}
        if isinstance(self.complement, _Cholesky):
            diagonal = np.vecdot(inverse, self.complement.matrix)
            for part, position in enumerate(design.crossed, 1):
                own, along = -entries[part, part], np.arange(len(entries[part, part]))
                own[along, along] = diagonal[design.places(part, np.arange(own.shape[-1]))]
                reliability[position] = own
        return inverse

    @cached_property
    def inverse(self) -> Inverse:
        design, level = self.design, self.steps[-1].level
        entries, reliability = Products(), dict[int, Array]()
        crossed = self._crossed_inverse(entries, reliability)
        front, diagonals = np.empty((0, 0, len(self.steps[-1].pivots))), []
        coupling = np.empty((0, 0 if crossed is None else len(design.links[0].groups)))
        for step in reversed(self.steps):
            if step.level < level:
                front, level = front.take(design.parents[step.level], axis=-1), step.level
            beside, extra = -(front * step.below).sum(1), cast(Any, 0.0)
            if crossed is not None:
                links, count = design.links[level], len(step.pivots)
                pivots = step.pivots.take(links.groups)
                multipliers = step.entries / pivots
                beside -= group_sums(links.groups, count, coupling * multipliers)
                own = links.product_entries(step.link, crossed) / pivots
                own += (step.below.take(links.groups, axis=1) * coupling).sum(0)
                coupling, extra = (
                    np.vstack([-own, coupling]),
                    np.bincount(links.groups, own * multipliers, count),
                )
            extra = extra - (beside * step.below).sum(0)
            wider = np.empty((len(front) + 1, len(front) + 1, len(step.pivots)))
            wider[0, 0], wider[0, 1:], wider[1:, 0], wider[1:, 1:] = (
                1 / step.pivots + extra,
                beside,
                beside,
                front,
            )
            front, position = wider, design.chain[level]
            diagonals.append(step.own / step.pivots - extra)
            if step.span.start == design.spans[position].start:
                width = len(diagonals)
                reliability[position] = -front[:width, :width]
                reliability[position][np.arange(width), np.arange(width)] = diagonals[::-1]
                diagonals = []
        entries[0, 0], start = front, 0
        for part in range(1, len(design.parts)):
            shape = len(design.parts[part].columns), len(design.cells[0, part].first)
            entries[0, part] = coupling[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
        return Inverse(entries, [reliability[own] for own in sorted(reliability)] if self.random else [])
