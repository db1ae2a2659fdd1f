"""The elastic net on arrays: one fit, the path of fits, and cross-validation along the path."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, GlmkitError, check_number
from glmkit.families import Binomial, Family, Gamma, Gaussian, Poisson, Tweedie
from glmkit.families.family import Observed
from glmkit.models.elastic_net.samples import BLOCK_CELLS, Samples, row_runs
from glmkit.models.elastic_net.solver import ProximalNewton

PATH_TOLERANCE = 3e-4  # a generous bound on the error in any row's linear predictor


def check_family(family: Family) -> None:
    """Refuse a family or a link that the elastic net cannot fit."""
    if isinstance(family, Tweedie) and math.isnan(family.power):
        raise GlmkitError(
            "The elastic net cannot estimate a Tweedie power. Give one, as in gk.families.Tweedie(1.5)."
        )
    refusal = f"The elastic net cannot fit the {family.name} family on the {family.link.name} link."
    if isinstance(family, Gamma | Tweedie):
        if family.link.name != "log":
            raise GlmkitError(f"{refusal} Only the log link is offered: give link='log'.")
    elif not isinstance(family, Gaussian | Binomial | Poisson) or family.link.name != family.default_link:
        raise GlmkitError(
            f"{refusal} Use 'gaussian', 'binomial' or 'poisson', each on its default link, "
            "or 'gamma' or gk.families.Tweedie(power) on the log link."
        )


@dataclass(frozen=True)
class OnePenalty:
    """The fit at one penalty. Slopes are on the columns' own scale."""

    penalty: float
    intercept: float
    slopes: Array
    deviance: float
    null_deviance: float
    converged: bool
    several_minima: bool = False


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
        Gaussian, binomial or Poisson, on its canonical link; or gamma or Tweedie, on the log link.
    l1_ratio : float
        1 for the lasso, 0 for ridge regression.
    intercept : bool
        Without one the columns are scaled but not centred, as in glmnet.
    unpenalised : array of bool, optional
        Marks the columns that are left out of b. They must be independent.
    """

    @quietly
    def __init__(
        self,
        x: Array,
        data: Observed,
        offset: Array | None,
        family: Family,
        l1_ratio: float,
        intercept: bool,
        unpenalised: Array | None = None,
    ) -> None:
        check_number("l1_ratio", l1_ratio, 0, 1, closed=True)
        check_family(family)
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
        self.unpenalised = np.zeros(len(x), dtype=bool) if unpenalised is None else unpenalised
        self.rotation = self._condition(shares) if self.unpenalised.any() else None

    def _condition(self, shares: Array) -> Array | None:
        """Make the unpenalised columns orthonormal if they are nearly collinear, and give the way back.

        Any basis of them gives the same fit, and cross-products of such columns would lose its digits.
        """
        if not self.varies[self.unpenalised].all():
            raise DataError("An unpenalised column is constant. Drop it, and give the formula an intercept.")
        columns = self.x[self.unpenalised]
        triangle = np.linalg.qr((columns * np.sqrt(shares)).T, mode="r")
        if np.linalg.cond(triangle) < 100:
            return None
        rotation = np.linalg.inv(triangle).T
        self.x[self.unpenalised] = columns = rotation @ columns
        self.reach[1:][self.unpenalised] = np.abs(columns).max(1)
        return rotation

    def _take(self, order: Array) -> None:
        """Keep these rows, in this order."""
        for columns in row_runs(slice(0, len(self.x)), max(BLOCK_CELLS // len(self.y), 1)):
            self.x[columns, : len(order)] = self.x[columns].take(order, 1)
        self.x, self.y, self.positions = self.x[:, : len(order)], self.y[order], self.positions[order]
        self.weights = None if self.weights is None else self.weights[order]
        self.offset = None if self.offset is None else self.offset[order]

    def _null(self, samples: Samples) -> tuple[ProximalNewton, float, float]:
        """A solver with no penalised slope yet, the null deviance, and the penalty at which the grid starts."""
        solver = ProximalNewton(samples, self.l1_ratio)
        null_deviance, pull = solver.deviance(), solver.pull().max(initial=0)
        if self.unpenalised.any():
            solver.release()
            left = solver.pull().max(initial=0, where=~self.unpenalised)
            # What is left may be rounding. Without an intercept, the null model is too far off to judge by.
            pull = left if left > 1e-11 * pull * self.intercept else 0
        return solver, null_deviance, float(pull) / max(self.l1_ratio, 1e-3)

    def _grid(self, largest: float) -> Array:
        return np.geomspace(largest, largest * (0.01 if len(self.y) < len(self.x) else 1e-4), 100)

    def _unscaled(self, coefficients: Array) -> tuple[Any, Array]:
        slopes = coefficients[..., 1:].copy()
        if self.rotation is not None:
            slopes[..., self.unpenalised] = slopes[..., self.unpenalised] @ self.rotation
        slopes = slopes / self.scales + 0.0  # adding zero turns -0.0 into 0.0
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
            several = False
            if not samples.convex and largest:  # the route can decide the minimum, so try the path's too
                other, grid = self._null(samples)[0], self._grid(largest)
                for stage in grid[grid > penalty]:
                    other.solve(stage, PATH_TOLERANCE)
                if other.solve(penalty, 1e-11)[0]:
                    apart = solver.solution[0] - other.solution[0]
                    several = bool(converged and np.abs(apart[0] + apart[1:] @ self.x).max() > 1e-3)
                    if not converged or other.objective(penalty) < solver.objective(penalty):
                        solver, converged = other, True
        intercept, slopes = self._unscaled(solver.solution[0])
        deviance = solver.deviance()
        return OnePenalty(
            penalty, float(intercept), slopes, deviance, float(null_deviance), bool(converged), several
        )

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
            unexplained = solver.deviance()
            already_exact = self.intercept and self.offset is None and not np.ptp(self.y)
            if self.unpenalised.any() and not (largest > 0 and unexplained > 0):
                raise DataError(
                    "Every penalty gives the same fit, because the unpenalised terms leave nothing for any "
                    "other to explain. Name fewer in unpenalised=, or use gk.glm."
                )
            if already_exact or not (largest > 0 and null_deviance > 0):
                raise DataError(
                    "Every penalty gives the same fit, because no predictor varies with the response. "
                    "Check that the response and at least one predictor are not constant."
                )
            for step, penalty in enumerate(self._grid(largest)):
                converged = solver.solve(penalty, PATH_TOLERANCE)
                records.append((penalty, solver.solution[0].copy(), converged))
                deviances.append(solver.deviance())
                last = step == 99 or self._stalled(1 - np.array(deviances[-5:]) / unexplained)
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
