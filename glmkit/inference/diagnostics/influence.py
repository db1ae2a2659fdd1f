"""What each row does to a fit: leverage, Cook's distance and scaled residuals, and the data with them attached."""

from typing import Any, NamedTuple

import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, GlmkitError, listing, warn_if_unused
from glmkit.fitting import predict
from glmkit.fitting.distribution import predictors
from glmkit.fitting.record import Record
from glmkit.formula.snapshot import as_frame


class RowMeasures(NamedTuple):
    """A value for each row used. A row with a frequency weight has those of one of its repeats."""

    link: Array
    leverage: Array
    deviance: Array
    pearson: Array
    std_deviance: Array
    std_pearson: Array
    cooks_distance: Array
    deleted_sigma: Array
    student: Array
    # The residual that broom gives for this model, and whether the errors are taken to be normal.
    usual: Array
    normal: bool
    # The count of coefficients in Cook's distance, if it is not the fit's rank.
    rank: int | None = None


def row_measures(record: Record, verb: str) -> RowMeasures:
    if (measures := record.model.row_measures(record.require("standard errors", verb), verb)) is None:
        raise record.model.without_residuals(verb)
    return measures


def influence(record: Record) -> pd.DataFrame:
    measures = row_measures(record, "influence()")
    columns = {
        "leverage": measures.leverage,
        "cooks_distance": measures.cooks_distance,
        "std_resid": measures.std_deviance,
        "student_resid": measures.student,
    }
    return pd.DataFrame(columns, record.index("influence()"), copy=False)


def _predictions(record: Record, new: predict.NewRows) -> dict[str, Any]:
    eta = predictors(record, new.rows)
    mean, response = predict.means(record, eta), record.response
    if record.solution.divergence is not None:
        eta = new.rows.per_row(lambda block: predict.linear_predictors(record, block, reported=True))
    columns: dict[str, Any] = {".fitted": new.spread(eta[0])} if predict.has_one_link(record) else {}
    if not response.by_class:
        return columns | {".mean": new.spread(mean[0])}
    columns |= {f".prob_{name}": own for name, own in zip(response.labels, new.spread(mean), strict=True)}
    codes = new.spread(predict.class_codes(record, mean, 0.5), -1)
    ordered = response.kind == "ordered"
    return columns | {".class": pd.Categorical.from_codes(codes, list(response.values), ordered)}


def _diagnostics(record: Record) -> dict[str, Array]:
    if "standard errors" in record.lacks or not (measures := record.model.row_measures(record, "augment()")):
        return {}
    return {
        ".resid": measures.usual,
        ".hat": measures.leverage,
        ".sigma": measures.deleted_sigma,
        ".cooksd": measures.cooks_distance,
        ".std.resid": measures.std_deviance,
    }


@quietly
def augment(record: Record, data: Any = None, offset: Any = None, unseen: str = "raise") -> pd.DataFrame:
    """The rows used, or new rows, followed by broom's dotted columns."""
    predict.check_unseen(record, unseen)
    if data is not None:
        table = as_frame(data)
        added = _predictions(record, predict.new_rows(record, table, offset=offset, unseen=unseen))
    elif offset is not None:
        raise GlmkitError("offset= goes with new data. Pass data= too.")
    else:
        verb = "augment() without data"
        warn_if_unused("on the rows of the fit", unseen=unseen != "raise")
        frame = (new := predict.each_once(predict.training_rows(record, verb))).frame
        table = frame.data.frame if frame.rows is None else frame.data.frame.take(frame.rows)
        added = _predictions(record, new)
        added |= _diagnostics(record)
    if taken := [name for name in added if name in table.columns]:
        raise DataError(
            f"The data already hold {listing(taken)}, which augment() would overwrite. Rename or drop them."
        )
    return table.assign(**added)
