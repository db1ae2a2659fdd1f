"""The naive prediction, which ignores every predictor: each class's share, or the mean response."""

import functools

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.exponential import GlmLikelihood
from glmkit.engine.rows import Source
from glmkit.families import Family
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.response import Response, class_totals


def learn(recipe: Recipe, response: Response, family: Family, source: Source) -> Array:
    """Each class's share without the class weights; or the mean's linear predictor and a typical offset."""
    if not response.labels:
        return np.array(GlmLikelihood(family).baseline(source))
    count = functools.partial(class_totals, recipe, len(response.labels))
    totals = source.over_partitions(lambda rows: count(rows.outcome)) / np.array(response.class_weights or 1)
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
