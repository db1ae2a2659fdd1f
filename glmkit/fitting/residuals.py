"""The residuals of a GLM."""

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, quietly
from glmkit.engine.rows import Block
from glmkit.errors import NotAvailableError, check_choice, check_number
from glmkit.fitting import statistics
from glmkit.fitting.record import Record


@quietly
def residuals(record: Record, kind: str = "deviance", seed: int | None = None) -> pd.Series:
    """A residual for each row used."""
    check_choice("type", kind, ("deviance", "pearson", "working", "response", "quantile"))
    rows, family, solution = (
        record.trained("residuals()").in_memory("residuals()")[1],
        record.family,
        record.solution,
    )
    if kind != "quantile":
        values = rows.per_row(lambda block: statistics.residuals(block, family, solution, kind))
        return pd.Series(values, record.index("residuals()"), copy=False)
    if seed is not None:
        check_number("seed", seed, 0, closed=True, whole=True)
    dispersion = record.dispersion or np.nan  # an exact fit has no spread to scale by

    def bounds(block: Block) -> Array:
        outcome, mu = block.outcome, family.link.inverse(block.predictor(solution.theta))
        weights = outcome.prior if outcome.trials is None else outcome.trials
        if (
            record.recipe.class_weight is not None
            or (found := family.probability_bounds(outcome.y, mu, weights, dispersion)) is None
        ):
            raise NotAvailableError(
                f"This {family.name} fit has no distribution to take quantiles of. Use type='deviance'."
            )
        return np.array(found)

    below, through = rows.per_row(bounds)
    # Dunn and Smyth: a count's step in the distribution function is spread at random.
    shares = below + np.random.default_rng(seed).random(rows.size) * (through - below)
    values = scipy.special.ndtri(shares)
    if (far := ~(np.abs(values) < 7)).any():  # the distribution function has run out of digits there
        values[far] = residuals(record).to_numpy()[far] / np.sqrt(dispersion)
    return pd.Series(values, record.index("residuals()"), copy=False)
