"""scikit-learn estimators as models to compare in cross-validation."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Array, weighted
from glmkit.engine.rows import Outcome, Rows
from glmkit.errors import DataError, GlmkitError, NotAvailableError, silenced
from glmkit.evaluation.heldout import FoldData, FoldModel
from glmkit.evaluation.refit import Refitter
from glmkit.evaluation.scores import Forecast, Target
from glmkit.fitting.predict import encode_new
from glmkit.fitting.prepare import prepare
from glmkit.fitting.response import Response
from glmkit.formula.snapshot import Snapshot


def _features(rows: Rows) -> Array:
    """The model matrix without its intercept, and with any offset as a last column."""
    columns, offset = rows.design.matrix()[int(rows.layout.intercept) :], rows.outcome.offset
    return np.asarray((columns if offset is None else np.vstack([columns, offset])).T)


def _class_values(response: Response) -> list[Any]:
    """The classes as the user knows them, so that an estimator's own `class_weight` can name them."""
    plain = any(all(isinstance(value, kind) for value in response.values) for kind in (str, int))
    return list(response.values if plain else response.labels)


def _weight_keyword(estimator: Any) -> str | None:
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_keyword(last)
        return inner and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    searched = getattr(estimator, "estimator", None)  # a search passes the keyword on
    return _weight_keyword(searched) if hasattr(estimator, "cv") and searched is not None else None


class Estimator(FoldModel):
    """An estimator, which gets the columns of a fit as they are coded in each fold."""

    survivable = (ValueError, ArithmeticError)

    def __init__(self, fold_data: FoldData, target: Target, name: str, estimator: Any, seed: int) -> None:
        try:
            from sklearn import base
        except ImportError:
            raise NotAvailableError(
                f'The model {name!r} is not a glmkit fit, so it needs scikit-learn: pip install ".[sklearn]"'
            ) from None
        recipe = replace(fold_data.refitter.recipe, class_weight=None)
        if search := recipe.selection:  # the chosen terms have seen the held-out rows
            formula = recipe.formula.with_terms(search.widest.terms, search.widest.variables)
            recipe = replace(recipe.with_request(formula=formula), selection=None)
        super().__init__(replace(fold_data, refitter=replace(fold_data.refitter, recipe=recipe)), target)
        try:
            self.estimator, classifies = base.clone(estimator), base.is_classifier(estimator)
        except (TypeError, AttributeError, RuntimeError) as error:
            raise GlmkitError(
                f"The model {name!r} is not an instance of a scikit-learn estimator: {error}"
            ) from None
        if classifies != bool(target.classes):
            raise GlmkitError(
                f"The model {name!r} is {'a' if classifies else 'not a'} classifier, but the response "
                f"{target.response.name} holds {'numbers. Use a regressor' if classifies else 'classes. Use one'}."
            )
        settings = self.estimator.get_params()
        seeds = [key for key in settings if key.split("__")[-1] == "random_state"]
        self.estimator.set_params(**{key: seed for key in seeds if settings[key] is None})
        self.gives_probabilities = not classifies or hasattr(estimator, "predict_proba")
        self.keyword = _weight_keyword(estimator)
        shares = target.classes == 2 and not target.outcome.binary
        if self.keyword is None and (shares or target.outcome.weights is not None):
            raise NotAvailableError(
                f"The rows have weights, and the model {name!r} takes no sample_weight. Use one that does."
            )

    def _examples(self, x: Array, outcome: Outcome, response: Response) -> tuple[Array, Array, Array | None]:
        """The estimator's X, y and weights. A row with a proportion of events becomes two weighted rows."""
        y, weights = outcome.y, outcome.weights
        if not response.labels:
            return x, y, weights
        if self.target.classes == 2 and not outcome.binary:
            shares = weighted(np.array([1 - y, y]), weights)
            y, rows = np.nonzero(shares)
            x, weights = x[rows], shares[y, rows]
        return x, np.array(_class_values(response))[y.astype(np.intp)], weights

    def trial(self, training: Refitter, held: Snapshot) -> Forecast:
        from sklearn.base import clone

        coding, _, prepared = prepare(training.recipe, training.data)
        rows = prepared.in_memory("cross_validate()")[1]
        new = self.encode(partial(encode_new, training.recipe, coding, groups=False), rows, held)
        if new.positions is not None and not self.gives_probabilities:
            raise DataError("Some held-out rows lie outside the domain of the formula.")
        x, y, weights = self._examples(_features(rows), rows.outcome, coding.response)
        weighting = {} if weights is None else {str(self.keyword): weights}
        with silenced():
            fitted = clone(self.estimator).fit(x, y, **weighting)
            forecast = self._predict(fitted, _features(new.rows), coding.response)
        return replace(forecast, values=new.spread(forecast.values))

    def _predict(self, fitted: Any, x: Array, response: Response) -> Forecast:
        if not response.labels:
            return Forecast(np.asarray(fitted.predict(x), dtype=float).reshape(1, -1))
        names = dict(zip(_class_values(response), response.labels, strict=True))
        labels = tuple(names[value] for value in fitted.classes_.tolist())
        if self.gives_probabilities:
            return Forecast(self.by_class(np.asarray(fitted.predict_proba(x), dtype=float).T, labels))
        codes = np.array([self.target.response.labels.index(label) for label in labels])
        calls = codes[(np.ravel(fitted.predict(x)) == fitted.classes_[:, None]).argmax(0)]
        ranks = np.full((len(labels), len(x)), np.nan)
        if hasattr(fitted, "decision_function"):
            ranks = np.asarray(fitted.decision_function(x), dtype=float).T
        return Forecast(self.by_class(np.array([-ranks, ranks]) if ranks.ndim == 1 else ranks, labels), calls)
