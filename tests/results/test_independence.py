"""Editing the data or a result changes nothing else, whether or not pandas copies on write."""

import pandas as pd
import pytest

import glmkit as gk


def overwrite(table):
    """Write into the memory of a frame or a Series, as assigning whole columns would not."""
    if table.ndim == 1:
        table.iloc[0] = table.iloc[-1]
        return
    for place in range(table.shape[1]):
        table.iloc[0, place] = table.iloc[-1, place]


def test_editing_the_data_leaves_a_refit_alone():
    data = gk.datasets.load("pima")
    expected, fit = gk.lm("glu ~ age + bmi", data).params, gk.lm("glu ~ age", data)
    overwrite(data)
    pd.testing.assert_series_equal(fit.update(". ~ . + bmi").params, expected)


def test_imputed_frames_stand_alone():
    data = gk.datasets.load("pima")
    frames = gk.impute(data, m=2, seed=1)
    expected = frames[1].copy()
    overwrite(data)
    overwrite(frames[0])
    pd.testing.assert_frame_equal(frames[1], expected)


@pytest.mark.parametrize(
    "result",
    [
        "fit.params",
        "fit.bse",
        "fit.confint()",
        "fit.tidy()",
        "fit.predict()",
        "fit.predict(type='link')",
        "fit.predict(se_fit=True)",
        "fit.residuals()",
        "fit.influence()",
        "fit.augment()",
        "fit.augment(data)",
        "gk.model_matrix('~ 0 + ped', data)",
        "gk.split(data, 0.5, seed=1)[0]",
        "folds.scores",
        "folds.predictions",
    ],
)
def test_editing_a_result_changes_nothing_else(result):
    data = gk.datasets.load("pima")
    original, fit = data.copy(), gk.glm("glu ~ ped", data)
    names = {"gk": gk, "data": data, "fit": fit, "folds": gk.cross_validate(fit, folds=3, seed=1)}
    expected = eval(result, names).copy()
    overwrite(eval(result, names))
    assert eval(result, names).equals(expected)
    assert data.equals(original)
