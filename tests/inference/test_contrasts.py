"""Expressions, subgroups and simultaneous intervals, against plain calculation."""

import math

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk
from glmkit.inference.effects import simultaneous

BIRTHS = gk.datasets.load("birthwt")
FIT = gk.glm("low ~ smoke * factor(race) + ns(lwt, 2) + age", BIRTHS, "binomial")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def by_differences(fit, function):
    """The value and the delta-method error of a function of the coefficients."""
    steps = 1e-5 * np.diag(fit.bse)
    gradient = (
        np.array([function(fit.params + step) - function(fit.params - step) for step in steps])
        / 2e-5
        / fit.bse
    )
    return function(fit.params), math.sqrt(gradient @ fit.cov_params() @ gradient)


def risks(rows, params):
    return stats.logistic.cdf(FIT.model_matrix(rows) @ params)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("smoke+smoke:factor(race)2", lambda b: b.iloc[1] + b.iloc[7]),
        ("-smoke^2 / (1 - age) * 3", lambda b: -3 * b.smoke**2 / (1 - b.age)),
        ("plogis((Intercept) + ns(lwt,2)1 / 2)", lambda b: stats.logistic.cdf(b.iloc[0] + b.iloc[4] / 2)),
        ("2^smoke - sqrt(abs(age)) + smoke^age", lambda b: 2**b.smoke - abs(b.age) ** 0.5 + b.smoke**b.age),
        (
            "qnorm(plogis(smoke)) * log10(`factor(race)2`)",
            lambda b: stats.norm.ppf(stats.logistic.cdf(b.smoke)) * np.log10(b.iloc[2]),
        ),
    ],
)
def test_an_expression_has_its_exact_gradient(text, function):
    assert_allclose(
        FIT.estimate(text).to_frame().iloc[0, 1:3].astype(float), by_differences(FIT, function), 1e-6
    )


def test_a_coefficient_may_share_its_name_with_a_function():
    fit = gk.lm("bwt ~ exp + I(exp^2)", BIRTHS.assign(exp=BIRTHS.age / 10))
    found = fit.estimate("exp(-exp / (2 * I(exp^2)))").to_frame().estimate
    assert_allclose(found, math.exp(-fit.params.iloc[1] / fit.params.iloc[2] / 2))


def test_only_a_sum_of_diverging_coefficients_can_be_finite():
    data = pd.DataFrame({"g": list("aaabbbb"), "y": [0, 0, 0, 1, 1, 1, 0]})
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ g", data, "binomial")
    found = fit.estimate(
        ["2 * (Intercept) + gb * 2", "gb", "-(Intercept) / gb", "plogis((Intercept))"]
    ).to_frame()
    assert_allclose(found.iloc[0, 1:3].astype(float), [2 * math.log(3), 2 * math.sqrt(4 / 3)], 1e-5)
    assert found.iloc[1:, 1:].isna().all(axis=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FIT.estimate("factor(race)2:smoke"), r"Did you mean 'smoke:factor\(race\)2'"),
        (lambda: FIT.estimate("smoke = age"), "wald_test"),
        (lambda: FIT.estimate("1 + 2"), "names no coefficient"),
        (lambda: FIT.estimate("log(smoke, 2)"), "one argument"),
        (lambda: FIT.marginal_effects({"race": 1}), "takes no step"),
        (lambda: FIT.marginal_effects({"age": [1, 2, 3]}), "two different values"),
        (lambda: FIT.marginal_effects({"age": 0}), "other than 0"),
        (lambda: FIT.marginal_effects("smoke", at={"smoke": 1}), "at sets smoke"),
        (lambda: FIT.marginal_effects("race", scale="elasticity"), "has levels"),
        (lambda: FIT.marginal_effects("smoke", by="bwt"), "many values"),
        (lambda: FIT.pairwise("race", "dunnett"), "reference="),
        (lambda: FIT.pairwise("race", reference=4), "not one of its levels|no value"),
        (lambda: FIT.marginal_means("race", exponentiate=True), "already"),
        (lambda: FIT.marginal_means("race", per="age"), "are probabilities"),
        (lambda: FIT.confint("smoke"), "parm='smoke'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call()


def test_subgroups_and_settings_are_averages_of_predictions():
    found = FIT.marginal_effects({"lwt": -15}, by="ui", at={"smoke": [0, 1]}).to_frame()
    for row in found.itertuples():
        rows = BIRTHS[BIRTHS.ui == row.ui].assign(smoke=row.smoke)
        lighter = rows.assign(lwt=rows.lwt - 15)
        expected = by_differences(FIT, lambda b, a=rows, c=lighter: (risks(c, b) - risks(a, b)).mean())
        assert_allclose([row.estimate, row.std_error, row.n], [*expected, len(rows)], 1e-6)
    assert found[["ui", "smoke"]].to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_an_elasticity_is_the_slope_of_logs():
    above, below = (BIRTHS.assign(age=BIRTHS.age * math.exp(step)) for step in (1e-3, -1e-3))
    expected = by_differences(FIT, lambda b: np.log(risks(above, b) / risks(below, b)).mean() / 2e-3)
    found = FIT.marginal_effects("age", scale="elasticity").to_frame()
    assert_allclose(found[["estimate", "std_error"]].iloc[0], expected, 1e-5)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, {"cluster": "age"}])
def test_the_test_of_interaction_is_that_of_the_term(options):
    fit = gk.lm("bwt ~ smoke * factor(race) + lwt + ui", BIRTHS, **options)
    expected = fit.wald_test("smoke:factor(race)")
    for table in (fit.pairwise("smoke", by="race + ui"), fit.marginal_effects("smoke", by="race + ui")):
        (test,) = table.interactions.itertuples()
        assert_allclose([test.statistic, test.p_value], [expected.statistic, expected.pvalue])
        assert "no term for smoke:ui" in " ".join(repr(table).split())
        assert f"interaction p = {expected.pvalue:.3f}" in [text.get_text() for text in table.plot().texts]


@pytest.mark.parametrize("df", [4, math.inf])
@pytest.mark.parametrize("seed", range(3))
def test_dunnetts_tail_is_the_multivariate_ts(seed, df):
    rng = np.random.default_rng(seed)
    spread = np.hstack([rng.normal(size=(4 + seed, 8)) * seed, np.ones((4 + seed, 1)), np.eye(4 + seed)])
    spread /= np.linalg.norm(spread, axis=1, keepdims=True)
    draws = rng.normal(size=(200_000, spread.shape[1])) @ spread.T
    largest = np.abs(draws).max(1) / (1 if math.isinf(df) else np.sqrt(rng.chisquare(df, len(draws)) / df))
    found, bounds = simultaneous.dunnett(spread @ spread.T), np.array([1.0, 2.2, 3.0])
    assert_allclose(found.tail(bounds, np.full(3, df)), (largest > bounds[:, None]).mean(1), atol=0.004)
    assert_allclose(found.critical(0.95, np.array([df])), np.quantile(largest, 0.95), rtol=0.012)


def test_critical_values_are_interpolated_across_many_degrees_of_freedom():
    df = np.geomspace(2, 5000, 30)
    expected = stats.studentized_range.ppf(0.9, 5, df[::7]) / math.sqrt(2)
    assert_allclose(simultaneous.tukey(5).critical(0.9, df)[::7], expected, 2e-4)


@pytest.mark.parametrize("adjust", ["tukey", "dunnett", "bonferroni", "none"])
def test_an_interval_at_one_less_its_p_value_touches_no_effect(adjust):
    options = {"reference": 1, "exponentiate": True}
    p = FIT.pairwise("race", adjust, **options).to_frame().p_value.iloc[0]
    assert_allclose(FIT.pairwise("race", adjust, level=1 - p, **options).to_frame().conf_low.iloc[0], 1, 1e-5)


@pytest.mark.parametrize(
    "formula", ["y ~ route / drug", "y ~ route + drug", "y ~ drug + route", "y ~ route / number"]
)
def test_nested_levels_count_equally_within_their_nests(formula):
    rng = np.random.default_rng(1)
    drug = rng.choice(list("ABCDE"), 60)
    data = pd.DataFrame({"drug": drug, "route": np.where(drug < "C", "i", "o"), "y": rng.normal(size=60)})
    data["number"] = data.drug.map(dict(zip("ABCDE", "pqpqr", strict=True)))
    fit, cells = gk.lm(formula, data), data.groupby(["route", "drug"]).y.mean()
    assert_allclose(
        fit.marginal_means("route", population="balanced").to_frame().estimate, cells.groupby("route").mean()
    )
    inner = "drug" if "drug" in formula else "number"
    assert_allclose(fit.marginal_means([inner, "route"], population="balanced").to_frame().estimate, cells)
    assert len(fit.pairwise(inner, by="route").to_frame().dropna()) == 1 + 3


@pytest.mark.parametrize("response", ["log(bwt)", "log10(bwt)", "log(bwt, 2)"])
def test_any_log_is_undone(response):
    fit, means = gk.lm(f"{response} ~ smoke", BIRTHS), BIRTHS.groupby("smoke").bwt.agg(stats.gmean)
    assert_allclose(fit.marginal_means("smoke", exponentiate=True).to_frame().estimate, means)
    assert_allclose(fit.pairwise("smoke", exponentiate=True).to_frame().estimate, means[0] / means[1])


@pytest.mark.parametrize("population", ["observed", "balanced"])
@pytest.mark.parametrize("arguments", [("+ offset(log(Holders))", None), ("", "log(Holders)")])
def test_a_rate_is_events_over_exposure(population, arguments):
    claims = gk.datasets.load("insurance")
    fit = gk.glm(f"Claims ~ factor(District) {arguments[0]}", claims, "poisson", offset=arguments[1])
    totals = claims.groupby("District")[["Claims", "Holders"]].sum()
    found = fit.marginal_means("District", population=population, per="Holders").to_frame()
    assert_allclose(found.estimate, totals.Claims / totals.Holders)


def test_a_dose_response_curve_is_smooth_and_has_a_rug():
    ax = FIT.dose_response("lwt", 120).plot()
    x, ratios = ax.lines[0].get_data()
    gaps = (
        FIT.model_matrix(BIRTHS.iloc[[0] * len(x)].assign(lwt=x))
        - FIT.model_matrix(BIRTHS[:1].assign(lwt=120)).iloc[0]
    )
    assert_allclose(ratios, np.exp(gaps @ FIT.params))
    assert ax.get_yscale() == "log" and len(x) > 50 and 120 in x
    assert len(ax.collections[-1].get_segments()) == len(BIRTHS)


def test_effect_plots_have_panels_data_and_every_level():
    assert [ax.get_xlabel() for ax in FIT.plot_effects(data=True).axes] == ["smoke", "race", "lwt", "age"]
    assert len(FIT.marginal_means(["lwt", "smoke", "race"]).plot().axes) == 3
    data = pd.DataFrame(
        {"g": np.arange(180) % 60, "x": np.arange(1.0, 181), "y": np.random.default_rng(0).gamma(5, size=180)}
    )
    fit = gk.lm("y ~ factor(g) + log(x)", data)
    assert len(fit.marginal_means("g").plot().get_xticklabels()) == 60
    assert len(fit.plot_coefficients().get_yticklabels()) == 62
    ax = fit.marginal_means("x").plot(data=True, log="xy")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert_allclose(ax.collections[-1].get_offsets(), data[["x", "y"]])


def test_confint_gives_the_parameters_asked_for():
    whole, some = FIT.confint(), FIT.confint(parm=["age", "factor(race)"], exponentiate=True)
    assert_allclose(some, np.exp(whole.loc[["age", "factor(race)2", "factor(race)3"]]), 1e-6)
    assert_allclose(FIT.tidy(conf_int=True, method="wald").iloc[:, -2:], FIT.confint(method="wald"))


def test_a_factor_has_a_dose_response_beside_an_aliased_column():
    fit = gk.lm("bwt ~ factor(race) + smoke + age + I(2 * age)", BIRTHS)
    assert_allclose(fit.dose_response("race", 1).to_frame().estimate, [0, *fit.params.iloc[1:3]])


@pytest.mark.parametrize("function", ["log", "log10"])
def test_a_log_log_slope_is_the_elasticity(function):
    fit = gk.lm(f"{function}(bwt) ~ {function}(lwt) + smoke", BIRTHS)
    found = fit.marginal_effects(scale="elasticity").to_frame()
    assert_allclose(found[["estimate", "std_error"]].iloc[0], [fit.params.iloc[1], fit.bse.iloc[1]], 1e-6)


def test_dates_name_subgroups_and_levels():
    days = pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"])
    fit = gk.lm("bwt ~ smoke * factor(day)", BIRTHS.assign(day=days[BIRTHS.race - 1]))
    assert fit.marginal_effects("smoke", by="day").to_frame().day.tolist() == days.tolist()
    assert fit.pairwise("day", reference=days[1]).to_frame().contrast[0] == "(2020-01-01) - (2020-02-01)"
