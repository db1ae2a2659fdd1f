"""`evaluate` and `importance`, against scikit-learn, statsmodels and mathematics."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import metrics

import glmkit as gk

matplotlib.use("Agg")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    x, z = rng.normal(size=(2, 300))
    n = rng.integers(1, 5, 300)
    columns = {
        "x": x,
        "z": z,
        "n": n,
        "g": rng.choice(list("abc"), 300),
        "y": rng.binomial(1, 1 / (1 + np.exp(1 - 1.5 * x))),
        "count": rng.poisson(n * np.exp(0.5 * x)),
        "grade": pd.cut(2 * x + rng.logistic(size=300), [-99, -1, 1, 99], labels=["a", "b", "c"]),
    }
    return pd.DataFrame(columns)


def test_two_classes_ignore_class_weights(data):
    train, test = data[:200], data[200:]
    fit = gk.glm("y ~ x", train, "binomial", class_weight="balanced", freq_weights="n")
    result, p, counts = fit.evaluate(test, 0.4), fit.predict(test), {"sample_weight": test.n}
    expected = [
        f(test.y, p, **counts) for f in (metrics.roc_auc_score, metrics.log_loss, metrics.brier_score_loss)
    ]
    np.testing.assert_allclose(result.metrics[["auc", "log_loss", "brier"]], expected)
    np.testing.assert_array_equal(
        result.confusion.counts.T, metrics.confusion_matrix(test.y, p > 0.4, **counts)
    )
    naive = np.full(100, np.average(train.y, weights=train.n))
    assert result.baseline["log_loss"] == pytest.approx(metrics.log_loss(test.y, naive, **counts))
    assert result.roc.auc == pytest.approx(expected[0])
    pd.testing.assert_series_equal(fit.evaluate().metrics, fit.evaluate(train).metrics)


def test_grouped_rows_score_as_their_trials(data):
    grouped = data.groupby("g").y.agg(s="sum", n="size").reset_index()
    expected = gk.glm("y ~ g", data, "binomial").evaluate(threshold=0.33).to_frame()
    for fit in (
        gk.glm("cbind(s, n - s) ~ g", grouped, "binomial"),
        gk.glm("I(s / n) ~ g", grouped, "binomial", weights=grouped.n.to_numpy()),
    ):
        pd.testing.assert_frame_equal(fit.evaluate(grouped, 0.33).to_frame(), expected, rtol=1e-6)


def test_counts_have_a_baseline_that_follows_the_exposure(data):
    fit = gk.glm("count ~ x", data, "poisson", offset="log(n)")
    result, y, mu = fit.evaluate(), data["count"], fit.fittedvalues
    scorers = (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.mean_poisson_deviance)
    np.testing.assert_allclose(result.metrics[:3], [f(y, mu) for f in scorers])
    np.testing.assert_allclose(result.baseline[:3], [f(y, data.n * y.sum() / data.n.sum()) for f in scorers])
    with pytest.raises(gk.NotAvailableError, match="needs classes"):
        result.confusion  # noqa: B018
    with pytest.raises(gk.GlmkitError, match="two classes"):
        fit.evaluate(threshold=0.3)


@pytest.mark.parametrize("model", [gk.multinomial, gk.ordinal])
def test_several_classes(data, model):
    fit = model("grade ~ x", data)
    result, p, y = fit.evaluate(), fit.predict().to_numpy(), data.grade.cat.codes
    expected = [
        metrics.f1_score(y, p.argmax(1), average="macro"),
        metrics.roc_auc_score(y, p, multi_class="ovr"),
        metrics.log_loss(y, p),
        ((p - np.eye(3)[y]) ** 2).sum(1).mean(),
    ]
    np.testing.assert_allclose(result.metrics[["f1", "auc", "log_loss", "brier"]], expected)
    assert result.roc["c"].auc == pytest.approx(metrics.roc_auc_score(y == 2, p[:, 2]))
    assert result.baseline["accuracy"] == pytest.approx(y.value_counts(normalize=True).max())


def test_training_rows_are_recognised(data):
    train = data[:200]
    fit = gk.glm("y ~ x + g", train, "binomial")
    shuffled, fresh = train[::-1].reset_index(drop=True), data[200:].reset_index(drop=True)
    found = [fit.evaluate(rows).training_rows for rows in (None, train, shuffled, data, data[200:], fresh)]
    assert found == [200, 200, 200, 200, 0, 0]
    assert "optimistic" in repr(fit.evaluate(train))
    assert "optimistic" not in repr(fit.evaluate(fresh))


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ x", "binomial"), ("count ~ x + offset(log(n))", "poisson")]
)
def test_a_loaded_fit_keeps_its_baseline(data, tmp_path, formula, family):
    fit = gk.glm(formula, data[:200], family)
    fit.save(tmp_path / "fit.json")
    loaded = gk.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.evaluate(data[200:]).to_frame(), fit.evaluate(data[200:]).to_frame())
    assert loaded.evaluate(data[:200]).training_rows == 200
    with pytest.raises(gk.NotAvailableError, match="loaded"):
        loaded.evaluate()


def test_rows_that_cannot_be_scored_are_counted(data):
    fit, test = gk.glm("y ~ x + g", data[:200], "binomial"), data[200:].copy()
    test.loc[[200, 201], "x"] = np.nan
    assert "2 rows could not be scored" in repr(fit.evaluate(test))
    test.loc[202, "g"] = "new"
    with pytest.warns(gk.DataWarning, match="'new' in row 202"):
        result = fit.evaluate(test)
    assert (result.rows, result.skipped) == (97, 3)
    with pytest.raises(gk.DataError, match="None of the 2 rows"):
        fit.evaluate(test[:2])


def test_log_loss_has_a_floor():
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "binomial")
    result = fit.evaluate({"x": [0, 9], "y": [1, 1]})
    assert result.metrics["log_loss"] == pytest.approx(-np.log(1e-15) / 2)
    assert "1e-15" in repr(result)
    assert "Separation" in repr(fit.importance())


def test_importance_by_statistic_and_deviance(data):
    def peer(terms):
        return smf.glm(f"y ~ {terms}", data, family=sm.families.Binomial()).fit()

    fit, full = gk.glm("y ~ x * z + g", data, "binomial"), peer("x * z + g")
    expected = full.tvalues.drop("Intercept").abs().sort_values(ascending=False)
    np.testing.assert_allclose(fit.importance().to_frame()["importance"], expected, rtol=1e-3)
    found = fit.importance("deviance").to_frame()["importance"]
    assert found.is_monotonic_decreasing
    assert found["g"] == pytest.approx(peer("x * z").deviance - full.deviance)
    assert found["x"] == pytest.approx(peer("z + g").deviance - peer("x + z + g").deviance)


def test_shuffling_a_linear_term_costs_twice_its_variance(data):
    fit = gk.lm("count ~ x + z", data)
    found = fit.importance("permutation", repeats=200, seed=1).to_frame()
    assert found["importance"]["x"] == pytest.approx(2 * fit.params["x"] ** 2 * data.x.var(ddof=0), rel=0.03)
    assert found.equals(fit.importance("permutation", repeats=200, seed=1).to_frame())
    with pytest.raises(gk.GlmkitError, match="permutation"):
        fit.importance(seed=1)


def test_an_elastic_net_is_ranked_by_standardised_coefficients(data):
    fit = gk.elastic_net("count ~ I(100 * x) + z", data, "gaussian", penalty=0.3)
    found = fit.importance().to_frame()["importance"]
    np.testing.assert_allclose(found, fit.params[1:].abs() * [100 * data.x.std(ddof=0), data.z.std(ddof=0)])
    assert fit.importance("permutation", seed=1).to_frame().index[0] == "I(100 * x)"
    with pytest.raises(gk.NotAvailableError, match="permutation"):
        fit.importance("deviance")


MODELS = [
    lambda d: gk.glm("y ~ x + g", d, "binomial", method="firth"),
    lambda d: gk.glm("count ~ x + g", d, "negative_binomial"),
    lambda d: gk.multinomial("grade ~ x + g", d, weights="n"),
    lambda d: gk.ordinal("grade ~ x + g", d),
]


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("method", ["statistic", "deviance", "permutation"])
def test_every_model_finds_the_real_predictor(data, make, method):
    assert make(data).importance(method).to_frame().index[0].endswith("x")


@pytest.mark.parametrize("method", ["statistic", "deviance", "permutation"])
def test_a_model_without_terms_has_nothing_to_rank(data, method):
    assert gk.lm("count ~ 1", data).importance(method).to_frame().empty


@pytest.mark.parametrize("make", MODELS[:3])
def test_plots_have_labels(data, make):
    fit = make(data)
    figure = fit.evaluate().plot()
    assert all(ax.get_ylabel() for ax in figure.axes)
    assert fit.importance("deviance").plot().get_yticklabels()[0].get_text() == "x"
    assert "baseline" in fit.evaluate().to_html()
    matplotlib.pyplot.close("all")


def test_risks_beyond_one_are_scored_as_certainties():
    train = pd.DataFrame({"x": np.repeat([0, 1], 10), "y": [1] * 2 + [0] * 8 + [1] * 4 + [0] * 6})
    fit = gk.glm("y ~ x", train, "binomial", link="log")  # the risk is 0.2 * 2**x
    metrics = fit.evaluate(pd.DataFrame({"x": [0, 5], "y": [0, 1]})).metrics
    np.testing.assert_allclose(metrics[["log_loss", "brier"]], [-np.log(0.8) / 2, 0.04 / 2], rtol=1e-6)
