"""Gathers the numbers that the diagnostic panels and the forest plot draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, NotAvailableError, check_choice, check_number, listing, suggestion
from glmkit.fitting.record import Record
from glmkit.inference.diagnostics.influence import row_measures
from glmkit.inference.tables.regression_table import scale_name, shown_intervals
from glmkit.plots.diagnostics import Residuals, diagnostic_panels
from glmkit.plots.forest import forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Rows times coefficients squared, which is the cost of one pass for all the profile bounds.
_PROFILE_WORK = 50_000_000


def _title(record: Record) -> str:
    return record.formula.text + ("" if record.solution.converged else " (did not converge)")


def plot_diagnostics(record: Record, labelled: int) -> "Figure":
    check_number("labelled", labelled, 0, 15, closed=True, whole=True)
    measures, (frame, rows) = row_measures(record, "plot()"), record.rows("plot()")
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
        residuals, measures.rank or record.solution.rank, measures.normal, _title(record), labelled
    )


def _chosen(record: Record, terms: str | Sequence[str] | None) -> Array:
    """The positions, among the reported parameters, of the slopes of these terms."""
    labels = record.formula.labels
    if terms is not None and not isinstance(terms, Sequence):
        raise GlmkitError(
            f"terms={terms!r} must be a term's label or a list of them, from {listing(labels)}."
        )
    marks = np.zeros(len(record.solution.params), dtype=bool)
    for label in labels if terms is None else [terms] if isinstance(terms, str) else terms:
        if label not in labels:
            raise GlmkitError(
                f"terms names {label!r}, but the terms are {listing(labels)}.{suggestion(label, labels)}"
            )
        marks |= record.term_parameters(labels.index(label))
    if not marks.any():
        raise NotAvailableError(f"There is no slope of {record.formula.text} to plot. Choose or add a term.")
    return np.flatnonzero(marks[record.shown])


def _wald_will_do(record: Record) -> bool:
    """Whether a profile is slow, and would look no different."""
    solution = record.solution
    slow = record.counts.size * solution.rank**2 > _PROFILE_WORK
    slow = slow or not (record.training and record.training.source.in_memory)
    return slow and not (solution.divergence or solution.on_boundary or record.likelihood.is_penalised)


@quietly
def plot_coefficients(
    record: Record,
    exponentiate: bool,
    terms: str | Sequence[str] | None,
    level: float,
    method: str | None,
    most: int,
    ax: "Axes | None",
) -> "Axes":
    check_choice("exponentiate", exponentiate, (False, True))
    check_number("most", most, 1, 1000, closed=True, whole=True)
    covariance = record.require("standard errors", "plot_coefficients()").covariance
    chosen, estimates = _chosen(record, terms), record.estimates[record.shown]
    bounds, intervals = shown_intervals(record, level, method or ("wald" if _wald_will_do(record) else None))
    scale = scale_name(record, exponentiate)
    label = f"{scale.capitalize() if '(' not in scale else scale}, with {intervals}"
    if covariance.robust:
        label += f" ({'clustered ' * bool(record.recipe.request.cluster)}{covariance.kind})"
    if len(chosen) > most:
        strength = np.where(np.isinf(estimates), np.inf, np.abs(record.tvalues[record.shown]))
        label += f"\nThe {most} of {len(chosen)} coefficients with the largest test statistics"
        chosen = np.sort(chosen[np.argsort(-strength[chosen], kind="stable")[:most]])
    # A bare point would pass for a precise estimate.
    gaps = np.select([np.isnan(estimates), np.isnan(bounds).all(1)], [" (no estimate)", " (no interval)"], "")
    names = [record.names[i] + str(gaps[i]) for i in chosen]
    return forest(
        names, np.column_stack([estimates, bounds])[chosen], exponentiate, label, _title(record), ax
    )
