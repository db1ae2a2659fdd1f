"""How well the groups' effects on each row are known."""

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.grouped.design import GroupColumns, GroupDesign
from glmkit.engine.grouped.elimination import MOST_CROSSED, Elimination
from glmkit.formula import limits


def appended(old: GroupColumns, new: GroupColumns) -> GroupColumns:
    """The rows of both."""

    def joined(first: Array | None, second: Array | None) -> Array | None:
        parts = (np.ones(len(own.codes)) if c is None else c for c, own in ((first, old), (second, new)))
        return None if first is None and second is None else np.concatenate(list(parts))

    columns = tuple(map(joined, old.columns, new.columns))
    return GroupColumns(np.concatenate([old.codes, new.codes]), max(old.count, new.count), columns)


def row_uncertainty(
    groupings: Sequence[GroupColumns], weights: Array, columns: Array, roots: Sequence[Array] | None
) -> tuple[Array, Array]:
    """What the effects leave of the design's columns, and the variance of each row's effect at given coefficients.

    Random effects have the `roots` of their covariances. A row that was not fitted has a weight of 0.
    """
    design = GroupDesign(groupings)
    subject, remedy = "The error of each row's effect needs the inverse for", "Use a fit with fewer groups."
    limits.check_limit(design.crossed_size, MOST_CROSSED, subject, "crossed effects", remedy)
    random, roots = roots is not None, roots or [np.ones((1, 1))] * len(groupings)
    transposes = [root.T for root in roots]
    elimination = Elimination(design, design.transformed(design.products(weights), roots), random)
    effects = elimination.solve(design.mapped(transposes, design.transposed(columns, weights)))
    variance = design.quadratic(design.transformed(elimination.inverse.entries, transposes))
    return columns - design.times(design.mapped(roots, effects)), variance.clip(min=0)
