"""All pairwise differences between a factor's levels, on the link scale and a balanced grid."""

import math
import re
from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import two_sided
from glmkit.errors import DataError, GlmkitError, LimitError, check_choice
from glmkit.fitting.record import Record
from glmkit.formula.values import label, to_float
from glmkit.inference.effects import delta
from glmkit.inference.effects.delta import Estimability
from glmkit.inference.effects.grid import BalancedGrid
from glmkit.inference.effects.population import Choices, Population
from glmkit.inference.effects.tukey import studentised_range_tail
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
    """The estimates, errors, df and estimability of differences between linear functions of the parameters."""
    undefined = ~np.isfinite(gradient.sum(1))
    # What all levels share would only cost digits.
    gradient = np.nan_to_num(gradient - gradient[undefined.argmin()])
    estimability = np.zeros(len(first), dtype=int)
    for kind, share in (
        (Estimability.DIVERGES, delta.diverging_share),
        (Estimability.ALIASED, delta.aliased_share),
    ):
        shift, allowed = share(record, gradient)
        estimability[_distances(shift) > np.minimum(allowed[first] + allowed[second], 1e50)] = kind
    estimability[undefined[first] | undefined[second]] = Estimability.UNDEFINED
    values, errors = gradient @ record.solution.params + offset, _distances(gradient @ record.covariance.root)
    covariance, later = record.covariance, (gradient[i + 1 :] - gradient[i] for i in range(len(gradient)))
    df, supported = np.hstack([[covariance.df_of(own), covariance.supports(own)] for own in later])
    numbers = np.where(
        estimability, np.nan, [values[first] - values[second], np.where(supported, errors, np.nan)]
    )
    estimability[(estimability == 0) & (supported == 0)] = Estimability.UNREPLICATED
    return [*numbers, df, estimability]


def _adjusted(statistic: Array, df: Array, adjust: str, count: int) -> Array:
    """The p-values of a family of differences between `count` means. Missing ones do not count."""
    pvalues, known = two_sided(statistic, df), np.isfinite(statistic)
    if adjust == "tukey" and count > 2:
        for own in np.unique(df[known & (df > 0)]):
            pvalues[df == own] = studentised_range_tail(
                math.sqrt(2) * np.abs(statistic[df == own]), count, own
            )
    elif adjust == "holm" and known.any():
        from statsmodels.stats.multitest import multipletests

        pvalues[known] = multipletests(pvalues[known], method="holm")[1]
    return pvalues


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
    scale, mixes = record.model.link_scale(likelihood.predictors)
    by_class = len(mixes) > 1

    families = []
    for mix in mixes:
        gradient = np.pad(np.kron(mix, grid.design), ((0, 0), (0, likelihood.extras)))
        estimate, error, df, estimability = _differences(
            record, gradient, grid.offset * mix.sum(), first, second
        )
        statistic = estimate / error
        count = len(np.union1d(first[estimability == 0], second[estimability == 0]))
        pvalues = _adjusted(statistic, df, adjust, count)
        families.append((estimate, error, statistic, pvalues, estimability))
    *numbers, estimability = map(np.concatenate, zip(*families, strict=True))

    names = _level_names(name, levels)
    columns = [
        *(delta.class_labels(record, pairs).items() if by_class else ()),
        ("contrast", [f"{names[i]} - {names[j]}" for i, j in zip(first, second, strict=True)] * len(mixes)),
        *zip(("estimate", "std_error", "statistic", "p_value"), numbers, strict=True),
    ]
    adjustment = {
        "tukey": f"P-values adjusted by Tukey's method for a family of {count} estimates",
        "holm": f"P-values adjusted by Holm's method for {int((families[-1][-1] == 0).sum())} tests",
        "none": "P-values are not adjusted",
    }[adjust] + (", within each class." if by_class and adjust != "none" else ".")
    notes = [*grid.notes(), adjustment, *delta.inference_notes(record, estimability)]
    using = set(population.using([name]))
    if any(using.intersection(term) and population.sources(term) != [name] for term in record.formula.terms):
        notes.append(f"{name} is part of an interaction, so these differences vary with other variables.")
    title = [f"Pairwise differences between the levels of {name}, on the {scale} scale", ""]
    return Table(delta.estimate_frame(columns), title=title, notes=["", *notes], digits=4, index=False)
