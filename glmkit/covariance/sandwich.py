"""Sandwich covariances, HC0 to HC3 and clustered, as in R's sandwich package.

The meat is taken in whitened coordinates, where the bread is the identity.
"""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import Covariance
from glmkit.engine.likelihood import Likelihood, RowLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Block, Rows
from glmkit.engine.solve import Solution
from glmkit.errors import DataError, NotAvailableError, warn
from glmkit.formula.blocks import QuadraticForm
from glmkit.formula.syntax import Node

_POWERS = {"HC2": 0.5, "HC3": 1.0}


def _independent(problem: Problem, solution: Solution, cov_type: str) -> Array:
    likelihood, root = problem.likelihood, solution.root
    form = QuadraticForm(root, solution.ill_conditioned)

    def on_block(block: Block) -> tuple[Array, int]:
        scores = likelihood.row_scores(block, solution.params, solution.weights_at)
        # A row of frequency f is f observations, each with 1/f of its score and its leverage.
        shares, decisive = np.ones(len(block.outcome.y)) / block.outcome.counts, 0
        if cov_type in _POWERS:
            rest = (
                1 - block.x.quadratic(form) * likelihood.working_weights(block, solution.weights_at) * shares
            )
            shares = np.where(rest > 1e-9, shares / rest ** (2 * _POWERS[cov_type]), 0)
            decisive = int((rest <= 1e-9).sum())
        if not solution.ill_conditioned:
            return scores.outer(block, shares), decisive
        white = scores.along(block, root.T)
        return (white * shares) @ white.T, decisive

    meat, decisive = problem.source.reduce(on_block)
    if decisive:
        warn(
            f"{decisive} rows have leverage 1, so they show no error, and the {cov_type} standard errors "
            "of the coefficients that they alone decide are too small. Merge their levels with others."
        )
    return np.asarray(meat if solution.ill_conditioned else root.T @ meat @ root)


def _cluster_totals(rows: Rows, likelihood: Likelihood, solution: Solution) -> tuple[pd.Index, Any]:
    """The labels of the clusters that occur, and the sum of the scores in each."""
    assert rows.clusters is not None
    codes, used = rows.clusters.codes.astype(np.intp), rows.clusters.used()
    count = len(used)

    def stacked(block: Block) -> Array:
        scores = likelihood.row_scores(block, solution.params, solution.weights_at)
        return np.concatenate([scores.predictors, scores.extras])

    scores = rows.per_row(stacked)
    parts = [rows.design.cluster_totals(codes, count, row) for row in scores[: likelihood.predictors]]
    parts += [np.bincount(codes, row, count)[:, None] for row in scores[likelihood.predictors :]]
    if isinstance(parts[0], np.ndarray):
        return pd.Index(rows.clusters.levels)[used], np.hstack(parts)[used]
    return pd.Index(rows.clusters.levels)[used], scipy.sparse.hstack(parts, format="csr")[
        np.flatnonzero(used)
    ]


def _pooled(left: tuple[pd.Index, Any], right: tuple[pd.Index, Any]) -> tuple[pd.Index, Any]:
    """The totals of two partitions, which a cluster may straddle."""
    codes, labels = pd.factorize(left[0].append(right[0]))
    merge = scipy.sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return labels, merge @ scipy.sparse.vstack([scipy.sparse.csr_array(side[1]) for side in (left, right)])


def _corrected_for_leverage(problem: Problem, solution: Solution, white: Array, power: float) -> Array:
    """Each cluster's whitened score, once its rows' scores are multiplied by (I − H) to a negative power.

    As in `vcovCL`, H is the cluster's block of X(XᵀWX)⁻¹XᵀW. The power is taken on the axes of the
    cluster's share of the information, so that no matrix is as large as the cluster squared.
    """
    rows, likelihood = problem.source, problem.likelihood
    assert isinstance(likelihood, RowLikelihood)
    if not isinstance(rows, Rows) or rows.clusters is None:
        raise NotAvailableError(
            "Clustered HC2 and HC3 need each cluster's rows together. On Dask, use HC0 or HC1."
        )
    counts = rows.outcome.counts * np.ones(rows.size)
    residuals, weights = rows.per_row(
        lambda block: np.array(likelihood.working(block, solution.params, solution.weights_at))
    )
    pulls = residuals * weights**2 / counts
    order = np.argsort(rows.clusters.codes, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(rows.clusters.codes[order])) + 1)
    for score, own in zip(white, members, strict=True):
        whitened = solution.root.T @ rows.design.take(own).matrix()
        axes, lengths, _ = np.linalg.svd(whitened * np.sqrt(weights[own]), full_matrices=False)
        shares = np.maximum(lengths**2, 1e-100)
        # An axis that the cluster alone decides, such as its own intercept, shows no error to correct.
        gains = np.where(shares < 1 - 1e-9, np.expm1(-power * np.log1p(-shares)) / shares, 0)
        score += whitened @ (counts[own] * (axes @ (gains * (whitened @ pulls[own] @ axes)) @ whitened))
    return white


def _clustered(problem: Problem, solution: Solution, cov_type: str, cluster: Node) -> tuple[Array, int]:
    likelihood, root = problem.likelihood, solution.root
    labels, totals = problem.source.over_partitions(
        lambda rows: _cluster_totals(rows, likelihood, solution), _pooled
    )
    count = len(labels)
    if count < 2:
        raise DataError(
            f"The cluster variable {cluster.text} has only the value {labels[0]!r}. It needs several."
        )
    if cov_type in _POWERS:
        white = _corrected_for_leverage(problem, solution, totals @ root, _POWERS[cov_type])
        return white.T @ white, count
    meat = (
        (white := totals @ root).T @ white
        if solution.ill_conditioned
        else root.T @ (totals.T @ totals @ root)
    )
    return meat * count / (count - 1), count


@quietly
@threads.single_blas()
def sandwich(
    problem: Problem, solution: Solution, cov_type: str, cluster: Node | None, df: float
) -> Covariance:
    """The sandwich of this type, whose tests have `df` degrees of freedom."""
    meat, count = (
        _clustered(problem, solution, cov_type, cluster)
        if cluster
        else (_independent(problem, solution, cov_type), 0)
    )
    observations = problem.source.totals[0]
    if cov_type == "HC1":
        meat = meat * np.divide(observations - bool(cluster), observations - solution.rank)
    root = solution.root * np.nan  # an exact fit shows no error at all
    if observations > solution.rank and np.isfinite(meat).all():
        values, vectors = np.linalg.eigh(meat)
        root = solution.root @ (vectors * np.sqrt(values.clip(min=0)))
    return Covariance(root, df, cov_type, cluster.text if cluster else None, count or None)
