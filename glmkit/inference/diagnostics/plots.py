"""Gathers the numbers that the diagnostic panels draw."""

from typing import TYPE_CHECKING

import numpy as np

from glmkit.errors import check_number
from glmkit.fitting.record import Record
from glmkit.inference.diagnostics.influence import row_measures
from glmkit.plots.diagnostics import Residuals, diagnostic_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
