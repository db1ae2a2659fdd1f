"""Analysis of deviance between fits, once they are known to be nested models of the same rows."""

import itertools
from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Array, quietly, total
from glmkit.covariance.sandwich import REPAIRED
from glmkit.engine.rows import Rows, Source
from glmkit.errors import GlmkitError, listing
from glmkit.fitting.record import Record
from glmkit.formula.frame import lost_to
from glmkit.inference.comparison.boundary import at_boundary, boundary_table, check_nested
from glmkit.inference.comparison.joined import Joined
from glmkit.inference.comparison.robust import tests_for
from glmkit.report.table import Table
from glmkit.report.text import code_lines


def _fingerprint(source: Source) -> Array:
    """Sums of the response and of the weights, for partitions whose rows cannot be laid side by side."""
    return source.over_outcomes(lambda own: np.array([own.y.sum(), own.y @ own.y, total(own.y, own.weights)]))


def difference_in_data(first: Record, second: Record) -> str | None:
    """Why two fits' likelihoods do not compare, with the remedy, or None if they do."""
    gaps = sorted(lost_to(first.counts.gaps) | lost_to(second.counts.gaps))
    such = f", such as those where none of {listing(gaps)} is missing: data.dropna(subset=[...])"
    remedy = f"Fit both to the same rows{such if gaps else ''}."
    if len(first.members) != len(second.members):
        return "they are not pooled over the same imputations. Pool both, or neither."
    if first.counts.size != second.counts.size:
        return f"they use different rows, {first.counts.size} and {second.counts.size}. {remedy}"
    one, two = first.trained("Comparing fits").source, second.trained("Comparing fits").source
    names = first.coding.response.name, second.coding.response.name
    if not (isinstance(one, Rows) and isinstance(two, Rows)):
        same = np.allclose(_fingerprint(one), _fingerprint(two), rtol=1e-12)
        same &= first.counts.gaps == second.counts.gaps
        return None if same else f"they use different rows, responses or weights. {remedy}"
    if not first.index("Comparing fits").equals(second.index("Comparing fits")):
        return f"they use {first.counts.size} rows each, but not the same rows in the same order. {remedy}"
    if not np.allclose(one.outcome.y, two.outcome.y, rtol=1e-12, atol=0):
        return f"their responses, {names[0]} and {names[1]}, differ on these rows. Use one response. {remedy}"
    for weights in ((one.outcome.prior, two.outcome.prior), (one.outcome.counts, two.outcome.counts)):
        if not np.allclose(*weights, rtol=1e-12, atol=0):
            return "their weights differ. Give both the same weights."
    return None


def _size(record: Record) -> int:
    return record.solution.rank + record.model.group_parameters


def _covariance_name(record: Record) -> str:
    return record.covariance.name.removesuffix(REPAIRED)


@quietly
def anova_between(records: Sequence[Record], test: str | None) -> Table:
    """Each fit against the one before it."""
    pairs, remedy = [], "Compare their AICs with gk.compare."
    if any("an AIC" in record.lacks for record in records):
        remedy = "Compare their predictions with gk.cross_validate."
    for number, (first, second) in enumerate(itertools.pairwise(records), 1):
        subject = f"Models {number} and {number + 1} cannot be compared:"
        if reason := difference_in_data(first, second):
            raise GlmkitError(f"{subject} {reason}")
        if at_boundary(first, second):
            check_nested(first, second, subject)
            continue
        if first.model.kind_without_groups != second.model.kind_without_groups:
            raise GlmkitError(f"{subject} {first.model.kind} is not nested in {second.model.kind}. {remedy}")
        if (names := [_covariance_name(own) for own in (first, second)])[0] != names[1]:
            raise GlmkitError(f"{subject} their covariances are {' and '.join(names)}. Give both the same.")
        pairs.append(pair := Joined(*sorted((first, second), key=_size)))
        if not pair.nested:
            raise GlmkitError(
                f"{subject} {pair.smaller.formula.text} is not nested in {pair.larger.formula.text}. {remedy}"
            )
    if len(pairs) < len(records) - 1:
        return boundary_table(records, test)
    tests = tests_for(max(records, key=_size), test)
    labels = [str(number + 1) for number in range(len(records))]
    models = (
        f"Model {label}: {code_lines(record.formula.text)}"
        for label, record in zip(labels, records, strict=True)
    )
    return tests.between(records, pairs, labels, [tests.title, "", *models])
