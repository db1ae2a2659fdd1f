"""Calibration, Gini, lift and net benefit, against statsmodels and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from argument_cases import FITS, made
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.svm import SVC

import glmkit as gk
from glmkit.evaluation import predictions
from glmkit.evaluation.calibration import calibration_line
from glmkit.evaluation.scores import Forecast, Target, fold_scores

LINE = ["calibration_intercept", "calibration_slope", "observed_expected"]


def simulated(size, seed):
    rng = np.random.default_rng(seed)
    x, z, years, w = *rng.normal(size=(2, size)), rng.uniform(0.1, 3, size), rng.integers(1, 5, size)
    g = rng.choice(list("abc"), size)
    columns = {
        "event": rng.binomial(1, expit(x - 0.5)),
        "hits": rng.binomial(w, expit(x)),
        "claims": rng.poisson(years * np.exp(0.5 * x + (g == "b"))),
        "amount": rng.gamma(3, np.exp(0.4 * x)),
        "normal": x + rng.normal(size=size),
        "grade": pd.cut(x + rng.logistic(size=size), [-99, -1, 1, 99], labels=["low", "mid", "high"]),
    }
    return pd.DataFrame(
        {"x": x, "z": z, "g": g, "years": years, "w": w, **columns}, np.arange(size)[::-1] + 7
    )


TRAIN, TEST = simulated(120, 1), simulated(200, 2)
LOGIT = gk.glm("event ~ x + z", TRAIN, "binomial")
RATE = gk.glm("claims ~ x + g + offset(log(years))", TRAIN, "poisson")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def line(y, x, family, weights=None, offset=0.0):
    y, x = np.asarray(y), np.asarray(x)
    options = {"family": family, "var_weights": None if weights is None else np.asarray(weights)}
    level = sm.GLM(y, np.ones(len(y)), offset=x + offset, **options).fit(tol=1e-12)
    slope = sm.GLM(y, sm.add_constant(x), offset=0 * x + offset, **options).fit(tol=1e-12)
    return [level.params[0], slope.params[1]]


def test_risks_on_any_link_get_a_logistic_line():
    fit = gk.glm("cbind(hits, w - hits) ~ x + z", TRAIN, "binomial", link="probit")
    risk = fit.predict(TEST)
    expected = line(TEST.hits / TEST.w, logit(risk), sm.families.Binomial(), TEST.w)
    assert_allclose(fit.evaluate(TEST).metrics[LINE], [*expected, TEST.hits.sum() / (risk @ TEST.w)], 1e-7)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: RATE,
        lambda: gk.hurdle("claims ~ x + offset(log(years)) | z", TRAIN),
        lambda: gk.glm("claims ~ x + offset(log(years))", TRAIN, "quasipoisson"),
    ],
)
def test_counts_are_judged_on_rates(fit):
    fit = fit()
    mean, years, y = fit.predict(TEST).to_numpy(), TEST.years.to_numpy(), TEST.claims.to_numpy()
    result = fit.evaluate(TEST)
    expected = line(y, np.log(mean / years), sm.families.Poisson(), offset=np.log(years))
    gini = y @ np.sign(np.subtract.outer(mean / years, mean / years)) @ years / y.sum() / years.sum()
    assert_allclose(result.metrics[[*LINE, "gini"]], [*expected, y.sum() / mean.sum(), gini], 1e-7)
    assert np.isnan(result.baseline["calibration_slope"])
    assert result.baseline["gini"] == 0
    table = result.calibration().to_frame()
    assert_allclose(table[["exposure", "observed", "expected"]].sum(), [years.sum(), y.sum(), mean.sum()])
    assert np.abs(table.exposure - years.sum() / 10).max() <= years.max()
    assert (table.expected / table.exposure).is_monotonic_increasing


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_exposure_as_weights_equals_exposure_as_an_offset():
    fit = gk.glm("I(claims / years) ~ x + g", TRAIN, "quasipoisson", weights="years")
    ours, theirs = fit.evaluate(TEST), RATE.evaluate(TEST)
    assert_allclose(ours.metrics[[*LINE, "gini"]], theirs.metrics[[*LINE, "gini"]], 1e-4)
    assert_allclose(ours.lift().to_frame(), theirs.lift().to_frame(), 1e-4)


def test_equal_rates_stay_together():
    table = RATE.update(". ~ . - x").evaluate(TEST).calibration().to_frame()
    assert sorted(table.observed) == sorted(TEST.groupby("g").claims.sum())


def test_numbers_get_least_squares_and_no_ratio():
    fit = gk.lm("normal ~ x + z", TRAIN, weights="years")
    result, mean = fit.evaluate(TEST), fit.predict(TEST)
    assert_allclose(
        result.metrics[LINE], [*line(TEST.normal, mean, sm.families.Gaussian(), TEST.years), np.nan]
    )
    assert "gini" not in result.metrics
    assert "ratio" not in result.calibration().to_frame()


@pytest.mark.parametrize(("formula", "family"), [("event ~ x", "binomial"), ("amount ~ x", "gaussian")])
def test_frequency_weights_equal_repeated_rows(formula, family):
    repeated = TRAIN.loc[TRAIN.index.repeat(TRAIN.w)]
    a = gk.glm(formula, TRAIN, family, freq_weights="w").evaluate()
    b = gk.glm(formula, repeated, family).evaluate()
    assert_allclose(a.metrics[LINE], b.metrics[LINE], atol=1e-5)
    for by in (None, "z"):
        assert_allclose(a.calibration(by).to_frame(), b.calibration(by).to_frame(), 1e-5)
    bars = [own.calibration("g").plot().collections[0].get_segments() for own in (a, b)]
    assert_allclose(*bars, 1e-5)


def test_a_stack_has_its_own_weights_and_survives_wild_predictions():
    rng, target = np.random.default_rng(3), Target.in_training(LOGIT._record, "test")
    x = np.array([1, 9, -6, 0.01, 1])[:, None] * TRAIN.x.to_numpy() + np.array([0, 0, 1, -3, 9])[:, None]
    weights = rng.poisson(1, x.shape).astype(float)
    found = np.transpose(calibration_line(target, expit(x), weights))
    for (intercept, slope), own, w in zip(found, x, weights, strict=True):
        assert abs(w @ (TRAIN.event - expit(intercept + own))) < 1e-6
        fit = sm.GLM(
            TRAIN.event.to_numpy(), sm.add_constant(own), sm.families.Binomial(), freq_weights=w
        ).fit()
        assert_allclose(slope, fit.params[1], 1e-6)


def test_a_line_without_a_finite_estimate_is_nan():
    target, y, risk = (
        Target.in_training(LOGIT._record, "test"),
        TRAIN.event.to_numpy(),
        expit(TRAIN.x.to_numpy()),
    )
    wrong, right = np.r_[1 - y[0], risk[1:]], np.r_[y[0], risk[1:]]
    stack = np.array([0 * y + 0.3, 0.2 + 0.6 * y, 0.8 - 0.6 * y, y, wrong, right])
    intercepts, slopes = calibration_line(target, stack, None)
    assert np.isnan(slopes[:5]).all()
    assert np.isnan(intercepts[3:5]).all()
    assert_allclose(intercepts[0], logit(y.mean()) - logit(0.3))
    assert_allclose([intercepts[5], slopes[5]], line(y[1:], logit(risk[1:]), sm.families.Binomial()), 1e-7)
    assert np.isnan(calibration_line(target, risk[None], 1.0 * y)).all()


def test_only_the_named_metrics_are_computed():
    target, forecast = Target.in_training(LOGIT._record, "test"), Forecast(expit(TRAIN.x.to_numpy())[None])
    found = fold_scores(target, forecast, 0.5, np.zeros(120, dtype=int), {"brier", "kappa"})
    assert list(found) == ["kappa", "brier"]
    assert_allclose(found["brier"], np.mean((TRAIN.event - expit(TRAIN.x)) ** 2))


def test_any_column_groups_the_scored_rows():
    data = TEST.assign(x=TEST.x.mask(TEST.z > 1), other=TEST.g.mask(TEST.z < -1))
    data["day"] = pd.date_range("2020-01-01", periods=200)
    result, used = LOGIT.evaluate(data), data.dropna(subset="x").assign(risk=LOGIT.predict(data))
    expected = (
        used.groupby(used.other.astype(object).fillna("(missing)"))[["event", "risk"]]
        .sum()
        .loc[[*"abc", "(missing)"]]
    )
    for by in ("other", data.other.sort_index()):
        table = result.calibration(by).to_frame()
        assert table.index.tolist() == expected.index.tolist()
        assert_allclose(table[["observed", "expected"]], expected)
    assert result.calibration("w").to_frame().index.tolist() == [1, 2, 3, 4]
    assert len(result.calibration("years").to_frame()) == 10
    assert result.calibration("day").to_frame().index[0].startswith("2020-01-0")


def test_net_benefit_and_lift_follow_their_definitions():
    result, risk, y = LOGIT.evaluate(TEST), LOGIT.predict(TEST), TEST.event
    for cut, benefit, everyone in result.decision_curve([0.6, 0, 0.1]).to_frame().to_numpy():
        worth = y - (1 - y) * cut / (1 - cut)
        assert_allclose([benefit, everyone], [(worth * (risk >= cut)).mean(), worth.mean()])
    tenths = y.to_numpy()[np.argsort(-risk.to_numpy())].reshape(10, -1)
    table = result.lift().to_frame()
    assert_allclose(table.lift, tenths.mean(1) / y.mean())
    assert_allclose(table.gain, tenths.sum(1).cumsum() / y.sum())
    for bad in (1, [], [0.2, np.nan], -0.1, "0.2"):
        with pytest.raises(gk.GlmkitError, match="threshold"):
            result.decision_curve(bad)


def test_the_smooth_curve_is_a_logistic_regression_on_a_natural_spline():
    from patsy import dmatrix

    x = logit(LOGIT.predict(TEST).to_numpy())
    curve = LOGIT.evaluate(TEST)._rates("test").risk_curve()
    knots = np.sort(x)[np.searchsorted(np.arange(1, 201) / 200, [0.05, 0.35, 0.65, 0.95])]
    spline = f"0 + cr(x, knots={knots[1:3].tolist()}, lower_bound={knots[0]}, upper_bound={knots[3]})"
    fit = sm.GLM(TEST.event.to_numpy(), dmatrix(spline, {"x": x}), sm.families.Binomial()).fit(tol=1e-12)
    expected = fit.get_prediction(dmatrix(spline, {"x": logit(curve.predicted)})).summary_frame()
    assert_allclose(curve[["observed", "low", "high"]], expected.drop(columns="mean_se"), 1e-5)


def test_the_positive_class_is_as_if_it_were_the_event():
    flipped, folds = LOGIT.update("I(1 - event) ~ ."), np.arange(120) % 3
    pd.testing.assert_frame_equal(
        LOGIT.evaluate(TEST, 0.3, positive=0).to_frame(), flipped.evaluate(TEST, 0.3).to_frame()
    )
    ours = gk.cross_validate({"fit": LOGIT, "svc": SVC()}, folds=folds, threshold=0.3, positive=0)
    theirs = gk.cross_validate({"fit": flipped, "svc": SVC()}, folds=folds, threshold=0.3)
    pd.testing.assert_frame_equal(ours.scores, theirs.scores, atol=1e-3)
    assert ours.predictions.query("model == 'svc'").predicted.isna().all()


def test_one_of_several_classes_is_set_against_the_rest():
    fit = gk.ordinal("grade ~ x", TRAIN)
    with pytest.raises(gk.NotAvailableError, match="positive='high'"):
        fit.evaluate().calibration()
    risk, result = fit.predict(TEST)["high"], fit.evaluate(TEST, 0.3, positive="high")
    assert_allclose(
        result.metrics[LINE[:2]], line(1.0 * (TEST.grade == "high"), logit(risk), sm.families.Binomial())
    )
    assert_allclose(result.metrics["sensitivity"], (risk[TEST.grade == "high"] > 0.3).mean())
    every, one = (gk.cross_validate(fit, folds=3, seed=1, positive=own).predictions for own in (None, "high"))
    assert_allclose(one.predicted, every.probability_high)
    assert every.observed.tolist() == TRAIN.grade.tolist()


def test_out_of_fold_predictions_and_lines_are_those_of_separate_fits():
    folds = np.repeat(["a", "b", "c"], [20, 30, 70])
    cv = gk.cross_validate(RATE, folds=folds)
    frame, columns = cv.predictions, np.c_[np.ones(120), TRAIN.x, TRAIN.g == "b", TRAIN.g == "c"]
    assert frame.index.equals(TRAIN.index)
    assert frame.fold.tolist() == folds.tolist()
    y, offset, family = TRAIN.claims.to_numpy(), np.log(TRAIN.years.to_numpy()), sm.families.Poisson()
    for fold, scores in cv.scores.set_index("fold").iterrows():
        held = folds == fold
        eta = columns[held] @ sm.GLM(y[~held], columns[~held], family, offset=offset[~held]).fit().params
        assert_allclose(frame.predicted[held], np.exp(eta + offset[held]), 1e-4)
        assert_allclose(scores[LINE[:2]].tolist(), line(y[held], eta, family, offset=offset[held]), atol=1e-4)


def test_predictions_match_the_scores_and_are_bounded(monkeypatch):
    models = {"z": LOGIT, "a": LOGIT.update(". ~ z")}
    cv = gk.cross_validate(models, folds=3, repeats=2, seed=1, metrics=["brier", "auc"])
    frame, keys = cv.predictions.eval("square = (observed - predicted) ** 2"), ["model", "repeat", "fold"]
    assert_allclose(frame.groupby(keys).square.mean(), cv.scores.groupby(keys).brier.mean())
    own = cv.scores.query("model == 'a'").brier
    assert f"{own.mean():.3f} ({own.std():.3f})" in repr(cv)
    assert list(cv.metrics) == ["brier", "auc"]
    monkeypatch.setattr(predictions, "MOST_PREDICTIONS", 239)
    with pytest.raises(gk.GlmkitError, match="240 predictions were not kept"):
        _ = gk.cross_validate(models, folds=3, seed=1).predictions


def test_evaluations_side_by_side():
    first, small = LOGIT.evaluate(TEST), LOGIT.update(". ~ z")
    table = gk.compare({"$a$": first, "_b": small.evaluate(TEST.sort_index())})
    assert_allclose(table.to_frame()["$a$"], first.metrics)
    assert len(table.plot().axes) == 3
    with pytest.warns(gk.DataWarning, match="different rows"):
        assert "different rows" in repr(gk.compare(first, small.evaluate(simulated(200, 3))))
    for other in (RATE.evaluate(TEST), LOGIT.evaluate(TEST, positive=0), LOGIT):
        with pytest.raises(gk.GlmkitError):
            gk.compare(first, other)
    fits = [gk.glm("amount ~ x", TRAIN, family, link="log") for family in ("gamma", "quasipoisson")]
    assert "mean_deviance" not in repr(gk.compare([fit.evaluate(TEST) for fit in fits]))


@pytest.mark.parametrize("name", FITS)
def test_every_model_has_each_table_or_refuses_it(name):
    result, refused = made(name).evaluate(), set()
    calls = {verb: getattr(result, verb) for verb in ("calibration", "decision_curve", "lift")}
    for verb, call in (calls | {"compare": lambda: gk.compare(result, result)}).items():
        try:
            table = call()
            assert "nan" not in repr(table).lower()
            table.plot()
        except gk.NotAvailableError:
            refused.add(verb)
    expected = {"decision_curve"} if "rmse" in result.metrics else set()
    expected |= {"decision_curve", "lift"} if name in ("lm", "lmer", "clogit") else set()
    assert refused == ({*calls, "compare"} if name in ("multinomial", "ordinal") else expected)


@pytest.mark.parametrize("form", ["index", "repeated index", "arrays"])
def test_a_paired_roc_test_uses_the_shared_rows(form):
    data = TEST.assign(x=TEST.x.mask(TEST.w == 1), z=TEST.z.mask(TEST.g == "a"))
    data = data.set_axis(data.g) if form == "repeated index" else data
    y, x, z = (data[name].to_numpy() if form == "arrays" else data[name] for name in ("event", "x", "z"))
    both = data.dropna()
    with pytest.warns(
        gk.DataWarning, match=f"the {len(both)} rows .* {data.x.count() - len(both)} of the first"
    ):
        test = gk.roc(y, x).test(gk.roc(y, z))
    cases, controls = (both[both.event == code][["x", "z"]].to_numpy() for code in (1, 0))
    gaps = (cases[:, None] > controls) @ [1, -1]
    variance = sum(gaps.mean(axis).var(ddof=1) / len(gaps.mean(axis)) for axis in (0, 1))
    assert_allclose(test.statistic, gaps.mean() / np.sqrt(variance))


def test_the_evaluation_plot_draws_no_intervals_that_clusters_make_invalid():
    fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), "binomial", cluster="carb")
    legend = fit.evaluate().plot().axes[2].get_legend_handles_labels()[1]
    assert "Group" in legend and "Group, 95% interval" not in legend
