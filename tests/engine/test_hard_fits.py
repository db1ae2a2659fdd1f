"""Degenerate fits and odd new data, where a plausible number would be a wrong one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.errors import ConvergenceWarning, DataError, SeparationWarning


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    x = rng.normal(size=40)
    return pd.DataFrame(
        {
            "x": x,
            "g": np.tile(list("abcd"), 10),
            "w": rng.integers(1, 4, 40),
            "y": x + rng.normal(size=40),
            "event": rng.logistic(size=40) < x,
            "grade": pd.Categorical(rng.choice(list("lmh"), 40), list("lmh")),
            "three": 3,
        }
    )


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", "quasipoisson"])
def test_rounding_in_a_constant_response_is_not_significant(data, family):
    fit = gk.glm("three ~ x + g", data, family)
    assert fit.pvalues.iloc[1:].isna().all()
    assert_allclose(fit.confint().iloc[1:], 0, atol=1e-12)
    assert not fit.aic > -np.inf
    assert all("is exact" in repr(shown) for shown in (fit.summary(), fit.drop1(), fit.wald_test("x")))


def test_an_exact_line_keeps_its_real_coefficients(data):
    fit = gk.lm("I(1 + 2 * x) ~ x + g", data)
    assert_allclose(fit.pvalues, [0, 0, np.nan, np.nan, np.nan], atol=1e-100)
    assert fit.rsquared == pytest.approx(1)
    with pytest.warns(gk.GlmkitWarning, match="exact"):
        fit.step()


def test_a_precise_fit_is_not_taken_for_an_exact_one(data):
    precise = gk.lm("I(1e9 + y / 100) ~ x + g", data)
    assert_allclose(precise.pvalues.iloc[1:], gk.lm("y ~ x + g", data).pvalues.iloc[1:], rtol=1e-2)


@pytest.mark.parametrize("response", ["three", "I(0 * x)"])
def test_a_constant_response_has_no_r_squared(data, response):
    fit = gk.lm(f"{response} ~ x + g", data)
    assert fit.glance()[["r_squared", "statistic", "p_value"]].isna().all(axis=None)
    assert len(fit.residuals("quantile")) == 40


def test_one_coefficient_for_each_row_prints_nan_and_an_aliased_one_na(data):
    fit = gk.lm("y ~ x + g + three", data[:5])
    lines = {line.split()[0]: line.split()[1:] for line in repr(fit.summary()).splitlines() if line}
    assert lines["x"][1:] == ["NaN"] * 3
    assert lines["three"] == ["NA"] * 4
    assert fit.aic == -np.inf


def test_negative_binomial_of_zeros_is_separated(data):
    with pytest.warns(ConvergenceWarning), pytest.warns(SeparationWarning):
        fit = gk.glm("I(0 * w) ~ x", data, "negative_binomial")
    assert_allclose(fit.params, [-np.inf, np.nan])
    assert fit.pvalues.isna().all()


@pytest.mark.parametrize("model", [gk.multinomial, gk.ordinal])
def test_a_separated_class_has_an_infinite_linear_predictor(data, model):
    with pytest.warns(SeparationWarning):
        fit = model("grade ~ x + g", data.assign(grade=data.grade.where(data.g != "b", "h")))
    last = pd.DataFrame(fit.linear_predictor).iloc[:, -1]
    assert (last[data.g == "b"] == np.inf).all()
    assert np.isfinite(last[data.g != "b"]).all()
    assert_allclose(fit.predict({"x": [0], "g": ["b"]}), [[0, 0, 1]])


def test_firth_leverage_is_the_diagonal_of_the_hat_matrix(data):
    fit = gk.glm("event ~ x + g", data, "binomial", method="firth")
    mean = fit.fittedvalues
    basis = np.linalg.qr(gk.model_matrix("~ x + g", data).mul(np.sqrt(mean * (1 - mean)), axis=0))[0]
    assert_allclose(fit.influence().leverage, (basis**2).sum(1))


def test_weights_given_as_values_do_not_pass_to_renumbered_rows(data):
    fit = gk.lm("y ~ x", data, weights=data.w.to_numpy())
    with pytest.raises(DataError, match="other rows"):
        fit.update(data=data.sort_values("x", ignore_index=True))
    assert_allclose(fit.update(data=data.sort_values("x")).params, fit.params)
    assert_allclose(fit.update(data=data.assign(y=2 * data.y)).params, 2 * fit.params)


def test_terms_of_a_row_that_is_not_estimable_are_nan(data):
    shares = gk.lm("y ~ x + three", data).predict({"x": [1, 1], "three": [3, 4]}, type="terms")
    assert shares.isna().to_numpy().tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("weight", ["heavy", -1])
def test_a_prediction_interval_refuses_a_bad_weight(data, weight):
    with pytest.raises(DataError, match="w must be"):
        gk.lm("y ~ x", data, weights="w").predict({"x": [1], "w": [weight]}, interval="prediction")


def test_a_numpy_number_serves_as_an_offset(data):
    fit = gk.lm("y ~ x", data, offset="w")
    assert_allclose(fit.predict(data, offset=np.int64(2)), fit.predict(data.assign(w=2)))


def test_naming_a_results_index_leaves_the_fit_alone(data):
    fit = gk.lm("y ~ x", data)
    fit.influence().index.name = "mine"
    assert fit.influence().index.name is None


def test_a_wald_test_says_that_the_fit_did_not_converge(data):
    with pytest.warns(ConvergenceWarning):
        fit = gk.glm("event ~ x", data, "binomial", max_iter=1)
    assert "did not converge" in repr(fit.wald_test("x"))


def test_a_numpy_summary_loads_without_functions(data, tmp_path):
    fit = gk.lm("y ~ I(x / np.std(x))", data)
    fit.save(tmp_path / "fit.json")
    loaded = gk.load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(data[:3]), fit.predict(data[:3]))
    assert loaded.update(data=data[:20]).params.iloc[1] == pytest.approx(
        np.polyfit(data.x[:20] / np.std(data.x[:20]), data.y[:20], 1)[0]
    )
