"""What `predict` returns: means, classes or terms, with their errors and intervals."""

import functools
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, lower_root, quietly
from glmkit.covariance.covariance import critical_value
from glmkit.engine.likelihood import Directions
from glmkit.engine.rows import Block
from glmkit.errors import (
    GlmkitError,
    NotAvailableError,
    check_choice,
    check_number,
    warn_if_unused,
)
from glmkit.fitting.count_intervals import count_interval
from glmkit.fitting.dask.partitions import Partitioned
from glmkit.fitting.new_values import new_weights
from glmkit.fitting.predict import (
    NewRows,
    check_unseen,
    class_codes,
    each_once,
    has_one_link,
    linear_predictors,
    link_errors,
    means,
    new_rows,
    training_rows,
)
from glmkit.fitting.record import Record
from glmkit.formula.blocks import QuadraticForm
from glmkit.formula.snapshot import Snapshot, is_dask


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
        slope = record.model.jacobian(eta[None], np.zeros(0))[-1, 0]  # of two classes, the second
        columns = {"fit": means(record, eta[None])[-1], "se_fit": errors * np.abs(slope)}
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
            ends = np.sort([means(record, end[None])[-1] for end in ends.clip(low + 0.0, high)], axis=0)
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
    weights = new_weights(record, Snapshot.of(data), "A prediction interval")
    outcome = replace(new.rows.outcome, weights=weights if new.positions is None else weights[new.positions])
    return replace(new, rows=replace(new.rows, outcome=outcome))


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
    check_choice("interval", interval, (None, *model.intervals, *["prediction"] * record.family.counts))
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
        new = each_once(training_rows(record, "predict() without data", random))
    else:
        new = new_rows(record, data, offset=offset, unseen=unseen, random=random)
    if kind == "terms":
        return _terms(record, new, se_fit)
    with_errors = _with_errors if single and model.mean_is_linked else _with_joint_errors
    if interval == "prediction" and record.family.counts:
        if kind != "response":
            raise NotAvailableError("A count's prediction interval has no link scale. Use type='response'.")
        bounds, table = (
            new.spread(np.array(count_interval(record, new, level))),
            with_errors(record, new, False, None, level),
        )
        lower, upper = np.where(table["se_fit"].isna(), np.nan, bounds)
        return table.assign(lower=lower, upper=upper)
    if se_fit or interval:
        new = _with_weights(record, new, data) if interval == "prediction" else new
        return with_errors(record, new, kind == "link", interval, level)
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
