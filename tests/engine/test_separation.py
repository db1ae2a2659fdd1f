"""Separation, boundaries and convergence, checked by linear programming and by mathematics."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from simulated import assert_same_fit, draw, simulate

import glmkit as gk


def limits_by_programming(x, sides):
    """For each coefficient, the signs that it takes over the directions in which no row gets worse."""
    x = x / np.abs(x).max(0)
    free, tied, found = (x * sides[:, None])[sides != 0], x[sides == 0], []
    for unit in np.eye(x.shape[1]):
        up, down = (
            optimize.linprog(-sign * unit, -free, 0 * free[:, 0], tied, 0 * tied[:, 0], bounds=(-1, 1)).fun
            < -1e-7
            for sign in (1, -1)
        )
        found.append(np.nan if up and down else np.inf if up else -np.inf if down else 0)
    return np.array(found)


@pytest.mark.parametrize(
    ("family", "link"),
    [*(("binomial", link) for link in ("logit", "probit", "cloglog", "cauchit", "log")), ("poisson", "log")],
)
def test_diverging_coefficients_are_those_of_the_full_programme(family, link):
    separated = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(
            {"x": rng.standard_t(3, 16) * 10.0 ** rng.integers(-3, 4), "g": np.resize(list("aabbcd"), 16)}
        )
        data["y"] = draw(family, 1 / (1 + np.exp(-data["x"].to_numpy() / data["x"].std())), rng)
        sides = np.where(data["y"] == 0, -1, int(family == "binomial" and link != "log"))
        expected = limits_by_programming(gk.model_matrix("y ~ x + g", data).to_numpy(), sides)
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = gk.glm("y ~ x + g", data, family, link=link)
        np.testing.assert_array_equal(np.where(np.isfinite(fit.params), 0, fit.params), expected)
        assert fit.converged
        assert sum(w.category is gk.SeparationWarning for w in caught) == (expected != 0).any()
        separated += (expected != 0).any()
    assert 0 < separated < 12


@pytest.mark.parametrize("rows", [300, 40_000])
@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "quasipoisson"])
def test_the_other_coefficients_are_those_without_the_separated_rows(family, rows):
    data = simulate(family, "logit" if family == "binomial" else "log", rows)
    data.loc[data.index[5:12], ["h", "y"]] = ["zero", 0]
    with pytest.warns(gk.SeparationWarning, match=r"hzero \(-Inf\)"):
        fit = gk.glm("y ~ x + g + h", data, family)
    rest = gk.glm("y ~ x + g + h", data[data["h"] != "zero"], family, tol=1e-13)
    np.testing.assert_allclose((fit.params[:-1] - rest.params) / rest.bse, 0, atol=1e-3)
    np.testing.assert_allclose(fit.bse[:-1] / fit.dispersion**0.5, rest.bse / rest.dispersion**0.5, rtol=2e-4)
    assert (fit.predict(data)[5:12] == 0).all()
    assert "separation" in repr(fit)
    if family == "poisson":
        bounds = fit.confint()
        np.testing.assert_allclose(bounds[:-1], rest.confint(), rtol=1e-3, atol=1e-5)
        assert bounds.loc["hzero", "2.5 %"] == -np.inf
        # The deviance of 7 zeros is twice their total mean, and the rest of the fit barely moves.
        total = rest.predict(data[5:12].assign(h="u")).sum()
        assert bounds.loc["hzero", "97.5 %"] == pytest.approx(np.log(3.841459 / 2 / total), abs=0.02)


@pytest.mark.parametrize("rows", [50, 30_000])
def test_complete_separation_predicts_each_side(rows):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc")).assign(
        y=lambda d: d["a"] - d["b"] > 1
    )
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ a + b + c", data, "binomial")
    np.testing.assert_array_equal(fit.params, [-np.inf, np.inf, -np.inf, np.nan])
    assert (fit.predict(data, type="class") == data["y"]).all()
    assert fit.deviance == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("distance", [1e3, 1e8, 1e14])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_far_out_row_is_no_separation_and_no_false_peak(link, distance):
    data = simulate("binomial", link, 200)
    far = pd.concat([data, data.head(1).assign(x=distance, y=1)])
    fit, reference = (gk.glm("y ~ x + z", d, "binomial", link=link, tol=1e-13) for d in (far, data))
    np.testing.assert_allclose((fit.params - reference.params) / reference.bse, 0, atol=1e-3)


@pytest.mark.parametrize("model", [gk.multinomial, gk.ordinal])
def test_class_models_report_separation(model):
    data = simulate("poisson", "log", 300).assign(y=lambda d: d["y"].clip(2, 4))
    data.loc[data["h"] == "w", "y"] = 4
    with pytest.warns(gk.SeparationWarning, match="hw"):
        fit = model("y ~ x + h", data)
    rest = model("y ~ x + h", data[data["h"] != "w"])
    np.testing.assert_allclose(fit.params[rest.params.index], rest.params, atol=1e-5)
    assert fit.params["4:hw" if model is gk.multinomial else "hw"] == np.inf
    np.testing.assert_allclose(fit.predict(data[data["h"] == "w"])[4], 1)


@pytest.mark.parametrize("repeats", [1, 3000])
def test_a_boundary_maximum_is_the_constrained_one(repeats):
    data = pd.DataFrame({"x": np.arange(8), "y": [0, 0, 0, 1, 1, 4, 6, 9]})
    with pytest.warns(gk.ConvergenceWarning, match="boundary"):
        fit = gk.glm("y ~ x", data.loc[data.index.repeat(repeats)], "poisson", link="identity")
    # With the mean held at 0 where x is 0, the slope is Σy / Σx.
    np.testing.assert_allclose(fit.params, [0, 21 / 28], atol=1e-6)
    assert fit.converged


@pytest.mark.parametrize("rows", [300, 30_000])
def test_a_fit_that_ran_out_of_steps_says_so_wherever_it_is_printed(rows):
    data = simulate("binomial", "cloglog", rows)
    with pytest.warns(gk.ConvergenceWarning, match="did not converge"):
        fit = gk.glm("y ~ x + g", data, "binomial", link="cloglog", max_iter=1, start=[-3, 0, 0, 0, 0])
    assert not fit.converged
    assert all("not converge" in str(printed) for printed in (fit, fit.summary(), fit.drop1()))


@pytest.mark.parametrize("start", [[50, 50], [-700, 0], [1e6, -1e6]])
@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "logit"), ("poisson", "log"), ("gamma", "inverse")]
)
def test_wild_starts_and_loose_tolerances_still_reach_the_maximum(family, link, start):
    data = simulate(family, link)
    reference = gk.glm("y ~ x", data, family, tol=1e-13)
    assert_same_fit(gk.glm("y ~ x", data, family, start=start), reference, errors=1e-3)
    assert_same_fit(gk.glm("y ~ x", data, family, tol=0.5), reference, errors=1e-3)


@pytest.mark.parametrize("rows", [5000, 60_000])
@pytest.mark.parametrize(
    "model", [gk.multinomial, gk.ordinal, lambda *given: gk.glm(*given, "negative_binomial")]
)
def test_a_rare_level_far_from_the_mean_does_not_upset_the_iteration(model, rows):
    """Newton's first step overshoots for the level by hundreds. Its own share of events is the answer."""
    y = np.r_[np.ones(5), np.zeros(rows - 15), np.ones(7), np.zeros(3)]
    data = pd.DataFrame({"y": y, "g": ["common"] * (rows - 10) + ["rare"] * 10})
    with warnings.catch_warnings(action="ignore"):  # theta is infinite
        fit = model("y ~ g", data)
    assert fit.converged
    assert np.ravel(fit.predict(data.tail(1)))[-1] == pytest.approx(0.7, abs=1e-4)


@pytest.mark.parametrize("rows", [40, 24_000])
def test_a_group_with_a_negative_mean_diverges_on_the_log_link(rows):
    data = pd.DataFrame({"g": np.resize(list("aabb"), rows), "y": np.resize([2.0, 4.0, 0.5, -1.5], rows)})
    with pytest.warns(gk.SeparationWarning, match="gb"):
        fit = gk.glm("y ~ g", data, link="log")
    np.testing.assert_allclose(fit.params, [np.log(3), -np.inf], atol=1e-5)


def test_profile_bounds_at_a_boundary_keep_to_valid_means():
    data = {"y": [0, 0, 0, 1, 2, 3], "g": list("aaabbb")}
    with pytest.warns(gk.ConvergenceWarning, match="boundary"):
        fit = gk.glm("y ~ 0 + g", data, "poisson", link="identity")
    # Three zeros with mean m have a deviance of 6m.
    np.testing.assert_allclose(fit.confint().loc["ga"], [0, 3.841459 / 6], atol=1e-5)
    with pytest.warns(gk.ConvergenceWarning, match="boundary"):
        bounds = gk.glm("y ~ x + g", data | {"x": [-1, 0, 2, 1, 0, 3]}, "poisson", link="identity").confint()
    assert (bounds["2.5 %"] < bounds["97.5 %"]).all()


def test_complete_separation_on_the_log_link_ends_on_the_boundary():
    data = {
        "x": [0.1, 0.9, -0.7, 0.5, 1.2, 0.3],
        "z": [1.1, 0.2, 0.5, -0.7, 0.1, 0.4],
        "y": [0, 0, 1, 1, 0, 0],
    }
    with warnings.catch_warnings(action="ignore"):
        fit = gk.glm("y ~ x + z", data, "binomial", link="log")
    assert fit.converged
    np.testing.assert_allclose(fit.fittedvalues, data["y"], atol=1e-6)


@pytest.mark.filterwarnings("ignore::glmkit.errors.SeparationWarning")
def test_a_diverging_threshold_has_its_finite_bound():
    fit = gk.ordinal("y ~ x", {"x": np.arange(1.0, 10), "y": np.repeat([0, 1, 2], 3)})
    # Found by Nelder and Mead's method on the likelihood written out.
    np.testing.assert_allclose(fit.confint().loc["0|1"], [5.279218, np.inf], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("link", ["logit", "log"])
@pytest.mark.parametrize("origin", [0, 2000, 1e5])
@pytest.mark.parametrize("seed", range(3))
def test_a_slopes_bounds_ignore_a_separated_reference_level(link, origin, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.random(30), "g": list("abc") * 10})
    frame["y"] = (rng.logistic(size=30) < 2 * frame.x - 1) * (frame.g != "a") * 1
    bounds = gk.glm("y ~ g + x", frame.assign(x=frame.x + origin), "binomial", link=link).confint().loc["x"]
    # The level's rows add nothing to the likelihood, so the profile is that of the other rows.
    rest = gk.glm("y ~ g + x", frame[frame.g != "a"], "binomial", link=link).confint().loc["x"]
    np.testing.assert_allclose(bounds, rest, atol=1e-3)
