"""A progress bar that appears only once work has lasted a couple of seconds."""

import os
import sys
import threading
import time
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
    thread: int = field(default_factory=threading.get_ident)
    bar: Any = None

    def advance(self, steps: int = 1) -> None:
        self.done += steps
        if self.bar is not None:
            self.bar.update(steps)
        elif time.monotonic() - self.began > DELAY_SECONDS:
            unit = " steps" if self.steps else " passes"
            self.bar = _bar(desc=self.label, total=self.steps, initial=self.done, unit=unit)


def _bar(**options: Any) -> Any:
    """A widget where one can be shown, else text. tqdm.auto would choose too, but warns without ipywidgets."""
    from tqdm import std

    kind, in_kernel = std.tqdm, "ipykernel" in sys.modules
    if in_kernel and not any(name == "QT_API" or name.startswith("SPYDER") for name in os.environ):
        from tqdm import notebook

        kind = notebook.tqdm if notebook.IProgress else kind
    unwatched = type("Bar", (kind,), {"monitor_interval": 0})  # tqdm warns if its monitor thread cannot start
    # None keeps the bar out of logs and pipes, but would also keep it out of a notebook.
    return unwatched(**options, disable=False if in_kernel else None, leave=False, miniters=1)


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
    # The pool's threads share the caller's context, and would race to open the bar.
    if (current := _outermost.get()) is not None and current.thread == threading.get_ident():
        current.advance(0 if current.steps else passes)
