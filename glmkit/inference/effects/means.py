"""Marginal means: predictions at chosen values of some columns, averaged over everything else."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, GlmkitError, NotAvailableError, check_choice, check_number
from glmkit.fitting.record import Record
from glmkit.formula.transforms import mean_of
from glmkit.inference.effects import delta
from glmkit.inference.effects.averages import Averager, Change
from glmkit.inference.effects.columns import Choices
from glmkit.inference.effects.curves import Curves
from glmkit.inference.effects.delta import Estimability, Functions
from glmkit.inference.effects.grid import BalancedGrid, check_settings, key_columns, setting, spaced_values
from glmkit.inference.effects.linear import grid_gradient, on_grid
from glmkit.inference.effects.marginal import outcome_name
from glmkit.inference.effects.population import Population
from glmkit.inference.effects.table import EstimateTable, Keys, Numbers, Wording, mean_numbers
from glmkit.inference.tables.printout import Logged, log_response
from glmkit.plots.effects import Axis, check_log, draw_panels
from glmkit.report.estimates import capitalised
from glmkit.report.progress import progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GRID_POINTS = 25


class MarginalMeans(EstimateTable):
    """A table of marginal means that can also be drawn.

    Examples
    --------
    >>> import glmkit as gk
    >>> list(gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).marginal_means("wt").to_frame())
    ['wt', 'estimate', 'std_error', 'conf_low', 'conf_high']
    """

    def __init__(self, keys: Keys, numbers: Numbers, wording: Wording, curves: Curves) -> None:
        super().__init__(keys, numbers, wording)
        self._curves = curves

    def plot(
        self, ax: "Axes | None" = None, *, data: bool = False, log: str | None = None
    ) -> "Axes | Figure":
        """Draw the means: a smooth curve with a band along a number, or points with error bars across levels.

        A second variable gives a line for each of its values. Further ones give panels. The classes of a
        multinomial or ordinal model count as the last variable.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw a single panel.
        data : bool
            Add the observed responses. Events and classes are shown as shares of groups of rows.
        log : {"x", "y", "xy"}, optional
            The axes to make logarithmic.

        Returns
        -------
        Axes or Figure
            The Figure if there are several panels.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("mpg ~ wt * factor(am)", gk.datasets.load("mtcars"))
        >>> fit.marginal_means(["wt", "am"]).plot(data=True).get_xlabel()
        'wt'
        """
        check_choice("data", data, (False, True))
        panels, columns = self._curves.panels(data, log := check_log(log))
        return draw_panels(panels, ax, log, columns)


def _observed(averager: Averager, chosen: Mapping[str, Choices], count: int) -> Functions:
    with progress("Marginal means"):
        (means,) = averager.run([Change.to(averager.population, chosen)])
    value, gradient, estimability = (own.reshape(count, -1, *own.shape[1:]) for own in vars(means).values())
    return Functions(value.mean(1), gradient.mean(1), estimability.max(1))


def _balanced(record: Record, grid: BalancedGrid) -> Functions:
    prediction, gradient = on_grid(record, grid), partial(grid_gradient, record, grid)

    # Far out the means no longer move, so divergence is judged on the linear predictors.
    linear = record.model.linear_indices(record)
    shift, allowed = delta.diverging_share(record, gradient(linear[..., None].repeat(len(grid.design), -1)))
    estimability = Estimability.DIVERGES * (np.linalg.norm(shift, axis=-1) > allowed).any(1, keepdims=True)
    return Functions(
        prediction.mean.T, gradient(prediction.jacobian), estimability.repeat(len(prediction.mean), 1)
    )


@dataclass(frozen=True)
class _Found:
    """The numbers as (outputs, combinations), which combinations exist, and what has to be said."""

    numbers: Numbers
    exists: Array
    notes: list[str]


class _Means:
    """How the means are to be taken, at whatever values of the columns in `by`."""

    def __init__(
        self, population: Population, averaged_over: str, per: Any, exponentiate: bool, level: float
    ) -> None:
        check_choice("population", averaged_over, ("observed", "balanced"))
        check_choice("exponentiate", exponentiate, (False, True))
        check_number("level", level, 0, 1)
        self.population, self.record, self.balanced = (
            population,
            population.record,
            averaged_over == "balanced",
        )
        self.per, self.level, self.fixed = per, level, dict[str, Choices]()
        if exponentiate and self.record.model.link_name != "identity":
            raise GlmkitError(
                "exponentiate=True undoes a logged response on the identity link. These means are on the scale of "
                f"{self.record.response.name} already: leave it out."
            )
        self.log = (log_response(self.record) or Logged()) if exponentiate else None
        self.exposures = None if per is None else self._exposures(per)
        self.exposure = 1.0 if self.exposures is None else mean_of(self.exposures, population.counts)

    def _exposures(self, per: Any) -> Array:
        if not isinstance(per, str):
            raise GlmkitError(f"per={per!r} must name a column, such as the years of exposure.")
        if self.record.response.labels:
            raise GlmkitError(
                "per= makes a rate of a count or an amount. These means are probabilities: leave it out."
            )
        values = self.population.column("per", per)
        if not (isinstance(values, np.ndarray) and (values >= 0).all() and 0 < values.max() < np.inf):
            raise DataError(f"per names {per}, which must hold a number of at least 0 in every row used.")
        if self.balanced and not self.population.offsets_using([per]):
            raise GlmkitError(
                f"A balanced rate needs {per} in the model's offset. Write offset(log({per})), "
                "or use population='observed'."
            )
        return values

    def fix(self, names: list[str], given: Mapping[str, Choices]) -> None:
        self.population.check_movable([*names, *given])
        if self.per in [*names, *given]:
            raise GlmkitError(
                f"per divides by the mean of {self.per}, so by and at cannot set it. Use one of them."
            )
        self.fixed = {name: own for name, own in given.items() if name not in names}
        if self.per and self.balanced:
            self.fixed[self.per] = self.population.at_numbers(self.per, np.array([self.exposure]))

    def _undone(self, values: Array) -> Array:
        return values if self.log is None else np.exp(self.log.unit * values) - self.log.shift

    @quietly
    def at(self, chosen: Mapping[str, Choices]) -> _Found:
        population, record, count = self.population, self.record, math.prod(map(len, chosen.values()))
        check_settings(settings := {**chosen, **self.fixed})
        if self.balanced:
            groups, grid = (
                population.averaging(balanced=True),
                BalancedGrid(population, list(chosen), settings),
            )
            means, exists, notes = _balanced(record, grid), grid.exists, grid.notes()
            notes += ["Averaged on the link scale, and then transformed back."] * (
                record.family.link.name != "identity"
            )
        else:
            averager, exists = Averager(population), np.ones(count, dtype=bool)
            means, groups = _observed(averager, settings, count), averager.groups
            notes = [f"Averaged over {population.description()}."]
            notes += [f"Held fixed: {', '.join(setting(*item) for item in self.fixed.items())}."] * bool(
                self.fixed
            )
        found = means.estimates(record, groups).each(np.transpose)
        numbers = mean_numbers(found, self.level, record.model.interval_family)
        numbers = {name: self._undone(own) for name, own in numbers.items()}
        numbers["std_error"] = found.error if self.log is None else found.exponentiated(self.log.unit).error
        notes += ["Averaged on the log scale, and then transformed back."] * bool(self.log)
        notes += [f"Divided by the mean of {self.per}, {self.exposure:.6g}."] * bool(self.per)
        notes += record.groups.notes(self.balanced) if record.groups else []
        notes += delta.inference_notes(record, found.estimability[:, exists])
        return _Found({name: own / self.exposure for name, own in numbers.items()}, exists, notes)

    def drawn(self, chosen: Mapping[str, Choices]) -> Array:
        numbers = self.at(chosen).numbers
        return np.reshape(
            [numbers[name] for name in ("estimate", "conf_low", "conf_high")],
            (3, -1, *map(len, chosen.values())),
        )

    def responses(self) -> Array:
        y, response = self.population.rows.outcome.y, self.record.response
        if response.by_class:
            return np.asarray(y == np.arange(len(response.labels))[:, None], dtype=float)
        return np.asarray(self._undone(y) / (1 if self.exposures is None else self.exposures))[None]

    @property
    def outcome(self) -> str:
        name = outcome_name(self.population)
        if self.log:
            less = f", less {self.log.shift:g}" * bool(self.log.shift)
            name = f"geometric mean of {self.log.inner}{less}" if self.log.inner else f"exp({name})"
        return name.replace("mean of ", "rate of ", 1) + f" per unit of {self.per}" if self.per else name

    def curves(self, names: list[str], given: Mapping[str, Choices]) -> Curves:
        """The first number takes even steps, and any other its quartiles."""
        chosen, population, response = dict[str, Choices](), self.population, self.record.response
        for name in names:
            first = not any(
                population.levels(other) is None and len(own) > 1 for other, own in chosen.items()
            )
            chosen[name] = given.get(name) or spaced_values(population, name, GRID_POINTS if first else None)
        classes = Axis(response.name, list(response.labels), False) if response.by_class else None
        outcome = capitalised(self.outcome.partition(" of each class")[0])
        return Curves(population, chosen, given, self.drawn, outcome, classes, self.responses)


@quietly
def marginal_means(
    record: Record, by: Any, at: Any, averaged_over: str, per: Any, exponentiate: bool, level: float
) -> MarginalMeans:
    """A row for each combination of the values of `by`, and class."""
    population = Population(record, "marginal_means()")
    means = _Means(population, averaged_over, per, exponentiate, level)
    means.fix(names := population.named("by", by), given := population.settings(at))
    curves = means.curves(names, given)
    found, shape = means.at(curves.chosen), [len(own) for own in curves.chosen.values()]
    # The first column varies slowest in avg_predictions, and fastest in emmeans.
    order = np.arange(math.prod(shape)).reshape(shape).ravel("F" if means.balanced else "C")
    order, outputs = order[found.exists[order]], len(found.numbers["estimate"])
    keys = [
        *delta.class_labels(record, outputs, len(order)),
        *key_columns(curves.chosen, np.tile(order, outputs)),
    ]
    numbers = {name: own[:, order].ravel() for name, own in found.numbers.items()}
    wording = Wording(
        "rate" if per else "estimate", f"Marginal means: the {means.outcome}", found.notes, level
    )
    return MarginalMeans(keys, numbers, wording, curves)


@quietly
def plot_effects(
    record: Record,
    variables: Any,
    averaged_over: str,
    per: Any,
    exponentiate: bool,
    level: float,
    data: bool,
    log: str | None,
) -> "Figure":
    """A panel of marginal means for each column."""
    check_choice("data", data, (False, True))
    population, log = Population(record, "plot_effects()"), check_log(log)
    means = _Means(population, averaged_over, per, exponentiate, level)
    names = (
        [n for n in population.predictors() if n != per]
        if variables is None
        else population.named("variables", variables)
    )
    if not names:
        raise NotAvailableError(f"{record.formula.text} has no predictors, so it has no effects. Add one.")
    means.fix(names, {})
    with progress("Effects"):
        drawn: Any = draw_panels(
            [means.curves([name], {}).panels(data, log)[0][0] for name in names], None, log
        )
    figure: Figure = drawn.figure
    return figure
