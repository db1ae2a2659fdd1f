"""Polars and Arrow data, and dates with a time zone."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.formula import arrow
from glmkit.formula.snapshot import Snapshot

IDS = [None, *(2**60 + i % 4 for i in range(12))]
Y = [0.0, *(i % 4 + i // 4 - 1.0 for i in range(12))]


@pytest.mark.parametrize(
    "data",
    [
        pl.DataFrame({"id": IDS, "y": Y}),
        pl.DataFrame({"id": pl.Series(IDS, dtype=pl.UInt64), "y": Y}),
        pl.DataFrame({"id": pl.Series(IDS, dtype=pl.Int128), "y": Y}),
        pl.DataFrame({"id": pl.Series(IDS).cast(pl.Decimal(38, 0)), "y": Y}),
        pa.table({"id": IDS, "y": Y}),
        {"id": pl.Series(IDS), "y": Y},
        {"id": pa.array(IDS), "y": Y},
        {"id": IDS, "y": Y},
    ],
)
def test_large_identifiers_stay_apart(data):
    assert_allclose(gk.lm("y ~ 0 + factor(id)", data).params, [0, 1, 2, 3], atol=1e-12)


def test_polars_series_beside_the_data():
    data, weights = {"y": Y}, [1, None, *range(1, 12)]
    fit = gk.lm("y ~ 1", data, cluster=pl.Series(IDS), weights=pl.Series(weights))
    expected = gk.lm("y ~ 1", data, cluster=[i and str(i) for i in IDS], weights=np.array(weights, float))
    assert_allclose(fit.bse, expected.bse)


@pytest.mark.parametrize("kind", [lambda frame: frame, pl.DataFrame.to_arrow])
def test_unused_containers_do_not_matter(kind):
    columns = {
        "x": [1, 2, 3, 4],
        "y": [1.0, 3, 2, 6],
        "z": [0, 1, 0, 1],
        "tags": [["a"], ["b", "c"], [], None],
    }
    data = kind(pl.DataFrame(columns | {"pair": [{"a": "b"}] * 4}))
    fit = gk.lm("y ~ x", data)
    assert_allclose(fit.params, [-0.5, 1.4])
    assert_allclose(fit.update(". ~ z").params, [1.5, 3])
    assert list(fit.augment()["tags"][1]) == ["b", "c"]
    assert gk.split(data, 0.5, seed=1)[0].shape == (2, 5)
    assert gk.screen(data).columns.loc["tags", "type"] == "other"
    for name in ("tags", "pair"):
        with pytest.raises(gk.DataError, match=f"{name} holds lists"):
            gk.lm(f"y ~ {name}", data)


def test_a_snapshot_converts_only_what_is_read(monkeypatch):
    data = pl.DataFrame({"x": [1.0, 2], "g": ["a", "b"]})
    snapshot = Snapshot.of(data).with_columns({"w": np.ones(2)})
    data[0, "x"] = 9.0
    data.drop_in_place("g")
    seen, original = [], arrow._from_polars
    monkeypatch.setattr(arrow, "_from_polars", lambda column: seen.append(column.name) or original(column))
    assert (snapshot["x"].tolist(), len(snapshot), seen) == ([1, 2], 2, ["x"])
    assert pickle.loads(pickle.dumps(snapshot)).frame.to_dict("list") == {"x": [1, 2], "g": ["a", "b"]}


@pytest.mark.parametrize("index", [pd.Index(["u", "v", "w"], name="row"), pd.RangeIndex(2, 8, 2)])
def test_an_arrow_table_keeps_the_index_from_pandas(index):
    frame = pd.DataFrame({"x": [1.0, 2, 4], "g": pd.Categorical(list("aba"), list("ba"))}, index)
    pd.testing.assert_frame_equal(gk.model_matrix("~ .", pa.table(frame)), gk.model_matrix("~ .", frame))


@pytest.mark.parametrize("kind", [dict, pl.DataFrame])
def test_an_enum_keeps_its_order(kind):
    labels = ["low", "high", None, "mid"]
    data = {"e": pl.Series(labels, dtype=pl.Enum(["low", "mid", "high"]))}
    data["c"] = pl.Series(labels, dtype=pl.Categorical)
    assert list(gk.model_matrix("~ e + c", kind(data))) == ["(Intercept)", "emid", "ehigh", "clow", "cmid"]


# The clocks go forward on 29 March and back on 25 October.
CLOCK = ["2020-03-28 23:30", "2020-03-29 00:00", "2020-03-29 23:30", "2020-03-30 00:00", "2020-10-26 00:00"]
BERLIN = pd.Series(pd.to_datetime(CLOCK)).dt.tz_localize("Europe/Berlin")


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("t >= '2020-03-29'", [0, 1, 1, 1, 1]),
        ("'2020-03-30' == t", [0, 0, 0, 1, 0]),
        ("t > '2020-03-29 02:30'", [0, 0, 1, 1, 1]),
        ("t == '2020-03-28T23:00Z'", [0, 1, 0, 0, 0]),
        ("t %in% c('2020-03-29', '2020-10-26')", [0, 1, 0, 0, 1]),
        ("as.Date(t) == '2020-03-29'", [0, 1, 1, 0, 0]),
        ("as.Date(t) %in% c('2020-03-29')", [0, 1, 1, 0, 0]),
        ("t >= as.Date('2020-03-30')", [0, 0, 0, 1, 1]),
        ("t == as.Date(t)", [0, 1, 0, 1, 1]),
        ("factor(t) == '2020-03-29 23:30:00'", [0, 0, 1, 0, 0]),
        ("as.character(t) == '2020-03-30'", [0, 0, 0, 1, 0]),
        ("factor(as.Date(t)) == '2020-03-29'", [0, 1, 1, 0, 0]),
    ],
)
def test_dates_meet_the_calendar_in_their_own_zone(term, expected, tmp_path):
    data = pd.DataFrame({"t": BERLIN, "y": expected})
    arrow_backed, objects = data.convert_dtypes(dtype_backend="pyarrow"), data.astype({"t": object})
    naive = data.assign(t=BERLIN.dt.tz_localize(None))
    for same in (data, pl.from_pandas(data), arrow_backed, objects, *[naive] * ("Z" not in term)):
        assert gk.model_matrix(f"~ I({term})", same).iloc[:, 1].tolist() == expected
    fit = gk.lm(f"y ~ I({term})", data)
    fit.save(tmp_path / "model.json")
    for model in (fit, gk.load(tmp_path / "model.json")):
        assert_allclose(model.predict({"t": BERLIN.dt.tz_convert("Asia/Tokyo")}), expected, atol=1e-12)


@pytest.mark.parametrize("zone", ["dateutil/Asia/Tokyo", datetime.timezone(datetime.timedelta(hours=-3.5))])
@pytest.mark.parametrize("kind", [pd.Series, pd.Categorical])
def test_levels_are_named_in_the_zone_of_the_fit(zone, kind):
    days = pd.date_range("2020-01-01", periods=2, tz=zone).repeat(2)
    fit = gk.lm("y ~ factor(t)", {"t": kind(days), "y": [0, 2, 4, 6]})
    assert fit.params.index[1] == "factor(t)2020-01-02"
    assert_allclose(fit.predict({"t": kind(days.tz_convert("UTC"))}), [1, 1, 5, 5])


def test_the_repeated_hour_is_two_levels():
    hours = pd.date_range("2020-10-25 01:00", periods=3, freq="h", tz="Europe/Berlin")
    names = list(gk.model_matrix("~ factor(t)", {"t": hours}))[1:]
    assert names == ["factor(t)2020-10-25 02:00:00", "factor(t)2020-10-25 02:00:00+01:00"]


def test_folds_and_partitions_know_the_zone():
    data = pd.DataFrame({"t": pd.concat([BERLIN] * 6, ignore_index=True), "y": np.sin(np.arange(30))})
    data["late"] = np.tile([0, 0, 0, 1, 1], 6) == 1
    data["x"] = np.cos(np.arange(30) ** 2)
    fits = [gk.glm(f"y ~ {term} + ns(x, 2)", data) for term in ("I(t >= '2020-03-30')", "late")]
    assert_allclose(*(gk.cross_validate(fit, folds=3, seed=1).scores["rmse"] for fit in fits))
    split = gk.glm("y ~ I(t >= '2020-03-30')", dd.from_pandas(data, 3))
    assert_allclose(split.predict(data), data.groupby("late").y.transform("mean"))
    plain = gk.glm("y ~ factor(t)", dd.from_pandas(data, 10))
    assert_allclose(plain.predict(data), data.groupby("t").y.transform("mean"))
    assert plain.params.index[1] == "factor(t)2020-03-29"


def test_pandas_still_gives_a_column_without_building_a_series():
    """The one private call, which saves a fifth of a small fit."""
    frame = pd.DataFrame({"x": [1.5, 2.5], "g": pd.Categorical(["a", "b"])})
    assert np.shares_memory(frame._get_column_array(0), frame["x"].to_numpy())
    assert frame._get_column_array(1).equals(frame["g"].array)
