"""Fits other sets of terms on a model's own rows, for every table of tests and the stepwise search."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.bordered import LEAST_WIDTH
from glmkit.engine.batch import Refits, evaluate_stack, fit_subsets
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Point, Problem
from glmkit.engine.rank import invert
from glmkit.engine.solve import Solution, maximise
from glmkit.fitting.record import Record
from glmkit.formula.layout import Layout, Variable, widen
from glmkit.formula.terms import Formula, Term


@dataclass(frozen=True, eq=False)
class Parent:
    """The fitted model from which others start. `warm` says whether its parameters are a good start."""

    problem: Problem
    params: Array
    deviance: float
    rank: int
    warm: bool
    null_vectors: Array | None = None
    # A root of the inverse of the observed information at `params`, if the fit left one.
    root: Array | None = None

    @classmethod
    def solved(cls, problem: Problem, solution: Solution) -> "Parent":
        warm = solution.converged and not (solution.on_boundary or solution.divergence)
        problem = replace(problem, free=solution.estimated)
        known = solution.regular and problem.likelihood.canonical and not problem.small
        known = known and solution.rank == len(solution.params) <= LEAST_WIDTH
        known = known and not isinstance(problem.likelihood, GroupedLikelihood)
        found = solution.params, solution.deviance, solution.rank, warm, solution.null_vectors
        return cls(problem, *found, solution.root if known else None)

    @classmethod
    def of(cls, record: Record, verb: str) -> "Parent":
        likelihood, solution = record.model.nested(record.require("standard errors", verb))
        problem = Problem.of(record.trained(verb).source, likelihood)
        # Candidates are fitted to the end, so a fit that max_iter cut short would lose to them unfairly.
        finished = solution.converged or "a likelihood" in record.lacks
        return cls.solved(problem, solution if finished else maximise(problem))

    @property
    def layout(self) -> Layout:
        return self.problem.source.layout

    def without(self, terms: Collection[int], intercept: bool = False) -> Array:
        """Which parameters are free once some terms' columns are sliced away."""
        columns = np.ones(self.layout.width, dtype=bool)
        columns[: intercept and self.layout.intercept] = False
        for term in terms:
            columns[self.layout.spans[term]] = False
        if self.null_vectors is not None:
            # An aliased column stays so while all that it depends on is there. If not, it may come free.
            aliased = ~self.problem.likelihood.columns(self.problem.free)
            columns[aliased] &= self.null_vectors[~columns].any(0)
        return self.problem.likelihood.parameters(columns)

    def stack(self, masks: Iterable[Array]) -> Array:
        """Several models' free parameters as rows, even if there are none."""
        listed = list(masks)
        return np.array(listed, dtype=bool).reshape(len(listed), len(self.params))

    def partial_models(self, formula: Formula, marginality: bool = True) -> tuple[Array, Array]:
        """For each term, the model without it and the one with it. By marginality, both lack the terms above it."""
        sets = [set(term) for term in formula.terms]
        above = [[j for j, other in enumerate(sets) if term < other and marginality] for term in sets]
        smaller = self.stack(self.without([i, *rest]) for i, rest in enumerate(above))
        return smaller, self.stack(map(self.without, above))

    def fit(self, free: Array, prune: Callable[[slice, Array, Array], Array] | None = None) -> Refits:
        """Fit the models with these free parameters."""
        at_params = None
        if self.root is not None and self.root.shape == (len(self.params),) * 2:
            triangle = np.linalg.inv(self.root)
            at_params = Point(self.params, self.deviance, 0 * self.params, triangle.T @ triangle)
        return fit_subsets(self.problem, self.params if self.warm else None, free, prune, at_params)

    def padded(self, values: Array) -> Array:
        """Parameters, or marks on them, of a design that this one extends: with 0 for the further columns."""
        return _padded(self.problem.likelihood, values, self.layout.width)

    def widened(self, additions: Sequence[Term], variables: dict[str, Variable]) -> tuple["Parent", Array]:
        """The same fit in a design that holds further terms, and the free parameters with each added."""
        layout = widen(self.layout, list(additions), variables)
        likelihood = self.problem.likelihood.for_layout(layout)
        free, params = (
            _padded(likelihood, values, layout.width) for values in (self.problem.free, self.params)
        )
        added = np.zeros((len(additions), layout.width), dtype=bool)
        for columns, span in zip(added, layout.spans[len(self.layout.terms) :], strict=True):
            columns[span] = True
        problem = Problem(self.problem.source.with_layout(layout), likelihood, free)
        larger = np.array([free | likelihood.parameters(columns) for columns in added])
        return replace(self, problem=problem, params=params), larger


def _padded(likelihood: Likelihood, values: Array, width: int) -> Array:
    own, extras = likelihood.split(values)
    wide = np.zeros((*own.shape[:-1], width), dtype=values.dtype)
    wide[..., : own.shape[-1]] = own
    return np.concatenate([wide.reshape(*values.shape[:-1], likelihood.predictors * width), extras], axis=-1)


def in_batches(parent: Parent, additions: Sequence[Term], variables: dict[str, Variable]) -> list[list[Term]]:
    """Further terms in groups narrow enough that their joint information stays cheap."""
    spans = widen(parent.layout, list(additions), variables).spans[len(parent.layout.terms) :]
    room = max(parent.layout.width, 48 if parent.problem.source.in_memory else 256)
    batches: list[list[Term]] = [[]]
    used = 0
    for term, span in zip(additions, spans, strict=True):
        if batches[-1] and used + span.stop - span.start > room:
            batches.append([])
            used = 0
        batches[-1].append(term)
        used += span.stop - span.start
    return batches


@quietly
def score_statistics(problem: Problem, candidates: Array, larger: Array) -> Array:
    """Rao's statistic at each smaller model's parameters, among its larger model's."""
    if not len(candidates):
        return np.zeros(0)
    _, scores, information = evaluate_stack(problem, candidates, "expected")
    assert information is not None
    # The ridge makes the inverse a generalised one where columns are aliased.
    inverses = (invert(matrix, free, ridge=1e-13) for matrix, free in zip(information, larger, strict=True))
    return np.array([score @ inverse.solve(score) for score, inverse in zip(scores, inverses, strict=True)])


@dataclass(frozen=True)
class NestedPairs:
    """Pairs of a smaller and a larger model: deviances and ranks, as two rows, and any Rao's statistics."""

    deviance: Array
    rank: Array
    score: Array

    @staticmethod
    def joined(parts: Iterable["NestedPairs"]) -> "NestedPairs":
        listed = list(parts)
        columns = zip(*(vars(part).values() for part in listed), strict=True)
        return type(listed[0])(*(np.concatenate(column, axis=-1) for column in columns))

    @property
    def df(self) -> Array:
        return np.asarray(self.rank[1] - self.rank[0])

    @property
    def change(self) -> Array:
        return np.asarray(np.maximum(self.deviance[0] - self.deviance[1], 0) * (self.df != 0))

    def failed(self, labels: list[str]) -> list[str]:
        return [labels[pair] for pair in np.flatnonzero(np.isnan(self.deviance).any(0))]


def fit_pairs(parent: Parent, smaller: Array, larger: Array, score: bool) -> NestedPairs:
    """Fit each distinct model among the pairs once, and all of them together."""
    masks = np.concatenate([[parent.problem.free], smaller, larger])
    first: dict[bytes, int] = {}
    places = np.array([first.setdefault(mask.tobytes(), len(first)) for mask in masks])
    refits = parent.fit(masks[np.unique(places, return_index=True)[1]][1:])
    deviance = np.r_[parent.deviance, np.where(refits.converged, refits.deviance, np.nan)]
    pairs = places[1:].reshape(2, -1)
    candidates = np.concatenate([[parent.params], refits.params])[pairs[0]]
    rao = score_statistics(parent.problem, candidates, larger) if score else np.zeros(0)
    return NestedPairs(deviance[pairs], np.r_[parent.rank, refits.rank][pairs], rao)
