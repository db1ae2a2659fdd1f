"""What a mixed model has estimated besides its coefficients, in the formula's own columns."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.fitting.group_effects import GroupLabels
from glmkit.formula.frame import Frame
from glmkit.models.mixed.laplace import LaplacePoint
from glmkit.models.mixed.linear import LinearPoint
from glmkit.models.mixed.space import eigen, triangle
from glmkit.models.mixed.structure import Component, RandomTerms, Structure


@dataclass(frozen=True, eq=False)
class Covariances:
    """A component's matrix and its rank. The design does not tell the `unknown` entries from other variances."""

    matrix: Array
    rank: int
    unknown: Array

    def spreads(self) -> Array:
        """Standard deviations on the diagonal and correlations off it, with NaN where unknown."""
        deviations = np.sqrt(np.where(self.unknown.diagonal(), np.nan, self.matrix.diagonal().clip(min=0)))
        with np.errstate(all="ignore"):
            found = np.where(self.unknown, np.nan, self.matrix / deviations / deviations[:, None]).clip(-1, 1)
        np.fill_diagonal(found, deviations)
        return found if self.rank != 1 else np.where(np.eye(len(found)), found, found.round())


@dataclass(frozen=True, eq=False)
class Effects:
    """A grouping's conditional modes and their standard deviations, as (columns, groups)."""

    labels: GroupLabels
    modes: Array
    deviations: Array


@dataclass(frozen=True, eq=False)
class Estimates:
    """`dispersion` is the residual variance, the gamma's squared coefficient of variation, or 1."""

    covariances: list[Covariances]
    effects: list[Effects]
    dispersion: float
    dispersion_unknown: bool

    @classmethod
    def of(
        cls,
        structure: Structure,
        frame: Frame,
        point: LinearPoint | LaplacePoint,
        params: Array,
        scales: tuple[float, float],
        dispersion: float,
        flat: Array | None,
    ) -> "Estimates":
        """`scales` multiply the point's modes, and its standard deviations. `flat` directions are columns."""
        flat = np.zeros((structure.space.size, 0)) if flat is None else flat
        covariances, shifts = [], [structure.matrices(own) for own in flat.T]
        for place, (matrix, change) in enumerate(
            zip(structure.matrices(params), structure.changes, strict=True)
        ):
            unknown = np.zeros(matrix.shape, dtype=bool)
            for shift in (own[place] for own in shifts):
                unknown |= np.abs(change @ shift @ change.T) > 1e-5 * (
                    np.abs(change) @ np.abs(shift) @ np.abs(change.T)
                )
            rank = int(np.count_nonzero(eigen(matrix)[0] > 0))
            covariances.append(Covariances(change @ matrix @ change.T * scales[1] ** 2, rank, unknown))
        changes, roots = structure.terms.by_grouping(structure.changes), structure.roots(params, 0)[0]
        by_grouping = zip(changes, roots, structure.design.split(point.modes), point.reliability, strict=True)
        effects = []
        for name, (change, root, modes, reliability) in zip(
            structure.terms.components, by_grouping, strict=True
        ):
            root = change @ root
            variances = np.vecdot(root, root)[:, None] - np.einsum("ai,ijg,aj->ag", root, reliability, root)
            deviations = scales[1] * np.sqrt(variances.clip(min=0))
            effects.append(Effects(GroupLabels.of(frame, name), scales[0] * root @ modes + 0.0, deviations))
        return cls(covariances, effects, dispersion, bool(flat[structure.space.size :].any()))

    def suits(self, terms: RandomTerms) -> bool:
        """Whether estimates from a file are those of these terms."""
        if len(self.covariances) != len(terms.listed) or len(self.effects) != len(terms.components):
            return False
        for own, component in zip(self.covariances, terms.listed, strict=True):
            square = (
                own.matrix.shape == own.unknown.shape == (component.size,) * 2 and own.unknown.dtype == bool
            )
            if not (square and np.isfinite(own.matrix).all() and 0 <= own.rank <= component.size):
                return False
        for effects, (name, components) in zip(self.effects, terms.components.items(), strict=True):
            if not effects.labels.suits(len(components[0].term.by)):
                return False
            if (
                not effects.modes.shape
                == effects.deviations.shape
                == (len(terms.names(name)), len(effects.labels))
            ):
                return False
        return 0 < self.dispersion < math.inf

    @property
    def parameter_count(self) -> int:
        return sum(math.comb(len(own.matrix) + 1, 2) for own in self.covariances)

    def ordered(self, terms: RandomTerms) -> list[tuple[str, Component, Covariances]]:
        """The components as lme4 lists and names them: most groups first, and `g.1` for a second one of `g`."""
        counts = {name: len(own.labels) for name, own in zip(terms.components, self.effects, strict=True)}
        numbers = (number for own in terms.components.values() for number in range(len(own)))
        listed = zip(numbers, terms.listed, self.covariances, strict=True)
        named = [(own.term.name + f".{number}" * (number > 0), own, found) for number, own, found in listed]
        return sorted(named, key=lambda entry: -counts[entry[1].term.name])

    def frame(self, terms: RandomTerms, residual: bool) -> pd.DataFrame:
        """The rows of lme4's `as.data.frame(VarCorr())`."""
        rows: list[tuple[str, str | None, str | None, float, float]] = []
        for group, component, own in self.ordered(terms):
            names, spreads, matrix = component.names, own.spreads(), np.where(own.unknown, np.nan, own.matrix)
            for i, j in zip(*triangle(component.size), strict=True):
                rows.append((group, names[j], None if i == j else names[i], matrix[i, j], spreads[i, j]))
        if residual:
            variance = math.nan if self.dispersion_unknown else self.dispersion
            rows.append(("Residual", None, None, variance, math.sqrt(variance)))
        frame = pd.DataFrame(rows, columns=["group", "term", "other", "covariance", "sd_or_corr"])
        return frame.astype({"term": "str", "other": "str"}).where(frame.notna())  # pandas 2 writes "None"
