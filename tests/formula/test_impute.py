"""Each strategy equals filling the gaps by hand, in the fit and on new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

_rng = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "y": _rng.normal(size=80),
        "x": _rng.poisson(5, 80).astype(float),
        "z": _rng.normal(size=80),
        "k": _rng.choice([2.0, 4.0, 10.0], 80, p=[0.2, 0.6, 0.2]),
        "g": _rng.choice(list("abc"), 80, p=[0.2, 0.6, 0.2]),
    }
)


def with_gaps(*names):
    return DATA.assign(**{name: DATA[name].mask(DATA.index % (7 + i) == 0) for i, name in enumerate(names)})


def assert_filled_as(formula, data, impute, filled):
    fit, expected = gk.lm(formula, data, impute=impute), gk.lm(formula, filled)
    assert_allclose(fit.fittedvalues, expected.fittedvalues)
    assert_allclose(fit.predict(data[:1]), expected.fittedvalues[:1])
    return fit


@pytest.mark.parametrize("strategy", ["mean", "median", "mode"])
def test_a_typical_value_and_the_mode_for_categories(strategy):
    data = with_gaps("x", "k", "g")
    typical = {"mean": data.x.mean(), "median": data.x.median(), "mode": data.x.mode()[0]}[strategy]
    assert_filled_as(
        "y ~ log1p(x) + factor(k) + g", data, strategy, data.fillna({"x": typical, "k": 4, "g": "b"})
    )


@pytest.mark.parametrize("term", ["factor(k)", "factor(k, levels = c(10, 4, 2))", "factor(k, labels = 'L')"])
def test_missing_as_the_last_level(term):
    data = with_gaps("k", "g")
    fit = gk.lm(f"y ~ g + {term}", data, impute="level")
    expected = gk.lm("y ~ g + factor(k)", data.fillna({"k": 99, "g": "none"}))
    assert fit.params.index[-1].endswith("(Missing)")
    assert_allclose(fit.fittedvalues, expected.fittedvalues)
    assert_allclose(fit.predict(data[:1]), expected.fittedvalues[:1])


def test_regression_on_the_other_predictors():
    data = with_gaps("x")
    others = np.column_stack([data.z, pd.get_dummies(data.g), pd.get_dummies(data.k)]).astype(float)
    known = data.x.notna()
    guess = others @ np.linalg.lstsq(others[known], data.x[known])[0]
    assert_filled_as(
        "y ~ x + z + g + factor(k)", data, "regression", data.assign(x=data.x.where(known, guess))
    )


def test_regression_picks_the_likeliest_level():
    whole = DATA.assign(g=np.where(DATA.k == 4, "p", "q"))
    data = whole.assign(g=whole.g.mask(whole.index % 7 == 0))
    assert_filled_as("y ~ g * z + factor(k)", data, {"g": "regression"}, whole)


def test_regression_ignores_subtracted_columns():
    data = with_gaps("x")[["y", "x", "z"]]
    fit = gk.lm("y ~ . - leak", data.assign(leak=DATA.x), impute="regression")
    assert_allclose(fit.predict(data), gk.lm("y ~ x + z", data, impute="regression").fittedvalues)


def test_complete_training_rows_still_teach_a_value():
    fit = gk.lm("y ~ x + g", DATA, impute="mean")
    assert_allclose(fit.predict({"x": None, "g": None}), fit.predict({"x": DATA.x.mean(), "g": "b"}))


def test_is_na_sees_the_gaps_that_were_filled():
    data = with_gaps("x")
    expected = gk.lm("y ~ x + gap", data.assign(x=data.x.fillna(data.x.mean()), gap=data.x.isna()))
    assert_allclose(gk.lm("y ~ x + is.na(x)", data, impute="mean").params, expected.params)


def test_the_response_is_never_filled():
    data = with_gaps("x")
    assert gk.lm("I(y - x) ~ x", data, impute="mean").nobs == data.x.count()
