"""The draws have the distributions that the mathematics gives them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import glmkit as gk
from glmkit.imputation import matching


def test_donors_are_the_five_nearest_with_equal_chances():
    rng = np.random.default_rng(1)
    fitted = rng.normal(size=40)
    for wanted in (-9, -0.4, 0.3, 9):
        donors, counts = np.unique(matching.match(fitted, np.full(5000, wanted), rng), return_counts=True)
        assert set(donors) == set(np.abs(fitted - wanted).argsort()[:5])
        assert counts == pytest.approx(1000, rel=0.12)


def test_drawn_means_follow_the_posterior_of_least_squares():
    rng = np.random.default_rng(2)
    x, new, y = rng.normal(2, 1, (3, 30)), rng.normal(2, 1, (3, 2)), rng.normal(size=30)
    y -= y.mean()
    design, rows = np.c_[np.ones(30), x.T], np.c_[np.ones(2), new.T]
    beta, (squares,), *_ = np.linalg.lstsq(design, y)
    draws = np.array([matching.means(x, y, new, rng)[1] for _ in range(5000)])
    covariance = squares / (26 - 2) * rows @ np.linalg.inv(design.T @ design) @ rows.T  # t on 26 df
    assert matching.means(x, y, new, rng)[0] == pytest.approx(design @ beta)
    assert draws.mean(0) == pytest.approx(rows @ beta, abs=0.03)
    assert draws.var(0) == pytest.approx(covariance.diagonal(), rel=0.08)


@pytest.mark.parametrize("kind", [float, "boolean"])
def test_a_lone_column_varies_as_its_posterior_predictive_does(kind):
    """The mean of k new values given n has the variance s²(1/n + 1/k)."""
    values = pd.Series([0.0, 1.0] * 50 + [np.nan] * 200).astype(kind)
    means = [frame.v[100:].mean() for frame in gk.impute({"v": values}, 600, iterations=1, seed=1)]
    assert np.var(means) == pytest.approx(0.25 * (1 / 100 + 1 / 200), rel=0.2)


@pytest.mark.parametrize("ordered", [False, True])
def test_classes_are_drawn_with_their_true_chances(ordered):
    rng = np.random.default_rng(3)
    z = np.r_[rng.normal(size=8000), np.ones(4000)]
    if ordered:
        codes = np.digitize(z + rng.logistic(size=len(z)), [-1, 1.5])
        chances = np.diff(special.expit([-np.inf, -2, 0.5, np.inf]))
    else:
        codes = (np.outer(z, [0, 1, -1]) + rng.gumbel(size=(len(z), 3))).argmax(1)
        chances = special.softmax([0, 1, -1])
    codes[8000:] = -1
    data = {"z": z, "g": pd.Categorical.from_codes(codes, list("cab"), ordered)}
    drawn = pd.concat(frame.g[8000:] for frame in gk.impute(data, 5, iterations=1, seed=1))
    assert drawn.value_counts(normalize=True, sort=False).to_numpy() == pytest.approx(chances, abs=0.02)


@pytest.mark.parametrize(("cuts", "ordered"), [([0], False), ([-0.5, 0.5], False), ([-0.5, 0.5], True)])
def test_separated_classes_stay_on_their_sides(cuts, ordered):
    z = np.random.default_rng(4).normal(size=400)
    truth = pd.Series(pd.Categorical(np.digitize(z, cuts), ordered=ordered))
    data = {"z": z, "twin": 2 * z, "g": truth.mask(truth.index < 100)}
    assert (
        np.mean([frame.g[:100] == truth[:100] for frame in gk.impute(data, 10, iterations=2, seed=1)]) > 0.85
    )


@pytest.mark.parametrize("ordered", [False, True])
def test_a_rare_level_stays_rare(ordered):
    data = pd.DataFrame(np.random.default_rng(5).normal(size=(800, 15)))
    data["g"] = pd.Categorical(["a"] + ["b", "c"] * 200 + [None] * 399, ordered=ordered)
    share = np.mean([frame.g[401:] == "a" for frame in gk.impute(data, 40, iterations=1, seed=1)])
    assert 0.3 / 401 < share < 4 / 401


def test_matching_survives_collinear_columns_a_wild_value_and_a_level_seen_only_in_gaps():
    rng = np.random.default_rng(6)
    z, other = rng.normal(size=(2, 500))
    truth = z + 0.1 * rng.normal(size=500)
    data = pd.DataFrame({"z": np.r_[1e12, z[1:]], "other": other, "twin": -other, "new": np.arange(500) < 50})
    frame = gk.impute(data.assign(x=np.r_[[np.nan] * 100, truth[100:]]), 1, seed=1)[0]
    assert np.std(frame.x[1:100] - truth[1:100]) < 0.25


def test_a_formula_brings_in_a_curve():
    z = np.random.default_rng(7).uniform(-1, 1, 600)
    data = {"z": z, "x": np.r_[[np.nan] * 100, z[100:] ** 2]}
    frame = gk.impute(data, 1, formulas={"x": "~ poly(z, 2)"}, iterations=1, seed=1)[0]
    assert frame.x.to_numpy() == pytest.approx(z**2, abs=0.06)


def test_one_wild_value_does_not_hide_a_predictor_of_classes():
    z = np.r_[np.random.default_rng(8).normal(size=399), 1e12]
    truth = pd.Series(z > 0, dtype="boolean")
    frame = gk.impute({"z": z, "g": truth.mask(truth.index < 100)}, 1, seed=1)[0]
    assert (frame.g == truth)[:100].mean() > 0.85


def test_imputed_values_vary_as_those_of_mice_do():
    """From mice(MASS::Pima.tr2, m = 200, seed = 1)$imp$skin."""
    pima = gk.datasets.load("pima")
    values = np.array([frame.skin[pima.skin.isna()] for frame in gk.impute(pima, 200, iterations=5, seed=1)])
    assert values.mean() == pytest.approx(28.522, abs=0.3)
    assert values.mean(1).std() == pytest.approx(0.920, rel=0.2)
    assert values.var(0, ddof=1).mean() == pytest.approx(62.31, rel=0.1)


@pytest.mark.parametrize(
    "twin", ["units", "three units", "label", "total", "close", "few complete rows", "written"]
)
def test_columns_that_determine_each_other_are_drawn_together(twin):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 1000))
    x = 1.0 * (x > 0) if twin == "label" else x
    data = pd.DataFrame({"y": x + w + rng.normal(0, 0.4, 1000), "x": x, "w": w})
    twins = {"label": np.where(x, "yes", "no"), "total": x + w, "close": x + rng.normal(0, 0.1, 1000)}
    data["twin"] = twins.get(twin, 2.2 * x)
    if twin == "three units":
        data["third"] = (0.16 * x).round(3)
    if twin == "few complete rows":
        data["other"] = pd.Series(rng.normal(size=1000)).mask(data.index > 410)
    data.loc[:399, [name for name in ("x", "twin", "third") if name in data]] = np.nan
    data.loc[350:450, "w"] = np.nan
    formulas = dict.fromkeys(["x", "w", "twin"], "~ .") if twin == "written" else None
    fit = gk.pool([gk.lm("y ~ x + w", rows) for rows in gk.impute(data, 5, formulas=formulas, seed=1)])
    assert fit.params[["x", "w"]].tolist() == pytest.approx([1, 1], abs=0.07)
