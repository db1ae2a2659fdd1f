"""Grouped fits beside the other features, against fits with dummies and plain calculation."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from random_designs import random_case

import glmkit as gk

SLEEP, INFERT = gk.datasets.load("sleepstudy"), gk.datasets.load("infert")
quiet = pytest.mark.filterwarnings("ignore::glmkit.errors.GlmkitWarning")


def simulated(groups=12, size=10, spread=0.8, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.arange(groups).repeat(size), rng.normal(size=groups * size)
    eta = 0.5 * x + spread * rng.normal(size=groups)[g]
    columns = {"y": eta + rng.normal(size=len(g)), "b": 1 * (rng.logistic(size=len(g)) < eta)}
    columns |= {"cost": rng.gamma(3, np.exp(eta / 4)), "k": rng.poisson(np.exp(eta - 1))}
    return pd.DataFrame(columns | {"x": x, "g": g, "h": rng.integers(4, size=len(g))})


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_a_few_large_groups_are_predicted_as_with_dummies(interval):
    data = simulated(3, 200, spread=2)
    mixed, dummies = gk.lmer("y ~ x + (1 | g)", data), gk.lm("y ~ x + factor(g)", data)
    widths = [
        own.upper - own.lower for own in (fit.predict(data, interval=interval) for fit in (mixed, dummies))
    ]
    assert_allclose(*widths, rtol=0.01)
    typical = mixed.predict({"x": [0.0]}, random=False, interval=interval)
    assert (typical.upper - typical.lower).item() > 2 * widths[0].max()


@pytest.mark.parametrize(
    "labels",
    [
        lambda i: (i * 0.1).astype("float32"),
        lambda i: (i + 10**15).astype(float),
        lambda i: np.where(SLEEP.Days < 5, i * 0.1, i / 10),
    ],
)
@pytest.mark.parametrize(("function", "right"), [(gk.lmer, "Days + (1 | g)"), (gk.lm, "Days | g")])
def test_float_labels_name_the_same_groups_in_predictions(labels, function, right, tmp_path):
    codes = pd.factorize(SLEEP.Subject)[0]
    data = SLEEP.assign(g=labels(codes))
    function(f"Reaction ~ {right}", data).save(tmp_path / "fit.json")
    expected = function(f"Reaction ~ {right}", SLEEP.assign(g=codes)).fittedvalues
    assert_allclose(gk.load(tmp_path / "fit.json").predict(data), expected)


@pytest.mark.parametrize("unit", [1e-8, 1e4, 1e9])
def test_profile_bounds_follow_the_responses_units(unit):
    data = simulated()
    linear, gamma = gk.lmer("y ~ x + (1 | g)", data), gk.glmer("cost ~ x + (1 | g)", data, "gamma")
    scaled = data.assign(y=data.y * unit, cost=data.cost * unit)
    assert_allclose(
        linear.update(data=scaled).confint(variances=True) / unit, linear.confint(variances=True), 1e-3
    )
    assert_allclose(gamma.update(data=scaled).confint() * unit, gamma.confint(), 1e-3)


@quiet
def test_criteria_of_mixed_fits_are_those_of_the_likelihood_ratio_table():
    data = simulated(60, 3, spread=2.5)
    pairs = [
        (
            gk.glm("cost ~ x", data, "gamma", link="log"),
            gk.glmer("cost ~ x + (1 | h)", data, "gamma", link="log"),
        ),
        (
            fit := gk.glmer("b ~ x + (1 | g)", data, "binomial", quadrature=9),
            fit.update(". ~ . + (1 | h)", quadrature=1),
        ),
    ]
    for fits in pairs:
        expected = gk.anova(*fits).to_frame().AIC
        assert_allclose(gk.compare(fits).to_frame().loc["AIC"].dropna(), expected)
        assert_allclose(gk.aic_table(fits, "aic").to_frame().criterion, np.sort(expected))


def test_criteria_that_condition_on_different_things_do_not_compare():
    matched = gk.clogit("case ~ induced + strata(stratum)", INFERT)
    robust = gk.glm("k ~ x", simulated(spread=0.1, size=30), "poisson", cov_type="HC1")
    for fits in (
        [matched, gk.glm("case ~ induced", INFERT, "binomial")],
        [matched, gk.clogit("case ~ induced + strata(education)", INFERT)],
        [robust, robust.update(". ~ x | g")],
    ):
        assert gk.compare(fits).to_frame().loc["ΔAIC"].isna().all()
        with pytest.raises(gk.GlmkitError, match="cannot be ranked"):
            gk.aic_table(fits)


def test_a_negative_binomial_variance_is_tested_before_any_other_fit():
    fit = "gk.glmer('Days ~ Eth + (1 | Age:Lrn)', gk.datasets.load('quine'), 'negative_binomial')"
    subprocess.run([sys.executable, "-c", f"import glmkit as gk; {fit}.ranova()"], check=True)


def test_group_labels_are_never_imputed():
    data = simulated().assign(h=lambda own: own.h.mask(own.index % 7 == 0))
    assert gk.lm("y ~ x:h | h", data, impute="median").nobs == data.h.count()
    with pytest.raises(gk.GlmkitError, match="labels the groups"):
        gk.lm("y ~ x | h", data, impute={"h": "mode"})


def test_complete_separation_leaves_the_variance_unknown():
    data = simulated().assign(b=lambda own: 1 * (own.x > 0))
    with pytest.warns(gk.GlmkitWarning):
        fit = gk.glmer("b ~ x + (1 | g)", data, "binomial")
    assert fit.variance_components.sd_or_corr.isna().all()


def test_a_variance_that_runs_away_is_named():
    case = random_case(2298)
    with pytest.warns(gk.ConvergenceWarning, match="grows without bound"):
        assert not gk.glmer(case.formula, case.data, case.family, quadrature=1).converged


def test_laplaces_method_is_called_rough_under_a_huge_variance():
    with pytest.warns(gk.ConvergenceWarning, match="treat the estimates as rough"):
        gk.glmer("b ~ x + (1 | g)", simulated(80, 6, spread=9), "binomial", quadrature=1)


def test_a_column_that_makes_absorbed_groups_is_never_moved():
    data = simulated()
    fit, dummies = (
        gk.lm("y ~ x:factor(h) | h + g", data),
        gk.lm("y ~ x:factor(h) + factor(h) + factor(g)", data),
    )
    for call in (fit.marginal_means, fit.marginal_effects, fit.pairwise):
        with pytest.raises(gk.NotAvailableError, match="makes the model's groups"):
            call("h")
    ours, theirs = (own.marginal_effects("x", by="h") for own in (fit, dummies))
    assert_allclose(ours.to_frame().iloc[:, 4:], theirs.to_frame().iloc[:, 4:], rtol=1e-6)
    assert_allclose(ours.interactions.statistic, theirs.interactions.statistic)


def test_a_test_of_interaction_allows_for_the_absorbed_effects_errors():
    data = simulated(8, 40)
    fits = (gk.glm(f"k ~ x * factor(h) {rest}", data, "poisson") for rest in ("| g", "+ factor(g)"))
    assert_allclose(*(own.marginal_effects("x", by="h").interactions.statistic for own in fits), rtol=1e-5)


@pytest.mark.parametrize("groups", ["g", "g + h"])
def test_a_response_that_the_groups_determine_has_no_tests(groups):
    fit = gk.lm(f"sqrt(g + 1) ~ x | {groups}", simulated())
    assert fit.pvalues.isna().all() and "The fit is exact" in repr(fit.summary())


def test_an_offset_is_no_grouping():
    with pytest.raises(gk.FormulaError, match=r"before the \|"):
        gk.glm("k ~ x | g + offset(h)", simulated(), "poisson")


def test_scores_say_that_uninformative_groups_are_left_out():
    fit = gk.glm("k ~ x | g", simulated(60, 4), "poisson")
    assert "carry no information" in " ".join(repr(fit.evaluate()).split())


def test_matched_sets_are_scored_within_the_sets():
    data = simulated(200, 3, spread=3)
    fit = gk.clogit("b ~ h + strata(g)", data)
    scores, shares = fit.evaluate(), data.b.groupby(data.g).transform("mean")
    assert_allclose([scores.metrics.auc, scores.baseline.auc], [fit.glance().concordance.item(), 0.5])
    assert_allclose(scores.baseline.brier, ((data.b - shares) ** 2).mean())
    assert abs(gk.cross_validate(fit, seed=1).scores.auc.mean() - 0.5) < 0.1
    with pytest.raises(gk.GlmkitError, match="same sets"):
        gk.cross_validate({"sets": fit, "plain": gk.glm("b ~ h", data, "binomial")})


@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        ("k", "poisson", None),
        ("b", "binomial", "probit"),
        ("cost", "gamma", "log"),
        ("k", "negative_binomial", None),
    ],
)
@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_large_absorbed_fits_equal_those_with_dummies(response, family, link, cov_type):
    data = simulated(30, 800).assign(z=lambda own: np.sin(own.index * 1.0) + own.g / 10 + own.h)
    data["k"] *= 1 + (data.index % 3 == 0)
    fits = (f"{response} ~ x + z {rest}" for rest in ("| g + h", "+ factor(g) + factor(h)"))
    ours, theirs = (gk.glm(own, data, family, link=link, cov_type=cov_type) for own in fits)
    assert_allclose(ours.bse, theirs.bse[["x", "z"]], 3e-4)
    assert (abs(ours.params - theirs.params[["x", "z"]]) < 2e-3 * ours.bse).all()
