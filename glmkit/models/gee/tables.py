"""What a GEE prints, as geepack does, and how it is checked."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from glmkit.arrays import Array
from glmkit.errors import silenced
from glmkit.fitting.estimate import estimate
from glmkit.inference.diagnostics.checks import Checks
from glmkit.inference.diagnostics.findings import Finding
from glmkit.inference.tables.printout import count_text
from glmkit.models.glm.model import Glm
from glmkit.models.glm.tables import GlmPrintout
from glmkit.report.numbers import format_number
from glmkit.report.table import named_values
from glmkit.report.text import code_lines

if TYPE_CHECKING:
    from glmkit.models.gee.model import Estimated, Gee


class GeePrintout(GlmPrintout):
    error_name = "Std.err"

    @property
    def structure(self) -> str:
        return cast("Gee", self.record.model).correlation

    @property
    def estimated(self) -> "Estimated":
        return cast("Estimated", cast("Gee", self.record.model).estimated)

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        return super().arguments(roles) | {"correlation": f'"{self.structure}"'}

    def description(self) -> str:
        return f"{self.structure} GEE {self.record.family.name} ({self.record.family.link.name})"

    def without_aic(self) -> str:
        return "Estimating equations have no AIC."

    def test_columns(self) -> dict[str, Array]:
        return self.df_column() | {"Wald": self.record.tvalues**2, "Pr(>|W|)": self.record.pvalues}

    def residuals(self) -> list[str]:
        return []

    def footer(self) -> list[str]:
        own, names = self.estimated, ["alpha"]
        lines = [
            f"Correlation structure = {self.structure}",
            f"Estimated Scale Parameter: {format_number(own.scale, 4)}",
        ]
        if self.structure == "unstructured":
            names = [f"alpha.{first}:{second}" for first, second in itertools.combinations(own.visits, 2)]
        if own.alpha.size:
            lines += ["", "Estimated Correlation Parameters:", named_values(names, own.alpha)]
        return [
            *lines,
            "",
            f"Number of clusters:   {own.clusters}  Maximum cluster size: {own.largest}",
            *self.dropped,
        ]

    def overview(self) -> list[str]:
        total, residual = count_text(self.record.df_null), count_text(self.record.df_resid)
        freedom = f"Degrees of Freedom: {total} Total (i.e. Null);  {residual} Residual"
        return ["Call:", code_lines(self.call()), "", *self.estimate_lines(), "", freedom, "", *self.footer()]

    def glance(self) -> dict[str, Any]:
        own = self.estimated
        counts = {"nobs": self.record.nobs, "clusters": own.clusters, "max_cluster_size": own.largest}
        return {
            "scale": own.scale,
            "deviance": self.record.deviance,
            "df_residual": self.record.df_resid,
        } | counts


class GeeChecks(Checks):
    def curvature(self) -> Finding | None:
        """The score test needs a score of 0, so it is made on the fit under independence."""
        record = self.record
        recipe = replace(record.recipe, model=Glm(record.family))
        with silenced():
            return Checks(
                estimate(recipe, record.coding, record.counts, record.trained("check()"))
            ).curvature()
