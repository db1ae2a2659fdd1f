"""Prediction intervals for counts, against integrals by SciPy and their coverage."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk
from glmkit.fitting import predict
from glmkit.fitting.count_intervals import count_interval


def interval(fit, data, level=0.95, **options):
    record = getattr(fit, "_record", fit)
    return np.array(count_interval(record, predict.new_rows(record, data, **options), level))


@pytest.mark.parametrize("scale", [0.3, 5, 300, 1e9])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_bounds_are_the_quantiles_of_the_poisson_lognormal(scale, level):
    rng, x = np.random.default_rng(1), np.linspace(-1, 1, 40)
    fit = gk.glm("y ~ x", {"x": x, "y": rng.poisson(scale * np.exp(x / 2))}, family="poisson")
    new = {"x": [0, 1, 2.5, 5]}
    link, bounds = fit.predict(new, type="link", se_fit=True), interval(fit, new, level)
    points = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)[:, None]
    means = np.exp(link.fit.to_numpy() + points * link.se_fit.to_numpy())
    assert (bounds % 1 == 0).all()
    for counts, share in zip(bounds, ((1 - level) / 2, (1 + level) / 2), strict=True):
        assert (stats.poisson.cdf(counts, means).mean(0) > share - 0.002).all()
        assert (stats.poisson.cdf(counts - 1, means).mean(0) < share + 0.002).all()


def test_coverage_where_the_estimates_are_rough():
    rng, x, covered = np.random.default_rng(2), np.linspace(-1, 1, 8), []
    for _ in range(60):
        fit = gk.glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(5 + x / 2))}, family="poisson")
        lower, upper = interval(fit, {"x": [1.5]}, 0.9)[:, 0]
        covered.append(np.diff(stats.poisson.cdf([lower - 1, upper], np.exp(5.75)))[0])
    assert 0.86 < np.mean(covered) < 0.94


def test_a_new_group_has_the_spread_of_the_groups():
    rng, site = np.random.default_rng(3), np.arange(400) // 10
    data = pd.DataFrame({"site": site, "y": rng.poisson(np.exp(4 + rng.normal(size=40)[site] / 2))})
    fit = gk.glmer("y ~ 1 + (1 | site)", data, family="poisson")
    bounds = interval(fit, {"site": [0, 99]}, unseen="population")
    spread = np.sqrt(fit.variance_components.covariance[0] + fit.bse.iloc[0] ** 2)
    draws = rng.poisson(np.exp(rng.normal(fit.params.iloc[0], spread, 200_000)))
    assert_allclose(bounds[:, 1], np.quantile(draws, [0.025, 0.975]), rtol=0.03, atol=1)
    for own in (bounds[:, 0], interval(gk.glm("y ~ 1 | site", data, family="poisson"), {"site": [0]})[:, 0]):
        assert_allclose(own, stats.nbinom.ppf([0.025, 0.975], data.y[:10].sum(), 10 / 11), atol=1)


@dataclass(frozen=True, eq=False)
class Parts(gk.extend.Model):
    """A count from the parameters of a fit to classes: two predictors, or one with two extras."""

    inner: gk.extend.Model = None
    name = "parts"

    def likelihood(self, coding):
        return self.inner.likelihood(coding)

    def loglik(self, record, deviance):
        return -deviance / 2

    def mean(self, eta, extras):
        return np.exp(4 + eta[:1] - eta[1:].sum(0) / 2 - extras.sum() / 2)

    def probability_bounds(self, record, eta, outcome):
        mean = self.mean(eta, record.extras)[0]
        return special.pdtr(outcome.y - 1, mean), special.pdtr(outcome.y, mean)


@pytest.mark.parametrize("function", [gk.multinomial, gk.ordinal])
def test_several_predictors_and_extras_vary_together(function):
    rng = np.random.default_rng(4)
    x = rng.normal(1, size=150)
    fit = function("y ~ x", {"x": x, "y": pd.cut(x + rng.logistic(size=150), [-99, 0, 2, 99])})
    record = replace(fit._record, model=Parts(gk.families.Poisson(), fit._record.model))
    weights = [1, 2, -0.5, -1] if function is gk.multinomial else [2, -0.5, -0.5]
    params = rng.multivariate_normal(fit.params, fit.cov_params(), 200_000)
    expected = np.quantile(rng.poisson(np.exp(4 + params @ weights)), [0.025, 0.975])
    assert_allclose(interval(record, {"x": [2]})[:, 0], expected, rtol=0.025)


def test_what_has_no_interval():
    data = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 7], "w": [2, 2, 4, 4]}
    assert np.isnan(interval(gk.glm("y ~ x", data, family="poisson"), {"x": [1e4]})).all()
    with pytest.raises(gk.NotAvailableError, match="mean and variance"):
        interval(gk.glm("y ~ x", data, family="quasipoisson"), data)
    with pytest.raises(gk.NotAvailableError, match="offset"):
        interval(gk.glm("I(y / w) ~ x", data, family="poisson", weights="w"), data)
