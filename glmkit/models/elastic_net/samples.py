"""The rows of an elastic net, and of each of its folds, as passes over one dense matrix."""

import itertools
import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array
from glmkit.errors import DataError
from glmkit.families import Binomial, Gamma, Gaussian, Tweedie
from glmkit.families.family import Derivatives, Observed
from glmkit.formula.blocks import inner
from glmkit.report.progress import count_pass

if TYPE_CHECKING:
    from glmkit.models.elastic_net.path import ElasticNet

BLOCK_CELLS = 32_768  # rows × samples in a block, so that its few temporaries stay in the cache
_GRADIENT_CELLS = 250_000
LARGEST_LOGIT = math.log(1e5 - 1)  # cv.glmnet keeps held-out probabilities 1e-5 away from 0 and 1


class Samples:
    """All the rows, then the training rows of each fold, as passes over one matrix sorted by fold."""

    def __init__(self, net: "ElasticNet", edges: Array | None = None) -> None:
        self.x, self.family, self.intercept, self.reach = net.x, net.family, net.intercept, net.reach
        self.y, self.prior, self.offset = net.y, net.weights, net.offset
        self.unpenalised = net.unpenalised
        columns, rows = self.x.shape
        self.quadratic = isinstance(self.family, Gaussian)
        # On the log link, a row's curvature is its expected information plus `bend` times its score.
        self.bend = self.family.power - 1 if isinstance(self.family, Tweedie) else 0.0
        if isinstance(self.family, Gamma):
            self.bend = 1.0
        self.convex = self.bend <= 1
        self.wide = columns > max(rows / 2, 50) or columns >= rows
        self.edges = np.array([0, rows]) if edges is None else edges
        self.folds = [slice(*ends) for ends in itertools.pairwise(self.edges)]
        self.trains = np.ones((1, 1))  # samples × folds: 1 where the sample trains on the fold
        self.scales, self.varies = np.ones((1, columns)), net.varies[None]
        if edges is not None:
            self.trains = np.vstack([np.ones(len(self.folds)), 1 - np.eye(len(self.folds))])
        self.row_weights = np.ones(rows) if self.prior is None else self.prior
        self.totals = self.trains @ self.fold_sums(1.0)
        if edges is not None:
            self.standardise_folds()
        size = max(BLOCK_CELLS // len(self.trains), 256)
        self.blocks = [
            (k, part, self.observed(part))
            for k, rows in enumerate(self.folds)
            for part in row_runs(rows, min(size, 8192))
        ]
        # With few rows, one block with zero weights on the held-out rows takes far fewer calls.
        self.mask = None
        if self.wide or rows <= size:
            self.mask = np.repeat(self.trains, np.diff(self.edges), axis=1)
            self.masked = Observed(self.y, self.mask * self.row_weights / self.totals[:, None])

    def observed(self, rows: slice) -> Observed:
        return Observed(self.y[rows], None if self.prior is None else self.prior[rows])

    def fold_sums(self, values: Any) -> Array:
        return np.add.reduceat(values * self.row_weights, self.edges[:-1])

    def standardise_folds(self) -> None:
        """Find each sample's standard deviations. Scaling its penalty by them is as good as scaling x."""
        sizes = self.fold_sums(1.0)
        means, squares = np.empty((2, len(sizes), len(self.x)))
        for k, rows in enumerate(self.folds):
            means[k] = self.x[:, rows] @ self.row_weights[rows] / sizes[k]
            squares[k] = (self.x[:, rows] - means[k, :, None]) ** 2 @ self.row_weights[rows]
        shares = self.trains * sizes / self.totals[:, None]
        between = np.array([share @ (means - share @ means) ** 2 for share in shares])
        low, high = (extreme.reduceat(self.x, self.edges[:-1], 1) for extreme in (np.minimum, np.maximum))
        self.varies = self.varies & [low[:, kept].min(1) < high[:, kept].max(1) for kept in self.trains > 0]
        within = self.trains @ squares / self.totals[:, None]
        self.scales = np.sqrt(np.where(self.varies, within + between, 1))

    def start(self) -> Array:
        """Coefficients near each sample's null model."""
        coefficients = np.zeros((len(self.trains), len(self.x) + 1))
        if self.intercept:
            coefficients[:, 0] = self.family.link(self.trains @ self.fold_sums(self.y) / self.totals)
            if not np.isfinite(coefficients).all():
                where = " once one of the folds is held out" if np.isfinite(coefficients[0, 0]) else ""
                raise DataError(
                    f"The response takes only one value{where}, so the intercept has no finite estimate. "
                    "Use data in which the rarer outcome occurs in several rows."
                )
            if self.offset is not None:
                coefficients[:, 0] -= self.trains @ self.fold_sums(self.offset) / self.totals
        return coefficients

    def predictor(self, coefficients: Array, rows: slice) -> Array:
        slopes = coefficients[..., 1:]
        used: Any = slice(None)
        if self.wide and np.count_nonzero(slopes) < len(self.x) / 2:
            used = np.flatnonzero(np.atleast_2d(slopes).any(0))
        flat = slopes[0] if slopes.shape[:-1] == (1,) else slopes  # BLAS is slow on a matrix of one row
        eta = (flat[..., used] @ self.x[used, rows]).reshape(*slopes.shape[:-1], -1)
        eta += coefficients[..., :1]
        return np.asarray(eta if self.offset is None else np.add(eta, self.offset[rows], out=eta))

    def row_derivatives(self, observed: Observed, eta: Array) -> Derivatives:
        """The deviance, and each row's score and curvature. Newton's steps need the observed curvature."""
        deviance, score, weights = self.family.derivatives(observed, eta)
        if self.bend:  # the floor keeps the quadratic model convex
            weights = np.maximum(weights + self.bend * score, weights * (1e-10 if self.convex else 1e-2))
        return deviance, score, weights

    def derivatives(self, coefficients: Array) -> tuple[Array, Array, Array | None]:
        """Each sample's loss and downhill gradient, and its row weights if the rows are few."""
        count_pass()
        if self.mask is not None:
            eta = np.where(self.mask, self.predictor(coefficients, slice(None)), 0)
            deviance, score, weights = self.row_derivatives(self.masked, eta)
            runs = row_runs(slice(0, len(self.x)), max(_GRADIENT_CELLS // self.x.shape[1], 1))
            slopes = threads.each(lambda run: inner(score, self.x[run]), runs, parallel=len(runs) > 2)
            return deviance / 2, np.column_stack([score.sum(1), *slopes]), weights

        def work(block: tuple[int, slice, Observed]) -> Array:
            fold, rows, observed = block
            deviance, score, _ = self.family.derivatives(observed, self.predictor(coefficients, rows))
            sums = np.column_stack([deviance / 2, score.sum(1), inner(score, self.x[:, rows])])
            sums[fold + 1 : fold + 2] = 0  # the sample that holds this fold out, if there is one
            return sums

        sums = threads.fold(work, self.blocks, lambda a, b: a + b) / self.totals[:, None]
        return sums[:, 0], sums[:, 1:], None

    def products(self, weights: Array, rows: slice = slice(None)) -> Array:
        """Σ weight x xᵀ with the intercept's column first, for each row of `weights`."""
        root = np.sqrt(weights)[..., None, :]
        factor = np.empty((*weights.shape[:-1], len(self.x) + 1, weights.shape[-1]))
        factor[..., :1, :] = root
        np.multiply(self.x[:, rows], root, out=factor[..., 1:, :])
        return inner(factor, factor) if factor.ndim == 2 else np.asarray(factor @ factor.mT)

    def information(self, coefficients: Array, sample: int | None = None) -> Array:
        """The information of one sample, or of each, at one set of coefficients."""
        count_pass()
        chosen = slice(None) if sample is None else slice(sample, sample + 1)

        def work(block: tuple[int, slice, Observed]) -> dict[int, Array]:
            fold, rows, observed = block
            weights = self.row_derivatives(observed, self.predictor(coefficients, rows))[2]
            return {fold if sample is None else 0: self.products(weights, rows)}

        def merge(sums: dict[int, Array], more: dict[int, Array]) -> dict[int, Array]:
            return sums | {fold: part + sums.get(fold, 0) for fold, part in more.items()}

        blocks = [block for block in self.blocks if sample is None or block[0] + 1 != sample]
        sums = threads.fold(work, blocks, merge) if self.mask is None else reduce(merge, map(work, blocks))
        parts = np.array(list(sums.values()))
        combined = np.tensordot(self.trains, parts, 1) if sample is None else parts
        return np.asarray(combined / self.totals[chosen, None, None])

    def held_out(self, coefficients: Array, by_row: bool) -> Array:
        """The mean held-out deviance of each fold, or of each row, for a stack of solutions."""
        count_pass()

        def work(fold: int) -> Array:
            parts = []
            for rows in row_runs(self.folds[fold], max(BLOCK_CELLS // len(coefficients), 256)):
                eta = self.predictor(coefficients[:, fold + 1], rows)
                if isinstance(self.family, Binomial):
                    eta.clip(-LARGEST_LOGIT, LARGEST_LOGIT, out=eta)
                if by_row:
                    parts.append(self.family.row_deviance(self.y[rows], eta))
                else:
                    parts.append(self.family.derivatives(self.observed(rows), eta)[0][:, None])
            joined = np.hstack(parts)
            weight = self.row_weights[self.folds[fold]].sum()
            return joined if by_row else joined.sum(1, keepdims=True) / weight

        deviances = np.hstack(threads.each(work, range(len(self.folds)), parallel=self.mask is None))
        return np.where(np.isnan(deviances), np.inf, deviances)


def row_runs(rows: slice, size: int) -> list[slice]:
    """Nearly equal runs of at most `size` rows."""
    length = rows.stop - rows.start
    count = -(-length // size)
    return [slice(*(rows.start + length * j // count for j in (i, i + 1))) for i in range(count)]
