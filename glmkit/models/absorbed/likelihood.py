"""The likelihood of a GLM in which the absorbed effects, and any θ, are estimated afresh in each fit."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.grouped.absorption import Absorption, Projection, within
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Rows
from glmkit.engine.solve import SAME_DEVIANCE, Controls, Solution
from glmkit.families import Family, NegativeBinomial, Poisson
from glmkit.formula import limits
from glmkit.models.absorbed.solver import AbsorbedFit, Solver
from glmkit.models.glm.densities import density_of
from glmkit.models.glm.likelihood import GlmLikelihood


class WithoutIntercept:
    """The groups take the intercept's place. Its column stays in the design, but is never a parameter."""

    def parameters(self, columns: Array) -> Array:
        return np.concatenate([[False], columns[1:]])

    def columns(self, free: Array) -> Array:
        return np.concatenate([[True], free[1:]])


class GivenEffects(WithoutIntercept, GlmLikelihood):
    """The likelihood of the rows, with their groups' effects as they were estimated."""


def dense_design(problem: Problem, held: Array | None) -> tuple[Rows, Array, Array]:
    """The rows, all their columns, and the offset with the part of any coefficients that are held."""
    rows = problem.source
    assert isinstance(rows, Rows)
    remedy = "Absorb any large factor too."
    limits.check_limit(
        rows.size * rows.layout.width, limits.DENSE_CELLS // 4, "The model matrix has", "cells", remedy
    )
    design = rows.design.matrix()
    offset = np.zeros(rows.size) if held is None else held @ design
    return rows, design, offset if rows.outcome.offset is None else offset + rows.outcome.offset


@dataclass(frozen=True)
class ThetaFit:
    """The family at the estimate of θ, the standard error of log θ, and −2 log-likelihood."""

    family: Family
    log_error: float
    deviance: float


@dataclass(frozen=True, eq=False)
class AbsorbedLikelihood(WithoutIntercept, GroupedLikelihood):
    """Fits start from the linear predictor `near`. With θ to estimate, the deviance is −2 log-likelihood in full."""

    absorption: Absorption
    family: Family
    near: Array | None = None

    def __post_init__(self) -> None:
        vars(self)["fixed_dispersion"] = self.family.fixed_dispersion

    def rank(self, problem: Problem) -> int:
        rows, design, _ = dense_design(problem, None)
        return 1 + int(
            within(Projection(self.absorption, rows.outcome.weights), design, problem.free).estimable.sum()
        )

    def fit(
        self, problem: Problem, budget: int, held: Array | None = None
    ) -> tuple[AbsorbedFit, ThetaFit | None]:
        rows, design, offset = dense_design(problem, held)

        def under(family: Family, near: Array | None) -> AbsorbedFit:
            fit = Solver(self.absorption, family, design, problem.free, rows.outcome, offset).solve(
                budget, near
            )
            params = fit.solution.params if held is None else fit.solution.params + held
            return replace(fit, solution=replace(fit.solution, params=params, weights_at=params))

        if not math.isnan(getattr(self.family, "theta", 0)):
            return under(self.family, self.near), None
        density, link = density_of(self.family, rows.outcome), self.family.link

        def at(alpha: float) -> Family:
            return NegativeBinomial(1 / alpha, link) if alpha else Poisson(link)

        def alternate(alpha: float) -> tuple[AbsorbedFit, ThetaFit]:
            """Fit the means and 1/θ in turn, from this value of it."""
            fit = under(at(alpha), self.near)

            def slope(value: float) -> float:
                """Of the negative log-likelihood in 1/θ, at the present means."""
                return float(density.by_dispersion(fit.eta, value)[0].sum() + density.constant(value)[1])

            for _ in range(budget):
                high = max(2 * alpha, 0.1)
                while slope(high) < 0 and high < 1e8:
                    high *= 10
                low = alpha
                while low and slope(low) >= 0:  # the nearest peak, since 0 may be another
                    low = low / 2 if low > 1e-3 else 0.0
                new = (
                    0.0 if slope(low) >= 0 else scipy.optimize.brentq(slope, low, high, xtol=1e-14, rtol=1e-9)
                )
                if abs(new - alpha) <= 1e-7 * new:
                    break
                alpha, fit = new, under(at(new), fit.eta if fit.separated is None else None)
            else:
                fit = replace(fit, solution=replace(fit.solution, converged=False))
            curvature = (slope(alpha * 1.0001) - slope(alpha * 0.9999)) * alpha / 2e-4
            loss = density.derivatives(fit.eta, alpha)[0] + density.constant(alpha)[0]
            return fit, ThetaFit(at(alpha), curvature**-0.5 if curvature > 0 else math.nan, 2 * loss)

        first = alternate(0.0)
        if not isinstance(first[1].family, Poisson):
            return first
        # A Poisson fit can follow a few large counts so closely that it hides a higher peak.
        second = alternate(1.0)
        return second if second[1].deviance < first[1].deviance - SAME_DEVIANCE else first

    def maximise(self, problem: Problem, controls: Controls, start: Array | None, held: Array) -> Solution:
        fit, theta = self.fit(problem, controls.budget, held)
        return fit.solution if theta is None else replace(fit.solution, deviance=theta.deviance)
