"""Fit Parquet data larger than the workers' memory, then race dask-glm's Newton solver.

    python tests/benchmarks/larger_than_memory.py

"parquet" writes 6.6 GB to a temporary folder (TMPDIR chooses where), and fits a tenth of its partitions and then
all of them, each on two new workers of one thread and 1 GB. Passes count every reading of the files, of however
few columns. The error is the largest distance from a true coefficient, in standard errors.

"dask-glm" holds 4 million rows of 20 numeric columns in memory, as a frame for glmkit and as an array for
dask-glm, and runs both on the same scheduler. --rows sets the size of both parts.
"""

import functools
import logging
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from harness import best_time, duration, megabytes, options, peak_memory, print_header, print_row, times

import glmkit as gk
from glmkit.fitting.dask.partitions import Partitioned

PARQUET_ROWS, RACE_ROWS, PARTITION_ROWS = 40_000_000, 4_000_000, 250_000
SLOPES = {f"x{number}": (-1) ** number * number / 25 for number in range(1, 21)}
LEVELS = {"region": 30, "brand": 12, "band": 5}
EFFECTS = {name: np.sin(np.arange(count)) / 3 for name, count in LEVELS.items()}
INTERCEPT = -0.5
TRUTH = pd.Series(
    {"(Intercept)": INTERCEPT, **SLOPES}
    | {f"{name}L{level:02}": EFFECTS[name][level] for name in LEVELS for level in range(1, LEVELS[name])}
)
MOST_ERROR, MOST_GROWTH, LEAST_RATIO = 5, 12, 4
MEMORY_NOISE = 1.1  # a peak within this factor of another counts as the same


def make_partition(number, rows, seed, factors=()):
    random = np.random.default_rng([seed, number])
    x = random.random((len(SLOPES), rows)) - 0.5
    frame = pd.DataFrame(x.T, columns=list(SLOPES), copy=False)
    link = INTERCEPT + np.array(list(SLOPES.values())) @ x
    for name in factors:
        codes = random.integers(LEVELS[name], size=rows)
        frame[name] = pd.Categorical.from_codes(codes, [f"L{level:02}" for level in range(LEVELS[name])])
        link += EFFECTS[name][codes]
    return frame.assign(y=(random.logistic(size=rows) < link).astype(np.int8))


def write_partition(folder, rows, seed, number):
    """Its path and its size in memory."""
    frame, path = make_partition(number, rows, seed, LEVELS), f"{folder}/part.{number}.parquet"
    frame.to_parquet(path, compression=None, use_dictionary=list(LEVELS), write_statistics=False)
    return path, frame.memory_usage(deep=True).sum()


@contextmanager
def two_workers(memory_limit):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health page is served regardless
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        yield client


def fit_logistic(frame):
    fit = gk.glm("y ~ .", frame, "binomial")
    return fit.params, fit.bse


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def fit_files(paths, seed):
    """The seconds, passes, workers' peak memory and error of a fit, and whether a worker was lost."""
    with two_workers("1GB") as client:
        workers = client.run(os.getpid)
        fit_logistic(
            dd.from_map(make_partition, range(4), rows=5_000, seed=seed, factors=tuple(LEVELS))
        )  # imports
        with mock.patch.object(Partitioned, "scan", autospec=True, side_effect=Partitioned.scan) as scan:
            seconds, (params, errors) = timed(lambda: fit_logistic(dd.read_parquet(paths)))
        peak = max(filter(None, client.run(peak_memory).values()), default=None)
        error = ((params - TRUTH) / errors).abs().max(skipna=False)
        return seconds, scan.call_count, peak, error, client.run(os.getpid) != workers


def scale(rows, seed):
    count = 10 * max(round(rows / PARTITION_ROWS / 10), 1)
    print_header("rows", "in memory", "time", "passes", "a worker's peak", "error", "growth", "flags")
    right, before = True, None
    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(2) as pool:
            write = functools.partial(write_partition, folder, rows // count, seed)
            paths, sizes = zip(*pool.map(write, range(count)), strict=True)
        if hasattr(os, "sync"):
            os.sync()  # so that no fit competes with the writing
        for used in (count // 10, count):
            seconds, passes, peak, error, lost = fit_files(list(paths[:used]), seed)
            flags = {
                "wrong estimates": not error < MOST_ERROR,
                "a worker was lost": lost,
                f"grows over {MOST_GROWTH}×": before and seconds / before[0] > MOST_GROWTH,
                "more memory": before and peak and peak > MEMORY_NOISE * before[1],
            }
            print_row(
                f"{used * (rows // count):,}",
                megabytes(sum(sizes[:used])),
                duration(seconds),
                passes,
                megabytes(peak),
                f"{error:.1f}",
                times(seconds / before[0]) if before else "",
                ", ".join(flag for flag, raised in flags.items() if raised),
            )
            right, before = right and error < MOST_ERROR and not lost, (seconds, peak)
    return right


def race_on(scheduler, rows, seed, with_peers):
    def best(work):
        answers = []

        def once():
            seconds, answer = timed(work)
            answers.append(answer)
            return seconds

        once()  # loads the libraries on the workers
        return best_time(once, 3), answers[-1]

    def held(collection):
        collection = collection.persist()
        if scheduler != "threads":
            wait(collection)
        return collection

    count = max(rows // PARTITION_ROWS, 2)
    frame = held(dd.from_map(make_partition, range(count), rows=rows // count, seed=seed))
    seconds, (params, _) = best(lambda: fit_logistic(frame))
    start = scheduler, f"{rows:,}", duration(seconds)
    if not with_peers:
        print_row(*start, *[""] * 5)
        return True
    from dask_glm.algorithms import newton

    def arrays():
        x = frame.assign(one=1.0)[["one", *SLOPES]].to_dask_array(lengths=True)
        return held(x), held(frame["y"].to_dask_array(lengths=True))

    taken, theirs = best(lambda: newton(*arrays()))  # from the same frame, with its defaults
    x, y = arrays()
    bare, _ = best(lambda: newton(x, y, normalize=False))
    difference = np.abs(params.to_numpy() - theirs).max()
    agrees = difference < 1e-6
    verdict = "answers differ" if not agrees else "met" if taken / seconds >= LEAST_RATIO else "missed"
    print_row(
        *start,
        duration(taken),
        times(taken / seconds),
        times(LEAST_RATIO),
        f"{difference:.0e}",
        verdict,
        times(bare / seconds),
    )
    return agrees


def race(rows, seed, with_peers):
    print_header(
        "scheduler",
        "rows",
        "glmkit",
        "dask-glm",
        "ratio",
        "target",
        "difference",
        "verdict",
        "ratio to its bare iteration",
    )
    agreed = []
    for scheduler, context in {"two workers": two_workers(None), "threads": nullcontext()}.items():
        with context:
            agreed.append(race_on(scheduler, rows, seed, with_peers))
    return all(agreed)


def main():
    args = options(__doc__, None).parse_args()
    right = []
    if args.only.lower() in "parquet":
        right += [scale(rows, args.seed) for rows in args.rows or [PARQUET_ROWS]]
    if args.only.lower() in "dask-glm":
        right += [race(rows, args.seed, args.peers) for rows in args.rows or [RACE_ROWS]]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
