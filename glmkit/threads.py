"""Runs work on a pool of threads, with BLAS held to one thread so that the two do not compete."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from glmkit.arrays import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_limits = ExitStack()
_holders = 0
_local = threading.local()
_MOST_SCRATCH = 1_000_000
_serial: ContextVar[bool] = ContextVar("serial", default=False)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own, which must be loaded to be seen)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def worker_count() -> int:
    """As many threads as BLAS would have used, which honours OMP_NUM_THREADS and its like."""
    allowed = max((library["num_threads"] for library in _blas().info()), default=os.cpu_count() or 1)
    return int(min(allowed, 8))  # beyond this the threads mostly wait for the interpreter lock


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process: a forked child inherits a pool whose threads are gone."""
    # glibc hands big temporaries back to the system, at a page fault per 4 kB, until it has
    # seen a bigger one freed. This block is never touched, so it costs nothing.
    np.empty(30_000_000, dtype=np.uint8)
    return ThreadPoolExecutor(worker_count(), thread_name_prefix="glmkit")


@contextmanager
def single_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is global, so the last holder to leave lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _pool(os.getpid())
            _limits.enter_context(_blas().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()


@contextmanager
def serial() -> Iterator[None]:
    """Keep work on this thread, which is one of several already."""
    token = _serial.set(True)
    try:
        with single_blas():
            yield
    finally:
        _serial.reset(token)


def scratch(shape: tuple[int, ...]) -> Array:
    """An array that is good until this thread next asks for one.

    Dask's workers hand freed memory straight back, so a new array for each block would cost more in page
    faults than the arithmetic on it.
    """
    size = math.prod(shape)
    if size > _MOST_SCRATCH:
        return np.empty(shape)
    if len(getattr(_local, "scratch", ())) < size:
        _local.scratch = np.empty(size)
    return np.asarray(_local.scratch[:size].reshape(shape))


def fold(
    work: Callable[[Item], Result], items: Sequence[Item], combine: Callable[[Result, Result], Result]
) -> Result:
    """Combine `work(item)` over the items in their order, so that rounding is the same in every run."""
    stop = threading.Event()

    def run(share: Sequence[Item]) -> Result:
        with np.errstate(all="ignore"):
            result = work(share[0])
            for item in share[1:]:
                if stop.is_set():
                    break
                result = combine(result, work(item))
            return result

    if len(items) == 1 or _serial.get():
        with single_blas():
            return run(items)

    def run_alone(share: Sequence[Item]) -> Result:
        with serial():
            return run(share)

    count = min(worker_count(), len(items))
    shares = [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]
    with single_blas():
        try:
            others = [_pool(os.getpid()).submit(run_alone, share) for share in shares[1:]]
            return functools.reduce(combine, (other.result() for other in others), run_alone(shares[0]))
        finally:
            stop.set()  # after Ctrl-C or an error, the other threads give up at their next item


def each(work: Callable[[Item], Result], items: Sequence[Item], parallel: bool = True) -> list[Result]:
    """`work(item)` for every item, on the pool if that is worth its overhead."""
    if not (parallel and items):
        return [work(item) for item in items]
    return fold(lambda item: [work(item)], items, list.__iadd__)
