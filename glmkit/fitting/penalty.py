"""What the parameters cost in an information criterion."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import quietly
from glmkit.errors import check_choice, check_number

CRITERIA = {"aicc": "AICc", "aic": "AIC", "bic": "BIC"}


@dataclass(frozen=True)
class Penalty:
    """`k` for each parameter. A finite `size` adds Hurvich and Tsai's correction for a sample of that size."""

    k: float
    size: float = math.inf

    @classmethod
    def of(cls, k: float | str, size: float) -> "Penalty":
        if not isinstance(k, str):
            check_number("k", k, 0, closed=True)
            return cls(float(k))
        check_choice("k", name := k.lower(), CRITERIA)
        return cls(math.log(size) if name == "bic" else 2.0, size if name == "aicc" else math.inf)

    @property
    def corrected(self) -> bool:
        return math.isfinite(self.size)

    @quietly
    def __call__(self, count: Any) -> Any:
        """It is infinite where the sample is too small for the correction."""
        if not self.corrected:
            return self.k * count
        return self.k * count + 2 * count * (count + 1) / np.maximum(self.size - count - 1, 0)
