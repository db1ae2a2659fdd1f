"""Compare the log-likelihood of mixed models with lme4's and glmmTMB's on small random designs.

    python tests/benchmarks/highest_peaks.py [--first N] [--count N] [--keep FILE]

Linear models go to lme4, and the others to glmmTMB by Laplace's method. `--keep` stores R's answers.
"""

import argparse
import collections
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from harness import print_header, print_row, rscript

import glmkit as gk

sys.path.insert(0, str(Path(__file__).parents[1]))
from random_designs import random_case


def in_r(cases):
    with tempfile.TemporaryDirectory() as folder:
        pd.concat({seed: case.data for seed, case in cases.items()}, names=["seed"]).to_csv(
            f"{folder}/rows.csv"
        )
        listed = pd.DataFrame(cases.values(), pd.Index(cases, name="seed")).drop(columns="data")
        listed.to_csv(f"{folder}/cases.csv")
        subprocess.run([rscript(), Path(__file__).with_suffix(".R"), folder], check=True, capture_output=True)
        return pd.read_csv(f"{folder}/found.csv", index_col="seed")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    cases = {seed: random_case(seed) for seed in range(given.first, given.first + given.count)}
    found = pd.read_csv(given.keep, index_col="seed") if given.keep and given.keep.exists() else in_r(cases)
    if given.keep:
        found.to_csv(given.keep)
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    counts = collections.defaultdict(collections.Counter)
    for seed, case in cases.items():
        if case.family == "gaussian":
            fit, own = gk.lmer(case.formula, case.data, reml=case.reml), counts["lmer, against lme4"]
        else:
            fit = gk.glmer(case.formula, case.data, case.family, link=case.link, quadrature=1)
            own = counts["glmer, against glmmTMB"]
        gap = fit.llf - found.loglik[seed]
        own.update(
            {
                "designs": 1,
                "singular": fit.singular,
                "not converged": not fit.converged,
                "lower": gap < -1e-4,
                "higher": gap > 1e-4,
                "R warned": found.warned[seed],
                "R failed": pd.isna(gap),
            }
        )
        if gap < -1e-4 or not fit.converged:
            print(
                f"Seed {seed}: {gap:.5f}, converged={fit.converged}, {case.family} {case.link} {case.formula}"
            )
    print_header("fit", *next(iter(counts.values())))
    for name, own in counts.items():
        print_row(name, *map(int, own.values()))


if __name__ == "__main__":
    main()
