"""What a linear mixed model prints, as lmerTest does."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glmkit.arrays import Array
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import Statistic
from glmkit.models.mixed.tables import MixedPrintout
from glmkit.report.numbers import format_number, round_to

if TYPE_CHECKING:
    from glmkit.models.lmer.model import Lmer


@Statistic
def ml_deviance(record: Record) -> float:
    """−2 log-likelihood at its maximum, also of a fit by REML."""
    solution = record.model.nested(record)[1]
    return solution.deviance if solution.converged else math.nan


class LmerPrintout(MixedPrintout):
    has_residual, table_style = True, "wide coefficients"

    @property
    def reml(self) -> bool:
        return cast("Lmer", self.model).reml

    def title(self, summary: bool) -> list[str]:
        method = "REML" if self.reml else "maximum likelihood"
        return [f"Linear mixed model fit by {method}" + ". t-tests use Satterthwaite's method" * summary]

    def criteria(self, summary: bool) -> list[str]:
        if not self.reml:
            return super().criteria(summary)
        return [
            f"REML criterion at convergence: {format_number(round_to(self.record.deviance, 1 if summary else 4))}"
        ]

    def description(self) -> str:
        return f"linear mixed ({'REML' if self.reml else 'ML'})"

    def interval_name(self, method: str) -> str:
        return "Satterthwaite's t" if method == "wald" else super().interval_name(method)

    def common_criteria(self, records: Sequence[Record]) -> tuple[Array, list[str]] | None:
        if len(records) > 1:
            return super().common_criteria(records)
        notes = ["AIC and BIC are those of the fit by maximum likelihood."] * self.reml
        return np.array([[ml_deviance(self.record)], [self.record.parameter_count]]), notes

    def glance(self) -> dict[str, Any]:
        unknown = self.model.found.dispersion_unknown
        return {"sigma": math.nan if unknown else math.sqrt(self.record.dispersion)} | super().glance()
