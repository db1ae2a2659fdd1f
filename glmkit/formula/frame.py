"""The model frame: every variable of a model, evaluated, on the rows where all are present."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from glmkit import threads
from glmkit.arrays import Array, fractional, quietly, total
from glmkit.errors import DataError, DataWarning, NotAvailableError, listing, warn
from glmkit.formula import ambiguity, impute
from glmkit.formula.evaluate import Bindings, Evaluator
from glmkit.formula.groups import Grouping, Groups, cells_of, cluster_ways, strata_variables
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.terms import Formula
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, Matrix, Value, as_number, cells, is_missing, take, to_float
from glmkit.lazy import cached_property

# In `gaps`, a key with this ending counts the rows whose value lies outside the breaks of a `cut`.
OUTSIDE = " outside the breaks"
WAYS_TO_IMPUTE = "For inference, use gk.impute and gk.pool. For prediction, use impute=."


def lost_to(gaps: Mapping[str, int]) -> set[str]:
    """The variables that cost rows, for either reason."""
    return {key.removesuffix(OUTSIDE) for key in gaps}


def describe_gaps(gaps: Mapping[str, int]) -> str:
    """Why rows were lost, to follow "lost to"."""
    reasons = []
    for outside, words in ((False, "missing values in"), (True, "values outside the breaks of")):
        counts = {key.removesuffix(OUTSIDE): n for key, n in gaps.items() if key.endswith(OUTSIDE) == outside}
        if own := [f"{name} ({count})" for name, count in counts.items()]:
            reasons.append(f"{words} {listing(own)}")
    return " and ".join(reasons)


@dataclass(frozen=True, eq=False)
class Request:
    """What to evaluate: a formula, and the expressions given beside it.

    `complete` are further variables that only have to be present, such as those of a search's scope.
    `impute_from` are the predictors of an imputation by regression.
    """

    formula: Formula
    weights: Node | None = None
    frequencies: Node | None = None
    offset: Node | None = None
    cluster: Node | None = None
    complete: tuple[Node, ...] = ()
    impute: str | Mapping[str, str] | None = None
    missing: str = "drop"
    bindings: Bindings = field(default_factory=Bindings)
    impute_from: tuple[Node, ...] | None = None
    sampling_weights: Node | None = None
    strata: Node | None = None
    fpc: Node | None = None
    time: Node | None = None
    subset: Node | None = None

    @property
    def offsets(self) -> tuple[Node, ...]:
        return self.formula.offsets + ((self.offset,) if self.offset else ())

    @property
    def all_weights(self) -> dict[str, Node]:
        """Each kind of weights that is given, by its argument."""
        given = self.weights, self.frequencies, self.sampling_weights
        names = "weights", "freq_weights", "sampling_weights"
        return {name: node for name, node in zip(names, given, strict=True) if node}

    def variables(self) -> list[Node]:
        """Every expression that has a value in the frame, once."""
        listed = (self.formula.response, *self.formula.variables.values(), *self.offsets, *self.complete)
        clusters = (node for way in cluster_ways(self.cluster) for node in way)
        design = (*self.all_weights.values(), *clusters, *strata_variables(self.strata), self.fpc, self.time)
        groups = (node for by in self.formula.groupings.values() for node in by)
        return list({node.text: node for node in (*listed, *design, *groups) if node}.values())

    def nodes(self) -> list[Node]:
        """Every expression, with the one that chooses the rows."""
        return self.variables() + ([self.subset] if self.subset else [])

    def for_new_rows(self, response: bool = False) -> "Request":
        """Only what a prediction needs; with the response, what scoring one needs."""
        formula = replace(self.formula, variables=self.formula.predictors, response=None)
        slim = Request(formula, offset=self.offset, impute=self.impute, bindings=self.bindings)
        if not response:
            return slim
        scored = replace(formula, response=self.formula.response)
        slim = replace(slim, weights=self.weights, sampling_weights=self.sampling_weights)
        return replace(slim, formula=scored, frequencies=self.frequencies)


@dataclass(frozen=True)
class FrameSummary:
    """What a frame holds, in a form that adds up over partitions.

    `size` counts the rows kept and `count` their frequency weights. `gaps` and `filled` count
    missing and imputed values by variable. `kinds` holds each variable without its rows, and
    `used` which of a factor's levels occur. Where there are weights, `weight` is their sum, and `fractions`
    counts the weights and the responses that are not whole.
    """

    size: int
    count: float
    dropped: int
    gaps: Counter[str]
    filled: Counter[str]
    kinds: dict[str, Value]
    used: dict[str, Array]
    weight: float
    fractions: Array

    def check_rows(self, missing: str) -> None:
        """Refuse a frame without rows, or one with gaps if those are not to be dropped."""
        if self.size and not (self.dropped and missing == "raise"):
            return
        if not self.dropped:
            names = listing(self.kinds)
            raise DataError(
                f"The data are empty: there are 0 rows of {names} with a positive weight, within any subset."
            )
        if lost_to(self.gaps) != set(self.gaps):
            reasons = describe_gaps(self.gaps)
            raise DataError(f"{self.dropped} rows would be lost to {reasons}. Widen the breaks.")
        gaps = listing(f"{name} ({count})" for name, count in self.gaps.most_common())
        if missing == "raise":
            raise DataError(
                f"Values are missing in {gaps}. Use missing='drop', or fill them in. {WAYS_TO_IMPUTE}"
            )
        raise DataError(
            f"None of the {self.dropped} rows is complete: values are missing in {gaps}. "
            "Leave those variables out, or fill them in."
        )


@dataclass(frozen=True, eq=False)
class Frame:
    """Evaluated variables by name. `rows` are their positions in the data, or None for all."""

    request: Request
    data: Snapshot
    values: dict[str, Value]
    rows: Array | None
    size: int
    dropped: int
    gaps: Counter[str]
    filled: Counter[str]
    is_partition: bool = False

    def row_name(self, position: int) -> str:
        """The label in the user's index of one of the frame's rows."""
        return row_name(self.data, position if self.rows is None else self.rows[position])

    def numbers(self, node: Node | None) -> Array | None:
        return None if node is None else as_number(self.values[node.text])

    @property
    def offset(self) -> Array | None:
        offsets = [as_number(self.values[node.text]) for node in self.request.offsets]
        return sum(offsets[1:], offsets[0]) if offsets else None

    @property
    def index(self) -> pd.Index:
        return self.data.index if self.rows is None else self.data.index[self.rows]

    @property
    def positions(self) -> Array:
        return np.arange(self.size) if self.rows is None else self.rows

    def take(self, rows: Array) -> "Frame":
        """Some of the rows."""
        values = {name: take(value, rows) for name, value in self.values.items()}
        return replace(self, values=values, rows=self.positions[rows], size=len(rows))

    def summary(self) -> FrameSummary:
        frequencies = self.numbers(self.request.frequencies)
        formula = self.request.formula
        names = [*formula.predictors, *([formula.response.text] if formula.response else [])]
        values = {name: self.values[name] for name in names}
        count = self.size if frequencies is None else float(frequencies.sum())
        kinds = {name: take(value, slice(0)) for name, value in values.items()}
        used = {name: value.used() for name, value in values.items() if isinstance(value, Factor)}
        weight, fractions = 0.0, np.zeros(2, dtype=int)
        if (weights := self.numbers(self.request.sampling_weights or self.request.weights)) is not None:
            weight = float(total(weights, frequencies))
            fractions += [_fractions(weights), _fractions(cells(values[names[-1]]))]
        counts = self.size, count, self.dropped, self.gaps, self.filled
        return FrameSummary(*counts, kinds, used, weight, fractions)

    @cached_property
    def grouping(self) -> Grouping:
        request = self.request
        ways = [[self.values[node.text] for node in way] for way in cluster_ways(request.cluster)]
        stratifiers = [self.values[node.text] for node in strata_variables(request.strata)]
        time = self.values[request.time.text] if request.time else None
        return Grouping(self.size, ways, stratifiers, time, self.is_partition)

    @cached_property
    def groups(self) -> dict[str, Groups]:
        """The groups of each of the formula's groupings."""
        groupings = self.request.formula.groupings
        names = {node.text for by in groupings.values() for node in by}
        alone = {name: Groups.of(self.values[name]) for name in names}
        return {name: cells_of([alone[node.text] for node in by]) for name, by in groupings.items()}


def _fractions(values: Array) -> bool:
    """Whether any value is no whole number. The first few usually tell."""
    return any(fractional(part).any() for part in (values[..., :100], values))


def row_name(data: Snapshot, position: int) -> str:
    return repr(data.index[[position]].tolist()[0])


def _called(node: Node, role: str) -> str:
    """How a message names weights or an offset: by the expression, or by the argument if given as values."""
    return f"{role}=" if node.text == f"({role})" else f"The {role} {node.text}"


def _numeric(node: Node, role: str, value: Value) -> Array:
    if isinstance(value, Factor | Matrix):
        subject, levels = _called(node, role), value.levels if isinstance(value, Factor) else ()
        example = next((f", but holds {level!r}" for level in levels if math.isnan(to_float(level))), "")
        raise DataError(f"{subject} must be one column of numbers{example}. Convert it with pd.to_numeric.")
    return as_number(value)


def _weights(node: Node, role: str, evaluator: Evaluator) -> Array:
    weights = _numeric(node, role, evaluator.variable(node))
    wrong = (weights < 0) | np.isinf(weights)
    rule = "a weight must be finite and not negative. Correct or drop that row"
    if role == "freq_weights" and not wrong.any():
        wrong = weights > np.floor(weights)
        rule = "a count of rows must be whole. For other weights use weights="
    if wrong.any():
        at = int(wrong.argmax())
        row = row_name(evaluator.data, at)
        raise DataError(f"{_called(node, role)} has {weights[at]:g} in row {row}, but {rule}.")
    return weights


def _has_gaps(value: Value) -> bool:
    """Whether a value may hold anything missing or infinite, judged in one quick pass."""
    array = cells(value)
    if isinstance(value, Factor):
        return bool(np.minimum.reduce(array, initial=0) < 0)
    if array.dtype.kind != "f":
        return False
    is_flat = array.ndim == 1 and array.flags.c_contiguous
    return not math.isfinite(np.dot(array, array) if is_flat else array.sum())


def _outside_breaks(node: Node, lacking: Array, evaluator: Evaluator) -> Array:
    """Which of the rows that lack a variable do so because of a `cut` in it. They are warned of."""
    found = np.zeros_like(lacking)
    fate = "are left out" if evaluator.transforms.learning else "get no prediction"
    for part in node.walk():
        if part.text in evaluator.outside:
            rows, low, high = evaluator.outside[part.text]
            if (rows := rows & lacking & ~found).any():
                found |= rows
                warn(
                    f"{part.text} has {rows.sum()} row{'s' * int(rows.sum() > 1)} outside its breaks, {low:g} to "
                    f"{high:g}, the first being row {row_name(evaluator.data, int(rows.argmax()))}. "
                    f"Such rows {fate}. Widen the breaks, as with "
                    "-Inf and Inf, or take in a value on the open end with include.lowest = TRUE.",
                    DataWarning,
                )
    return found


def _check_finite(node: Node, value: Value, kept: Array, lacking: Array, evaluator: Evaluator) -> None:
    if isinstance(value, Factor):
        return
    array = np.atleast_2d(cells(value))
    if (infinite := np.isinf(array) & kept).any():
        part, at = np.unravel_index(infinite.argmax(), infinite.shape)
        raise DataError(
            f"{node.text} is {array[part, at]} in row {row_name(evaluator.data, int(at))}. "
            "Drop such rows, or change the variable so that it is finite."
        )
    if node.kind == "name" or any(part.kind == "number" and math.isnan(part.value) for part in node.walk()):
        return
    created = lacking.copy()
    for name in node.names():
        if name in evaluator.data:
            created &= ~is_missing(evaluator.data[name])
    if created.any():
        warn(
            f"{node.text} has no value in {created.sum()} rows whose inputs are present, the first being "
            f"row {row_name(evaluator.data, int(created.argmax()))}. "
            "They count as missing: check its domain.",
            DataWarning,
        )


def _labels(node: Node, evaluator: Evaluator) -> Value:
    """The labels of groups. Text is checked as a factor's is, since a misspelt label would split a group."""
    value: Value = evaluator.with_dates_as_labels(node, evaluator.variable(node))
    if isinstance(value, Factor) and evaluator.transforms.learning and not value.declared:
        ambiguity.check_no_missing_mark(node.text, value.levels)
    return value


def subset_mask(node: Node, evaluator: Evaluator) -> Array:
    """Which rows `subset=` chooses. What it learns, such as a median, is not the formula's."""
    own = TransformState()
    value = replace(evaluator, transforms=own).variable(node)
    if own.state and not evaluator.transforms.sees_all_rows:
        raise NotAvailableError(
            f"On Dask, subset= cannot compute {next(iter(own.state))}. Compute it first, and write the number."
        )
    if isinstance(value, Factor | Matrix) or not np.isin(np.nan_to_num(cells(value)), (0, 1)).all():
        raise DataError(
            f"{_called(node, 'subset')} must be true or false in each row, as in subset='age >= 18'. "
            "For row labels, use data.index.isin(...)."
        )
    return np.asarray(cells(value) == 1)


def _present_rows(request: Request, evaluator: Evaluator) -> tuple[Evaluator, Array | None]:
    """A row outside the subset, or of weight 0, is absent, so it must not shape knots or levels either."""
    chosen = None
    if request.subset is not None and not (mask := subset_mask(request.subset, evaluator)).all():
        evaluator = replace(evaluator, data=evaluator.data.take(chosen := np.flatnonzero(mask)))
    present = None
    for role, node in request.all_weights.items():
        weights = _weights(node, role, evaluator)
        present = weights != 0 if present is None else present & (weights != 0)
        if role == "freq_weights":
            evaluator = replace(evaluator, counts=np.nan_to_num(weights))
    if present is None or present.all():
        return evaluator, chosen
    rows = np.flatnonzero(present)
    counts = None if evaluator.counts is None else evaluator.counts[rows]
    evaluator = replace(evaluator, data=evaluator.data.take(rows), counts=counts)
    return evaluator, rows if chosen is None else chosen[rows]


@quietly
def build_frame(
    request: Request, data: Snapshot, transforms: TransformState, complete: bool = False
) -> Frame:
    """Evaluate on all rows, as R does, and then drop the incomplete ones, unless all are known to be `complete`."""
    evaluator, rows = _present_rows(request, Evaluator(data, request.bindings, transforms))
    filled: dict[str, int] = {}
    if request.impute:
        formula, basis = request.formula, request.impute_from
        columns, filled = impute.fill(formula, request.complete, request.impute, evaluator, basis)
        evaluator = replace(evaluator, data=evaluator.data.with_columns(columns), unfilled=evaluator.data)
    nodes, size = request.variables(), len(evaluator.data)
    needed = {node.text for node in (request.formula.response, *request.formula.predictors.values()) if node}
    labels = {node.text for by in request.formula.groupings.values() for node in by} - needed

    def value_of(node: Node) -> Value:
        return (
            _labels(node, evaluator)
            if node.text in labels
            else evaluator.variable(node, node.text not in needed)
        )

    evaluated = transforms.gather(value_of, nodes)
    values = {node.text: value for node, value in zip(nodes, evaluated, strict=True)}
    for node in request.offsets:
        _numeric(node, "offset", values[node.text])
    if request.fpc is not None:
        _numeric(request.fpc, "fpc", values[request.fpc.text])
    needed.update(node.text for node in request.offsets)

    doubts = (
        [False] * len(nodes)
        if complete
        else threads.each(_has_gaps, evaluated, parallel=size * len(nodes) > 2_000_000)
    )
    doubtful = [node for node, doubt in zip(nodes, doubts, strict=True) if doubt]
    masks = {node.text: is_missing(values[node.text]) for node in doubtful}
    kept = ~np.logical_or.reduce(list(masks.values())) if masks else None
    dropped = 0 if kept is None else size - int(kept.sum())
    for node in doubtful if evaluator.outside else ():
        masks[node.text + OUTSIDE] = outside = _outside_breaks(node, masks[node.text], evaluator)
        masks[node.text] = masks[node.text] & ~outside
    response = values[request.formula.response.text] if request.formula.response else None
    if isinstance(response, Matrix) and len(response.values) == 2:  # no trials is a weight of 0
        kept = (response.values != 0).any(0) & (True if kept is None else kept)
    if kept is not None:
        for node in doubtful:
            if node.text in needed:
                _check_finite(node, values[node.text], kept, masks[node.text], evaluator)
        if not kept.all():
            chosen = np.flatnonzero(kept)
            taken = threads.each(lambda value: take(value, chosen), evaluated, parallel=size > 100_000)
            values, size = dict(zip(values, taken, strict=True)), len(chosen)
            rows = chosen if rows is None else rows[chosen]
    gaps = Counter({name: count for name, mask in masks.items() if (count := int(mask.sum()))})
    return Frame(
        request, data, values, rows, size, dropped, gaps, Counter(filled), not transforms.sees_all_rows
    )
