"""Reads a fit's weights or trials from new rows, for the verbs that need the spread of a new response."""

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import DataError, listing
from glmkit.fitting.record import Record
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, cells


def absent_columns(record: Record, node: Node, data: Snapshot) -> list[str]:
    constants = record.recipe.request.bindings.constants
    return [name for name in node.names() if name not in data and name not in constants]


def numbers(record: Record, node: Node, data: Snapshot) -> Array:
    state = TransformState(record.coding.state, learning=False)
    if isinstance(value := Evaluator(data, record.recipe.request.bindings, state).variable(node), Factor):
        raise DataError(f"{node.text} must be numbers. Convert it with pd.to_numeric.")
    return np.asarray(cells(value), dtype=float)


def checked_sizes(sizes: Array, node: Node) -> Array:
    if ((sizes < 0) | np.isinf(sizes)).any():
        raise DataError(f"{node.text} must be finite and at least 0. Correct it.")
    return sizes


def new_weights(record: Record, data: Snapshot, verb: str) -> Array:
    """The prior weight of each new row, for a fit that has `weights=`."""
    node = record.recipe.request.weights
    assert node is not None
    if absent := absent_columns(record, node, data):
        remedy = f"Add {listing(absent)} to the data."
        if node.text == "(weights)":
            remedy = "The fit's were given as values: fit it with weights= naming a column."
        raise DataError(f"{verb} needs each row's weight, which sets its spread. {remedy}")
    return checked_sizes(numbers(record, node, data).reshape(-1), node)
