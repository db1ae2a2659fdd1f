"""The elastic net on arrays: one fit, the path of fits, and cross-validation along the path."""

import itertools
import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.engine.penalised_solver import Newton
from glmkit.errors import DataError, GlmkitError, check_number
from glmkit.families import Binomial, Family, Gaussian, Poisson
from glmkit.families.family import Observed
from glmkit.formula.blocks import inner
from glmkit.report.progress import count_pass

BLOCK_CELLS = 32_768  # rows × samples in a block, so that its few temporaries stay in the cache
PATH_TOLERANCE = 3e-4  # a generous bound on the error in any row's linear predictor
LARGEST_LOGIT = math.log(1e5 - 1)  # cv.glmnet keeps held-out probabilities 1e-5 away from 0 and 1


@dataclass(frozen=True)
class PenalisedFit:
    """The fit at one penalty. Slopes are on the columns' own scale."""

    penalty: float
    intercept: float
    slopes: Array
    deviance: float
    null_deviance: float
    converged: bool


@dataclass(frozen=True)
class PenalisedPath:
    """The fits at falling penalties. `slopes` has a row for each penalty, on the columns' own scale."""

    penalties: Array
    intercepts: Array
    slopes: Array
    deviances: Array
    null_deviance: float
    converged: Array

    @property
    def nonzero(self) -> Array:
        return np.asarray(np.count_nonzero(self.slopes, axis=1))

    @property
    def deviance_explained(self) -> Array:
        return np.asarray(1 - self.deviances / self.null_deviance)


@dataclass(frozen=True)
class PenaltySearch:
    """The held-out deviance per unit of weight along a path, and whether every fold converged."""

    path: PenalisedPath
    mean: Array
    standard_error: Array
    converged: Array

    @property
    def minimum(self) -> int:
        """The position of the largest penalty with the least deviance."""
        return int(np.argmin(self.mean))

    @property
    def one_standard_error(self) -> int:
        """The position of the largest penalty within one standard error of the least deviance."""
        return int(np.argmax(self.mean <= (self.mean + self.standard_error)[self.minimum]))


class Samples:
    """All the rows, then the training rows of each fold, as passes over one matrix sorted by fold."""

    def __init__(self, net: "ElasticNet", edges: Array | None = None) -> None:
        self.x, self.family, self.intercept, self.reach = net.x, net.family, net.intercept, net.reach
        self.y, self.prior, self.offset = net.y, net.weights, net.offset
        columns, rows = self.x.shape
        self.quadratic = isinstance(self.family, Gaussian)
        self.wide = columns > max(rows / 2, 50) or columns >= rows
        self.edges = np.array([0, rows]) if edges is None else edges
        self.folds = [slice(*ends) for ends in itertools.pairwise(self.edges)]
        self.trains = np.ones((1, 1))  # samples × folds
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
            for part in _pieces(rows, min(size, 8192))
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
        self.varies = self.varies & self.sample_varies(self.x)
        self.scales = np.sqrt(
            np.where(self.varies, self.trains @ squares / self.totals[:, None] + between, 1)
        )

    def sample_varies(self, values: Array) -> Array:
        """For each sample and each row of `values`, whether it takes more than one value."""
        low, high = (
            extreme.reduceat(values, self.edges[:-1], axis=1) for extreme in (np.minimum, np.maximum)
        )
        return np.array([low[:, kept].min(1) < high[:, kept].max(1) for kept in self.trains > 0])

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

    def derivatives(self, coefficients: Array) -> tuple[Array, Array, Array | None]:
        """Each sample's loss and downhill gradient, and its row weights if the rows are few."""
        count_pass()
        if self.mask is not None:
            eta = np.where(self.mask, self.predictor(coefficients, slice(None)), 0)
            deviance, score, weights = self.family.derivatives(self.masked, eta)
            return deviance / 2, np.column_stack([score.sum(1), score @ self.x.T]), weights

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
            weights = self.family.derivatives(observed, self.predictor(coefficients, rows))[2]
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
            for rows in _pieces(self.folds[fold], max(BLOCK_CELLS // len(coefficients), 256)):
                eta = self.predictor(coefficients[:, fold + 1], rows)
                if isinstance(self.family, Binomial):
                    eta.clip(-LARGEST_LOGIT, LARGEST_LOGIT, out=eta)
                if by_row:
                    parts.append(self.family.row_deviance(self.y[rows], eta))
                else:
                    parts.append(self.family.derivatives(self.observed(rows), eta)[0][:, None])
            joined = np.hstack(parts)
            return (
                joined if by_row else joined.sum(1, keepdims=True) / self.row_weights[self.folds[fold]].sum()
            )

        deviances = np.hstack(threads.each(work, range(len(self.folds)), parallel=self.mask is None))
        return np.where(np.isnan(deviances), np.inf, deviances)


def _pieces(rows: slice, size: int) -> list[slice]:
    """Nearly equal runs of at most `size` rows."""
    length = rows.stop - rows.start
    count = -(-length // size)
    return [slice(*(rows.start + length * j // count for j in (i, i + 1))) for i in range(count)]


class ElasticNet:
    """Minimises deviance / (2 Σw) + penalty (l1_ratio ‖b‖₁ + (1 − l1_ratio) ‖b‖² / 2).

    The slopes b are those of the standardised columns. A constant column gets a slope of zero.
    Results say whether they converged; warning the user is left to the caller.

    Parameters
    ----------
    x : array of shape (columns, rows)
        Finite, and without the intercept. It is overwritten.
    observed : Observed
    offset : array or None
    family : Family
        Gaussian, binomial or Poisson, on its canonical link.
    l1_ratio : float
        1 for the lasso, 0 for ridge regression.
    intercept : bool
        Without one the columns are scaled but not centred, as in glmnet.
    """

    @quietly
    def __init__(
        self,
        x: Array,
        observed: Observed,
        offset: Array | None,
        family: Family,
        l1_ratio: float = 1.0,
        intercept: bool = True,
    ) -> None:
        check_number("l1_ratio", l1_ratio, 0, 1, closed=True)
        if not isinstance(family, Gaussian | Binomial | Poisson) or family.link.name != family.default_link:
            raise GlmkitError(
                f"The elastic net cannot fit the {family.name} family on the {family.link.name} link. "
                "Use 'gaussian', 'binomial' or 'poisson', each on its default link."
            )
        self.family, self.l1_ratio, self.intercept = family, float(l1_ratio), intercept
        self.x, self.y, self.weights, self.offset = x, observed.y, observed.weights, offset
        self.positions = np.arange(len(self.y))
        if self.weights is not None and not self.weights.all():
            self._take(np.flatnonzero(self.weights))
        x, rows = self.x, len(self.y)
        if not rows:
            raise DataError("No row has a weight above zero, so there is nothing to fit. Check the weights.")
        shares = np.full(rows, 1 / rows) if self.weights is None else self.weights / self.weights.sum()
        low, high = x.min(1), x.max(1)
        # A column that differs only by rounding would be blown up into a predictor.
        self.varies = high - low > 1e-14 * np.maximum(high, -low)
        means, spans = x @ shares, np.where(self.varies, high - low, np.inf)
        x -= means[:, None]
        x /= spans[:, None]  # keeps the squares within range
        spread = np.where(self.varies, np.sqrt(np.einsum("ji,ji,i->j", x, x, shares)), 1)
        x /= spread[:, None]
        self.centres, self.scales = means * intercept, spans * spread
        if not intercept:
            x += (means / self.scales)[:, None]
        self.reach = np.r_[1, np.maximum(high - self.centres, self.centres - low) / self.scales]

    def _take(self, order: Array) -> None:
        """Keep these rows, in this order."""
        for columns in _pieces(slice(0, len(self.x)), max(BLOCK_CELLS // len(self.y), 1)):
            self.x[columns, : len(order)] = self.x[columns].take(order, 1)
        self.x, self.y, self.positions = self.x[:, : len(order)], self.y[order], self.positions[order]
        self.weights = None if self.weights is None else self.weights[order]
        self.offset = None if self.offset is None else self.offset[order]

    def _null(self, samples: Samples) -> tuple[Newton, float, float]:
        """A solver at the null model, its deviance, and the penalty at which glmnet's grid starts."""
        newton = Newton(samples, self.l1_ratio)
        pull = newton.pull[0]
        if not samples.wide:
            pull = pull - newton.information[0] @ (newton.solution[0] - newton.anchor[0])
        largest = float(np.abs(pull[1:]).max(initial=0)) / max(self.l1_ratio, 1e-3)
        return newton, 2 * samples.totals[0] * newton.solution_loss(), largest

    def _unscaled(self, coefficients: Array) -> tuple[Any, Array]:
        slopes = coefficients[..., 1:] / self.scales + 0.0  # adding zero turns -0.0 into 0.0
        return coefficients[..., 0] - slopes @ self.centres, slopes

    @quietly
    def fit(self, penalty: float) -> PenalisedFit:
        """The fit at one penalty, to about ten digits."""
        check_number("penalty", penalty, 0, closed=True)
        if not penalty and self.varies.sum() + self.intercept > len(self.y):
            raise DataError(
                f"penalty=0 has no unique fit with {self.varies.sum()} columns and {len(self.y)} rows. "
                "Give a penalty above zero."
            )
        with threads.single_blas():
            samples = Samples(self)
            newton, null_deviance, largest = self._null(samples)
            # Each fit starts the next, which keeps the active set small and Newton's steps short.
            if self.l1_ratio or not samples.quadratic:
                stages = largest / 2.0 ** np.arange(1, 41 if penalty else 14)
                for stage in stages[stages > penalty]:
                    newton.solve(stage, 0.1)
            converged = newton.solve(penalty, 1e-11)[0]
            if samples.quadratic:  # a step from the residuals wins back what cross-products lose
                newton.anchor = newton.solution
                newton.loss, newton.pull, newton.weights = samples.derivatives(newton.anchor)
                converged = newton.solve(penalty, 0)[0]
        intercept, slopes = self._unscaled(newton.solution[0])
        deviance = float(2 * samples.totals[0] * newton.solution_loss())
        return PenalisedFit(
            penalty, float(intercept), slopes, deviance, float(null_deviance), bool(converged)
        )

    @quietly
    def path(self) -> PenalisedPath:
        """The fits on glmnet's default grid of penalties."""
        return self._walk(Samples(self), by_row=False)[0]

    @quietly
    def cross_validate(self, folds: Array) -> PenaltySearch:
        """The path, and the held-out deviance along it, given a fold label for each row."""
        labels, codes, sizes = np.unique(folds[self.positions], return_inverse=True, return_counts=True)
        if len(labels) < 2:
            raise DataError("All the rows are in one fold. Cross-validation needs at least two.")
        self._take(np.argsort(codes, kind="stable"))
        samples = Samples(self, np.r_[0, np.cumsum(sizes)])
        by_row = len(codes) < 3 * len(labels)  # as cv.glmnet does when folds are tiny
        path, deviances, converged = self._walk(samples, by_row)
        weights = samples.row_weights if by_row else samples.fold_sums(1.0)
        mean = np.average(deviances, 1, weights)
        variance = np.average((deviances - mean[:, None]) ** 2, 1, weights)
        return PenaltySearch(path, mean, np.sqrt(variance / (len(weights) - 1)), converged)

    def _walk(self, samples: Samples, by_row: bool) -> tuple[PenalisedPath, Array, Array]:
        """The path, its held-out deviances, and where every sample converged."""
        records, held_out, waiting = [], [], []
        deviances: list[float] = []
        with threads.single_blas():
            newton, null_deviance, largest = self._null(samples)
            already_exact = self.intercept and self.offset is None and not np.ptp(self.y)
            if already_exact or not (largest > 0 and null_deviance > 0):
                raise DataError(
                    "Every penalty gives the same fit, because no predictor varies with the response. "
                    "Check that the response and at least one predictor are not constant."
                )
            smallest = largest * (0.01 if len(self.y) < len(self.x) else 1e-4)
            for step, penalty in enumerate(np.geomspace(largest, smallest, 100)):
                converged = newton.solve(penalty, PATH_TOLERANCE)
                records.append((penalty, newton.solution[0].copy(), converged))
                deviances.append(2 * samples.totals[0] * newton.solution_loss())
                last = step == 99 or self._stalled(1 - np.array(deviances[-5:]) / null_deviance)
                if len(converged) > 1:
                    waiting.append(newton.solution)
                    if last or len(waiting) * newton.solution.size > 1_000_000:
                        held_out.append(samples.held_out(np.array(waiting), by_row))
                        waiting = []
                if last:
                    break
        penalties, solutions, flags = map(np.array, zip(*records, strict=True))
        intercepts, slopes = self._unscaled(solutions)
        path = PenalisedPath(penalties, intercepts, slopes, np.array(deviances), null_deviance, flags[:, 0])
        return path, np.vstack(held_out) if held_out else np.empty(0), np.asarray(flags.all(1))

    def _stalled(self, explained: Array) -> bool:
        """Whether glmnet ends its path, given the last five shares of deviance explained."""
        if len(explained) < 5:
            return False
        gain, least = explained[-1] - explained[-2], 1e-5
        if isinstance(self.family, Gaussian):
            least *= explained[-1]
        elif isinstance(self.family, Poisson):
            gain, least = explained[-1] - explained[0], 1e-4 * explained[-1]
        return bool(gain < least or explained[-1] > 0.999)
