"""The naive prediction, which ignores every predictor: each class's share, or the mean response."""

import numpy as np

from glmkit.arrays import Array, total
from glmkit.engine.rows import Outcome, Source
from glmkit.families import Family
from glmkit.fitting.response import Response


def mean_response(family: Family, source: Source) -> tuple[float, float]:
    """The linear predictor of the mean response, and a typical offset."""
    log = family.link.name == "log"

    def sums(outcome: Outcome) -> Array:
        offset = np.zeros(1) if outcome.offset is None else outcome.offset
        columns = np.broadcast_arrays(1.0, outcome.y, np.abs(outcome.y), np.exp(offset) if log else offset)
        return np.array([total(column, outcome.weights) for column in columns])

    weight, response, size, offset = source.over_outcomes(sums)
    low, high = family.means
    mean, slack = response / weight, 0.01 * (size / weight or 1.0)
    if not low < mean < high or not np.isfinite(family.link(mean)):
        mean = high - slack if mean >= high else max(mean, low) + slack
    typical = np.log(offset / weight) if log else offset / weight
    return float(family.link(mean)), float(typical) if np.isfinite(typical) else 0.0


def learn(response: Response, family: Family, source: Source) -> Array:
    """Each class's share without the class weights; or the mean's linear predictor and a typical offset."""
    if not response.labels:
        return np.array(mean_response(family, source))
    totals = source.over_outcomes(response.class_totals) / np.array(response.class_weights or 1)
    return np.asarray(totals / totals.sum())


def follows_offset(response: Response, family: Family) -> bool:
    """Whether an offset scales or shifts the naive mean, as an exposure does."""
    return not response.labels and family.link.name in ("log", "identity")


def predict(learnt: Array, response: Response, family: Family, offset: Array | None, size: int) -> Array:
    """As (1, rows) means or probabilities of the event, or, for more than two classes, as (classes, rows)."""
    learnt = np.asarray(learnt)
    if response.labels:
        return np.repeat((learnt[1:] if len(learnt) == 2 else learnt)[:, None], size, axis=1)
    shift = offset - learnt[1] if offset is not None and follows_offset(response, family) else np.zeros(size)
    return np.asarray(family.link.inverse(learnt[0] + shift))[None]
