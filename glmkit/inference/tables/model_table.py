"""Models ranked by an information criterion, with their weights and averaged coefficients."""

from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from glmkit.arrays import quietly
from glmkit.errors import ConvergenceWarning, NotAvailableError, check_choice, check_number, listing, warn
from glmkit.fitting.penalty import CRITERIA
from glmkit.inference.effects.delta import Estimates
from glmkit.inference.effects.table import (
    EstimateTable,
    Keys,
    Outline,
    Wording,
    statistic_letter,
    wald_numbers,
)
from glmkit.inference.tables.candidates import Candidates
from glmkit.inference.tables.lines import forest_labels, label_columns, merged
from glmkit.lazy import cached_property
from glmkit.report.cells import Column, Grid
from glmkit.report.markup import HTML
from glmkit.report.table import Table
from glmkit.report.text import counted, table_text

FitType = TypeVar("FitType")
_SHOWN = 20


def criterion_name(criterion: Any) -> str:
    check_choice(
        "criterion", name := criterion.lower() if isinstance(criterion, str) else criterion, CRITERIA
    )
    return str(name)


class ModelTable(Table, Generic[FitType]):
    """Models with the best first. `to_frame()` has ``df log_lik criterion delta weight``.

    On the screen it shows the best 20. The frame and the exports have them all.

    Examples
    --------
    >>> import glmkit as gk
    >>> table = gk.lm("mpg ~ wt + hp + drat", gk.datasets.load("mtcars")).all_subsets()
    >>> table.best.formula, table.term_weights.round(2).to_dict()
    ('mpg ~ wt + hp', {'wt': 1.0, 'hp': 0.99, 'drat': 0.39})
    """

    @quietly
    def __init__(self, candidates: Candidates, criterion: str, most_delta: float = np.inf) -> None:
        self._candidates, self._criterion, self._most_delta = candidates, criterion, most_delta
        misfit, count = candidates.parts
        criteria = misfit + candidates.record.penalty(criterion)(count)
        self._criteria = criteria = np.where(np.isfinite(criteria), criteria, np.nan)
        if np.isnan(criteria).all():
            raise NotAvailableError(f"No model has a finite {CRITERIA[criterion]}. Use smaller models.")
        delta, order = criteria - np.nanmin(criteria), np.argsort(criteria, kind="stable")
        order = order if most_delta == np.inf else order[delta[order] <= most_delta]
        weights = np.exp(-delta[order] / 2)
        weights /= np.nansum(weights)
        self._order, self._weights = order[ranked := np.isfinite(weights)], weights[ranked]
        columns = {"df": count, "log_lik": -misfit / 2, "criterion": criteria, "delta": delta}
        frame = pd.DataFrame({name: own[order] for name, own in columns.items()} | {"weight": weights})
        notes, self._listed = list(candidates.notes), order.tolist()
        if unranked := [candidates.names[model] for model in order[~ranked]]:
            notes.append(
                f"Not ranked: {listing(unranked, 3)}. Such a model did not converge, has too many parameters "
                "for its rows, or has no design effects."
            )
            warn(notes[-1], ConvergenceWarning)
        super().__init__(frame.set_axis([candidates.names[model] for model in order]), notes=notes)

    @cached_property
    def best(self) -> FitType:
        """The fit with the least criterion. After `all_subsets`, cross-validation repeats its choice."""
        fit: FitType = self._candidates.fit(int(self._order[0]), self._criteria)
        return fit

    @property
    def term_weights(self) -> pd.Series:
        """For each term, the sum of the weights of the models that have it, with the largest first."""
        sums = self._weights @ self._candidates.present[self._order]
        weights = pd.Series(
            sums, list(map(self._candidates.record.formula.label, self._candidates.terms)), name="weight"
        )
        return weights.sort_values(ascending=False, kind="stable")

    def within(self, delta: float) -> "ModelTable[FitType]":
        """The models whose criterion is at most `delta` above the least, with weights that again sum to 1.

        Examples
        --------
        >>> import glmkit as gk
        >>> table = gk.lm("mpg ~ wt + hp + drat", gk.datasets.load("mtcars")).all_subsets()
        >>> table.within(2).to_frame()["weight"].round(2).to_dict()
        {'wt + hp': 0.61, 'wt + hp + drat': 0.39}
        """
        check_number("delta", delta, 0, closed=True)
        return ModelTable(self._candidates, self._criterion, min(delta, self._most_delta))

    def _changing(self) -> set[frozenset[str]]:
        """The terms whose meaning changes from model to model, with an interaction that only some of them have."""
        sets, present = list(map(frozenset, self._candidates.terms)), self._candidates.present[self._order]
        return {
            term
            for i, term in enumerate(sets)
            for j, higher in enumerate(sets)
            if term < higher and 0 < present[present[:, i], j].sum() < present[:, i].sum()
        }

    @quietly
    def average(self, level: float = 0.95) -> EstimateTable:
        """The coefficients averaged by the models' weights, with 0 where a model lacks one.

        The error is √Σw(se² + (b − b̄)²), which takes in the differences between the models.

        Parameters
        ----------
        level : float
            The intervals' coverage.

        Returns
        -------
        EstimateTable
            A main effect is ``flagged`` if only some of its models have an interaction with it.

        Examples
        --------
        >>> import glmkit as gk
        >>> table = gk.lm("mpg ~ wt + hp + drat", gk.datasets.load("mtcars")).all_subsets()
        >>> table.average().to_frame()["estimate"].round(2).tolist()
        [34.17, -3.64, -0.03, 0.63]
        """
        check_number("level", level, 0, 1)
        candidates, weights = self._candidates, self._weights
        found, kept = candidates.coefficients(self._order, weights), candidates.present[self._order].any(0)
        places: dict[Any, int] = {
            frozenset(term): place for place, term in enumerate(candidates.terms) if kept[place]
        }
        lines = [own for own in found.lines.values() if not own.is_slope or own.group in places]
        lines = merged([sorted(lines, key=lambda own: places.get(own.group, -1))])
        numbers = np.array([found.numbers[line.place] for line in lines]).reshape(-1, 3, len(weights))
        estimates, errors, inverse_df = numbers.swapaxes(0, 1)
        value = np.where(np.isfinite(estimates).all(1), estimates @ weights, np.nan)
        error = np.sqrt((errors**2 + (estimates - value[:, None]) ** 2) @ weights)
        # Robust fits keep their t tests, each by its share of the variance.
        shares, changing = errors**2 * weights, self._changing()
        df = shares.sum(1) / np.nansum(shares * inverse_df, 1)
        averaged = Estimates(value, error, df, np.zeros(len(lines), dtype=int))
        flagged = [line.group in changing for line in lines]
        marked = [replace(own, term=own.term + " †" * flag) for own, flag in zip(lines, flagged, strict=True)]
        notes = [
            f"A coefficient counts as 0 in a model that lacks it. The weights are from the {CRITERIA[self._criterion]}."
        ]
        if any(flagged):
            notes.append(
                "† Averaged over models with and without its interaction, in which it means different things."
            )
        notes += ["NA: in some model, separation leaves no finite estimate."] * bool(np.isnan(value).any())
        title = f"Coefficients averaged over {counted(len(weights), 'model', ',')}"
        wording = Wording("estimate", title, notes, level, letter=statistic_letter(averaged))
        outline = Outline(*forest_labels(marked), columns=[("", own) for own in label_columns(marked)])
        keys: Keys = [("term", [line.full_name for line in lines]), ("flagged", flagged)]
        return EstimateTable(keys, wald_numbers(averaged, level), wording, outline)

    def _content(self, most: int | None = None) -> tuple[list[str], Grid, list[str]]:
        frame, name = self._frame.iloc[:most], CRITERIA[self._criterion]
        whole = (frame["df"].dropna() % 1 == 0).all()
        forms = {
            "df": ".0f" if whole else ".2f",
            "logLik": ".2f",
            name: ".2f",
            "delta": ".2f",
            "weight": ".3f",
        }
        columns = [
            Column(heading, ["NA" if np.isnan(value) else format(value, form) for value in column.tolist()])
            for (heading, form), (_, column) in zip(forms.items(), frame.items(), strict=True)
        ]
        notes = list(self._notes)
        if hidden := len(self._frame) - len(frame):
            rest = self._weights[len(frame) :].sum()
            notes.insert(
                0, f"Not shown: {counted(hidden, 'more model', ',')}, with a weight of {rest:.3f} in all."
            )
        title = f"Models of {self._candidates.record.response.name}, ranked by {name}"
        title += f", with delta up to {self._most_delta:g}" * (self._most_delta < np.inf)
        return (
            [title, ""],
            Grid(list(map(self._candidates.label, self._listed[:most])), columns),
            [""] * bool(notes) + notes,
        )

    def __repr__(self) -> str:
        return table_text(*self._content(_SHOWN))

    def _repr_html_(self) -> str:
        return HTML.document(HTML.table(*self._content(_SHOWN)))
