"""A fit that pools those to several imputed data sets."""

import functools
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, NotAvailableError, silenced
from glmkit.fitting import pooling
from glmkit.fitting.record import Record
from glmkit.report.progress import progress
from glmkit.results.fit import Fit


def pool(fits: Iterable[Fit]) -> "PooledFit":
    """Combine the fits of one model to several imputed data sets, by Rubin's rules.

    Parameters
    ----------
    fits : list of fits
        From `glmkit.impute` or anyone's imputations. They need the same terms, levels and knots.

    Returns
    -------
    PooledFit
        Its tests of one coefficient have Barnard and Rubin's degrees of freedom, and those of several are D1.

    Examples
    --------
    >>> import glmkit as gk
    >>> cars = gk.datasets.load("mtcars")
    >>> guesses = [cars.assign(wt=cars.wt.mask(cars.index == "Valiant", own)) for own in (2.9, 3.3, 3.8)]
    >>> fit = gk.pool([gk.lm("mpg ~ wt", own) for own in guesses])
    >>> fit.fraction_missing.round(2).to_dict()
    {'(Intercept)': 0.07, 'wt': 0.07}
    """
    if isinstance(fits, Fit | pd.DataFrame) or not isinstance(fits, Iterable):
        raise GlmkitError("pool() takes a list with a fit for each imputed data set.")
    listed = list(fits.values() if isinstance(fits, dict) else fits)
    for own in listed:
        if not isinstance(own, Fit):
            raise GlmkitError(
                f"pool() takes fits, not a {type(own).__name__}. Write gk.pool([gk.glm(formula, d) for d in imputed])."
            )
    return PooledFit(pooling.pool([own._record for own in listed]), type(listed[0]))


def _of_members(verb: Any) -> Any:
    """A verb about one data set's rows, which says where to find it."""

    @functools.wraps(verb)
    def refused(self: "PooledFit", *args: Any, **kwargs: Any) -> NoReturn:
        raise NotAvailableError(
            f"{verb.__name__}() is about one data set. Use it on the imputations' own fits, as in "
            f"fit.fits[0].{verb.__name__}()."
        )

    return refused


def _without_groups(verb: Any) -> Any:
    """A verb that would need the effects of groups, which differ from one imputation to the next."""

    @functools.wraps(verb)
    def checked(self: "PooledFit", *args: Any, **kwargs: Any) -> Any:
        if self._record.groups:
            raise NotAvailableError(
                f"{verb.__name__}() needs the effects of the groups, which are not pooled. Use estimate(), "
                "pairwise() or dose_response()."
            )
        return verb(self, *args, **kwargs)

    return checked


def _of_new_rows(verb: Any) -> Any:
    @functools.wraps(verb)
    def checked(self: "PooledFit", data: Any = None, *args: Any, **kwargs: Any) -> Any:
        if data is None:
            raise NotAvailableError(
                f"A pooled fit has no one set of rows. Pass data=, or use fit.fits[0].{verb.__name__}()."
            )
        return _without_groups(verb)(self, data, *args, **kwargs)

    return checked


class PooledFit(Fit):
    """The fits to several imputed data sets as one, as `pool` returns it. It has no likelihood."""

    _kind: type[Fit]

    def __init__(self, record: Record, kind: type[Fit]) -> None:
        super().__init__(record)
        vars(self)["_kind"] = kind

    @property
    def fits(self) -> list[Any]:
        """The fit to each imputed data set."""
        return list(map(self._kind, self._record.members))

    @property
    def fraction_missing(self) -> pd.Series:
        """The fraction of each coefficient's information that is missing."""
        covariance: Any = self._record.covariance
        return self._by_coefficient(covariance.fraction_missing())

    @property
    def theta(self) -> float | None:
        """The median of the fits' θ."""
        values = [own.model.theta for own in self._record.members if own.model.theta is not None]
        return float(np.median(values)) if values else None

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """Each row's fitted mean, averaged over the imputations."""
        return self.predict()

    def predict(self, data: Any = None, **options: Any) -> pd.Series | pd.DataFrame:
        """Predict new rows from the pooled coefficients and their pooled covariance.

        Without data, or where the model has groups, it gives the mean of the fits' own predictions.

        Parameters
        ----------
        data : table, optional
        **options
            As in any fit's `predict`.

        Examples
        --------
        >>> import glmkit as gk
        >>> cars = gk.datasets.load("mtcars")
        >>> fit = gk.pool([gk.lm("mpg ~ wt", cars.assign(wt=cars.wt.clip(upper=most))) for most in (4, 5)])
        >>> fit.predict({"wt": [3.0]}).round(1).tolist()
        [21.0]
        """
        if options.get("interval") == "prediction":
            raise NotAvailableError("A pooled fit has no prediction interval. Use interval='confidence'.")
        if data is not None and not self._record.groups:
            return super().predict(data, **options)
        if options.get("se_fit") or options.get("interval") or options.get("type") == "class":
            remedy = "Leave them out" if self._record.groups else "Pass data="
            raise NotAvailableError(
                f"A mean of the imputations' predictions has no errors or classes. {remedy}."
            )
        first, *others = (own.predict(data, **options) for own in self.fits)
        if not all(own.index.equals(first.index) for own in others):
            raise NotAvailableError(
                "The fits use different rows, so those have no mean prediction. Pass data=."
            )
        mean: pd.Series | pd.DataFrame = sum(others, first) / (len(others) + 1)
        return mean

    def update(self, formula: str | None = None, **arguments: Any) -> Any:
        """Fit each imputed data set again, and pool the results.

        Parameters
        ----------
        formula : str, optional
        **arguments
            Any arguments of the fitting function. `data` is a sequence of imputed data sets.

        Examples
        --------
        >>> import glmkit as gk
        >>> cars = gk.datasets.load("mtcars")
        >>> fit = gk.pool([gk.lm("mpg ~ wt", cars.assign(wt=cars.wt.clip(upper=most))) for most in (4, 5)])
        >>> fit.update(". ~ . + hp").terms
        ('wt', 'hp')
        """
        jobs = [(own, dict[str, Any]()) for own in self.fits]
        if "data" in arguments:
            if hasattr(frames := arguments.pop("data"), "columns") or isinstance(frames, dict):
                raise GlmkitError(
                    "A pooled fit needs data= to be a sequence of imputed data sets, as gk.impute gives."
                )
            jobs = [(jobs[0][0], {"data": own}) for own in frames]
        fits: list[Fit] = []
        with progress("update", len(jobs)) as bar:
            for own, data in jobs:
                with silenced() if fits else nullcontext():  # the first has given the warnings
                    fits.append(own.update(formula, **arguments, **data))
                bar.advance()
        return pool(fits)

    augment, evaluate = _of_new_rows(Fit.augment), _of_new_rows(Fit.evaluate)
    check, influence, plot = _of_members(Fit.check), _of_members(Fit.influence), _of_members(Fit.plot)
    residuals, simulate = _of_members(Fit.residuals), _of_members(Fit.simulate)
    rootogram, plot_partial_residuals = _of_members(Fit.rootogram), _of_members(Fit.plot_partial_residuals)
    to_statsmodels, importance = _of_members(Fit.to_statsmodels), _of_members(Fit.importance)
    marginal_effects, marginal_means = (
        _without_groups(Fit.marginal_effects),
        _without_groups(Fit.marginal_means),
    )
    plot_effects = _without_groups(Fit.plot_effects)
