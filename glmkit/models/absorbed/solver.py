"""Fits a GLM with absorbed effects by Newton's method, on the design within its groups.

Only the coefficients and the linear predictor are kept from step to step. Every step lies in the span of
the design and the effects, however roughly its equations were solved.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import EPSILON, Array, total, weighted
from glmkit.engine.grouped.absorption import TIGHT, Absorption, Projection, Within, within
from glmkit.engine.likelihood import SATURATED
from glmkit.engine.rank import invert
from glmkit.engine.rows import SMALL_ROWS, Outcome
from glmkit.engine.separation import Divergence
from glmkit.engine.solve import Solution
from glmkit.errors import DataError
from glmkit.families import Family
from glmkit.models.glm.likelihood import GlmLikelihood
from glmkit.report.progress import count_pass

# The last step moves no weight by more than this share, and has this Newton decrement: on small data, and on large.
_AT_REST = (1e-7, 1e-12), (1e-3, 1e-3)
# Under separation a step moves some rows outwards by at least the first, and no other by more than the second.
_RUNNING, _RESTING = 0.02, 1e-4
# On large data the columns are taken within their groups again once a linear predictor has moved by the first.
# The information's relative error is under the square of the drift, so the second will do for the last step.
_MOST_DRIFT, _LAST_DRIFT = 1.2, 0.025


@dataclass(frozen=True, eq=False)
class AbsorbedFit:
    """`columns` are the design within its groups, which `whitening` makes orthonormal under the `weights`."""

    solution: Solution
    eta: Array
    columns: Array
    whitening: Array
    score: Array
    weights: Array
    separated: Array | None


@dataclass(frozen=True)
class _Step:
    params: Array
    eta: Array
    decrement: float
    root: Array


class Solver:
    """`design` has all the layout's columns. The `offset` takes in any coefficients that are held."""

    def __init__(
        self,
        absorption: Absorption,
        family: Family,
        design: Array,
        free: Array,
        outcome: Outcome,
        offset: Array,
    ) -> None:
        self.absorption, self.family, self.likelihood = absorption, family, GlmLikelihood(family)
        self.design, self.free, self.outcome, self.offset = design, free, outcome, offset
        self.projection = Projection(absorption, outcome.weights)
        self.whole = self.within = within(self.projection, design, free)
        self.sides, self.unit_weight = self.likelihood.perfect_sides(outcome.y), float(np.mean(outcome.prior))
        # How far any row's linear predictor has moved since the columns were last taken within their groups.
        self.drift = 0.0
        self.is_linear = self.likelihood.constant_information and self.likelihood.canonical

    def _at(self, eta: Array) -> tuple[float, Array, Array]:
        count_pass()
        deviance, score, weights = self.likelihood.within_edges(
            eta, *self.family.derivatives(self.outcome, eta)
        )
        return float(deviance) if math.isfinite(np.add.reduce(score)) else math.inf, score, weights

    def _root(self, project: bool) -> Array:
        """Of the inverse information, if the columns are taken within their groups under the present weights."""
        if project and not self.is_linear:
            self.projection.remove(self.within.columns)
            self.drift = 0.0
        return invert(self.projection.gram(self.within.columns), np.ones(len(self.within.columns), bool)).root

    def _step(self, score: Array, weights: Array, tolerance: float) -> _Step:
        """The effects' step, and then the coefficients' on what that leaves of the score.

        That is Newton's step if the columns are orthogonal to the effects, and nearly so after a small `drift`.
        """
        columns, groups = self.within.columns, self.absorption.design
        if not self.is_linear:
            self.projection = Projection(self.absorption, weights, tolerance)
        root = self._root(len(score) <= SMALL_ROWS or self.drift > _MOST_DRIFT)
        size = math.sqrt(score @ np.divide(score, weights, out=np.zeros(len(score)), where=weights > 0))
        eta = groups.times(self.projection.solve(groups.transposed(score), size))
        coefficients = root @ (columns @ (score - weights * eta if self.drift else score) @ root)
        eta += coefficients @ columns
        return _Step(self.within.basis @ coefficients, eta, float(eta @ score), root)

    def _first(self, near: Array | None) -> tuple[Array, Array, tuple[float, Array, Array]]:
        """A step from a linear predictor nearby, or from the responses, unless the constant mean is better."""
        family, outcome, zeros = self.family, self.outcome, np.zeros(len(self.free))
        eta = family.link(family.starting_mean(outcome.y, outcome.prior)) if near is None else near
        _, score, weights = family.derivatives(outcome, eta)
        choices = []
        if math.isfinite(np.add.reduce(pull := score + weights * (eta - self.offset))):
            self.drift = 0.0 if self.is_linear else _MOST_DRIFT  # a rough step will do
            step = self._step(pull, weights, 1e-4)
            choices.append((step.params, self.offset + step.eta))
        if not self.is_linear:
            mean = family.link(
                np.average(family.starting_mean(outcome.y, outcome.prior), weights=outcome.weights)
            )
            choices.append((zeros, self.offset + (mean - np.mean(self.offset))))
        best = min(
            ((*choice, self._at(choice[1])) for choice in choices),
            key=lambda own: np.nan_to_num(own[2][0], nan=np.inf),
        )
        if not math.isfinite(best[2][0]):
            raise DataError(
                "No effects give every row a mean in the family's range. Use the family's default link."
            )
        return best

    def _without(self, rows: Array, step: _Step) -> tuple[Within, _Step] | None:
        """The design without rows that a step carries outwards, and that step with the other rows held exactly still.

        None if holding those still stops the rows too, which are then not separated.
        """
        projection = Projection(self.absorption, weighted(1.0 * ~rows, self.outcome.weights))
        rest = within(projection, self.design, self.whole.estimable)
        eta, params = step.eta.copy(), step.params.copy()
        for _ in range(2):
            projection.remove(eta[None])
            coefficients = rest.columns @ weighted(eta, projection.weights)
            eta -= coefficients @ rest.columns
            params -= rest.basis @ coefficients
        others_move = np.abs(eta[~rows]).max(initial=0) > 1e-9 * np.abs(eta).max()
        if others_move or (eta * self.sides)[rows].min() < _RUNNING / 2:
            return None
        return rest, _Step(params, np.where(rows, eta, 0), 0.0, step.root)

    def _divergence(self, direction: Array) -> Divergence | None:
        """The coefficients that the rows left do not determine. A sign is certain if one direction sets it."""
        basis, lengths = self.within.null_vectors, self.whole.lengths
        if not basis.size:
            return None
        moving = basis != 0
        alone = (moving[:, moving.sum(0) == 1].any(1) & (moving.sum(1) == 1)) | (basis.shape[1] == 1)
        direction = basis @ direction[self.whole.estimable & ~self.within.estimable]
        certain = alone & (np.abs(direction) * lengths > 1e-6 * (np.abs(direction) * lengths).max())
        signs = np.where(moving.any(1), np.where(certain, np.sign(direction), np.nan), 0)
        return Divergence(direction, basis, signs, np.where(lengths > 0, lengths, 1))

    def solve(self, budget: int, near: Array | None = None) -> AbsorbedFit:
        params, eta, (deviance, score, weights) = self._first(near)
        family, count = self.family, float(np.sum(self.outcome.counts * np.ones(len(eta))))
        (at_rest, last_decrement), tolerance = _AT_REST[len(eta) > SMALL_ROWS], 1e-4
        separated, away, converged = np.zeros(len(eta), dtype=bool), None, False
        steps, self.drift = int(not self.is_linear), 0.0 if self.is_linear else math.inf
        for _ in range(budget):
            steps += 1
            stepping = weights
            if not self.likelihood.canonical:  # scoring creeps in small groups
                stepping = np.fmax(family.curvature(eta, score, weights), weights / 10)
            step = self._step(score, stepping, tolerance)
            unit = min(1.0, self.unit_weight) if family.fixed_dispersion else deviance / count
            noise = (100 * EPSILON) ** 2 * float(total(eta * eta, weights))
            movement = float(np.fmax.reduce(np.abs(step.eta) / family.room(eta), where=~separated, initial=0))
            if movement < at_rest and step.decrement <= last_decrement * unit + noise:
                params, eta, converged = params + step.params, eta + step.eta * ~separated, True
                break
            self.drift += movement
            tolerance = float(np.clip(movement**2 / 100, TIGHT, 1e-4))
            running = (step.eta * self.sides > _RUNNING) & ~separated
            resting = np.abs(step.eta[~(running | separated)]).max(initial=0) < _RESTING
            if running.any() and resting and step.decrement < 1e-4 * unit:
                lead = step if away is None else _combined(away, step, separated)
                if found := self._without(separated | running, lead):
                    (self.within, away), separated = found, separated | running
                    params, eta = _pushed(params, eta, away, self.sides, separated)
                    deviance, score, weights = self._at(eta)
                    self.drift = math.inf
                    continue
            for share in 0.5 ** np.arange(40):
                trial = self._at(moved := eta + share * step.eta * ~separated)
                if trial[0] <= deviance + 1e-12 * abs(deviance) + 1e-9 * unit:
                    break
            else:
                break
            params, eta, (deviance, score, weights) = params + share * step.params, moved, trial
        return self._finished(params, eta, step, steps, converged, away, separated)

    def _finished(
        self,
        params: Array,
        eta: Array,
        step: _Step,
        steps: int,
        converged: bool,
        away: _Step | None,
        separated: Array,
    ) -> AbsorbedFit:
        deviance, score, weights = self._at(eta)
        root = step.root
        if not self.is_linear and (self.drift > _LAST_DRIFT or not self.likelihood.canonical):
            if not self.likelihood.canonical:
                self.projection = Projection(self.absorption, weights, 1e-8)
            root = self._root(project=True)
        whole, divergence = self.whole, None if away is None else self._divergence(away.params)
        aliases = (whole.null_vectors, whole.lengths) if whole.null_vectors.size else (None, None)
        found = params, whole.estimable, self.within.basis @ root, params, deviance, steps, converged
        solution = replace(Solution(*found, False, False, *aliases), divergence=divergence)
        return AbsorbedFit(
            solution, eta, self.within.columns, root.T, score, weights, separated if away else None
        )


def _combined(old: _Step, new: _Step, separated: Array) -> _Step:
    """A direction that carries outwards both the rows known to be separated and those that a new step moves."""
    factor = 1 + max(float((-new.eta / old.eta)[separated].max()), 0)
    return _Step(new.params + factor * old.params, new.eta + factor * old.eta, 0.0, new.root)


def _pushed(params: Array, eta: Array, away: _Step, sides: Array, separated: Array) -> tuple[Array, Array]:
    """So far along a direction that the separated rows are certain."""
    push = max(float(((1.2 * SATURATED * sides - eta) / away.eta)[separated].max()), 0)
    return params + push * away.params, eta + push * away.eta
