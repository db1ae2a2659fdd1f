"""scikit-learn estimators that take a formula."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from glmkit import errors
from glmkit.arrays import Array
from glmkit.errors import DataError, FormulaError, GlmkitError, NotAvailableError, check_number
from glmkit.evaluation.scores import row_means
from glmkit.families import FAMILIES, Binomial, Categorical, as_family
from glmkit.fitting import predict
from glmkit.fitting.model import Model
from glmkit.fitting.recipe import new_recipe
from glmkit.formula import terms
from glmkit.formula.evaluate import Bindings
from glmkit.formula.frame import row_name
from glmkit.formula.snapshot import Snapshot, as_frame
from glmkit.formula.syntax import name_node
from glmkit.models.elastic_net.model import ElasticNetModel
from glmkit.models.glm.model import Glm
from glmkit.models.loading import BUILT_IN
from glmkit.models.multinomial.model import Multinomial
from glmkit.models.ordinal.model import Ordinal
from glmkit.results.fit import Fit

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import multiclass, validation
except ImportError as error:
    raise ImportError(
        'glmkit.sklearn needs scikit-learn 1.6 or later. In glmkit\'s folder, run: pip install ".[sklearn]"'
    ) from error

__all__ = ["GLMClassifier", "GLMRegressor"]


@dataclass(eq=False, repr=False)
class _FormulaEstimator(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share."""

    formula: str = "."
    _: KW_ONLY
    family: Any = "gaussian"
    link: Any = None
    penalty: float | str = 0.0
    l1_ratio: float = 1.0
    unpenalised: str | list[str] | None = None
    seed: int | None = None
    offset: str | None = None
    impute: str | dict[str, str] | None = None
    contrasts: dict[str, Any] | None = None
    functions: dict[str, Any] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.impute is not None
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """A table keeps its names and types. The columns of an array are x0, x1 and so on."""
        if hasattr(X, "columns") or type(X) is dict:
            X = as_frame(X)
            if any(isinstance(name, str) for name in X.columns):
                if reset:
                    validation.validate_data(self, X := X.rename(columns=str), skip_check_array=True)
                if reset or hasattr(self, "feature_names_in_"):
                    return X
        finite = True if self.impute is None else "allow-nan"
        X = validation.validate_data(self, X, reset=reset, ensure_all_finite=finite)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        return pd.DataFrame(X, columns=names)

    def _parts(self, X: Any, y: Any) -> tuple[pd.DataFrame, Any, str, str]:
        """The table, the target, the target's name, and the formula with that name on its left."""
        left, _ = terms.sides(self.formula)
        frame = self._frame(X, reset=True)
        if left is not None and left.kind != "name":
            raise FormulaError(
                f"The left of the formula is {left.text}, but an estimator is scored against y as it is. "
                "Compute that response first, and pass it as y."
            )
        if left is not None:
            if y is None and left.value not in frame:
                raise Snapshot(frame).unknown(left.value)
            return frame, frame[left.value] if y is None else y, left.value, self.formula
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        name = own if isinstance(own := getattr(y, "name", None), str) and own.isidentifier() else "y"
        while name in Snapshot(frame):
            name += "_"
        return frame, y, name, f"{name_node(name).text} ~ {self.formula.strip().removeprefix('~')}"

    def _fit(self, model: Model, formula: str, frame: pd.DataFrame, weights: Any, **arguments: Any) -> None:
        if not isinstance(self.penalty, str | None):
            check_number("penalty", self.penalty, 0, closed=True)
        elif self.penalty != "cv":
            raise GlmkitError(f"penalty={self.penalty!r} must be a number, 0 for none, or 'cv' to choose it.")
        if self.penalty:
            if not isinstance(model, Glm) or arguments.get("method", "ml") != "ml":
                raise NotAvailableError(
                    "A penalty needs a gaussian, Poisson, gamma, Tweedie or two-class binomial model with "
                    "method='ml'. Use penalty=0 or, for several classes, sklearn.multiclass.OneVsRestClassifier."
                )
            arguments.pop("method", None)
            model, penalty = ElasticNetModel(model.family), None if self.penalty == "cv" else self.penalty
            arguments |= {"penalty": penalty, "l1_ratio": self.l1_ratio, "seed": self.seed}
            arguments["unpenalised"] = self.unpenalised

        if not isinstance(self.offset, str | None):
            raise GlmkitError(
                "offset must be a column name or an expression, so that it follows the rows of X."
            )
        if not isinstance(self.functions, Mapping | None):
            raise GlmkitError("functions must be a dict by name, such as {'squash': squash}.")
        if weights is not None:  # by position, as everywhere in scikit-learn
            weights = np.full(len(frame), weights) if np.isscalar(weights) else np.asarray(weights)
            if not weights.any():
                raise DataError("Every sample_weight is zero. Give at least one row a weight above zero.")
        arguments |= {"weights": weights, "offset": self.offset}
        arguments |= {"impute": self.impute, "contrasts": self.contrasts}
        bindings = Bindings(functions=dict(self.functions or {}))
        recipe, data = new_recipe(model, formula, frame, arguments, bindings)
        if arguments.get("method") == "firth":  # the scale of the weights sets the strength of its penalty
            recipe = replace(recipe, sampled=False)
        self.fit_: Fit = BUILT_IN[type(model)]._fitted(recipe, data)

    def _means(self, X: Any) -> Array:
        """A row of means, or a row of probabilities for each class. Every row must get a prediction."""
        validation.check_is_fitted(self, "fit_")
        record, data = self.fit_._record, Snapshot(self._frame(X, reset=False))
        new = predict.new_rows(record, data)
        if new.positions is not None and len(new.positions) < len(data):
            first = row_name(data, int(np.setdiff1d(np.arange(len(data)), new.positions)[0]))
            raise DataError(f"Row {first} of X has a missing value (NaN). Fill it in, or set impute=.")
        values = row_means(record, new.rows)
        if record.solution.null_vectors is not None and (count := np.isnan(values[0]).sum()):
            errors.warn(
                f"{count} rows depend on coefficients that the training rows left undefined, which count as 0 "
                "here. Drop the collinear columns, or use a penalty.",
                errors.DataWarning,
            )
            solution = replace(record.solution, null_vectors=None)
            values = row_means(replace(record, solution=solution), new.rows)
        return values

    def _coefficients(self) -> tuple[Array, Array]:
        """The intercept and the slopes of each linear predictor."""
        validation.check_is_fitted(self, "fit_")
        record = self.fit_._record
        rows = np.atleast_2d(record.likelihood.split(record.estimates)[0])
        if 0 not in record.shown or not record.layout.intercept:
            return np.zeros(len(rows)), rows[:, int(record.layout.intercept) :].copy()
        return rows[:, 0].copy(), rows[:, 1:].copy()


class GLMRegressor(RegressorMixin, _FormulaEstimator):  # type: ignore[misc]
    """A generalised linear model, or an elastic net, as a scikit-learn regressor.

    Parameters
    ----------
    formula : str
        A right-hand side, or a whole formula whose left names the target. The columns of an array
        are ``x0``, ``x1`` and so on.
    family, link, impute, contrasts
        As for `glmkit.glm`. With a penalty, "gamma" takes the log link.
    penalty : float or "cv"
        Above 0 it gives `glmkit.elastic_net`; "cv" chooses it by cross-validation.
    l1_ratio, unpenalised, seed
        As for `glmkit.elastic_net`.
    offset : str, optional
        A column of X, or an expression of its columns.
    functions : dict, optional
        By name, your own functions that the formula calls.

    Attributes
    ----------
    fit_
        The glmkit fit, with its summary and other verbs.

    Examples
    --------
    >>> import glmkit as gk
    >>> from glmkit.sklearn import GLMRegressor
    >>> cars = gk.datasets.load("mtcars")
    >>> round(GLMRegressor("wt + hp").fit(cars, cars["mpg"]).score(cars, cars["mpg"]), 4)
    0.8268
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` may be left out if the formula names a column of X; weights are as in `glm`.

        Examples
        --------
        >>> import glmkit as gk
        >>> from glmkit.sklearn import GLMRegressor
        >>> GLMRegressor("mpg ~ wt").fit(gk.datasets.load("mtcars")).coef_.round(2).tolist()
        [-5.34]
        """
        frame, y, name, formula = self._parts(X, y)
        y = validation.column_or_1d(validation.check_array(y, ensure_2d=False, input_name="y"), warn=True)
        validation.check_consistent_length(frame, y)
        frame[name] = y
        model = Glm(FAMILIES["gaussian"])
        self._fit(model, formula, frame, sample_weight, family=self.family, link=self.link)
        return self

    def predict(self, X: Any) -> Array:
        """The mean of the response for each row.

        Examples
        --------
        >>> import glmkit as gk
        >>> from glmkit.sklearn import GLMRegressor
        >>> GLMRegressor("mpg ~ wt").fit(gk.datasets.load("mtcars")).predict({"wt": [3]}).round(2).tolist()
        [21.25]
        """
        return np.asarray(self._means(X)[0])

    @property
    def coef_(self) -> Array:
        """The slope of each column of the model matrix."""
        return np.asarray(self._coefficients()[1][0])

    @property
    def intercept_(self) -> float:
        """The intercept, or 0 if the formula has none."""
        return float(self._coefficients()[0][0])


@dataclass(eq=False, repr=False, kw_only=True)
class GLMClassifier(ClassifierMixin, _FormulaEstimator):  # type: ignore[misc]
    """Logistic, multinomial or ordinal regression as a scikit-learn classifier.

    Parameters
    ----------
    formula, link, penalty, l1_ratio, unpenalised, seed, offset, impute, contrasts, functions
        As for `GLMRegressor`. A penalty needs two classes.
    family : "binomial", "ordinal" or a binomial family
        With more than two classes, "binomial" gives a multinomial model. An ordinal model takes
        the order of a Categorical target, or else of numbers.
    class_weight, method
        As for `glmkit.glm`.

    Attributes
    ----------
    fit_
        The glmkit fit, with its summary and other verbs.
    classes_ : array
        Sorted, and in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> import glmkit as gk
    >>> from glmkit.sklearn import GLMClassifier
    >>> model = GLMClassifier("am ~ wt").fit(gk.datasets.load("mtcars"))
    >>> model.predict_proba({"wt": [2.5]}).round(3).tolist()
    [[0.121, 0.879]]
    """

    family: Any = "binomial"
    class_weight: str | dict[Any, float] | None = None
    method: str = "ml"

    def _model(self, class_count: int) -> Model:
        ordinal = isinstance(self.family, str) and self.family == "ordinal"
        family = as_family("binomial" if ordinal else self.family, self.link)
        if not isinstance(family, Binomial):
            raise GlmkitError(
                f"The {family.name} family has no classes. Use GLMRegressor, or family='binomial'."
            )
        if not ordinal and class_count == 2:
            return Glm(family)
        link_suits = ordinal or family.link.name == "logit"
        if self.method != "ml" or type(family) is not Binomial or not link_suits:
            raise NotAvailableError(
                f"y has {class_count} classes, and this family, link or method is for two. "
                "Leave them at their defaults, or use family='ordinal'."
            )
        return Ordinal(Categorical(family.link)) if ordinal else Multinomial()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` may be left out if the formula names a column of X; weights are as in `glm`.

        Examples
        --------
        >>> import glmkit as gk
        >>> from glmkit.sklearn import GLMClassifier
        >>> GLMClassifier("am ~ wt").fit(gk.datasets.load("mtcars")).coef_.round(2).tolist()
        [[-4.02]]
        """
        frame, given, name, formula = self._parts(X, y)
        y = validation.column_or_1d(given, warn=True)
        validation.check_consistent_length(frame, y)
        if pd.isna(y).any():
            raise DataError("y has missing values (NaN). Drop those rows.")
        validation.assert_all_finite(y, input_name="y")
        multiclass.check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise DataError(f"y has only one class, {classes.tolist()[0]!r}. A classifier needs two.")
        model = self._model(len(classes))
        target = pd.Categorical.from_codes(codes, classes.tolist())
        ordered, dtype = model.response_kind == "ordered", getattr(given, "dtype", None)
        if ordered and isinstance(dtype, pd.CategoricalDtype):
            target = target.set_categories(dtype.categories, ordered=dtype.ordered)
        elif ordered and isinstance(classes[0], str):
            raise DataError(
                "y is text, which does not say how its classes are ordered. Make it an ordered Categorical."
            )
        frame[name] = target
        method = {"method": self.method} if isinstance(model, Glm) else {}
        self._fit(model, formula, frame, sample_weight, class_weight=self.class_weight, **method)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, in the order of `classes_`.

        Examples
        --------
        >>> import glmkit as gk
        >>> from glmkit.sklearn import GLMClassifier
        >>> model = GLMClassifier("am ~ wt").fit(gk.datasets.load("mtcars"))
        >>> model.predict_proba({"wt": [3]}).round(2).tolist()
        [[0.51, 0.49]]
        """
        means = self._means(X)
        fitted = list(self.fit_._record.response.values)
        # A class whose rows were all dropped, or had no weight, keeps its column.
        probabilities = np.zeros((means.shape[1], len(self.classes_)))
        places = pd.Index(self.classes_.tolist()).get_indexer(fitted)
        probabilities[:, places] = (np.vstack([1 - means, means]) if len(means) == 1 else means).T
        return probabilities

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row.

        Examples
        --------
        >>> import glmkit as gk
        >>> from glmkit.sklearn import GLMClassifier
        >>> GLMClassifier("am ~ wt").fit(gk.datasets.load("mtcars")).predict({"wt": [2, 4]}).tolist()
        [1, 0]
        """
        likeliest = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[likeliest])

    @property
    def coef_(self) -> Array:
        """The slopes of the model matrix's columns: one row or, if multinomial, one for each class but the first."""
        return self._coefficients()[1]

    @property
    def intercept_(self) -> Array:
        """The intercept of each row of `coef_`. An ordinal model's thresholds are in ``fit_.params``."""
        return self._coefficients()[0]
