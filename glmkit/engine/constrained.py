"""Profile bounds where the means must stay within their range, by sequential quadratic programming.

A bound is the furthest that a parameter can go while the deviance stays below a limit and every row's
linear predictor stays inside its edges. Only the rows that a step would take outside are ever collected.
"""

import math
from dataclasses import replace

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.likelihood import FAR_OUT, RowLikelihood
from glmkit.engine.problem import Point, Problem
from glmkit.engine.rank import Inverse, analyse_rank, invert
from glmkit.engine.rows import Block
from glmkit.engine.solve import Solution
from glmkit.engine.starts import default_start

# A step may use this share of a row's distance to an edge, since the deviance of some rows is infinite there.
_SHARE = 0.99
# Rows stay this far inside, as a share of the mean's distance, so that rounding cannot cross an edge.
_MARGIN = 1e-10
# Where the edges stop a parameter before the deviance does, a multiplier this many times Wald's is infinite.
_GREATEST_MULTIPLIER = 1e5


def _nearest_inside(point: Array, rows: Array, room: Array) -> Array:
    """The u nearest to a point with rows · u ≤ room, by Lawson and Hanson's least-distance programming."""
    excess = rows @ point - room
    if (worst := excess.max(initial=0)) <= 0:
        return point
    system = np.vstack([-rows.T, excess / worst])
    unit = 1.0 * (np.arange(len(system)) == len(point))
    try:
        weights = scipy.optimize.nnls(system, unit, maxiter=10 * len(rows) + 30)[0]
    except (RuntimeError, np.linalg.LinAlgError):  # the quick method can cycle where many edges meet
        weights = scipy.optimize.lsq_linear(system, unit, (0, np.inf), method="bvls", tol=1e-14).x
    residual = system @ weights - unit
    return np.asarray(point - worst * residual[:-1] / residual[-1])


class Edges:
    """The constraints on a fit whose deviance has one trough. A row's distance is `constants` + `rows` · params."""

    def __init__(self, problem: Problem, solution: Solution) -> None:
        assert isinstance(problem.likelihood, RowLikelihood)
        self.solution, self.likelihood, self.least = solution, problem.likelihood, solution.deviance
        if solution.divergence is not None:
            problem = replace(problem, free=solution.divergence.without_pivots(problem.free))
        self.problem = problem = replace(problem, basis_change=analyse_rank(problem).basis_change)
        self.lift = np.eye(len(problem.free)) if problem.lift is None else problem.lift
        self.params = params = np.linalg.solve(self.lift, solution.params)
        self.start = problem.evaluate(params, "none")
        if not self.start.valid:  # rounding in the change of basis has crossed an edge
            self.start = problem.evaluate(params + 1e-8 * (default_start(problem, params) - params), "none")
        self.rows, self.constants = np.zeros((0, len(params))), np.zeros(0)
        self.centre = self.likelihood.centre(problem.source) or 0.0
        self.reach = min(abs(self.centre - edge) for edge, _ in self.likelihood.edges)
        self.margin = _MARGIN * self.reach
        self.null_information = problem.reduce(self._information_at_centre)

    def _information_at_centre(self, block: Block) -> Array:
        eta = np.full(len(block.outcome.y), self.centre)
        return block.x.gram(self.likelihood.derivatives(block.outcome, eta)[2])

    def _inverse(self, params: Array) -> Inverse:
        """The inverse of the observed information, from differences of the rows' scores.

        Near an edge the usual formula is a difference of huge numbers. A trace of the null model's
        information makes this one definite where the deviance is linear.
        """
        likelihood, centre, reach = self.likelihood, self.centre, self.reach

        def information(block: Block) -> Array:
            eta = block.predictor(params)
            distance = np.minimum(likelihood.clearance(eta[:, None]), reach)
            shift = np.copysign(1e-4 * distance + 1e-8 * reach, centre - eta)
            here, near = (likelihood.derivatives(block.outcome, own)[1] for own in (eta, eta + shift))
            return block.x.gram(np.maximum((here - near) / shift, 0))

        return invert(self.problem.reduce(information) + 1e-3 * self.null_information, self.problem.free)

    def _collect(self, params: Array, step: Array) -> bool:
        """Add the rows that a step takes furthest past their limit. False if there are none."""
        edges, margin, size = self.likelihood.edges, self.margin, len(params)

        def crossing(block: Block) -> list[tuple[float, float, Array]]:
            eta, change = block.predictor(params), block.x.times(step)
            found: list[tuple[float, float, Array]] = []
            for edge, inward in edges:
                distance = inward * (eta - edge)
                excess = -inward * change - (1 + _SHARE) / 2 * (distance - margin) - margin / 4
                if len(beyond := np.flatnonzero(excess > 0)):
                    worst = beyond[np.unique(-excess[beyond], return_index=True)[1][:size]]
                    marks = np.zeros((len(worst), len(eta)))
                    marks[np.arange(len(worst)), worst] = inward
                    found += zip(excess[worst], distance[worst], block.x.transposed(marks), strict=True)
            return found

        found = sorted(self.problem.reduce(crossing), key=lambda own: -own[0])[: 2 * size]
        # A row that is held already crosses only by rounding.
        held = self.constants + self.rows @ params - margin
        found = [own for own in found if not ((self.rows == own[2]).all(1) & (held < own[1])).any()]
        if not found:
            return False
        rows = np.array([own[2] for own in found])
        self.rows = np.vstack([self.rows, rows])
        self.constants = np.r_[self.constants, [own[1] for own in found] - rows @ params]
        return True

    def _step(
        self, point: Point, root: Array, target: Array, limit: float, guess: float
    ) -> tuple[Array, float, bool]:
        """The step that takes the quadratic model of the deviance to its limit, and its Lagrange multiplier.

        The flag says that the edges end the step before the limit does.
        """
        score, along, rows = point.score @ root, target @ root, -self.rows @ root
        lengths = np.linalg.norm(rows, axis=1).clip(min=1e-300)
        room = _SHARE * (self.constants + self.rows @ point.params - self.margin) / lengths
        rows, length = rows / lengths[:, None], float(np.linalg.norm(along))

        def white(log_multiplier: float) -> Array:
            return _nearest_inside(score + math.exp(log_multiplier) * along, rows, room)

        def excess(log_multiplier: float) -> float:
            step = white(log_multiplier)
            return float(point.deviance + step @ (step - 2 * score) - limit)

        wald = math.log((math.sqrt(limit - self.least) + float(np.linalg.norm(score))) / length)
        here, reach = math.log(guess) if guess else wald, math.log(_GREATEST_MULTIPLIER)
        stride = 0.05 if (low := excess(here) < 0) else -0.05
        while abs(here - wald) < reach:
            if (excess(here + stride) < 0) != low:
                here = scipy.optimize.brentq(excess, here, here + stride, xtol=1e-8)
                break
            here, stride = float(np.clip(here + stride, wald - reach - 1, wald + reach + 1)), 4 * stride
        multiplier = math.exp(min(max(here, wald - reach + 1), wald + reach - 1))
        return root @ white(here), multiplier, here - wald >= reach

    def _still_certain(self, point: Point) -> bool:
        """Whether any separated rows are still far out, as they may not be under a column with a far origin."""
        if (divergence := self.solution.divergence) is None:
            return True
        direction = np.linalg.solve(self.lift, divergence.direction) * divergence.push / FAR_OUT

        def nearest(block: Block) -> float:
            moved = np.abs(block.x.times(direction)) > 1e-6
            return float(np.abs(block.predictor(point.params)).min(where=moved, initial=np.inf))

        return bool(self.problem.reduce(nearest, min) > 30)

    def _bound(self, which: int, side: float, rise: float) -> float:
        problem, target = self.problem, side * self.lift[which]
        point, multiplier = self.start, 0.0
        for _ in range(40):
            if not point.valid or (inverse := self._inverse(point.params)).doubtful:
                break
            for _ in range(30):
                step, multiplier, at_edge = self._step(
                    point, inverse.root, target, self.least + rise, multiplier
                )
                if not self._collect(point.params, step):
                    break
            else:
                break
            # The step's length on the null model's scale bounds what it does to any one parameter.
            settled = step @ self.null_information @ step < 1e-8 * rise
            if settled and (at_edge or abs(point.deviance - self.least - rise) < 1e-3 * rise):
                if not self._still_certain(point):
                    break
                return side * float(max(target @ (point.params + step), target @ self.params))
            for halvings in range(12):
                trial = problem.evaluate(point.params + step / 2**halvings, "none")
                gain = 2 * multiplier * (target @ step) / 2**halvings
                if trial.valid and trial.deviance - point.deviance < gain + 1e-3 * rise:
                    break
            point = trial
        return math.nan

    def bound(self, which: int, side: float, rise: float) -> float:
        """One bound of a parameter, or NaN if the steps do not settle."""
        if self.solution.divergence is not None and self.solution.divergence.signs[which] != 0:
            return math.nan
        try:
            return self._bound(which, side, rise)
        except (RuntimeError, ValueError, np.linalg.LinAlgError):  # the least-squares solver gave up
            return math.nan
