"""Models side by side, as a paper shows them."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import check_choice, check_number
from glmkit.families import Binomial, NegativeBinomial, Poisson
from glmkit.fitting.record import Record
from glmkit.formula.layout import INTERCEPT, CodedTerm, Layout
from glmkit.inference.comparison.anova_models import difference_in_data
from glmkit.inference.intervals import default_method, interval_bounds
from glmkit.inference.tables.printout import gives_risks, printout_of
from glmkit.report.cells import Column, Grid
from glmkit.report.table import Table

_EXTRAS = "(extras)"
_FOOT = ("N", "AIC", "BIC", "ΔAIC")


def scale_name(record: Record, exponentiate: bool) -> str:
    """What the numbers shown for a model's slopes are."""
    family, link = record.family, record.model.link_name
    if not exponentiate:
        return "coefficient"
    if link == "logit":
        return "odds ratio"
    if link == "log" and (isinstance(family, Binomial) or gives_risks(record)):
        return "risk ratio"
    if link == "log":
        return "rate ratio" if isinstance(family, Poisson | NegativeBinomial) else "ratio of means"
    return "hazard ratio" if link == "cloglog" and not record.response.by_class else "exp(coefficient)"


def shown_intervals(record: Record, level: float, method: str | None) -> tuple[Array, str]:
    """The bounds that a fit can give, and their name. A loaded fit has no rows to profile."""
    check_number("level", level, 0, 1)
    check_choice("method", method, (None, "profile", "wald"))
    if "standard errors" in record.model.lacks or not record.solution.converged:
        return np.full((len(record.names), 2), np.nan), "no intervals"
    method = method or (default_method(record) if record.training else "wald")
    name = printout_of(record).interval_name(method)
    return interval_bounds(record, level, method), f"{100 * level:g}% {name} intervals"


@dataclass(frozen=True)
class _Line:
    """One row of one model. Lines with equal `group` and `key` share a row; a reference has no `position`."""

    outcome: str
    group: Hashable
    key: Hashable
    term: str
    level: str
    name: str
    position: int | None


def _term_lines(layout: Layout, term: CodedTerm, start: int, outcome: str, shift: int) -> Iterator[_Line]:
    variables = [layout.variables[name] for name in term.names]
    pairs = list(zip(variables, term.full, strict=True))
    by_level = all(v.kind == "number" or v.coding(full).matrix is None for v, full in pairs)
    group, lines = frozenset(term.names), []
    cells = itertools.product(*(v.column_suffixes(full) for v, full in reversed(pairs)))
    for column, cell in enumerate(cells, start):
        name, suffixes = layout.names[column], cell[::-1]
        # A contrast's suffix is no level, though it may look like one.
        level = ":".join(filter(None, suffixes)) if by_level else name
        key = by_level, frozenset(zip(term.names, suffixes, strict=True))
        lines.append(_Line(outcome, group, key, term.label, level, name, column + shift))
    first, full = pairs[0]
    if len(pairs) == 1 and by_level and first.levels and (at := first.coding(full).reference) is not None:
        level = first.levels[at]
        key = True, frozenset([(first.name, level)])
        lines.insert(at, _Line(outcome, group, key, term.label, level, first.name + level, None))
    yield from lines


def _lines(record: Record) -> Iterator[_Line]:
    layout, parts = record.layout, record.model.parts(record.coding)
    for number, outcome in enumerate(parts):
        shift = number * layout.width
        if layout.intercept and shift in record.shown:
            yield _Line(outcome, INTERCEPT, "", INTERCEPT, "", INTERCEPT, shift)
        for term, span in zip(layout.terms, layout.spans, strict=True):
            yield from _term_lines(layout, term, span.start, outcome, shift)
    for position, name in enumerate(record.model.extra_names(record.coding), len(parts) * layout.width):
        yield _Line("", _EXTRAS, name, printout_of(record).extras_name, name, name, position)


def _merged(models: list[list[_Line]]) -> list[list[_Line | None]]:
    """The table's rows, each with a place for every model. A term's rows stay together."""
    tree: dict[str, dict[Hashable, dict[Hashable, list[_Line | None]]]] = {}
    for number, lines in enumerate(models):
        for line in lines:
            group = tree.setdefault(line.outcome, {}).setdefault(line.group, {})
            group.setdefault(line.key, [None] * len(models))[number] = line
    places: dict[Hashable, int] = {INTERCEPT: -1, _EXTRAS: 1}
    return [
        row
        for _, groups in sorted(tree.items(), key=lambda item: item[0] != "")
        for group in sorted(groups, key=lambda group: places.get(group, 0))
        for row in groups[group].values()
    ]


def _incomparable(records: Mapping[str, Record]) -> str | None:
    """Why the differences between these fits' AICs mean nothing, if so."""
    if loaded := [name for name, record in records.items() if record.training is None]:
        return (
            f"{loaded[0]} was loaded from a file, so it cannot be verified that the fits use the same rows."
        )
    (name, first), *others = records.items()
    for other, second in others:
        if reason := difference_in_data(first, second):
            return f"{name} and {other} do not compare, since {reason}"
        if first.recipe.robust != second.recipe.robust:
            return f"of {name} and {other}, only one has a design-based AIC. Give both the same covariance."
        if first.recipe.robust and math.isnan(first.llf) != math.isnan(second.llf):
            return f"of {name} and {other}, one has only a quasi-likelihood."
        if first.family.fixed_dispersion != second.family.fixed_dispersion:
            return (
                f"of {name} and {other}, one gives probabilities and the other a density. "
                "Compare them with gk.cross_validate."
            )
    return None


def _criteria(records: Mapping[str, Record]) -> tuple[Array, list[str]]:
    """N, AIC, BIC and ΔAIC as (4, models), and a note if there is no ΔAIC."""
    rated = {name: record for name, record in records.items() if not printout_of(record).without_aic()}
    values = np.full((4, len(records)), np.nan)
    for number, (name, record) in enumerate(records.items()):
        values[0, number] = record.nobs
        if name in rated:
            values[1:3, number] = [printout_of(record).comparable_criterion(k) for k in (2, record.bic_cost)]
    if len(rated) < 2:
        return values, []
    if reason := _incomparable(rated):
        return values, [f"No ΔAIC: {reason}"]
    values[3] = values[1] - np.nanmin(values[1])
    return values, []


def _remarks(record: Record, exponentiate: bool, intervals: str) -> list[str]:
    printout = printout_of(record)
    scale = scale_name(record, exponentiate)
    scale = (
        scale.replace("ratio", "ratios") if "ratio" in scale else scale.replace("coefficient", "coefficients")
    )
    covariance = "" if record.recipe.robust or intervals == "no intervals" else ", model-based covariance"
    remarks = [
        f"{printout.description()} model of {record.response.name}; {scale} with {intervals}{covariance}."
    ]
    remarks += [" ".join(note.split()) for note in printout.notes(of_method=False)]
    return [*remarks, *filter(None, [printout.without_aic() or printout.criterion_note()])]


def _footnotes(remarks: Mapping[str, list[str]]) -> list[str]:
    """Each remark once, with the models that it concerns unless it concerns them all."""
    owners: dict[str, list[str]] = {}
    for name, own in remarks.items():
        for remark in own:
            owners.setdefault(remark, []).append(name)
    return [
        remark[0].upper() + remark[1:] if len(names) == len(remarks) else f"{', '.join(names)}: {remark}"
        for remark, names in owners.items()
    ]


def _decimals(numbers: Array) -> int:
    """Enough for two digits of a row's narrowest interval, or else of its estimates."""
    widths = numbers[:, 2] - numbers[:, 1]
    sizes = np.abs(np.where(np.isfinite(widths) & (widths > 0), widths, numbers[:, 0] / 10))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return max(1 - math.floor(math.log10(sizes.min())), 2 * int(sizes.min() < 100)) if len(sizes) else 2


def _number(value: float, decimals: int, ratio: bool) -> str:
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if abs(value) >= 1e7 or (0 < abs(value) < 1e-4 and decimals > 6):
        return f"{value:.2e}"
    if ratio and 0 < value < 10.0 ** (1 - decimals):  # a ratio must not round to 0
        return f"{value:#.2g}"
    return f"{value:.{min(decimals, 10)}f}"


def _cells(line: _Line | None, numbers: Array, decimals: int, ratio: bool) -> tuple[str, str]:
    if line is None or line.position is None:
        return "" if line is None else "ref.", ""
    estimate, low, high = (_number(value, decimals, ratio) for value in numbers)
    return estimate, "" if low == high == "NA" else f"({low}, {high})"


def _label_columns(heads: list[_Line], foot: list[str]) -> tuple[list[str], list[Column]]:
    """The outcome, the term and the level, with the first two written once for each group."""
    outcomes, terms = [], []
    for before, line in zip([None, *heads], heads, strict=False):
        same = before is not None and before.outcome == line.outcome
        outcomes.append("" if same else line.outcome)
        terms.append("" if before and same and before.group == line.group else line.term)
    first, *rest = (
        [outcomes] * any(outcomes) + [terms] + [own for own in [[h.level for h in heads]] if any(own)]
    )
    padded = ([cell.ljust(max(map(len, cells))) for cell in cells] + [""] * len(foot) for cells in rest)
    return first + foot, [Column("", cells, words=True) for cells in padded]


class PaperTable(Table):
    """A table whose printed grid is not the shape of its numbers."""

    def __init__(self, frame: pd.DataFrame, grid: Grid, footnotes: list[str]) -> None:
        super().__init__(frame)
        self._grid, self._footnotes = grid, footnotes

    def _content(self) -> tuple[list[str], Grid, list[str]]:
        return [], self._grid, ["", *self._footnotes]


@quietly
def paper_table(records: Mapping[str, Record], exponentiate: bool, level: float, method: str | None) -> Table:
    rows = _merged([list(_lines(record)) for record in records.values()])
    numbers, remarks = np.full((len(rows) + len(_FOOT), len(records), 3), np.nan), {}
    body = numbers[: len(rows)]
    for model, (name, record) in enumerate(records.items()):
        bounds, intervals = shown_intervals(record, level, method)
        values = np.full((len(record.estimates), 3), np.nan)
        values[record.shown] = np.column_stack([record.estimates[record.shown], bounds])
        remarks[name] = _remarks(record, exponentiate, intervals)
        for place, row in zip(body, rows, strict=True):
            if line := row[model]:
                place[model] = (0, np.nan, np.nan) if line.position is None else values[line.position]
    if exponentiate:
        np.exp(body, out=body)
    criteria, no_difference = _criteria(records)
    numbers[len(rows) :, :, 0] = criteria

    heads, filled = [next(filter(None, row)) for row in rows], [not np.isnan(row).all() for row in criteria]
    labels, columns = _label_columns(heads, list(itertools.compress(_FOOT, filled)))
    decimals = [_decimals(own) for own in body]
    for model, name in enumerate(records):
        cells = [_cells(row[model], body[i, model], decimals[i], exponentiate) for i, row in enumerate(rows)]
        count, *rest = criteria[filled, model]
        foot = [f"{count:.10g}", *("" if math.isnan(value) else f"{value:.1f}" for value in rest)]
        columns.append(Column(name, [estimate for estimate, _ in cells] + foot))
        if any(bounds_text := [interval for _, interval in cells]):
            columns.append(Column(f"{100 * level:g}% CI", bounds_text + [""] * len(foot)))
    frame = pd.DataFrame(
        numbers.reshape(len(numbers), -1),
        [*(f"{head.outcome}:{head.name}" if head.outcome else head.name for head in heads), *_FOOT],
        pd.MultiIndex.from_product([list(records), ["estimate", "conf_low", "conf_high"]]),
    )
    return PaperTable(frame, Grid(labels, columns), _footnotes(remarks) + no_difference)
