import json
import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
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


def test_counts_and_crude_ratios_are_those_of_the_cross_table():
    data = BIRTHS.assign(lwt=BIRTHS.lwt.mask(BIRTHS.index % 5 == 0))
    fit = gk.glm("low ~ factor(race) + smoke + lwt", data, "binomial")
    frame = gk.compare(fit, crude=True, exponentiate=True, counts=True).to_frame()
    for column, rows in (("race", frame.iloc[:3]), ("smoke", frame.iloc[3:5])):
        cells = data.dropna().groupby(column).low.agg(["sum", "size"])
        odds = cells["sum"] / (cells["size"] - cells["sum"])
        assert_allclose(rows["Adjusted"][["events", "n"]], cells)
        assert_allclose(rows["Crude"].estimate, odds / odds.iloc[0], 1e-6)


@pytest.mark.parametrize(
    ("formula", "weights"),
    [("Claims ~ Age + offset(log(Holders))", None), ("I(Claims / Holders) ~ Age", "Holders")],
)
def test_relativities_have_their_exposure(formula, weights):
    claims = gk.datasets.load("insurance")
    table = gk.compare(gk.glm(formula, claims, "poisson", weights=weights), exponentiate=True, counts=True)
    rows, totals = table.to_frame()["Model 1"].iloc[1:5], claims.groupby("Age")[["Claims", "Holders"]].sum()
    assert_allclose(rows[["events", "exposure"]], totals)
    assert_allclose(rows.estimate, (rates := totals.Claims / totals.Holders) / rates.iloc[0], 1e-6)


def test_only_comparisons_are_called_ratios():
    fit = gk.ordinal("ordered(pmin(ftv, 2)) ~ ordered(race) * smoke + ns(lwt, 3)", BIRTHS)
    frame = gk.compare(fit, exponentiate=True).to_frame()["Model 1"]
    levels = fit.update(contrasts={"race": "treatment"})
    names = [name for name in levels.params.index if "lwt" not in name and "|" not in name]
    assert_allclose(frame.loc[names, "estimate"], np.exp(levels.params[names]), 1e-5)
    assert_allclose(frame.p_value["ns(lwt, 3)"], fit.wald_test("ns(lwt, 3)").pvalue, 1e-5)
    assert len(frame.estimate.dropna()) == len(names) + 1 + 3


def test_rows_are_named_by_variable_and_level_with_even_decimals():
    fit = gk.glm("low ~ factor(race) / smoke + cut(age, c(0, 22, 50)) + lwt", BIRTHS, "binomial")
    table = gk.compare(fit, exponentiate=True, labels={"lwt": "Weight", ("race", 1): "White"})
    text = flat(table).partition(" N ")[0]
    assert (
        "factor" not in text and "cut" not in text and "smoke within race White" in text and "Weight" in text
    )
    assert {len(own) for own in re.findall(r"\.(\d+)", text)} == {3}
    with pytest.raises(gk.GlmkitError, match="Did you mean 'lwt'"):
        gk.compare(fit, labels={"lwtt": "Weight"})


def test_an_economists_table():
    cars = gk.datasets.load("mtcars")
    fits = [gk.lm(f"mpg ~ hp + wt{rest}", cars) for rest in ("", " | cyl")]
    table = gk.compare(fits, statistic="se", stars=True, keep="wt", digits=2)
    assert flat(table).startswith(
        "Model 1 Model 2 wt -3.88*** -3.18*** (0.63) (0.72) cyl effects No Yes N 32 32 R² 0.827"
    )
    assert "Also adjusted for hp" in flat(table)
    assert_allclose(table.to_frame().loc["wt", (slice(None), "std_error")], [own.bse.wt for own in fits])
    assert gk.compare(fits, keep=["wt", "hp"], drop="hp").to_frame().index[:2].tolist() == [
        "wt",
        "cyl effects",
    ]


def test_different_quantities_never_share_a_row():
    crossed, nested = (gk.lm(f"bwt ~ factor(race) {sign} lwt", BIRTHS) for sign in "*/")
    frame = gk.compare(crossed, nested).to_frame().xs("estimate", axis=1, level=1)
    assert frame[frame.index.str.contains(":")].notna().sum(axis=1).tolist() == [1] * 5
    means = gk.compare(gk.lm("bwt ~ 0 + factor(race) + smoke", BIRTHS), crude=True).to_frame()
    assert_allclose(means["Crude"].estimate[:3], BIRTHS.groupby("race").bwt.mean())
    assert "interaction that is not shown" in flat(gk.compare(crossed, drop="race"))
    with pytest.raises(gk.GlmkitError, match="offset"):
        gk.compare(crossed, crossed.update(offset="age"), crude=True)


def test_a_callers_constant_is_no_column_of_a_crude_fit():
    births, k = gk.datasets.load("birthwt"), 2  # noqa: F841  (the formula reads k)
    table = gk.compare(gk.glm("low ~ lwt + I(lwt^k) + smoke", births, "binomial"), crude=True)
    plain = sm.Logit(births.low, np.c_[np.ones(189), births.lwt, births.lwt**2]).fit(disp=0)
    assert np.isclose(table.to_frame().select_dtypes("number"), plain.params.iloc[1], rtol=1e-5).any()
