"""Reads the response for a model: its classes, its range, and the weights that go with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmkit.arrays import Array, weighted
from glmkit.engine.rows import Outcome
from glmkit.errors import DataError, GlmkitError, check_number, listing
from glmkit.families import Binomial, Family
from glmkit.formula import ambiguity
from glmkit.formula.frame import Frame, FrameSummary
from glmkit.formula.layout import used_levels
from glmkit.formula.limits import check_limit
from glmkit.formula.syntax import Node
from glmkit.formula.terms import Formula
from glmkit.formula.values import Factor, Logical, Matrix, Value, as_factor, as_number, label

if TYPE_CHECKING:
    from glmkit.fitting.model import Model

MOST_CLASSES = 200
CASES = Node("name", "(cases)", "(cases)")
# A response is numbers (shares of events among them), or one of several classes with or without an order.
ResponseKind = Literal["numbers", "unordered", "ordered"]


@dataclass(frozen=True)
class Response:
    """The response's name and, if it has classes, their `labels` and the user's own `values` for them.

    It is `coded` if the data hold labels rather than numbers. `class_weights` multiply the rows' weights.
    It is `sampled` if `weights=` are sampling weights. Those are divided by `mean_weight`, and class weights
    by `mean_class_weight`. `binary` is set where weights or a sandwich make it matter.
    """

    name: str
    labels: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()
    coded: bool = False
    class_weights: tuple[float, ...] | None = None
    kind: ResponseKind = "numbers"
    sampled: bool = False
    binary: bool = False
    mean_weight: float | None = None
    mean_class_weight: float = 1.0

    def event(self, outcome: Outcome) -> str | None:
        """The name of what happens or not in each trial. None for numbers, and for proportions."""
        if self.labels and outcome.trials is not None:
            return self.labels[-1]
        return f"{self.name} = {self.labels[-1]}" if self.labels and outcome.binary else None

    @property
    def by_class(self) -> bool:
        """Whether `y` is a class code, and a prediction is a probability for each class."""
        return self.kind != "numbers"

    def class_totals(self, outcome: Outcome) -> Array:
        """The weight in each class."""
        if self.by_class:
            return np.bincount(outcome.y, outcome.weights, len(self.labels)).astype(float)
        return np.array([weighted(share, outcome.weights).sum() for share in (1 - outcome.y, outcome.y)])


def _classes(name: str, factor: Factor, labels: tuple[str, ...]) -> Response:
    own = dict(zip(factor.levels, factor.originals or factor.levels, strict=True))
    return Response(name, labels, tuple(own[level] for level in labels), coded=True)


def describe_response(model: "Model", node: Node, summary: FrameSummary) -> Response:
    """What the response is, refusing one that the model cannot take."""
    by_class = model.response_kind != "numbers"
    name, value, binomial = node.text, summary.kinds[node.text], isinstance(model.family, Binomial)
    if isinstance(value, Matrix) and len(value.values) > 1:
        if not binomial or len(value.values) != 2:
            raise DataError(
                f"The response {name} has {len(value.values)} columns. Give one, or, with family='binomial', "
                "cbind(successes, failures)."
            )
        names = (
            tuple(part.text for part in node.parts[::-1]) if node.is_call("cbind") else ("failure", "success")
        )
        return Response(name, names, names)
    if not isinstance(value, Factor):
        if isinstance(value, Logical) and binomial:
            return Response(name, ("FALSE", "TRUE"), (False, True))
        return Response(name, ("0", "1"), (0, 1)) if binomial else Response(name)
    levels = used_levels(name, summary)
    if not value.declared:
        ambiguity.check_not_numbers(name, levels)
    if not (binomial or by_class):
        remedy = "family='binomial'" if len(levels) == 2 else "gk.multinomial or gk.ordinal"
        raise DataError(
            f"The response {name} holds labels such as {listing(map(repr, levels), 3)}, but the "
            f"{model.family.name} family needs numbers. Use {remedy}, or convert it with pd.to_numeric."
        )
    if len(levels) == 1 and (by_class or not value.declared or len(value.levels) != 2):
        raise DataError(
            f"The response {name} has only one level, {levels[0]!r}, in the rows used. It needs two."
        )
    if not by_class:
        if len(levels) > 2:
            raise DataError(
                f"The response {name} has {len(levels)} levels ({listing(levels)}), but a binomial model "
                f"needs 2. Compare it with one level, as in I({name} == {levels[-1]!r}), "
                "or use gk.multinomial."
            )
        return _classes(name, value, levels if len(levels) == 2 else value.levels)
    check_limit(
        len(levels), MOST_CLASSES, f"The response {name} has", "classes", "Is it a measurement? Use gk.glm."
    )
    model.check_response(node, value, levels)
    return replace(_classes(name, value, levels), kind=model.response_kind)


def with_class_weights(response: Response, chosen: str | Mapping[Any, float], totals: Array) -> Response:
    """`totals` is the weight in each class. Balanced weights equalise them, and keep their sum."""
    if isinstance(chosen, str):
        balanced = totals.mean() / np.where(totals > 0, totals, 1)
        return replace(response, class_weights=tuple(balanced.tolist()))
    weights = [1.0] * len(response.labels)
    for key, weight in chosen.items():
        check_number(f"class_weight[{key!r}]", weight, 0)
        matches = [
            i for i, value in enumerate(response.values) if key == value or label(key) == response.labels[i]
        ]
        if not matches:
            classes = listing(map(repr, response.values))
            raise GlmkitError(
                f"class_weight names {key!r}, which is no class of {response.name}. Use {classes}."
            )
        weights[matches[0]] = float(weight)
    return replace(response, class_weights=tuple(weights), mean_class_weight=totals @ weights / totals.sum())


def _codes(response: Response, value: Value, frame: Frame) -> Array:
    if isinstance(value, Logical) and response.labels == ("0", "1"):
        value = value.values
    factor = as_factor(value)
    codes = factor.recoded(response.labels).codes
    if codes.min(initial=0) < 0:
        at = int(codes.argmin())
        raise DataError(
            f"The response {response.name} is {factor.levels[factor.codes[at]]!r} in row "
            f"{frame.row_name(at)}, which is none of the model's classes: {listing(response.labels)}. "
            "Recode or drop that row."
        )
    return codes


def _check_range(family: Family, name: str, y: Array, frame: Frame) -> None:
    low, high = family.mean_range
    if not len(y) or (math.isinf(low) and math.isinf(high)):
        return
    least, most = y.min(), y.max() if math.isfinite(high) else low
    if (low <= least and most <= high) if family.includes_ends else (low < least and most < high):
        return
    at = int(y.argmax() if most >= high and least >= low else y.argmin())
    above = "of at least" if family.includes_ends else "above"
    needs = f"between {low:g} and {high:g}" if math.isfinite(high) else f"{above} {low:g}"
    remedy = "Drop such rows, or choose another family"
    if family.range_remedy:
        remedy = family.range_remedy
    elif isinstance(family, Binomial):
        remedy = f"Write cbind(successes, failures) for counts, or factor({name}) for two codes"
    elif y[at] == 0:
        remedy += ", such as gk.families.Tweedie(1.5)"
    raise DataError(
        f"The response {name} is {y[at]:g} in row {frame.row_name(at)}, "
        f"but the {family.name} family needs values {needs}. {remedy}."
    )


def in_columns(formula: Formula, response: Response) -> bool:
    """Whether the response is a column of counts for each class."""
    return response.by_class and formula.response is not None and formula.response.is_call("cbind")


def by_case(frame: Frame) -> Frame:
    """A response of counts in a column for each class, as a row for each count that is not 0."""
    request, node = frame.request, frame.request.formula.response
    if node is None or not isinstance(value := frame.values[node.text], Matrix) or len(value.values) < 2:
        return frame
    counts = value.values.T
    if (wrong := (counts < 0) | (counts != np.floor(counts))).any():
        raise DataError(
            f"The response {node.text} has {counts[wrong][0]:g} in row {frame.row_name(int(wrong.any(1).argmax()))}, "
            "but counts of cases are whole and not negative."
        )
    labels = tuple(own or str(number) for number, own in enumerate(value.suffixes, 1))
    if len(set(labels)) < len(labels):
        raise DataError(f"The columns of {node.text} name the classes, so they need different names.")
    rows, classes = np.nonzero(counts)
    frame = frame.take(rows)
    cases = weighted(counts[rows, classes], frame.numbers(request.frequencies))
    values: dict[str, Value] = {**frame.values, node.text: Factor(classes, labels), CASES.text: cases}
    return replace(frame, values=values, request=replace(request, frequencies=CASES))


def read_outcome(family: Family, response: Response, frame: Frame) -> Outcome:
    """The response of a frame as numbers, with its weights and offset."""
    value, trials = frame.values[response.name], None
    frequencies, weights = frame.numbers(frame.request.frequencies), frame.numbers(frame.request.weights)
    sampling = frame.numbers(frame.request.sampling_weights)
    if response.sampled:
        sampling, weights = weights, None
    if sampling is not None and len(sampling):
        sampling = sampling / (response.mean_weight or np.average(sampling, weights=frequencies))
    if response.by_class and weights is not None:  # as in nnet and MASS, these weights count cases
        frequencies, weights = weighted(weights, frequencies), None
    if response.coded:
        y = _codes(response, value, frame).astype(np.intp if response.by_class else float)
    elif isinstance(value, Matrix) and len(value.values) == 2:
        if value.values.min(initial=0) < 0:
            side, at = np.unravel_index(value.values.argmin(), value.values.shape)
            raise DataError(
                f"The response {response.name} has {value.values[side, at]:g} "
                f"{('successes', 'failures')[side]} in row {frame.row_name(int(at))}. "
                "Counts cannot be negative: correct that row."
            )
        trials = value.values.sum(0)
        y = value.values[0] / trials
    else:
        y = as_number(value).reshape(-1)
        _check_range(family, response.name, y, frame)
    for factor in (trials, frequencies, sampling):
        weights = weights if factor is None else weighted(factor, weights)
    if response.class_weights is not None:
        by_class = np.array(response.class_weights) / response.mean_class_weight
        extra = by_class[y] if response.by_class else by_class[0] * (1 - y) + by_class[1] * y
        y, weights = y if response.by_class else y * by_class[1] / extra, weighted(extra, weights)
        sampling = weighted(extra, sampling)
    return Outcome(y, weights, frame.offset, frequencies, trials, sampling)
