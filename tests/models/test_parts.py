"""Models with several parts: their densities, their edges, their formulas and what they refuse."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk
from glmkit.engine.rows import Outcome
from glmkit.families import CLogLog, Log, Logit
from glmkit.families.special import trigamma
from glmkit.models.beta.distributions import BetaCount, BetaShare
from glmkit.models.counts.distributions import NegativeBinomialCount, PoissonCount, Truncated
from glmkit.models.tweedie.distribution import CompoundPoisson
from glmkit.models.zeros.distributions import Hurdle, Inflated

BIO = gk.datasets.load("biochemists")
HOUSING = gk.datasets.load("housing")
COUNTS = [PoissonCount(), NegativeBinomialCount()]
DISTRIBUTIONS = [
    *(wrap(count) for count in COUNTS for wrap in (lambda own: own, Truncated, Inflated, Hurdle)),
    BetaShare(CLogLog()),
    BetaCount(Logit()),
    CompoundPoisson(Log()),
]


def point(distribution, rng, size):
    at = [np.full(size, rng.normal(0.3, 0.6)) for _ in range(distribution.coordinates)]
    return [at[0], at[1], at[2][:1]] if isinstance(distribution, CompoundPoisson) else at


def observed(distribution, y):
    return Outcome(y, np.full(len(y), 7.0) if distribution.sized else None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_derivatives_are_those_of_the_density(distribution, seed):
    at = point(distribution, rng := np.random.default_rng(seed), 40)
    outcome = observed(distribution, distribution.draw(at, 7.0, rng))
    terms, slopes = distribution.terms(outcome, at, True), distribution.mean_slopes(at)
    for i in range(len(at)):
        ends = [[own + step * (i == j) for j, own in enumerate(at)] for step in (1e-5, -1e-5)]
        above, below = (distribution.terms(outcome, own, False) for own in ends)
        assert_allclose(terms.score[i], (above.value - below.value) / 2e-5, atol=1e-6)
        assert_allclose(slopes.get(i, 0), np.subtract(*map(distribution.mean, ends)) / 2e-5, atol=1e-6)
        for j in range(i, len(at)):
            assert_allclose(
                terms.information.get((i, j), 0), (below.score[j] - above.score[j]) / 2e-5, atol=1e-5
            )


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_draws_moments_and_probabilities_agree(distribution):
    at = point(distribution, rng := np.random.default_rng(5), 40_000)
    y, variance = distribution.draw(at, 7.0, rng), distribution.variance(at, 7.0)[0]
    assert y.mean() == pytest.approx(distribution.mean(at)[0], abs=4 * np.sqrt(variance / len(y)))
    assert y.var() == pytest.approx(variance, rel=0.08)
    below, through = distribution.bounds(y, at, 7.0)
    assert stats.kstest(rng.uniform(below, np.maximum(below, through)), "uniform").pvalue > 1e-3
    if distribution.discrete:
        density = np.exp(distribution.terms(observed(distribution, y), at, False).value)
        assert_allclose(through - below, density, atol=1e-10)


@pytest.mark.parametrize(
    ("power", "phi", "mean"), [(1.05, 0.5, 3), (1.5, 0.01, 40), (1.9, 2, 1), (1.3, 30, 900)]
)
def test_tweedie_series_is_the_whole_sum(power, phi, mean):
    y, claims = mean * np.array([0.3, 0.9, 1.1, 2]), np.arange(1, 20_000)[:, None]
    rate, scale = mean ** (2 - power) / (phi * (2 - power)), phi * (power - 1) * mean ** (power - 1)
    logs = stats.poisson.logpmf(claims, rate) + stats.gamma.logpdf(
        y, claims * (2 - power) / (power - 1), scale=scale
    )
    at = [np.full(4, np.log(mean)), np.log([phi]), special.logit([power - 1])]
    found = CompoundPoisson(Log()).terms(Outcome(y), at, False).value
    assert_allclose(found, special.logsumexp(logs, axis=0), atol=1e-7)


def test_trigamma():
    x = np.logspace(-8, 9, 500)
    assert_allclose(trigamma(x), special.polygamma(1, x), rtol=1e-11)


@pytest.fixture(scope="module")
def tight():
    """Counts with fewer zeros and less spread than a Poisson's."""
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(size=200), "g": np.tile(list("ab"), 100)})
    return data.assign(y=rng.binomial(6, special.expit(0.3 * data.x - 0.7)))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_no_inflation_is_the_count_model(tight, family, tmp_path):
    plain = gk.glm("y ~ x + g", tight, "poisson")
    with pytest.warns(gk.ConvergenceWarning) as said:
        fit = gk.zero_inflated("y ~ x + g | g", tight, family)
    assert ["no zero inflation" in str(own.message) for own in said] == [True, False][
        : 1 + (family != "poisson")
    ]
    assert fit.converged and fit.params["zero_(Intercept)"] == -np.inf and np.isnan(fit.params["zero_gb"])
    assert_allclose(
        [*fit.params[:3], *fit.bse[:3], fit.llf], [*plain.params, *plain.bse, plain.llf], rtol=1e-4
    )
    fit.save(tmp_path / "fit.json")
    for verb in (
        lambda own: own.predict(tight, interval="confidence"),
        lambda own: own.marginal_effects("x").to_frame()[["estimate", "std_error"]],
        lambda own: own.marginal_means("g", population="balanced").to_frame()[["estimate", "std_error"]],
        lambda own: own.pairwise("g").to_frame()[["estimate", "std_error"]],
        lambda own: own.confint().iloc[:3],
    ):
        assert_allclose(verb(fit), verb(plain), rtol=1e-3)
    assert_allclose(gk.load(tmp_path / "fit.json").predict(tight), plain.fittedvalues)
    assert fit.estimate("zero_gb").to_frame()[["estimate", "std_error"]].isna().all(axis=None)
    assert fit.drop1().to_frame().LRT["count_x"] == pytest.approx(plain.drop1().to_frame().LRT["x"], abs=1e-3)


def test_an_infinite_precision_is_the_simpler_family(tight):
    steady = pd.DataFrame({"y": [4, 5, 5, 6] * 5, "x": np.arange(20)})
    for formula, data, family, simpler in (
        ("y ~ x", tight[tight.y > 0], "truncated_negative_binomial", "truncated_poisson"),
        ("cbind(y, 10 - y) ~ x", steady, "beta_binomial", "binomial"),
    ):
        with pytest.warns(gk.ConvergenceWarning, match="is infinite"):
            fit = gk.glm(formula, data, family)
        plain = gk.glm(formula, data, simpler)
        assert fit.theta == np.inf
        assert_allclose(
            [*fit.params, *fit.bse, fit.llf], [*plain.params, *plain.bse, plain.llf], rtol=1e-4, atol=1e-8
        )
        assert gk.anova(plain, fit).to_frame()["Pr(>Chi)"].iloc[1] == 1


def test_a_hurdle_is_its_two_models_even_with_aliasing_and_separation():
    data = BIO.assign(twice=2 * BIO.ment, idle=(BIO.art == 0) & (BIO.index % 9 == 0))
    with pytest.warns(gk.SeparationWarning, match="zero_idleTRUE .-Inf"):
        fit = gk.hurdle("art ~ ment + twice + idle", data)
    with pytest.warns(gk.SeparationWarning):
        zero = gk.glm("I(art > 0) ~ ment + twice + idle", data, "binomial")
    count = gk.glm("art ~ ment + twice + idle", data, "truncated_poisson", subset="art > 0")
    assert_allclose(
        [fit.params, fit.bse], [[*count.params, *zero.params], [*count.bse, *zero.bse]], rtol=1e-4
    )


def test_the_boundary_halves_the_p_value():
    smaller = gk.glm("cbind(incidence, size - incidence) ~ 1", gk.datasets.load("cbpp"), "binomial")
    for formula, dfs in ((". ~ .", [1]), (". ~ period", [3, 4])):
        larger = smaller.update(formula, family="beta_binomial")
        expected = stats.chi2.sf(2 * (larger.llf - smaller.llf), dfs).sum() / 2
        for fits in ((smaller, larger), (larger, smaller)):
            assert gk.anova(*fits).to_frame()["Pr(>Chi)"].iloc[1] == pytest.approx(expected)
    with pytest.raises(gk.GlmkitError, match="not nested"):
        gk.anova(smaller.update(". ~ period"), smaller.update(family="beta_binomial"))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . + phd", "art ~ fem + ment + phd | ment + phd"),
        (". ~ . - ment", "art ~ fem | 1"),
        (". ~ . - zero_ment", "art ~ fem + ment | 1"),
        (". ~ . | . + fem", "art ~ fem + ment | ment + fem"),
        (". ~ .^2 | 0 + mar", "art ~ fem + ment + fem:ment | mar - 1"),
        ("kid5 ~ mar", "kid5 ~ mar | mar"),
    ],
)
def test_update_of_two_parts(change, expected):
    with warnings.catch_warnings(action="ignore"):
        assert gk.hurdle("art ~ fem + ment | ment", BIO).update(change).formula == expected


def test_step_chooses_each_part_of_a_hurdle_as_if_alone():
    terms = "fem + mar + kid5 + phd + ment"
    count = gk.glm(f"art ~ {terms}", BIO, "truncated_poisson", subset="art > 0").step()
    zero = gk.glm(f"I(art > 0) ~ {terms}", BIO, "binomial").step()
    for chosen in (gk.hurdle("art ~ .", BIO).step(), gk.hurdle("art ~ 1", BIO).step(terms)):
        assert set(chosen.terms) == {f"count_{own}" for own in count.terms} | {
            f"zero_{own}" for own in zero.terms
        }
        assert chosen.aic == pytest.approx(count.aic + zero.aic)


def test_a_precision_can_be_added_tested_and_removed():
    plain = gk.glm("art ~ ment", BIO, "negative_binomial")
    fit = plain.update(precision="~ fem")
    assert fit.update(". ~ . + mar").terms == ("ment", "mar", "precision_fem")
    assert fit.update(precision="~ . + mar").terms == ("ment", "precision_fem", "precision_mar")
    assert fit.update(precision=None).aic == pytest.approx(plain.aic)
    assert plain.update(precision="~ 1").params.iloc[-1] == pytest.approx(np.log(plain.theta), rel=1e-5)
    for table in (gk.anova(plain, fit), fit.drop1("precision_fem")):
        assert table.to_frame().LRT.iloc[1] == pytest.approx(2 * (fit.llf - plain.llf), abs=1e-5)
    with pytest.raises(gk.GlmkitError, match="not nested"):
        gk.anova(fit, plain.update(". ~ . + fem + mar + kid5"))


def test_a_term_in_both_parts_of_an_ordinal_model_is_nominal():
    plain = gk.ordinal("Sat ~ Infl + Cont", HOUSING, weights="Freq")
    both, apart = plain.update(nominal="~ Cont"), plain.update(". ~ Infl", nominal="~ Cont")
    assert np.isnan(both.params["ContHigh"])
    assert_allclose([both.params.dropna(), both.bse.dropna()], [apart.params, apart.bse], rtol=1e-5)
    expected = plain.test_proportional_odds().to_frame().LRT["Cont"]
    for table in (gk.anova(plain, both), gk.anova(plain, apart), both.drop1("nominal_Cont")):
        assert table.to_frame().iloc[1, -2] == pytest.approx(expected, rel=1e-4)
    saturated = gk.ordinal("Sat ~ 1", HOUSING, weights="Freq", nominal="~ Infl")
    assert saturated.llf == pytest.approx(gk.multinomial("Sat ~ Infl", HOUSING, weights="Freq").llf)


def test_check_finds_odds_that_are_not_proportional_and_counts_that_are_too_spread():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"g": rng.integers(0, 2, 900), "x": rng.normal(size=900)})
    data["y"] = np.digitize(data.x + rng.logistic(size=900) * (1 + 2 * data.g), [-2, 0, 2])
    found = {own.check: own for own in gk.ordinal("y ~ g + x", data).check().findings}
    assert "nominal='~ g'" in found["proportional odds"].remedy
    assert (
        gk.ordinal("y ~ g + x", data, cov_type="HC0").test_proportional_odds().to_frame().iloc[0, -1] < 1e-6
    )
    assert "over-dispersion" in [own.check for own in gk.zero_inflated("art ~ ment", BIO).check().findings]


CROSSING = pd.DataFrame({"y": [0, 1, 2, 0, 2] * 6, "g": list("aaabb") * 6})
REFUSALS = {
    "never exactly 0 or 1": lambda: gk.glm("I(art / 19) ~ ment", BIO, "beta"),
    "gk.hurdle": lambda: gk.glm("art ~ ment", BIO, "truncated_poisson"),
    "whole counts": lambda: gk.zero_inflated("phd ~ ment", BIO),
    "never 0": lambda: gk.hurdle("I(art + 1) ~ ment", BIO),
    "one trial": lambda: gk.glm("fem ~ ment", BIO, "beta_binomial"),
    "two parts at most": lambda: gk.hurdle("art ~ ment | fem | mar", BIO),
    "zero part takes no offset": lambda: gk.hurdle("art ~ ment | offset(phd)", BIO),
    "no absorbed or random": lambda: gk.hurdle("art ~ ment + (1 | fem)", BIO),
    "precision= is for": lambda: gk.glm("art ~ ment", BIO, "poisson", precision="~ fem"),
    "without a response": lambda: gk.glm("art ~ ment", BIO, "negative_binomial", precision="art ~ fem"),
    "would pass for": lambda: gk.glm(
        "art ~ precision_x", BIO.assign(precision_x=1), "beta", precision="~ fem"
    ),
    "family='poisson' or": lambda: gk.hurdle("art ~ ment", BIO, "binomial"),
    "glmer.* (cannot take|takes)|family": lambda: gk.glmer(
        "art ~ ment + (1 | kid5)", BIO, "truncated_poisson"
    ),
    "gee.* cannot take": lambda: gk.gee("I(phd / 5) ~ ment", BIO, "beta", cluster="kid5"),
    "thresholds cross": lambda: gk.ordinal("y ~ 1", CROSSING, nominal="~ g"),
    "whole and not negative": lambda: gk.multinomial("cbind(art, kid5, phd) ~ fem", BIO),
    "Melt": lambda: gk.cross_validate(gk.multinomial("cbind(art, kid5, ment) ~ fem", BIO)),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals(words):
    with pytest.raises(gk.GlmkitError, match=words):
        REFUSALS[words]()


@pytest.mark.parametrize("twin", ["Men.", "\uff2d\uff45\uff4e"])
def test_a_label_that_is_nearly_another_is_refused(twin):
    data = BIO.assign(sex=[twin, *BIO.fem[1:]])
    with pytest.raises(gk.DataError, match="full stop or in the width"):
        gk.hurdle("art ~ sex", data)


def test_a_label_adds_a_term_to_its_part_unless_a_column_has_that_name():
    assert gk.hurdle("art ~ fem", BIO).update(". ~ . + zero_ment").formula == "art ~ fem | fem + ment"
    fit = gk.hurdle("art ~ fem", BIO.assign(zero_ment=BIO.phd))
    assert fit.update(". ~ . + zero_ment").formula == "art ~ fem + zero_ment | fem + zero_ment"


def test_pearson_residuals_carry_the_weights():
    plain = gk.glm("art ~ ment", BIO, "negative_binomial", weights="kid5 + 1")
    assert_allclose(plain.update(precision="~ 1").residuals(), plain.residuals("pearson"), rtol=1e-4)


def test_counts_in_columns_keep_their_rows():
    data = BIO[BIO.art + BIO.ment > 0]
    fit, binomial = (
        gk.multinomial("cbind(ment, art) ~ fem", data),
        gk.glm("cbind(art, ment) ~ fem", data, "binomial"),
    )
    assert fit.augment().index.equals(data.index) and fit.model_matrix().index.equals(data.index)
    assert_allclose(fit.update(cluster=range(len(data))).bse, binomial.update(cov_type="HC0").bse, rtol=1e-3)
    for call in (
        lambda: fit.update(cov_type="HC0"),
        lambda: fit.update(weights="phd"),
        fit.simulate,
        fit.rootogram,
    ):
        with pytest.raises(gk.GlmkitError, match=r"[Mm]elt"):
            call()


def test_notes_say_what_an_effect_is_of():
    assert "steps" not in repr(gk.glm("I(phd / 5) ~ fem", BIO, "beta", precision="~ ment").marginal_effects())
    fit = gk.glm("art ~ fem", BIO, "truncated_poisson", subset="art > 0")
    means = BIO[BIO.art > 0].groupby("fem").art.mean()
    assert "Ratio of means" in repr(table := fit.pairwise("fem", exponentiate=True))
    assert table.to_frame().estimate[0] == pytest.approx(means["Men"] / means["Women"])
