"""Average slopes, contrasts and ratios, on the scale of the response."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from glmkit.arrays import quietly
from glmkit.errors import (
    DataError,
    DataWarning,
    GlmkitError,
    LimitError,
    NotAvailableError,
    check_choice,
    check_number,
    listing,
    silenced,
)
from glmkit.fitting.record import Record
from glmkit.formula.limits import check_limit
from glmkit.formula.sections import ARGUMENTS
from glmkit.formula.values import as_factor, is_missing, label
from glmkit.inference.effects import delta
from glmkit.inference.effects.averages import Averager, Change, Slope, Task
from glmkit.inference.effects.columns import Choices, Sample, is_binary
from glmkit.inference.effects.delta import Estimability, Functions
from glmkit.inference.effects.population import Population
from glmkit.inference.effects.subgroups import (
    Cell,
    EffectTable,
    Family,
    Subgroups,
    interacts,
    joint_codes,
    ways_of,
)
from glmkit.inference.effects.table import Wording, statistic_letter, wald_numbers
from glmkit.inference.tables.printout import gives_risks, log_response
from glmkit.report.progress import progress

MOST_SUBGROUPS, _MOST_NUMBERS = 10_000, 100
# For each scale, what an estimate is called, and how the title begins.
_SCALES = {
    "difference": ("effect", "Average effects on"),
    "ratio": ("ratio", "Average ratios of"),
    "odds_ratio": ("odds ratio", "Odds ratios of the average"),
    "elasticity": ("elasticity", "Average elasticities of"),
}


@dataclass(frozen=True)
class _Plan:
    """What to average for a column, and the labels of its contrasts."""

    name: str
    task: Task
    contrasts: list[str]


def _between(population: Population, name: str, values: Choices, scale: str) -> _Plan:
    first, *others = map(label, values.shown)
    form = {"difference": "{} - {}", "ratio": "mean({}) / mean({})", "odds_ratio": "odds({}) / odds({})"}[
        scale
    ]
    return _Plan(name, Change.to(population, {name: values}), [form.format(other, first) for other in others])


def _plan(population: Population, name: str, given: Any, scale: str, at: Mapping[str, Choices]) -> _Plan:
    """`given` is a step, the two values to compare, or None."""
    levels, column = population.levels(name), population.columns.values[name]
    is_step = isinstance(given, Real) and not isinstance(given, bool)
    if scale == "elasticity":
        if levels or given is not None:
            cause = "has levels" if levels else f"is given {given!r}"
            raise GlmkitError(f"An elasticity is a slope, and {name} {cause}. Use scale='ratio' for it.")
        return _Plan(name, Slope(population, name, elasticity=True), ["eY/eX"])
    if name in at and not is_step and (levels or given is not None):
        raise GlmkitError(
            f"at sets {name}, whose values are to be compared. Give two as variables={{{name!r}: [a, b]}}."
        )
    if given is not None and not is_step:
        if len(values := population.chosen(name, given, "variables")) != 2:
            raise GlmkitError(
                f"variables gives {name} {given!r}. Give a step, or two different values: [from, to]."
            )
        return _between(population, name, values, scale)
    if given is None and levels:
        return _between(population, name, levels, scale)
    if given is None and scale == "difference":
        return _Plan(name, Slope(population, name), ["dY/dX"])
    if levels and (not isinstance(column, np.ndarray) or population.is_declared(name) or is_binary(column)):
        raise DataError(
            f"{name} has levels, so it takes no step of {given!r}. Give two: {{{name!r}: {levels.shown[:2]}}}."
        )
    if not (math.isfinite(step := 1.0 if given is None else float(given)) and step):
        raise GlmkitError(f"variables gives {name} a step of {given!r}. Give a finite number other than 0.")
    form = {"difference": "{}", "ratio": "mean({})", "odds_ratio": "odds({})"}[scale]
    return _Plan(name, Change(population, [name], step=step), [form.format("+" * (step > 0) + label(step))])


def _plans(population: Population, variables: Any, scale: str, at: Mapping[str, Choices]) -> list[_Plan]:
    if variables is None:
        # Left to itself, the table has the columns for which such an effect means something.
        names = [
            n
            for n in population.predictors()
            if not (population.levels(n) and (scale == "elasticity" or n in at))
        ]
    else:
        population.check_movable(
            names := population.named(
                "variables", list(variables) if isinstance(variables, Mapping) else variables
            )
        )
    if not names:
        raise NotAvailableError(
            f"{population.record.formula.text} has no predictors with such an effect. Add one."
        )
    given = variables.values() if isinstance(variables, Mapping) else [None] * len(names)
    return [_plan(population, name, own, scale, at) for name, own in zip(names, given, strict=True)]


def _contrasts(plan: _Plan, means: Functions, scale: str) -> Functions:
    """Each setting against the first. An odds ratio is left as its log."""
    if isinstance(plan.task, Slope):
        return means
    if scale == "difference":
        return means[1:] - means[:1]
    value = means.value
    means = means.at_least(Estimability.DIVERGES * (means.estimability == Estimability.LIMIT))
    if scale == "odds_ratio":
        means = means.mapped(np.log(value / (1 - value)), 1 / (value * (1 - value)))
        return means[1:] - means[:1]
    ratios = value[1:] / value[0]
    return means[1:].mapped(ratios, 1 / value[0]) + means[:1].mapped(0 * ratios, -ratios / value[0])


def _cells(population: Population, way: list[str]) -> Iterator[tuple[Cell, Sample]]:
    """The subgroups that the rows fall into."""
    if not way:
        yield Cell((), ()), population.whole
        return
    coded = []
    for name in way:
        column = population.column("by", name)
        found = population.categories(name) if name in population.names else None
        if (
            found is None
            and isinstance(column, np.ndarray)
            and len(np.unique(column)) > _MOST_NUMBERS
            and name not in population.grouping
        ):
            raise DataError(
                f"by names {name}, a number with many values. Group it with pd.cut, or set its values with at=."
            )
        coded.append(found or population.distinct(name, column, as_factor(column).codes))
    combinations, rows = joint_codes([codes for _, codes in coded])
    if not 0 < len(rows) <= MOST_SUBGROUPS:
        raise LimitError(f"by gives {len(rows):,} subgroups, and must give from 1 to {MOST_SUBGROUPS:,}.")
    counts = population.rows.outcome.frequencies if population.record.recipe.survey else population.counts
    for combination, own in zip(combinations, rows, strict=True):
        values = tuple(choices.shown[code] for (choices, _), code in zip(coded, combination, strict=True))
        size = len(own) if counts is None else round(counts[own].sum())
        yield Cell(tuple(way), values, size), population.whole.take(own)


@dataclass(frozen=True)
class _Effects:
    averager: Averager
    plans: list[_Plan]
    scale: str

    def at(self, sample: Sample, setting: Mapping[str, Choices]) -> list[Functions]:
        """Each plan's contrasts over some rows, with some columns set."""
        averager, population, status = self.averager, self.averager.population, np.zeros((1, 1), dtype=int)
        if setting and averager.separated:
            status = averager.run([Change.to(population, setting)], sample)[0].estimability
        if setting:
            sample, undefined = population.set_to(sample, setting)
            status = np.maximum(status, Estimability.UNDEFINED * undefined)
        averages = averager.run([plan.task for plan in self.plans], sample)
        return [
            _contrasts(plan, own.at_least(status), self.scale)
            for plan, own in zip(self.plans, averages, strict=True)
        ]

    def add(self, subgroups: Subgroups, way: list[str], settings: list[dict[str, Choices]]) -> None:
        """The effects in each subgroup of a way, and the tests of whether they differ."""
        record, groups, population = self.averager.record, self.averager.groups, self.averager.population
        by_subject: dict[tuple[str, str], list[Functions]] = {}
        for (cell, sample), setting in itertools.product(_cells(population, way), settings):
            shown = tuple((name, own.shown[0]) for name, own in setting.items())
            for plan, effects in zip(self.plans, self.at(sample, setting), strict=True):
                outputs = effects.value.shape[1]
                for output in range(outputs):
                    named = tuple((name, own[output]) for name, own in delta.class_labels(record, outputs, 1))
                    found = effects[:, output].estimates(record, groups)
                    found = found.exponentiated() if self.scale == "odds_ratio" else found
                    subgroups.families.append(
                        family := Family(cell, shown + named, plan.name, plan.contrasts, found)
                    )
                    own = effects[:, output].at_least(found.estimability)
                    by_subject.setdefault((plan.name, family.subject), []).append(own)
        for (name, subject), each in by_subject.items():
            if len(each) > 1 and not interacts(population, name, way, as_levels=True):
                subgroups.untested[":".join([name, *way])] = None
            elif len(each) > 1:
                effects = Functions.stacked(each)
                if self.scale == "ratio":
                    effects = effects.mapped(np.log(np.abs(effects.value)), 1 / effects.value)
                subgroups.tests[", ".join(way), subject] = delta.equality_test(record, effects, groups)


@quietly
def marginal_effects(
    record: Record, variables: Any, scale: str, by: Any, at: Any, level: float
) -> EffectTable:
    """A row for each subgroup, setting, slope or contrast, and class."""
    check_choice("scale", scale, _SCALES)
    check_number("level", level, 0, 1)
    population, subgroups = Population(record, "marginal_effects()"), Subgroups()
    if scale == "odds_ratio" and not (record.response.labels or gives_risks(record)):
        raise GlmkitError(
            f"An odds ratio needs probabilities, and the family is {record.family.name}. Use scale='ratio'."
        )
    population.check_movable(fixed := population.settings(at))
    check_limit(
        math.prod(map(len, fixed.values())), MOST_SUBGROUPS, "at gives", "combinations", "Give fewer values."
    )
    each = ([own.take([i]) for i in range(len(own))] for own in fixed.values())
    settings = [dict(zip(fixed, own, strict=True)) for own in itertools.product(*each)]
    effects = _Effects(Averager(population), _plans(population, variables, scale, fixed), scale)
    # A column that is set to each of its values divides the table already.
    ways = [[name for name in way if name not in fixed] for way in ways_of(population, by)]
    # A slope's tiny step past a spline's last knot is no extrapolation.
    stepped = any(isinstance(plan.task, Change) and plan.task.grid is None for plan in effects.plans)
    with progress("Marginal effects"), nullcontext() if stepped else silenced(DataWarning):
        for way in [way for way in ways if way] or [[]]:
            effects.add(subgroups, way, settings)

    found, ratios, (name, title) = subgroups.estimates(), "ratio" in scale, _SCALES[scale]
    notes = [f"Averaged over {population.description()}" + ", within each subgroup" * any(ways) + "."]
    notes += [f"Every row is given the {' and '.join(fixed)} shown."] * bool(fixed)
    notes += [f"Rows with no {own} are in no subgroup." for own in _with_gaps(population, ways)]
    notes += record.groups.notes(False) if record.groups else []
    notes += ["Tests are of a ratio of 1. They and the intervals are taken on the log scale."] * ratios
    notes += [*_step_notes(population, effects.plans, subgroups), *subgroups.notes()]
    notes += delta.inference_notes(record, found.estimability)
    outcome = outcome_name(population)
    if scale == "elasticity" and (logged := log_response(record)):
        outcome = f"geometric mean of {logged.inner}"
    title = f"{title} {'the ' * (scale != 'odds_ratio')}{outcome}"
    name = "risk ratio" if scale == "ratio" and outcome.startswith(("probability", "risk")) else name
    wording = Wording(name, title, notes, level, ratios, statistic_letter(found))
    keys = subgroups.keys(True, record.response.name if record.response.by_class else None)
    return EffectTable(keys, wald_numbers(found, level, ratios), wording, subgroups)


def _with_gaps(population: Population, ways: list[list[str]]) -> list[str]:
    names = dict.fromkeys(name for way in ways for name in way)
    return [name for name in names if is_missing(population.column("by", name)).any()]


def _step_notes(population: Population, plans: list[_Plan], subgroups: Subgroups) -> list[str]:
    """A slope says nothing of the jumps of `cut(x)`, `x > 0` or `round(x)`."""
    moving = {own.variable for own in subgroups.families if own.found.error.any()}
    spread = ARGUMENTS["precision"].prefix  # a term of the precision may well leave the mean as it is
    stepped = [
        plan.name
        for plan in plans
        if isinstance(plan.task, Slope)
        and (plan.task.offsets or not all(name.startswith(spread) for name in population.using([plan.name])))
        and (len(plan.task.parts) < len(population.using([plan.name])) or plan.name not in moving)
    ]
    note = f"The slope of {listing(stepped)} leaves out the steps that its terms take: see marginal_means()."
    return [note] if stepped else []


def outcome_name(population: Population) -> str:
    """What the model's predictions are, in words."""
    response = population.record.response
    what = "probability" if response.class_weights is None else "class-weighted score"
    if response.by_class:
        return f"{what} of each class of {response.name}"
    if event := response.event(population.rows.outcome):
        return f"{what} of {event}"
    if gives_risks(population.record):
        return f"risk of {response.name}"
    return f"{'mean' if response.class_weights is None else what} of {response.name}"
