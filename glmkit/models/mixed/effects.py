"""What the random effects add to a prediction, and how an average of predictions integrates over them."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from glmkit.arrays import Array, weighted
from glmkit.engine.grouped.design import GroupColumns
from glmkit.engine.grouped.uncertainty import appended, row_uncertainty
from glmkit.engine.rows import Rows
from glmkit.errors import NotAvailableError
from glmkit.fitting.group_effects import GroupAveraging, GroupEffects
from glmkit.fitting.record import Record
from glmkit.formula.frame import Frame
from glmkit.lazy import cached_property
from glmkit.models.mixed.draws import error_of_modes, white_design
from glmkit.models.mixed.estimates import Estimates
from glmkit.models.mixed.structure import RandomTerms, Structure

if TYPE_CHECKING:
    from glmkit.models.mixed.model import Mixed

_REMEDY = "Pass unseen='population' to give new groups an effect of 0, or random=False."


def _stacked(columns: tuple[Array | None, ...], size: int) -> Array:
    return np.array([np.ones(size) if column is None else column for column in columns])


class RandomEffects(GroupEffects):
    unseen_choices = ("raise", "nan", "population")
    drawn_afresh = True

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.model = cast("Mixed", record.model)
        self.terms = RandomTerms(record.formula, record.layout.variables)

    @property
    def estimates(self) -> Estimates:
        return cast(Estimates, self.model.estimates)

    @cached_property
    def covariances(self) -> dict[str, Array]:
        matrices = self.terms.by_grouping([own.matrix for own in self.estimates.covariances])
        return dict(zip(self.terms.components, matrices, strict=True))

    def _codes(self, frame: Frame, remedy: str | None = None) -> dict[str, Array]:
        if self.record.training and frame is self.record.training.frame:
            return {name: own.codes for name, own in frame.groups.items()}
        pairs = zip(self.terms.components, self.estimates.effects, strict=True)
        return {name: own.labels.find(frame, name, remedy) for name, own in pairs}

    def of_rows(self, frame: Frame, rows: Rows, unseen: str) -> Array:
        found, absent = np.zeros(rows.size), np.nan if unseen == "nan" else 0.0
        by_name = self._codes(frame, _REMEDY if unseen == "raise" else None)
        for (name, codes), own in zip(by_name.items(), self.estimates.effects, strict=True):
            for modes, column in zip(
                own.modes, self.terms.columns(name, rows.design.arrays, rows.size), strict=True
            ):
                found += weighted(np.append(modes, absent).take(codes), column)
        return found

    def variances(self, arrays: Mapping[str, Array], size: int) -> dict[str, Array]:
        """The variance that each grouping gives each row."""
        columns = {name: _stacked(self.terms.columns(name, arrays, size), size) for name in self.covariances}
        return {
            name: (self.covariances[name] @ own * own).sum(0).clip(min=0) for name, own in columns.items()
        }

    def unknown_variance(self, frame: Frame, rows: Rows) -> Any:
        variances = self.variances(rows.design.arrays, rows.size)
        if self.estimates.dispersion_unknown:
            return np.nan
        if rows.outcome.effects is None:
            return sum(variances.values())
        return sum(variances[name] * (codes < 0) for name, codes in self._codes(frame).items())

    def _white_design(self, frame: Frame, rows: Rows) -> Any:
        arrays, size = rows.design.arrays, rows.size
        return white_design(
            (frame.groups[name].codes, _stacked(self.terms.columns(name, arrays, size), size), covariance)
            for name, covariance in self.covariances.items()
        )

    def sampler(
        self, frame: Frame, rows: Rows, eta: Array, draw: Callable[[Array], Array], rng: np.random.Generator
    ) -> Callable[[], Array]:
        if not rows.size:
            return super().sampler(frame, rows, eta, draw, rng)
        design = self._white_design(frame, rows)
        return lambda: draw(eta + design @ rng.normal(size=design.shape[1]))

    def drawn_given_data(self, rng: np.random.Generator) -> Array:
        """Residuals about the modes are too narrow. About such a draw they are as about the true effects."""
        design = self._white_design(*self.record.rows("This"))
        return self.of_training() + error_of_modes(
            design, self.working_weights() / self.record.dispersion, rng
        )

    def interval_df(self, frame: Frame, rows: Rows, fixed_df: Array, variances: Array) -> Array:
        """The error of a well-known effect comes from the residual variance, and of any other from the groups'."""
        fixed, known, unknown, residual = variances
        between, counts = (
            sum(self.variances(rows.design.arrays, rows.size).values()),
            [len(own.labels) for own in self.estimates.effects],
        )
        share = np.where(known > 0, np.minimum(known / between, 1), 0)
        of_groups = np.where(fixed > 0, fixed / np.sqrt(fixed_df), 0) + (known * share + unknown) / math.sqrt(
            min(counts) - 1
        )
        within_df = max(self.record.nobs - self.record.solution.rank - max(counts) + 1, 1)
        return np.asarray(
            variances.sum(0) ** 2 / (of_groups**2 + (known * (1 - share) + residual) ** 2 / within_df)
        )

    def white_columns(self, structure: Structure, arrays: Mapping[str, Array], size: int) -> list[Array]:
        """Each grouping's columns on some rows, in the basis of the parameters."""
        pairs = zip(self.terms.components, self.terms.by_grouping(structure.changes), strict=True)
        return [change.T @ _stacked(self.terms.columns(name, arrays, size), size) for name, change in pairs]

    def uncertainty(self, frame: Frame, rows: Rows) -> tuple[Array, Array]:
        record = self.record
        fitted_frame, fitted = record.rows(
            "The error of a prediction with random effects, unlike random=False,"
        )
        structure = self.model.fitted.likelihood.structure
        groupings, columns = list(structure.design.groupings), fitted.design.matrix()
        weights = self.working_weights()
        if frame is not fitted_frame:
            white = self.white_columns(structure, rows.design.arrays, rows.size)
            for place, (codes, own) in enumerate(zip(self._codes(frame).values(), white, strict=True)):
                # A row of a new group has no effect. In a nest it needs a group to itself, to keep the nest whole.
                old, new = groupings[place], codes < 0
                spare = old.count + np.cumsum(new) - 1 if place in structure.design.chain else 0
                codes = np.where(new, spare, codes)
                groupings[place] = appended(
                    old, GroupColumns(codes, int(codes.max(initial=0)) + 1, tuple(own * ~new))
                )
            columns, weights = np.hstack([columns, rows.design.matrix()]), np.pad(weights, (0, rows.size))
        roots = structure.roots(self.model.fitted.covariances, 0)[0]
        gradients, variance = row_uncertainty(groupings, weights / record.dispersion, columns, roots)
        return gradients[:, len(variance) - rows.size :].T, variance[len(variance) - rows.size :]

    def averaging(self, verb: str, balanced: bool) -> GroupAveraging | None:
        family = self.record.family
        if balanced or family.link.name == "identity":
            return None
        if family.bounded and family.link.name not in ("log", "sqrt"):
            raise NotAvailableError(
                f"{verb} averages over the random effects, and on the {family.link.name} link that mean does not "
                "exist. Use marginal_means(population='balanced'), or the log link."
            )
        return _Integrated(self)

    def notes(self, balanced: bool) -> list[str]:
        return ["The random effects are set to 0." if balanced else "The random effects are integrated out."]


class _Integrated(GroupAveraging):
    """The second predictor is the variance of a row's random effects."""

    def __init__(self, effects: RandomEffects) -> None:
        self.effects, self.link, self.fitted = effects, effects.record.family.link, effects.model.fitted

    def predictor(self, arrays: Mapping[str, Array], rows: Array) -> Array:
        return np.asarray(sum(self.effects.variances(arrays, len(rows)).values()))

    def transposed(self, arrays: Mapping[str, Array], rows: Array, values: Array) -> Array:
        structure = self.fitted.likelihood.structure
        columns = self.effects.white_columns(structure, arrays, len(values))
        return structure.gradient(
            [own * values @ own.T for own in columns], [np.eye(len(own)) for own in columns]
        )

    def _sums(self, eta: Array, slopes: bool) -> Array:
        """Means over a normal effect by the trapezoid rule, whose error falls exponentially with the spacing."""
        deviations = np.sqrt(np.maximum(eta[1], 1e-10))
        spacing, sums = min(0.6, 0.5 / float(np.nanmax(deviations, initial=0.1))), np.zeros(eta.shape)
        for node in spacing * np.arange(-(count := min(int(7 / spacing), 2000)), count + 1):
            moved = eta[0] + node * deviations
            share = spacing * math.exp(-node * node / 2) / math.sqrt(2 * math.pi)
            values = share * (self.link.derivative(moved) if slopes else self.link.inverse(moved))
            sums[0] += values
            sums[1] += node * values
        sums[1] /= 2 * deviations  # by Stein's lemma, this is the derivative in the variance
        return sums

    def mean(self, eta: Array, extras: Array) -> Array:
        return np.exp(eta[:1] + eta[1] / 2) if self.link.name == "log" else self._sums(eta, False)[:1]

    def jacobian(self, eta: Array, extras: Array) -> Array:
        return (self.mean(eta, extras) * [[1], [0.5]] if self.link.name == "log" else self._sums(eta, True))[
            None
        ]

    def reduced(self, gradient: Array, own: Array) -> tuple[Array, Array]:
        assert self.fitted.joint_root is not None
        root = self.effects.record.solution.root
        by_variances = own @ self.fitted.joint_root
        cross = np.vecdot(gradient @ root, by_variances[..., : root.shape[1]])
        return gradient, np.vecdot(by_variances, by_variances) + 2 * cross
