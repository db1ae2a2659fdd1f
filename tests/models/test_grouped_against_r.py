"""Mixed models, absorbed effects and matched sets against lmerTest, glmmTMB, fixest and survival."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/grouped.json").read_text())
DATA = pd.DataFrame(R["data"])
NEW = DATA.iloc[[2, 49, 199]].assign(x=lambda rows: rows.x + 1)
F_TEST = ["Sum Sq", "NumDF", "DenDF", "F value"]
LMER = {"weighted": {"weights": "w"}, "ml": {"reml": False}}
GLMER = {
    "trials": {"family": "binomial"},
    "probit": {"family": "binomial", "link": "probit"},
    "cloglog": {"family": "binomial", "link": "cloglog"},
    "exposure": {"family": "poisson"},
    "weighted": {"family": "poisson", "weights": "size"},
    "sqrt": {"family": "poisson", "link": "sqrt"},
    "negative_binomial": {"family": "negative_binomial"},
    "gamma": {"family": "gamma", "link": "log"},
    "inverse": {"family": "gamma"},
}
pytestmark = pytest.mark.filterwarnings("ignore:The fit is singular")


def numbers(rows):
    return np.array(list(rows.values()) if isinstance(rows, dict) else rows, dtype=float)


def lmer(name):
    return gk.lmer(R["lmer"][name]["formula"], DATA, **LMER.get(name, {})), R["lmer"][name]


@pytest.mark.parametrize("name", R["lmer"])
def test_lmer(name):
    fit, expected = lmer(name)
    assert_allclose([fit.llf, fit.aic, fit.bic], [expected[key] for key in ("llf", "aic", "bic")], atol=1e-6)
    assert fit.params.index.tolist() == list(expected["table"])
    assert_allclose(np.c_[fit.params, fit.bse, fit.test_df], numbers(expected["table"]), rtol=1e-4)
    assert fit.variance_components.group.tolist() == expected["groups"]
    assert_allclose(fit.variance_components.sd_or_corr, expected["spreads"], atol=1e-5)
    assert_allclose(fit.fittedvalues[:5], expected["fitted"], atol=1e-5)
    assert_allclose(fit.predict(NEW), expected["predicted"], atol=1e-5)
    assert_allclose(fit.influence().leverage[:5], expected["leverage"], rtol=1e-4)
    assert_allclose(fit.influence().cooks_distance[:5], expected["cooks"], rtol=1e-3)
    assert list(fit.random_effects) == list(expected["effects"])
    for group, rows in expected["effects"].items():
        assert fit.random_effects[group].index[:3].astype(str).tolist() == list(rows)
        assert_allclose(fit.random_effects[group][:3], numbers(rows).reshape(3, -1), atol=1e-5)


@pytest.mark.parametrize("name", R["lmer"])
@pytest.mark.parametrize("kind", ["type1", "type2", "type3", "drop1"])
def test_satterthwaite_tables(name, kind):
    fit, expected = lmer(name)
    table, rows = (fit.drop1() if kind == "drop1" else fit.anova(int(kind[-1]))).to_frame(), expected[kind]
    assert table.index.tolist() == list(rows)
    # lmerTest tests a factor that interacts with a number where that number is 0, even in type II.
    same = ~table.index.isin(["arm"] * ((name, kind) == ("factorial", "type2")))
    assert_allclose(table[F_TEST][same], numbers(rows)[same], rtol=2e-4)


@pytest.mark.parametrize("name", ["slopes", "nested"])
def test_lmer_intervals_and_pairs(name):
    fit, expected = lmer(name)
    bounds = fit.confint(variances=True)
    assert bounds.index.tolist() == list(expected["bounds"])
    assert_allclose(bounds, numbers(expected["bounds"]), atol=1.5e-3)  # lme4 interpolates
    pairs = fit.pairwise("f").to_frame()[["estimate", "std_error", "statistic", "p_value"]]
    assert_allclose(pairs, numbers(expected["pairs"])[:, [0, 1, 3, 4]], rtol=1e-3)
    panels = np.atleast_1d(fit.plot_random_effects().axes)
    widths = [np.ptp(line[:, 0]) for ax in panels for line in ax.collections[0].get_segments()]
    assert_allclose(np.sort(widths) / (2 * 1.959964), np.sort(expected["deviations"]), rtol=1e-4)


@pytest.mark.parametrize("name", R["glmer"])
def test_glmer(name):
    expected = R["glmer"][name]
    fit = gk.glmer(expected["formula"], DATA, quadrature=1, **GLMER[name])
    assert_allclose([fit.llf, fit.aic], [expected["llf"], expected["aic"]], atol=1e-5)
    estimates, errors = numbers(expected["table"]).T
    assert_allclose((fit.params - estimates) / errors, 0, atol=1e-3)
    assert_allclose(fit.bse, errors, rtol=1e-3)
    components = fit.variance_components
    assert_allclose(
        np.sort(components.sd_or_corr[components.other.isna()]), expected["deviations"], atol=1e-4
    )
    assert (fit.theta or fit.dispersion**0.5) == pytest.approx(expected["sigma"], rel=1e-4)
    assert_allclose(fit.predict(NEW), expected["predicted"], rtol=1e-4)
    if name != "inverse":  # glmmTMB needs starting values there, which its drop1 cannot pass on
        assert_allclose(fit.drop1().to_frame().LRT[1:], expected["drop1"], atol=1e-4)


@pytest.mark.parametrize(("family", "points"), [("binomial", 11), ("poisson", 3)])
def test_quadrature(family, points):
    expected = R["quadrature"][family]
    fit = gk.glmer(expected["formula"], DATA, family, quadrature=points)
    assert_allclose(np.c_[fit.params, fit.bse], numbers(expected["table"]), atol=3e-5)
    assert fit.variance_components.sd_or_corr[0] == pytest.approx(expected["deviation"], abs=3e-5)


@pytest.mark.parametrize("name", R["absorbed"])
def test_absorbed(name):
    expected, family = R["absorbed"][name], {"poisson": "poisson", "logistic": "binomial"}.get(name)
    weights = "w" if name == "weighted" else None
    fit = (
        gk.glm(expected["formula"], DATA, family)
        if family
        else gk.lm(expected["formula"], DATA, weights=weights)
    )
    assert fit.nobs == expected["nobs"]
    assert_allclose(fit.params, expected["params"], atol=1e-7)
    assert_allclose(fit.update(cov_type="HC1").bse, expected["hetero"], rtol=1e-5)
    for way, errors in expected["errors"].items():
        assert_allclose(fit.update(cluster=way).bse, errors, rtol=1e-5)
    if not family:  # fixest tests a GLM by z
        assert_allclose(fit.update(cluster="site").pvalues, expected["pvalues"], rtol=1e-5)
        assert fit.glance().within_r_squared[0] == pytest.approx(expected["within"])


@pytest.mark.parametrize("name", R["clogit"])
def test_clogit(name):
    expected = R["clogit"][name]
    fit = gk.clogit(expected["formula"], DATA)
    assert_allclose(np.c_[fit.params, fit.bse], numbers(expected["table"]), rtol=1e-6)
    assert_allclose([fit.llnull, fit.llf, fit.bic], [*expected["loglik"], expected["bic"]])
    assert fit.glance().concordance[0] == pytest.approx(expected["concordance"])
    assert f"Score (logrank) test = {round(expected['score'], 2)} " in repr(fit.summary())
