"""Absorbed effects against the same models with dummies."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.engine.grouped import absorption

CASES = {
    "lm": ("y", {}),
    "weighted": ("y", {"weights": "w", "offset": "z"}),
    "repeated": ("y", {"freq_weights": "w"}),
    "poisson": ("k", {"family": "poisson", "offset": "z / 3"}),
    "quasipoisson": ("k", {"family": "quasipoisson", "weights": "w"}),
    "trials": ("cbind(s, 4 - s)", {"family": "binomial"}),
    "probit": ("cbind(s, 4 - s)", {"family": "binomial", "link": "probit"}),
    "gamma": ("exp(y / 2)", {"family": "gamma", "link": "log"}),
    "inverse": ("exp(y / 5)", {"family": "gamma"}),
    "negative_binomial": ("I(k * w)", {"family": "negative_binomial"}),
}


def simulated(seed=0, size=400):
    rng = np.random.default_rng(seed)
    firm, year, x = rng.integers(25, size=size), rng.integers(6, size=size), rng.normal(size=size)
    eta = 0.4 * x + rng.normal(size=25)[firm] / 2 + year / 10
    columns = {
        "y": eta + rng.normal(size=size),
        "k": rng.poisson(np.exp(eta + 0.5)),
        "s": rng.binomial(4, 1 / (1 + np.exp(-eta))),
    }
    columns |= {
        "x": x + firm / 20,
        "z": rng.normal(size=size),
        "f": rng.choice(list("pqr"), size),
        "w": rng.integers(1, 4, size),
    }
    return pd.DataFrame(columns | {"firm": firm, "year": year, "plant": rng.integers(4, size=size)})


@pytest.fixture(params=["factored", "iterative"])
def method(request, monkeypatch):
    monkeypatch.setattr(absorption, "_DIRECT_WORK", np.inf if request.param == "factored" else -np.inf)


def both(name, data, slopes="x + f", groups=("firm", "year")):
    response, options = CASES[name]
    fitter, tight = (gk.glm, {"tol": 1e-14}) if "family" in options else (gk.lm, {})
    dummies = " + ".join(f"factor({own})" for own in groups)
    absorbed = fitter(f"{response} ~ {slopes} | {' + '.join(groups)}", data, **options)
    return absorbed, fitter(f"{response} ~ {dummies} + {slopes}", data, **options, **tight)


@pytest.mark.parametrize("name", CASES)
def test_every_number_is_that_with_dummies(name, method):
    data = simulated()
    fit, dummies = both(name, data)
    names, new = fit.params.index, data.head(9).assign(x=1.5, year=2)
    assert names.tolist() == ["x", "fq", "fr"]
    for numbers in (
        # As in MASS, a profile with dummies holds θ at its estimate. With absorbed effects it is estimated again.
        lambda own: own.tidy(conf_int=name != "negative_binomial").set_index("term").loc[names],
        lambda own: own.glance()[dummies.glance().columns],
        lambda own: own.drop1().to_frame().loc[["<none>", "x", "f"]],
        lambda own: own.anova().to_frame().loc[["x", "f"]],
        lambda own: own.anova(3).to_frame().loc[["x", "f"]],
        lambda own: own.predict(new, interval="confidence"),
        lambda own: own.influence(),
        lambda own: own.residuals("pearson"),
        lambda own: own.marginal_effects(["x", "f"]).to_frame().iloc[:, 2:],
        lambda own: own.marginal_means("f").to_frame().iloc[:, 1:],
        lambda own: own.pairwise("f").to_frame().iloc[:, 1:],
        lambda own: own.update(cov_type="HC1").bse[names],
        lambda own: own.update(cov_type="HC0", cluster="plant").bse[names],
    ):
        assert_allclose(numbers(fit), numbers(dummies), rtol=2e-4, atol=1e-6)
    firms, years = fit.fixed_effects.values()
    assert_allclose(years, np.r_[0, dummies.params.filter(like="year")], atol=1e-6)
    assert_allclose(firms, dummies.params.iloc[0] + np.r_[0, dummies.params.filter(like="firm")], atol=1e-6)


@pytest.mark.parametrize(
    "groups", [("firm", "half"), ("firm", "island"), ("firm", "year", "cohort"), ("island", "firm", "plant")]
)
@pytest.mark.parametrize("name", ["lm", "poisson"])
def test_redundant_effects_cost_no_degrees_of_freedom(groups, name, method):
    data = simulated().assign(
        half=lambda d: d.firm % 2,
        island=lambda d: d.year + 6 * (d.firm % 3),
        cohort=lambda d: d.year - d.firm // 3,
    )
    fit, dummies = both(name, data, groups=groups)
    assert fit.df_resid == dummies.df_resid
    assert_allclose([fit.aic, *fit.bse], [dummies.aic, *dummies.bse[-3:]], rtol=1e-6)
    assert "redundant" in repr(fit)
    mixed_up = data.assign(firm=np.roll(data.firm, 1))
    assert 0 < fit.predict(mixed_up).isna().sum() < len(data)
    assert_allclose(fit.predict(mixed_up), dummies.predict(mixed_up), rtol=1e-6)


def test_a_slope_that_the_effects_absorb_is_named(method):
    data = simulated().assign(
        size=lambda d: np.sqrt(d.firm), age=lambda d: 2000 + d.year - d.firm, both=lambda d: d.x + d.firm
    )
    fit, dummies = both("poisson", data, "size + x + age + both + z")
    assert fit.params.isna().tolist() == [True, False, True, True, False]
    assert_allclose(fit.bse, dummies.bse[-5:], rtol=1e-6)
    assert "the effects absorb them: size, age" in repr(fit.summary())
    assert_allclose(
        fit.drop1().to_frame(), dummies.drop1().to_frame().drop(["factor(firm)", "factor(year)"]), atol=1e-6
    )
    assert_allclose(fit.predict(data), dummies.fittedvalues, rtol=1e-6)
    assert fit.predict(data.assign(size=9)).isna().all()


def test_a_badly_scaled_slope_is_kept(method):
    data = simulated()
    plain = gk.lm("y ~ x + I(x^2) | firm + year", data)
    moved = gk.lm("y ~ t + I(t^2) | firm + year", data.assign(t=data.x + 2000))
    assert_allclose(
        [moved.deviance, moved.tvalues.iloc[1]], [plain.deviance, plain.tvalues.iloc[1]], rtol=1e-6
    )


def test_groups_without_information_are_dropped_and_still_predicted():
    data = simulated()
    data.loc[data.firm < 2, "k"] = 0
    data.loc[:2, ["firm", "year", "k"]] = [
        [90, 1, 3],
        [91, 7, 2],
        [5, 7, 4],
    ]  # the third is alone once the second goes
    fit = gk.glm("k ~ x | firm + year", data, "quasipoisson")
    used = data[3:].query("firm > 1")
    assert fit.fittedvalues.index.equals(used.index)
    assert_allclose(
        fit.bse,
        gk.glm("k ~ x + factor(firm) + factor(year)", used, "quasipoisson", tol=1e-14).bse[["x"]],
        rtol=1e-6,
    )
    assert f"3 rows alone in a group and {(data.firm < 2).sum()} rows in groups" in " ".join(
        repr(fit).split()
    )
    assert_allclose(fit.predict(data.drop(used.index)), data.k.drop(used.index))
    assert fit.fixed_effects["firm"][0] == -np.inf


@pytest.mark.parametrize("cause", ["level", "combination", "complete"])
def test_separation_by_a_slope_is_named(cause, method):
    data = simulated().assign(b=lambda d: 1 * (d.s > 2))
    if cause == "level":
        data, formula, infinite = (
            data.assign(k=data.k * (data.f != "r")),
            "k ~ x + f | firm + year",
            {"fr": -np.inf},
        )
    elif cause == "combination":  # only with the firms' effects does u separate
        data = data.assign(u=data.firm + (data.k == 0) * (data.z > 0) * data.w)
        formula, infinite = "k ~ x + u | firm + year", {"u": -np.inf}
    else:
        data, formula, infinite = data.assign(u=data.firm + data.b * data.w), "b ~ u | firm", {"u": np.inf}
    family = "binomial" if cause == "complete" else "poisson"
    with pytest.warns(gk.SeparationWarning, match=next(iter(infinite))):
        fit = gk.glm(formula, data, family)
    with pytest.warns(gk.SeparationWarning):
        dummies = gk.glm(
            formula.replace("| firm", "+ factor(firm)").replace("year", "factor(year)"),
            data,
            family,
            tol=1e-14,
        )
    assert fit.converged and fit.params[np.isinf(fit.params)].to_dict() == infinite
    assert_allclose([fit.deviance, *fit.bse], [dummies.deviance, *dummies.bse[fit.params.index]], atol=1e-6)
    assert_allclose(fit.predict(data), dummies.fittedvalues, atol=1e-6)
    assert_allclose(fit.confint(), dummies.confint().loc[fit.params.index], atol=1e-4)


def test_separation_by_the_effects_alone_leaves_the_slopes(method):
    """Two blocks are linked only by rows of zeros in one direction."""
    data = simulated().assign(year=lambda d: d.year + 6 * (d.firm > 12))
    data.loc[data.query("firm > 12").index[:5], ["year", "k"]] = 0
    with pytest.warns(gk.SeparationWarning, match="5 rows perfectly"):
        fit = gk.glm("k ~ x | firm + year", data, "poisson")
    rest = gk.glm("k ~ x | firm + year", data.query("firm <= 12 or year > 5"), "poisson")
    assert fit.converged
    assert_allclose([*fit.params, *fit.bse], [*rest.params, *rest.bse], rtol=1e-6)


def test_a_long_chain_of_groups_is_solved():
    rng = np.random.default_rng(0)
    worker = np.arange(2400) // 4
    data = pd.DataFrame(
        {"worker": worker, "firm": worker + np.arange(2400) % 4 // 2, "x": rng.normal(size=2400)}
    )
    data["y"] = data.x + np.sqrt(data.firm) + rng.normal(size=2400)
    fit, cells = gk.lm("y ~ x | worker + firm", data), gk.lm("y ~ x | worker^firm", data)
    assert fit.df_resid == cells.df_resid  # on a tree, every cell has an effect of its own
    assert_allclose([*fit.params, *fit.bse], [*cells.params, *cells.bse], rtol=1e-9)


def test_update_and_anova_handle_the_effects():
    data = simulated()
    plain = gk.glm("k ~ x", data, "poisson")
    one = plain.update(". ~ . | firm")
    two = one.update(". ~ . + z | . + year")
    assert [one.update(". ~ . + z").formula, two.formula] == ["k ~ x + z | firm", "k ~ x + z | firm + year"]
    assert two.update(". ~ . - z | 0").aic == plain.aic
    dummies = plain.update(". ~ . + factor(firm)")
    assert_allclose(
        gk.anova(plain, one, two).to_frame(),
        gk.anova(plain, dummies, dummies.update(". ~ . + z + factor(year)")).to_frame(),
        rtol=1e-6,
    )
    with pytest.raises(gk.GlmkitError, match="not nested"):
        gk.anova(plain.update(". ~ . | year"), one)
    with pytest.raises(gk.NotAvailableError, match="same groups"):
        gk.anova(one.update(cluster="firm"), two.update(cluster="firm"))
    assert two.step("~ . + f").formula == "k ~ x | firm + year"


def test_a_logistic_fit_with_small_groups_is_sent_elsewhere():
    infert = gk.datasets.load("infert")
    for formula in ("case ~ induced + factor(stratum)", "case ~ induced | stratum"):
        (finding,) = (
            own for own in gk.glm(formula, infert, "binomial").check() if own.check == "small groups"
        )
        assert finding.remedy == "Use gk.clogit with strata(stratum), or gk.glmer with (1 | stratum)."


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x | firm | year", {}, r"Only one \|"),
        ("y ~ x | firm | z ~ w", {}, "no instrumental variables"),
        ("y ~ x | firm * year", {}, r"a\^b for cells"),
        ("y ~ x | z", {}, "fit every row"),
        ("y ~ x | firm", {"cov_type": "HC3"}, "not one of"),
        ("I(k > 1) ~ x | firm", {"family": "binomial", "method": "firth"}, "cannot absorb effects"),
    ],
)
def test_refusals_name_the_cause(formula, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm(formula, simulated(), **options)


def test_subtracting_an_absorbed_grouping_before_the_bar_says_how_to_drop_it():
    fit = gk.lm("mpg ~ wt | cyl + gear", gk.datasets.load("mtcars"))
    with pytest.warns(gk.GlmkitWarning, match="gear is still absorbed"):
        fit.update(". ~ . - gear")
    assert list(fit.update(". ~ . | . - gear").fixed_effects) == ["cyl"]


def test_theta_reaches_the_peak_that_a_close_poisson_fit_hides():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"x": rng.normal(size=24), "g": np.arange(24) % 4})
        frame["y"] = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 2 * frame.x)))
        with warnings.catch_warnings(action="ignore"):
            fit = gk.glm("y ~ x | g", frame, "negative_binomial")
            x = np.c_[np.eye(4)[frame.g], frame.x]
            peer = sm.GLM(frame.y, x, sm.families.NegativeBinomial(alpha=0.3)).fit()
        assert fit.llf > peer.llf - 1e-6
