"""Fits a recipe to its data, and says what is doubtful about the result."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.exponential import GlmLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Outcome
from glmkit.engine.solve import Controls, Solution, maximise
from glmkit.errors import (
    ConvergenceWarning,
    DataWarning,
    GlmkitError,
    GlmkitWarning,
    SeparationWarning,
    listing,
    warn,
)
from glmkit.families import Binomial, Family, NegativeBinomial, Poisson
from glmkit.fitting.prepare import Coding, Tally, Training, prepare
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record, likelihood_for
from glmkit.formula import limits
from glmkit.formula.snapshot import Snapshot
from glmkit.report.progress import progress


def _start(record: Record) -> Array | None:
    """The user's starting values, by name or in order, as parameters."""
    given, names = record.recipe.start, record.names
    if given is None:
        return None
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise GlmkitError(f"start names {unknown[0]!r}, but the coefficients are {listing(names)}.")
        given = tuple(given.get(name, 0.0) for name in names)
    if len(given) != len(names):
        raise GlmkitError(
            f"start has {len(given)} values for the {len(names)} coefficients {listing(names)}."
        )
    theta = np.zeros(len(record.solution.theta))
    theta[record.shown[: len(given)]] = given
    return theta


def _holding_theta(problem: Problem, family: Family, joint: Solution) -> tuple[Family, Solution]:
    """The negative binomial at the estimated θ, or the Poisson if θ ran off to infinity."""
    theta = float(np.exp(joint.theta[-1]))
    count, response = problem.source.over_outcomes(lambda outcome: (len(outcome.y), outcome.y.sum()))
    # Counts that are all 0 say nothing of θ, and sending it to 0 would hide their separation.
    held = (
        Poisson(family.link)
        if not response or theta > 1e6 * max(1, response / count)
        else NegativeBinomial(theta, family.link)
    )
    start = joint.theta[:-1] if joint.regular and response else None
    solution = maximise(Problem.of(problem.source, GlmLikelihood(held)), start=start)
    return held, replace(
        solution, iterations=joint.iterations, converged=solution.converged and joint.converged
    )


def estimate(recipe: Recipe, coding: Coding, tally: Tally, training: Training) -> Record:
    """Fit prepared rows."""
    likelihood = likelihood_for(recipe, coding, recipe.family)
    coding.layout.check_width(limits.COEFFICIENTS, likelihood.predictors)
    problem, start = Problem.of(training.source, likelihood), None
    if recipe.start is not None:
        blank = Solution(
            0.0 * problem.free, problem.free, np.zeros((0, 0)), 0.0 * problem.free, np.nan, 0, False
        )
        start = _start(Record(recipe, coding, tally, recipe.family, blank, None))
    solution = maximise(problem, Controls(recipe.tol, recipe.max_iter), start)
    if not recipe.estimates_theta:
        return Record(recipe, coding, tally, recipe.family, solution, training)
    return Record(
        recipe, coding, tally, *_holding_theta(problem, recipe.family, solution), training, solution
    )


def fit(recipe: Recipe, data: Snapshot) -> Record:
    """Fit a recipe, without warning of the result."""
    with progress(recipe.model):
        return estimate(recipe, *prepare(recipe, data))


def caveats(record: Record) -> list[tuple[str, type[GlmkitWarning]]]:
    """What has to be said wherever this fit is printed."""
    solution, recipe, found = record.solution, record.recipe, list[tuple[str, type[GlmkitWarning]]]()
    if solution.divergence is not None:
        limits_by_name = zip(record.names, solution.divergence.signs[record.shown].tolist(), strict=True)
        named = [
            f"{name} ({ {1: '+Inf', -1: '-Inf'}.get(sign, 'sign open') })"
            for name, sign in limits_by_name
            if sign
        ]
        remedy = "Merge the levels or drop the terms concerned"
        if type(record.family) is Binomial and record.family.link.name == "logit" and recipe.model == "glm":
            remedy += ", or use method='firth'"
        message = (
            f"The data show separation: some outcomes are predicted perfectly, so there is no finite estimate "
            f"for {listing(named, 40)}. The other estimates, likelihood-ratio tests and confint() hold. {remedy}."
        )
        found.append((message, SeparationWarning))
    if solution.on_boundary:
        message = (
            f"The maximum lies on the boundary: on the {record.family.link.name} link, some fitted means of "
            f"{record.coding.response.name} are at the end of their range. The estimates are right, but standard "
            f"errors and Wald tests are not. Use confint(), or a link that keeps the means inside."
        )
        found.append((message, ConvergenceWarning))
    if not solution.converged:
        message = (
            f"The fit did not converge in {solution.iterations} iterations, so these are not the estimates. "
            "Raise max_iter, or simplify the model."
        )
        found.append((message, ConvergenceWarning))
    if record.theta == np.inf:
        message = (
            f"theta is infinite: {record.coding.response.name} is no more dispersed than a Poisson count, "
            "so this is the Poisson fit. Use family='poisson'."
        )
        found.append((message, ConvergenceWarning))
    return found


def _first_fraction(outcome: Outcome) -> list[float]:
    """A response that is no count, even as a rate times its weight, if there is one."""
    counts = outcome.y * (outcome.prior if outcome.trials is None else outcome.trials)
    fractional = (np.abs(counts - np.round(counts)) > 1e-3) & (outcome.y != np.floor(outcome.y))
    return [float(value) for value in counts[fractional][:1]]


def announce(record: Record) -> Record:
    """Warn of whatever is doubtful in a new fit."""
    for message, category in caveats(record):
        warn(message, category)
    family, recipe = record.family, record.recipe
    binomial = isinstance(family, Binomial)
    counted = isinstance(family, Binomial | Poisson | NegativeBinomial) and family.fixed_dispersion
    counted = (
        counted
        and not record.coding.response.coded
        and recipe.class_weight is None
        and not record.source.whole
    )
    if counted and (fractions := record.source.over_outcomes(_first_fraction)):
        remedy = (
            "Give the trials as weights=, or use family='quasibinomial'"
            if binomial
            else "Use family='quasipoisson'"
        )
        warn(
            f"The response {record.coding.response.name} gives counts that are not whole, such as "
            f"{fractions[0]:g}, so the standard errors and the AIC have no basis. {remedy}.",
            DataWarning,
        )
    if recipe.request.cluster is not None:
        record.cluster_count  # noqa: B018  (a bad cluster variable is refused now, not at the first summary)
    return record
