"""The forest plot of one fit's slopes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.arrays import quietly
from glmkit.errors import NotAvailableError, check_choice, check_number
from glmkit.fitting.record import Record
from glmkit.inference.tables.columns import Intervals, ModelColumn, cell_texts
from glmkit.inference.tables.labels import Labels
from glmkit.inference.tables.lines import Line, Lines, by_levels, forest_labels, matches
from glmkit.inference.tables.printout import printout_of, scale_name
from glmkit.plots.forest import Forest, draw_forest
from glmkit.plots.style import check_rows
from glmkit.report.estimates import capitalised, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Rows times coefficients squared, which is the cost of one pass for all the profile bounds.
_PROFILE_WORK = 50_000_000


def _wald_will_do(record: Record) -> bool:
    """Whether a profile is slow, and would look no different."""
    solution = record.solution
    slow = record.counts.size * solution.rank**2 > _PROFILE_WORK
    slow = slow or not (record.training and record.training.source.in_memory)
    return slow and not (solution.divergence or solution.on_boundary or record.likelihood.is_penalised)


def _of_terms(record: Record, lines: list[Line], terms: Any) -> list[Line]:
    """A term's label chooses that term alone, and a column's name all that use it."""
    labels = dict(zip(record.formula.labels, map(frozenset, record.formula.terms), strict=True))
    others = [
        labels.keys() - {name for name, group in labels.items() if group == line.group} for line in lines
    ]
    exact = [replace(line, aliases=line.aliases - own) for line, own in zip(lines, others, strict=True)]
    return [line for line, place in zip(lines, matches(exact, "terms", terms), strict=True) if place >= 0]


def _strongest(record: Record, lines: list[Line], most: int) -> list[Line]:
    strength = np.where(np.isinf(record.estimates), np.inf, np.abs(record.tvalues))
    slopes = [line for line in lines if line.positions]
    order = np.argsort([-np.fmax.reduce(strength[list(line.positions)]) for line in slopes], kind="stable")
    kept = {slopes[i].place for i in order[:most]}
    groups = {place[:2] for place in kept}
    return [line for line in lines if line.place in kept or (not line.positions and line.place[:2] in groups)]


@quietly
def plot_coefficients(
    record: Record,
    exponentiate: bool,
    terms: Any,
    intervals: Intervals,
    most: int | None,
    labels: Any,
    ax: "Axes | None",
) -> "Axes":
    check_choice("exponentiate", exponentiate, (False, True))
    record, words = (
        by_levels(record.require("standard errors", "plot_coefficients()"), exponentiate),
        Labels(labels),
    )
    if not (lines := [line for line in Lines(record, words, exponentiate) if line.is_slope]):
        raise NotAvailableError(f"There is no slope of {record.formula.text} to plot. Choose or add a term.")
    words.check_all_used()
    lines = lines if terms is None else _of_terms(record, lines, terms)
    if intervals.method is None and _wald_will_do(record):
        intervals = replace(intervals, method="wald")
    scale, covariance = capitalised(scale_name(record, exponentiate)), record.covariance
    label = f"{scale}, with {intervals.name(record)}"
    if covariance.robust:
        label += f" ({'clustered ' * bool(record.recipe.request.cluster)}{covariance.kind})"
    if most is not None:
        check_number("most", most, 1, 1000, closed=True, whole=True)
        if (count := sum(bool(line.positions) for line in lines)) > most:
            label += f"\nThe {most} of {count} coefficients with the largest test statistics"
            lines = _strongest(record, lines, most)
    check_rows(len(lines), "rows", "Choose some with terms=, or the strongest with most=.")
    column = ModelColumn.of(scale, lines, [(record, lines)], intervals, exponentiate, tests=False)
    heading, series = (
        f"{scale} ({percent(intervals.level)} CI)",
        column.series(cell_texts([column])[0], range(len(lines))),
    )
    title = capitalised(f"{printout_of(record).description()} model of {record.response.name}")
    title += " (did not converge)" * (not record.solution.converged)
    return draw_forest(Forest(*forest_labels(lines), [series], exponentiate, heading, label, title), ax)
