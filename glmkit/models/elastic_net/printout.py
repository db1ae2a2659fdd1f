"""An elastic net's printouts and frames, after glmnet's and broom's."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from glmkit.arrays import quietly
from glmkit.errors import listing
from glmkit.formula.syntax import parse
from glmkit.models.glm.tables import GlmPrintout
from glmkit.report.numbers import format_number
from glmkit.report.table import Report, Table, named_values
from glmkit.report.text import code_lines, wrapped

if TYPE_CHECKING:
    from glmkit.models.elastic_net.model import ElasticNetModel


class ElasticNetPrintout(GlmPrintout):
    @property
    def model(self) -> "ElasticNetModel":
        return cast("ElasticNetModel", self.record.model)

    def description(self) -> str:
        return f"elastic-net {self.record.family.name} ({self.record.family.link.name})"

    def without_aic(self) -> str:
        return "A penalised fit has no AIC."

    def glance(self) -> dict[str, Any]:
        record = self.record
        row = {
            "penalty": self.model.fitted_penalty,
            "l1_ratio": self.model.l1_ratio,
            "nonzero": np.count_nonzero(record.estimates[record.layout.intercept :]),
            "null_deviance": record.null_deviance,
            "deviance": record.deviance,
            "deviance_explained": 1 - np.divide(record.deviance, record.null_deviance),
            "nobs": record.nobs,
        }
        if (search := self.model.search) is not None:
            row |= {"penalty_min": search.penalty("min"), "penalty_1se": search.penalty("1se")}
        return row

    def _heading(self) -> list[str]:
        model, formula = self.model, self.record.formula
        mixture = f"Elastic net (l1_ratio = {model.l1_ratio:g})"
        kind = {1.0: "Lasso", 0.0: "Ridge regression"}.get(model.l1_ratio, mixture)
        line = f"{kind} at penalty {format_number(model.fitted_penalty, 4)}"
        if model.search is not None:
            rule = "least deviance" if model.rule == "min" else "one-standard-error rule"
            line += f", chosen by {model.fold_count}-fold cross-validation ({rule})"
        # Thousands of columns are shown as the dot that stood for them.
        call = self.call().replace(formula.text, parse(formula.source).text, 1)
        spared = [wrapped(f"Unpenalised: {listing(model.unpenalised, 40)}")] if model.unpenalised else []
        return [f"Call:  {code_lines(call)}", "", wrapped(line), *spared, ""]

    def _kept(self) -> tuple[str, pd.Series]:
        """The coefficients that the penalty has left, with a title that counts the others."""
        estimates = pd.Series(self.record.estimates, list(self.record.names))
        intercept = self.record.layout.intercept
        aliased = estimates.index.isin(self.model.aliased)  # their zeros are not the penalty's doing
        kept = estimates[(estimates != 0) | (np.arange(len(estimates)) < intercept) | aliased]
        if zeros := len(estimates) - len(kept):
            slopes = len(estimates) - intercept
            return f"Coefficients: ({zeros} of {slopes} shrunk to zero and not shown)", kept
        return "Coefficients:" if len(kept) else "No coefficients", kept

    def overview(self) -> list[str]:
        title, kept = self._kept()
        return [*self._heading(), title, *([named_values(kept.index, kept)] if len(kept) else [])]

    @quietly
    def summary(self) -> Report:
        record = self.record
        title, kept = self._kept()
        parts: list[str | Table] = [*self._heading(), title, Table(kept.to_frame("Estimate"), digits=4), ""]
        if (search := self.model.search) is not None:
            steps = [search.minimum, search.one_standard_error]
            choices = {
                "Penalty": search.path.penalties[steps],
                "Deviance": search.mean[steps],
                "SE": search.standard_error[steps],
                "Nonzero": search.path.nonzero[steps],
            }
            parts += ["Mean held-out deviance:", Table(pd.DataFrame(choices, ["min", "1se"]), digits=4), ""]
        explained = 100 * (1 - np.divide(record.deviance, record.null_deviance))
        dropped = record.counts.dropped
        parts += [
            f"    Null deviance: {format_number(record.null_deviance, 5)}",
            f"Residual deviance: {format_number(record.deviance, 5)}  ({explained:z.2f}% explained)",
            f"Observations: {record.nobs:.10g}" + f"  ({dropped} deleted due to missingness)" * (dropped > 0),
            "",
            "The penalty biases the estimates, so they have no standard errors or p-values.",
        ]
        return Report([*parts, *self.notes()])
