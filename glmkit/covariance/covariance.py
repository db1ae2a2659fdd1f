"""What every standard error, test and interval is computed from."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, lower_root, quietly
from glmkit.bordered import SparseRoot, outer, variances
from glmkit.covariance.satterthwaite import Leverages, hotelling_df
from glmkit.lazy import cached_property

# The metadata of a field that a model file leaves out.
NOT_SAVED = {"saved": False}
# A share of the model's variance below the first is rounding. An average over rows may lose the second.
STRICT, NEGLIGIBLE = 1e-8, 1e-2


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of all parameters, as root · rootᵀ. Going through the root keeps the digits of xᵀVx.

    `kind` is "model", "survey" or a type of sandwich, and `detail` is what a printout adds to that. `df` is
    infinite where tests use the normal distribution.

    A sandwich also has the `bread`, a root of the inverse information. In the coordinates that it whitens,
    the `unreplicated` directions are those that one row or cluster alone determines.

    With Satterthwaite's method each linear function has its own df. They come from the clusters' `leverages`,
    which could reveal rows and so are not saved, or from the `quartic` form that sums them.
    """

    root: Array
    df: float = math.inf
    kind: str = "model"
    detail: str = ""
    unreplicated: Array | None = None
    # A variance below this multiple of the unscaled model's is rounding error.
    floor: float = 0.0
    coefficient_df: Array | None = None
    quartic: Array | None = None
    bread: Array | None = field(default=None, metadata=NOT_SAVED)
    leverages: Leverages | None = field(default=None, metadata=NOT_SAVED)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.root)

    def matrix(self) -> Array:
        return outer(self.root)

    @property
    def robust(self) -> bool:
        """Whether it is a sandwich, which does not rest on the likelihood's own variance."""
        return self.kind != "model"

    def portable(self) -> "Covariance":
        """The same covariance, with the quartic form in the place of the leverages if it is small enough."""
        if self.leverages is None or self.leverages.quartic is None:
            return self
        return replace(self, quartic=self.leverages.quartic, leverages=None)

    def _hotelling_df(self, bases: Array) -> Array:
        return hotelling_df(bases, self.portable().quartic, self.leverages)

    @property
    def name(self) -> str:
        """The covariance in a few words."""
        plain = {"model": "model-based", "survey": "design-based"}
        return plain.get(self.kind, f"sandwich ({self.kind})") + self.detail

    @property
    def reference(self) -> str:
        """The distribution of a test statistic, in a few words."""
        if self.coefficient_df is not None:
            return "t on Satterthwaite's degrees of freedom"
        if not self.df > 0:
            return "no test, for want of degrees of freedom"
        return "z" if math.isinf(self.df) else f"t on {self.df:.0f} degrees of freedom"

    @quietly
    def supports(self, gradients: Array | None = None, tolerance: float = STRICT) -> Array:
        """Whether the data show the sampling error of each linear function (the last axis), or parameter."""
        if self.bread is None:
            return np.ones(self.size if gradients is None else gradients.shape[:-1], dtype=bool)
        white, spread = (own if gradients is None else gradients @ own for own in (self.bread, self.root))
        variance = np.vecdot(white, white)
        lacking = np.vecdot(spread, spread) < self.floor * variance
        if self.unreplicated is not None:
            unseen = white @ self.unreplicated
            lacking |= np.vecdot(unseen, unseen) > tolerance * variance
        return np.asarray(~lacking)

    def errors(self, gradients: Array | None = None, tolerance: float = STRICT) -> Array:
        """The standard error of each linear function, or of each parameter; NaN where the data show none."""
        spread = self.root if gradients is None else gradients @ self.root
        errors = np.sqrt(np.vecdot(spread, spread))
        return errors if self.bread is None else np.where(self.supports(gradients, tolerance), errors, np.nan)

    @quietly
    def df_of(self, gradients: Array | None = None) -> Array:
        """The degrees of freedom of the t test of each linear function, or of each parameter."""
        if self.coefficient_df is None or self.bread is None:
            shape = self.size if gradients is None else gradients.shape[:-1]
            return np.full(shape, float(self.df) if self.df > 0 else np.nan)
        if gradients is None:
            return self.coefficient_df
        white = gradients.reshape(-1, 1, len(self.bread)) @ self.bread
        white /= np.linalg.norm(white, axis=-1, keepdims=True)
        return self._hotelling_df(white).reshape(gradients.shape[:-1])

    @property
    def joint_name(self) -> str:
        """The test of several coefficients, if it is not the plain one."""
        return "" if self.coefficient_df is None else "HTZ"

    def joint_root(self, constraints: Array) -> Array:
        """A root of the covariance on which some constraints are tested together."""
        return np.asarray(constraints @ self.root)

    def joint_test(self, statistic: float, constraints: Array) -> tuple[float, float]:
        """Wald's χ² for some independent constraints as an F statistic, and that F's denominator df."""
        count, df, shrink = len(constraints), self.df, 1.0
        if self.coefficient_df is not None:  # Pustejovsky and Tipton's HTZ
            basis = np.linalg.qr((constraints @ self.bread).T)[0].T
            whole = float(self._hotelling_df(basis[None])[0])
            df, shrink = whole - count + 1, (whole - count + 1) / whole
        return (shrink * statistic / count, df) if df > 0 else (math.nan, math.nan)

    def design_effects(self, constraints: Array) -> Array:
        """The eigenvalues of this covariance over the unscaled model's, on some independent constraints."""
        triangle = lower_root(constraints @ self.bread)
        ratio = scipy.linalg.solve_triangular(
            triangle, constraints @ self.root, lower=True, check_finite=False
        )
        if not np.isfinite(ratio).all():
            return np.full(len(constraints), np.nan)
        return np.asarray(np.linalg.eigvalsh(ratio @ ratio.T).clip(min=0))


class ModelCovariance(Covariance):
    """The model-based covariance. A sparse root is made dense only when more than the errors are asked for."""

    factor: Array | SparseRoot

    def __init__(self, factor: Array | SparseRoot, df: float) -> None:
        vars(self).update(factor=factor, df=df)

    @cached_property
    def root(self) -> Array:
        return np.asarray(self.factor)

    @property
    def size(self) -> int:
        return len(self.factor)

    def matrix(self) -> Array:
        return outer(self.factor)

    def errors(self, gradients: Array | None = None, tolerance: float = STRICT) -> Array:
        return np.sqrt(variances(self.factor)) if gradients is None else super().errors(gradients)


def two_sided(statistic: Any, df: Any) -> Array:
    """The p-value of a t statistic, or of a z statistic where `df` is infinite."""
    return np.asarray(2 * scipy.special.stdtr(df, -np.abs(statistic)))


def critical_value(level: float, df: Any) -> Any:
    """The t or z quantile for a two-sided interval."""
    return scipy.special.stdtrit(df, (1 + level) / 2)
