"""Draws have the moments, the labels and the dependence that the model gives them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk


def simulated(size=120):
    rng = np.random.default_rng(1)
    x, n, site = rng.normal(size=size), rng.integers(2, 9, size), np.arange(size) // 6
    mean, s, years = np.exp(0.5 + 0.4 * x), rng.binomial(n, 1 / (1 + np.exp(-x))), rng.uniform(0.5, 4, size)
    columns = {
        "normal": x + rng.normal(size=20)[site] * x + 2 * rng.normal(size=20)[site] + rng.normal(size=size),
        "amount": rng.gamma(5, mean / 5),
        "count": rng.poisson(rng.gamma(2, mean * np.exp(rng.normal(size=20) / 2)[site])),
        "rate": rng.poisson(mean * years) / years,
        "event": pd.Categorical(np.where(rng.logistic(size=size) < x, "ill", "well"), ["well", "ill"]),
        "grade": pd.cut(x + rng.logistic(size=size), [-99, -1, 1, 99], labels=["low", "mid", "high"]),
    }
    columns |= {"x": x, "n": n, "s": s, "f": n - s, "share": s / n, "years": years, "site": site}
    return pd.DataFrame(columns, [f"r{i}" for i in range(size)])


DATA = simulated()
THETA = gk.families.NegativeBinomial(2)
# The formula, the arguments, and a response's variance at a dispersion of 1.
MOMENTS = {
    "gaussian": ("normal ~ x", {"weights": "n"}, lambda mu: 1 / DATA.n),
    "frequencies": ("normal ~ x", {"freq_weights": "n"}, lambda mu: 1),
    "survey": ("normal ~ x", {"sampling_weights": "n"}, lambda mu: 1),
    "gamma": ("amount ~ x", {"family": "gamma", "link": "log", "weights": "n"}, lambda mu: mu**2 / DATA.n),
    "inverse": ("amount ~ x", {"family": "inverse_gaussian", "link": "log"}, lambda mu: mu**3),
    "tweedie": ("rate ~ x", {"family": gk.families.Tweedie(1.5)}, lambda mu: mu**1.5),
    "offset": ("count ~ x + offset(log(years))", {"family": "poisson"}, lambda mu: mu),
    "cases": ("count ~ x", {"family": "poisson", "weights": "n"}, lambda mu: mu),
    "rate": ("rate ~ x", {"family": "poisson", "weights": "years"}, lambda mu: mu / DATA.years),
    "theta": ("count ~ x", {"family": THETA}, lambda mu: mu + mu**2 / 2),
    "theta rate": (
        "rate ~ x",
        {"family": THETA, "weights": "years"},
        lambda mu: (mu + mu**2 / 2) / DATA.years,
    ),
    "share": ("share ~ x", {"family": "binomial", "weights": "n"}, lambda mu: mu * (1 - mu) / DATA.n),
    "firth": ("as.numeric(s > 2) ~ x", {"family": "binomial", "method": "firth"}, lambda mu: mu * (1 - mu)),
    "absorbed": ("count ~ x | site", {"family": "poisson"}, lambda mu: mu),
}


@pytest.mark.parametrize("name", MOMENTS)
def test_draws_have_the_mean_and_variance_on_old_rows_new_rows_and_from_a_file(name, tmp_path):
    formula, arguments, variance = MOMENTS[name]
    fit = gk.glm(formula, DATA, **arguments)
    draws, mu = fit.simulate(500, seed=1), fit.predict()
    scaled = draws.sub(mu, axis=0).div(np.sqrt(variance(mu) * fit.dispersion + 0 * mu), axis=0).to_numpy()
    assert abs(scaled.mean()) < 0.02
    assert_allclose(scaled.var(), 1, atol=0.04)
    assert draws.index.equals(DATA.index)
    assert list(draws)[:2] == ["sim_1", "sim_2"]
    fit.save(tmp_path / "fit.json")
    for own in (fit, gk.load(tmp_path / "fit.json")):
        assert_allclose(own.simulate(3, DATA, 1), draws.iloc[:, :3])


def test_successes_need_only_the_trials():
    fit = gk.glm("cbind(s, n - s) ~ x", DATA, family="binomial")
    draws = fit.simulate(2000, {"x": [0, 0, 0, np.nan], "n": [1, 50, np.nan, 4]}, seed=1)
    chance = fit.predict({"x": [0]})[0]
    assert_allclose(draws.mean(axis=1), [chance, 50 * chance, np.nan, np.nan], rtol=0.06)
    assert fit.simulate(seed=1).sim_1.dtype == np.int64
    assert (fit.simulate(seed=1).sim_1 <= DATA.n).all()
    with pytest.raises(gk.DataError, match=r"trials.*Add s, f"):
        gk.glm("cbind(s, f) ~ x", DATA, family="binomial").simulate(data={"x": [0]})


@pytest.mark.parametrize("function", [gk.multinomial, gk.ordinal])
def test_classes_come_with_their_probabilities(function):
    fit = function("grade ~ x", DATA, weights="n")
    draws = fit.simulate(1500, {"x": [1, np.nan]}, seed=1)
    assert draws.sim_1.cat.categories.tolist() == ["low", "mid", "high"]
    assert draws.sim_1.cat.ordered == (function is gk.ordinal)
    shares = draws.iloc[0].value_counts(normalize=True)[["low", "mid", "high"]]
    assert_allclose(shares, fit.predict({"x": [1]}).iloc[0], atol=0.04)
    assert draws.iloc[1].isna().all()


def test_two_labels_keep_their_order_and_are_single_cases():
    fit = gk.glm("event ~ x", DATA, family="binomial", weights="n")
    draws = fit.simulate(200, seed=1)
    assert draws.sim_1.cat.categories.tolist() == ["well", "ill"]
    assert_allclose((draws == "ill").to_numpy().mean(), fit.predict().mean(), atol=0.01)
    truth = gk.glm("I(s > 2) ~ x", DATA, family="binomial")
    assert truth.simulate(seed=1).sim_1.dtype == bool
    assert truth.simulate(data={"x": [0, np.nan]}).sim_1.isna().tolist() == [False, True]


def test_random_effects_are_drawn_afresh(tmp_path):
    fit = gk.lmer("normal ~ x + (x | site)", DATA)
    fit.save(tmp_path / "fit.json")
    new = pd.DataFrame({"x": [0.0, 2.0, 2.0], "site": [0, 0, 999]})
    draws = gk.load(tmp_path / "fit.json").simulate(6000, new, seed=1).to_numpy()
    first, slope, both, residual = fit.variance_components.covariance
    z = np.c_[np.ones(3), new.x]
    within = z @ [[first, both], [both, slope]] @ z.T * np.equal.outer(*[new.site.to_numpy()] * 2)
    assert_allclose(np.cov(draws), within + residual * np.eye(3), rtol=0.06, atol=0.3)
    assert_allclose(draws.mean(1), z @ fit.params, atol=0.15)


def test_a_mixed_count_has_the_lognormal_mean():
    fit = gk.glmer("count ~ x + (1 | site)", DATA, family="poisson")
    expected = fit.predict(random=False).mean() * np.exp(fit.variance_components.covariance[0] / 2)
    assert_allclose(fit.simulate(1000, seed=1).to_numpy().mean(), expected, rtol=0.02)


def test_matched_sets_keep_their_cases_with_the_conditional_chances():
    fit = gk.clogit("event ~ x + strata(site)", DATA)
    kept = (fit.simulate(20, seed=1) == "ill").groupby(DATA.site).sum()
    assert kept.eq((DATA.event == "ill").groupby(DATA.site).sum(), axis=0).all(axis=None)
    new = pd.DataFrame({"x": [-1, 0, 0.5, 1], "site": 0, "event": ["ill", "ill", "well", "well"]})
    draws = (fit.simulate(3000, new, seed=1) == "ill").to_numpy()
    pairs = list(itertools.combinations(range(4), 2))
    odds = np.exp([fit.params["x"] * (new.x[a] + new.x[b]) for a, b in pairs])
    assert_allclose([(draws[a] & draws[b]).mean() for a, b in pairs], odds / odds.sum(), atol=0.025)
    assert ((fit.simulate(9, new[["x", "site"]]) == "ill").sum() == 1).all()
    tallies = gk.clogit("cbind(s, f) ~ x + strata(site)", DATA)
    for draw in (tallies.simulate(), tallies.simulate(data=DATA)):
        assert draw.sim_1.groupby(DATA.site).sum().tolist() == DATA.s.groupby(DATA.site).sum().tolist()


def test_rows_without_a_mean_are_missing():
    fit = gk.glm("count ~ x + factor(n)", DATA, family="poisson")
    draws = fit.simulate(data={"x": [0, 1e4, 0], "n": [2, 2, 77]}, unseen="nan")
    assert draws.sim_1.isna().tolist() == [False, True, True]
    assert fit.simulate(2, DATA[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gk.glm("count ~ x", DATA, family="quasipoisson"),
        lambda: gk.glm("event ~ x", DATA, family="binomial", class_weight="balanced"),
        lambda: gk.gee("count ~ x", DATA, family="poisson", cluster="site"),
        lambda: gk.elastic_net("normal ~ x + n", DATA, penalty=0.1),
    ],
)
def test_a_fit_without_a_distribution_refuses(make):
    with pytest.raises(gk.NotAvailableError, match="needs the response's distribution"):
        make().simulate()


def test_bad_requests_are_refused():
    fit = gk.lm("normal ~ x", DATA, weights="n")
    with pytest.raises(gk.DataError, match="Add n"):
        fit.simulate(data={"x": [0]})
    with pytest.raises(gk.DataError, match="at least 0"):
        fit.simulate(data={"x": [0], "n": [-1]})
    with pytest.raises(gk.LimitError, match="100,000,000"):
        fit.simulate(100_000, {"x": np.zeros(2000)})
    with pytest.raises(gk.GlmkitError, match="repeats=0"):
        fit.simulate(0)
