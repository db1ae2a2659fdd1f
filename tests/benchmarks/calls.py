"""Time every public call at several sizes, beside its fastest counterpart in R or Python.

    python tests/benchmarks/calls.py --claims freMTPL2freq.csv

A time is the best of up to five runs. A verb gets a new fit for each run, made off the clock, and so pays for
whatever the fit had left uncomputed. In rows named "fit + ...", R's glm() has already done that work, so both
times include the fit. Memory is glmkit's peak above what the process held before the call (Linux only).
Growth is the cost of ten times the rows, since the previous size. R is Rscript on PATH, or GLMKIT_RSCRIPT.
"""

import functools
import math
import os
import re
import sys
import tempfile
import warnings
from contextlib import contextmanager

import pandas as pd
from call_table import (
    CALLS,
    CLAIMS_CALL,
    FEWEST_ROWS,
    FRESH,
    KEPT,
    MIXED,
    MOST_ROWS,
    NAMES,
    R_FIT,
    WITH_FIT,
    make_data,
)
from harness import (
    PythonSession,
    RSession,
    best_time,
    duration,
    megabytes,
    options,
    print_header,
    print_row,
    rscript,
    times,
)

TRIAL_ROWS = 1_000  # always run first: it loads the libraries and shows which peers will be slow
PROBE_ROWS = 10_000
MOST_GROWTH, LEAST_RATIO = 12, 2
NOISE_SECONDS = 0.005  # growth is not flagged in calls as short as this


class Benchmark:
    def __init__(self, args):
        self.args, self.rows, self.flagged, self.failed = args, 0, [], False
        self.previous = {}  # by call's name or by peer: the rows and seconds of its last run

    def measure(self, session, code):
        if self.rows == TRIAL_ROWS:
            session.time(code)
        session.extra_memory = None
        return best_time(functools.partial(session.time, code), self.args.seconds)

    def over_budget(self, peer, rows):
        last_rows, seconds = self.previous.get(peer, (1, 0))
        return seconds * rows / last_rows > self.args.budget

    def peer_time(self, peer, within_budget=True):
        """None where the peer's last time, scaled by the rows, is over the budget."""
        rows, seconds = self.previous.get(peer, (1, 0))
        if rows == self.rows:
            return seconds
        if within_budget and self.over_budget(peer, self.rows):
            return None
        self.previous[peer] = self.rows, self.measure(self.sessions[peer.language], peer.code)
        return self.previous[peer][1]

    def fastest_peer(self, name, peers):
        """Its name and its time, or else why there is no time."""
        found, reason = [], "skipped"
        for peer in peers:
            try:
                if (seconds := self.peer_time(peer)) is not None:
                    fitting = self.peer_time(R_FIT, within_budget=False) if name.startswith(WITH_FIT) else 0
                    found.append((seconds + fitting, peer.name))
            except Exception as error:
                self.failed, reason = True, "failed"
                print(f"{name}: {peer.name} failed: {error}", file=sys.stderr)
        return min(found, default=(reason, peers[0].name))[::-1]

    def cells(self, name, code, *peers):
        python, flags = self.sessions["Python"], []
        seconds, memory = self.measure(python, code), python.extra_memory
        growth = peer = peer_time = ratio = ""
        if name in self.previous:
            rows, before = self.previous[name]
            factor = (seconds / before) ** (1 / math.log10(self.rows / rows))
            growth = times(factor)
            if factor > MOST_GROWTH and seconds > NOISE_SECONDS:
                flags.append(f"grows {growth}")
        self.previous[name] = self.rows, seconds
        if peers and self.args.peers:
            peer, peer_time = self.fastest_peer(name, peers)
            if not isinstance(peer_time, str):
                if peer_time / seconds < LEAST_RATIO:
                    flags.append(f"under {LEAST_RATIO}×")
                peer_time, ratio = duration(peer_time), times(peer_time / seconds)
        return duration(seconds), megabytes(memory), growth, peer, peer_time, ratio, ", ".join(flags)

    @contextmanager
    def working_on(self, frame):
        self.rows = len(frame)
        with tempfile.TemporaryDirectory() as folder, RSession(frame, mixed=MIXED) as r:
            python = PythonSession(NAMES | {"d": frame, "folder": folder}, KEPT, FRESH)
            self.sessions = {"Python": python, "R": r}
            yield

    def probe(self, calls, rows):
        """Time again, on more rows, the peers whose fixed cost alone may have put `rows` over the budget."""
        with self.working_on(make_data(PROBE_ROWS, self.args.seed)):
            for name, _, *peers in calls:
                if doubtful := [peer for peer in peers if self.over_budget(peer, rows)]:
                    self.fastest_peer(name, doubtful)

    def run(self, frame, calls, shown=True):
        with self.working_on(frame):
            for name, *rest in calls:
                if not FEWEST_ROWS.get(name, 0) <= self.rows <= MOST_ROWS.get(name, math.inf):
                    continue
                try:
                    cells = self.cells(name, *rest)
                except Exception as error:
                    self.failed, cells = True, (*[""] * 6, f"failed: {error!r}")
                if shown:
                    print_row(name, f"{self.rows:,}", *cells)
                    if cells[-1]:
                        self.flagged.append(f"- {name}, {self.rows:,} rows: {cells[-1]}")


def main():
    parser = options(__doc__, [1_000, 100_000, 1_000_000])
    parser.add_argument("--budget", type=float, default=3, help="skip a peer likely to take more seconds (3)")
    parser.add_argument("--seconds", type=float, default=0.15, help="repeat a call for this long (0.15)")
    parser.add_argument("--claims", metavar="CSV", help="the freMTPL2freq motor claims data")
    args = parser.parse_args()
    if min(args.rows) < TRIAL_ROWS:
        parser.error(f"--rows must be at least {TRIAL_ROWS}")
    calls = [call for call in [*CALLS, CLAIMS_CALL] if re.search(args.only, call[0], re.IGNORECASE)]
    if args.peers and any(peer.language == "R" for call in calls for peer in call[2:]):
        rscript()
    os.environ["MPLBACKEND"] = "agg"
    warnings.simplefilter("ignore")

    benchmark = Benchmark(args)
    print_header("call", "rows", "glmkit", "memory", "growth", "peer", "peer's time", "ratio", "flags")
    if simulated := [call for call in calls if call is not CLAIMS_CALL]:
        for rows in sorted({TRIAL_ROWS, *args.rows}):
            if benchmark.rows < PROBE_ROWS < rows:
                benchmark.probe(simulated, rows)
            benchmark.run(make_data(rows, args.seed), simulated, shown=rows in args.rows)
    if args.claims and CLAIMS_CALL in calls:
        benchmark.run(pd.read_csv(args.claims), [CLAIMS_CALL])
    print(f"\n{len(benchmark.flagged)} flagged.\n", *benchmark.flagged, sep="\n")
    return int(benchmark.failed)


if __name__ == "__main__":
    sys.exit(main())
