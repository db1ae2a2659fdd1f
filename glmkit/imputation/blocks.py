"""Finds columns that nearly determine one another, such as one weight in two units.

Where both are missing, each would only copy the other, and the chain would stay at its random start. So the
earlier column is drawn there without the later, which then follows it. That is one joint draw of both.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.imputation.columns import Column

# Partners that leave less than this share of a column's residual variance slow the chain too much.
_LEFT = 0.5
_PARTIAL_CORRELATION, _MOST_PARTNERS, _RIDGE = 0.2, 4, 1e-6


@dataclass(frozen=True, eq=False)
class Draw:
    """Some gaps of a column, by their `places`, the predictors that they are `given`, and the partners left out."""

    places: Array
    given: Array
    without: frozenset[str]


def _correlations(matrix: Array, columns: list[Column], spans: Mapping[str, slice]) -> Array:
    """Those of the complete rows or, if they are few, of each pair's own rows, made positive definite."""
    known = np.ones(matrix.shape, dtype=bool)
    for own in columns:
        known[spans[own.name], own.gaps] = False
    if (complete := known.all(0)).sum() > 3 * len(matrix) + 10:
        matrix, known = matrix[:, complete], known[:, complete]
    centred = (matrix - (matrix * known).sum(1, keepdims=True) / known.sum(1, keepdims=True)) * known
    squares = centred**2 @ known.T
    values, vectors = np.linalg.eigh(np.nan_to_num(centred @ centred.T / np.sqrt(squares * squares.T)))
    return np.asarray(vectors * (np.abs(values) + _RIDGE) @ vectors.T)


def _partners(own: Column, later: list[Column], precision: Array, spans: Mapping[str, slice]) -> list[Column]:
    span, sizes = spans[own.name], np.sqrt(precision.diagonal())
    partial = np.abs(precision[span] / sizes / sizes[span, None]).max(0)
    strengths = {other: partial[spans[other.name]].max() for other in later}
    near = [other for other in later if strengths[other] > _PARTIAL_CORRELATION]
    near = [other for other in near if len(np.intersect1d(own.gaps, other.gaps, assume_unique=True))]
    if not (near := sorted(near, key=strengths.__getitem__, reverse=True)[:_MOST_PARTNERS]):
        return []
    theirs = np.r_[tuple(spans[other.name] for other in near)]
    explained = precision[span, theirs] @ np.linalg.solve(
        precision[np.ix_(theirs, theirs)], precision[theirs, span]
    )
    return (
        near
        if np.linalg.eigvals(np.linalg.solve(precision[span, span], explained)).real.max() > 1 - _LEFT
        else []
    )


def plan_draws(matrix: Array, columns: list[Column], spans: Mapping[str, slice]) -> dict[str, list[Draw]]:
    """For each column with gaps, a draw for each pattern of its partners' gaps."""
    plans, precision = dict[str, list[Draw]](), np.linalg.inv(_correlations(matrix, columns, spans))
    for position, own in enumerate(columns):
        partners, patterns = (
            _partners(own, columns[position + 1 :], precision, spans),
            np.zeros(len(own.gaps), int),
        )
        for bit, other in enumerate(partners):
            patterns += np.isin(own.gaps, other.gaps) << bit
        plans[own.name] = []
        for pattern in np.unique(patterns):
            given = np.ones(len(matrix), dtype=bool)
            without = frozenset(other.name for bit, other in enumerate(partners) if pattern >> bit & 1)
            for name in (own.name, *without):
                given[spans[name]] = False
            plans[own.name].append(Draw(np.flatnonzero(patterns == pattern), given, without))
    return plans
