"""A model from outside the package: counts that cannot be zero. The manual's page on architecture shows it."""

import numpy as np
from scipy.special import gammaln

import glmkit as gk


class TruncatedLikelihood(gk.extend.RowLikelihood):
    def derivatives(self, outcome, eta):
        y, weights, rate = outcome.y, outcome.prior * outcome.counts, np.exp(eta)
        mean = rate / -np.expm1(-rate)
        loglik = y * eta - rate - np.log(-np.expm1(-rate)) - gammaln(y + 1)
        return -2 * (weights * loglik).sum(-1), weights * (y - mean), weights * mean * (1 + rate - mean)


class TruncatedPoisson(gk.extend.Model):
    name = "truncated_poisson"

    def likelihood(self, coding):
        return TruncatedLikelihood()

    def mean(self, eta, extras):
        return np.exp(eta) / -np.expm1(-np.exp(eta))

    def loglik(self, record, deviance):
        return -deviance / 2


def truncated_poisson(formula, data, **arguments):
    return gk.extend.fit(TruncatedPoisson(gk.families.Poisson()), formula, data, **arguments)
