"""Maximises the conditional likelihood of matched sets."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.grouped.absorption import Absorption, Projection, within
from glmkit.engine.grouped.design import GroupColumns
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rank import invert
from glmkit.engine.rows import Outcome
from glmkit.engine.solve import Controls, Solution
from glmkit.errors import DataError
from glmkit.families import Binomial
from glmkit.formula import limits
from glmkit.formula.groups import coded
from glmkit.models.absorbed.likelihood import WithoutIntercept, dense_design
from glmkit.models.absorbed.solver import Solver
from glmkit.models.clogit.sets import Sets
from glmkit.report.progress import count_pass

MOST_MEMBERS = 50_000_000


class Members:
    """The sets, with a member for each trial or repeat that a row stands for. `rows` are those of `sets.order`."""

    def __init__(self, codes: Array, outcome: Outcome) -> None:
        rows, cases = np.arange(len(codes)), outcome.y
        if outcome.weights is not None or not outcome.binary:
            counts = np.array([outcome.y, 1 - outcome.y]) * (outcome.prior * outcome.counts)
            if np.abs(counts - counts.round()).max(initial=0) > 1e-6:
                raise DataError(
                    "A matched set needs whole cases and controls. Give 0 and 1, or cbind(cases, controls)."
                )
            limits.check_limit(
                counts.sum(), MOST_MEMBERS, "The sets have", "members", "Use gk.glm with absorbed effects."
            )
            repeats = counts.round().astype(np.intp)
            rows, cases = np.tile(rows, 2).repeat(repeats.ravel()), np.repeat([1.0, 0.0], repeats.sum(1))
        self.sets, self.outcome = Sets(codes[rows], cases), outcome
        self.rows = rows[self.sets.order]

    def chances(self, eta: Array) -> Array:
        """Each row's chance of being a case. In a set of one outcome, that is certain."""
        found = self.outcome.y.copy()
        found[self.rows] = self.sets.evaluate(eta[self.rows])[1]
        return found


@dataclass(frozen=True, eq=False)
class ConditionalLikelihood(WithoutIntercept, GroupedLikelihood):
    """Its deviance is −2 log-likelihood."""

    members: Members
    absorption: Absorption

    @classmethod
    def of(cls, members: Members) -> "ConditionalLikelihood":
        codes, distinct = coded(members.sets.codes)
        return cls(members, Absorption([GroupColumns(codes, len(distinct))]))

    def _design(self, problem: Problem, held: Array | None) -> tuple[Array, Array]:
        _, design, offset = dense_design(problem, held)
        return design.take(self.members.rows, axis=1), offset[self.members.rows]

    def rank(self, problem: Problem) -> int:
        return 1 + int(
            within(
                Projection(self.absorption, None), self._design(problem, None)[0], problem.free
            ).estimable.sum()
        )

    def score_statistic(self, problem: Problem) -> float:
        """Rao's, for all the coefficients at 0."""
        (design, offset), sets = self._design(problem, None), self.members.sets
        columns = within(Projection(self.absorption, None), design, problem.free).columns
        _, chances, information = sets.evaluate(offset, columns)
        score = columns @ (sets.cases - chances)
        return float(score @ invert(information, np.ones(len(score), dtype=bool)).solve(score))

    def _newton(self, first: Solution, columns: Array, eta: Array, budget: int, patient: bool) -> Solution:
        """The root of the first solution gives the columns. Unless `patient`, it stops at signs of separation."""
        sets = self.members.sets
        free = np.ones(len(columns), dtype=bool)
        params = first.params
        converged = False
        loglik, chances, information = sets.evaluate(eta, columns)
        for iteration in range(budget + 1):
            count_pass()
            inverse, score = invert(information, free), columns @ (sets.cases - chances)
            step = inverse.solve(score)
            change, decrement = step @ columns, float(step @ score)
            movement = float(np.abs(change).max())
            if decrement < 1e-9 and movement < 1e-4 * (1e-2 if len(eta) < 20_000 else 1):
                params = params + first.root @ step
                loglik = loglik + decrement / 2
                converged = inverse.definite
                break
            if iteration == budget or (not patient and decrement < 1e-5 and movement > 0.1):
                break
            for share in 0.5 ** np.arange(40):
                if (trial := sets.evaluate(eta + share * change, columns))[0] >= loglik - 1e-11 * (
                    1 - loglik
                ):
                    break
            else:
                break
            params = params + share * first.root @ step
            eta = eta + share * change
            loglik, chances, information = trial
        found = {
            "params": params,
            "weights_at": params,
            "factor": first.root @ inverse.root,
            "converged": converged,
        }
        return replace(first, deviance=max(-2 * loglik, 0), iterations=iteration + converged, **found)  # type: ignore[arg-type]

    def maximise(self, problem: Problem, controls: Controls, start: Array | None, held: Array) -> Solution:
        (design, offset), projection = self._design(problem, held), Projection(self.absorption, None)
        own = within(projection, design, problem.free)
        aliases = (own.null_vectors, own.lengths) if own.null_vectors.size else (None, None)
        first = Solution(held, own.estimable, own.basis, held, math.nan, 0, False, False, False, *aliases)
        projection.remove(offset[None])
        solution = self._newton(first, own.columns, offset, controls.budget, False)
        if solution.converged or solution.iterations == controls.budget < Controls.budget:
            return solution
        # The sets separate exactly where a logistic model with an effect for each does.
        outcome = Outcome(self.members.sets.cases)
        other = (
            Solver(self.absorption, Binomial(), design, problem.free, outcome, offset)
            .solve(controls.budget)
            .solution
        )
        if other.divergence is None:
            return self._newton(first, own.columns, offset, controls.budget, True)
        both = np.vstack([other.root.T, other.params]) @ design
        projection.remove(both)
        return self._newton(
            replace(other, params=other.params + held), both[:-1], offset + both[-1], controls.budget, True
        )
