"""The elastic net on arrays: one fit, the path of fits, and cross-validation along the path."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, GlmkitError, check_number
from glmkit.families import Binomial, Family, Gaussian, Poisson
from glmkit.families.family import Observed
from glmkit.models.elastic_net.samples import BLOCK_CELLS, Samples, row_runs
from glmkit.models.elastic_net.solver import ProximalNewton

PATH_TOLERANCE = 3e-4  # a generous bound on the error in any row's linear predictor


@dataclass(frozen=True)
class OnePenalty:
    """The fit at one penalty. Slopes are on the columns' own scale."""

    penalty: float
    intercept: float
    slopes: Array
    deviance: float
    null_deviance: float
    converged: bool


@dataclass(frozen=True)
class PenaltyPath:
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
    @quietly
    def deviance_explained(self) -> Array:
        return np.asarray(1 - self.deviances / self.null_deviance)


@dataclass(frozen=True)
class PenaltySearch:
    """The held-out deviance per unit of weight along a path, and whether every fold converged."""

    path: PenaltyPath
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

    def penalty(self, rule: str) -> float:
        """The penalty that the rule "min" or "1se" chooses."""
        return float(self.path.penalties[self.minimum if rule == "min" else self.one_standard_error])


class ElasticNet:
    """Minimises deviance / (2 Σw) + penalty (l1_ratio ‖b‖₁ + (1 − l1_ratio) ‖b‖² / 2).

    The slopes b are those of the standardised columns. A constant column gets a slope of zero.
    Results say whether they converged; warning the user is left to the caller.

    Parameters
    ----------
    x : array of shape (columns, rows)
        Finite, and without the intercept. It is overwritten.
    data : Observed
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
        self, x: Array, data: Observed, offset: Array | None, family: Family, l1_ratio: float, intercept: bool
    ) -> None:
        check_number("l1_ratio", l1_ratio, 0, 1, closed=True)
        if not isinstance(family, Gaussian | Binomial | Poisson) or family.link.name != family.default_link:
            raise GlmkitError(
                f"The elastic net cannot fit the {family.name} family on the {family.link.name} link. "
                "Use 'gaussian', 'binomial' or 'poisson', each on its default link."
            )
        self.family, self.l1_ratio, self.intercept = family, float(l1_ratio), intercept
        self.x, self.y, self.weights, self.offset = x, data.y, data.weights, offset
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
        for columns in row_runs(slice(0, len(self.x)), max(BLOCK_CELLS // len(self.y), 1)):
            self.x[columns, : len(order)] = self.x[columns].take(order, 1)
        self.x, self.y, self.positions = self.x[:, : len(order)], self.y[order], self.positions[order]
        self.weights = None if self.weights is None else self.weights[order]
        self.offset = None if self.offset is None else self.offset[order]

    def _null(self, samples: Samples) -> tuple[ProximalNewton, float, float]:
        """A solver at the null model, its deviance, and the penalty at which glmnet's grid starts."""
        solver = ProximalNewton(samples, self.l1_ratio)
        gradient = solver.gradient[0]
        if not samples.wide:
            gradient = gradient - solver.information[0] @ (solver.solution[0] - solver.centre[0])
        largest = float(np.abs(gradient[1:]).max(initial=0)) / max(self.l1_ratio, 1e-3)
        return solver, solver.deviance(), largest

    def _unscaled(self, coefficients: Array) -> tuple[Any, Array]:
        slopes = coefficients[..., 1:] / self.scales + 0.0  # adding zero turns -0.0 into 0.0
        return coefficients[..., 0] - slopes @ self.centres, slopes

    @quietly
    def fit(self, penalty: float) -> OnePenalty:
        """The fit at one penalty, to about ten digits."""
        check_number("penalty", penalty, 0, closed=True)
        if not penalty and self.varies.sum() + self.intercept > len(self.y):
            raise DataError(
                f"penalty=0 has no unique fit with {self.varies.sum()} columns and {len(self.y)} rows. "
                "Give a penalty above zero."
            )
        with threads.single_blas():
            samples = Samples(self)
            solver, null_deviance, largest = self._null(samples)
            # Each fit starts the next, which keeps the active set small and Newton's steps short.
            if self.l1_ratio or not samples.quadratic:
                stages = largest / 2.0 ** np.arange(1, 41 if penalty else 14)
                for stage in stages[stages > penalty]:
                    solver.solve(stage, 0.1)
            converged = solver.solve(penalty, 1e-11)[0]
            if samples.quadratic:  # a step from the residuals wins back what cross-products lose
                solver.centre = solver.solution
                solver.loss, solver.gradient, solver.weights = samples.derivatives(solver.centre)
                converged = solver.solve(penalty, 0)[0]
        intercept, slopes = self._unscaled(solver.solution[0])
        deviance = solver.deviance()
        return OnePenalty(penalty, float(intercept), slopes, deviance, float(null_deviance), bool(converged))

    @quietly
    def path(self) -> PenaltyPath:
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

    def _walk(self, samples: Samples, by_row: bool) -> tuple[PenaltyPath, Array, Array]:
        """The path, its held-out deviances, and where every sample converged."""
        records, held_out, waiting = [], [], []
        deviances: list[float] = []
        with threads.single_blas():
            solver, null_deviance, largest = self._null(samples)
            already_exact = self.intercept and self.offset is None and not np.ptp(self.y)
            if already_exact or not (largest > 0 and null_deviance > 0):
                raise DataError(
                    "Every penalty gives the same fit, because no predictor varies with the response. "
                    "Check that the response and at least one predictor are not constant."
                )
            smallest = largest * (0.01 if len(self.y) < len(self.x) else 1e-4)
            for step, penalty in enumerate(np.geomspace(largest, smallest, 100)):
                converged = solver.solve(penalty, PATH_TOLERANCE)
                records.append((penalty, solver.solution[0].copy(), converged))
                deviances.append(solver.deviance())
                last = step == 99 or self._stalled(1 - np.array(deviances[-5:]) / null_deviance)
                if len(converged) > 1:
                    waiting.append(solver.solution)
                    if last or len(waiting) * solver.solution.size > 1_000_000:
                        held_out.append(samples.held_out(np.array(waiting), by_row))
                        waiting = []
                if last:
                    break
        penalties, solutions, flags = map(np.array, zip(*records, strict=True))
        intercepts, slopes = self._unscaled(solutions)
        path = PenaltyPath(penalties, intercepts, slopes, np.array(deviances), null_deviance, flags[:, 0])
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
