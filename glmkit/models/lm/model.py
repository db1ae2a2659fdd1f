"""The linear model: a gaussian GLM with R's own tables for it, and prediction intervals."""

from dataclasses import dataclass
from typing import Any

from glmkit.families import Gaussian
from glmkit.fitting.model import Model
from glmkit.fitting.record import Record
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.models.glm.export import export
from glmkit.models.glm.model import Glm
from glmkit.models.lm.tables import LmPrintout, LmTests


@dataclass(frozen=True, eq=False)
class Lm(Glm):
    name = "lm"
    default_sandwich = "HC1"  # as in R's vcovCL
    intervals = ("confidence", "prediction")
    printout, tests = LmPrintout, LmTests

    def configured(self, arguments: dict[str, Any]) -> Model:
        return self

    def check_state(self, record: Record) -> bool:
        return repr(self.family) == repr(Gaussian())

    def row_measures(self, record: Record, verb: str) -> RowMeasures:
        plain = self.residuals(record, "response", None)
        return super().row_measures(record, verb)._replace(usual=plain, normal=True)

    def to_statsmodels(self, record: Record) -> Any:
        return export(record, least_squares=True)
