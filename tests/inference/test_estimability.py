"""What the data do and do not determine, and what is said about it."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

CELLS = pd.DataFrame(
    itertools.product(["a1", "a2", "a3"], ["b1", "b2", "b3", "b4", "b5"]), columns=["A", "B"]
)


@pytest.mark.parametrize("seed", range(25))
def test_balanced_designs_with_empty_cells(seed):
    rng = np.random.default_rng(seed)
    gone = [6, 12, 13, 9] if not seed else rng.choice([6, 7, 8, 9, 11, 12, 13, 14], rng.integers(1, 6), False)
    data = pd.concat([CELLS.drop(index=gone)] * 4, ignore_index=True)
    fit = gk.lm("y ~ A * B", data.assign(y=rng.normal(size=len(data))))
    assert np.flatnonzero(fit.predict(CELLS).isna()).tolist() == sorted(gone)
    whole = ~CELLS.A.drop_duplicates().isin(CELLS.A[gone]).to_numpy()
    for population in ("observed", "balanced"):
        assert fit.marginal_means("A", population=population).to_frame().estimate.notna().tolist() == [*whole]
    pairs = [first and second for first, second in itertools.combinations(whole, 2)]
    assert fit.pairwise("A").to_frame().estimate.notna().tolist() == pairs


@pytest.mark.parametrize("family", ["gaussian", "gamma", "quasipoisson"])
@pytest.mark.parametrize("method", ["profile", "wald"])
def test_an_interval_reaches_zero_at_the_level_of_its_own_test(family, method):
    fit = gk.glm("mpg ~ wt + drat", gk.datasets.load("mtcars").head(12), family)
    pvalue = fit.pvalues["drat"] if method == "wald" else fit.anova().to_frame()["Pr(>F)"]["drat"]
    assert fit.confint(1 - pvalue, method).loc["drat"].abs().min() < 1e-4 * fit.bse["drat"]


def test_pseudo_r2_does_not_depend_on_grouping():
    rows = gk.datasets.load("titanic")
    cells = rows.groupby(["Sex", "Pclass"]).Survived.agg(s="sum", n="size").reset_index()
    counted = rows.groupby(["Sex", "Pclass", "Survived"]).size().reset_index(name="n")
    plain = gk.glm("Survived ~ Sex + Pclass", rows, "binomial")
    ratio = plain.deviance / plain.null_deviance
    nagelkerke = np.expm1((plain.deviance - plain.null_deviance) / 891) / np.expm1(-plain.null_deviance / 891)
    for fit in (
        plain,
        gk.glm("cbind(s, n - s) ~ Sex + Pclass", cells, "binomial"),
        gk.glm("I(s / n) ~ Sex + Pclass", cells, "binomial", weights="n"),
        plain.update(data=counted, weights="n"),
        plain.update(data=counted, freq_weights="n"),
    ):
        assert_allclose(fit.glance()[["mcfadden_r2", "nagelkerke_r2"]].iloc[0], [1 - ratio, nagelkerke])


def test_a_boundary_fit_keeps_its_caveat_and_is_not_called_collinear():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(
        {"x": rng.uniform(size=300), "z": rng.normal(size=300), "g": rng.choice(["a", "b"], 300)}
    )
    data["y"] = 1 * (rng.random(300) < 0.2 + 1.1 * data.x)
    with pytest.warns(gk.ConvergenceWarning, match="boundary"):
        fit = gk.glm("y ~ x + z + g", data, "binomial", link="log")
    for table in (fit.marginal_effects(), fit.marginal_means("g"), fit.pairwise("g")):
        assert "boundary" in repr(table)
    assert "collinearity" in fit.check().passed
    assert_allclose(fit.vif().to_frame().GVIF, gk.lm(fit.formula, data).vif().to_frame().GVIF)


def test_a_summary_says_how_to_compare_the_levels_of_an_ordered_factor():
    fit = gk.glm("Claims ~ Age", gk.datasets.load("insurance"), "quasipoisson")
    assert "contrasts={'Age': 'treatment'}" in " ".join(repr(fit.summary()).split())
    assert "polynomial" not in repr(fit.update(contrasts={"Age": "treatment"}).summary())


@pytest.mark.parametrize("origin", [0, 19_000, 1.7e6])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_separation_does_not_depend_on_a_columns_origin(origin, family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abc"), 30), "day": origin + rng.integers(0, 30, 90)})
    data["y"] = rng.integers(0, 2, 90) * (data.g != "c")
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ g * day", data, family)
    assert fit.converged
    rest = gk.glm("y ~ g * day", data[data.g != "c"], family).params
    assert_allclose(fit.params[np.isfinite(fit.params)], rest, rtol=1e-3)


def test_a_row_off_the_relation_between_large_columns_is_not_estimable():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"start": 1.7e9 + rng.integers(0, 10**6, 120), "length": rng.integers(1, 60, 120)})
    data = data.assign(end=data.start + data.length, y=rng.normal(size=120))
    fit = gk.lm("y ~ start + end + length", data)
    assert fit.predict(data).notna().all()
    assert fit.predict(data.assign(length=data.length + 1)).isna().all()


def test_fits_with_the_same_terms_are_not_nested_under_fewer_contrasts():
    data = gk.datasets.load("warpbreaks").assign(x=np.arange(54), z=np.arange(54) ** 2)
    trend = gk.lm("breaks ~ tension + x + z", data, contrasts={"tension": [[1], [2], [4]]})
    with pytest.raises(gk.GlmkitError, match="not nested"):
        gk.anova(gk.lm("breaks ~ tension", data), trend)


def test_a_terms_wald_test_leaves_out_what_other_terms_can_stand_in_for():
    cars = gk.datasets.load("mtcars").assign(eight=lambda d: 1.0 * (d.cyl == 8), twice=lambda d: 2 * d.wt)
    test = gk.lm("mpg ~ factor(cyl) + eight + wt", cars).wald_test("factor(cyl)")
    # Only the difference between six and four cylinders is left, whose p-value in R is 0.004718.
    assert (test.df, test.pvalue) == (1, pytest.approx(0.004718, rel=1e-3))
    for formula in ("mpg ~ wt + twice", "mpg ~ twice + wt"):
        with pytest.raises(gk.GlmkitError, match="aliased"):
            gk.lm(formula, cars).wald_test("wt")


def test_the_interval_of_a_two_class_multinomial_is_for_the_second_class():
    cars = gk.datasets.load("mtcars")
    table = gk.multinomial("factor(am) ~ wt", cars).predict(cars.head(1), interval="confidence")
    assert table["fit"].iloc[0] == pytest.approx(0.8172115, rel=1e-5)  # R's glm(am ~ wt, binomial)
