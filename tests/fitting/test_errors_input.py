"""Bad input gets an error that names the variable, the value and the remedy."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import glmkit as gk

DATA = pd.DataFrame({"y": np.arange(30) % 4, "dose": np.arange(30) + 0.5, "group": list("abc") * 10})


def having(name, value):
    return DATA.assign(**{name: [*DATA[name][:7], value, *DATA[name][8:]]})


def assert_refused(words, *arguments, **options):
    with pytest.raises(gk.GlmkitError, match="(?s)" + ".*".join(map(re.escape, words))):
        gk.glm(*arguments, **options)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ dose + * group", ["y ~ dose + * group\n               ^"]),
        ("y ~ log(dose", ["never closed"]),
        ("y ~ doze", ["'doze'", "Did you mean 'dose'"]),
        ("y ~ treatment", ["no column named 'treatment'"]),
        ("y ~ lgo(dose)", ["'lgo'", "'log'"]),
        ("y ~ s(dose)", ["ns(x"]),
        ("y ~ dose + (1 | group)", ["random effect", "gk.lmer"]),
        ("y ~ dose + (dose || group)", ["random effect", "gk.lmer"]),
        ("y ~ dose + Error(group)", ["gk.lmer", "(1 | block/plot)"]),
        ("y ~ dose + strata(group)", ["gk.clogit"]),
        ("y ~ I(1 < dose < 5)", ["chained", "&"]),
        ("y ~ I(dose > 1 and y)", ["Write &"]),
        ("y ~ I(dose > 'high')", ["dose", "'high'", "Give a number"]),
        ("y ~ log(group)", ["log(group)", "'a'", "pd.to_numeric"]),
        ("y ~ np.log(dose, dose)", ["1 argument"]),
        ("y ~ pmin(dose, 3, narm = TRUE)", ["no argument 'narm'"]),
        ("y ~ pmin(poly(dose, 2), 0)", ["one value for each"]),
        ("y ~ C(group, sum, 0)", ["how.many"]),
        ("y ~ relevel(group, 'z')", ["'z'", "a, b, c"]),
        ("dose ~ log(y)", ["log(y)", "-inf", "row 0", "Drop"]),
    ],
)
def test_bad_formulas(formula, words):
    assert_refused(words, formula, DATA)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (having("dose", np.inf), ["dose", "inf", "row 7", "Drop"]),
        (having("dose", "n/a"), ["dose", "'n/a'", "na_values"]),
        (having("dose", "7,5"), ["dose", "'7,5'", "decimal=','"]),
        (having("dose", [1, 2]), ["dose", "lists", "one value"]),
        (having("group", "A"), ["group", "'a'", "'A'", "factor(group)"]),
        (DATA.assign(group=["a b", "a\xa0b"] * 15), ["group", "spaces", "factor(group)"]),
        (DATA.assign(group="a"), ["group", "one level", "'a'", "Drop"]),
        (DATA.assign(group=[f"p{i}" for i in range(30)]), ["group", "30", "identifier", "- group"]),
        (DATA.assign(dose=[f"2020-01-{i + 1:02}" for i in range(30)]), ["dose", "dates", "pd.to_datetime"]),
        (DATA.assign(dose=np.nan), ["dose (30)", "Leave"]),
        (DATA[:0], ["empty", "dose"]),
        (pd.read_csv(io.StringIO(DATA.to_csv(sep=";"))), ["'y'", "sep=';'"]),
        (pd.read_csv(io.StringIO("Results,,\n" + DATA.to_csv(index=False))), ["'y'", "header="]),
        (DATA.set_index("dose"), ["'dose'", "reset_index"]),
        (DATA.to_numpy(), ["pandas", "ndarray"]),
    ],
)
def test_bad_data(data, words):
    assert_refused(words, "y ~ dose + group", data)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "binomial"}, ["y", "3", "between 0 and 1", "cbind"]),
        ({"family": "gamma"}, ["y", "0", "above 0", "another family"]),
        ({"weights": "dose - 1"}, ["dose - 1", "-0.5", "row 0", "Correct"]),
        ({"weights": [[1], [1, 2]] * 15}, ["weights", "one value for each row"]),
        ({"weights": [1, 2]}, ["weights", "2 values", "30 rows"]),
        ({"weights": DATA.set_index(["group", "dose"]).y}, ["weights", "index", "array"]),
        ({"freq_weights": "dose"}, ["dose", "0.5", "weights="]),
        ({"offset": "group"}, ["offset group", "numbers"]),
        ({"impute": {"group": "mean"}}, ["group", "mean", "'mode'"]),
        ({"impute": {"y": "mean"}}, ["response 'y'"]),
        ({"contrasts": {"group": [[1], [2]]}}, ["group", "2 rows", "3 levels"]),
    ],
)
def test_bad_arguments(options, words):
    assert_refused(words, "y ~ dose + group", DATA, **options)


def test_an_unseen_level():
    with pytest.raises(gk.GlmkitError, match=r"group is 'z' in row 7.*unseen='nan'"):
        gk.glm("y ~ group", DATA).predict(having("group", "z"))


def test_saved_row_names_under_a_dot():
    with pytest.warns(gk.GlmkitWarning, match="index_col=0"):
        gk.glm("y ~ .", pd.read_csv(io.StringIO(DATA.to_csv())))
