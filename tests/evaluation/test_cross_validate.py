"""Cross-validation, against fits made fold by fold and scored by scikit-learn."""

import sys
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import glmkit as gk
from glmkit.evaluation import folds as dealing
from glmkit.evaluation import heldout

matplotlib.use("Agg")
ROWS = 240
# scikit-learn 1.10 deprecates C, which earlier releases need for a fit without a penalty.
unpenalised_rival = pytest.mark.filterwarnings("ignore:.*'C' was deprecated")
FOLDS = np.arange(ROWS) % 4


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, ROWS))
    trials, share = rng.integers(1, 6, ROWS), 1 / (1 + np.exp(-x))
    successes = rng.binomial(trials, share)
    columns = {
        "x": x,
        "z": z,
        "g": rng.choice(list("abc"), ROWS),
        "gappy": np.where(rng.random(ROWS) < 0.2, np.nan, x + z),
        "n": trials,
        "y": rng.binomial(1, share),
        "s": successes,
        "f": trials - successes,
        "count": rng.poisson(trials * rng.gamma(2, 0.5, ROWS) * np.exp(0.4 * x)),
        "size": rng.gamma(4, np.exp(0.3 * x)),
        "grade": pd.cut(x + rng.logistic(size=ROWS), [-99, -1, 1, 99], labels=["low", "mid", "high"]),
    }
    return pd.DataFrame(columns, index=rng.permutation(ROWS) + 1000)


def logistic(formula, data, **arguments):
    return gk.glm(formula, data, "binomial", **arguments)


def numbers(result):
    return result.scores.drop(columns=["model", "repeat", "fold"])


BATCHED = [
    lambda d: logistic("y ~ x + g", d),
    lambda d: logistic("y ~ scale(x) * g + poly(z, 2)", d, link="probit"),
    lambda d: logistic("y ~ x + I(2 * x) + gappy", d, class_weight={1: 3}),
    lambda d: logistic("cbind(s, f) ~ x", d, impute="mean"),
    lambda d: logistic("y ~ x", d, freq_weights="n"),
    lambda d: gk.glm("count ~ x + offset(log(n))", d, "poisson"),
    lambda d: gk.glm("size ~ x + g", d, "gamma", link="log", weights="n"),
    lambda d: gk.lm("size ~ 1", d),
]
GENERAL = [
    lambda d: logistic("y ~ ns(x, 3) + gappy", d),
    lambda d: logistic("y ~ z + gappy", d, impute="regression"),
    lambda d: logistic("y ~ scale(x):g", d),
    lambda d: logistic("y ~ scale(x) - 1", d),
    lambda d: logistic("y ~ scale(x) + I(scale(x)^3)", d),
    lambda d: logistic("y ~ x", d, class_weight="balanced"),
    lambda d: logistic("y ~ x + g", d, method="firth"),
    lambda d: logistic("y ~ 1", d).step("~ x + z + g"),
    lambda d: gk.lm("size ~ 0", d),
    lambda d: gk.elastic_net("y ~ x + z", d, "binomial", folds="g"),
    lambda d: gk.elastic_net("count ~ x + z", d, "poisson", folds=3, seed=1),
    lambda d: gk.multinomial("grade ~ x + g", d),
    lambda d: gk.ordinal("grade ~ x", d, weights="n"),
]


@pytest.mark.parametrize("make", BATCHED + GENERAL)
def test_each_fold_repeats_the_recipe(data, make):
    fit = make(data)
    assert heldout.learns_only_coefficients(fit._record) == (make in BATCHED)
    by_hand = [make(data[k != FOLDS]).evaluate(data[k == FOLDS]).metrics for k in range(4)]
    np.testing.assert_allclose(numbers(gk.cross_validate(fit, folds=FOLDS)), by_hand, rtol=1e-4)


@pytest.mark.parametrize("make", BATCHED)
def test_the_batch_gives_the_scores_of_separate_fits(data, make, monkeypatch):
    fit = make(data)
    monkeypatch.setattr(heldout, "_BATCH_CELLS", 1)
    together = gk.cross_validate(fit, folds=5, repeats=4, seed=3)
    monkeypatch.setattr(heldout, "learns_only_coefficients", lambda record: False)
    monkeypatch.setattr(dealing, "_BATCH_ROWS", 1)
    apart = gk.cross_validate(fit, folds=5, repeats=4, seed=3)
    pd.testing.assert_frame_equal(together.scores, apart.scores, rtol=1e-4, atol=1e-5)


@unpenalised_rival
def test_scores_are_those_of_scikit_learn(data):
    expected = []
    for k in range(4):
        train, test = data[k != FOLDS], data[k == FOLDS]
        model = LogisticRegression(C=np.inf, tol=1e-10).fit(train[["x", "z"]], train.y)
        p = model.predict_proba(test[["x", "z"]])[:, 1]
        expected.append(
            [metrics.f1_score(test.y, p > 0.3), metrics.roc_auc_score(test.y, p), metrics.log_loss(test.y, p)]
        )
    rival = LogisticRegression(C=np.inf, tol=1e-10)
    result = gk.cross_validate(
        {"rival": rival, "own": logistic("y ~ x + z", data)}, folds=FOLDS, threshold=0.3
    )
    np.testing.assert_allclose(result.scores[["f1", "auc", "log_loss"]], expected * 2, rtol=1e-5)
    assert not hasattr(rival, "coef_")


def test_selection_on_noise_scores_an_auc_near_a_half():
    rng = np.random.default_rng(3)
    noise = pd.DataFrame(rng.normal(size=(200, 25))).add_prefix("x").assign(y=rng.integers(0, 2, 200))
    fit = logistic("y ~ .", noise).step()
    scores = gk.cross_validate(
        {"step": fit, "rival": LogisticRegression()}, folds=5, repeats=2, seed=1
    ).scores
    assert fit.evaluate().metrics["auc"] > 0.62
    np.testing.assert_allclose(scores.groupby("model")["auc"].mean(), 0.5, atol=0.08)


def test_folds_are_stratified_and_seeded(data):
    fit = logistic("y ~ x", data)
    first, again, other = (gk.cross_validate(fit, repeats=2, seed=seed).scores for seed in (1, 1, 2))
    assert np.ptp(first["prevalence"] * 24) <= 1 + 1e-9
    assert first.equals(again)
    assert not first.equals(other)
    assert first[["repeat", "fold"]].to_numpy().tolist() == [[r, k] for r in (1, 2) for k in range(1, 11)]


def test_groups_stay_together(data):
    fit = gk.lm("size ~ x", data)
    grouped, given = gk.cross_validate(fit, folds=3, groups="g", seed=1), gk.cross_validate(fit, folds="g")
    np.testing.assert_allclose(np.sort(grouped.scores["rmse"]), np.sort(given.scores["rmse"]))
    assert given.scores["fold"].tolist() == ["a", "b", "c"]


def test_labels_may_cover_all_rows_or_those_used(data):
    fit, labels = logistic("y ~ gappy", data), pd.Series(FOLDS, data.index)
    used = labels[data.gappy.notna()]
    expected = gk.cross_validate(fit, folds=FOLDS).scores
    for given in (labels.sort_index(), used.sort_index(), used.to_numpy(), used.tolist()):
        pd.testing.assert_frame_equal(gk.cross_validate(fit, folds=given).scores, expected)


def test_frequency_weights_equal_repeated_rows(data):
    repeated = data.loc[data.index.repeat(data.n)]
    for make in (
        lambda d, **k: logistic("y ~ ns(x, 2)", d, **k),
        lambda d, **k: gk.ordinal("grade ~ x", d, **k),
    ):
        short, long = (
            gk.cross_validate(f, folds=3, seed=1) for f in (make(data, freq_weights="n"), make(repeated))
        )
        pd.testing.assert_frame_equal(short.scores, long.scores, rtol=1e-5)


def test_models_share_their_rows(data):
    with pytest.warns(gk.DataWarning, match="small loses"):
        both = gk.cross_validate(
            {"small": logistic("y ~ x", data), "large": logistic("y ~ gappy", data)}, folds=FOLDS
        )
    known = data.gappy.notna()
    alone = gk.cross_validate(logistic("y ~ x", data[known]), folds=FOLDS[known])
    np.testing.assert_allclose(numbers(both)[:4], numbers(alone), rtol=1e-5)


def test_a_learnt_response_is_the_same_in_every_fold(data):
    learnt = logistic("I(size > median(size)) ~ x", data)
    plain = logistic("large ~ x", data.assign(large=data["size"] > data["size"].median()))
    np.testing.assert_allclose(
        *(numbers(gk.cross_validate(f, folds=FOLDS)) for f in (learnt, plain)), rtol=1e-4
    )


def test_class_order_does_not_matter(data):
    other = data.assign(grade=data.grade.astype(str))
    fits = {"a": gk.multinomial("grade ~ x", data), "b": gk.multinomial("grade ~ x", other)}
    scores = numbers(gk.cross_validate(fits, folds=FOLDS))
    np.testing.assert_allclose(scores[:4], scores[4:], rtol=1e-5)


def test_an_unseen_level_counts_as_the_commonest(data):
    rare = data.assign(g=["rare", *data.g[1:]])
    with pytest.warns(gk.DataWarning, match="1 of 4 folds the training rows lacked a level of g") as caught:
        result = gk.cross_validate(gk.lm("size ~ x + g", rare), folds=FOLDS)
    train, test = rare[FOLDS != 0], rare[FOLDS == 0]
    predicted = gk.lm("size ~ x + g", train).predict(test.replace({"g": {"rare": train.g.mode()[0]}}))
    assert len(caught) == 1
    assert result.scores["mae"][0] == pytest.approx(metrics.mean_absolute_error(test["size"], predicted))


@pytest.mark.parametrize(("flag", "said"), [("flag", "counted as 0"), ("factor(flag)", "did not vary")])
def test_a_predictor_that_is_constant_in_a_fold_is_left_out(data, flag, said):
    with pytest.warns(gk.DataWarning, match=said):
        result = gk.cross_validate(
            gk.lm(f"size ~ x + {flag}", data.assign(flag=np.eye(ROWS)[0])), folds=FOLDS
        )
    without = gk.cross_validate(gk.lm("size ~ x", data), folds=FOLDS)
    assert result.scores["rmse"][0] == pytest.approx(without.scores["rmse"][0])


def test_separation_in_a_fold_is_reported_once():
    rows = pd.DataFrame({"x": np.arange(20.0), "y": [1] + [0] * 9 + [1] * 10})
    with pytest.warns(gk.SeparationWarning, match="1 of 4 folds") as caught:
        result = gk.cross_validate(logistic("y ~ x", rows), folds=np.arange(20) % 4)
    assert len(caught) == 1
    assert result.scores["log_loss"][0] == pytest.approx(-np.log(1e-15) / 5)
    assert "ruled out" in repr(result)


def test_a_failing_fold_predicts_the_baseline(data):
    rows = data.assign(y=np.where(np.arange(ROWS) % 40 == 0, "yes", "no"))
    with pytest.warns(gk.ConvergenceWarning, match="baseline predicted"):
        result = gk.cross_validate(logistic("y ~ x", rows), folds=FOLDS)
    assert result.scores["brier"][0] == pytest.approx(6 / 60)
    assert result.scores["f1"][0] == 0
    assert result.to_frame().loc[("auc", "model"), "NA's"] == 3
    assert "undefined" in repr(result)


def test_a_class_that_training_lacks_gets_no_probability(data):
    rows = data.assign(grade=["odd", *data.grade[1:]])
    with pytest.warns(gk.GlmkitWarning, match="lacked a class"):
        result = gk.cross_validate(gk.multinomial("grade ~ 1", rows), folds=FOLDS)
    assert result.scores["log_loss"][0] > -np.log(1e-15) / 60


def test_rivals_without_probabilities_get_an_auc(data):
    for fit in (logistic("y ~ scale(gappy)", data, impute="median"), gk.multinomial("grade ~ x", data)):
        scores = gk.cross_validate({"own": fit, "svc": SVC(kernel="linear")}, folds=FOLDS).scores
        assert scores["log_loss"].isna().tolist() == [False] * 4 + [True] * 4
        np.testing.assert_allclose(scores["auc"][4:].mean(), scores["auc"][:4].mean(), atol=0.06)


@unpenalised_rival
def test_rivals_get_weights_and_a_seed(data):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=np.inf, tol=1e-10))
    for fit, rival in (
        (logistic("cbind(s, f) ~ x + g", data), pipeline),
        (gk.lm("size ~ x", data, weights="n"), LinearRegression()),
    ):
        scores = numbers(gk.cross_validate({"own": fit, "rival": rival}, folds=FOLDS))
        np.testing.assert_allclose(scores[:4], scores[4:], rtol=1e-4)
    models = {"own": logistic("y ~ x + z", data), "forest": RandomForestClassifier(3)}
    pd.testing.assert_frame_equal(*(gk.cross_validate(models, folds=2, seed=1).scores for _ in range(2)))


def test_a_rival_names_the_install_command(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(gk.NotAvailableError, match=r'pip install ".\[sklearn\]"'):
        gk.cross_validate({"own": logistic("y ~ x", data), "svc": SVC()})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 241}, "240 rows"),
        ({"groups": "g"}, "3 groups"),
        ({"folds": FOLDS[1:]}, "239 values"),
        ({"folds": FOLDS, "repeats": 2}, "repeats=2"),
        ({"folds": "gappy"}, "missing in row"),
        ({"folds": "nope"}, "no column"),
        ({"folds": 0 * FOLDS}, "at least 2 folds"),
        ({"repeats": 0}, "repeats"),
        ({"threshold": 2}, "threshold"),
    ],
)
def test_bad_arguments_are_named(data, arguments, said):
    with pytest.raises(gk.GlmkitError, match=said):
        gk.cross_validate(logistic("y ~ x", data), **arguments)


def test_models_that_cannot_be_compared_are_refused(data):
    fit = logistic("y ~ x", data, weights="n")
    for other, said in [
        (logistic("y ~ x", data[1:]), "different data"),
        (logistic("I(1 - y) ~ x", data), "different things"),
        (LinearRegression(), "not a classifier"),
        (KNeighborsClassifier(), "sample_weight"),
        (SVC, "instance"),
        (SVC(C=-1), "every fold"),
        ("y ~ x", "is a str"),
    ]:
        with pytest.raises(gk.GlmkitError, match=said):
            gk.cross_validate({"fit": fit, "other": other})


def test_printout_and_plot(data):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = gk.cross_validate({"<a>": logistic("y ~ x", data), "$b$": logistic("y ~ z", data)}, seed=1)
        figure = result.plot()
        figure.canvas.draw()
    assert "Number of resamples: 10" in repr(result)
    assert "<a>" not in result.to_html()
    assert result.to_frame().loc[("auc", "<a>"), "Mean"] == pytest.approx(result.scores["auc"][:10].mean())
    assert all(ax.get_xlabel() for ax in figure.axes)
    assert result.plot("auc").get_xlabel() == "AUC"
    matplotlib.pyplot.close("all")
