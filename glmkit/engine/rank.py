"""Factorises the information, and finds which columns are aliased or ill-conditioned.

Cholesky on XᵀWX loses digits on nearly dependent columns. Those few columns are replaced by their
residuals, computed from the rows, until the rest is well-conditioned. That is as accurate as a QR
of the design, keeps factors as codes, and needs only sums from each partition.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from glmkit.arrays import EPSILON, Array
from glmkit.bordered import LEAST_WIDTH, Bordered, SparseRoot, variances
from glmkit.engine.likelihood import Directions
from glmkit.engine.problem import BasisChange, Problem
from glmkit.engine.rows import Block, Outcome
from glmkit.errors import DataError
from glmkit.lazy import cached_property

# A variance inflated this much still leaves nine digits.
DOUBTFUL_INFLATION = 1e7
# As in R, a column is aliased if this share of its length is all that earlier columns leave.
_ALIASED_SHARE = 1e-11
# How many combinations of columns are evaluated on a block at once.
_AT_ONCE = 64


@dataclass(frozen=True)
class Inverse:
    """The inverse of an information matrix on the free parameters, as root · rootᵀ. `factor` is that root as held."""

    factor: Array | SparseRoot
    diagonal: Array
    definite: bool

    @cached_property
    def root(self) -> Array:
        return np.asarray(self.factor)

    def solve(self, score: Array) -> Array:
        factor = self.factor
        return factor.solve(score) if isinstance(factor, SparseRoot) else factor.dot(score.dot(factor))

    @property
    def doubtful(self) -> bool:
        inflation = variances(self.factor) * self.diagonal
        return not (self.definite and np.maximum.reduce(inflation, initial=0) < DOUBTFUL_INFLATION)


def _embedded(root: Array, free: Array) -> Array:
    if len(root) == len(free):
        return root
    padded = np.zeros((len(free), root.shape[1]))
    padded[free] = root
    return padded


def _by_elimination(matrix: Bordered, free: Array) -> Inverse | None:
    """The inverse by the Schur complement of the diagonal block, if the matrix is positive definite."""
    levels, entries = matrix.levels[free[matrix.levels]], matrix.entries[free[matrix.levels]]
    others, border = matrix.others[free[matrix.others]], matrix.border[free[matrix.others]]
    if not (entries > 0).all():
        return None
    scales = entries**-0.5
    cross = border[:, levels] * scales
    inner = invert(border[:, others] - cross @ cross.T, np.ones(len(others), dtype=bool))
    if not inner.definite:
        return None
    columns = np.zeros((len(free), len(others)))
    columns[others], columns[levels] = inner.root, -scales[:, None] * (cross.T @ inner.root)
    return Inverse(SparseRoot(levels, scales, others, columns), matrix.diagonal(), True)


def invert(information: Array | Bordered, free: Array, ridge: float = 0.0) -> Inverse:
    """Where the matrix is not positive definite, a growing ridge makes it so.

    Given a `ridge` to begin with, the root is upper triangular.
    """
    if len(free) > LEAST_WIDTH and not ridge:
        bordered = information if isinstance(information, Bordered) else Bordered.found_in(information)
        if bordered is not None and (quick := _by_elimination(bordered, free)) is not None:
            return quick
    matrix = np.asarray(information)
    diagonal = matrix.diagonal()
    if np.count_nonzero(free) < len(free):
        matrix = matrix.compress(free, 0).compress(free, 1)
    if not len(matrix):
        return Inverse(np.zeros((len(free), 0)), diagonal, True)
    lapack, definite = scipy.linalg.lapack, True
    while True:
        shifted = matrix
        if ridge:
            own = np.abs(matrix.diagonal())
            shifted = matrix + np.diag(np.where(own > 0, ridge * own, 1.0))
        factor, failed = lapack.dpotrf(shifted.T)
        if not failed or ridge > 1e6:
            break
        definite, ridge = False, max(100 * ridge, 1e-14)
    return Inverse(_embedded(lapack.dtrtri(factor, overwrite_c=True)[0], free), diagonal, definite)


@dataclass(frozen=True)
class Dependence:
    """Which columns of a matrix are `independent` of those before them.

    Column j of `basis` is the combination that is left of column j once earlier ones are taken out of
    it, if it was `changed`. For a dependent column that is a null vector. `lengths` are the columns' own.
    """

    independent: Array
    changed: Array
    basis: Array
    lengths: Array

    def null_vectors(self, among: Array) -> Array:
        """A vector for each dependent column, without the entries that are only rounding error."""
        vectors = self.basis[:, among & ~self.independent]
        scaled = np.abs(vectors) * self.lengths[:, None]
        vectors[(scaled < 1e-14 * scaled.max(0, initial=0)) & (scaled > 0)] = 0
        return vectors

    def basis_change(self) -> BasisChange | None:
        places = np.flatnonzero(self.changed & self.independent)
        return BasisChange(places, self.basis[:, places].T) if len(places) else None


# The rows of a matrix on one block, in groups: each has the rows' vectors and their weights.
WeightedRows = Callable[[Block], list[tuple[Directions, Array]]]


def _squared_lengths(problem: Problem, rows: WeightedRows, vectors: Array) -> Array:
    """The squared length of the matrix times each vector, computed from the rows."""
    pieces = np.array_split(vectors, len(vectors) // _AT_ONCE + 1)

    def on_block(block: Block) -> Array:
        groups = rows(block)
        return np.concatenate([sum(d.along(block, piece) ** 2 @ w for d, w in groups) for piece in pieces])

    return np.asarray(problem.reduce(on_block))


def _products(problem: Problem, rows: WeightedRows, places: Array, vectors: Array) -> Array:
    """The cross-products of some combinations with all columns, once they have replaced those at `places`."""

    def on_block(block: Block) -> Array:
        cross = np.zeros(vectors.shape)
        for directions, weights in rows(block):
            values = directions.along(block, vectors)
            own = directions.transposed(block, values * weights)
            own[:, places] = (values * weights) @ values.T
            cross += own
        return cross

    return np.asarray(problem.reduce(on_block))


def find_dependence(problem: Problem, rows: WeightedRows, wanted: Array) -> Dependence:
    """Decide which of the `wanted` columns depend on earlier ones.

    Cross-products only raise the suspicion. A column is dependent once the rows themselves show that
    well-conditioned earlier columns reproduce it, so one verdict never rests on another doubtful column.
    """
    gram = problem.reduce(lambda block: sum(d.outer(block, weights) for d, weights in rows(block)))
    if not np.isfinite(gram).all():
        names = problem.source.layout.names
        name = names[int(np.argmax(~np.isfinite(gram.diagonal()))) % len(names)]
        raise DataError(
            f"{name} holds values too large to square, beyond about 1e150. Divide it by a constant."
        )
    lengths, basis = np.sqrt(gram.diagonal()), np.eye(len(gram))
    independent, changed = wanted & (lengths > 0), np.zeros(len(gram), dtype=bool)
    negligible = _ALIASED_SHARE * lengths
    for _ in range(len(gram) + 2):
        columns = np.flatnonzero(independent)
        root = invert(gram, independent, ridge=EPSILON * max(len(columns), 16)).root
        left = 1 / root[columns, np.arange(len(columns))]
        inflated = gram.diagonal() @ root**2 > DOUBTFUL_INFLATION / 100
        if not len(suspects := columns[inflated | (left <= negligible[columns])]):
            break
        sound = independent.copy()
        sound[suspects] = False
        root = invert(gram, sound, ridge=EPSILON).root
        earlier = np.flatnonzero(sound)[:, None] < suspects
        slopes = root @ (root.T @ gram[:, suspects] * earlier)
        basis[:, suspects] -= slopes + (basis[:, changed] - np.eye(len(gram))[:, changed]) @ slopes[changed]
        changed[suspects] = True
        # A residual cannot be told from 0 below the rounding error of the terms that cancel in it.
        rounding = 16 * EPSILON * (lengths @ np.abs(basis[:, suspects]))
        negligible[suspects] = np.maximum(_ALIASED_SHARE * lengths[suspects], rounding)
        residuals = np.sqrt(_squared_lengths(problem, rows, basis[:, suspects].T))
        independent[suspects] = residuals > negligible[suspects]
        if independent[suspects].any():
            places = np.flatnonzero(changed & independent)
            cross = _products(problem, rows, places, basis[:, places].T)
            gram[places], gram[:, places] = cross, cross.T
    return Dependence(independent, changed, basis, lengths)


@dataclass(frozen=True)
class Rank:
    """The design's `estimable` columns, the change of basis that conditions them, and a null vector for each other one.

    `lengths` are the columns' root mean squares, the scale on which to judge what is zero.
    """

    estimable: Array
    basis_change: BasisChange | None
    null_vectors: Array
    lengths: Array


def _design_dependence(problem: Problem, weights: Callable[[Block], Array], columns: Array) -> Dependence:
    def rows(block: Block) -> list[tuple[Directions, Array]]:
        return [(Directions.of_design(block), weights(block))]

    return find_dependence(problem, rows, columns)


def _of_outcome(weights: Callable[[Outcome], Array], block: Block) -> Array:
    return weights(block.outcome)


def _within_groups(problem: Problem, weights: Callable[[Block], Array] | None = None) -> Dependence:
    """Columns of different parts never depend on one another."""
    found, *others = [
        (_design_dependence(problem, weights or partial(_of_outcome, own), columns))
        for columns, own in problem.likelihood.column_groups(problem.free)
    ]
    for other in others:
        basis = np.where(other.changed, other.basis, found.basis)
        lengths = np.maximum(found.lengths, other.lengths)
        found = Dependence(
            found.independent | other.independent, found.changed | other.changed, basis, lengths
        )
    return found


def analyse_rank(problem: Problem) -> Rank:
    """Decide the rank of a problem's free columns, aliasing later ones as R does."""
    likelihood, found = problem.likelihood, _within_groups(problem)
    null_vectors = found.null_vectors(likelihood.columns(problem.free))
    scaled = np.abs(null_vectors) * found.lengths[:, None]
    null_vectors[(scaled < 1e-12 * scaled.max(0, initial=0)) & (scaled > 0)] = 0
    weight = problem.source.over_outcomes(lambda outcome: likelihood.rank_weights(outcome).sum())
    return Rank(found.independent, found.basis_change(), null_vectors, found.lengths / np.sqrt(weight))


def conditioning_basis(problem: Problem, params: Array) -> BasisChange | None:
    """The change of the design's own basis that makes the information well-conditioned at these parameters.

    A miscoded row can hide that two columns are nearly alike, until the fit takes its weight away.
    """
    likelihood, basis_change = problem.likelihood, problem.basis_change

    def weights(block: Block) -> Array:
        own = likelihood.working_weights(block if basis_change is None else basis_change.apply(block), params)
        return np.nan_to_num(own, posinf=0)

    return _within_groups(Problem(problem.source, likelihood, problem.free), weights).basis_change()
