"""A model file's content as a record, once its parts are known to fit together."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.engine.penalised import PenalisedPath, PenaltySearch
from glmkit.engine.separation import Divergence
from glmkit.engine.solve import Solution
from glmkit.families import NegativeBinomial, Poisson
from glmkit.fitting import saved_schema as schema
from glmkit.fitting.penalised import PenalisedRecord
from glmkit.fitting.prepare import Tally
from glmkit.fitting.recipe import Search, Selection
from glmkit.fitting.record import Record
from glmkit.fitting.saved_coding import read_coding, read_recipe
from glmkit.fitting.saved_values import read_array, require
from glmkit.report.table import Table


def _optional(saved: schema.Array | None, wanted: bool, what: str, *shape: int | None) -> Array | None:
    require((saved is not None) == wanted, f"it {'lacks' if wanted else 'should not have'} {what}")
    return None if saved is None else read_array(saved, what, *shape)


def _divergence(saved: schema.Separation, count: int) -> Divergence:
    signs = read_array(saved.signs, "the signs of the separation", count)
    require(np.isin(np.nan_to_num(signs), (-1, 0, 1)).all(), "a sign of the separation is not a sign")
    require(saved.pivots and max(saved.pivots) < count, "the pivots of the separation cannot be right")
    return Divergence(
        direction=read_array(saved.direction, "the direction of the separation", count, finite=True),
        basis=read_array(saved.basis, "the basis of the separation", count, len(saved.pivots), finite=True),
        signs=signs,
        scales=read_array(saved.scales, "the scales of the separation", count),
        pivots=np.array(saved.pivots, dtype=np.intp),
        push=float(saved.push),
    )


def _solution(blank: Record, saved: schema.Likelihood) -> Solution:
    count, width = len(blank.solution.theta), blank.layout.width
    estimated, vectors, lengths = np.ones(count, dtype=bool), None, None
    if (aliasing := saved.aliasing) is not None:
        require(max(aliasing.positions, default=0) < count, "an aliased coefficient does not exist")
        estimated[aliasing.positions] = False
        if aliasing.null_vectors is not None:
            vectors = read_array(aliasing.null_vectors, "the null vectors", width, None, finite=True)
            lengths = _optional(aliasing.lengths, True, "the lengths of the columns", width)
    root = read_array(saved.root, "the covariance", count, None)
    # A real file holds about a number for each pair of coefficients, which is what cov_params() allocates.
    held = root.size + (0 if vectors is None else vectors.size * (count // max(width, 1)))
    held += 0 if saved.separation is None else len(saved.separation.basis.values)
    require(count**2 <= 1_000_000 + 200 * held, "the covariance is too small for so many coefficients")
    return replace(
        blank.solution,
        estimated=estimated,
        root=root,
        iterations=saved.iterations,
        on_boundary=saved.on_boundary,
        delicate=saved.ill_conditioned,
        null_vectors=vectors,
        lengths=lengths,
        divergence=None if saved.separation is None else _divergence(saved.separation, count),
    )


def _check_covariance(record: Record) -> None:
    """The model's own covariance has full rank. The one in use may be NaN, as with no residual df."""
    root, used = record.solution.root, record.covariance_root
    variances, own = np.vecdot(root, root), root[record.finite]
    overflows = np.isinf(used).any() or np.isinf(np.vecdot(used, used)).any()
    require(np.isfinite(variances).all() and not overflows, "the covariance is not finite")
    rank = np.count_nonzero(np.diagonal(np.linalg.qr(own.T, mode="r")))
    require(rank == len(own) and variances[record.finite].all(), "the covariance is singular")


def _steps(saved: schema.Search) -> Table:
    columns: dict[str, Any] = {"Step": saved.steps}
    for name, values in saved.columns:
        require(len(values) == len(saved.steps), "the table of steps is ragged")
        columns[name] = np.array(values, dtype=int if all(isinstance(v, int) for v in values) else float)
    return Table(pd.DataFrame(columns, range(1, len(saved.steps) + 1)), notes=saved.notes)


def _likelihood(blank: Record, saved: schema.Likelihood) -> Record:
    recipe, family, joint = blank.recipe, blank.family, None
    solution = _solution(blank, saved)
    require((saved.theta is not None) == recipe.estimates_theta, "theta does not suit the family")
    if saved.theta is not None:
        theta = saved.theta.value
        family = Poisson(family.link) if theta == "Inf" else NegativeBinomial(theta, family.link)
        joint = replace(solution, root=read_array(saved.theta.root, "the error of theta", None)[None])
    if (
        search := saved.search
    ) is not None:  # a search is repeated only on its own rows, so its scope is idle
        stage = Search(None, None, search.direction, search.k, recipe.family)
        selection = Selection(recipe.formula, (stage,), recipe.formula)
        recipe = replace(recipe, selection=selection)
    record = replace(blank, recipe=recipe, family=family, solution=solution, joint=joint)
    count, firth = len(solution.theta), recipe.method == "firth"
    require((saved.clusters is None) == (recipe.request.cluster is None), "its clusters do not suit its call")
    vars(record).update(
        dispersion=float(saved.dispersion),
        llf=float(saved.log_likelihood),
        llnull=float(saved.null_log_likelihood),
        cluster_count=saved.clusters,
        penalised_overall=None if saved.firth_overall is None else float(saved.firth_overall),
        residual_quartiles=_optional(saved.residual_quartiles, not recipe.has_classes, "the quartiles", 5),
        penalised_statistics=_optional(saved.firth_statistics, firth, "Firth's statistics", count),
    )
    if (sandwich := _optional(saved.sandwich_root, recipe.robust, "the sandwich", count, None)) is not None:
        vars(record)["covariance_root"] = sandwich
    _check_covariance(record)
    return record


def _search(saved: schema.Validation, slopes: int) -> PenaltySearch:
    count, what = len(saved.penalties), "the path"
    require(len(saved.converged) == len(saved.folds_converged) == count, "the path is ragged")
    path = PenalisedPath(
        np.array(saved.penalties),
        read_array(saved.intercepts, what, count, finite=True),
        read_array(saved.slopes, what, count, slopes, finite=True),
        read_array(saved.deviances, what, count),
        float(saved.null_deviance),
        np.array(saved.converged),
    )
    mean, error = read_array(saved.mean, what, count), read_array(saved.standard_error, what, count)
    return PenaltySearch(path, mean, error, np.array(saved.folds_converged))


def _penalised(blank: Record, saved: schema.Penalised) -> PenalisedRecord:
    validation, layout = saved.validation, blank.layout
    plain = blank.recipe.method == "ml" and not blank.recipe.estimates_theta
    require(plain, "an elastic net has no such family or method")
    options = {
        "l1_ratio": saved.l1_ratio,
        "penalty": saved.penalty if validation is None else None,
        "seed": saved.seed,
        "folds": saved.folds,
        "rule": saved.rule,
    }
    return PenalisedRecord(
        replace(blank.recipe, options=options),
        blank.coding,
        blank.tally,
        blank.family,
        blank.solution,
        None,
        penalty=saved.penalty,
        search=None if validation is None else _search(validation, layout.width - layout.intercept),
        fold_count=0 if validation is None else validation.folds,
    )


def read(saved: schema.Model, functions: Mapping[str, Any]) -> tuple[Record, Table | None]:
    """The record, and the table of steps if a search chose the model."""
    recipe = read_recipe(saved.call, functions)
    coding = read_coding(recipe, saved)
    rows, estimates, inference = saved.rows, saved.estimates, saved.inference
    width, others = coding.layout.width, len(coding.response.labels) - 1
    count = {"multinomial": width * others, "ordinal": width + others}.get(recipe.model, width)
    theta = read_array(estimates.values, "the coefficients", count, finite=True)
    everything, deviance = np.ones(count, dtype=bool), float(estimates.deviance)
    solution = Solution(theta, everything, np.zeros((count, 0)), theta, deviance, 0, estimates.converged)
    tally = Tally(rows.used, rows.dropped, dict(rows.missing), dict(rows.imputed))
    blank, steps = Record(recipe, coding, tally, recipe.family, solution, None), None

    # Class labels multiply the length of the names, so that is bounded before they are written out.
    least = width * sum(map(len, coding.response.labels[1:])) + others * sum(map(len, coding.layout.names))
    short = recipe.model != "multinomial" or least <= sum(map(len, estimates.names))
    require(short and list(blank.names) == estimates.names, "its coefficients are not those of its formula")
    is_penalised = isinstance(inference, schema.Penalised)
    require(is_penalised == (recipe.model == "elastic_net"), "its inference does not suit its model")
    if isinstance(inference, schema.Penalised):
        record: Record = _penalised(blank, inference)
    else:
        record = _likelihood(blank, inference)
        steps = None if inference.search is None else _steps(inference.search)
        require(record.solution.rank <= rows.nobs * max(others, 1) + 1, "it has more coefficients than rows")
    counts = getattr(inference, "ungrouped", None)
    vars(record).update(
        ungrouped=np.array([rows.nobs, 0]) if counts is None else read_array(counts, "the trials", 2),
        nobs=int(rows.nobs) if rows.nobs.is_integer() and rows.nobs < 2**63 else rows.nobs,
        deviance=deviance,
        null_deviance=float(estimates.null_deviance),
        column_means=read_array(estimates.column_means, "the means of the columns", width),
        naive=read_array(estimates.baseline, "the baseline", max(others + 1, 2)),
    )
    return record, steps
