"""How often pooled 95% intervals cover the truth: ``python tests/benchmarks/imputation_coverage.py [runs] [model]``.

The gaps depend on the response and on a complete column, so the complete rows alone mislead.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import glmkit as gk

ROWS = 500
FORMULA = "y ~ x + z + flag + group + grade"
TRUTH = pd.Series(
    {"(Intercept)": -0.5, "x": 0.5, "z": 0.4, "flagTRUE": 0.6, "groupb": 0.5, "groupc": -0.5}
    | {"grade.L": 0.4 * np.sqrt(2), "grade.Q": 0.0}
)


def simulated(rng, family):
    """A table, and the same with about a quarter of each of four predictors missing."""
    z = rng.standard_normal(ROWS)
    x = 0.5 * z + np.sqrt(0.75) * rng.standard_normal(ROWS)
    flag = rng.logistic(size=ROWS) < 0.5 * z
    group = (np.outer(z, [0, 0.4, -0.4]) + rng.gumbel(size=(ROWS, 3))).argmax(1)
    grade = np.digitize(0.5 * z + rng.logistic(size=ROWS), [-0.7, 0.7])
    eta = -0.5 + 0.5 * x + 0.4 * z + 0.6 * flag + np.array([0, 0.5, -0.5])[group] + 0.4 * (grade - 1)
    y = eta + rng.standard_normal(ROWS) if family == "gaussian" else 1.0 * (rng.logistic(size=ROWS) < eta)
    full = pd.DataFrame({"y": y, "x": x, "z": z, "flag": pd.array(flag, "boolean")})
    full["group"] = pd.Categorical.from_codes(group, list("abc"))
    full["grade"] = pd.Categorical.from_codes(grade, ["low", "mid", "high"], ordered=True)
    score = (y - y.mean()) / y.std()
    gaps = {
        name: full[name].mask(rng.random(ROWS) < special.expit(-1.3 + 0.7 * score + slope * z))
        for name, slope in {"x": 0.5, "flag": -0.5, "group": 0.5, "grade": -0.5}.items()
    }
    return full, full.assign(**gaps)


def study(family, runs):
    def fit(rows):
        return gk.glm(FORMULA, rows, family)

    results = []
    for run in range(runs):
        full, data = simulated(np.random.default_rng([17, run]), family)
        pooled = gk.pool([fit(rows) for rows in gk.impute(data, seed=run)])
        estimate, (low, high) = pooled.params, pooled.confint().to_numpy().T
        result = {"coverage": (low <= TRUTH) & (high >= TRUTH), "bias": estimate - TRUTH}
        result |= {
            "bias without gaps": fit(full).params - TRUTH,
            "bias of complete rows": fit(data).params - TRUTH,
        }
        results.append(pd.DataFrame(result, dtype=float))
    table = pd.concat(results)
    table["bias of complete rows"] = table["bias of complete rows"].replace(
        [np.inf, -np.inf], np.nan
    )  # separated
    return table.groupby(level=0, sort=False).mean().assign(truth=TRUTH)


if __name__ == "__main__":
    import warnings

    warnings.simplefilter("ignore", gk.GlmkitWarning)  # the fits to the complete rows lose most rows
    for family in sys.argv[2:] or ["gaussian", "binomial"]:
        print(
            family, study(family, int(sys.argv[1]) if sys.argv[1:] else 1000).round(3).to_string(), sep="\n"
        )
