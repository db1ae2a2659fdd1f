"""The parameters of a mixed model: free coefficients, and then the entries of positive semi-definite matrices.

Steps are taken in the covariances themselves, along their eigenvectors. A variance of 0 or a correlation
of 1 is then an eigenvalue at its bound, which a step can reach exactly and leave again.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import scipy

from glmkit.arrays import Array

# An eigenvalue this far below the largest is rounding.
_ZERO = 1e-13
_SMALL_TURN = 0.1


@functools.cache
def triangle(size: int) -> tuple[Array, Array]:
    """The row and column of each entry: the diagonal first, and then what lies below it, column by column."""
    columns, rows = np.triu_indices(size, 1)
    return np.r_[np.arange(size), rows], np.r_[np.arange(size), columns]


@functools.cache
def _places(size: int) -> Array:
    (rows, columns), places = triangle(size), np.empty((size, size), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


def symmetric(entries: Array, size: int) -> Array:
    return entries.take(_places(size))


def eigen(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, from the largest down and with rounding set to 0, and their vectors."""
    values, vectors, _ = scipy.linalg.lapack.dsyev(matrix)
    if not values[0] > _ZERO * values[-1]:
        values = np.where(values > _ZERO * abs(values[-1]), values, 0)
    return values[::-1], vectors[:, ::-1]


class Space:
    def __init__(self, free: int, sizes: Sequence[int]) -> None:
        self.free, self.sizes = free, tuple(sizes)
        ends = list(itertools.accumulate((size * (size + 1) // 2 for size in sizes), initial=free))
        self.spans, self.size = [slice(*pair) for pair in itertools.pairwise(ends)], ends[-1]
        self.diagonal = np.zeros(self.size, dtype=bool)
        for span, size in zip(self.spans, sizes, strict=True):
            self.diagonal[span.start : span.start + size] = True
        self.matrices = [(span, size) for span, size in zip(self.spans, sizes, strict=True) if size > 1]
        self.identity = np.eye(self.size)
        # Each entry off a diagonal, with the places of the diagonal entries of its row and of its column.
        self.pairs = [
            (span.start + place, span.start + int(row), span.start + int(column))
            for span, size in self.matrices
            for place, (row, column) in enumerate(zip(*triangle(size), strict=True))
            if row != column
        ]


@functools.cache
def _rotation(size: int) -> tuple[Array, Array, Array]:
    """What turns eigenvectors into the matrix that takes entries on their axes to the original ones."""
    rows, columns = triangle(size)
    places = [first[:, None] * size + second for first in (rows, columns) for second in (rows, columns)]
    return np.array(places[:2]), np.array(places[:1:-1]), np.where(rows == columns, 0.5, 1)


class Face:
    """Coordinates at a point, in which every covariance matrix is diagonal. `room` holds the eigenvalues."""

    def __init__(self, space: Space, params: Array, gradient: Array) -> None:
        self.space, self.params, self.pairs, self.room = space, params, space.pairs, params * space.diagonal
        self.basis = space.identity.copy() if self.pairs else space.identity
        for span, size in space.matrices:
            (values, vectors), (first, second, shares) = eigen(symmetric(params[span], size)), _rotation(size)
            if not values[
                -2
            ]:  # among several zeros the gradient picks the axes, and so shows any way to leave 0
                null = values == 0
                slopes = vectors[:, null].T @ symmetric(gradient[span] / shares, size) @ vectors[:, null]
                vectors[:, null] = vectors[:, null] @ np.linalg.eigh(slopes)[1]
            self.basis[span, span] = np.add.reduce(vectors.take(first) * vectors.take(second)) * shares
            self.room[span.start : span.start + size] = values
        self.gradient = gradient @ self.basis if self.pairs else gradient
        self.at_zero = space.diagonal & (self.room == 0)

    def local(self, matrix: Array) -> Array:
        return self.basis.T @ matrix @ self.basis if self.pairs else matrix

    def within(self, curvature: Array, held: Array) -> tuple[Array, Array]:
        """The curvature while some eigenvalues are `held` at 0, and which coordinates can then move.

        Turning a singular matrix raises its zero eigenvalue's entry by the square of the turn, which costs.
        """
        moving = ~held
        if self.pairs and held.any():
            curvature = curvature.copy()
            for entry, row, column in self.pairs:
                zero, other = (row, column) if held[row] else (column, row)
                if held[zero] and (held[other] or not self.room[other]):
                    moving[entry] = False
                elif held[zero]:
                    curvature[entry, entry] += 2 * max(self.gradient[zero], 0) / self.room[other]
        return curvature, moving

    def step(self, curvature: Array) -> tuple[Array, bool]:
        """The Newton step that keeps every eigenvalue at 0 or above, and whether it takes a new one to 0."""
        held, step = self.at_zero & (self.gradient >= 0), np.zeros(self.space.size)
        if not np.count_nonzero(held):
            change = solve_definite(curvature, -self.gradient)
            if not np.count_nonzero(self.space.diagonal & (change < -self.room)):
                return change, False
        while True:
            matrix, moving = self.within(curvature, held)
            change = np.zeros(len(step))
            if np.count_nonzero(moving):
                change[moving] = -solve_definite(
                    matrix[moving][:, moving], (self.gradient + matrix @ step)[moving]
                )
            if not (crossing := self.space.diagonal & moving & (self.room + step + change < 0)).any():
                return step + change, bool((held & ~self.at_zero).any())
            shares = np.where(crossing, (self.room + step) / -change, np.inf)
            first = int(shares.argmin())
            step += shares[first] * change
            step[first], held[first] = -self.room[first], True
            if np.count_nonzero(held) > 1 and not (still := self.within(curvature, held)[1]).all():
                step[~still & ~self.space.diagonal] = 0

    def moved(self, step: Array, curvature: Array) -> Array:
        """The parameters after a step.

        A small covariance turns the matrix, and so must not eat up a small eigenvalue: its square is given back.
        Any eigenvalue that still falls below 0 is set to 0, in the curvature's own scale.
        """
        step, after = step.copy(), (self.room + step).tolist()
        for entry, row, column in self.pairs:
            if abs(after[entry]) < _SMALL_TURN * min(after[column], self.room[column]):
                step[row] += after[entry] ** 2 / after[column]
        params = self.params + self.basis @ step
        for span, size in self.space.matrices:
            matrix = symmetric((self.room + step)[span], size)
            if scipy.linalg.lapack.dpotrf(matrix)[1]:
                scale = np.abs(curvature.diagonal()[span][:size]) ** 0.25 + 1e-100
                values, vectors = eigen(matrix * (scale := scale[:, None] * scale))
                params[span] = self.basis[span, span] @ (vectors * values @ vectors.T / scale)[triangle(size)]
        return np.where(self.space.diagonal & (params < 0), 0, params)


def solve_definite(matrix: Array, right: Array) -> Array:
    """Solve with the matrix or, if it is not safely positive definite, with the sizes of its eigenvalues."""
    factor, solution, failed = scipy.linalg.lapack.dposv(matrix, right)
    if not failed and np.minimum.reduce(factor.diagonal() ** 2 / matrix.diagonal()) > 1e-11:
        return np.asarray(solution)
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()) + 1e-200)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix * scale * scale[:, None]))
    return np.asarray(scale * (vectors @ ((right * scale) @ vectors / np.maximum(np.abs(values), 1e-11))))
