"""A Dask frame gives the in-memory fit, on threads and on a cluster of two processes."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from simulated import PAIRS, arguments, assert_same_fit, simulate

import glmkit as gk
from glmkit.fitting.dask import partitions

FORMULA = "y ~ x + z + g + h"


@pytest.fixture(autouse=True)
def one_thread():
    """Quick for small partitions. A test that wants the cluster asks for it."""
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def cut(data, *ends):
    """Partitions that end at these rows. A repeated end makes an empty one."""
    bounds = zip([0, *ends], [*ends, len(data)], strict=True)
    return dd.from_delayed([dask.delayed(data.iloc[a:b]) for a, b in bounds], meta=data.iloc[:0])


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_every_family_equals_the_fit_in_memory(family, link):
    data = simulate(family, link, 600).sort_values("g")
    options = arguments(family, link) | {"weights": "w", "tol": 1e-12}
    fit, reference = (gk.glm(FORMULA, d, **options) for d in (cut(data, 1, 250, 250), data))
    assert_same_fit(fit, reference)
    np.testing.assert_allclose(
        [fit.null_deviance, fit.aic], [reference.null_deviance, reference.aic], rtol=1e-8
    )


@pytest.mark.parametrize("family", ["binomial", "gamma", "negative_binomial"])
def test_many_sorted_rows_with_a_level_in_one_partition(family):
    data = simulate(family, "logit" if family == "binomial" else "log", 60_000, levels=12).sort_values("x")
    data.loc[data.index[31_000:31_040], "h"] = "rare"
    options = {"family": family, "link": None if family == "binomial" else "log"}
    assert_same_fit(
        gk.glm(FORMULA, cut(data, *range(5000, 60_000, 5000)), **options), gk.glm(FORMULA, data, **options)
    )


@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, 3) + scale(z) + minmax(w)",
        "ns(x, 4) + bs(z, df = 5)",
        "factor(w) * h + cut(x, 3)",
        "relevel(factor(w), '3') + interaction(g, h)",
        "I(scale(x - median(x))^2) + cut(z, quantile(z), include.lowest = TRUE)",
        "ifelse(x > 8, 'high', h) + as.integer(factor(w)) + factor(h, labels = c('A', 'B', 'C'))",
        "x + I(2 * x) + g:h",
    ],
)
def test_state_is_learnt_across_partitions(terms):
    data = simulate("poisson", "log", 500).sort_values(["w", "h"], ascending=False)
    data.loc[data.index[::17], "z"] = np.nan
    fit, reference = (gk.glm(f"y ~ {terms}", d, family="poisson") for d in (cut(data, 3, 3, 170, 400), data))
    assert_same_fit(fit, reference, 1e-6, 1e-6)
    np.testing.assert_allclose(fit.predict(data), reference.predict(data), rtol=1e-8)
    assert str(fit.summary()).splitlines()[-1] == str(reference.summary()).splitlines()[-1]


def test_imputation_class_weights_and_unknown_categories():
    data = simulate("binomial", "logit", 500).sort_values("g", ascending=False)
    data["y"] = np.where(data["y"] == 1, "yes", "no")
    data.loc[data.index[:30], ["x", "h"]] = None
    data.loc[data.index[400:420], "z"] = None
    options = {"impute": {"x": "mean", "z": "median", "h": "level"}, "class_weight": "balanced"}
    lazy = cut(data, 30, 200, 350).astype({"g": "category"})
    assert_same_fit(
        gk.glm(FORMULA, lazy, "binomial", **options), gk.glm(FORMULA, data, "binomial", **options), 1e-6
    )


def test_separation_and_ill_conditioning():
    data = simulate("poisson", "log", 25_000).assign(year=lambda d: 1990 + 2 * d["x"])
    data.loc[data["g"] == "g002", "y"] = 0
    fits = []
    for source in (cut(data, 9000, 20_000), data):
        with pytest.warns(gk.SeparationWarning, match="gg002"):
            fits.append(gk.glm("y ~ poly(year, 3, raw = TRUE) + g", source, family="poisson"))
    assert fits[0].params["gg002"] == -np.inf
    assert_same_fit(*fits)


def test_verbs_on_a_cluster(client, tmp_path):
    data = simulate("binomial", "logit", 30_000).assign(unit=lambda d: np.arange(len(d)) % 97, unread="text")
    dd.from_pandas(data, npartitions=3).to_parquet(tmp_path)
    reference = gk.glm(FORMULA, data, family="binomial")
    with dask.config.set(scheduler=client):
        lazy = dd.read_parquet(tmp_path)
        fit = gk.glm(FORMULA, lazy, family="binomial")
        assert_same_fit(fit, reference)
        for verb in (
            lambda f: f.summary().to_frame().iloc[:, :2],
            lambda f: f.anova().to_frame().iloc[:, :4],
            lambda f: f.drop1().to_frame().iloc[:, :4],
            lambda f: f.add1("~ . + w + g:h").to_frame().iloc[:, :4],
            lambda f: f.step().steps.to_frame()["AIC"],
            lambda f: gk.anova(f, f.update(". ~ . - x + poly(x, 2)")).to_frame(),
            lambda f: f.confint(),
            lambda f: f.wald_test("g").statistic,
            lambda f: f.update(cov_type="HC3").bse,
            lambda f: f.update(cluster="unit").bse,
        ):
            np.testing.assert_allclose(verb(fit), verb(reference), rtol=5e-4, atol=1e-4)
        predicted = fit.predict(lazy, se_fit=True)
        assert isinstance(predicted, dd.DataFrame)
        np.testing.assert_allclose(predicted.compute(), reference.predict(data, se_fit=True), rtol=5e-4)


def test_losing_a_worker_in_mid_fit(client, monkeypatch):
    data, passes = simulate("poisson", "log", 60_000), []

    def count_pass():
        passes.append(None)
        if len(passes) == 4:  # after the first pass of the iteration
            worker = next(iter(client.cluster.workers.values()))
            client.sync(worker.close)  # after kill it would restart, which hangs in distributed 2026.1

    monkeypatch.setattr(partitions, "count_pass", count_pass)
    with dask.config.set(scheduler=client):
        fit = gk.glm(FORMULA, dd.from_pandas(data, npartitions=6), family="poisson")
    assert len(passes) > 4
    assert_same_fit(fit, gk.glm(FORMULA, data, family="poisson"))


def test_candidates_share_their_passes_and_only_needed_columns_are_read(monkeypatch):
    data, read = simulate("binomial", "logit", 30_000), []
    fit = gk.glm("y ~ x + z + g + h + x:z + z:h", cut(data, 15_000), family="binomial")
    scan = partitions.Partitioned.scan
    monkeypatch.setattr(
        partitions.Partitioned,
        "scan",
        lambda self, names, *rest: read.append(names) or scan(self, names, *rest),
    )
    assert len(fit.anova().to_frame()) == 7
    assert len(read) <= 7
    assert all("w" not in names for names in read)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(x=d["x"][::-1].to_numpy() + 1),
        lambda d: d.assign(y=d["y"].to_numpy()[::-1]),
        lambda d: d.iloc[1:],
        None,
    ],
)
def test_files_that_change_are_an_error(tmp_path, change):
    data = simulate("poisson", "log")
    dd.from_pandas(data, npartitions=2).to_parquet(tmp_path)
    fit = gk.glm(FORMULA, dd.read_parquet(tmp_path), family="poisson")
    path = tmp_path / "part.1.parquet"
    pd.read_parquet(path).pipe(change).to_parquet(path) if change else path.unlink()
    with pytest.raises(gk.DataError, match="changed"):
        fit.drop1()


def test_a_saved_fit_predicts_as_it_did(tmp_path):
    data = simulate("poisson", "log")
    fit = gk.glm("y ~ ns(x, 3) + g", cut(data, 100), family="poisson")
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    assert str(loaded.summary()) == str(fit.summary())
    np.testing.assert_allclose(loaded.predict(cut(data, 7)).compute(), fit.fittedvalues.compute())


def test_nothing_collects_the_rows_unasked():
    data = simulate("poisson", "log").assign(z=lambda d: d["z"].mask(d["z"] > 0.9))
    lazy = cut(data, 100)
    fit = gk.glm(FORMULA, lazy, family="poisson")
    for call in (
        fit.residuals,
        fit.influence,
        fit.to_statsmodels,
        lambda: gk.cross_validate(fit),
        lambda: gk.multinomial("g ~ x", lazy),
        lambda: gk.model_matrix(FORMULA, lazy),
        lambda: fit.update(impute="regression"),
    ):
        with pytest.raises(gk.NotAvailableError, match="sample"):
            call()


def test_bad_input_is_named():
    data = simulate("poisson", "log")
    for formula, frame, words in [
        ("y ~ xx", data, "Did you mean 'x'"),
        ("y ~ x", data.assign(y=np.r_[data["y"][:-1], -1]), "-1 in row 399"),
        ("y ~ x", data.assign(x=np.nan), "x"),
        ("y ~ x", data.iloc[:0], "empty"),
    ]:
        with pytest.raises(gk.GlmkitError, match=words):
            gk.glm(formula, cut(frame, min(100, len(frame))), family="poisson")
