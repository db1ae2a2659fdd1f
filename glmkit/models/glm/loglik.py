"""The null deviance and the log-likelihood of a GLM, which follow from its saturated model."""

from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly, total, weighted
from glmkit.engine.rows import SMALL_ROWS, Outcome, Rows, Source
from glmkit.families import Binomial, Family, Gaussian


@quietly
def deviance_about_the_mean(rows: Rows, family: Family) -> float:
    """Small data are summed in extended precision, as R sums, so that a tie in the last digit prints alike."""
    y, weights = rows.outcome.y, rows.outcome.weights
    precision = np.longdouble if rows.size <= SMALL_ROWS else float
    mean = float(weighted(y, weights).sum(dtype=precision)) / rows.totals[1]
    mean = mean if rows.layout.intercept else family.link.inverse(0.0)
    mean = min(max(mean, family.means[0]), family.means[1])  # the link may not reach the mean response
    if isinstance(family, Binomial) and rows.outcome.binary:
        events = total(y, weights)
        y, weights = np.array([0.0, 1.0]), np.array([rows.totals[1] - events, events])
        y, weights = y[weights > 0], weights[weights > 0]
    return float(weighted(family.unit_deviance(y, np.full(1, mean)), weights).sum(dtype=precision))


def saturated(outcome: Outcome, family: Family, dispersion: Array) -> Array:
    y, prior = outcome.y, outcome.precision
    counts: Any = weighted(outcome.counts, outcome.sampling)
    if isinstance(family, Binomial) and outcome.binary:  # one certain trial stands for them all
        y, prior, counts = y[:1], 1.0, 1.0
    elif outcome.trials is not None:  # prior weights on counts of trials repeat the rows
        prior, counts = outcome.trials, outcome.weights / outcome.trials
    elif outcome.weights is None and family.fixed_dispersion:
        y, counts = outcome.tally
    densities = (np.broadcast_to(family.log_density(y, y, prior, each), y.shape) for each in dispersion)
    return np.array([np.sum(density * counts) for density in densities])


def saturated_loglik(source: Source, family: Family, dispersion: Array) -> Array:
    """The log-likelihood when every mean is its response, at each dispersion."""
    return source.over_outcomes(lambda outcome: saturated(outcome, family, dispersion))


@quietly
def loglik_with_dispersion(source: Source, family: Family, deviance: Any) -> Any:
    """Any model's log-likelihood is the saturated one less its scaled deviance over 2."""
    count, weight = source.totals
    deviances = np.atleast_1d(deviance).astype(float)
    dispersion = family.likelihood_dispersion(deviances, count, weight)
    if type(family) is Gaussian:  # the dispersion enters by a constant for each row
        full = saturated_loglik(source, family, np.ones(1)) - 0.5 * count * np.log(dispersion)
    else:
        full = saturated_loglik(source, family, dispersion)
    scaled = np.where(deviances > 0, deviances / dispersion, 0)
    return (full - scaled / 2).reshape(np.shape(deviance))
