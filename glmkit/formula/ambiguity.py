"""Refuses plain text whose meaning is in doubt. A factor that the user declared is not checked."""

import math
import re
from collections.abc import Sequence

from glmkit.errors import DataError
from glmkit.formula import limits
from glmkit.formula.values import to_days, to_float

_NUMBER_LIKE = re.compile(r"[-+−(<>]?\s?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?[%$€£)-]?")
_MISSING_MARKS = {"n/a", "na", "n.a.", "nan", "null", "none", "missing", "?", "-", "--", ".", "—", "–"}
_FEW_CODES = 12
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def _letters(label: str) -> str:
    """A label without a full stop after its last letter, and with full-width letters as plain ones."""
    label = label if label.isascii() else label.translate(_FULL_WIDTH)
    return label[:-1] if label.endswith(".") and label[-2:-1].isalpha() else label


def check_spelling(name: str, levels: Sequence[str]) -> None:
    """Refuse labels that differ only in letter case, and a header row that was read as data."""
    first: dict[str, str] = {}
    for level in levels[: limits.SEQUENCE]:
        plain = " ".join(level.casefold().split())
        if (twin := first.setdefault(_letters(plain), level)) != level:
            if " ".join(twin.casefold().split()) != plain:
                raise DataError(
                    f"{name} has the labels {twin!r} and {level!r}, which differ only in a final full stop or in the "
                    f"width of their letters. Make them alike with .replace(), or write factor({name})."
                )
            if twin.casefold() != level.casefold():
                raise DataError(
                    f"{name} has the labels {twin!r} and {level!r}, which differ only in their spaces. "
                    f"Make them alike with .str.split().str.join(' '), or write factor({name})."
                )
            raise DataError(
                f"{name} has the labels {twin!r} and {level!r}, which differ only in letter case. "
                f"Make them alike with .str.lower(), or write factor({name}) if they are different levels."
            )
    could_be_header = len(name) > 3 and name.casefold() not in {"male", "female", "other"}
    is_level = could_be_header and len(levels) > 2 and name in levels
    if is_level and sum(math.isnan(to_float(level)) for level in levels) == 1:
        raise DataError(
            f"{name} holds its own name among numbers, so a header row was read as data. Drop it."
        )


def check_not_numbers(name: str, levels: Sequence[str]) -> None:
    """Refuse text that is mostly numbers, unless it is a few plain codes."""
    levels = levels[: limits.SEQUENCE]
    numeric = [level for level in levels if len(level) < 50 and _NUMBER_LIKE.fullmatch(level)]
    if len(numeric) < max(2, 0.6 * len(levels)):
        return
    stray = sorted(set(levels) - set(numeric))
    spelt = [level for level in numeric if math.isnan(to_float(level))]
    if len(stray) > _FEW_CODES:  # codes with letters, such as ticket numbers
        return
    commas = [level for level in spelt if "," in level]
    only_gaps = stray and all(level.casefold() in _MISSING_MARKS or level[0] == "#" for level in stray)
    if len(numeric) <= _FEW_CODES and not commas and not only_gaps:
        return
    if commas:
        cause = f"{commas[0]!r} has a decimal comma or a thousands separator"
        remedy = "Read the file with decimal=',' or thousands=','"
    elif spelt:
        cause = f"{spelt[0]!r} has a unit, a sign or a thousands separator"
        remedy = "Remove those and use pd.to_numeric"
    elif stray:
        cause = f"it also holds {stray[0]!r}"
        remedy = f"If that means missing, read the file with na_values=[{stray[0]!r}]"
    else:
        cause, remedy = f"it has {len(numeric)} distinct values", "Convert it with pd.to_numeric"
    raise DataError(
        f"{name} is text that looks like numbers, and {cause}. {remedy}, or write factor({name}) for categories."
    )


def check_no_missing_mark(name: str, levels: Sequence[str]) -> None:
    """Refuse a mark for a missing value among numbers that label groups, since its rows would form one more."""
    marks = [level for level in levels if len(level) < 8 and level.casefold() in _MISSING_MARKS]
    if marks and sum(not math.isnan(to_float(level)) for level in levels) >= 0.6 * len(levels):
        raise DataError(
            f"{name} holds {marks[0]!r} among numbers. If that means missing, read the file with "
            f"na_values=[{marks[0]!r}]. If it is a group, write factor({name})."
        )


def check_not_identifier(name: str, levels: Sequence[str], rows: float) -> None:
    """Refuse text that names the rows instead of grouping them."""
    if (len(levels) > 20 and len(levels) > rows / 2) or len(levels) >= max(rows, 10):
        if "-" in levels[0] and not math.isnan(to_days(levels[0])):
            raise DataError(
                f"{name} is text that looks like dates, such as {levels[0]!r}. Convert it with pd.to_datetime, "
                f"or write factor({name}) to give every date a coefficient."
            )
        raise DataError(
            f"{name} has {len(levels)} distinct labels in {rows:.0f} rows, so it looks like an identifier. "
            f"Leave it out (- {name}), or write factor({name}) to give every label a coefficient."
        )
