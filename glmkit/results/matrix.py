"""A formula's model matrix."""

from typing import Any

import pandas as pd

from glmkit.errors import FormulaError
from glmkit.formula import terms
from glmkit.formula.design import Design, conform
from glmkit.formula.evaluate import Bindings, capture
from glmkit.formula.frame import Request, build_frame
from glmkit.formula.layout import describe_variables, lay_out
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.transforms import TransformState


def model_matrix(formula: str, data: Any) -> pd.DataFrame:
    """R's model matrix, on the complete rows.

    Parameters
    ----------
    formula : str
        With or without a response.
    data : table

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.model_matrix("~ x * g", {"x": [1, 2, 3], "g": ["a", "b", "b"]})
       (Intercept)    x   gb  x:gb
    0          1.0  1.0  0.0   0.0
    1          1.0  2.0  1.0   2.0
    2          1.0  3.0  1.0   3.0
    """
    snapshot = Snapshot.of(data)
    parsed = terms.read(formula, snapshot.names)
    if parsed.groups:
        raise FormulaError(
            f"model_matrix() gives the columns of fixed terms. Leave out {parsed.groups[0].text}."
        )
    snapshot, bindings = capture(Request(parsed).nodes(), snapshot, Bindings())
    frame = build_frame(Request(parsed, bindings=bindings), snapshot, TransformState())
    summary = frame.summary()
    summary.check_rows("drop")
    layout = lay_out(parsed, describe_variables(parsed, summary, {}))
    matrix = Design(layout, conform(layout, frame.values), frame.size).matrix()
    return pd.DataFrame(matrix.T, frame.index, list(layout.names), copy=False)
