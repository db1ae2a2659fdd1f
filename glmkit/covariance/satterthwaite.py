"""Bell and McCaffrey's CR2, with the degrees of freedom of Satterthwaite and of Pustejovsky and Tipton.

Everything is in whitened coordinates, where cluster g holds a share M_g of the information, and ΣM_g = I.
CR2 multiplies the cluster's score by (I − M_g)^(−1/2). Under the working model, the adjusted scores of
clusters g and h have the covariance P_gh, which is M_g if g = h, and otherwise −T_g T_h with
T_g = M_g (I − M_g)^(−1/2). The degrees of freedom match the variance of the sandwich to a Wishart's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import NotAvailableError
from glmkit.formula import limits
from glmkit.lazy import cached_property

# A cluster whose share of a direction is this close to 1 determines it alone.
WHOLE_SHARE = 1 - 1e-7
# Up to this many parameters, the quartic form is small enough to compute and to save.
_MOST_FOR_QUARTIC = 20
_BATCH_CELLS = 2_000_000
MOST_CELLS = 200_000_000
REMEDY = "Use cov_type='HC1'."


def _wishart_variance(matrices: Array) -> Array:
    """Σ (tr P)² + tr P² over the clusters, for matrices as (clusters, sets, q, q)."""
    return np.asarray((np.einsum("...ii", matrices) ** 2 + (matrices * matrices).sum((-2, -1))).sum(0))


@dataclass(frozen=True, eq=False)
class Leverages:
    """The eigenvectors (clusters, parameters, k) and eigenvalues (clusters, k) of each M_g.

    An eigenvalue of 1 is stored as 0, since that direction shows no error to correct.
    """

    axes: Array
    shares: Array

    @classmethod
    def of(cls, factors: Sequence[Array]) -> "Leverages":
        """From a factor F of each cluster's M = FFᵀ."""
        shape = len(factors), len(factors[0]), max(max(own.shape[1] for own in factors), 1)
        limits.check_limit(np.prod(shape), MOST_CELLS, "CR2 needs", "numbers", REMEDY)
        padded = np.zeros(shape)
        for place, own in zip(padded, factors, strict=True):
            place[:, : own.shape[1]] = own
        axes, lengths, _ = np.linalg.svd(padded, full_matrices=False)
        return cls(axes, np.where(lengths**2 < WHOLE_SHARE, lengths**2, 0))

    def adjusted(self, scores: Array) -> Array:
        """Each cluster's score, corrected for its leverage."""
        gains = 1 / np.sqrt(1 - self.shares) - 1
        return np.asarray(scores + ((gains[:, None] * (scores[:, None] @ self.axes)) @ self.axes.mT)[:, 0])

    @property
    def _transfers(self) -> Array:
        """The eigenvalues of each T_g."""
        return np.asarray(self.shares / np.sqrt(1 - self.shares))

    def variance(self, bases: Array) -> Array:
        """The total variance of the sandwich on each set of orthonormal rows, given as (sets, q, parameters)."""
        (sets, count, width), clusters = bases.shape, len(self.axes)
        along = (bases.reshape(-1, width) @ self.axes).reshape(clusters, sets, count, -1)
        own = (along * self.shares[:, None, None]) @ along.mT
        moved = (along * self._transfers[:, None, None]).reshape(clusters, sets * count, -1) @ self.axes.mT
        moved = moved.reshape(clusters, sets, count, width)
        # The sums over pairs of clusters can be taken over pairs of parameters instead, if those are fewer.
        side = moved.transpose((1, 0, 2, 3) if clusters <= width else (1, 3, 2, 0))
        size = side.shape[1]
        limits.check_limit((size * count) ** 2, MOST_CELLS, "This joint test needs", "numbers", REMEDY)
        flat = side.reshape(sets, size * count, -1)
        pairs = (flat @ flat.mT).reshape(sets, size, count, size, count)
        traces = np.einsum("bgshs->bgh", pairs) if clusters <= width else pairs
        between = (traces**2).reshape(sets, -1).sum(1) + np.einsum("bgsht,bgths->b", pairs, pairs)
        return np.asarray(_wishart_variance(own) + between - _wishart_variance(moved @ moved.mT))

    @cached_property
    def quartic(self) -> Array | None:
        """K such that `variance` is πᵀKπ, where π is the upper triangle of the projection on the rows."""
        if (width := self.axes.shape[1]) > _MOST_FOR_QUARTIC:
            return None

        def moments(values: Array) -> Array:
            flat = ((self.axes * values[:, None]) @ self.axes.mT).reshape(len(values), -1)
            return np.asarray((flat.T @ flat).reshape([width] * 4))

        transfer = moments(self._transfers).transpose(0, 2, 1, 3).reshape(width**2, -1)
        products = (transfer @ transfer).reshape([width] * 4).transpose(0, 2, 1, 3)
        products = products + moments(self.shares) - moments(self._transfers**2)
        form = products + products.transpose(3, 0, 1, 2)
        first, second = np.triu_indices(width)
        halves = np.where(first == second, 0.5, 1.0)
        form = form[first, second] + form[second, first]
        return np.asarray((form[:, first, second] + form[:, second, first]) * np.outer(halves, halves))


def hotelling_df(bases: Array, quartic: Array | None, leverages: Leverages | None) -> Array:
    """The degrees of freedom of Hotelling's T² on each set of q orthonormal rows. For q = 1, Satterthwaite's."""
    sets, count, width = bases.shape
    if not sets:
        return np.zeros(0)
    first, second = np.triu_indices(width if quartic is not None else 0)

    def variance(batch: Array) -> Array:
        if quartic is not None:
            projections = (batch[..., first] * batch[..., second]).sum(1)
            return np.asarray(np.vecdot(projections @ quartic, projections))
        if leverages is None:
            raise NotAvailableError(
                f"With over {_MOST_FOR_QUARTIC} coefficients, a model file holds Satterthwaite's degrees of "
                "freedom only for single coefficients. Fit the model again, or use pickle."
            )
        return leverages.variance(batch)

    cells = count * width * (width if quartic is not None or leverages is None else len(leverages.axes))
    batches = np.array_split(bases, min(sets, sets * cells // _BATCH_CELLS + 1))
    return np.asarray(count * (count + 1) / np.concatenate([variance(batch) for batch in batches]))
