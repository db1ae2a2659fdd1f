"""Proximal Newton steps for the elastic net, taken for all the rows and for every fold together.

Arrays have one row for each sample: all the rows first, then each fold's training rows. Coefficients
hold the intercept first. The loss is the deviance over twice the sample's weight.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array
from glmkit.models.elastic_net.samples import Samples

BARRED = 1e100  # a lasso weight that no gradient can overcome
DAMPING = 1e-11  # lets duplicated columns be solved for, and leaves the solution where it is
SLACK = 1 + 1e-9  # rounding alone does not free a coefficient from zero
FEW_COLUMNS = 50
_KEPT_CELLS = 20_000_000  # of the columns that all the samples keep from one penalty to the next


def solve_positive(matrix: Array, ridge: Any, right: Array, least_damping: float = DAMPING) -> Array:
    """Solve (matrix + diag(ridge)) step = right, overwriting a matrix that may be singular."""
    diagonal = np.abs(matrix.diagonal())
    for damping in (least_damping, 1e-7, 1e-3):
        matrix.flat[:: len(matrix) + 1] = diagonal * (1 + damping) + ridge
        _, step, failed = scipy.linalg.lapack.dposv(matrix.T, right, lower=True)
        if not failed:
            return np.asarray(step)
    return np.full(right.shape, np.nan)


@dataclass
class Gram:
    """The information about the slopes, as a matrix."""

    matrix: Array

    def times(self, vector: Array) -> Array:
        return np.asarray(self.matrix @ vector)

    def solve(self, active: Array, ridge: Array, right: Array) -> Array:
        return solve_positive(self.matrix.take(active, 0).take(active, 1), ridge, right)


class GrowingGram:
    """The centred information about the columns asked for so far, while the rows' weights stay the same."""

    def __init__(self, x: Array, weights: Array, inverse: float) -> None:
        self.x, self.weights, self.inverse = x, weights, inverse
        self.columns, self.means, self.matrix = np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros((0, 0))
        self.factor = np.empty((0, len(weights)))

    def include(self, wanted: Array) -> None:
        """Add the columns that a mask marks."""
        wanted = wanted.copy()
        wanted[self.columns] = False
        new, old = wanted.nonzero()[0], len(self.columns)
        if not len(new):
            return
        if (size := old + len(new)) > len(self.factor):  # room for more spares a copy at each addition
            more = size - len(self.factor) + size // 4 * bool(old)
            self.factor, self.matrix = (
                np.pad(self.factor, ((0, more), (0, 0))),
                np.pad(self.matrix, (0, more)),
            )
        x = self.x[new]
        means = x @ self.weights * self.inverse
        self.factor[old:size] = (x - means[:, None]) * np.sqrt(self.weights)
        cross = self.factor[old:size] @ self.factor[:size].T
        self.matrix[old:size, :size], self.matrix[:size, old:size] = cross, cross.T
        self.columns, self.means = np.concatenate([self.columns, new]), np.concatenate([self.means, means])

    def times(self, vector: Array) -> Array:
        return np.asarray(self.matrix[: len(vector), : len(vector)] @ vector)

    def solve(self, active: Array, ridge: Array, right: Array) -> Array:
        return Gram(self.matrix).solve(active, ridge, right)


class Kernel:
    """Σ x xᵀ / scale² over a set of columns: rows × rows, and cheap to update as the set changes."""

    def __init__(self, x: Array, scales: Array) -> None:
        self.x, self.scales = x, scales
        self.members = np.zeros(len(x))
        self.matrix: Any = 0.0

    def over(self, columns: Array) -> Array:
        members = np.zeros(len(self.x))
        members[columns] = 1
        changed = np.flatnonzero(members != self.members)
        part = self.x[changed] / self.scales[changed, None]
        self.matrix = self.matrix + (part.T * (members - self.members)[changed]) @ part
        self.members = members
        return np.asarray(self.matrix)


@dataclass
class Factored:
    """The information about more slopes than there are rows, as (x root)(x root)ᵀ."""

    x: Array
    root: Array
    columns: Array
    kernel: Kernel

    def times(self, vector: Array) -> Array:
        return np.asarray(self.x @ (self.root @ (vector @ self.x @ self.root)))

    def solve(self, active: Array, ridge: Array, right: Array) -> Array:
        x = self.x if len(active) == len(self.x) else self.x[active]
        if len(active) <= 1.5 * len(self.root) or not ridge.any():
            factor = x @ self.root
            return solve_positive(factor @ factor.T, ridge, right)
        if not ridge.all():
            return self.solve_in_parts(active, ridge, right)
        # Woodbury's identity. The ridge is one number times the squared scales.
        columns = self.columns[active]
        inner = self.root.T @ self.kernel.over(columns) @ self.root
        strength = ridge[0] / self.kernel.scales[columns[0]] ** 2
        dual = solve_positive(inner, strength, right / ridge @ x @ self.root, least_damping=0) * strength
        return np.asarray((right - x @ (self.root @ dual)) / ridge)

    def solve_in_parts(self, active: Array, ridge: Array, right: Array) -> Array:
        """Profile out the unpenalised columns, since Woodbury's identity needs a ridge on every one."""
        free, step = ridge == 0, np.zeros(len(active))
        factor = self.x[active[free]] @ self.root
        dual = solve_positive(factor @ factor.T, 0, factor)
        rest = replace(self, root=self.root - self.root @ factor.T @ dual)
        pull = (self.x @ (self.root @ (right[free] @ dual)))[active]
        step[~free] = rest.solve(active[~free], ridge[~free], (right - pull)[~free])
        moved = np.bincount(active, step, len(self.x)) @ self.x @ self.root
        step[free] = solve_positive(factor @ factor.T, 0, right[free] - factor @ moved)
        return step


def minimise(
    information: Gram | GrowingGram | Factored, gradient: Array, start: Array, lasso: Array, ridge: Array
) -> Array:
    """The minimum of a penalised quadratic whose downhill gradient at `start` is `gradient`; NaN on failure.

    An active-set method: no move raises the objective, and coefficients come and go in groups.
    """
    slopes, free, settled = start.copy(), lasso == 0, False
    for turn in range(100 + 10 * len(slopes)):
        signs = np.sign(slopes)
        held = (signs != 0) | free
        members = held.copy()
        if settled or not turn:
            excess = np.abs(gradient) - lasso * SLACK
            entering = ((excess > 0) & ~held).nonzero()[0]
            if settled and not len(entering):
                return slopes
            if len(entering) > 8:
                entering = entering[np.argsort(-excess[entering])[: 8 + np.count_nonzero(held) // 2]]
            signs[entering], members[entering] = np.sign(gradient[entering]), True
        signs[free] = 0
        residual = gradient - lasso * signs - ridge * slopes
        while True:
            active = members.nonzero()[0]
            step = np.zeros(len(slopes))
            if len(active):
                step[active] = information.solve(active, ridge[active], residual[active])
            crossing = (slopes + step) * signs < 0
            backwards = crossing & ~held
            if not backwards.any():
                break
            members &= ~backwards
        if (settled and len(active) == np.count_nonzero(held)) or np.isnan(step.sum()):
            return slopes + step
        settled = not crossing.any()
        if not settled:
            # Stop where the first coefficient reaches zero, unless zeroing all that cross is better.
            shares = np.where(crossing, -slopes / step, np.inf)
            share, clipped = shares.min(), np.where(crossing, -slopes, step)
            gain = clipped @ (residual - (information.times(clipped) + ridge * clipped) / 2)
            partial = np.where(shares == share, -slopes, share * step)
            step = clipped if gain > (share - share**2 / 2) * (residual @ step) else partial
        slopes += step
        gradient = gradient - information.times(step)
    return slopes * np.nan


def minimise_together(
    matrices: Array, gradient: Array, start: Array, lasso: Array, ridge: Array
) -> tuple[Array, Array]:
    """Guess the signs of several small problems and solve them at once. Also says which guesses held."""
    free, diagonal = lasso == 0, np.arange(start.shape[1])
    signs = np.sign(np.where(start != 0, start, gradient * (np.abs(gradient) > lasso * SLACK))) * ~free
    active = (signs != 0) | free
    systems = matrices * (active[:, :, None] & active[:, None, :])
    systems[:, diagonal, diagonal] += DAMPING * matrices[:, diagonal, diagonal] + ridge + ~active
    try:
        step = np.linalg.solve(systems, ((gradient - lasso * signs - ridge * start) * active)[..., None])
    except np.linalg.LinAlgError:
        return start.copy(), np.zeros(len(start), dtype=bool)
    slopes = start + step[..., 0]
    stays_out = np.abs(gradient - (matrices @ step)[..., 0]) <= lasso * SLACK
    return slopes, np.where(active, slopes * signs >= 0, stays_out).all(1)


def cost(coefficients: Array, lasso: Array, ridge: Array) -> Array:
    """Each sample's penalty."""
    slopes = np.abs(coefficients[:, 1:])
    return np.asarray(np.vecdot(slopes, lasso + ridge * slopes / 2))


class ProximalNewton:
    """Follows the solution from one penalty to the next, on a quadratic model of the loss at `centre`."""

    def __init__(self, samples: Samples, l1_ratio: float) -> None:
        self.samples, self.l1_ratio = samples, l1_ratio
        count, columns = samples.scales.shape
        self.solution = samples.start()
        self.centre = self.solution.copy()
        self.loss, self.gradient, self.weights = samples.derivatives(self.centre)
        self.drift = np.zeros_like(self.centre)
        if samples.wide:
            self.kernels = [Kernel(samples.x, scales) for scales in samples.scales]
            self.grams: dict[int, GrowingGram] = {}
            self.working = np.zeros((count, columns), dtype=bool)
        else:
            self.information = samples.information(self.centre[0])
            self.informed_at = np.tile(self.centre[0], (count, 1))
            self.refresh(exact=False)
        self.free = np.zeros(0, dtype=np.intp)  # the positions of the slopes without a penalty
        self.solve(None, 1e-12, iterations=100)
        self.drift[:] = 0

    def release(self) -> None:
        """Go on from the null model to the fit of the unpenalised columns."""
        self.free = np.flatnonzero(self.samples.unpenalised)
        for _ in range(2):  # the second takes up what damping left of the first
            self.solve(None, 1e-12, iterations=100)
            self.drift[:] = 0

    def size(self, change: Array) -> Array:
        """About the most that a change of coefficients can move any row's linear predictor."""
        scaled = change * self.samples.reach
        return np.asarray(np.sqrt(np.vecdot(scaled, scaled)))

    def strengths(self, penalty: float | None) -> tuple[Array, Array]:
        """The lasso and ridge weights of each sample's slopes."""
        samples = self.samples
        lasso = np.full(samples.scales.shape, BARRED)
        if penalty is not None:
            np.copyto(lasso, penalty * self.l1_ratio * samples.scales, where=samples.varies)
        ridge = (penalty or 0) * (1 - self.l1_ratio) * samples.scales**2
        if len(self.free):
            lasso[:, self.free], ridge[:, self.free] = BARRED * ~samples.varies[:, self.free], 0
        return lasso, ridge

    def solve(self, penalty: float | None, tolerance: float, iterations: int = 20) -> Array:
        """Move `solution` to this penalty, or to an infinite one for None. Says which samples converged."""
        samples = self.samples
        lasso, ridge = self.strengths(penalty)
        done = np.zeros(len(lasso), dtype=bool)
        # The gamma and Tweedie losses are nearly linear in a row far below its mean, which takes more steps.
        for iteration in range(iterations * (10 if samples.bend else 1)):
            target = self.screened_step(lasso, ridge, ~done) if samples.wide else self.step(lasso, ridge)
            failed = ~np.isfinite(target.sum(1))
            self.solution = target = np.where(failed[:, None], self.centre, target)
            if not iteration:
                predicted = target
            done = (self.error(target, exact=iteration > 4) <= tolerance) & ~failed
            if done.all() and not samples.wide:
                break
            # At the last penalty the first step fell short of the solution by `drift`, and so will this one.
            trial = target if iteration else target + self.drift * ((target != 0) & ~done[:, None])
            self.descend(trial, target, lasso, ridge, done)
            if not samples.wide:
                self.refresh(exact=iteration > 2)
                continue
            done &= ~((np.abs(self.gradient[:, 1:]) > lasso * SLACK) & ~self.working).any(1)
            if done.all():
                break
        if not done.all():
            self.solution = np.where(done[:, None], self.solution, self.centre)
        self.drift = (self.solution - predicted) * done[:, None]
        return done

    def error(self, target: Array, exact: bool) -> Array:
        """The error that remains after a step: its size times the relative error of the information."""
        if self.samples.quadratic:
            return np.zeros(len(target))
        change = target - self.centre
        size = self.size(change)
        if exact:  # collinear columns can trade coefficients without moving the fit
            size = np.abs(change[:, 1:] @ self.samples.x + change[:, :1]).max(1)
        staleness = 0 if self.samples.wide else self.size(self.centre - self.informed_at)
        if not self.samples.convex:  # the curvature is floored, so its error does not shrink with the step
            staleness = staleness + 1
        return np.asarray(size * (size + staleness))

    def pull(self) -> Array:
        """The size of each slope's gradient in all the rows, at `solution`."""
        gradient = self.gradient[0]
        if not self.samples.wide:
            gradient = gradient - self.information[0] @ (self.solution[0] - self.centre[0])
        return np.asarray(np.abs(gradient[1:]))

    def objective(self, penalty: float) -> float:
        """The objective of all the rows at `solution`."""
        loss = self.deviance() / (2 * self.samples.totals[0])
        return float(loss + cost(self.solution, *self.strengths(penalty))[0])

    def deviance(self) -> float:
        """The deviance of all the rows at `solution`, which lies where the quadratic model holds."""
        change = self.solution[0] - self.centre[0]
        curvature = 0 if self.samples.wide else self.information[0] @ change / 2
        loss = max(self.loss[0] - change @ (self.gradient[0] - curvature), 0.0)
        return float(2 * self.samples.totals[0] * loss)

    def descend(self, trial: Array, target: Array, lasso: Array, ridge: Array, done: Array) -> None:
        """Move the centre to `trial`, or else as far towards `target` as lowers the objective."""
        before = self.loss + cost(self.centre, lasso, ridge)
        for halvings in range(1, 60):
            loss, gradient, weights = self.samples.derivatives(trial)
            # A short step is safe, and its gain may be lost in the rounding of the deviance.
            lower = loss + cost(trial, lasso, ridge) <= before
            good = done | lower | (self.size(trial - self.centre) < 1e-3)
            if good.all():
                self.centre, self.loss, self.gradient, self.weights = trial, loss, gradient, weights
                return
            trial = np.where(good[:, None], trial, self.centre + (target - self.centre) / 2**halvings)

    def refresh(self, exact: bool) -> None:
        """Renew the information where it is stale. Folds near the whole sample's fit use its row weights."""
        if self.samples.quadratic:
            return
        few = self.centre.shape[1] <= FEW_COLUMNS
        if self.weights is not None and few and len(self.centre) <= 21:  # so small that exact is cheapest
            self.information, self.informed_at = self.samples.products(self.weights), self.centre.copy()
            return
        limit = 0.0 if exact else 0.3 if few else 1.5
        stale = self.size(self.centre - self.informed_at) > limit
        if stale[0]:
            near = self.size(self.centre - self.centre[0]) <= limit
            self.information[near] = self.samples.information(self.centre[0])[near]
            self.informed_at[near] = self.centre[0]
            stale &= ~near
        for sample in np.flatnonzero(stale).tolist():
            self.information[sample] = self.samples.information(self.centre[sample], sample)[0]
            self.informed_at[sample] = self.centre[sample]

    def step(self, lasso: Array, ridge: Array) -> Array:
        """The minimum of each sample's quadratic model, with the intercept profiled out."""
        matrices, gradient = self.information[:, 1:, 1:], self.gradient[:, 1:]
        inverse = self.samples.intercept / self.information[:, 0, :1].clip(1e-300)
        sums = self.information[:, 0, 1:]
        means = sums * inverse
        matrices = matrices - means[:, :, None] * sums[:, None, :]
        start, centre = self.solution[:, 1:], self.centre[:, 1:]
        gradient = gradient - means * self.gradient[:, :1] - (matrices @ (start - centre)[..., None])[..., 0]
        slopes, solved = start.copy(), np.zeros(len(start), dtype=bool)
        if start.shape[1] <= FEW_COLUMNS:
            slopes, solved = minimise_together(matrices, gradient, start, lasso, ridge)
        for k in np.flatnonzero(~solved):
            slopes[k] = minimise(Gram(matrices[k]), gradient[k], start[k], lasso[k], ridge[k])
        shift = self.gradient[:, 0] * inverse[:, 0] - np.vecdot(means, slopes - centre)
        return np.column_stack([self.centre[:, 0] + shift, slopes])

    def screened_step(self, lasso: Array, ridge: Array, unfinished: Array) -> Array:
        """As `step`, on only the columns that are in the model or close to entering it."""
        target = self.centre.copy()
        near = (self.centre[:, 1:] != 0) | (np.abs(self.gradient[:, 1:]) >= 0.95 * lasso)

        def step(k: int) -> None:
            assert self.weights is not None
            inverse = self.samples.intercept / max(self.weights[k].sum(), 1e-300)
            columns, means, information = self._screened(k, near[k], self.weights[k], inverse)
            self.working[k] = False
            self.working[k, columns] = True
            start, gradient = (
                self.centre[k, 1:][columns],
                self.gradient[k, 1:][columns] - means * self.gradient[k, 0],
            )
            slopes = minimise(information, gradient, start, lasso[k][columns], ridge[k][columns])
            target[k, 1:][columns] = slopes
            target[k, 0] += self.gradient[k, 0] * inverse - means @ (slopes - start)

        threads.each(step, np.flatnonzero(unfinished).tolist(), parallel=near.sum(1).min() > 200)
        return target

    def _screened(
        self, sample: int, near: Array, weights: Array, inverse: float
    ) -> tuple[Array, Array, GrowingGram | Factored]:
        """Columns that take in those that are `near`, their means, and their centred information."""
        all_x, count = self.samples.x, np.count_nonzero(near)
        if count > 1.5 * len(weights):
            columns = near.nonzero()[0]
            x = all_x if count == len(all_x) else all_x[columns]
            root = ((np.eye(len(weights)) - weights[:, None] * inverse) * np.sqrt(weights))[:, weights > 0]
            return columns, x @ weights * inverse, Factored(x, root, columns, self.kernels[sample])
        gram = self.grams.get(sample)
        if gram is None or len(gram.columns) > 1.2 * count + 20:
            gram = GrowingGram(all_x, weights, inverse)
        if self.samples.quadratic and len(self.centre) * count * len(weights) < _KEPT_CELLS:
            self.grams[sample] = gram
        gram.include(near)
        return gram.columns, gram.means, gram
