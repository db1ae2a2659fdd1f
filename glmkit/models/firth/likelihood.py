"""Firth's logistic regression: the likelihood times the root determinant of the information."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import Curvature, Margin, Pass, Sums
from glmkit.engine.problem import Problem
from glmkit.engine.rank import invert
from glmkit.engine.rows import Block
from glmkit.engine.starts import rough_maximum
from glmkit.families import Family
from glmkit.formula.blocks import QuadraticForm
from glmkit.models.glm.likelihood import GlmLikelihood


class FirthLikelihood(GlmLikelihood):
    """The penalty covers the `penalised` columns even while some are held, so that nested fits compare."""

    def __init__(self, family: Family, penalised: Array | None = None) -> None:
        super().__init__(family)
        self.penalised, self.canonical, self.multimodal, self.follows_r = penalised, False, True, False

    def other_starts(self, problem: Problem, held: Array) -> Iterator[Array]:
        """The unpenalised fit, where a far-out row has no weight left, and that fit shrunk while that helps."""
        step = rough_maximum(replace(problem, likelihood=self.unpenalised()), held, 1e-9) - held
        least, share = math.inf, 1.0
        while share > 1e-12 and not (deviance := problem.evaluate(held + share * step).deviance) > least:
            least, share = deviance, share / 2
        yield held + step
        if share < 0.5:
            yield held + 2 * share * step

    def _trial_moves(self, block: Block, eta: Array, variance: Array, unit: float) -> tuple[Array, Array]:
        """The penalty rewards giving weight to a far-out row, so each row that could repay that is tried."""
        change = eta.clip(-2, 2) - eta
        decrement = np.where(np.abs(eta) > 4, np.log1p(variance / 4) - change**2 / variance, 0)
        return change[None], decrement[None] - 1

    def unpenalised(self) -> GlmLikelihood:
        return GlmLikelihood(self.family)

    def on_columns(self, estimable: Array) -> Self:
        return self if self.penalised is not None else type(self)(self.family, estimable)

    def evaluate(self, block: Block, params: Array, curvature: Curvature) -> Sums:
        eta = block.predictor(params)
        deviance, score, weights = self.family.derivatives(block.outcome, eta)
        return deviance, block.x.transposed(score), block.x.gram(weights)

    def with_global_terms(self, over_blocks: Pass, params: Array, sums: Sums) -> Sums:
        deviance, score, information = sums
        assert information is not None
        if not params.size:
            return sums
        size, family = params.shape[-1], self.family
        columns = np.ones(size, dtype=bool) if self.penalised is None else self.penalised
        inverses = [invert(matrix, columns) for matrix in information.reshape(-1, size, size)]
        forms, stack = [QuadraticForm(inverse.root) for inverse in inverses], params.reshape(-1, size)
        penalty = [2 * np.log(i.root[columns].diagonal()).sum() if i.definite else np.inf for i in inverses]

        def adjustments(block: Block) -> tuple[Array, Array]:
            gradients, grams = [], []
            for beta, form in zip(stack, forms, strict=True):
                eta = block.predictor(beta)
                mu = family.link.inverse(eta)
                variance = mu * (1 - mu)
                leverage = block.x.quadratic(form) * variance * block.outcome.prior * block.outcome.counts
                gradients.append(block.x.transposed(leverage * (0.5 - mu)))
                grams.append(block.x.gram(leverage * variance))
            return np.array(gradients), np.array(grams)

        # Each row gains half its leverage in successes and in failures; the information is that of such data.
        gradient, gram = over_blocks(adjustments)
        return (
            deviance + np.reshape(penalty, np.shape(deviance)),
            score + gradient.reshape(score.shape),
            information + gram.reshape(information.shape),
        )

    def margins(self, block: Block, params: Array) -> list[Margin]:
        """The penalty keeps every estimate finite."""
        return [Margin(m.directions, m.present, ~m.present) for m in super().margins(block, params)]
