"""The random terms of a formula on some rows: their columns, and the covariance matrices that they have."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array, total
from glmkit.engine.grouped.design import GroupColumns, GroupDesign, Products, block_diagonal
from glmkit.engine.grouped.elimination import MOST_CROSSED, Elimination, Indefinite
from glmkit.errors import DataError
from glmkit.formula import limits
from glmkit.formula.design import Design
from glmkit.formula.group_terms import GroupTerm
from glmkit.formula.groups import Groups
from glmkit.formula.layout import INTERCEPT, Layout, Variable, lay_out
from glmkit.formula.terms import Formula
from glmkit.models.mixed.space import Space, eigen, symmetric, triangle

# Up to this many crossed effects, a further start costs little.
_CHEAP = 500


@dataclass(frozen=True, eq=False)
class Component:
    """Some `columns` of a grouping, whose effects have one covariance matrix. `||` gives each column its own."""

    term: GroupTerm
    names: tuple[str, ...]
    columns: slice

    @property
    def size(self) -> int:
        return len(self.names)


class RandomTerms:
    """The random terms' columns under a fit's coding. Terms of one grouping stand together."""

    def __init__(self, formula: Formula, variables: dict[str, Variable]) -> None:
        self.layouts: dict[GroupTerm, Layout] = {}
        self.components: dict[str, list[Component]] = {name: [] for name in formula.groupings}
        for term in formula.groups:
            assert term.slopes is not None
            layout, start = lay_out(term.slopes, variables), len(self.names(term.name))
            remedy = "Give fewer slopes, or write (1 | g/f) for the levels of a factor f."
            subject = f"The effects of {term.name} have"
            limits.check_limit(start + layout.width, limits.RANDOM_COLUMNS, subject, "columns", remedy)
            self.layouts[term] = layout
            for names in [layout.names] if term.correlated else [(name,) for name in layout.names]:
                self.components[term.name].append(
                    Component(term, names, slice(start, start := start + len(names)))
                )

    @property
    def listed(self) -> list[Component]:
        return [component for own in self.components.values() for component in own]

    def names(self, grouping: str) -> list[str]:
        return [name for component in self.components[grouping] for name in component.names]

    def columns(self, grouping: str, arrays: Mapping[str, Array], size: int) -> tuple[Array | None, ...]:
        """A grouping's columns on some rows, with None for an intercept."""
        found: list[Array | None] = []
        for layout in (own for term, own in self.layouts.items() if term.name == grouping):
            slopes = Layout(layout.variables, layout.terms, False)
            found += [None] * layout.intercept + list(
                Design(slopes, arrays, size).matrix() if layout.terms else ()
            )
        return tuple(found)

    def by_grouping(self, matrices: Sequence[Array]) -> list[Array]:
        """From a matrix for each component to one for each grouping."""
        if len(matrices) == len(self.components):
            return list(matrices)
        remaining = iter(matrices)
        blocks = [list(itertools.islice(remaining, len(own))) for own in self.components.values()]
        return [own[0] if len(own) == 1 else block_diagonal(own) for own in blocks]


def _orthonormal(
    component: Component, columns: Sequence[Array | None], size: int
) -> tuple[list[Array | None], Array]:
    """Uncorrelated columns of unit mean square, and the T such that effects b on them are Tb on the given ones."""
    white, change = list[Array | None](), np.eye(len(columns))
    for place, (name, column) in enumerate(zip(component.names, columns, strict=True)):
        if column is not None:
            largest = float(np.abs(column).max()) or 1.0
            column, change[place, place] = column / largest, 1 / largest
            for earlier, other in [*enumerate(white)] * 2:  # a second round removes the rounding of the first
                slope = float(total(column, other)) / size
                column -= slope if other is None else slope * other
                change[:, place] -= slope * change[:, earlier]
            if not (length := math.sqrt(column @ column / size)) > 1e-12:
                earlier_names = ", ".join(component.names[:place])
                cause = {"": "is always 0", INTERCEPT: "is constant"}.get(
                    earlier_names, f"follows from {earlier_names}"
                )
                raise DataError(
                    f"In {component.term.text}, {name} {cause}, so it has no effects of its own. Drop it."
                )
            column /= length
            change[:, place] /= length
        white.append(column)
    return white, change


def _inflations(columns: Sequence[Array | None], size: int) -> Array:
    """The variance inflation of columns of unit mean square. One that the others determine counts as 1."""
    stacked = np.array([np.ones(size) if column is None else column for column in columns])
    return np.asarray(
        np.linalg.pinv(stacked @ stacked.T / size, 1e-12, hermitian=True).diagonal().clip(min=1)
    )


class Structure:
    """The random effects on orthonormal columns, so that no scale or origin of a slope's variable matters.

    The covariances of those are the parameters. `changes` lead back to the formula's columns. The terms of
    one grouping may still be nearly collinear, as `inflations` shows for each variance.
    """

    def __init__(self, terms: RandomTerms, groups: Mapping[str, Groups], design: Design) -> None:
        self.terms, self.changes, groupings, inflations = terms, list[Array](), [], list[Array]()
        for name, components in terms.components.items():
            columns, white = terms.columns(name, design.arrays, design.size), list[Array | None]()
            for component in components:
                own, change = _orthonormal(component, columns[component.columns], design.size)
                white += own
                self.changes.append(change)
            groupings.append(GroupColumns(groups[name].codes, len(groups[name]), tuple(white)))
            inflated = _inflations(white, design.size) if len(components) > 1 else np.ones(len(white))
            inflations += [np.pad(inflated[c.columns], (0, math.comb(c.size, 2))) for c in components]
        self.design = GroupDesign(groupings)
        names = ", ".join(list(terms.components)[own] for own in self.design.crossed)
        remedy = "Only one grouping, with those that it is nested in, can be larger. Drop one, or absorb it in gk.glm."
        subject = f"The crossed groups of {names} have"
        limits.check_limit(self.design.crossed_size, MOST_CROSSED, subject, "random effects", remedy)
        self.sizes = [component.size for component in terms.listed]
        self.space, self.inflations = Space(0, self.sizes), np.concatenate(inflations)
        # For each grouping, the row and the column of its parameters in its covariance matrix.
        self.entries = [
            tuple(np.concatenate([triangle(c.size)[side] + c.columns.start for c in own]) for side in (0, 1))
            for own in terms.components.values()
        ]
        self.counts = [np.where(rows == columns, 1.0, 2.0) for rows, columns in self.entries]

    def collinear_starts(self, large: float) -> list[Array]:
        """Where collinear terms have a second peak: with each variance large enough to act alone, or all small."""
        return (
            [large * self.inflations, large * self.space.diagonal / 100] if self.inflations.max() > 2 else []
        )

    def may_conflict(self, products: Products, cross: Array, gram: Array, large: float) -> bool:
        """Whether some combination of fixed columns varies within the groups, but mostly between them.

        Its slopes within and between groups can differ, and then each can have a peak of its own. The column
        of a random slope can do the same, so that always counts.
        """
        design = self.design
        roots = [math.sqrt(1e7 * large) * np.eye(len(own.columns)) for own in self.design.groupings]
        if design.crossed_size > _CHEAP or len(design.columns) > len(roots) or not len(gram):
            return design.crossed_size <= _CHEAP and len(design.columns) > len(roots)
        right = design.mapped(roots, cross)
        try:
            within = (
                gram - right @ Elimination(design, design.transformed(products, roots), True).solve(right).T
            )
        except Indefinite:
            return False
        shares = np.linalg.eigvals(np.linalg.lstsq(gram, within)[0]).real
        return bool(((shares > 1e-6) & (shares < 0.5)).any())

    def moments(self, roots: Sequence[Array], modes: Array) -> Array:
        """The parameters at the mean squares and products of the effects."""
        effects = [root @ own for root, own in zip(roots, self.design.split(modes), strict=True)]
        return np.concatenate(
            [(own @ own.T)[places] / own.shape[1] for own, places in zip(effects, self.entries, strict=True)]
        )

    def matrices(self, params: Array) -> list[Array]:
        """Each component's covariance matrix."""
        return [
            symmetric(params[span], size) for span, size in zip(self.space.spans, self.sizes, strict=True)
        ]

    def roots(self, params: Array, floor: float) -> tuple[list[Array], list[Array]]:
        """A Λ with Σ = ΛΛᵀ for each grouping, and its inverse. A variance below `floor` counts as that."""
        roots, inverses = [], []
        for span, size in zip(self.space.spans, self.sizes, strict=True):
            if size == 1:
                roots.append(np.array([[math.sqrt(max(params[span.start], floor))]]))
                inverses.append(1 / roots[-1])
            else:
                values, vectors = eigen(symmetric(params[span], size))
                lengths = np.sqrt(np.maximum(values, floor))
                roots.append(vectors * lengths)
                inverses.append((vectors / lengths).T)
        return self.terms.by_grouping(roots), self.terms.by_grouping(inverses)

    def gradient(self, slopes: Sequence[Array], inverses: Sequence[Array]) -> Array:
        """From ΛᵀGΛ for each grouping, where G is the derivative in Σ, to the derivatives in the parameters."""
        found = []
        for slope, inverse, (rows, columns), counts in zip(
            slopes, inverses, self.entries, self.counts, strict=True
        ):
            found.append(
                slope[0] * inverse.item() ** 2
                if len(slope) == 1
                else (inverse.T @ slope @ inverse)[rows, columns] * counts
            )
        return found[0] if len(found) == 1 else np.concatenate(found)

    def information(self, reliability: Sequence[Array], inverses: Sequence[Array]) -> Array:
        """The expected information, as if the effects of different groups were estimated independently."""
        blocks = []
        for own, inverse, (rows, columns), counts in zip(
            reliability, inverses, self.entries, self.counts, strict=True
        ):
            if (size := len(own)) == 1:
                blocks.append((own[0] @ own[0].T) * (inverse.item() ** 4 / 2))
                continue
            precisions = (inverse.T @ (inverse.T @ own.reshape(size, -1)).reshape(own.shape)).reshape(
                size * size, -1
            )
            sums, i, j = (precisions @ precisions.T).reshape([size] * 4), rows[:, None], columns[:, None]
            blocks.append(
                (sums[i, rows, j, columns] + sums[i, columns, j, rows]) * (counts[:, None] * counts / 4)
            )
        return blocks[0] if len(blocks) == 1 else block_diagonal(blocks)
