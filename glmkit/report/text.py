"""Plain text, laid out as R's console lays it out."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from glmkit.report.cells import LEGEND, Column, Grid
from glmkit.report.numbers import format_padded

LINE_WIDTH = 80

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def missingness_lines(count: int, indent: str = "") -> list[str]:
    """R's line about incomplete rows, if there were any."""
    return [f"{indent}({count} observation{'s' * (count > 1)} deleted due to missingness)"] if count else []


def counted(count: float, noun: str, grouping: str = "") -> str:
    """A count with its noun, such as "2 rows". `grouping` separates the thousands."""
    return f"{count:{grouping}.0f} {noun}{'s' * (round(count) != 1)}"


def wrapped(text: str, indent: str = "  ", first: str = "") -> str:
    """Text broken into lines at its spaces, with the later lines indented."""
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(text, LINE_WIDTH, initial_indent=first, subsequent_indent=indent, **options)


def code_lines(text: str) -> str:
    """A formula or a call, broken as R breaks it: at the first `+` or `,` once a line has 60 characters."""
    lines = [""]
    for piece in re.split(r"(?:(?<= [-+*] )|(?<=, ))", text):
        if len(lines[-1]) > 60:
            lines.append("    ")
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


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


def _with_marks(column: Column) -> list[str]:
    parts = column.parts()
    room = max(len(marks) for _, marks in parts)
    return [digits + marks.ljust(room) for digits, marks in parts]


def table_text(title: Sequence[str], grid: Grid, notes: Sequence[str]) -> str:
    """A table with its title above, and its legend and notes below."""
    columns = [_aligned(_with_marks(column)) for column in grid.columns]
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


def left_aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table whose columns are all set to the left."""
    return [
        " ".join(row).rstrip()
        for row in zip(*(_aligned(list(own), left=True) for own in columns), strict=True)
    ]


def _abbreviation(name: str, length: int) -> str:
    letters = list(name)
    for dropped in ("[aeiou]", "[a-z]", "."):
        for place in range(len(letters) - 1, 0, -1):
            starts_word = " " in (letters[place - 1], letters[place])
            if (
                len(letters) - letters.count(" ") > length
                and not starts_word
                and re.match(dropped, letters[place])
            ):
                del letters[place]
    return "".join(letters).replace(" ", "") if len(letters) > length else "".join(letters)


def abbreviations(names: Iterable[str], length: int) -> list[str]:
    """Shorter names that stay distinct, as R's `abbreviate` makes them: from the end, vowels go first."""
    whole = list(map(str, names))
    short = [_abbreviation(name[:200], length) for name in whole]
    while len(set(short)) < len(set(whole)) and (length := length + 1) <= 200:
        pairs = zip(whole, short, strict=True)
        short = [_abbreviation(name[:200], length) if short.count(own) > 1 else own for name, own in pairs]
    return short


def _wrapped(line: str) -> str:
    return line if len(line) <= LINE_WIDTH else wrapped(line, "  " * line.startswith("- "))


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
