"""Input past a limit is refused, and large input within the limits works."""

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.errors import DataError, LimitError

WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 5000))).add_prefix("v")


def joined(operator, count):
    return operator.join(f"v{i}" for i in range(count))


PAST = {
    "characters": "v0 + " * 100_001,
    "power": ".^1000000000",
    "square": ".^2",
    "power of a power": f"(({joined('+', 30)})^2)^2",
    "product": joined("*", 40),
    "sum": joined("+", 20_001),
    "repeated dot": "+".join("." * 1000),
    "interaction": joined(":", 100),
    "nested factors": joined("/", 100),
    "brackets": "(" * 10_000 + "v0" + ")" * 10_000,
    "calls": "log(" * 10_000 + "v0" + ")" * 10_000,
    "signs": "-" * 10_000 + "v0",
    "exponents": "I(" + "v0^" * 10_000 + "1)",
    "left operands": "I(" + "(" * 40 + "v0" + "^1 %% 1 * 1 + 1 < 1 & 1 | 1)" * 41,
    "range": "I(v0 %in% 1:1e12)",
    "many ranges": "I(v0 %in% c(" + ", ".join(["1:99999"] * 5000) + "))",
    "breaks": "cut(v0, 1:99999)",
}


@pytest.mark.parametrize("kind", PAST)
def test_formulas_past_a_limit(kind):
    with pytest.raises(LimitError, match=r"the limit is|more than"):
        gk.model_matrix("~" + PAST[kind], WIDE)


@pytest.mark.parametrize(
    ("right", "width"),
    [(".", 5001), (f"({joined('+', 100)})^2", 5051), (joined("*", 10), 1024)],
    ids=range(3),
)
def test_formulas_within_the_limits(right, width):
    assert gk.model_matrix("~" + right, WIDE).shape == (5, width)


def test_an_unclosed_quotation_is_scanned_once():
    with pytest.raises(gk.GlmkitError, match="never closed"):
        gk.model_matrix("~ '" + "\\'" * 200_000, WIDE)


def test_columns_with_too_many_levels():
    rows = np.arange(120_000)
    data = pd.DataFrame({"y": rows / 7, "row": rows, "a": rows % 5000, "b": rows // 24})
    for right in (
        "factor(row)",
        "factor(y)",
        "factor(a) * factor(b)",
        "interaction(a, b)",
        "C(a, Sum):C(b, Sum)",
    ):
        with pytest.raises(LimitError, match="the limit is"):
            gk.lm(f"y ~ {right}", data)
    with pytest.raises(DataError, match="identifier"):
        gk.lm("y ~ id", data.assign(id="p" + data.row.astype(str)))


def test_a_few_of_very_many_labels_are_still_sorted():
    rows = np.arange(120_000)[::-1]
    data = pd.DataFrame({"y": np.where(rows < 3, 1, np.nan), "id": [f"p{row}" for row in rows]})
    assert list(gk.model_matrix("y ~ id", data)) == ["(Intercept)", "idp1", "idp2"]
