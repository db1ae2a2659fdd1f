"""The AUC after stepwise selection among useless predictors: ``python tests/benchmarks/selection_on_noise.py``."""

import warnings

import numpy as np
import pandas as pd

import glmkit as gk

ROWS, COLUMNS, RUNS = 200, 20, 20


def auc(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(ROWS, COLUMNS))).add_prefix("x").assign(y=rng.integers(0, 2, ROWS))
    fit = gk.glm("y ~ .", data, "binomial").step()
    scores = fit.validate(100, seed=seed).to_frame().loc["auc"]
    unrepeated = gk.glm(fit.formula, data, "binomial").validate(100, seed=seed).to_frame().corrected["auc"]
    return {"apparent": scores.apparent, "corrected": scores.corrected, "without the search": unrepeated}


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    print(pd.DataFrame(map(auc, range(RUNS))).mean().round(3).to_string())
