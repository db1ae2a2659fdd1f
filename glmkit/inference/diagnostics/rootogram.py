"""How often each count occurs, beside how often the model expects it."""

import itertools
import math
from collections import ChainMap
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from glmkit import threads
from glmkit.arrays import Array, quantiles, quietly, uneven
from glmkit.errors import NotAvailableError, check_number
from glmkit.fitting.distribution import Distribution, is_whole, predictors
from glmkit.fitting.predict import training_rows
from glmkit.fitting.record import Record
from glmkit.plots.distribution import hanging_bars
from glmkit.report.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_VERB = "rootogram()"
_BARS, _MOST_COUNTS = 40, 500


class Rootogram(Table):
    """The result of ``fit.rootogram()``: ``count observed expected``.

    A line holds the counts from its own `count` up to the next line's, and the last holds all the rest.
    """

    def __init__(self, frame: pd.DataFrame, name: str, notes: list[str]) -> None:
        starts = frame["count"].tolist()
        spans = itertools.pairwise(starts)
        self._name = name
        self._labels = [*(f"{a}" if b == a + 1 else f"{a}-{b - 1}" for a, b in spans), f"{starts[-1]}+"]
        digits = 0 if is_whole(frame["observed"]) else 1
        cells = {
            "count": self._labels,
            "observed": [f"{value:.{digits}f}" for value in frame["observed"]],
            "expected": [f"{value:.1f}" for value in frame["expected"]],
        }
        super().__init__(
            frame, title=[f"Counts of {name}"], notes=notes, index=False, cells=pd.DataFrame(cells)
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Hang the observed frequencies from the expected ones, as square roots.

        A bar that ends below 0 is a count that occurs more often than the model expects.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("Days ~ Eth + Age", gk.datasets.load("quine"), family="poisson")
        >>> fit.rootogram().plot().get_xlabel()
        'Days'
        """
        observed, expected = (self._frame[name].to_numpy() for name in ("observed", "expected"))
        return hanging_bars(self._labels, observed, expected, self._name, ax)


def _starts(counts: Array, weights: Array, most: int | None) -> Array:
    """The least count in each bar. Zeros keep a bar to themselves."""
    if most is not None:
        return np.arange(most + 1)
    scaled = weights / weights.mean()
    low, top = (int(own) for own in quantiles(counts[counts > 0], (0, 0.99), scaled[counts > 0]))
    low, top = low if 2 * low > top > _BARS else 1, top + 1
    starts = np.arange(low, top + 1, math.ceil((top - low + 1) / _BARS))
    return np.array([0, *[1] * (low > 1), *starts])


@quietly
def rootogram(record: Record, most: int | None) -> Rootogram:
    if most is not None:
        check_number("most", most, 1, _MOST_COUNTS, closed=True, whole=True)
    own, groups, response = Distribution.of(record, _VERB), record.groups, record.response
    integrated = bool(groups and groups.drawn_afresh)
    new = training_rows(record, _VERB, not integrated)
    outcome, ones = own.single(new.rows.outcome), np.ones(new.rows.size)
    size, trials = ones * outcome.size, bool(response.labels) and not response.by_class
    counts = outcome.y * size
    if not ((trials and size.max() > 1) or record.family.counts) or not is_whole(counts):
        raise NotAvailableError(
            f"{_VERB} is for whole counts, or successes in several trials, and this fit of {response.name} "
            "has neither. Use plot(residuals='quantile'), or evaluate()."
        )
    counts, weights = np.rint(counts), ones if outcome.weights is None else outcome.weights / size
    starts = _starts(counts, weights, most if counts.any() else most or 1)
    starts = starts[starts <= size.max()] if trials else starts
    eta, below = predictors(record, new.rows), np.zeros(len(starts))
    nodes, spread = 1, 0 * ones
    if groups and integrated:  # each row takes its own even points, so that many rows need only a few
        nodes = int(np.clip(50_000 // len(ones), 2, 200))
        spread = np.sqrt(groups.unknown_variance(new.frame, new.rows))
    low, high = sorted(record.family.edges)
    # One call gives the chances below a count and below the next.
    listed = starts.tolist()
    asked = [start for start in listed[1:] if start % 2 or start - 1 not in listed[1:]]

    def totals(eta: Array, start: int) -> dict[int, Array]:
        possible = (start <= size) | (not trials)
        bounds = own.bounds(eta, replace(outcome, y=np.where(possible, start / size, 1)))
        return {start + step: np.where(possible, bounds[step], 1) @ weights for step in (0, 1)}

    for node in range(nodes):
        moved = eta + spread * scipy.special.ndtri((node + (uneven(len(ones)) + 0.5) % 1) / nodes)
        moved = moved.clip(low + 0.0, high) if integrated else eta
        found = ChainMap(*threads.each(partial(totals, moved), asked, parallel=len(ones) > 500))
        below[1:] += [found[start] / nodes for start in listed[1:]]
    frame = pd.DataFrame(
        {
            "count": starts,
            "observed": np.bincount(np.searchsorted(starts, counts, "right") - 1, weights, len(starts)),
            "expected": np.diff(below, append=weights.sum()).clip(min=0),
        }
    )
    if not (frame.observed[0] or frame.expected[0]):  # a count that cannot be 0
        frame = frame[1:].reset_index(drop=True)
    name = response.labels[1] if outcome.trials is not None else response.name
    name += " times its weight" * (outcome.trials is None and (trials or own.rates))
    return Rootogram(frame, name, groups.notes(False) if groups and integrated else [])
