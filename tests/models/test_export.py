"""Exported results predict by name, and a changed statsmodels family is honoured or refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.genmod.families import links, varfuncs

import glmkit as gk
from glmkit.errors import NotAvailableError

pytestmark = pytest.mark.filterwarnings("error::statsmodels.tools.sm_exceptions.ModelWarning")

rng = np.random.default_rng(5)
DATA = pd.DataFrame({"x": rng.normal(size=90), "g": list("abc") * 30, "n": rng.uniform(1, 4, 90)})
DATA = DATA.assign(y=rng.gamma(5, np.exp(0.3 * DATA.x)), k=rng.poisson(DATA.n * np.exp(0.3 * DATA.x)))
NEW = DATA.iloc[[7, 4, 2], ::-1]
X = sm.add_constant(DATA.x)


@pytest.mark.parametrize("terms", ["x + n", "0 + n + x", "g * x", "bs(x, df=4) + g"])
@pytest.mark.parametrize("model", ["ols", "wls", "glm"])
def test_a_frame_is_coded_by_the_formula(terms, model):
    formula = f"k ~ {terms}"
    if model == "glm":
        fit = gk.glm(formula, DATA, "poisson", tol=1e-13)
        theirs = smf.glm(formula, DATA, family=sm.families.Poisson()).fit(tol=1e-13)
    else:
        fit = gk.lm(formula, DATA, weights="n" if model == "wls" else None)
        theirs = smf.wls(formula, DATA, weights=DATA.n if model == "wls" else 1.0).fit()
    results = pickle.loads(pickle.dumps(fit.to_statsmodels()))
    expected, matrix = theirs.predict(NEW), gk.model_matrix(formula, DATA).loc[NEW.index]
    for new in (NEW, matrix.iloc[:, ::-1]):
        pd.testing.assert_series_equal(results.predict(new), expected)
        # statsmodels 0.14 loses the index when it applies a formula of its own.
        table = theirs.get_prediction(NEW).summary_frame()
        pd.testing.assert_frame_equal(results.get_prediction(new).summary_frame(), table.set_axis(NEW.index))
    for new in (matrix.to_numpy(), NEW.to_dict("list")):
        assert_allclose(results.predict(new), expected, 1e-6)
    assert_allclose(results.predict(NEW.iloc[0]), expected.iloc[0], 1e-6)


def test_a_series_is_a_column_by_its_name():
    expected = smf.ols("y ~ x", DATA).fit().predict(NEW)
    assert_allclose(gk.lm("y ~ x", DATA).to_statsmodels().predict(NEW.x), expected)


@pytest.mark.parametrize(("formula", "offset"), [("k ~ x + offset(log(n))", None), ("k ~ x", "log(n)")])
def test_the_offset_counts_once(formula, offset):
    results = gk.glm(formula, DATA, "poisson", offset=offset).to_statsmodels()
    theirs = smf.glm("k ~ x", DATA, family=sm.families.Poisson(), exposure=DATA.n).fit()
    expected, matrix = theirs.predict(NEW, exposure=NEW.n), gk.model_matrix("k ~ x", NEW)
    assert_allclose(results.predict(NEW), expected, 1e-6)
    assert_allclose(results.get_prediction(NEW).predicted_mean, expected, 1e-6)
    with pytest.raises(NotAvailableError, match="offset"):
        results.get_distribution(NEW)
    assert_allclose(results.predict(NEW, exposure=2 * NEW.n), 2 * expected, 1e-6)
    assert_allclose(results.predict(matrix, offset=np.log(NEW.n)), expected, 1e-6)
    with pytest.raises(gk.DataError, match="offset"):
        results.predict(matrix)


def test_rows_that_cannot_be_predicted():
    data = DATA.assign(twice=2 * DATA.x)
    results = gk.lm("y ~ x + twice + g", data).to_statsmodels()
    new = data.head(3).assign(twice=[data.twice[0], 50, 0], x=[data.x[0], 1, np.nan])
    assert_allclose(results.predict(new), [smf.ols("y ~ x + g", data).fit().predict()[0], np.nan, np.nan])
    for bad in (new.assign(g="z"), new.drop(columns="g")):
        with pytest.raises(gk.GlmkitError):
            results.predict(bad)
    with pytest.raises(gk.DataError, match="offset"):
        gk.glm("k ~ x", DATA, "poisson", offset=np.log(DATA.n)).to_statsmodels().predict(NEW)


def test_results_pickle_though_the_formula_calls_a_local_function():
    def half(x):
        return x / 2

    results = gk.lm("y ~ half(x)", DATA).to_statsmodels()
    assert_allclose(results.predict(NEW), smf.ols("y ~ x", DATA).fit().predict(NEW))
    with pytest.raises(gk.DataError, match="pickled"):
        pickle.loads(pickle.dumps(results)).predict(NEW)


def test_an_unweighted_lm_is_ols():
    results, theirs = gk.lm("y ~ x + n", DATA).to_statsmodels(), smf.ols("y ~ x + n", DATA).fit()
    assert type(results.model) is sm.OLS
    assert_allclose(results.get_influence().summary_frame(), theirs.get_influence().summary_frame())
    for name in ("rsquared", "fvalue", "HC3_se", "aic", "pvalues"):
        assert_allclose(getattr(results, name), getattr(theirs, name), err_msg=name)


def test_the_likelihood_is_at_its_maximum():
    """This rests on statsmodels' private cache. Its own is at Pearson's dispersion."""
    results = gk.glm("y ~ x", DATA, "gaussian", link="log").to_statsmodels()
    for llf, residuals in ((results.llf, results.resid_response), (results.llnull, DATA.y - DATA.y.mean())):
        assert llf == pytest.approx(-45 * (np.log(2 * np.pi * np.mean(residuals**2)) + 1))
    assert results.aic == pytest.approx(4 - 2 * results.llf)


def test_an_exported_glm_does_what_a_native_one_does():
    results = gk.glm("k ~ x", DATA, "poisson", tol=1e-13).to_statsmodels()
    theirs = sm.GLM(DATA.k, X, sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose(results.get_influence().summary_frame(), theirs.get_influence().summary_frame(), 1e-4)
    assert_allclose(results.get_margeff().margeff_se, theirs.get_margeff().margeff_se, 1e-5)
    assert_allclose(results.get_distribution(NEW).mean(), theirs.predict(X.loc[NEW.index]))
    assert results.summary2().tables[0].iloc[:2, :2].equals(theirs.summary2().tables[0].iloc[:2, :2])
    gk.glm("y ~ x", DATA, "gamma").to_statsmodels()  # whose link statsmodels would warn of


def changed(family, **attributes):
    vars(family).update(attributes)
    return family


class Gamma(sm.families.InverseGaussian):
    """Not the family that it is named after."""


class Log(links.Sqrt):
    """Nor is this that link."""


class Hidden(sm.families.Poisson):
    def variance(self, mu):
        return mu**2


@pytest.mark.parametrize(
    "family",
    [
        changed(sm.families.Gaussian(links.Log()), variance=varfuncs.mu_squared),
        changed(sm.families.Gamma(links.Log()), variance=lambda mu: mu**1.5),
        changed(sm.families.Tweedie(var_power=1.2), var_power=1.7, variance=varfuncs.Power(1.7)),
        changed(sm.families.NegativeBinomial(alpha=1), alpha=0.2, variance=varfuncs.NegativeBinomial(0.2)),
        Gamma(links.Log()),
        sm.families.Gamma(Log(), check_link=False),
        sm.families.Gamma(changed(links.Sqrt(), power=0.25), check_link=False),
    ],
)
def test_a_changed_family_is_honoured(family):
    data, family.safe_links = DATA.assign(y=DATA.y.round() + 1), [links.Link]
    theirs, fit = sm.GLM(data.y, X, family).fit(tol=1e-13), gk.glm("y ~ x", data, family, tol=1e-13)
    assert_allclose([fit.params, fit.bse], [theirs.params, theirs.bse], 1e-5)
    assert_allclose(fit.to_statsmodels().predict(NEW), theirs.predict(X.loc[NEW.index]), 1e-5)


@pytest.mark.parametrize(
    "family",
    [
        changed(sm.families.Poisson(), variance=varfuncs.mu_squared),
        changed(sm.families.Poisson(), variance=lambda mu: 2 * mu),
        changed(sm.families.Poisson(), weights=np.ones_like),
        changed(sm.families.Binomial(), variance=lambda mu: (mu * (1 - mu)) ** 2),
        changed(sm.families.Tweedie(var_power=1.2), var_power=1.7),
        changed(sm.families.NegativeBinomial(alpha=1), alpha=0.2),
        changed(type("Mine", (sm.families.Poisson,), {})(), variance=varfuncs.mu_squared),
        Hidden(),
    ],
)
def test_a_family_at_odds_with_itself_is_refused(family):
    with pytest.raises(NotAvailableError, match="variance"):
        gk.glm("I(k > 2) ~ x", DATA, family)


@pytest.mark.parametrize(
    "family",
    [sm.families.Tweedie(var_power=power) for power in (1, 1.001, 1.999, 2, 3, 4)]
    + [sm.families.NegativeBinomial(alpha=alpha) for alpha in (1e-6, 1e-3, 1000)]
    + [changed(sm.families.Binomial(), n=np.arange(1, 5))],
)
def test_an_unchanged_family_is_not_refused(family):
    assert type(gk.families.as_family(family)).__name__ == type(family).__name__
