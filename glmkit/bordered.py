"""The information of a model with one large factor, and the root of its inverse, without their zeros.

No row has two levels, so the factor's indicators meet in a diagonal.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Array

# Up to this many columns a dense matrix is as quick.
LEAST_WIDTH = 200


@dataclass(frozen=True, eq=False)
class Bordered:
    """A symmetric matrix that is diagonal among the `levels`. `border` holds its `others` rows in full."""

    levels: Array
    entries: Array
    others: Array
    border: Array

    @classmethod
    def found_in(cls, matrix: Array) -> "Bordered | None":
        """A dense matrix in this form, if a third of its columns make a diagonal block."""
        ends = np.flatnonzero(np.r_[True, matrix.diagonal(1) != 0, True])
        longest = int(np.diff(ends).argmax())
        block = slice(ends[longest], ends[longest + 1])
        entries = matrix.diagonal()[block]
        if len(entries) < len(matrix) / 3 or np.count_nonzero(matrix[block, block]) > np.count_nonzero(
            entries
        ):
            return None
        others = np.r_[: block.start, block.stop : len(matrix)]
        return cls(np.r_[block], entries, others, matrix[others])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        matrix = np.zeros((self.border.shape[1],) * 2)
        matrix[self.levels, self.levels] = self.entries
        matrix[:, self.others], matrix[self.others] = self.border.T, self.border
        return matrix

    def __add__(self, other: "Bordered") -> "Bordered":
        return replace(self, entries=self.entries + other.entries, border=self.border + other.border)

    def __matmul__(self, columns: Array) -> Array:
        product = self.border.T @ columns[self.others]
        product[self.levels] += self.entries[:, None] * columns[self.levels]
        product[self.others] = self.border @ columns
        return np.asarray(product)

    def diagonal(self) -> Array:
        diagonal = np.empty(self.border.shape[1])
        diagonal[self.levels] = self.entries
        diagonal[self.others] = self.border[np.arange(len(self.others)), self.others]
        return diagonal


def with_ridge(matrix: Array | Bordered, ridge: Array) -> Array | Bordered:
    """A matrix with these numbers added to its diagonal."""
    if not isinstance(matrix, Bordered):
        return np.asarray(matrix + np.diag(ridge))
    border = matrix.border.copy()
    border[np.arange(len(border)), matrix.others] += ridge[matrix.others]
    return replace(matrix, entries=matrix.entries + ridge[matrix.levels], border=border)


@dataclass(frozen=True, eq=False)
class SparseRoot:
    """A root with a column for each free parameter. A level's holds one entry, and the `others` have `columns`."""

    levels: Array
    entries: Array
    others: Array
    columns: Array

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        free = np.union1d(self.levels, self.others)
        root = np.zeros((len(self.columns), len(free)))
        root[self.levels, free.searchsorted(self.levels)] = self.entries
        root[:, free.searchsorted(self.others)] = self.columns
        return root

    def __len__(self) -> int:
        return len(self.columns)

    def __mul__(self, factor: float) -> "SparseRoot":
        return replace(self, entries=self.entries * factor, columns=self.columns * factor)

    def solve(self, score: Array) -> Array:
        """root · rootᵀ · score."""
        step = self.columns @ (score @ self.columns)
        step[self.levels] += self.entries**2 * score[self.levels]
        return np.asarray(step)


def outer(root: Array | SparseRoot) -> Array:
    """root · rootᵀ."""
    if not isinstance(root, SparseRoot):
        return np.asarray(root @ root.T)
    matrix = root.columns @ root.columns.T
    matrix[root.levels, root.levels] += root.entries**2
    return np.asarray(matrix)


def variances(root: Array | SparseRoot) -> Array:
    """The diagonal of root · rootᵀ."""
    if not isinstance(root, SparseRoot):
        return np.vecdot(root, root)  # type: ignore[no-any-return]
    squares = np.vecdot(root.columns, root.columns)
    squares[root.levels] += root.entries**2
    return np.asarray(squares)
