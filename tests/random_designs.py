"""Small random designs for mixed models: few groups, variances that are truly 0, and badly scaled columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd

TERMS = [
    "(1 | a)",
    "(1 | a)",
    "(x | a)",
    "(x | a)",
    "(x || a)",
    "(0 + x | a)",
    "(1 | a/b)",
    "(1 | a) + (1 | c)",
    "(x | a) + (1 | c)",
    "(x + z | a)",
    "(f | a)",
    "(x | a) + (1 | a:b)",
]
FAMILIES = ["gaussian"] * 5 + ["binomial", "trials", "poisson", "negative_binomial", "gamma"]


class Case(NamedTuple):
    formula: str
    data: pd.DataFrame
    family: str
    link: str
    reml: bool


def random_case(seed):
    rng = np.random.default_rng(seed)
    terms, family = rng.choice(TERMS), str(rng.choice(FAMILIES))
    count = int(rng.choice([3, 4, 5, 8, 12, 20, 30]))
    sizes = rng.integers(2, rng.choice([8, 15, 30]), count) + 3 * ("z" in terms or "f" in terms) + 2
    a = np.arange(count).repeat(sizes)
    size = len(a)
    b, c = rng.integers(3, size=size), rng.integers(rng.choice([3, 6, 12]), size=size)
    x, z, f = rng.normal(size=size), rng.normal(size=size), rng.permutation(np.arange(size) % 3)

    def spread():
        return rng.choice([0, 0, 0.1, 0.4, 0.8, 1.5]) * (1 if family in ("gaussian", "binomial") else 0.6)

    first = rng.normal(size=count)
    tied = rng.choice([0, 0.5, 1, -1])
    second = tied * first + np.sqrt(1 - tied**2) * rng.normal(size=count)
    eta = 0.4 * x - 0.3 * (f == 1) + spread() * first[a] + spread() * second[a] * x / 2
    eta += spread() * rng.normal(size=(count, 3))[a, b] / 2 + spread() * rng.normal(size=12)[c] / 2
    link = {"gaussian": "identity", "binomial": "logit", "trials": "logit"}.get(family, "log")
    if link == "logit" and rng.random() < 0.3:
        link = str(rng.choice(["probit", "cloglog"]))
    trials = rng.integers(1, 12, size) if family == "trials" else np.ones(size, dtype=int)
    y = {
        "gaussian": lambda: (eta + rng.normal(size=size)) * 10.0 ** rng.integers(-3, 5),
        "poisson": lambda: rng.poisson(np.exp(eta + rng.choice([-0.5, 1, 4]))),
        "negative_binomial": lambda: rng.poisson(
            np.exp(eta + 1) * rng.gamma(shape := rng.choice([1, 5, 200]), 1 / shape, size)
        ),
        "gamma": lambda: np.exp(eta + 3) * rng.gamma(shape := rng.choice([1, 5, 50]), 1 / shape, size),
    }.get(family, lambda: rng.binomial(trials, 1 / (1 + np.exp(-eta))))()
    if rng.random() < 0.4:
        x, z = (x + rng.choice([0, 3, 100])) * 10.0 ** rng.integers(-3, 4), z * 10.0 ** rng.integers(-3, 4)
    columns = {"y": y, "n": trials, "x": x, "z": z, "f": np.array(list("pqr"))[f], "a": a, "b": b, "c": c}
    response = "cbind(y, n - y)" if family == "trials" else "y"
    family = family.replace("trials", "binomial")
    return Case(
        f"{response} ~ x + z + f + {terms}", pd.DataFrame(columns), family, link, bool(rng.random() < 0.6)
    )
