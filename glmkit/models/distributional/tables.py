"""The printout of a fit with a table for each of its parts, laid out as pscl and betareg print."""

import math
from typing import Any

import numpy as np

from glmkit.arrays import quietly
from glmkit.inference.tables.printout import Printout, count_text
from glmkit.models.glm.tables import family_text
from glmkit.report.numbers import format_number, zap_small
from glmkit.report.table import Report, Table, named_values
from glmkit.report.text import code_lines


class DistributionalPrintout(Printout):
    @property
    def model(self) -> Any:
        return self.record.model

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        family = self.model.unfitted().family
        name = {"Negative Binomial": "negative_binomial", "Tweedie": "Tweedie(None)"}.get(
            family.name, family.name
        )
        return {"family": family_text(family, name)} | roles

    def residuals(self) -> list[str]:
        values = zap_small(self.model.statistics[-1](self.record), 5)
        return [
            "Pearson residuals:",
            named_values(["Min", "1Q", "Median", "3Q", "Max"], values, digits=4, gap=1),
            "",
        ]

    def _parts(self) -> list[tuple[str, Any, list[str]]]:
        """Each part's heading, its rows among the coefficients, and their names without its prefix."""
        record, found = self.record, []
        plain = (
            f"Mean model coefficients ({record.family.link.name} link)"
            if record.layout.sections
            else "Coefficients"
        )
        for number, part in enumerate(self.model.parts(record.coding)):
            if len(rows := np.flatnonzero(record.shown // max(record.layout.width, 1) == number)):
                names = [record.names[row].removeprefix(f"{part}_" * bool(part)) for row in rows]
                found.append((self.model.headings().get(part, plain), rows, names))
        return found

    def _constants(self) -> list[str]:
        record, lines = self.record, []
        errors = record.errors[len(record.errors) - record.likelihood.extras :]
        for (name, value, slope), error in zip(self.model.constants(record), errors, strict=True):
            spread = (
                f" (standard error {format_number(slope * error, 4)})" if math.isfinite(slope * error) else ""
            )
            lines.append(f"{name} = {format_number(value, 5)}{spread}")
        return lines

    def footer(self) -> list[str]:
        record = self.record
        return [
            *self._constants(),
            f"Log-likelihood: {format_number(record.llf, 6)} on {count_text(record.parameter_count)} Df",
            f"{self.aic_name}: {format_number(record.information_criterion(2), 5)}",
            *self.dropped,
        ]

    @quietly
    def summary(self) -> Report:
        frame, parts = self.coefficients(), self.header()
        aliased = ~self.record.solution.estimated[self.record.shown]
        for heading, rows, names in self._parts():
            remark = f" ({aliased[rows].sum()} not defined because of singularities)" * bool(
                aliased[rows].any()
            )
            parts += [
                f"{heading}:{remark}",
                Table(frame.iloc[rows].set_axis(names), style=self.table_style),
                "",
            ]
        notes = self.notes()
        parts += [*self.footer(), *self.after_deviances(), *([""] if notes else []), *notes]
        return Report(parts, Table(frame, style=self.table_style))

    @quietly
    def overview(self) -> list[str]:
        lines, estimates = ["Call:", code_lines(self.call()), ""], self.record.estimates[self.record.shown]
        for heading, rows, names in self._parts():
            lines += [f"{heading}:", named_values(names, estimates[rows]), ""]
        return lines + self.footer()

    def glance(self) -> dict[str, Any]:
        constants = self.model.constants(self.record)
        return super().glance() | {
            name.replace("Phi", "theta").lower(): value for name, value, _ in constants
        }
