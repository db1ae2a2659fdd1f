"""A model that gives a probability for each of several classes."""

from dataclasses import dataclass, field
from typing import Any

from glmkit.families import Categorical, Family
from glmkit.fitting.model import Model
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

    @property
    def interval_family(self) -> Family:
        return Categorical()
