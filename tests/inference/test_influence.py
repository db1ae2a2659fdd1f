import json
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.plots.diagnostics import trend

matplotlib.use("agg")
R = json.loads((Path(__file__).parents[1] / "reference" / "diagnostics.json").read_text())
CARS, BIRTHS, TITANIC = map(gk.datasets.load, ("mtcars", "birthwt", "titanic"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture
def separated():
    data = BIRTHS.assign(rare=(BIRTHS.low == 0) & (BIRTHS.age > 34))
    with pytest.warns(gk.SeparationWarning):
        return data, gk.glm("low ~ lwt + age + rare", data, "binomial")


@pytest.mark.parametrize("case", R["glms"], ids=lambda case: case["formula"])
def test_influence_and_vif_are_rs(case):
    fit = gk.glm(case["formula"], CARS, case["family"])
    assert_allclose(fit.influence(), np.array(case["influence"], dtype=float), rtol=2e-4, atol=1e-7)
    assert_allclose(fit.vif().to_frame()["GVIF"], case["vif"], rtol=1e-4)


def test_frequency_weights_equal_repeated_rows():
    weighted = gk.glm("mpg ~ wt + hp", CARS, "gamma", freq_weights="carb", tol=1e-13)
    repeated = gk.glm("mpg ~ wt + hp", CARS.loc[CARS.index.repeat(CARS.carb)], "gamma", tol=1e-13).influence()
    assert_allclose(weighted.influence(), repeated[~repeated.index.duplicated()], rtol=1e-5)


def test_leverage_of_a_large_coded_design_sums_to_its_rank():
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(2, 30_000), "x": rng.normal(size=30_000), "g": rng.integers(0, 60, 30_000)}
    assert gk.glm("y ~ x + factor(g)", data, "poisson").influence().leverage.sum() == pytest.approx(61, 1e-3)


def test_separated_rows_have_no_influence(separated):
    data, fit = separated
    table, rest = fit.influence(), gk.glm("low ~ lwt + age", data[~data.rare], "binomial")
    assert (table[data.rare] == 0).all(axis=None)
    assert_allclose(table.leverage[~data.rare], rest.influence().leverage, rtol=1e-3)
    assert_allclose(fit.vif().to_frame()["GVIF"], [*rest.vif().to_frame()["GVIF"], np.nan], rtol=1e-3)


def test_vif_of_class_models():
    data = BIRTHS.assign(y=2 * (BIRTHS.ftv > 0) + BIRTHS.ui)
    ordinal = gk.ordinal("y ~ age + lwt + factor(race)", data)
    assert_allclose(ordinal.vif().to_frame()["GVIF"], R["ordinal_vif"], rtol=1e-3)
    first, last = (gk.multinomial(f"I({y}) ~ age + lwt", data).vif().to_frame() for y in ("y", "-y"))
    assert_allclose(first, last, rtol=1e-6)
    assert first["Df"].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("formula", "message"), [("mpg ~ wt", "fewer than 2"), ("mpg ~ wt + I(2*wt)", "2 . wt")]
)
def test_vif_refuses(formula, message):
    with pytest.raises(gk.NotAvailableError, match=message):
        gk.lm(formula, CARS).vif()


def test_augment_is_brooms():
    fits = {"glm": gk.glm("am ~ wt + hp", CARS, "binomial"), "lm": gk.lm("mpg ~ wt", CARS, weights=CARS.hp)}
    for name, fit in fits.items():
        table, expected = fit.augment(), pd.DataFrame(R[f"augment_{name}"])
        assert_allclose(table[expected.columns], expected, rtol=1e-5, atol=1e-8)
        assert [column for column in table if column[0] != "."] == list(CARS)


def test_augment_keeps_rows_in_place_under_a_repeated_index():
    data = TITANIC.set_index(["Pclass", "Embarked"])
    fit = gk.glm("Survived ~ Age + Sex", data, "binomial")
    used, new = fit.augment(), fit.augment(data)
    pd.testing.assert_frame_equal(used[new.columns], new[new.Age.notna()])
    assert new[".mean"].isna().equals(data.Age.isna())
    assert ".resid" not in new and ".mean" not in data
    with pytest.raises(gk.DataError, match=r"\.fitted"):
        fit.augment(new)


@pytest.mark.parametrize("model", [gk.multinomial, gk.ordinal])
def test_augment_gives_classes(model):
    fit = model("Pclass ~ Age + Sex", TITANIC)
    table = fit.augment(TITANIC)
    assert_allclose(table[[".prob_1", ".prob_2", ".prob_3"]], fit.predict(TITANIC))
    assert table[".class"].dropna().tolist() == fit.predict(type="class").tolist()


def test_panels_name_the_extreme_rows_and_thin_the_rest():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(30_000, 2)), columns=["y", "x"]).rename(index={7: "$odd$"})
    data.loc["$odd$"] = 12, 5
    figure = gk.lm("y ~ x", data).plot(labelled=1)
    figure.canvas.draw()
    for ax in figure.axes:
        assert [text.get_text() for text in ax.texts] == [r"\$odd\$"]
        assert len(ax.collections[0].get_offsets()) < 6000


def test_trend_follows_a_line_exactly():
    x = np.random.default_rng(2).exponential(size=5000)
    across, up = trend(x, 1 - 2 * x, np.ones(5000))
    assert_allclose(up, 1 - 2 * across, atol=1e-5)


def test_forest_draws_ratios_and_arrows(separated):
    fit = separated[1]
    ax = fit.plot_coefficients(exponentiate=True)
    marks = {line.get_marker(): line for line in reversed(ax.lines)}
    assert ax.get_xscale() == "log"
    assert [label.get_text().strip() for label in ax.get_yticklabels()] == [
        "lwt",
        "age",
        "rare",
        "FALSE",
        "TRUE",
    ]
    assert_allclose(marks["o"].get_xdata(), np.exp(fit.params[["lwt", "age"]]))
    assert marks["<"].get_ydata().tolist() == [ax.get_yticks()[-1]]


def test_forest_chooses_coefficients():
    fit = gk.ordinal("Pclass ~ Age + Sex + SibSp", TITANIC)
    assert len(fit.plot_coefficients().get_yticks()) == 5
    assert [label.get_text() for label in fit.plot_coefficients(most=1).get_yticklabels()] == ["Age"]
    with pytest.raises(gk.GlmkitError, match="Did you mean 'Sex'"):
        fit.plot_coefficients(terms="sex")
