"""What every fitted model has."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.families import Family
from glmkit.fitting import estimate, predict, prediction_table, recipe
from glmkit.fitting.model import Model
from glmkit.fitting.record import Record
from glmkit.formula.snapshot import Snapshot
from glmkit.habits import checks_all_keywords, unknown_argument
from glmkit.inference.tables.printout import printout_of
from glmkit.report.table import Printed


@lru_cache(maxsize=16)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """pandas takes a tenth of a small fit to build an index of text."""
    return pd.Index(names, dtype="str")


class FitBase(Printed):
    """The record, and the numbers and verbs that need no more than the estimates."""

    _record: Record
    # Its arguments are those that `update` takes.
    _fitting_function: ClassVar[Callable[..., Any] | None] = None

    def __init__(self, record: Record) -> None:
        vars(self)["_record"] = record

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A fit is immutable, so {name} cannot be set. update() gives a new fit.")

    def __init_subclass__(cls) -> None:
        checks_all_keywords(cls)

    def __repr__(self) -> str:
        printout = printout_of(self._record)
        with np.errstate(all="ignore"):
            return "\n".join([*printout.overview(), *printout.robust_notes(), *printout.warnings()])

    @classmethod
    def _fitted(cls, instructions: recipe.Recipe, data: Snapshot) -> Self:
        return cls(estimate.warn_of(estimate.fit(instructions, data)))

    @classmethod
    def _called(cls, model: Model, formula: str, data: Any, **arguments: Any) -> Self:
        """The fit for a call of the fitting function."""
        return cls._fitted(*recipe.new_recipe(model, formula, data, arguments))

    @classmethod
    def _check_arguments(cls, model: Model, given: Iterable[str]) -> None:
        known = [*recipe.SHARED_ARGUMENTS, "data", "start", "max_iter", *(own.name for own in fields(model))]
        if cls._fitting_function is not None:
            known = list(inspect.signature(cls._fitting_function).parameters)
        for name in given:
            if name not in known:
                raise unknown_argument(model.name, name, known)

    @property
    def _labels(self) -> pd.Index:
        return _index_of(self._record.names)

    def _by_coefficient(self, values: Array) -> pd.Series:
        return pd.Series(values[self._record.shown], self._labels.view(), copy=False)

    @property
    def params(self) -> pd.Series:
        """The coefficients: NaN where aliased; under separation ±inf, or NaN where even the sign is open."""
        return self._by_coefficient(self._record.estimates)

    @property
    def formula(self) -> str:
        """The formula, with `.` expanded."""
        return self._record.formula.written

    @property
    def terms(self) -> tuple[str, ...]:
        """The labels of the terms."""
        return self._record.formula.labels

    @property
    def family(self) -> Family:
        """The family, with its link."""
        return self._record.family

    @property
    def event(self) -> Any:
        """The outcome whose probability a binomial model gives, or None for other models."""
        response = self._record.response
        return response.values[1] if response.labels and not response.by_class else None

    @property
    def converged(self) -> bool:
        """Whether the estimates are the maximum."""
        return self._record.solution.converged

    @property
    def nobs(self) -> float:
        """The number of observations used, counting frequency weights."""
        return self._record.nobs

    @property
    def deviance(self) -> float:
        """The residual deviance."""
        return self._record.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offset."""
        return self._record.null_deviance

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted mean of each row used, or its probability of each class."""
        return prediction_table.predict(self._record)

    @property
    def linear_predictor(self) -> pd.Series | pd.DataFrame:
        """The linear predictor of each row used, with its offset."""
        return self.predict(type="link")

    def predict(
        self,
        data: Any = None,
        *,
        type: str = "response",
        se_fit: bool = False,
        interval: str | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        offset: Any = None,
        unseen: str = "raise",
    ) -> pd.Series | pd.DataFrame:
        """Predict new rows, or the rows used in the fit.

        Parameters
        ----------
        data : table, optional
            Levels, knots and imputed values are those of the fit. A Dask frame gives a lazy result.
        type : {"response", "link", "terms", "class"}
            The mean (for several classes, a column for each), the linear predictor, each term's
            centred share of it, or the response's own label. Zero-inflated and hurdle models also have
            "count" and "zero", and a model with a precision has "precision".
        se_fit : bool
            Whether to add standard errors.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, taken on the link scale; or, for `lm` and counts, for a new response.
        level : float
            The interval's coverage.
        threshold : float
            The event is predicted where its probability is above this.
        offset : str, number or values, optional
            Takes the place of the fit's `offset=` argument.
        unseen : {"raise", "nan"}
            What a level that the fit never saw gives.

        Returns
        -------
        Series or DataFrame
            One row for each input row: NaN where an input is missing or the row is not estimable.
            With errors or an interval, the columns ``fit se_fit [lower upper]``.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.predict({"wt": [2.5, 3.5]}, interval="confidence").round(3)
             fit  se_fit  lower  upper
        0  0.879   0.113  0.478  0.983
        1  0.115   0.082  0.026  0.386
        """
        arguments = dict(locals())
        return prediction_table.predict(arguments.pop("self")._record, **arguments)

    def model_matrix(self, data: Any = None) -> pd.DataFrame:
        """The columns that the coefficients multiply, with the fit's own knots, levels and imputed values.

        Parameters
        ----------
        data : table, optional
            Left out, the rows used in the fit. A row with a missing input is NaN.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("breaks ~ tension", gk.datasets.load("warpbreaks"))
        >>> fit.model_matrix({"tension": ["H"]})
           (Intercept)  tensionM  tensionH
        0          1.0       0.0       1.0
        """
        return predict.model_matrix(self._record, data)

    def update(self, formula: str | None = None, **arguments: Any) -> Self:
        """Fit again with the formula or other arguments changed.

        Parameters
        ----------
        formula : str, optional
            A `.` stands for the same side of the present formula.
        **arguments
            Any arguments of the fitting function, `data` among them.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("breaks ~ wool", gk.datasets.load("warpbreaks"), family="poisson")
        >>> fit.update(". ~ . + tension", family="quasipoisson").formula
        'breaks ~ wool + tension'
        """
        record = self._record
        self._check_arguments(record.model, arguments)
        fresh = "data" in arguments and not record.training
        data = Snapshot(pd.DataFrame()) if fresh else record.trained("update()").data
        return self._fitted(*recipe.updated(record.recipe, data, formula, arguments))


checks_all_keywords(FitBase)
