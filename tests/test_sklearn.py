import importlib
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, model_selection
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import glmkit as gk
from glmkit.sklearn import GLMClassifier, GLMRegressor

CARS, TITANIC, HOUSING = map(gk.datasets.load, ("mtcars", "titanic", "housing"))
X = CARS[["wt", "hp"]].to_numpy()


def squash(x):
    return x / (1 + abs(x))


@pytest.mark.filterwarnings("ignore::glmkit.errors.GlmkitWarning")
@parametrize_with_checks([GLMRegressor(), GLMRegressor(penalty=0.01), GLMClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (GLMRegressor(), linear_model.LinearRegression(), CARS.mpg),
        (GLMRegressor(family="poisson"), linear_model.PoissonRegressor(alpha=0, tol=1e-10), CARS.carb),
        (GLMRegressor(penalty=0.3, l1_ratio=0.5), linear_model.ElasticNet(0.3, tol=1e-12), CARS.mpg),
        (GLMClassifier(), linear_model.LogisticRegression(C=1e12, tol=1e-10), CARS.vs.map({0: "v", 1: "s"})),
    ],
)
def test_pipelines_agree_with_scikit_learns_models(ours, theirs, y):
    ours, theirs = (make_pipeline(StandardScaler(), model).fit(X, y) for model in (ours, theirs))
    np.testing.assert_allclose(ours[-1].coef_, theirs[-1].coef_, rtol=1e-4)
    np.testing.assert_allclose(ours[-1].intercept_, theirs[-1].intercept_, rtol=1e-4)
    pd.testing.assert_series_equal(pd.Series(ours.predict(X)), pd.Series(theirs.predict(X)))


def test_several_classes_with_weights():
    dummies = pd.get_dummies(HOUSING[["Infl", "Cont"]], drop_first=True)
    theirs = linear_model.LogisticRegression(C=1e12, tol=1e-10).fit(dummies, HOUSING.Sat, HOUSING.Freq)
    ours = GLMClassifier("Infl + Cont").fit(HOUSING, HOUSING.Sat, HOUSING.Freq)
    np.testing.assert_allclose(ours.predict_proba(HOUSING), theirs.predict_proba(dummies), atol=1e-5)
    assert ours.predict(HOUSING).tolist() == theirs.predict(dummies).tolist()
    assert ours.coef_.shape == (2, 3)


def test_an_ordinal_model_keeps_the_targets_order():
    model = GLMClassifier("Sat ~ Infl", family="ordinal").fit(HOUSING, sample_weight=HOUSING.Freq)
    expected = gk.ordinal("Sat ~ Infl", HOUSING, weights="Freq").predict(HOUSING)[model.classes_]
    np.testing.assert_allclose(model.predict_proba(HOUSING), expected)
    assert model.coef_.shape == (1, 2)


def test_searches_over_formulas_and_penalties():
    model, y = GLMClassifier(impute="mean", functions={"squash": squash}), TITANIC.Survived
    formulas = ["Age", "Survived ~ Sex + Age + squash(Fare)"]
    search = model_selection.GridSearchCV(
        model, {"formula": formulas}, scoring="roc_auc", error_score="raise"
    )
    best = search.fit(TITANIC, y).best_estimator_
    assert best.formula == formulas[1]
    _, scores = model_selection.validation_curve(
        best, TITANIC, y, param_name="penalty", param_range=[0, "cv", 10], scoring="roc_auc", cv=3
    )
    assert (scores[:2] > 0.7).all()
    assert (scores[2] == 0.5).all()
    np.testing.assert_allclose(
        model_selection.cross_val_score(best, TITANIC, y, scoring="roc_auc", cv=3), scores[0]
    )
    for other in (pickle.loads(pickle.dumps(best)), clone(best).fit(TITANIC, y)):
        np.testing.assert_array_equal(other.predict_proba(TITANIC), best.predict_proba(TITANIC))


def test_the_target_is_matched_by_position_and_the_frame_is_left_alone():
    data = CARS[["mpg", "wt"]].copy()
    model = GLMRegressor("mpg ~ .").fit(data, pd.Series(2 * CARS.wt.to_numpy(), CARS.index[::-1]))
    np.testing.assert_allclose(model.predict(data[["wt"]]), 2 * CARS.wt)
    pd.testing.assert_frame_equal(data, CARS[["mpg", "wt"]])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GLMRegressor("log(Fare) ~ Pclass"), "pass it as y"),
        (GLMRegressor("Age"), "impute="),
        (GLMRegressor("Fare", penalty=None), "0 for none"),
        (GLMClassifier("Fare", penalty=1), "OneVsRestClassifier"),
        (GLMClassifier("Fare", link="probit"), "3 classes"),
        (GLMClassifier("Fare", family="poisson"), "GLMRegressor"),
    ],
)
def test_errors_name_the_remedy(model, message):
    with pytest.raises(gk.GlmkitError, match=message):
        model.fit(TITANIC, TITANIC.Pclass).predict(TITANIC)


def test_importing_without_scikit_learn_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "glmkit.sklearn")
    with pytest.raises(ImportError, match=r'pip install "\.\[sklearn\]"'):
        importlib.import_module("glmkit.sklearn")


def test_a_penalised_gamma_model_spares_its_unpenalised_terms():
    model = GLMRegressor("wt + hp", family="gamma", penalty=10, unpenalised="wt").fit(CARS, CARS.mpg)
    # R: coef(glm(mpg ~ wt, Gamma("log"), mtcars))
    np.testing.assert_allclose([model.intercept_, *model.coef_], [3.831857, -0.2690151, 0], rtol=1e-5)
