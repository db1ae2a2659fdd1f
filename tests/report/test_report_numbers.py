import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glmkit.report.numbers import format_column, format_number, format_pvalues, zap_small
from glmkit.report.table import Table, named_values

R = json.loads((Path(__file__).parents[1] / "reference/formats.json").read_text())


def floats(texts):
    return np.array(texts, dtype=float)


def test_columns_match_r():
    for case in R["columns"]:
        assert format_column(floats(case["values"]), case["digits"]) == case["text"]


def test_pvalues_match_r():
    for case in R["pvalues"]:
        assert format_pvalues(floats(case["values"]), case["digits"]) == case["text"]


def test_zap_small_matches_r():
    for case in R["zapped"]:
        zapped = zap_small(floats(case["values"]), case["digits"])
        np.testing.assert_allclose(zapped, floats(case["result"]), rtol=1e-14)


def test_named_values_match_r():
    for case in R["named"]:
        text = named_values(case["names"], floats(case["values"]), gap=case["gap"])
        assert text.split("\n") == case["text"]


@pytest.mark.parametrize("style", ["coefficients", "anova", "plain"])
def test_tables_match_r_to_the_character(style):
    for case in R[style]:
        frame = pd.DataFrame(floats(case["values"]).T, index=case["rows"], columns=case["columns"])
        assert str(Table(frame, style=style, digits=case["digits"])).split("\n") == case["text"]


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (100000, "1e+05"),
        (123456, "123456"),
        (0.001, "0.001"),
        (1e-4, "1e-04"),
        (0.1 + 0.2, "0.3"),
        (-0.0, "0"),
    ],
)
def test_fifteen_digits_are_r_deparse(x, text):
    assert format_number(x, 15) == text


def test_every_number_keeps_its_significant_digits():
    rng = np.random.default_rng(0)
    for digits in rng.integers(1, 16, 200):
        values = rng.normal(size=4) * 10.0 ** (rng.integers(-8, 8) + rng.integers(-2, 3, 4))
        np.testing.assert_allclose(floats(format_column(values, digits)), values, rtol=5.3 * 10.0**-digits)


def test_infinity_costs_the_rest_no_digits():
    assert zap_small([1.23456, np.inf], 4).tolist() == [1.2346, np.inf]


def test_no_values():
    assert format_column([]) == format_pvalues([], 3) == zap_small([], 3).tolist() == []
    assert named_values([], []) == ""
