"""The covariance of estimates that are pooled over imputed data sets, by Rubin's rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from glmkit.arrays import Array, lower_root, quietly
from glmkit.covariance.covariance import STRICT, Covariance


def mean_root(roots: Sequence[Array]) -> Array:
    """A root of the mean of some covariances."""
    return lower_root(np.hstack(roots) / math.sqrt(len(roots)))


def _observed_df(complete: Array | float) -> Array:
    return np.where(np.isinf(complete), np.inf, complete * (complete + 1) / (complete + 3))


@dataclass(frozen=True, eq=False)
class RubinCovariance(Covariance):
    """`within` is a root of the members' mean covariance, and `between` of what imputation adds to it.

    `df` are the degrees of freedom that complete data would have.
    """

    within: Array = field(default_factory=lambda: np.zeros((0, 0)))
    between: Array = field(default_factory=lambda: np.zeros((0, 0)))
    members: tuple[Covariance, ...] = ()

    @classmethod
    def of(cls, estimates: Array, members: Sequence[Covariance], complete_df: float) -> "RubinCovariance":
        """From the estimates as (imputations, parameters)."""
        count, within = len(members), mean_root([own.root for own in members])
        between = (estimates - estimates.mean(0)).T * math.sqrt((1 + 1 / count) / (count - 1))
        root = lower_root(np.hstack([within, between]))
        found = cls(root, complete_df, within=within, between=between, members=tuple(members))
        return replace(found, coefficient_df=found.df_of())

    @property
    def name(self) -> str:
        return f"{self.members[0].name}, pooled over {len(self.members)} imputations"

    @property
    def reference(self) -> str:
        return "t on Barnard and Rubin's degrees of freedom"

    @property
    def joint_name(self) -> str:
        return "D1"

    def supports(self, gradients: Array | None = None, tolerance: float = STRICT) -> Array:
        judges = self.members if self.members[0].robust else self.members[:1]
        return np.asarray(np.all([own.supports(gradients, tolerance) for own in judges], axis=0))

    def errors(self, gradients: Array | None = None, tolerance: float = STRICT) -> Array:
        return np.where(self.supports(gradients, tolerance), super().errors(gradients), np.nan)

    @quietly
    def missing_share(self, gradients: Array | None = None) -> Array:
        """The share of each variance that is owed to the missing values."""
        between, whole = (own if gradients is None else gradients @ own for own in (self.between, self.root))
        return np.asarray(np.vecdot(between, between) / np.vecdot(whole, whole))

    def _complete_df(self, gradients: Array | None) -> Array:
        """Satterthwaite's, where the members have them."""
        return np.minimum(self.members[0].df_of(gradients), self.df if self.df > 0 else np.nan)

    @quietly
    def df_of(self, gradients: Array | None = None) -> Array:
        share = self.missing_share(gradients)
        observed = _observed_df(self._complete_df(gradients)) * (1 - share)
        return np.asarray(1 / (share**2 / (len(self.members) - 1) + 1 / observed))

    def fraction_missing(self) -> Array:
        share = self.missing_share()
        return np.asarray(share + (1 - share) * 2 / (self.df_of() + 3))

    def _increase(self, constraints: Array) -> float:
        """The mean relative increase in variance."""
        ratio = np.linalg.lstsq(lower_root(constraints @ self.within), constraints @ self.between)[0]
        return float((ratio**2).sum() / len(constraints))

    def joint_root(self, constraints: Array) -> Array:
        """Li, Raghunathan and Rubin take the variance between imputations as a multiple of that within."""
        return np.asarray(constraints @ self.within * math.sqrt(1 + self._increase(constraints)))

    @quietly
    def joint_test(self, statistic: float, constraints: Array) -> tuple[float, float]:
        if (count := len(constraints)) == 1:
            return statistic, float(self.df_of(constraints)[0])
        increase, t = np.float64(self._increase(constraints)), count * (len(self.members) - 1)
        observed = float(_observed_df(self._complete_df(constraints).min()))
        a = increase * t / max(t - 2, 1)
        first, second = observed - 2 * (1 + a), observed - 4 * (1 + a)
        if t > 4 and second > 0 and math.isfinite(observed):  # Reiter (2007)
            terms = (
                first / ((1 + a) ** 2 * second) + 8 * first / ((1 + a) * second**2) + 4 / ((1 + a) * second)
            )
            terms += 4 / (first * second) + 16 * first / second**3 + 8 / second**2
            return statistic / count, float(4 + 1 / (1 / second + a * a * terms / (t - 4)))
        # Outside the range of his series, the large-sample df are combined as Barnard and Rubin's are.
        large = 4 + (t - 4) * (1 + 1 / a) ** 2 if t > 4 else t * (1 + 1 / count) * (1 + 1 / increase) ** 2 / 2
        return statistic / count, float(1 / (1 / large + (1 + increase) / observed))
