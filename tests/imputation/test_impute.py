"""What `impute` keeps, leaves out, survives and refuses."""

import datetime

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit import threads
from glmkit.report import progress


def table(size=120):
    rng = np.random.default_rng(1)
    z = rng.normal(size=size)
    columns = {"z": z, "x": z + rng.normal(size=size), "g": rng.choice(list("abc"), size)}
    return pd.DataFrame(columns).assign(
        x=lambda d: d.x.mask(d.index % 5 == 0), g=lambda d: d.g.mask(d.index % 7 == 0)
    )


def quick(data, m=2, **arguments):
    return gk.impute(data, m, **{"seed": 1, "iterations": 3} | arguments)


def test_types_levels_index_and_observed_values_are_kept():
    rng, size = np.random.default_rng(2), 80
    whole, labels = rng.integers(0, 30, size), rng.choice(list("abc"), size)
    columns = {
        "float32": whole.astype("float32"),
        "Int64": pd.array(whole + 2**40, "Int64"),
        "Float64": pd.array(whole / 3, "Float64"),
        "boolean": pd.array(whole > 9, "boolean"),
        "truths": pd.Series(whole > 12, dtype=object),
        "text": labels,
        "objects": pd.Series(labels, dtype=object),
        "category": pd.Categorical(labels, list("cxab")),
        "ordered": pd.Categorical(labels, list("bcxa"), ordered=True),
        "bands": pd.cut(whole, 3),
        " padded ": whole * 1.0,
        7: whole * 2.0,
        "date": pd.to_datetime(whole, unit="D", utc=True).tz_convert("Asia/Tokyo"),
        "day": [datetime.date(2020, 1, 1 + own) for own in whole],
        "duration": pd.to_timedelta(whole, unit="h"),
        "constant": np.ones(size),
    }
    data = pd.DataFrame(columns).mask(rng.random((size, len(columns))) < 0.15).set_axis(np.arange(size) // 2)
    before = data.copy()
    for frame in quick(data):
        assert not frame.isna().any(axis=None)
        pd.testing.assert_series_equal(frame.dtypes, data.dtypes)
        pd.testing.assert_frame_equal(frame.mask(data.isna().to_numpy()), data)
        assert all(frame[name].isin(data[name].dropna()).all() for name in data)
    pd.testing.assert_frame_equal(data, before)


def test_frames_are_independent_of_the_data_and_of_each_other():
    frames = quick(data := table())
    first, expected = frames[0], frames[0].copy()
    first.loc[:, ["z", "x"]] = data.loc[:, ["z", "x"]] = 0.0
    pd.testing.assert_frame_equal(frames[0], expected)
    assert not frames[1].equals(expected) and frames[1:][0].equals(frames[-1])
    with pytest.raises(IndexError, match="no frame 2"):
        frames[2]


def test_a_seed_gives_the_same_frames_on_any_number_of_threads():
    data = table(30_000)
    with threads.serial():
        alone = quick(data, 3, iterations=1)
    assert all(a.equals(b) for a, b in zip(alone, quick(data, 4, iterations=1), strict=False))
    assert not alone[0].equals(quick(data, 1, iterations=1, seed=2)[0])


def test_long_work_counts_its_steps(monkeypatch):
    seen = []
    monkeypatch.setattr(progress, "DELAY_SECONDS", -1)
    monkeypatch.setattr(progress, "_bar", lambda **options: seen.append(options))
    quick(table())
    assert seen[-1]["total"] == seen[-1]["initial"] == 2 * 3 * 2


def test_identifiers_and_free_text_are_left_out_and_named():
    titanic = gk.datasets.load("titanic")
    with pytest.warns(gk.DataWarning, match=r"Gaps stay in Cabin \(687\)"):
        frames = quick(titanic)
    assert "(an identifier): PassengerId" in repr(frames) and "free text): Name, Ticket" in repr(frames)
    assert frames[0].isna().sum().sum() == 687
    assert quick(titanic, columns=["Age", "Fare"])[0].Embarked.isna().sum() == 2


def test_without_gaps_every_frame_is_the_data():
    frames = quick(data := table().dropna())
    assert frames[1].equals(data) and "no gaps" in repr(frames)
    with pytest.raises(gk.NotAvailableError):
        frames.plot()


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("rows", [2, 3, 6, 12])
def test_more_predictors_than_observed_rows(rows, ordered):
    data = pd.DataFrame(np.random.default_rng(rows).normal(size=(20, 40))).add_prefix("v")
    data["g"] = pd.Categorical.from_codes(np.arange(20) % 3, list("abc"), ordered)
    data.loc[rows:, ["v0", "g"]] = np.nan
    frames = quick(data)
    assert not frames[0].isna().any(axis=None) and not frames[0].equals(frames[1])


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_units_do_not_matter(scale, shift):
    data = table()
    other = quick(data.assign(z=data.z * scale + shift, x=data.x * scale))[0]
    plain = quick(data)[0]
    assert other.g.equals(plain.g) and np.allclose(other.x / scale, plain.x)


def test_formulas_see_the_filled_values_and_the_callers_names():
    def bend(values):
        return values**2

    formulas = {"x": "x ~ g * ns(z, 2) + bend(z)", "g": "~ . - z + cut(x, 3)"}
    frames = gk.impute(table(), 2, formulas=formulas, iterations=2, seed=1)
    assert not frames[0].isna().any(axis=None) and "~ x + cut(x, 3)" in repr(frames)
    assert not quick(table(), formulas={"x": "~ 1", "g": "~ 1"})[0].isna().any(axis=None)
    with pytest.warns(gk.GlmkitWarning, match="z has no gaps"):
        quick(table(), formulas={"z": "~ x"})


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.nan, "no values at all"),
        (np.r_[1, np.inf, np.ones(118)], "w is inf in row 1"),
        ([f"{i},5" for i in range(120)], "decimal comma"),
        (["1", "2", "NA"] * 40, "looks like numbers"),
        (["yes", "Yes", "no"] * 40, r"letter case.*astype\('category'\)"),
        (["a b", "a  b", "no"] * 40, "their spaces"),
        (pd.Categorical([*range(55)] * 2 + [None] * 10), "55 levels, and the limit is 50"),
    ],
)
def test_doubtful_columns_are_refused(column, message):
    with pytest.raises(gk.GlmkitError, match=message):
        quick(table().assign(w=column))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"m": 0}, "at least 1"),
        ({"m": 10**9}, "limit is 1,000"),
        ({"iterations": 2.5}, "whole number"),
        ({"seed": -1}, "seed"),
        ({"columns": ["x", "zz"]}, "Did you mean 'z'"),
        ({"columns": ["x", "x"]}, "twice"),
        ({"formulas": "x ~ z"}, "must be a dict"),
        ({"formulas": {"xx": "~ z"}}, "no column"),
        ({"formulas": {"x": "~ nothing"}}, "no column"),
        ({"formulas": {"x": "z ~ g"}}, "has the response z"),
        ({"formulas": {"x": "~ z + I(x^2)"}}, "itself"),
        ({"formulas": {"x": "~ (1 | g)"}}, "only fixed terms"),
        ({"formulas": {"x": "~ z - 1"}}, "intercept"),
        ({"formulas": {"x": "~ is.na(g)"}}, "only filled values"),
        ({"formulas": {"x": "~ sqrt(z)"}}, "every row has a value"),
        ({"formulas": {"x": "~ g"}, "columns": ["x", "z"]}, "gaps are not imputed"),
        ({"formulas": {"g": "~ z"}, "columns": ["x", "z"]}, "left out"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(gk.GlmkitError, match=message):
        quick(table(), **arguments)


def test_too_many_predictors_are_refused():
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(5, 2100)))
    data.iloc[0, 0] = np.nan
    with pytest.raises(gk.LimitError, match="2,100 coefficients"):
        quick(data)


def test_the_plot_shows_each_chains_mean_and_keeps_text_as_text():
    plt.switch_backend("Agg")
    data = table().replace({"a": r"$\a$"}).rename(columns={"x": r"$\x$"})
    frames = quick(data)
    figure = frames.plot()
    figure.canvas.draw()
    last = frames[1].iloc[::5, 1]
    assert [ax.lines[1].get_ydata()[-1] for ax in figure.axes[:2]] == pytest.approx([last.mean(), last.std()])
    assert len(figure.axes) == 6 and len(frames.plot("g").axes) == 3
    with pytest.raises(gk.GlmkitError, match="not imputed"):
        frames.plot("z")
    plt.close("all")
