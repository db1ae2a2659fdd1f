"""Projects columns off the effects of groups, and finds the rank of both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, total, weighted
from glmkit.engine.grouped.design import GroupColumns, GroupDesign
from glmkit.engine.grouped.elimination import MOST_CROSSED, Elimination, Unsolved
from glmkit.engine.rank import DOUBTFUL_INFLATION, invert
from glmkit.errors import DataError
from glmkit.formula.groups import coded
from glmkit.lazy import cached_property

# The relative residual at which conjugate gradients stop.
TIGHT = 1e-12
# A column is aliased if this share of its spread is all that is left, or this share of its size.
_ALIASED, _ROUNDING = 1e-9, 1e-14
# Up to this many crossed effects, the rank of three or more groupings is worth a factorisation.
_MOST_RANKED = 5_000
# About as many operations as setting up conjugate gradients takes.
_DIRECT_WORK = 3e6


def connected_sets(one: GroupColumns, other: GroupColumns) -> tuple[int, Array]:
    """How many sets of groups share no row, and the set of each group: first the one's, and then the other's."""
    # Each of the one's groups links all the other's that it meets to one of them.
    met = np.empty(one.count, dtype=np.intp)
    met[one.codes] = other.codes
    pairs = np.divmod(coded(met.take(one.codes) * other.count + other.codes)[1], other.count)
    links = scipy.sparse.coo_array((np.ones(len(pairs[0]), dtype=bool), pairs), (other.count, other.count))
    count, sets = scipy.sparse.csgraph.connected_components(links, directed=False)
    return int(count), np.r_[sets[met], sets]


class Absorption:
    """Groupings whose effects are free. One that a finer one divides adds nothing, so the `design` leaves it out."""

    def __init__(self, groupings: Sequence[GroupColumns]) -> None:
        self.groupings, self.kept = tuple(groupings), list[int]()
        # For each grouping that is left out, a finer one, and the group that holds each of the finer one's.
        self.divided: dict[int, tuple[int, Array]] = {}
        for own in sorted(range(len(groupings)), key=lambda own: -groupings[own].count):
            found = ((finer, groupings[finer].parents(groupings[own])) for finer in self.kept)
            if (
                pair := next(((finer, parents) for finer, parents in found if parents is not None), None)
            ) is None:
                self.kept.append(own)
            else:
                self.divided[own] = pair
        self.design = GroupDesign([groupings[own] for own in self.kept])
        self.size, groups, crossed = len(groupings[0].codes), self.design.chain_size, self.design.crossed_size
        # In units of one pass over the rows, against what some dozens of iterations would take.
        work = crossed**3 / 90 + min(3 * self.size**2 / groups, groups * crossed**2 / 30)
        self.direct = crossed <= MOST_CROSSED and work < _DIRECT_WORK + 40 * self.size

    def by_grouping(self, effects: Array) -> list[Array]:
        """A vector of effects as one array for each grouping."""
        found = dict(zip(self.kept, self.design.split(effects), strict=True))
        return [
            found[k][0].copy() if k in found else np.zeros(own.count) for k, own in enumerate(self.groupings)
        ]

    @cached_property
    def _sets(self) -> tuple[int, Array]:
        return connected_sets(*self.design.groupings)

    @property
    def rank_is_exact(self) -> bool:
        return len(self.kept) < 3 or self.design.crossed_size <= _MOST_RANKED

    @cached_property
    def rank(self) -> int:
        """Unless it is exact, this is a bound from the sets that each grouping forms with an earlier one."""
        design = self.design
        if len(self.kept) < 3:
            return design.size - (self._sets[0] if len(self.kept) == 2 else 0)
        if self.rank_is_exact:
            return Elimination(design, design.products(np.ones(self.size)), random=False).rank
        later = enumerate(design.groupings[1:], 1)
        return design.size - sum(
            max(connected_sets(other, own)[0] for other in design.groupings[:k]) for k, own in later
        )

    def null_effects(self, generator: np.random.Generator) -> list[Array]:
        """Random effects of about unit size that add up to 0 in every row, and in no row that is not estimable."""
        effects = np.zeros(self.design.size)
        if len(self.kept) == 2:
            effects = generator.standard_normal(self._sets[0])[self._sets[1]]
            effects[self.design.chain_size :] *= -1
        elif len(self.kept) > 2:
            effects = generator.standard_normal(self.design.size)
            effects -= Projection(self, None).effects(self.design.times(effects))
        found = self.by_grouping(effects)
        for own, (finer, parents) in self.divided.items():
            found[own] = generator.standard_normal(len(found[own]))
            found[finer] -= found[own][parents]
        return found


def _chunks(columns: Array) -> list[slice]:
    """Runs of rows that stay in the cache. A copy of all the columns would cost more than the arithmetic."""
    size = max(100_000 // max(len(columns), 1), 1000)
    return [slice(start, start + size) for start in range(0, columns.shape[1], size)]


class Projection:
    """Least squares on the effects under some weights. Iterations that prove slow give way to a factorisation."""

    def __init__(self, absorption: Absorption, weights: Array | None, tolerance: float = TIGHT) -> None:
        self.absorption = absorption
        self.design = absorption.design
        self.weights = weights
        self.tolerance, self.is_large = tolerance, absorption.size > 100_000
        self.products = self.design.products(np.ones(absorption.size) if weights is None else weights)
        self.elimination = self._eliminated()

    def _eliminated(self) -> Elimination:
        crossed = self.design.crossed_size
        patience = 50 + crossed**3 // (300 * self.absorption.size) if crossed <= MOST_CROSSED else 20_000
        budget = 0 if self.absorption.direct else min(patience, 20_000)
        return Elimination(self.design, self.products, False, self.tolerance, budget)

    def solve(self, right: Array, sizes: Any = 0.0) -> Array:
        try:
            return self.elimination.solve(right, sizes)
        except Unsolved:
            if self.design.crossed_size > MOST_CROSSED:
                raise DataError(
                    "So few rows connect the absorbed groupings that their effects cannot be told apart in "
                    "20,000 iterations. Absorb their cells, as in a^b, or fewer groupings."
                ) from None
        self.absorption.direct = True
        self.elimination = self._eliminated()
        return self.elimination.solve(right, sizes)

    def effects(self, values: Array) -> Array:
        """The effects that fit each of the values best."""

        def sums(own: Array) -> tuple[Array, float]:
            scaled = weighted(own, self.weights)
            return self.design.transposed(scaled), math.sqrt(scaled @ own)

        right, sizes = zip(*threads.each(sums, list(np.atleast_2d(values)), self.is_large), strict=True)
        return self.solve(np.reshape(right, (*values.shape[:-1], -1)), np.reshape(sizes, values.shape[:-1]))

    def gram(self, columns: Array) -> Array:
        """The columns' weighted cross-products."""
        parts = (
            (columns[:, rows], None if self.weights is None else self.weights[rows])
            for rows in _chunks(columns)
        )
        return np.asarray(sum(weighted(own, weights) @ own.T for own, weights in parts))

    def remove(self, columns: Array) -> None:
        """Subtract from each column the effects that fit it best."""
        if len(columns):
            pairs = list(zip(columns, self.effects(columns), strict=True))
            threads.each(
                lambda pair: np.subtract(pair[0], self.design.times(pair[1]), out=pair[0]),
                pairs,
                self.is_large,
            )


@dataclass(frozen=True, eq=False)
class Within:
    """The design within its groups. `columns` are orthonormal, and are X · `basis` less effects.

    Each column of the design that is wanted but not `estimable` has a null vector: with it X lies among the
    effects. `lengths` are the design's root mean squares.
    """

    columns: Array
    basis: Array
    estimable: Array
    null_vectors: Array
    lengths: Array


def _one_by_one(projection: Projection, columns: Array, spreads: Array, sizes: Array) -> tuple[Array, Array]:
    """Gram and Schmidt's process, in place. It gives each column's combination, and which are independent."""
    weights, basis, kept = projection.weights, np.eye(len(columns)), np.zeros(len(columns), dtype=bool)
    for place, column in enumerate(columns):
        length = math.sqrt(total(column * column, weights))
        for _ in range(4):
            slopes = columns[:place] @ weighted(column, weights) * kept[:place]
            column -= slopes @ columns[:place]
            basis[:, place] -= basis[:, :place] @ slopes
            before, length = length, math.sqrt(total(column * column, weights))
            floor = float(np.abs(basis[:, place]) @ (_ALIASED * spreads + _ROUNDING * sizes))
            if length <= floor or length > max(1e-3 * before, 1e5 * floor):
                break
            projection.remove(column[None])  # what is left may be only the error of the projection
        if length > floor:
            column /= length
            basis[:, place] /= length
            kept[place] = True
    return basis, kept


def within(projection: Projection, design: Array, wanted: Array) -> Within:
    """Decide which of a design's `wanted` columns the effects and earlier columns leave something of."""
    weights, places, columns = projection.weights, np.flatnonzero(wanted), design[wanted]
    weight = float(design.shape[1] if weights is None else weights.sum())
    means = total(columns, weights) / max(weight, 1e-300)
    columns -= means[:, None]
    spreads = np.sqrt([weighted(own, weights) @ own for own in columns])
    if not np.isfinite(spreads).all():
        raise DataError(
            "A predictor holds values too large to square, beyond about 1e150. Divide it by a constant."
        )
    sizes = np.sqrt(spreads**2 + weight * means**2)
    projection.remove(columns)
    gram, kept = projection.gram(columns), np.ones(len(columns), dtype=bool)
    inverse = invert(gram, kept, ridge=1e-300)
    inflation = np.vecdot(inverse.root, inverse.root) * (spreads**2 + 1e-10 * sizes**2)
    if inverse.definite and gram.diagonal().all() and inflation.max(initial=0) < DOUBTFUL_INFLATION / 10:
        basis = inverse.root
        for rows in _chunks(columns):
            columns[:, rows] = basis.T @ columns[:, rows]
    else:
        basis, kept = _one_by_one(projection, columns, spreads, sizes)
        columns = columns[kept]
    whole = np.zeros((len(design), len(kept)))
    estimable = np.zeros(len(design), bool)
    lengths = np.ones(len(design))
    whole[places], estimable[places], lengths[places] = basis, kept, sizes / math.sqrt(max(weight, 1e-300))
    null, scales = whole[:, ~kept], np.zeros(len(design))
    scales[places] = spreads
    # An entry that moves the combination by no more than rounding is 0, unless it is the column's own.
    scaled = np.abs(null) * scales[:, None]
    null[(scaled < 1e-8 * scaled.max(0, initial=0)) & estimable[:, None]] = 0
    return Within(columns, whole[:, kept], estimable, null, lengths)
