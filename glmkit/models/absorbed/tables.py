"""What a fit with absorbed effects prints, and how it is checked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glmkit.engine.grouped.elimination import MOST_CROSSED
from glmkit.errors import listing
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import Statistic, fit_null
from glmkit.inference.diagnostics.checks import Check
from glmkit.inference.diagnostics.curvature import curvature_by_refit
from glmkit.inference.diagnostics.findings import Finding
from glmkit.inference.tables.printout import Printout
from glmkit.models.absorbed.estimates import Estimates
from glmkit.models.glm.checks import GlmChecks
from glmkit.models.glm.tables import GlmPrintout
from glmkit.models.lm.tables import LmPrintout
from glmkit.models.negative_binomial.model import NegativeBinomialPrintout
from glmkit.report.table import Table
from glmkit.report.text import counted, wrapped

if TYPE_CHECKING:
    from glmkit.models.absorbed.model import Absorbing


def _found(record: Record) -> Estimates:
    return cast("Absorbing", record.model).found


def constant_within(record: Record) -> list[str]:
    """The coefficients whose columns the groups alone determine."""
    if (vectors := record.solution.null_vectors) is None:
        return []
    alone = np.asarray(vectors[:, np.count_nonzero(vectors, axis=0) == 1].any(1))
    return [name for name, own in zip(record.layout.names, alone, strict=True) if own]


@Statistic
def within_deviance(record: Record) -> float:
    """The deviance with the effects alone."""
    return fit_null(record.trained("This").source, record.model.nested(record)[0])


class _AbsorbedPrintout(Printout):
    def group_notes(self) -> list[str]:
        record, found = self.record, _found(self.record)
        named = zip(record.formula.groupings, found.effects, strict=True)
        lines = ["Absorbed effects: " + ", ".join(f"{name} ({own.used:,})" for name, own in named)]
        reasons = {
            "alone in a group": found.lone,
            f"in groups whose {record.response.name} never varies": found.constant,
        }
        if dropped := [f"{counted(count, 'row', ',')} {text}" for text, count in reasons.items() if count]:
            groups = sum(len(own.labels) - own.used for own in found.effects)
            lines.append(
                f"Dropped, as they carry no information: {' and '.join(dropped)} ({counted(groups, 'group', ',')})"
            )
        if names := constant_within(record):
            lines.append(
                f"No estimate, since the effects absorb {'them' if names[1:] else 'it'}: {listing(names)}"
            )
        redundant = sum(own.used - 1 for own in found.effects) + 1 - found.rank
        if redundant:
            lines.append(
                "The groups are nested or form disconnected sets, which makes "
                f"{counted(redundant, 'more effect', ',')} redundant. The degrees of freedom allow for that."
            )
        if not found.rank_is_exact:
            lines.append("With so many groups, the residual degrees of freedom are a lower bound.")
        return lines

    def header(self) -> list[str | Table]:
        lines = super().header()
        return [*lines[:3], *map(wrapped, self.group_notes()), "", *lines[3:]]

    def overview(self) -> list[str]:
        return [*super().overview(), "", *map(wrapped, self.group_notes())]


class AbsorbedGlmPrintout(_AbsorbedPrintout, GlmPrintout):
    iteration_name = "Newton"


class AbsorbedThetaPrintout(_AbsorbedPrintout, NegativeBinomialPrintout):
    pass


class AbsorbedLmPrintout(_AbsorbedPrintout, LmPrintout):
    def _within(self) -> float:
        record, total = self.record, within_deviance(self.record)
        return 1 - record.deviance / total if total > 1e-24 * record.null_deviance else np.nan

    def footer(self) -> list[str]:
        return [*super().footer(), f"Within R-squared:  {self._within():.4g}".replace("nan", "NaN")]

    def glance(self) -> dict[str, Any]:
        return super().glance() | {"within_r_squared": self._within()}


class AbsorbedChecks(GlmChecks):
    def aliasing(self) -> Finding | None:
        if not (names := constant_within(self.record)):
            return super().aliasing()
        return Finding(
            "aliased columns",
            tuple(names),
            f"There is no estimate for {listing(names)}: the absorbed effects leave it no variation.",
            "Drop it, or estimate it from the differences between groups by gk.lmer or gk.glmer.",
        )

    def group_counts(self) -> dict[str, int]:
        record = self.record
        named = zip(record.formula.groupings, _found(record).effects, strict=True)
        return super().group_counts() | {name: own.used for name, own in named}

    def of_rows(self) -> Iterator[Check]:
        many = sum(sorted(own.used for own in _found(self.record).effects)[:-1]) > MOST_CROSSED // 2
        for name, check, obstacle in super().of_rows():
            yield name, check, obstacle or "there are too many crossed effects" * many

    def curvature(self) -> Finding | None:
        return curvature_by_refit(self.record)
