"""Families and fits that pass to and from statsmodels, and a user's own families and links."""

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm

import glmkit as gk

rng = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "x": rng.normal(size=80),
        "w": rng.integers(1, 4, 80),
        "t": rng.integers(2, 7, 80),
        "id": np.arange(80) % 10,
    }
)
DATA = DATA.assign(
    y=rng.gamma(5, np.exp(0.3 * DATA["x"]) / 2),
    k=rng.poisson(rng.gamma(2, np.exp(0.3 * DATA["x"]))),
    s=rng.binomial(DATA["t"], 1 / (1 + np.exp(-DATA["x"]))),
    b=rng.binomial(1, 1 / (1 + np.exp(-DATA["x"]))),
)
X = sm.add_constant(DATA["x"])
links = sm.families.links


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"weights": "w"},
        {"freq_weights": "w", "offset": "t / 100"},
        {"weights": "w", "cov_type": "HC1"},
        {"cluster": "id"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", None),
        ("y", "gaussian"),
        ("y", "gamma"),
        ("y", gk.families.InverseGaussian("log")),
        ("b", gk.families.Binomial("cloglog")),
        ("cbind(s, t - s)", "binomial"),
        ("cbind(s, t - s)", "quasibinomial"),
        ("k", "poisson"),
        ("k", "quasipoisson"),
        ("k", "negative_binomial"),
        ("k", gk.families.Tweedie(1.5)),
    ],
)
def test_export_is_the_same_model(response, family, arguments):
    formula = f"{response} ~ x"
    fit = gk.lm(formula, DATA, **arguments) if family is None else gk.glm(formula, DATA, family, **arguments)
    results = fit.to_statsmodels()
    least = 2 * scipy.stats.t.sf(fit.tvalues.abs(), fit.test_df.min())  # statsmodels has one df for all
    np.testing.assert_allclose(results.pvalues, least, 1e-6, 1e-12)
    for name in ("params", "bse", "df_resid", "fittedvalues"):
        np.testing.assert_allclose(getattr(results, name), getattr(fit, name), 1e-6, 1e-12, err_msg=name)
    np.testing.assert_allclose(results.predict(), fit.predict(), 1e-6)
    np.testing.assert_allclose(results.conf_int().mean(axis=1), fit.params, 1e-6)
    if np.isfinite(fit.llf):
        assert results.llf == pytest.approx(fit.llf)
    assert "(Intercept)" in str(results.summary())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("b", lambda: sm.families.Binomial(links.LogLog())),
        ("b", lambda: sm.families.Binomial(links.Cauchy())),
        ("b", lambda: sm.families.Binomial(links.CDFLink())),
        ("b", lambda: sm.families.Binomial(links.probit())),
        ("y", lambda: sm.families.Gamma(links.Log())),
        ("y", lambda: sm.families.Gaussian(links.Power(0.3), check_link=False)),
        ("y", lambda: sm.families.InverseGaussian(links.Identity())),
        ("k", lambda: sm.families.Poisson(links.Sqrt())),
        ("k", lambda: sm.families.NegativeBinomial(alpha=0.5)),
        ("k", lambda: sm.families.NegativeBinomial(links.NegativeBinomial(0.5), alpha=0.5)),
        ("k", lambda: sm.families.Tweedie(var_power=1.3)),
        ("k", lambda: type("Counts", (sm.families.Poisson,), {})()),
        ("b", lambda: type("Events", (sm.families.Binomial,), {})()),
        ("y", lambda: type("Times", (sm.families.Gamma,), {})(links.Log())),
    ],
)
def test_statsmodels_family_fits_as_it_does_there(response, family):
    expected = sm.GLM(DATA[response], X, family()).fit(tol=1e-13)
    fit = gk.glm(f"{response} ~ x", DATA, family(), tol=1e-13)
    np.testing.assert_allclose(fit.params, expected.params, 1e-5)
    np.testing.assert_allclose(fit.bse, expected.bse, 1e-5)
    np.testing.assert_allclose(fit.to_statsmodels().params, expected.params, 1e-5)
    assert fit.drop1().to_frame()["Deviance"].iloc[1] == pytest.approx(expected.null_deviance)
    assert np.isfinite(fit.confint()).all(axis=None)


class Softplus(gk.families.Link):
    name = "softplus"
    mean_range = (0.0, np.inf)

    def __call__(self, mu):
        return np.log(np.expm1(mu))

    def inverse(self, eta):
        return np.logaddexp(0, eta)

    def derivative(self, eta):
        return 1 / (1 + np.exp(-eta))


class Squared(gk.families.Family):
    name, default_link, mean_range, fixed_dispersion = "squared", "log", (0.0, np.inf), False

    def variance(self, mu):
        return mu**2

    def unit_deviance(self, y, mu):
        return 2 * (y / mu - 1 - np.log(y / mu))


def test_own_family_matches_its_twin():
    own, twin = gk.glm("y ~ x", DATA, Squared()), gk.glm("y ~ x", DATA, "gamma", link="log")
    pd.testing.assert_frame_equal(own.tidy(conf_int=True), twin.tidy(conf_int=True), rtol=1e-4)
    pd.testing.assert_frame_equal(own.anova().to_frame(), twin.anova().to_frame(), rtol=1e-4)
    assert "family = squared" in repr(own.summary())


def test_own_link_solves_the_score_equations():
    fit = gk.glm("k ~ x", DATA, "poisson", link=Softplus(), tol=1e-13)
    score = (DATA["k"] / fit.fittedvalues - 1) * Softplus().derivative(fit.linear_predictor) @ X
    np.testing.assert_allclose(score, 0, atol=1e-5)
    with pytest.raises(gk.GlmkitError, match="softplus"):
        fit.to_statsmodels()
