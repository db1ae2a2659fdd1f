import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics as sk

from glmkit.errors import DataError, DataWarning
from glmkit.evaluation.confusion import ConfusionMatrix, confusion_matrix, count_tables, table_metrics

R = json.loads((Path(__file__).parents[1] / "reference/prediction.json").read_text())["confusion"]
ACTUAL, PREDICTED = [0, 0, 0, 1, 1, 1, 1], [0, 0, 1, 0, 1, 1, 1]
COUNTS = [[2, 1], [1, 3]]


def from_reference(case):
    counts = np.array(case["counts"])
    predicted, actual = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(counts))
    return confusion_matrix(
        *(pd.Categorical.from_codes(codes, case["levels"]) for codes in (actual, predicted))
    )


@pytest.mark.parametrize("case", R)
def test_printout_and_numbers_are_carets(case):
    matrix = from_reference(case)
    assert repr(matrix).split("\n") == case["text"]
    overall = "accuracy kappa accuracy_low accuracy_high no_information_rate accuracy_pvalue mcnemar_pvalue"
    expected = np.array(case["overall"], dtype=float)
    np.testing.assert_allclose(matrix.metrics[overall.split()], expected, rtol=1e-8, atol=1e-14)
    rates = "sensitivity specificity precision f1 prevalence detection_rate detection_prevalence"
    rates += " balanced_accuracy"
    found = (matrix.metrics if len(case["levels"]) == 2 else matrix.by_class)[rates.split()]
    np.testing.assert_allclose(found, np.array(case["by_class"], dtype=float)[..., [0, 1, 4, 6, 7, 8, 9, 10]])


KINDS = {
    "int": list,
    "float": lambda x: np.array(x, dtype="float32"),
    "bool": lambda x: np.array(x, dtype=bool),
    "nullable": lambda x: pd.Series(x, dtype="boolean"),
    "categorical": pd.Categorical,
    "text": lambda x: [f"{value}.0" for value in x],
    "column": lambda x: np.array(x)[:, None],
    "polars": pl.Series,
    "arrow": lambda x: pa.chunked_array([x]),
}


@pytest.mark.parametrize("first", KINDS)
def test_labels_match_across_types(first):
    for second in KINDS.values():
        matrix = confusion_matrix(KINDS[first](ACTUAL), second(PREDICTED), positive=0)
        assert matrix.counts.to_numpy().tolist() == COUNTS
        assert matrix.metrics["sensitivity"] == 2 / 3


def test_series_are_matched_by_index_and_missing_pairs_are_counted():
    actual, predicted = pd.Series([*ACTUAL, 1, None]), pd.Series([*PREDICTED, None, 0])
    for given in (predicted[::-1], predicted.dropna()):
        matrix = confusion_matrix(actual, given)
        assert matrix.counts.to_numpy().tolist() == COUNTS
        assert "2 observations deleted" in repr(matrix)
    with pytest.raises(DataError, match="matched by its index"):
        confusion_matrix(actual, predicted.set_axis(range(3, 12)))


def test_the_second_used_level_is_positive():
    actual = pd.Categorical(["z", "a", "z"], ["z", "unused", "a"])
    assert confusion_matrix(actual, ["a", "a", "z"]).positive == "a"
    assert confusion_matrix(["b", "b"], ["a", "b"]).positive == "b"


def test_one_class():
    assert confusion_matrix([0, 0], [1, 1]).counts.to_numpy().tolist() == [[0, 0], [2, 0]]
    assert confusion_matrix(["no"], ["no"]).metrics["sensitivity"] == 1
    metrics = confusion_matrix(["no"], ["no"], positive="yes").metrics
    assert metrics["specificity"] == 1
    assert np.isnan(metrics["sensitivity"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [0.2, 0.9]), "not classes"),
        (([0.2, 0.9], [0, 1]), "not classes"),
        ((np.arange(2000) % 2, np.linspace(0, 1, 2000)), "does not hold classes"),
        ((["no", "yes"], [0, 1]), "share no label"),
        ((["no", "yes"], ["no", "Yes"]), "letter case"),
        (([0, 1], [0, 1, 1]), "actual has 2 values"),
        (([0, 1], np.eye(2)), "single column"),
        (("y", "p"), "one value for each row"),
        (([], []), "No row"),
        ((["no", "yes"], ["no", "yes"], "Yes"), "Did you mean 'yes'"),
        (([1, 2, 3], [1, 2, 3], 1), "needs two classes"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(DataError, match=message):
        confusion_matrix(*arguments)


def test_a_label_that_only_predictions_hold_warns():
    with pytest.warns(DataWarning, match="predicted holds 0"):
        assert confusion_matrix([1, 2, 2], [0, 1, 1]).counts.index.tolist() == [0, 1, 2]


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_folds_agree_with_scikit_learn(classes):
    random = np.random.default_rng(classes)
    actual, folds, weights = (
        random.integers(classes, size=600),
        random.integers(5, size=600),
        random.random(600),
    )
    predicted = random.integers(min(classes, 3), size=600)
    metrics = table_metrics(count_tables(actual, predicted, classes, folds, weights))
    for fold in range(5):
        pair, weight = (actual[folds == fold], predicted[folds == fold]), weights[folds == fold]
        average = "binary" if classes == 2 else "macro"
        rates = sk.precision_recall_fscore_support(
            *pair, average=average, sample_weight=weight, zero_division=0
        )
        expected = [*rates[:3], sk.cohen_kappa_score(*pair, sample_weight=weight)]
        assert [metrics[name][fold] for name in ("precision", "sensitivity", "f1", "kappa")] == pytest.approx(
            expected
        )


def test_an_empty_fold_has_no_metrics():
    assert all(np.isnan(values).all() for values in table_metrics(np.zeros((3, 2, 2))).values())


def test_exports_keep_labels_as_text():
    matrix = ConfusionMatrix(np.eye(3) + 0.5, ["<b>", "a|b", "5%"])
    assert "&lt;b&gt;" in matrix._repr_html_()
    assert "<b>" not in matrix._repr_html_()
    assert r"a\|b" in matrix.to_markdown()
    assert r"Class: 5\%" in matrix.to_latex()
    assert matrix.to_frame().iloc[0, 0] == 1.5
