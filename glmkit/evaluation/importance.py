"""Which coefficients and terms matter most."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, NotAvailableError, check_choice, check_number, listing
from glmkit.evaluation.scored import read_data, scored_rows
from glmkit.evaluation.scores import Forecast, row_losses
from glmkit.fitting import predict
from glmkit.fitting.record import Record
from glmkit.inference.comparison.nested import Parent
from glmkit.inference.comparison.tests import Tests
from glmkit.plots.importance import draw_importance
from glmkit.plots.style import Axes
from glmkit.report.progress import progress
from glmkit.report.table import Table
from glmkit.report.text import counted
from glmkit.seeds import random_generator

_VERB = "importance()"


class Importance(Table):
    """A Table whose column `importance` has the largest first."""

    def __init__(self, columns: dict[str, Any], names: Sequence[str], measure: str, notes: list[str]) -> None:
        frame = pd.DataFrame(columns, pd.Index(names, dtype="str"))
        frame = frame.sort_values("importance", ascending=False, kind="stable")
        notes = ["", *notes] if notes else []
        super().__init__(frame, title=[f"Importance: {measure}", ""], notes=notes, digits=4)
        self._measure = measure

    def plot(self, most: int = 25, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the `most` important rows as bars.

        Parameters
        ----------
        most : int
            How many rows to draw.
        ax : Axes, optional
            Where to draw.

        Examples
        --------
        >>> import glmkit as gk
        >>> ax = gk.lm("mpg ~ .", gk.datasets.load("mtcars")).importance().plot(most=5)
        """
        check_number("most", most, 1, closed=True, whole=True)
        names, values = list(self._frame.index), self._frame["importance"].to_numpy()
        spread = self._frame["std_dev"].to_numpy() if "std_dev" in self._frame else None
        return draw_importance(names, values, spread, self._measure, most, ax)


def _by_statistic(record: Record) -> Importance:
    slopes = np.flatnonzero(~record.null_parameters[record.shown])  # neither intercepts nor thresholds
    positions, names = record.shown[slopes], [record.names[position] for position in slopes]
    sizes, measure = record.model.coefficient_sizes(record)
    notes, estimated = [], record.solution.estimated[positions]
    if aliased := [name for name, known in zip(names, estimated, strict=True) if not known]:
        notes.append(f"Aliased: {listing(aliased)}.")
    if diverging := [names[i] for i in np.flatnonzero(estimated & ~record.finite[positions])]:
        notes.append(f"Separation leaves no statistic for {listing(diverging)}. Use method='deviance'.")
    return Importance({"importance": sizes[positions]}, names, measure, notes)


def _by_deviance(record: Record) -> Importance:
    """As in type II tests, a term is dropped from the model without the terms that contain it."""
    verb = "importance(method='deviance')"
    parent = Parent.of(record.require("a likelihood", verb), verb)
    smaller, larger = parent.partial_models(record.formula)
    with progress("importance"):
        pairs = (record.model.tests or Tests)(record).compare(parent, smaller, larger)
    df, change, penalised = pairs.df, pairs.change, record.likelihood.is_penalised
    nested = bool((larger != parent.without([])).any())
    notes = ["A term is dropped after the interactions that contain it, as in type II tests."] * nested
    if np.isnan(change).any():
        notes.append("NA marks a model that did not converge.")
    measure = f"rise in {'penalised ' * penalised}deviance without the term"
    return Importance({"importance": change, "Df": df.astype(int)}, record.formula.labels, measure, notes)


def _by_permutation(record: Record, data: Any, repeats: int, seed: int | None) -> Importance:
    check_number("repeats", repeats, 1, closed=True, whole=True)
    if record.groups and record.groups.reads_response:
        raise NotAvailableError("Shuffling the rows would break up their sets. Use method='deviance'.")
    generator, scored = random_generator(seed), scored_rows(record, read_data(record, data), None, _VERB)
    rows, target, weights = scored.rows, scored.target, scored.target.outcome.weights
    beta = record.likelihood.split(record.solution.params)[0]
    eta = rows.per_row(lambda block: block.predictor(beta))

    def loss(predictor: Array) -> float:
        losses = row_losses(target, Forecast.of(predict.means(record, predictor)).values)
        return float(np.average(losses, weights=weights))

    def shuffled() -> Array:
        """The rows in a random order. Weighted rows are drawn in proportion to their counts."""
        counts = weights if target.classes else target.outcome.frequencies
        if counts is None:
            return generator.permutation(rows.size)
        return generator.choice(rows.size, rows.size, p=counts / counts.sum())

    def term_predictor(span: slice) -> Array:
        own = np.zeros_like(beta)
        own[:, span] = beta[:, span]
        return rows.per_row(lambda block: block.x.times(own))

    intact, rises = loss(eta), np.zeros((len(record.layout.spans), repeats))
    with progress("importance", len(rises)) as bar:
        for rise, span in zip(rises, record.layout.spans, strict=True):
            if beta[:, span].any():
                part = term_predictor(span)
                rise[:] = [loss(eta + (part[:, shuffled()] - part)) - intact for _ in rise]
            bar.advance()
    spread = rises.std(1, ddof=1) if repeats > 1 else np.full(len(rises), np.nan)
    which = counted(rows.size, "training row" if data is None else "row")
    notes = [f"The mean and the standard deviation of {counted(repeats, 'shuffle')} of {which}."]
    if scored.skipped:
        notes.append(f"{counted(scored.skipped, 'row')} could not be scored.")
    if any(len(term) > 1 for term in record.formula.terms):
        notes.append("With interactions, each term's share depends on the coding. Compare method='deviance'.")
    measure = f"rise in {'log loss' if target.classes else 'mean deviance'} when the term is shuffled"
    return Importance({"importance": rises.mean(1), "std_dev": spread}, record.formula.labels, measure, notes)


@quietly
def importance(record: Record, method: str, data: Any, repeats: int | None, seed: int | None) -> Importance:
    """Rank the coefficients by their statistics, or the terms by what the model loses without them."""
    check_choice("method", method, ("statistic", "deviance", "permutation"))
    if method == "permutation":
        return _by_permutation(record, data, 10 if repeats is None else repeats, seed)
    for name, value in (("data", data), ("repeats", repeats), ("seed", seed)):
        if value is not None:
            raise GlmkitError(f"{name}= goes with method='permutation', not {method!r}. Leave it out.")
    return _by_statistic(record) if method == "statistic" else _by_deviance(record)
