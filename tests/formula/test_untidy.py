"""Data as people hold them give the clean data's result."""

import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

_rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "y": _rng.integers(0, 100, 60),
        "x": _rng.integers(1, 120, 60),
        "k": _rng.integers(1, 5, 60) * 10,
        "w": _rng.integers(0, 4, 60),
        "g": _rng.choice(list("abc"), 60),
        "b": _rng.random(60) < 0.5,
    }
)
FORMULA = "y ~ x + I(x * x) + factor(k) + g + b"
NUMBERS = [
    *["int8", "uint8", "uint64", "float16", "float32", "object", "Int8", "UInt16", "Float32"],
    *["int8[pyarrow]", "double[pyarrow]", "Sparse[int]", "Sparse[float]"],
]


def assert_same(data, clean=CLEAN):
    fit, expected = gk.lm(FORMULA, data, weights="w"), gk.lm(FORMULA, clean, weights="w")
    pd.testing.assert_series_equal(fit.params, expected.params)
    assert_allclose(expected.predict(data), expected.predict(clean))
    assert_allclose(fit.predict(clean), expected.predict(clean))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_type_of_number(dtype):
    assert_same(CLEAN.astype(dict.fromkeys("yxkw", dtype)))


@pytest.mark.parametrize(
    "types",
    [
        {"x": "Int8", "k": "UInt8", "g": "string", "b": "boolean"},
        {"x": "int64[pyarrow]", "k": "float[pyarrow]", "g": pd.ArrowDtype(pa.string()), "b": "bool[pyarrow]"},
        {"x": object, "k": "category", "g": object, "b": object},
    ],
)
def test_every_type_of_gap(types):
    gaps = CLEAN.astype(types)
    for row, name in enumerate(types):
        gaps[name] = gaps[name].mask(gaps.index == row)
    assert_allclose(gk.lm(FORMULA, gaps).params, gk.lm(FORMULA, CLEAN[4:]).params)
    assert gk.lm(FORMULA, CLEAN).predict(gaps).isna().tolist() == [True] * 4 + [False] * 56


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda d: pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Categorical)),
        lambda d: pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Enum(list("abc")))),
        pa.table,
        lambda d: d.to_dict("list"),
        lambda d: d.set_index(d.g),
        lambda d: d.set_index([d.g, d.b]),
        lambda d: d.assign(g=d.g.mask(d.b, " " + d.g + "\xa0\u200b")),
        lambda d: d.rename(columns={"y": "\ufeffy", "x": " x "}),
        lambda d: d.assign(x=d.x.map(decimal.Decimal)),
        lambda d: d.assign(x=d.x.astype(object).mask(d.b, d.x.astype(str))),
        lambda d: d.assign(x=pd.to_datetime(d.x, unit="D")),
        lambda d: d.assign(x=pd.to_datetime(d.x, unit="D").dt.date),
        lambda d: d.assign(x=pd.to_timedelta(d.x, unit="D")),
    ],
)
def test_every_container_and_spelling(convert):
    assert_same(convert(CLEAN))


def test_empty_rows_and_blank_text_are_missing():
    text = CLEAN.to_csv(index=False) + ",,,,,\n5,5,10,1, ,True\n"
    assert_allclose(gk.lm(FORMULA, pd.read_csv(io.StringIO(text))).params, gk.lm(FORMULA, CLEAN).params)


@pytest.mark.parametrize(
    "change",
    [
        {"k": CLEAN.k.astype(float).astype(str)},
        {"k": CLEAN.k.astype(str)},
        {"b": CLEAN.b * 1},
        {"b": CLEAN.b.map(str)},
    ],
)
def test_levels_match_across_types(change):
    fit = gk.lm("y ~ factor(k) + factor(b)", CLEAN)
    assert_allclose(fit.predict(CLEAN.assign(**change)), fit.fittedvalues)


def test_the_training_type_decides_what_as_numeric_means():
    coded = CLEAN.astype({"k": "category"})
    for train, new in ((CLEAN, coded), (coded, CLEAN)):
        fit = gk.lm("y ~ as.numeric(k)", train)
        assert_allclose(fit.predict(new), fit.fittedvalues)


@pytest.mark.parametrize("kind", ["datetime64[us]", object])
def test_dates_compare_with_text_and_name_their_levels(kind):
    days = np.array(["1400-01-01", "2020-02-01", "2020-03-01"], "datetime64[D]")
    data = pd.DataFrame({"day": days.astype(kind)})
    assert gk.model_matrix("~ I(day > '2020-02-01')", data).iloc[:, 1].tolist() == [0, 0, 1]
    assert list(gk.model_matrix("~ factor(day)", data))[1:] == [
        "factor(day)2020-02-01",
        "factor(day)2020-03-01",
    ]


def test_long_identifiers_with_gaps_stay_apart():
    data = pd.DataFrame({"id": pd.array([2**60, 2**60 + 1, 2**60 + 2, None], dtype="Int64")})
    assert gk.model_matrix("~ factor(id)", data).shape == (3, 3)


def test_names_that_differ_in_spaces_stay_two_columns():
    data = CLEAN[["y", "x", "k"]]
    assert_allclose(gk.lm("y ~ .", data.rename(columns={"k": "x "})).params, gk.lm("y ~ .", data).params)


def test_weights_as_values():
    data = CLEAN.set_index([CLEAN.g, CLEAN.index])
    expected = gk.lm("y ~ x", CLEAN, weights="w").params
    for weights in (data.w[::-1], data[["w"]], data.w.to_numpy()[:, None], pl.Series(CLEAN.w), list(data.w)):
        assert_allclose(gk.lm("y ~ x", data, weights=weights).params, expected)


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_fit_owns_its_data(as_dict):
    data = {name: np.array(CLEAN[name]) for name in "yx"} if as_dict else CLEAN.copy()
    weights, extra = CLEAN.w.to_numpy() + 1.0, np.array(CLEAN.k)
    fit = gk.lm("y ~ x + extra", data, weights=weights)
    before = fit.params
    weights[:30] = extra[:30] = 9
    if as_dict:
        data["x"][:30] = 9
    else:
        data.loc[:30, "x"] = 9
    assert_allclose(fit.update().params, before)


@pytest.mark.parametrize("impute", [None, "mean", "median", "mode", "regression"])
@pytest.mark.parametrize(
    "right", ["ns(x, 3) + g", "poly(x, 2) + factor(k)", "scale(x) + cut(x, 3)", "I(x/sum(x))"]
)
def test_frequencies_are_repeats_and_weight_zero_is_absence(right, impute):
    data = CLEAN.assign(x=CLEAN.x.mask(CLEAN.index % 7 == 0), g=CLEAN.g.mask(CLEAN.index % 9 == 0))
    data.loc[data.w == 0, ["x", "g"]] = 1000, "d"
    formula = f"y ~ {right}"
    repeated = gk.lm(formula, data.loc[data.index.repeat(data.w)], impute=impute)
    counted = gk.lm(formula, data, freq_weights="w", impute=impute)
    assert_allclose([counted.params, counted.bse], [repeated.params, repeated.bse])
    absent = gk.lm(formula, data[data.w > 0], weights="w", impute=impute)
    assert_allclose(gk.lm(formula, data, weights="w", impute=impute).params, absent.params)
