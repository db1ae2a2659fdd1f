"""How often the default tests reject a true null at the 5% level. Usage: false_rejections.py [fits]

Cluster sizes are log-normal with a mean near 35, and at least 5. Each cluster has a random intercept with a
standard deviation of 0.5. `t` is given to half of the clusters, and `g` has three levels among them. `x`
varies within and between clusters. The response depends on none of them. Every fourth data
set also gets the slower tests.
"""

import itertools
import multiprocessing
import sys
import warnings

import numpy as np
import pandas as pd
from tabulate import tabulate

import glmkit as gk

FAMILIES = ("gaussian", "binomial", "poisson")


def simulated(rng, clusters, family):
    sizes = np.maximum(rng.lognormal(3.3, 0.7, clusters), 5).astype(int)
    site = np.repeat(np.arange(clusters), sizes)
    eta = rng.normal(0, 0.5, clusters)[site]
    draws = {
        "gaussian": lambda: eta + rng.normal(size=len(site)),
        "binomial": lambda: 1 * (rng.logistic(size=len(site)) < eta),
        "poisson": lambda: rng.poisson(np.exp(eta + 0.5)),
    }
    columns = {"site": site, "t": site % 2, "g": pd.Categorical(site % 3), "y": draws[family]()}
    x = rng.normal(size=len(site)) + rng.normal(0, 0.5, clusters)[site]
    return pd.DataFrame(columns | {"x": x, "w": rng.lognormal(0, 0.5, len(site))})


def pvalues(data, family, with_all):
    def fit(formula, function=gk.glm, **options):
        return function(formula, data, family, cluster="site", **options)

    found = fit("y ~ t + x").pvalues[["t", "x"]].to_dict()
    if with_all:
        found["g, 2 df"] = fit("y ~ g + x").anova(3).to_frame().loc["g"].iloc[-1]
        found["gee t"] = fit("y ~ t + x", gk.gee).pvalues["t"]
        found["survey t"] = fit("y ~ t + x", sampling_weights="w").pvalues["t"]
        found["HC0 t"] = fit("y ~ t + x", cov_type="HC0").pvalues["t"]
    return found


def rates(clusters, family, fits):
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    rng = np.random.default_rng([clusters, FAMILIES.index(family)])
    found = pd.DataFrame(
        pvalues(simulated(rng, clusters, family), family, fit % 4 == 0) for fit in range(fits)
    )
    return {"clusters": clusters, "family": family, **(100 * (found < 0.05).sum() / found.count())}


def main(fits=10_000):
    with multiprocessing.Pool() as pool:
        rows = pool.starmap(rates, itertools.product((6, 10, 20), FAMILIES, [fits]), chunksize=1)
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
