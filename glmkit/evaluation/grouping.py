"""Puts scored rows into groups, by their predictions or by a column, and totals each group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, equal_groups, quietly
from glmkit.errors import DataError
from glmkit.evaluation.calibration import on_rates
from glmkit.evaluation.scores import Target, tied
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import Matrix, as_factor, label, take

_GROUPS = 10
# A numeric column with no more values than this, such as a month, keeps them all.
_FEW_VALUES = 12
_Z = 1.959963984540054


def tenths(values: Array, weights: Array, few: int = _GROUPS) -> Array:
    """Each row's group, of up to ten with about equal weight. Equal values stay together."""
    return equal_groups(values, weights, _GROUPS, few)


def _ranges(lows: Array, highs: Array) -> list[str]:
    """With the fewest digits, from four, that tell all the ends apart."""
    ends = np.unique(np.r_[lows, highs])
    for digits in range(4, 18):
        texts = {end: f"{float(f'{end:.{digits}g}'):.{max(digits, 12)}g}" for end in ends}
        if len(set(texts.values())) == len(ends):
            break
    return [texts[a] if a == b else f"{texts[a]} to {texts[b]}" for a, b in zip(lows, highs, strict=True)]


def _bins(values: Array, weights: Array, dates: pd.Series | None) -> tuple[Array, list[Any]]:
    codes, known = np.full(len(values), -1), np.flatnonzero(~np.isnan(values))
    if not len(known):
        return codes, []
    codes[known] = tenths(values[known], weights[known], _FEW_VALUES)
    order = known[np.argsort(values[known])]
    sizes = np.bincount(codes[known])
    first, last = order[np.cumsum(sizes) - sizes], order[np.cumsum(sizes) - 1]
    if dates is not None:
        lows, highs = (dates.iloc[rows].astype(str) for rows in (first, last))
        return codes, [a if a == b else f"{a} to {b}" for a, b in zip(lows, highs, strict=True)]
    if (values[first] == values[last]).all():
        return codes, values[first].tolist()
    return codes, list(_ranges(values[first], values[last]))


def by_column(by: Any, data: Snapshot, positions: Array, weights: Array) -> tuple[Array, pd.Index]:
    """The group of the rows at these positions, and the groups' labels. Missing values make a last group."""
    named = isinstance(by, str)
    value = data[by] if named else data.aligned(by, "by")
    if isinstance(value, Matrix):
        raise DataError("by has several columns. Give one column's name, or one value for each row.")
    value = take(value, positions)
    if isinstance(value, np.ndarray):
        column = data.frame[data.columns[by]] if named and by in data.columns else None
        dates = column.iloc[positions] if column is not None and column.dtype.kind in "MmO" else None
        codes, labels = _bins(value, weights, dates)
    else:
        factor = as_factor(value)
        codes, labels = factor.codes.astype(np.intp), list(factor.originals or factor.levels)
    if (codes < 0).any():
        codes, labels = np.where(codes < 0, len(labels), codes), [*map(label, labels), "(missing)"]
    present, codes = np.unique(codes, return_inverse=True)
    name = by if named else getattr(by, "name", None)
    return codes, pd.Index([labels[code] for code in present], name=name or "group")


@dataclass(frozen=True, eq=False)
class Rates:
    """Each row's response and prediction per unit of exposure, with a weight that takes the exposure in."""

    target: Target
    observed: Array
    predicted: Array
    weights: Array

    @classmethod
    @quietly
    def of(cls, target: Target, values: Array) -> "Rates":
        observed, predicted, weights = on_rates(target, values, target.outcome.weights)
        return cls(target, observed, tied(predicted), weights)

    @property
    def size_name(self) -> str:
        return "size" if self.target.exposure is None else "exposure"

    @property
    def quantity(self) -> str:
        """The word for a prediction."""
        return "risk" if self.target.classes else "mean" if self.target.exposure is None else "rate"

    @property
    def subject(self) -> str:
        """What is predicted."""
        return self.target.response.event(self.target.outcome) or self.target.response.name

    def totals(self, groups: Array) -> pd.DataFrame:
        """Each group's size or exposure, with its `observed` and `expected` totals."""
        columns = {self.size_name: 1.0, "observed": self.observed, "expected": self.predicted}
        return pd.DataFrame({name: np.bincount(groups, own * self.weights) for name, own in columns.items()})

    @quietly
    def points(self, groups: Array) -> pd.DataFrame:
        """Each group's mean `predicted` and `observed`, with a 95% interval where the rows are independent."""
        size, observed, predicted = self.totals(groups).to_numpy().T
        observed, predicted, outcome = observed / size, predicted / size, self.target.outcome
        if not self.target.independent:
            low = high = size * np.nan
        elif self.target.classes and outcome.binary:  # Wilson's
            shrink = _Z**2 / size
            reach = np.sqrt(shrink * (observed * (1 - observed) + shrink / 4))
            low, high = ((observed + shrink / 2 + side * reach) / (1 + shrink) for side in (-1, 1))
        else:  # from the rows' own scatter, which allows for any dispersion
            errors = self.observed - self.predicted - (observed - predicted)[groups]
            rows = np.bincount(groups, outcome.frequencies)
            squares = np.bincount(groups, (errors * self.weights) ** 2 / outcome.counts)
            reach = np.where(rows > 1, _Z * np.sqrt(squares * rows / (rows - 1)) / size, np.nan)
            if self.target.scale == "identity":
                low, high = observed - reach, observed + reach
            elif self.target.scale == "log":
                low, high = (observed * np.exp(side * reach / observed) for side in (-1, 1))
            else:
                odds, reach = observed / (1 - observed), reach / (observed * (1 - observed))
                low, high = (1 / (1 + np.exp(side * reach) / odds) for side in (1, -1))
        return pd.DataFrame({"predicted": predicted, "observed": observed, "low": low, "high": high})

    @quietly
    def gains(self) -> tuple[Array, Array]:
        """The shares of the weight and of the observed total, from the highest prediction down."""
        member = np.unique(-self.predicted, return_inverse=True)[1]
        sizes, totals = (np.cumsum(np.bincount(member, own * self.weights)) for own in (1.0, self.observed))
        return np.r_[0, sizes / sizes[-1]], np.r_[0, totals / totals[-1]]

    @quietly
    def risk_curve(self) -> pd.DataFrame | None:
        """The observed risk as a natural spline in the predicted log odds, with a pointwise 95% band."""
        x = np.log(self.predicted / (1 - self.predicted))
        kept = np.flatnonzero(np.isfinite(x))
        kept = kept[np.argsort(x[kept])]
        x, y, weights = x[kept], self.observed[kept], self.weights[kept]
        if np.count_nonzero(np.diff(x)) < 4:
            return None
        shares = np.cumsum(weights) / weights.sum()
        low, high = x[np.searchsorted(shares, [0.005, 0.995])]
        grid = np.linspace(low, high, 100)
        # Harrell's knots. Few events, or separation, leave room only for fewer.
        choices = [[0.05, 0.35, 0.65, 0.95], [0.1, 0.5, 0.9], []]
        for places in choices[int(min(weights @ y, weights @ (1 - y)) < 50) :]:
            knots = np.unique(x[np.searchsorted(shares, places)])
            if (found := _logistic(columns := _spline(x, knots), y, weights)) is None:
                continue
            (params, covariance), basis, outcome = found, _spline(grid, knots), self.target.outcome
            if not outcome.binary:  # rows of several trials may be overdispersed
                counts = np.broadcast_to(outcome.counts, len(self.weights))[kept]
                scores = columns * weights * (y - _expit(params @ columns))
                covariance = covariance @ (scores / counts) @ scores.T @ covariance
            eta, reach = params @ basis, _Z * np.sqrt(np.sum(covariance @ basis * basis, 0))
            reach = reach if self.target.independent else reach * np.nan
            lines = {"predicted": grid, "observed": eta, "low": eta - reach, "high": eta + reach}
            return pd.DataFrame({name: _expit(own) for name, own in lines.items()})
        return None


def _expit(eta: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-eta)))


def _spline(x: Array, knots: Array) -> Array:
    """The (columns, rows) of a cubic spline that is straight beyond its outer knots."""
    if len(knots) < 3:
        return np.array([np.ones(len(x)), x])
    x, knots = ((own - knots[0]) / (knots[-1] - knots[0]) for own in (x, knots))
    cubes = np.maximum(x - knots[:, None], 0) ** 3
    bends = (cubes[:-1] - cubes[-1]) / (1 - knots[:-1, None])
    return np.vstack([np.ones(len(x)), x, bends[:-1] - bends[-1]])


def _logistic(columns: Array, y: Array, weights: Array) -> tuple[Array, Array] | None:
    """The coefficients and their covariance, or None if they have no finite estimate."""
    params = np.zeros(len(columns))
    for _ in range(25):
        mean = _expit(params @ columns)
        information = (columns * (weights * mean * (1 - mean))) @ columns.T
        if not np.isfinite(information).all() or not np.linalg.cond(information) < 1e12:
            return None
        covariance = np.linalg.inv(information)
        params = params + (step := covariance @ (columns @ (weights * (y - mean))))
        if np.abs(step @ columns).max() < 1e-6:
            return params, covariance
    return None
