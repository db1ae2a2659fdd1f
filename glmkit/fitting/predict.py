"""The training rows or new ones under a fit's coding, with their linear predictors and means."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, uneven
from glmkit.engine.likelihood import SATURATED
from glmkit.engine.rows import Block, Outcome, Rows
from glmkit.errors import (
    DataError,
    check_choice,
    listing,
    suggestion,
)
from glmkit.fitting.prepare import Coding
from glmkit.fitting.recipe import Recipe, role_node
from glmkit.fitting.record import Record
from glmkit.fitting.response import CASES, by_case, read_outcome
from glmkit.formula.blocks import QuadraticForm
from glmkit.formula.design import Design, conform
from glmkit.formula.frame import Frame, build_frame
from glmkit.formula.layout import Layout
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import as_factor

_ZERO = 1e-7
# A row depends on an aliased column if it misses their relation by this share of the columns' sizes.
_ALIASED = 1e-10
# What a level that the fit never saw gets: "raise", "nan", or the code that a function gives for its variable.
Unseen = str | Callable[[str], int]


@dataclass(frozen=True, eq=False)
class NewRows:
    """The rows of some data that can be predicted. `positions` places them in `index`; None means all."""

    rows: Rows
    index: pd.Index
    positions: Array | None
    frame: Frame

    def spread(self, values: Array, missing: Any = np.nan) -> Array:
        """Values along the last axis, with a gap for each row that cannot be predicted."""
        if self.positions is None:
            return values
        result = np.full((*values.shape[:-1], len(self.index)), missing, dtype=values.dtype)
        result[..., self.positions] = values
        return result


def _seen(layout: Layout, frame: Frame, arrays: dict[str, Array], unseen: Unseen) -> Array | None:
    """The positions of the rows whose levels were all in the training rows, or None for all."""
    strange = None
    for name, variable in layout.variables.items():
        if variable.kind == "number" or arrays[name].min(initial=0) >= 0:
            continue
        if callable(unseen):
            arrays[name] = np.where(arrays[name] < 0, unseen(name), arrays[name])
            continue
        if unseen == "raise":
            factor, at = as_factor(frame.values[name]), int(arrays[name].argmin())
            level = factor.levels[factor.codes[at]]
            raise DataError(
                f"{name} is {level!r} in row {frame.row_name(at)}, a level that the model has not seen. It knows "
                f"{listing(variable.levels)}.{suggestion(level, variable.levels)} "
                "Recode it, or pass unseen='nan' to predict()."
            )
        strange = (arrays[name] < 0) | (False if strange is None else strange)
    return None if strange is None else np.flatnonzero(~strange)


def encode_new(
    recipe: Recipe,
    coding: Coding,
    data: Any,
    *,
    offset: Any = None,
    unseen: Unseen = "raise",
    response: bool = False,
    groups: bool = True,
) -> NewRows:
    """New data (a table or a snapshot) under a fit's frozen coding.

    With `response`, the outcome is read too, with its weights but not the class weights. Without `groups`,
    their labels are not needed.
    """
    data = data if isinstance(data, Snapshot) else Snapshot.of(data)
    request = recipe.request.for_new_rows(response)
    if not groups:
        request = replace(request, formula=replace(request.formula, groups=()))
    if offset is not None:
        offset = np.full(len(data), offset) if isinstance(offset, Real) else offset
        node, data = role_node("offset", offset, data)
        request = replace(request, offset=node)
    if request.offset and request.offset.text == "(offset)" and "(offset)" not in data:
        raise DataError(
            "The fit's offset was given as values, which do not carry over to new rows. Pass offset=."
        )
    for role in (
        "weights",
        "frequencies",
        "sampling_weights",
    ):  # given as values, they belong to the training rows
        if (node := getattr(request, role)) and not all(
            name in data or name in request.bindings.constants for name in node.names()
        ):
            request = replace(request, **{role: None})  # type: ignore[arg-type]
    frame = build_frame(request, data, TransformState(coding.state, learning=False))
    frame = by_case(frame) if coding.response.by_class else frame
    design = Design(coding.layout, arrays := conform(coding.layout, frame.values), frame.size)
    if response:
        observed = replace(coding.response, class_weights=None, mean_weight=None)
        outcome = read_outcome(recipe.model.family, observed, frame)
    else:
        outcome = Outcome(np.zeros(frame.size), offset=frame.offset)
    rows = Rows(design, outcome)
    if (seen := _seen(coding.layout, frame, arrays, unseen)) is not None:
        rows, frame = rows.take(seen), frame.take(seen)
    return NewRows(rows, data.index, frame.rows, frame)


def new_rows(
    record: Record,
    data: Any,
    *,
    offset: Any = None,
    unseen: Unseen = "raise",
    response: bool = False,
    new_groups: str | None = None,
    random: bool = True,
) -> NewRows:
    """New data with the effects of their groups, unless `random` is false.

    A group that the fit has not seen gets what `new_groups` says, or else what an `unseen` level gets.
    """
    groups = record.groups if random else None
    data = data if isinstance(data, Snapshot) else Snapshot.of(data)
    if groups and groups.reads_response and record.formula.response:
        response = response or all(name in data for name in record.formula.response.names())
    levels = "raise" if unseen == "population" else unseen
    new = encode_new(
        record.recipe, record.coding, data, offset=offset, unseen=levels, response=response, groups=random
    )
    if groups is None:
        return new
    effects = groups.of_rows(new.frame, new.rows, new_groups or str(unseen))
    return replace(new, rows=new.rows.with_outcome(effects=effects))


def training_rows(record: Record, verb: str, random: bool = True) -> NewRows:
    """The rows that the model was fitted to, with their groups' effects unless `random` is false."""
    frame, rows = record.rows(verb) if random else record.trained(verb).in_memory(verb)
    return NewRows(rows, record.index(verb), None, frame)


def each_once(new: NewRows) -> NewRows:
    """The rows of the data, where a fit has split them by class."""
    if new.frame.request.frequencies is not CASES:
        return new
    first = np.unique(new.frame.positions, return_index=True)[1]
    return NewRows(new.rows.take(first), new.index[first], None, new.frame.take(first))


def model_matrix(record: Record, data: Any) -> pd.DataFrame:
    """Without an intercept that thresholds or groups take the place of."""
    if data is None:
        new = each_once(training_rows(record, "model_matrix() without data", random=False))
    else:
        recipe = record.recipe.with_request(formula=replace(record.formula, offsets=()), offset=None)
        new = encode_new(recipe, record.coding, data, groups=False)
    first = int(record.layout.intercept and 0 not in record.shown)
    matrix = new.spread(new.rows.design.matrix())[first:]
    return pd.DataFrame(matrix.T, new.index, list(record.layout.names[first:]), copy=False)


def _moved(block: Block, directions: Array, least: float) -> Array:
    """Which rows' linear predictors move along any of these directions of the coefficients."""
    return QuadraticForm(directions).through_root(block.x) > least**2


def not_estimable(record: Record, block: Block) -> Array | None:
    """Which rows depend on an aliased coefficient, or None if there is none."""
    vectors, lengths = record.solution.null_vectors, record.solution.lengths
    if vectors is None or lengths is None:
        return None
    sizes = lengths @ np.abs(vectors)
    return _moved(block, vectors / np.where(sizes > 0, sizes, 1e-100), _ALIASED)


def has_one_link(record: Record) -> bool:
    """Whether the first linear predictor is the one that is reported, rather than one for each class."""
    return bool(record.layout.sections) or record.model.parts(record.coding) == ("",)


def _is_single(record: Record) -> bool:
    """Whether the mean rests on one linear predictor and nothing else."""
    return record.likelihood.predictors == 1 and not (record.likelihood.extras or record.response.by_class)


def linear_predictors(record: Record, block: Block, reported: bool = False) -> Array:
    """As (predictors, rows): NaN where not estimable, and ±inf where separation decides the row.

    A mean that rests on several, or on extras, needs their differences, so there they stay finite unless `reported`.
    """
    solution = record.solution
    eta = block.predictors(record.likelihood.split(solution.params)[0])
    if record.groups and record.groups.judges_rows:
        return np.where((np.abs(eta) > SATURATED) & record.groups.separates, np.copysign(np.inf, eta), eta)
    if solution.divergence is not None and (reported or _is_single(record)):
        drift = block.x.times(record.likelihood.split(solution.divergence.direction)[0])
        basis = record.likelihood.split(solution.divergence.basis.T)[0]
        # A new row can lie in two levels that run to opposite infinities.
        undecided = np.abs(block.x.times(np.tensordot(1 + uneven(len(basis)), basis, 1))) > _ZERO
        undecided &= np.abs(eta) < SATURATED / 2
        eta = np.where(np.abs(drift) > _ZERO, np.copysign(np.inf, drift), np.where(undecided, np.nan, eta))
    if (unknown := not_estimable(record, block)) is not None:
        eta[:, unknown] = np.nan
    return eta


def means(record: Record, eta: Array) -> Array:
    """From linear predictors to (1, rows) means, or to (classes, rows) probabilities."""
    return record.model.mean(eta, record.extras)


def link_errors(record: Record, block: Block, form: QuadraticForm) -> Array:
    """The standard error of a lone linear predictor; NaN where it rests on a diverging coefficient."""
    errors = np.sqrt(block.x.quadratic(form))
    if (divergence := record.solution.divergence) is not None:
        errors[_moved(block, divergence.basis, _ZERO)] = np.nan
    return np.asarray(errors)


def class_codes(record: Record, mean: Array, threshold: float) -> Array:
    """The predicted class of each row, from `means`, or -1 where there is none."""
    if record.response.by_class:
        codes = mean[1] > threshold if len(mean) == 2 else np.nan_to_num(mean).argmax(0)
    else:
        codes = mean[0] > threshold
    return np.where(np.isnan(mean[0]), -1, codes)


def check_unseen(record: Record, unseen: str) -> None:
    check_choice("unseen", unseen, record.groups.unseen_choices if record.groups else ("raise", "nan"))
