"""Simulated fits for measuring check(). Run this file to print the rates in docs/diagnostics.md."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

MODELS = (
    "gaussian",
    "binomial",
    "binomial trials",
    "poisson",
    "negative_binomial",
    "gamma",
    "multinomial",
    "ordinal",
)
# Each planted fault, the model that it is planted in, and the check that should find it.
FAULTS = {
    "bend, gaussian": ("gaussian", "curvature"),
    "bend, binomial": ("binomial", "curvature"),
    "bend, poisson": ("poisson", "curvature"),
    "bend, multinomial": ("multinomial", "curvature"),
    "bend, ordinal": ("ordinal", "curvature"),
    "frailty, poisson": ("poisson", "over-dispersion"),
    "frailty, binomial trials": ("binomial trials", "over-dispersion"),
    "zeros": ("poisson", "excess zeros"),
    "twin": ("binomial", "collinearity"),
    "slip": ("gaussian", "influential rows"),
}


def simulated_fit(model, size, rng, fault=""):
    """A fit of y ~ a + b + c + g, which is the true model unless a fault is planted."""
    a, noise = rng.normal(size=(2, size))
    shared = 0.98 if fault == "twin" else 0.4
    b, c, g = (
        shared * a + np.sqrt(1 - shared**2) * noise,
        rng.exponential(size=size),
        rng.integers(0, 3, size),
    )
    eta = 0.5 * a - 0.3 * b + 0.2 * c + np.array([-0.3, 0, 0.2])[g]
    if fault.startswith("bend"):
        eta += 0.25 * (a**2 - 1)
    if fault.startswith("frailty"):
        eta += rng.normal(0, 0.6, size)
    responses = {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: rng.binomial(1, expit(eta)),
        "binomial trials": lambda: rng.binomial(10, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta + 0.7)),
        "negative_binomial": lambda: rng.poisson(np.exp(eta + 0.7) * rng.gamma(2, 1 / 2, size)),
        "gamma": lambda: np.exp(eta) * rng.gamma(3, 1 / 3, size),
        "multinomial": lambda: (np.outer(eta, [0, 1, 0.5]) + rng.gumbel(size=(size, 3))).argmax(1),
        "ordinal": lambda: np.digitize(rng.logistic(eta), [-0.6, 0.8]),
    }
    y = responses[model]()
    if fault == "zeros":
        y *= rng.random(size) > 0.2
    if fault == "slip":
        a[0] = 25
    data = pd.DataFrame({"y": y, "a": a, "b": b, "c": c, "g": pd.Categorical(g)})
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        if model in ("multinomial", "ordinal"):
            return getattr(gk, model)("y ~ .", data)
        if model == "binomial trials":
            return gk.glm("cbind(y, 10 - y) ~ a + b + c + g", data, "binomial")
        return gk.glm("y ~ .", data, model, link="log" if model == "gamma" else None)


def findings(model, size, repeats, fault=""):
    """For each simulated data set, the names of the checks that found something."""
    rng = np.random.default_rng([MODELS.index(model), size])
    return [[found.check for found in simulated_fit(model, size, rng, fault).check()] for _ in range(repeats)]


if __name__ == "__main__":
    repeats, alarms = {200: 300, 1000: 300, 10_000: 100, 100_000: 25}, Counter()
    for model in MODELS:
        runs = [findings(model, size, count) for size, count in repeats.items()]
        alarms.update(name for run in runs for names in run for name in names)
        print(f"| {model} |", *(f"{np.mean([not names for names in run]):.1%} |" for run in runs), flush=True)
    print(alarms)
    for fault, (model, check) in FAULTS.items():
        runs = [
            findings(model, size, count, fault) for size, count in {200: 100, 1000: 100, 10_000: 25}.items()
        ]
        print(f"| {fault} |", *(f"{np.mean([check in names for names in run]):.0%} |" for run in runs))
