"""The rows below a table's estimates: absorbed effects, the number of rows, and measures of fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.fitting.record import Record
from glmkit.inference.tables.criteria import criterion_parts, incomparable
from glmkit.inference.tables.labels import Labels
from glmkit.inference.tables.printout import printout_of

# What a table calls the measures of `glance`.
_MEASURES = {
    "r_squared": "R²",
    "adj_r_squared": "Adjusted R²",
    "within_r_squared": "Within R²",
    "mcfadden_r2": "McFadden's R²",
    "marginal_r2": "Marginal R²",
    "conditional_r2": "Conditional R²",
}


@dataclass(frozen=True)
class FootRow:
    """A number for some models, in a `form` such as ".1f", or else as yes and no."""

    name: str
    label: str
    values: Mapping[str, float]
    form: str | None
    printed: bool = True

    def text(self, model: str) -> str:
        if math.isnan(value := self.values.get(model, math.nan)):
            return ""
        return format(value, self.form) if self.form else "Yes" if value else "No"


@dataclass(frozen=True)
class Foot:
    """The rows, what has to be said of each model, and of them all."""

    rows: list[FootRow]
    remarks: dict[str, list[str]]
    notes: list[str]


def _criteria(
    records: Mapping[str, Record],
) -> tuple[dict[str, dict[str, float]], dict[str, list[str]], list[str]]:
    """AIC, BIC and ΔAIC by model, what has to be said of each model, and of them all."""
    remarks = {
        name: list(filter(None, [printout_of(record).without_aic()])) for name, record in records.items()
    }
    rated = {name: record for name, record in records.items() if not remarks[name]}
    reason = incomparable(rated) if rated else None
    values: dict[str, dict[str, float]] = {"AIC": {}, "BIC": {}, "ΔAIC": {}}
    for names in [[name] for name in rated] if reason or not rated else [list(rated)]:
        parts, notes = criterion_parts([rated[name] for name in names])
        for name, (misfit, count) in zip(names, parts.T, strict=True):
            remarks[name] += notes
            for criterion in ("AIC", "BIC"):
                values[criterion][name] = misfit + rated[name].penalty(criterion)(count)
    if len(rated) > 1 and not reason:
        least = np.nanmin(list(values["AIC"].values()))
        values["ΔAIC"] = {name: value - least for name, value in values["AIC"].items()}
    return values, remarks, [f"No ΔAIC: {reason}"] if reason else []


def foot_of(records: Mapping[str, Record], labels: Labels, with_measures: bool) -> Foot:
    """Linear models `with_measures` show their R² in the place of the criteria."""
    absorbed = {
        name: [t.name for t in own.formula.groups if t.kind == "absorbed"] for name, own in records.items()
    }
    rows = [
        FootRow(
            f"{way} effects",
            f"{labels.get(way) or way} effects",
            {n: float(way in own) for n, own in absorbed.items()},
            None,
        )
        for way in dict.fromkeys(way for own in absorbed.values() for way in own)
    ]
    rows.append(FootRow("N", "N", {name: record.nobs for name, record in records.items()}, ",.10g"))
    glances = {
        name: printout_of(record).glance() if with_measures else {} for name, record in records.items()
    }
    for key, text in _MEASURES.items():
        if values := {
            name: own[key] for name, own in glances.items() if not math.isnan(own.get(key, math.nan))
        }:
            rows.append(FootRow(text, text, values, ".3f"))
    wanted = not all("r_squared" in own for own in glances.values())
    criteria, remarks, notes = _criteria(records)
    rows += [FootRow(name, name, values, ".1f", wanted and bool(values)) for name, values in criteria.items()]
    return Foot(rows, remarks if wanted else {}, notes * wanted)
