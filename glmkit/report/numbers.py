"""Numbers as R prints them."""

import math
import sys
from collections.abc import Iterable

import numpy as np

from glmkit.arrays import EPSILON, Array


def format_number(x: float, digits: int = 7) -> str:
    """A number to at most `digits` significant digits, as R's ``format`` gives it.

    Examples
    --------
    >>> format_number(3.14159265, 4), format_number(100000), format_number(float("nan"))
    ('3.142', '1e+05', 'NA')
    """
    return format_column([x], digits)[0]


def format_column(values: Iterable[float], digits: int = 7) -> list[str]:
    """Numbers in one common notation, as R's ``format`` gives a vector, without the padding.

    Every number keeps at least `digits` significant digits, unless it needs fewer. The notation is
    fixed unless scientific is narrower.

    Examples
    --------
    >>> format_column([1.5, 100, 0.012345], 3)
    ['1.5000', '100.0000', '0.0123']
    """
    return [text.lstrip() for text in format_padded(values, digits)]


def format_padded(values: Iterable[float], digits: int) -> list[str]:
    """The same as `format_column`, padded to the common width that R allows them."""
    numbers = [float(x) + 0.0 for x in values]  # Adding zero drops the sign of -0.0.
    width, notation = _notation([x for x in numbers if math.isfinite(x)], digits)
    texts = [format(x, notation) if math.isfinite(x) else _not_finite(x) for x in numbers]
    width = max([width, *map(len, texts)])
    return [text.rjust(width) for text in texts]


def format_pvalues(values: Iterable[float], digits: int, eps: float = EPSILON) -> list[str]:
    """P-values as R's ``format.pval`` gives them: those below `eps` show as a bound.

    Examples
    --------
    >>> format_pvalues([0.0321, 1.234e-7, 0], 3)
    ['0.0321', '1.23e-07', '< 2e-16']
    """
    numbers = [float(p) for p in values]
    texts = ["NA"] * len(numbers)
    least_fixed = 1e-4 if digits > 1 else 1e-3
    large = [i for i, p in enumerate(numbers) if p >= eps and p >= least_fixed]
    small = [i for i, p in enumerate(numbers) if eps <= p < least_fixed]
    for group in (large, small):
        for i, text in zip(group, format_column([numbers[i] for i in group], digits), strict=True):
            texts[i] = text
    bound = _bound(eps, digits, max((len(texts[i]) for i in large + small), default=0))
    return [bound if p < eps else text for p, text in zip(numbers, texts, strict=True)]


def zap_small(values: Iterable[float], digits: int) -> Array:
    """Round to about `digits` digits of the largest value, as R's ``zapsmall`` does.

    Unlike in R, an infinite value does not count as the largest, so it costs the rest no digits.

    Examples
    --------
    >>> zap_small([12.3456789, 1e-15], 5).tolist()
    [12.3457, 0.0]
    """
    numbers = [float(x) for x in values]
    largest = max((abs(x) for x in numbers if math.isfinite(x)), default=0.0)
    decimals = max(0, math.floor(digits - math.log10(largest) + 0.5)) if largest else digits
    return np.array([round_to(x, decimals) for x in numbers], dtype=np.float64)


def round_to(x: float, decimals: int) -> float:
    """Round as R does: to the nearer candidate in floating point, or to the even one if they tie."""
    if decimals > sys.float_info.max_10_exp:
        return round(x, decimals)
    scale = 10.0**decimals
    if not abs(x) * scale < 10.0**sys.float_info.dig:
        return x
    units = math.floor(x * scale)
    down, up = units / scale, (units + 1) / scale
    return down if x - down < up - x or (x - down == up - x and units % 2 == 0) else up


def _not_finite(x: float) -> str:
    return "NA" if math.isnan(x) else "Inf" if x > 0 else "-Inf"


def _notation(numbers: list[float], digits: int) -> tuple[int, str]:
    """The width and format specification that show all these finite numbers most narrowly."""
    if not numbers:
        return 0, ""
    rounded = f"#.{digits - 1}e"
    figures, decimals, long_exponent = 1, 0, False
    for x in numbers:
        mantissa, _, exponent = format(abs(x), rounded).partition("e")
        needed = len(mantissa.rstrip("0")) - 1
        figures = max(figures, needed)
        decimals = max(decimals, needed - 1 - int(exponent))
        long_exponent |= len(exponent) > 3
    low, high = min(numbers), max(numbers)
    fixed_width = max(_whole_width(low, digits), _whole_width(high, digits)) + (decimals > 0) + decimals
    scientific_width = (low < 0) + figures + (figures > 1) + len("e+00") + long_exponent
    if fixed_width <= scientific_width:
        return fixed_width, f".{decimals}f"
    return scientific_width, f".{figures - 1}e"


def _whole_width(x: float, digits: int) -> int:
    """The characters before the point once `x` is rounded on its own, which may carry (9.9996 to 10)."""
    decimals = max(0, digits - len(str(int(abs(x)))))
    return len(f"{x:.{decimals}f}".partition(".")[0])


def _bound(eps: float, digits: int, room: int) -> str:
    """The text for a p-value below `eps`, shortened towards the width of the others (`room`, 0 if none)."""
    digits = max(1, digits - 2)
    if room and digits + len("< e-16") > room:
        digits = max(1, room - len("< .e-16"))
    tight = digits == 1 and room <= len("<2e-16")
    return ("<" if tight else "< ") + format_number(eps, digits)
