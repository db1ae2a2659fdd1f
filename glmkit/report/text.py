"""Plain text, laid out as R's console lays it out."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from glmkit.report.cells import LEGEND, Grid
from glmkit.report.numbers import format_padded

LINE_WIDTH = 80

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def one_line(text: str) -> str:
    """Spell out newlines and other control characters, as R does, so that a cell stays on its row."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def named_values(
    names: Iterable[object], values: Iterable[float], digits: int = 4, gap: int = 2, width: int = LINE_WIDTH
) -> str:
    """Numbers under their names, wrapped to `width`, as R prints a named vector.

    Examples
    --------
    >>> print(named_values(["(Intercept)", "wt"], [37.28513, -5.344472]))
    (Intercept)           wt
         37.285       -5.344
    """
    headings = [one_line(str(name)) for name in names]
    numbers = format_padded(values, digits)
    cell_width = max(map(_width, headings + numbers), default=1)
    per_line = max(1, width // (cell_width + gap))
    return "\n".join(
        (" " * gap).join(_padding(cell, cell_width) + cell for cell in row[start : start + per_line])
        for start in range(0, len(numbers), per_line)
        for row in (headings, numbers)
    )


def table_text(title: Sequence[str], grid: Grid, notes: Sequence[str]) -> str:
    """A table with its title above, and its legend and notes below."""
    columns = [_aligned([column.heading, *column.cells]) for column in grid.columns]
    if grid.labels is not None:
        columns.insert(0, _aligned(["", *grid.labels], left=True))
    elif columns:
        columns.insert(0, [""] * len(columns[0]))
    if grid.stars:
        columns.append(["", *grid.stars])
    body = [" ".join(row).rstrip() for row in zip(*columns, strict=True)]
    legend = ["---", LEGEND] if grid.stars else []
    # Output sent to a file on Windows is in cp1252, which has no Greek.
    return "\n".join([*title, *body, *legend, *map(_wrapped, notes)]).replace("ΔAIC", "dAIC")


def _wrapped(line: str) -> str:
    if len(line) <= LINE_WIDTH:
        return line
    hang = "  " if line.startswith("- ") else ""
    return textwrap.fill(
        line, LINE_WIDTH, subsequent_indent=hang, break_long_words=False, break_on_hyphens=False
    )


def _width(text: str) -> int:
    """The terminal columns that the text takes: two for an East Asian character, none for an accent."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def _padding(text: str, width: int) -> str:
    return " " * (width - _width(text))


def _aligned(cells: list[str], left: bool = False) -> list[str]:
    cells = [one_line(cell) for cell in cells]
    width = max(map(_width, cells))
    return [cell + _padding(cell, width) if left else _padding(cell, width) + cell for cell in cells]
