import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference" / "diagnostics.json").read_text())["paper"]
BIRTHS = gk.datasets.load("birthwt")
CRUDE = gk.glm("low ~ smoke + factor(race)", BIRTHS, "binomial")


def flat(table):
    return " ".join(str(table).split())


def test_numbers_are_rs():
    frame = gk.compare(CRUDE, CRUDE.update(". ~ smoke + lwt"), exponentiate=True).to_frame()
    least = min(model["criteria"][1] for model in R)
    for name, model in zip(("Model 1", "Model 2"), R, strict=True):
        assert_allclose(frame[name].loc[model["names"]], model["ratios"], rtol=1e-3)
        expected = [*model["criteria"], model["criteria"][1] - least]
        assert_allclose(frame[name].loc[["N", "AIC", "BIC", "ΔAIC"], "estimate"], expected, atol=1e-5)
    assert frame.loc["factor(race)1", ("Model 1", "estimate")] == 1


def test_each_model_shows_its_own_reference_and_interactions_line_up():
    data = BIRTHS.assign(g=BIRTHS.race.astype("category"))
    other = data.assign(g=data.g.cat.reorder_categories([3, 1, 2]))
    text = flat(gk.compare(gk.lm("bwt ~ g", data), gk.lm("bwt ~ g", other)))
    assert "g 1 ref." in text and "ref. N" in text
    frame = gk.compare(gk.lm("bwt ~ age * lwt", data), gk.lm("bwt ~ lwt * age", data)).to_frame()
    assert_allclose(frame["Model 1"], frame["Model 2"], atol=1e-6)
    assert "ref." not in flat(gk.compare(gk.lm("bwt ~ g", data, contrasts={"g": "sum"})))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"data": BIRTHS.iloc[1:]}, "different rows"),
        ({"formula": "ui ~ ."}, "responses"),
        ({"weights": "age"}, "weights differ"),
        ({"family": "gaussian"}, "a density"),
        ({"family": "quasibinomial"}, "no finite likelihood"),
        ({"method": "firth"}, "do not maximise"),
    ],
)
def test_no_delta_aic_where_it_means_nothing(change, reason):
    table = gk.compare(CRUDE, CRUDE.update(**change))
    assert table.to_frame().loc["ΔAIC"].isna().all()
    assert reason in flat(table)


def test_all_kinds_of_model_side_by_side(tmp_path):
    CRUDE.save(tmp_path / "crude.json")
    fits = {
        "multinomial": gk.multinomial("race ~ smoke + lwt", BIRTHS),
        "ordinal": gk.ordinal("race ~ smoke + lwt", BIRTHS),
        "lasso": gk.elastic_net("low ~ smoke + lwt", BIRTHS, "binomial", penalty=0.01),
        "loaded": gk.load(tmp_path / "crude.json"),
        "robust": CRUDE.update(cov_type="HC3"),
    }
    table = gk.compare(fits)
    frame = table.to_frame()
    for name, fit in fits.items():
        assert_allclose(frame[name].estimate[fit.params.index], fit.params)
    assert np.isnan(frame["lasso"].conf_low).all()
    assert "cannot be verified" in flat(table) and "sandwich (HC3)" in flat(table)


def test_caveats_and_infinite_bounds_are_shown():
    with pytest.warns(gk.SeparationWarning):
        fit = CRUDE.update(". ~ . + I(low == 1 & age > 30)")
    text = flat(gk.compare(fit))
    assert "separation" in text and ", Inf)" in text


def test_names_stay_text():
    table = gk.compare({"<b>_1": CRUDE})
    assert "<b>" not in table.to_html() + table.to_markdown() + table.to_latex()
    assert r"95\% CI" in table.to_latex()


@pytest.mark.parametrize("arguments", [(), ({},), ([CRUDE, 1],), (CRUDE, True), ({1: CRUDE, "1": CRUDE},)])
def test_bad_arguments(arguments):
    with pytest.raises(gk.GlmkitError):
        gk.compare(*arguments)
