"""The errors and warnings that glmkit raises, and the checks on arguments that every call shares."""

import difflib
import math
import numbers
import re
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_OURS = ("glmkit", "functools", "numpy")  # the last two lend their decorators


class GlmkitError(ValueError):
    """Bad input. The message names the variable, the value and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's own lines, since glmkit's say nothing about the input."""
        frames = (
            (frame, line)
            for frame, line in traceback.walk_tb(self.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in (*_OURS, "IPython", "contextlib")
        )
        lines = traceback.StackSummary.extract(frames).format()
        return [*map(str.rstrip, lines), f"{type(self).__name__}: {self}"]


class FormulaError(GlmkitError):
    """A formula that cannot be read or evaluated."""


class DataError(GlmkitError):
    """Data that a model cannot use, or whose meaning is ambiguous."""


class LimitError(GlmkitError):
    """Input past one of the stated limits."""


class NotAvailableError(GlmkitError):
    """A verb that means nothing for this fit, or that needs something the fit lacks."""


class ModelFileError(GlmkitError):
    """A saved model that is damaged or comes from a newer release."""


class GlmkitWarning(UserWarning):
    """A doubtful result."""


class SeparationWarning(GlmkitWarning):
    """Some coefficients have no finite estimate."""


class ConvergenceWarning(GlmkitWarning):
    """The maximum was not reached, or lies on the boundary."""


class DataWarning(GlmkitWarning):
    """The data were usable, but perhaps not as the user expects."""


# A doubt about a result, with the warning that carries it.
Caveat = tuple[str, type[GlmkitWarning]]


def caller() -> tuple[FrameType, int]:
    """The nearest stack frame outside glmkit, and how many frames up it lies."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


_silenced: ContextVar[tuple[type[GlmkitWarning], ...]] = ContextVar("silenced", default=())


@contextmanager
def silenced(category: type[GlmkitWarning] = GlmkitWarning) -> Iterator[None]:
    """Hold back glmkit's warnings in this call alone. Python's own filters are shared by all threads."""
    token = _silenced.set((*_silenced.get(), category))
    try:
        yield
    finally:
        _silenced.reset(token)


def warn(message: str, category: type[GlmkitWarning] = GlmkitWarning) -> None:
    """Warn, pointing at the user's own line."""
    if not issubclass(category, _silenced.get()):
        warnings.warn(message, category, stacklevel=caller()[1])


def warn_if_unused(reason: str, **given: object) -> None:
    """Name the arguments that were `given`, though they can have no effect in this call."""
    if names := [f"{name}=" for name, is_given in given.items() if is_given]:
        warn(f"{' and '.join(names)} {'have' if names[1:] else 'has'} no effect {reason}.")


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence offering the known name nearest to a misspelt one, or nothing."""
    folded = {str(candidate).strip().casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).strip().casefold()[:100], folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def respelling(name: object, known: Iterable[object]) -> str:
    """A `suggestion` only for a slip of the hand, since a name that is merely similar means another model."""
    typed = re.sub(r"[\W_]", "", str(name).casefold()[:100])
    for candidate in known:
        own = re.sub(r"[\W_]", "", str(candidate).casefold())
        alike = own[:1] == typed[:1] and re.findall(r"\d", own) == re.findall(r"\d", typed)
        near = len(own) > 5 and abs(len(own) - len(typed)) < 2 and not typed.startswith(own)
        if alike and (
            sorted(own) == sorted(typed)
            or (near and difflib.SequenceMatcher(None, own, typed).ratio() >= 0.83)
        ):
            return f" Did you mean {candidate!r}?"
    return ""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, separated by commas."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def names_in(argument: str, given: object) -> list[str]:
    """The names in an argument that takes one or several."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names or isinstance(given, Mapping) or not all(isinstance(name, str) for name in names):
        raise GlmkitError(f"{argument} must be a text or a list of texts, not {given!r}.")
    return [str(name) for name in names]


def check_choice(
    name: str, value: object, choices: Collection[object], pointers: Mapping[str, str] | None = None
) -> None:
    """Refuse an argument that is none of its choices. `pointers` say what to use for other packages' values."""
    if not (value is None or isinstance(value, (str, numbers.Number))) or value not in choices:
        options = ", ".join(map(repr, choices))
        hint = (pointers or {}).get(str(value).casefold()) or respelling(value, choices)
        raise GlmkitError(f"{name}={value!r} is not one of {options}.{hint}")


def check_number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    closed: bool = False,
    whole: bool = False,
) -> None:
    """Refuse an argument that is not a finite number between `low` and `high` (included, if `closed`)."""
    if isinstance(value, numbers.Integral if whole else numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (low <= number <= high if closed else low < number < high):
            return
    above, below = ("at least", "at most") if closed else ("above", "below")
    bounds = [f" {word} {bound:g}" for word, bound in ((above, low), (below, high)) if math.isfinite(bound)]
    kind = "a whole number" if whole else "a number"
    raise GlmkitError(f"{name}={value!r} must be {kind}{' and'.join(bounds)}.")
