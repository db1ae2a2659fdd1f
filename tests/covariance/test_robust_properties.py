"""What must hold of any robust fit, and the refusals of designs that show no variance."""

import itertools
import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("ignore:There is no sandwich error for")


def simulated(seed=0, size=240, sites=12):
    rng = np.random.default_rng(seed)
    site = rng.choice(sites, size, p=rng.dirichlet(np.full(sites, 6)))
    data = pd.DataFrame({"site": site, "x": rng.normal(size=size), "z": rng.normal(size=size)})
    eta = 0.5 * data.x + rng.normal(0, 0.5, sites)[site]
    return data.assign(
        g=rng.choice(list("abc"), size),
        stratum=site % 3,
        w=rng.uniform(1, 6, size),
        y=eta + rng.normal(size=size),
        b=1 * (rng.logistic(size=size) < eta),
        k=rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, size)),
        o=np.digitize(eta + rng.logistic(size=size), [-0.5, 0.8]),
    )


DATA = simulated()
MODELS = {
    "lm": lambda terms, data, **options: gk.lm(f"y ~ {terms}", data, **options),
    "binomial": lambda terms, data, **options: gk.glm(f"b ~ {terms}", data, "binomial", **options),
    "counts": lambda terms, data, **options: gk.glm(f"k ~ {terms}", data, "negative_binomial", **options),
    "multinomial": lambda terms, data, **options: gk.multinomial(f"o ~ {terms}", data, **options),
    "ordinal": lambda terms, data, **options: gk.ordinal(f"o ~ {terms}", data, **options),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def numbers(fit):
    tables = [fit.drop1(), fit.drop1(test="LRT"), fit.marginal_effects("x")]
    tables = [table.to_frame().select_dtypes("number") for table in tables]
    parts = [fit.params, fit.bse, fit.pvalues, fit.confint(method="profile"), [fit.aic], *tables]
    return np.concatenate([np.ravel(part) for part in parts])


def flat(result):
    return " ".join(repr(result).split())


@each_model
def test_the_scale_of_sampling_weights_changes_nothing(model):
    fit, scaled = (model("x + z + g", DATA, sampling_weights=DATA.w * scale) for scale in (1e-4, 1e5))
    assert_allclose(numbers(fit), numbers(scaled), rtol=1e-4, atol=1e-7)
    assert fit.step().terms == scaled.step().terms


def test_the_scale_of_class_weights_changes_nothing():
    fit, scaled = (gk.glm("b ~ x + z", DATA, "binomial", class_weight={0: s, 1: 3 * s}) for s in (1, 1000))
    assert_allclose(numbers(fit), numbers(scaled), rtol=1e-6)
    assert "probability" not in repr(fit.marginal_effects()).splitlines()[0]


@pytest.mark.parametrize("name", list(MODELS)[1:])
def test_fractions_on_whole_responses_are_sampling_weights(name):
    fit = MODELS[name]("x + z", DATA, weights="w")
    assert_allclose(numbers(fit), numbers(MODELS[name]("x + z", DATA, sampling_weights="w")))
    assert "Sampling weights: w" in flat(fit.summary())
    # The kind is settled once, so rows whose weights happen to be whole keep it.
    whole = DATA.assign(w=DATA.w.round())
    assert_allclose(fit.update(data=whole).bse, MODELS[name]("x + z", whole, sampling_weights="w").bse)


def test_trials_exposures_and_precisions_are_not_sampling_weights():
    fits = [gk.glm("I(k / w) ~ x", DATA, "poisson", weights="w"), gk.lm("b ~ x", DATA, weights="w")]
    assert all("Prior weights: w" in flat(fit.summary()) for fit in fits)
    counted = gk.glm("b ~ x", DATA, "binomial", weights="round(w)")
    assert f"count {DATA.w.round().sum():,.0f} cases" in flat(counted.summary())
    assert_allclose(counted.bse, gk.glm("b ~ x", DATA, "binomial", freq_weights="round(w)").bse, rtol=1e-4)


@each_model
@pytest.mark.parametrize("options", [{"cluster": "site"}, {"sampling_weights": "w", "strata": "stratum"}])
def test_frequencies_equal_repeated_rows(model, options):
    counts = np.arange(len(DATA)) % 3
    fit = model("x + z", DATA, freq_weights=counts, **options)
    repeated = model("x + z", DATA.loc[DATA.index.repeat(counts)].reset_index(), **options)
    assert_allclose([fit.bse, fit.test_df], [repeated.bse, repeated.test_df], rtol=2e-4)


@each_model
@pytest.mark.parametrize("cluster", [None, "site"])
def test_an_error_is_missing_exactly_where_one_unit_is_needed(model, cluster):
    """Against leaving out each unit in turn. A coefficient is estimable if it lies in the span of the rows."""
    if cluster is None and model is not MODELS["lm"]:
        pytest.skip("a lone row's level is separated")
    data = DATA.assign(h=np.where(DATA.site == 2, "own", np.where(DATA.site < 7, "first", "rest")))
    data = data if cluster else data.assign(h=data.h.mask(data.index == 5, "single"))
    terms = "x + h + I(z * (site == 4))"
    fit = model(terms, data, cluster=cluster, **({} if cluster else {"cov_type": "HC3"}))
    matrix, needed = gk.model_matrix(f"~ {terms}", data), set()
    for _, unit in data.groupby(data[cluster] if cluster else data.index):
        moved = np.abs(scipy.linalg.null_space(matrix.drop(unit.index))).max(1, initial=0) > 1e-8
        needed |= set(matrix.columns[moved])
    assert needed
    assert fit.bse.isna().tolist() == [any(name.endswith(own) for own in needed) for name in fit.params.index]
    assert np.isnan(fit.aic)
    assert np.isnan(fit.drop1().to_frame().iloc[:, -1]["h"])


def test_a_warning_names_the_coefficient_and_its_predictions_have_no_error():
    data = DATA.assign(g=DATA.g.mask(DATA.index == 0, "d"))
    with pytest.warns(gk.DataWarning, match="no sandwich error for gd:"):
        fit = gk.lm("y ~ g", data, cov_type="HC0")
    assert fit.predict(data.head(2), se_fit=True).se_fit.isna().tolist() == [True, False]
    assert fit.pairwise("g").to_frame().std_error.isna().sum() == 3
    assert fit.check().findings[0].check == "sandwich"
    with pytest.warns(gk.ConvergenceWarning, match="rests on one row"):
        assert fit.step().terms == ("g",)


def test_a_group_without_spread_gets_no_stars():
    fit = gk.lm("y ~ 0 + g", DATA.assign(y=DATA.y.mask(DATA.g == "c", 2.0)), cov_type="HC1")
    assert fit.pvalues.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("options", [{"cluster": "site"}, {"cluster": "site + g"}, {"sampling_weights": "w"}])
def test_nearly_collinear_columns_lose_no_digits(options):
    data = DATA.assign(year=2000 + 3 * DATA.z)
    raw, plain = (gk.lm(f"y ~ x + {terms}", data, **options) for terms in ("year + I(year^2)", "z + I(z^2)"))
    if "negative" not in flat(raw) + flat(plain):
        assert_allclose([raw.pvalues.iloc[[1, 3]]], [plain.pvalues.iloc[[1, 3]]], rtol=1e-5)
    assert raw.bse.notna().all()


@pytest.mark.parametrize("test", ["Wald", "LRT"])
def test_nesting_by_span_and_aliased_terms(test):
    data = DATA.assign(twice=2 * DATA.x, ab=DATA.g == "c")
    small, large = (gk.lm(f"y ~ {terms}", data, cluster="site") for terms in ("x + ab", "poly(x, 3) + g"))
    named = gk.lm("y ~ x + ab + I(x^2) + I(x^3) + I(g == 'b')", data, cluster="site")
    assert_allclose(
        *(gk.anova(small, own, test=test).to_frame().iloc[1] for own in (large, named)), rtol=1e-6
    )
    aliased = gk.lm("y ~ x + twice + ab + g", data, cluster="site").drop1(test=test).to_frame()
    assert aliased.Df.tolist()[1:] == [0, 0, 0, 1]
    expected = gk.lm("y ~ x + ab + I(g == 'b')", data, cluster="site").drop1(test=test).to_frame()
    assert_allclose(aliased.iloc[-1], expected.iloc[-1], rtol=1e-6)


def test_an_offset_is_a_hypothesis():
    fixed, free = (gk.glm(f"k ~ z + {x}", DATA, "poisson", cluster="site") for x in ("offset(x)", "x"))
    assert_allclose(gk.anova(fixed, free).to_frame().iloc[1, -1], free.wald_test("x = 1").pvalue)
    with pytest.raises(gk.GlmkitError, match="covariances"):
        gk.anova(fixed.update(cluster=None), free)


def test_a_plain_fit_takes_wald_tests():
    fit = gk.lm("y ~ x * g", DATA)
    assert_allclose(fit.anova(2, "Wald").to_frame().iloc[:, -1], fit.anova(2).to_frame().iloc[:-1, -1])
    assert_allclose(fit.drop1(test="Wald").to_frame().AIC, fit.drop1().to_frame().AIC)


def test_a_profile_bound_is_where_the_deviance_has_risen_by_the_design_effect():
    fit = gk.glm("b ~ x + z", DATA, "binomial", cluster="site", tol=1e-12)
    effect = (fit.bse / fit.update(cluster=None).bse)["x"] ** 2
    for bound in fit.confint(method="profile").loc["x"]:
        rise = gk.glm("b ~ z", DATA, "binomial", offset=bound * DATA.x).deviance - fit.deviance
        assert_allclose(rise, effect * scipy.stats.t.ppf(0.975, fit.test_df["x"]) ** 2, rtol=1e-4)


def test_a_prediction_has_the_df_of_its_contrast():
    fit = gk.lm("y ~ x + z", DATA, cluster="site")
    row = fit.predict({"x": [2.0], "z": [-1.0]}, interval="confidence").iloc[0]
    df = fit.wald_test("(Intercept) + 2 * x - z = 0").df_resid
    assert_allclose(row.upper - row.fit, row.se_fit * scipy.stats.t.ppf(0.975, df))


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "site"},
        {"cluster": ["site", "k"]},
        {"weights": "w", "strata": "stratum", "subset": "z < 1"},
    ],
)
def test_a_saved_fit_keeps_its_inference(options, tmp_path):
    fit = gk.glm("b ~ x + g + I(z * (site == 1))", DATA, "binomial", **options)
    fit.save(tmp_path / "fit.json")
    for other in (gk.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert repr(other.summary()) == repr(fit.summary())
        assert repr(other.wald_test("x = gb")) == repr(fit.wald_test("x = gb"))
        assert other.predict(DATA, interval="confidence").equals(fit.predict(DATA, interval="confidence"))
        assert_allclose(other.update(data=DATA).bse, fit.bse)


def test_a_file_does_not_grow_with_the_clusters(tmp_path):
    """A small cluster's own share of the information would give its rows away."""
    shapes = []
    for sites in (5, 40):
        gk.lm("y ~ x", simulated(sites=sites), cluster="site").save(tmp_path / "fit.json")
        saved = json.loads((tmp_path / "fit.json").read_text())["model"]["covariance"]
        shapes.append([own["shape"] for own in saved.values() if isinstance(own, dict)])
    assert shapes[0] == shapes[1]


@each_model
def test_a_subset_equals_filtering_first(model):
    chosen, terms = DATA.z > DATA.z.median(), "ns(x, 2) + I(z - median(z)) + g"
    expected = model(terms, DATA[chosen], cluster="site")
    for subset in ("z > median(z)", chosen, chosen.to_numpy(), chosen[::-1]):
        fit = model(terms, DATA, subset=subset, cluster="site")
        assert_allclose([fit.params, fit.bse], [expected.params, expected.bse])
        assert fit.fittedvalues.index.equals(DATA.index[chosen])
    scores = (
        gk.cross_validate(own, folds=3, seed=1).scores
        for own in (fit.update(subset="z > median(z)"), expected)
    )
    pd.testing.assert_frame_equal(*scores)


def test_grouping_the_same_patients_changes_no_effect():
    grouped = DATA.assign(x=DATA.x.round()).groupby(["x", "g"], as_index=False).b.agg(["sum", "size"])
    fits = [
        gk.glm("b ~ x * g", DATA.assign(x=DATA.x.round()), "binomial"),
        gk.glm("cbind(sum, size - sum) ~ x * g", grouped, "binomial"),
        gk.glm("I(sum / size) ~ x * g", grouped, "binomial", weights="size"),
    ]
    for first, second in itertools.pairwise(fits):
        for verb in (
            lambda fit: fit.marginal_effects(),
            lambda fit: fit.marginal_means("g", population="balanced"),
        ):
            assert_allclose(
                *(verb(fit).to_frame()[["estimate", "std_error"]] for fit in (first, second)), rtol=1e-3
            )


def test_folds_keep_clusters_whole():
    """A cluster's own label predicts its response only if the cluster is split."""
    data = simulated(sites=8).assign(y=lambda own: 10.0 * (own.site % 2), label=lambda own: own.site * 7 % 8)
    fit = gk.lm("y ~ factor(label)", data.assign(y=data.y + data.x), cluster="site")
    with pytest.warns(gk.DataWarning, match="lacked a level"):
        scores = gk.cross_validate(fit, seed=1).scores
    assert len(scores) == 8
    assert scores.rmse.mean() > 3
    with pytest.warns(gk.DataWarning, match="split the clusters of site"):
        gk.cross_validate(fit, folds=np.arange(len(data)) % 3)
    with pytest.raises(gk.DataError, match="groups='site'"):
        gk.cross_validate(gk.lm("y ~ x", data, cluster="site + g"))
    nested = gk.cross_validate(gk.lm("y ~ x", data, cluster="site + stratum"))
    assert len(nested.scores) == 3


def test_a_penalty_is_chosen_on_whole_clusters():
    def path(**options):
        return gk.elastic_net("y ~ x + z + g", DATA, **options).path_scores

    pd.testing.assert_frame_equal(path(cluster="site", folds=12, seed=1), path(folds="site"))


def test_a_search_on_a_survey_can_be_cross_validated():
    fit = gk.glm(
        "b ~ x + z", DATA.assign(stratum=DATA.site // 2), "binomial", strata="stratum", cluster="site"
    )
    assert gk.cross_validate(fit.step(), folds=4, seed=1).scores.log_loss.notna().all()


def test_a_robust_poisson_fit_of_events_gives_risk_ratios():
    fit = gk.glm("b ~ g", DATA, "poisson", cov_type="HC0")
    assert "risk ratios" in repr(gk.compare(fit, exponentiate=True))
    assert "rate ratios" in repr(gk.compare(fit.update("k ~ g"), exponentiate=True))
    assert not {"over-dispersion", "excess zeros"} & set(fit.update("k ~ g").check().passed)


def test_every_table_names_the_weights_and_the_covariance():
    fit = gk.glm("b ~ x + g", DATA, "binomial", sampling_weights="w", cluster="site")
    results = [
        fit,
        fit.summary(),
        fit.anova(),
        fit.drop1(),
        fit.add1("z"),
        fit.wald_test("g"),
        gk.compare(fit),
    ]
    results += [
        gk.anova(fit.update(". ~ x"), fit),
        fit.marginal_effects(),
        fit.marginal_means("g"),
        fit.pairwise("g"),
    ]
    for words in ("Sampling weights: w", "design-based, clustered by site (12 clusters)", "t on 8 degrees"):
        assert all(words in flat(result) for result in results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "site * stratum"}, "not arithmetic"),
        ({"cluster": "site - 1"}, "not arithmetic"),
        ({"strata": "stratum + o"}, "not arithmetic"),
        ({"cluster": "site + g", "sampling_weights": "w"}, "first-stage units"),
        ({"cluster": "I(0 * site)"}, "only the value"),
        ({"cluster": "site", "strata": "I(site == 3)"}, r"only one cluster in the stratum I\(site == 3\) = "),
        (
            {"strata": "stratum", "fpc": "I(1000 + site)"},
            "varies from 1000 to 1009 within the stratum stratum = 0",
        ),
        ({"strata": "stratum", "fpc": "I(5 + stratum)"}, "is 5 in the stratum stratum = 0"),
        ({"fpc": "I(240 + 0 * x)"}, "every row of the population was sampled"),
        ({"fpc": "g"}, "must be one column of numbers"),
        ({"fpc": "w", "cov_type": "HC1"}, "no use for fpc"),
        ({"sampling_weights": "x"}, "not negative"),
        ({"subset": "site"}, "true or false"),
        ({"subset": "site > 99"}, "empty"),
        ({"weights": "w", "method": "firth"}, "fractional weights"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("b ~ x", DATA, "binomial", **options)


def test_strata_can_be_cells():
    expected = gk.lm(
        "y ~ x", DATA.assign(cell=DATA.g + DATA.stratum.astype(str)), strata="cell", cluster="site"
    )
    for strata in ("g:stratum", ["g", "stratum"]):
        fit = gk.lm("y ~ x", DATA, strata=strata, cluster="site")
        assert_allclose([fit.bse, fit.test_df], [expected.bse, expected.test_df])


def test_a_survey_is_not_told_to_leave_its_design():
    assert "HC2" not in repr(gk.lm("y ~ x", DATA, strata="stratum", cluster="site").check())


def test_theta_has_no_plain_error_in_a_robust_fit():
    assert "Std. Err.:" not in repr(MODELS["counts"]("x", DATA, cluster="site").summary())


@pytest.mark.parametrize("scale", [1e-9, 1e-4, 1e4, 1e9])
def test_the_repair_of_a_two_way_covariance_survives_any_units(scale):
    data = DATA.assign(year=np.arange(len(DATA)) % 5)
    fit, scaled = (
        gk.lm(f"y ~ I(z * {s}) + x + factor(year) + g", data, cluster="site + year") for s in (1, scale)
    )
    assert "negative eigenvalues" in flat(fit)
    ratios = scaled.tvalues.iloc[1:3].to_numpy() / fit.tvalues.iloc[1:3].to_numpy()
    assert_allclose(np.log(ratios), 0, atol=np.log(2) / 2)


@pytest.mark.parametrize("start", [0, 2**53 - 6, 10**17])
def test_partitions_agree_on_ids_that_a_gap_retypes(start):
    data = DATA.sort_values("site", ignore_index=True)
    data = data.assign(id=(data.site + start).astype("Int64").mask(data.index.isin([3, 200])))
    for options in ({"cluster": "id"}, {"strata": "id"}):
        fits = [gk.lm("y ~ x", own, **options) for own in (data, dd.from_pandas(data, npartitions=5))]
        assert_allclose(*([fit.bse, fit.test_df] for fit in fits))


def test_a_pasted_space_makes_no_new_cluster():
    names = "site " + DATA.site.astype(str)
    fit = gk.lm("y ~ x", DATA, cluster=names.mask(DATA.index < 9, names.str.replace(" ", "\xa0")))
    assert_allclose(fit.bse, gk.lm("y ~ x", DATA, cluster="site").bse)


@pytest.mark.parametrize("options", [{"cluster": "site"}, {"weights": "w"}])
def test_scores_of_dependent_rows_have_no_intervals(options):
    scored = gk.glm("b ~ x", DATA, "binomial", **options).evaluate()
    assert scored.metrics.index[scored.metrics.isna()].str.contains("low|high|pvalue").sum() == 4
    assert "95% CI" not in repr(scored) + repr(scored.confusion) + repr(scored.roc)
    with pytest.raises(gk.NotAvailableError, match="independent rows"):
        scored.roc.auc_interval()
