"""The residuals of a GLM."""

from functools import partial

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.engine.rows import Block
from glmkit.errors import check_choice
from glmkit.families import Family
from glmkit.families.family import Observed
from glmkit.fitting.quantile_residuals import quantile_residuals
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import quartiles, vector


def block_residuals(block: Block, family: Family, params: Array, kind: str) -> Array:
    """The deviance, Pearson, working or response residual of one observation in each row."""
    outcome, eta = block.outcome, block.predictor(params)
    difference = outcome.y - family.link.inverse(eta)
    if kind == "response":
        return np.asarray(difference)
    if kind == "deviance":
        squares = np.maximum(family.row_deviance(outcome.y, eta), 0) * outcome.prior
        return np.asarray(np.copysign(np.sqrt(squares), difference))
    _, score, weights = family.derivatives(Observed(outcome.y), eta)
    scaled = np.divide(score, weights, out=np.zeros_like(score), where=weights > 0)
    return scaled if kind == "working" else np.copysign(scaled * np.sqrt(weights * outcome.prior), difference)


@quietly
def row_residuals(record: Record, kind: str, seed: int | None = None) -> Array:
    """A residual for each row used."""
    check_choice("type", kind, ("deviance", "pearson", "working", "response", "quantile"))
    if kind == "quantile":
        return quantile_residuals(record, seed)
    on_block = partial(block_residuals, family=record.family, params=record.solution.params, kind=kind)
    return record.rows("residuals()")[1].per_row(on_block)


@vector(lambda record: 5)
def residual_quartiles(record: Record) -> Array:
    """The least, the quartiles and the greatest of the deviance residuals."""
    on_block = partial(block_residuals, family=record.family, params=record.solution.params, kind="deviance")
    return quartiles(record.source, on_block)
