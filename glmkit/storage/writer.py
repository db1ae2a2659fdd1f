"""A fit's record as a model file's content: all that printing and predicting need, and no rows."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from glmkit.errors import NotAvailableError
from glmkit.fitting.recipe import ROLES
from glmkit.fitting.record import Record
from glmkit.formula.dates import zone_key
from glmkit.formula.impute import state_key
from glmkit.formula.syntax import Node
from glmkit.formula.values import cells
from glmkit.storage import schema, values
from glmkit.storage.values import write_label, write_number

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
    if count >= max(record.counts.size, _SHORT + 1):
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
    roles: Any = {name: _role(name, node) for name, role in ROLES.items() if (node := getattr(request, role))}
    parts: Any = {name: _exact(text, nodes) for name, text in formula.arguments.items()}
    return schema.Call(
        model=recipe.model.key,
        formula=_exact(formula.source, nodes),
        dot=list(formula.dot),
        parts=parts,
        family=values.write_family(record.family),
        roles=roles,
        missing=recipe.request.missing,
        impute=recipe.request.impute,
        contrasts={name: values.write_contrast(contrast) for name, contrast in recipe.contrasts.items()},
        cov_type=recipe.cov_type,
        class_weight=class_weight,
        impute_from=None if request.impute_from is None else [node.text for node in request.impute_from],
        tol=float(recipe.tol),
        max_iter=int(recipe.max_iter),
        constants={name: values.write_constant(value) for name, value in constants.items()},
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


def _coding(record: Record) -> schema.SavedCoding:
    """What was learnt about variables that the model does not use is left out."""
    response, state = record.response, record.coding.state
    used = [part for node in record.recipe.request.for_new_rows(True).nodes() for part in node.walk()]
    return schema.SavedCoding(
        variables={
            name: schema.Variable(
                variable.kind,
                list(variable.suffixes if variable.kind == "number" else variable.levels),
                None if variable.contrast is None else values.write_contrast(variable.contrast),
            )
            for name, variable in record.layout.variables.items()
        },
        response=schema.Response(
            list(zip(response.labels, map(write_label, response.values), strict=True)),
            response.coded,
            None if response.class_weights is None else list(response.class_weights),
            response.sampled,
            response.binary,
        ),
        learnt={node.text: _learnt(record, node) for node in used if node.text in state},
        imputation={
            name: _fill(state[state_key(name)])
            for name in (*record.formula.inputs, *record.counts.filled)
            if state_key(name) in state
        },
        zones={
            name: state[zone_key(name)] for node in used for name in node.names() if zone_key(name) in state
        },
    )


def _selection(record: Record) -> schema.Selection | None:
    selection: Any = record.recipe.selection
    if selection is None:
        return None
    frame = selection.path.to_frame()
    labels = frame.pop("Step").tolist()
    columns = [
        (name, column.tolist() if column.dtype.kind == "i" else list(map(write_number, column)))
        for name, column in frame.items()
    ]
    searches: list[Any] = [
        (own.direction, own.k.lower() if isinstance(own.k, str) else float(own.k))
        for own in selection.searches
    ]
    return schema.Selection(searches, labels, columns, list(selection.path._notes))


def _estimates(record: Record) -> schema.Estimates:
    solution, found = record.solution, record.solution.divergence
    aliased = np.flatnonzero(~solution.estimated).tolist()
    separation = schema.Separation(found.direction, found.basis, found.signs, found.scales) if found else None
    return schema.Estimates(
        list(record.names),
        solution.params,
        solution.root,
        bool(solution.converged),
        int(solution.iterations),
        bool(solution.on_boundary),
        bool(solution.ill_conditioned),
        bool(solution.several_peaks),
        aliasing=schema.Aliasing(aliased, solution.null_vectors, solution.lengths) if aliased else None,
        separation=separation,
    )


def write(record: Record) -> schema.Model:
    if record.members:
        first, *others = map(write, record.members)
        return msgspec.structs.replace(first, imputations=others)
    counts, model = record.counts, record.model
    gaps, filled = (
        [(name, int(count)) for name, count in own.items()] for own in (counts.gaps, counts.filled)
    )
    return schema.Model(
        call=_call(record),
        coding=_coding(record),
        rows=schema.Rows(int(counts.size), int(counts.dropped), gaps, filled),
        estimates=_estimates(record),
        statistics={
            own.name: list(map(write_number, own(record))) if own.length else write_number(own(record))
            for own in model.statistics
        },
        state=values.write_fields(model),
        covariance=values.write_fields(record.covariance.portable()) if record.recipe.robust else None,
        selection=_selection(record),
    )
