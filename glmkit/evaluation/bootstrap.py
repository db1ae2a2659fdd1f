"""The bootstrap distribution of a fit's coefficients."""

from collections import Counter

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import DataWarning, NotAvailableError, check_choice, check_number, warn
from glmkit.evaluation.replicates import Replicates
from glmkit.fitting.record import Record
from glmkit.inference.intervals import bounds_frame
from glmkit.report.table import Table


def _percentiles(values: Array, level: float) -> Array:
    """Each column's bounds. Beside an infinite replicate nothing is interpolated."""
    bounds, shares = np.full((values.shape[1], 2), np.nan), np.array([1 - level, 1 + level]) / 2
    for own, column in zip(bounds, values.T, strict=True):
        if len(known := column[~np.isnan(column)]) > 1:
            smooth = np.quantile(known, shares, method="weibull")
            own[:] = np.where(np.isfinite(smooth), smooth, np.quantile(known, shares, method="inverted_cdf"))
    return bounds


class Bootstrap(Table):
    """The coefficients of a fit in every bootstrap sample. As a table, their errors and percentile intervals.

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).bootstrap(200, seed=1).replicates.shape
    (200, 2)
    """

    @quietly
    def __init__(
        self, estimates: pd.Series, values: Array, chosen: pd.Series | None, notes: list[str]
    ) -> None:
        self._names, self._values, self._chosen = list(estimates.index), values, chosen
        finite = pd.DataFrame(np.where(np.isfinite(values), values, np.nan), columns=self._names)
        self._errors = finite.std()
        frame = pd.DataFrame(
            {"Estimate": estimates, "Bias": finite.mean() - estimates, "Std. Error": self._errors}
        )
        frame = frame.join(self.confint())
        if np.isinf(values).any():
            frame["Infinite"] = np.isinf(values).sum(0)
            notes = [
                *notes,
                "The bias and the error leave out infinite replicates. The intervals count them.",
            ]
        if (missing := np.isnan(values).sum(0)).any():
            frame["Missing"] = missing
        if chosen is not None:
            shares = ", ".join(f"{term} {share:.0%}" for term, share in chosen.items())
            notes = [
                *notes,
                f"A term that is not chosen has coefficients of 0. How often each was chosen: {shares}.",
            ]
        super().__init__(
            frame, title=["Bootstrap, with percentile intervals", ""], notes=["", *notes], digits=4
        )

    @property
    def replicates(self) -> pd.DataFrame:
        """A row for each sample: ±inf under separation, and NaN where there is no estimate."""
        return pd.DataFrame(
            self._values, pd.RangeIndex(1, len(self._values) + 1, name="repeat"), self._names, copy=True
        )

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each coefficient's finite replicates."""
        return self._errors.copy()

    @property
    def chosen(self) -> pd.Series:
        """For a fit that a search chose, the share of samples in which it chose each term."""
        if self._chosen is None:
            raise NotAvailableError(
                "This fit's terms were not chosen by a search. Bootstrap the result of step()."
            )
        return self._chosen.copy()

    @quietly
    def confint(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """Percentile intervals.

        Parameters
        ----------
        level : float
        exponentiate : bool
            Give odds or rate ratios.

        Examples
        --------
        >>> import glmkit as gk
        >>> list(gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).bootstrap(200, seed=1).confint(0.9))
        ['5 %', '95 %']
        """
        check_number("level", level, 0, 1)
        check_choice("exponentiate", exponentiate, (False, True))
        bounds = _percentiles(self._values, level)
        return bounds_frame(np.exp(bounds) if exponentiate else bounds, self._names, level)


def _recoded(whole: Record, own: Record) -> set[str]:
    """The factors whose coefficients change their meaning, since a sample lacks their reference level."""
    found = set()
    for name, variable in own.layout.variables.items():
        if (known := whole.layout.variables.get(name, variable)).levels != variable.levels:
            reference = known.coding(False).reference
            if reference is None or known.levels[reference] not in variable.levels:
                found.add(name)
    return found


def _by_name(whole: Record, own: Record, searched: bool) -> Array:
    """A sample's estimates in the places of the whole fit's, where they mean the same."""
    found = dict(zip(own.names, own.estimates[own.shown].tolist(), strict=True))
    values, recoded = np.array([found.get(name, np.nan) for name in whole.names]), _recoded(whole, own)
    # Another reference also moves the intercept, and every term that the factor is crossed with.
    moved = [set(term) for term in own.formula.terms if recoded.intersection(term)]
    values[whole.null_parameters[whole.shown] & bool(recoded)] = np.nan
    for position, term in enumerate(whole.formula.terms):
        places = whole.term_parameters(position)[whole.shown]
        if any(set(term) <= other for other in moved):
            values[places] = np.nan
        elif searched and own.formula.find(term) is None and not _is_constant(own, term):
            values[places] = 0
    return values if own.response.labels == whole.response.labels else values + np.nan


def _is_constant(record: Record, term: tuple[str, ...]) -> bool:
    return record.recipe.selection is not None and not set(record.recipe.selection.left_out).isdisjoint(term)


@quietly
def bootstrap(record: Record, repeats: int, seed: int | None) -> Bootstrap:
    samples = Replicates(record, repeats, seed, "bootstrap()")
    widest = record.recipe.selection.widest if record.recipe.selection else None
    labels = dict(zip(map(frozenset, widest.terms), widest.labels, strict=True)) if widest else {}
    values, times, fitted = (
        np.full((samples.repeats, len(record.names)), np.nan),
        Counter[frozenset[str]](),
        0,
    )
    for batch in samples.batches(rescaled=False):
        if batch.params is not None:
            values[batch.numbers] = np.where(record.finite, batch.params, np.nan)[:, record.shown]
        elif own := batch.record:
            fitted += 1
            times.update(map(frozenset, own.formula.terms))
            values[batch.numbers] = _by_name(record, own, widest is not None)
            lost = np.isnan(values[batch.numbers[0]]) & record.finite[record.shown]
            samples.log["recoded"] += bool(lost.any()) and own.solution.divergence is None
    if troubles := samples.troubles():
        warn(" ".join(troubles), DataWarning)
    chosen = None
    if widest:
        chosen = pd.Series(
            {label: times[term] / fitted for term, label in labels.items()}, name="chosen", dtype=float
        )
        chosen = chosen.sort_values(ascending=False, kind="stable")
    return Bootstrap(
        pd.Series(record.estimates[record.shown], list(record.names)), values, chosen, samples.notes()
    )
