"""What a conditional logistic fit prints, as R's survival package does, and how it is tested and checked."""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, quietly
from glmkit.engine.problem import Problem
from glmkit.errors import listing
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import vector
from glmkit.inference.comparison.hypotheses import wald
from glmkit.inference.diagnostics.checks import Checks
from glmkit.inference.diagnostics.curvature import curvature_by_refit
from glmkit.inference.diagnostics.findings import Finding
from glmkit.inference.intervals import interval_bounds
from glmkit.inference.tables.printout import Printout, count_text
from glmkit.models.absorbed.tables import constant_within
from glmkit.models.clogit.likelihood import ConditionalLikelihood
from glmkit.report.numbers import format_number, format_pvalues
from glmkit.report.table import Report, Table
from glmkit.report.text import code_lines, counted, wrapped

if TYPE_CHECKING:
    from glmkit.models.clogit.model import Clogit


@vector(lambda record: 2)
@quietly
def overall_statistics(record: Record) -> Array:
    """The score statistic of all the coefficients, and the share of a set's cases and controls in the right order."""
    likelihood = cast(ConditionalLikelihood, record.model.nested(record)[0])
    rows = record.trained("This").in_memory("This")[1]
    sets = likelihood.members.sets
    eta = rows.per_row(lambda block: block.predictor(record.solution.params))[likelihood.members.rows]
    ranks = pd.Series(eta.round(10)).groupby(sets.codes).rank().to_numpy()
    cases, sizes = np.bincount(sets.codes, sets.cases), np.bincount(sets.codes)
    concordance = (ranks @ sets.cases - cases @ (cases + 1) / 2) / (cases @ (sizes - cases))
    return np.array([likelihood.score_statistic(Problem.of(rows, likelihood)), concordance])


class ClogitPrintout(Printout):
    table_style = "wide coefficients"

    @property
    def model(self) -> "Clogit":
        return cast("Clogit", self.record.model)

    def group_notes(self) -> list[str]:
        model, (name,) = self.model, self.record.formula.groupings
        idle = f", of which {model.idle:,} carry no information, as they lack cases or controls" * bool(
            model.idle
        )
        lines = [f"Matched by {name}: {counted(model.sets, 'set', ',')}{idle}"]
        if names := constant_within(self.record):
            lines.append(f"No estimate, for want of any variation within the sets: {listing(names)}")
        return lines

    def coefficients(self) -> pd.DataFrame:
        frame = super().coefficients()
        frame.columns = pd.Index(
            ["coef", "se(coef)", frame.columns[2].removesuffix(" value"), frame.columns[3]]
        )
        frame.insert(1, "exp(coef)", np.exp(frame["coef"]))
        return frame

    def _counts(self) -> str:
        return f"n= {count_text(self.record.nobs)}, number of events= {self.model.events}"

    def _tests(self) -> dict[str, tuple[float, float]]:
        """Each overall statistic with its p-value. Under a sandwich only Wald's holds."""
        record, rank = self.record, self.record.solution.rank
        constraints = np.eye(len(record.solution.params))[record.solution.estimated]
        own = wald(record, constraints, constraints @ record.solution.params)
        tests = {"Wald test": (own.statistic * (rank if math.isfinite(own.den_df) else 1), own.pvalue)}
        if record.recipe.robust:
            return tests
        ratio, score = (
            max(value, 0) for value in (record.null_deviance - record.deviance, overall_statistics(record)[0])
        )
        ratio_test, score_test = ((value, scipy.special.chdtrc(rank, value)) for value in (ratio, score))
        return {"Likelihood ratio test": ratio_test} | tests | {"Score (logrank) test": score_test}

    def _test_lines(self) -> list[str]:
        tests, rank = self._tests(), self.record.solution.rank
        return [
            f"{name:21}= {format_number(round(value, 2))}  on {rank} df,   p={format_pvalues([pvalue], 1)[0]}"
            for name, (value, pvalue) in tests.items()
            if rank and not math.isnan(value)
        ]

    @quietly
    def summary(self) -> Report:
        record, frame = self.record, self.coefficients()
        main, bounds = Table(frame, style=self.table_style), np.exp(interval_bounds(record, 0.95, "wald"))
        ratios = {"exp(coef)": frame["exp(coef)"], "exp(-coef)": 1 / frame["exp(coef)"]}
        intervals = Table(
            pd.DataFrame(ratios | {"lower .95": bounds[:, 0], "upper .95": bounds[:, 1]}), digits=4
        )
        parts: list[str | Table] = [
            "Call:",
            code_lines(self.call()),
            "",
            f"  {self._counts()}",
            *self.dropped,
            "",
        ]
        parts += [main, "", intervals] if len(frame) else ["No Coefficients"]
        parts += ["", f"Concordance= {overall_statistics(record)[1]:.3f}", *self._test_lines(), ""]
        return Report([*parts, *map(wrapped, self.group_notes()), *self.notes()], main)

    def overview(self) -> list[str]:
        frame = self.coefficients()
        table = repr(Table(frame.rename(columns={frame.columns[-1]: "Pr(p)"}), style=self.table_style))
        table = "\n".join(line.rstrip(" .*") for line in table.partition("\n---")[0].split("\n")).replace(
            "Pr(p)", "    p", 1
        )
        lines = ["Call:", code_lines(self.call()), "", table if len(frame) else "No coefficients", ""]
        return [
            *lines,
            *self._test_lines()[:1],
            self._counts(),
            *self.dropped,
            *map(wrapped, self.group_notes()),
        ]

    def glance(self) -> dict[str, Any]:
        own = {
            "events": self.model.events,
            "sets": self.model.sets,
            "concordance": overall_statistics(self.record)[1],
        }
        return self.likelihood_numbers() | own | {"mcfadden_r2": 1 - self.record.llf / self.record.llnull}


class ClogitChecks(Checks):
    def aliasing(self) -> Finding | None:
        if not (names := constant_within(self.record)):
            return super().aliasing()
        return Finding(
            "aliased columns",
            tuple(names),
            f"There is no estimate for {listing(names)}: it does not vary within any set that has cases and controls.",
            "Drop it. A variable that was matched on can enter only in an interaction.",
        )

    def curvature(self) -> Finding | None:
        return curvature_by_refit(self.record)
