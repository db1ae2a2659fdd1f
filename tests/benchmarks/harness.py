"""What the benchmarks share: options, timing, peak memory, a Markdown table, and sessions that run code."""

import argparse
import ast
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MOST_REPEATS = 5


def options(description, rows):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows whose name holds this text")
    parser.add_argument("--rows", type=int, nargs="+", default=rows, metavar="N", help="sizes of the data")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="time glmkit alone")
    return parser


def print_row(*cells):
    print("|", " | ".join(str(cell).replace("|", r"\|") for cell in cells), "|", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def megabytes(size):
    return "" if size is None else f"{size / 1e6:,.0f} MB"


def best_time(timed, seconds):
    """The least of a few timings. Repeats stop once they, with their preparation, have taken `seconds`."""
    deadline, found = time.perf_counter() + seconds, [timed()]
    while len(found) < MOST_REPEATS and time.perf_counter() < deadline:
        found.append(timed())
    return min(found)


def peak_memory():
    """The most bytes that this process has held. Only Linux tells."""
    with suppress(OSError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return None


def reset_peak_memory():
    """Start the peak again from the present use, and return that."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # freed pages would otherwise be used again unseen
        Path("/proc/self/clear_refs").write_text("5")
        return peak_memory()
    return None


class Peer(NamedTuple):
    language: str
    name: str
    code: str
    answer: str = ""  # an expression of `result`, to compare with glmkit's


def in_r(name, code, answer=""):
    return Peer("R", name, code, answer)


def in_python(name, code, answer=""):
    return Peer("Python", name, code, answer)


class PythonSession:
    """Times expressions. The inputs that they name are made first, off the clock.

    `kept` inputs are made once. `fresh` ones are made for every run, since a fit remembers what it has computed.
    """

    def __init__(self, names, kept=None, fresh=None):
        self.names, self.kept, self.fresh = dict(names), kept or {}, fresh or {}
        self.extra_memory = None

    def _prepared(self, code):
        tree, scope = ast.parse(code, mode="eval"), {}
        for name in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}):
            if name in self.fresh:
                scope[name] = self.value(self.fresh[name])
            elif name in self.kept and name not in self.names:
                self.names[name] = self.value(self.kept[name])
        return compile(tree, "<benchmark>", "eval"), self.names | scope

    def value(self, code):
        return eval(*self._prepared(code))

    def time(self, code):
        self.names.pop("result", None)
        compiled, scope = self._prepared(code)
        before = reset_peak_memory() if self.extra_memory is None else None
        began = time.perf_counter()
        self.names["result"] = eval(compiled, scope)
        seconds = time.perf_counter() - began
        if before is not None:
            self.extra_memory = peak_memory() - before
        return seconds


def rscript():
    command = shutil.which(os.environ.get("GLMKIT_RSCRIPT", "Rscript"))
    return command or sys.exit("No R found. Put Rscript on PATH, set GLMKIT_RSCRIPT, or pass --no-peers.")


class RSession:
    """One R process that holds the frame as `d`. It starts when first asked; see peers.R."""

    def __init__(self, frame, **strings):
        self.frame, self.strings, self.process = frame, strings, None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process:
            self.process.kill()
            self.process.wait()

    def _start(self):
        import polars as pl

        command = [rscript(), "--vanilla", Path(__file__).with_name("peers.R")]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        factors = " ".join(self.frame.select_dtypes("category"))
        with tempfile.TemporaryDirectory() as folder:
            pl.from_pandas(self.frame).write_csv(path := f"{folder}/data.csv")
            self.time(f"d <- read_frame({json.dumps(path)}, {json.dumps(factors)})")
        for name, text in self.strings.items():
            self.time(f"{name} <- {json.dumps(text)}")

    def _ask(self, kind, code):
        if not self.process:
            self._start()
        print(kind, code, sep="\t", file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            status, _, reply = line.strip().partition("\t")
            if status == "<answer>":
                return [float(number) for number in reply.split()]
            if status == "<error>":
                raise RuntimeError(reply)
        self.process = None
        raise RuntimeError("R stopped")

    def value(self, code):
        return self._ask("value", code)

    def time(self, code):
        return self._ask("time", code)[0]
