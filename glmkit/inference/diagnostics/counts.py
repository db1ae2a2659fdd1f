"""The checks that count: sparse cells, and events for each coefficient."""

import functools
import math

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.rows import Outcome, Rows
from glmkit.errors import listing
from glmkit.fitting.record import Record
from glmkit.inference.diagnostics.findings import Finding
from glmkit.report.text import counted

_FEWEST_EVENTS = 5
_FEWEST_ROWS = 3
_EVENTS_PER_COEFFICIENT = 10
_MOST_CELLS = 1_000_000


def has_events(record: Record) -> bool:
    return bool(record.response.labels) or record.family.counts


def _tallies(kind: str, classes: int, reweighted: bool, outcome: Outcome, cells: Array, size: int) -> Array:
    """As (outcomes, cells): how often each outcome is seen. Class and sampling weights add no observations."""
    y, weights = outcome.y, outcome.weights
    if kind == "rows":
        weights = outcome.frequencies
    elif reweighted:
        weights = outcome.precision * outcome.counts
    if kind == "classes":
        return np.bincount(y * np.intp(size) + cells, weights, classes * size).reshape(classes, size)
    shares = [1 - y, y] if kind == "binomial" else [y if kind == "count" else np.ones(len(y))]
    return np.array([np.bincount(cells, own if weights is None else own * weights, size) for own in shares])


def _tally_of(record: Record) -> "functools.partial[Array]":
    labels = record.response.labels
    kind = "binomial" if labels else "count" if record.family.counts else "rows"
    reweighted = record.recipe.survey
    kind = "classes" if record.response.by_class else kind
    return functools.partial(_tallies, kind, len(labels), reweighted)


def _codes(rows: Rows, name: str) -> Array | None:
    """A factor's codes, or a numeric column's if it holds only 0 and 1."""
    values = rows.design.arrays[name]
    if rows.layout.variables[name].kind != "number":
        return values
    binary = len(values) == 1 and all(((v == 0) | (v == 1)).all() for v in (values[0, :64], values[0]))
    return values[0].astype(np.int8) if binary else None


def sparse_cells(record: Record) -> Finding | None:
    """Levels, and combinations of levels, that hold too little to estimate their coefficient."""
    tally, response = _tally_of(record), record.response
    levels = {name: variable.levels or ("0", "1") for name, variable in record.layout.variables.items()}
    shapes = {term.names: [len(levels[name]) for name in term.names] for term in record.layout.terms}

    def on_rows(rows: Rows) -> dict[tuple[str, ...], Array]:
        codes = {name: own for name in levels if (own := _codes(rows, name)) is not None}
        return {
            names: tally(
                rows.outcome, np.ravel_multi_index([codes[n] for n in names], shape), math.prod(shape)
            )
            for names, shape in shapes.items()
            if all(name in codes for name in names) and math.prod(shape) <= _MOST_CELLS
        }

    tables = record.source.over_partitions(on_rows, lambda a, b: {k: a[k] + b[k] for k in a if k in b})
    by_class = bool(response.labels) and response.kind != "ordered"
    fewest, found = _FEWEST_EVENTS if has_events(record) else _FEWEST_ROWS, []
    for names, table in tables.items():
        least = table.min(0) if by_class else table.sum(0)
        # An empty combination has no coefficient, and is reported as aliased.
        present = table.any(0) | (record.family.counts & (len(names) == 1))
        for cell in np.flatnonzero((least < fewest - 1e-9) & present):
            place = zip(names, np.unravel_index(cell, shapes[names]), strict=True)
            where = " and ".join(f"{name} = {levels[name][code]}" for name, code in place)
            held = counted(least[cell], "event" if record.family.counts else "observation", ",")
            if by_class:
                held += f" of {response.name} = {response.labels[table[:, cell].argmin()]}"
            found.append((least[cell], ":".join(names), f"{where} has {held}"))
    if not found:
        return None
    found.sort(key=lambda entry: entry[0])
    return Finding(
        "sparse cells",
        tuple(dict.fromkeys(term for _, term, _ in found)),
        f"Some groups hold too little for a stable estimate: {listing((text for *_, text in found), 4)}.",
        f"Merge rare levels or drop the term{record.sparse_remedy}.",
    )


def few_events(record: Record) -> Finding | None:
    """The rule of ten events for each slope."""
    tally, response = _tally_of(record), record.response
    slopes = (record.solution.rank - record.null_parameters.sum()) / record.likelihood.predictors
    totals = record.source.over_partitions(lambda r: tally(r.outcome, np.zeros(r.size, np.intp), 1))[:, 0]
    if response.kind == "ordered":
        events, what = totals.sum() - totals.max(), "observations outside the commonest class"
    elif response.labels:
        events, what = totals.min(), f"observations of {response.name} = {response.labels[totals.argmin()]}"
    else:
        events, what = totals[0], "events in all"
    if events >= _EVENTS_PER_COEFFICIENT * slopes:
        return None
    return Finding(
        "few events",
        (response.name,),
        f"There are {events:,.0f} {what} for {counted(slopes, 'coefficient', ',')}, or {events / slopes:.1f} each. "
        f"Below about {_EVENTS_PER_COEFFICIENT}, estimates tend to be too large and Wald tests unreliable.",
        f"Use fewer terms, chosen without looking at the response{record.sparse_remedy}.",
    )
