"""The formula functions that make factors and choose their contrasts."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import DataError, listing
from glmkit.formula import limits
from glmkit.formula.call import Call, column, flag, labels, whole
from glmkit.formula.contrasts import SCHEMES, Contrast, as_contrast
from glmkit.formula.values import Factor, Logical, Matrix, Value, as_factor, cells, is_missing, move_codes

MISSING_LEVEL = "(Missing)"
_label_list = labels  # several functions below have an argument of R's named `labels`


def _declared(call: Call, x: Value) -> Factor:
    made = x if isinstance(x, Factor) else call.transforms.pooled(call.node.text, as_factor(x))
    return made if made.declared else replace(made, declared=True, unranked=True)


def _renamed(made: Factor, names: list[str]) -> Factor:
    """Equal names merge their levels."""
    levels = tuple(dict.fromkeys(names))
    place = {level: position for position, level in enumerate(levels)}
    codes = move_codes(made.codes, [place[name] for name in names])
    return Factor(codes, levels, ordered=made.ordered, trend=made.trend)


def add_missing(call: Call, x: Value) -> Factor:
    """R's `addNA`."""
    made = _declared(call, x)
    codes = np.where(made.codes < 0, np.intp(len(made.levels)), made.codes)
    return _renamed(replace(made, codes=codes), [*made.levels, "NA"])


def factor(
    call: Call, x: Value, levels: Any = None, labels: Any = None, exclude: Any = np.nan, ordered: Any = None
) -> Factor:
    made = _declared(call, x)
    imputed = [MISSING_LEVEL] if MISSING_LEVEL in made.levels[-1:] else []
    if exclude is None and levels is None:
        made = add_missing(call, made)
    elif exclude is not None and not isinstance(exclude, float) and (unwanted := set(_label_list(exclude))):
        if not is_missing(exclude).any():  # as in R, NA is then a level like any other
            made = add_missing(call, made)
        made = made.recoded([level for level in made.levels if level not in unwanted])
    if levels is not None:
        chosen = _label_list(levels)
        if len(set(chosen)) < len(chosen):
            raise DataError(f"The levels {listing(chosen)} are not all different.")
        # In training, R's rule holds: values outside the levels are missing. Later they are unseen.
        kept = [*chosen, *(imputed if call.transforms.learning else made.levels)]
        made = replace(made.recoded(tuple(dict.fromkeys(kept))), unranked=False)
    if labels is not None:
        names = _label_list(labels)
        if levels is None:
            key, used = call.node.text, call.transforms.used
            chosen = call.transforms.recall(key, lambda: [k for k in used(made) if k not in imputed])
        if len(names) == 1 < len(chosen):  # as in R, one label is a stem
            names = [f"{names[0]}{place + 1}" for place in range(len(chosen))]
        if len(names) != len(chosen):
            raise DataError(f"There are {len(names)} labels for the {len(chosen)} levels {listing(chosen)}.")
        made = made.led_by(chosen)
        made = _renamed(made, names + list(made.levels[len(chosen) :]))
    return made if ordered is None else replace(made, ordered=flag(ordered, "ordered"), trend=True)


def ordered(call: Call, x: Value, levels: Any = None, labels: Any = None) -> Factor:
    return factor(call, x, levels, labels, ordered=True)


def relevel(call: Call, x: Value, ref: Any) -> Factor:
    made, wanted = replace(_declared(call, x), trend=False), labels(ref)
    if not call.transforms.learning:
        return made.led_by(call.transforms.recall(call.node.text, list))
    if not isinstance(ref, Factor):  # as in R, a number is a position
        wanted = [made.levels[whole(ref, "ref", 1, len(made.levels)) - 1]]
    if len(wanted) != 1 or wanted[0] not in made.levels:
        quoted = listing(map(repr, wanted))
        raise DataError(f"There is no level {quoted}. Choose one of {listing(made.levels)}.")
    return made.led_by(call.transforms.recall(call.node.text, lambda: wanted))


def interaction(
    call: Call, *parts: Value, sep: Any = None, drop: Any = False, lex_order: Any = False
) -> Factor:
    key = call.node.text
    factors = [call.transforms.pooled(f"{key}[{i}]", as_factor(part)) for i, part in enumerate(parts)]
    slowest_first = 1 if flag(lex_order, "lex.order") else -1
    if not factors:
        raise DataError("It needs at least one factor.")
    count = math.prod(len(part.levels) for part in factors)
    limits.check_limit(count, limits.SEQUENCE, f"{call.node.text} has", "combinations", "Merge rare levels.")
    codes = np.zeros((), dtype=np.intp)
    for part in factors[::slowest_first]:
        codes = np.where((codes < 0) | (part.codes < 0), -1, codes * len(part.levels) + part.codes)
    joint = "." if sep is None else "".join(labels(sep))
    combinations = itertools.product(*(part.levels for part in factors[::slowest_first]))
    names = [joint.join(cell[::slowest_first]) for cell in combinations]
    return _renamed(Factor(codes, tuple(names)), names)


def _interval_names(breaks: list[float], right: bool, lowest: bool, digits: int) -> list[str]:
    for shown in range(digits, 18):
        texts = [f"{edge + 0:.{shown}g}".replace("inf", "Inf") for edge in breaks]
        if len(set(texts)) == len(texts):
            break
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in itertools.pairwise(texts)]
    if lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def cut(
    call: Call,
    x: Value,
    breaks: Any,
    labels: Any = None,
    include_lowest: Any = False,
    right: Any = True,
    dig_lab: Any = 3,
    ordered_result: Any = False,
) -> Value:
    values, edges = column(x), np.sort(column(breaks))
    if len(edges) == 1:
        low, high = call.learn(values, lambda v, _: [float(v.min()), float(v.max())])
        edges = np.linspace(low, high, whole(edges, "The number of intervals", 2, limits.LEVELS) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    limits.check_limit(len(edges) - 1, limits.LEVELS, "It has", "intervals", "Use fewer breaks.")
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise DataError(f"The breaks {listing(edges)} are not all different. Use fewer intervals.")
    closed_right, lowest = flag(right, "right"), flag(include_lowest, "include.lowest")
    codes = np.searchsorted(edges, values, side="left" if closed_right else "right") - 1
    if lowest:
        codes[values == edges[0 if closed_right else -1]] = 0 if closed_right else len(edges) - 2
    codes[codes >= len(edges) - 1] = -1
    if call.per_row and (outside := (codes < 0) & ~np.isnan(values)).any():
        call.outside[call.node.text] = outside, edges[0], edges[-1]
    if isinstance(labels, Logical) and not flag(labels, "labels"):
        return np.where(codes < 0, np.nan, codes + 1)
    names = _interval_names(edges.tolist(), closed_right, lowest, whole(dig_lab, "dig.lab", 1, 17))
    if labels is not None and len(names := _label_list(labels)) != len(edges) - 1:
        raise DataError(f"There are {len(names)} labels for {len(edges) - 1} intervals.")
    ranked = flag(ordered_result, "ordered_result")
    return _renamed(Factor(codes, tuple(names), ordered=ranked, trend=True), names)


def with_contrast(
    call: Call, x: Value, contrast: Any = None, levels: Any = None, base: Any = None, *, how_many: Any = None
) -> Factor:
    """R's `C`, whose third argument is how many contrasts to keep, and patsy's, whose third is the levels."""
    if levels is not None and not np.ndim(cells(levels)):
        levels, how_many = None, levels
    made = factor(call, x, levels)
    if isinstance(contrast, Matrix):
        contrast = pd.DataFrame(contrast.values.T, columns=list(contrast.suffixes))
    elif isinstance(contrast, Factor):
        contrast = "".join(labels(contrast))
    chosen = None if contrast is None else as_contrast(call.node.parts[0].text, contrast)
    if base is not None:
        chosen = r_treatment(call, base=base)
    if how_many is not None:
        chosen = chosen or Contrast("poly" if made.ordered else "treatment")
        chosen = replace(chosen, kept=whole(how_many, "how.many", 1, limits.BASIS_SIZE))
    if chosen is None:
        return replace(made, trend=bool(made.trend))
    is_from_r = len(call.node.parts) > 1 and call.node.parts[1].text.removeprefix("contr.") in SCHEMES
    if is_from_r and base is None and how_many is None and call.transforms.learning:
        chosen = replace(chosen, level_count=len(call.transforms.used(made)))
    return replace(made, contrast=replace(chosen, completed=chosen.scheme == "matrix"))


def _leaving_out(scheme: str, level: Any) -> Contrast:
    """As in patsy, a level is given by its value or, failing that, by its position from 0."""
    if level is None:
        return Contrast(scheme)
    name = "".join(labels(level))
    is_position = not isinstance(level, Factor) and name.lstrip("-").isdigit()
    return Contrast(scheme, name, int(name) if is_position else None)


def patsy_treatment(call: Call, reference: Any = None) -> Contrast:
    return _leaving_out("treatment", reference)


def patsy_sum(call: Call, omit: Any = None) -> Contrast:
    return _leaving_out("sum", omit)


def r_treatment(call: Call, n: Any = None, base: Any = 1) -> Contrast:
    if n is None or np.ndim(cells(n)):
        return Contrast(position=whole(base, "base", 1, limits.LEVELS) - 1)
    # Given a count of levels, R numbers the columns.
    count = whole(n, "n", 2, limits.BASIS_SIZE)
    kept = np.delete(np.arange(count), whole(base, "base", 1, count) - 1)
    return replace(as_contrast("", np.eye(count)[:, kept]), suffixes=tuple(map(str, kept + 1)))


CONTRASTS = {
    spelling: Contrast(scheme)
    for scheme in SCHEMES
    for spelling in (scheme, f"contr.{scheme}", scheme.capitalize())
} | {"contr.SAS": Contrast(position=-1), "SAS": Contrast(position=-1)}


def named_contrast(call: Call, n: Any = None) -> Contrast:
    """Such as `contr.sum(3)` or `Helmert()`. The levels that occur settle the size."""
    return CONTRASTS[call.node.value]
