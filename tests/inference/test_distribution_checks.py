"""Quantile residuals, rootograms, the plots of them and of partial residuals, and the checks of counts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def simulated(size=1500):
    rng = np.random.default_rng(5)
    x, years, n = rng.normal(size=size), rng.uniform(0.2, 6, size), rng.integers(1, 6, size)
    site, rater = np.arange(size) // 3, rng.integers(0, 40, size)
    effects = rng.normal(size=size)[site] + rng.normal(size=40)[rater] / 2
    columns = {
        "count": rng.poisson(years * np.exp(x / 2)),
        "event": 1 * (rng.logistic(size=size) < x),
        "s": rng.binomial(n, special.expit(x)),
        "grade": pd.cut(x + rng.logistic(size=size), [-99, -1, 1, 99], labels=["low", "$mid$", "high"]),
        "normal": x + effects + rng.normal(size=size),
        "grouped": rng.poisson(np.exp(1.5 + effects / 2)),
    }
    return pd.DataFrame(columns | {"x": x, "years": years, "n": n, "site": site, "rater": rater})


DATA = simulated()
TRUE = {
    "poisson": lambda: gk.glm("count ~ x + offset(log(years))", DATA, family="poisson"),
    "rate": lambda: gk.glm("I(count / years) ~ x", DATA, family="poisson", weights="years"),
    "cases": lambda: gk.glm("event ~ x", DATA, family="binomial", weights="n"),
    "trials": lambda: gk.glm("cbind(s, n - s) ~ x", DATA, family="binomial"),
    "ordinal": lambda: gk.ordinal("grade ~ x", DATA),
    "lmer": lambda: gk.lmer("normal ~ x + (1 | site) + (1 | rater)", DATA),
    "glmer": lambda: gk.glmer("grouped ~ x + (1 | site) + (1 | rater)", DATA, family="poisson"),
}


@pytest.mark.parametrize("name", TRUE)
def test_quantile_residuals_of_a_true_model_are_independent_and_normal(name):
    fit = TRUE[name]()
    values = fit.residuals("quantile", seed=1).to_numpy()
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert abs(values.std() - 1) < 0.05
    assert abs(np.corrcoef(values[::3], values[1::3])[0, 1]) < 0.12  # within a site
    assert (values == fit.residuals("quantile", seed=1)).all()


def test_the_plot_shows_those_residuals_inside_the_band_of_order_statistics():
    fit = TRUE["poisson"]()
    normal, fitted = fit.plot(residuals="quantile", seed=1).axes
    assert_allclose(fitted.collections[0].get_offsets()[:, 1], fit.residuals("quantile", seed=1))
    band = normal.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(band.max(), stats.norm.ppf(0.975 ** (1 / len(DATA))))


def test_each_repeat_of_a_row_is_a_point():
    fit = gk.ordinal("grade ~ x", DATA[:100], freq_weights="n")
    assert len(fit.plot(seed=1).axes[-1].collections[0].get_offsets()) == DATA.n[:100].sum()


def test_a_far_residual_is_finite():
    counts = pd.DataFrame({"y": [3] * 200 + [400]})
    mean = counts.y.mean()
    deviance = 2 * (400 * np.log(400 / mean) - (400 - mean))
    assert_allclose(gk.glm("y ~ 1", counts, family="poisson").residuals("quantile").iloc[-1], deviance**0.5)


def test_class_panels_show_observed_less_expected():
    fit = gk.multinomial("grade ~ factor(n)", DATA)
    figure = fit.plot()
    assert [ax.get_title() for ax in figure.axes] == ["grade = low", r"grade = \$mid\$", "grade = high"]
    points = figure.axes[0].collections[1].get_offsets()
    assert_allclose(points[:, 0], np.sort((DATA.grade == "low").groupby(DATA.n).mean()), atol=1e-6)
    assert_allclose(points[:, 1], 0, atol=1e-6)
    with pytest.raises(gk.NotAvailableError, match="order"):
        fit.residuals("quantile")


def test_rootogram_sums_the_probabilities():
    fit = gk.glm("count ~ x + offset(log(years))", DATA, family="poisson", freq_weights="n")
    table, mu = fit.rootogram(6).to_frame(), fit.predict().to_numpy()
    chances = [*(stats.poisson.pmf(k, mu) for k in range(6)), stats.poisson.sf(5, mu)]
    assert_allclose(table.expected, np.array(chances) @ DATA.n)
    assert_allclose(table.observed, np.bincount(DATA["count"].clip(upper=6), DATA.n))
    bars = fit.rootogram(6).plot().patches
    assert_allclose([bar.get_y() for bar in bars], np.sqrt(table.expected) - np.sqrt(table.observed))
    assert_allclose(*(TRUE[name]().rootogram().to_frame() for name in ("rate", "poisson")), rtol=1e-5)


def test_rootogram_of_trials_large_counts_and_groups():
    fit = TRUE["trials"]()
    expected = [stats.binom.pmf(k, DATA.n, fit.predict()).sum() for k in range(6)]
    assert_allclose(fit.rootogram().to_frame().expected, expected)
    large = gk.glm("I(1000 * count) ~ x", DATA, family="negative_binomial").rootogram().to_frame()
    assert len(large) <= 43
    assert_allclose(large[["observed", "expected"]].sum(), len(DATA))
    mixed = TRUE["glmer"]()
    spread = np.sqrt(mixed.variance_components.covariance.sum())
    points = stats.norm.ppf((np.arange(400) + 0.5) / 400)[:, None]
    zeros = np.exp(-mixed.predict(random=False).to_numpy() * np.exp(spread * points)).mean(0).sum()
    assert_allclose(mixed.rootogram().to_frame().expected[0], zeros, rtol=0.01)
    for name in ("cases", "lmer", "ordinal"):
        with pytest.raises(gk.NotAvailableError, match="whole counts"):
            TRUE[name]().rootogram()


def test_partial_residuals_are_the_centred_term_plus_the_working_residual():
    fit = gk.glm("count ~ x + log(years)", DATA, family="poisson")
    design = sm.add_constant(np.c_[DATA.x, np.log(DATA.years)])
    peer = sm.GLM(DATA["count"], design, sm.families.Poisson()).fit()
    for ax, column, slope in zip(
        fit.plot_partial_residuals().axes, design.T[1:], peer.params[1:], strict=True
    ):
        expected = np.c_[column, slope * (column - column.mean()) + peer.resid_working]
        assert_allclose(ax.collections[0].get_offsets(), expected, atol=1e-5)


def test_which_terms_get_a_panel():
    fit = gk.lm("normal ~ x + I(x^2) + ns(years, 3) + factor(n) * event", DATA)
    assert [ax.get_xlabel() for ax in fit.plot_partial_residuals().axes] == ["x", "years"]
    with pytest.raises(gk.NotAvailableError, match="interaction"):
        fit.plot_partial_residuals("event")
    with pytest.raises(gk.NotAvailableError, match="type='terms'"):
        TRUE["ordinal"]().plot_partial_residuals()


def findings(fit):
    return {finding.check: finding for finding in fit.check()}


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial"])
@pytest.mark.parametrize("groups", ["", " | rater"])
@pytest.mark.filterwarnings("ignore::glmkit.errors.ConvergenceWarning")
def test_an_exposure_without_its_log_is_noticed(family, groups):
    data = DATA.assign(known=np.log(DATA.years) + 5, idle=DATA.n + 1.0)

    def found(offset):
        return findings(gk.glm(f"count ~ x{groups}", data, family=family, offset=offset))

    assert found("years")["offset"].remedy == "Use log(years) as the offset."
    for offset in ("known", "log(years + 1)", "idle"):
        assert "offset" not in found(offset)


def test_a_mixed_model_notices_the_exposure_too():
    assert "offset" in findings(gk.glmer("count ~ x + offset(years) + (1 | rater)", DATA, family="poisson"))


def test_over_dispersion_from_tiny_exposures_quotes_the_sandwich():
    data = DATA.assign(
        count=np.random.default_rng(1).poisson(DATA.years * np.exp(DATA.x / 2 + DATA.n % 2 / 9))
    )
    data["count"] += np.random.default_rng(2).poisson(8, len(data)) * (data.years < 0.45)
    fit = gk.glm("count ~ x + offset(log(years))", data, family="poisson")
    exposure = data.years.to_numpy()  # the sandwich of statsmodels 0.14 fails on a Series
    peer = sm.GLM(data["count"], sm.add_constant(data.x), sm.families.Poisson(), exposure=exposure)
    growth = peer.fit(cov_type="HC0").bse["x"] / peer.fit().bse["x"]
    evidence = findings(fit)["over-dispersion"].evidence
    assert "should be" not in evidence
    assert_allclose(float(evidence.split("at most ")[1].split()[0]), growth, atol=0.02)


def test_remedies_name_the_models_for_them():
    rng = np.random.default_rng(1)
    data = DATA.assign(y=rng.poisson(4, len(DATA)) * DATA.event, s=rng.binomial(9, rng.beta(2, 2, len(DATA))))
    zeros = findings(gk.glm("y ~ years", data, family="poisson"))["excess zeros"]
    assert "gk.zero_inflated or gk.hurdle" in zeros.remedy
    spread = findings(gk.glm("cbind(s, 9 - s) ~ x", data, family="binomial"))["over-dispersion"]
    assert "family='beta_binomial'" in spread.remedy
    assert "HC3" not in findings(gk.glm("y ~ years | n", data, family="poisson"))["over-dispersion"].remedy
