"""Ranked sets of models, against fitting each one."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

BIRTHS = gk.datasets.load("birthwt").assign(race=lambda own: own.race.astype("category"))


@pytest.mark.parametrize(
    ("right", "count"),
    [
        ("smoke * race + lwt", 10),
        ("0 + race + factor(ui) + lwt", 8),
        ("lwt:race + lwt:factor(ui)", 4),
        ("age + I(2 * age) + race", 8),
    ],
)
@pytest.mark.parametrize(("response", "family"), [("low", "binomial"), ("bwt", "gaussian"), ("bwt", "gamma")])
def test_each_submodel_is_its_own_fit(right, count, response, family):
    link = {"link": "log"} if family == "gamma" else {}
    fit = gk.glm(f"{response} ~ {right}", BIRTHS, family, **link)
    frame = fit.all_subsets().to_frame()
    assert len(frame) == count and frame.weight.sum() == pytest.approx(1)
    start = "0 + " * right.startswith("0")
    assert_allclose(frame.criterion, [fit.update(f". ~ {start}{own}").aicc for own in frame.index], 1e-7)


@pytest.mark.parametrize(("response", "family"), [("low", "binomial"), ("bwt", "gaussian"), ("bwt", "gamma")])
def test_averages_follow_their_formula(response, family):
    fit = gk.glm(f"{response} ~ smoke * ht + race", BIRTHS, family)
    table = fit.all_subsets(criterion="bic")
    weights = table.to_frame().weight
    fits = [fit.update(f". ~ {own}") for own in weights.index]
    estimates, errors = (
        pd.DataFrame([getattr(own, name) for own in fits]).fillna(0) for name in ("params", "bse")
    )
    mean = weights.to_numpy() @ estimates
    spread = np.sqrt(weights.to_numpy() @ (errors**2 + (estimates - mean) ** 2))
    found = table.average().to_frame().set_index("term")
    assert_allclose(found.loc[mean.index, ["estimate", "std_error"]].T, [mean, spread], 5e-4)
    assert found.index[found.flagged].tolist() == ["smoke", "ht"]
    assert_allclose(table.term_weights["race"], weights[weights.index.str.contains("race")].sum())


def test_the_best_keeps_to_the_rows_and_remembers_its_search(tmp_path):
    data = BIRTHS.assign(ftv=BIRTHS.ftv.mask(BIRTHS.index % 9 == 0))
    table = gk.glm("low ~ lwt + ftv + smoke + age", data, "binomial").all_subsets(lower="age")
    best = table.best
    assert "ftv" not in best.terms and "age" in best.terms and best.nobs == data.ftv.count()
    best.save(tmp_path / "best.json")
    assert "all subsets by AICc" in repr(gk.load(tmp_path / "best.json").summary())


def test_cross_validation_repeats_the_choice():
    noise = pd.DataFrame(np.random.default_rng(3).normal(size=(40, 9))).add_prefix("x")
    best = gk.lm("x0 ~ .", noise).all_subsets().best
    errors = [gk.cross_validate(own, seed=1).scores.rmse.mean() for own in (best, best.update(best.formula))]
    assert errors[0] > errors[1]


def test_the_average_of_one_robust_fit_is_that_fit():
    fit = gk.lm("bwt ~ smoke + lwt", BIRTHS, cluster="age")
    assert_allclose(gk.aic_table([fit]).average().to_frame()[["conf_low", "conf_high"]], fit.confint())


def test_models_of_different_kinds_are_not_averaged():
    pairs = (
        [gk.lm("bwt ~ lwt", BIRTHS), gk.lm("bwt ~ lwt | race", BIRTHS)],
        [gk.ordinal("race ~ lwt", BIRTHS), gk.multinomial("race ~ lwt", BIRTHS)],
    )
    for fits in pairs:
        with pytest.raises(gk.NotAvailableError, match="cannot be averaged"):
            gk.aic_table(fits).average()


def test_step_by_aicc_ends_where_no_term_helps():
    fit = gk.lm("mpg ~ .", gk.datasets.load("mtcars").select_dtypes("number").head(16))
    chosen = fit.step(k="aicc")
    assert_allclose(chosen.steps.to_frame().AIC.iloc[[0, -1]], [fit.aicc, chosen.aicc])
    assert all(chosen.update(f". ~ . - {term}").aicc > chosen.aicc for term in chosen.terms)
    assert_allclose(fit.aicc - fit.aic, 2 * 12 * 13 / 3)


def test_a_model_too_large_for_its_rows_is_not_ranked():
    fit = gk.lm("mpg ~ wt + hp + qsec", gk.datasets.load("mtcars").head(6))
    with pytest.warns(gk.ConvergenceWarning, match="too many parameters"):
        frame = fit.all_subsets().to_frame()
    assert np.isnan(fit.aicc) and frame.weight.isna().tolist() == [False] * 7 + [True]


def test_too_many_submodels_are_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 61))).add_prefix("x")
    with pytest.raises(gk.LimitError, match="65,536"):
        gk.lm("x0 ~ .", data).all_subsets()


def test_fits_that_do_not_compare_are_refused():
    fit = gk.glm("low ~ race + lwt", BIRTHS, "binomial")
    with pytest.raises(gk.GlmkitError, match="different rows"):
        gk.aic_table([fit, fit.update(data=BIRTHS[1:])])
    for change, cause in itertools.zip_longest(
        [{"link": "probit"}, {"contrasts": {"race": "sum"}}], ["link", "code race"]
    ):
        with pytest.raises(gk.NotAvailableError, match=cause):
            gk.aic_table([fit, fit.update(**change)]).average()
