"""Contrasts, ordinal responses, shared names and bands, against R or against their definitions."""

import json
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

HERE = Path(__file__).parents[1]
R = json.loads((HERE / "reference" / "codings.json").read_text())
RELEASED = json.loads((HERE / "saved" / "codings-expected.json").read_text())
TREND = [[-1], [0], [1]]


@pytest.fixture
def looms():
    data = gk.datasets.load("warpbreaks")
    data["tension"] = pd.Categorical(data.tension, list("LMH"), ordered=True)
    data["wool"] = pd.Categorical(data.wool, ordered=True)
    data["band"] = pd.cut(data.tension.cat.codes, [-1, 0, 1, 2])
    return data


@pytest.mark.parametrize(
    ("case", "right"),
    [("short", "tension"), ("short_crossed", "wool * tension"), ("short_without_intercept", "0 + tension")],
)
def test_a_short_matrix_fits_its_own_columns(looms, tmp_path, case, right):
    fit = gk.lm(f"breaks ~ {right}", looms, contrasts={"tension": TREND})
    assert (list(fit.params.index), fit.df_resid) == (R[case]["names"], R[case]["df"])
    assert_allclose(fit.params, R[case]["values"])
    fit.save(tmp_path / "model.json")
    assert_allclose(gk.load(tmp_path / "model.json").predict(looms), fit.predict(looms))


def test_c_completes_a_short_matrix(looms, tmp_path):
    fit = gk.lm("breaks ~ C(tension, cbind(c(-1, 0, 1)))", looms)
    assert_allclose(fit.params, R["completed"]["values"])
    fit.save(tmp_path / "model.json")
    assert_allclose(gk.load(tmp_path / "model.json").params, R["completed"]["values"])


@pytest.mark.parametrize(
    ("right", "case"),
    [
        ("band", "treatment"),
        ("factor(band)", "treatment"),
        ("C(tension)", "treatment"),
        ("relevel(tension, 'M')", "relevelled"),
        ("relevel(ordered(tension), 'M')", "relevelled"),
        ("wool", "two_levels"),
        ("ordered(wool)", "two_levels_polynomial"),
        ("tension", "polynomial"),
        ("ordered(band)", "polynomial"),
        ("C(band, poly)", "polynomial"),
        ("C(ordered(band))", "polynomial"),
        ("cut(as.numeric(band), 0:3, ordered_result = TRUE)", "polynomial"),
    ],
)
def test_which_ordered_factors_take_polynomials(looms, right, case):
    assert_allclose(gk.lm(f"breaks ~ {right}", looms).params, R[case]["values"])


def test_an_order_still_compares(looms):
    matrix = gk.model_matrix("~ I(band > '(0, 1]') + I(C(tension) > 'M') + I(wool > 'A')", looms)
    assert_allclose(matrix.iloc[:, 1:].T, [looms.tension == "H", looms.tension == "H", looms.wool == "B"])


@pytest.fixture
def graded():
    random = np.random.default_rng(0)
    x = random.normal(size=90)
    return x, np.digitize(x + random.logistic(size=90), [-0.7, 0.7])


@pytest.mark.parametrize("left", ["y", "factor(y)", "factor(text)"])
@pytest.mark.parametrize(
    "labels", [["high", "low", "medium"], ["B", "a", "c"], ["a", "B", "c"], ["e", "é", "f"], ["1", "10", "2"]]
)
def test_ordinal_refuses_an_alphabetical_order(graded, labels, left):
    x, codes = graded
    data = {"x": x, "y": pd.Categorical.from_codes(codes, labels), "text": np.array(labels)[codes]}
    with pytest.raises(gk.DataError, match=r"alphabetical order.*ordered\((y|text), levels"):
        gk.ordinal(f"{left} ~ x", data)


def test_ordinal_takes_a_stated_order(graded):
    x, k = graded
    text = np.array(list("abc"))[k]
    data = {"x": x, "k": k, "text": text, "enum": pl.Series(text, dtype=pl.Enum(list("abc")))}
    data |= {"band": pd.cut(k, 3, ordered=True).as_unordered(), "ranked": pd.Categorical(text, ordered=True)}
    data |= {
        "own": pd.Categorical.from_codes(k, ["low", "mid", "high"]),
        "digits": pd.Categorical(k.astype(str)),
    }
    expected = gk.ordinal("k ~ x", data).params.to_numpy()
    written = [
        "ordered(text)",
        "factor(text, levels = c('a', 'b', 'c'))",
        "cut(k, 3, labels = c('a', 'b', 'c'))",
    ]
    for left in ["enum", "band", "ranked", "own", "digits", "factor(k)", *written]:
        fit = gk.ordinal(f"{left} ~ x", data)
        assert_allclose(fit.params, expected)
        gk.cross_validate(fit, folds=2, seed=1)


def test_coefficients_that_share_a_name(tmp_path):
    random = np.random.default_rng(18)
    data = pd.DataFrame(random.normal(size=(40, 3)), columns=["V1", "z", "y"])
    data["V"] = pd.Categorical(random.choice(3, 40))
    fit, plain = gk.lm("y ~ V + V1 + z", data), gk.lm("y ~ V + w + z", data.rename(columns={"V1": "w"}))
    assert fit.wald_test("z = 0").pvalue == pytest.approx(fit.pvalues["z"])
    assert fit.wald_test("V2 = z").pvalue == pytest.approx(plain.wald_test("V2 = z").pvalue)
    assert fit.wald_test("V1").pvalue == pytest.approx(plain.pvalues["w"])  # the term
    assert_allclose(fit.confint(), plain.confint())
    with pytest.raises(gk.FormulaError, match="2 coefficients are named 'V1'"):
        fit.wald_test("V1 = z")
    fit.save(tmp_path / "model.json")
    assert_allclose(gk.load(tmp_path / "model.json").params, plain.params)


@pytest.mark.parametrize(
    "term", ["cut(x, c(0, 3, 6))", "cut(x, c(0, 3, 6), labels = FALSE)", "C(cut(x, c(0, 3, 6)))"]
)
def test_rows_outside_the_breaks(term):
    data = pd.DataFrame({"x": [0, 1, 2, 4, 5, 6, 9, np.nan], "y": [9, 1, 3, 4, 5, 9, 9, 9]})
    with pytest.warns(gk.DataWarning, match="2 rows outside its breaks, 0 to 6.*row 0.*left out") as caught:
        fit = gk.lm(f"y ~ {term}", data)
    assert len(caught) == 1
    assert fit._record.counts.gaps == {term: 1, f"{term} outside the breaks": 2}
    with pytest.warns(gk.DataWarning, match="1 row outside its breaks.*no prediction"):
        assert_allclose(fit.predict({"x": [1, 7, 5]}), [2, np.nan, 6])
    with pytest.warns(gk.DataWarning), pytest.raises(gk.DataError, match="values outside the breaks of"):
        gk.lm(f"y ~ {term}", data, missing="raise")


def test_a_function_in_a_formula_leaves_the_warning_filters_alone():
    before, seen = warnings.filters, []

    def logged(x):
        seen.append(warnings.filters is before)
        return np.nan_to_num(np.log(x))

    gk.model_matrix("~ logged(x)", {"x": [-1.0, 1, 2]})
    assert len(seen) > 1 and all(seen)


@pytest.mark.parametrize("name", RELEASED)
def test_version_1_files_keep_their_coding(name, tmp_path):
    data = runpy.run_path(str(HERE / "saved" / "make_codings.py"))["sample"]()
    fit = gk.load(HERE / "saved" / f"coding-{name}.json")
    fit.save(tmp_path / "again.json")
    for loaded in (fit, gk.load(tmp_path / "again.json")):
        assert list(loaded.params.index) == RELEASED[name]["names"]
        assert_allclose(loaded.predict(data), RELEASED[name]["predicted"], rtol=1e-10, atol=1e-11)
