"""A fit as tidy frames, after R's broom: by coefficient and by model."""

import math

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import quietly
from glmkit.errors import check_number
from glmkit.fitting.record import Record
from glmkit.inference.intervals import interval_bounds
from glmkit.inference.wald import wald_test


@quietly
def tidy(
    record: Record, exponentiate: bool = False, conf_int: bool = False, level: float = 0.95
) -> pd.DataFrame:
    """As in broom, exponentiating leaves the standard error on the scale of the link."""
    check_number("level", level, 0, 1)
    shown, scaled = record.shown, np.exp if exponentiate else np.asarray
    columns = {
        "term": list(record.names),
        "estimate": scaled(record.estimates[shown]),
        "std_error": record.errors[shown],
        "statistic": record.statistics[shown],
        "p_value": record.pvalues[shown],
    }
    if conf_int:
        columns["conf_low"], columns["conf_high"] = scaled(interval_bounds(record, level)).T
    return pd.DataFrame(columns)


@quietly
def linear_fit(record: Record) -> dict[str, float]:
    """R² and the overall F test of a linear model. Under a sandwich, that test is Wald's."""
    df = record.df_null - record.df_resid
    total = record.null_deviance
    if record.exact and total <= 1e6 * record.deviance:  # a constant response leaves nothing to explain
        total = math.nan
    explained = float(1 - np.divide(record.deviance, total)) if df else 0.0
    statistic = float(np.divide((total - record.deviance) / df, record.dispersion)) if df else math.nan
    if df and record.recipe.robust:
        try:
            statistic = wald_test(record, list(record.formula.labels)).statistic
        except ValueError:  # too few clusters for so many coefficients
            statistic = math.nan
    return {
        "r_squared": explained,
        "adj_r_squared": float(1 - (1 - explained) * np.divide(record.df_null, record.df_resid)),
        "sigma": math.sqrt(record.dispersion),
        "statistic": statistic,
        "p_value": float(scipy.special.fdtrc(df, record.df_resid, statistic)),
        "df": df,
    }


@quietly
def glance(record: Record) -> pd.DataFrame:
    """The pseudo-R² are NaN without a likelihood, and for densities, whose values depend on the units."""
    row = linear_fit(record) if record.recipe.model == "lm" else {}
    count = record.nobs
    row |= {
        "null_deviance": record.null_deviance,
        "df_null": record.df_null,
        "log_lik": record.llf,
        "aic": record.information_criterion(2),
        "bic": record.information_criterion(math.log(count)),
        "deviance": record.deviance,
        "df_residual": record.df_resid,
        "nobs": count,
    }
    if record.recipe.model != "lm":
        discrete = 1.0 if record.family.fixed_dispersion else np.nan
        trials, ways = record.ungrouped  # so that grouping the same rows changes nothing
        llf, llnull = record.llf - ways, record.llnull - ways
        row["mcfadden_r2"] = discrete * (1 - llf / llnull)
        row["nagelkerke_r2"] = (
            discrete * np.expm1(2 * (llnull - llf) / trials) / np.expm1(2 * llnull / trials)
        )
    if record.theta is not None:
        row["theta"] = record.theta
    return pd.DataFrame([row])
