"""Writes coding-*.json, and the release's own predictions for them. Run it with a glmkit that saves version 1."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import glmkit as gk

FORMULAS = {
    "short": "y ~ g + x",
    "ordered": "y ~ band + two + relevel(rank, 'b')",
    "bare": "y ~ C(rank)",
    "compared": "y ~ I(t >= '2020-01-02') + I(t %in% c('2020-01-01 23:00') | x > 1) + as.Date(t)",
    "named": "y ~ factor(t)",
    "days": "y ~ factor(as.Date(t))",
}


def sample():
    row = np.arange(24)
    data = pd.DataFrame({"x": 2 * np.sin(row), "y": np.cos(row**2), "g": list("abbccc") * 4})
    data["band"] = pd.cut(data.x, [-2, -1, 1, 2])
    data["two"] = pd.Categorical(list("uuv") * 8, ordered=True)
    data["rank"] = pd.Categorical(list("abcc") * 6, ordered=True)
    data["t"] = pd.date_range("2020-01-01", periods=6, freq="12h", tz="Europe/Berlin")[row % 6]
    return data


if __name__ == "__main__":
    folder, data, expected = Path(__file__).parent, sample(), {}
    for name, formula in FORMULAS.items():
        fit = gk.lm(formula, data, contrasts={"g": [[-1], [0], [1]]} if name == "short" else None)
        fit.save(folder / f"coding-{name}.json")
        expected[name] = {"names": list(fit.params.index), "predicted": fit.predict(data).tolist()}
    (folder / "codings-expected.json").write_text(json.dumps(expected) + "\n")
