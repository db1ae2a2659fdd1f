"""A survey's design: how many first-stage units each stratum has, in the sample and in the population."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError
from glmkit.formula.groups import Grouping
from glmkit.formula.values import label


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """For each of the `strata`, its count of `rows` and the least and the greatest value of its `fpc`.

    `units` are the labels of the clusters, if the rows are not themselves the units. Designs of
    partitions add up.
    """

    strata: pd.Index
    rows: Array
    fpc: Array | None
    units: pd.MultiIndex | None

    @classmethod
    def of(cls, grouping: Grouping, counts: Array | None, fpc: Array | None) -> "SurveyDesign":
        strata, units = grouping.strata, grouping.clusters[0].labels if grouping.ways else None
        return cls._tallied(strata.codes, strata.labels.levels[0], counts, fpc, fpc, units)

    @classmethod
    def _tallied(
        cls,
        codes: Array,
        strata: pd.Index,
        counts: Array | None,
        low: Array | None,
        high: Array | None,
        units: pd.MultiIndex | None,
    ) -> "SurveyDesign":
        ends = None
        if low is not None and high is not None:
            ends = np.full((2, len(strata)), [[np.inf], [-np.inf]])
            np.minimum.at(ends[0], codes, low)
            np.maximum.at(ends[1], codes, high)
        return cls(strata, np.bincount(codes, counts).astype(float), ends, units)

    def __add__(self, other: "SurveyDesign") -> "SurveyDesign":
        codes, strata = pd.factorize(self.strata.append(other.strata))
        low, high = (
            (None, None) if self.fpc is None or other.fpc is None else np.hstack([self.fpc, other.fpc])
        )
        units = None if self.units is None else self.units.append(other.units).unique()
        return self._tallied(codes, strata, np.r_[self.rows, other.rows], low, high, units)

    def stratum_of(self, labels: pd.MultiIndex) -> Array:
        """The position of the stratum of each unit, or of each stratum."""
        if len(self.strata) == 1:
            return np.zeros(len(labels), dtype=np.intp)
        return np.asarray(self.strata.get_indexer(labels.levels[0])[labels.codes[0]])

    @property
    def sampled(self) -> Array:
        """How many units each stratum has in the sample."""
        return self.rows if self.units is None else np.bincount(self.stratum_of(self.units)).astype(float)

    @property
    def fractions(self) -> Array:
        """The share of each stratum that was sampled. As in R, an `fpc` that never exceeds 1 is that share."""
        if self.fpc is None:
            return np.zeros(len(self.strata))
        return np.asarray(self.fpc[0] if self.fpc.max() <= 1 else self.sampled / self.fpc[0])

    @property
    def multipliers(self) -> Array:
        """What each stratum's sum of squares is multiplied by."""
        return np.asarray((1 - self.fractions) * self.sampled / np.maximum(self.sampled - 1, 1))

    def check(self, strata: str | None, fpc: str | None) -> None:
        """Refuse a design that gives no variance. The arguments are the names of its variables."""

        def where(faults: Array) -> tuple[int, str]:
            at = int(faults.argmax())
            return at, f"the stratum {strata} = {label(self.strata[at])}" if strata else "the sample"

        sampled, unit = self.sampled, "row" if self.units is None else "cluster"
        if self.fpc is not None:
            low, high = self.fpc
            if (varies := ~np.isclose(low, high, rtol=1e-9, atol=0)).any():
                at, place = where(varies)
                raise DataError(
                    f"fpc ({fpc}) varies from {low[at]:g} to {high[at]:g} within {place}. "
                    f"It must be the one count of {unit}s that the population has there."
                )
            if (wrong := ~((low > 0) & (self.fractions <= 1 + 1e-9))).any():
                at, place = where(wrong)
                raise DataError(
                    f"fpc ({fpc}) is {low[at]:g} in {place}, which has {sampled[at]:g} {unit}s in the data. "
                    f"It must be the count of {unit}s that the population has there."
                )
        if (self.fractions >= 1 - 1e-9).all():
            raise DataError(
                f"fpc ({fpc}) says that every {unit} of the population was sampled, which leaves no sampling "
                "error. To learn about the process behind the population, leave out fpc."
            )
        if (lonely := (sampled == 1) & (self.fractions < 1)).any():
            others = f", as do {lonely.sum() - 1} others" * int(lonely.sum() > 1)
            raise DataError(
                f"There is only one {unit} in {where(lonely)[1]}{others}, so it shows no variance. Merge it with "
                "a similar stratum. To analyse part of a survey, pass all its rows and choose with subset=."
            )
