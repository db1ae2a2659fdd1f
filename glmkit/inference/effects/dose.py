"""A variable's effect against a reference value, along its whole range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, check_choice, check_number, listing, warn_if_unused
from glmkit.fitting.record import Record
from glmkit.formula.values import cells, with_cells
from glmkit.inference.effects import delta
from glmkit.inference.effects.columns import Choices
from glmkit.inference.effects.curves import Curves, data_range
from glmkit.inference.effects.delta import Estimates
from glmkit.inference.effects.grid import key_columns, value_text
from glmkit.inference.effects.linear import LinearGrid, ratio_scale
from glmkit.inference.effects.population import Population
from glmkit.inference.effects.table import (
    EstimateTable,
    Keys,
    Numbers,
    Wording,
    statistic_letter,
    wald_numbers,
)
from glmkit.inference.tables.printout import printout_of
from glmkit.plots.effects import Axis, check_log, draw_panels
from glmkit.report.estimates import capitalised

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ROWS = 12


class DoseResponse(EstimateTable):
    """An estimate table of a variable's values against a reference, which is drawn as a curve.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.lm("mpg ~ ns(wt, 2)", gk.datasets.load("mtcars"))
    >>> fit.dose_response("wt", 3).to_frame()["wt"].tolist()
    [2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0]
    """

    def __init__(self, keys: Keys, numbers: Numbers, wording: Wording, curves: Curves) -> None:
        super().__init__(keys, numbers, wording)
        self._curves = curves

    def plot(self, ax: "Axes | None" = None, *, data: bool = True, log: str | None = None) -> "Axes | Figure":
        """Draw a smooth curve with its band, over the range where the data lie.

        Parameters
        ----------
        ax : Axes, optional
        data : bool
            Whether to mark the variable's observed values with a rug.
        log : {"x", "y", "xy", ""}, optional
            The axes to make logarithmic. Left out, that of a ratio.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ ns(lwt, 2)", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.dose_response("lwt", 120).plot().get_ylabel()
        'Odds ratio against lwt = 120'
        """
        check_choice("data", data, (False, True))
        warn_if_unused("across levels, which have no rug", data=not data and self._curves.reference is None)
        log = "y" * self._wording.ratios if log is None else check_log(log)
        panels, columns = self._curves.panels(data, log)
        return draw_panels(panels, ax, log, columns)


def _round_values(population: Population, name: str, reference: Choices) -> Choices:
    """The column's levels, its own values if they are few, or else round numbers over its range."""
    if levels := population.levels(name):
        return levels
    if len(values := np.unique(population.numbers(name)[0])) > _MOST_ROWS:
        low, high = data_range(population, name)
        power = math.floor(math.log10((high - low) / _MOST_ROWS))
        step = next(
            own * 10.0**power for own in (1, 2, 5, 10) if (high - low) / (own * 10.0**power) <= _MOST_ROWS
        )
        values = (np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step).round(max(-power, 0))
    return population.at_numbers(name, np.union1d(values, cells(reference.values)))


def _mixes(record: Record) -> Array:
    """The weights on the linear predictors for each curve. Classes are set against the first."""
    count = record.likelihood.predictors
    return record.model.link_scale(count)[1] if record.layout.sections else np.eye(count)


@dataclass(frozen=True)
class _Contrast:
    """Each value of a column against the reference. `unit` is the log of the base, if they are ratios."""

    population: Population
    name: str
    reference: Choices
    unit: float | None
    level: float

    def at(self, chosen: Mapping[str, Choices]) -> tuple[Estimates, list[str]]:
        """For each linear predictor, combination of the other columns, and value."""
        own, outer = chosen[self.name], {name: own for name, own in chosen.items() if name != self.name}
        values = own
        if self.reference.shown[0] not in own.shown:
            joined = with_cells(own.values, np.r_[cells(own.values), cells(self.reference.values)])
            values = Choices(joined, own.shown + self.reference.shown)
        grid, base = (
            LinearGrid(self.population, outer, self.name, values, {}),
            values.shown.index(self.reference.shown[0]),
        )
        mixes, first = _mixes(self.population.record), np.arange(len(own))
        found = Estimates.joined(
            points.differences(first, 0 * first + base) for mix in mixes for points in grid.points(mix)
        )
        notes = grid.grid.notes(self.population.interacting(self.name))
        return found if self.unit is None else found.exponentiated(self.unit), notes

    def drawn(self, chosen: Mapping[str, Choices]) -> Array:
        numbers = wald_numbers(self.at(chosen)[0], self.level, self.unit is not None)
        values, *others = map(len, chosen.values())
        bounds = [numbers[name] for name in ("estimate", "conf_low", "conf_high")]
        return np.moveaxis(np.reshape(bounds, (3, -1, *others, values)), -1, 2)


@quietly
def dose_response(record: Record, variable: Any, reference: Any, at: Any, level: float) -> DoseResponse:
    """A row for each value, within each class of a multinomial model and each setting of other columns."""
    check_number("level", level, 0, 1)
    population = Population(record, "dose_response()")
    name, given = population.one("variable", variable), population.settings(at)
    if len(base := population.chosen(name, reference, "reference")) > 1:
        raise GlmkitError(f"reference={reference!r} must be one value of {name}.")
    ratios, (scale, unit) = record.model.link_name in ("log", "logit"), ratio_scale(record)
    contrast = _Contrast(population, name, base, unit if ratios else None, level)
    values = given.get(name) or _round_values(population, name, base)
    others = {other: own for other, own in given.items() if other != name}
    found, notes = contrast.at(chosen := {name: values} | others)
    outputs, count = len(_mixes(record)), math.prod(map(len, chosen.values()))
    keys = delta.class_labels(record, outputs, count) + key_columns(
        others | {name: values}, np.tile(np.arange(count), outputs)
    )

    link = record.model.link_name
    scale = scale if ratios else "difference"
    where = "" if ratios or link == "identity" else f" on the {link} scale"
    outcome = f"{capitalised(scale)}{where} against {name} = {value_text(base.shown[0])}"
    if moving := [other for other in population.interacting(name) if other not in given]:
        notes.append(
            f"{name} is part of an interaction, so this curve varies with {listing(moving)}. Set it with at=."
        )
    notes += printout_of(record).response_notes()
    notes += ["The intervals are pointwise.", *delta.inference_notes(record, found.estimability)]
    classes = Axis(record.response.name, record.response.labels[1:], False) if outputs > 1 else None
    centre = None if population.levels(name) else float(cells(base.values)[0])
    curves = Curves(population, chosen, given, contrast.drawn, outcome, classes, None, float(ratios), centre)
    wording = Wording(scale, outcome, notes, level, ratios, statistic_letter(found))
    return DoseResponse(keys, wald_numbers(found, level, ratios), wording, curves)
