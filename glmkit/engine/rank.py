"""Factorises the information, and finds which columns are aliased or ill-conditioned.

Cholesky on XᵀWX loses digits on nearly dependent columns. Those few columns are replaced by their
residuals, computed from the rows, until the rest is well-conditioned. That is as accurate as a QR
of the design, keeps factors as codes, and needs only sums from each partition.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from glmkit.arrays import EPSILON, Array, mixture
from glmkit.engine.problem import Problem, Shear
from glmkit.engine.rows import Block
from glmkit.errors import DataError

# A variance inflated this much still leaves nine digits.
DOUBTFUL_INFLATION = 1e7
# As in R, a column is aliased if this share of its length is all that earlier columns leave.
_ALIASED_SHARE = 1e-11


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
    """The dummies of one large factor never meet, so they are eliminated first, for next to nothing."""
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
    root[along, along], root[np.ix_(rest, rest)], root[block, rest] = (
        own**-0.5,
        inner.root,
        -slopes @ inner.root,
    )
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
class Rank:
    """The design's `estimable` columns, the shear that conditions them, and a null vector for each other one.

    `lengths` are the columns' root mean squares, the scale on which to judge what is zero.
    """

    estimable: Array
    shear: Shear | None
    null_vectors: Array
    lengths: Array


def analyse(problem: Problem) -> Rank:
    """Decide the rank of a problem's free columns, aliasing later ones as R does."""
    likelihood = problem.likelihood
    wanted = likelihood.columns(problem.free)

    def sums(block: Block) -> tuple[Array, float]:
        weights = likelihood.rank_weights(block.outcome)
        return block.x.gram(weights), weights.sum()

    gram, weight = problem.reduce(sums)
    if not np.isfinite(gram).all():
        name = problem.source.layout.names[int(np.argmax(~np.isfinite(gram.diagonal())))]
        raise DataError(
            f"{name} holds values too large to square, beyond about 1e150. Divide it by a constant."
        )
    lengths = np.sqrt(gram.diagonal())
    estimable, basis = wanted & (lengths > 0), np.eye(len(gram))
    changed = np.zeros(len(gram), dtype=bool)

    def negligible(columns: Array) -> Array:
        """The residual length below which each of these columns is aliased; never below its rounding error."""
        rounding = 16 * EPSILON * (lengths @ np.abs(basis[:, columns]))
        return np.asarray(np.maximum(_ALIASED_SHARE * lengths[columns], rounding))

    def shear() -> Shear | None:
        places = np.flatnonzero(changed & estimable)
        return Shear(places, basis[:, places].T) if len(places) else None

    for _ in range(12):
        columns = np.flatnonzero(estimable)
        root = invert(gram, estimable, ridge=EPSILON * max(len(columns), 16)).root
        pivots = root[columns, np.arange(len(columns))]
        doubtful = gram.diagonal() @ root**2 > DOUBTFUL_INFLATION / 100
        if not doubtful.any():
            break
        suspects = columns[doubtful]
        basis[:, suspects] = basis @ (root[:, doubtful] / pivots[doubtful])
        changed[suspects] = True
        if _all_vanish(problem, basis[:, suspects].T / negligible(suspects)[:, None]):
            estimable[suspects] = False
            continue
        gram = replace(problem, shear=shear()).reduce(sums)[0]
        estimable[suspects] = np.sqrt(gram.diagonal()[suspects]) > negligible(suspects)
    null_vectors = basis[:, wanted & ~estimable]
    scaled = np.abs(null_vectors) * lengths[:, None]
    null_vectors[(scaled < 1e-10 * scaled.max(0, initial=0)) & (scaled > 0)] = 0
    return Rank(estimable, shear(), null_vectors, lengths / np.sqrt(weight))


def _all_vanish(problem: Problem, combinations: Array) -> bool:
    """Whether many combinations of columns all have a length below 1, from one irregular mixture of them."""
    likelihood = problem.likelihood
    mixed = mixture(combinations.T)
    squared = problem.reduce(lambda block: block.x.times(mixed) ** 2 @ likelihood.rank_weights(block.outcome))
    return bool(squared < len(combinations))
