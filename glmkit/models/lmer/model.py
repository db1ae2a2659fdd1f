"""The linear mixed model, by restricted or plain maximum likelihood."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import Covariance
from glmkit.covariance.variance_components import ComponentsCovariance
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Rows
from glmkit.engine.solve import Solution, maximise
from glmkit.errors import Caveat, ConvergenceWarning, DataError, check_choice
from glmkit.families import Gaussian
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import Statistic
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.models.lmer.tables import LmerPrintout, ml_deviance
from glmkit.models.lmer.tests import LmerTests
from glmkit.models.mixed.estimates import Estimates
from glmkit.models.mixed.identified import flat_directions
from glmkit.models.mixed.likelihood import LinearFit, LinearLikelihood
from glmkit.models.mixed.linear import LARGEST_RATIO, LinearPoint
from glmkit.models.mixed.minimise import Minimum, confirmed
from glmkit.models.mixed.model import Fitted, Mixed, covariance_axes
from glmkit.models.mixed.structure import Structure


def _check_counts(structure: Structure, rows: Rows) -> None:
    count = rows.totals[0]
    for (name, components), own in zip(
        structure.terms.components.items(), structure.design.groupings, strict=True
    ):
        if own.count >= count:
            raise DataError(
                f"{name} has a level for each of the {count:.0f} rows, so its variance cannot be told from the "
                "residual variance. Drop its term, or use gk.lm."
            )
        if (widest := max(components, key=lambda component: component.size)).size * own.count >= count:
            raise DataError(
                f"{widest.term.text} has {widest.size * own.count} random effects for {count:.0f} rows, so their "
                "variances cannot be told from the residual variance. Drop a slope."
            )


def _flat(fit: LinearFit) -> Array:
    """The directions that the design leaves open. Under REML, a term that the fixed part holds is an error."""
    objective, outcome = fit.objective, fit.fixed.rows.outcome
    # The repeats of a row differ in their residuals alone, which tells the residual variance from the others.
    weights = None if np.any(outcome.counts > 1) else np.ones(len(outcome.y)) * outcome.prior
    fixed = objective.columns[:-1] if objective.reml else None
    flat, idle = flat_directions(objective.structure, weights, fixed, outcome.weights)
    for component, span in zip(objective.structure.terms.listed, objective.space.spans, strict=True):
        if idle[span].any():
            raise DataError(
                f"The fixed terms already give each group of {component.term.name} its own coefficient, so "
                f"{component.term.text} has nothing to explain. Keep one of the two."
            )
    return flat


def _changes(found: Minimum[LinearPoint], axes: Array, df: float) -> list[Array]:
    """How the coefficients' whitened covariance changes along each axis, and with the residual variance."""
    point, hessian = found.point, found.hessian
    assert hessian is not None
    unit, slopes = np.eye(len(point.inverse) - 1), []
    for probe in (own or point for own in hessian.probes):
        root = np.linalg.solve(point.inverse[:-1, :-1].T, probe.inverse[:-1, :-1].T)
        slopes.append(root @ root.T * (probe.variance / point.variance) - unit)
    return [*np.tensordot(np.linalg.solve(hessian.steps, axes).T, slopes, 1), unit * math.sqrt(2 / df)]


@Statistic
def _by_maximum_likelihood(record: Record) -> Solution:
    assert isinstance(record.model, Lmer)
    return maximise(Problem.of(record.trained("This").source, record.model.fitted.likelihood))


@dataclass(frozen=True, eq=False)
class Lmer(Mixed):
    """`changes` give Satterthwaite's degrees of freedom."""

    reml: bool = True
    changes: list[Array] = field(default_factory=list, repr=False)

    name, plain = "lmer", "lm"
    intervals = ("confidence", "prediction")
    statistics = (*Mixed.statistics, ml_deviance)
    printout, tests = LmerPrintout, LmerTests

    def configured(self, arguments: dict[str, Any]) -> Model:
        check_choice("reml", reml := arguments.pop("reml", self.reml), (True, False))
        return Lmer(self.family, reml=bool(reml))

    def check_state(self, record: Record) -> bool:
        square = all(own.shape == (record.solution.root.shape[1],) * 2 for own in self.changes)
        return (
            repr(self.family) == repr(Gaussian())
            and square
            and bool(self.changes)
            and super().check_state(record)
        )

    @quietly
    @threads.single_blas()
    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        frame, rows, structure = self.set_up(coding, training)
        _check_counts(structure, rows)
        likelihood = LinearLikelihood(structure, self.family)
        tolerance = likelihood.tolerance(problem := Problem.of(rows, likelihood))
        fit, found = likelihood.fit(problem, recipe.max_iter, self.reml, tolerance=tolerance)
        found = confirmed(fit.objective, found, tolerance, keep=True)

        point, (axes, in_doubt) = found.point, covariance_axes(structure.space, found)
        variance, flat = point.variance * fit.scale**2, _flat(fit) if in_doubt else None
        scales = fit.scale, math.sqrt(variance)
        estimates = Estimates.of(structure, frame, point, point.params, scales, variance, flat)
        working = Fitted(replace(likelihood, near=point.params), variance * point.params)
        changes = _changes(found, axes, fit.objective.df)
        return replace(self, estimates=estimates, working=working, changes=changes), fit.solution(found)

    def nested(self, record: Record) -> tuple[Likelihood, Solution]:
        return self.fitted.likelihood, _by_maximum_likelihood(record) if self.reml else record.solution

    def covariance(self, record: Record) -> Covariance:
        root = record.solution.root * math.sqrt(record.dispersion)
        return ComponentsCovariance.of(root, record.nobs - record.solution.rank, np.array(self.changes))

    def residual_deviance(self, record: Record) -> float:
        return record.solution.deviance

    def null_loglik(self, record: Record) -> float:
        """Restricted likelihoods of different fixed terms do not compare."""
        return math.nan if self.reml else super().null_loglik(record)

    def null_deviance(self, record: Record) -> float:
        return -2 * record.llnull

    def dispersion_bounds(self, bounds: Array) -> dict[str, Array]:
        return {"sigma": np.sqrt(bounds)}

    def latent_residual(self, record: Record) -> float:
        return record.dispersion

    def caveats(self, record: Record) -> list[Caveat]:
        largest = max(float(own.deviations.max() + np.abs(own.modes).max()) for own in self.found.effects)
        if record.solution.converged or largest**2 < 1e-5 * LARGEST_RATIO * record.dispersion:
            return super().caveats(record)
        message = (
            f"The terms leave almost nothing of {record.response.name} within the groups, so the residual variance "
            "runs to 0 and these are not estimates. If each group has one value, fit one row for each by gk.lm."
        )
        return [(message, ConvergenceWarning)]

    def row_measures(self, record: Record, verb: str) -> RowMeasures:
        plain = self.residuals(record, "response", None)
        return super().row_measures(record, verb)._replace(usual=plain, normal=True)
