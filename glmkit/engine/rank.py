"""Factorises the information, and finds which columns are aliased or ill-conditioned.

Cholesky on XᵀWX loses digits on nearly dependent columns. Those few columns are replaced by their
residuals, computed from the rows, until the rest is well-conditioned. That is as accurate as a QR
of the design, keeps factors as codes, and needs only sums from each partition.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from glmkit.arrays import EPSILON, Array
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
        return np.asarray(self.root @ (score @ self.root))

    @property
    def doubtful(self) -> bool:
        inflation = np.vecdot(self.root, self.root) * self.diagonal
        return not (self.definite and inflation.max(initial=0) < DOUBTFUL_INFLATION)


def invert(information: Array, free: Array, ridge: float = 0.0) -> Inverse:
    """Where the matrix is not positive definite, a growing ridge makes it so."""
    diagonal, whole = information.diagonal(), free.all()
    matrix = information if whole else information[free][:, free]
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
    upper = lapack.dtrtri(factor, overwrite_c=True)[0]
    if whole:
        return Inverse(upper, diagonal, definite)
    root = np.zeros((len(free), len(matrix)))
    root[free] = upper
    return Inverse(root, diagonal, definite)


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
    mixture = (1 + (np.arange(len(combinations)) * 0.6180339887) % 1) @ combinations
    squared = problem.reduce(
        lambda block: block.x.times(mixture) ** 2 @ likelihood.rank_weights(block.outcome)
    )
    return bool(squared < len(combinations))
