"""The result of cross-validation, with its scores, their summaries and the predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, check_choice, names_in
from glmkit.evaluation.predictions import OutOfFold
from glmkit.plots import resamples
from glmkit.plots.style import Axes, Figure
from glmkit.report.markup import Markup
from glmkit.report.numbers import format_column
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


@quietly
def _cells(by_model: Array) -> list[str]:
    """One metric's mean and standard deviation for each model, over the folds in which it is defined."""
    known = [values[~np.isnan(values)] for values in by_model]
    pairs = np.array(
        [[own.mean() if len(own) else np.nan, own.std(ddof=1) if len(own) > 1 else np.nan] for own in known]
    )
    largest = np.abs(pairs[np.isfinite(pairs)]).max(initial=0)
    if largest == 0 or 1e-4 <= largest < 1e9:
        decimals = max(0, (3 if largest >= 1 else 2) - int(np.floor(np.log10(largest or 1))))
        texts = [f"{value:z.{decimals}f}" for value in pairs.ravel()]
    else:
        texts = [text.strip() for text in format_column(pairs.ravel(), 3)]
    return [
        "NA" if np.isnan(mean) else first if np.isnan(spread) else f"{first} ({second})"
        for (mean, spread), first, second in zip(pairs, texts[::2], texts[1::2], strict=True)
    ]


class CrossValidation(Exportable):
    """The held-out scores of one or more models. It prints and exports as a Table does.

    Attributes
    ----------
    notes : tuple of str
        What was done about dropped rows and difficult folds.
    """

    def __init__(
        self,
        scores: pd.DataFrame,
        printed: list[str],
        headline: list[str],
        description: str,
        notes: list[str],
        kept: OutOfFold,
    ) -> None:
        self._printed, self._kept = printed, kept
        self._scores, self._headline, self._description = scores, headline, description
        self._models, self.notes = list(scores["model"].unique()), tuple(notes)

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each `model`, `repeat` and `fold`, with a column for each metric."""
        return self._scores.copy()

    @property
    def metrics(self) -> pd.DataFrame:
        """The means of the printout: a row for each model, and a column for each of its metrics."""
        means = {metric: self._summary(metric)["Mean"] for metric in self._printed}
        return pd.DataFrame(means).rename_axis("model")

    @property
    def predictions(self) -> pd.DataFrame:
        """The out-of-fold predictions on the data's index, for each `model` and `repeat`, with their `fold`.

        `observed` and `predicted` are numbers: with two classes, the share and the probability of the positive
        one. More classes have `observed` labels and a `probability_` column each. Classes also have
        `predicted_class`, and weighted rows their `weight`. Beyond ten million, none are kept.
        """
        return self._kept.to_frame()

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
            Columns of `scores`; unless given, those chosen in `cross_validate`, or the main ones.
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
        count, notes = len(self._scores) // len(self._models), []
        cells = pd.DataFrame(
            {metric: _cells(self._by_model(metric)) for metric in self._printed}, self._models
        )
        for metric in self._printed:
            gaps = zip(self._models, np.isnan(self._by_model(metric)).sum(1), strict=True)
            if own := [f"{gap} for {model}" if self._models[1:] else str(gap) for model, gap in gaps if gap]:
                notes.append(f"Folds left out because {metric} is undefined: {', '.join(own)}.")
        notes += self.notes
        title = [f"Number of resamples: {count} ({self._description})", "Mean (SD) over the resamples", ""]
        return Report([Table(self.metrics, title=title, notes=["", *notes] if notes else [], cells=cells)])

    def __repr__(self) -> str:
        return repr(self._report())

    def _blocks(self, markup: Markup) -> list[str]:
        return self._report()._blocks(markup)
