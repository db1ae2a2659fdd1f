"""Hands a fitted GLM to statsmodels."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import quietly
from glmkit.errors import DataError, NotAvailableError, listing
from glmkit.families import Binomial
from glmkit.families.bridge import family_to_statsmodels
from glmkit.fitting.predict import encode_new, linear_predictors
from glmkit.fitting.record import Record
from glmkit.formula.snapshot import as_frame


@dataclass
class _ByName:
    """A statsmodels method that takes new rows, which on its own would read their columns by position."""

    method: Callable[..., Any]
    names: list[str]
    has_offset: bool
    record: Record | None

    def __getstate__(self) -> dict[str, Any]:
        try:
            pickle.dumps(self.record)
        except (pickle.PicklingError, AttributeError, TypeError):  # the formula calls a local function
            return vars(self) | {"record": None}
        return vars(self)

    @quietly
    def __call__(self, exog: Any = None, *arguments: Any, **options: Any) -> Any:
        record = self.record
        if isinstance(exog, pd.Series):
            used = (
                {name for node in record.formula.variables.values() for name in node.names()}
                if record
                else ()
            )
            if exog.name in used or [exog.name] == self.names:
                exog = exog.to_frame()
            elif exog.index.inferred_type == "string":
                exog = exog.to_frame().T.infer_objects()
        if not (isinstance(exog, dict) or hasattr(exog, "columns")):
            return self.method(exog, *arguments, **options)
        data = as_frame(exog)
        given = options.get("offset") is not None or options.get("exposure") is not None
        if self.has_offset and arguments:
            raise DataError("The fit has an offset. Pass the arguments after the data by keyword.")
        if self.has_offset and self.method.__name__ == "get_distribution":
            raise NotAvailableError(
                "statsmodels' get_distribution misreads an offset. Use predict for the means."
            )
        # Without an intercept or any coding, the data are their own model matrix.
        bare = record and all(
            name.isidentifier() and name in record.layout.variables for name in record.names
        )
        if not bare and set(self.names) <= set(data.columns):
            if self.has_offset and not given:
                raise DataError(
                    "The fit has an offset, which a model matrix lacks. Pass offset=, or the data."
                )
            return self.method(data[self.names].astype(float), *arguments, **options)
        if record is None:
            raise DataError(
                f"The formula calls a function that could not be pickled. Pass the columns {listing(self.names)}."
            )
        new = encode_new(record.recipe, record.coding, data, offset=0.0 if given else None)
        x = new.rows.design.matrix()[record.solution.estimated]
        x[:, np.isnan(new.rows.per_row(lambda block: linear_predictors(record, block))[0])] = np.nan
        if self.has_offset and not given:
            options["offset"] = new.spread(np.asarray(new.rows.outcome.offset))
        return self.method(pd.DataFrame(new.spread(x).T, new.index, self.names), *arguments, **options)


def export(record: Record, least_squares: bool = False) -> Any:
    """statsmodels' results for the same design, with this fit's estimates, covariance and likelihood."""
    from statsmodels.genmod import generalized_linear_model as glm
    from statsmodels.regression import linear_model as lm

    verb, solution = "to_statsmodels()", record.require("standard errors", "to_statsmodels()").solution
    if record.likelihood.is_penalised or solution.divergence is not None or not solution.rank:
        raise NotAvailableError(
            "statsmodels cannot hold a Firth fit, a separated one or one without coefficients."
        )
    rows, index, kept = record.rows(verb)[1], record.index(verb), solution.estimated
    outcome, ones = rows.outcome, np.ones(rows.size)
    x = pd.DataFrame(rows.design.matrix()[kept].T, index, np.array(record.names)[kept])
    y = pd.Series(outcome.y, index, name=record.response.name, copy=True)
    weights, params = outcome.prior * ones, solution.params[kept]
    unscaled = solution.root[kept] @ solution.root[kept].T
    if least_squares and outcome.offset is None and outcome.frequencies is None:
        model = lm.OLS(y, x) if outcome.weights is None else lm.WLS(y, x, weights)
        model.fit(method="qr")  # leaves in the model what influence and sandwich errors need
        inner = (lm.OLSResults if outcome.weights is None else lm.RegressionResults)(model, params, unscaled)
        results = lm.RegressionResultsWrapper(inner)
    else:
        if isinstance(record.family, Binomial) and not outcome.binary:  # its likelihood needs the trials
            trials = weights if outcome.trials is None else outcome.trials
            y, weights = pd.DataFrame({y.name: y * trials, "failures": (1 - y) * trials}), weights / trials
        family = family_to_statsmodels(record.family)
        model = glm.GLM(y, x, family, outcome.offset, freq_weights=outcome.counts * ones, var_weights=weights)
        # Its own iteration would move the last digits, or leave a boundary.
        model.scaletype = scale = None if record.family.fixed_dispersion else float(record.dispersion)
        inner = glm.GLMResults(
            model, params, unscaled, 1.0 if scale is None else scale, use_t=scale is not None
        )
        inner.method, inner.converged = "IRLS", solution.converged
        inner.fit_history = {"iteration": solution.iterations}
        results = glm.GLMResultsWrapper(inner)
    if np.isfinite(record.llf):
        # It would take the likelihood at Pearson's dispersion, where R does not, and it has no setter.
        inner._cache = getattr(inner, "_cache", {}) | {"llf": record.llf, "llnull": record.llnull}
    if record.recipe.robust:
        inner.cov_params_default = record.covariance_matrix()[np.ix_(kept, kept)]
        inner.cov_type = "cluster" if record.recipe.request.cluster else record.covariance.kind
        # statsmodels has one df for all tests, so it gets the least.
        if np.isfinite(df := np.fmin.reduce(record.covariance.df_of()[kept])):
            inner.use_t, inner.df_resid_inference = True, float(df)
    portable = replace(record, training=None)
    for name in ("predict", "get_prediction", "get_distribution"):
        if method := getattr(inner, name, None):
            setattr(results, name, _ByName(method, list(x.columns), outcome.offset is not None, portable))
    return results
