"""Predictions for the training rows or for new ones."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, lower_root, quietly
from glmkit.covariance.covariance import critical_value
from glmkit.engine.likelihood import SATURATED, Directions
from glmkit.engine.rows import Block, Outcome, Rows
from glmkit.errors import (
    DataError,
    GlmkitError,
    NotAvailableError,
    check_choice,
    check_number,
    listing,
    suggestion,
    warn_if_unused,
)
from glmkit.fitting.dask.partitions import Partitioned
from glmkit.fitting.prepare import Coding
from glmkit.fitting.recipe import Recipe, role_node
from glmkit.fitting.record import Record
from glmkit.fitting.response import CASES, by_case, read_outcome
from glmkit.formula.blocks import QuadraticForm
from glmkit.formula.design import Design, conform
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.frame import Frame, build_frame
from glmkit.formula.layout import Layout
from glmkit.formula.snapshot import Snapshot, is_dask
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, as_factor, as_number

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


def _each_once(new: NewRows) -> NewRows:
    """The rows of the data, where a fit has split them by class."""
    if new.frame.request.frequencies is not CASES:
        return new
    first = np.unique(new.frame.positions, return_index=True)[1]
    return NewRows(new.rows.take(first), new.index[first], None, new.frame.take(first))


def model_matrix(record: Record, data: Any) -> pd.DataFrame:
    """Without an intercept that thresholds or groups take the place of."""
    if data is None:
        new = training_rows(record, "model_matrix() without data", random=False)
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
        eta = np.where(np.abs(drift) > _ZERO, np.copysign(np.inf, drift), eta)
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


def _classes(record: Record, new: NewRows, mean: Array, threshold: float) -> pd.Series:
    response = record.response
    if not response.labels:
        raise NotAvailableError(
            f"type='class' needs classes, and the family is {record.family.name}. Use type='response'."
        )
    if len(response.labels) > 2 and threshold != 0.5:
        raise GlmkitError(
            f"threshold={threshold} needs two classes. With more, the likeliest is predicted: leave it out."
        )
    codes, labels = new.spread(class_codes(record, mean, threshold), -1), pd.Series(response.values)
    if codes.min(initial=0) < 0 and labels.dtype.kind == "b":
        labels = labels.astype("boolean")
    return pd.Series(labels.array.take(codes, allow_fill=True), new.index, name=response.name)


def _terms(record: Record, new: NewRows, se_fit: bool) -> pd.DataFrame:
    """Each term's share of the linear predictor, centred on the training rows as in R."""
    layout, params = record.layout, record.solution.params
    count = len(layout.terms)
    members = np.array([record.term_parameters(i) for i in range(count)], bool).reshape(count, len(params))
    centres = record.column_means * layout.intercept
    diverging = (members & record.solution.estimated & ~record.finite).any(1)

    unknown = np.isnan(new.rows.per_row(lambda block: linear_predictors(record, block))[0])

    def framed(values: Array) -> pd.DataFrame:
        values[diverging] = values[:, unknown] = np.nan
        return pd.DataFrame(new.spread(values).T, new.index, list(record.formula.labels), copy=False)

    own_params = members * params
    shares = framed(new.rows.per_row(lambda b: b.x.times(own_params) - (own_params @ centres)[:, None]))
    if se_fit:
        root, unit = record.covariance.root, np.eye(len(params))
        roots = [lower_root(root[own]).T @ unit[own] for own in members]

        def errors(block: Block) -> Array:
            each = [np.linalg.norm(block.x.times(r) - (r @ centres)[:, None], axis=0) for r in roots]
            return np.reshape(each, (count, len(block.outcome.y)))

        spreads = new.rows.per_row(errors)
        spreads[(members & record.finite & ~record.covariance.supports()).any(1)] = np.nan
        shares = pd.concat({"fit": shares, "se_fit": framed(spreads)}, axis=1)
    shares.attrs["constant"] = float(params @ centres)
    return shares


def _with_errors(
    record: Record, new: NewRows, on_link: bool, interval: str | None, level: float
) -> pd.DataFrame:
    covariance = record.covariance
    form = QuadraticForm(covariance.root, record.solution.ill_conditioned)
    eta, errors = new.rows.per_row(
        lambda b: np.array([linear_predictors(record, b)[0], link_errors(record, b, form)])
    )
    # The variances from the coefficients, the groups' estimated and unknown effects, and a new residual.
    variances, reduced = np.zeros((4, len(eta))), None
    if record.groups and new.rows.outcome.effects is not None:
        if record.recipe.robust:
            raise NotAvailableError(
                "The effects of groups have no sandwich errors. Leave out se_fit and interval."
            )
        reduced, variances[1] = record.groups.uncertainty(new.frame, new.rows)
        errors = np.where(np.isfinite(eta), covariance.errors(reduced), np.nan)
    variances[0] = errors**2
    errors = errors if reduced is None else np.sqrt(variances.sum(0))
    errors[np.isnan(eta)] = np.nan
    df: Any = covariance.df if covariance.df > 0 else np.nan
    by_row = interval is not None and covariance.coefficient_df is not None
    if by_row or not covariance.supports().all():

        def examined(block: Block) -> Array:
            gradients = (
                block.x.times(np.eye(record.layout.width)).T if reduced is None else reduced[block.rows]
            )
            known, own = covariance.supports(gradients), np.full(len(gradients), df, dtype=float)
            own[known & by_row] = covariance.df_of(gradients[known]) if by_row and known.any() else df
            return np.array([known, own])

        known, df = new.rows.per_row(examined)
        errors[known == 0] = np.nan
    columns = {"fit": eta, "se_fit": errors}
    if not on_link:
        slope = record.model.jacobian(eta[None], np.zeros(0))[0, 0]
        columns = {"fit": means(record, eta[None])[0], "se_fit": errors * np.abs(slope)}
    if interval is not None:
        spread = errors
        if interval == "prediction":
            variances[2] = record.groups.unknown_variance(new.frame, new.rows) if record.groups else 0.0
            variances[3] = record.dispersion / new.rows.outcome.precision
            spread = np.sqrt(errors**2 + variances[2:].sum(0))
        if by_row and record.groups:
            df = record.groups.interval_df(new.frame, new.rows, df, variances)
        # Taken on the link scale, an interval stays inside the range of the mean.
        ends = eta + np.array([[-1], [1]]) * critical_value(level, df) * spread
        if not on_link:
            low, high = sorted(record.family.edges)
            ends = np.sort([means(record, end[None])[0] for end in ends.clip(low + 0.0, high)], axis=0)
        columns |= {"lower": ends[0], "upper": ends[1]}
    return pd.DataFrame(new.spread(np.array(list(columns.values()))).T, new.index, list(columns), copy=False)


def _with_joint_errors(
    record: Record, new: NewRows, on_link: bool, interval: str | None, level: float
) -> pd.DataFrame:
    """By the delta method, for a mean that rests on several linear predictors or on extras."""
    covariance, link, count = record.covariance, record.family.link, record.likelihood.predictors

    def on_block(block: Block) -> Array:
        eta = linear_predictors(record, block, reported=on_link)
        mean, slopes = means(record, eta)[0], record.model.jacobian(eta, record.extras)[0]
        if on_link:
            mean, slopes = eta[0], np.eye(len(slopes), 1) + 0 * eta[0]
        gradients = Directions(slopes[:count], slopes[count:]).along(block, np.eye(len(covariance.root))).T
        gradients = np.nan_to_num(gradients)
        errors = covariance.errors(gradients)
        known = np.isfinite(mean) & (errors > 1e-12 * np.abs(mean))  # an error of 0 is that of a limit
        return np.array([mean, np.where(known, errors, np.nan), covariance.df_of(gradients)])

    mean, errors, df = new.rows.per_row(on_block)
    columns = {"fit": mean, "se_fit": errors}
    if interval is not None:
        reach = np.array([[-1], [1]]) * critical_value(level, df) * errors
        ends = mean + reach if on_link else link.inverse(link(mean) + reach / link.derivative(link(mean)))
        ends = ends if on_link else np.sort(ends, axis=0).clip(*record.family.means)
        columns |= {"lower": ends[0], "upper": ends[1]}
    return pd.DataFrame(new.spread(np.array(list(columns.values()))).T, new.index, list(columns), copy=False)


def _with_weights(record: Record, new: NewRows, data: Any) -> NewRows:
    """New rows with their prior weights, which set the spread of a new response."""
    request = record.recipe.request
    if request.weights is None or data is None:
        return new
    snapshot = Snapshot.of(data)
    if not all(name in snapshot or name in request.bindings.constants for name in request.weights.names()):
        raise DataError(
            f"A prediction interval depends on the row's weight. Add {request.weights.text} to the data."
        )
    evaluator = Evaluator(snapshot, request.bindings, TransformState(record.coding.state, learning=False))
    value = evaluator.variable(request.weights)
    if isinstance(value, Factor) or ((weights := as_number(value).reshape(-1)) < 0).any():
        raise DataError(f"The weights {request.weights.text} must be numbers of at least 0. Correct them.")
    outcome = replace(new.rows.outcome, weights=weights if new.positions is None else weights[new.positions])
    return replace(new, rows=replace(new.rows, outcome=outcome))


def check_unseen(record: Record, unseen: str) -> None:
    check_choice("unseen", unseen, record.groups.unseen_choices if record.groups else ("raise", "nan"))


def _lazily(record: Record, data: Any, **options: Any) -> Any:
    """Predictions for a Dask frame, partition by partition, by a copy of the fit that holds no rows."""
    if not isinstance(options["offset"], str | Real | None):
        raise NotAvailableError(
            "With a Dask frame, offset must be a number, a column or an expression of columns."
        )
    wanted = ["nobs", "dispersion", "covariance"] * bool(options["se_fit"] or options["interval"])
    wanted += ["column_means"] * (options["type"] == "terms")
    portable = replace(record, training=None)
    vars(portable).update({name: getattr(record, name) for name in wanted})
    on_partition: Any = functools.partial(predict, portable, **options)
    return data.map_partitions(on_partition, meta=on_partition(data._meta), enforce_metadata=False)


@quietly
def predict(
    record: Record,
    data: Any = None,
    *,
    type: str = "response",
    se_fit: bool = False,
    interval: str | None = None,
    level: float = 0.95,
    threshold: float = 0.5,
    offset: Any = None,
    unseen: str = "raise",
    random: bool = True,
) -> pd.Series | pd.DataFrame:
    """One row of predictions for each row of the data, or for each row used in the fit."""
    kind, model = type, record.model
    single = record.likelihood.predictors == 1 and not record.likelihood.extras
    own_types = model.predictions(np.zeros((record.likelihood.predictors, 0)), record.extras)
    check_choice("type", kind, ("response", "link", "class", "terms", *own_types))
    if kind == "terms" and not single:
        raise NotAvailableError(f"This {model.name} fit has no type='terms'. Use type='link'.")
    check_choice("interval", interval, (None, *model.intervals))
    check_unseen(record, unseen)
    check_choice("random", random, (True, False))
    check_choice("se_fit", se_fit, (True, False))
    check_number("level", level, 0, 1)
    check_number("threshold", threshold, 0, 1, closed=True)
    if (se_fit or interval) and (
        (record.response.by_class and not single)
        or kind in ("class", *own_types)
        or (interval and kind == "terms")
    ):
        raise NotAvailableError(
            f"type={kind!r} on this {model.name} fit has no such errors. Leave out se_fit and interval."
        )
    if se_fit or interval:
        record.require("standard errors", "predict() with se_fit or interval")
    if data is None and offset is not None:
        raise GlmkitError("offset= goes with new data. Pass data= too.")
    warn_if_unused("without interval=", level=level != 0.95 and not interval)
    warn_if_unused("unless type='class'", threshold=threshold != 0.5 and kind != "class")
    warn_if_unused("on the rows of the fit", unseen=unseen != "raise" and data is None)
    warn_if_unused("on the terms' shares", offset=offset is not None and kind == "terms")
    if data is None and record.training and isinstance(record.training.data, Partitioned):
        data = record.training.data.lazy
    if is_dask(data):
        if record.groups and record.groups.reads_response and random:
            raise NotAvailableError(
                "These predictions need each set's rows together. Use type='link', or compute()."
            )
        options: dict[str, Any] = {"se_fit": se_fit, "interval": interval, "level": level, "random": random}
        return _lazily(record, data, type=kind, threshold=threshold, offset=offset, unseen=unseen, **options)
    if data is None:
        new = _each_once(training_rows(record, "predict() without data", random))
    else:
        new = new_rows(record, data, offset=offset, unseen=unseen, random=random)
    if kind == "terms":
        return _terms(record, new, se_fit)
    if se_fit or interval:
        new = _with_weights(record, new, data) if interval == "prediction" else new
        return (_with_errors if single else _with_joint_errors)(record, new, kind == "link", interval, level)
    values = new.rows.per_row(partial(linear_predictors, record, reported=kind == "link"))
    if kind in own_types:
        return pd.Series(new.spread(model.predictions(values, record.extras)[kind]), new.index, copy=False)
    values = values[: 1 if record.layout.sections else None] if kind == "link" else means(record, values)
    if kind == "class":
        return _classes(record, new, values, threshold)
    if len(values) == 1 and has_one_link(record):
        return pd.Series(new.spread(values[0]), new.index, copy=False)
    classes = list(record.response.values[-len(values) :])
    return pd.DataFrame(new.spread(values).T, new.index, classes, copy=False)
