"""What the tables of tests share: the choice of test, p-values, and the notes beneath."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, quietly
from glmkit.errors import ConvergenceWarning, NotAvailableError, check_choice, check_number, listing, warn
from glmkit.fitting.record import Record
from glmkit.report.table import Table

EXACT = "The fit is exact: its residuals are only rounding error, so tests mean nothing."


def choose_test(record: Record, test: str | None) -> str:
    """Chisq, F, Rao or none. Left out, it follows from whether the dispersion is estimated."""
    check_choice("test", test, (None, "Chisq", "LRT", "F", "Rao", "none"))
    fixed = record.family.fixed_dispersion
    if record.recipe.method == "firth" and test in ("F", "Rao"):
        raise NotAvailableError(
            f"test={test!r} does not apply to Firth's method. Use its likelihood-ratio test, 'Chisq'."
        )
    if test == "F" and (record.recipe.has_classes or record.recipe.estimates_theta):
        raise NotAvailableError(
            "test='F' needs a dispersion, and this model has none to estimate. Use 'Chisq'."
        )
    if record.recipe.model == "lm" and test == "Rao":
        raise NotAvailableError("test='Rao' adds nothing to a linear model's exact test. Use 'F'.")
    if test == "F" and fixed:
        warn(
            f"test='F' is for an estimated dispersion, and the {record.family.name} family's is fixed. "
            "Use 'Chisq'."
        )
    return {None: "Chisq" if fixed else "F", "LRT": "Chisq"}.get(test, test or "")


def penalty(record: Record, k: float | str) -> float:
    """The cost of a parameter in an information criterion."""
    if isinstance(k, str):
        check_choice("k", k.lower(), ("aic", "bic"))
        return math.log(record.nobs) if k.lower() == "bic" else 2.0
    check_number("k", k, 0, closed=True)
    return float(k)


def criterion(record: Record, deviance: Array, rank: Array, k: float) -> Array:
    """Each model's own AIC, with `k` for a parameter."""
    return np.asarray(-2 * record.loglik(deviance) + k * (rank + (not record.family.fixed_dispersion)))


def residual_df(record: Record, rank: Any) -> Any:
    """As in R, θ costs no residual degree of freedom."""
    return record.nobs - rank + record.recipe.estimates_theta


def deviance_name(record: Record, usual: str = "Deviance") -> str:
    """Deviances under different θ do not compare, so those tables show the log-likelihood."""
    return "-2 logLik" if record.recipe.estimates_theta else usual


@quietly
def chi_squared(statistic: Array, df: Array) -> Array:
    """P-values, for differences taken in either direction."""
    return np.where(df == 0, np.nan, scipy.special.chdtrc(np.abs(df), np.maximum(statistic * np.sign(df), 0)))


@quietly
def f_test(change: Array, df: Array, scale: Any, scale_df: Any) -> tuple[Array, Array]:
    """F statistics and their p-values. An infinite `scale_df` means that the scale is known."""
    statistic = np.where(df == 0, np.nan, np.maximum(change / df, 0) / scale)
    known = chi_squared(statistic * np.abs(df), np.abs(df))
    return statistic, np.where(
        np.isinf(scale_df), known, scipy.special.fdtrc(np.abs(df), scale_df, statistic)
    )


def code_lines(text: str) -> str:
    """A formula or a call, broken as R breaks it: at the first `+` or `,` once a line has 60 characters."""
    lines = [""]
    for piece in re.split(r"(?:(?<= [-+*] )|(?<=, ))", text):
        if len(lines[-1]) > 60:
            lines.append("    ")
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def after_gap(values: Any) -> Array:
    """A column with nothing in its first row."""
    return np.concatenate([[np.nan], values])


def test_table(
    record: Record,
    columns: Mapping[str, Any],
    labels: Sequence[str],
    title: Sequence[str],
    failed: Sequence[str] = (),
) -> Table:
    """A table in R's layout. `failed` names the rows whose model did not converge."""
    notes = []
    if failed:
        notes.append(
            f"No result for {listing(failed)}: that model did not converge. Simplify it or change its link."
        )
        warn(notes[-1], ConvergenceWarning)
    if not record.solution.converged:
        notes.append("The fit did not converge, so these tests are unreliable.")
    if record.df_resid and record.exact:
        notes.append(EXACT)
    if record.recipe.robust:
        notes.append(
            "These tests rest on the likelihood, not on the sandwich covariance. wald_test() uses that."
        )
    if record.recipe.method == "firth":
        notes.append("Penalised likelihood-ratio tests, each under the larger model's penalty.")
    frame = pd.DataFrame(
        np.array(list(columns.values()), dtype=float).reshape(len(columns), -1).T, list(labels), list(columns)
    )
    return Table(frame, title=title, notes=notes, style="anova")


def penalised_table(
    record: Record, tests: Sequence[tuple[int, float]], labels: Sequence[str], title: Sequence[str], test: str
) -> Table:
    """Firth's tests have no deviances or AICs that compare across rows."""
    df, statistic = np.array(tests, dtype=float).reshape(-1, 2).T
    columns = {"Df": df, "LRT": statistic} | (
        {} if test == "none" else {"Pr(>Chi)": chi_squared(statistic, df)}
    )
    return test_table(record, columns, labels, title)
