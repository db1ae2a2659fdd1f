import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.metrics import precision_recall_curve, roc_auc_score
from statsmodels.stats.proportion import proportion_confint

import glmkit as gk
from glmkit.errors import DataError, DataWarning, GlmkitError
from glmkit.evaluation.roc import Roc, fold_auc, roc
from glmkit.plots import style

R = json.loads((Path(__file__).parents[1] / "reference/prediction.json").read_text())["roc"]
Y, A, B = (pd.Series(R[1][name]) for name in "yab")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("case", R)
def test_agrees_with_proc(case):
    first, second = roc(case["y"], case["a"]), roc(case["y"], case["b"])
    assert [first.auc, second.auc] == pytest.approx(case["auc"])
    assert first.auc_interval(0.9) == pytest.approx(case["interval"])
    assert first.curve["threshold"].tolist() == pytest.approx([-np.inf, *case["threshold"], np.inf])
    for name in ("sensitivity", "specificity"):
        assert first.curve[name].tolist() == pytest.approx(case[name])
    test = first.test(second)
    assert [test.statistic, test.pvalue] == pytest.approx(case["test"])
    expected = [line.rstrip() for line in case["test_text"] if line and not line.startswith("data:")]
    assert [line for line in repr(test).split("\n") if line] == expected
    for cost, best in zip((0.5, 1, 3), case["best"], strict=True):
        found = first.best_threshold(cost)
        assert any(np.isinf(found) if value is None else found == pytest.approx(value) for value in best)


def test_never_flips():
    assert roc(Y, -A).auc == pytest.approx(1 - R[1]["auc"][0])
    assert roc(Y.map({0: "no", 1: "yes"}), A, positive="no").auc == pytest.approx(1 - R[1]["auc"][0])


def test_thresholds_make_the_calls_that_the_curve_reports():
    score = np.array([0.1, np.nextafter(0.1, 1), np.nextafter(np.nextafter(0.1, 1), 1), 0.7, np.inf])
    actual = np.array([0, 1, 0, 1, 1])
    curve = roc(actual, score).curve
    assert curve["sensitivity"].tolist() == [(score[actual == 1] > cut).mean() for cut in curve["threshold"]]
    assert curve["specificity"].tolist() == [(score[actual == 0] <= cut).mean() for cut in curve["threshold"]]
    poor = roc([1, 0, 1, 0], [0.2, 0.4, 0.6, 0.8])
    assert (poor.best_threshold(100), poor.best_threshold(0.01)) == (0, 1)


def test_counts_equal_repeated_rows():
    random = np.random.default_rng(1)
    cases, controls = random.integers(0, 4, size=(2, 40)) + np.array([[0], [1]])
    scores = random.normal(size=(2, 40)).round(1)
    grouped = [Roc(cases / (cases + controls), score, cases + controls) for score in scores]
    outcome = np.repeat([1, 0], [cases.sum(), controls.sum()])
    long = [roc(outcome, np.r_[score.repeat(cases), score.repeat(controls)]) for score in scores]
    assert grouped[0].auc_interval() == pytest.approx(long[0].auc_interval())
    assert grouped[0].test(grouped[1]).statistic == pytest.approx(long[0].test(long[1]).statistic)
    pd.testing.assert_frame_equal(grouped[0].curve, long[0].curve)


@pytest.mark.parametrize("weighted", [False, True])
def test_fold_auc_agrees_with_scikit_learn(weighted):
    random = np.random.default_rng(2)
    folds, outcome, score = (random.integers(top, size=900) for top in (8, 2, 4))
    counts = random.random(900) if weighted else np.ones(900)
    outcome[folds == 3] = 1
    expected = [
        np.nan if fold == 3 else roc_auc_score(outcome[rows], score[rows], sample_weight=counts[rows])
        for fold, rows in enumerate(folds == np.arange(8)[:, None])
    ]
    np.testing.assert_allclose(fold_auc(score, outcome, folds, counts if weighted else None), expected)


def test_the_test_pairs_rows_by_index():
    assert roc(Y, A).test(roc(Y[::-1], B)).statistic == pytest.approx(R[1]["test"][0])
    assert roc(Y, A).test(roc(Y, 2 * A)).pvalue == 1
    with pytest.raises(DataError, match="different rows"):
        roc(np.array(Y), np.array(A)).test(roc(np.array(Y)[1:], np.array(B)[1:]))
    with pytest.raises(DataError, match="different rows"):
        roc(Y[::2], A[::2]).test(roc(Y[1::2], B[1::2]))
    with pytest.raises(DataError, match="different outcomes"):
        roc(Y, A).test(roc(Y, B, positive=0))


def test_degenerate_curves():
    with pytest.warns(DataWarning, match="no width"):
        assert roc([0, 0, 1, 1], [1, 2, 3, 4]).auc_interval() == (1, 1)
    assert np.isnan(roc([0, 0, 1], [1, 3, 2]).auc_interval()).all()
    assert "Area under the curve: NA" in repr(Roc(np.ones(3), np.arange(3.0)))


def test_ordered_scores_and_one_class_against_the_rest():
    score = pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True)
    assert roc(["a", "b", "c"], score, positive="b").auc == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: roc([1, 1], [0.1, 0.2]), "only the class 1"),
        (lambda: roc(A, Y), "classes first"),
        (lambda: roc([0, 1], ["no", "yes"]), "not numbers"),
        (lambda: roc(Y, A).auc_interval(95), "level=95"),
        (lambda: roc(Y, A).best_threshold(0), "cost_ratio=0"),
        (lambda: roc(Y, A).test(B), "takes curves"),
        (lambda: roc(Y, A).plot(labels=["a", "b"]), "2 names for 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(GlmkitError, match=message):
        call()


def test_several_curves_keep_their_labels_as_text():
    ax = roc(Y, A).plot(roc(Y, B), labels=["_first", r"$\bad$"])
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 2
    assert roc(Y, A).plot(ax=ax) is ax
    assert len({line.get_color() for line in ax.get_legend_handles_labels()[0]}) == 3


def test_evaluation_figure():
    probability, outcome = np.array(1 / (1 + np.exp(-A))), np.array(Y)
    evaluation = gk.glm("y ~ a", {"y": outcome, "a": np.array(A)}, "binomial").evaluate()
    figure = evaluation.plot()
    assert [bool(ax.get_xlabel() and ax.get_ylabel()) for ax in figure.axes] == [True] * 4
    precision, recall, _ = precision_recall_curve(outcome, probability)
    np.testing.assert_allclose(figure.axes[1].lines[0].get_xydata()[:-1], np.c_[recall, precision][:-1])
    totals = evaluation.calibration().to_frame()
    wilson = proportion_confint(totals["observed"], totals["size"], method="wilson")
    bars = np.array(figure.axes[2].collections[0].get_segments())
    np.testing.assert_allclose(bars[:, :, 1].T, wilson, atol=1e-12)


def test_thinning_keeps_extremes_and_outliers():
    x, y = np.random.default_rng(3).normal(size=(2, 100_000))
    x[[7, 8]], y[[7, 8, 9]] = (9, 8), (9, 8, np.nan)
    kept = style.thin_scatter(x, y)
    assert len(kept) < 6000
    assert {7, 8, x.argmin()} <= set(kept)
    assert 9 not in kept
    step = np.arange(100_000.0)
    assert {0, 4999, 5000, 99_999} <= set(style.thin_curve(step, 1.0 * (step >= 5000)))
