"""What each row does to a fit: leverage, Cook's distance and scaled residuals, and the data with them attached."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.engine.exponential import GlmLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rank import invert
from glmkit.engine.rows import Block
from glmkit.errors import DataError, GlmkitError, check_choice, listing
from glmkit.families import Binomial, Poisson
from glmkit.fitting import predict, statistics
from glmkit.fitting.record import Record
from glmkit.formula.blocks import QuadraticForm
from glmkit.formula.snapshot import as_frame

# A leverage this close to 1 is 1 but for rounding.
_ROUNDING = 1e-10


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


@quietly
def row_measures(record: Record, verb: str) -> RowMeasures:
    """The measures of a GLM's rows, from the model's own covariance even if the fit reports a sandwich."""
    rows, family, solution = record.trained(verb).in_memory(verb)[1], record.family, record.solution
    root = solution.root
    if record.recipe.method == "firth":  # its covariance counts the penalty's pseudo-observations too
        information = Problem.of(rows, GlmLikelihood(family)).evaluate(solution.theta).information
        assert information is not None
        root = invert(information, solution.estimated).root
    form = QuadraticForm(root, solution.delicate)

    def on_block(block: Block) -> Array:
        link = predict.linear_predictors(record, block)[0]
        weights = statistics.working(block, family, solution)[1] / block.outcome.counts
        residuals = (statistics.residuals(block, family, solution, kind) for kind in ("deviance", "pearson"))
        values = np.array([link, block.x.quadratic(form) * weights, *residuals])
        values[1:, np.isinf(link)] = 0  # a separated row is fitted exactly, and has no weight
        return values

    link, leverage, deviance, pearson = rows.per_row(on_block)
    decisive = leverage > 1 - _ROUNDING
    leverage[decisive] = 1
    rest = np.where(decisive, np.nan, 1 - leverage)
    scale = np.sqrt(record.dispersion * rest)
    std_pearson = pearson / scale
    removed = np.where(decisive, 0, deviance**2 / rest)
    sigma = np.sqrt((record.deviance - removed) / (record.df_resid - 1 if record.df_resid > 1 else np.nan))
    student = np.copysign(np.sqrt(deviance**2 + leverage * pearson**2 / rest), deviance)
    if not (isinstance(family, Binomial | Poisson) and family.fixed_dispersion):
        student /= sigma
    cooks = std_pearson**2 * leverage / (rest * solution.rank)
    return RowMeasures(
        link, leverage, deviance, pearson, deviance / scale, std_pearson, cooks, sigma, student
    )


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
    eta = new.rows.per_row(lambda block: predict.linear_predictors(record, block))
    mean, response = predict.means(record, eta), record.coding.response
    if record.recipe.model == "ordinal" and record.solution.divergence is not None:
        eta = new.rows.per_row(lambda block: predict.linear_predictors(record, block, reported=True))
    columns: dict[str, Any] = {} if record.recipe.model == "multinomial" else {".fitted": new.spread(eta[0])}
    if not record.recipe.has_classes:
        return columns | {".mean": new.spread(mean[0])}
    columns |= {f".prob_{name}": own for name, own in zip(response.labels, new.spread(mean), strict=True)}
    codes = new.spread(predict.class_codes(record, mean, 0.5), -1)
    ordered = record.recipe.model == "ordinal"
    return columns | {".class": pd.Categorical.from_codes(codes, list(response.values), ordered)}


def _diagnostics(record: Record, mean: Array) -> dict[str, Array]:
    measures, y = row_measures(record, "augment()"), predict.training_rows(record, "augment()").rows.outcome.y
    return {
        ".resid": y - mean if record.recipe.model == "lm" else measures.deviance,
        ".hat": measures.leverage,
        ".sigma": measures.deleted_sigma,
        ".cooksd": measures.cooks_distance,
        ".std.resid": measures.std_deviance,
    }


@quietly
def augment(record: Record, data: Any = None, offset: Any = None, unseen: str = "raise") -> pd.DataFrame:
    """The rows used, or new rows, followed by broom's dotted columns."""
    check_choice("unseen", unseen, ("raise", "nan"))
    if data is not None:
        table = as_frame(data)
        added = _predictions(record, predict.encode_new(record, table, offset=offset, unseen=unseen))
    elif offset is not None:
        raise GlmkitError("offset= goes with new data. Pass data= too.")
    else:
        verb = "augment() without data"
        frame = record.trained(verb).in_memory(verb)[0]
        table = frame.data.frame if frame.rows is None else frame.data.frame.take(frame.rows)
        added = _predictions(record, predict.training_rows(record, verb))
        if record.recipe.model in ("glm", "lm"):
            added |= _diagnostics(record, added[".mean"])
    if taken := [name for name in added if name in table.columns]:
        raise DataError(
            f"The data already hold {listing(taken)}, which augment() would overwrite. Rename or drop them."
        )
    return table.assign(**added)
