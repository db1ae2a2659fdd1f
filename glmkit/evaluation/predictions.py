"""Keeps the out-of-fold predictions of a cross-validation, up to a limit, and lays them out on demand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import LimitError
from glmkit.evaluation.folds import Plan
from glmkit.evaluation.scores import Forecast, Target

# 80 MB. Beyond this none are kept, so that many repeats of many rows need no more memory than one.
MOST_PREDICTIONS = 10_000_000


class OutOfFold:
    """Each model's forecasts of the rows that `index` labels, a batch of repeats at a time."""

    def __init__(
        self, models: Sequence[Any], target: Target, index: pd.Index, plan: Plan, threshold: float
    ) -> None:
        self._target, self._index, self._threshold = target, index, threshold
        self._labels, self._repeats = plan.labels, plan.repeats
        self._count = len(models) * plan.repeats * len(index) * (target.classes if target.classes > 2 else 1)
        self._kept = self._count <= MOST_PREDICTIONS
        self._folds: list[Array] = []
        self._forecasts: dict[Any, list[Forecast]] = {name: [] for name in models}

    def add_folds(self, folds: Array) -> None:
        if self._kept:
            self._folds.append(folds.astype(np.min_scalar_type(len(self._labels))).ravel())

    def add(self, name: Any, forecast: Forecast) -> None:
        if self._kept:
            self._forecasts[name].append(forecast)

    def to_frame(self) -> pd.DataFrame:
        if not self._kept:
            raise LimitError(
                f"The {self._count:,} predictions were not kept, since the limit is {MOST_PREDICTIONS:,}. "
                "Cross-validate fewer models, repeats or rows at a time."
            )
        target, models, size = self._target, list(self._forecasts), len(self._index)
        forecasts = [forecast for own in self._forecasts.values() for forecast in own]
        which, repeat, row = np.indices((len(models), self._repeats, size)).reshape(3, -1)
        columns: dict[str, Any] = {
            "model": pd.Series(models).array.take(which),
            "repeat": repeat + 1,
            "fold": pd.Series(self._labels).array.take(np.tile(np.concatenate(self._folds), len(models))),
        }
        # A classifier's scores that only rank the rows are no probabilities.
        values = np.hstack([own.values if own.calls is None else own.values * np.nan for own in forecasts])
        classes, y = pd.Series(list(target.response.values)).array, target.outcome.y[row]
        if target.classes > 2:
            columns["observed"] = classes.take(y)
            columns |= {
                f"probability_{k}": own for k, own in zip(target.response.labels, values, strict=True)
            }
        else:
            columns |= {"observed": y, "predicted": values[0]}
        if target.classes:
            calls = np.concatenate([own.classes(self._threshold) for own in forecasts])
            columns["predicted_class"] = classes.take(calls.astype(np.intp))
        if target.outcome.weights is not None:
            columns["weight"] = target.outcome.weights[row]
        return pd.DataFrame(columns, self._index.take(row), copy=False)
