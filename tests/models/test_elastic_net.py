import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import glmkit as gk

CASES = json.loads((Path(__file__).parents[1] / "reference" / "elastic_net.json").read_text())
CARS = gk.datasets.load("mtcars")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["family"])
def test_the_path_and_the_choices_are_cv_glmnets(case):
    data = gk.datasets.load(case["data"])
    folds = np.arange(len(data)) % 5
    family = gk.families.Tweedie(1.5) if case["family"] == "tweedie" else case["family"]
    settings = {name: case[name] for name in ("l1_ratio", "unpenalised")}
    fit = gk.elastic_net(case["formula"], data, family, folds=folds, rule="1se", **settings)
    assert fit.penalty == fit.penalty_1se == pytest.approx(case["penalty_1se"], rel=1e-5)
    assert fit.update(rule="min").penalty == pytest.approx(case["penalty_min"], rel=1e-5)
    np.testing.assert_allclose(fit.params, case["params"], rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(fit.path.iloc[9], case["tenth"], rtol=2e-3, atol=1e-6)
    np.testing.assert_allclose(fit.path_scores["cv_deviance"].iloc[:20], case["cv_deviance"], rtol=2e-2)


def test_no_penalty_gives_the_glm():
    arguments = {"family": "binomial", "impute": "mean", "class_weight": "balanced", "offset": "Fare / 100"}
    formula, data = "Survived ~ Sex + ns(Age, 2)", gk.datasets.load("titanic")
    fit, plain = gk.elastic_net(formula, data, penalty=0, **arguments), gk.glm(formula, data, **arguments)
    pd.testing.assert_series_equal(fit.params, plain.params)
    pd.testing.assert_series_equal(fit.predict(data), plain.predict(data))
    assert (fit.deviance, fit.null_deviance) == pytest.approx((plain.deviance, plain.null_deviance))


def test_frequency_weights_equal_repeated_rows():
    weighted = gk.elastic_net("mpg ~ wt + hp + qsec", CARS, penalty=0.5, l1_ratio=0.5, freq_weights="carb")
    repeated = weighted.update(data=CARS.iloc[np.repeat(range(32), CARS.carb)], freq_weights=None)
    pd.testing.assert_series_equal(weighted.params, repeated.params)
    pd.testing.assert_frame_equal(weighted.glance(), repeated.glance())


def test_more_columns_than_rows():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(60, 1500))).add_prefix("x")
    fit = gk.elastic_net("y ~ .", data.assign(y=3 * data.x7 + random.normal(size=60)), seed=1, rule="1se")
    assert fit.params.drop("(Intercept)").abs().idxmax() == "x7"
    assert len(repr(fit.summary())) < 2000


def test_a_refit_chooses_the_penalty_again_on_the_same_folds():
    fit = gk.elastic_net("mpg ~ .", CARS)
    pd.testing.assert_frame_equal(fit.update().path_scores, fit.path_scores)
    assert fit.update(data=CARS.head(20)).penalty != fit.penalty
    assert not fit.update(seed=1).path_scores.equals(fit.update(seed=2).path_scores)


def test_fold_labels_follow_their_rows_and_are_no_predictor():
    data = CARS.assign(fold=list("abcd") * 8, wt=CARS.wt.mask(CARS.hp > 250))
    named = gk.elastic_net("mpg ~ .", data, folds="fold")
    given = gk.elastic_net("mpg ~ .", data.drop(columns="fold").dropna(), folds=data.fold[::-1])
    pd.testing.assert_series_equal(named.params, given.params)
    with pytest.raises(gk.DataError, match="Pass folds= again"):
        given.update(data=CARS.head(20))


def test_it_offers_no_inference():
    fit = gk.elastic_net("mpg ~ wt + hp", CARS, penalty=1)
    for name in ("bse", "pvalues", "confint", "anova", "aic", "cov_params"):
        with pytest.raises(gk.NotAvailableError, match=r"gk\.glm"):
            getattr(fit, name)()
    assert fit.penalty_min is None
    for call in (lambda: fit.predict(CARS, se_fit=True), fit.plot_validation):
        with pytest.raises(gk.NotAvailableError):
            call()


def test_separation_without_a_penalty_is_reported_wherever_it_is_printed():
    with pytest.warns(gk.ConvergenceWarning, match="larger penalty"):
        fit = gk.elastic_net("I(wt > 3) ~ wt", CARS, "binomial", penalty=0)
    assert not fit.converged
    assert "did not converge" in repr(fit)
    assert repr(fit.summary()).count("did not converge") == 1


@pytest.mark.parametrize(
    "wrong",
    [{"penalty": -1}, {"l1_ratio": 2}, {"rule": "best"}, {"folds": 1}, {"seed": "a"}, {"link": "log"}],
)
def test_a_bad_argument_is_named(wrong):
    with pytest.raises(gk.GlmkitError, match=next(iter(wrong))):
        gk.elastic_net("mpg ~ wt + hp", CARS, **wrong)


@pytest.mark.parametrize(("penalty", "panels"), [(None, 2), (1, 1)])
def test_plot(penalty, panels):
    figure = gk.elastic_net("mpg ~ wt + hp", CARS, penalty=penalty, seed=1).plot()
    assert [ax.get_xlabel() for ax in figure.axes] == ["log(penalty)"] * panels
    pyplot.close(figure)


def test_clusters_with_rare_events_are_spread_over_the_folds():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "z": rng.normal(size=200), "site": np.arange(200) // 10})
    frame["y"] = 1 * ((frame.site < 2) & (frame.index % 2 == 0))
    for seed in range(10):
        fit = gk.elastic_net("y ~ x + z", frame, "binomial", cluster="site", folds=2, seed=seed)
        assert np.isfinite(fit.params).all()
