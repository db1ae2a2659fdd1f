"""The absorbed effects of a finished fit, with what it takes to tell which new rows they determine."""

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.grouped.absorption import Absorption, Projection
from glmkit.engine.rows import Rows
from glmkit.families import Family
from glmkit.fitting.group_effects import GroupLabels
from glmkit.fitting.prepare import Training
from glmkit.models.absorbed.solver import AbsorbedFit
from glmkit.models.absorbed.uninformative import removals


@dataclass(frozen=True, eq=False)
class Effects:
    """A grouping's effects, also of the groups that were dropped, which leave `used` of them.

    `typical` is their mean over the rows used. `null` is their part in a change that moves no fitted row.
    """

    labels: GroupLabels
    values: Array
    null: Array
    typical: float
    used: int


@dataclass(frozen=True, eq=False)
class Estimates:
    """`rank` counts the independent effects, or bounds that. `null` is the coefficients' part of that change.

    The rows that were dropped are `lone` in their groups, or in groups of a `constant` outcome. Those that are
    `separated` were fitted, but are certain.
    """

    effects: list[Effects]
    null: Array
    rank: int
    rank_is_exact: bool
    lone: int
    constant: int
    separated: int

    def suits(self, variables: list[int], width: int) -> bool:
        """Whether estimates from a file are those of groupings of so many variables."""
        if len(self.effects) != len(variables) or self.null.shape != (width,):
            return False
        for own, count in zip(self.effects, variables, strict=True):
            if not (own.labels.suits(count) and own.values.shape == own.null.shape == (len(own.labels),)):
                return False
        return 0 < self.rank <= sum(len(own.labels) for own in self.effects)


def _predictors(rows: Rows, coefficients: Array) -> Array:
    """What the effects have to add to the first coefficients, with the offset, and to the second, without."""
    found = rows.per_row(lambda block: block.x.times(coefficients))
    if rows.outcome.offset is not None:
        found[0] += rows.outcome.offset
    return found


def estimated(
    absorption: Absorption, family: Family, training: Training, fit: AbsorbedFit
) -> tuple[Estimates, Array]:
    """The estimates, and the effect on each row used."""
    (frame, rows), solution, generator = training.in_memory("|"), fit.solution, np.random.default_rng(0)
    null = np.zeros(len(solution.params))
    if solution.null_vectors is not None and solution.lengths is not None:
        sizes = solution.lengths @ np.abs(solution.null_vectors)
        null = solution.null_vectors @ (
            generator.uniform(1, 2, len(sizes)) / np.where(sizes > 0, sizes, 1e-100)
        )
    fixed, aliased = _predictors(rows, coefficients := np.array([solution.params, null]))
    by_row, projection = fit.eta - fixed, Projection(absorption, None)
    values, nulls = absorption.by_grouping(projection.effects(by_row)), absorption.null_effects(generator)
    if aliased.any():
        nulls = list(map(np.subtract, nulls, absorption.by_grouping(projection.effects(aliased))))
    for own in values[1:]:  # as with dummies, the first level of each later grouping is the reference
        values[0] += own[0]
        own -= own[0]
    typical = [
        float(own @ np.bincount(k.codes) / rows.size)
        for own, k in zip(values, absorption.groupings, strict=True)
    ]
    both = dict(zip(frame.groups, map(np.array, zip(values, nulls, strict=True)), strict=True))
    lone = 0
    constant = 0
    if training.complete is not None:
        frame, rows = training.complete
        found, left = removals(family, frame.groups, rows.outcome)
        for (name, groups), kept in zip(frame.groups.items(), absorption.groupings, strict=True):
            whole = np.array([np.zeros(len(groups)), generator.standard_normal(len(groups))])
            places = np.empty(kept.count, dtype=np.intp)
            places[kept.codes] = groups.codes[left]
            whole[:, places] = both[name]
            both[name] = whole
        for removal in reversed(
            found
        ):  # each dropped group's effect fits its rows, given those of the others
            own_rows = rows.take(removal.rows)
            codes = {k: own.codes[removal.rows] for k, own in frame.groups.items()}
            rest = _predictors(own_rows, coefficients)
            rest += sum(both[name][:, own] for name, own in codes.items() if name != removal.grouping)
            effects = np.where(
                removal.sides, removal.sides * np.inf, family.link(own_rows.outcome.y) - rest[0]
            )
            both[removal.grouping][:, codes[removal.grouping]] = effects, -rest[1]
            lone = lone + int((removal.sides == 0).sum())
            constant = constant + int(np.count_nonzero(removal.sides))
    parts = zip(both.items(), typical, absorption.groupings, strict=True)
    listed = [
        Effects(GroupLabels.of(frame, name), own[0], own[1], mean, kept.count)
        for (name, own), mean, kept in parts
    ]
    separated = 0 if fit.separated is None else int(fit.separated.sum())
    return Estimates(
        listed, null, absorption.rank, absorption.rank_is_exact, lone, constant, separated
    ), by_row
