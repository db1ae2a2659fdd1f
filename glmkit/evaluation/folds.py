"""Which rows each fold holds out."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array
from glmkit.errors import DataError, GlmkitError, check_number, listing
from glmkit.evaluation.scores import Target
from glmkit.evaluation.split import shuffled_by_stratum
from glmkit.fitting.record import Record
from glmkit.formula.frame import Frame, row_name
from glmkit.formula.groups import Groups, way_names
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import Factor, Matrix, as_factor

# How many held-out predictions are made and scored at a time.
_BATCH_ROWS = 250_000


def read_labels(given: Any, name: str, data: Snapshot, used: Array) -> Factor:
    """A label for each of the data's rows, from a column's name or from values for all rows or those used."""
    if isinstance(given, str):
        value, partial = data[given], False
    else:
        if np.ndim(given if hasattr(given, "shape") else np.array(given, dtype=object)) != 1:
            raise GlmkitError(f"{name} must be a column's name or one label for each row, not {given!r:.60}.")
        if isinstance(given, pd.Series):
            partial = len(given) < len(data)
        elif len(given) in (len(data), len(used)):
            partial = len(given) != len(data)
        else:
            some = f", of which {len(used)} are used" * (len(used) < len(data))
            raise DataError(
                f"{name} has {len(given)} values, but the data have {len(data)} rows{some}. Give one for each."
            )
        value = (Snapshot(data.frame.iloc[used, :0]) if partial else data).aligned(given, name)
    if isinstance(value, Matrix):
        raise DataError(f"{name} has several columns. Give one label for each row.")
    factor = as_factor(value)
    codes = factor.codes.astype(np.intp)
    if partial:
        codes = np.full(len(data), -1)
        codes[used] = factor.codes
    if codes[used].min() < 0:
        row = row_name(data, used[codes[used].argmin()])
        raise DataError(f"{name} is missing in row {row}. Give every row a label, or drop that row.")
    return Factor(codes, factor.levels, originals=factor.originals)


@dataclass(frozen=True, eq=False)
class Plan:
    """Folds of the rows used, under their `labels`.

    Given folds have `fixed`: a fold for each of the data's rows, or -1. Otherwise the `units`
    (each row's group, or None for the rows themselves) are dealt out within their `strata`.
    """

    labels: list[Any]
    repeats: int
    description: str
    fixed: Array | None = None
    units: Array | None = None
    strata: Array | None = None

    def batches(self, used: Array, generator: np.random.Generator) -> Iterator[Array]:
        """Each row's fold as (repeats, rows), a few repeats at a time."""
        if self.fixed is not None:
            yield self.fixed[used][None]
            return
        assert self.strata is not None
        dealt, step = np.arange(len(self.strata)) % len(self.labels), max(_BATCH_ROWS // len(used), 1)
        for start in range(0, self.repeats, step):
            folds = np.empty((min(step, self.repeats - start), len(dealt)), dtype=np.intp)
            for repeat in folds:
                repeat[shuffled_by_stratum(self.strata, generator)] = dealt
            yield folds if self.units is None else folds[:, self.units]


def is_count(folds: Any) -> bool:
    return folds is None or isinstance(folds, numbers.Number | np.bool_)


def given_folds(folds: Any, repeats: int, groups: Any, data: Snapshot, used: Array) -> Plan:
    """The folds that a label for each row defines."""
    if repeats != 1 or groups is not None:
        other = "groups=" if repeats == 1 else f"repeats={repeats}"
        raise GlmkitError(f"folds gives each row its fold, so {other} has no part to play. Leave one out.")
    factor = read_labels(folds, "folds", data, used)
    present = np.unique(factor.codes[used])
    labels = [(factor.originals or factor.levels)[code] for code in present]
    if len(labels) < 2:
        raise DataError(f"folds is {labels[0]!r} in every row used. Cross-validation needs at least 2 folds.")
    # A label that only dropped rows carry is never held out.
    renumbered = np.full(len(factor.levels), len(labels))
    renumbered[present] = np.arange(len(labels))
    return Plan(labels, 1, f"{len(labels)} given folds", fixed=factor.lookup(renumbered, -1))


def random_folds(folds: Any, repeats: int, groups: Array | None, target: Target) -> Plan:
    """Folds to be dealt at random. A group counts towards the rarest class that it holds."""
    check_number("folds", folds, 2, closed=True, whole=True)
    y = target.outcome.y
    stratified = target.classes > 2 or (target.classes == 2 and target.outcome.binary)
    strata, units = y.astype(np.intp) if stratified else np.zeros(len(y), dtype=np.intp), None
    if groups is not None:
        units, distinct = pd.factorize(groups)
        rarity = np.bincount(strata).argsort(kind="stable").argsort()[strata]
        strata = np.full(len(distinct), rarity.max())
        np.minimum.at(strata, units, rarity)
    if folds > len(strata):
        kind = "rows" if groups is None else "groups"
        raise DataError(f"folds={folds} is more than the {len(strata)} {kind}. Use fewer folds.")
    description = f"{folds} {'stratified ' * stratified}folds"
    if groups is not None:
        description += f" of {len(strata)} groups"
    if repeats > 1:
        description += f", repeated {repeats} times"
    return Plan(list(range(1, folds + 1)), repeats, description, units=units, strata=strata)


def clusters_of(fit: Record, frame: Frame) -> dict[str, Groups]:
    """Every way in which a fit clusters its rows. Absorbed effects are predictors like any other."""
    ways = dict(zip(way_names(frame.request.cluster), frame.grouping.clusters, strict=True))
    return ways | {
        term.name: frame.groups[term.name] for term in fit.formula.groups if term.kind != "absorbed"
    }


def whole_clusters(clusters: Mapping[str, Groups]) -> Array:
    """A code for each row, such that no cluster of any way has two. Ways that cross leave no such split."""
    first, *others = clusters.values()
    codes = first.codes
    for other in others:
        count = int(codes.max()) + 1
        links = scipy.sparse.coo_array(
            (np.ones(len(codes)), (codes, count + other.codes)), [count + len(other)] * 2
        )
        codes = pd.factorize(scipy.sparse.csgraph.connected_components(links, directed=False)[1][codes])[0]
    if not codes.max():
        raise DataError(
            f"No split of the rows keeps the clusters of {listing(clusters)} whole. Choose which to keep whole, "
            f"as with groups={next(iter(clusters))!r} in cross_validate(), or give the folds."
        )
    return codes
