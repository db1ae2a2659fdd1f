"""Reads actual classes beside predictions: matches their rows, and their labels across types."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, DataWarning, listing, suggestion, warn
from glmkit.formula import ambiguity, arrow, values
from glmkit.formula.snapshot import Snapshot, as_frame, read_values
from glmkit.formula.values import Factor, Value, as_factor, is_missing, label, take, to_float

MOST_CLASSES = 1000
_TRUTH = {"false": "0", "true": "1"}
_USE_CLASSES = 'Use predict(type="class"), or gk.roc(actual, score) for probabilities.'


@dataclass(frozen=True)
class Pairs:
    """The complete pairs, their index if they had one, and the positions of the incomplete ones."""

    actual: Value
    other: Value
    index: pd.Index | None
    dropped: Array


def read_pairs(actual: Any, other: Any, name: str) -> Pairs:
    """Actual classes and the values called `name`, row by row. Two Series are matched by their index."""
    actual, other = _one_column(actual, "actual"), _one_column(other, name)
    indexes = [given.index for given in (actual, other) if isinstance(given, pd.Series)]
    if len(indexes) == 2 and other.index.is_unique and len(other) < len(actual):
        # Fitted values cover only the rows that the fit used.
        other = other.reindex(actual.index) if other.index.isin(actual.index).all() else other
    count, others = len(actual), len(other)
    if len(indexes) < 2 and count != others:
        raise DataError(f"actual has {count} values but {name} has {others}. Give one for each row.")
    index = indexes[0] if indexes else None
    rows = Snapshot(pd.DataFrame(index=pd.RangeIndex(len(actual)) if index is None else index))
    first, second = read_values(actual, "actual"), rows.aligned(other, name)
    missing = is_missing(first) | is_missing(second)
    if missing.all():
        raise DataError(f"No row has both actual and {name}. Check them for missing values.")
    if missing.any():
        first, second = take(first, ~missing), take(second, ~missing)
        index = None if index is None else index[~missing]
    return Pairs(first, second, index, np.flatnonzero(missing))


def _one_column(given: Any, name: str) -> Any:
    """A Series with the user's own index, or values without one."""
    if arrow.is_column(given):
        given = arrow.converted(given)
    elif arrow.is_table(given):
        frame = as_frame(given)
        given = frame.iloc[:, 0].array if frame.shape[1] == 1 else frame
    if isinstance(given, list | tuple):
        items = np.array(given, dtype=object)
        given = pd.Series(items).infer_objects().array if items.ndim == 1 else items
    shape = np.shape(given)
    if shape[1:] == (1,):
        return given.iloc[:, 0] if isinstance(given, pd.DataFrame) else np.asarray(given)[:, 0]
    if len(shape) != 1:
        found = f"a table of shape {shape}" if shape else f"one {type(given).__name__}"
        raise DataError(f"{name} must hold one value for each row, but it is {found}. Pass a single column.")
    return given


def as_classes(value: Value, name: str) -> Factor:
    """Class labels. Zeros and ones stand for both classes, even where only one occurs."""
    if isinstance(value, np.ndarray):
        if ((ones := value == 1) | (value == 0)).all():
            return Factor(ones.view(np.int8), ("0", "1"), declared=False, originals=(0, 1))
        # Counted first, since naming a million distinct numbers is slow.
        _check_few(len(pd.unique(value)), name)
        return replace(as_factor(value), declared=False)
    factor = as_factor(value)
    _check_few(len(factor.levels), name)
    if not factor.declared:
        ambiguity.check_spelling(name, factor.levels)
    return factor


def _check_few(count: int, name: str) -> None:
    if count > MOST_CLASSES:
        raise DataError(f"{name} has {count} distinct values, so it does not hold classes. {_USE_CLASSES}")


def _meaning(level: str) -> str:
    """The same text for TRUE, "True", 1 and "1.0"."""
    number = to_float(level)
    return _TRUTH.get(level.casefold(), level.strip()) if math.isnan(number) else label(number)


def _spelt_as(level: str, levels: tuple[str, ...]) -> str:
    """The level's spelling among `levels`, or its own if it is not among them."""
    if level in levels:
        return level
    meaning = _meaning(level)
    return next((known for known in levels if _meaning(known) == meaning), level)


def find_level(positive: object, levels: tuple[str, ...]) -> int:
    """The position of the class that `positive=` names."""
    level = _spelt_as(label(positive), levels)
    if level not in levels:
        hint = suggestion(level, levels)
        raise DataError(f"positive={positive!r} is not one of the classes: {listing(levels)}.{hint}")
    return levels.index(level)


def common_classes(pairs: Pairs) -> tuple[Factor, Factor]:
    """Actual and predicted classes on the same levels, spelt as the actual ones are."""
    actual, predicted = as_classes(pairs.actual, "actual"), as_classes(pairs.other, "predicted")
    spelt = [_spelt_as(level, actual.levels) for level in predicted.levels]
    distinct = tuple(dict.fromkeys(spelt))
    own = dict(zip(spelt, predicted.originals or predicted.levels, strict=True))
    own |= dict(zip(actual.levels, actual.originals or actual.levels, strict=True))
    codes = values.move_codes(predicted.codes, [distinct.index(level) for level in spelt])
    predicted = Factor(codes, distinct, declared=predicted.declared)
    _check_comparable(actual, predicted)
    levels = _level_order(actual, predicted)
    # As in a binomial fit, unused levels do not stop two classes from being two.
    if len(used := {*actual.used_levels(), *predicted.used_levels()}) == 2:
        levels = [level for level in levels if level in used]
    originals = tuple(own[level] for level in levels)
    return replace(actual.recoded(levels), originals=originals), predicted.recoded(levels)


def _level_order(actual: Factor, predicted: Factor) -> list[str]:
    levels = list(dict.fromkeys(actual.levels + predicted.levels))
    if actual.declared or len(levels) == len(actual.levels):
        return levels
    if len(levels) == len(predicted.levels):
        return list(predicted.levels)
    numeric = not any(math.isnan(to_float(level)) for level in levels)
    return sorted(levels, key=to_float) if numeric else sorted(levels, key=values.collation_key)


def _check_comparable(actual: Factor, predicted: Factor) -> None:
    for name, one, other in (("predicted", predicted, actual), ("actual", actual, predicted)):
        fractions = [level for level in one.levels if to_float(level) % 1 > 0]
        if fractions and not set(fractions) & set(other.levels):
            raise DataError(f"{name} holds numbers such as {fractions[0]}, not classes. {_USE_CLASSES}")
    if not set(actual.levels) & set(predicted.levels):
        raise DataError(
            f"actual ({listing(actual.levels)}) and predicted ({listing(predicted.levels)}) share no label. "
            'Give both the same labels, as predict(type="class") does.'
        )
    new = [level for level in predicted.used_levels() if level not in actual.levels]
    if new and not (actual.declared and predicted.declared):
        ambiguity.check_spelling("actual with predicted", [*actual.levels, *new])
    if new and len(actual.levels) > 1:
        warn(
            f"predicted holds {listing(new)}, which actual ({listing(actual.levels)}) never does. "
            "Check that both use the same labels.",
            DataWarning,
        )
