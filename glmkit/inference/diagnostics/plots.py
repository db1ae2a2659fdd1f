"""Gathers the numbers that the diagnostic panels draw."""

from typing import TYPE_CHECKING

import numpy as np

from glmkit.arrays import equal_groups, quietly
from glmkit.errors import NotAvailableError, check_choice, check_number, warn_if_unused
from glmkit.fitting.distribution import predictors
from glmkit.fitting.predict import means
from glmkit.fitting.quantile_residuals import steps
from glmkit.fitting.record import Record
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.plots.diagnostics import Residuals, diagnostic_panels
from glmkit.plots.distribution import Bins, QuantileResiduals, distribution_panels
from glmkit.seeds import random_generator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES, _MOST_BINS, _MOST_OBSERVATIONS = 23, 30, 2_000_000


def title_of(record: Record) -> str:
    return record.formula.text + ("" if record.solution.converged else " (did not converge)")


def _four_panels(record: Record, measures: RowMeasures, labelled: int) -> "Figure":
    frame, rows = record.rows("plot()")
    index = frame.index
    residuals = Residuals(
        measures.link,
        measures.pearson,
        measures.std_pearson,
        measures.std_deviance,
        measures.leverage,
        measures.cooks_distance,
        np.ones(rows.size) * rows.outcome.counts,
        lambda position: index[[position]].tolist()[0],
    )
    return diagnostic_panels(
        residuals, measures.rank or record.solution.rank, measures.normal, title_of(record), labelled
    )


def _quantile_residuals(record: Record, verb: str, rng: np.random.Generator) -> QuantileResiduals:
    found, index = steps(record, verb, rng), record.index(verb)
    if record.exact:
        raise NotAvailableError(f"{verb} needs the dispersion, and an exact fit shows none. Use fewer terms.")
    outcome, rows = found.outcome, np.arange(len(index))
    weights = outcome.sampling
    if outcome.frequencies is not None:
        # Each repeat takes its own place in the step. One place for all would make lumps in the plot.
        share = min(1.0, max(_MOST_OBSERVATIONS, len(rows)) / outcome.frequencies.sum())
        repeats = np.ceil(outcome.frequencies * share - 1e-9).astype(np.intp).clip(min=1)
        rows = rows.repeat(repeats)
        if weights is not None or share < 1:
            weights = (outcome.frequencies / repeats * (1 if weights is None else weights))[rows]
    mean = means(record, found.eta)
    fitted, name = mean[0], "Fitted value"
    if record.response.by_class:
        fitted, name = np.arange(1, len(mean) + 1) @ mean, "Expected rank of the class"
    elif fitted.min() > 0 and fitted.max() > 10 * np.median(fitted):
        fitted, name = np.log(fitted), "Log of the fitted value"
    return QuantileResiduals(
        found.residuals(rng, rows), fitted[rows], name, weights, lambda at: index[[rows[at]]].tolist()[0]
    )


def _class_bins(record: Record) -> list[Bins]:
    """For the commonest classes, in bins of about equal weight. Rows of one probability share a bin."""
    rows, response = record.rows("plot()")[1], record.response
    outcome, chances, found = rows.outcome, means(record, predictors(record, rows)), []
    weights = np.ones(rows.size) if outcome.weights is None else outcome.weights
    count = int(np.clip(np.sqrt(record.nobs / 2), 2, _MOST_BINS))
    for code in np.sort(np.argsort(-response.class_totals(outcome), kind="stable")[:_MOST_CLASSES]):
        own = chances[code]
        member = equal_groups(own.round(12), weights, count)
        size, expected, seen, variance = (
            np.bincount(member, weights * values)
            for values in (1, own, outcome.y == code, outcome.prior * own * (1 - own))
        )
        title = f"{response.name} = {response.labels[code]}"
        found.append(Bins(title, expected / size, (seen - expected) / size, np.sqrt(variance) / size))
    return found


@quietly
def plot_diagnostics(record: Record, labelled: int, residuals: str | None, seed: int | None) -> "Figure":
    check_number("labelled", labelled, 0, 15, closed=True, whole=True)
    check_choice("residuals", residuals, (None, "quantile"))
    response, rng, title = record.response, random_generator(seed), title_of(record)
    if residuals is None and response.by_class:
        ordered = response.kind == "ordered" and record.recipe.class_weight is None
        bins, rows = _class_bins(record), _quantile_residuals(record, "plot()", rng) if ordered else None
        if not ordered:
            warn_if_unused("on binned residuals", labelled=labelled != 3, seed=seed is not None)
        remarks = [f"Only the {len(bins)} commonest classes are shown."] * (len(bins) < len(response.labels))
        return distribution_panels(bins, rows, title, labelled, remarks)
    if residuals is None and (measures := record.model.row_measures(record, "plot()")):
        warn_if_unused("unless residuals='quantile'", seed=seed is not None)
        return _four_panels(record, measures, labelled)
    verb = "plot()" if residuals is None else "plot(residuals='quantile')"
    return distribution_panels([], _quantile_residuals(record, verb, rng), title, labelled, [])
