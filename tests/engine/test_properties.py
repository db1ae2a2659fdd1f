"""What must hold for every family and link, whatever the data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from simulated import PAIRS, arguments, assert_same_fit, simulate

import glmkit as gk
from glmkit.engine import problem
from glmkit.families.bridge import family_to_statsmodels
from glmkit.formula import design

FORMULA = "y ~ x + z + g + h"
every_pair = pytest.mark.parametrize(("family", "link"), PAIRS)


def fit(data, family, link, formula=FORMULA, **options):
    return gk.glm(formula, data, **arguments(family, link), tol=1e-13, **options)


@pytest.fixture
def by_the_small_route(monkeypatch):
    """R's iteration on a dense matrix, however many rows there are."""

    def run(*given, **options):
        with monkeypatch.context() as patch:
            patch.setattr(problem, "SMALL_ROWS", 10**9)
            patch.setattr(design, "_DENSE_WORK", 10**18)
            result = fit(*given, **options)
            result.bse  # noqa: B018
        return result

    return run


@every_pair
@pytest.mark.filterwarnings("ignore:.*does not respect the domain")
def test_the_fit_is_statsmodels(family, link):
    data = simulate(family, link)
    ours = fit(data, family, link, weights="w")
    model = sm.GLM(
        data["y"], gk.model_matrix(FORMULA, data), family_to_statsmodels(ours.family), var_weights=data["w"]
    )
    theirs = model.fit(ours.params * 0.99, tol=1e-13, scale=None if ours.family.fixed_dispersion else "X2")
    np.testing.assert_allclose((ours.params - theirs.params) / theirs.bse, 0, atol=1e-4)
    np.testing.assert_allclose(ours.bse, theirs.bse, rtol=1e-4)


@every_pair
def test_row_order_column_scale_and_contrasts_change_nothing(family, link):
    data = simulate(family, link, seed=1)
    reference = fit(data, family, link)
    assert_same_fit(fit(data.sample(frac=1, random_state=0), family, link), reference, 1e-5, 1e-6)
    for other in (
        fit(data.assign(x=data["x"] * 1e14, z=data["z"] * 1e-12), family, link),
        fit(data.assign(x=data["x"] + 1e7), family, link),
        fit(data, family, link, contrasts={"g": "helmert", "h": "poly"}),
    ):
        np.testing.assert_allclose(
            other.predict(se_fit=True), reference.predict(se_fit=True), rtol=1e-5, atol=1e-7
        )
        assert other.deviance == pytest.approx(reference.deviance, rel=1e-6)


@every_pair
def test_frequency_weights_are_repeated_rows(family, link):
    data = simulate(family, link, seed=2).assign(w=lambda d: d["w"] - 1)
    formula = "y ~ ns(x, 2) + scale(z) + g"
    counted = fit(data, family, link, formula, freq_weights="w")
    repeated = fit(data.loc[data.index.repeat(data["w"])], family, link, formula)
    assert_same_fit(counted, repeated, 1e-5, 1e-6)
    np.testing.assert_allclose(counted.glance(), repeated.glance(), rtol=1e-6)


@every_pair
def test_a_prediction_does_not_depend_on_the_other_rows(family, link):
    data = simulate(family, link, seed=3)
    model = fit(data, family, link, "y ~ poly(x, 2) + I(z - mean(z)) + g + factor(w)")
    singly = pd.concat([model.predict(data.iloc[[row]], se_fit=True) for row in range(4)])
    np.testing.assert_allclose(singly, model.predict(data, se_fit=True).head(4), rtol=1e-10)


@every_pair
def test_the_large_route_equals_the_small_on_sorted_rows_with_rare_levels(family, link, by_the_small_route):
    data = simulate(family, link, 40_000, seed=4, levels=9).sort_values(["g", "y"])
    rare = data.sample(60, random_state=1).index
    data.loc[rare, "h"] = np.resize(["rare", "rarer", "rare"], 60)
    options = {"weights": "w"} if len(link) % 2 else {}
    assert_same_fit(fit(data, family, link, **options), by_the_small_route(data, family, link, **options))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log"])
def test_the_large_route_on_rare_events_and_a_far_out_row(link, by_the_small_route):
    rng = np.random.default_rng(55)
    data = simulate("binomial", "logit", 80_000, seed=5)
    data["y"] = 1.0 * (rng.random(len(data)) < 0.0005 * np.exp(0.1 * data["x"]))
    data.loc[40_001, ["z", "y"]] = [300, 0]
    data = data.sort_values("y")
    assert_same_fit(fit(data, "binomial", link), by_the_small_route(data, "binomial", link))


@pytest.mark.parametrize(
    "terms",
    [
        "g * h + x",
        "g * x + h:poly(z, 2)",
        "0 + x:g + ordered(h) * factor(w)",
        "g + g:h + I(g > 'g020') + x:z:g",
    ],
)
def test_factors_kept_as_codes_equal_dense_columns(terms, by_the_small_route):
    data = simulate("poisson", "log", 21_000, seed=6, levels=30)
    for options in ({}, {"cov_type": "HC3"}, {"cluster": np.arange(len(data)) % 400}):
        coded, dense = (
            run(data, "poisson", "log", f"y ~ {terms}", **options) for run in (fit, by_the_small_route)
        )
        assert_same_fit(coded, dense)
    np.testing.assert_allclose(
        coded.predict(se_fit=True)[:50], dense.predict(data[:50], se_fit=True), rtol=3e-4
    )


@pytest.mark.parametrize("rows", [300, 30_000])
@pytest.mark.parametrize(
    ("family", "link"), [("gaussian", "identity"), ("poisson", "log"), ("binomial", "probit")]
)
def test_raw_powers_of_years_keep_their_digits(family, link, rows):
    data = simulate(family, link, rows, seed=7).assign(year=lambda d: np.round(1970 + 4 * d["x"]))
    raw, orthogonal = (
        fit(data, family, link, f"y ~ poly(year, 4, raw = {r}) + g") for r in ("TRUE", "FALSE")
    )
    for verb in (
        lambda f: f.tvalues.iloc[4:],
        lambda f: f.predict(data[:20], se_fit=True),
        lambda f: f.drop1().to_frame()["Deviance"],
        lambda f: f.confint().iloc[5:],
        lambda f: f.update(cov_type="HC3").tvalues.iloc[4:],
    ):
        np.testing.assert_allclose(verb(raw), verb(orthogonal), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("rows", [300, 30_000])
@pytest.mark.parametrize("factor", [1e-9, 1e12])
@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("gaussian", "identity"),
        ("gaussian", "log"),
        ("gamma", "inverse"),
        ("quasipoisson", "log"),
        ("inverse_gaussian", "log"),
    ],
)
def test_the_units_of_the_response_change_no_test(family, link, factor, rows):
    data = simulate(family, link, rows, seed=8)
    scaled = gk.glm(FORMULA, data.assign(y=data["y"] * factor), **arguments(family, link))
    np.testing.assert_allclose(scaled.tvalues[1:], fit(data, family, link).tvalues[1:], rtol=5e-4, atol=1e-3)


@pytest.mark.parametrize("rows", [200, 30_000])
def test_later_aliased_columns_are_dropped_and_their_rows_not_predicted(rows):
    data = simulate("poisson", "log", rows, seed=9).assign(both=lambda d: 3 * d["x"] - 0.1 * d["z"], none=0.0)
    data = data[(data["g"] != "g001") | (data["h"] != "v")]
    model = fit(data, "poisson", "log", "y ~ x + z + both + none + g * h")
    assert list(model.params.index[model.params.isna()]) == ["both", "none", "gg001:hv"]
    assert model.deviance == pytest.approx(
        fit(data, "poisson", "log", "y ~ x + z + interaction(g, h)").deviance
    )
    new = data.head(4).assign(
        both=lambda d: d["both"] + [0, 0.01, 0, 0], none=[0, 0, 1e-6, 0], g="g001", h=list("uuuv")
    )
    assert model.predict(new).isna().tolist() == [False, True, True, True]
    assert model.drop1(["x"]).to_frame().loc["x", "Df"] == 0


def test_more_columns_than_rows_saturate_the_model():
    rng = np.random.default_rng(10)
    data = pd.DataFrame(rng.normal(size=(12, 30))).add_prefix("x").assign(y=rng.normal(size=12))
    model = gk.glm("y ~ .", data)
    assert model.params.notna().tolist() == [True] * 12 + [False] * 19
    np.testing.assert_allclose(model.fittedvalues, data["y"], atol=1e-9)


@pytest.mark.parametrize("link", gk.families.LINKS.values(), ids=gk.families.LINKS)
def test_links_invert_and_differentiate(link):
    mu = np.array([0.01, 0.3, 0.5, 0.9])
    eta, step = link(mu), 1e-6 * np.maximum(np.abs(link(mu)), 0.01)
    np.testing.assert_allclose(link.inverse(eta), mu, rtol=1e-12)
    np.testing.assert_allclose(
        link.derivative(eta), (link.inverse(eta + step) - link.inverse(eta - step)) / (2 * step), rtol=1e-6
    )
    slope = link.derivative(eta)
    np.testing.assert_allclose(
        link.tails(eta), [np.log(mu), np.log1p(-mu), slope / mu, slope / (1 - mu)], rtol=1e-10
    )
    assert link.inverse(link(0.25)) == pytest.approx(0.25)


@pytest.mark.parametrize("spread", [1e-3, 1e-6, 1e-8])
def test_a_gamma_with_almost_no_spread_has_the_gaussian_likelihood(spread):
    data = {"y": 3 + spread * np.random.default_rng(11).normal(size=50)}
    assert gk.glm("y ~ 1", data, "gamma").llf == pytest.approx(gk.glm("y ~ 1", data).llf, abs=0.01)


def test_columns_of_one_array_are_read_in_place_with_the_same_result():
    data = simulate("binomial", "logit", 60_000)[["y", "x", "z"]]
    data = data.assign(**{f"v{k}": np.cos(k * data["x"]) for k in range(1, 19)})
    together, apart = (
        pd.DataFrame(dict(data.items())),
        pd.concat([data[[name]].copy() for name in data], axis=1),
    )
    for options in ({}, {"cov_type": "HC3"}):
        fits = [gk.glm("y ~ .", frame, "binomial", **options) for frame in (together, apart)]
        assert_same_fit(*fits, 1e-8, 1e-8)
    assert fits[0]._record.source.design._panel is not None
    np.testing.assert_allclose(fits[0].drop1().to_frame(), fits[1].drop1().to_frame(), rtol=1e-6, atol=1e-6)


def test_a_large_factor_is_eliminated_exactly():
    data = simulate("gaussian", "identity", 3000, levels=250)
    theirs = sm.OLS(data["y"], gk.model_matrix("y ~ x + g + h", data)).fit()
    ours = gk.glm("y ~ x + g + h", data)
    np.testing.assert_allclose([ours.params, ours.bse], [theirs.params, theirs.bse], rtol=1e-7, atol=1e-10)
