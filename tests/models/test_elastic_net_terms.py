"""Gamma and Tweedie responses and unpenalised terms, against the conditions for a minimum."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.families import Gamma, Tweedie

CARS = gk.datasets.load("mtcars")


def family_of(power):
    return {0: "gaussian", 2: "gamma"}.get(power) or Tweedie(power)


def simulate(power, rows, columns, scale=1.0):
    rng = np.random.default_rng(rows)
    x = pd.DataFrame(rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))).add_prefix("x")
    shape = 1 if power <= 2 else 30
    y = rng.gamma(shape, np.exp(0.5 * (x.x0 - x.x1) + 0.3 * x.x2) / shape) * scale
    if 1 < power < 2:
        y *= np.arange(rows) % 4 == 0
    return x.assign(y=y, w=rng.uniform(0.2, 3, rows), o=rng.normal(size=rows) / 4)


def violation(fit, data, power, unpenalised):
    """The largest breach of the Karush-Kuhn-Tucker conditions, as a share of the penalty."""
    x, w, slopes = data.filter(like="x").to_numpy(), data.w / data.w.sum(), fit.params.iloc[1:]
    eta = fit.params.iloc[0] + x @ slopes + data.o
    score = w * ((data.y - np.exp(eta)) * np.exp((1 - power) * eta) if power else data.y - eta)
    spread = np.sqrt(w @ (x - w @ x) ** 2)
    b, penalties = slopes * spread, fit.penalty * ~slopes.index.isin(unpenalised)
    pull, lasso = score @ x / spread - penalties * (1 - fit.l1_ratio) * b, penalties * fit.l1_ratio
    breaches = np.where(b == 0, np.abs(pull) - lasso, np.abs(pull - lasso * np.sign(b)))
    return max(breaches.max(), abs(score.sum())) / fit.penalty


@pytest.mark.parametrize("unpenalised", [[], ["x1", "x3"]])
@pytest.mark.parametrize("shape", [(80, 6), (32, 150), (4000, 4)])
@pytest.mark.parametrize(("power", "scale"), [(0, 1), (1.2, 1e12), (1.8, 1e-12), (2, 1e40), (2, 1e-40)])
def test_fits_are_optimal(power, scale, shape, unpenalised):
    data = simulate(power, *shape, scale)
    settings = {"weights": "w", "offset": "o", "unpenalised": unpenalised, "folds": 4, "seed": 1}
    for l1_ratio in (1, 0.3, 0):
        chosen = gk.elastic_net("y ~ . - w - o", data, family_of(power), l1_ratio=l1_ratio, **settings)
        assert violation(chosen, data, power, unpenalised) < 1e-7
        last = chosen.update(penalty=chosen.path.index[-1])
        assert violation(last, data, power, unpenalised) < 1e-7
        assert_allclose(chosen.path.iloc[-1], last.params, atol=2e-3)


def test_a_power_above_two_warns_only_of_a_second_minimum():
    data = simulate(3, 200, 5)
    fit = gk.elastic_net("y ~ . - w - o", data, Tweedie(3), weights="w", offset="o", seed=1)
    assert violation(fit, data, 3, []) < 1e-7
    with pytest.warns(gk.ConvergenceWarning, match="several minima"):
        gk.elastic_net("y ~ . - w - o", simulate(2, 60, 40), Tweedie(3), penalty=0.1)


@pytest.mark.parametrize("power", [0, 1.5, 2])
def test_the_path_starts_where_the_first_penalised_slope_enters(power):
    fit = gk.elastic_net("mpg ~ .", CARS, family_of(power), l1_ratio=0.5, unpenalised="am + qsec", seed=1)
    plain = gk.glm("mpg ~ qsec + am", CARS, family_of(power), link="log" if power else None, tol=1e-14)
    first = fit.path.iloc[0]
    assert_allclose(first[first != 0], plain.params, rtol=1e-6)
    assert np.count_nonzero(fit.update(penalty=first.name * 0.9999).params) == 4
    assert fit.path_scores.deviance_explained.iloc[0] == pytest.approx(
        1 - plain.deviance / plain.null_deviance
    )


@pytest.mark.parametrize("shape", [(80, 6), (32, 150)])
def test_folds_match_separate_fits(shape):
    data, folds = simulate(2, *shape).drop(columns=["w", "o"]), np.arange(shape[0]) % 4
    fit = gk.elastic_net("y ~ .", data, "gamma", l1_ratio=0.1, unpenalised="x1", folds=folds)
    ratios = []
    for fold in range(4):
        held = data[folds == fold]
        own = gk.elastic_net(
            "y ~ .", data[folds != fold], "gamma", l1_ratio=0.1, unpenalised="x1", penalty=fit.path.index[20]
        )
        ratios += list(held.y / own.predict(held))
    expected = 2 * np.mean(np.array(ratios) - 1 - np.log(ratios))
    assert fit.path_scores.cv_deviance.iloc[20] == pytest.approx(expected, rel=1e-3)


def test_only_the_log_link_and_a_given_power_are_offered():
    fit = gk.elastic_net("mpg ~ wt + hp", CARS, "gamma", penalty=0.01)
    for same in ({"family": Gamma("log")}, {"family": Tweedie(2)}, {"link": "log"}, {"link": None}):
        assert_allclose(fit.update(**same).params, fit.params)
    for other in ({"family": Gamma()}, {"link": "inverse"}, {"family": Tweedie(1.5, "sqrt")}):
        with pytest.raises(gk.GlmkitError, match="Only the log link"):
            fit.update(**other)
    assert fit.update(family="gaussian").family.link.name == "identity"
    unknown = Tweedie(1.5)
    unknown.power = math.nan
    with pytest.raises(gk.GlmkitError, match="cannot estimate a Tweedie power"):
        fit.update(family=unknown)


def test_terms_are_named_in_several_ways():
    fit = gk.elastic_net("mpg ~ factor(cyl) + wt * am + (hp > 150)", CARS, penalty=100)
    for given in (["factor(cyl)", "wt:am"], "am:wt + factor( cyl )", "~ . - wt - am - (hp > 150)"):
        spared = fit.update(unpenalised=given)
        assert list(spared.params.index[spared.params != 0][1:]) == ["factor(cyl)6", "factor(cyl)8", "wt:am"]
        assert "Unpenalised: factor(cyl), wt:am\n" in repr(spared)
    assert_allclose(spared.update(unpenalised=None).params, fit.params)
    assert_allclose(fit.update(unpenalised=fit.terms).params, gk.lm(fit.formula, CARS).params)
    for wrong, message in (
        ("wtt", "Did you mean 'wt'"),
        ("1", "no term"),
        (3, "text"),
        ("wt +", "unpenalised"),
    ):
        with pytest.raises(gk.GlmkitError, match=message):
            fit.update(unpenalised=wrong)
    with pytest.raises(gk.FormulaError, match="unpenalised='wt:am'"):
        spared.update(". ~ . - wt:am")
    with pytest.raises(gk.DataError, match="leave nothing"):
        fit.update(unpenalised=".", penalty=None)


def test_the_terms_outlast_refits_and_files(tmp_path):
    fit = gk.elastic_net("mpg ~ wt + hp + am", CARS, Tweedie(1.5), penalty=100, unpenalised="wt")
    plain = gk.glm("mpg ~ wt", CARS, Tweedie(1.5))
    scores = [gk.cross_validate(own, folds=4, seed=1).to_frame() for own in (fit, plain)]
    pd.testing.assert_frame_equal(*scores, rtol=1e-4)
    for own in (fit, fit.update(penalty=None)):
        own.save(tmp_path / "net.json")
        loaded = gk.load(tmp_path / "net.json")
        assert repr(loaded.summary()) == repr(own.summary())
        assert_allclose(loaded.update(data=CARS).params, own.params)


def test_a_term_may_be_constant_once_a_fold_is_held_out():
    data = CARS.assign(rare=["yes", *["no"] * 31])
    fit = gk.elastic_net("mpg ~ wt + hp + rare", data, "gamma", unpenalised="rare", seed=1)
    assert fit.params["rareyes"] != 0
    with pytest.warns(gk.GlmkitWarning):
        gk.cross_validate(fit, folds=4, seed=1)


def test_aliased_columns_are_held_at_zero_and_named():
    data = CARS.assign(both=CARS.wt + CARS.am)
    with pytest.warns(gk.DataWarning, match="held at 0: both"):
        fit = gk.elastic_net("mpg ~ wt + am + both + hp", data, penalty=0.5, unpenalised="wt + am + both")
    assert "held at 0" in " ".join(repr(fit).split())
    assert fit.params["both"] == 0
    assert_allclose(fit.params.drop("both"), fit.update("mpg ~ wt + am + hp", unpenalised="wt + am").params)
    with pytest.raises(gk.DataError, match="constant"):
        gk.elastic_net("mpg ~ 0 + one + wt", CARS.assign(one=1), penalty=1, unpenalised="one")


def test_an_unpenalised_factor_can_stand_in_for_the_intercept():
    fit = gk.elastic_net("mpg ~ factor(cyl) + wt + hp", CARS, "gamma", unpenalised="factor(cyl)", seed=1)
    large = fit.update("I(mpg * 1e12) ~ . - 1")
    assert_allclose(large.path.index[:20], fit.path.index[:20])
    assert_allclose(large.update(penalty=fit.penalty).predict(CARS), 1e12 * fit.predict(CARS))


def test_nearly_collinear_columns_keep_their_digits():
    data = CARS.assign(year=2000.0 + np.arange(32))
    raw, tame = (
        gk.elastic_net(f"mpg ~ {trend} + wt + hp", data, penalty=0.5, unpenalised=trend)
        for trend in ("year + I(year^2) + I(year^3)", "poly(year, 3)")
    )
    assert_allclose(raw.predict(data), tame.predict(data), rtol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson", Tweedie(1.5)])
def test_separation_by_unpenalised_terms_is_refused(family):
    data = CARS.assign(rare=(CARS.cyl == 8) * 1)
    with pytest.raises(gk.DataError, match="finite estimate for rare"):
        gk.elastic_net("vs ~ rare + wt", data, family, penalty=0.1, unpenalised="rare")
    data.loc[data.index[data.vs == 1][0], "rare"] = 1
    fit = gk.elastic_net("vs ~ rare + wt", data, family, penalty=0.1, unpenalised="rare")
    with pytest.raises(gk.DataError, match="folds is held out"):
        fit.update(penalty=None)
