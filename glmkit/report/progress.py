"""A progress bar that appears only once work has lasted a couple of seconds."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

DELAY_SECONDS = 2.0


@dataclass
class Progress:
    """One piece of work. It counts its own steps if it knows how many there are, else passes over the data."""

    label: str
    steps: int | None
    done: int = 0
    began: float = field(default_factory=time.monotonic)
    bar: Any = None

    def advance(self, steps: int = 1) -> None:
        self.done += steps
        if self.bar is not None:
            self.bar.update(steps)
        elif time.monotonic() - self.began > DELAY_SECONDS:
            # Without ipywidgets, tqdm warns and falls back on a bar of text, which serves as well.
            with warnings.catch_warnings(action="ignore"):
                from tqdm.auto import tqdm

            unit = " steps" if self.steps else " passes"
            # None keeps the bar out of logs and pipes, but would also keep it out of a notebook.
            disable = False if "ipykernel" in sys.modules else None
            self.bar = tqdm(
                desc=self.label, total=self.steps, initial=self.done, unit=unit, disable=disable, leave=False
            )


_outermost: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress(label: str, steps: int | None = None) -> Iterator[Progress]:
    """Track a piece of work. Work inside other work shows no bar of its own."""
    if _outermost.get() is not None:
        yield Progress(label, steps, began=float("inf"))
        return
    current = Progress(label, steps)
    token = _outermost.set(current)
    try:
        yield current
    finally:
        _outermost.reset(token)
        if current.bar is not None:
            current.bar.close()


def count_pass(passes: int = 1) -> None:
    """Note a pass over the data. With 0, only let the bar appear in the middle of a long one."""
    if (current := _outermost.get()) is not None:
        current.advance(0 if current.steps else passes)
