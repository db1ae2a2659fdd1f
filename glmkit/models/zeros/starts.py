"""A zero-inflated likelihood can have several peaks, according to which part explains the zeros."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glmkit.arrays import Array, weighted
from glmkit.engine.newton import newton_until
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Rows
from glmkit.engine.starts import default_start, rough_maximum
from glmkit.families import Binomial, Family, Poisson
from glmkit.models.distributional.likelihood import DistributionalLikelihood
from glmkit.models.glm.likelihood import GlmLikelihood


class InflatedLikelihood(DistributionalLikelihood):
    multimodal = True

    def _starts(self, sample: Problem, rows: Rows, held: Array) -> Iterator[Array]:
        """The zero part with all the zeros, with hardly any, and with only those that it predicts best."""
        outcome, (free, _), (beta, _) = rows.outcome, self.split(sample.free), self.split(held)

        def glm(part: int, family: Family, own: Rows) -> Array:
            return rough_maximum(
                Problem(own, GlmLikelihood(family), free[part], sample.basis_change), beta[part], 1.0
            )

        zeros = glm(1, Binomial(), rows.with_outcome(y=1.0 * (outcome.y == 0), offset=None))
        # The zeros keep a little weight, so that a level without other counts stays finite.
        positive = rows.with_outcome(weights=weighted(np.where(outcome.y > 0, 1, 0.02), outcome.weights))
        lowered, extras = 3.0 * (np.arange(len(zeros)) == 0), np.ones(self.extras)
        yield np.r_[glm(0, Poisson(), positive), zeros, extras]
        yield np.r_[every := glm(0, Poisson(), rows), -lowered, 0 * extras]
        if np.count_nonzero(free[1]) > 1:
            yield np.r_[every, 3 * zeros - lowered, 0 * extras]

    def other_starts(self, problem: Problem, held: Array) -> Iterator[Array]:
        """The distinct peaks that a sample of the rows shows, if there are several."""

        def peaks(rows: Rows) -> list[Array]:
            sample = replace(problem, source=rows)
            found: list[Array] = []
            for start in (default_start(sample, held), *self._starts(sample, rows, held)):
                if not (point := sample.evaluate(np.where(problem.free, start, held))).valid:
                    continue
                unit = sample.unit(point.deviance)
                point = newton_until(sample, point, 1e-2 * unit, 15)[0]
                if all(point.squared_distance(other) > 0.5 * unit for other in found):
                    found.append(point.params)
            return found if len(found) > 1 else []

        return iter(problem.source.on_sample(max(3000, 60 * int(problem.free.sum())), peaks) or [])
