import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from glmkit import datasets
from glmkit.errors import GlmkitError
from glmkit.evaluation.predictors import plot_predictors
from glmkit.evaluation.screen import screen
from glmkit.plots.exploration import smooth_trend

R = json.loads((Path(__file__).parents[1] / "reference/prediction.json").read_text())["variance"]
TITANIC = datasets.load("titanic")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_near_zero_variance_is_carets():
    columns = screen(R["data"]).columns
    assert columns["near_zero_variance"].tolist() == R["metrics"]["nzv"]
    assert columns["frequency_ratio"].tolist() == pytest.approx(R["metrics"]["freqRatio"])
    assert columns["percent_unique"].tolist() == pytest.approx(R["metrics"]["percentUnique"])


def test_counts_agree_with_pandas():
    result = screen(TITANIC)
    assert result.to_frame()["missing"].tolist() == TITANIC.isna().sum().tolist()
    assert result.columns["distinct"].tolist() == TITANIC.nunique().tolist()
    assert result.complete_rows == len(TITANIC.dropna())


def test_correlations_use_the_rows_that_each_pair_has():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(500, 6)) @ random.normal(size=(6, 6))).add_prefix("x")
    data.iloc[:, :3] = data.iloc[:, :3].mask(random.random((500, 3)) < 0.3)
    expected = data.corr()
    pairs = screen((data + 1e7).assign(constant=1, label="a"), correlation=0).correlated
    assert len(pairs) == 15
    assert pairs["correlation"].abs().is_monotonic_decreasing
    for first, second, correlation, rows in pairs.itertuples(index=False):
        assert correlation == pytest.approx(expected.loc[first, second], abs=1e-8)
        assert rows == len(data[[first, second]].dropna())


def test_what_a_model_would_refuse():
    data = {
        "price": ["1,5", "2,5", "3,0"],
        "sex": ["Male", "male", "Female"],
        "ratio": [1, np.inf, 2],
        "<b>": [[1], [2], [3]],
        "same": ["a"] * 3,
        "declared": pd.Categorical(["Male", "male", "Female"]),
        "day": pd.date_range("2020", periods=3),
    }
    result = screen(data)
    causes = ["decimal comma", "letter case", "infinite", "containers", "one level"]
    assert all(cause in problem for cause, problem in zip(causes, result.columns["problem"], strict=False))
    assert result.columns[["type", "problem"]].tail(2).to_numpy().tolist() == [["factor", ""], ["date", ""]]
    assert "letter case" in repr(result)
    assert "<b>" not in result._repr_html_()


def test_one_gap_among_many_rows_and_columns_shows():
    data = pd.DataFrame(np.ones((5000, 60)))
    data.iloc[2500, 57] = np.nan
    ax = screen(data).plot()
    assert [text.get_text() for text in ax.get_yticklabels()] == ["57 (<0.1%)"]
    assert np.flatnonzero(ax.images[0].get_array().filled(0)).tolist() == [500]


def test_bars_show_each_groups_share_of_the_event():
    bars, violins = plot_predictors("Survived ~ Embarked + ns(Age, 3)", TITANIC).axes
    expected = TITANIC.groupby("Embarked", dropna=False)["Survived"].mean()
    assert [bar.get_height() for bar in bars.containers[0]] == pytest.approx(expected.tolist())
    assert violins.get_ylabel() == "Age\n(177 missing)"
    assert violins.lines[0].get_ydata().tolist() == TITANIC.groupby("Survived")["Age"].median().tolist()


def test_many_levels_are_pooled_and_odd_columns_are_drawn():
    data = TITANIC.assign(empty=np.nan, **{"$^^$": 1})
    figure = plot_predictors("Age ~ Ticket + empty + `$^^$` + log(Fare)", data)
    figure.canvas.draw()
    assert len(figure.axes[0].get_xticklabels()) == 10
    assert "177" in figure.get_supxlabel()


def test_a_grouped_response_is_drawn_as_a_share():
    ax = plot_predictors("cbind(s, f) ~ x", {"s": range(8), "f": range(8, 0, -1), "x": range(8)}).axes[0]
    assert ax.lines[0].get_ydata().tolist() == [successes / 8 for successes in range(8)]


def test_the_trend_reproduces_a_line():
    x = np.random.default_rng(1).exponential(size=5000)
    across, up = smooth_trend(x, 2 - 3 * x)
    np.testing.assert_allclose(up, 2 - 3 * across, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: screen(TITANIC.head(0)), "nothing to screen"),
        (lambda: screen(TITANIC, correlation=90), "correlation=90"),
        (lambda: screen(TITANIC).plot(ax="left"), "one matplotlib Axes"),
        (lambda: plot_predictors("~ Age", TITANIC), "needs a response"),
        (lambda: plot_predictors("Survived ~ age", TITANIC), "Did you mean 'Age'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(GlmkitError, match=message):
        call()
