"""What absorbed effects add to a prediction, and to the error of an average of predictions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.covariance.covariance import NEGLIGIBLE
from glmkit.engine.grouped.absorption import Projection
from glmkit.engine.grouped.design import GroupColumns
from glmkit.engine.grouped.uncertainty import appended, row_uncertainty
from glmkit.engine.likelihood import SATURATED
from glmkit.engine.rows import Rows
from glmkit.errors import NotAvailableError
from glmkit.fitting.group_effects import GroupAveraging, GroupEffects, GroupLabels
from glmkit.fitting.record import Record
from glmkit.formula.frame import Frame
from glmkit.lazy import cached_property

if TYPE_CHECKING:
    from glmkit.models.absorbed.model import Absorbing

_ZERO = 1e-6


class AbsorbedEffects(GroupEffects):
    judges_rows = True

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.model = cast("Absorbing", record.model)
        self.separates = self.model.found.separated > 0

    def by_grouping(self) -> dict[str, pd.Series]:
        """Effects that separation has carried far out are infinite."""
        found = {}
        for name, own in zip(self.record.formula.groupings, self.model.found.effects, strict=True):
            far = (np.abs(own.values) > SATURATED / 2) & self.separates
            found[name] = pd.Series(
                np.where(far, np.copysign(np.inf, own.values), own.values), own.labels.index(name, "_")
            )
        return found

    def of_training(self) -> Array:
        return self.model.fitted.effects

    def of_rows(self, frame: Frame, rows: Rows, unseen: str) -> Array:
        found = self.model.found
        remedy = "Drop such rows, or pass unseen='nan'." if unseen == "raise" else None
        effects, null = np.zeros(rows.size), rows.per_row(lambda block: block.x.times(found.null))
        for name, own in zip(self.record.formula.groupings, found.effects, strict=True):
            codes = own.labels.find(frame, name, remedy)
            # In cross-validation, a group that was all 0 in the other folds is no more certain than a new one.
            values = (
                np.where(np.isfinite(own.values), own.values, own.typical)
                if unseen == "population"
                else own.values
            )
            effects += np.append(values, own.typical if unseen == "population" else np.nan).take(codes)
            null += own.null.take(codes)
        return np.where(
            (np.abs(null) > _ZERO) & np.isfinite(effects) & (unseen != "population"), np.nan, effects
        )

    def uncertainty(self, frame: Frame, rows: Rows) -> tuple[Array, Array]:
        fitted_frame, fitted = self.record.rows("The error of a prediction with absorbed effects")
        absorption = self.model.fitted.likelihood.absorption
        weights = self.working_weights()
        columns = fitted.design.matrix()
        groupings, dropped = list(absorption.design.groupings), np.zeros(rows.size, dtype=bool)
        if frame is not fitted_frame:
            names = list(fitted_frame.groups)
            for place, name in enumerate(names[own] for own in absorption.kept):
                codes = GroupLabels.of(fitted_frame, name).find(frame, name, None)
                dropped |= codes < 0
                groupings[place] = appended(
                    groupings[place], GroupColumns(codes.clip(min=0), groupings[place].count)
                )
            columns, weights = np.hstack([columns, rows.design.matrix()]), np.pad(weights, (0, rows.size))
        gradients, variance = row_uncertainty(groupings, weights, columns, None)
        own = slice(len(variance) - rows.size, None)
        return gradients[:, own].T, np.where(dropped, np.nan, self.record.dispersion * variance[own])

    def averaging(self, verb: str, balanced: bool) -> GroupAveraging | None:
        if balanced:
            raise NotAvailableError(
                f"{verb} has no balanced grid over absorbed effects. Use population='observed', or pairwise()."
            )
        return _WithEffects(self)

    def notes(self, balanced: bool) -> list[str]:
        limit = " An estimate that their errors bear on has no sandwich error." * self.record.recipe.robust
        return [f"Each row keeps its absorbed effects.{limit}"]


class _WithEffects(GroupAveraging):
    """The second predictor is the sum of a row's effects."""

    def __init__(self, effects: AbsorbedEffects) -> None:
        self.effects, self.record, self.fitted = effects, effects.record, effects.model.fitted
        self.absorption = self.fitted.likelihood.absorption

    def predictor(self, arrays: Mapping[str, Array], rows: Array) -> Array:
        return self.fitted.effects[rows]

    def transposed(self, arrays: Mapping[str, Array], rows: Array, values: Array) -> Array:
        groupings = self.absorption.design.groupings
        return np.concatenate([np.bincount(own.codes[rows], values, own.count) for own in groupings])

    def mean(self, eta: Array, extras: Array) -> Array:
        return self.record.model.mean(eta.sum(0, keepdims=True), extras)

    def jacobian(self, eta: Array, extras: Array) -> Array:
        return self.record.model.jacobian(eta.sum(0, keepdims=True), extras).repeat(2, axis=1)

    @cached_property
    def _projection(self) -> Projection:
        return Projection(self.absorption, self.effects.working_weights())

    def reduced(self, gradient: Array, own: Array) -> tuple[Array, Array]:
        """The effects move with the coefficients, and have an error of their own besides."""
        record, projection, rows = self.record, self._projection, self.record.rows("This")[1]
        result, variance = gradient.copy(), np.zeros(gradient.shape[:-1])
        for at in np.ndindex(variance.shape):
            if not (np.isfinite(own[at]).all() and own[at].any()):
                continue
            effects = projection.solve(own[at])
            pull = projection.design.times(effects) * projection.weights
            taken = rows.reduce(lambda block, pull=pull: block.x.transposed(pull[block.rows]))  # type: ignore[misc]
            left = gradient[at] - taken
            result[at] = np.where(np.abs(left) > 1e-8 * np.abs(taken), left, 0)
            variance[at] = record.dispersion * max(float(effects @ own[at]), 0)
        result[..., 0] = 0
        if record.recipe.robust:
            variance = np.where(
                variance > NEGLIGIBLE * record.covariance.errors(result, NEGLIGIBLE) ** 2, np.nan, 0
            )
        return result, variance
