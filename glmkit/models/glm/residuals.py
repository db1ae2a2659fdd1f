"""The residuals of a GLM."""

from functools import partial

import numpy as np
import scipy

from glmkit.arrays import Array, condensed, quantiles, quietly
from glmkit.engine.rows import Block, Rows
from glmkit.errors import NotAvailableError, check_choice, check_number
from glmkit.families import Family
from glmkit.families.family import Observed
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
    rows, family, solution = record.rows("residuals()")[1], record.family, record.solution
    if kind != "quantile":
        return rows.per_row(partial(block_residuals, family=family, params=solution.params, kind=kind))
    if seed is not None:
        check_number("seed", seed, 0, closed=True, whole=True)
    # An exact fit has no spread to scale by.
    dispersion = record.require("a likelihood", "A quantile residual").dispersion or np.nan

    def bounds(block: Block) -> Array:
        outcome, mu = block.outcome, family.link.inverse(block.predictor(solution.params))
        weights = outcome.precision if outcome.trials is None else outcome.trials
        found = family.probability_bounds(outcome.y, mu, weights, dispersion)
        if record.recipe.class_weight is not None or found is None:
            raise NotAvailableError(
                f"This {family.name} fit has no distribution to take quantiles of. Use type='deviance'."
            )
        return np.array(found)

    below, through = rows.per_row(bounds)
    # Dunn and Smyth: a count's step in the distribution function is spread at random.
    shares = below + np.random.default_rng(seed).random(rows.size) * (through - below)
    values = scipy.special.ndtri(shares)
    if (far := ~(np.abs(values) < 7)).any():  # the distribution function has run out of digits there
        values[far] = row_residuals(record, "deviance")[far] / np.sqrt(dispersion)
    return np.asarray(values)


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
