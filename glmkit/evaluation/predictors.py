"""Each predictor of a formula against its response, before any model is fitted."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, FormulaError, listing, warn
from glmkit.formula import terms
from glmkit.formula.evaluate import Bindings, Evaluator, capture
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node, name_node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, Matrix, Value, as_factor, as_number, is_missing, move_codes, take
from glmkit.plots.exploration import Variable, predictors_figure
from glmkit.plots.style import Figure

_MOST_PANELS = 60
_MOST_LEVELS = 10
_MOST_CLASSES = 8
# Numbers with no more distinct values than this are drawn as groups.
_FEW_VALUES = 5


def _grouped(name: str, factor: Factor, most: int) -> Variable:
    """The levels that occur, with the rarest pooled beyond `most`, and a level for missing."""
    tally = np.bincount(factor.codes[factor.codes >= 0], minlength=len(factor.levels))
    used = np.flatnonzero(tally)
    kept = used if len(used) <= most else np.sort(np.argsort(-tally, kind="stable")[: most - 1])
    levels = [factor.levels[position] for position in kept]
    moves = np.full(len(tally), len(kept))
    moves[kept] = np.arange(len(kept))
    if len(kept) < len(used):
        levels.append(f"({len(used) - len(kept)} others)")
    codes = move_codes(factor.codes, moves.tolist())
    if (missing := codes < 0).any():
        codes[missing] = len(levels)
        levels.append("(missing)")
    return Variable(name, codes, levels)


def _variable(name: str, value: Value, few: int, most: int) -> Variable:
    if isinstance(value, np.ndarray):
        # The first rows usually settle it.
        for part in (value[:1000], value):
            if len(pd.unique(part[~np.isnan(part)])) > few:
                return Variable(name, as_number(value))
    return _grouped(name, as_factor(value), most)


def _response(node: Node, evaluator: Evaluator) -> tuple[Variable, Array]:
    """The response where it is known, and which rows those are."""
    name, value = _shown_name(node), evaluator.variable(node)
    few = 2
    if isinstance(value, Matrix):
        if (count := len(value.values)) != 2:
            raise DataError(f"{name} has {count} columns. Give one, or cbind(successes, failures).")
        name, value, few = "Share of successes", value.values[0] / value.values.sum(0), 0
    known = ~is_missing(value)
    if not known.any():
        raise DataError(f"The response {name} has no values. Check the data for missing values.")
    return _variable(name, take(value, known), few, _MOST_CLASSES), known


def _shown_name(node: Node) -> str:
    return str(node.value) if node.kind == "name" else node.text


def _predictors(nodes: list[Node], evaluator: Evaluator) -> dict[str, Value]:
    """The predictors by name. A basis such as ns(x, 3) gives way to the columns it is made from."""
    found: dict[str, Value] = {}
    for node in nodes:
        if node.is_call("poly", "ns", "bs") and node.parts:
            found |= _predictors([node.parts[0]], evaluator)
            continue
        # A column is read as if declared: labels that a model would refuse are what a first look should show.
        is_column = node.kind == "name" and node.value in evaluator.data
        value = evaluator.evaluate(node, declared=True) if is_column else evaluator.variable(node)
        if not isinstance(value, Matrix):
            found[_shown_name(node)] = value
        elif node.kind == "name":
            found |= {node.value + end: row for end, row in zip(value.suffixes, value.values, strict=True)}
        else:
            columns = [name_node(name) for name in node.names() if name in evaluator.data]
            found |= _predictors(columns, evaluator)
    return found


@quietly
def plot_predictors(formula: str, data: Any) -> "Figure":
    """Draw each predictor against the response, as caret's ``featurePlot`` does.

    Against classes, numbers are drawn as violins and factors as filled bars. Against a numeric
    response, numbers are drawn as points with a smooth trend and factors as violins. A violin
    marks the median and the quartiles.

    A response with two values counts as classes, and a predictor with up to five as a factor. Beyond
    ten levels the rarest are pooled. Each panel uses every row that it can: a factor's missing values
    are a level, and a number's are counted in its label.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ ."``. The first 60 of its variables are drawn, without their interactions.
    data : DataFrame, Arrow table or dict of columns
        The rows.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import glmkit as gk
    >>> figure = gk.plot_predictors("Survived ~ Sex + Age + Pclass", gk.datasets.load("titanic"))
    >>> len(figure.axes)
    3
    """
    snapshot = Snapshot.of(data)
    model = terms.read(formula, snapshot.names)
    nodes = list(model.predictors.values())
    if model.response is None or not nodes:
        raise FormulaError(f"{formula!r} needs a response and at least one predictor, as in 'y ~ x'.")
    if rest := nodes[_MOST_PANELS:]:
        warn(
            f"Only the first {_MOST_PANELS} of {len(nodes)} predictors are drawn. "
            f"Name the others ({listing((node.text for node in rest), 3)}) in another call."
        )
        del nodes[_MOST_PANELS:]
    evaluator = Evaluator(*capture([model.response, *nodes], snapshot, Bindings()), TransformState())
    response, known = _response(model.response, evaluator)
    absent = len(known) - np.count_nonzero(known)
    predictors = [
        _variable(name, take(value, known) if absent else value, _FEW_VALUES, _MOST_LEVELS)
        for name, value in _predictors(nodes, evaluator).items()
    ]
    note = f"Rows left out for a missing response: {absent:,}" if absent else ""
    return predictors_figure(response, predictors, note)
