"""Learns a formula's levels and state across partitions, from small digests of each.

A pass evaluates the formula as far as it can. Whatever is not learnt yet leaves a digest and
stops its variable; the pooled digests then teach it, and the next pass gets further.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, condensed
from glmkit.errors import DataError, NotAvailableError
from glmkit.fitting.dask.partitions import Partitioned
from glmkit.formula import limits
from glmkit.formula.bases import recurrence
from glmkit.formula.frame import FrameSummary, Request, build_frame
from glmkit.formula.layout import used_levels
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.transforms import Item, Learner, Result, TransformState, present
from glmkit.formula.values import Factor, cells, collation_key
from glmkit.lazy import cached_property


class _NotLearnt(Exception):
    pass


@dataclass(frozen=True)
class _Values:
    """A few weighted values with the moments, or the quantiles, of many."""

    values: Array
    counts: Array
    learner: Learner
    exact: bool

    def __add__(self, other: "_Values") -> "_Values":
        values, counts = np.r_[self.values, other.values], np.r_[self.counts, other.counts]
        if not self.exact:
            values, counts = condensed(values, counts, most=65_536)
        return _Values(values, counts, self.learner, self.exact)


def _gauss_rule(values: Array, counts: Array | None, degree: int) -> tuple[Array, Array]:
    """degree + 1 weighted points with the same moments as the values, up to twice the degree."""
    if not len(values):
        return values, values
    centres, norms = recurrence(values, counts, degree + 1)
    middle = centres[0]
    nodes, vectors = scipy.linalg.eigh_tridiagonal(np.subtract(centres, middle), norms[1 : len(centres)])
    return nodes + middle, (vectors[0] * norms[0]) ** 2


@dataclass(frozen=True)
class _Levels:
    """A factor as each partition has it, without rows, and the labels that occur. Too many are not kept."""

    versions: dict[tuple[str, ...], Factor]
    used: frozenset[str]

    @classmethod
    def of(cls, factor: Any, used: Iterable[str]) -> "_Levels":
        return cls({factor.levels: replace(factor, codes=factor.codes[:0].copy())}, frozenset(used))

    def __add__(self, other: "_Levels") -> "_Levels":
        if not (self.versions and other.versions) or len(used := self.used | other.used) > limits.SEQUENCE:
            return _Levels({}, frozenset())
        return _Levels(self.versions | other.versions, used)

    @cached_property
    def pooled(self) -> Factor:
        """The factor that all rows together would give."""
        versions = list(self.versions.values())
        originals = {k: v for f in versions for k, v in zip(f.levels, f.originals or f.levels, strict=True)}
        longest = max(versions, key=lambda factor: len(factor.levels))
        levels = list(dict.fromkeys([*longest.levels, *originals]))
        if len(levels) == len(longest.levels):
            return longest
        if not longest.declared:
            levels.sort(key=collation_key)
        elif len({isinstance(value, str) for value in originals.values()}) == 1 and all(
            originals[a] < originals[b] for f in versions for a, b in itertools.pairwise(f.levels)
        ):
            levels.sort(key=originals.__getitem__)
        own = None if longest.originals is None else tuple(originals[level] for level in levels)
        return replace(longest, levels=tuple(levels), originals=own)


@dataclass
class PartitionedTransforms(TransformState):
    """`levels` serve only to order labels alike in every partition, and are not part of the model."""

    levels: dict[str, _Levels] = field(default_factory=dict)
    digests: dict[str, _Values | _Levels] = field(default_factory=dict)
    sees_all_rows = False

    def for_partition(self) -> "PartitionedTransforms":
        return PartitionedTransforms(dict(self.state), levels=self.levels)

    def learn(
        self, key: str, values: Array, counts: Array | None, learner: Learner, degree: int | None
    ) -> Any:
        if key in self.state:
            return self.state[key]
        known = present(values, counts)
        digest = condensed(*known) if degree is None else _gauss_rule(*known, degree)
        self.digests[key] = _Values(*digest, learner, degree is not None)
        raise _NotLearnt

    def pooled(self, key: str, factor: Factor) -> Factor:
        if key not in self.levels:
            self.digests[key] = _Levels.of(factor, super().used(factor))
            raise _NotLearnt
        if not self.levels[key].versions:
            return factor
        whole = self.levels[key].pooled
        return replace(
            whole, codes=factor.led_by(whole.levels).codes, levels=factor.led_by(whole.levels).levels
        )

    def used(self, factor: Factor) -> list[str]:
        seen = [
            known.used
            for known in self.levels.values()
            if known.versions and set(known.pooled.levels) == set(factor.levels)
        ]
        return [level for level in factor.levels if not seen or level in seen[0]]

    def gather(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        results, stopped = [], False
        for item in items:
            try:
                results.append(work(item))
            except _NotLearnt:
                stopped = True
        if stopped:
            raise _NotLearnt
        return results


@dataclass(frozen=True)
class _Findings:
    """What one pass found: the census once nothing is left to learn, and state that needed no pooling."""

    summary: FrameSummary | None
    digests: dict[str, Any]
    state: dict[str, Any]
    whole: bool

    def __add__(self, other: "_Findings") -> "_Findings":
        for key in self.state.keys() & other.state.keys():
            if self.state[key] != other.state[key]:
                raise _needs_all_rows(key)
        shared = {
            key: digest + other.digests[key] for key, digest in self.digests.items() if key in other.digests
        }
        summary = _joined(self.summary, other.summary) if self.summary and other.summary else None
        digests = self.digests | other.digests | shared
        return _Findings(summary, digests, self.state | other.state, self.whole and other.whole)


def _needs_all_rows(key: str) -> NotAvailableError:
    return NotAvailableError(
        f"{key} needs all the rows at once, which a Dask frame does not give. Compute that column first, "
        "use mean(), median() and their like, or fit a sample."
    )


def _joined(first: FrameSummary, second: FrameSummary) -> FrameSummary:
    """Imputation adds a level only where there are gaps, and a column with no values has no type."""
    sides = [side for side in (first, second) if side.size] or [first]
    kinds, used = dict(sides[0].kinds), {}
    for name, kind in kinds.items():
        if type(kind) is not type(sides[-1].kinds[name]):
            raise DataError(
                f"{name} has another type in some partitions than in others. Give it one with astype()."
            )
        if isinstance(kind, Factor):
            own, other = (
                _Levels.of(side.kinds[name], used_levels(name, side)) for side in (sides[0], sides[-1])
            )
            count, remedy = len(own.used | other.used), "Is it an identifier? Leave it out."
            limits.check_limit(count, limits.SEQUENCE, f"{name} has at least", "levels", remedy)
            both = own + other
            kinds[name] = both.pooled
            used[name] = np.array([level in both.used for level in both.pooled.levels], bool)
    counts = {
        name: getattr(first, name) + getattr(second, name)
        for name in ("size", "count", "dropped", "gaps", "filled", "weight", "fractions")
    }
    return FrameSummary(**counts, kinds=kinds, used=used)


def _examine(request: Request, transforms: PartitionedTransforms, data: Snapshot) -> _Findings:
    own = transforms.for_partition()
    try:
        frame = build_frame(request, data, own)
        summary, y = frame.summary(), cells(frame.values[request.formula.response.text])  # type: ignore[union-attr]
        whole = y.ndim == 1 and not (y != np.floor(y)).any()
    except _NotLearnt:
        summary, whole = None, False
    new = {key: value for key, value in own.state.items() if key not in transforms.state}
    if dependent := [key for key, value in new.items() if value is None]:
        raise _needs_all_rows(dependent[0])
    return _Findings(summary, own.digests, new, whole)


def needed_columns(request: Request, data: Snapshot) -> list[str]:
    """The columns that a request reads."""
    names = dict.fromkeys(name for node in request.nodes() for name in node.names())
    return [name for name in names if name in data.columns]


def learn_from_partitions(
    request: Request, data: Partitioned
) -> tuple[PartitionedTransforms, FrameSummary, bool]:
    """Learn everything, in one pass for each depth at which learning calls are nested, and one to count.

    The last result says whether the response is all whole numbers.
    """
    transforms, names = PartitionedTransforms(), needed_columns(request, data)
    for node in request.nodes():
        if node.kind == "name" and node.value not in data:
            raise data.unknown(node.value)
    while True:
        found = data.scan(
            names or list(data.names[:1]), functools.partial(_examine, request, transforms), _Findings.__add__
        )
        if found is None:
            raise DataError("The data are empty: every partition has 0 rows.")
        transforms.state |= found.state
        if found.summary is not None:
            return transforms, found.summary, found.whole
        for key, digest in found.digests.items():
            if isinstance(digest, _Levels):
                transforms.levels[key] = digest
            elif not len(digest.values):
                raise DataError(f"In {key}: every value is missing. Leave the variable out.")
            else:
                transforms.state[key] = digest.learner(digest.values, digest.counts)
