"""A likelihood whose linear predictors each have some of the design's columns."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.rows import Outcome
from glmkit.formula.layout import Layout


class SectionedLikelihood(Likelihood):
    """`prefixes` name the part of each predictor. Its coefficients of other parts' columns are held at 0."""

    prefixes: tuple[str, ...]
    # Which columns each predictor has, as (predictors, columns), and the layout that says so.
    owners: Array
    layout: Layout | None = None

    def for_layout(self, layout: Layout) -> Self:
        if layout is self.layout:
            return self
        other = copy.copy(self)
        other.layout, other.owners = layout, np.array([layout.section_columns(own) for own in self.prefixes])
        return other

    def parameters(self, columns: Array) -> Array:
        return np.concatenate([(self.owners & columns).ravel(), np.ones(self.extras, dtype=bool)])

    def columns(self, free: Array) -> Array:
        return np.asarray(self.split(free)[0].any(0))

    def column_groups(self, free: Array) -> list[tuple[Array, Callable[[Outcome], Array]]]:
        return [(own, self.rank_weights) for own in self.split(free)[0]]

    def directions(self, vectors: Array) -> Array:
        """The entry for the intercept goes to the first part that has any other."""
        own = self.owners[:, :, None] * vectors
        if self.layout and self.layout.intercept:
            own[:, 0] *= np.arange(self.predictors)[:, None] == own[:, 1:].any(1).argmax(0)
        return np.pad(own.reshape(self.owners.size, vectors.shape[1]), ((0, self.extras), (0, 0)))

    def lift(self, change: Array) -> Array:
        blocks = [np.where(np.outer(own, own), change, np.eye(len(change))) for own in self.owners]
        return np.asarray(scipy.linalg.block_diag(*blocks, np.eye(self.extras)))
