"""The rows of some data that a fit can score, and how many of them it was fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.engine.rows import Rows
from glmkit.errors import DataError
from glmkit.evaluation import scores
from glmkit.evaluation.scores import Forecast, Target
from glmkit.fitting import baseline
from glmkit.fitting.predict import new_rows, training_rows
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import column_totals
from glmkit.formula.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Scored:
    """The rows of some data that have both an outcome and a prediction, and how many others there were.

    They lie at these `positions` of the `data`.
    """

    rows: Rows
    target: Target
    forecast: Forecast
    index: pd.Index
    skipped: int
    data: Snapshot
    positions: Array


def read_data(record: Record, given: Any) -> Snapshot | None:
    """The data to be scored. The training data get back the weights and offsets that were given as arrays."""
    if given is None:
        return None
    data = Snapshot.of(given)
    if record.training is None or record.training.frame is None or not record.training.data.extras:
        return data
    old = record.training.data
    names = [name for node in record.recipe.request.nodes() for name in node.names() if name in old.columns]
    same = old.frame.index.equals(data.frame.index) and all(
        name in data and old.frame[old.columns[name]].equals(data.frame[data.columns[name]]) for name in names
    )
    return data.with_columns({k: v for k, v in old.extras.items() if k not in data}) if same else data


def new_groups_for(record: Record, otherwise: str) -> str:
    """A model of a population of groups can score new ones."""
    return "population" if record.groups and "population" in record.groups.unseen_choices else otherwise


@quietly
def scored_rows(record: Record, data: Snapshot | None, offset: Any, verb: str) -> Scored:
    """The training rows, or those of `data`, with the model's predictions."""
    if data is None:
        if offset is not None:
            raise DataError("offset= goes with new data. Pass data= too.")
        verb += " without data"
        new, target = training_rows(record, verb), Target.in_training(record, verb)
        offered = new.rows.size + record.counts.dropped
    else:
        new = new_rows(
            record, data, offset=offset, unseen="nan", response=True, new_groups=new_groups_for(record, "nan")
        )
        target, offered = Target.of(record, new.rows.outcome, new.frame), len(data)
    rows, index = new.rows, new.index if new.positions is None else new.index[new.positions]
    values = scores.row_means(record, rows) if rows.size else np.zeros((1, 0))
    if not len(known := np.flatnonzero(~np.isnan(values[0]))):
        raise DataError(
            f"None of the {offered} rows can be scored. Each needs {target.response.name} and every "
            "predictor, at levels that the model has seen."
        )
    positions = new.frame.positions[known]
    if len(known) < rows.size:
        rows, target, values, index = rows.take(known), target.take(known), values[:, known], index[known]
    return Scored(
        rows,
        target,
        Forecast.of(target.bounded(values)),
        index,
        offered - rows.size,
        new.frame.data,
        positions,
    )


def _fingerprints(rows: Rows, target: Target) -> Array:
    """A hash of each row: equal rows get the same number, and different rows almost never do."""
    marks = target.outcome.y * np.pi
    columns = (column for array in rows.design.arrays.values() for column in np.atleast_2d(array))
    for position, column in enumerate(columns):
        marks = marks + column.astype(float) * np.log(position + np.e)
    return np.asarray(marks)


def training_count(record: Record, scored: Scored) -> int:
    """How many of the rows the model was fitted to, as far as that can be told."""
    rows, training = scored.rows, record.training
    if training is None or training.frame is None:  # only totals are left to compare
        if rows.size != record.counts.size:
            return 0
        totals = column_totals(rows)
        naive = baseline.learn(scored.target.response, record.family, rows)
        found, known = np.r_[totals / rows.totals[0], naive], np.r_[record.column_means, record.baseline]
        return rows.size * np.allclose(found, known, rtol=1e-9, atol=1e-12)
    own = training_rows(record, "evaluate()")
    old = _fingerprints(own.rows, Target.in_training(record, "evaluate()"))
    new = _fingerprints(rows, scored.target)
    if len(old) == len(new) and np.allclose(np.sort(old), np.sort(new), rtol=1e-12, atol=0):
        return len(new)
    if not own.index.is_unique or own.index.nlevels != scored.index.nlevels:
        return 0
    places = own.index.get_indexer(scored.index)
    shared = places >= 0
    # Two frames that each count their rows from 0 share labels, but not the values under them.
    return int(shared.sum()) * np.allclose(old[places[shared]], new[shared], rtol=1e-12, atol=0)
