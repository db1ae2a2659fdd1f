"""A model file's content as a record, once its parts are known to fit together."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from glmkit.arrays import Array, lower_root
from glmkit.covariance.covariance import Covariance
from glmkit.engine.separation import Divergence
from glmkit.engine.solve import Solution
from glmkit.errors import ModelFileError
from glmkit.fitting.model import Model
from glmkit.fitting.pooling import pool
from glmkit.fitting.prepare import RowCounts
from glmkit.fitting.recipe import Recipe, Search, Selection
from glmkit.fitting.record import Record
from glmkit.report.table import Table
from glmkit.storage import schema
from glmkit.storage.coding import read_coding, read_recipe
from glmkit.storage.values import read_family, read_fields, require, shaped, supplied


def _model(saved: schema.Model, functions: Mapping[str, Any], built_in: Iterable[type[Model]]) -> Model:
    key = saved.call.model
    kind = next((own for own in built_in if own.key == key), None) or supplied(functions, key, "model")
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise ModelFileError(
            f"functions[{key!r}] is not a model's class. Pass the subclass of gk.extend.Model."
        )
    return kind(read_family(saved.call.family, functions), **read_fields(kind, saved.state))


def _divergence(saved: schema.Separation, count: int) -> Divergence:
    signs = shaped(saved.signs, "the signs of the separation", count, finite=False)
    require(np.isin(np.nan_to_num(signs), (-1, 0, 1)).all(), "a sign of the separation is not a sign")
    basis = shaped(saved.basis, "the basis of the separation", count, None)
    require(basis.size, "the separation has no basis")
    direction, scales = (shaped(own, "the separation", count) for own in (saved.direction, saved.scales))
    return Divergence(direction, basis, signs, scales)


def _solution(saved: schema.Estimates, count: int, width: int) -> Solution:
    params = shaped(saved.values, "the coefficients", count)
    root = shaped(saved.root, "the covariance", count, None)
    estimated, vectors, lengths = np.ones(count, dtype=bool), None, None
    if (aliasing := saved.aliasing) is not None:
        require(max(aliasing.positions, default=0) < count, "an aliased coefficient does not exist")
        estimated[aliasing.positions] = False
        if aliasing.null_vectors is not None:
            vectors = shaped(aliasing.null_vectors, "the null vectors", width, None)
            lengths = shaped(aliasing.lengths, "the lengths of the columns", width)
    divergence = _divergence(saved.separation, count) if saved.separation else None
    flags = saved.converged, saved.on_boundary, saved.ill_conditioned
    solution = Solution(params, estimated, root, params, math.nan, saved.iterations, *flags, vectors, lengths)
    return replace(solution, divergence=divergence, several_peaks=saved.several_peaks)


def _read_statistics(record: Record, saved: Mapping[str, Any]) -> None:
    """Give the record the numbers that it would otherwise compute from its rows."""
    require(
        saved.keys() == {own.name for own in record.model.statistics}, "its statistics do not suit its model"
    )
    for own in record.model.statistics:
        shape = (own.length(record),) if own.length else ()
        value = shaped(np.array(saved[own.name], dtype=float), own.name, *shape, finite=False)
        vars(record)[own.name] = value if shape else float(value)
    require(1 <= (nobs := float(record.nobs)) < math.inf, "its count of observations cannot be right")
    vars(record)["nobs"] = int(nobs) if nobs.is_integer() and nobs < 2**63 else nobs


def _check_covariance(record: Record) -> None:
    """The model's own covariance has full rank. The one in use may be NaN, as with no residual df."""
    solution, count = record.solution, len(record.solution.params)
    # A real file holds about a number for each pair of coefficients, which is what cov_params() allocates.
    held = solution.root.size + (0 if solution.divergence is None else solution.divergence.basis.size)
    held += 0 if solution.null_vectors is None else solution.null_vectors.size * record.likelihood.predictors
    require(count**2 <= 1_000_000 + 200 * held, "the covariance is too small for so many coefficients")
    most = record.nobs * max(len(record.response.labels) - 1, 1) + 1
    require(solution.rank <= most, "it has more coefficients than rows")
    require(not record.dispersion < 0, "the dispersion is negative")
    used = shaped(record.covariance.root, "the covariance", count, None, finite=False)
    variances, own = np.vecdot(solution.root, solution.root), solution.root[record.finite]
    finite = np.isfinite(variances).all() and not np.isinf(np.vecdot(used, used)).any()
    require(finite, "the covariance is not finite")
    rank = np.count_nonzero(lower_root(own).diagonal())
    require(rank == len(own) and variances[record.finite].all(), "the covariance is singular")


def _covariance(saved: dict[str, Any], bread: Array) -> Covariance:
    covariance, (count, width) = Covariance(**read_fields(Covariance, saved), bread=bread), bread.shape
    require(
        covariance.kind in ("HC0", "HC1", "HC2", "HC3", "CR2", "survey"), "its covariance is of no known kind"
    )
    if covariance.unreplicated is not None:
        shaped(covariance.unreplicated, "the unreplicated directions", width, None)
    if covariance.coefficient_df is not None:
        shaped(covariance.coefficient_df, "the degrees of freedom", count, finite=False)
    if covariance.quartic is not None:
        shaped(covariance.quartic, "the degrees of freedom", *[width * (width + 1) // 2] * 2)
    return covariance


def _selection(recipe: Recipe, saved: schema.Selection) -> Selection:
    """A file holds no scopes, since repeating a search would look up the names in them."""
    columns: dict[str, Any] = {"Step": saved.steps}
    for name, values in saved.columns:
        require(len(values) == len(saved.steps), "the table of steps is ragged")
        columns[name] = np.array(values, dtype=int if all(isinstance(v, int) for v in values) else float)
    path = Table(pd.DataFrame(columns, range(1, len(saved.steps) + 1)), notes=saved.notes)
    searches = tuple(Search(None, None, direction, k, recipe.model) for direction, k in saved.searches)
    return Selection(recipe.formula, searches, recipe.formula, path=path, repeatable=False)


def read(saved: schema.Model, functions: Mapping[str, Any], built_in: Iterable[type[Model]]) -> Record:
    if saved.imputations:
        members = [msgspec.structs.replace(saved, imputations=[]), *saved.imputations]
        return pool([read(own, functions, built_in) for own in members])
    model, rows, names = _model(saved, functions, built_in), saved.rows, saved.estimates.names
    recipe = read_recipe(saved.call, model.unfitted(), functions)
    require(recipe.request.weights or not saved.coding.response.sampled, "it has no weights to be sampled")
    recipe = replace(recipe, sampled=saved.coding.response.sampled)
    recipe = replace(recipe, selection=_selection(recipe, saved.selection) if saved.selection else None)
    coding = read_coding(recipe, saved)
    width, parts, likelihood = coding.layout.width, model.parts(coding), model.likelihood(coding)
    # The parts' labels multiply the length of the names, so that is bounded before they are written out.
    least = width * sum(map(len, parts)) + (len(parts) - 1) * sum(map(len, coding.layout.names))
    least = len(parts) * width if coding.layout.sections else least
    same = (
        least <= (len(parts) if coding.layout.sections else 1) * sum(map(len, names))
        and list(model.names(coding)) == names
    )
    require(same, "its coefficients are not those of its formula")
    solution = _solution(saved.estimates, width * likelihood.predictors + likelihood.extras, width)
    counts = RowCounts(rows.used, rows.dropped, dict(rows.missing), dict(rows.imputed))
    record = Record(recipe, coding, counts, model, solution, None)
    require(model.check_state(record), f"its state does not suit a {model.key} model")
    _read_statistics(record, saved.statistics)
    require((saved.covariance is not None) == recipe.robust, "its covariance does not suit its call")
    if saved.covariance is not None:
        vars(record)["covariance"] = _covariance(saved.covariance, solution.root)
    if "standard errors" not in model.lacks:
        _check_covariance(record)
    return record
