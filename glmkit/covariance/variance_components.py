"""Satterthwaite's degrees of freedom for a covariance that depends on estimated variance components."""

from dataclasses import dataclass, field, replace

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import Covariance


@dataclass(frozen=True, eq=False)
class ComponentsCovariance(Covariance):
    """`changes` are those of the whitened covariance, for one standard error along each of the components' axes."""

    changes: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))

    @classmethod
    def of(cls, root: Array, df: float, changes: Array) -> "ComponentsCovariance":
        covariance = cls(root, df, changes=changes)
        return replace(covariance, coefficient_df=covariance.df_of())

    @quietly
    def _df(self, white: Array) -> Array:
        white = white / np.linalg.norm(white, axis=-1, keepdims=True)
        return np.asarray(2 / sum(np.vecdot(white @ change, white) ** 2 for change in self.changes))

    def df_of(self, gradients: Array | None = None) -> Array:
        return self._df(self.root if gradients is None else gradients @ self.root)

    def joint_test(self, statistic: float, constraints: Array) -> tuple[float, float]:
        """Fai and Cornelius's (1996): the F has the mean of its uncorrelated t², as in lmerTest."""
        count = len(constraints)
        own = self._df(np.linalg.svd(constraints @ self.root, full_matrices=False)[2])
        if np.ptp(own) < 1e-4 * own.min():
            return statistic / count, float(own.mean())
        mean = float(np.sum(own / (own - 2)))
        return statistic / count, 2.0 if own.min() <= 2 else 2 * mean / (mean - count)
