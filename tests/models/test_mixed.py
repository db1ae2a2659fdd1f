"""Mixed models against dense calculations, and their behaviour at edges."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy
from matplotlib import pyplot
from numpy.testing import assert_allclose
from random_designs import random_case

import glmkit as gk

SLEEP, CBPP = gk.datasets.load("sleepstudy"), gk.datasets.load("cbpp")
SLOPES = "Reaction ~ Days + (Days | Subject)"
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
quiet = pytest.mark.filterwarnings("ignore::glmkit.errors.GlmkitWarning")


def simulated(seed=0, groups=14, size=7):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.arange(groups).repeat(size))
    x, h = rng.normal(size=len(g)), rng.integers(5, size=len(g))
    eta = (
        0.5 * x
        + rng.normal(size=groups)[g] * 0.8
        + x * rng.normal(size=groups)[g] / 2
        + rng.normal(size=5)[h] / 2
    )
    columns = {"y": eta + rng.normal(size=len(g)), "k": rng.poisson(np.exp(eta / 2 + 0.5))}
    columns |= {"b": 1 * (rng.logistic(size=len(g)) < eta), "w": rng.integers(1, 4, len(g))}
    return pd.DataFrame(columns | {"x": x, "g": g, "h": h, "f": rng.choice(list("pqr"), len(g))})


def dense_parts(fit, data):
    """Z and the covariance of the effects, from the variance components as they are reported."""
    columns, blocks = [], []
    for group, effects in fit.random_effects.items():
        rows = fit.variance_components[fit.variance_components.group.str.partition(".")[0] == group]
        matrix = pd.DataFrame(0.0, effects.columns, effects.columns)
        for row in rows.itertuples():
            other = row.term if pd.isna(row.other) else row.other
            matrix.loc[row.term, other] = matrix.loc[other, row.term] = row.covariance
        labels = data[group.split(":")].astype(str).agg(":".join, axis=1).to_numpy()
        member = labels[:, None] == effects.index.astype(str).to_numpy()
        slopes = data.assign(**{"(Intercept)": 1.0})[effects.columns].to_numpy(float)
        columns.append((member[:, :, None] * slopes[:, None]).reshape(len(data), -1))
        blocks += [matrix] * len(effects)
    return np.hstack(columns), scipy.linalg.block_diag(*blocks)


def dense_deviance(x, y, covariance, reml):
    inverse = np.linalg.inv(covariance)
    information = x.T @ inverse @ x
    residuals = y - x @ np.linalg.solve(information, x.T @ inverse @ y)
    value = np.linalg.slogdet(covariance)[1] + residuals @ inverse @ residuals + len(y) * np.log(2 * np.pi)
    return value + reml * (np.linalg.slogdet(information)[1] - x.shape[1] * np.log(2 * np.pi))


@quiet
@pytest.mark.parametrize(
    "terms", ["(1 | g)", "(x | g) + (1 | h)", "(x || g) + (1 | g:f)", "(1 | g/f) + (x | h)"]
)
@pytest.mark.parametrize("reml", [True, False])
def test_lmer_is_generalised_least_squares(terms, reml):
    data = simulated(size=12)
    fit, x = gk.lmer(f"y ~ x + {terms}", data, reml=reml, weights="w"), np.c_[np.ones(len(data)), data.x]
    z, between = dense_parts(fit, data)
    covariance = z @ between @ z.T + np.diag(fit.dispersion / data.w)
    inverse = np.linalg.inv(covariance)
    assert -2 * fit.llf == pytest.approx(dense_deviance(x, data.y, covariance, reml))
    assert_allclose(fit.cov_params(), np.linalg.inv(x.T @ inverse @ x))
    assert_allclose(fit.params, fit.cov_params() @ x.T @ inverse @ data.y)
    effects = between @ z.T @ inverse @ (data.y - x @ fit.params)
    assert_allclose(
        np.concatenate([own.to_numpy().ravel() for own in fit.random_effects.values()]), effects, atol=1e-9
    )

    new = data.head(4).assign(x=2.0, g=[*data.g[:3], 99])
    z_new, x_new = dense_parts(fit, new)[0], np.c_[np.ones(4), new.x]
    gain = z_new @ between @ z.T @ inverse
    left = x_new - gain @ x
    variance = (
        z_new @ between @ z_new.T - gain @ z @ between @ z_new.T + left @ fit.cov_params().to_numpy() @ left.T
    )
    found = fit.predict(new.assign(w=1), unseen="population", se_fit=True)
    assert_allclose(found.fit, x_new @ fit.params + z_new @ effects)
    assert_allclose(found.se_fit, np.sqrt(variance.diagonal()))


def test_a_prediction_interval_for_a_new_group_has_the_variance_of_its_effects():
    fit, new = gk.lmer(SLOPES, SLEEP), {"Days": [3], "Subject": ["new"]}
    low, high, cross, residual = fit.variance_components.covariance
    found = fit.predict(new, unseen="population", interval="prediction")
    spread = np.sqrt(found.se_fit[0] ** 2 + low + 6 * cross + 9 * high + residual)
    # Satterthwaite's df of the part between the 18 subjects and the part within them.
    df = spread**4 / ((spread**2 - residual) ** 2 / 17 + residual**2 / 161)
    assert found.upper[0] - found.fit[0] == pytest.approx(scipy.stats.t.ppf(0.975, df) * spread, rel=1e-5)
    assert_allclose(fit.predict({"Days": [3]}, random=False, interval="prediction"), found)
    assert fit.predict(new, unseen="nan").isna().all()
    with pytest.raises(gk.DataError, match=r"Subject is 'new'.*unseen='population'"):
        fit.predict(new)


@quiet
@pytest.mark.parametrize("seed", [0, 1])
def test_profile_bounds_are_where_the_dense_likelihood_has_fallen(seed):
    data = simulated(seed)
    fit, x = gk.lmer("y ~ x + (x | g)", data), np.c_[np.ones(len(data)), data.x]
    same, best = data.g.to_numpy()[:, None] == data.g.to_numpy(), -2 * fit.update(reml=False).llf

    def deviance(rest, place, value):
        first, second, correlation, sigma, slope = np.insert(rest, place, value)
        between = np.array(
            [[first**2, first * second * correlation], [first * second * correlation, second**2]]
        )
        return dense_deviance(
            x[:, :1], data.y - slope * data.x, x @ between @ x.T * same + sigma**2 * np.eye(len(x)), False
        )

    start, limits = (
        np.r_[fit.variance_components.sd_or_corr, fit.params["x"]],
        [(0, 9), (0, 9), (-1, 1), (0.1, 9), (-9, 9)],
    )
    for place, pair in enumerate(fit.confint(variances=True).drop("(Intercept)").to_numpy()):
        for value in pair:
            others = np.delete(limits, place, 0)
            runs = [
                scipy.optimize.minimize(
                    deviance, np.delete(own, place), (place, value), bounds=others, tol=1e-11
                )
                for own in (start, *([0.1, 0.5, sign, 1, start[-1]] for sign in (-1, 1)))
            ]
            rise = min(run.fun for run in runs) - best
            assert rise < 3.8415 if value in limits[place] else rise == pytest.approx(3.84146, abs=2e-3)


@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        ("b", "binomial", "logit"),
        ("b", "binomial", "cloglog"),
        ("k", "negative_binomial", "log"),
        ("exp(y / 3)", "gamma", "log"),
    ],
)
def test_quadrature_gives_the_integral_and_its_curvature(response, family, link):
    data = simulated(2).assign(k=lambda rows: rows.k * rows.w)
    fit = gk.glmer(f"{response} ~ x + (1 | g)", data, family, link=link, quadrature=40)
    y, grid = data.eval(response).to_numpy(), np.linspace(-8, 8, 801)[:, None]

    def loglik(params):
        mu = fit.family.link.inverse(params[0] + params[1] * data.x.to_numpy() + np.exp(params[2]) * grid)
        shape = np.exp(params[-1])
        rows = {
            "binomial": lambda: scipy.stats.bernoulli.logpmf(y, mu),
            "negative_binomial": lambda: scipy.stats.nbinom.logpmf(y, shape, shape / (shape + mu)),
            "gamma": lambda: scipy.stats.gamma.logpdf(y, shape, scale=mu / shape),
        }[family]()
        groups = rows.clip(min=-1e4) @ np.eye(14)[data.g] + scipy.stats.norm.logpdf(grid) + np.log(0.02)
        return scipy.special.logsumexp(groups, axis=0).sum()

    shape = [] if family == "binomial" else [np.log(fit.theta or 1 / fit.dispersion)]
    params = np.r_[fit.params, np.log(fit.variance_components.sd_or_corr[0]), shape]
    assert fit.llf == pytest.approx(loglik(params), abs=1e-6)
    steps = 1e-3 * np.eye(len(params))
    assert_allclose([(loglik(params + h) - loglik(params - h)) / 2e-3 for h in steps], 0, atol=1e-3)
    hessian = [
        [sum(a * b * loglik(params + a * h + b * k) for a in (1, -1) for b in (1, -1)) / 4e-6 for h in steps]
        for k in steps
    ]
    assert_allclose(fit.bse, np.sqrt(-np.linalg.inv(hessian).diagonal()[:2]), rtol=1e-3)


def test_quadrature_is_used_only_where_it_matters():
    assert "Laplace" in repr(gk.glmer(HERDS, CBPP, "binomial"))
    ohio = gk.datasets.load("ohio")
    chosen, rough, exact = (
        gk.glmer("resp ~ age + smoke + (1 | id)", ohio, "binomial", quadrature=q) for q in (None, 1, 80)
    )
    assert "Quadrature" in repr(chosen)
    assert chosen.llf == pytest.approx(exact.llf, abs=2e-3)
    assert (abs(rough.params - exact.params) / exact.bse).max() > 0.25
    # All the models of a table take one approximation.
    table = gk.anova(rough.update(". ~ . - age"), chosen)
    assert table.to_frame().LRT.iloc[1] == pytest.approx(exact.drop1().to_frame().LRT["age"], abs=1e-3)
    assert "points of quadrature" in repr(table)


@quiet
@pytest.mark.parametrize("seed", range(40))
def test_scale_origin_and_order_change_nothing(seed):
    case = random_case(seed)
    moved = case.data.sample(frac=1, random_state=seed).assign(
        x=lambda d: d.x * 1e5, z=lambda d: d.z / 1e6 + d.z.std() / 1e3
    )
    moved = moved.assign(a="id " + moved.a.astype(str))
    options = {"family": case.family, "link": case.link, "quadrature": 1}
    one, other = (
        gk.lmer(case.formula, rows, reml=False)
        if case.family == "gaussian"
        else gk.glmer(case.formula, rows, **options)
        for rows in (case.data, moved)
    )
    assert one.converged
    assert other.llf == pytest.approx(one.llf, abs=1e-6)
    assert_allclose(other.tvalues[1:], one.tvalues[1:], atol=2e-3)
    assert other.singular == one.singular


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_frequency_weights_are_repeated_rows(family):
    data, fitter = simulated(), gk.lmer if family == "gaussian" else lambda *a, **k: gk.glmer(*a, family, **k)
    one = fitter("k ~ x + f + (x | g)", data, freq_weights="w")
    other = fitter("k ~ x + f + (x | g)", data.loc[data.index.repeat(data.w)])
    for numbers in (
        lambda fit: fit.tidy(conf_int=True).iloc[:, 1:],
        lambda fit: fit.glance(),
        lambda fit: fit.anova(1).to_frame(),
    ):
        assert_allclose(numbers(one), numbers(other), rtol=1e-3, atol=1e-7)
    assert_allclose(one.influence().loc[other.influence().index], other.influence(), atol=1e-4)


@pytest.mark.parametrize(("response", "family"), [("b", "binomial"), ("k", "poisson")])
def test_observed_means_integrate_over_the_effects(response, family):
    data = simulated(3, 30, 10)
    fit = gk.glmer(f"{response} ~ x + f + (x | g)", data, family)
    low, high, cross = fit.variance_components.covariance
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def mean(rows):
        spread = np.sqrt(low + 2 * cross * rows.x + high * rows.x**2).to_numpy()
        eta = fit.predict(rows, type="link", random=False).to_numpy() + nodes[:, None] * spread
        return weights @ fit.family.link.inverse(eta).mean(1) / weights.sum()

    assert_allclose(
        fit.marginal_means("x", at={"x": [0, 2]}).to_frame().estimate,
        [mean(data.assign(x=x)) for x in (0, 2)],
    )
    slope = (mean(data.assign(x=data.x + 1e-4)) - mean(data.assign(x=data.x - 1e-4))) / 2e-4
    assert fit.marginal_effects("x").to_frame().estimate[0] == pytest.approx(slope, rel=1e-6)
    balanced = fit.marginal_means("f", population="balanced").to_frame().estimate
    assert_allclose(balanced, fit.predict({"f": list("pqr"), "x": [data.x.mean()] * 3}, random=False))


def test_the_error_of_an_integrated_mean_allows_for_the_variance():
    """In balanced groups of large counts, the log mean is normal: β + σ²/2, with variance σ²/G + σ⁴/2G."""
    rng = np.random.default_rng(0)
    g = np.arange(60).repeat(4)
    data = pd.DataFrame(
        {"g": g, "x": np.tile([0, 1], 120), "k": rng.poisson(np.exp(10 + rng.normal(size=60)[g]))}
    )
    fit = gk.glmer("k ~ x + (1 | g)", data, "poisson")
    variance, found = fit.variance_components.covariance[0], fit.marginal_means("x").to_frame()
    assert_allclose(found.std_error / found.estimate, np.sqrt((variance + variance**2 / 2) / 60), rtol=1e-3)


def test_a_singular_fit_names_its_edge_and_a_simpler_model():
    data = simulated().assign(y=lambda d: d.y - d.groupby("h").y.transform("mean"))
    with pytest.warns(gk.ConvergenceWarning, match=r"groups of h is 0.*simpler model is y ~ 1, by gk.lm"):
        fit = gk.lmer("y ~ 1 + (1 | h)", data)
    assert fit.singular and fit.converged and fit.icc == 0
    assert not fit.random_effects["h"].to_numpy().any()
    assert_allclose([fit.bse.iloc[0], fit.test_df.iloc[0]], [data.y.sem(), len(data) - 1])
    assert fit.confint(variances=True).iloc[0, 0] == 0
    rows = pd.DataFrame({"g": np.arange(8).repeat(4), "x": np.tile([-1.0, -1, 1, 1], 8)})
    rows["y"] = rows.g * (1 + rows.x / 2) + np.tile([1, -1], 16)
    with pytest.warns(
        gk.ConvergenceWarning, match=r"correlation of \(Intercept\) and x in g is 1.*y ~ x \+ \(1 \| g\)"
    ):
        assert gk.lmer("y ~ x + (x | g)", rows).variance_components.sd_or_corr[2] == 1
    with pytest.warns(gk.ConvergenceWarning, match=r"variance of x among.*y ~ x \+ \(1 \| g\)"):
        fit = gk.lmer("y ~ x + (x || g)", rows.assign(y=rows.g + np.tile([1, -1], 16)))
    assert [finding.check for finding in fit.check()] == ["singular fit"]


@pytest.mark.parametrize(
    ("terms", "same"),
    [
        ("(arm | g)", "(0 + arm || g)"),
        ("(1 | g) + (1 | copy)", "(1 | g)"),
        ("(1 | g) + (0 + f | g)", "(f | g)"),
    ],
)
def test_variances_that_the_design_confounds_are_not_shown(terms, same):
    data = simulated(groups=30, size=12).assign(arm=lambda d: np.where(d.g % 2, "a", "b"), copy=lambda d: d.g)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit, other = (gk.lmer(f"y ~ x + arm + {own}", data) for own in (terms, same))
    assert "cannot tell apart" in str(caught[0].message)
    assert fit.converged and fit.variance_components.covariance[:-1].isna().any()
    assert_allclose([fit.llf, *fit.bse, *fit.test_df], [other.llf, *other.bse, *other.test_df], rtol=2e-3)


@pytest.mark.parametrize("ratio", [1e2, 1e4, 1e5])
def test_a_tiny_residual_variance_keeps_its_digits(ratio):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.arange(10).repeat(5), "y": ratio * rng.normal(size=10).repeat(5) + rng.normal(size=50)}
    )
    fit, within = gk.lmer("y ~ (1 | g)", data), data.groupby("g").y.var().mean()
    between = data.groupby("g").y.mean().var() - within / 5
    assert_allclose(
        [*fit.variance_components.covariance, fit.test_df.iloc[0]], [between, within, 9], rtol=1e-3
    )


def test_the_higher_peak_is_found_when_slopes_between_and_within_groups_conflict():
    rng = np.random.default_rng(1)
    g, means = np.arange(8).repeat(30), 30 * rng.normal(size=8)
    data = pd.DataFrame({"g": g, "x": means[g] + rng.normal(size=240)})
    data["y"] = means[g] - (data.x - means[g]) + rng.normal(size=240)
    fit, x, same = gk.lmer("y ~ x + (1 | g)", data, reml=False), np.c_[np.ones(240), data.x], g[:, None] == g
    grid = [
        dense_deviance(x, data.y, a * same + b * np.eye(240), False)
        for a in np.geomspace(0.01, 1e4, 13)
        for b in (1, 5)
    ]
    assert -2 * fit.llf <= min(grid)
    assert "several peaks" in repr(fit.summary())


def test_separation_in_the_fixed_part_is_named():
    data = simulated(groups=30).assign(b=lambda d: d.b * (d.f != "r"))
    with pytest.warns(gk.SeparationWarning, match=r"fr \(-Inf\)"):
        fit = gk.glmer("b ~ x + f + (1 | g)", data, "binomial", quadrature=1)
    rest = gk.glmer("b ~ x + f + (1 | g)", data[data.f != "r"], "binomial", quadrature=1)
    assert fit.converged and fit.params["fr"] == -np.inf
    assert_allclose([fit.llf, *fit.params[:3], *fit.bse[:3]], [rest.llf, *rest.params, *rest.bse], atol=1e-4)
    assert_allclose(fit.confint()[:3], rest.confint(), atol=1e-4)
    low, high = fit.confint().loc["fr"]
    held = gk.glmer(
        "b ~ x + I(f == 'q') + (1 | g)", data, "binomial", quadrature=1, offset=high * (data.f == "r")
    )
    assert (low, 2 * (fit.llf - held.llf)) == (-np.inf, pytest.approx(3.84146, abs=1e-3))


def test_responses_that_leave_a_variance_without_bound_are_named():
    data = simulated()
    with pytest.warns(gk.DataWarning, match="never varies within a group of g"):
        gk.glmer("I(g %% 3 == 0) ~ x + (1 | g)", data, "binomial")
    with pytest.warns(gk.ConvergenceWarning, match="residual variance runs to 0"):
        assert not gk.lmer("sqrt(g) ~ x + (1 | g)", data).converged


def test_an_infinite_theta_gives_the_poisson_fit():
    data = simulated().assign(k=lambda d: d.g + d.w)
    with pytest.warns(gk.ConvergenceWarning, match="theta is infinite"):
        fit = gk.glmer("k ~ x + (1 | g)", data, "negative_binomial")
    poisson = gk.glmer("k ~ x + (1 | g)", data, "poisson")
    assert fit.theta == np.inf
    assert_allclose([fit.aic, *fit.bse], [poisson.aic + 2, *poisson.bse], rtol=1e-5)


@quiet
def test_comparisons_use_the_likelihood_and_the_bound_of_a_variance():
    data = simulated()
    fits = [
        gk.lm("y ~ x", data),
        *(gk.lmer(f"y ~ x + {terms}", data) for terms in ("(1 | g)", "(x || g)", "(x | g)")),
    ]
    table, tail = gk.anova(*fits).to_frame(), scipy.stats.chi2.sf
    assert_allclose(table.logLik, [fits[0].llf, *(fit.update(reml=False).llf for fit in fits[1:])])
    assert_allclose(table["Pr(>Chi)"][1:], tail(table.LRT[1:], 1) * [0.5, 0.5, 1])
    assert_allclose(gk.anova(*fits[::-1]).to_frame().LRT[1:], table.LRT[:0:-1])
    assert_allclose(gk.compare(*fits).to_frame().loc["AIC"].dropna(), table.AIC)
    assert (
        gk.anova(*(gk.lmer(f"y ~ x + {own}", data) for own in ("(1 | g/f)", "(0 + f | g)")))
        .to_frame()
        .Df.iloc[1]
        == 4
    )
    for other in ("y ~ x + (1 | h) + (0 + x | g)", "y ~ f + (x | g)"):
        with pytest.raises(gk.GlmkitError, match="not nested"):
            gk.anova(fits[1], gk.lmer(other, data))


@quiet
@pytest.mark.parametrize(("response", "family"), [("k", "negative_binomial"), ("exp(y / 3)", "gamma")])
def test_a_variance_of_0_is_no_better_than_the_glm(response, family):
    data = simulated().assign(k=lambda d: d.k * d.w)
    data = pd.concat([data.assign(copy=copy) for copy in range(3)], ignore_index=True)
    fit = gk.glmer(f"{response} ~ x + (1 | copy)", data, family, link="log")
    for table in (gk.anova(gk.glm(f"{response} ~ x", data, family, link="log"), fit), fit.ranova()):
        assert table.to_frame()[["LRT", "Df", "Pr(>Chi)"]].iloc[1].tolist() == [0, 1, 1]


def test_step_searches_the_fixed_terms_by_maximum_likelihood():
    chosen = gk.lmer("y ~ x * f + w + (x | g)", simulated(size=12)).step()
    assert chosen.formula == "y ~ x + f + (x | g)"
    assert chosen.drop1(test="LRT").to_frame().AIC.idxmin() == "<none>"
    assert "REML" in repr(chosen)
    assert chosen.steps.to_frame().AIC.iloc[-1] == pytest.approx(chosen.update(reml=False).aic)


def test_cross_validation_keeps_groups_whole():
    data = simulated()
    fit = gk.lmer("y ~ x + (1 | g)", data)
    errors = [
        (own.y - fit.update(data=data.drop(own.index)).predict(own, random=False)).abs().mean()
        for _, own in data.groupby("g")
    ]
    assert_allclose(np.sort(gk.cross_validate(fit, folds=14, seed=1).scores.mae), np.sort(errors))


def test_update_edits_random_terms():
    fit = gk.lmer("y ~ . - k - b - w - h - f + (1 | g)", simulated(size=12))
    assert fit.formula == "y ~ x + (1 | g)"
    assert fit.update(". ~ . - (1 | g) + (1 + x | g)").formula == "y ~ x + (1 + x | g)"
    assert fit.update(". ~ .^2 + (1 | h)").update(". ~ . - (1 | g)").formula == "y ~ x + (1 | h)"


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x", "no random term"),
        ("y ~ x + 1 | g", r"write \(1 \| g\) in brackets"),
        ("y ~ x + (1 | one)", "one has only one level"),
        ("y ~ x + (1 | row)", "row has a level for each"),
        ("y ~ x + (x | pair)", "98 random effects for 98 rows"),
        ("y ~ x + (one | g)", "one is constant"),
        ("y ~ x * (1 | g)", "part of an interaction"),
        ("y ~ x + (1 | g + h)", r"\(1 \| a\) \+ \(1 \| b\)"),
        ("y ~ x + (0 | g)", "no effects to vary"),
        ("y ~ x + factor(g) + (1 | g)", "already give each group"),
        ("y ~ x + (1 | typed)", "differ only in letter case"),
        ("y ~ x + (1 | marked)", "na_values"),
        ("I(2 * x) ~ x + (1 | g)", "fit the response exactly"),
    ],
)
def test_refusals_name_the_cause(formula, words):
    data = simulated().assign(one=1, row=range(98), pair=np.arange(98) // 2)
    data = data.assign(
        typed=data.f.mask(data.row == 3, "P"), marked=data.g.astype(str).mask(data.row < 3, "?")
    )
    with pytest.raises(gk.GlmkitError, match=words):
        gk.lmer(formula, data)


def test_other_refusals():
    data = simulated()
    for words, arguments in {
        "gk.lmer": {},
        "not quasipoisson": {"family": "quasipoisson"},
        "single random term": {"family": "poisson", "quadrature": 5},
        "no sampling weights": {"family": "poisson", "weights": "w / 7"},
    }.items():
        with pytest.raises(gk.GlmkitError, match=words):
            gk.glmer("k ~ x + (x | g)", data, **arguments)
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(
        {"y": rng.normal(size=60_000), "a": np.arange(60_000) % 12_000, "b": np.arange(60_000) % 10_007}
    )
    with pytest.raises(gk.LimitError, match="10,007 random effects"):
        gk.lmer("y ~ (1 | a) + (1 | b)", wide)


@quiet
@pytest.mark.parametrize("kind", [int, float, str, "category", "Int64"])
def test_groups_are_found_however_their_labels_are_held(kind, tmp_path):
    data = simulated()
    fit = gk.lmer(
        "y ~ x + (1 | g) + (1 | g:h)", data.assign(g=data.g.astype(kind), h=pd.to_datetime(data.h, unit="D"))
    )
    fit.save(tmp_path / "fit.json")
    for other in (int, float, str):
        rows = data.assign(g=data.g.astype(other), h=pd.to_datetime(data.h, unit="D"))
        assert_allclose(gk.load(tmp_path / "fit.json").predict(rows), fit.fittedvalues)


def test_checks_find_what_is_planted():
    data = simulated(groups=40, size=10)
    assert not gk.lmer("y ~ x + (x | g)", data).check().findings
    planted = gk.lmer(
        "I(y + x^2 + 15 * (g == 7)) ~ x + (1 | g) + (1 | f)", data.assign(y=data.y + (data.f == "p"))
    )
    assert {own.check: own.subjects for own in planted.check()} == {
        "few groups": ("f",),
        "outlying groups": ("g 7",),
        "curvature": ("x",),
    }
    assert "over-dispersion" in [
        own.check for own in gk.glmer("I(k * w^2) ~ x + (1 | g)", data, "poisson").check()
    ]


def test_the_caterpillar_shows_every_group_in_order():
    fit = gk.glmer(HERDS, CBPP.assign(herd=CBPP.herd.cat.rename_categories({"1": "$a$"})), "binomial")
    labels = [text.get_text().replace("\\", "") for text in fit.plot_random_effects().get_yticklabels()]
    assert labels == fit.random_effects["herd"]["(Intercept)"].sort_values().index.tolist()
    pyplot.close("all")
