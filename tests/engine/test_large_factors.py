"""Factors of many levels, with and without separated ones, against statsmodels."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.errors.SeparationWarning")
FAMILIES = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gaussian": sm.families.Gaussian(),
}


def simulated(levels, each, family="binomial", seed=0):
    rng = np.random.default_rng(seed)
    rows = levels * each
    frame = pd.DataFrame(
        {"x": rng.normal(size=rows), "g": np.arange(rows) % levels, "h": rng.integers(4, size=rows)}
    )
    eta = 0.4 * frame.x + rng.normal(0, 0.3, levels)[frame.g]
    y = (rng.logistic(size=rows) < eta) if family == "binomial" else rng.poisson(np.exp(eta))
    frame["y"] = np.where(frame.index < 2 * levels, frame.index // levels, y).astype(float)
    return frame.astype({"g": "category", "h": "category"})


def dummies(frame, columns=("g", "h", "x")):
    used = frame.assign(g=frame.g.cat.remove_unused_categories())
    return sm.add_constant(pd.get_dummies(used[list(columns)], prefix_sep="", drop_first=True, dtype=float))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("each", [12, 90])
def test_a_large_factor_gives_the_dense_fit(family, each):
    frame = simulated(240, each, family)
    fit = gk.glm("y ~ x + g + h", frame, family)
    x = dummies(frame)
    peer = sm.GLM(frame.y, x, FAMILIES[family]).fit(tol=1e-10)
    assert_allclose(fit.params, peer.params, atol=1e-4)
    assert_allclose(fit.bse, peer.bse, rtol=1e-3)
    assert_allclose(fit.cov_params(), peer.cov_params(), rtol=1e-3, atol=1e-5)


def test_the_levels_covariance_is_not_formed_for_the_standard_errors():
    frame = simulated(3000, 8)
    tracemalloc.start()
    errors = gk.glm("y ~ x + g", frame, "binomial").bse
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert errors.notna().all()
    assert peak < 8 * 3000**2 / 1.5


@pytest.mark.parametrize(("levels", "each"), [(30, 20), (260, 10)])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_separated_levels_leave_the_fit_to_the_other_rows(levels, each, family):
    frame, high = simulated(levels, each, family), [5, 11] if family == "binomial" else []
    frame.loc[frame.g.isin([3, 17]), "y"], frame.loc[frame.g.isin(high), "y"] = 0, 1
    fit = gk.glm("y ~ x + g + h", frame, family)
    rest = frame[~frame.g.isin([3, 17, *high])]
    peer = sm.GLM(rest.y, dummies(rest), FAMILIES[family]).fit(tol=1e-10)
    expected = {"g3": -np.inf, "g17": -np.inf} | {f"g{level}": np.inf for level in high}
    assert fit.params[~np.isfinite(fit.params)].to_dict() == expected
    assert_allclose(fit.params[np.isfinite(fit.params)], peer.params, atol=1e-5)
    assert_allclose(fit.bse.dropna(), peer.bse, rtol=1e-3)
    assert_allclose([fit.deviance, fit.df_resid], [peer.deviance, len(frame) - levels - 4])
    assert (fit.fittedvalues[frame.g == 3] == 0).all()


def test_a_separated_reference_level_sends_every_level_away():
    frame = simulated(30, 20)
    frame.loc[frame.g.isin([0, 3]), "y"], frame.loc[frame.g == 5, "y"] = 0, 1
    params = gk.glm("y ~ x + g + h", frame, "binomial").params
    assert params["(Intercept)"] == -np.inf and np.isnan(params["g3"])
    assert (params.filter(like="g").drop("g3") == np.inf).all()
    rest = frame[~frame.g.isin([0, 3, 5])]
    assert_allclose(params["x"], sm.GLM(rest.y, dummies(rest), FAMILIES["binomial"]).fit().params["x"], 1e-6)


def test_a_row_between_opposite_infinities_has_no_prediction():
    frame = simulated(30, 20)
    frame = frame[~((frame.g == 3) & (frame.h == 2))].copy()
    frame.loc[frame.g == 3, "y"], frame.loc[frame.h == 2, "y"] = 0, 1
    frame.loc[(frame.h != 2) & (frame.g != 3) & (frame.index % 7 < 2), "y"] = 0
    new = pd.DataFrame({"x": 0.0, "g": [3, 3, 4], "h": [2, 1, 2]})
    assert_allclose(gk.glm("y ~ x + g + h", frame, "binomial").predict(new), [np.nan, 0, 1])


@pytest.mark.parametrize(
    ("levels", "gone", "name"), [(8, 3, "g3"), (30, 3, "g3"), (30, 0, "g7"), (30, 0, "const")]
)
def test_the_finite_bound_of_an_infinite_estimate_raises_the_deviance_by_the_cut_off(levels, gone, name):
    frame = simulated(levels, 20)
    frame.loc[frame.g == gone, "y"] = 0
    fit = gk.glm("y ~ x + g + h", frame, "binomial")
    bounds = fit.confint().loc[name.replace("const", "(Intercept)")]
    (bound,) = bounds[np.isfinite(bounds)]
    x = dummies(frame)
    held = sm.GLM(frame.y, x.drop(columns=name), FAMILIES["binomial"], offset=bound * x[name]).fit()
    assert_allclose(held.deviance - fit.deviance, 3.841459, rtol=1e-4)


def test_drop1_beside_a_large_factor():
    frame = simulated(240, 12)
    table = gk.glm("y ~ x + g + h", frame, "binomial").drop1().to_frame()
    for dropped in "xgh":
        x = dummies(frame, ["g", "h", "x"]).filter(regex=f"^(?!{dropped})")
        assert_allclose(table.Deviance[dropped], sm.GLM(frame.y, x, FAMILIES["binomial"]).fit().deviance)
