"""Clustered, survey and GEE inference against sandwich, clubSandwich, survey, car and geepack."""

import json
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "clusters.json").read_text())
DATA, PANEL = pd.DataFrame(REFERENCE["data"]), pd.DataFrame(REFERENCE["panel"])


@pytest.fixture(params=["memory", "dask"])
def data(request):
    with dask.config.set(scheduler="synchronous"):
        yield DATA if request.param == "memory" else dd.from_pandas(DATA, npartitions=3)


def last(table, row):
    return table.to_frame().loc[row].iloc[-1]


@pytest.mark.filterwarnings("ignore:There is no sandwich error for")
@pytest.mark.parametrize("case", REFERENCE["cr2"], ids=lambda case: case["formula"])
def test_cr2(case, data):
    fit = gk.glm(case["formula"], data, case["family"], weights=case["weights"], cluster="site", tol=1e-12)
    assert_allclose([fit.bse.iloc[1:5], fit.test_df.iloc[1:5]], [case["bse"], case["df"]], rtol=1e-5)
    joint = fit.wald_test("g")
    assert_allclose([joint.statistic, joint.df_resid, joint.pvalue], case["joint"], rtol=1e-5)
    assert_allclose([last(fit.drop1("g"), "g"), last(fit.anova(2), "g")], case["joint"][2], rtol=1e-5)
    assert_allclose(fit.wald_test("gb = gc").df_resid, case["pair"][1], rtol=1e-5)
    if data is DATA:
        pair = fit.pairwise("g", adjust="none").to_frame().iloc[-1]
        assert_allclose(
            [pair.std_error, pair.p_value], [case["pair"][0], fit.wald_test("gb = gc").pvalue], 1e-5
        )


@pytest.mark.parametrize("case", REFERENCE["ways"], ids=lambda case: f"{case['formula']} {case['cluster']}")
def test_several_ways(case, data):
    def fitted():
        options = {"cluster": case["cluster"], "cov_type": case["cov_type"]}
        return gk.glm(case["formula"], data, case["family"], tol=1e-12, **options)

    if data is not DATA and case["cov_type"] == "HC3":
        with pytest.raises(gk.NotAvailableError):
            fitted()
        return
    fit = fitted()
    assert_allclose(fit.bse, case["bse"], rtol=1e-5)
    assert (fit.test_df == DATA[case["cluster"].split(" + ")].nunique().min() - 1).all()
    assert ("negative eigenvalues" in " ".join(repr(fit.summary()).split())) == case["repaired"]


@pytest.mark.parametrize(
    "case", REFERENCE["surveys"], ids=lambda case: f"{case['formula']} {case['options']}"
)
def test_surveys(case, data):
    fit = gk.glm(case["formula"], data, case["family"], tol=1e-12, **case["options"])
    assert_allclose([fit.params, fit.bse], [case["params"], case["bse"]], rtol=1e-5)
    assert (fit.test_df == case["df"]).all()
    smaller = fit.update(". ~ . - g")
    for test, expected in (("Wald", case["wald"]), ("LRT", case["lrt"])):
        tables = fit.drop1(test=test), fit.anova(test=test), fit.anova(2, test), smaller.add1("g", test)
        found = [*(last(table, "g") for table in tables), last(gk.anova(smaller, fit, test=test), "2")]
        assert_allclose(found, expected, rtol=1e-3)
    if case["aic"]:
        assert_allclose([fit.aic, smaller.add1("g").to_frame().AIC["g"]], case["aic"], rtol=1e-6)


def test_ordinal_survey():
    options = {"strata": "stratum", "cluster": "psu", "fpc": "population"}
    for weights in ("weights", "sampling_weights"):
        fit = gk.ordinal("o ~ x + g", DATA, **options, **{weights: "w"})
        assert_allclose([fit.params, fit.bse], list(REFERENCE["ordinal"].values()), rtol=1e-3)


def test_means_count_sampling_weights():
    means = gk.lm("y ~ x + g", DATA, sampling_weights="w").marginal_means("g").to_frame()
    assert_allclose(np.sort(means.estimate), np.sort(REFERENCE["averages"]), rtol=1e-6)


def test_type_2_wald_tests_use_the_whole_fit():
    fit = gk.glm("k ~ x * g + z", DATA, "poisson", cov_type="HC1", tol=1e-12)
    assert_allclose(fit.anova(2).to_frame().Chisq, REFERENCE["type2"], rtol=1e-5)


@pytest.mark.parametrize(
    "case", REFERENCE["gees"], ids=lambda case: f"{case['formula']} {case['correlation']}"
)
def test_gee_with_missed_visits_in_any_order(case):
    rows, count = PANEL.sample(frac=1, random_state=1), PANEL.id.nunique()
    options = {"cluster": "id", "time": "visit", "correlation": case["correlation"]}
    fit = gk.gee(case["formula"], rows, case["family"], **options)
    assert_allclose(fit.params, case["params"], atol=1e-5)
    assert_allclose(fit.bse * np.sqrt((count - 1) / count), case["bse"], rtol=1e-4)
    assert_allclose(fit.dispersion, case["scale"], rtol=1e-4)
    between = fit.working_correlation.to_numpy()[np.triu_indices(4, 1)]
    assert_allclose(between[: len(case["alpha"])], case["alpha"], atol=1e-4)
