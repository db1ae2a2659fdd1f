"""Whole printouts and numbers of glm and lm, against R's."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glmkit as gk

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "models.json").read_text())
DATA, NEW = (pd.DataFrame(REFERENCE[name]).rename(lambda row: row + 1) for name in ("data", "new"))
OTHERS = REFERENCE["others"]


def each_fit(test):
    names = [
        f"{case['model']} {case['formula']} {case.get('arguments', {}).get('family', '')} {case['rows']}"
        for case in REFERENCE["fits"]
    ]
    return pytest.mark.parametrize("case", REFERENCE["fits"], ids=names)(test)


def fitted(case, **more):
    return getattr(gk, case["model"])(
        case["formula"], DATA[: case["rows"]], **case.get("arguments", {}), **more
    )


def close(actual, expected, rtol=1e-5, name=""):
    actual, expected = np.ravel(np.asarray(actual, float), "F"), np.array(expected, float)
    np.testing.assert_allclose(np.where(np.isinf(actual), np.nan, actual), expected, rtol, 1e-7, err_msg=name)


def lines(text):
    """Without the call, and without the lines that are blank."""
    text = text if isinstance(text, str) else "\n".join(text)
    text = re.sub(r"(?s)\s*Call:.*?\)\n\n", "", text, count=1)
    return [
        line.rstrip()
        for line in text.split("\n")
        if line.strip() and not re.match("(Prior w|W)eights: ", line)
    ]


@each_fit
def test_printouts(case):
    fit = fitted(case)
    for ours, theirs in ((fit, case["print"]), (fit.summary(), case["summary"])):
        # With an aliased column, R's count of iterations depends on rounding.
        expected = lines(theirs)[: -1 if fit.params.isna().any() else None]
        assert lines(repr(ours))[: len(expected)] == expected


@each_fit
def test_numbers_residuals_and_predictions(case):
    fit = fitted(case)
    close([fit.llf, fit.aic, fit.bic, fit.deviance, fit.df_resid], case["numbers"])
    for kind, expected in case["residuals"].items():
        close(fit.residuals(kind)[:6], expected, name=kind)
    if fit.params.empty:  # R's predict then ignores the new rows
        return
    for kind, expected in case["predict"].items():
        close(fit.predict(NEW, type=kind, se_fit=True), expected, name=kind)
    if "prediction" in case:
        close(fit.predict(NEW, interval="prediction")[["fit", "lower", "upper"]], case["prediction"])
    if "confint" in case:
        errors = np.tile(fit.bse, 2)  # R interpolates, to within a small share of the standard error
        close(
            fit.confint().to_numpy().ravel("F") / errors + 9,
            np.array(case["confint"], float) / errors + 9,
            1e-4,
        )


@each_fit
@pytest.mark.filterwarnings("ignore:.*leverage 1")
def test_sandwiches(case):
    for cluster, expected in ((None, case["hc"]), ("id", case["clustered"])):
        for kind in expected.keys() - ({"HC2"} if cluster else set()):  # CR2 has a test of its own
            fit = fitted(case, cov_type=kind, cluster=cluster)
            close(fit.bse[fit.params.notna()], expected[kind], 1e-4, f"{kind} {cluster}")


@each_fit
@pytest.mark.filterwarnings("ignore:test='F'", "ignore:These type III")
def test_tables(case):
    fit = fitted(case, **({"tol": 1e-11} if case["model"] == "glm" else {}))
    verbs = {
        "anova": lambda test: fit.anova(test=test),
        "type2": lambda test: fit.anova(2, test),
        "type3": lambda test: fit.anova(3, test),
        "drop1": lambda test: fit.drop1(test=test),
        "add1": lambda test: fit.add1("~ . + I(z^2) + factor(w)", test),
        "between": lambda test: gk.anova(fit.update(f". ~ . - {fit.terms[-1]}"), fit, test=test),
    }
    family = case.get("arguments", {}).get("family")
    # R's drop1 and add1 have another constant in lm's AIC, and approximate the AIC of these families.
    own_aic = case["model"] == "lm" or family in ("Gamma", "inverse.gaussian")
    # They also get Rao's statistic wrong under an offset or without an intercept.
    own_score = "offset" in f"{case['formula']} {case.get('arguments')}" or "~ 0" in case["formula"]
    for test, tables in case["tables"].items():
        for verb, expected in tables.items():
            single = verb in ("drop1", "add1")
            if (test == "Rao" and single and own_score) or (verb == "type2" and not fit.terms):
                continue
            table = verbs[verb](test)
            if (single and own_aic) or test == "Rao":
                assert list(table.to_frame()) == list(expected["columns"])
                for name in expected["columns"].keys() - {"AIC"}:
                    close(table.to_frame()[name], expected["columns"][name], 1e-4, f"{verb} {name}")
            else:
                assert lines(repr(table)) == lines(expected["text"])


def other(name):
    if name == "negative_binomial":
        return gk.glm("k ~ x + g + offset(log(t))", DATA, name, weights="w")
    if name == "multinomial":
        return gk.multinomial("factor(o) ~ x + g", DATA, weights="w")
    if name == "firth":
        return gk.glm("b ~ x + g", DATA, "binomial", method=name)
    if name == "tweedie":
        return gk.glm("r ~ x + g", DATA, gk.families.Tweedie(1.4), weights="w")
    return gk.ordinal("o ~ x + g + offset(z / 10)", DATA, weights="w", link=name)


@pytest.mark.parametrize("name", OTHERS)
def test_other_models(name):
    fit = other(name)
    for number in OTHERS[name].keys() & {"params", "bse", "pvalues", "llf", "aic", "theta", "deviance"}:
        close(getattr(fit, number), OTHERS[name][number], 1e-4, number)


def test_firth_intervals_and_tests():
    fit, expected = other("firth"), OTHERS["firth"]
    close(fit.confint(), expected["confint"])
    close(fit.drop1().to_frame()["LRT"], expected["drop1"])
    assert f"likelihood-ratio test: {expected['overall']:.5g} on 3 df" in repr(fit.summary())


def test_negative_binomial_summary():
    ours, theirs = (
        lines(repr(other("negative_binomial").summary())),
        lines(OTHERS["negative_binomial"]["summary"]),
    )
    assert [line for line in theirs if line not in ours and "iterations" not in line] == []


def test_thresholds_stand_apart_without_tests():
    summary = other("logit").summary()
    assert repr(summary).split("Thresholds:\n")[1].split("\n")[0].split() == [
        "Estimate",
        "Std.",
        "Error",
        "z",
        "value",
    ]
    assert list(summary.to_frame().index) == ["x", "gb", "gc", "0|1", "1|2"]


def test_residual_standard_error_has_four_digits():
    fit = gk.lm("y ~ 0", {"y": [22681, -22681]})
    assert "Residual standard error: 22680 on 2 degrees" in repr(fit.summary())


def test_exact_fit_claims_no_precision():
    fit = gk.lm("y ~ x + z", DATA[:3])
    assert "ALL 3 residuals are 0: no residual degrees of freedom!" in repr(fit.summary())
    assert fit.bse.isna().all()
    assert fit.update(cov_type="HC0").bse.isna().all()
    with pytest.raises(gk.GlmkitError, match="exactly"):
        fit.step()


@pytest.mark.parametrize(("level", "labels"), [(0.9, ["5 %", "95 %"]), (0.999, ["0.05 %", "99.95 %"])])
def test_interval_labels(level, labels):
    assert list(gk.lm("y ~ x", DATA).confint(level)) == labels


def test_update_takes_the_link_of_a_family_object():
    fit = gk.glm("carb ~ wt", gk.datasets.load("mtcars"), "poisson", link="sqrt")
    assert fit.update(family=gk.families.Poisson("log")).params.round(4).tolist() == [0.2391, 0.2386]
    assert fit.update(family="quasipoisson").family.link.name == "sqrt"
