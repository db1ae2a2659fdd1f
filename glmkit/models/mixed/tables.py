"""What a mixed model prints, in lme4's layout."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quantiles
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import vector
from glmkit.inference.tables.printout import Printout, count_text
from glmkit.models.glm.residuals import row_residuals
from glmkit.models.mixed.effects import RandomEffects
from glmkit.models.mixed.tests import likelihood_criteria
from glmkit.report.numbers import format_column, format_number, format_padded, round_to, zap_small
from glmkit.report.table import Table, named_values
from glmkit.report.text import abbreviations, code_lines, left_aligned, wrapped

if TYPE_CHECKING:
    from glmkit.models.mixed.model import Mixed

_MOST_CORRELATED = 12


@vector(lambda record: 5)
def scaled_quartiles(record: Record) -> Array:
    """The least, the quartiles and the greatest of the Pearson residuals over the residual standard deviation."""
    residuals = row_residuals(record, "pearson") / math.sqrt(record.dispersion)
    return quantiles(residuals, (0, 0.25, 0.5, 0.75, 1), record.rows("summary()")[1].outcome.frequencies)


class MixedPrintout(Printout):
    coefficients_name = "Fixed effects"
    # Whether the residual variance is listed with the random effects.
    has_residual = False

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.model, self.terms = cast("Mixed", record.model), cast(RandomEffects, record.groups).terms

    def title(self, summary: bool) -> list[str]:
        """The kind of model, and how it was fitted."""
        raise NotImplementedError

    def criteria(self, summary: bool) -> list[str]:
        record, names = self.record, ["AIC", "BIC", "logLik", "-2*log(L)", "df.resid"]
        values = [*map(record.information_criterion, ("aic", "bic")), record.llf, -2 * record.llf]
        values = [round_to(value, 1 if summary else 4) for value in values]
        texts = format_column(values, 12 if not summary else 7)
        width = max(map(len, [*names, *texts]))
        return [
            " ".join(cell.rjust(width) for cell in row)
            for row in (names, [*texts, count_text(record.df_resid)])
        ]

    def _call_lines(self) -> list[str]:
        roles = {"weights": "Weights", "offset": "Offset", "subset": "Subset"}
        given = self.roles()
        others = [f"{roles[name]:>7}: {text}" for name, text in given.items() if name in roles]
        return [f"Formula: {code_lines(self.record.formula.text)}", *others]

    def _random_lines(self, summary: bool) -> list[str]:
        found, groups, names, variances, correlations = self.model.found, [], list[str](), [], []
        for group, component, own in found.ordered(self.terms):
            spreads = own.spreads()
            groups += [group] + [""] * (component.size - 1)
            names += component.names
            variances += list(spreads.diagonal() ** 2)
            correlations += [list(spreads[i, :i]) for i in range(component.size)]
        if self.has_residual:
            groups, names, correlations = [*groups, "Residual"], [*names, ""], [*correlations, []]
            variances.append(math.nan if found.dispersion_unknown else found.dispersion)
        columns = [["Groups", *groups], ["Name", *names], ["Variance", *format_padded(variances, 4)]][
            : 2 + summary
        ]
        columns.append(["Std.Dev.", *format_padded(np.sqrt(variances), 4)])
        texts = [
            ["NaN" if math.isnan(value) else f"{value + 0:.2f}" for value in row] for row in correlations
        ]
        width = max(map(len, itertools.chain(*texts)), default=0)
        for place, column in enumerate(itertools.zip_longest(*texts, fillvalue="")):
            columns.append(["" if place else "Corr", *(cell.rjust(width) for cell in column)])
        return ["Random effects:", *(f" {line}" for line in left_aligned(columns)), self._counts()]

    def _group_counts(self) -> list[tuple[str, int]]:
        counts = zip(
            self.terms.components, (len(own.labels) for own in self.model.found.effects), strict=True
        )
        return sorted(counts, key=lambda pair: -pair[1])

    def _counts(self) -> str:
        groups = "; ".join(f"{name}, {count}" for name, count in self._group_counts())
        return f"Number of obs: {count_text(self.record.nobs)}, groups:  {groups}"

    def dispersion_lines(self) -> list[str]:
        return []

    def header(self) -> list[str | Table]:
        quartiles = named_values(
            ["Min", "1Q", "Median", "3Q", "Max"], zap_small(scaled_quartiles(self.record), 5), gap=1
        )
        lines = [
            *self.title(True),
            *self._call_lines(),
            "",
            *self.criteria(True),
            "",
            "Scaled residuals:",
            quartiles,
        ]
        return [*lines, "", *self._random_lines(True), *self.dropped, *self.dispersion_lines(), ""]

    def footer(self) -> list[str]:
        record = self.record
        known = np.isfinite(record.errors)
        if not 1 < known.sum() <= _MOST_CORRELATED:
            return []
        root = record.covariance.root[known] / record.errors[known, None]
        names = np.array(record.names)[known]
        cells = np.full((len(root), len(root)), "", dtype=object)
        below = np.tril_indices(len(root), -1)
        texts = [f"{round_to(value, 3) + 0:.3f}" for value in (root @ root.T)[below]]
        cells[below] = [text.rjust(max(map(len, texts))) for text in texts]
        frame = pd.DataFrame(cells[1:, :-1], abbreviations(names, 11)[1:], abbreviations(names, 6)[:-1])
        columns = [["", *frame.index], *([name, *column] for name, column in frame.items())]
        return ["Correlation of Fixed Effects:", *left_aligned(columns)]

    def overview(self) -> list[str]:
        names, estimates = self.record.names, self.record.estimates[self.record.shown]
        fixed = (
            ["Fixed Effects:", named_values(names, estimates)] if names else ["No fixed effect coefficients"]
        )
        random = [*self._random_lines(False), *self.dropped, *self.dispersion_lines()]
        return [*self.title(False), *self._call_lines(), *self.criteria(False), *random, *fixed]

    def group_notes(self) -> list[str]:
        counts, parts = dict(self._group_counts()), []
        for _, component, own in self.model.found.ordered(self.terms):
            spreads = zip(component.names, own.spreads().diagonal(), strict=True)
            listed = ", ".join(f"{name} {format_number(value, 3)}" for name, value in spreads)
            parts.append(f"{component.term.name} ({counts[component.term.name]} groups): {listed}")
        return [wrapped(f"Standard deviations of the random effects of {'; '.join(parts)}")]

    def common_criteria(self, records: Sequence[Record]) -> tuple[Array, list[str]] | None:
        return likelihood_criteria(records) if len(records) > 1 else None

    def glance(self) -> dict[str, Any]:
        record, (marginal, conditional) = self.record, self.model.r_squared(self.record)
        return {
            "log_lik": record.llf,
            "aic": record.information_criterion(2),
            "bic": record.information_criterion("bic"),
            "deviance": record.deviance,
            "df_residual": record.df_resid,
            "nobs": record.nobs,
            "icc": self.model.icc(record),
            "marginal_r2": marginal,
            "conditional_r2": conditional,
        }
