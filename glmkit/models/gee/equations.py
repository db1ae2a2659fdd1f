"""Solves the estimating equations by Fisher scoring on the whitened rows, from the fit under independence."""

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.problem import Problem
from glmkit.engine.rank import invert
from glmkit.engine.rows import Outcome, Rows
from glmkit.engine.solve import Controls, Solution
from glmkit.errors import DataError
from glmkit.families import Family
from glmkit.formula import limits
from glmkit.formula.frame import Frame
from glmkit.formula.groups import Groups
from glmkit.formula.values import label
from glmkit.models.gee.correlation import STRUCTURES, Independence
from glmkit.models.glm.likelihood import GlmLikelihood
from glmkit.models.glm.working import working_model

_MOST_CELLS = 250_000_000
# Steps that multiply the scale by this much lead to no solution.
_RUNAWAY = 1e4


@dataclass(frozen=True)
class Step:
    """The equations at some estimates. `rows` holds the design and then the residuals, in Pearson's scale."""

    rows: Array
    deviance: float
    scale: float
    alpha: Array
    held_in: bool
    is_fixed: bool = False


def visit_order(frame: Frame) -> tuple[Array, Groups | None]:
    """The rows in the order of cluster and visit, and the visits if `time` names them."""
    (clusters,), request = frame.grouping.clusters, frame.request
    if frame.grouping.time is None:
        return clusters.order(), None
    visits = Groups.of(frame.grouping.time)
    keys = clusters.codes * len(visits) + visits.codes
    order = np.argsort(keys)
    if (repeated := np.diff(keys[order]) == 0).any():
        first, second = np.sort(order[repeated.argmax() :][:2])
        cluster = ":".join(map(label, clusters.labels[clusters.codes[first]]))
        assert request.time is not None and request.cluster is not None
        raise DataError(
            f"{request.time.text} is {label(visits.labels[visits.codes[first]][0])} twice where "
            f"{request.cluster.text} is {cluster}, in rows {frame.row_name(first)} and {frame.row_name(second)}. "
            "Each visit needs its own time: drop or renumber one."
        )
    return order, visits


class Equations:
    """The rows in the order of their clusters, on a basis in which the information is near the identity."""

    def __init__(self, frame: Frame, rows: Rows, family: Family, correlation: str, start: Solution) -> None:
        cells, remedy = rows.size * start.root.shape[1], "Use gk.glm with cluster=."
        limits.check_limit(cells, _MOST_CELLS, "The model matrix of gee() has", "cells", remedy)
        self.likelihood, self.start = GlmLikelihood(family), start
        self.order, self.visits = visit_order(frame)
        self.grouping = rows.grouping.reordered(self.order)
        vectors = np.vstack([start.root.T, start.params])
        columns = rows.per_row(lambda block: block.x.times(vectors)).take(self.order, axis=1)
        self.outcome = rows.outcome.take(self.order)
        self.x = columns[:-1]
        self.eta = columns[-1] + (0 if rows.outcome.offset is None else self.outcome.offset)
        self.clusters = self.grouping.clusters[0].codes
        first = np.r_[True, np.diff(self.clusters) != 0]
        self.sampling = np.ones(rows.size) if self.outcome.sampling is None else self.outcome.sampling
        weights = self.sampling[first]
        if first.all():  # no two rows share a cluster
            correlation = "independence"
        uneven = self.outcome.sampling is not None and ~np.isclose(
            self.sampling, weights[self.clusters], atol=0
        )
        if correlation != "independence" and np.any(uneven):
            raise DataError(
                f"The sampling weights vary within the cluster of row {frame.row_name(self.order[np.argmax(uneven)])}. "
                "A working correlation would then bias the estimates: use correlation='independence'."
            )
        codes = np.zeros(0, dtype=int) if self.visits is None else self.visits.codes[self.order]
        self.structure = STRUCTURES[correlation](self.clusters, codes, weights)

    def at(self, shift: Array, fixed: Step | None = None) -> Step | None:
        """The equations once the estimates have moved by `shift`, or None if a mean then leaves its range.

        The correlation is estimated afresh, unless it is `fixed` at that of an earlier step.
        """
        eta = self.eta + shift @ self.x
        derivatives = self.likelihood.derivatives(self.outcome, eta)
        deviance, score, weights = self.likelihood.within_edges(eta, *derivatives)
        if not np.isfinite(deviance + score.sum()):
            return None
        rows, roots = np.empty((len(self.x) + 1, len(eta))), np.sqrt(weights)
        np.multiply(self.x, roots, out=rows[:-1])
        rows[-1] = np.divide(score, roots, out=np.zeros(len(eta)), where=roots > 0)
        scale = float(rows[-1] @ rows[-1] / self.sampling.sum())
        if fixed is not None:
            return Step(rows, float(deviance), scale, fixed.alpha, fixed.held_in)
        alpha, held_in = self.structure.estimate(rows[-1] / np.sqrt((scale or 1) * self.sampling))
        return Step(rows, float(deviance), scale, alpha, held_in)

    def _iterate(self, first: Step, tolerance: float, budget: int, fix: bool) -> tuple[Solution, Step]:
        start, now, free = self.start, first, np.ones(len(self.x), dtype=bool)
        shift, last, steps, damping = np.zeros(len(free)), np.zeros(len(free)), 0, 1.0
        exact = first.scale <= 1e-24 * float(np.abs(self.eta).max()) ** 2 / len(self.eta)
        while True:
            sums = self.structure.gram(now.rows, now.alpha)
            inverse = invert(sums[:-1, :-1], free)
            step = inverse.solve(sums[-1, :-1])
            converged = step @ sums[-1, :-1] <= tolerance * first.scale / 100 and inverse.definite
            converged = bool(converged or exact or isinstance(self.structure, Independence))
            if converged or steps >= budget:
                break
            # The equations maximise nothing, so a step is damped only if it turns back or leaves the range.
            damping = damping / 2 if step @ last < -0.5 * (last @ last) else min(1.0, 1.5 * damping)
            for share in damping * 0.5 ** np.arange(30):
                if (following := self.at(shift + share * step, first if fix else None)) is not None:
                    break
            if following is None or following.scale > _RUNAWAY * first.scale:
                break
            shift, now, last, steps = shift + share * step, following, step, steps + 1
        params, steps = start.params + start.root @ shift, steps + start.iterations
        solution = replace(start, params=params, weights_at=params, factor=start.root @ inverse.root)
        solution = replace(solution, deviance=now.deviance, iterations=steps)
        rows = np.vstack([inverse.root.T @ now.rows[:-1], now.rows[-1:]])
        return replace(solution, converged=start.converged and converged), replace(
            now, rows=rows, is_fixed=fix
        )

    def solve(self, tolerance: float, budget: int) -> tuple[Solution, Step]:
        """The estimates, and the equations there. A step's square, in standard errors, falls below `tolerance`.

        With few clusters, a worse fit can raise the correlation, and that worsen the fit, without end. The
        correlation is then fixed at its first estimate, or at a share of it. The estimates stay consistent.
        """
        if (first := self.at(np.zeros(len(self.x)))) is None:
            raise DataError("Some fitted means lie at the end of their range. Use the family's default link.")
        solution, last = self._iterate(first, tolerance, budget, fix=False)
        for share in (1, 0.5, 0) if self.start.converged and budget >= Controls.budget else ():
            if solution.converged:
                break
            solution, last = self._iterate(
                replace(first, alpha=share * first.alpha), tolerance, budget, fix=True
            )
        return solution, last

    def working_fit(self, last: Step) -> tuple[Problem, Solution]:
        """The linear model of the whitened rows."""
        white = self.structure.whiten(last.rows, last.alpha)
        return working_model(white[:-1], Outcome(white[-1]), self.grouping)
