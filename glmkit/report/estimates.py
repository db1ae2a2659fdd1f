"""Estimates, intervals and p-values as a paper prints them."""

import math

import numpy as np

from glmkit.arrays import Array, quietly

# A row that needs more decimals than this is written with an exponent, and leaves the others alone.
_MOST_DECIMALS = 7


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def capitalised(text: str) -> str:
    """With a capital first letter, unless that is part of a function's name."""
    return text if text.startswith("exp(") else text[:1].upper() + text[1:]


def _text(value: float, decimals: int, exponent: bool) -> str:
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if value and (exponent or abs(value) >= 1e9):
        return f"{value:#.2g}" if 1e-4 <= abs(value) < 1 else f"{value:.2e}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


@quietly
def even_decimals(
    numbers: Array, widths: Array, ratios: bool, figures: int = 2, decimals: int | None = None
) -> list[list[str]]:
    """Rows of numbers with one count of decimals, which shows so many `figures` of the narrowest interval.

    A row without a width goes by its first number. One whose width is 0 has no say.
    """
    sizes = np.where(np.isfinite(widths), widths, np.abs(numbers[:, 0]) / 10)
    needs = figures - 1 - np.floor(np.log10(sizes))
    tiny = np.isfinite(needs) & (needs > _MOST_DECIMALS) & (decimals is None)
    if decimals is None:
        usual = needs[np.isfinite(needs) & ~tiny]
        most = int(usual.max()) if len(usual) else 2
        decimals = max(most, 2) if ratios or most > 0 else 0
    least, texts = 10.0**-decimals, []
    # A ratio must not round to 0. A row without a say may lie far below the others.
    tiny |= ratios & (widths == 0) & (numbers[:, 0] > 0) & (numbers[:, 0] < 5 * least)
    for row, small in zip(numbers.tolist(), tiny.tolist(), strict=True):
        below = [ratios and not small and 0 < value < least / 2 for value in row]
        texts.append(
            [
                f"<{least:.{decimals}f}" if low else _text(value, decimals, small)
                for value, low in zip(row, below, strict=True)
            ]
        )
    return texts


def interval_text(low: str, high: str) -> str:
    return "" if low == high == "NA" else f"({low}, {high})"


def p_text(p: float, decimals: int = 3) -> str:
    least = 10.0**-decimals
    return "NA" if math.isnan(p) else f"<{least:.{decimals}f}" if p < least else f"{p:.{decimals}f}"


def p_equals(p: float) -> str:
    """Such as "p = 0.032" or "p < 0.001"."""
    text = p_text(p)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"
