"""How a factor's levels become columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, GlmkitError, check_choice, listing
from glmkit.formula import limits
from glmkit.lazy import cached_property

SCHEMES = ("treatment", "sum", "helmert", "poly")


@dataclass(frozen=True)
class Contrast:
    """A named scheme or a matrix, before the levels are known.

    `reference` is the level that treatment or sum coding leaves out; `position` stands in if no
    level has that name. One that R's `C()` set holds only while `level_count` levels occur.
    A matrix of too few columns that is `completed` gains orthogonal ones, as it does in R's `C()`.
    """

    scheme: str = "treatment"
    reference: str | None = None
    position: int | None = None
    matrix: tuple[tuple[float, ...], ...] = ()
    row_names: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    level_count: int | None = None
    completed: bool = False
    # How many of the first columns are used, if not all.
    kept: int | None = None


@dataclass(frozen=True, eq=False)
class FactorColumns:
    """The columns of a factor: indicators of all levels but `reference`, or a matrix with a row per level."""

    suffixes: tuple[str, ...]
    reference: int | None = None
    matrix: Array | None = None

    def table(self) -> Array:
        """A row for each column, holding its value at each level."""
        if self.matrix is not None:
            return self.matrix.T
        return np.asarray(self.indicated[:, None] == np.arange(self.level_count), dtype=float)

    @cached_property
    def indicated(self) -> Array:
        """The level that each indicator column marks."""
        levels = np.arange(len(self.suffixes), dtype=np.min_scalar_type(-len(self.suffixes) - 1))
        return levels if self.reference is None else levels + (levels >= self.reference)

    @property
    def level_count(self) -> int:
        return len(self.suffixes) + (self.reference is not None) if self.matrix is None else len(self.matrix)


def as_contrast(name: str, given: Any) -> Contrast:
    """The contrast that an entry of `contrasts=` means."""
    if isinstance(given, Contrast):
        return given
    if isinstance(given, str):
        check_choice(f"contrasts[{name!r}]", given.removeprefix("contr."), SCHEMES)
        return Contrast(given.removeprefix("contr."))
    try:
        matrix = np.array(given, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        matrix = np.array([np.nan])
    if matrix.ndim > 2 or not matrix.size or not np.isfinite(matrix).all():
        schemes = listing(SCHEMES)
        raise GlmkitError(f"The contrasts for {name} must be one of {schemes} or a matrix of numbers.")
    rows = tuple(map(tuple, matrix.reshape(len(matrix), -1).tolist()))
    if not isinstance(given, pd.DataFrame):
        return Contrast("matrix", matrix=rows)
    names = (() if isinstance(axis, pd.RangeIndex) else tuple(map(str, axis)) for axis in given.axes)
    row_names, suffixes = names
    return Contrast("matrix", matrix=rows, row_names=row_names, suffixes=suffixes)


def numbered(count: int) -> tuple[str, ...]:
    return tuple(str(number + 1) for number in range(count))


def _orthogonal_polynomials(count: int) -> Array:
    """Each column is orthogonalised afresh: powers, which patsy starts from, fail above 20 levels."""
    scores = np.linspace(-1, 1, count)
    basis = np.full((count, count), count**-0.5)
    for degree in range(1, count):
        column = scores * basis[degree - 1]
        for _ in range(2):
            column -= (basis[:degree] @ column) @ basis[:degree]
        basis[degree] = column / np.linalg.norm(column)
    return basis[1:].T


def _given_matrix(name: str, contrast: Contrast, levels: tuple[str, ...]) -> FactorColumns:
    matrix = np.array(contrast.matrix)
    if contrast.row_names:
        if absent := [level for level in levels if level not in contrast.row_names]:
            raise DataError(f"The contrast matrix for {name} has no row for {listing(absent)}. Add one.")
        matrix = matrix[[contrast.row_names.index(level) for level in levels]]
    if len(matrix) != len(levels):
        raise DataError(
            f"The contrast matrix for {name} has {len(matrix)} rows, but {len(levels)} levels occur: "
            f"{listing(levels)}. Give one row for each."
        )
    given = matrix.shape[1]
    if given >= len(levels) - 1 or not contrast.completed:
        return FactorColumns(contrast.suffixes or numbered(given), matrix=matrix)
    rest = np.linalg.qr(np.column_stack([np.ones(len(levels)), matrix]), mode="complete")[0][:, given + 1 :]
    suffixes = contrast.suffixes + numbered(len(levels) - 1)[len(contrast.suffixes) :]
    return FactorColumns(suffixes, matrix=np.hstack([matrix, rest]))


def code(name: str, contrast: Contrast, levels: tuple[str, ...]) -> FactorColumns:
    """The contrast columns of a factor with these levels."""
    if (kept := contrast.kept) is not None:
        limits.check_limit(len(levels), limits.BASIS_SIZE, f"{name} has", "levels", "Keep all its contrasts.")
        whole = code(name, replace(contrast, kept=None), levels)
        return FactorColumns(whole.suffixes[:kept], matrix=whole.table().T[:, :kept])
    if contrast.scheme == "matrix":
        return _given_matrix(name, contrast, levels)
    left_out = 0 if contrast.scheme == "treatment" else len(levels) - 1
    if contrast.reference in levels:
        left_out = levels.index(contrast.reference)
    elif contrast.position is not None and -len(levels) <= contrast.position < len(levels):
        left_out = contrast.position % len(levels)
    elif contrast.reference is not None or contrast.position is not None:
        raise DataError(f"{name} has no level {contrast.reference!r}. Choose one of {listing(levels)}.")
    if contrast.scheme == "treatment":
        return FactorColumns(levels[:left_out] + levels[left_out + 1 :], left_out)
    if contrast.scheme == "poly":
        remedy = "Make it an unordered factor or a number."
        limits.check_limit(len(levels), limits.BASIS_SIZE, f"The ordered factor {name} has", "levels", remedy)
        suffixes = (".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, len(levels))))
        return FactorColumns(suffixes[: len(levels) - 1], matrix=_orthogonal_polynomials(len(levels)))
    from patsy import Helmert, Sum

    scheme = Sum(omit=left_out) if contrast.scheme == "sum" else Helmert()
    return FactorColumns(numbered(len(levels) - 1), matrix=scheme.code_without_intercept(list(levels)).matrix)
