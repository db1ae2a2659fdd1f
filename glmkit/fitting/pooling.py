"""One record from the fits to several imputed data sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, weighted
from glmkit.covariance.covariance import two_sided
from glmkit.covariance.rubin import RubinCovariance, mean_root
from glmkit.errors import GlmkitError, listing, silenced
from glmkit.fitting import statistics
from glmkit.fitting.model import Need
from glmkit.fitting.prepare import Training, encode
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import Statistic
from glmkit.formula.frame import build_frame
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Factor, Value, cells, on_shared_levels, with_cells
from glmkit.lazy import cached_property

_NO_LIKELIHOOD = (
    "a pooled fit has none. Use drop1() or wald_test(), or look at one of its fits, as in fit.fits[0]."
)


def _mean(statistic: Statistic[Any]) -> Any:
    return cached_property(lambda record: np.mean(list(map(statistic, record.members)), axis=0))


def _joined(values: Sequence[Value]) -> Value:
    alike: Sequence[Value] = on_shared_levels(*values) if isinstance(values[0], Factor) else values
    return with_cells(alike[0], np.concatenate(list(map(cells, alike)), axis=-1))


def _stacked_data(members: Sequence[Record]) -> Snapshot:
    """Each member's rows as it used them, with the values that were given beside them."""
    data = [frame.data.take(frame.positions) for frame in (own.rows("This")[0] for own in members)]
    names = [name for name in data[0].extras if all(name in own for own in data)]
    return Snapshot(
        pd.concat([own.frame for own in data]), {name: _joined([own[name] for own in data]) for name in names}
    )


@dataclass(frozen=True, eq=False)
class PooledRecord(Record):
    """Its solution holds the mean estimates. Its rows are those of all members, each with its share of the weight."""

    exact = False
    deviance, null_deviance = _mean(statistics.deviance), _mean(statistics.null_deviance)
    dispersion, column_means = _mean(statistics.dispersion), _mean(statistics.column_means)
    baseline, ungrouped = _mean(statistics.baseline), _mean(statistics.ungrouped)

    @property
    def lacks(self) -> Mapping[Need, str]:
        return {"a likelihood": _NO_LIKELIHOOD, "an AIC": _NO_LIKELIHOOD}

    def pooled(self, change: Callable[[Record], Record]) -> Record:
        return pool([change(own) for own in self.members])

    @property
    def nobs(self) -> float:  # type: ignore[override]
        return min(own.nobs for own in self.members)

    @cached_property
    def _stacked(self) -> Training:
        data, share = _stacked_data(self.members), 1 / len(self.members)
        with silenced():
            frame = build_frame(
                replace(self.recipe.request, subset=None),
                data,
                TransformState(dict(self.coding.state), learning=False),
            )
        rows = encode(self.recipe, self.coding, frame)
        shares, outcome = np.full(rows.size, share), rows.outcome
        weights = {name: weighted(shares, getattr(outcome, name)) for name in ("weights", "frequencies")}
        return Training(data, rows.with_outcome(**weights), frame)

    def trained(self, verb: str) -> Training:
        own = super().trained(verb)
        return own if own.frame is None or self.formula.groups else self._stacked

    @cached_property
    def covariance(self) -> RubinCovariance:
        covariances = [own.covariance for own in self.members]
        df = min(min(own.df_resid, own.covariance.df) for own in self.members)
        return RubinCovariance.of(_estimates(self.members), covariances, df)

    @cached_property
    def pvalues(self) -> Array:
        return two_sided(self.tvalues, self.covariance.df_of())

    @property
    def df_resid(self) -> float:
        return min(own.df_resid for own in self.members)


def _estimates(members: Sequence[Record]) -> Array:
    """An unreported parameter that is infinite in some fits, such as θ, is held at its median."""
    values = np.array([own.solution.params for own in members])
    infinite = np.any([own.solution.estimated & ~own.finite for own in members], axis=0)
    return np.where(infinite, np.quantile(values, 0.5, axis=0, method="lower"), values)


def _alike(first: Any, other: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(other, Mapping):
        return first.keys() == other.keys() and all(_alike(first[key], other[key]) for key in first)
    if isinstance(first, list | tuple | np.ndarray) and isinstance(other, list | tuple | np.ndarray):
        return len(first) == len(other) and all(map(_alike, first, other))
    if isinstance(first, float) and isinstance(other, float):
        return bool(np.isclose(first, other, rtol=1e-12, atol=0, equal_nan=True))
    return bool(first == other)


def _fixed_form(node: Node, learnt: Any) -> str:
    """How to write a call so that it learns nothing from the rows."""
    if node.is_call("ns", "bs") and node.parts:
        low, *inner, high = (f"{own:.4g}" for own in sorted(learnt))
        knots = f", knots = c({', '.join(inner)})" * bool(inner)
        return f"Fix the knots, as in {node.value}({node.parts[0].text}{knots}, Boundary.knots = c({low}, {high}))"
    if node.is_call("poly"):
        return "Write raw = TRUE"
    return "Write numbers in the place of what it learns, such as a centre, a scale or breaks"


def _difference(first: Record, other: Record) -> str | None:
    """Why two fits' coefficients do not mean the same, with the remedy."""
    if (first.model.key, first.model.kind) != (other.model.key, other.model.kind):
        return f"they are different models, {first.model.kind} and {other.model.kind}. Fit the same to each"
    if first.formula.text != other.formula.text:
        return (
            f"their terms differ: {first.formula.text} and {other.formula.text}. Fit one formula to each, "
            "and choose terms on the pooled fit, with drop1()"
        )
    if first.response.labels != other.response.labels:
        return f"the classes of {first.response.name} differ. Merge the rare ones before imputing"
    for name, variable in first.layout.variables.items():
        if variable != (theirs := other.layout.variables[name]):
            levels = f"levels ({listing(variable.levels)}, against {listing(theirs.levels)})"
            what = levels if variable.levels != theirs.levels else "type or contrasts"
            return f"{name} differs in its {what}. Give fixed breaks or levels, and merge rare levels before imputing"
    nodes = [first.formula.response, *first.formula.predictors.values(), *first.recipe.request.offsets]
    for node in (part for own in nodes if own for part in own.walk() if part.text in first.coding.state):
        if not _alike(learnt := first.coding.state[node.text], other.coding.state.get(node.text)):
            return f"{node.text} learns other values from each data set. {_fixed_form(node, learnt)}"
    requests = first.recipe.request, other.recipe.request
    roles = [(own.offsets, own.all_weights, own.cluster, own.strata, own.fpc, own.subset) for own in requests]
    options = [(own.recipe.cov_type, own.recipe.class_weight) for own in (first, other)]
    if roles[0] != roles[1] or options[0] != options[1]:
        return "their offsets, weights, subsets or covariances differ. Give each the same arguments"
    if (
        first.training
        and other.training
        and first.training.frame
        and len(first.training.data) != len(other.training.data)
    ):
        return "their data have different numbers of rows. Fit each to a whole imputed copy of one data set"
    if (differs := (first.solution.estimated != other.solution.estimated)[first.shown]).any():
        return f"{first.names[differs.argmax()]} is aliased in only one. Merge rare levels, or drop the term"
    return None


def _check_estimates(number: int, record: Record) -> None:
    subject = f"Fit {number} cannot be pooled:"
    if record.members:
        raise GlmkitError(f"{subject} it is pooled already. Pool all their fits at once.")
    if not record.solution.converged or record.solution.on_boundary:
        state = "lies on a boundary" if record.solution.converged else "did not converge"
        raise GlmkitError(f"{subject} it {state}, so its standard errors do not hold. Simplify the model.")
    if (infinite := (record.solution.estimated & ~record.finite)[record.shown]).any():
        raise GlmkitError(
            f"{subject} it has no finite estimate for {listing(np.array(record.names)[infinite])}. "
            f"Merge the levels or drop the terms concerned{record.sparse_remedy}."
        )


def pool(members: Sequence[Record]) -> PooledRecord:
    """Refuses fits that are not one model on copies of one data set."""
    if len(members) < 2:
        raise GlmkitError(f"pool() needs the fits to at least 2 imputed data sets, and has {len(members)}.")
    first = members[0]
    for number, own in enumerate(members, 1):
        _check_estimates(number, own.require("standard errors", "pool()"))
        if reason := _difference(first, own):
            raise GlmkitError(f"Fits 1 and {number} cannot be pooled: {reason}.")
    params, root = _estimates(members).mean(0), mean_root([own.solution.root for own in members])
    solution = replace(first.solution, params=params, weights_at=params, factor=root, divergence=None)
    solution = replace(solution, ill_conditioned=any(own.solution.ill_conditioned for own in members))
    return PooledRecord(
        first.recipe, first.coding, first.counts, first.model, solution, first.training, tuple(members)
    )
