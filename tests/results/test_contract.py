"""Every verb on every model: a well-formed result that agrees with the other verbs, or a stated refusal."""

import contextlib
import functools
import pickle
import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.errors import NotAvailableError
from glmkit.models.loading import BUILT_IN

ESTIMATES = ["estimate", "std_error", "statistic", "p_value"]
BOUNDS = ["conf_low", "conf_high"]


def simulated(size=160):
    rng = np.random.default_rng(4)
    x, z, g = rng.normal(size=size), rng.normal(size=size), rng.choice(list("abc"), size)
    eta = 0.6 * x + 0.7 * (g == "b")
    amount = rng.gamma(4, np.exp(eta / 2) / 4)
    columns = {
        "normal": eta + rng.normal(size=size),
        "event": np.where(rng.logistic(size=size) < eta, "yes", "no"),
        "s": rng.binomial(6, 1 / (1 + np.exp(-eta))),
        "count": rng.poisson(rng.gamma(2, np.exp(eta))),
        "amount": amount,
        "claim": amount * (rng.random(size) < 0.7),
        "grade": pd.cut(eta + rng.logistic(size=size), [-99, -0.5, 1, 99], labels=["low", "mid", "high"]),
        "w": rng.integers(1, 4, size),
        "site": np.arange(size) % 20,
    }
    columns["ward"] = pd.qcut(eta + 2 * rng.normal(size=size) + columns["normal"], 8, labels=False)
    columns["share"] = rng.beta(4 * np.exp(eta), 4)
    columns["spread"] = rng.binomial(6, columns["share"])
    columns["zeros"] = rng.poisson(rng.gamma(3, np.exp(eta))) * (rng.logistic(size=size) < 0.5 + 0.3 * z)
    data = pd.DataFrame({"x": x, "z": z, "g": g, **columns}, [f"row {i}" for i in range(size)])
    return data.assign(x=data.x.mask(data.index == "row 3"))


DATA = simulated()
USED = DATA.dropna()


def glm(response, family, **options):
    return gk.glm, response, {"family": family, **options}


MODELS = {
    "gaussian": glm("normal", "gaussian"),
    "binomial": glm("event", "binomial"),
    "trials": glm("cbind(s, 6 - s)", "binomial", link="probit"),
    "poisson": glm("count", "poisson", offset="z / 9"),
    "gamma": glm("amount", "gamma"),
    "inverse_gaussian": glm("amount", "inverse_gaussian", link="log"),
    "quasibinomial": glm("event", "quasibinomial"),
    "quasipoisson": glm("count", "quasipoisson"),
    "negative_binomial": glm("count", "negative_binomial"),
    "tweedie": glm("claim", gk.families.Tweedie(1.5)),
    "firth": glm("event", "binomial", method="firth"),
    "lm": (gk.lm, "normal", {}),
    "multinomial": (gk.multinomial, "grade", {}),
    "ordinal": (gk.ordinal, "grade", {}),
    "gee": (gk.gee, "event", {"family": "binomial", "cluster": "site"}),
    "elastic_net": (gk.elastic_net, "event", {"family": "binomial", "penalty": 0.01}),
    "lmer": (gk.lmer, "normal", {"reml": False}),
    "glmer": (gk.glmer, "count", {"family": "poisson"}),
    "absorbed_lm": (gk.lm, "normal", {}),
    "absorbed_glm": glm("event", "binomial"),
    "absorbed_theta": glm("count", "negative_binomial"),
    "clogit": (gk.clogit, "event", {}),
    "quasi": glm("amount", gk.families.Quasi("mu^2", "log")),
    "beta": glm("share", "beta"),
    "beta_binomial": glm("cbind(spread, 6 - spread)", "beta_binomial", precision="~ w"),
    "precision": glm("count", "negative_binomial", precision="~ w"),
    "truncated_poisson": glm("I(count + 1)", "truncated_poisson"),
    "truncated_theta": glm("I(count + 1)", "truncated_negative_binomial"),
    "power": glm("claim", gk.families.Tweedie(None)),
    "zero_inflated": (gk.zero_inflated, "zeros", {"family": "negative_binomial", "offset": "z / 9"}),
    "hurdle": (gk.hurdle, "zeros", {}),
    "partial_odds": (gk.ordinal, "grade", {"nominal": "~ w"}),
}
# These have a likelihood that is no GLM's.
JOINT = "beta beta_binomial precision truncated_poisson truncated_theta power zero_inflated hurdle"
GROUPS = {"lmer": " + (1 | ward)", "glmer": " + (1 | ward)", "clogit": " + strata(ward)"}
GROUPS |= dict.fromkeys(["absorbed_lm", "absorbed_glm", "absorbed_theta"], " | ward")
# Plain and weighted fits of every model are tried. The other forms share their code across families.
EACH_KIND = {"binomial", "gamma", "negative_binomial", "firth", "lm", "multinomial", "ordinal", "elastic_net"}
EACH_KIND |= {"beta_binomial", "zero_inflated", "partial_odds"}
FORMS = {
    "plain": set(MODELS),
    "weighted": set(MODELS) - {"clogit"},
    "robust": EACH_KIND - {"firth", "elastic_net"} | {"absorbed_glm"},
    "clustered": EACH_KIND - {"firth", "elastic_net"} | {"absorbed_lm"},
    "survey": EACH_KIND - {"firth", "elastic_net"},
    "stepped": EACH_KIND - {"firth", "elastic_net"} | set(GROUPS),
    "loaded": set(MODELS),
    "dask": {"binomial", "negative_binomial", "firth", "lm", "zero_inflated"},
}
ARGUMENTS = {
    "weighted": {"weights": "w"},
    "robust": {"cov_type": "HC1"},
    "clustered": {"cluster": "site"},
    "survey": {"sampling_weights": "w", "strata": "g", "cluster": "site"},
}
VERBS = {}


def verb(refused=""):
    """Register a verb's promises, with the models, the forms and the "model-form" pairs that are without it."""

    def register(promises):
        VERBS[promises.__name__] = set(refused.split()), promises
        return promises

    return register


def printed(result):
    assert "object at 0x" not in repr(result)
    assert result._repr_html_().lstrip().startswith("<")
    return result


def exported(table, *columns):
    frame = printed(table).to_frame()
    assert set(columns) <= set(frame)
    assert len(frame)
    assert "|" in table.to_markdown()
    assert "<table" in table.to_html()
    assert "tabular" in table.to_latex()
    return frame


def ordered(frame, low="conf_low", middle="estimate", high="conf_high"):
    assert (frame[low] < frame[middle]).all()
    assert (frame[middle] < frame[high]).all()


def is_firth(fit):
    return "firth" in repr(fit)


def is_unlinked(fit):
    """Whether the mean is more than the inverse link of one linear predictor."""
    return "count_x" in fit.params or "truncated" in repr(fit)


def group_parameters(fit):
    if hasattr(fit, "variance_components"):
        return len(fit.variance_components)
    return len(fit.fixed_effects["ward"]) if fit.formula.endswith("| ward") else 0


def pvalues(frame):
    return frame.filter(like="Pr(").iloc[:, 0].dropna()


@verb()
def summary(fit):
    shown = exported(printed(fit).summary()).iloc[:, 0]
    assert_allclose(
        shown.reindex(fit.params.index, fill_value=0), fit.params
    )  # the lasso lists what it keeps
    assert fit.converged
    assert fit.nobs in (len(USED), USED.w.sum())
    assert fit.deviance < fit.null_deviance


@verb()
def tidy(fit):
    assert fit.tidy().term.tolist() == fit.params.index.tolist()
    assert_allclose(fit.tidy(exponentiate=True).estimate, np.exp(fit.params))
    assert fit.glance()[["deviance", "nobs"]].to_numpy().tolist() == [[fit.deviance, fit.nobs]]


@verb("elastic_net")
def errors(fit):
    assert_allclose(np.diag(fit.cov_params()), fit.bse**2)
    assert_allclose(fit.tidy()[ESTIMATES].T, [fit.params, fit.bse, fit.tvalues, fit.pvalues])
    constants = len(re.findall(r"^(?:Theta|Phi|Power|Dispersion) = ", repr(fit), re.M))
    assert fit.df_resid == fit.nobs - len(fit.params) - group_parameters(fit) - constants

    assert_allclose(fit.confint(method="wald").mean(axis=1), fit.params)
    assert is_firth(fit) or np.allclose(2 * scipy.stats.t.sf(fit.tvalues.abs(), fit.test_df), fit.pvalues)


@verb("gee elastic_net")
def likelihood(fit):
    assert not fit.llf < fit.llnull
    assert_allclose(fit.glance()[["log_lik", "aic", "bic"]].iloc[0], [fit.llf, fit.aic, fit.bic])


@verb()
def predict(fit):
    predicted = fit.predict(DATA)
    assert predicted.index.equals(DATA.index)
    assert predicted.dropna().index.equals(USED.index)
    ward = DATA.ward.eq(DATA.ward.iloc[7]) if "strata" in fit.formula else DATA.index == "row 7"
    assert_allclose(fit.predict(DATA[ward]), predicted[ward])
    assert fit.predict(DATA.iloc[:0]).shape == predicted.iloc[:0].shape
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(DATA), predicted)
    if predicted.ndim == 2:
        assert_allclose(predicted.dropna().sum(axis=1), 1)
        assert fit.predict(USED, type="class").tolist() == predicted.dropna().idxmax(axis=1).tolist()
    elif "strata" in fit.formula:
        assert_allclose(predicted.groupby(DATA.ward).sum(), USED.event.eq("yes").groupby(USED.ward).sum())
    elif "count_x" in fit.params:
        chance = fit.predict(DATA, type="zero")
        assert_allclose(
            fit.predict(DATA, type="count") * (chance if "hurdle" in repr(fit) else 1 - chance), predicted
        )
    elif "truncated" in repr(fit):
        assert (fit.predict(USED) > np.maximum(np.exp(fit.predict(USED, type="link")), 1)).all()
    else:
        assert_allclose(fit.family.link.inverse(fit.predict(DATA, type="link").to_numpy()), predicted)


@verb(
    "multinomial ordinal partial_odds elastic_net clogit absorbed_glm-robust absorbed_lm-clustered "
    + " ".join(f"{model}-loaded" for model in GROUPS)
)
def predict_with_interval(fit):
    ordered(fit.predict(USED, interval="confidence"), "lower", "fit", "upper")


@verb("loaded")
def fittedvalues(fit):
    assert_allclose(dask.compute(fit.fittedvalues)[0].dropna().loc[USED.index], fit.predict(USED))


@verb()
def update(fit):
    assert_allclose(fit.update(data=DATA).params, fit.params, rtol=1e-5)
    assert "x" not in fit.update(". ~ . - x", data=DATA).terms


@verb("multinomial ordinal partial_odds loaded dask")
def residuals(fit):
    if "Log-likelihood: " in repr(fit):
        assert_allclose(fit.residuals("response") + fit.fittedvalues, fit._record.source.outcome.y)
        assert 0.7 < fit.residuals("pearson").std() < 2.4
        return
    if not repr(fit).startswith("Linear mixed") and "strata" not in fit.formula:  # theirs is −2 llf
        assert_allclose((fit.residuals("deviance") ** 2).sum(), fit.deviance)
    for kind in ("pearson", "working", "response"):
        assert fit.residuals(kind).dropna().index.equals(USED.index)


NO_DISTRIBUTION = "quasi quasibinomial quasipoisson gee elastic_net "


@verb(NO_DISTRIBUTION)
def simulate(fit):
    draws = fit.simulate(2, DATA, seed=1)
    assert draws.columns.tolist() == ["sim_1", "sim_2"]
    assert draws.dropna().index.equals(USED.index)
    assert draws.equals(fit.simulate(2, DATA, seed=1))


@verb(NO_DISTRIBUTION + "multinomial loaded dask")
def quantile_residuals(fit):
    assert 0.7 < fit.residuals("quantile", seed=1).std(skipna=False) < 1.8
    assert len(fit.plot(residuals="quantile", seed=1).axes) == 2
    pyplot.close("all")


COUNTS = {"trials", "poisson", "negative_binomial", "glmer", "absorbed_theta"}
COUNTS |= set(JOINT.split()) - {"beta", "power"}


@verb(" ".join(set(MODELS) - COUNTS) + " loaded dask")
def rootogram(fit):
    frame = exported(fit.rootogram(), "count", "observed", "expected")
    assert_allclose(frame.expected.sum(), frame.observed.sum())


@verb(f"multinomial ordinal partial_odds loaded dask {JOINT}")
def partial_residuals(fit):
    assert fit.plot_partial_residuals("x").axes[0].get_xlabel() == "x"
    pyplot.close("all")


@verb()
def prediction_interval(fit):
    if fit.family.counts and not re.search(r"quasi|weights =|cluster = |\| ward", repr(fit)):
        bounds = fit.predict(USED.iloc[:20], interval="prediction")
        assert ((bounds.lower <= bounds.fit) & (bounds.fit < bounds.upper) & (bounds.upper % 1 == 0)).all()


@verb(f"multinomial ordinal partial_odds elastic_net clogit loaded dask {JOINT}")
def influence(fit):
    measures = fit.influence()
    assert measures.columns.tolist() == ["leverage", "cooks_distance", "std_resid", "student_resid"]
    if hasattr(fit, "icc"):  # shrunken effects cost less than one each
        assert len(fit.params) < measures.leverage.sum() < len(fit.params) + DATA.ward.nunique()
    else:
        assert_allclose(measures.leverage.sum(), len(fit.params) + group_parameters(fit), rtol=1e-6)


@verb(f"firth multinomial ordinal partial_odds gee elastic_net quasi loaded dask {JOINT} " + " ".join(GROUPS))
def to_statsmodels(fit):
    assert_allclose(fit.to_statsmodels().params, fit.params, rtol=1e-4)


@verb("elastic_net loaded")
def anova_drop1_add1(fit):
    sequential, partial, dropped = (pvalues(exported(t)) for t in (fit.anova(1), fit.anova(2), fit.drop1()))
    assert sequential.index.tolist() == partial.index.tolist() == dropped.index.tolist() == list(fit.terms)
    smaller = fit.update(f". ~ . - {fit.terms[-1]}")
    scope = f"~ . + {fit.terms[-1]}" if "precision" in fit.terms[-1] else fit.formula
    between = exported(gk.anova(smaller, fit))
    if "F value" in fit.drop1().to_frame() and hasattr(
        fit, "icc"
    ):  # two mixed fits are compared by likelihood
        assert_allclose(between.LRT.iloc[-1], 2 * (fit.llf - smaller.llf))
    else:
        assert_allclose(pvalues(between), sequential.iloc[-1], rtol=1e-4)
    assert_allclose(partial.iloc[-1], sequential.iloc[-1], rtol=1e-3)
    added = exported(smaller.add1(scope))
    assert_allclose(pvalues(added), dropped.iloc[-1], rtol=1e-4)
    if "AIC" in added:
        assert_allclose(added.AIC, [smaller.aic, fit.aic])


@verb("quasi quasibinomial quasipoisson tweedie firth gee elastic_net loaded")
def step(fit):
    chosen = fit.step()
    assert_allclose(exported(chosen.steps, "Step", "Df").AIC.iloc[[0, -1]], [fit.aic, chosen.aic])


@verb("elastic_net")
def wald_test(fit):
    name = next(name for name in fit.params.index if name.endswith("x"))
    result = printed(fit.wald_test(f"`{name}` = 0"))
    assert_allclose(result.statistic, fit.tvalues[name] ** 2)
    assert is_firth(fit) or result.pvalue == pytest.approx(fit.pvalues[name])


@verb("gee elastic_net loaded")
def profile(fit):
    bounds = fit.confint(method="profile")
    assert bounds.columns.tolist() == ["2.5 %", "97.5 %"]
    ordered(bounds.assign(estimate=fit.params), "2.5 %", high="97.5 %")
    assert_allclose(fit.tidy(conf_int=True)[BOUNDS], fit.confint())


@verb()
def compare(fit):
    assert exported(gk.compare({"one": fit, "two": fit})).shape[1] >= 2


@verb("elastic_net")
def vif(fit):
    assert (exported(fit.vif(), "GVIF", "Df", "GVIF^(1/(2*Df))").GVIF > 0.999).all()


@verb("elastic_net")
def check(fit):
    assert fit.formula in repr(printed(fit.check()))


@verb("loaded dask")
def augment(fit):
    assert fit.augment().index.equals(USED.index)
    assert fit.augment(DATA).index.equals(DATA.index)


@verb("elastic_net clogit loaded dask")
def effects(fit):
    changes = exported(fit.marginal_effects("g"), "variable", "contrast", *ESTIMATES, *BOUNDS)
    means = exported(fit.marginal_means("g"), "g", "estimate", "std_error", *BOUNDS)
    ordered(changes)
    if fit.formula.endswith("| ward") and fit._record.recipe.robust:  # the effects have no sandwich
        assert means.std_error.isna().all()
    else:
        ordered(means)
    at_a, at_b = (means.estimate[means.g == level].to_numpy() for level in "ab")
    assert_allclose(changes.estimate[changes.contrast == "b - a"], at_b - at_a)


@verb("elastic_net clogit absorbed_lm absorbed_glm absorbed_theta loaded dask")
def balanced_means(fit):
    ordered(exported(fit.marginal_means("g", population="balanced")))


@verb("elastic_net loaded dask")
def pairwise(fit):
    pairs = exported(fit.pairwise("g"), "contrast", *ESTIMATES)
    if "gb" in fit.params and not is_unlinked(fit):
        assert_allclose(pairs[["estimate", "std_error"]].iloc[0], [-fit.params["gb"], fit.bse["gb"]])


@verb("clogit")
def importance(fit):
    ranked = exported(fit.importance("permutation", data=USED, seed=1), "importance")
    assert ranked.importance.is_monotonic_decreasing


@verb()
def evaluate(fit):
    metrics = printed(fit.evaluate(USED)).metrics
    assert np.isfinite(metrics["log_loss" if "log_loss" in metrics else "rmse"])


@verb("loaded dask")
def cross_validate(fit):
    scores = printed(gk.cross_validate(fit, folds=2, seed=1)).scores
    assert scores.columns[:3].tolist() == ["model", "repeat", "fold"]
    assert len(scores) == 2


@verb("elastic_net")
def estimate(fit):
    found = exported(fit.estimate([f"`{name}`" for name in fit.params.index]), *ESTIMATES, *BOUNDS)
    assert_allclose(found[["estimate", "std_error"]].T, [fit.params, fit.bse])
    assert_allclose(found[BOUNDS], fit.confint(method="wald"))


@verb()
def model_matrix(fit):
    matrix = fit.model_matrix(DATA)
    assert matrix.index.equals(DATA.index) and matrix.dropna().index.equals(USED.index)
    named = matrix.rename(columns=lambda name: name.removeprefix("count_"))
    assert_allclose(named.loc[USED.index, ["x", "gb"]], np.c_[USED.x, USED.g == "b"])
    assert all(
        any(name.endswith(column.removeprefix("nominal_")) for name in fit.params.index) for column in matrix
    )


@verb("elastic_net loaded dask")
def dose_response(fit):
    table = fit.dose_response("x", 0.5, at={"x": [1.5]})
    found, slopes = exported(table, *ESTIMATES), fit.params[fit.params.index.str.endswith("x")]
    if is_unlinked(fit):
        ends = fit.marginal_means("x", at={"x": [0.5, 1.5]}, population="balanced").to_frame().estimate
        assert_allclose(found.estimate, ends[1] / ends[0])
    else:
        scaled = np.exp(slopes) if "atio" in repr(table).split("\n")[0] else slopes
        assert_allclose(found.estimate, np.resize(scaled, len(found)))
        assert_allclose(found.statistic, np.resize(fit.tvalues[slopes.index], len(found)))
    assert fit.dose_response("x", 0.5).plot(Figure().add_subplot()).get_xlabel() == "x"


@verb("elastic_net loaded dask")
def levels_against_a_reference(fit):
    found = exported(fit.pairwise("g", reference="a"), *ESTIMATES, *BOUNDS)
    ordered(found)
    if "gb" in fit.params and not is_unlinked(fit):
        assert_allclose(
            found[["estimate", "std_error"]][:2].T, [fit.params[["gb", "gc"]], fit.bse[["gb", "gc"]]]
        )


@verb("elastic_net clogit loaded dask")
def subgroups(fit):
    parts, whole = (fit.marginal_effects({"x": 2}, by=by).to_frame() for by in ("g", None))
    if "Weights" not in repr(fit.marginal_effects("x")).title() and "cbind" not in fit.formula:
        by_class = parts.estimate.to_numpy().reshape(3, -1)
        assert_allclose(USED.g.value_counts(normalize=True).sort_index() @ by_class, whole.estimate)
    ordered(parts.dropna())


@verb("elastic_net loaded dask")
def crude_table(fit):
    table = gk.compare(fit, crude=True, counts=True, p_values=True, method="wald")
    frame, alone = exported(table), fit.update(". ~ . - z - g")
    if further := [term for term in alone.terms if term.startswith(("precision_", "nominal_"))]:
        alone = alone.update(f". ~ . - {further[0]}")
    names = alone.params.index[alone.params.index.str.endswith("x")]
    assert_allclose(frame.loc[names, "Crude"].estimate, alone.params[names], rtol=1e-4)
    assert_allclose(frame.loc[names, "Adjusted"].p_value, fit.pvalues[names])


@verb()
def economists_table(fit):
    frame = exported(table := gk.compare([fit], statistic="se"))["Model 1"]
    assert_allclose(frame.estimate[fit.params.index], fit.params)
    assert table.plot(Figure().add_subplot()).get_yticklabels()


@verb("quasi quasibinomial quasipoisson tweedie firth gee elastic_net loaded")
def all_subsets(fit):
    further = [term for term in fit.terms if term.startswith(("zero_", "precision_", "nominal_"))]
    table = fit.all_subsets(lower=["x", *further])
    z = "count_z" if "count_x" in fit.terms else "z"
    others = ["", " - g", *[f" - {z}", f" - {z} - g"] * (z in fit.terms)]
    ranked = gk.aic_table([fit.update(f". ~ .{less}") for less in others])
    assert_allclose(exported(table), exported(ranked), rtol=1e-5, atol=1e-4)
    assert_allclose(table.best.aicc, table.to_frame().criterion.iloc[0])
    averages = [
        exported(own.average()).set_index("term")[["estimate", "std_error"]] for own in (table, ranked)
    ]
    assert_allclose(averages[0], averages[1].loc[averages[0].index], rtol=2e-3, atol=1e-5)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def fitted(model, form):
        function, response, options = MODELS[model]
        if form == "loaded":
            fitted(model, "plain").save(path := tmp_path_factory.mktemp("models") / "fit.json")
            return gk.load(path)
        if form == "stepped":
            return fitted(model, "plain").step(lower="~ x + g")
        extra = ARGUMENTS.get(form, {})
        data = dd.from_pandas(DATA, npartitions=2, sort=False) if form == "dask" else DATA
        rest = " | z" if model in ("zero_inflated", "hurdle") else GROUPS.get(model, "")
        return function(f"{response} ~ x + z + g{rest}", data, **options, **extra)

    with dask.config.set(scheduler="synchronous"):
        yield fitted


@pytest.mark.parametrize("name", VERBS)
@pytest.mark.parametrize(("model", "form"), [(m, form) for form in FORMS for m in MODELS if m in FORMS[form]])
def test_verb(build, model, form, name):
    refused, promises = VERBS[name]
    fit = build(model, form)
    # Least squares has its profile in closed form, which needs no rows.
    closed = name == "profile" and model in ("lm", "gaussian", "absorbed_lm")
    if closed or not refused & {model, form, f"{model}-{form}"}:
        promises(fit)
    else:  # a verb that is simply absent fails here
        with pytest.raises(NotAvailableError):
            promises(fit)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (own, form)
        for form in ("plain", "clustered", "survey")
        for own in sorted(FORMS[form] - {"elastic_net"})
    ],
)
def test_every_model_with_a_covariance_can_be_pooled(build, model, form, tmp_path):
    rng = np.random.default_rng(1)
    fits = [
        build(model, form).update(data=DATA.assign(x=DATA.x + rng.normal(0, 0.2, len(DATA))))
        for _ in range(3)
    ]
    fit, estimates = gk.pool(fits), np.array([own.params for own in fits])
    variances = np.mean([own.bse**2 for own in fits], axis=0) + estimates.var(0, ddof=1) * 4 / 3
    assert_allclose([fit.params, fit.bse**2], [estimates.mean(0), variances])
    fit.save(tmp_path / "fit.json")
    loaded = gk.load(tmp_path / "fit.json")
    assert repr(printed(loaded.summary())) == repr(fit.summary()) and repr(loaded) == repr(fit)
    assert_allclose(loaded.predict(USED), fit.predict(USED))
    ordered(fit.tidy(conf_int=True))
    for table in (fit.drop1(), fit.anova(), fit.anova(2), gk.anova(fit.update(". ~ . - g"), fit)):
        assert pvalues(exported(table)).between(0, 1).all() and len(pvalues(table.to_frame()))
    for promises in (estimate, model_matrix, compare, economists_table, vif, tidy, update_pooled):
        promises(fit)
    (
        exported(fit.pairwise("g")),
        exported(fit.dose_response("x", 0)),
        exported(gk.compare(fit, crude=True, counts=True)),
    )
    if model not in GROUPS:
        effects(fit), balanced_means(fit), evaluate(fit)


def update_pooled(fit):
    assert len(fit.update(". ~ . - x", data=[DATA, DATA]).fits) == 2


@pytest.mark.filterwarnings("ignore::glmkit.DataWarning")
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (own, form)
        for form in ("plain", "weighted", "clustered", "survey", "stepped")
        for own in sorted(FORMS[form])
    ],
)
def test_every_model_can_be_resampled(build, model, form):
    fit = build(model, form)
    replicates = printed(fit.bootstrap(4, seed=1)).replicates
    assert replicates.columns.equals(fit.params.index) and replicates.notna().any().all()
    assert exported(fit.validate(3, seed=1), "apparent", "optimism", "corrected").corrected.notna().any()


@pytest.mark.parametrize("model", ["negative_binomial", "lm", "multinomial", "ordinal"])
def test_plots_have_labelled_axes(build, model):
    fit = build(model, "weighted")
    drawn = [fit.plot_coefficients(), fit.marginal_means("g").plot(), fit.importance().plot()]
    drawn += [fit.evaluate().plot(), *([fit.plot()] if fit.fittedvalues.ndim == 1 else [])]
    assert all(any(axes.get_xlabel() for axes in each.figure.axes) for each in drawn)
    pyplot.close("all")


@pytest.mark.parametrize("model", MODELS)
def test_no_public_name_of_any_fit_is_simply_absent(build, model):
    names = {name for kind in set(BUILT_IN.values()) for name in dir(kind) if not name.startswith("_")}
    for name in names:
        with contextlib.suppress(NotAvailableError):
            getattr(build(model, "plain"), name)
    assert len(names) > 50


def test_every_built_in_model_is_under_this_contract(build):
    assert {type(build(model, "plain")._record.model) for model in MODELS} == set(BUILT_IN)
