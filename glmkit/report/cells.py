"""The text of each cell of a table, in each of R's three styles."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from glmkit.report.numbers import format_number, format_padded, format_pvalues, round_to, zap_small

Style = Literal["plain", "coefficients", "wide coefficients", "anova"]

DEFAULT_DIGITS = {"plain": 7, "coefficients": 4, "wide coefficients": 4, "anova": 5}
STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"

# R tells what a column holds from its name.
_P_VALUE = re.compile(r"Pr?\(")
_STATISTIC = re.compile(r". value|(F|Cp|Chisq)$")


@dataclass(frozen=True)
class Column:
    """A heading and the text under it. Exports set words to the left and numbers to the right.

    With `marks`, stars and a closing bracket hang beyond the digits, so that the decimal points line up.
    """

    heading: str
    cells: list[str]
    words: bool = False
    marks: bool = False

    @property
    def width(self) -> int:
        return max(map(len, [self.heading, *self.cells]))

    def parts(self) -> list[tuple[str, str]]:
        """The heading and each cell, as its digits and the marks after them."""
        texts = [self.heading, *self.cells]
        digits = [self.heading, *(cell.rstrip("*)") if self.marks else cell for cell in self.cells)]
        return [(own, text[len(own) :]) for own, text in zip(digits, texts, strict=True)]

    def to_the_left(self) -> "Column":
        """Words that plain text also sets to the left."""
        width = self.width
        return Column(self.heading.ljust(width), [cell.ljust(width) for cell in self.cells], words=True)


@dataclass(frozen=True)
class Grid:
    """A table's body as text. `labels` is None if rows have none, and `stars` if no row earns any.

    Exports draw a rule above the last `foot` rows.
    """

    labels: list[str] | None
    columns: list[Column]
    stars: list[str] | None = None
    foot: int = 0


def formatted_grid(frame: pd.DataFrame, style: Style, digits: int | None, index: bool) -> Grid:
    """Format a frame of numbers."""
    digits = DEFAULT_DIGITS[style] if digits is None else digits
    labels = _labels(frame.index) if index else None
    headings = _labels(frame.columns)
    series = [column for _, column in frame.items()]
    if style == "plain":
        return Grid(labels, [plain_column(*named, digits) for named in zip(headings, series, strict=True)])

    numbers = [_floats(column) for column in series]
    pvalues = numbers.pop() if headings and _P_VALUE.match(headings[-1]) else None
    test_digits = max(1, min(5, digits - 1))
    if style != "anova":
        missing = "NA"
        texts = _coefficients(numbers, 2 if style == "coefficients" else 3, digits, test_digits)
    else:
        missing, texts = "", _anova(headings, numbers, digits, test_digits)
    if pvalues is not None:
        texts.append(format_pvalues(pvalues, test_digits))
    # As in R, what follows from 0/0 is NaN, and a row with no estimate is NA.
    undefined = zip(numbers[0], numbers[-1], strict=True) if numbers else ((p, p) for p in pvalues or [])
    gaps = [
        "NaN" if missing and math.isfinite(first) and not math.isfinite(last) else missing
        for first, last in undefined
    ]
    columns = [
        Column(heading, [gap if cell.endswith("NA") else cell for cell, gap in zip(cells, gaps, strict=True)])
        for heading, cells in zip(headings, texts, strict=True)
    ]
    return Grid(labels, columns, _stars(pvalues or []))


def given_grid(cells: pd.DataFrame, index: bool) -> Grid:
    """Take a frame of ready-made text as it is."""
    texts = [
        [str(cell) for cell in column.astype(object).where(column.notna(), "")] for _, column in cells.items()
    ]
    columns = list(map(Column, _labels(cells.columns), texts))
    return Grid(_labels(cells.index) if index else None, columns)


def _label(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return " ".join(map(_label, value))
    if isinstance(value, bool):
        return str(value).upper()
    return format_number(value) if isinstance(value, float) else str(value)


def _labels(values: pd.Index) -> list[str]:
    return [_label(value) for value in values.tolist()]


def _floats(column: pd.Series) -> list[float]:
    return list(column.astype("float64").tolist())


def plain_column(heading: str, column: pd.Series, digits: int) -> Column:
    if column.dtype.kind == "f":
        values = _floats(column)
        if heading == "p_value":
            return Column(heading, format_pvalues(values, min(digits, 4)))
        return Column(heading, format_padded(values, digits))
    words = column.dtype.kind not in "iub"
    missing = "<NA>" if words else "NA"
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return Column(heading, [missing if absent else _label(value) for value, absent in pairs], words)


def _together(columns: list[list[float]], digits: int, decimals: int | None = None) -> list[list[str]]:
    """Format columns in one notation and to one width, after rounding to `decimals`."""
    values = [x if decimals is None else round_to(x, decimals) for column in columns for x in column]
    remaining = iter(format_padded(values, digits))
    return [[next(remaining) for _ in column] for column in columns]


def _coefficients(numbers: list[list[float]], shared: int, digits: int, test_digits: int) -> list[list[str]]:
    """The first columns share the decimals that the smallest needs; the statistic has its own."""
    estimates, statistics = numbers[:shared], numbers[shared:]
    smallest = min((abs(x) for column in estimates for x in column if x and math.isfinite(x)), default=1.0)
    decimals = max(1, digits - 1 - math.floor(math.log10(smallest)))
    texts = _together(estimates, digits, decimals)
    _reveal_small(estimates, texts, max(1, digits - 1))
    return texts + [_together([column], digits, test_digits)[0] for column in statistics]


def _anova(headings: list[str], numbers: list[list[float]], digits: int, test_digits: int) -> list[list[str]]:
    """Test statistics share one format; the other columns, bar Df, are rounded to suit their largest."""
    tests = [j for j in range(len(numbers)) if _STATISTIC.match(headings[j])]
    shared = dict(zip(tests, _together([numbers[j] for j in tests], digits, test_digits), strict=True))
    return [
        shared.get(j) or format_padded(x if headings[j].endswith("Df") else zap_small(x, digits), digits)
        for j, x in enumerate(numbers)
    ]


def _reveal_small(numbers: list[list[float]], texts: list[list[str]], digits: int) -> None:
    """Give digits of their own to the numbers that would show as zero but are not."""
    places = [(j, i) for j, cells in enumerate(texts) for i in range(len(cells))]
    hidden = [(j, i) for j, i in places if not texts[j][i].strip(" -+0.e") and numbers[j][i]]
    (revealed,) = _together([[numbers[j][i] for j, i in hidden]], digits)
    for (j, i), text in zip(hidden, revealed, strict=True):
        texts[j][i] = text


def _stars(pvalues: list[float]) -> list[str] | None:
    if not any(p < 0.1 for p in pvalues):
        return None
    return [next((mark for limit, mark in STARS if p <= limit), "") for p in pvalues]
