"""What every standard error, test and interval is computed from."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of all parameters, as root · rootᵀ. Going through the root keeps the digits of xᵀVx.

    `df` is infinite where tests use the normal distribution. `kind` is "model" or names the sandwich.
    """

    root: Array
    df: float = math.inf
    kind: str = "model"
    cluster: str | None = None
    cluster_count: int | None = None

    @property
    def robust(self) -> bool:
        """Whether it is a sandwich, which does not rest on the likelihood's own variance."""
        return self.kind != "model"

    def df_of(self, gradients: Array | None = None) -> Any:
        """The degrees of freedom of the t test of each linear function (the last axis), or of each parameter."""
        return np.full(len(self.root) if gradients is None else gradients.shape[:-1], float(self.df))

    def joint_test(self, statistic: float, constraints: Array) -> tuple[float, float]:
        """Wald's χ² for some independent constraints as an F statistic, and that F's denominator df."""
        return statistic / len(constraints), self.df


def two_sided(statistic: Any, df: Any) -> Array:
    """The p-value of a t statistic, or of a z statistic where `df` is infinite."""
    return np.asarray(2 * scipy.special.stdtr(df, -np.abs(statistic)))


def critical_value(level: float, df: Any) -> Any:
    """The t or z quantile for a two-sided interval."""
    return scipy.special.stdtrit(df, (1 + level) / 2)
