"""Properties of effects, marginal means and pairwise contrasts that follow from the mathematics."""

import math

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk
from glmkit.inference.effects.simultaneous import tukey

births = gk.datasets.load("birthwt")
housing = gk.datasets.load("housing")
titanic = gk.datasets.load("titanic")
separated = pytest.mark.filterwarnings("ignore::glmkit.errors.SeparationWarning")


def numbers(table):
    return table.to_frame()[["estimate", "std_error"]].to_numpy()


def simulated(size=300):
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, size))
    frame = pd.DataFrame({"x": x, "z": z, "g": rng.choice(list("abc"), size), "n": rng.integers(1, 4, size)})
    return frame.assign(y=1 * (x + rng.logistic(size=size) > 0), w=x + rng.normal(size=size))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_a_linear_models_slope_repeats_its_coefficient():
    fit = gk.lm("bwt ~ lwt + smoke", births)
    expected = fit.tidy(conf_int=True).iloc[1:, 1:]
    assert_allclose(fit.marginal_effects().to_frame()[expected.columns], expected)


@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e8)])
def test_slopes_follow_the_columns_unit(unit, origin):
    data = simulated()
    fits = [gk.glm("y ~ ns(x, 3) * g", d, "binomial") for d in (data, data.assign(x=data.x * unit + origin))]
    assert_allclose(
        numbers(fits[1].marginal_effects("x")) * unit, numbers(fits[0].marginal_effects("x")), 1e-5
    )


@pytest.mark.parametrize(
    ("term", "column", "derivative"),
    [
        ("log(u)", np.logspace(-30, 6, 300), lambda u: 1 / u),
        ("log(u - 5)", 5 + np.logspace(-8, 2, 300), lambda u: 1 / (u - 5)),
        ("I(1 / u)", np.logspace(-9, 3, 300), lambda u: -1 / u**2),
        ("I(u^2)", np.arange(300) % 10 - 3, lambda u: 2 * u),
        ("I(u^1.5)", np.arange(300) % 10, lambda u: 1.5 * u**0.5),
        ("pmax(u - 3, 0)", np.arange(300) % 10, lambda u: (u > 3) + (u == 3) / 2),
        ("ifelse(u > 3, u + 9, u)", np.arange(300) % 10, np.ones_like),
    ],
)
def test_slopes_beside_poles_corners_and_jumps(term, column, derivative):
    fit = gk.lm(f"w ~ {term}", simulated().assign(u=column))
    assert_allclose(
        numbers(fit.marginal_effects())[0, 0], fit.params.iloc[1] * derivative(column).mean(), 1e-6
    )


def test_an_infinite_slope_is_missing():
    table = gk.lm("bwt ~ sqrt(ftv) + age", births).marginal_effects()
    assert np.isnan(numbers(table)).tolist() == [[True, True], [False, False]]
    assert "no finite slope" in repr(table)


def test_a_cut_column_is_compared_by_interval():
    fit = gk.lm("bwt ~ cut(age, c(0, 20, 30, 50)) + lwt", births)
    table = fit.marginal_effects("age")
    assert table.to_frame().contrast.tolist() == ["(20,30] - (0,20]", "(30,50] - (0,20]"]
    assert_allclose(numbers(table), np.c_[fit.params, fit.bse][1:3])
    assert_allclose(numbers(fit.marginal_means("age", {"age": 25})), numbers(fit.marginal_means("age"))[[1]])
    assert_allclose(numbers(fit.pairwise("age"))[:2, 0], -fit.params.iloc[1:3])


def test_a_slope_leaves_steps_out():
    fit = gk.lm("bwt ~ age + I(age > 20)", births)
    assert_allclose(numbers(fit.marginal_effects())[0, 0], fit.params["age"])
    assert "leaves out the steps" in repr(fit.marginal_effects())
    assert "leaves out the steps" in repr(gk.lm("bwt ~ round(age / 10)", births).marginal_effects())


def test_a_loaded_fit_says_that_it_lacks_rows(tmp_path):
    gk.lm("bwt ~ age", births).save(tmp_path / "fit.json")
    with pytest.raises(gk.GlmkitError, match="needs the data's rows"):
        gk.load(tmp_path / "fit.json").marginal_effects()


def test_a_column_in_the_offset_moves_it():
    fit = gk.glm("ftv ~ age + smoke", births, "poisson", offset="log(age)")
    expected = (fit.fittedvalues * (fit.params["age"] + 1 / births.age)).mean()
    assert_allclose(numbers(fit.marginal_effects("age"))[0, 0], expected)
    expected = fit.predict(births.assign(age=20, smoke=0)).mean()
    assert_allclose(numbers(fit.marginal_means("smoke", {"age": 20}))[0, 0], expected)


def test_frequency_weights_equal_repeated_rows():
    data, formula = simulated(), "y ~ poly(x, 2) * g + z"
    fits = [
        gk.glm(formula, data, "binomial", freq_weights="n", tol=1e-14),
        gk.glm(formula, data.loc[data.index.repeat(data.n)], "binomial", tol=1e-14),
    ]
    for verb in (
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.marginal_means(["x", "z"]),
        lambda fit: fit.marginal_means("g", population="balanced"),
        lambda fit: fit.pairwise("g"),
    ):
        assert_allclose(*(numbers(verb(fit)) for fit in fits), rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Survived ~ Sex * Age + is.na(Age) + Embarked", {"impute": "mean"}),
        ("Survived ~ Age + interaction(Sex, Pclass) + is.na(Cabin)", {"method": "firth"}),
        ("Survived ~ ifelse(is.na(Age), 0, Age) * Sex", {}),
    ],
)
def test_means_are_mean_predictions(formula, options):
    fit = gk.glm(formula, titanic, "binomial", **options)
    rows = titanic.loc[fit.fittedvalues.index]
    expected = [fit.predict(rows.assign(Age=age)).mean() for age in (5, 50)]
    assert_allclose(numbers(fit.marginal_means("Age", {"Age": [5, 50]}))[:, 0], expected)
    expected = [fit.predict(rows.assign(Sex=sex)).mean() for sex in ("female", "male")]
    assert_allclose(numbers(fit.marginal_effects("Sex"))[0, 0], expected[1] - expected[0])
    assert np.isfinite(numbers(fit.marginal_effects())).all()


def test_many_blocks_and_coded_factors():
    data = simulated(70_000).assign(g=lambda d: "g" + (d.index % 12).astype(str))
    fit = gk.glm("y ~ g * x + z", data, "binomial")
    changed = data.assign(g="g0")
    mean = fit.predict(changed).to_numpy()
    gradient = pd.Series(0.0, fit.params.index)
    gradient[["(Intercept)", "x", "z"]] = (
        mean * (1 - mean) @ np.c_[np.ones(len(data)), data.x, data.z] / len(data)
    )
    expected = [mean.mean(), math.sqrt(gradient @ fit.cov_params() @ gradient)]
    assert_allclose(numbers(fit.marginal_means("g"))[0], expected)
    expected = (
        fit.predict(data.assign(x=data.x + 1e-5)) - fit.predict(data.assign(x=data.x - 1e-5))
    ).mean() / 2e-5
    assert_allclose(numbers(fit.marginal_effects("x"))[0, 0], expected, 1e-6)


def test_the_balanced_grid_copes_with_many_factors():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({f"f{i}": rng.choice(list("abc"), 400) for i in range(40)}).assign(
        y=rng.normal(size=400)
    )
    fit = gk.lm("y ~ .", data, contrasts=dict.fromkeys(data.columns[:-1], "sum"))
    assert_allclose(numbers(fit.marginal_means("f0", population="balanced"))[:, 0].mean(), fit.params.iloc[0])


@pytest.mark.parametrize("model", [gk.lm, gk.multinomial, gk.ordinal])
def test_aliased_columns_have_no_effect_of_their_own(model):
    data = simulated().assign(twice=lambda d: 2 * d.x + 1)
    fit, plain = model("n ~ x + twice + z + g", data), model("n ~ x + z + g", data)
    assert np.isnan(numbers(fit.marginal_effects(["x", "twice"]))).all()
    assert np.isnan(numbers(fit.marginal_means("x", {"x": 2}))).all()
    assert_allclose(*(numbers(f.marginal_effects(["z", "g"])) for f in (fit, plain)), rtol=1e-5)
    assert_allclose(*(numbers(f.marginal_means("g", population="balanced")) for f in (fit, plain)), rtol=1e-5)
    assert_allclose(*(numbers(f.pairwise("g")) for f in (fit, plain)), rtol=1e-5)


@separated
def test_a_separated_level_gives_a_limit_without_an_error():
    data = simulated().assign(y=lambda d: d.y * (d.g != "c"))
    fit, rest = (gk.glm("y ~ g + x", d, "binomial", tol=1e-13) for d in (data, data[data.g != "c"]))
    means = numbers(fit.marginal_means("g"))
    assert np.isfinite(means[:2]).all() and means[2, 0] == 0 and np.isnan(means[2, 1])
    share = (data.g != "c").mean()
    assert_allclose(numbers(fit.marginal_effects("x")), numbers(rest.marginal_effects("x")) * share, 1e-4)
    pairs = numbers(fit.pairwise("g"))
    assert_allclose(pairs[0], numbers(rest.pairwise("g"))[0], 1e-4)
    assert np.isnan(pairs[1:]).all() and np.isnan(numbers(fit.marginal_effects("g", "ratio"))[1]).all()
    balanced = numbers(fit.marginal_means("g", population="balanced"))
    assert np.isnan(balanced[:, 0]).tolist() == [False, False, True]


@separated
@pytest.mark.parametrize("model", [lambda *given: gk.glm(*given, "binomial"), gk.multinomial, gk.ordinal])
def test_complete_separation_gives_no_effects(model):
    fit = model("y ~ x + z", simulated().assign(y=lambda d: 1 * (d.x > 0)))
    for table in (
        fit.marginal_effects(),
        fit.marginal_means("z"),
        fit.marginal_means("z", population="balanced"),
    ):
        assert np.isnan(numbers(table)).all() and "separation" in repr(table)


@pytest.mark.parametrize("model", [gk.multinomial, gk.ordinal])
def test_balanced_class_means_are_predictions_when_nothing_is_averaged(model):
    fit = model("Sat ~ Infl + Cont", housing, weights="Freq")
    tables = [
        fit.marginal_means("Infl", {"Cont": "Low"}, population) for population in ("observed", "balanced")
    ]
    assert_allclose(*map(numbers, tables))
    assert_allclose(tables[0].to_frame().groupby("Infl").estimate.sum(), 1)


def test_intervals_stay_in_range():
    fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), "binomial")
    means = fit.marginal_means("wt").to_frame()
    assert len(means) == 25 and (means.estimate - 2 * means.std_error < 0).any()
    assert ((means.conf_low > 0) & (means.conf_low < means.estimate) & (means.conf_high < 1)).all()


def test_a_ratio_is_tested_against_one():
    fit = gk.glm("ftv ~ smoke + age", births, "poisson")
    ratios, logs = fit.marginal_effects(scale="ratio").to_frame(), fit.confint(method="wald")
    assert_allclose(ratios.p_value, fit.pvalues[["smoke", "age"]])
    assert_allclose(ratios[["conf_low", "conf_high"]], np.exp(logs.loc[["smoke", "age"]]))


def studentised_range_tail(q, count, df):
    return tukey(count).tail(q / math.sqrt(2), np.full(len(q), df))


@pytest.mark.parametrize("df", [1, 2.5, 10, 300, 1e6, math.inf])
def test_the_range_of_two_is_a_t_test_far_into_the_tail(df):
    q = np.array([0, 0.3, 2, 8.1, 15, 40])
    assert_allclose(studentised_range_tail(q, 2, df), 2 * special.stdtr(df, -q / math.sqrt(2)), 1e-6)


@pytest.mark.parametrize(("count", "df"), [(3, 1), (5, 12), (100, 3), (100, 900), (1000, 40), (20, math.inf)])
def test_the_studentised_range_matches_scipy(count, df):
    q = np.array([1, 4.5, 7])
    assert_allclose(studentised_range_tail(q, count, df), stats.studentized_range.sf(q, count, df), 1e-5)


def test_a_far_tail_meets_bonferronis_bound():
    q = np.array([20.0, 40.0])
    assert_allclose(studentised_range_tail(q, 100, math.inf), 4950 * special.erfc(q / 2), 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.marginal_effects("lwtt"), "Did you mean 'lwt'"),
        (lambda fit: fit.marginal_effects("factor(race)"), "column itself: 'race'"),
        (lambda fit: fit.marginal_effects([]), "list of texts"),
        (lambda fit: fit.marginal_effects(scale="odds"), "'ratio'"),
        (lambda fit: fit.marginal_means(["race", "race"]), "twice"),
        (lambda fit: fit.marginal_means("race", [1]), "must be a dict"),
        (lambda fit: fit.marginal_means("race", {"race": 4}), "no value of factor"),
        (lambda fit: fit.marginal_means("race", {"race": "white"}), "not one of its levels"),
        (lambda fit: fit.marginal_means("race", {"lwt": -1}), "no value of log"),
        (lambda fit: fit.marginal_means("race", {"lwt": "heavy"}), "is numeric"),
        (lambda fit: fit.marginal_means("race", {"lwt": [None]}), "none missing"),
        (lambda fit: fit.pairwise("lwt"), r"factor\(lwt\)"),
        (lambda fit: fit.pairwise("race", "sidak"), "'holm'"),
        (lambda fit: fit.update(". ~ 1").marginal_effects(), "no predictors"),
        (lambda fit: fit.update(". ~ 0").marginal_means("race"), "there are none"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call(gk.glm("low ~ log(lwt) + factor(race) + smoke", births, "binomial"))


def test_the_plot_runs_along_the_number_whichever_comes_first():
    fit = gk.glm("Survived ~ Sex * Age + Fare", titanic, "binomial")
    means = fit.marginal_means(["Sex", "Age"])
    ax = means.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Age", "Probability of Survived = 1")
    assert [line.get_label() for line in ax.lines] == ["female", "male"]
    for line in ax.lines:
        ages, drawn = (own[np.isfinite(line.get_ydata())] for own in line.get_data())
        rows = titanic.dropna(subset="Age").assign(Sex=line.get_label())
        assert len(ages) > 50 and ages.max() < titanic.Age[titanic.Sex == line.get_label()].max() + 2
        assert_allclose(drawn[::20], [fit.predict(rows.assign(Age=age)).mean() for age in ages[::20]])
    assert len(fit.marginal_means(["Age", "Fare"]).plot().lines) == 3


def test_classes_take_panels_when_the_lines_are_taken():
    fit = gk.ordinal("Sat ~ Infl + Cont", housing, weights="Freq")
    assert len(fit.marginal_means("Infl").plot().lines) == 3
    means = fit.marginal_means(["Infl", "Cont"])
    assert [ax.get_title() for ax in means.plot().axes] == ["Sat = Low", "Sat = Medium", "Sat = High"]
    with pytest.raises(gk.GlmkitError, match="Leave out ax"):
        means.plot(pyplot.subplots()[1])
