"""Each term's share of the linear predictor, with the working residuals added."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, NotAvailableError, listing, names_in, suggestion
from glmkit.fitting.prediction_table import predict
from glmkit.fitting.record import Record
from glmkit.formula.limits import check_limit
from glmkit.inference.diagnostics.collinearity import data_columns
from glmkit.inference.diagnostics.plots import title_of
from glmkit.plots import style
from glmkit.plots.partial_residuals import Component, partial_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VERB = "plot_partial_residuals()"
_MOST_PANELS = 40


def _component(record: Record, position: int, shares: Array) -> Component | str:
    """A term's panel, or why it has none. Terms of one data column, as in x + I(x^2), are drawn as their sum."""
    (frame, rows), terms = record.rows(_VERB), record.layout.terms
    sources = [data_columns(record, term.names) for term in terms]
    term, source = terms[position], sources[position]
    if any(len(other.names) > 1 and source & own for other, own in zip(terms, sources, strict=True)):
        return "part of an interaction"
    kin = [place for place, own in enumerate(sources) if own == source and len(own) == 1] or [position]
    label, share = " + ".join(terms[place].label for place in kin), shares[:, kin].sum(1)
    if np.isnan(share).all() or not any(record.finite[record.term_parameters(place)].any() for place in kin):
        return "without a finite estimate"
    variable, values = record.layout.variables[term.names[0]], rows.design.arrays[term.names[0]]
    if len(kin) == 1 and variable.kind != "number":
        style.check_rows(len(variable.levels), f"levels of {label}", "Choose other terms with terms=.")
        return Component(label, variable.name, 1.0 * values, variable.levels, share)
    if len(kin) == 1 and len(values) == 1:
        return Component(label, variable.name, 1.0 * values[0], (), share)
    name = min(source)
    if len(source) > 1 or name not in frame.data or not isinstance(column := frame.data[name], np.ndarray):
        return "not a function of one numeric column"
    return Component(label, name, 1.0 * column[frame.positions], (), share)


@quietly
def plot_partial_residuals(record: Record, terms: str | Sequence[str] | None) -> "Figure":
    if record.likelihood.predictors > 1 or record.likelihood.extras:
        raise NotAvailableError(
            f"{_VERB} needs predict(type='terms'), which this {record.model.name} fit lacks. "
            "Use plot(), or plot_effects()."
        )
    labels, rows = [term.label for term in record.layout.terms], record.rows(_VERB)[1]
    chosen = labels if terms is None else names_in("terms", terms)
    if unknown := [name for name in chosen if name not in labels]:
        raise GlmkitError(
            f"terms names {unknown[0]!r}, but the terms are {listing(labels)}.{suggestion(unknown[0], labels)}"
        )
    check_limit(len(chosen), _MOST_PANELS, "This plot would have", "terms", "Choose some with terms=.")
    residuals = record.model.residuals(record, "working", None)
    shares = predict(record, type="terms").to_numpy()
    found = {name: _component(record, labels.index(name), shares) for name in chosen}
    panels = {own.term: own for own in found.values() if isinstance(own, Component)}
    left_out = listing((f"{name} ({own})" for name, own in found.items() if isinstance(own, str)), 5)
    if not panels or (left_out and terms is not None):
        raise NotAvailableError(
            f"{_VERB} has no panel for {left_out or 'a model without terms'}. Use plot_effects()."
        )
    weights = rows.per_row(lambda block: record.likelihood.working_weights(block, record.solution.params))
    remark = f"Not shown: {left_out}." * bool(left_out)
    return partial_panels(list(panels.values()), residuals, weights, title_of(record), remark)
