"""Every comparison verb on every model type, against refitting each candidate with update()."""

import numpy as np
import pandas as pd
import pytest
import scipy

import glmkit as gk


def simulated(rows, seed=0, levels=3):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=rows), rng.standard_t(3, rows), rng.integers(levels, size=rows)
    eta = 0.6 * x + 0.5 * (g % 3 == 1) - 0.2
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": [f"g{code}" for code in g],
            "h": rng.choice(["u", "v"], rows),
            "f": rng.integers(1, 4, rows),
            "id": rng.integers(15, size=rows),
            "y": rng.gamma(4, np.exp(eta) / 4),
            "b": (rng.logistic(size=rows) < eta).astype(int),
            "k": rng.poisson(rng.gamma(2, np.exp(eta))),
            "o": np.digitize(eta + rng.logistic(size=rows), [-0.7, 0.7]),
        }
    )


DATA = simulated(90)
MODELS = {
    "lm": (gk.lm, "y", {}),
    "gamma": (gk.glm, "y", {"family": "gamma", "link": "log"}),
    "probit": (gk.glm, "b", {"family": "binomial", "link": "probit"}),
    "poisson": (gk.glm, "k", {"family": "poisson", "offset": "z / 10"}),
    "negative_binomial": (gk.glm, "k", {"family": "negative_binomial"}),
    "multinomial": (gk.multinomial, "factor(o)", {}),
    "ordinal": (gk.ordinal, "o", {"link": "cloglog"}),
    "firth": (gk.glm, "b", {"family": "binomial", "method": "firth"}),
}
WITH_AIC = [name for name in MODELS if name != "firth"]


def fitted(name, terms, data=DATA, **more):
    function, response, arguments = MODELS[name]
    return function(f"{response} ~ {terms}", data, **arguments, **more)


def misfit(fit):
    """What the tables compare: the deviance, or -2 log-likelihood where theta moves."""
    return fit.deviance if fit.theta is None else -2 * fit.llf


def check_single_terms(fit, scope, atol=1e-5):
    for sign, table in (("-", fit.drop1()), ("+", fit.add1(scope))):
        for term, row in table.to_frame().iloc[1:].iterrows():
            other = fit.update(f". ~ . {sign} {term}")
            assert row["AIC"] == pytest.approx(other.aic, abs=atol), term
            assert row["Df"] == abs(other.df_resid - fit.df_resid), term


def check_sequence(fit, atol=1e-5):
    models = [
        fit.update(". ~ " + " + ".join(["1", *fit.terms[:count]])) for count in range(len(fit.terms) + 1)
    ]
    changes = -np.diff([misfit(model) for model in models])
    np.testing.assert_allclose(
        fit.anova().to_frame().iloc[:, 1].drop(["NULL", "Residuals"], errors="ignore"), changes, atol=atol
    )
    np.testing.assert_allclose(gk.anova(*models).to_frame().iloc[1:, 3], changes, atol=atol)


def check_backward_search(fit):
    found = fit.step(direction="backward")
    while True:
        others = [fit.update(f". ~ . - {term}") for term in fit.drop1().to_frame().index[1:]]
        if (best := min([fit, *others], key=lambda model: model.aic)) is fit:
            break
        fit = best
    assert found.terms == fit.terms
    assert found.steps.to_frame()["AIC"].iloc[-1] == pytest.approx(fit.aic, abs=1e-3)


@pytest.mark.parametrize("name", WITH_AIC)
def test_tables_and_search_agree_with_refits(name):
    fit = fitted(name, "x + g + h + x:h")
    check_single_terms(fit, "~ .^2 + z")
    check_sequence(fit)
    check_backward_search(fit)
    without, main = fitted(name, "g + h"), fitted(name, "x + g + h")
    change = (misfit(without) - misfit(main)) / (1 if name == "lm" else fit.dispersion)
    assert fit.anova(2, "Chisq").to_frame().iloc[0, 0] == pytest.approx(change, abs=1e-5)


@pytest.mark.parametrize("name", [name for name in WITH_AIC if name != "lm"])
def test_score_test_is_the_same_in_every_table(name):
    small, large = fitted(name, "x"), fitted(name, "x + g")
    expected = gk.anova(small, large, test="Rao").to_frame()["Rao"].iloc[1]
    assert large.anova(test="Rao").to_frame()["Rao"].iloc[-1] == pytest.approx(expected, rel=1e-3)
    for table, fit in ((large.drop1(test="Rao"), large), (small.add1("~ . + g", "Rao"), small)):
        assert table.to_frame().loc["g"].iloc[-2] * fit.dispersion == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["gamma", "probit", "poisson", "ordinal"])
def test_profile_bounds_are_roots(name):
    fit = fitted(name, "x + g")
    for bound in fit.confint().loc["x"]:
        held = fitted(name, f"g + offset({bound!r} * x)")
        cut_off = 3.841459 if fit.family.fixed_dispersion else scipy.stats.f.ppf(0.95, 1, fit.df_resid)
        assert (held.deviance - fit.deviance) / fit.dispersion == pytest.approx(cut_off, abs=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_frequency_weights_equal_repeated_rows(name):
    repeated = DATA.loc[DATA.index.repeat(DATA["f"])]
    pair = fitted(name, "x + g + h", freq_weights="f"), fitted(name, "x + g + h", repeated)
    verbs = [
        lambda fit: fit.tidy(conf_int=True).iloc[:, 1:],
        lambda fit: fit.glance(),
        lambda fit: fit.anova().to_frame(),
        lambda fit: fit.anova(2).to_frame(),
        lambda fit: fit.drop1(k=2 if "firth" in repr(fit) else "bic").to_frame(),
        lambda fit: fit.add1("~ .^2").to_frame(),
        lambda fit: gk.anova(fit.update(". ~ x"), fit).to_frame(),
        lambda fit: fit.wald_test("g").pvalue,
    ]
    if name != "firth":
        verbs.append(lambda fit: fit.step("~ .^2", k="bic").steps.to_frame().iloc[:, 1:])
        verbs += [
            lambda fit, kind=kind, cluster=cluster: fit.update(cov_type=kind, cluster=cluster).bse
            for kind in ["HC0", "HC1"] + ["HC2", "HC3"] * (name not in ("multinomial", "ordinal"))
            for cluster in (None, "id")
        ]
    for verb in verbs:
        np.testing.assert_allclose(*(np.asarray(verb(fit), float) for fit in pair), rtol=5e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["probit", "poisson", "multinomial", "ordinal"])
@pytest.mark.filterwarnings("ignore::glmkit.errors.SeparationWarning")
def test_tables_hold_under_separation(name):
    data = DATA.assign(**{column: DATA[column].where(DATA["g"] != "g2", 0) for column in "bko"})
    fit = fitted(name, "x + g + h", data)
    assert not np.isfinite(fit.params).all()
    check_single_terms(fit, "~ .^2", 1e-4)
    check_sequence(fit, 1e-4)
    check_backward_search(fit)
    assert np.isinf(fit.confint().filter(like="g2", axis=0)).sum(axis=1).eq(1).all()


@pytest.mark.filterwarnings("ignore::glmkit.errors.ConvergenceWarning")
def test_tables_hold_at_a_boundary_maximum():
    data = DATA.assign(b=DATA["b"].where(DATA["x"] < 0.8, 1))
    fit = gk.glm("b ~ x + g + h", data, "binomial", link="log")
    assert "boundary" in repr(fit)
    check_single_terms(fit, "~ .^2 + z", 1e-4)
    check_sequence(fit, 1e-4)
    check_backward_search(fit)


def test_tables_hold_on_many_rows_and_levels():
    fit = fitted("poisson", "x + g + h", simulated(21_000, levels=40))
    check_single_terms(fit, "~ . + z + x:g", 1e-3)
    check_sequence(fit, 1e-3)


def test_wald_test_reads_awkward_names():
    fit = gk.glm("b ~ factor(f) + poly(x, 2) + z:h", DATA, "binomial")
    for name in fit.params.index:
        assert fit.wald_test(f"{name} = 0").statistic == pytest.approx(fit.tvalues[name] ** 2)
    for model, first, second in (
        (fit, "factor(f)2", "poly(x, 2)1"),
        (fitted("multinomial", "g"), "1:gg1", "2:gg1"),
        (fitted("ordinal", "x"), "0|1", "1|2"),
    ):
        weights = pd.Series({first: 2.0, second: -1.0})
        variance = weights @ model.cov_params().loc[weights.index, weights.index] @ weights
        expected = (weights @ model.params[weights.index] - 1) ** 2 / variance
        assert model.wald_test(f"2 * {first} = {second} + 1").statistic == pytest.approx(expected)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fitted("lm", "z + g"), "not nested"),
        (lambda: fitted("lm", "x + g", DATA[1:]), "different rows"),
        (lambda: fitted("lm", "x + g", weights="f"), "weights differ"),
        (lambda: gk.lm("k ~ x + g", DATA), "responses"),
        (lambda: fitted("gamma", "x + g"), "not nested"),
    ],
)
def test_anova_refuses_fits_that_do_not_compare(other, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.anova(fitted("lm", "x"), other())


def test_nesting_is_by_span():
    assert gk.anova(fitted("lm", "x"), fitted("lm", "poly(x, 3)")).to_frame()["Df"].iloc[1] == 2


def test_wald_test_reads_a_minus_as_a_difference():
    fit = fitted("lm", "x + z + I(x^2 - z^2)")
    assert fit.wald_test("x - z").statistic == pytest.approx(fit.wald_test("x = z").statistic)
    assert fit.wald_test("x + I(x^2 - z^2)").df == 2
    with pytest.raises(gk.GlmkitError, match="as text"):
        fit.wald_test("")


def test_candidate_without_a_maximum_is_marked():
    fit = gk.glm("y ~ 0 + f + x", DATA.assign(x=DATA["x"] / 10), "gamma")  # x alone gives negative means
    with pytest.warns(gk.GlmkitWarning, match="No result for f"):
        assert fit.drop1().to_frame()["AIC"].isna().tolist() == [False, True, False]
    with pytest.warns(gk.GlmkitWarning, match="left out - f"):
        assert "f" in fit.step().terms


@pytest.mark.filterwarnings("ignore::glmkit.errors.ConvergenceWarning")
def test_fit_cut_short_does_not_lose_to_its_candidates():
    tables = [fitted("poisson", "x + g", max_iter=limit).drop1().to_frame() for limit in (1, 100)]
    pd.testing.assert_frame_equal(*tables)
