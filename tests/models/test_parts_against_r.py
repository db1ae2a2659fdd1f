"""The models with several parts against pscl, glmmTMB, betareg, ordinal and nnet."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference" / "parts.json").read_text())
load = gk.datasets.load
BIO = load("biochemists").assign(w=lambda d: 1 + (d.index + 1) % 3, school=lambda d: (d.phd * 10).round())
ZEROS = {
    "inflated": lambda: gk.zero_inflated("art ~ fem + ment | ment + kid5", BIO),
    "inflated_theta": lambda: gk.zero_inflated(
        "art ~ fem * kid5 + offset(log(phd)) | ment", BIO, "negative_binomial"
    ),
    "hurdle": lambda: gk.hurdle("art ~ mar + log(ment + 1)", BIO),
    "hurdle_theta": lambda: gk.hurdle(
        "art ~ fem + ment | 0 + mar", BIO, "negbin", offset="log(phd)", weights="w"
    ),
}
TMB = {
    "beta": lambda: gk.glm(
        "I(mpg / 40) ~ wt", load("mtcars"), "beta", link="cloglog", precision="~ I(hp / 100)"
    ),
    "beta_binomial": lambda: gk.glm(
        "cbind(incidence, size - incidence) ~ period", load("cbpp"), "beta_binomial", precision="~ size"
    ),
    "truncated": lambda: gk.glm(
        "art ~ fem + ment", BIO, "truncated_negative_binomial", subset="art > 0", precision="~ kid5"
    ),
    "precision": lambda: gk.glm("Days ~ Eth + Age", load("quine"), "negative_binomial", precision="~ Sex"),
    "tweedie": lambda: gk.glm("Days ~ Eth + Age", load("quine"), gk.families.Tweedie(None)),
}


def agrees(fit, expected, order=slice(None), rtol=2e-3):
    params, errors = (np.array(expected[name])[order][: len(fit.params)] for name in ("params", "bse"))
    assert_allclose((fit.params - params) / errors, 0, atol=1e-3)
    assert_allclose(fit.bse, errors, rtol=rtol)
    assert_allclose([fit.llf, fit.aic], [expected["llf"], expected["aic"]], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ZEROS)
def test_zeros_as_pscl(name):
    agrees(fit := ZEROS[name](), R[name], rtol=1e-2)  # pscl's Hessian is by differences
    for kind in ("response", "count", "zero"):
        expected = R[name]["predicted" if kind == "response" else kind]
        assert_allclose(fit.predict(BIO.iloc[[0, 399, 899]], type=kind), expected, rtol=1e-4)


def test_residuals_sandwiches_and_contrasts_of_an_inflated_fit():
    fit = ZEROS["inflated"]()
    assert_allclose(fit.residuals().iloc[[0, 399, 899]], R["pearson"], rtol=1e-4)
    assert_allclose(fit.update(cov_type="HC0").bse, R["sandwich"], rtol=2e-3)
    assert_allclose(fit.update(cluster="school").bse, R["clustered"], rtol=5e-3)
    assert_allclose(fit.pairwise("fem").to_frame()[["estimate", "std_error"]].iloc[0], R["pairs"], rtol=2e-3)


@pytest.mark.parametrize("name", TMB)
def test_families_as_glmmtmb(name):
    agrees(fit := TMB[name](), R[name])
    predicted = fit.predict(se_fit=True).iloc[:3]
    assert_allclose(predicted.fit, R[name]["predicted"], rtol=1e-4)
    assert_allclose(predicted.se_fit, R[name]["se_fit"], rtol=2e-3)


def test_constants_as_r():
    fit, (*_, log_phi, logit) = TMB["tweedie"](), R["tweedie"]["params"]
    assert_allclose(
        [fit.dispersion, fit.family.power], [np.exp(log_phi), 1 + 1 / (1 + np.exp(-logit))], rtol=1e-4
    )
    agrees(fit := gk.glm("I(mpg / 40) ~ wt + am", load("mtcars"), "beta", link="loglog"), R["betareg"])
    assert fit.theta == pytest.approx(R["betareg"]["params"][-1], rel=1e-5)


def test_partial_odds_as_clm():
    housing = load("housing")
    fit = gk.ordinal("Sat ~ Infl + Type", housing, nominal="~ Cont", weights="Freq")
    assert fit.params.index[-2:].tolist() == ["Medium|High", "Medium|High:ContHigh"]
    agrees(fit, R["partial"], [4, 5, 6, 7, 8, 0, 2, 1, 3])
    fit = gk.ordinal("Sat ~ Type", housing, nominal="~ Infl", weights="Freq", link="probit")
    agrees(fit, R["partial_probit"], [6, 7, 8, 0, 2, 4, 1, 3, 5])
    table = gk.ordinal("Sat ~ Infl + Type", housing, weights="Freq", link="loglog").test_proportional_odds()
    assert_allclose(table.to_frame().LRT, R["nominal_test"], rtol=1e-5)


def test_counts_in_columns_as_nnet():
    wide = load("housing").pivot_table("Freq", ["Infl", "Type", "Cont"], "Sat", observed=True).reset_index()
    fit = gk.multinomial("cbind(Low, Medium, High) ~ Infl + Cont", wide)
    assert_allclose([fit.params, fit.bse], [R["counted"]["params"], R["counted"]["bse"]], atol=1e-5)
    assert fit.deviance == pytest.approx(R["counted"]["deviance"])
    assert_allclose(fit.fittedvalues, fit.predict(wide))
    long = gk.multinomial("Sat ~ Infl + Cont", load("housing"), weights="Freq")
    assert_allclose(
        fit.marginal_effects("Cont").to_frame().estimate, long.marginal_effects("Cont").to_frame().estimate
    )
    assert fit.evaluate(wide).metrics["log_loss"] == pytest.approx(long.deviance / 2 / long.nobs)


@pytest.mark.parametrize("variance", R["quasi"])
def test_quasi_as_r(variance):
    fit = gk.glm("breaks ~ wool + tension", load("warpbreaks"), gk.families.Quasi(variance, "log"))
    expected = R["quasi"][variance]
    assert_allclose([*fit.params, *fit.bse, fit.deviance], np.hstack(list(expected.values())), rtol=1e-3)
