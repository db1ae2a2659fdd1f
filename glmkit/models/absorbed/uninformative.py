"""Finds the groups that say nothing about the coefficients, since their own effects fit them perfectly."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.rows import Outcome
from glmkit.families import Family
from glmkit.formula.groups import Groups
from glmkit.models.glm.likelihood import GlmLikelihood

# Any groups that are left after so many rounds do no harm.
_MOST_ROUNDS = 200


@dataclass(frozen=True)
class Removal:
    """The rows of some groups of one grouping. `sides` are the signs of their infinite effects, or 0 for lone rows."""

    grouping: str
    rows: Array
    sides: Array


def removals(family: Family, groups: Mapping[str, Groups], outcome: Outcome) -> tuple[list[Removal], Array]:
    """The removals in their order, and which rows are left. Each can leave another grouping's group without use."""
    sides, left = GlmLikelihood(family).perfect_sides(outcome.y), np.ones(len(outcome.y), dtype=bool)
    counts = outcome.frequencies
    sizes = {name: np.bincount(own.codes, counts).astype(float) for name, own in groups.items()}
    pulls = sides if counts is None else sides * counts
    sums = {name: np.bincount(own.codes, pulls) for name, own in groups.items()}
    found = list[Removal]()
    for _ in range(_MOST_ROUNDS):
        before = len(found)
        for name, own in groups.items():
            if not (
                idle := (sizes[name] > 0) & ((sizes[name] == 1) | (np.abs(sums[name]) == sizes[name]))
            ).any():
                continue
            rows = np.flatnonzero(idle.take(own.codes) & left)
            found.append(Removal(name, rows, sides[rows]))
            left[rows] = False
            for other, codes in ((key, value.codes[rows]) for key, value in groups.items()):
                np.subtract.at(sizes[other], codes, 1 if counts is None else counts[rows])
                np.subtract.at(sums[other], codes, pulls[rows])
        if len(found) == before:
            break
    return found, left
