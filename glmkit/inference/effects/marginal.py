"""Average slopes, contrasts and ratios, on the scale of the response."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import critical_value, two_sided
from glmkit.errors import DataWarning, NotAvailableError, check_choice, listing, silenced
from glmkit.fitting.record import Record
from glmkit.formula.values import label
from glmkit.inference.effects import delta
from glmkit.inference.effects.averages import Averager, Change, Slope, Task
from glmkit.inference.effects.delta import LEVEL, Averages, Estimability
from glmkit.inference.effects.population import Population
from glmkit.inference.tables.printout import gives_risks
from glmkit.report.progress import progress
from glmkit.report.table import Table


def _plan(population: Population, name: str, ratio: bool) -> tuple[Task, list[str]]:
    """What to average for a column, and the labels of its contrasts."""
    if (levels := population.levels(name)) is None:
        return (Change(population, [name]), ["mean(+1)"]) if ratio else (Slope(population, name), ["dY/dX"])
    first, *others = map(label, levels.shown)
    labels = [f"mean({other}) / mean({first})" if ratio else f"{other} - {first}" for other in others]
    return Change.to(population, {name: levels}), labels


def _against_first(means: Averages, ratio: bool) -> Averages:
    value, gradient = means.value, means.gradient
    estimability = np.maximum(means.estimability[1:], means.estimability[0])
    if not ratio:
        return Averages(value[1:] - value[0], gradient[1:] - gradient[0], estimability)
    ratios = value[1:] / value[0]
    estimability[estimability == Estimability.LIMIT] = Estimability.DIVERGES
    return Averages(
        ratios, (gradient[1:] - ratios[..., None] * gradient[0]) / value[0, :, None], estimability
    )


def _tests(estimate: Array, error: Array, df: Array, ratio: bool) -> dict[str, Array]:
    """A positive ratio is judged on the log scale, where its estimate is nearer to normal."""
    logged = ratio & (estimate > 0)
    centre, spread = np.where(logged, np.log(estimate), estimate), np.where(logged, error / estimate, error)
    statistic = (centre - (ratio & ~logged)) / spread
    ends = centre + np.array([[-1], [1]]) * critical_value(LEVEL, df) * spread
    (low, high), p = np.where(logged, np.exp(ends), ends), two_sided(statistic, df)
    return {"statistic": statistic, "p_value": p, "conf_low": low, "conf_high": high}


@quietly
def marginal_effects(record: Record, variables: Any, scale: str) -> Table:
    """A row for each slope or contrast, and class."""
    check_choice("scale", scale, ("difference", "ratio"))
    population, ratio = Population(record, "marginal_effects()"), scale == "ratio"
    names = population.predictors() if variables is None else population.named("variables", variables)
    if not names:
        raise NotAvailableError(f"{record.formula.text} has no predictors, so it has no effects. Add one.")
    tasks, contrasts = zip(*(_plan(population, name, ratio) for name in names), strict=True)
    # A slope's tiny step past a spline's last knot is no extrapolation.
    with progress("Marginal effects"), nullcontext() if ratio else silenced(DataWarning):
        averages = (averager := Averager(population)).run(tasks)

    keys: list[pd.DataFrame] = []
    results = []
    for name, task, labels, average in zip(names, tasks, contrasts, averages, strict=True):
        effects = average if isinstance(task, Slope) else _against_first(average, ratio)
        results.append([numbers.T.ravel() for numbers in effects.errors(record, averager.groups)])
        outputs = effects.value.shape[1]
        classes, rows = delta.class_labels(record, len(labels)).items(), labels * outputs
        keys.append(delta.estimate_frame([("variable", [name] * len(rows)), *classes, ("contrast", rows)]))
    estimate, error, df, estimability = map(np.concatenate, zip(*results, strict=True))
    numbers = pd.DataFrame({"estimate": estimate, "std_error": error, **_tests(estimate, error, df, ratio)})

    notes = [
        f"Averaged over {population.description()}.",
        *(record.groups.notes(False) if record.groups else ()),
    ]
    if ratio:
        notes.append("Tests are of a ratio of 1. They and the intervals are taken on the log scale.")
    slopes = [(task, own) for task, own in zip(tasks, averages, strict=True) if isinstance(task, Slope)]
    notes += _step_notes(population, slopes)
    what = "ratios of" if ratio else "effects on"
    return Table(
        pd.concat([pd.concat(keys, ignore_index=True), numbers], axis=1),
        title=[f"Average {what} the {outcome_name(population)}, with 95% intervals", ""],
        notes=["", *notes, *delta.inference_notes(record, estimability)],
        digits=4,
        index=False,
    )


def _step_notes(population: Population, slopes: list[tuple[Slope, Averages]]) -> list[str]:
    """A slope says nothing of the jumps of `cut(x)`, `x > 0` or `round(x)`."""
    stepped = [
        task.name
        for task, average in slopes
        if len(task.parts) < len(population.using([task.name]))
        or not (average.gradient.any() or average.estimability.any())
    ]
    note = f"The slope of {listing(stepped)} leaves out the steps that its terms take: see marginal_means()."
    return [note] if stepped else []


def outcome_name(population: Population) -> str:
    """What the model's predictions are, in words."""
    response, y = population.record.response, population.rows.outcome.y
    what = "probability" if response.class_weights is None else "class-weighted score"
    if response.by_class:
        return f"{what} of each class of {response.name}"
    if response.labels and population.rows.outcome.trials is not None:
        return f"{what} of {response.labels[-1]}"
    if response.labels and ((y == 0) | (y == 1)).all():
        return f"{what} of {response.name} = {response.labels[-1]}"
    if gives_risks(population.record):
        return f"risk of {response.name}"
    return f"{'mean' if response.class_weights is None else what} of {response.name}"
