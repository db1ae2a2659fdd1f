"""Fits other sets of terms on a model's own rows, for every table of tests and the stepwise search."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.engine.batch import Refits, evaluate_stack, fit_subsets
from glmkit.engine.firth import FirthLikelihood
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rank import analyse, invert
from glmkit.engine.solve import Solution, maximise
from glmkit.fitting.record import Record
from glmkit.formula.layout import Layout, Variable, widen
from glmkit.formula.terms import Term


@dataclass(frozen=True, eq=False)
class Parent:
    """The fitted model from which others start. `warm` says whether its parameters are a good start."""

    problem: Problem
    theta: Array
    deviance: float
    rank: int
    warm: bool
    null_vectors: Array | None = None

    @classmethod
    def solved(cls, problem: Problem, solution: Solution) -> "Parent":
        warm = solution.converged and not (solution.on_boundary or solution.divergence)
        problem = replace(problem, free=solution.estimated)
        return cls(problem, solution.theta, solution.deviance, solution.rank, warm, solution.null_vectors)

    @classmethod
    def of(cls, record: Record, verb: str) -> "Parent":
        problem = Problem.of(record.trained(verb).source, record.nested_likelihood)
        solution = record.joint or record.solution
        # Candidates are fitted to the end, so a fit that max_iter cut short would lose to them unfairly.
        return cls.solved(problem, solution if solution.converged else maximise(problem))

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

    def fit(self, free: Array, prune: Callable[[slice, Array, Array], Array] | None = None) -> Refits:
        """Fit the models with these free parameters."""
        return fit_subsets(self.problem, self.theta if self.warm else None, free, prune)

    def padded(self, values: Array) -> Array:
        """Parameters, or marks on them, of a design that this one extends: with 0 for the further columns."""
        return _padded(self.problem.likelihood, values, self.layout.width)

    def widened(self, additions: Sequence[Term], variables: dict[str, Variable]) -> tuple["Parent", Array]:
        """The same fit in a design that holds further terms, and the free parameters with each added."""
        likelihood, layout = self.problem.likelihood, widen(self.layout, list(additions), variables)
        free, theta = (
            _padded(likelihood, values, layout.width) for values in (self.problem.free, self.theta)
        )
        added = np.zeros((len(additions), layout.width), dtype=bool)
        for columns, span in zip(added, layout.spans[len(self.layout.terms) :], strict=True):
            columns[span] = True
        problem = Problem(self.problem.source.with_layout(layout), likelihood, free)
        return replace(self, problem=problem, theta=theta), np.array(
            [free | likelihood.parameters(c) for c in added]
        )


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
def score_statistics(problem: Problem, thetas: Array, larger: Array) -> Array:
    """Rao's statistic at each smaller model's parameters, among its larger model's."""
    if not len(thetas):
        return np.zeros(0)
    _, scores, information = evaluate_stack(problem, thetas, "expected")
    assert information is not None
    # The ridge makes the inverse a generalised one where columns are aliased.
    inverses = (invert(matrix, free, ridge=1e-13) for matrix, free in zip(information, larger, strict=True))
    return np.array([score @ inverse.solve(score) for score, inverse in zip(scores, inverses, strict=True)])


def penalised_test(problem: Problem, smaller: Array, larger: Array) -> tuple[int, float]:
    """Firth's likelihood-ratio test, under the larger model's penalty: its df and statistic."""
    assert isinstance(problem.likelihood, FirthLikelihood)
    estimable = analyse(replace(problem, free=larger)).estimable
    likelihood = FirthLikelihood(problem.likelihood.family, estimable)
    full, held = (maximise(Problem(problem.source, likelihood, free)) for free in (estimable, smaller))
    rise = max(held.deviance - full.deviance, 0) if full.converged and held.converged else np.nan
    return full.rank - held.rank, rise
