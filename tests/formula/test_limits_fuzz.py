"""Random formulas give a result or a GlmkitError: no other exception, and no NumPy warning."""

import contextlib
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.formula.functions import FUNCTIONS

LEAVES = [
    *["x", "z", "k", "g", "b", "o", "t", "`a b`", "gap"] * 4,
    *["0", "1", "2", "3", "-1", "0.5", "1e308", "1e-320", "Inf", "NA", "NULL", "TRUE", "F", "pi", "."],
    *[
        '"a"',
        '""',
        '"2"',
        "c(1, 3)",
        'c("a", "b")',
        "c()",
        "1:3",
        "[0, 2, 9]",
        "Sum",
        "poly(z, 2)",
        "x.mean()",
    ],
]
CALLS = [*FUNCTIONS, "Q", "np.log", "np.where", "np.clip", "np.round", "np.maximum", "np.std", "np.isnan"]
KEYWORDS = ["df", "knots", "degree", "levels", "labels", "ref", "base", "sep", "na.rm", "x", "exclude", "raw"]
OPERATORS = [*"+-*/:^&|<", "%in%", "%%", "%/%", "==", ">="]


def sample_frame(seed):
    rng, size = np.random.default_rng(seed), 24
    frame = pd.DataFrame(
        {
            "y": rng.integers(0, 2, size),
            "x": rng.normal(size=size),
            "z": rng.uniform(1, 9, size),
            "k": rng.integers(0, 4, size).astype("uint8"),
            "g": rng.choice(list("abc"), size),
            "b": rng.random(size) < 0.5,
            "o": pd.Categorical(rng.integers(1, 4, size), [1, 2, 3, 4], ordered=True),
            "t": pd.to_datetime(rng.integers(0, 3, size), unit="D"),
            "a b": rng.random(size).astype("float32"),
        }
    )
    return frame.assign(gap=frame.z.mask(frame.k == 1), g=frame.g.mask(frame.z > 8))


def expression(rng, depth):
    choice = rng.random()
    if depth == 0 or choice < 0.2:
        return rng.choice(LEAVES)
    if choice < 0.7:
        arguments = [expression(rng, depth - 1)] * (rng.random() < 0.97)
        for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
            keyword = f"{rng.choice(KEYWORDS)} = " * (rng.random() < 0.25)
            arguments.append(keyword + expression(rng, rng.choice([0, depth - 1])))
        return f"{rng.choice(CALLS)}({', '.join(arguments)})"
    if choice < 0.75:
        return rng.choice("-!+~") + expression(rng, depth - 1)
    joined = f"{expression(rng, depth - 1)} {rng.choice(OPERATORS)} {expression(rng, depth - 1)}"
    return rng.choice(["{}", "({})", "I({})"]).format(joined)


def random_formula(rng):
    response = "y" if rng.random() < 0.85 else expression(rng, 1)
    letters = list(f"{response} ~ {expression(rng, rng.randint(1, 3))}")
    while rng.random() < 0.2:
        at = rng.randrange(len(letters) + 1)
        mark = rng.choice([*"()[]`'\"\\,=~.#\n\0L5e", chr(rng.randrange(0x3000)), "\ud800", ""])
        letters[at : at + rng.randint(0, 2)] = mark
    return "".join(letters)


def exercise(formula, rng, data, new):
    """Whether the formula could be fitted."""
    fit = None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", gk.GlmkitWarning)
        with contextlib.suppress(gk.GlmkitError):
            gk.model_matrix(formula, data)
        with contextlib.suppress(gk.GlmkitError):
            fit = gk.glm(
                formula,
                data,
                rng.choice(["gaussian", "gaussian", "binomial"]),
                impute=rng.choice([None, None, None, "mean", "level", "regression"]),
                freq_weights=rng.choice([None, None, None, None, "k", "k", expression(rng, 1)]),
            )
            for rows in (new, new.head(1), new.head(0)):
                assert len(fit.predict(rows, unseen="nan")) == len(rows)
            fit.update(". ~ .")
    return fit is not None


@pytest.mark.parametrize("seed", range(3))
def test_random_formulas_raise_only_our_errors(seed):
    rng, data, new = random.Random(seed), sample_frame(0), sample_frame(1)
    assert sum(exercise(random_formula(rng), rng, data, new) for _ in range(300)) > 20
