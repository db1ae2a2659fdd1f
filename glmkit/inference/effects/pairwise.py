"""Differences between a factor's levels, on the link scale and a balanced grid."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import critical_value, two_sided
from glmkit.errors import DataError, GlmkitError, check_choice, check_number, listing
from glmkit.fitting.record import Record
from glmkit.formula.limits import check_limit
from glmkit.formula.values import label, to_float
from glmkit.inference.effects import delta, simultaneous
from glmkit.inference.effects.columns import Choices
from glmkit.inference.effects.delta import Estimates, Functions
from glmkit.inference.effects.grid import key_columns, spaced_values
from glmkit.inference.effects.linear import LinearGrid, LinearPoints, ratio_scale
from glmkit.inference.effects.population import Population
from glmkit.inference.effects.subgroups import Cell, EffectTable, Family, Subgroups, interacts, ways_of
from glmkit.inference.effects.table import Wording, statistic_letter, wald_numbers

MOST_PAIRS = 1_000_000
_ADJUSTMENTS = {
    "tukey": "P-values and intervals adjusted by Tukey's method for {} means",
    "dunnett": "P-values and intervals adjusted by Dunnett's method for {} comparisons",
    "bonferroni": "P-values and intervals adjusted by Bonferroni's method for {} comparisons",
    "holm": "P-values adjusted by Holm's method, and intervals by Bonferroni's, for {} comparisons",
    "none": "P-values and intervals are not adjusted",
}


def _level_names(name: str, levels: Choices) -> list[str]:
    """As emmeans writes them: numbers follow the factor's name, and arithmetic signs are bracketed."""
    names = [label(shown) for shown in levels.shown]
    if all(math.isfinite(to_float(level)) for level in names):
        names = [name + level for level in names]
    return [f"({level})" if re.search(r"[-+*/]", level) else level for level in names]


def _reference_place(population: Population, name: str, levels: Choices, reference: Any) -> int:
    chosen, shown = population.chosen(name, reference, "reference"), list(map(label, levels.shown))
    if len(chosen) > 1 or label(chosen.shown[0]) not in shown:
        raise DataError(
            f"reference={reference!r} must be one of the levels of {name} compared: {listing(shown)}."
        )
    return shown.index(label(chosen.shown[0]))


@dataclass(frozen=True)
class _Adjusted:
    """A family's p-values and critical values, and how many means or comparisons it has. Missing ones do not count."""

    pvalues: Array
    critical: Array
    count: int

    @classmethod
    def of(
        cls, points: LinearPoints, pairs: Array, found: Estimates, adjust: str, level: float
    ) -> "_Adjusted":
        statistic, df = found.value / found.error, found.df
        pvalues, known = two_sided(statistic, df), np.isfinite(statistic)
        count = len(np.unique(pairs[:, known])) if adjust == "tukey" else int(known.sum())
        if adjust == "none" or known.sum() < 2:
            return cls(pvalues, critical_value(level, df), count)
        if adjust in ("holm", "bonferroni"):
            pvalues = simultaneous.holm(pvalues) if adjust == "holm" else np.minimum(count * pvalues, 1)
            return cls(pvalues, critical_value(1 - (1 - level) / count, df), count)
        if adjust == "tukey":
            largest = simultaneous.tukey(count)
        else:
            first, second = pairs[:, known]
            spread = (points.gradient[first] - points.gradient[second]) @ points.record.covariance.root
            spread /= np.linalg.norm(spread, axis=1, keepdims=True)
            largest = simultaneous.dunnett(spread @ spread.T)
        df = np.where(known, df, np.nan)
        return cls(largest.tail(statistic, df), largest.critical(level, df), count)


def _pairs(exists: Array, reference: int | None) -> Array:
    places = np.flatnonzero(exists)
    if reference is None:
        return np.asarray(places[np.array(np.triu_indices(len(places), 1))])
    others = places[(places != reference) & exists[reference]]
    return np.array([others, np.full(len(others), reference)])


def _levels(population: Population, name: str, fixed: dict[str, Choices]) -> Choices:
    if (levels := fixed.pop(name, None) or population.levels(name)) is None or len(levels) < 2:
        raise DataError(
            f"{name} has no levels to compare. Write factor({name}) in the formula, give two or more values "
            f"with at=, or use marginal_effects({name!r}) for its slope."
        )
    return levels


@quietly
def pairwise(
    record: Record,
    factor: Any,
    adjust: str | None,
    by: Any,
    at: Any,
    reference: Any,
    exponentiate: bool,
    level: float,
) -> EffectTable:
    """A row for each pair of levels, within each subgroup and each class of a multinomial model."""
    adjust = ("tukey" if reference is None else "dunnett") if adjust is None else adjust
    check_choice("adjust", adjust, _ADJUSTMENTS)
    check_choice("exponentiate", exponentiate, (False, True))
    check_number("level", level, 0, 1)
    if adjust == "dunnett" and reference is None:
        raise GlmkitError("Dunnett's method compares each level with one other. Name it with reference=.")
    population, subgroups, adjusted, notes = Population(record, "pairwise()"), Subgroups(), [], list[str]()
    name, fixed = population.one("factor", factor), population.settings(at)
    levels = _levels(population, name, fixed)
    place = None if reference is None else _reference_place(population, name, levels, reference)
    names, (ratio_name, unit) = _level_names(name, levels), ratio_scale(record)
    scale, mixes = record.model.link_scale(record.likelihood.predictors)
    classes = delta.class_labels(record, len(mixes), 1)
    ways = [population.named("by", way) if way else [] for way in ways_of(population, by)]

    for way in ways:
        if name in way:
            raise GlmkitError(f"by names {name!r}, whose levels are being compared. Name another column.")
        outer = {own: fixed.get(own) or spaced_values(population, own) for own in way}
        cells = math.prod(map(len, outer.values()))
        count = cells * (math.comb(len(levels), 2) if place is None else len(levels))
        check_limit(
            count, MOST_PAIRS, f"{name} has", "pairs of levels", "Compare each level with one, by reference=."
        )
        grid, keys = LinearGrid(population, outer, name, levels, fixed), key_columns(outer, np.arange(cells))
        by_class, notes = [list(grid.points(mix)) for mix in mixes], notes + grid.grid.notes()
        for cell, output in np.ndindex(cells, len(mixes)):
            points = by_class[output][cell]
            if not (pairs := _pairs(points.exists, place)).size:
                continue
            found = points.differences(*pairs)
            adjusted.append(_Adjusted.of(points, pairs, found, adjust, level))
            contrasts = [f"{names[i]} {'/' if exponentiate else '-'} {names[j]}" for i, j in pairs.T.tolist()]
            where = Cell(tuple(way), tuple(own[cell] for _, own in keys))
            settings = tuple((heading, own[output]) for heading, own in classes)
            subgroups.families.append(Family(where, settings, name, contrasts, found))
        if cells > 1 and not interacts(population, name, way, as_levels=False):
            subgroups.untested[":".join([name, *way])] = None
        elif cells > 1 and grid.grid.exists.all():
            for each, family in zip(by_class, subgroups.families[-len(mixes) :], strict=True):
                effects = Functions.stacked(points.less_the_first() for points in each)
                subgroups.tests[", ".join(way), family.subject] = delta.equality_test(record, effects)
    if not subgroups.families:
        raise DataError(f"No subgroup has two levels of {name} to compare. Leave out by=.")

    found = subgroups.estimates().exponentiated(unit) if exponentiate else subgroups.estimates()
    numbers = wald_numbers(found, level, exponentiate, np.concatenate([own.critical for own in adjusted]))
    numbers["p_value"] = np.concatenate([own.pvalues for own in adjusted])
    counts, within = (
        sorted({own.count for own in adjusted}),
        ["subgroup"] * any(ways) + ["class"] * bool(classes),
    )
    if several := any(len(own.pvalues) > 1 for own in adjusted):
        families = f", within each {' and '.join(within)}" * bool(within and adjust != "none")
        notes.append(_ADJUSTMENTS[adjust].format(" or ".join(map(str, counts))) + families + ".")
    notes += [f"Each ratio is the exponential of a difference on the {scale} scale."] * bool(
        exponentiate and classes
    )
    notes += ["Tests and intervals are taken on the log scale."] * exponentiate
    if others := [
        own
        for own in population.interacting(name)
        if own not in fixed and not any(own in way for way in ways)
    ]:
        notes.append(f"{name} is part of an interaction, so these differences vary with {listing(others)}.")
    notes = [*dict.fromkeys(notes), *subgroups.notes(), *delta.inference_notes(record, found.estimability)]
    against = "the levels of" if place is None else f"{label(levels.shown[place])} and the other levels of"
    title = f"Comparisons between {against} {name}" + f", on the {scale} scale" * (not exponentiate)
    ratio_name = "ratio" if classes else ratio_name
    wording = Wording(
        ratio_name if exponentiate else "difference",
        title,
        notes,
        level,
        exponentiate,
        statistic_letter(found),
        several and adjust != "none",
    )
    return EffectTable(subgroups.keys(False, None), numbers, wording, subgroups)
