"""The negative binomial likelihood with log θ as one more parameter, so that every refit estimates θ again."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from glmkit.arrays import Array, total, weighted
from glmkit.engine.likelihood import Curvature, Pass, Sums
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Block, Source
from glmkit.engine.starts import rough_maximum
from glmkit.families import Family, NegativeBinomial, Poisson
from glmkit.families.special import rising_factorial
from glmkit.models.glm.likelihood import GlmLikelihood


class NegativeBinomialLikelihood(GlmLikelihood):
    """Its deviance is −2 log-likelihood in full, since the saturated model depends on θ."""

    extras = 1

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.canonical, self.multimodal, self.follows_r = False, True, False

    def other_starts(self, problem: Problem, held: Array) -> Iterator[Array]:
        """The Poisson fit, which is the limit as θ grows, with the θ that its residuals suggest."""
        link = self.family.link
        poisson = replace(problem, likelihood=GlmLikelihood(Poisson(link)), free=problem.free[:-1])
        beta = rough_maximum(poisson, held[:-1])

        def moments(block: Block) -> Array:
            y, mu = block.outcome.y, link.inverse(block.predictor(beta))
            return np.asarray(total(np.array([mu * mu, (y - mu) ** 2 - y]), block.outcome.weights))

        squares, excess = problem.reduce(moments)
        # Without any excess variance, the Poisson is a peak of its own.
        yield np.r_[beta, np.log(squares / excess if excess > 0 else 1e12 * (1 + squares))]

    def _at_estimate(self, params: Array) -> GlmLikelihood:
        return GlmLikelihood(NegativeBinomial(math.exp(np.clip(params[-1], -30, 30)), self.family.link))

    def working_weights(self, block: Block, params: Array) -> Array:
        return self._at_estimate(params).working_weights(block, params[:-1])

    def starts_near(self, problem: Problem, params: Array, root: Array, unit: float) -> Iterator[Array]:
        at_estimate = self._at_estimate(params)
        if at_estimate.multimodal:
            yield from (
                np.r_[beta, params[-1]]
                for beta in at_estimate.starts_near(problem, params[:-1], root[:-1], unit)
            )

    def evaluate(self, block: Block, params: Array, curvature: Curvature) -> Sums:
        outcome, link = block.outcome, self.family.link
        y, weights, theta = outcome.y, outcome.weights, np.exp(params[..., -1:])
        eta = block.predictor(params[..., :-1])
        mu = link.inverse(eta)
        log_mu, growth = (eta, 1.0) if link.name == "log" else (np.log(mu), link.derivative(eta) / mu)
        spread, share = np.log1p(mu / theta), mu / (mu + theta)
        distinct, tally = outcome.tally
        rising = [part @ tally for part in rising_factorial(distinct, theta)]
        constant = rising[0] - scipy.special.gammaln(distinct + 1) @ tally
        loglik = constant + total(y * log_mu - (y + theta) * spread, weights)
        shrunk, rest = (y + theta) * share, theta / (mu + theta)
        row_information = mu * rest * growth**2
        if curvature == "observed":
            row_information = shrunk * rest * growth**2
            if link.name != "log":
                above, below = (
                    link.derivative(at) / link.inverse(at) for at in (eta * (1 + 1e-5), eta * (1 - 1e-5))
                )
                row_information = row_information - (y - mu) * rest * (above - below) / (2e-5 * eta)
        deviance, score, row_information = self.within_edges(
            eta, -2 * loglik, weighted((y - mu) * rest * growth, weights), weighted(row_information, weights)
        )
        theta_score = rising[1] + total(shrunk - theta * spread, weights)
        scores = np.concatenate([block.x.transposed(score), theta_score[..., None]], axis=-1)
        if curvature == "none":
            return deviance, scores, None
        information = np.zeros((*params.shape, params.shape[-1]))
        information[..., :-1, :-1] = block.x.gram(row_information, signed=link.name != "log")
        information[..., -1, -1] = -rising[2] - total(theta * (2 * share - spread) - shrunk * rest, weights)
        return deviance, scores, information

    def with_global_terms(self, over_blocks: Pass, params: Array, sums: Sums) -> Sums:
        _, score, information = sums
        if information is not None:
            # The likelihood is not concave in log θ everywhere, so no step may exceed 2.
            own = np.abs(information[..., -1, -1])
            information[..., -1, -1] = np.maximum(own, np.abs(score[..., -1]) / 2) + 1e-12
        return sums

    def null_start(self, source: Source) -> Array:
        return np.asarray(np.r_[super().null_start(source), 0.0])
