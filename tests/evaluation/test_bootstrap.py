"""The bootstrap against whole refits of the same samples, and against errors that theory gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import brier_score_loss, roc_auc_score

import glmkit as gk

BIRTHS = gk.datasets.load("birthwt")
GAPPY = BIRTHS.assign(lwt=BIRTHS.lwt.mask(BIRTHS.index % 5 == 0))


def samples(data, count, seed):
    rng = np.random.default_rng(seed)
    return [data.iloc[rng.integers(len(data), size=len(data))] for _ in range(count)]


RECIPES = {
    "plain": lambda d: gk.glm("low ~ age + smoke + factor(race)", d, "binomial"),
    "knots and imputation": lambda d: gk.glm("low ~ ns(age, 3) + scale(lwt)", d, "binomial", impute="median"),
    "search": lambda d: gk.glm("low ~ age + smoke + ftv + ptl + ui", d, "binomial").step(),
}


@pytest.mark.parametrize("name", RECIPES)
def test_each_replicate_is_the_whole_recipe(name):
    fit, drawn = RECIPES[name](GAPPY), samples(GAPPY, 8, 3)
    refits = [RECIPES[name](own) for own in drawn]
    expected = [own.params.reindex(fit.params.index, fill_value=0) for own in refits]
    assert_allclose((result := fit.bootstrap(8, seed=3)).replicates, expected, rtol=1e-4, atol=1e-6)
    if name == "search":
        assert result.chosen["ftv"] == np.mean(["ftv" in own.terms for own in refits])
    table = fit.validate(8, seed=3).to_frame()
    for metric, score in (("auc", roc_auc_score), ("brier", brier_score_loss)):
        gaps = [
            score(rows.low, own.predict(rows).round(12)) - score(GAPPY.low, own.predict(GAPPY).round(12))
            for own, rows in zip(refits, drawn, strict=True)
        ]
        assert table.optimism[metric] == pytest.approx(np.mean(gaps), abs=1e-5)


@pytest.mark.parametrize("term", ["x", "scale(x)"])
@pytest.mark.parametrize(
    "design",
    [{"cov_type": "HC0"}, {"cluster": "unit"}, {"cluster": "unit", "strata": "h", "sampling_weights": "w"}],
)
def test_errors_are_the_sandwich_of_the_design(design, term):
    rng, unit = np.random.default_rng(1), np.arange(1200) // 10
    data = pd.DataFrame(
        {"unit": unit, "h": unit // 2, "w": rng.uniform(1, 3, 1200), "x": rng.normal(size=1200)}
    )
    data["y"] = (
        0.05 * data.x + rng.normal(size=120)[unit] + rng.normal(size=60)[data.h] + rng.normal(size=1200)
    )
    fit = gk.lm(f"y ~ {term}", data, **design)
    assert_allclose(fit.bootstrap(300, seed=2).bse, fit.bse, rtol=0.15)


def test_counted_rows_are_drawn_case_by_case():
    fit = gk.ordinal("Sat ~ Infl", gk.datasets.load("housing"), weights="Freq")
    assert_allclose(fit.bootstrap(200, seed=1).bse, fit.bse, rtol=0.15)
    counted = BIRTHS.groupby(["low", "smoke"]).size().reset_index(name="n")
    fit = gk.glm("low ~ smoke", counted, "binomial", freq_weights="n")
    assert_allclose(fit.bootstrap(1000, seed=1).bse, fit.bse, rtol=0.1)


def test_copies_of_a_group_are_separate_groups():
    fit = gk.lmer("Reaction ~ Days + (Days | Subject)", gk.datasets.load("sleepstudy"))
    assert_allclose(fit.bootstrap(150, seed=1).bse, fit.bse, rtol=0.15)
    matched = gk.clogit("case ~ spontaneous + strata(stratum)", gk.datasets.load("infert"))
    replicates = matched.bootstrap(100, seed=1).replicates
    assert replicates.median().iloc[0] == pytest.approx(matched.params.iloc[0], rel=0.1)


def test_separated_samples_are_counted():
    fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), "binomial")
    with pytest.warns(gk.DataWarning, match="samples showed separation"):
        result = fit.bootstrap(200, seed=1)
    separated = [
        own.wt[own.am == 1].max() < own.wt[own.am == 0].min()
        for own in samples(gk.datasets.load("mtcars"), 200, 1)
    ]
    assert result.to_frame().Infinite["wt"] == sum(separated) > 5
    assert result.confint().loc["wt"].iloc[0] == -np.inf


def test_selection_on_noise_is_seen_through():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(150, 15))).add_prefix("x").assign(y=rng.integers(0, 2, 150))
    auc = gk.glm("y ~ .", data, "binomial").step().validate(40, seed=1).to_frame().loc["auc"]
    assert abs(auc.corrected - 0.5) < abs(auc.apparent - 0.5) / 2


def test_a_lost_reference_costs_only_the_coefficients_that_rest_on_it():
    data = BIRTHS.assign(h=["a", *"bc" * 94])
    with pytest.warns(gk.DataWarning, match="lacked a level"):
        replicates = gk.lm("bwt ~ lwt + h + cut(age, 3)", data).bootstrap(20, seed=1).replicates
    drawn = samples(data, 20, 1)
    assert_allclose(
        replicates.lwt, [gk.lm("bwt ~ lwt + h + cut(age, 3)", own).params["lwt"] for own in drawn]
    )
    assert replicates.hb.isna().tolist() == [0 not in own.index for own in drawn]
