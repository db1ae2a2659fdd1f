"""Runs work on a pool of threads, with BLAS held to one thread so that the two do not compete."""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np

from glmkit.arrays import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

# Every sum is cut into this many shares, however many threads run them. More threads than this would
# mostly wait for the interpreter lock.
SHARES = 8
_MOST_SCRATCH = 1_000_000
_lock = threading.Lock()
_holders: set[int] = set()  # the threads inside single_blas()
_shared: dict[Any, int] = {}  # the process-wide limits that the last of them puts back
_local = threading.local()
_serial: ContextVar[bool] = ContextVar("serial", default=False)


@functools.cache
def _blas() -> tuple[list[Any], int]:
    """The BLAS libraries, and how many threads they were allowed at first. Call it under the lock."""
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own, which must be loaded to be seen)
    from threadpoolctl import ThreadpoolController

    # glibc hands big temporaries back to the system, at a page fault per 4 kB, until it has
    # seen a bigger one freed. This block is never touched, so it costs nothing.
    np.empty(30_000_000, dtype=np.uint8)
    found = [
        each for each in ThreadpoolController().select(user_api="blas").lib_controllers if each.num_threads
    ]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    otherwise = int(asked) if asked.isdecimal() and int(asked) else cores
    return found, max((library.num_threads for library in found), default=otherwise)


def worker_count() -> int:
    """As many threads as BLAS would have used, which honours OMP_NUM_THREADS and its like."""
    with _lock:
        return min(_blas()[1], SHARES)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """The caller's helpers. All start now, as a later failure to start one would strand a task in the queue."""
    count, started = max(worker_count() - 1, 1), threading.Event()
    pool = ThreadPoolExecutor(count, thread_name_prefix="glmkit")
    try:
        for _ in range(count):
            pool.submit(started.wait)
    except RuntimeError:  # Pyodide, or a limit on processes
        pool.shutdown(wait=False)
    finally:
        started.set()
    return pool


def _set_limit(library: Any, limit: int) -> None:
    # threadpoolctl 3.8 heeds only the thread that last set OpenBLAS's limit, until that claim is cleared.
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(limit)
    clear(force=True)


def _restore(limits: dict[Any, int]) -> None:
    for library, limit in limits.items():
        if library.num_threads == 1:  # else someone has set another since
            _set_limit(library, limit)
    limits.clear()


def _after_fork() -> None:
    """A forked child inherits the pool, the lock and the limits of threads that are gone."""
    global _lock
    _lock = threading.Lock()
    _pool.cache_clear()
    _holders.intersection_update({threading.get_ident()})
    if not _holders:
        _restore(_shared)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def single_blas() -> Iterator[None]:
    """Hold BLAS to one thread.

    OpenBLAS without OpenMP has one limit for the process, which the last holder to leave lifts. Any other
    library's may be per thread, as MKL's is, so the thread that lowered it lifts it.
    """
    if (me := threading.get_ident()) in _holders:
        yield
        return
    own: dict[Any, int] = {}
    try:
        with _lock:
            _holders.add(me)
            for library in _blas()[0]:
                if (limit := library.num_threads) > 1:
                    shared = library.internal_api == "openblas" and library.threading_layer != "openmp"
                    (_shared if shared else own)[library] = limit
                    _set_limit(library, 1)
        yield
    finally:
        _holders.discard(me)  # before the lock, since Ctrl-C can break off the wait for it
        with _lock:
            _restore(own)
            if not _holders:
                _restore(_shared)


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


def _cut(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    count = min(most, len(items))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def fold(
    work: Callable[[Item], Result], items: Sequence[Item], combine: Callable[[Result, Result], Result]
) -> Result:
    """Combine `work(item)` within each share and then over the shares, so that rounding is always the same."""
    shares, stopped = _cut(items, SHARES), False

    def run(share: Sequence[Item]) -> Result:
        result = work(share[0])
        for item in share[1:]:
            if stopped:
                break
            result = combine(result, work(item))
        return result

    def run_alone(lot: Sequence[Sequence[Item]]) -> list[Result]:
        with serial():
            return [run(share) for share in lot if not stopped]

    with single_blas(), np.errstate(all="ignore"):
        lots = [shares] if _serial.get() else _cut(shares, worker_count())
        if len(lots) == 1:
            return functools.reduce(combine, map(run, shares))
        others: dict[int, Future[list[Result]]] = {}
        try:
            with suppress(RuntimeError):  # the pool has no threads, or the interpreter is closing
                for i in range(1, len(lots)):  # the context holds errstate and the silenced warnings
                    others[i] = _pool().submit(copy_context().run, run_alone, lots[i])
            results = (  # what no helper has begun is done here
                others[i].result() if i in others and not others[i].cancel() else run_alone(lot)
                for i, lot in enumerate(lots)
            )
            return functools.reduce(combine, itertools.chain.from_iterable(results))
        finally:
            stopped = True  # after Ctrl-C or an error, the helpers give up at their next item
            if running := [other for other in others.values() if not (other.done() or other.cancel())]:
                wait(running)  # they hold the limit on BLAS


def each(work: Callable[[Item], Result], items: Sequence[Item], parallel: bool = True) -> list[Result]:
    """`work(item)` for every item, on the pool if that is worth its overhead."""
    if not (parallel and items):
        return [work(item) for item in items]
    return fold(lambda item: [work(item)], items, list.__iadd__)
