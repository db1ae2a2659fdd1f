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


@functools.cache
def triangle(size: int) -> tuple[Array, Array]:
    """The row and column of each entry: the diagonal first, and then what lies below it, column by column."""
    columns, rows = np.triu_indices(size, 1)
    return np.r_[np.arange(size), rows], np.r_[np.arange(size), columns]


def symmetric(entries: Array, size: int) -> Array:
    (rows, columns), matrix = triangle(size), np.empty((size, size))
    matrix[rows, columns] = matrix[columns, rows] = entries
    return matrix


def eigen(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, from the largest down and with rounding set to 0, and their vectors."""
    values, vectors, _ = scipy.linalg.lapack.dsyev(matrix)
    return np.where(values > _ZERO * values[-1], values, 0)[::-1], vectors[:, ::-1]


class Space:
    def __init__(self, free: int, sizes: Sequence[int]) -> None:
        self.free, self.sizes = free, tuple(sizes)
        ends = list(itertools.accumulate((size * (size + 1) // 2 for size in sizes), initial=free))
        self.spans, self.size = [slice(*pair) for pair in itertools.pairwise(ends)], ends[-1]
        self.diagonal = np.zeros(self.size, dtype=bool)
        for span, size in zip(self.spans, sizes, strict=True):
            self.diagonal[span.start : span.start + size] = True
        self.matrices = [(span, size) for span, size in zip(self.spans, sizes, strict=True) if size > 1]


class Face:
    """Coordinates at a point, in which every covariance matrix is diagonal. `room` holds the eigenvalues."""

    def __init__(self, space: Space, params: Array, gradient: Array) -> None:
        self.space, self.params, self.basis = space, params, np.eye(space.size)
        self.room = np.where(space.diagonal, params, 0)
        # Each entry off a diagonal, with the eigenvalues of its row and of its column.
        self.pairs: list[tuple[int, int, int]] = []
        for span, size in space.matrices:
            (values, vectors), (rows, columns) = eigen(symmetric(params[span], size)), triangle(size)
            halves = np.where(rows == columns, 1, 0.5)
            if (
                null := values == 0
            ).sum() > 1:  # the gradient picks the axes, and so shows any way to leave 0
                slopes = vectors[:, null].T @ symmetric(gradient[span] * halves, size) @ vectors[:, null]
                vectors[:, null] = vectors[:, null] @ np.linalg.eigh(slopes)[1]
            above, beside = vectors[rows], vectors[columns]
            crossed = above[:, rows] * beside[:, columns] + above[:, columns] * beside[:, rows]
            self.basis[span, span] = crossed * (0.5 / halves)
            self.room[span.start : span.start + size] = values
            entries = zip(range(span.start, span.stop), span.start + rows, span.start + columns, strict=True)
            self.pairs += list(entries)[size:]
        self.gradient = gradient @ self.basis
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
        while True:
            matrix, moving = self.within(curvature, held)
            change = np.zeros(len(step))
            if moving.all():
                change = -solve_definite(matrix, self.gradient + matrix @ step)
            elif moving.any():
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
        """The parameters after a step. A negative eigenvalue is set to 0, in the curvature's own scale."""
        params = self.params + self.basis @ step
        for span, size in self.space.matrices:
            matrix, scale = (
                symmetric((self.room + step)[span], size),
                np.abs(curvature.diagonal()[span][:size]) ** 0.25,
            )
            scale = np.outer(*[scale + 1e-100] * 2)
            values, vectors = eigen(matrix * scale)
            if not values[-1] > 0:
                params[span] = (
                    self.basis[span, span]
                    @ (vectors * values.clip(min=0) @ vectors.T / scale)[triangle(size)]
                )
        return np.where(self.space.diagonal & (params < 0), 0, params)


def solve_definite(matrix: Array, right: Array) -> Array:
    """Solve with the matrix or, if it is not safely positive definite, with the sizes of its eigenvalues."""
    factor, solution, failed = scipy.linalg.lapack.dposv(matrix, right)
    if not failed and np.minimum.reduce(factor.diagonal() ** 2 / matrix.diagonal()) > 1e-11:
        return np.asarray(solution)
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()) + 1e-200)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix * scale * scale[:, None]))
    return np.asarray(scale * (vectors @ ((right * scale) @ vectors / np.maximum(np.abs(values), 1e-11))))
