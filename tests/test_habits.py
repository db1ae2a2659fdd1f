"""What users of R and statsmodels type first."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.habits import OF_FITS, OF_THE_PACKAGE

R = json.loads((Path(__file__).parent / "reference" / "habits.json").read_text())
cars = gk.datasets.load("mtcars")
x, my_knots = cars[["wt", "hp", "qsec"]], [2.5, 3.5]
FIT = gk.lm("mpg ~ wt", cars)


@pytest.mark.filterwarnings("ignore:Cross-validation met")
@pytest.mark.parametrize("case", R, ids=lambda case: case["formula"])
def test_spellings_as_r(case, tmp_path):
    fit = gk.lm(case["formula"], cars)
    assert fit.params.index.tolist() == case["names"]
    assert_allclose(fit.params, case["params"], rtol=1e-7)
    folds = gk.cross_validate(fit, folds=np.arange(32) % 3).predictions
    assert len(folds) == 32
    fit.save(tmp_path / "fit.json")
    if not any(mark in case["formula"] for mark in ("$", "[", "rep(")):
        assert_allclose(gk.load(tmp_path / "fit.json").predict(cars[:3]), fit.fittedvalues[:3])


def test_a_repeated_sequence_follows_its_rows():
    data = cars.assign(block=np.repeat([1, 2, 3, 4], 8), pair=np.arange(32) // 2)
    fits = [gk.lm(f"mpg ~ ns({term}, 2)", data, cluster="pair") for term in ("block", "rep(1:4, each = 8)")]
    assert_allclose(*(fit.bootstrap(5, seed=1).replicates for fit in fits))


@pytest.mark.parametrize(("owner", "names"), [(FIT, OF_FITS), (gk, OF_THE_PACKAGE)])
def test_other_packages_names_point_and_are_no_aliases(owner, names):
    for name, spelling in names.items():
        assert not hasattr(owner, name)
        with pytest.raises(gk.GlmkitError) as error:
            getattr(owner, name)
        assert spelling in str(error.value)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: FIT.predict(newdata=cars), "Use data="),
        (lambda: gk.glm("carb ~ wt", cars, "poisson", exposure="hp"), r"offset='log\(exposure"),
        (lambda: FIT.confint(alpha=0.1), "Use level="),
        (lambda: FIT.anova(typ=2), "Use type="),
        (lambda: FIT.simulate(nsim=2), "Use repeats="),
        (lambda: gk.cross_validate(FIT, cv=3), "Use folds="),
        (lambda: gk.ordinal("gear ~ wt", cars, method="probit"), "Use link="),
        (lambda: gk.ordinal("gear ~ wt", cars, link="logistic"), "Use 'logit'"),
        (lambda: gk.lm("mpg ~ wt", cars, maxit=9), r"no argument 'maxit'\.$"),
        (lambda: gk.glm("am ~ wt", cars, case_weights="carb"), r"no argument 'case_weights'\.$"),
        (lambda: gk.lm("mpg ~ as.vector(wt)", cars), "Define it in Python"),
        (lambda: gk.lm("mpg ~ plnorm(wt)", cars), "Define it in Python"),
        (lambda: gk.lmer("mpg ~ diag(wt | cyl)", cars), "which is diagonal"),
        (lambda: gk.lm("mpg ~ cars$wt", cars).predict(cars), "columns of the data alone"),
        (lambda: gk.lm("mpg ~ rep(1:4, 8)", cars).predict(cars[::-1]), "columns of the data alone"),
        (lambda: gk.lm("mpg ~ cars$wt", cars[::-1]), "by position or by index"),
        (lambda: FIT.update(exposure="hp"), "offset="),
        (lambda: gk.glm("carb ~ wt", cars, familly="poisson"), "Did you mean 'family'"),
        (lambda: gk.glm("carb ~ wt", cars, "poison"), "Did you mean 'poisson'"),
        (lambda: gk.glm("carb ~ wt", cars, "nbinom2"), "Use 'negative_binomial'"),
    ],
)
def test_pointers(call, words):
    with pytest.raises(gk.GlmkitError, match=words):
        call()


@pytest.mark.parametrize(
    "arguments",
    [
        *({"formula": f"mpg ~ {name}(wt)"} for name in ("lag", "logb", "cumsum", "ms", "mode")),
        *({"family": name} for name in ("nbinom2", "zipoisson", "negbinomial", "genpois", "gammadelta")),
        *({"cov_type": name} for name in ("HAC", "HC4", "CR1")),
        *({"link": name} for name in ("tobit", "log10", "logc")),
    ],
)
def test_a_suggestion_is_never_another_model(arguments):
    with pytest.raises(gk.GlmkitError) as error:
        gk.glm(**{"formula": "mpg ~ wt", "data": cars} | arguments)
    assert "Did you mean" not in str(error.value)


def test_a_notebook_shows_only_the_users_own_lines():
    with pytest.raises(gk.GlmkitError) as error:
        gk.lm("mpg ~ wtt", cars)
    own, message = error.value._render_traceback_()
    assert 'gk.lm("mpg ~ wtt", cars)' in own and message.endswith("Did you mean 'wt'?")


def test_a_heading_keeps_the_formula_as_written():
    assert "mpg ~ (wt + hp + am)^2\n" in repr(gk.lm("mpg ~ (wt + hp + am)^2", cars).drop1())


def test_a_dot_leaves_out_a_response_that_is_written_with_its_frame():
    assert list(gk.lm("log(cars$mpg) ~ .", cars[["mpg", "wt"]]).params.index) == ["(Intercept)", "wt"]
