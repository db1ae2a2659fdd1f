"""Effects, marginal means and pairwise contrasts against marginaleffects and emmeans."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.formula.values import label

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "effects.json").read_text())
CASES = REFERENCE["cases"]


def having(key):
    return [pytest.param(i, id=f"{c['model']} {c['formula']}") for i, c in enumerate(CASES) if c.get(key)]


def load(name):
    if name == "cars":
        cars = gk.datasets.load("mtcars")
        return cars.assign(straight=cars.vs == 1, gears=pd.Categorical(cars.gear, ordered=True))
    return gk.datasets.load({"births": "birthwt"}.get(name, name))


@functools.cache
def fitted(position):
    case = CASES[position]
    options = (case["options"] or {}) | ({"tol": 1e-13} if case["model"] == "glm" else {})
    return getattr(gk, case["model"])(case["formula"], load(case["data"]), **options)


def check(table, expected, any_order=False):
    frame = table.to_frame()
    keys = frame.iloc[:, : frame.columns.get_loc("estimate")]
    labels = [list(map(label, row)) for row in keys.itertuples(index=False)]
    assert sorted(labels) == sorted(expected["keys"])
    assert any_order or labels == expected["keys"]
    frame = frame.iloc[[labels.index(key) for key in expected["keys"]]]
    # R takes its slopes and its standard errors by finite differences.
    for column, tolerance in {
        "estimate": 2e-5,
        "std_error": 5e-4,
        "conf_low": 1e-5,
        "conf_high": 1e-5,
    }.items():
        if column in expected:
            assert_allclose(frame[column], expected[column], rtol=tolerance, atol=1e-7, err_msg=column)


@pytest.mark.filterwarnings("ignore:.*is extrapolated")
@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize("position", having("difference"))
def test_effects(position, scale):
    case = CASES[position]
    # R also lists a column that only the offset uses, which glmkit does when asked.
    variables = ["Holders", "District", "Group", "Age"] if "offset" in case["formula"] else None
    check(fitted(position).marginal_effects(variables, scale), case[scale], any_order=True)  # R sorts by name


@pytest.mark.parametrize("position", having("means"))
def test_means(position):
    for entry in CASES[position]["means"]:
        for population in entry.keys() - {"by"}:
            check(
                fitted(position).marginal_means(entry["by"], CASES[position]["at"], population),
                entry[population],
            )


@pytest.mark.parametrize("adjust", ["tukey", "holm", "none"])
@pytest.mark.parametrize("position", having("pairs"))
def test_pairwise(position, adjust):
    for entry in CASES[position]["pairs"]:
        table = fitted(position).pairwise(entry["factor"], adjust)
        check(table, entry)
        # R's ptukey has an absolute error of about 1e-9.
        assert_allclose(table.to_frame().p_value, entry[adjust], rtol=1e-3, atol=1e-8)


def test_an_empty_cell_leaves_only_its_own_level_unknown():
    fit = gk.lm("breaks ~ wool * tension", load("warpbreaks").query("not (wool == 'B' and tension == 'H')"))
    expected = {key: np.array(values, dtype=float) for key, values in REFERENCE["empty_cell"].items()}
    assert_allclose(
        fit.marginal_means("tension", population="balanced").to_frame().estimate, expected["means"]
    )
    assert_allclose(fit.pairwise("tension").to_frame().p_value, expected["pairs"], rtol=1e-6)


def test_an_offset_beside_the_formula_is_held_at_its_mean():
    fit = gk.glm("carb ~ am", load("cars"), "poisson", offset="log(wt)")
    means = fit.marginal_means("am", population="balanced").to_frame()
    assert_allclose(means.estimate, REFERENCE["offset_beside"])
