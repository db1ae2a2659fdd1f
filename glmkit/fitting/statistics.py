"""The numbers of a fit that take a pass over its rows."""

from typing import Any

import numpy as np

from glmkit.arrays import Array, condensed, quantiles, quietly, total, weighted
from glmkit.engine.batch import fit_subsets
from glmkit.engine.exponential import GlmLikelihood
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import SMALL_ROWS, Block, Outcome, Rows, Source
from glmkit.engine.solve import Solution, maximise
from glmkit.errors import DataError
from glmkit.families import Binomial, Family, Gaussian
from glmkit.families.family import Observed
from glmkit.formula.layout import Layout

_QUARTILES = (0, 0.25, 0.5, 0.75, 1)


@quietly
def _deviance_about_the_mean(rows: Rows, family: Family) -> float:
    """Small data are summed in extended precision, as R sums, so that a tie in the last digit prints alike."""
    y, weights, precision = (
        rows.outcome.y,
        rows.outcome.weights,
        np.longdouble if rows.size <= SMALL_ROWS else float,
    )
    mean = (
        float(weighted(y, weights).sum(dtype=precision)) / rows.totals[1]
        if rows.layout.intercept
        else family.link.inverse(0.0)
    )
    low, high = family.means
    if mean < low or mean > high:  # the link cannot reach the mean response
        mean = min(max(mean, low), high)
    if isinstance(family, Binomial) and rows.outcome.binary:
        events = total(y, weights)
        y, weights = np.array([0.0, 1.0]), np.array([rows.totals[1] - events, events])
        y, weights = y[weights > 0], weights[weights > 0]
    return float(weighted(family.unit_deviance(y, np.full(1, mean)), weights).sum(dtype=precision))


def null_deviance(source: Source, likelihood: Likelihood) -> float:
    """The deviance with only the intercept, if there is one, and the offset."""
    if isinstance(source, Rows) and type(likelihood) is GlmLikelihood and source.outcome.offset is None:
        return _deviance_about_the_mean(source, likelihood.family)
    null = source.with_layout(Layout({}, (), source.layout.intercept))
    try:
        with np.errstate(all="ignore"):
            start = likelihood.rough_start(null)
        return max(maximise(Problem.of(null, likelihood), start=start).deviance, 0.0)
    except DataError:
        return np.nan


def _saturated(outcome: Outcome, family: Family, dispersion: Array) -> Array:
    y, prior, counts = outcome.y, outcome.prior, outcome.counts
    if isinstance(family, Binomial) and outcome.binary:  # one certain trial stands for them all
        y, prior, counts = y[:1], 1.0, 1.0
    elif outcome.trials is not None:  # prior weights on counts of trials repeat the rows
        prior, counts = outcome.trials, outcome.weights / outcome.trials
    elif outcome.weights is None and family.fixed_dispersion:
        y, counts = outcome.tally
    densities = (np.broadcast_to(family.log_density(y, y, prior, each), y.shape) for each in dispersion)
    return np.array([np.sum(density * counts) for density in densities])


def saturated_loglik(source: Source, family: Family, dispersion: Array) -> Array:
    """The log-likelihood when every mean is its response, at each dispersion."""
    return source.over_outcomes(lambda outcome: _saturated(outcome, family, dispersion))


@quietly
def loglik_with_dispersion(source: Source, family: Family, deviance: Any) -> Any:
    """Any model's log-likelihood is the saturated one less its scaled deviance over 2."""
    count, weight = source.totals
    deviances = np.atleast_1d(deviance).astype(float)
    dispersion = family.likelihood_dispersion(deviances, count, weight)
    if type(family) is Gaussian:  # the dispersion enters by a constant for each row
        saturated = saturated_loglik(source, family, np.ones(1)) - 0.5 * count * np.log(dispersion)
    else:
        saturated = saturated_loglik(source, family, dispersion)
    scaled = np.where(deviances > 0, deviances / dispersion, 0)
    return (saturated - scaled / 2).reshape(np.shape(deviance))


def working(block: Block, family: Family, solution: Solution) -> tuple[Array, Array]:
    """Each row's working residual, and its working weight as of the covariance."""
    _, score, weights = family.derivatives(block.outcome, block.predictor(solution.theta))
    residuals = np.divide(score, weights, out=np.zeros_like(score), where=weights > 0)
    if solution.anchor is not solution.theta:
        weights = family.derivatives(block.outcome, block.predictor(solution.anchor))[2]
    return residuals, weights


def pearson(source: Source, family: Family, solution: Solution) -> float:
    """Pearson's χ²."""
    if type(family) is Gaussian and family.link.name == "identity":
        return max(solution.deviance, 0.0)

    def on_block(block: Block) -> float:
        residuals, weights = working(block, family, solution)
        return float(total(residuals * residuals, weights))

    return source.reduce(on_block)


def residuals(block: Block, family: Family, solution: Solution, kind: str) -> Array:
    """The deviance, Pearson, working or response residual of one observation in each row."""
    outcome, eta = block.outcome, block.predictor(solution.theta)
    difference = outcome.y - family.link.inverse(eta)
    if kind == "response":
        return np.asarray(difference)
    if kind == "deviance":
        return np.asarray(
            np.copysign(
                np.sqrt(np.maximum(family.row_deviance(outcome.y, eta), 0) * outcome.prior), difference
            )
        )
    _, score, weights = family.derivatives(Observed(outcome.y), eta)
    scaled = np.divide(score, weights, out=np.zeros_like(score), where=weights > 0)
    return scaled if kind == "working" else np.copysign(scaled * np.sqrt(weights * outcome.prior), difference)


def residual_quartiles(source: Source, family: Family, solution: Solution) -> Array:
    def of_rows(rows: Rows) -> tuple[Array, Array | None]:
        return rows.per_row(
            lambda block: residuals(block, family, solution, "deviance")
        ), rows.outcome.frequencies

    def merged(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return condensed(np.r_[left[0], right[0]], np.r_[left[1], right[1]], most=65_536)

    values, counts = (
        of_rows(source)
        if isinstance(source, Rows)
        else source.over_partitions(lambda r: condensed(*of_rows(r)), merged)
    )
    return quantiles(values, _QUARTILES, counts)


def penalised_tests(problem: Problem, solution: Solution) -> Array:
    """How much the penalised deviance rises when each coefficient in turn is held at 0."""
    tested = np.flatnonzero(solution.estimated)
    free = solution.estimated & (np.arange(len(solution.theta)) != tested[:, None])
    refits, rises = fit_subsets(problem, solution.theta, free), np.full(len(solution.theta), np.nan)
    rises[tested] = np.where(refits.converged, np.maximum(refits.deviance - solution.deviance, 0), np.nan)
    return rises
