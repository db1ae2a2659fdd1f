"""What a fit's weights mean: precision, counts of cases, or the inverse chances of being sampled."""

from dataclasses import replace
from typing import TYPE_CHECKING

from glmkit.arrays import Array, weighted
from glmkit.engine.rows import Outcome
from glmkit.fitting.response import read_outcome
from glmkit.formula.syntax import Node
from glmkit.report.numbers import format_number

if TYPE_CHECKING:
    from glmkit.fitting.record import Record


def without_class_weights(record: "Record", verb: str) -> Outcome:
    """The training rows' response and weights as they were observed."""
    frame, rows = record.rows(verb)
    if record.response.class_weights is None:
        return rows.outcome
    return read_outcome(record.family, replace(record.response, class_weights=None), frame)


def observation_weights(record: "Record", verb: str) -> Array | None:
    """How much of the population each row stands for: its frequency, trials, cases and sampling weight."""
    outcome = without_class_weights(record, verb)
    if record.response.labels or (record.family.fixed_dispersion and record.source.whole):
        return outcome.weights
    return (
        outcome.frequencies if outcome.sampling is None else weighted(outcome.sampling, outcome.frequencies)
    )


def _named(node: Node) -> str:
    return "given as values" if node.text.startswith("(") and node.kind == "name" else node.text


def weight_notes(record: "Record") -> list[str]:
    """A line for each kind of weights that the fit has."""
    request, response, lines = record.recipe.request, record.response, []
    one_each = response.by_class or (response.labels and response.binary)
    if node := request.sampling_weights:
        lines.append(f"Sampling weights: {_named(node)}")
    if (node := request.weights) and response.sampled:
        lines.append(f"Sampling weights: {_named(node)}, since fractions can be no counts of cases or trials")
    elif node and one_each and not request.sampling_weights and "standard errors" not in record.lacks:
        meaning = "as prior weights"
        if record.family.fixed_dispersion:
            meaning = f"which count {record.nobs if response.by_class else record.ungrouped[0]:,.0f} cases"
        lines.append(f"Weights: {_named(node)}, {meaning}. For survey weights, use sampling_weights=.")
    elif node:
        lines.append(f"Prior weights: {_named(node)}")
    if node := request.frequencies:
        lines.append(f"Frequency weights: {_named(node)}")
    if response.class_weights is not None:
        pairs = zip(response.labels, response.class_weights, strict=True)
        weights = ", ".join(f"{label}: {format_number(weight, 4)}" for label, weight in pairs)
        lines.append(f"Class weights ({weights}): the fitted probabilities are no longer calibrated.")
    return lines
