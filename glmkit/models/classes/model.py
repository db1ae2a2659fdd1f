"""A model that gives a probability for each of several classes."""

from dataclasses import dataclass, field
from typing import Any

from glmkit.arrays import Array
from glmkit.errors import NotAvailableError
from glmkit.families import Categorical, Family
from glmkit.fitting.model import Model
from glmkit.fitting.quantile_residuals import quantile_residuals
from glmkit.fitting.record import Record
from glmkit.inference.tables.printout import Printout
from glmkit.report.numbers import format_number
from glmkit.report.text import code_lines


class ClassPrintout(Printout):
    def overview(self) -> list[str]:
        """As R's `multinom` and `polr` print."""
        deviance = format_number(self.record.deviance)
        aic = format_number(self.record.information_criterion(2))
        footer = [f"Residual Deviance: {deviance}", f"{self.aic_name}: {aic}", *self.dropped]
        return ["Call:", code_lines(self.call()), "", *self.estimate_lines(), "", *footer]


@dataclass(frozen=True, eq=False)
class ClassModel(Model):
    family: Family = field(default_factory=Categorical)

    def check_state(self, record: Record) -> bool:
        return type(self.family) is Categorical

    def loglik(self, record: Record, deviance: Any) -> Any:
        return -deviance / 2

    def residuals(self, record: Record, kind: str, seed: int | None) -> Array:
        if kind != "quantile":
            raise self.without_residuals("residuals()")
        return quantile_residuals(record, seed)

    def without_residuals(self, verb: str) -> NotAvailableError:
        ordered = "residuals('quantile'), " * (self.response_kind == "ordered")
        return NotAvailableError(
            f"{verb} needs one residual for each row, and this {self.name} model has a probability for each "
            f"class. Use {ordered}plot() or check()."
        )

    @property
    def interval_family(self) -> Family:
        return Categorical()
