"""Profile bounds of fits whose means reach the end of their range, against a general constrained optimiser."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, NonlinearConstraint, minimize
from scipy.special import xlog1py, xlogy

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.errors.ConvergenceWarning")
# The log-likelihood of each row, the range of η, and an η inside it.
MODELS = {
    ("binomial", "log"): (lambda y, eta: y * eta + xlog1py(1 - y, -np.exp(eta)), (-np.inf, 0), -1),
    ("binomial", "identity"): (lambda y, eta: xlogy(y, eta) + xlog1py(1 - y, -eta), (0, 1), 0.5),
    ("poisson", "identity"): (lambda y, eta: xlogy(y, eta) - eta, (0, np.inf), 1),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_no_valid_model_within_the_cut_off_goes_further(family, link, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=120), "b": rng.integers(2, size=120)})
    eta = 1.5 * frame.a + frame.b
    y = 1.0 * (rng.logistic(size=120) < eta) if family == "binomial" else rng.poisson(np.exp(eta / 1.5))
    fit = gk.glm("y ~ a + b", frame.assign(y=y), family, link=link)
    (loglik, (low, high), inside), x = MODELS[family, link], np.c_[np.ones(120), frame]

    def deviance(params):
        return -2 * loglik(np.asarray(y), (x @ params).clip(low + 1e-12, high - 1e-12)).sum()

    valid, least = LinearConstraint(x, low + 1e-7, high - 1e-7), deviance(fit.params.to_numpy())
    for which, bounds in enumerate(fit.confint().to_numpy()):
        for side, bound in zip((-1, 1), bounds, strict=True):
            allowed = NonlinearConstraint(deviance, -np.inf, least + 3.841459)
            start, towards = 0.99 * fit.params.to_numpy() + [0.01 * inside, 0, 0], side * np.eye(3)[which]
            best = minimize(
                (-0.01 * towards).dot,
                start,
                bounds=[(-4, 4)] * 3,
                method="SLSQP",
                constraints=[valid, allowed],
                tol=1e-13,
            )
            assert_allclose(best.x[which], bound, atol=1e-4)


def test_a_bound_stops_at_the_edge_if_the_deviance_does_not_stop_it():
    frame = pd.DataFrame({"y": [1] * 10 + [0, 1] * 10, "treated": [0] * 10 + [1] * 20})
    bounds = gk.glm("y ~ treated", frame, "binomial", link="log").confint().loc["(Intercept)"]
    assert_allclose(bounds, [-3.841459 / 20, 0], atol=1e-6)


def test_a_heavy_level_of_zeros_has_a_tiny_interval():
    frame = pd.DataFrame({"y": [0, 0, 200, 300], "g": list("aabb"), "w": [30_000, 10_000, 500, 700]})
    bounds = gk.glm("y ~ g", frame, "poisson", link="identity", weights="w").confint().loc["(Intercept)"]
    assert_allclose(bounds, [0, 3.841459 / 2 / 40_000], rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_bounds_at_a_boundary_do_not_depend_on_a_columns_origin(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.random(80), "g": rng.choice(list("abc"), 80), "w": rng.integers(1, 5, 80)})
    frame["y"] = 1 * (rng.logistic(size=80) < 8 * frame.x - 4)
    near, far = (
        gk.glm("y ~ 0 + g + x", own, "binomial", link="identity", weights="w").confint()
        for own in (frame, frame.assign(x=frame.x + 2000))
    )
    assert_allclose(far.loc["x"], near.loc["x"], atol=1e-5)
    assert_allclose(far.loc["ga"], -2000 * near.loc["x"][::-1], atol=1)


@pytest.mark.filterwarnings("ignore::glmkit.errors.SeparationWarning")
@pytest.mark.parametrize("seed", range(10))
def test_a_line_that_turns_about_a_row_on_the_boundary_diverges(seed):
    x = np.sort(np.random.default_rng(seed).random(3))
    frame = pd.DataFrame({"x": [0, 0, 1, 1, *x], "g": list("aaaabbb"), "y": [0, 1, 0, 1, 0, 0, 1]})
    fit = gk.glm("y ~ g * x", frame, "binomial", link="log")
    assert fit.params[["gb", "gb:x"]].tolist() == [-np.inf, np.inf]
    assert_allclose(fit.deviance, 8 * np.log(2), rtol=1e-6)
