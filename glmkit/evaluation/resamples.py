"""The result of cross-validation, summarised as caret's ``resamples`` does."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, check_choice, names_in
from glmkit.plots import resamples
from glmkit.plots.style import Axes, Figure
from glmkit.report.markup import Markup
from glmkit.report.table import Exportable, Report, Table

_KEYS = ["model", "repeat", "fold"]
_COLUMNS = ["Min.", "1st Qu.", "Median", "Mean", "3rd Qu.", "Max.", "NA's"]


@quietly
def _summarise(values: Array) -> list[float]:
    known = values[~np.isnan(values)]
    if not len(known):
        return [*[np.nan] * 6, len(values)]
    low, lower, median, upper, high = np.quantile(known, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return [low, lower, median, float(known.mean()), upper, high, len(values) - len(known)]


class CrossValidation(Exportable):
    """The held-out scores of one or more models. It prints and exports as a Table does.

    Attributes
    ----------
    notes : tuple of str
        What was done about dropped rows and difficult folds.
    """

    def __init__(self, scores: pd.DataFrame, headline: list[str], description: str, notes: list[str]) -> None:
        self._scores, self._headline, self._description = scores, headline, description
        self._models, self.notes = list(scores["model"].unique()), tuple(notes)

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each `model`, `repeat` and `fold`, with a column for each metric."""
        return self._scores.copy(deep=False)

    def _by_model(self, metric: str) -> Array:
        return np.asarray(self._scores[metric].to_numpy().reshape(len(self._models), -1))

    def _summary(self, metric: str) -> pd.DataFrame:
        return pd.DataFrame(map(_summarise, self._by_model(metric)), self._models, _COLUMNS)

    def to_frame(self) -> pd.DataFrame:
        """Every metric's quartiles, mean and count of undefined folds, by metric and model.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("mpg ~ wt", gk.datasets.load("mtcars"))
        >>> list(gk.cross_validate(fit, folds=4, seed=1).to_frame())
        ['Min.', '1st Qu.', 'Median', 'Mean', '3rd Qu.', 'Max.', "NA's"]
        """
        metrics = self._scores.columns.drop(_KEYS)
        return pd.concat({metric: self._summary(metric) for metric in metrics}, names=["metric", "model"])

    def plot(
        self, metrics: str | Sequence[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure | Axes":
        """Draw each model's scores as a box plot, with their mean.

        Parameters
        ----------
        metrics : str or list of str, optional
            Columns of `scores`; those of the printout unless given.
        ax : Axes, optional
            Where to draw a single metric.

        Returns
        -------
        Figure or Axes
            The Axes if `metrics` is one name.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("mpg ~ wt", gk.datasets.load("mtcars"))
        >>> ax = gk.cross_validate(fit, folds=4, seed=1).plot("rmse")
        """
        names = self._headline if metrics is None else names_in("metrics", metrics)
        for name in names:
            check_choice("metrics", name, self._scores.columns.drop(_KEYS).tolist())
        if ax is not None and len(names) > 1:
            raise GlmkitError(f"ax= holds one panel. Name its metric, as in plot({names[0]!r}, ax=ax).")
        if ax is not None or isinstance(metrics, str):
            return resamples.draw_scores(self._models, self._by_model(names[0]), names[0], ax)
        by_metric = {name: self._by_model(name) for name in names}
        return resamples.scores_figure(self._models, by_metric, self._description)

    def _report(self) -> Report:
        models, count = ", ".join(map(str, self._models)), len(self._scores) // len(self._models)
        parts: list[str | Table] = [f"Models: {models}\nNumber of resamples: {count} ({self._description})"]
        summaries, notes = {metric: self._summary(metric) for metric in self._headline}, list(self.notes)
        if any(summary["NA's"].any() for summary in summaries.values()):
            notes.append(
                "NA's counts the folds in which a score is undefined. The other columns leave them out."
            )
        for metric, summary in summaries.items():
            below = ["", *notes] if notes and metric == self._headline[-1] else []
            parts += ["", Table(summary, title=[metric], notes=below, digits=4)]
        return Report(parts)

    def __repr__(self) -> str:
        return repr(self._report())

    def _blocks(self, markup: Markup) -> list[str]:
        return self._report()._blocks(markup)
