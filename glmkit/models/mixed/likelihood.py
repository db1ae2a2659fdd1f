"""Fits a mixed model of any set of fixed terms. A fit without the random effects settles rank and separation."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Array, total
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rank import analyse_rank
from glmkit.engine.rows import Rows
from glmkit.engine.solve import Controls, Solution, maximise
from glmkit.errors import DataError
from glmkit.families import Family, Gaussian, NegativeBinomial, Poisson
from glmkit.formula import limits
from glmkit.models.glm.densities import density_of
from glmkit.models.glm.likelihood import GlmLikelihood
from glmkit.models.mixed.laplace import Laplace, LaplacePoint
from glmkit.models.mixed.linear import Linear, LinearPoint
from glmkit.models.mixed.minimise import CLOSE, EXACT, Minimum, search
from glmkit.models.mixed.structure import Structure

# On the scale of a link without edges, no data bound a variance as large as this.
RUNAWAY = 1e4


@dataclass(frozen=True, eq=False)
class FixedPart:
    """The `plain` fit, its linear predictor, and the design in the basis that its information whitens.

    Aliased columns are gone from that basis, and separated rows stay where the plain fit has put them.
    """

    rows: Rows
    plain: Solution
    columns: Array
    predictor: Array

    @classmethod
    def of(cls, problem: Problem, family: Family, held: Array | None = None) -> "FixedPart":
        rows = problem.source
        assert isinstance(rows, Rows)
        cells = rows.size * int(problem.free.sum())
        limits.check_limit(
            cells, limits.DENSE_CELLS // 4, "The model matrix has", "cells", "Use fewer fixed terms."
        )
        plain = maximise(Problem(rows, GlmLikelihood(family), problem.free), held=held)
        both = rows.per_row(lambda block: block.x.times(np.vstack([plain.root.T, plain.params])))
        if rows.outcome.offset is not None:
            both[-1] += rows.outcome.offset
        return cls(rows, plain, both, both[-1].copy())

    def solution(self, found: Minimum[Any], coefficients: Array, deviance: float) -> Solution:
        params = self.plain.params + self.plain.root @ coefficients
        return replace(
            self.plain,
            params=params,
            weights_at=params,
            deviance=deviance,
            iterations=found.iterations,
            converged=found.converged,
            on_boundary=False,
            several_peaks=found.several_peaks,
        )


@dataclass(frozen=True, eq=False)
class MixedLikelihood(GroupedLikelihood):
    """Its deviance is −2 log-likelihood in full. Fits start from the covariances and any dispersion `near`."""

    structure: Structure
    family: Family
    near: Array | None = None

    def rank(self, problem: Problem) -> int:
        return int(analyse_rank(problem).estimable.sum())

    def tolerance(self, problem: Problem) -> float:
        return EXACT if problem.small else CLOSE

    @abstractmethod
    def general(self, problem: Problem) -> tuple[FixedPart, Laplace, Minimum[LaplacePoint]]:
        """The maximum of the likelihood in all its parameters, none of which is profiled out."""


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The response is in units of `scale`, the residual standard deviation of the plain fit."""

    fixed: FixedPart
    objective: Linear
    scale: float

    def solution(self, found: Minimum[LinearPoint]) -> Solution:
        plain, outcome, objective = self.fixed.plain, self.fixed.rows.outcome, self.objective
        deviance = 2 * found.point.value + 2 * objective.df * math.log(self.scale)
        deviance -= float(np.sum(outcome.counts * np.log(outcome.prior)))
        if objective.reml:
            deviance -= 2 * np.linalg.slogdet(plain.root[plain.estimated])[1]
        solution = self.fixed.solution(found, self.scale * found.point.coefficients, deviance)
        return replace(solution, factor=plain.root @ found.point.inverse[:-1, :-1].T)


class LinearLikelihood(MixedLikelihood):
    fixed_dispersion = False

    def fit(
        self, problem: Problem, budget: int, reml: bool, held: Array | None = None, tolerance: float = CLOSE
    ) -> tuple[LinearFit, Minimum[LinearPoint]]:
        fixed = FixedPart.of(problem, self.family, held)
        outcome, (count, weight) = fixed.rows.outcome, fixed.rows.totals
        residuals = np.subtract(outcome.y, fixed.predictor, out=fixed.columns[-1])
        scale = math.sqrt(total(residuals * residuals, outcome.weights) / count)
        if not scale > 1e-13 * math.sqrt(weight / count) * np.abs(outcome.y).max():
            raise DataError(
                "The fixed terms fit the response exactly, so there is no variance to divide. Use gk.lm."
            )
        residuals /= scale
        objective = Linear(self.structure, fixed.columns, outcome.weights, count, reml)
        point = None if self.near is None else objective.at(self.near, None, 0)
        point = point or objective.at(objective.typical / 2, None, 0)
        assert point is not None
        return LinearFit(fixed, objective, scale), search(objective, point, tolerance, budget)

    def maximise(self, problem: Problem, controls: Controls, start: Array | None, held: Array) -> Solution:
        fit, found = self.fit(problem, controls.budget, False, held)
        return fit.solution(found)

    def general(self, problem: Problem) -> tuple[FixedPart, Laplace, Minimum[LaplacePoint]]:
        fit, found = self.fit(problem, Controls.budget, False, tolerance=self.tolerance(problem))
        fixed, variance = fit.fixed, found.point.variance * fit.scale**2
        density = density_of(Gaussian(), fixed.rows.outcome)
        weight, large = fit.objective.weight / variance, variance * fit.objective.typical[0]
        objective = Laplace(
            self.structure, density, fixed.columns[:-1], fixed.predictor, weight, large, np.inf
        )
        params = np.r_[fit.scale * found.point.coefficients, variance * found.point.params, variance]
        point = objective.at(params, None, 0)
        assert point is not None
        return (
            fixed,
            objective,
            Minimum(point, found.iterations, found.converged, objective.information(point)),
        )


@dataclass(frozen=True, eq=False)
class LaplaceLikelihood(MixedLikelihood):
    points: int = 1

    def fit(
        self, problem: Problem, budget: int, held: Array | None = None, tolerance: float = CLOSE
    ) -> tuple[FixedPart, Laplace, Minimum[LaplacePoint]]:
        family = Poisson(self.family.link) if isinstance(self.family, NegativeBinomial) else self.family
        fixed = FixedPart.of(problem, family, held)
        outcome, columns = fixed.rows.outcome, fixed.columns[:-1]
        density, weights = density_of(self.family, outcome), family.derivatives(outcome, fixed.predictor)[2]
        dispersion = [density.first_dispersion(fixed.predictor)] if density.dispersion else []
        scale = 1.0 if family.fixed_dispersion else dispersion[0]
        weight = float(np.nan_to_num(weights, posinf=0).sum()) / scale + 1e-100
        # On a link without edges, a variance of 1 is large whatever the data.
        sizes = (fixed.rows.totals[0] / weight, np.inf) if self.family.bounded else (1.0, RUNAWAY)
        objective = Laplace(self.structure, density, columns, fixed.predictor, weight, *sizes)
        objective, typical = objective.with_points(self.points), objective.typical
        first = np.r_[typical[: len(typical) - len(dispersion)] / 3, dispersion]
        point = (
            None if self.near is None else objective.at(np.r_[first[: len(columns)], self.near], None, 0.1)
        )
        point = (
            point or objective.at(first, None, 0.1) or objective.at(np.where(typical, 0, first), None, 0.1)
        )
        if point is None:
            raise DataError(
                f"The {self.family.link.name} link gives means outside the range of the {self.family.name} "
                "family, or at its end. Use a link that keeps them inside, such as log or logit."
            )
        return fixed, objective, search(objective, point, tolerance, budget)

    def maximise(self, problem: Problem, controls: Controls, start: Array | None, held: Array) -> Solution:
        fixed, objective, found = self.fit(problem, controls.budget, held)
        return fixed.solution(found, found.point.params[: objective.space.free], 2 * found.point.value)

    def general(self, problem: Problem) -> tuple[FixedPart, Laplace, Minimum[LaplacePoint]]:
        return self.fit(problem, Controls.budget, tolerance=self.tolerance(problem))
