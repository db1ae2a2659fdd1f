"""Solves equations in the effects of groups, by eliminating the chain and factoring what is left.

The matrix is ZᵀWZ + I for random effects on the scale of their standard deviations, and ZᵀWZ for absorbed
ones. Each column of the chain is eliminated in all its groups at once. That leaves the Schur complement of
the crossed effects (Bates, Alday and Kokandakar, 2025). The inverse follows by Takahashi's recurrence.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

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

    @cached_property
    def scale(self) -> Array:
        """From the complement's own diagonal, which is far the smaller for a group that few rows connect to others."""
        whole = self.own.diagonal()
        diagonal = whole - (1 / self.pivots) @ self.link**2
        return np.where(diagonal > _REDUNDANT * whole, 1 / np.sqrt(np.abs(diagonal) + _TINY), 0)

    def solve(self, right: Array, sizes: Array) -> Array:
        """The matrix is singular, so no iteration can remove the rounding in sums of values of these `sizes`."""
        link, back, scale = self.link, self.link.T, self.scale

        def times(vector: Array) -> Array:
            effects = vector * scale
            return np.asarray((self.own @ effects - back @ (link @ effects / self.pivots)) * scale)

        operator = scipy.sparse.linalg.LinearOperator(self.own.shape, times, dtype=float)
        stack = right.reshape(-1, right.shape[-1]) * scale
        floors = 1e-13 * np.ravel(sizes)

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


class _Step(NamedTuple):
    """The elimination of one column of the chain, whose grouping is at `level`.

    `own` is its diagonal entry in each group, and `below` are the multipliers of any later columns. Its
    products with the crossed effects are the `entries` of the matrix `link`.
    """

    level: int
    span: slice
    own: Array
    pivots: Array
    below: Array | None
    entries: Array | None
    link: Any


class Inverse(NamedTuple):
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
                if not np.minimum.reduce(pivots) > 0:
                    raise Indefinite
                below, entries, link = None, None, None
                if coupling is not None:
                    entries, link = coupling[0], design.links[level].matrix(coupling[0])
                if len(front) > 1:
                    below = front[1:, 0] / pivots
                    front = front[1:, 1:] - below[:, None] * front[0, 1:]
                    if coupling is not None:
                        coupling = coupling[1:] - below.take(design.links[level].groups, axis=1) * entries
                self.steps.append(
                    _Step(level, slice(start, start + count), own, pivots, below, entries, link)
                )
        self.complement: _Cholesky | _Pivoted | _ConjugateGradients | None = None
        if design.crossed and budget:
            (step,) = self.steps
            self.complement = _ConjugateGradients(
                self._sparse(products), step.link, step.pivots, tolerance, budget
            )
        elif design.crossed:
            self.complement = self._factored(products)

    def _crossed_values(self, products: Products) -> Array:
        """The cross-products among the crossed effects, in the order of `crossed_places`."""
        parts = [products[a, b].ravel() for a, b in self.design.crossed_entries for _ in range(1 + (a != b))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _sparse(self, products: Products) -> Any:
        size = self.design.crossed_size
        places = np.divmod(self.design.crossed_places, size)
        return scipy.sparse.coo_array((self._crossed_values(products), places), (size, size))

    def _factored(self, products: Products) -> _Cholesky | _Pivoted:
        size = self.design.crossed_size
        matrix = np.bincount(self.design.crossed_places, self._crossed_values(products), size * size).reshape(
            size, size
        )
        diagonal = matrix.diagonal().copy()
        for step in self.steps:
            self.design.links[step.level].subtract_squares(step.link, 1 / step.pivots, matrix)
        return _Cholesky(matrix) if self.random else _Pivoted(matrix, diagonal)

    @cached_property
    def log_determinant(self) -> float:
        """That of random effects."""
        found = float(np.add.reduce(np.log1p(np.concatenate([step.own for step in self.steps]))))
        if isinstance(self.complement, _Cholesky):
            found += 2 * float(np.log(self.complement.factor.diagonal()).sum())
        return found

    @property
    def rank(self) -> int:
        """That of absorbed effects whose Schur complement was formed, or that have none."""
        kept = self.complement.kept if isinstance(self.complement, _Pivoted) else ()
        return self.design.chain_size + len(kept)

    def solve(self, right: Array, sizes: Any = 0.0) -> Array:
        """The effects for each right side, as (..., effects). `sizes` are the lengths of what was summed for each."""
        design, steps = self.design, self.steps
        if len(steps) == 1 and self.complement is None:
            return np.asarray(right / steps[0].pivots)
        result, level, count = right.copy(), 0, len(steps)
        rest = result[..., design.chain_size :]
        # What the eliminated columns take from the later ones, as (..., columns, groups).
        taken: Any = None
        for step in steps:
            own = result[..., step.span]
            if taken is not None:
                if step.level > level:
                    taken, level = group_sums(design.parents[level], len(step.pivots), taken), step.level
                own -= taken[..., 0, :]
            if step.below is not None:
                passed = step.below * own[..., None, :]
                taken = passed if taken is None else passed + taken[..., 1:, :]
            own /= step.pivots
            if step.link is not None:
                rest -= own @ step.link
        if isinstance(self.complement, _ConjugateGradients):
            own = np.sqrt(np.vecdot(right[..., : design.chain_size], result[..., : design.chain_size]))
            rest[...] = self.complement.solve(rest, np.maximum(own, sizes))
        elif self.complement is not None:
            rest[...] = self.complement.solve(rest)
        later = np.empty((*right.shape[:-1], count, len(steps[-1].pivots)))
        for place in reversed(range(count)):
            step = steps[place]
            if step.level < level:
                later, level = later.take(design.parents[step.level], axis=-1), step.level
            own = result[..., step.span]
            if step.below is not None:
                own -= np.add.reduce(step.below * later[..., place + 1 :, :], -2)
            if step.link is not None:
                own -= rest @ step.link.T / step.pivots
            if place:
                later[..., place, :] = own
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
                reliability[position] = own = -entries[part, part]
                span = design.spans[position]
                among = diagonal[span.start - design.chain_size : span.stop - design.chain_size]
                own.reshape(len(own) ** 2, -1)[:: len(own) + 1] = among.reshape(len(own), -1)
        return inverse

    @cached_property
    def inverse(self) -> Inverse:
        design, level, count = self.design, self.steps[-1].level, len(self.steps)
        entries, reliability = Products(), dict[int, Array]()
        crossed, diagonals = self._crossed_inverse(entries, reliability), list[Array]()
        # The inverse within each group of the chain, and between it and the crossed effects. Both fill from the end.
        front = np.empty((count, count, len(self.steps[-1].pivots)))
        coupling = np.empty((count, 0 if crossed is None else len(design.links[0].groups)))
        for place in reversed(range(count)):
            step, later = self.steps[place], slice(place + 1, None)
            if step.level < level:
                front, level = front.take(design.parents[step.level], axis=-1), step.level
            extra: Any = 0.0
            if crossed is not None:
                assert step.entries is not None
                links, groups = design.links[level], len(step.pivots)
                scales = (-1 / step.pivots).take(links.groups)
                multipliers, own = step.entries * scales, coupling[place]
                np.multiply(links.product_entries(step.link, crossed), scales, out=own)
                if step.below is not None:
                    own -= np.add.reduce(step.below.take(links.groups, axis=1) * coupling[later])
                extra = np.bincount(links.groups, own * multipliers, groups)
            if step.below is not None:
                beside = -np.add.reduce(front[later, later] * step.below, 1)
                if crossed is not None:
                    beside += group_sums(links.groups, groups, coupling[later] * multipliers)
                front[place, later] = front[later, place] = beside
                extra = extra - np.add.reduce(beside * step.below)
            front[place, place] = 1 / step.pivots + extra
            diagonals.append(step.own / step.pivots - extra)
            if step.span.start == design.spans[position := design.chain[level]].start:
                own = reliability[position] = -front[
                    place : place + len(diagonals), place : place + len(diagonals)
                ]
                for column in range(len(own)):
                    own[column, column] = diagonals.pop()
        entries[0, 0], start = front, 0
        for part in range(1, len(design.parts)):
            shape = len(design.parts[part].columns), len(design.cells[0, part].first)
            entries[0, part] = coupling[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
        return Inverse(entries, [reliability[own] for own in sorted(reliability)] if self.random else [])
