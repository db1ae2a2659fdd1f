"""New responses drawn from a fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.engine.rows import Outcome
from glmkit.errors import (
    DataError,
    GlmkitError,
    NotAvailableError,
    check_choice,
    check_number,
    listing,
    warn_if_unused,
)
from glmkit.fitting import predict
from glmkit.fitting.distribution import (
    Distribution,
    has_trials,
    is_whole,
    predictors,
    weighs_counts,
)
from glmkit.fitting.new_values import absent_columns, checked_sizes, new_weights, numbers
from glmkit.fitting.predict import NewRows
from glmkit.fitting.record import Record
from glmkit.formula.limits import check_limit
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.seeds import random_generator

MOST_REPEATS, MOST_DRAWS = 100_000, 100_000_000


def _trials(record: Record, node: Node, data: Snapshot) -> Array:
    """In cbind(s, n - s) the total does not depend on s, so new rows need not have it."""
    absent = absent_columns(record, node, data)
    one, other = (
        np.atleast_2d(
            numbers(record, node, data.with_columns({name: np.full(len(data), filler) for name in absent}))
        )
        for filler in (0.0, 1.0)
    )
    if len(one) != 2 or not np.allclose(one.sum(0), other.sum(0), rtol=0, atol=1e-6, equal_nan=True):
        raise DataError(
            f"simulate() needs each row's number of trials, which is the sum of {node.text}. "
            f"Add {listing(absent or node.names())} to the data."
        )
    return np.asarray(one.sum(0))


def _has_labels(record: Record) -> bool:
    response = record.response
    return response.coded or (bool(response.labels) and isinstance(response.values[0], bool))


def _sizes(own: Distribution, data: Snapshot) -> Array | None:
    """New rows' trials, exposures or precisions, if their distribution depends on any."""
    record, node, response = own.record, own.record.recipe.request.weights, own.record.formula.response
    if response and has_trials(record):
        return checked_sizes(_trials(record, response, data), response)
    if not node or record.response.sampled or _has_labels(record) or (record.family.counts and not own.rates):
        return None
    return new_weights(record, data, "simulate()")


def _shows_rates(record: Record, data: Snapshot) -> bool:
    """A model file does not say whether a count's weights were exposures, so the response has to."""
    node = record.formula.response
    assert node is not None
    if absent_columns(record, node, data) or np.isnan(values := numbers(record, node, data)).all():
        raise DataError(
            "A loaded model does not know whether its weights are the exposures of rates or count cases. "
            f"Add the observed {listing(node.names())} to the data, which shows that."
        )
    return not is_whole(values)


def _new_rows(own: Distribution, data: Snapshot, offset: Any, unseen: str) -> NewRows:
    record = own.record
    if record.groups and record.groups.drawn_afresh:  # so a group need not be one that the fit has seen
        new = predict.encode_new(record.recipe, record.coding, data, offset=offset, unseen=unseen)
    else:
        new = predict.new_rows(record, data, offset=offset, unseen=unseen)
    if (sizes := _sizes(own, data)) is None:
        return new
    positions = new.frame.positions
    sizes = sizes[positions]
    rows = new.rows.with_outcome(weights=sizes * new.rows.outcome.counts, sampling=None)
    rows = rows.with_outcome(trials=sizes) if has_trials(record) else rows
    if len(kept := np.flatnonzero(sizes > 0)) == len(sizes):
        return replace(new, rows=rows)
    return NewRows(rows.take(kept), new.index, positions[kept], new.frame.take(kept))


def _as_labels(record: Record, codes: Array) -> Any:
    """Categories keep the order of the classes, so that a refit has the same reference and event."""
    response, codes = record.response, np.nan_to_num(codes, nan=-1).astype(np.intp)
    if response.coded:
        return pd.Categorical.from_codes(codes, list(response.values), response.kind == "ordered")
    return codes > 0 if codes.min(initial=0) >= 0 else pd.arrays.BooleanArray(codes > 0, codes < 0)


def _table(own: Distribution, new: NewRows, outcome: Outcome, draws: Array) -> pd.DataFrame:
    record, names = own.record, [f"sim_{place + 1}" for place in range(len(draws))]
    if has_trials(record):
        draws = np.rint(draws * outcome.size)
    draws = new.spread(draws)
    if _has_labels(record):
        columns = {name: _as_labels(record, codes) for name, codes in zip(names, draws, strict=True)}
        return pd.DataFrame(columns, new.index)
    events = bool(record.response.labels) and (has_trials(record) or np.all(outcome.size == 1))
    if (events or (record.family.counts and not own.rates)) and not np.isnan(draws).any():
        draws = draws.astype(np.int64)
    return pd.DataFrame(draws.T, new.index, names, copy=False)


@quietly
def simulate(
    record: Record, repeats: int, data: Any, seed: int | None, offset: Any, unseen: str
) -> pd.DataFrame:
    """A response for each row and repeat, at the estimates."""
    check_number("repeats", repeats, 1, closed=True, whole=True)
    check_limit(repeats, MOST_REPEATS, "simulate() was asked for", "repeats", "Call it with several seeds.")
    check_choice("unseen", unseen, ("raise", "nan"))
    own, rng, groups = Distribution.of(record, "simulate()"), random_generator(seed), record.groups
    if not record.dispersion > 0:
        raise NotAvailableError(
            "simulate() needs the dispersion, and an exact fit shows none. Use fewer terms."
        )
    if data is None and offset is not None:
        raise GlmkitError("offset= goes with new data. Pass data= too.")
    warn_if_unused("on the rows of the fit", unseen=unseen != "raise" and data is None)
    data = None if data is None else Snapshot.of(data)
    count = (record.counts.size if data is None else len(data)) * int(repeats)
    check_limit(count, MOST_DRAWS, "The rows times the repeats make", "draws", "Ask for fewer at a time.")
    if data is None:
        new = predict.training_rows(record, "simulate() without data", not (groups and groups.drawn_afresh))
    else:
        if record.training is None and weighs_counts(record):
            own = replace(own, rates=_shows_rates(record, data))
        new = _new_rows(own, data, offset, unseen)
    outcome = new.rows.outcome
    if _has_labels(record):  # a label is one case, however many its row stands for
        outcome = Outcome(outcome.y)
    eta, draw = predictors(record, new.rows), partial(own.draw, outcome=outcome, rng=rng)
    repeat = groups.sampler(new.frame, new.rows, eta, draw, rng) if groups else partial(draw, eta)
    draws = np.empty((repeats, new.rows.size))
    for values in draws:
        values[:] = repeat()
    return _table(own, new, outcome, draws)
