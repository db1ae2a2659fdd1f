"""The meat of a sandwich: sums of squares of the scores, whitened so that the bread is the identity."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array
from glmkit.covariance.survey import SurveyDesign
from glmkit.engine.likelihood import RowLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Block, Rows
from glmkit.engine.solve import Solution
from glmkit.errors import NotAvailableError
from glmkit.formula.blocks import QuadraticForm
from glmkit.formula.groups import Grouping, Groups

# The power of 1 − leverage by which a residual is divided.
POWERS = {"HC2": 0.5, "HC3": 1.0}
Choice = Callable[[Grouping], Groups]


def by_row(
    problem: Problem, solution: Solution, power: float = 0, design: SurveyDesign | None = None
) -> Array:
    """The meat of independent rows. In a design, each takes its stratum's multiplier."""
    likelihood, root, careful = problem.likelihood, solution.root, solution.ill_conditioned
    form = QuadraticForm(root, careful)

    def on_rows(rows: Rows) -> Array:
        # A row of frequency f is f observations, each with 1/f of its score and its leverage.
        factors = np.ones(rows.size) / rows.outcome.counts
        if design is not None:
            strata = rows.grouping.strata
            factors *= design.multipliers[design.stratum_of(strata.labels)][strata.codes]

        def on_block(block: Block) -> Array:
            scores = likelihood.row_scores(block, solution.params, solution.weights_at)
            shares = factors[block.rows]
            if power:
                weights = likelihood.working_weights(block, solution.weights_at)
                rest = 1 - block.x.quadratic(form) * weights * shares
                shares = np.where(rest > 1e-9, shares / rest ** (2 * power), 0)
            if not careful:
                return scores.outer(block, shares)
            white = scores.along(block, root.T)
            return np.asarray((white * shares) @ white.T)

        return rows.reduce(on_block)

    meat = problem.source.over_partitions(on_rows)
    return np.asarray(meat if careful else root.T @ meat @ root)


def merged(codes: Array, sums: Any, count: int) -> Any:
    """The sum of the rows that share each code."""
    size = len(codes)
    return scipy.sparse.csc_array((np.ones(size), codes, np.arange(size + 1)), (count, size)) @ sums


@dataclass(frozen=True, eq=False)
class Totals:
    """The sum of the scores in each group, as the rows of a dense or a sparse matrix. Partitions add up."""

    labels: pd.MultiIndex
    sums: Any

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Totals") -> "Totals":
        both = self.labels.append(other.labels)
        labels = both.unique()

        sums = scipy.sparse.vstack([scipy.sparse.csr_array(side.sums) for side in (self, other)])
        return Totals(labels, merged(labels.get_indexer(both), sums, len(labels)))

    def squares(self, solution: Solution, weights: Array | None = None) -> Array:
        """The whitened, weighted sum of their outer products."""
        sums = self.sums @ solution.root if solution.ill_conditioned else self.sums
        meat = (sums.T if weights is None else sums.T * weights) @ sums
        return np.asarray(meat if solution.ill_conditioned else solution.root.T @ (meat @ solution.root))


def group_totals(problem: Problem, solution: Solution, choices: list[Choice]) -> tuple[Totals, ...]:
    """The totals under each of several groupings, in one pass. The last must divide all the others."""
    likelihood = problem.likelihood

    def stacked(block: Block) -> Array:
        scores = likelihood.row_scores(block, solution.params, solution.weights_at)
        return np.concatenate([scores.predictors, scores.extras])

    def summed(rows: Rows, scores: Array, groups: Groups) -> Totals:
        codes, count = groups.codes, len(groups)
        parts = [rows.design.cluster_totals(codes, count, row) for row in scores[: likelihood.predictors]]
        parts += [np.bincount(codes, row, count)[:, None] for row in scores[likelihood.predictors :]]
        dense = isinstance(parts[0], np.ndarray)
        stack = np.hstack if dense else partial(scipy.sparse.hstack, format="csr")
        return Totals(groups.labels, parts[0] if dense and len(parts) == 1 else stack(parts))

    def on_rows(rows: Rows) -> tuple[Totals, ...]:
        *coarse, finest = (choose(rows.grouping) for choose in choices)
        totals, member = summed(rows, rows.per_row(stacked), finest), np.empty(len(finest), dtype=np.intp)
        if coarse:
            member[finest.codes] = np.arange(rows.size)
        return (
            *(Totals(own.labels, merged(own.codes[member], totals.sums, len(own))) for own in coarse),
            totals,
        )

    return problem.source.over_partitions(on_rows)


def corrected_scores(
    problem: Problem, solution: Solution, totals: Totals, choose: Choice, power: float
) -> Array:
    """Each cluster's whitened score, once its rows' scores are multiplied by (I − H) to a negative power.

    As in `vcovCL`, H is the cluster's block of X(XᵀWX)⁻¹XᵀW. The power is taken on the axes of the
    cluster's share of the information, so that no matrix is as large as the cluster squared.
    """
    rows, likelihood, white = problem.source, problem.likelihood, totals.sums @ solution.root
    assert isinstance(likelihood, RowLikelihood)
    if not isinstance(rows, Rows):
        raise NotAvailableError(
            "Clustered HC3 and multi-way HC2 need each cluster's rows together. On Dask, use HC0 or HC1."
        )
    counts = rows.outcome.counts * np.ones(rows.size)
    residuals, weights = rows.per_row(
        lambda block: np.array(likelihood.working(block, solution.params, solution.weights_at))
    )
    pulls = residuals * weights**2 / counts
    order = (groups := choose(rows.grouping)).order()
    for score, own in zip(white, map(order.__getitem__, groups.spans()), strict=True):
        whitened = solution.root.T @ rows.design.take(own).matrix()
        axes, lengths, _ = np.linalg.svd(whitened * np.sqrt(weights[own]), full_matrices=False)
        shares = np.maximum(lengths**2, 1e-100)
        # An axis that the cluster alone decides, such as its own intercept, shows no error to correct.
        gains = np.where(shares < 1 - 1e-9, np.expm1(-power * np.log1p(-shares)) / shares, 0)
        score += whitened @ (counts[own] * (axes @ (gains * (whitened @ pulls[own] @ axes)) @ whitened))
    return np.asarray(white)
