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
from glmkit.engine.likelihood import Directions
from glmkit.engine.problem import BasisChange, Problem
from glmkit.engine.rows import Block, Outcome
from glmkit.errors import DataError

# A variance inflated this much still leaves nine digits.
DOUBTFUL_INFLATION = 1e7
# As in R, a column is aliased if this share of its length is all that earlier columns leave.
_ALIASED_SHARE = 1e-11
# How many combinations of columns are evaluated on a block at once.
_AT_ONCE = 64


@dataclass(frozen=True)
class Inverse:
    """The inverse of an information matrix on the free parameters, as root · rootᵀ."""

    root: Array
    diagonal: Array
    definite: bool

    def solve(self, score: Array) -> Array:
        return np.asarray(self.root.dot(score.dot(self.root)))

    @property
    def doubtful(self) -> bool:
        inflation = np.vecdot(self.root, self.root) * self.diagonal
        return not (self.definite and np.maximum.reduce(inflation, initial=0) < DOUBTFUL_INFLATION)


def _embedded(root: Array, free: Array) -> Array:
    if len(root) == len(free):
        return root
    padded = np.zeros((len(free), root.shape[1]))
    padded[free] = root
    return padded


def _around_diagonal_block(matrix: Array) -> Inverse | None:
    """The inverse by a Schur complement, where the dummies of one large factor make a diagonal block."""
    ends = np.flatnonzero(np.r_[True, matrix.diagonal(1) != 0, True])
    longest = int(np.diff(ends).argmax())
    block = slice(ends[longest], ends[longest + 1])
    own = matrix.diagonal()[block]
    if len(own) < len(matrix) / 3 or not (own > 0).all() or np.count_nonzero(matrix[block, block]) > len(own):
        return None
    rest, along = np.r_[: block.start, block.stop : len(matrix)], np.arange(block.start, block.stop)
    cross = matrix[block, rest]
    slopes = cross / own[:, None]
    inner = invert(matrix[np.ix_(rest, rest)] - cross.T @ slopes, np.ones(len(rest), dtype=bool))
    if not inner.definite:
        return None
    root = np.zeros(matrix.shape)
    root[along, along], root[np.ix_(rest, rest)] = own**-0.5, inner.root
    root[block, rest] = -slopes @ inner.root
    return Inverse(root, matrix.diagonal(), True)


def invert(information: Array, free: Array, ridge: float = 0.0) -> Inverse:
    """Where the matrix is not positive definite, a growing ridge makes it so.

    Given a `ridge` to begin with, the root is upper triangular.
    """
    diagonal, whole = information.diagonal(), np.count_nonzero(free) == len(free)
    matrix = information if whole else information.compress(free, 0).compress(free, 1)
    if len(matrix) > 200 and not ridge and (quick := _around_diagonal_block(matrix)) is not None:
        return Inverse(_embedded(quick.root, free), diagonal, quick.definite)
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
