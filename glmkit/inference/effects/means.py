"""Marginal means: predictions at chosen values of one or two columns, averaged over everything else."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quantiles, quietly
from glmkit.covariance.covariance import critical_value
from glmkit.errors import GlmkitError, LimitError, check_choice
from glmkit.families import Family
from glmkit.fitting.record import Record
from glmkit.formula.values import label
from glmkit.inference.effects import delta
from glmkit.inference.effects.averages import Averager, Change
from glmkit.inference.effects.delta import LEVEL, Averages, Estimability, Prediction
from glmkit.inference.effects.grid import BalancedGrid, setting
from glmkit.inference.effects.marginal import outcome_name
from glmkit.inference.effects.population import Choices, Population
from glmkit.plots.effects import Axis, Dependence, plot_dependence
from glmkit.report.progress import progress
from glmkit.report.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GRID_POINTS = 25
MOST_LINES = 5
MOST_SETTINGS = 100_000


class MarginalMeans(Table):
    """A table of marginal means that can also be drawn."""

    def __init__(
        self, frame: pd.DataFrame, title: Sequence[str], notes: Sequence[str], dependence: Dependence
    ) -> None:
        super().__init__(frame, title=title, notes=notes, digits=4, index=False)
        self._dependence = dependence

    def plot(self, ax: "Axes | None" = None) -> "Axes | Figure":
        """Draw the means: a line with a band along a number, or points with error bars across levels.

        A second variable gives a line for each of its values, and so do the classes of a multinomial or
        ordinal model. With both, each class has a panel.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw a single panel.

        Returns
        -------
        Axes or Figure
            The Figure if there are several panels.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("mpg ~ wt * factor(am)", gk.datasets.load("mtcars"))
        >>> fit.marginal_means(["wt", "am"]).plot().get_xlabel()
        'wt'
        """
        return plot_dependence(self._dependence, ax)


def _grid(population: Population, name: str, as_lines: bool) -> Choices:
    """A column's own values if they are few; else its quartiles for lines, or even steps over its range."""
    values, counts = population.numbers(name)
    most = MOST_LINES if as_lines else GRID_POINTS
    if len(np.unique(values[:1000])) <= most and len(distinct := np.unique(values)) <= most:
        return population.at_numbers(name, distinct)
    if as_lines:
        return population.at_numbers(name, np.unique(quantiles(values, [0.25, 0.5, 0.75], counts)))
    return population.at_numbers(name, np.linspace(values.min(), values.max(), GRID_POINTS))


def _observed(averager: Averager, chosen: dict[str, Choices], count: int) -> Averages:
    with progress("Marginal means"):
        (means,) = averager.run([Change.to(averager.population, chosen)])
    value, gradient, estimability = (
        numbers.reshape(count, -1, *numbers.shape[1:])
        for numbers in (means.value, means.gradient, means.estimability)
    )
    return Averages(value.mean(1), gradient.mean(1), estimability.max(1))


def _balanced(record: Record, grid: BalancedGrid) -> Averages:
    beta = record.likelihood.split(record.solution.params)[0]
    prediction = Prediction(record, beta @ grid.design.T + grid.offset)

    def gradient(jacobian: Array) -> Array:
        by_column = np.einsum("kpg,gc->gkpc", jacobian[:, : len(beta)], grid.design)
        by_threshold = jacobian[:, len(beta) :].transpose(2, 0, 1)
        return np.concatenate([by_column.reshape(*by_column.shape[:2], -1), by_threshold], axis=-1)

    # Far out the means no longer move, so divergence is judged on the linear predictors.
    linear = record.likelihood.linear_indices()
    shift, allowed = delta.diverging_share(record, gradient(linear[..., None].repeat(len(grid.design), -1)))
    estimability = Estimability.DIVERGES * (np.linalg.norm(shift, axis=-1) > allowed).any(1, keepdims=True)
    return Averages(
        prediction.mean.T, gradient(prediction.jacobian), estimability.repeat(len(prediction.mean), 1)
    )


def _interval(family: Family, estimate: Array, error: Array, df: Array) -> Array:
    """Taken on the scale of the family's link, so that it stays inside the mean's range."""
    link, (low, high) = family.link, sorted(family.edges)
    centre = link(estimate)
    spread = critical_value(LEVEL, df) * error / np.abs(link.derivative(centre))
    ends = np.sort(link.inverse(np.clip([centre - spread, centre + spread], low + 0.0, high)), axis=0)
    return np.where(error == 0, estimate, ends)


@quietly
def marginal_means(record: Record, by: Any, at: Any, averaged_over: str) -> MarginalMeans:
    """A row for each combination of the values of `by`, and class."""
    check_choice("population", averaged_over, ("observed", "balanced"))
    population = Population(record, "marginal_means()")
    names = population.named("by", by)
    if len(names) > 2:
        raise GlmkitError(f"by names {len(names)} columns, but takes one or two. Fix the others with at=.")
    if at is not None and not isinstance(at, Mapping):
        raise GlmkitError(
            f"at must be a dict from a column's name to its values, such as {{{names[0]!r}: [...]}}."
        )
    given = dict(zip(population.named("at", at), at.values(), strict=True)) if at else {}
    fixed = {name: population.chosen(name, values) for name, values in given.items()}

    chosen: dict[str, Choices] = {}
    axes: list[Axis] = []
    for name in names:
        levels, as_lines = population.levels(name), any(axis.continuous for axis in axes)
        chosen[name] = own = fixed.pop(name, None) or levels or _grid(population, name, as_lines)
        continuous = levels is None and len(own) > 1
        axes.append(Axis(name, own.shown if levels is None else [label(v) for v in own.shown], continuous))
    shape = [len(own) for own in chosen.values()]
    if (settings := math.prod(map(len, (chosen | fixed).values()))) > MOST_SETTINGS:
        raise LimitError(
            f"by and at give {settings:,} combinations, and the limit is {MOST_SETTINGS:,}. Give fewer values in at."
        )

    if averaged_over == "observed":
        averager = Averager(population)
        means, groups = _observed(averager, chosen | fixed, math.prod(shape)), averager.groups
        notes = [f"Averaged over {population.description()}."]
        if fixed:
            notes.append(f"Held fixed: {', '.join(setting(*item) for item in fixed.items())}.")
    else:
        groups = population.averaging(balanced=True)
        grid = BalancedGrid(population, names, chosen | fixed)
        means, notes = _balanced(record, grid), grid.notes()
        if record.family.link.name != "identity":
            notes.append("Averaged on the link scale, and then transformed back.")
    notes += record.groups.notes(averaged_over == "balanced") if record.groups else []
    estimate, error, df, estimability = (numbers.T for numbers in means.errors(record, groups))
    low, high = _interval(record.model.interval_family, estimate, error, df)

    # The first column varies slowest in avg_predictions, and fastest in emmeans.
    order = np.arange(math.prod(shape)).reshape(shape).ravel("C" if averaged_over == "observed" else "F")
    positions = np.unravel_index(np.tile(order, len(estimate)), shape)
    numbers = {"estimate": estimate, "std_error": error, "conf_low": low, "conf_high": high}
    shown = ([own.shown[i] for i in rows] for own, rows in zip(chosen.values(), positions, strict=True))
    columns = [*delta.class_labels(record, len(order)).items(), *zip(chosen, shown, strict=True)]
    columns += [(heading, values[:, order].ravel()) for heading, values in numbers.items()]
    response, outcome = record.response, outcome_name(population)
    classes = Axis(response.name, list(response.labels), False) if record.response.by_class else None
    drawn = np.array([estimate, low, high]).reshape(3, -1, *shape)
    shown_as = outcome.partition(" of each class")[0] if classes else outcome
    return MarginalMeans(
        delta.estimate_frame(columns),
        [f"Marginal means: the {outcome}, with 95% intervals", ""],
        ["", *notes, *delta.inference_notes(record, estimability)],
        Dependence(drawn, axes, classes, shown_as[0].upper() + shown_as[1:]),
    )
