"""Random splits of a table's rows that keep the shares of its strata."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, check_number
from glmkit.formula.snapshot import Snapshot, as_frame
from glmkit.formula.values import Matrix, Value, as_factor, as_number, cells
from glmkit.seeds import random_generator

# rsample's rule: numbers with no more distinct values than this are labels.
_FEW_VALUES = 5


def _codes(values: Sequence[Value]) -> Array:
    """A code from 0 for each combination of labels. Numbers count by quartile, and missing is a label."""
    combined = np.zeros(cells(values[0]).shape[-1], dtype=np.intp)
    for value in values:
        if isinstance(value, Matrix):
            raise DataError(
                "strata has several columns of values. Add them to the data and list their names."
            )
        codes = _quartiles(as_number(value)) if isinstance(value, np.ndarray) else as_factor(value).codes
        combined = pd.factorize(combined * (int(codes.max()) + 2) + codes + 1)[0]
    return combined


def _quartiles(numbers: Array) -> Array:
    finite = numbers[np.isfinite(numbers)]
    if len(pd.unique(finite)) <= _FEW_VALUES:
        return as_factor(numbers).codes
    return np.where(np.isnan(numbers), -1, np.searchsorted(np.quantile(finite, [0.25, 0.5, 0.75]), numbers))


def shuffled_by_stratum(codes: Array, generator: np.random.Generator) -> Array:
    """Row positions in random order, but with each stratum's together.

    Dealing rows out in this order gives every part its share of every stratum, to within a row.
    """
    order = generator.permutation(len(codes))
    strata = int(codes.max()) + 1
    renumbered = generator.permutation(strata).astype(np.min_scalar_type(strata))
    return order[np.argsort(renumbered[codes[order]], kind="stable")]


def _read_strata(strata: Any, data: Snapshot) -> list[Value]:
    if np.isscalar(strata):
        return [data[str(strata)]]
    if isinstance(strata, list | tuple) and strata and all(isinstance(name, str) for name in strata):
        are_names = len(strata) != len(data) or all(name in data for name in strata)
        if are_names and len(strata) <= len(data.names):
            return [data[name] for name in strata]
    if isinstance(strata, pd.DataFrame) and strata.shape[1]:
        return [data.aligned(column, "strata") for _, column in strata.items()]
    return [data.aligned(strata, "strata")]


def split(
    data: Any, train: float = 0.7, *, strata: Any = None, seed: int | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Divide the rows at random into a training and a test set, as rsample's ``initial_split`` does.

    Parameters
    ----------
    data : DataFrame, Arrow table or dict of columns
        The rows.
    train : float
        The training set's share of the rows, rounded down to a whole row.
    strata : str, list of str, Series or array, optional
        Columns, or a value for each row. Every stratum, however small, is divided in the same
        share to within a row. Numbers with more than five distinct values are stratified by their
        quartiles. Missing values are a stratum of their own.
    seed : int, optional
        Makes the split repeatable.

    Returns
    -------
    train, test : DataFrame
        Each row is in one of them, with its index and in its original order.

    Examples
    --------
    >>> import glmkit as gk
    >>> train, test = gk.split(gk.datasets.load("titanic"), 0.8, strata="Survived", seed=1)
    >>> len(train), len(test)
    (712, 179)
    """
    check_number("train", train, 0, 1)
    generator = random_generator(seed)
    frame = as_frame(data)
    rows = len(frame)
    wanted = math.floor(round(rows * train, 6))  # 100 * 0.29 falls just short of 29
    if not 0 < wanted < rows:
        raise DataError(f"train={train} of {rows} rows leaves one set empty. Use more rows or another share.")
    codes = np.zeros(rows, np.intp) if strata is None else _codes(_read_strata(strata, Snapshot(frame)))
    # Evenly spaced picks from a random start: the total is exact, and every row has the same chance.
    picks = (np.arange(wanted) * rows + generator.integers(rows)) // wanted
    chosen = np.zeros(rows, dtype=bool)
    chosen[shuffled_by_stratum(codes, generator)[picks]] = True
    return frame.iloc[chosen], frame.iloc[~chosen]
