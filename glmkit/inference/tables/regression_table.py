"""Models side by side, as a paper shows them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, NotAvailableError, check_choice, check_number, listing, warn_if_unused
from glmkit.fitting.record import Record
from glmkit.inference.comparison.anova_models import difference_in_data
from glmkit.inference.tables.columns import (
    NUMBERS,
    Intervals,
    ModelColumn,
    cell_texts,
    crude_parts,
    plural_scale,
    reading_notes,
)
from glmkit.inference.tables.counts import count_columns, line_counts
from glmkit.inference.tables.foot import Foot, foot_of
from glmkit.inference.tables.labels import Labels
from glmkit.inference.tables.lines import Line, Lines, by_levels, chosen, forest_labels, label_columns, merged
from glmkit.inference.tables.printout import printout_of, scale_name
from glmkit.plots.forest import Forest, draw_forest
from glmkit.report.cells import Column, Grid
from glmkit.report.estimates import capitalised, interval_text, p_equals, p_text, percent
from glmkit.report.progress import progress
from glmkit.report.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CRUDE = "Crude"
# A lone fit without a name is headed by what its estimates are.
UNNAMED = "Model 1"
_STARS = (0.1, 0.05, 0.01)


@dataclass(frozen=True)
class Options:
    """The arguments of `compare`."""

    exponentiate: bool
    level: float
    method: str | None
    crude: bool
    statistic: str
    p_values: bool
    stars: Any
    counts: bool
    keep: Any
    drop: Any
    labels: Any
    digits: int | None

    def __post_init__(self) -> None:
        for name in ("exponentiate", "crude", "p_values", "counts"):
            check_choice(name, getattr(self, name), (False, True))
        check_choice("statistic", self.statistic, ("interval", "se"))
        if self.digits is not None:
            check_number("digits", self.digits, 0, 12, closed=True, whole=True)
        for threshold in self.thresholds:
            check_number("stars", threshold, 0, 1)

    @property
    def by_error(self) -> bool:
        return self.statistic == "se"

    @property
    def thresholds(self) -> Sequence[Any]:
        if isinstance(self.stars, bool | np.bool_):
            return _STARS * bool(self.stars)
        return self.stars if isinstance(self.stars, list | tuple) else [self.stars]

    @property
    def intervals(self) -> Intervals:
        return Intervals(self.level, self.method or ("wald" if self.by_error else None))


def _remarks(record: Record, lines: Sequence[Line], options: Options) -> list[str]:
    printout, intervals = printout_of(record), options.intervals.name(record)
    tested = intervals != "no intervals"
    beside = "standard errors in brackets" if options.by_error and tested else intervals
    beside += f" and {printout.test_name} p-values" * (
        tested and (options.p_values or bool(options.thresholds))
    )
    beside += ", model-based covariance" * (tested and not record.recipe.robust)
    scale = plural_scale(record, options.exponentiate)
    remarks = [f"{printout.description()} model of {record.response.name}; {scale} with {beside}."]
    remarks += [" ".join(note.split()) for note in printout.notes(of_method=False)]
    return remarks + reading_notes(record, lines, options.exponentiate)


def _footnotes(remarks: Mapping[str, list[str]]) -> list[str]:
    """Each remark once, with the models that it concerns unless it concerns them all."""
    owners: dict[str, list[str]] = {}
    for name, own in remarks.items():
        for remark in dict.fromkeys(own):
            owners.setdefault(remark, []).append(name)
    return [
        capitalised(remark) if len(names) == len(remarks) else f"{', '.join(names)}: {remark}"
        for remark, names in owners.items()
    ]


class RegressionTable(Table):
    """Models side by side. `to_frame()` has each model's numbers under its name, by the coefficients' names.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.lm("mpg ~ wt + factor(cyl)", gk.datasets.load("mtcars"))
    >>> gk.compare(fit).to_frame()["Model 1"].round(1).loc["factor(cyl)6"].tolist()
    [-4.3, -7.1, -1.4]
    """

    def __init__(
        self,
        rows: Sequence[Line],
        models: Sequence[ModelColumn],
        counts: Mapping[str, dict[str, Array]],
        foot: Foot,
        notes: Sequence[str],
        scales: Mapping[str, str],
        options: Options,
    ) -> None:
        self._rows, self._models, self._counts, self._foot = rows, models, counts, foot
        self._scales, self._options = scales, options
        tested = options.p_values or bool(options.thresholds) or any(line.joint for line in rows)
        shown = [n for n in NUMBERS if {"std_error": options.by_error, "p_value": tested}.get(n, True)]
        columns, gap = dict[tuple[str, str], Array](), np.full(len(foot.rows), np.nan)
        for model in models:
            own = {name: np.r_[model.numbers[:, NUMBERS.index(name)], gap] for name in shown}
            own["estimate"][len(rows) :] = [row.values.get(model.name, np.nan) for row in foot.rows]
            own |= {kind: np.r_[values, gap] for kind, values in counts.get(model.name, {}).items()}
            columns |= {(model.name, name): values for name, values in own.items()}
        index = [*(line.full_name for line in rows), *(row.name for row in foot.rows)]
        super().__init__(pd.DataFrame(columns, index), notes=notes)

    def _count_columns(self) -> dict[str, list[Column]]:
        """Counts that agree wherever two models have them stand once, before the first model."""
        if not self._counts:
            return {}
        shared = {kind: values.copy() for kind, values in next(iter(self._counts.values())).items()}
        for own in self._counts.values():
            if own.keys() != shared.keys() or any(
                (np.abs(own[kind] - shared[kind]) > 1e-6).any() for kind in own
            ):
                return {name: count_columns(each) for name, each in self._counts.items()}
            shared = {kind: np.fmax(values, own[kind]) for kind, values in shared.items()}
        return {self._models[0].name: count_columns(shared)}

    def _model_columns(
        self, model: ModelColumn, texts: list[list[str]]
    ) -> Iterator[tuple[Column, list[str]]]:
        """Each column, with what stands under each cell."""
        options, pvalues = self._options, model.numbers[:, -1].tolist()
        blank = [""] * len(pvalues)
        joint = [bool(line and line.joint) for line in model.lines]
        stars = ["*" * sum(p < threshold for threshold in options.thresholds) for p in pvalues]
        estimates = [own[0] + marks for own, marks in zip(texts, stars, strict=True)]
        beside = [interval_text(*own[2:]) for own in texts]
        for row in np.flatnonzero(joint):
            test = "" if options.p_values or math.isnan(pvalues[row]) else p_equals(pvalues[row])
            estimates[row], beside[row] = (test + stars[row], "") if options.by_error else (stars[row], test)
        heading = self._scales[model.name] if [own.name for own in self._models] == [UNNAMED] else model.name
        if options.by_error:
            yield (
                Column(heading, estimates, marks=True),
                ["" if own[1] == "NA" else f"({own[1]})" for own in texts],
            )
        else:
            yield Column(heading, estimates, marks=True), blank
            if any(beside):
                yield Column(f"{percent(options.level)} CI", beside), blank
        if options.p_values:
            yield Column("p-value", ["" if math.isnan(p) else p_text(p) for p in pvalues]), blank

    def _content(self) -> tuple[list[str], Grid, list[str]]:
        foot, blank = [row for row in self._foot.rows if row.printed], [""] * len(self._rows)
        first, *others = label_columns(self._rows)
        columns = [(Column("", first), blank, [row.label for row in foot])]
        columns += [(Column("", cells, words=True), blank, []) for cells in others]
        counts = self._count_columns()
        for model, texts in zip(
            self._models, cell_texts(self._models, self._options.digits, self._options.by_error), strict=True
        ):
            columns += [(column, blank, []) for column in counts.get(model.name, [])]
            for place, (column, below) in enumerate(self._model_columns(model, texts)):
                columns.append((column, below, [] if place else [row.text(model.name) for row in foot]))
        doubled = [any(own) for own in zip(*(below for _, below, _ in columns), strict=True)]
        laid_out = []
        for column, below, bottom in columns:
            pairs = zip(column.cells, below, doubled, strict=True)
            cells = [cell for own, under, both in pairs for cell in (own, under)[: 1 + both]]
            whole = Column(column.heading, cells + (bottom or [""] * len(foot)), column.words, column.marks)
            laid_out.append(whole.to_the_left() if column.words else whole)
        return [], Grid(laid_out[0].cells, laid_out[1:], foot=len(foot)), ["", *self._notes]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A forest plot of the table's slopes, with a colour for each model and the numbers beside them.

        Parameters
        ----------
        ax : Axes, optional

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ smoke + factor(race)", gk.datasets.load("birthwt"), family="binomial")
        >>> gk.compare(fit, crude=True, exponentiate=True).plot().get_xlabel()
        'Odds ratio'
        """
        if not (rows := [row for row, line in enumerate(self._rows) if line.is_slope]):
            raise NotAvailableError("The table has no slope to plot. Add a term, or keep one.")
        options, names = self._options, set(self._scales.values())
        name = names.pop() if len(names) == 1 else "Ratio" if options.exponentiate else "Coefficient"
        groups, labels = forest_labels([self._rows[row] for row in rows])
        series = [
            model.series(own, rows)
            for model, own in zip(self._models, cell_texts(self._models, options.digits), strict=True)
        ]
        heading = f"{name} ({percent(options.level)} CI)"
        return draw_forest(Forest(groups, labels, series, options.exponentiate, heading, name), ax)


def _kept(record: Record) -> list[str]:
    """What stays in a crude fit beside its term."""
    groups = [term.text + " effects" * (term.kind == "absorbed") for term in record.formula.groups]
    return sorted(groups) + ["the offset"] * bool(record.recipe.request.offsets)


def _base(record: Record) -> tuple[Any, ...]:
    recipe = record.recipe
    offsets = sorted(node.text for node in recipe.request.offsets)
    return record.model.kind_without_groups, _kept(record), offsets, recipe.cov_type, recipe.request.cluster


def _crude_column(
    each: Mapping[str, Lines], rows: Sequence[Line], options: Options
) -> tuple[ModelColumn, list[str]]:
    """Every term alone, and what has to be said of those fits."""
    (name, first), *others = (
        (name, own.record.require("standard errors", "crude=True")) for name, own in each.items()
    )
    first.trained("crude=True")
    for other, record in others:
        reason = difference_in_data(first, record)
        if reason or _base(first) != _base(record):
            reason = reason or "they differ in family, offset, groups or covariance. Give each its own table."
            raise GlmkitError(
                f"{name} and {other} cannot share one column of crude estimates, since {reason}"
            )
    parts: list[tuple[Record, list[Line]]] = []
    for lines in each.values():
        done = {line.group for _, own in parts for line in own}
        parts += crude_parts(lines, [line for line in rows if line.group not in done])
    tests = options.p_values or bool(options.thresholds)
    kept = f" with {' and '.join(_kept(first))}" * bool(_kept(first))
    notes = [f"each term alone{kept}, on the same rows."]
    notes += [" ".join(own.split()) for record, _ in parts for own in printout_of(record).warnings()]
    return ModelColumn.of(CRUDE, rows, parts, options.intervals, options.exponentiate, tests), notes


@quietly
def regression_table(records: Mapping[str, Record], options: Options) -> RegressionTable:
    labels, ratios, tests = (
        Labels(options.labels),
        options.exponentiate,
        options.p_values or bool(options.thresholds),
    )
    if options.crude and CRUDE in records:
        raise GlmkitError(f"crude=True adds a column named {CRUDE!r}. Give that fit another name.")
    if all("standard errors" in record.lacks for record in records.values()) and not options.crude:
        given = {"level": options.level != 0.95, "method": options.method, "p_values": options.p_values}
        warn_if_unused("on fits without standard errors", **given, stars=options.thresholds)
    with progress("compare"):
        each = {
            name: Lines(by_levels(own, ratios), labels, ratios, options.counts)
            for name, own in records.items()
        }
        lines = {name: list(own) for name, own in each.items()}
        every = merged(list(lines.values()))
        # Crude estimates have no intercept or thresholds to set beside the others.
        rows = chosen(
            [line for line in every if line.is_slope or not options.crude], options.keep, options.drop
        )
        models, remarks, counts = [], {}, {}
        for name, own in each.items():
            models.append(
                model := ModelColumn.of(
                    name, rows, [(own.record, lines[name])], options.intervals, ratios, tests
                )
            )
            shown = list(filter(None, model.lines))
            remarks[name] = _remarks(own.record, shown, options)
            groups = {line.group for line in shown}
            hidden = {line.term: None for line in lines[name] if line.is_slope and line.group not in groups}
            remarks[name] += [f"Also adjusted for {listing(hidden, 40)}."] * bool(hidden)
            if options.counts:
                counts[name] = line_counts(own.record, model.lines)
                remarks[name] += ["The counts leave out the sampling weights."] * own.record.recipe.survey
        foot = foot_of(records, labels, options.by_error)
        notes = (
            _footnotes({name: own + foot.remarks.get(name, []) for name, own in remarks.items()}) + foot.notes
        )
        if options.crude:
            crude, said = _crude_column(each, rows, options)
            models.insert(0, crude)
            notes += [f"{CRUDE}: {note}" for note in dict.fromkeys(said) if note not in notes]
    labels.check_all_used()
    if thresholds := sorted(options.thresholds, reverse=True):
        notes.append(", ".join(f"{'*' * count} p < {own:g}" for count, own in enumerate(thresholds, 1)))
    scales = {name: capitalised(scale_name(record, ratios)) for name, record in records.items()}
    return RegressionTable(rows, models, counts, foot, notes, scales, options)
