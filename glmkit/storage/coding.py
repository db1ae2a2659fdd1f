"""A saved model's recipe and coding, read back. Nothing is looked up in the caller, and nothing is run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import ModelFileError
from glmkit.families import Binomial
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding
from glmkit.fitting.recipe import ROLES, Recipe, check_recipe
from glmkit.fitting.response import MOST_CLASSES, Response
from glmkit.formula import limits, parts, terms
from glmkit.formula.dates import read_zone, zone_key
from glmkit.formula.evaluate import Bindings, mentions
from glmkit.formula.frame import Request
from glmkit.formula.impute import state_key
from glmkit.formula.layout import Layout, Variable, lay_out
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node, name_node, parse
from glmkit.formula.terms import Formula
from glmkit.storage import schema
from glmkit.storage.values import read_constant, read_contrast, read_label, require, supplied

# A few bytes of a file can stand for much more in memory. These bound the cases where they do.
# Their values are frozen in the file, and they only do arithmetic if update() calls them again.
_NUMPY_SUMMARIES = {"average", "ptp"} | {
    prefix + name
    for prefix in ("", "nan")
    for name in ("std", "var", "sum", "mean", "median", "min", "max", "quantile", "percentile")
}
_LONGEST_NAME = 2000
_CONTRAST_CELLS = 4_000_000


def _formula(call: schema.Call, model: Model) -> Formula:
    if call.dot:  # each variable is then written out once for every term that holds it
        variables = [node.text for node in parse(call.formula).walk() if node.kind in ("name", "call")]
        longest = max(map(len, [*variables, *call.dot]))
        require(longest <= _LONGEST_NAME and all(call.dot), "the name of a variable is empty or too long")
    if model.sides:
        return parts.read(call.formula, model.sides, ())
    formula = terms.expand(call.formula, tuple(call.dot), model.group_kind == "sets")
    return parts.with_arguments(formula, {str(name): own for name, own in call.parts.items()}, ())


def _role(argument: str, role: schema.Role) -> Node:
    if role.kind == "values":
        return Node("name", f"({argument})", f"({argument})")
    return name_node(role.text) if role.kind == "column" else parse(role.text)


def _function(functions: Mapping[str, Any], name: str) -> Any:
    module, _, attribute = name.partition(".")
    if name not in functions and module in ("np", "numpy") and attribute in _NUMPY_SUMMARIES:
        return getattr(np, attribute)
    if not callable(function := supplied(functions, name, "function")):
        raise ModelFileError(f"functions[{name!r}] is a {type(function).__name__}. Pass the function itself.")
    return function


def read_recipe(call: schema.Call, model: Model, functions: Mapping[str, Any]) -> Recipe:
    roles: dict[str, Any] = {ROLES[argument]: _role(argument, role) for argument, role in call.roles.items()}
    basis = None if call.impute_from is None else tuple(map(parse, call.impute_from))
    request = Request(
        _formula(call, model), impute_from=basis, impute=call.impute, missing=call.missing, **roles
    )
    # Every function must be passed in, so that not even update() looks for one that a file names.
    own = {name: _function(functions, name) for node in request.nodes() for name in mentions(node)[1]}
    constants = {name: read_constant(value, name) for name, value in call.constants.items()}
    weights = call.class_weight
    recipe = Recipe(
        model,
        request,
        contrasts={name: read_contrast(contrast) for name, contrast in call.contrasts.items()},
        cov_type=call.cov_type,
        class_weight={read_label(key): w for key, w in weights} if isinstance(weights, list) else weights,
        tol=call.tol,
        max_iter=call.max_iter,
    ).with_request(bindings=Bindings(constants, own))
    check_recipe(recipe)
    return model.checked(recipe, Snapshot(pd.DataFrame()))[0]


def _variable(name: str, saved: schema.Variable) -> Variable:
    labels = tuple(saved.labels)
    if saved.kind == "number":
        return Variable(name, "number", suffixes=labels)
    require(2 <= len(set(labels)) == len(labels) <= limits.LEVELS, f"the levels of {name} cannot be right")
    contrast = None if saved.contrast is None else read_contrast(saved.contrast)
    return Variable(name, saved.kind, levels=labels, contrast=contrast)


def _layout(formula: Formula, saved: schema.Model) -> Layout:
    listed = saved.coding.variables
    require(listed.keys() == formula.predictors.keys(), "its variables are not those of its formula")
    cells = sum(
        len(v.labels) ** 2 for v in listed.values() if v.contrast and v.contrast.scheme != "treatment"
    )

    most = _CONTRAST_CELLS + 2 * saved.estimates.root.size
    require(cells <= most, "a factor has too many levels for its contrasts")
    layout = lay_out(formula, {name: _variable(name, variable) for name, variable in listed.items()})
    require(layout.width <= saved.estimates.values.size, "it has fewer coefficients than columns")
    characters = sum(map(len, saved.estimates.names))
    for term, span in zip(layout.terms, layout.spans, strict=True):
        for name, full in zip(term.names, term.full, strict=True):
            ends = layout.variables[name].column_suffixes(full)
            characters -= (
                (span.stop - span.start) // len(ends) * (len(name) * len(ends) + sum(map(len, ends)))
            )
        require(characters >= 0, "the names of its coefficients are not those of its formula")
    return layout


def _response(recipe: Recipe, saved: schema.Response) -> Response:
    labels, by_class = tuple(label for label, _ in saved.classes), recipe.model.response_kind != "numbers"
    counts = range(2, MOST_CLASSES + 1) if by_class else [2 * isinstance(recipe.model.family, Binomial)]
    weighted = saved.class_weights is None or len(saved.class_weights) == len(labels) > 0
    coded = saved.coded if by_class else bool(labels) or not saved.coded
    require(len(labels) in counts and weighted and coded, "the classes of the response do not suit the model")
    require(not saved.coded or len(set(labels)) == len(labels), "a class of the response is repeated")
    assert recipe.formula.response is not None
    values = tuple(read_label(value) for _, value in saved.classes)
    weights = None if saved.class_weights is None else tuple(saved.class_weights)
    name, kind = recipe.formula.response.text, recipe.model.response_kind
    return Response(name, labels, values, saved.coded, weights, kind, saved.sampled, saved.binary)


def _learnt(node: Node, saved: schema.Learnt) -> Any:
    fault = f"what it holds for {node.text} cannot be right"
    require(node.is_call("poly") == isinstance(saved, schema.LearntPolynomial), fault)
    if node.is_call("ns", "bs"):
        knots = saved.values if isinstance(saved, schema.LearntNumbers) else None
        require(isinstance(knots, list) and 2 <= len(knots) <= limits.BASIS_SIZE + 2, fault)
    if isinstance(saved, schema.LearntPolynomial):
        require(len(saved.norms) in (len(saved.centres), len(saved.centres) + 1), fault)
        return saved.centres, saved.norms
    if isinstance(saved, schema.LearntNumbers):
        return np.array(saved.values, dtype=float).tolist()
    return saved.levels if isinstance(saved, schema.LearntLevels) else None


def _fill(name: str, saved: schema.FillValue | schema.FillRegression) -> dict[str, Any]:
    if isinstance(saved, schema.FillValue):
        return {"strategy": saved.strategy, "value": saved.value}
    fault, inputs = f"the imputation of {name} cannot be right", dict[str, Any]()
    for given in saved.inputs:
        count = 1 if given.levels is None else len(set(given.levels))
        require(given.name not in inputs and len(given.centres) == count == len(given.levels or [0]), fault)
        inputs[given.name] = (
            {"centre": given.centres[0]}
            if given.levels is None
            else {"centre": given.centres, "levels": given.levels}
        )
    width = 1 + sum(len(given.centres) for given in saved.inputs)
    require({len(row) for row in saved.slopes} == {width}, fault)
    rule = {"strategy": "regression", "inputs": inputs, "slopes": saved.slopes}
    if saved.choices is None:
        require(saved.bounds is not None and len(saved.slopes) == 1, fault)
        return rule | {"range": saved.bounds}
    require(len(saved.choices) == len(saved.slopes) and len(set(map(type, saved.choices))) == 1, fault)
    return rule | {"choices": saved.choices}


def read_coding(recipe: Recipe, saved: schema.Model) -> Coding:
    learnt = saved.coding.learnt
    parts = [part for node in recipe.request.nodes() for part in node.walk() if part.text in learnt]
    state = {node.text: _learnt(node, learnt[node.text]) for node in parts}
    state |= {state_key(name): _fill(name, rule) for name, rule in saved.coding.imputation.items()}
    for name, zone in saved.coding.zones.items():
        read_zone(zone)  # an unknown one is refused now, not at the first prediction
        state[zone_key(name)] = zone
    return Coding(state, _layout(recipe.formula, saved), _response(recipe, saved.coding.response))
