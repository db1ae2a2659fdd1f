"""The table of estimates with their tests and intervals, which every delta-method verb gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import critical_value, two_sided
from glmkit.families import Family
from glmkit.inference.effects.delta import Estimates
from glmkit.inference.effects.grid import value_text
from glmkit.plots.forest import Forest, Series, draw_forest
from glmkit.report.cells import Column, Grid
from glmkit.report.estimates import capitalised, even_decimals, interval_text, p_text, percent
from glmkit.report.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Keys = Sequence[tuple[str, Sequence[Any]]]
Numbers = dict[str, Array]


@quietly
def wald_numbers(found: Estimates, level: float, ratios: bool = False, critical: Any = None) -> Numbers:
    """Tests and intervals. A positive ratio is judged on the log scale, where its estimate is nearer to normal."""
    estimate, error = found.value, found.error
    logged = ratios & (estimate > 0)
    centre, spread = np.where(logged, np.log(estimate), estimate), np.where(logged, error / estimate, error)
    statistic = np.where(error == 0, np.nan, (centre - (ratios & ~logged)) / spread)
    reach = (critical_value(level, found.df) if critical is None else critical) * spread
    ends = centre + np.array([[-1], [1]]) * np.where(error == 0, 0, reach)
    low, high = np.where(logged, np.exp(ends), ends)
    tests = {"statistic": statistic, "p_value": two_sided(statistic, found.df)}
    return {"estimate": estimate, "std_error": error, **tests, "conf_low": low, "conf_high": high}


@quietly
def mean_numbers(found: Estimates, level: float, family: Family) -> Numbers:
    """Intervals on the scale of the family's link, so that they stay inside the mean's range."""
    link, edges = family.link, np.sort(family.edges) + 0.0
    centre = link(found.value)
    reach = critical_value(level, found.df) * found.error / np.abs(link.derivative(centre))
    ends = np.sort(link.inverse(np.clip([centre - reach, centre + reach], *edges)), axis=0)
    low, high = np.where(found.error == 0, found.value, ends)
    return {"estimate": found.value, "std_error": found.error, "conf_low": low, "conf_high": high}


@dataclass(frozen=True)
class Wording:
    """What the estimates are called, and all else that the table says of them."""

    name: str
    title: str
    notes: Sequence[str]
    level: float
    ratios: bool = False
    # The letter of the test statistic.
    letter: str = "z"
    simultaneous: bool = False

    @property
    def interval(self) -> str:
        return f"{'Joint ' * self.simultaneous}{percent(self.level)} CI"


def statistic_letter(found: Estimates) -> str:
    return "t" if np.isfinite(found.df).any() else "z"


@dataclass(frozen=True)
class Outline:
    """How a forest plot arranges the rows: each one's heading and label, and any remark on a heading.

    A `subtitle` says what all rows share. The printed table is then labelled by other `columns` than the frame.
    """

    groups: Sequence[str]
    labels: Sequence[str]
    remarks: Mapping[str, str] = field(default_factory=dict)
    subtitle: str = ""
    columns: Keys = ()


def _key_column(heading: str, values: Sequence[Any]) -> Column:
    texts = [value_text(value) for value in values]
    if len(set(texts)) < len(set(values)):
        texts = list(map(str, values))
    column = Column(heading, texts)
    return column.to_the_left() if any(isinstance(value, str) for value in values[:1]) else column


class EstimateTable(Table):
    """Estimates with their standard errors, tests and intervals.

    `to_frame()` gives the columns that name the rows, and then
    ``estimate std_error statistic p_value conf_low conf_high``.

    Examples
    --------
    >>> import glmkit as gk
    >>> table = gk.lm("mpg ~ wt + hp", gk.datasets.load("mtcars")).estimate("100 * hp")
    >>> table.to_frame().round(2)
           term  estimate  std_error  statistic  p_value  conf_low  conf_high
    0  100 * hp     -3.18        0.9      -3.52      0.0     -5.02      -1.33
    """

    def __init__(
        self, keys: Keys, numbers: Numbers, wording: Wording, outline: Outline | None = None
    ) -> None:
        # A user's variable may share its name with one of the numbers.
        columns = [*keys, *numbers.items()]
        super().__init__(
            pd.DataFrame(dict(enumerate(own for _, own in columns))).set_axis(
                [name for name, _ in columns], axis=1
            )
        )
        self._keys, self._numbers, self._wording, self._outline = keys, numbers, wording, outline

    @property
    def _heading(self) -> str:
        return "\n".join([self._wording.title, self._outline.subtitle if self._outline else ""]).strip()

    def _texts(self, figures: int) -> list[list[str]]:
        """Each row's estimate, error and bounds."""
        own = self._numbers
        numbers = np.column_stack([own[name] for name in ("estimate", "std_error", "conf_low", "conf_high")])
        with np.errstate(all="ignore"):
            return even_decimals(numbers, own["conf_high"] - own["conf_low"], self._wording.ratios, figures)

    def _content(self) -> tuple[list[str], Grid, list[str]]:
        wording, texts = self._wording, self._texts(3)
        columns = [_key_column(*key) for key in (self._outline and self._outline.columns) or self._keys]
        count = len(columns)
        columns += [
            Column(capitalised(wording.name), [own[0] for own in texts]),
            Column("SE", [own[1] for own in texts]),
        ]
        if "statistic" in self._numbers:
            statistics = self._numbers["statistic"][:, None]
            shown = even_decimals(statistics, statistics[:, 0], False, decimals=2)
            columns.append(Column(wording.letter, [own for (own,) in shown]))
            columns.append(Column("p-value", [p_text(p, 4) for p in self._numbers["p_value"].tolist()]))
        columns.append(Column(wording.interval, [interval_text(*own[2:]) or "NA" for own in texts]))
        for row in np.flatnonzero(self._numbers["std_error"] == 0) if "statistic" in self._numbers else ():
            for column in columns[count + 1 :]:  # a value set against itself has no test
                column.cells[row] = ""
        return [*self._heading.split("\n"), ""], Grid(None, columns), ["", *wording.notes]

    def plot(self, ax: "Axes | None" = None) -> "Axes | Figure":
        """A forest plot with the numbers beside it. Ratios get a log axis.

        Parameters
        ----------
        ax : Axes, optional

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("breaks ~ wool + tension", gk.datasets.load("warpbreaks"))
        >>> fit.pairwise("tension").plot().get_xlabel()
        'Difference'
        """
        wording, outline, own = self._wording, self._outline, self._numbers
        if outline is None:
            labels = [
                ", ".join(map(value_text, row)) for row in zip(*(key[1] for key in self._keys), strict=True)
            ]
            outline = Outline([""] * len(labels), labels)
        order = np.argsort(pd.factorize(np.array(outline.groups, dtype=object))[0], kind="stable")
        numbers = np.column_stack([own["estimate"], own["conf_low"], own["conf_high"]])
        texts = [f"{own[0]} {interval_text(*own[2:])}".strip() for own in self._texts(2)]
        groups, labels, texts = (
            [column[row] for row in order] for column in (outline.groups, outline.labels, texts)
        )
        name, ratios = capitalised(wording.name), wording.ratios and not (numbers < 0).any()
        series, heading = [Series(name, numbers[order], texts)], f"{name} ({wording.interval})"
        return draw_forest(
            Forest(groups, labels, series, ratios, heading, name, self._heading, outline.remarks), ax
        )
