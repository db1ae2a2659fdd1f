"""An argument's value is never ignored: it changes the result, or the call is refused."""

import contextlib
import functools
import importlib
import inspect
import io
import pkgutil
import warnings

import numpy as np
import pandas as pd
import pytest
from argument_cases import (
    FITS,
    FITTING,
    FULL,
    IDLE,
    OTHERS,
    SAME_IN_A_LINEAR_MODEL,
    VARIANTS,
    VERBS,
    WITHOUT_EFFECT,
    Value,
    made,
    resolved,
)
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

import glmkit as gk
from glmkit.evaluation.roc import Roc
from glmkit.evaluation.screen import Screen
from glmkit.imputation.result import Imputations
from glmkit.report.table import Exportable, Printed
from glmkit.results.fit import Fit

# These change only words. Every other argument must change numbers, so an echo of it is not enough.
WORDING = {"labels", "labelled", "digits", "title", "notes", "style", "index", "cells", "trace"}
# Any text is valid for these.
FREE_TEXT = {"Table(title)", "Table(notes)", "Roc.plot(labels)"}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def public_calls():
    """The public functions and constructors, and the methods of those classes and of every result."""
    for module in pkgutil.walk_packages(gk.__path__, "glmkit."):
        importlib.import_module(module.name)
    modules = (gk, gk.datasets, gk.families, gk.sklearn)
    named = [own for module in modules for name in module.__all__ if callable(own := getattr(module, name))]
    named = [own for own in named if not (inspect.isclass(own) and issubclass(own, Exception))]
    classes = {*filter(inspect.isclass, named), *descendants(Printed), *descendants(Exportable)}
    methods = [
        method
        for kind in classes
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if not name.startswith("_") and method.__module__.startswith("glmkit.")
    ]
    return {*methods, *(own for own in named if not inspect.isabstract(own))}


def key(function, name):
    return f"{inspect.unwrap(function).__qualname__}({name})"


def numbers_of(value):
    """The values as text. Floats are rounded, so that rounding error is no change."""
    if isinstance(value, tuple | list | Imputations):
        return [numbers_of(own) for own in value]
    if isinstance(value, pd.DataFrame | pd.Series | np.ndarray):
        return [f"{own:.9g}" if isinstance(own, float) else str(own) for own in np.ravel(value).tolist()]
    return repr(value)


def fit_numbers(fit):
    found = [fit.params, fit.deviance, fit.nobs]
    with contextlib.suppress(gk.NotAvailableError):
        found += [fit.bse, fit.iterations]
    if getattr(fit, "penalty_min", None):
        found.append(fit.path_scores)
    return numbers_of(found)


def drawing(figure):
    shapes, texts = [], []
    for ax in figure.axes:
        shapes += [ax.get_xscale(), ax.get_yscale(), *(line.get_xydata() for line in ax.lines)]
        shapes += [patch.get_patch_transform().transform(patch.get_path().vertices) for patch in ax.patches]
        for each in ax.collections:
            shapes += [np.asarray(each.get_offsets()), *(path.vertices for path in each.get_paths())]
        texts += [ax.get_title(), ax.get_xlabel(), ax.get_ylabel(), *(own.get_text() for own in ax.texts)]
        texts += [own.get_text() for own in ax.get_yticklabels()]
        texts += [own.get_text() for own in ax.get_legend().get_texts()] if ax.get_legend() else []
    return numbers_of(shapes), texts


def fingerprint(result):
    """A result's numbers, and its words."""
    if isinstance(result, BaseEstimator):
        return fit_numbers(result.fit_), ""
    if isinstance(result, Fit):
        return fit_numbers(result), result.formula
    if isinstance(result, Axes | Figure):
        return drawing(result.figure)
    if isinstance(result, gk.families.Family):
        return [result.link.name, result.name], ""
    if isinstance(result, Screen):
        return numbers_of(result.correlated), repr(result)
    if isinstance(result, Exportable):
        return numbers_of([result.to_frame(), getattr(result, "metrics", None)]), repr(result)
    if isinstance(result, Roc):
        return numbers_of(result.auc), repr(result)
    return numbers_of(result), ""


def run(call, **arguments):
    """An estimator is fitted too, since it reads its arguments only then."""
    result = call(**arguments)
    if isinstance(result, BaseEstimator) and not hasattr(result, "fit_"):
        result.fit(FULL.assign(gappy=FULL.amount.mask(FULL.z > 1)), FULL.event)
    return result


def outcome(call, expected=None, **arguments):
    """The fingerprint with what was printed. An expected error is an outcome too."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()) as printed:
        if expected is gk.ConvergenceWarning:
            warnings.simplefilter("ignore", expected)
        try:
            numbers, words = fingerprint(run(call, **arguments))
        except gk.DataError:
            if expected is not gk.DataError:
                raise
            return "refused", ""
    return numbers, (words, printed.getvalue())


@functools.cache
def base_outcome(call, expected):
    return outcome(call, expected)


def cases(table):
    """A case for each argument: the base call, the name, the other value, and what is to be expected."""
    found = []
    for call, values in table:
        for name, given in values.items():
            own = given if isinstance(given, Value) else Value(given)
            base = call.given(**own.beside) if own.beside else call
            found.append(pytest.param(base, name, own.value, own.expected, id=f"{base}-{name}"))
    return found


def assert_changes(call, name, value, expected):
    before, after = base_outcome(call, expected), outcome(call, expected, **{name: value})
    part = int(name in WORDING)
    changed = before[part] != after[part]
    assert changed, f"{call} gave the same result with {name}={value!r:.60}"


def can_differ(call, name):
    return SAME_IN_A_LINEAR_MODEL.get(call.path) != name


FIELDS = ("call", "name", "value", "expected")
CASES = cases(FITTING + VERBS + OTHERS)
ON_EVERY_FIT = [(call.on(fit), values) for fit in FITS if fit != "logit" for call, values in VERBS]


def test_every_optional_argument_has_a_case():
    wanted = {
        key(function, name)
        for function in public_calls()
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is not parameter.empty
    }
    covered = {key(case.values[0].function, case.values[1]) for case in CASES}
    assert sorted(wanted - covered - WITHOUT_EFFECT.keys()) == []
    assert sorted((covered | WITHOUT_EFFECT.keys()) - wanted) == []


@pytest.mark.parametrize(FIELDS, CASES)
def test_another_value_changes_the_result(call, name, value, expected):
    if name == "ax":
        ax = Figure().add_subplot()
        call(ax=ax)
        assert ax.has_data()
        assert not pyplot.get_fignums()
    else:
        assert_changes(call, name, value, expected)


@pytest.mark.parametrize(FIELDS, cases(FITTING))
def test_update_honours_each_argument_of_the_fitting_function(call, name, value, expected):
    def update(**arguments):
        return call().update(**arguments)

    value = resolved(value)
    assert outcome(update, expected, **{name: value})[0] == outcome(call, expected, **{name: value})[0]


@pytest.mark.parametrize(
    FIELDS, [case for case in cases(ON_EVERY_FIT + VARIANTS) if can_differ(*case.values[:2])]
)
def test_every_model_honours_the_argument_or_refuses_it(call, name, value, expected):
    with contextlib.suppress(gk.GlmkitError, gk.GlmkitWarning):
        assert_changes(call, name, value, expected)


def test_further_curves_are_drawn():
    curve, other = made("curve"), gk.roc(FULL.event, FULL.z)
    assert fingerprint(curve.plot(other))[0] != fingerprint(curve.plot())[0]


@pytest.mark.parametrize(FIELDS, CASES)
def test_nonsense_is_refused(call, name, value, expected):
    # An estimator's target is checked by scikit-learn, whose errors its own tests require.
    error = (TypeError, ValueError) if name == "y" else gk.GlmkitError
    for nonsense in [object()] + ["nonsense"] * (key(call.function, name) not in FREE_TEXT):
        with pytest.raises(error) as caught:
            run(call, **{name: nonsense})
        assert expected is not gk.DataError or caught.type is not gk.DataError  # the data are not at fault


@pytest.mark.parametrize(FIELDS, cases(IDLE))
def test_an_argument_that_would_have_no_effect_is_refused_or_named(call, name, value, expected):
    base_outcome(call, expected)  # the call works without it
    with pytest.raises((gk.GlmkitError, gk.GlmkitWarning)):
        run(call, **{name: value})
