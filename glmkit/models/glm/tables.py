"""What a GLM prints, and its F tests."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Array
from glmkit.families import Family
from glmkit.inference.comparison.nested import NestedPairs, Parent
from glmkit.inference.comparison.tests import Columns, Tests, chi_squared, f_test
from glmkit.inference.tables.printout import Printout, count_text
from glmkit.models.glm.residuals import block_residuals, residual_quartiles, row_residuals
from glmkit.report.numbers import format_number, zap_small
from glmkit.report.table import Table, named_values


def family_text(family: Family, name: str) -> str:
    """A family as R's call shows it, with any link that is not its default."""
    if family.link.name == family.default_link:
        return name
    return f'{f"{name[:-1]}, " if name.endswith(")") else f"{name}("}link = "{family.link.name}")'


class GlmPrintout(Printout):
    iteration_name = "Fisher Scoring"
    residual_gap = 2

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        return {"family": family_text(self.record.family, self.record.family.name)} | roles

    def residual_heading(self) -> str:
        return "Deviance Residuals:"

    def listed_residuals(self) -> Array:
        return zap_small(row_residuals(self.record, "deviance"), 5)

    def residuals(self) -> list[str]:
        record, heading = self.record, self.residual_heading()
        if not record.df_resid:
            line = f"ALL {count_text(record.nobs)} residuals are 0: no residual degrees of freedom!"
            return [heading, line, ""]
        names, values = ["Min", "1Q", "Median", "3Q", "Max"], zap_small(residual_quartiles(record), 5)
        if record.df_resid <= 5 and record.training and record.training.frame:  # so few are listed in full
            names, values = list(record.index("summary()")), self.listed_residuals()
        return [heading, named_values(names, values, digits=4, gap=self.residual_gap), ""]

    def before_deviances(self) -> list[str]:
        name, dispersion = self.record.family.name, format_number(self.record.dispersion)
        return [f"(Dispersion parameter for {name} family taken to be {dispersion})", ""]

    def glance(self) -> dict[str, Any]:
        theta = self.record.model.theta
        return super().glance() | ({} if theta is None else {"theta": theta})


class GlmTests(Tests):
    refused: ClassVar[Mapping[str, str]] = {}

    def with_residual_row(self, pairs: NestedPairs, scale: float) -> Columns:
        """The tests on this estimate of the dispersion, and a gap for the residuals' row."""
        columns = {}
        if self.test == "F":
            columns["F value"], columns["Pr(>F)"] = f_test(
                pairs.change, pairs.df, scale, self.record.df_resid
            )
        elif self.test != "none":
            columns["Pr(>Chi)"] = chi_squared(pairs.change / scale, pairs.df)
        return {name: np.r_[column, np.nan] for name, column in columns.items()}

    def sums_of_squares(self, pairs: NestedPairs) -> Columns:
        """As in car, the scale is Pearson's χ² at the estimates, even of a family that fixes the dispersion."""
        family, params, df = self.record.family, self.record.solution.params, self.record.df_resid
        pearson = functools.partial(block_residuals, family=family, params=params, kind="pearson")
        squares = self.record.source.reduce(lambda block: np.sum(pearson(block) ** 2 * block.outcome.counts))
        changes = np.where(pairs.df > 0, pairs.change, np.nan)
        columns = {"Sum Sq": np.r_[changes, squares], "Df": np.r_[pairs.df, df]}
        return columns | self.with_residual_row(pairs, np.divide(squares, df))

    def partial(
        self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str], kind: int
    ) -> Table:
        if self.test != "F":
            return super().partial(parent, pairs, labels, title, kind)
        spelling = {"F value": "F values"} if kind == 3 else {}  # car's own
        columns = {spelling.get(name, name): column for name, column in self.sums_of_squares(pairs).items()}
        title = [*title, "Error estimate based on Pearson residuals", ""]
        return self.table(columns, [*labels, "Residuals"], title, pairs.failed(labels))

    def single_term_tests(self, pairs: NestedPairs) -> Columns:
        if self.test == "F":
            # As in R, the scale is the larger model's deviance rather than its Pearson statistic.
            scale_df = self.residual_df(pairs.rank[1])
            statistic, p = f_test(pairs.change, pairs.df, pairs.deviance[1] / scale_df, scale_df)
            return {"F value": statistic, "Pr(>F)": p}
        if self.test == "Chisq" and self.record.family.name == "gaussian":  # the exact ratio is known
            statistic = self.record.nobs * np.log1p(pairs.change / pairs.deviance[1])
            return {"scaled dev.": statistic, "Pr(>Chi)": chi_squared(statistic, pairs.df)}
        return super().single_term_tests(pairs)
