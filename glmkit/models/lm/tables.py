"""What a linear model prints, and its sums of squares."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import scipy

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError
from glmkit.fitting.record import Record
from glmkit.inference.comparison.nested import NestedPairs, Parent
from glmkit.inference.comparison.tests import Columns
from glmkit.inference.comparison.wald import wald_test
from glmkit.inference.tables.printout import count_text, signif
from glmkit.models.glm.residuals import row_residuals
from glmkit.models.glm.tables import GlmPrintout, GlmTests
from glmkit.report.numbers import format_pvalues
from glmkit.report.table import Table
from glmkit.report.text import code_lines


@quietly
def linear_fit(record: Record) -> dict[str, float]:
    """R² and the overall F test of a linear model. Under a sandwich, that test is Wald's."""
    df = record.df_null - record.df_resid
    total = record.null_deviance
    if record.exact and total <= 1e6 * record.deviance:  # a constant response leaves nothing to explain
        total = math.nan
    explained = float(1 - np.divide(record.deviance, total)) if df else 0.0
    statistic = float(np.divide((total - record.deviance) / df, record.dispersion)) if df else math.nan
    df_tested, den_df = df, record.df_resid
    if df and record.recipe.robust and not math.isnan(total):
        try:
            test = wald_test(record, list(record.formula.labels))
            statistic, df_tested, den_df = test.statistic, test.df, test.df_resid
        except GlmkitError:  # the sandwich cannot test so many coefficients
            statistic = den_df = math.nan
    return {
        "r_squared": explained,
        "adj_r_squared": float(1 - (1 - explained) * np.divide(record.df_null, record.df_resid)),
        "sigma": math.sqrt(record.dispersion),
        "statistic": statistic,
        "p_value": float(scipy.special.fdtrc(df_tested, den_df, statistic)),
        "df": df_tested,
        "den_df": den_df,
    }


class LmPrintout(GlmPrintout):
    residual_gap, test_name = 1, "t-test"

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        return roles

    def description(self) -> str:
        return "linear"

    def interval_name(self, method: str) -> str:
        return "t"

    def residual_heading(self) -> str:
        request = self.record.recipe.request
        return f"{'Weighted ' * bool(request.weights or request.sampling_weights)}Residuals:"

    def listed_residuals(self) -> Array:
        return row_residuals(self.record, "deviance")

    def overview(self) -> list[str]:
        return ["Call:", code_lines(self.call()), "", *self.estimate_lines()]

    def glance(self) -> dict[str, Any]:
        numbers = linear_fit(self.record) | self.likelihood_numbers()
        del numbers["den_df"]
        return numbers

    def footer(self) -> list[str]:
        record = self.record
        numbers, df_resid = linear_fit(record), count_text(record.df_resid)
        sigma = signif(numbers["sigma"]) if record.df_resid else "NaN"
        plain, adjusted, statistic = (
            f"{numbers[name]:5.4g}".replace("nan", "NaN")
            for name in ("r_squared", "adj_r_squared", "statistic")
        )
        lines = [f"Residual standard error: {sigma} on {df_resid} degrees of freedom", *self.dropped]
        if numbers["df"]:
            lines.append(f"Multiple R-squared:  {plain},\tAdjusted R-squared:  {adjusted}")
        if numbers["df"] and not math.isnan(numbers["den_df"]):
            dfs = f"{count_text(numbers['df'])} and {count_text(round(numbers['den_df'], 2))}"
            lines.append(
                f"F-statistic: {statistic} on {dfs} DF,  p-value: {format_pvalues([numbers['p_value']], 4)[0]}"
            )
        return lines


class LmTests(GlmTests):
    title, partial_title = "Analysis of Variance Table", "Anova Table"
    change_name, residual_name, df_name = "Sum of Sq", "RSS", "Res.Df"
    refused: ClassVar[Mapping[str, str]] = {"Rao": "adds nothing to a linear model's exact test. Use 'F'."}

    def sequential(self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str]) -> Table:
        record = self.record
        df, squares = np.r_[pairs.df, record.df_resid], np.r_[pairs.change, record.deviance]
        columns = {"Df": df, "Sum Sq": squares, "Mean Sq": squares / df}
        columns |= self.with_residual_row(pairs, record.dispersion)
        kept = np.r_[pairs.df > 0, True]  # as in R, a term that is wholly aliased has no row
        return self.table(
            {name: column[kept] for name, column in columns.items()},
            list(itertools.compress([*labels, "Residuals"], kept)),
            [self.title, "", f"Response: {record.response.name}"],
        )

    def partial(
        self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str], kind: int
    ) -> Table:
        if kind == 3 and self.record.null_parameters.any():
            first = self.compare(parent, parent.without([], intercept=True)[None], parent.without([])[None])
            pairs, labels = NestedPairs.joined([first, pairs]), ["(Intercept)", *labels]
        return self.table(self.sums_of_squares(pairs), [*labels, "Residuals"], title, pairs.failed(labels))

    def candidates(self, df: Array, deviance: Array, criterion: Array) -> Columns:
        change = np.abs(deviance - deviance[0]) + 0 * df
        return {"Df": df, "Sum of Sq": change, "RSS": deviance, "AIC": criterion}

    def single_term_tests(self, pairs: NestedPairs) -> Columns:
        return {
            name: column for name, column in super().single_term_tests(pairs).items() if name != "scaled dev."
        }
