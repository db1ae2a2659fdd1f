"""Clusters, strata and visits: how the rows are grouped."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, FormulaError
from glmkit.formula import limits
from glmkit.formula.group_terms import operands
from glmkit.formula.syntax import Node
from glmkit.formula.values import Factor, Matrix, Value, cells, label, take
from glmkit.lazy import cached_property

MOST_WAYS = 4


def cluster_ways(cluster: Node | None) -> list[list[Node]]:
    """For each way of clustering, the variables whose cells are its clusters: `a + b:c` is [[a], [b, c]]."""
    if cluster is None:
        return []
    crossed = [operands(way, ":", "^") for way in operands(cluster, "+")]
    if any(node.kind not in ("name", "call") for way in crossed for node in way):
        raise FormulaError(
            f"cluster={cluster.text!r} is not arithmetic. Write 'a + b' to cluster two ways, 'a:b' for cells, "
            "the outer variable alone for nested groups, or I(...) to compute a label."
        )
    ways = list({frozenset(node.text for node in way): way for way in crossed}.values())
    limits.check_limit(len(ways), MOST_WAYS, "cluster has", "ways", "Keep those with few clusters.")
    return ways


def strata_variables(strata: Node | None) -> list[Node]:
    """The variables whose cells are the strata."""
    nodes = [] if strata is None else operands(strata, ":", "^")
    if strata is not None and any(node.kind not in ("name", "call") for node in nodes):
        raise FormulaError(
            f"strata={strata.text!r} is not arithmetic. Write 'a:b' for cells, the first stage's variable "
            "alone, or I(...) to compute a label."
        )
    return nodes


def way_names(cluster: Node | None) -> list[str]:
    return [":".join(node.text for node in way) for way in cluster_ways(cluster)]


def coded(values: Array) -> tuple[Array, Array]:
    """Each value's place among the distinct ones, and those in order. Close integers need no hashing."""
    if values.dtype.kind == "i" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= 4 * len(values):
            shifted, used = np.subtract(values, low, dtype=np.intp), np.zeros(high - low + 1, dtype=bool)
            used[shifted] = True
            return shifted if used.all() else (np.cumsum(used) - 1)[shifted], np.flatnonzero(used) + low
    codes, distinct = pd.factorize(values, sort=True)
    return codes, distinct


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's group as a code from 0, in the order of the values.

    Every group occurs, and has a label with a level for each variable.
    """

    codes: Array
    labels: pd.MultiIndex

    @classmethod
    def of(cls, value: Value, as_text: bool = False) -> "Groups":
        """With `as_text`, a label is the same in every partition, whatever type its gaps gave it there."""
        if isinstance(value, Matrix):
            raise DataError("Groups need one label for each row. For several columns, give their names.")
        if isinstance(value, Factor) and not "".join(value.levels).isascii():
            # A label pasted with a non-breaking space names the same group.
            places, levels = pd.factorize(np.array([" ".join(own.split()) for own in value.levels], object))
            value = Factor(value.lookup(places, -1), tuple(levels))
        codes, distinct = coded(cells(value))
        if (
            distinct.dtype.kind == "f" and (distinct % 1).any()
        ):  # as in a factor, 0.3 and 0.1 + 0.2 are one label
            merged, distinct = coded(np.array([float(label(own)) for own in distinct]))
            codes = merged[codes]
        names = pd.Index(value.levels, dtype=object)[distinct] if isinstance(value, Factor) else distinct
        if as_text and not isinstance(value, Factor):
            names = pd.Index(
                [str(int(own) if own % 1 == 0 else own) for own in distinct.tolist()], dtype=object
            )
        return cls(codes, pd.MultiIndex([names], [np.arange(len(names))], verify_integrity=False))

    def __len__(self) -> int:
        return len(self.labels)

    def crossed(self, other: "Groups") -> "Groups":
        """The cells of two groupings."""
        codes, joint = coded(self.codes * len(other) + other.codes)
        places = zip((self.labels, other.labels), np.divmod(joint, len(other)), strict=True)
        own = [level[at] for labels, at in places for level in labels.codes]
        levels = [*self.labels.levels, *other.labels.levels]
        return Groups(codes, pd.MultiIndex(levels, own, verify_integrity=False))

    def order(self) -> Array:
        """The rows, group by group. Small integers sort fastest."""
        return np.argsort(self.codes.astype(np.min_scalar_type(len(self))), kind="stable")

    def spans(self) -> list[slice]:
        """Where each group lies in that order."""
        ends = np.cumsum(np.bincount(self.codes)).tolist()
        return list(map(slice, [0, *ends], ends))


def cells_of(groups: Sequence[Groups]) -> Groups:
    return reduce(Groups.crossed, groups)


@dataclass(frozen=True, eq=False)
class Grouping:
    """The values that group some rows. They are coded only when a covariance asks for them."""

    size: int
    ways: Sequence[Sequence[Value]] = ()
    stratifiers: Sequence[Value] = ()
    time: Value | None = None
    is_partition: bool = False

    def _cells(self, values: Sequence[Value]) -> Groups:
        return cells_of([Groups.of(value, self.is_partition) for value in values])

    @cached_property
    def strata(self) -> Groups:
        """Without a variable, all the rows are one stratum."""
        if not self.stratifiers:
            return Groups(np.zeros(self.size, np.intp), pd.MultiIndex([[""]], [[0]], verify_integrity=False))
        if (found := self._cells(self.stratifiers)).labels.nlevels == 1:
            return found
        joined = tuple(":".join(map(label, parts)) for parts in found.labels)
        return Groups.of(Factor(found.codes, joined))

    @cached_property
    def clusters(self) -> list[Groups]:
        """The clusters of each way. Where there are strata, they lie within them, and their labels start so."""
        found = map(self._cells, self.ways)
        return list(map(self.strata.crossed, found) if self.stratifiers else found)

    def reordered(self, order: Array) -> "Grouping":
        """The same rows in another order, with the clusters coded as they are."""
        ways = [[take(value, order) for value in way] for way in self.ways]
        other = Grouping(self.size, ways, [take(value, order) for value in self.stratifiers])
        vars(other)["clusters"] = [Groups(own.codes[order], own.labels) for own in self.clusters]
        return other
