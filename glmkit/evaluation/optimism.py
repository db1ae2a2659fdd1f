"""Harrell's bootstrap estimate of how much better a model scores on its own rows than on new ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit import threads
from glmkit.arrays import Array, quietly, weighted
from glmkit.errors import DataWarning, GlmkitError, silenced, warn
from glmkit.evaluation.heldout import FoldData, OwnModel
from glmkit.evaluation.replicates import Replicates
from glmkit.evaluation.scores import CALIBRATION, Forecast, Target, fold_scores, row_means
from glmkit.fitting import baseline, predict
from glmkit.fitting.record import Record
from glmkit.report.table import Table

_VERB = "validate()"
# So many predictions are scored at a time, which keeps their sorting in the cache.
_SHARE_CELLS = 65_536
_LINE = CALIBRATION[:2]  # the intercept and the slope


def _metrics(target: Target) -> tuple[str, ...]:
    wanted = ("accuracy",) * (target.classes > 2) + (
        "auc",
        "brier",
        "log_loss",
        "rmse",
        "mae",
        "mean_deviance",
        "gini",
    )
    return tuple(name for name in (*wanted, *_LINE) if name in target.metrics)


def _scores(target: Target, values: Array, names: tuple[str, ...], factors: Array | None = None) -> Array:
    """As (models, metrics), from predictions as (outputs, models, rows), and any factors on the rows' weights."""
    _, count, size = values.shape
    folds, rows = np.repeat(np.arange(count), size), np.tile(np.arange(size), count)
    values = values.reshape(len(values), -1)
    if factors is not None:
        drawn = np.flatnonzero(factors := factors.ravel())
        folds, rows, values, factors = folds[drawn], rows[drawn], values[:, drawn], factors[drawn]
    target = target.take(rows)
    if factors is not None:
        target = replace(
            target, outcome=replace(target.outcome, weights=weighted(factors, target.outcome.weights))
        )
    found = fold_scores(target, Forecast(values), 0.5, folds, names)
    return np.column_stack([found[name] for name in names])


def _apparent(record: Record, names: tuple[str, ...]) -> Array:
    values = Forecast.of(row_means(record, record.rows(_VERB)[1])).values
    return _scores(Target.in_training(record, _VERB), values[:, None], names)


class _Optimism:
    def __init__(self, record: Record) -> None:
        frame, self.rows = record.rows(_VERB)
        self.record, self.target = record, Target.in_training(record, _VERB)
        self.names, data = _metrics(self.target), FoldData.of(record, frame.positions, None, False)
        self.model, self.original = OwnModel(data, self.target), data.refitter.data.take(frame.positions)

    def together(self, params: Array, factors: Array) -> Array:
        @quietly
        def on_share(share: Array) -> Array:
            values = predict.means(self.record, eta[share].reshape(1, -1)).reshape(1, len(share), -1)
            values = self.target.bounded(values)
            own = _scores(self.target, values, self.names, factors[share])
            return np.asarray(own - _scores(self.target, values, self.names))

        eta = self.rows.per_row(lambda block: block.predictor(params))
        shares = np.array_split(np.arange(len(eta)), min(eta.size // _SHARE_CELLS + 1, len(eta)))
        return np.concatenate(threads.each(on_share, shares, len(shares) > 1))

    def alone(self, own: Record) -> Array:
        """A row that the sample's fit cannot predict gets the naive prediction, as in cross-validation."""
        record, target = self.record, self.target
        with silenced():
            values = self.model.predictions(own, self.original).values
        naive = baseline.predict(
            record.baseline, target.response, record.family, target.outcome.offset, self.rows.size
        )
        values = np.where(np.isfinite(values).all(0), values, naive)
        return np.asarray(_apparent(own, self.names) - _scores(target, values[:, None], self.names))


@quietly
def validate(record: Record, repeats: int, seed: int | None) -> Table:
    samples = Replicates(record, repeats, seed, _VERB)
    scorer, used = _Optimism(record), np.zeros(samples.repeats, dtype=bool)
    gaps = np.full((samples.repeats, len(scorer.names)), np.nan)
    for batch in samples.batches(rescaled=True):
        try:
            if batch.params is not None and batch.weights is not None:
                gaps[batch.numbers], used[batch.numbers] = scorer.together(batch.params, batch.weights), True
            elif batch.record:
                gaps[batch.numbers], used[batch.numbers] = scorer.alone(batch.record), True
        except GlmkitError as error:
            samples.first_error = samples.first_error or str(error)
            samples.log["failed"] += 1
    apparent, known = _apparent(record, scorer.names)[0], np.isfinite(gaps)
    optimism = np.where(known, gaps, 0).sum(0) / known.sum(0)
    frame = pd.DataFrame(
        {"apparent": apparent, "optimism": optimism, "corrected": apparent - optimism}, list(scorer.names)
    )
    notes = samples.notes()
    for name, lacking in zip(scorer.names, used.sum() - known.sum(0), strict=True):
        if lacking and np.isfinite(frame.apparent[name]):
            notes.append(f"The optimism of {name} leaves out {lacking} samples in which it has no value.")
    if record.groups and samples.sampling.units is not None and "population" in record.groups.unseen_choices:
        notes.append(
            "The apparent scores use the groups' own effects. The corrected ones are for new groups."
        )
    if troubles := samples.troubles():
        warn(" ".join(troubles), DataWarning)
    frame = frame[np.isfinite(apparent)]
    cells = frame.map(lambda own: "NA" if np.isnan(own) else f"{round(own, 4) + 0.0:.4f}")
    sizes = frame.abs().max(axis=1)
    plain = bool(((sizes < 1e5) & ((sizes > 0.01) | frame.index.isin(_LINE))).all())
    title = ["Scores corrected for optimism", ""]
    shown: dict[str, Any] = {"cells": cells} if plain else {"digits": 4}
    return Table(frame, title=title, notes=["", *notes], **shown)
