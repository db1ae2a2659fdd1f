"""The information criteria of several fits, and whether they compare."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from glmkit.arrays import Array
from glmkit.fitting.record import Record
from glmkit.inference.comparison.anova_models import difference_in_data
from glmkit.inference.tables.printout import printout_of


def _groups(record: Record, kind: str) -> set[str]:
    return {term.name for term in record.formula.groups if term.kind == kind}


def _difference(first: Record, second: Record) -> str | None:
    if first.recipe.robust != second.recipe.robust:
        return "only one has a design-based AIC. Give both the same covariance."
    if first.recipe.robust and math.isnan(first.llf) != math.isnan(second.llf):
        return "one has only a quasi-likelihood."
    if first.recipe.robust and _groups(first, "absorbed") != _groups(second, "absorbed"):
        return "one has absorbed effects that the other lacks, and their design effects are not known."
    if first.family.fixed_dispersion != second.family.fixed_dispersion:
        return "one gives probabilities and the other a density. Compare them with gk.cross_validate."
    if _groups(first, "sets") != _groups(second, "sets"):
        return "one is conditional on matched sets that the other lacks."
    return None


def incomparable(records: Mapping[str, Record]) -> str | None:
    """Why the differences between these fits' criteria mean nothing, if so."""
    if len(records) > 1 and (loaded := [name for name, record in records.items() if record.training is None]):
        return (
            f"{loaded[0]} was loaded from a file, so it cannot be verified that the fits use the same rows."
        )
    (name, first), *others = records.items()
    for other, second in others:
        if reason := difference_in_data(first, second):
            return f"{name} and {other} do not compare, since {reason}"
        if reason := _difference(first, second):
            return f"of {name} and {other}, {reason}"
    return None


def criterion_parts(records: Sequence[Record]) -> tuple[Array, list[str]]:
    """The misfit and the count of parameters of fits that compare, as (2, fits), and how they were found."""
    for record in records:
        if common := printout_of(record).common_criteria(records):
            return common
    notes = ["The criteria are design-based."] * records[0].recipe.robust
    return np.transpose([record.criterion_parts() for record in records]), notes
