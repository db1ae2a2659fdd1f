"""Formulas give R's columns, and take patsy's spellings and the caller's names."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.formula import terms

R = json.loads((Path(__file__).parents[1] / "reference" / "formula.json").read_text())
TRAIN, NEW = pd.DataFrame(R["train"]), pd.DataFrame(R["new"])
FULL = TRAIN.dropna().astype({"b": bool})


@pytest.mark.filterwarnings("ignore:.*is extrapolated")
@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_columns_and_predictions_are_rs(case):
    matrix = gk.model_matrix(case["formula"], TRAIN)
    assert list(matrix) == case["names"]
    assert_allclose(matrix @ np.cos(np.arange(matrix.shape[1]) + 1), case["train"], rtol=1e-8, atol=1e-9)
    if "predicted" in case:
        predicted = gk.lm(case["formula"], TRAIN).predict(NEW)
        assert_allclose(predicted, np.array(case["predicted"], dtype=float), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("case", R["updates"], ids=lambda case: f"{case['old']} | {case['new']}")
def test_update_writes_rs_formula(case):
    assert terms.update(terms.expand(case["old"]), case["new"]).text == case["text"]


def test_an_updated_formula_can_be_read_again():
    fit = gk.lm("y ~ (x > 1) * `a\\`b`", FULL.rename(columns={"z": "a`b"})).update(". ~ . + g")
    pd.testing.assert_series_equal(fit.update(fit.formula).params, fit.params)


@pytest.mark.parametrize("operator", ":*/+-")
def test_terms_are_patsys_in_the_order_of_their_degree(operator):
    pool = [":".join(term) for size in (1, 2) for term in itertools.combinations("abcd", size)]
    rng = np.random.default_rng(0)
    for _ in range(20):
        source = operator.join(f"({' + '.join(rng.permutation(pool)[: rng.integers(1, 5)])})" for _ in "lr")
        expected = [
            {f.code for f in term.factors} for term in patsy.ModelDesc.from_formula(source).rhs_termlist
        ]
        assert list(map(set, terms.expand(source).terms)) == sorted(expected[1:], key=len)


@pytest.mark.parametrize(
    "right",
    [
        "C(k, Treatment(reference=2))",
        "C(h, Treatment('w'))",
        "C(m, Sum)",
        "C(m, Helmert)",
        "C(m, Poly)",
        "C(g, levels=['c', 'a', 'B'])",
        "center(x) + standardize(Q('my x'))",
        "np.log(z) + np.power(x, 2) + I(x**2)",
        "I(x - x.mean()) + I(z / z.std()) + I(z / np.std(z))",
        "I(~b & (x > 2))",
        "bs(z, knots=(3, 5), degree=2, include_intercept=True, lower_bound=0, upper_bound=10)",
    ],
)
def test_patsys_spellings_give_patsys_columns(right):
    assert_allclose(gk.model_matrix(f"y ~ {right}", FULL), patsy.dmatrix(right, FULL), atol=1e-12)


@pytest.mark.parametrize("right", ["I(x > mean(x))", "cut(z, 3)", "I(z/np.std(z))", "as.numeric(factor(m))"])
def test_what_is_learnt_is_frozen(right):
    fit = gk.lm(f"y ~ {right}", FULL)
    assert_allclose([fit.predict(FULL.iloc[[row]]).item() for row in range(6)], fit.fittedvalues[:6])


def test_the_callers_names_are_frozen_at_the_fit():
    knots, T = [3.0, 5.0], 2.0

    def halved(values):
        return values / 2

    fit = gk.lm("y ~ ns(z, knots = knots) + I(x^T) + halved(m)", FULL)
    expected = gk.lm("y ~ ns(z, knots = c(3, 5)) + I(x^2) + I(m/2)", FULL).predict(NEW)
    knots[0], T = 4.0, 3.0  # noqa: F841
    assert_allclose(fit.predict(NEW), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: v - v.mean(),
        lambda v: v / v.max(),
        lambda v: v > v.median(),
        lambda v: v.rank(),
        lambda v: v.clip(upper=v.quantile(0.99)),
        lambda v: v.shift(fill_value=0),
        lambda v: pd.qcut(v, 2),
    ],
)
@pytest.mark.parametrize("shift", [0, 7, 13])
def test_a_function_of_other_rows_fits_but_does_not_predict(function, shift):
    data = FULL.sort_values("z").iloc[np.roll(np.arange(len(FULL)), shift)]
    fit = gk.lm("y ~ function(z)", data)
    assert_allclose(fit.params, gk.lm("y ~ made", data.assign(made=function(data.z))).params)
    with pytest.raises(gk.GlmkitError, match="depends on the other rows"):
        fit.predict(NEW)


def test_a_column_named_like_a_constant_is_needed_in_new_data(tmp_path):
    fit = gk.lm("y ~ I(x * T)", FULL.assign(T=FULL.z))
    fit.save(tmp_path / "model.json")
    assert_allclose(gk.load(tmp_path / "model.json").predict(FULL.assign(T=FULL.z)), fit.fittedvalues)
    with pytest.raises(gk.GlmkitError, match="no column named 'T'"):
        fit.predict(NEW)


@pytest.mark.parametrize("repeats", [1, 1000])
def test_a_knot_on_the_boundary_adds_an_empty_column_as_in_r(repeats):
    data = {"x": np.tile(np.arange(6.0), repeats)}
    upper = np.asarray(gk.model_matrix("~ 0 + bs(x, knots = c(2, 5))", data))
    np.testing.assert_allclose(upper[4:6], [[0.013, 0.151, 0.539, 0.296, 0], [0, 0, 0, 1, 0]], atol=1e-3)
    lower = np.asarray(gk.model_matrix("~ 0 + ns(x, knots = c(0, 2))", data))
    np.testing.assert_allclose(lower[:2], [[-0.440, 0.590, -0.369], [0.083, 0.477, -0.286]], atol=1e-3)
