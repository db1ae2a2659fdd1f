"""Threads change no digit, and leave the limits on BLAS and the warning filters as they were."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import glmkit as gk
from glmkit import errors, threads
from glmkit.report import progress


def counts(size, columns=3):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(size, columns))).add_prefix("x")
    return data.assign(g=rng.choice(list("abcdefg"), size), y=rng.poisson(np.exp(data.x0 / 3)))


def limits():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


@pytest.fixture
def workers(monkeypatch):
    def use(count):
        monkeypatch.setattr(threads, "worker_count", lambda: count)
        threads._pool.cache_clear()

    threads.worker_count()  # loads SciPy's BLAS
    yield use
    threads._pool.cache_clear()


@pytest.mark.parametrize(("size", "columns"), [(9000, 40), (15_000, 3), (30_000, 3), (300_000, 3)])
def test_results_are_the_same_bits_on_any_number_of_threads(workers, size, columns):
    data, results = counts(size, columns), set()
    for count in (1, 2, 3, 8):
        workers(count)
        with threadpool_limits(min(count, 3), "blas"):
            fit = gk.glm("y ~ .", data, "poisson", cov_type="HC0")
            net = gk.elastic_net("y ~ .", data, family="poisson", penalty=0.01)
            results.add(np.hstack([fit.params, fit.bse, fit.deviance, fit.predict(), net.params]).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("size", [1, 5, 16, 101])
def test_fold_keeps_the_order_and_the_grouping(workers, count, size):
    def grouping():
        return threads.fold(lambda item: item, range(size), lambda left, right: (left, right))

    workers(count)
    assert threads.each(lambda item: item, range(size)) == list(range(size))
    with threads.serial():
        alone = grouping()
    assert grouping() == alone


class PerThread(threading.local):
    """A library with a limit for each thread, as MKL has."""

    internal_api, num_threads = "mkl", 4

    def set_num_threads(self, limit):
        self.num_threads = limit


def test_the_first_holder_may_leave_first(workers, monkeypatch):
    mkl, (found, count) = PerThread(), threads._blas()
    monkeypatch.setattr(threads, "_blas", lambda: ([*found, mkl], count))
    entered, left = threading.Event(), threading.Event()

    def second():
        with threads.single_blas():
            entered.set()
            left.wait()
            inside = {*limits(), mkl.num_threads}
        return inside, mkl.num_threads

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = limits()
        with threads.single_blas():
            other = pool.submit(second)
            entered.wait()
        left.set()
        assert other.result() == ({1}, 4)
        assert (limits(), mkl.num_threads) == (before, 4)


def test_concurrent_and_dask_fits_lift_the_limit(workers):
    data = counts(25_000)
    lazy = dd.from_pandas(data, 6)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = limits()
        list(pool.map(lambda rows: gk.glm("y ~ x0", rows, "poisson"), [data, lazy, data, data] * 2))
        assert limits() == before


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("at", [0, 15])
def test_an_error_on_any_thread_lifts_the_limit(workers, error, at):
    def work(item):
        if item == at:
            raise error
        return np.ones(100_000).sum()

    workers(4)
    with threadpool_limits(2, "blas"):
        before = limits()
        with pytest.raises(error):
            threads.each(work, range(16))
        assert limits() == before


def test_silence_reaches_the_pool(workers):
    workers(2)
    both = threading.Barrier(2, timeout=60)

    def work(item):
        both.wait()
        errors.warn("doubt")

    with warnings.catch_warnings(action="error"), errors.silenced():
        threads.each(work, range(2))


@pytest.mark.parametrize("allowed", [0, 1])
def test_fits_where_threads_cannot_start(workers, monkeypatch, allowed):
    start, left = threading.Thread.start, [None] * allowed

    def limited(thread):
        with suppress(IndexError):
            left.pop()
            return start(thread)
        raise RuntimeError("can't start new thread")

    workers(4)
    monkeypatch.setattr(threading.Thread, "start", limited)
    monkeypatch.setattr(progress, "DELAY_SECONDS", -1)
    data = counts(100_000)
    with warnings.catch_warnings(action="error"):
        assert gk.glm("y ~ 1", data, "poisson").params.iloc[0] == pytest.approx(np.log(data.y.mean()))


@pytest.mark.parametrize(("asked", "expected"), [("1", 1), ("3,2", 3), ("64", 8)])
def test_omp_num_threads_counts_without_a_known_blas(asked, expected):
    code = (
        "import threadpoolctl as t; select = t.ThreadpoolController.select\n"
        "t.ThreadpoolController.select = lambda self, **_: select(self, user_api='none')\n"
        "from glmkit import threads; print(threads.worker_count())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"OMP_NUM_THREADS": asked}
    )
    assert int(printed) == expected


def test_the_bar_in_a_notebook_without_widgets_is_text(monkeypatch, capsys):
    from tqdm import notebook

    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(notebook, "IProgress", None)
    monkeypatch.setattr(progress, "DELAY_SECONDS", -1)
    with warnings.catch_warnings(action="error"), progress.progress("Working", 2) as bar:
        bar.advance()
    assert "Working" in capsys.readouterr().err


def test_the_source_leaves_the_warning_filters_alone():
    words = ("catch_warnings", "simplefilter", "filterwarnings", "warnings.filters", "showwarning")
    files = Path(gk.__file__).parent.rglob("*.py")
    assert not [(file.name, word) for file in files for word in words if word in file.read_text("utf-8")]
