"""Stepwise searches on random scopes, against R's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glmkit as gk

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "step.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])


def searched(case, trace):
    weights = "w" if case["weighted"] else None
    if case["kind"] == "lm":
        fit = gk.lm(case["formula"], DATA, weights=weights)
    else:
        fit = gk.glm(case["formula"], DATA, case["kind"], weights=weights)
    return fit.step(case["upper"], lower=case["lower"], direction=case["direction"], k=case["k"], trace=trace)


def lines(text):
    return [line.rstrip().replace("~ 1 - 1", "~ 0") for line in text if line.strip()]


@pytest.mark.parametrize("case", REFERENCE["searches"])
@pytest.mark.filterwarnings("ignore:step.. compares all models")
def test_search_takes_the_path_that_r_takes(case, capsys):
    for trace in (False, True):
        fit = searched(case, trace)
        assert list(fit.terms) == case["terms"]
        assert list(fit.steps.to_frame()["Step"]) == case["path"]
        np.testing.assert_allclose(fit.steps.to_frame()["Resid. Dev"], case["deviance"], 1e-7)
    if case["trace"]:
        assert lines(capsys.readouterr().out.split("\n")) == lines(case["trace"])


def test_scope_may_be_a_fit():
    empty, full = gk.lm("y ~ 1", DATA), gk.lm("y ~ a + b + g", DATA)
    assert empty.step(full).terms == empty.step("~ a + b + g").terms != ()
    with pytest.warns(gk.GlmkitWarning, match="has no terms"):
        empty.step("y ~ .")
