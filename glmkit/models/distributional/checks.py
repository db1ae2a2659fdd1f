"""The checks of a distributional model: its offset, and whether its counts need a negative binomial."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import total
from glmkit.errors import silenced
from glmkit.fitting.estimate import estimate
from glmkit.fitting.record import Record
from glmkit.inference.comparison.hypotheses import mixture_pvalue
from glmkit.inference.diagnostics.checks import Check, Checks
from glmkit.inference.diagnostics.findings import LEVEL, Finding, p_text
from glmkit.models.glm.checks import DISPERSION
from glmkit.models.glm.offsets import offset_checks
from glmkit.report.numbers import format_number


def _over_dispersion(record: Record, family: str) -> Finding | None:
    model = record.model.configured({"family": family}).for_formula(record.formula)
    with silenced():
        recipe = replace(record.recipe, model=model, start=None)
        wider = estimate(recipe, record.coding, record.counts, record.trained("check()"))
    change = record.deviance - wider.deviance
    if not (pvalue := mixture_pvalue(change, 1)) < LEVEL:
        return None
    # As for a GLM, an excess that only a huge sample could show is no finding.
    mean = record.source.over_outcomes(
        lambda own: np.array([total(own.y, own.weights), total(1.0 * (own.y > 0), own.weights)])
    )
    if 1 + mean[0] / mean[1] / (wider.model.theta or 1e-300) <= DISPERSION:
        return None
    return Finding(
        "over-dispersion",
        (record.response.name,),
        f"The counts of {record.response.name} vary more than a Poisson's: a negative binomial with theta = "
        f"{format_number(wider.model.theta or 0, 3)} lowers -2 log-likelihood by {change:,.1f} ({p_text(pvalue)}).",
        f"Use family={family!r}.",
    )


class DistributionalChecks(Checks):
    def of_distribution(self) -> Iterator[Check]:
        model: Any = self.record.model
        yield from offset_checks(self.record, self.no_rows)
        if model.dispersed_family and not self.record.recipe.robust:
            yield (
                "over-dispersion",
                partial(_over_dispersion, self.record, model.dispersed_family),
                self.no_residuals,
            )
