"""Seeded data for every family and link, shared by the property tests."""

import numpy as np
import pandas as pd

import glmkit as gk

# Each pair of family and link, with the range of means that its data are drawn from.
PAIRS = {
    ("gaussian", "identity"): (-2, 5),
    ("gaussian", "log"): (2, 8),
    ("gaussian", "inverse"): (2, 8),
    ("binomial", "logit"): (0.1, 0.8),
    ("binomial", "probit"): (0.1, 0.8),
    ("binomial", "cloglog"): (0.1, 0.8),
    ("binomial", "cauchit"): (0.2, 0.8),
    ("binomial", "log"): (0.15, 0.5),
    ("binomial", "identity"): (0.3, 0.7),
    ("quasibinomial", "logit"): (0.1, 0.8),
    ("poisson", "log"): (1, 8),
    ("poisson", "identity"): (3, 9),
    ("poisson", "sqrt"): (2, 9),
    ("quasipoisson", "log"): (1, 8),
    ("negative_binomial", "log"): (1, 8),
    ("negative_binomial", "sqrt"): (3, 9),
    ("tweedie", "log"): (1, 8),
    ("gamma", "inverse"): (2, 8),
    ("gamma", "log"): (2, 8),
    ("gamma", "identity"): (2, 8),
    ("inverse_gaussian", "1/mu^2"): (2, 4),
    ("inverse_gaussian", "log"): (2, 8),
}


def arguments(family, link):
    return {"family": gk.families.Tweedie(1.5) if family == "tweedie" else family, "link": link}


def draw(family, mu, rng):
    if family.endswith("binomial") and family != "negative_binomial":
        return (rng.random(len(mu)) < mu).astype(float)
    if family.endswith("poisson"):
        return rng.poisson(mu).astype(float)
    return {
        "gaussian": lambda: rng.normal(mu, 0.5),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mu / 2)).astype(float),
        "tweedie": lambda: rng.gamma(rng.poisson(2 * np.sqrt(mu)), np.sqrt(mu) / 2),
        "gamma": lambda: rng.gamma(4, mu / 4),
        "inverse_gaussian": lambda: rng.wald(mu, 30),
    }[family]()


def simulate(family, link, rows=400, seed=0, levels=4):
    """Columns x, z, the factors g and h, whole-number weights w, and a response y that follows the model."""
    rng = np.random.default_rng(seed)
    x, z, g = rng.random(rows), rng.random(rows), rng.integers(0, levels, rows)
    function = gk.families.LINKS[link]
    low, high = function(np.array(PAIRS[family, link], dtype=float))
    mu = function.inverse(low + (high - low) * (0.5 * x + 0.2 * z + 0.3 * g / (levels - 1)))
    return pd.DataFrame(
        {
            "y": draw(family, mu, rng),
            "x": 10 * x + 3,
            "z": z,
            "g": np.array([f"g{level:03d}" for level in range(levels)])[g],
            "h": rng.choice(["u", "v", "w"], rows),
            "w": rng.integers(1, 4, rows),
        }
    )


def assert_same_fit(fit, reference, estimates=1e-3, errors=2e-4):
    """The accuracy promise: estimates within 0.001 standard errors, and standard errors within 0.02%."""
    assert list(fit.params.index) == list(reference.params.index)
    finite = np.isfinite(reference.params)
    np.testing.assert_array_equal(fit.params[~finite], reference.params[~finite])
    np.testing.assert_allclose(((fit.params - reference.params) / reference.bse)[finite], 0, atol=estimates)
    np.testing.assert_allclose(fit.bse, reference.bse, rtol=errors)
    np.testing.assert_allclose(fit.deviance, reference.deviance, rtol=1e-5)
    assert fit.df_resid == reference.df_resid
