"""Fills in missing predictors, by rules learnt from the training rows."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quantiles
from glmkit.errors import DataError, GlmkitError, check_choice, suggestion
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.factors import MISSING_LEVEL
from glmkit.formula.functions import DECLARATIONS
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.terms import Formula
from glmkit.formula.transforms import TransformState, mean_of
from glmkit.formula.values import Factor, Logical, Value, as_factor, as_number, cells, is_missing, take

STRATEGIES = ("mean", "median", "mode", "level", "regression")
_MOST_DUMMIES = 100
_BLOCK_ROWS = 16_384


def _labels(formula: Formula) -> set[str]:
    """The columns that name groups. A row is never put in a group by a guess."""
    return {name for by in formula.groupings.values() for node in by for name in node.names()}


def check_strategies(impute: Any, formula: Formula, data: Any) -> None:
    """Refuse an `impute=` argument that names an unknown strategy or column."""
    if not isinstance(impute, Mapping):
        check_choice("impute", impute, (None, *STRATEGIES))
        return
    for name, strategy in impute.items():
        check_choice(f"impute[{name!r}]", strategy, STRATEGIES)
        if name not in data:
            raise GlmkitError(f"impute names {name!r}, which is not a column.{suggestion(name, data.names)}")
        if name in _labels(formula):
            raise GlmkitError(
                f"impute names {name!r}, which labels the groups and is never filled in. Remove it."
            )
        if formula.response and name in formula.response.names():
            raise GlmkitError(
                f"impute names the response {name!r}. Only predictors are filled in: remove it."
            )


def state_key(name: str) -> str:
    """Where a column's rule is kept: a dict of its `strategy`, and its `value` or its regression."""
    return f"impute {name}"


def _categorical(columns: Mapping[str, Value], variables: Sequence[Node]) -> set[str]:
    """The columns that hold categories, or that the formula itself makes into factors."""
    calls = (part for node in variables for part in node.walk() if part.is_call(*DECLARATIONS, "relevel"))
    declared = {call.parts[0].value for call in calls if call.parts and call.parts[0].kind == "name"}
    return {name for name in columns if name in declared or isinstance(columns[name], Factor | Logical)}


def fill(
    formula: Formula,
    others: Sequence[Node],
    impute: str | Mapping[str, str],
    evaluator: Evaluator,
    basis: Sequence[Node] | None = None,
) -> tuple[dict[str, Value], dict[str, int]]:
    """The predictors' columns with their gaps filled, and how many gaps each had.

    A regression takes its predictors from `basis`, which is kept when the formula changes, so models stay nested.
    """
    data, transforms = evaluator.data, evaluator.transforms
    variables = [*formula.variables.values(), *others]
    observed = formula.response.names() if formula.response else ()  # a response is never made up
    basis = tuple(formula.predictors.values()) if basis is None else basis

    def inputs(nodes: Sequence[Node]) -> list[str]:
        named = dict.fromkeys(name for node in nodes for name in node.names())
        return [name for name in named if name in data and name not in observed]

    names = inputs(variables)
    read = transforms.gather(lambda name: evaluator.lookup(name, True), names)
    columns = {name: value for name, value in zip(names, read, strict=True) if cells(value).ndim == 1}
    categories = _categorical(columns, [*variables, *basis])
    strategies = dict.fromkeys(columns, impute) if isinstance(impute, str) else impute
    wanted = {
        name: strategies[name] for name in columns if name in strategies and name not in _labels(formula)
    }

    def rule(name: str) -> Any:
        if not transforms.learning:
            return transforms.state.get(state_key(name))
        strategy = _suited(name, wanted[name], name in categories, isinstance(impute, str))
        by_levels = strategy == "regression" and name in categories
        if by_levels and len(as_factor(columns[name]).levels) > _MOST_DUMMIES:
            strategy = "mode"
        if strategy != "regression":
            return strategy and _fixed(name, strategy, columns[name], evaluator)
        others = {n: value for n in inputs(basis) if cells(value := evaluator.lookup(n, True)).ndim == 1}
        kinds, own = _categorical(others, basis) | categories & {name}, others | {name: columns[name]}
        return transforms.recall(state_key(name), lambda: _regress(name, kinds, own, evaluator))

    rules = dict(zip(wanted, transforms.gather(rule, wanted), strict=True))
    gaps = {name: missing for name in rules if rules[name] and (missing := is_missing(columns[name])).any()}
    filled = {}
    for name, missing in gaps.items():
        try:
            filled[name] = _apply(rules[name], columns[name], missing, data)
        except DataError as error:
            raise DataError(f"{name} cannot be imputed. {error}") from None
    return filled, {name: int(missing.sum()) for name, missing in gaps.items()}


def _suited(name: str, strategy: str, categorical: bool, for_all: bool) -> str | None:
    """The strategy for a column. If it is unsuitable, one given for all columns is adapted and any other refused."""
    if categorical and strategy in ("mean", "median"):
        if for_all:
            return "mode"
        raise DataError(f"{name} is categorical, so it has no {strategy}. Impute it by 'mode' or 'level'.")
    if strategy != "level" or categorical:
        return strategy
    if for_all:
        return None
    raise DataError(f"{name} is numeric, so missing cannot be a level of it. Use 'mean', or factor({name}).")


def _mode(values: Array, counts: Array | None) -> float:
    distinct, position = np.unique(values, return_inverse=True)
    return float(distinct[np.bincount(position, counts).argmax()])


def _typical(name: str, column: Value, strategy: str, evaluator: Evaluator) -> Any:
    """A column's mean, median or mode: a number, or a label for a factor."""
    values = column.float_codes() if isinstance(column, Factor) else as_number(column)
    levels = column.levels if isinstance(column, Factor) else None
    learners = {
        "mean": mean_of,
        "median": lambda v, n: float(quantiles(v, 0.5, n)),
        "mode": lambda v, n: _mode(v, n) if levels is None else levels[int(_mode(v, n))],
    }
    key, degree = f"{strategy} of {name}", 1 if strategy == "mean" else None
    try:
        return evaluator.transforms.learn(key, values, evaluator.counts, learners[strategy], degree)
    except DataError as error:
        raise DataError(f"{name} cannot be imputed. {error}") from None


def _fixed(name: str, strategy: str, column: Value, evaluator: Evaluator) -> Any:
    """The rule that fills every gap with one value."""
    value = MISSING_LEVEL if strategy == "level" else _typical(name, column, strategy, evaluator)
    return evaluator.transforms.state.setdefault(state_key(name), {"strategy": strategy, "value": value})


def _features(inputs: Mapping[str, Any], columns: Snapshot, rows: Array) -> Array:
    """The other predictors on some rows, centred, so that one of their own gaps counts as their mean."""
    features = [np.ones((1, len(rows)))]
    for name, known in inputs.items():
        value = take(columns[name], rows)
        if "levels" in known:
            codes = as_factor(value).recoded(known["levels"]).codes
            values, unknown = codes == np.arange(len(known["levels"]))[:, None], codes < 0
        else:
            values, unknown = as_number(value)[None], ~np.isfinite(as_number(value))
        features.append(values - np.reshape(known["centre"], (-1, 1)))
        features[-1][:, unknown] = 0
    return np.concatenate(features)


def _regress(name: str, categories: set[str], columns: dict[str, Value], evaluator: Evaluator) -> Any:
    """Least squares on the other predictors: of the column, or of each of its levels' indicators."""
    inputs: dict[str, Any] = {}
    for other, column in columns.items():
        if other == name or is_missing(column).all():
            continue
        if other in categories:
            column = as_factor(column)
        if not isinstance(column, Factor):
            fresh = replace(evaluator, transforms=TransformState())
            inputs[other] = {"centre": _typical(other, column, "mean", fresh)}
        elif column.used().sum() <= _MOST_DUMMIES:
            column = column.recoded(evaluator.transforms.used(column))
            shifted = column.codes.astype(np.intp) + 1  # missing values fall in bin 0
            tally = np.bincount(shifted, evaluator.counts, len(column.levels) + 1)[1:]
            inputs[other] = {"levels": list(column.levels), "centre": (tally / tally.sum()).tolist()}
    known = ~is_missing(columns[name])
    if not known.any():
        raise DataError(f"{name} cannot be imputed. Every value is missing.")
    rule: dict[str, Any] = {"strategy": "regression", "inputs": inputs}
    if name in categories:
        target = as_factor(columns[name])
        used = np.flatnonzero(target.used())
        outcomes = (target.codes[known] == used[:, None]).astype(float)
        choices = target.levels if isinstance(columns[name], Factor) else target.originals or ()
        rule["choices"] = [choices[i] if isinstance(choices[i], str) else float(choices[i]) for i in used]
    else:
        outcomes = as_number(columns[name])[None, known]
        # A straight line can leave the range of the data, where log() and its like have no value.
        rule["range"] = [float(outcomes.min()), float(outcomes.max())]
    rows = np.flatnonzero(known)

    def products(start: int) -> Array:
        part = slice(start, start + _BLOCK_ROWS)
        both = np.concatenate([_features(inputs, evaluator.data, rows[part]), outcomes[:, part]])
        if evaluator.counts is not None:
            both *= np.sqrt(evaluator.counts[rows[part]])
        return np.asarray(np.dot(both, both.T))

    gram, size = threads.fold(products, range(0, len(rows), _BLOCK_ROWS), operator.add), -len(outcomes)
    scale = np.sqrt(gram.diagonal()[:size, None]) + 1e-150
    scaled = np.linalg.lstsq(gram[:size, :size] / scale / scale.T, gram[:size, size:] / scale, rcond=1e-13)[0]
    return rule | {"slopes": (scaled / scale).T.tolist()}


def _apply(rule: Mapping[str, Any], column: Value, missing: Array, columns: Snapshot) -> Value:
    choices: list[Any] = [rule.get("value")]
    picks = np.zeros(1, dtype=np.intp)
    if rule["strategy"] == "regression":
        predicted = np.array(rule["slopes"]) @ _features(rule["inputs"], columns, np.flatnonzero(missing))
        if "choices" in rule:
            choices, picks = rule["choices"], predicted.argmax(0)
        else:
            choices, picks = predicted[0].clip(*rule["range"]).tolist(), np.arange(missing.sum())
    if isinstance(choices[0], str):
        factor = as_factor(column)
        factor = factor.recoded(tuple(dict.fromkeys([*factor.levels, *choices])))
        codes = factor.codes.astype(np.int32)
        codes[missing] = np.array([factor.levels.index(choice) for choice in choices])[picks]
        # A missing level has no place in an order.
        return replace(factor, codes=codes, ordered=factor.ordered and rule["strategy"] != "level")
    values = as_number(column).copy()
    values[missing] = np.array(choices)[picks]
    return Logical(values) if isinstance(column, Logical) else values
