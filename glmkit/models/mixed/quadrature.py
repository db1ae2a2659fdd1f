"""Adaptive Gauss–Hermite quadrature over one scalar effect for each group."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, weighted
from glmkit.engine.grouped.design import GroupColumns
from glmkit.models.glm.densities import Density

# About how many rows times points are evaluated at once, so that they stay in the cache.
_CELLS = 60_000


class Integral(NamedTuple):
    """What quadrature adds to the loss at the modes, and means over the effects given the data.

    `by_mode` and `by_width` are the derivatives in each group's centre and in the log of its points' precision.
    """

    loss: float
    score: Array
    by_mode: Array
    by_width: Array
    by_root: float
    by_dispersion: float


class _Piece(NamedTuple):
    """Whole groups, with their rows in order: where each group starts among them, and its size."""

    groups: slice
    rows: Array
    starts: Array
    sizes: Array
    column: Array | None
    density: Density


class Quadrature:
    def __init__(self, grouping: GroupColumns, density: Density, points: int) -> None:
        nodes, weights = scipy.special.roots_hermitenorm(points)
        # The mode comes first, with no weight: every loss is taken relative to that there.
        self.nodes = np.r_[0, nodes][:, None]
        self.log_weights = np.r_[-np.inf, np.log(weights / math.sqrt(2 * math.pi)) + nodes**2 / 2][:, None]
        order, sizes = np.argsort(grouping.codes, kind="stable"), np.bincount(grouping.codes)
        starts, (column,) = np.r_[0, sizes.cumsum()], grouping.columns
        cuts = np.unique(
            np.r_[np.searchsorted(starts, np.arange(0, len(order), _CELLS // points)), len(sizes)]
        )
        self.pieces, self.size, self.points = list[_Piece](), len(order), points
        for first, last in itertools.pairwise(cuts.tolist()):
            rows, own = order[starts[first] : starts[last]], slice(first, last)
            slopes = None if column is None else column[rows]
            self.pieces.append(
                _Piece(own, rows, starts[own] - starts[first], sizes[own], slopes, density.take(rows))
            )

    def integral(self, eta: Array, modes: Array, widths: Array, root: float, dispersion: float) -> Integral:
        """Each group's points are centred on its mode, at which the linear predictor is `eta`."""
        mean_score, means = np.empty(self.size), np.zeros((5, len(modes)))

        def integrate(piece: _Piece) -> None:
            def summed(values: Array) -> Array:
                return np.add.reduceat(values, piece.starts, axis=1)

            effects = modes[piece.groups] + self.nodes * widths[piece.groups]
            stride = weighted((root * widths[piece.groups]).repeat(piece.sizes), piece.column)
            moved = self.nodes * stride + eta.take(piece.rows)
            losses, score = piece.density.by_row(moved, dispersion)
            losses = summed(losses) + effects**2 / 2
            shares = np.exp(losses[0] - losses + self.log_weights)
            if not math.isfinite(
                np.add.reduce(losses, None)
            ):  # a point beyond a link's edge has no probability
                shares, score = np.nan_to_num(shares), np.nan_to_num(score, posinf=0, neginf=0)
            own = means[:, piece.groups]
            own[0] = np.add.reduce(shares)
            shares /= own[0]
            pulls = root * summed(weighted(score, piece.column)) * shares
            slopes = pulls - effects * shares
            own[1:4] = np.add.reduce(slopes), self.nodes[:, 0] @ slopes, np.add.reduce(effects * pulls)
            if piece.density.dispersion:
                slopes = summed(piece.density.by_dispersion(moved, dispersion)[0])
                own[4] = np.add.reduce(np.where(shares > 0, slopes * shares, 0))
            mean_score[piece.rows] = np.einsum("kn,kn->n", shares.repeat(piece.sizes, axis=1), score)

        threads.each(integrate, self.pieces, len(self.pieces) > 2)
        loss = -float(np.log(means[0]).sum())
        return Integral(loss, mean_score, -means[1], 1 + widths * means[2], means[3].sum(), means[4].sum())
