"""Likelihoods with several peaks, against a grid search or SciPy's optimiser from many starts."""

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose

import glmkit as gk

FAR_OUT = pd.DataFrame(
    {
        "x": [0.2, 0.4, 0.5, 0.7, 0.8, 1, 1.1, 1.3, 1.5, 1.6, 1.8, 2, 2.3, 2.7, 3, 3.5, 4, 5, 6, 90],
        "y": [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1],
    }
)


def least(objective, starts):
    with np.errstate(all="ignore"):
        options = {"xatol": 1e-7, "fatol": 1e-10, "maxiter": 3000}
        fits = [scipy.optimize.minimize(objective, s, method="Nelder-Mead", options=options) for s in starts]
    return min(fits, key=lambda fit: np.nan_to_num(fit.fun, nan=np.inf))


def penalised_deviance(beta, x, y):
    eta = x @ beta
    weights = scipy.special.expit(eta) * scipy.special.expit(-eta)
    return 2 * np.logaddexp(0, (1 - 2 * y) * eta).sum() - np.linalg.slogdet(x.T * weights @ x)[1]


@pytest.mark.parametrize("far", [6.5, 30, 90, 5000, 1e6])
def test_firth_with_one_far_out_value(far):
    data = FAR_OUT.replace({"x": {90: far}})
    x, y = gk.model_matrix("~ x", data).to_numpy(), data.y.to_numpy()
    best = least(lambda beta: penalised_deviance(beta, x, y), [[0, 1 / far], [-3, 2], [-1, 0.5]])
    null = least(lambda beta: penalised_deviance(np.r_[beta, 0], x, y), [[0]])
    fit = gk.glm("y ~ x", data, "binomial", method="firth")
    assert_allclose(fit.params, best.x, rtol=2e-3, atol=1e-7)
    assert fit.pvalues["x"] == pytest.approx(scipy.stats.chi2.sf(null.fun - best.fun, 1), rel=1e-3)


def skewed(seed, size):
    rng = np.random.default_rng(seed)
    a, income = rng.normal(size=size), rng.lognormal(size=size)
    return pd.DataFrame(
        {"a": a, "income": income, "y": np.exp(0.4 * a) * income**0.4 * rng.gamma(1, 1, size)}
    )


@pytest.mark.parametrize(("seed", "size"), [(0, 30), (1, 30), (2, 200), (25, 1000), (2, 20_500)])
@pytest.mark.parametrize(
    ("family", "link"), [("inverse_gaussian", "log"), ("gaussian", "log"), ("gamma", "identity")]
)
def test_no_other_start_finds_a_higher_peak(seed, size, family, link):
    data = skewed(seed, size)
    fit, x = (
        gk.glm("y ~ a + income", data, family, link=link),
        gk.model_matrix("~ a + income", data).to_numpy(),
    )
    y, rng = data.y.to_numpy(), np.random.default_rng(0)

    def deviance(beta):
        mu = fit.family.link.inverse(x @ beta)
        return fit.family.unit_deviance(y, mu).sum() if mu.min() > 0 else np.inf

    starts = np.r_[1.0, 0, 0] + rng.normal(size=(2 if size > 1000 else 6, 3)) * [0.3, 0.1, 0.1]
    assert fit.converged
    assert fit.deviance <= least(deviance, starts).fun * (1 + 1e-6)
    smaller = [fit.update(f". ~ . - {term}").deviance for term in fit.terms]
    assert_allclose(fit.drop1().to_frame().Deviance[1:], smaller, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:theta is infinite")
@pytest.mark.parametrize("seed", [576, *range(12)])
def test_negative_binomial_is_never_below_the_poisson(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([20, 40, 100, 400])
    x, z, theta = rng.lognormal(0, 0.7, size), rng.integers(2, size=size), rng.choice([0.2, 1, 5, 50])
    mu = np.exp(np.minimum(rng.choice([-1, 1, 5]) + 0.7 * x + 0.5 * z, 12))
    data = {"x": x, "z": z, "y": rng.poisson(mu * rng.gamma(theta, 1 / theta, size))}
    fit = gk.glm("y ~ x + z", data, "negative_binomial")
    assert fit.llf >= gk.glm("y ~ x + z", data, "poisson").llf - 1e-6
    assert_allclose(fit.drop1().to_frame().AIC[1:], [fit.update(f". ~ . - {t}").aic for t in "xz"], atol=1e-3)


def test_a_failed_linear_programme_is_not_taken_for_convergence(monkeypatch):
    data = {"y": [0, 0, 1, 0, 1, 1, 1, 1], "a": [1, 2, 3, 3, 4, 5, 1, 2], "b": [0, 0, 0, 0, 0, 0, 1, 1]}
    monkeypatch.setattr(
        scipy.optimize, "linprog", lambda *_, **__: scipy.optimize.OptimizeResult(success=False)
    )
    with pytest.warns(gk.ConvergenceWarning):
        assert not gk.glm("y ~ a + b", data, "binomial").converged


@pytest.mark.parametrize("size", [500, 25_000])
def test_a_miscoded_value_does_not_flatten_the_slope(size):
    rng = np.random.default_rng(3)
    x = rng.normal(size=size)
    data = pd.DataFrame({"x": np.r_[-1e5, x[1:]], "y": np.exp(x / 2) + 0.3 * rng.normal(size=size)})
    data["grade"] = np.digitize(1.5 * x + rng.logistic(size=size), [-1, 1])
    # The far row costs these likelihoods a bounded or a logarithmic amount, so the best fit writes it off.
    assert gk.glm("y ~ x", data, link="log").params["x"] == pytest.approx(0.5, abs=0.05)
    assert gk.ordinal("grade ~ x", data, link="cauchit").params["x"] > 1


@pytest.mark.parametrize("digits", [1, 3, 6])
def test_near_twins_with_a_miscoded_row_in_other_models(digits):
    rng = np.random.default_rng(3)
    kg = rng.normal(75, 12, 400).round(1)
    data = pd.DataFrame({"kg": np.r_[999, kg[1:]], "lb": (kg * 2.20462262).round(digits)})
    data["count"] = rng.poisson(np.exp((kg - 75) / 24) * rng.gamma(2, 0.5, 400))
    fit = gk.glm("count ~ kg + lb", data, "negative_binomial")
    same_span = gk.glm("count ~ I(kg - lb / 2.20462262) + lb", data, "negative_binomial")
    assert fit.llf == pytest.approx(same_span.llf, abs=1e-3)
