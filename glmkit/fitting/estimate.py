"""Fits a recipe to its data, and says what is doubtful about the result."""

from dataclasses import replace

import numpy as np

from glmkit.errors import Caveat, ConvergenceWarning, SeparationWarning, listing, silenced, warn
from glmkit.fitting.prepare import Coding, RowCounts, Training, prepare
from glmkit.fitting.recipe import Recipe, check_recipe
from glmkit.fitting.record import Record
from glmkit.fitting.robust import robust_caveats, survey_design
from glmkit.formula.layout import Layout, lay_out
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.terms import Formula
from glmkit.report.progress import progress


def estimate(recipe: Recipe, coding: Coding, counts: RowCounts, training: Training) -> Record:
    """Fit prepared rows."""
    if recipe.request.weights and recipe.sampled is None:  # so that folds and refits keep the kind
        recipe = replace(recipe, sampled=coding.response.sampled)
        if recipe.sampled:
            check_recipe(recipe)
            recipe.model.checked(recipe, training.data)
    return Record(recipe, coding, counts, *recipe.model.fit(recipe, coding, training), training)


def refit(record: Record, layout: Layout, formula: Formula | None = None) -> Record:
    """Other columns of a fit's variables, fitted on its own rows without a warning."""
    if record.members:
        return record.pooled(lambda own: refit(own, layout, formula))
    training, recipe = record.trained("A refit"), replace(record.recipe, start=None)
    training = replace(training, source=training.source.with_layout(layout))
    with silenced():
        recipe = recipe.with_request(formula=formula) if formula else recipe
        return estimate(recipe, replace(record.coding, layout=layout), record.counts, training)


def with_terms(record: Record, formula: Formula) -> Record:
    """Some of a fit's terms, fitted on its own rows."""
    return refit(record, lay_out(formula, record.layout.variables), formula)


def fit(recipe: Recipe, data: Snapshot) -> Record:
    """Fit a recipe, without warning of the result."""
    with progress(recipe.model.name):
        return estimate(recipe, *prepare(recipe, data))


def caveats(record: Record) -> list[Caveat]:
    """What has to be said wherever this fit is printed."""
    if record.members:
        return list(dict.fromkeys(own for member in record.members for own in caveats(member)))
    solution, found, robust = record.solution, list[Caveat](), record.recipe.robust
    signs = np.zeros(1)
    if solution.divergence is not None:
        signs = np.where(record.model.at_limits(record), 0, solution.divergence.signs)[record.shown]
    if signs.any():
        limits_by_name = zip(record.names, signs.tolist(), strict=True)
        texts: dict[float, str] = {1: "+Inf", -1: "-Inf"}
        named = [f"{name} ({texts.get(sign, 'sign open')})" for name, sign in limits_by_name if sign]
        remedy = f"Merge the levels or drop the terms concerned{record.sparse_remedy}"
        sound = "estimates and their errors" if robust else "estimates, likelihood-ratio tests and confint()"
        message = (
            f"{record.model.divergence_cause}, so there is no finite estimate "
            f"for {listing(named, 40)}. The other {sound} hold. {remedy}."
        )
        found.append((message, SeparationWarning))
    if solution.on_boundary:
        message = (
            f"The maximum lies on the boundary: on the {record.family.link.name} link, some fitted means of "
            f"{record.response.name} are at the end of their range. The estimates are right, but standard "
            f"errors and Wald tests are not. Use {'confint(), or ' * (not robust)}a link that keeps the means inside."
        )
        found.append((message, ConvergenceWarning))
    return found + record.model.caveats(record) + (robust_caveats(record) if robust else [])


def warn_of(record: Record) -> Record:
    """Warn of whatever is doubtful in a new fit."""
    if record.recipe.robust and record.recipe.survey:
        strata, fpc = record.recipe.request.strata, record.recipe.request.fpc
        survey_design(record).check(strata.text if strata else None, fpc.text if fpc else None)
    for message, category in caveats(record):
        warn(message, category)
    record.model.warn_of_data(record)
    return record
