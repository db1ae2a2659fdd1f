"""The conditional likelihood against sums over every choice of cases."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.models.clogit.sets import Sets


def simulated(seed=0, sets=40):
    rng = np.random.default_rng(seed)
    member = rng.permutation(np.arange(sets).repeat(rng.integers(1, 9, sets)))
    x, z = rng.normal(size=(2, len(member)))
    case = 1 * (rng.logistic(size=len(member)) < x + rng.normal(size=sets)[member])
    return pd.DataFrame({"case": case, "x": x, "z": z, "set": member, "w": rng.integers(1, 4, len(member))})


@pytest.mark.parametrize("spread", [0, 1, 30, 3000])
def test_likelihood_chances_and_information_by_enumeration(spread):
    data = simulated(1)
    sets = Sets(data.set.to_numpy(), data.case.to_numpy(float))
    columns = data[["x", "z"]].to_numpy()[sets.order].T
    eta, loglik, chances, information = spread * columns[1], 0.0, np.zeros(len(sets.order)), 0.0
    for rows in (np.flatnonzero(sets.codes == code) for code in np.unique(sets.codes)):
        choices = itertools.combinations(range(len(rows)), int(sets.cases[rows].sum()))
        marks = np.array([np.isin(range(len(rows)), choice) for choice in choices])
        shares = scipy.special.softmax(marks @ eta[rows])
        loglik += eta[rows] @ sets.cases[rows] - scipy.special.logsumexp(marks @ eta[rows])
        chances[rows] = shares @ marks
        information += np.cov(columns[:, rows] @ marks.T, aweights=shares, bias=True)
    for found, expected in zip(sets.evaluate(eta, columns), (loglik, chances, information), strict=True):
        assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("table", [[3, 9, 7, 5], [900, 2100, 1500, 5500], [5, 40_000, 2, 60_000]])
def test_one_table_gives_fishers_conditional_odds_ratio(table):
    data = pd.DataFrame({"x": [1, 0], "cases": table[::2], "controls": table[1::2], "set": 1})
    fit = gk.clogit("cbind(cases, controls) ~ x + strata(set)", data)
    counts = scipy.stats.nchypergeom_fisher(
        sum(table), table[0] + table[1], table[0] + table[2], np.exp(fit.params["x"])
    )
    support = np.arange(table[0] + table[2] + 1)
    chances = counts.pmf(support)
    assert chances @ support == pytest.approx(table[0], rel=1e-7)
    assert fit.bse["x"] == pytest.approx((chances @ (support - table[0]) ** 2) ** -0.5, rel=1e-5)


def test_pairs_are_a_logistic_regression_of_differences():
    rng = np.random.default_rng(0)
    pairs = pd.DataFrame(rng.normal(0.3, 1, (80, 2)), columns=["x", "z"]).assign(
        case=1, set=range(80), site=np.arange(80) % 9
    )
    fit = gk.clogit("case ~ x + z + strata(set)", pd.concat([pairs, pairs.assign(x=0.0, z=0.0, case=0)]))
    other = gk.glm("case ~ 0 + x + z", pairs, "binomial", tol=1e-14)
    assert_allclose(fit.tidy(conf_int=True).iloc[:, 1:], other.tidy(conf_int=True).iloc[:, 1:], rtol=1e-5)
    assert_allclose(fit.drop1().to_frame(), other.drop1().to_frame())
    assert_allclose(fit.fittedvalues[:80], other.fittedvalues)
    assert_allclose(
        fit.update(cluster="site").bse, other.update(cluster="site", cov_type="HC0").bse, rtol=1e-6
    )


def test_frequency_weights_are_members_of_the_set():
    data = simulated()
    one = gk.clogit("case ~ x + z + strata(set)", data, freq_weights="w")
    other = gk.clogit("case ~ x + z + strata(set)", data.loc[data.index.repeat(data.w)])
    assert_allclose(one.glance(), other.glance())
    assert_allclose([*one.params, *one.bse], [*other.params, *other.bse])


def test_sets_and_columns_without_information_are_counted():
    data = simulated().assign(age=lambda d: 20 + d.set)
    fit, shares = gk.clogit("case ~ age + x + strata(set)", data), data.groupby("set").case.mean()
    text = " ".join(repr(fit.summary()).split())
    assert f"40 sets, of which {shares.isin([0, 1]).sum()} carry no information" in text
    assert "within the sets: age" in text
    assert_allclose(fit.predict(data).groupby(data.set).mean(), shares)
    assert_allclose(fit.predict(data.drop(columns="case")).groupby(data.set).sum(), 1)
    assert_allclose(fit.predict(data.drop(columns="set"), type="link"), data.x * fit.params["x"])


def test_separation_is_named_and_leaves_the_other_slope():
    data = simulated(2)
    data["u"] = data.set + data.case * (data.z > 0.8)
    with pytest.warns(gk.SeparationWarning, match=r"u \(\+Inf\)"):
        fit = gk.clogit("case ~ x + u + strata(set)", data)
    rest = gk.clogit("case ~ x + strata(set)", data[data.u == data.set])
    assert fit.converged
    assert_allclose([fit.llf, fit.params["x"], fit.bse["x"]], [rest.llf, *rest.params, *rest.bse], rtol=1e-6)
    low, high = fit.confint().loc["u"]
    held = gk.clogit("case ~ x + strata(set)", data, offset=low * data.u)
    assert (2 * (fit.llf - held.llf), high) == (pytest.approx(3.84146, abs=1e-4), np.inf)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("case ~ x", {}, r"strata\(set\)"),
        ("case ~ x + strata(case)", {}, "both cases and controls"),
        ("case ~ x * strata(set)", {}, "part of an interaction"),
        ("I(case / 2) ~ x + strata(set)", {}, "whole cases"),
        ("case ~ x + strata(set)", {"cluster": "w"}, "split some sets"),
    ],
)
def test_refusals_name_the_cause(formula, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.clogit(formula, simulated(), **options)
