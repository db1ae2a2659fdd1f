"""Time clustered and survey fits against the plain fit of the same rows.

    python tests/benchmarks/robust.py

The model has eight numeric columns and a factor of five levels. A time is the best of five runs, with p-values.
"""

import functools
import timeit

import numpy as np
import pandas as pd
from harness import duration, options, print_header, print_row, times

import glmkit as gk

RIGHT = " + ".join(f"x{number}" for number in range(8)) + " + f"
SURVEY = {"sampling_weights": "w", "strata": "stratum"}
DESIGNS = {
    "plain": {},
    "30 clusters, CR2": {"cluster": "few"},
    "1,000 clusters": {"cluster": "site"},
    "clusters of 5 rows": {"cluster": "person"},
    "clusters of 5 rows, named by text": {"cluster": "name"},
    "two-way": {"cluster": "site + year"},
    "sampling weights": {"sampling_weights": "w"},
    "survey of rows, with strata and fpc": SURVEY | {"fpc": "population"},
    "survey of clusters": SURVEY | {"cluster": "site"},
    "survey of clusters, domain": SURVEY | {"cluster": "site", "subset": "x7 > -1"},
}


def make_data(rows, seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 8))).add_prefix("x")
    counts = {"few": 30, "site": 1000, "person": rows // 5, "year": 20}
    data = data.assign(**{name: random.integers(count, size=rows) for name, count in counts.items()})
    link = 0.3 * data.x0 - 0.2 * data.x1
    return data.assign(
        f=pd.Categorical(random.choice(list("abcde"), rows)),
        name="id" + data.person.astype(str),
        stratum=data.site // 20,
        population=100 * rows,
        w=random.lognormal(size=rows),
        binomial=1 * (random.logistic(size=rows) < link),
        gaussian=link + random.normal(size=rows),
    )


def pvalues(data, family, design):
    return gk.glm(f"{family} ~ {RIGHT}", data, family, **design).pvalues


def main():
    args = options(__doc__, [1_000_000]).parse_args()
    for rows in args.rows:
        data, plain = make_data(rows, args.seed), {}
        print_header(f"{rows:,} rows", "logistic", "linear")
        for name, design in DESIGNS.items():
            cells = []
            for family in ("binomial", "gaussian"):
                seconds = min(timeit.repeat(functools.partial(pvalues, data, family, design), number=1))
                cells.append(f"{duration(seconds)} ({times(seconds / plain.setdefault(family, seconds))})")
            print_row(name, *cells)


if __name__ == "__main__":
    main()
