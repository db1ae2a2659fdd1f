"""Pooled fits against mice, and against Rubin's rules applied to each fit's own results."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference" / "pooling.json").read_text())
BIRTHS = gk.datasets.load("birthwt")


def copy(k):
    data, rows = BIRTHS.copy(), np.arange(0, 189, 4)
    data.loc[rows, ["lwt", "race"]] = BIRTHS.loc[(rows + 7 * k) % 189, ["lwt", "race"]].to_numpy()
    return data


COPIES = [copy(k) for k in range(1, 7)]


def pooled(formula, family="binomial", **options):
    return gk.pool([gk.glm(formula, own, family, **options) for own in COPIES])


def rubin(estimates, errors):
    between = np.var(estimates, axis=0, ddof=1) * (1 + 1 / len(estimates))
    return np.mean(estimates, axis=0), np.sqrt(np.mean(np.square(errors), axis=0) + between)


@pytest.mark.parametrize(
    ("name", "response", "family"), [("lm", "bwt", "gaussian"), ("logistic", "low", "binomial")]
)
def test_as_mice(name, response, family):
    fit, expected = pooled(f"{response} ~ lwt + smoke + factor(race)", family), R[name]
    found = [fit.params, fit.bse, fit.test_df, fit.fraction_missing]
    assert_allclose(found, [expected[key] for key in ("params", "bse", "df", "fmi")], rtol=1e-6)
    smaller = fit.update(". ~ . - factor(race)")
    for table in (
        fit.drop1(),
        fit.anova(),
        fit.anova(2),
        gk.anova(smaller, fit),
        smaller.add1("~ . + factor(race)"),
    ):
        assert "D1" in repr(table)
        assert_allclose(table.to_frame().iloc[-1][["F", "Df", "Den Df", "Pr(>F)"]], expected["d1"], rtol=1e-6)
    assert fit.wald_test("factor(race)").pvalue == pytest.approx(expected["d1"][3])
    assert_allclose(fit.drop1().to_frame()["Pr(>F)"][:2], fit.pvalues[1:3])


def test_effects_and_predictions_follow_rubin():
    fit, new = pooled("low ~ lwt + smoke + factor(race)", cluster="age", offset=BIRTHS.ptl / 5), BIRTHS[:3]
    for verb, rtol in (
        (lambda own: own.predict(new, type="link", se_fit=True, offset=0).to_numpy(), 1e-9),
        (lambda own: own.pairwise("race").to_frame()[["estimate", "std_error"]].to_numpy(), 1e-9),
        (lambda own: own.marginal_effects().to_frame()[["estimate", "std_error"]].to_numpy(), 0.05),
        (lambda own: own.marginal_means("race").to_frame()[["estimate", "std_error"]].to_numpy(), 0.05),
    ):
        assert_allclose(verb(fit).T, rubin(*np.moveaxis([verb(own) for own in fit.fits], -1, 0)), rtol=rtol)
    assert fit.fittedvalues.index.equals(BIRTHS.index)
    assert gk.compare(fit, counts=True).to_frame()["Model 1"].n["lwt"] == pytest.approx(189)


def test_identical_fits_lose_nothing():
    one = gk.lm("bwt ~ lwt + factor(race)", BIRTHS)
    fit = gk.pool([one] * 5)
    assert_allclose([fit.params, fit.bse], [one.params, one.bse])
    assert_allclose(fit.test_df, 185 * 186 / 188)
    assert_allclose(fit.drop1().to_frame().F, one.drop1().to_frame()["F value"][1:])


def test_fixed_knots_can_be_pooled():
    with pytest.raises(gk.GlmkitError, match="Fix the knots") as refusal:
        pooled("low ~ ns(lwt, 3)")
    assert len(pooled("low ~ " + str(refusal.value).partition("as in ")[2].rstrip(".")).params) == 4


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("at least 2", lambda: gk.pool([gk.lm("bwt ~ lwt", BIRTHS)])),
        ("takes fits", lambda: gk.pool(COPIES)),
        ("terms differ", lambda: gk.pool([gk.lm("bwt ~ lwt", BIRTHS), gk.lm("bwt ~ age", BIRTHS)])),
        ("learns other values", lambda: pooled("low ~ scale(lwt)")),
        ("levels", lambda: pooled("low ~ factor(lwt %/% 10)", "gaussian")),
        ("standard errors", lambda: gk.pool([gk.elastic_net("bwt ~ lwt", own, penalty=1) for own in COPIES])),
        ("has none", lambda: pooled("low ~ lwt").aic),
        ("has none", lambda: pooled("low ~ lwt").step()),
        ("one data set", lambda: pooled("low ~ lwt").check()),
        ("repeat the imputation", lambda: pooled("low ~ lwt").validate()),
        ("repeat the imputation", lambda: gk.cross_validate(pooled("low ~ lwt"))),
    ],
)
def test_refusals(words, call):
    with pytest.raises(gk.GlmkitError, match=words):
        call()


def test_values_given_beside_each_data_set_stay_with_it():
    def means(**arguments):
        fits = [
            gk.glm(
                "low ~ smoke + age", own, "binomial", **{name: make(own) for name, make in arguments.items()}
            )
            for own in COPIES
        ]
        return gk.pool(fits).marginal_means("smoke").to_frame().estimate

    as_values = means(
        subset=lambda d: d.lwt > 110, sampling_weights=lambda d: d.race, offset=lambda d: d.lwt / 99
    )
    as_text = means(
        subset=lambda d: "lwt > 110", sampling_weights=lambda d: "race", offset=lambda d: "lwt / 99"
    )
    assert_allclose(as_values, as_text)
