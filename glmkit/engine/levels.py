"""Finds the levels of factors in which every row can be fitted perfectly: the commonest kind of separation.

Counting shows them at once, where Newton's method takes thirty steps and the linear programme is dense.
"""

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import FAR_OUT, RowLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Rows
from glmkit.engine.separation import Divergence
from glmkit.formula.blocks import compact_gram

# Without a factor this large the general search is quick, and counting would slow every fit.
_LEAST_LEVELS = 24
_SAMPLED_PER_COLUMN = 64


@dataclass(frozen=True)
class _Factor:
    """A factor's codes, and each level's indicator column. That is -1 for the reference level."""

    codes: Array
    columns: Array

    def uniform(self, row_sides: Array, step: int = 1) -> tuple[Array, Array]:
        """Which levels have rows all of one side, or no rows, and that side. Only every `step`th row is read."""
        codes, count = self.codes[::step], len(self.columns)
        sums = np.bincount(codes, row_sides, count)
        return np.abs(sums) == np.bincount(codes, minlength=count), np.sign(sums)

    def sides(self, row_sides: Array) -> Array:
        """For each level, the sign of the infinite η that fits all its rows, or 0."""
        return np.asarray(np.multiply(*self.uniform(row_sides)))


def _factors(rows: Rows, free: Array) -> list[_Factor]:
    layout, found = rows.layout, []
    for term, span in zip(layout.terms, layout.spans, strict=True):
        (variable, full), *more = layout.parts(term)
        if not more and variable.kind != "number" and (coding := variable.coding(full)).matrix is None:
            columns = np.full(coding.level_count, -1)
            columns[coding.indicated] = np.r_[span]
            if free[span].all():
                found.append(_Factor(rows.design.arrays[variable.name], columns))
    return found


def separated_levels(problem: Problem) -> tuple[Divergence, Array] | None:
    """The divergence of such levels, and which rows lie in none of them.

    Each column of its basis moves one level alone. It is the whole divergence only if the rows that are
    left determine every free parameter but its `pivots`.
    """
    rows, likelihood, free = problem.source, problem.likelihood, problem.free
    if len(free) < _LEAST_LEVELS or not (isinstance(rows, Rows) and isinstance(likelihood, RowLikelihood)):
        return None
    if likelihood.extras or likelihood.edges or likelihood.multimodal or likelihood.is_penalised:
        return None
    if all(len(own.levels) < _LEAST_LEVELS for own in rows.layout.variables.values()):
        return None
    factors, y = _factors(rows, free), rows.outcome.y
    step = max(rows.size // (_SAMPLED_PER_COLUMN * len(free)), 1)
    if step > 1:  # two unlike rows in each level rule it out
        some = likelihood.perfect_sides(y[::step])
        factors = [own for own in factors if own.uniform(some, step)[0].any()]
    if not factors:
        return None
    row_sides = likelihood.perfect_sides(y)
    found = [(own, sides) for own in factors if (sides := own.sides(row_sides)).any()]
    covering = np.sum([(sides != 0)[own.codes] for own, sides in found], axis=0)
    if not found or covering.all():
        return None
    basis = np.zeros((sum(np.count_nonzero(sides) for _, sides in found), len(free)))
    pivots, rising, falling = list[int](), *np.zeros((2, len(free)), dtype=bool)
    for own, sides in found:
        # A level with no row to itself could be traded against another factor's, which leaves signs open.
        alone = np.bincount(own.codes[covering == 1], minlength=len(sides))
        if not alone[sides != 0].all():
            return None
        for level in np.flatnonzero(sides):
            places, values = own.columns[[level]], sides[[level]]
            pivot = places[0]
            if pivot < 0:  # the reference level is the intercept less all the others
                if not (rows.layout.intercept and free[0]):
                    return None
                places, values = own.columns.clip(min=0), np.where(own.columns < 0, 1, -1) * sides[level]
                pivot = own.columns[sides == 0][0]
            basis[len(pivots), places] = values
            rising[places[values > 0]] = falling[places[values < 0]] = True
            pivots.append(int(pivot))
    signs = np.where(rising & falling, np.nan, 1.0 * rising - falling)
    squares = rows.reduce(
        lambda block: compact_gram(block.x, np.ones(len(block.outcome.y)), False).diagonal()
    )
    scales = np.sqrt(np.where(squares > 0, squares, 1) / rows.size)
    divergence = Divergence(basis.sum(0), basis.T, signs, scales, np.array(pivots), FAR_OUT)
    return divergence, covering == 0
