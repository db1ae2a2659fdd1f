"""Time grouped fits on 100,000 and 1,000,000 rows, in groups of 10, with the extra memory of the larger.

python tests/benchmarks/many_groups.py
"""

import functools
import warnings

import numpy as np
import pandas as pd
from harness import PythonSession, best_time, duration, megabytes, options, print_header, print_row, times

import glmkit as gk

FITS = {
    "lmer": "gk.lmer('y ~ x + z + (1 | g)', d)",
    "lmer, nested": "gk.lmer('y ~ x + z + (1 | g) + (1 | top)', d)",
    "lmer, slopes and nested": "gk.lmer('y ~ x + z + (x | g) + (1 | top)', d)",
    "glmer, Laplace": "gk.glmer('b ~ x + z + (1 | g)', d, 'binomial', quadrature=1)",
    "lm, absorbed": "gk.lm('y ~ x + z | g + year', d)",
    "clogit": "gk.clogit('b ~ x + z + strata(g)', d)",
}


def make_data(rows, seed):
    random = np.random.default_rng(seed)
    g, (x, z) = random.permutation(rows) // 10, random.normal(size=(2, rows))
    effects = random.normal(0, 0.6, (3, rows))
    eta = 0.5 * x + effects[0, g] + effects[1, g // 20] + effects[2, g] * x / 2
    responses = {"y": eta + random.normal(size=rows), "b": 1 * (random.logistic(size=rows) < eta)}
    return pd.DataFrame(
        responses | {"x": x, "z": z, "g": g, "top": g // 20, "year": random.integers(20, size=rows)}
    )


def main():
    args = options(__doc__, [100_000, 1_000_000]).parse_args()
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    frames = [make_data(rows, args.seed) for rows in args.rows]
    print_header("fit", *(f"{rows:,} rows" for rows in args.rows), "growth", "memory")
    for name, code in FITS.items():
        if args.only.lower() in name.lower():
            sessions = [PythonSession({"gk": gk, "d": frame}) for frame in frames]
            seconds = [best_time(functools.partial(own.time, code), 5) for own in sessions]
            print_row(
                name,
                *map(duration, seconds),
                times(seconds[-1] / seconds[0]),
                megabytes(sessions[-1].extra_memory),
            )


if __name__ == "__main__":
    main()
