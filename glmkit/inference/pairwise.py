"""All pairwise differences between a factor's levels, on the link scale and a balanced grid."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, GlmkitError, LimitError, check_choice
from glmkit.fitting.record import Record
from glmkit.formula.values import label, to_float
from glmkit.inference.counterfactual_columns import Choices, Population
from glmkit.inference.effects_delta import (
    Doubt,
    aliased_share,
    class_labels,
    diverging_share,
    inference_notes,
)
from glmkit.inference.means_balanced import BalancedGrid
from glmkit.inference.pairwise_adjust import holm, studentised_range_tail
from glmkit.report.table import Table

MOST_PAIRS = 1_000_000


def _level_names(name: str, levels: Choices) -> list[str]:
    """As emmeans writes them: numbers follow the factor's name, and arithmetic signs are bracketed."""
    names = [label(shown) for shown in levels.shown]
    if all(math.isfinite(to_float(level)) for level in names):
        names = [name + level for level in names]
    return [f"({level})" if re.search(r"[-+*/]", level) else level for level in names]


def _distances(rows: Array) -> Array:
    """The distance between each row and each later one."""
    return np.concatenate([np.linalg.norm(rows[i + 1 :] - rows[i], axis=1) for i in range(len(rows))])


def _differences(record: Record, gradient: Array, offset: Array, first: Array, second: Array) -> list[Array]:
    """The estimates, errors and doubts of differences between linear functions of the parameters."""
    undefined = ~np.isfinite(gradient.sum(1))
    # What all levels share would only cost digits.
    gradient = np.nan_to_num(gradient - gradient[undefined.argmin()])
    doubt = np.zeros(len(first), dtype=int)
    for kind, share in ((Doubt.DIVERGES, diverging_share), (Doubt.ALIASED, aliased_share)):
        shift, allowed = share(record, gradient)
        doubt[_distances(shift) > np.minimum(allowed[first] + allowed[second], 1e50)] = kind
    doubt[undefined[first] | undefined[second]] = Doubt.UNDEFINED
    values, errors = gradient @ record.solution.theta + offset, _distances(gradient @ record.covariance_root)
    return [np.where(doubt, np.nan, values[first] - values[second]), np.where(doubt, np.nan, errors), doubt]


@quietly
def pairwise(record: Record, factor: Any, adjust: str) -> Table:
    """A row for each pair of levels, and for each class of a multinomial model."""
    check_choice("adjust", adjust, ("tukey", "holm", "none"))
    population = Population(record, "pairwise()")
    name, *others = population.named("factor", factor)
    if others:
        raise GlmkitError(f"factor names {len(others) + 1} columns. Give one, such as {name!r}.")
    if (levels := population.levels(name)) is None or len(levels) < 2:
        raise DataError(
            f"{name} has no levels to compare. Write factor({name}) in the formula, "
            f"or use marginal_effects({name!r}) for its slope."
        )
    if (pairs := math.comb(len(levels), 2)) > MOST_PAIRS:
        raise LimitError(
            f"{name} has {pairs:,} pairs of levels, and the limit is {MOST_PAIRS:,}. "
            f"Use marginal_effects({name!r}), which compares each level with the first."
        )
    grid, likelihood = BalancedGrid(population, [name], {name: levels}), record.likelihood
    first, second = np.triu_indices(len(levels), 1)
    is_multinomial = record.recipe.model == "multinomial"
    # As in emmeans, each class's log probability is set against the mean of them all.
    classes = likelihood.predictors + 1
    mixes = np.eye(classes)[:, 1:] - 1 / classes if is_multinomial else np.ones((1, 1))

    families = []
    for mix in mixes:
        gradient = np.pad(np.kron(mix, grid.design), ((0, 0), (0, likelihood.extras)))
        estimate, error, doubt = _differences(record, gradient, grid.offset * mix.sum(), first, second)
        statistic = estimate / error
        count = len(np.union1d(first[doubt == 0], second[doubt == 0]))
        if adjust == "tukey" and count > 2:
            pvalues = studentised_range_tail(math.sqrt(2) * np.abs(statistic), count, record.test_df)
        else:
            pvalues = holm(record.two_sided(statistic)) if adjust == "holm" else record.two_sided(statistic)
        families.append((estimate, error, statistic, pvalues, doubt))
    *numbers, doubt = map(np.concatenate, zip(*families, strict=True))

    names = _level_names(name, levels)
    columns = [
        *(class_labels(record, pairs).items() if is_multinomial else ()),
        ("contrast", [f"{names[i]} - {names[j]}" for i, j in zip(first, second, strict=True)] * len(mixes)),
        *zip(("estimate", "std_error", "statistic", "p_value"), numbers, strict=True),
    ]
    scale = {"multinomial": "centred log-probability", "ordinal": "latent"}.get(
        record.recipe.model, record.family.link.name.replace("identity", "response")
    )
    adjustment = {
        "tukey": f"P-values adjusted by Tukey's method for a family of {count} estimates",
        "holm": f"P-values adjusted by Holm's method for {int((families[-1][-1] == 0).sum())} tests",
        "none": "P-values are not adjusted",
    }[adjust] + (", within each class." if is_multinomial and adjust != "none" else ".")
    notes = [*grid.notes(), adjustment, *inference_notes(record, doubt)]
    using = set(population.using([name]))
    if any(using.intersection(term) and population.sources(term) != [name] for term in record.formula.terms):
        notes.append(f"{name} is part of an interaction, so these differences vary with other variables.")
    return Table(
        pd.concat([pd.Series(values, name=heading) for heading, values in columns], axis=1),
        title=[f"Pairwise differences between the levels of {name}, on the {scale} scale", ""],
        notes=["", *notes],
        digits=4,
        index=False,
    )
