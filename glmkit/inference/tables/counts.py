"""The events, totals and exposure behind each row of a table."""

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Array
from glmkit.families import NegativeBinomial, Poisson
from glmkit.fitting.record import Record
from glmkit.fitting.weights import without_class_weights
from glmkit.inference.tables.lines import EXTRAS, Line
from glmkit.report.cells import Column

HEADINGS = {"events": "Events", "n": "N", "exposure": "Exposure", "weight": "Weight"}


def _by_row(record: Record, part: str) -> dict[str, Array]:
    """What each row adds to each count. Sampling weights count for nothing."""
    outcome, response = without_class_weights(record, "counts=True"), record.response
    ones = np.ones(len(outcome.y))
    rows, weights = ones * outcome.counts, ones * outcome.precision * outcome.counts
    exposed = outcome.offset is not None and record.model.link_name == "log"
    exposure = weights * np.exp(outcome.offset) if exposed and outcome.offset is not None else weights
    if response.by_class:
        return (
            {"events": weights * (outcome.y == response.labels.index(part))}
            if part in response.labels
            else {}
        ) | {"n": weights}
    if response.labels or (response.binary and not exposed and isinstance(record.family, Poisson)):
        return {"events": weights * outcome.y, "n": weights}
    if isinstance(record.family, Poisson | NegativeBinomial):
        return {
            "events": weights * outcome.y,
            "exposure" if exposed or not record.source.whole else "n": exposure,
        }
    weighted = not np.allclose(weights, rows)
    return {"n": rows} | ({"exposure": exposure} if exposed else {"weight": weights} if weighted else {})


def line_counts(record: Record, lines: Sequence[Line | None]) -> dict[str, Array]:
    """The counts in each line's levels, or in all rows if it has none."""
    arrays, counts, sums = record.rows("counts=True")[1].design.arrays, dict[str, Array](), {}
    for row, line in enumerate(lines):
        if line is None or line.group == EXTRAS:
            continue
        names = tuple(line.cell)
        shape = [len(record.layout.variables[name].levels) or 2 for name in names]
        if (line.outcome, names) not in sums:
            values = _by_row(record, line.outcome)
            codes = [arrays[name].ravel().astype(np.intp) for name in names]
            cells = (
                np.ravel_multi_index(codes, shape) if names else np.zeros(record.source.size, dtype=np.intp)
            )
            totals = (np.bincount(cells, own, int(np.prod(shape))).reshape(shape) for own in values.values())
            sums[line.outcome, names] = dict(zip(values, totals, strict=True))
        for kind, own in sums[line.outcome, names].items():
            counts.setdefault(kind, np.full(len(lines), np.nan))[row] = own[tuple(line.cell.values())]
    # A mean over imputations is rounded, unless it is an exposure.
    return {
        kind: own.round() if record.members and kind in ("events", "n") else own
        for kind, own in counts.items()
    }


def _texts(values: Array) -> list[str]:
    known = values[np.isfinite(values)]
    decimals = 0
    if not np.allclose(known, known.round(), rtol=1e-10, atol=1e-9):  # four figures of the least
        decimals = int(np.clip(3 - np.floor(np.log10(known[known > 0].min())), 0, 6))
    return ["" if np.isnan(value) else f"{value:,.{decimals}f}" for value in values]


def count_columns(counts: dict[str, Array]) -> list[Column]:
    texts = {kind: _texts(values) for kind, values in counts.items()}
    if texts.keys() == {"events", "n"} and not (counts["events"] > counts["n"]).any():
        return [Column("Events/N", [f"{a}/{b}" if a else b for a, b in zip(*texts.values(), strict=True)])]
    return [Column(HEADINGS[kind], own) for kind, own in texts.items()]
