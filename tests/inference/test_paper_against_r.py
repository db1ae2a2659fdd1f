"""Estimates, effects, contrasts, tables and model averages against R's packages."""

import functools
import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "paper.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"]).astype({"o": pd.CategoricalDtype([1, 2, 3], ordered=True)})
DATA["grade"] = pd.Categorical(DATA.grade, ordered=True)
TOLERANCES = {
    "std_error": (6e-4, 0),
    "statistic": (6e-4, 0),
    "p_value": (2e-3, 1e-8),
    "conf_low": (3e-4, 2e-4),
    "conf_high": (3e-4, 2e-4),
}


@functools.cache
def fitted(name):
    model = REFERENCE["models"][name]
    return getattr(gk, model["verb"])(model["formula"], DATA, **dict(model["options"]))


def check(frame, expected):
    """R takes many derivatives by finite differences, and its qtukey has about four decimals."""
    for column, values in expected.items():
        rtol, atol = TOLERANCES.get(column, (2e-5, 1e-5))
        assert_allclose(frame[column], values, rtol=rtol, atol=atol, err_msg=column)


def case_id(case):
    return "-".join(filter(None, [case["verb"], case["part"], case["model"]]))


@pytest.mark.filterwarnings("ignore:.*is extrapolated")
@pytest.mark.parametrize("case", REFERENCE["cases"], ids=case_id)
def test_verbs(case):
    found = getattr(fitted(case["model"]), case["verb"])(**case["arguments"])
    if case["part"]:
        found = getattr(found, case["part"])
    check(found if isinstance(found, pd.DataFrame) else found.to_frame(), case["expected"])


@pytest.mark.parametrize("name", REFERENCE["tables"])
def test_crude_and_adjusted_columns(name):
    expected, ratios = REFERENCE["tables"][name], REFERENCE["models"][name]["verb"] != "lm"
    table = gk.compare(fitted(name), crude=True, statistic="se", p_values=True, exponentiate=ratios)
    for column in ("Crude", "Adjusted"):
        check(table.to_frame()[column].loc[expected["rows"]], expected[column])


@pytest.mark.parametrize("name", REFERENCE["counts"])
def test_counts_by_level(name):
    frame = gk.compare(fitted(name), counts=True, keep="f", drop="f:h", method="wald").to_frame()
    check(frame["Model 1"].iloc[:4], REFERENCE["counts"][name])


@pytest.mark.parametrize("name", REFERENCE["subsets"])
def test_all_subsets(name):
    expected, table = REFERENCE["subsets"][name], fitted(name).all_subsets(lower="x")
    assert fitted(name).aicc == pytest.approx(expected["aicc"], abs=1e-4)
    assert table.best.aicc == pytest.approx(expected["table"]["criterion"][0], abs=1e-4)
    assert table.term_weights.to_dict() == pytest.approx(expected["term_weights"], abs=1e-5)
    check(table.to_frame(), expected["table"])
    for key, models in {"average": table, "within": table.within(4)}.items():
        wanted = pd.DataFrame(expected[key]).set_index("term")
        found = models.average().to_frame().set_index("term")
        assert sorted(found.index) == sorted(wanted.index)
        check(found.loc[wanted.index], wanted)


@pytest.mark.parametrize("name", REFERENCE["subsets"])
def test_stepwise_search_by_aicc(name):
    chosen = fitted(name).step(lower="x", k="aicc")
    assert chosen.aicc == pytest.approx(REFERENCE["subsets"][name]["stepped"], abs=1e-4)


@pytest.mark.parametrize("criterion", REFERENCE["ranks"])
def test_fits_of_different_families_are_ranked(criterion):
    expected = dict(REFERENCE["ranks"][criterion])
    frame = gk.aic_table({name: fitted(name) for name in ("poisson", "negbin")}, criterion).to_frame()
    assert list(frame.index) == expected.pop("order")
    check(frame, expected)
