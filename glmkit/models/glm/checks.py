"""The checks that only a GLM has: over-dispersion, excess zeros and influential rows."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.rows import Block, Rows
from glmkit.errors import listing, silenced
from glmkit.families import Binomial, Family, NegativeBinomial, Poisson
from glmkit.fitting.estimate import estimate
from glmkit.fitting.record import Record
from glmkit.inference.diagnostics.checks import Check, Checks
from glmkit.inference.diagnostics.findings import LEVEL, Finding, p_text
from glmkit.inference.diagnostics.influence import row_measures
from glmkit.lazy import cached_property
from glmkit.models.glm.offsets import offset_checks
from glmkit.report.numbers import format_number
from glmkit.report.text import counted

# On enough rows any departure is significant, so a finding must also be large enough to matter.
DISPERSION = 1.2
_ZERO_EXCESS = 1.1
# A dummy for each of at least so many groups, with fewer observations than this in each, biases a logistic fit.
_FEWEST_GROUPS, _SMALL_GROUP = 10, 15


class CountSums(NamedTuple):
    """Sums over the rows that both tests of a count's distribution need."""

    observations: float
    pearson: float
    excess: float
    excess_variance: float
    excess_skew: float
    zeros: float
    expected_zeros: float
    zero_variance: float


def _count_sums(family: Family, params: Array, whole: bool, rows: Rows) -> Array:
    binomial = isinstance(family, Binomial)

    def on_block(block: Block) -> Array:
        outcome, mu = block.outcome, family.link.inverse(block.predictor(params))
        y, ones = outcome.y, np.ones(len(outcome.y))
        # Weights on proportions or rates are trials or exposures. On whole responses they repeat the row.
        size = outcome.trials if outcome.trials is not None else ones * (1.0 if whole else outcome.prior)
        repeats = outcome.prior / size
        variance = size * family.variance(mu)
        usable = variance > 1e-12
        residual, variance = np.where(usable, size * (y - mu), 0), np.maximum(variance, 1e-12)
        # The squared residual less its regression on the residual, as in Dean's score test. Rows
        # with a tiny mean are damped, since one event in them would swamp the rest.
        slope = 1 - 2 * mu if binomial else 1
        excess = (residual**2 - residual * slope - variance * usable) / (1 + variance)
        damping = repeats * variance / (1 + variance)
        spread = damping**2 * usable * (2 - 2 / size if binomial else 2)
        zero = np.exp(family.log_density(0 * y, mu, size, 1.0))
        terms = [
            repeats,
            repeats * residual**2 / variance,
            repeats * excess,
            spread,
            spread * damping * (4 + 2 / variance),
            repeats * (y == 0),
            repeats * zero,
            repeats**2 * zero * (1 - zero),
        ]
        return np.asarray(np.array(terms) @ (ones * outcome.counts))

    return rows.reduce(on_block)


def count_sums(record: Record) -> CountSums | None:
    """None unless the family fixes the spread of a count. Single trials cannot be over-dispersed.

    A robust fit claims no more than its mean, so the rest of the distribution is not tested.
    """
    family = record.family
    if not ((record.response.labels or record.family.counts) and family.fixed_dispersion):
        return None
    if record.recipe.robust or record.response.coded:
        return None
    work = functools.partial(_count_sums, family, record.solution.params, record.source.whole)
    sums = CountSums(*record.source.over_partitions(work))
    return sums if sums.excess_variance > 0 else None


def dispersion_ratio(record: Record, sums: CountSums | None) -> float:
    """Pearson's χ² over its degrees of freedom, or 1 where that means nothing."""
    spare = 0 if sums is None else sums.observations - record.solution.rank - record.model.group_parameters
    return sums.pearson / spare if sums is not None and spare > 0 else 1.0


def _sandwich_growth(record: Record, kind: str) -> float:
    """The most by which a sandwich widens a slope's standard error, or the intercept's if there is none."""
    robust = replace(record, recipe=replace(record.recipe, cov_type=kind))
    if record.groups:  # absorbed effects keep what a sandwich needs only if the fit asked for one
        with silenced():
            robust = estimate(robust.recipe, record.coding, record.counts, record.trained("check()"))
    growth, slopes = robust.errors / record.errors, record.finite & ~record.null_parameters
    return float(np.max(growth[slopes if slopes.any() else record.finite], initial=0)) or math.nan


def over_dispersion(record: Record, sums: CountSums) -> Finding | None:
    ratio = dispersion_ratio(record, sums)
    # A χ² with the statistic's own first three moments: the normal's tail is far too short.
    df = 8 * sums.excess_variance**3 / sums.excess_skew**2
    pvalue = scipy.special.chdtrc(df, max(df + sums.excess * math.sqrt(2 * df / sums.excess_variance), 0))
    if not (ratio > DISPERSION and pvalue < LEVEL):
        return None
    binomial, name = isinstance(record.family, Binomial), record.response.name
    families = "'negative_binomial' or 'quasipoisson'"
    if binomial:
        families = "'beta_binomial' or " * (not record.groups) + "'quasibinomial'"
    kind = "HC3" if "HC3" in record.model.covariances else "HC1"
    evidence = f"{name} varies {ratio:.1f} times as much as the {record.family.name} family allows ({p_text(pvalue)})"
    # Pearson's χ² counts all rows alike, but the estimates hardly rest on those with a tiny mean.
    if kind in record.model.covariances and (growth := _sandwich_growth(record, kind)) < ratio**0.25:
        return Finding(
            "over-dispersion",
            (name,),
            f"{evidence}, but a sandwich makes the standard errors at most {growth:.2f} times as large. "
            "The excess lies in rows that have little weight, such as those with a tiny exposure.",
            f"Look at the largest Pearson residuals, and use cov_type={kind!r}. A quasi family would overstate "
            "the errors.",
        )
    return Finding(
        "over-dispersion",
        (name,),
        f"{evidence}, so the standard errors should be about {math.sqrt(ratio):.1f} times as large.",
        f"Look for a missing term, or use family={families}"
        + f", or cov_type={kind!r}" * (kind in record.model.covariances)
        + ".",
    )


def excess_zeros(record: Record, sums: CountSums) -> Finding | None:
    seen, expected = sums.zeros, sums.expected_zeros
    if not seen > _ZERO_EXCESS * expected:
        return None
    # The tail of a shifted Poisson count with the same mean and variance.
    pvalue = scipy.special.gammainc(seen - expected + sums.zero_variance, sums.zero_variance)
    if not pvalue < LEVEL:
        return None
    name, remedy = record.response.name, "Use gk.zero_inflated or gk.hurdle"
    if isinstance(record.family, Poisson):
        remedy = "Try family='negative_binomial'. If the zeros remain, use gk.zero_inflated or gk.hurdle"
    elif isinstance(record.family, Binomial):
        remedy = "Look for a missing term, or use family='beta_binomial'"
    return Finding(
        "excess zeros",
        (name,),
        f"{name} is zero in {counted(seen, 'observation', ',')}, where the model expects {expected:,.1f} "
        f"({p_text(pvalue)}).",
        remedy + ", with the absorbed effects as factors" * bool(record.groups) + ".",
    )


def _influential_rows(record: Record, inflation: float) -> Finding | None:
    rank = record.solution.rank + record.model.group_parameters
    if record.perfect or not rank:
        return None
    measures, recipe = row_measures(record, "check()"), record.recipe
    if recipe.robust and (known := np.isfinite(record.errors)).any():
        # The distance is in standard errors, and those are the sandwich's.
        ratios = record.errors**2 / (
            record.dispersion * np.vecdot(record.solution.root, record.solution.root)
        )
        inflation = max(inflation, float(np.median(ratios[known])))
    distance = measures.cooks_distance / inflation
    # In a small table every row has much leverage, so there a row must also fit badly.
    odd = (measures.std_pearson**2 > 4 * inflation) | ((measures.leverage > 0.9) & (record.nobs > 10 * rank))
    # Rank times the distance is the squared shift in the estimates, in standard errors.
    found = np.flatnonzero(odd & (distance * rank > np.clip(rank / 2, 1, 4)))
    if not len(found):
        return None
    found = found[np.argsort(-distance[found])]
    names = [str(label) for label in record.index("check()")[found].tolist()]
    named = (f"row {name} ({format_number(d, 2)})" for name, d in zip(names, distance[found], strict=True))
    return Finding(
        "influential rows",
        tuple(names),
        f"Cook's distance{', allowing for the dispersion,' * bool(inflation > 1.05)} is large for {listing(named, 5)}. "
        f"Leaving out row {names[0]} would move the estimates by about "
        f"{format_number(np.sqrt(distance[found[0]] * rank), 2)} standard errors.",
        "Look for errors in the data there. If there are none, report the fit with and without those rows.",
    )


def _small_groups(record: Record, counts: dict[str, int]) -> Finding | None:
    """A coefficient for each small group inflates the others, to double in pairs, however many groups there are."""
    sizes = {name: record.ungrouped[0] / count for name, count in counts.items() if count >= _FEWEST_GROUPS}
    if not (small := {name: size for name, size in sizes.items() if size < _SMALL_GROUP}):
        return None
    name = min(small, key=small.__getitem__)
    column = name[name.index("(") + 1 : -1] if name.startswith(("factor(", "as.factor(", "C(")) else name
    return Finding(
        "small groups",
        tuple(small),
        f"{name} has a coefficient for each of {counts[name]:,} groups of about {small[name]:.0f} observations. "
        f"That biases the other estimates away from 0, by roughly {100 / max(small[name] - 1, 1):.0f}%.",
        f"Use gk.clogit with strata({column.replace('^', ', ')}), or gk.glmer with (1 | {column.replace('^', ':')}).",
    )


class GlmChecks(Checks):
    def group_counts(self) -> dict[str, int]:
        """How many groups have a coefficient of their own in each term of factors."""
        layout = self.record.layout
        spans = zip(layout.terms, layout.spans, strict=True)
        return {
            term.label: span.stop - span.start + 1
            for term, span in spans
            if layout.factor_columns[span].all()
        }

    def of_counts(self) -> Iterator[Check]:
        if (
            isinstance(self.record.family, Binomial)
            and max((counts := self.group_counts()).values(), default=0) >= _FEWEST_GROUPS
        ):
            yield "small groups", functools.partial(_small_groups, self.record, counts), None
        yield from super().of_counts()

    @cached_property
    def sums(self) -> CountSums | None:
        return None if self.no_residuals else count_sums(self.record)

    @property
    def inflation(self) -> float:
        return max(dispersion_ratio(self.record, self.sums), 1.0)

    def of_distribution(self) -> Iterator[Check]:
        record, sums = self.record, self.sums
        yield from offset_checks(record, self.no_rows)
        claimed = record.family.counts and record.family.fixed_dispersion and not record.recipe.robust
        if sums or (self.no_residuals and claimed):
            if not isinstance(record.family, NegativeBinomial):
                yield "over-dispersion", lambda: sums and over_dispersion(record, sums), self.no_residuals
            yield "excess zeros", lambda: sums and excess_zeros(record, sums), self.no_residuals

    def of_rows(self) -> Iterator[Check]:
        training = self.record.training
        in_partitions = "the rows are in a Dask frame" if training and training.frame is None else None
        obstacle = self.no_residuals or in_partitions or self.on_edge
        yield "influential rows", lambda: _influential_rows(self.record, self.inflation), obstacle
