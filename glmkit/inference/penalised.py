"""An elastic net's printouts and frames, after glmnet's and broom's."""

import numpy as np
import pandas as pd

from glmkit.arrays import quietly
from glmkit.fitting.penalised import PenalisedRecord, doubts
from glmkit.formula.syntax import parse
from glmkit.inference.summary import call_text, notes, wrapped
from glmkit.inference.tables import code_lines
from glmkit.report.numbers import format_number
from glmkit.report.table import Report, Table, named_values


@quietly
def tidy(record: PenalisedRecord, exponentiate: bool) -> pd.DataFrame:
    theta = record.solution.theta
    return pd.DataFrame({"term": list(record.names), "estimate": np.exp(theta) if exponentiate else theta})


@quietly
def glance(record: PenalisedRecord) -> pd.DataFrame:
    row = {
        "penalty": record.penalty,
        "l1_ratio": record.recipe.options["l1_ratio"],
        "nonzero": np.count_nonzero(record.slopes),
        "null_deviance": record.null_deviance,
        "deviance": record.deviance,
        "deviance_explained": 1 - np.divide(record.deviance, record.null_deviance),
        "nobs": record.nobs,
    }
    if (search := record.search) is not None:
        least, simplest = search.path.penalties[[search.minimum, search.one_standard_error]]
        row |= {"penalty_min": least, "penalty_1se": simplest}
    return pd.DataFrame([row])


@quietly
def path_scores(record: PenalisedRecord) -> pd.DataFrame:
    path, search = record.path, record.search
    columns = {"nonzero": path.nonzero, "deviance_explained": path.deviance_explained}
    if search is not None:
        columns |= {"cv_deviance": search.mean, "cv_std_error": search.standard_error}
    return pd.DataFrame(columns, pd.Index(path.penalties, name="penalty", copy=True))


def _heading(record: PenalisedRecord) -> list[str]:
    options = record.recipe.options
    ratio = options["l1_ratio"]
    kind = {1: "Lasso", 0: "Ridge regression"}.get(ratio, f"Elastic net (l1_ratio = {ratio:g})")
    line = f"{kind} at penalty {format_number(record.penalty, 4)}"
    if record.search is not None:
        rule = "least deviance" if options["rule"] == "min" else "one-standard-error rule"
        line += f", chosen by {record.fold_count}-fold cross-validation ({rule})"
    # Thousands of columns are shown as the dot that stood for them.
    call = call_text(record).replace(record.formula.text, parse(record.formula.source).text, 1)
    return [f"Call:  {code_lines(call)}", "", wrapped(line, "  "), ""]


def _kept(record: PenalisedRecord) -> tuple[str, pd.Series]:
    """The coefficients that the penalty has left, with a title that counts the others."""
    estimates = pd.Series(record.solution.theta, list(record.names))
    kept = estimates[(estimates != 0) | (np.arange(len(estimates)) < record.layout.intercept)]
    if zeros := len(estimates) - len(kept):
        return f"Coefficients: ({zeros} of {len(record.slopes)} shrunk to zero and not shown)", kept
    return "Coefficients:" if len(kept) else "No coefficients", kept


def _warnings(record: PenalisedRecord) -> list[str]:
    return [wrapped(f"Warning: {message}", "  ") for message in doubts(record)]


@quietly
def overview(record: PenalisedRecord) -> str:
    title, kept = _kept(record)
    values = [named_values(kept.index, kept)] if len(kept) else []
    return "\n".join([*_heading(record), title, *values, *_warnings(record)])


@quietly
def summary(record: PenalisedRecord) -> Report:
    title, kept = _kept(record)
    parts: list[str | Table] = [*_heading(record), title, Table(kept.to_frame("Estimate"), digits=4), ""]
    if (search := record.search) is not None:
        steps = [search.minimum, search.one_standard_error]
        choices = {
            "Penalty": search.path.penalties[steps],
            "Deviance": search.mean[steps],
            "SE": search.standard_error[steps],
            "Nonzero": search.path.nonzero[steps],
        }
        parts += ["Mean held-out deviance:", Table(pd.DataFrame(choices, ["min", "1se"]), digits=4), ""]
    explained = 100 * (1 - np.divide(record.deviance, record.null_deviance))
    dropped = record.tally.dropped
    parts += [
        f"    Null deviance: {format_number(record.null_deviance, 5)}",
        f"Residual deviance: {format_number(record.deviance, 5)}  ({explained:z.2f}% explained)",
        f"Observations: {record.nobs:.10g}" + f"  ({dropped} deleted due to missingness)" * (dropped > 0),
        "",
        "The penalty biases the estimates, so they have no standard errors or p-values.",
    ]
    # The remedies for a likelihood fit that did not converge are not those of a penalised one.
    remarks = [line for line in notes(record) if not line.startswith("Warning: ")]
    return Report([*parts, *remarks, *_warnings(record)])
