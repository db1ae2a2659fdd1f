"""The checks of a mixed model."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import scipy

from glmkit.errors import ConvergenceWarning, DataWarning, listing
from glmkit.families import Binomial, Poisson
from glmkit.fitting.record import Record
from glmkit.inference.diagnostics.checks import Check, Checks, from_caveats
from glmkit.inference.diagnostics.curvature import curvature_by_refit
from glmkit.inference.diagnostics.findings import LEVEL, Finding, p_text
from glmkit.inference.diagnostics.influence import row_measures
from glmkit.models.glm.checks import DISPERSION, CountSums, count_sums
from glmkit.models.glm.offsets import offset_checks
from glmkit.models.mixed.effects import RandomEffects

if TYPE_CHECKING:
    from glmkit.models.mixed.model import Mixed

_FEWEST_GROUPS = 5


def _few_groups(record: Record) -> Finding | None:
    counts = zip(record.formula.groupings, cast("Mixed", record.model).found.effects, strict=True)
    if not (few := {name: len(own.labels) for name, own in counts if len(own.labels) < _FEWEST_GROUPS}):
        return None
    return Finding(
        "few groups",
        tuple(few),
        f"So few groups say little about a variance: {listing(f'{name} has {count}' for name, count in few.items())}.",
        "Make it a fixed factor, unless you need to compare terms that are constant within its groups.",
    )


def _outlying_groups(record: Record) -> Finding | None:
    """Each mode is set against its own spread under the model, which shrinkage makes less than the effects'."""
    effects, found = cast(RandomEffects, record.groups), list[tuple[float, str, object]]()
    for (name, covariance), own in zip(effects.covariances.items(), effects.estimates.effects, strict=True):
        variances = covariance.diagonal()[:, None]
        spreads = variances - own.deviations**2
        scores = np.where(spreads > 1e-6 * variances, np.abs(own.modes) / np.sqrt(spreads), 0).max(0)
        cut = -scipy.special.ndtri(LEVEL / 2 / own.modes.size / len(effects.covariances))
        if len(far := np.flatnonzero(scores > cut)):
            found += zip(scores[far], [name] * len(far), own.labels.index(name)[far], strict=True)
    if not found:
        return None
    found.sort(key=lambda entry: -entry[0])
    named = (f"{name} {level} ({score:.1f} standard deviations)" for score, name, level in found)
    return Finding(
        "outlying groups",
        tuple(f"{name} {level}" for _, name, level in found),
        f"Normal random effects would hardly give the effect of {listing(named, 4)}.",
        "Look for errors in the data there, and for a missing covariate of the groups.",
    )


def _over_dispersion(record: Record, sums: CountSums | None) -> Finding | None:
    """Pearson's χ² given the effects, against the degrees of freedom that the rows' leverages leave."""
    if sums is None:
        return None
    counts = record.rows("check()")[1].outcome.counts
    spare = sums.observations - float(np.sum(row_measures(record, "check()").leverage * counts))
    ratio, pvalue = sums.pearson / spare, scipy.special.chdtrc(spare, sums.pearson)
    if not (ratio > DISPERSION and pvalue < LEVEL):
        return None
    name, remedy = record.response.name, "add a random effect with a level for each row"
    return Finding(
        "over-dispersion",
        (name,),
        f"Within its groups, {name} varies {ratio:.1f} times as much as the {record.family.name} family allows "
        f"({p_text(pvalue)}), so the standard errors may be too small.",
        "Look for a missing random slope, "
        + "use family='negative_binomial', " * isinstance(record.family, Poisson)
        + f"or {remedy}.",
    )


class MixedChecks(Checks):
    def convergence(self) -> Iterator[Check]:
        record = self.record
        if self.unconverged:
            yield from super().convergence()
            return
        yield "convergence", lambda: None, None
        yield "singular fit", partial(from_caveats, record, "singular fit", ConvergenceWarning, []), None
        yield "identifiability", partial(from_caveats, record, "identifiability", DataWarning, []), None

    def of_distribution(self) -> Iterator[Check]:
        record = self.record
        yield from offset_checks(record, self.no_rows)
        yield "few groups", partial(_few_groups, record), None
        yield "outlying groups", partial(_outlying_groups, record), self.unconverged
        fixed = isinstance(record.family, Poisson | Binomial) and not record.response.coded
        sums = count_sums(record) if fixed and not self.no_residuals else None
        if sums or (fixed and self.no_residuals):
            yield "over-dispersion", partial(_over_dispersion, record, sums), self.no_residuals

    def curvature(self) -> Finding | None:
        return curvature_by_refit(self.record)
