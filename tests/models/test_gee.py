"""GEE against plain matrix algebra, and its refusals. R's numbers are in tests/covariance."""

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose

import glmkit as gk


def panel(clusters, visits, seed=0):
    rng, size = np.random.default_rng(seed), clusters * visits
    noise = scipy.signal.lfilter([1], [1, -0.6], rng.normal(size=(clusters, visits))).ravel()
    data = pd.DataFrame({"id": np.arange(size) // visits, "visit": np.arange(size) % visits})
    data = data.assign(x=rng.normal(size=size), w=rng.uniform(1, 3, size))
    return data.assign(y=data.x + noise).sample(frac=0.85, random_state=seed)


DATA = panel(40, 4)


@pytest.mark.parametrize("correlation", ["exchangeable", "ar1", "unstructured"])
def test_few_clusters_get_cr2_on_the_whitened_rows(correlation):
    fit = gk.gee("y ~ x", DATA, cluster="id", time="visit", correlation=correlation, weights="w", tol=1e-14)
    matrix, parts = fit.working_correlation.to_numpy(), []
    for _, own in DATA.groupby("id"):
        root = scipy.linalg.sqrtm(matrix[np.ix_(own.visit, own.visit)])
        columns = own.assign(one=1.0)[["y", "one", "x"]].mul(own.w**0.5, axis=0)
        parts.append(pd.DataFrame(np.linalg.solve(root, columns), own.id, columns.columns))
    expected = gk.lm("y ~ 0 + one + x", pd.concat(parts).reset_index(), cluster="id")
    assert_allclose(
        [fit.params, fit.bse, fit.test_df], [expected.params, expected.bse, expected.test_df], 1e-6
    )


@pytest.mark.parametrize("visits", [4, 150])
def test_ar1_is_the_least_squares_fit_to_all_products(visits):
    data = panel(6, visits)
    fit = gk.gee("y ~ x", data, cluster="id", time="visit", correlation="ar1")
    data = data.assign(r=fit.residuals("pearson") / fit.dispersion**0.5, rank=data.visit.rank(method="dense"))
    pairs = data.merge(data, on="id").query("rank_x < rank_y")
    best = scipy.optimize.minimize_scalar(
        lambda alpha: ((pairs.r_x * pairs.r_y - alpha ** (pairs.rank_y - pairs.rank_x)) ** 2).sum(),
        bounds=(-1, 1),
    )
    assert_allclose(fit.working_correlation.iloc[0, 1], best.x, atol=1e-4)


def test_independence_is_the_clustered_glm_even_under_separation_and_aliasing():
    data = panel(60, 4).assign(b=lambda own: (own.y > 0) | (own.id < 3), early=lambda own: own.id < 3)
    formula = "b ~ x + I(2 * x) + early"
    with pytest.warns(gk.SeparationWarning):
        fits = [
            gk.gee(formula, data, "binomial", cluster="id", correlation=c)
            for c in ("independence", "exchangeable")
        ]
        plain = gk.glm(formula, data, "binomial", cluster="id")
    assert_allclose([fits[0].params, fits[0].bse], [plain.params, plain.bse], rtol=1e-5)
    assert fits[1].converged
    assert np.isfinite(fits[1].params).tolist() == [True, True, False, False]


def test_sampling_weights_of_whole_clusters_equal_repeating_them():
    data = DATA.assign(w=1 + DATA.id % 2)
    repeated = pd.concat([data, data[data.w == 2].assign(id=lambda own: own.id + 100)])
    fit = gk.gee("y ~ x", data, cluster="id", sampling_weights="w")
    assert_allclose(fit.params, gk.gee("y ~ x", repeated, cluster="id").params, rtol=1e-5)


def test_an_invalid_correlation_is_shrunk():
    data = pd.DataFrame({"id": [0, 0, 1, 1, 2, 3, 4, 5], "y": [9, 9.1, -9, -9.2, 0.1, 0, -0.1, 0.2]})
    with pytest.warns(gk.DataWarning, match="shrunk"):
        assert gk.gee("y ~ 1", data, cluster="id").working_correlation.iloc[0, 1] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlation": "ar1"}, "needs time="),
        ({"correlation": "exch"}, "exchangeable"),
        ({"time": "pmin(visit, 2)"}, r"pmin\(visit, 2\) is 2 twice where id is \d+, in rows"),
        ({"correlation": "ar1", "time": "week"}, "order of the visits"),
        ({"sampling_weights": "w"}, "vary within the cluster"),
        ({"cluster": "id + visit"}, "one way"),
        ({"cluster": None}, "one way"),
        ({"family": "negative_binomial"}, "cannot estimate theta"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.gee("y ~ x", DATA.assign(week="week " + DATA.visit.astype(str)), **{"cluster": "id", **options})


@pytest.mark.filterwarnings("ignore:The estimated exchangeable")
def test_equations_without_a_solution_do_not_run_away():
    """Among so many small trials, some have a correlation and a fit that drive each other off."""
    fixed = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        site = np.repeat(np.arange(6), rng.integers(5, 60, 6))
        data = pd.DataFrame(
            {"site": site, "t": site % 2, "x": rng.normal(size=len(site)) + rng.normal(size=6)[site]}
        )
        data["y"] = rng.poisson(np.exp(rng.normal(0.5, 0.8, 6))[site])
        fit = gk.gee("y ~ t + x", data, "poisson", cluster="site")
        fixed += "did not settle" in " ".join(repr(fit).split())
        mean, total = fit.fittedvalues, 0
        for _, own in data.groupby("site"):
            root, matrix = np.sqrt(mean[own.index]), fit.working_correlation.iloc[: len(own), : len(own)]
            total += (own.assign(one=1)[["one", "t", "x"]].T * root) @ np.linalg.solve(
                matrix, own.y / root - root
            )
        assert_allclose(total, 0, atol=1e-2)
        assert fit.params.abs().max() < 5
    assert fixed
