"""A fit's record as a model file's content: all that printing and predicting need, and no rows."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import NotAvailableError
from glmkit.fitting import saved_schema as schema
from glmkit.fitting.penalised import PenalisedRecord
from glmkit.fitting.recipe import ROLES
from glmkit.fitting.record import Record
from glmkit.fitting.saved_values import (
    write_array,
    write_constant,
    write_contrast,
    write_family,
    write_label,
    write_number,
)
from glmkit.formula.dates import zone_key
from glmkit.formula.impute import state_key
from glmkit.formula.syntax import Node
from glmkit.formula.values import cells
from glmkit.report.table import Table

# Knots, breaks and sets of labels this short are never taken for a column of the data.
_SHORT = 20


def _exact(text: str, nodes: Iterable[Node]) -> str:
    """The text with every digit of its numbers, of which R's deparse keeps 15."""
    numbers = {part.text: part.value for node in nodes for part in node.walk() if part.kind == "number"}
    for shown, value in numbers.items():
        if np.isfinite(value) and float(shown.rstrip("L")) != value:
            text = re.sub(rf"(?<![\w.]){re.escape(shown)}(?![\w.])", repr(value), text)
    return text


def _role(argument: str, node: Node) -> schema.Role:
    if node.kind != "name":
        return schema.Role("expression", _exact(node.text, [node]))
    return schema.Role("values") if node.text == f"({argument})" else schema.Role("column", node.value)


def _refuse_rows(record: Record, name: str, count: int) -> None:
    if count >= max(record.tally.size, _SHORT + 1):
        raise NotAvailableError(
            f"The formula keeps all {count:,} values of {name}, which could be rows of data, and a model file "
            "holds none. Compute that part of the formula first, as a number or a column, and fit again."
        )


def _call(record: Record) -> schema.Call:
    recipe: Any = record.recipe
    request, formula = record.recipe.request, record.formula
    nodes = record.recipe.with_request(complete=()).request.nodes()
    mentioned = {name for node in nodes for name in node.names()}
    constants = {name: value for name, value in request.bindings.constants.items() if name in mentioned}
    for name, value in constants.items():
        _refuse_rows(record, name, max(cells(value).shape, default=1))
    class_weight = recipe.class_weight
    if isinstance(class_weight, dict):
        class_weight = [(write_label(key), float(weight)) for key, weight in class_weight.items()]
    roles: Any = {
        argument: _role(argument, node)
        for argument, role in ROLES.items()
        if (node := getattr(request, role))
    }
    return schema.Call(
        model=recipe.model,
        formula=_exact(formula.source, nodes),
        dot=list(formula.dot),
        family=write_family(recipe.family, recipe.link_given),
        roles=roles,
        missing=recipe.request.missing,
        impute=recipe.request.impute,
        contrasts={name: write_contrast(contrast) for name, contrast in recipe.contrasts.items()},
        cov_type=recipe.cov_type,
        class_weight=class_weight,
        method=recipe.method,
        tol=float(recipe.tol),
        max_iter=int(recipe.max_iter),
        constants={name: write_constant(value) for name, value in constants.items()},
    )


def _learnt(record: Record, node: Node) -> schema.Learnt:
    state = record.coding.state[node.text]
    if state is None:
        return schema.Unrepeatable()
    if node.is_call("poly"):
        return schema.LearntPolynomial(*(list(map(float, part)) for part in state))
    if not np.ndim(state):
        return schema.LearntNumbers(write_number(state))
    if all(isinstance(item, str) for item in state):
        return schema.LearntLevels(list(state))
    if not node.is_call("ns", "bs", "quantile"):
        _refuse_rows(record, node.text, np.size(state))
    if np.ndim(state) > 1:
        raise NotAvailableError(f"{node.text} is a matrix, which a model file cannot hold. Compute it first.")
    return schema.LearntNumbers(list(map(write_number, state)))


def _fill(rule: dict[str, Any]) -> schema.FillValue | schema.FillRegression:
    if rule["strategy"] != "regression":
        return schema.FillValue(rule["strategy"], rule["value"])
    inputs = [
        schema.FillInput(name, np.ravel(known["centre"]).tolist(), known.get("levels"))
        for name, known in rule["inputs"].items()
    ]
    return schema.FillRegression(inputs, rule["slopes"], rule.get("choices"), rule.get("range"))


def _coding(record: Record) -> schema.Coding:
    """What was learnt about variables that the model does not use is left out."""
    response, state = record.coding.response, record.coding.state
    used = [part for node in record.recipe.request.for_new_rows(True).nodes() for part in node.walk()]
    return schema.Coding(
        variables={
            name: schema.Variable(
                variable.kind,
                list(variable.suffixes if variable.kind == "number" else variable.levels),
                None if variable.contrast is None else write_contrast(variable.contrast),
            )
            for name, variable in record.layout.variables.items()
        },
        response=schema.Response(
            list(zip(response.labels, map(write_label, response.values), strict=True)),
            response.coded,
            None if response.class_weights is None else list(response.class_weights),
        ),
        learnt={node.text: _learnt(record, node) for node in used if node.text in state},
        imputation={
            name: _fill(state[state_key(name)])
            for name in (*record.formula.inputs, *record.tally.filled)
            if state_key(name) in state
        },
        zones={
            name: state[zone_key(name)] for node in used for name in node.names() if zone_key(name) in state
        },
    )


def _optional(array: Array | None) -> schema.Array | None:
    return None if array is None else write_array(array)


def _search(record: Record, steps: Table | None) -> schema.Search | None:
    selection: Any = record.recipe.selection
    if selection is None or steps is None:
        return None
    frame = steps.to_frame()
    labels = frame.pop("Step").tolist()
    columns = [
        (name, column.tolist() if column.dtype.kind == "i" else list(map(write_number, column)))
        for name, column in frame.items()
    ]
    last = selection.searches[-1]
    k = last.k if isinstance(last.k, str) else float(last.k)
    return schema.Search(last.direction, k, labels, columns, list(steps._notes))


def _likelihood(record: Record, steps: Table | None) -> schema.Likelihood:
    solution, aliasing, separation, theta = record.solution, None, None, None
    if not solution.estimated.all():
        positions = np.flatnonzero(~solution.estimated).tolist()
        aliasing = schema.Aliasing(positions, _optional(solution.null_vectors), _optional(solution.lengths))
    if (divergence := solution.divergence) is not None:
        separation = schema.Separation(
            direction=write_array(divergence.direction),
            basis=write_array(divergence.basis),
            signs=write_array(divergence.signs),
            scales=write_array(divergence.scales),
            pivots=divergence.pivots.tolist(),
            push=write_number(divergence.push),
        )
    if record.joint is not None and record.theta is not None:
        theta = schema.Theta(
            "Inf" if np.isinf(record.theta) else record.theta, write_array(record.joint.root[-1])
        )
    dispersion: Any = write_number(record.dispersion)
    return schema.Likelihood(
        root=write_array(solution.root),
        dispersion=dispersion,
        log_likelihood=write_number(record.llf),
        null_log_likelihood=write_number(record.llnull),
        iterations=int(solution.iterations),
        on_boundary=bool(solution.on_boundary),
        ill_conditioned=bool(solution.delicate),
        residual_quartiles=_optional(record.residual_quartiles),
        sandwich_root=write_array(record.covariance_root) if record.recipe.robust else None,
        clusters=None if record.cluster_count is None else int(record.cluster_count),
        firth_statistics=_optional(record.penalised_statistics),
        firth_overall=None if record.penalised_overall is None else write_number(record.penalised_overall),
        aliasing=aliasing,
        ungrouped=write_array(record.ungrouped),
        separation=separation,
        theta=theta,
        search=_search(record, steps),
    )


def _penalised(record: PenalisedRecord) -> schema.Penalised:
    options, validation = record.recipe.options, None
    if (search := record.search) is not None:
        validation = schema.Validation(
            folds=record.fold_count,
            penalties=search.path.penalties.tolist(),
            intercepts=write_array(search.path.intercepts),
            slopes=write_array(search.path.slopes),
            deviances=write_array(search.path.deviances),
            null_deviance=write_number(search.path.null_deviance),
            mean=write_array(search.mean),
            standard_error=write_array(search.standard_error),
            converged=search.path.converged.tolist(),
            folds_converged=search.converged.tolist(),
        )
    return schema.Penalised(
        record.penalty, options["l1_ratio"], options["rule"], options["seed"], options["folds"], validation
    )


def write(record: Record, steps: Table | None) -> schema.Model:
    tally = record.tally
    return schema.Model(
        call=_call(record),
        coding=_coding(record),
        rows=schema.Rows(
            used=int(tally.size),
            nobs=float(record.nobs),
            dropped=int(tally.dropped),
            missing=[(name, int(count)) for name, count in tally.gaps.items()],
            imputed=[(name, int(count)) for name, count in tally.filled.items()],
        ),
        estimates=schema.Estimates(
            names=list(record.names),
            values=write_array(record.solution.theta),
            converged=bool(record.solution.converged),
            deviance=write_number(record.deviance),
            null_deviance=write_number(record.null_deviance),
            column_means=write_array(record.column_means),
            baseline=write_array(record.naive),
        ),
        inference=_penalised(record) if isinstance(record, PenalisedRecord) else _likelihood(record, steps),
    )
