"""The residuals of a GLM."""

from functools import partial

import numpy as np

from glmkit.arrays import Array, condensed, quantiles, quietly
from glmkit.engine.rows import Block, Rows
from glmkit.errors import check_choice
from glmkit.families import Family
from glmkit.families.family import Observed
from glmkit.fitting.quantile_residuals import quantile_residuals
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import vector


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
    source = record.source
    on_block = partial(block_residuals, family=record.family, params=record.solution.params, kind="deviance")

    def of_rows(rows: Rows) -> tuple[Array, Array | None]:
        return rows.per_row(on_block), rows.outcome.frequencies

    def merged(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return condensed(np.r_[left[0], right[0]], np.r_[left[1], right[1]], most=65_536)

    if isinstance(source, Rows):
        values, counts = of_rows(source)
    else:
        values, counts = source.over_partitions(lambda rows: condensed(*of_rows(rows)), merged)
    return quantiles(values, (0, 0.25, 0.5, 0.75, 1), counts)
