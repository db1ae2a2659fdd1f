"""Polars data are read without pyarrow, as pyarrow would read them."""

import datetime
import pickle
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest

import glmkit as gk
from glmkit.formula.snapshot import as_frame

STEPS = pl.Series([0, 1, None, 2, 1, 0, 2, 2, 1])
TEXT = pl.Series(["b", "a", None, "c", "a", "b", "c", "c", "a"])
DAYS = (STEPS + 18_349).cast(pl.Date)  # around the night when the clocks go forward
DATA = pl.DataFrame(
    {
        "y": [1.0, 3, 2, 6, 4, 0, 7, 9, 2],
        "whole": STEPS.fill_null(3),
        "small": STEPS.cast(pl.Int8),
        "single": STEPS.cast(pl.Float32),
        "decimal": STEPS.cast(pl.Decimal(10, 2)),
        "id": STEPS + 2**60,
        "unsigned": STEPS.cast(pl.UInt64) + 2**62,
        "flag": STEPS.fill_null(0) > 0,
        "gappy_flag": STEPS > 0,
        "text": TEXT,
        "category": TEXT.cast(pl.Categorical),
        "enum": TEXT.cast(pl.Enum(["c", "unused", "a", "b"])),
        "day": DAYS,
        "moment": DAYS.cast(pl.Datetime("ns")),
        "zoned": DAYS.cast(pl.Datetime("us")).dt.replace_time_zone("Europe/Berlin"),
        "span": DAYS - datetime.date(2020, 1, 1),
        "clock": (STEPS * 3600 * 10**9).cast(pl.Time),
    }
)
FORMULAS = [f"y ~ {term}" for name in DATA.columns[1:] for term in (name, f"factor({name})")]

BLOCKED = """
import pickle, sys
sys.modules["pyarrow"] = None
import glmkit as gk
data, formulas = pickle.load(sys.stdin.buffer)
fits = [gk.lm(formula, data) for formula in formulas]
results = [(fit.params.to_dict(), fit.predict(data).tolist(), fit.augment().shape) for fit in fits]
pickle.dump(results, sys.stdout.buffer)
"""


def test_fits_with_pyarrow_blocked():
    through_arrow = DATA.to_pandas().assign(
        id=pd.array(DATA["id"].to_list(), "Int64"),
        unsigned=pd.array(DATA["unsigned"].to_list(), "UInt64"),
        category=TEXT.to_list(),
        enum=pd.Categorical(TEXT.to_list(), ["c", "a", "b"]),
    )
    run = subprocess.run(
        [sys.executable, "-c", BLOCKED],
        input=pickle.dumps((DATA, FORMULAS)),
        capture_output=True,
        timeout=120,
    )
    assert not run.returncode, run.stderr.decode()
    for formula, (params, predicted, shape) in zip(FORMULAS, pickle.loads(run.stdout), strict=True):
        fit = gk.lm(formula, through_arrow)
        assert params == pytest.approx(fit.params.to_dict()), formula
        assert predicted == pytest.approx(fit.predict(through_arrow).tolist(), nan_ok=True), formula
        assert shape == fit.augment().shape


@pytest.mark.parametrize("rows", [slice(None), slice(2, 3), slice(0)], ids=["all", "a gap", "none"])
def test_columns_equal_those_of_the_arrow_table(rows):
    data = DATA[rows]
    own, arrows = as_frame(data), as_frame(data.drop("category", "enum").to_arrow())
    assert own[["category", "enum"]].count().tolist() == [data["text"].count()] * 2
    if not data["text"].count():  # without a label, pandas cannot tell that it is text
        arrows["text"] = pd.Series([None] * len(data), dtype=object)
    pd.testing.assert_frame_equal(own[arrows.columns], arrows)
