"""Hands a fitted GLM to statsmodels."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import NotAvailableError
from glmkit.families import Binomial
from glmkit.families.bridge import family_to_statsmodels
from glmkit.fitting.record import Record


def to_statsmodels(record: Record) -> Any:
    """statsmodels' results for the same design, with this fit's estimates, covariance and likelihood."""
    from statsmodels.genmod.generalized_linear_model import GLM
    from statsmodels.regression.linear_model import WLS

    verb, solution = "to_statsmodels()", record.solution
    if record.recipe.method == "firth" or solution.divergence is not None or not solution.rank:
        raise NotAvailableError(
            "statsmodels cannot hold a Firth fit, a separated one or one without coefficients."
        )
    rows, index, kept = record.trained(verb).in_memory(verb)[1], record.index(verb), solution.estimated
    outcome, ones = rows.outcome, np.ones(rows.size)
    x = pd.DataFrame(rows.design.matrix()[kept].T, index, np.array(record.names)[kept])
    y = pd.Series(outcome.y, index, name=record.coding.response.name)
    with warnings.catch_warnings(action="ignore"):  # the fit has already said what there is to say
        if record.recipe.model == "lm" and outcome.offset is None and outcome.frequencies is None:
            results = WLS(y, x, outcome.prior * ones).fit(method="qr")
        else:
            weights = outcome.prior * ones
            if isinstance(record.family, Binomial) and not outcome.binary:  # its likelihood needs the trials
                trials = weights if outcome.trials is None else outcome.trials
                y, weights = (
                    pd.DataFrame({y.name: y * trials, "failures": (1 - y) * trials}),
                    weights / trials,
                )
            family = family_to_statsmodels(record.family)
            model = GLM(y, x, family, outcome.offset, freq_weights=outcome.counts * ones, var_weights=weights)
            scale = None if record.family.fixed_dispersion else record.dispersion
            # Its own iteration would move the last digits, or leave a boundary.
            results = model.fit(solution.theta[kept], 0, "newton", scale=scale, use_t=scale is not None)
            results._results.normalized_cov_params = solution.root[kept] @ solution.root[kept].T
            results._results.method, results._results.fit_history["iteration"] = "IRLS", solution.iterations
            results._results.converged = solution.converged
    inner = results._results
    inner._cache.pop("bse", None)
    if np.isfinite(record.llf):  # it would take the likelihood at Pearson's dispersion, where R does not
        inner._cache |= {"llf": record.llf, "llnull": record.llnull}
    if record.recipe.robust:
        inner.cov_params_default = record.covariance[np.ix_(kept, kept)]
        inner.cov_type = "cluster" if record.recipe.request.cluster else record.cov_type
    return results
