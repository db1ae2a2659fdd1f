"""Dunn and Smyth's quantile residuals, for any model that has a distribution."""

from typing import NamedTuple

import numpy as np
import scipy

from glmkit.arrays import Array, quietly
from glmkit.engine.rows import Outcome
from glmkit.errors import NotAvailableError
from glmkit.fitting.distribution import Distribution, predictors
from glmkit.fitting.predict import means
from glmkit.fitting.record import Record
from glmkit.seeds import random_generator

# Beyond so many standard deviations a distribution function runs out of digits.
_FAR = 7.0


class Steps(NamedTuple):
    """For each row used: its predictors, its outcome, P(Y < y) and P(Y ≤ y), and its residual if that is far."""

    eta: Array
    outcome: Outcome
    below: Array
    through: Array
    far: Array | None

    @quietly
    def residuals(self, rng: np.random.Generator, rows: Array | slice = slice(None)) -> Array:
        """A count's step in the distribution function is spread at random."""
        below, through = self.below[rows], self.through[rows]
        values = scipy.special.ndtri((below + rng.random(len(below)) * (through - below)).clip(0, 1))
        if self.far is None:
            return np.asarray(values.clip(-_FAR, _FAR))
        return np.where(np.abs(values) < _FAR, values, self.far[rows])


@quietly
def steps(record: Record, verb: str, rng: np.random.Generator) -> Steps:
    own = Distribution.of(record, verb, "Use the deviance residuals.")
    if record.response.kind == "unordered":
        raise NotAvailableError(f"{verb} needs classes with an order, and these have none. Use plot().")
    rows = record.rows(verb)[1]
    if record.groups and record.groups.drawn_afresh:
        rows = rows.with_outcome(effects=record.groups.drawn_given_data(rng))
    eta, outcome = predictors(record, rows), own.single(rows.outcome)
    below, through = rows.per_row(lambda block: own.bounds(eta[:, block.rows], own.single(block.outcome)))
    far = None
    if own.of_family:  # far out, the scaled deviance residual is close to the quantile residual
        squares = np.maximum(record.family.row_deviance(outcome.y, eta[0]), 0) * outcome.size
        far = np.copysign(np.sqrt(squares / (record.dispersion or np.nan)), outcome.y - means(record, eta)[0])
    return Steps(eta, outcome, below, through, far)


def quantile_residuals(record: Record, seed: int | None) -> Array:
    """A residual for each row used, which is standard normal if the model is true."""
    rng = random_generator(seed)
    return steps(record, "residuals('quantile')", rng).residuals(rng)
