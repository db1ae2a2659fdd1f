"""What a fit remembers of its searches and its imputation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

RNG = np.random.default_rng(1)
NOISE = pd.DataFrame(RNG.normal(size=(150, 8))).add_prefix("x").assign(y=RNG.integers(2, size=150))
FOLDS = np.arange(150) % 5
TITANIC = gk.datasets.load("titanic")
CAVEAT = "Terms chosen stepwise"

HISTORIES = {
    "twice": lambda fit: fit.step(k=0.5).step(k=1.5),
    "interactions": lambda fit: fit.step(k=0.3).step("~ .^2"),
    "updated": lambda fit: fit.step().update(". ~ . + x0"),
    "between": lambda fit: fit.step().update(". ~ . + I(x1^2)").step(k=1),
    "family": lambda fit: fit.step(k=1).update(family="quasibinomial"),
    "firth": lambda fit: fit.step(k=1).update(method="firth"),
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_cross_validation_repeats_the_whole_history(history):
    def chosen(rows):
        return history(gk.glm("y ~ .", rows, "binomial"))

    by_hand = [chosen(NOISE[k != FOLDS]).evaluate(NOISE[k == FOLDS]).metrics["log_loss"] for k in range(5)]
    assert_allclose(gk.cross_validate(chosen(NOISE), folds=FOLDS).scores.log_loss, by_hand, rtol=1e-5)
    assert CAVEAT in repr(chosen(NOISE).summary())


def test_the_search_is_remembered_while_the_terms_follow_from_it(tmp_path):
    chosen = gk.glm("y ~ .", NOISE, "binomial").step(k=1)
    rescaled = chosen.update(data=NOISE.assign(x7=10 * NOISE.x7))
    assert CAVEAT in repr(rescaled.summary())
    assert_allclose(*(gk.cross_validate(fit, folds=FOLDS).scores.log_loss for fit in (chosen, rescaled)))
    assert CAVEAT not in repr(chosen.update(chosen.formula).summary())
    chosen.save(tmp_path / "model.json")
    for fit in (
        gk.load(tmp_path / "model.json").update(data=NOISE),
        chosen.update(data=NOISE[["y", *chosen.terms]]),
    ):
        assert CAVEAT in repr(fit.summary())
        with pytest.raises(gk.NotAvailableError, match="Run step"):
            gk.cross_validate(fit)


def test_a_new_formula_gets_back_the_rows_that_only_the_scope_cost():
    with pytest.warns(gk.DataWarning, match="Age"):
        chosen = gk.glm("Survived ~ Sex", TITANIC, "binomial").step("~ . + Age + Pclass")
    assert chosen.update(link="probit").nobs == 714
    assert chosen.update(". ~ . - Age").nobs == 891


def test_regression_imputation_keeps_models_nested(tmp_path):
    fit = gk.glm("Survived ~ Sex + Age + Pclass + SibSp + Parch", TITANIC, "binomial", impute="regression")
    ages = gk.lm("Age ~ Sex + Pclass + SibSp + Parch", TITANIC).predict(TITANIC)
    filled = TITANIC.assign(Age=TITANIC.Age.fillna(ages.clip(TITANIC.Age.min(), TITANIC.Age.max())))
    for other in (fit.update(". ~ . - Parch"), fit.update(". ~ . + Fare"), fit.step("~ . + Fare")):
        plain = gk.glm(other.formula, filled, "binomial")
        assert_allclose(other.params, plain.params, rtol=1e-6)
        assert_allclose(other.predict(TITANIC), plain.predict(filled), rtol=1e-6)
    with pytest.raises(gk.DataError, match=r"Age cannot be imputed.*Parch"):
        fit.update(". ~ . - Parch").predict(TITANIC.drop(columns="Parch"))
    (smaller := fit.update(". ~ . - Parch")).save(tmp_path / "model.json")
    assert_allclose(gk.load(tmp_path / "model.json").update(data=TITANIC).params, smaller.params)
