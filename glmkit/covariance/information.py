"""How the information is shared among the rows and the clusters."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from glmkit import threads
from glmkit.arrays import Array, lower_root
from glmkit.covariance.satterthwaite import REMEDY, Leverages
from glmkit.engine.problem import Problem
from glmkit.engine.rank import invert
from glmkit.engine.rows import Block, Rows
from glmkit.engine.solve import Solution, well_conditioned
from glmkit.formula import limits
from glmkit.formula.blocks import DesignBlock

# A direction that two units share keeps far more of its information than this, in all but rare draws.
_UNSHARED = 1e-7
_MOST_WORK = 5_000_000_000


class Information:
    """The information of chosen rows at a solution, in a basis that keeps its digits."""

    def __init__(self, problem: Problem, solution: Solution) -> None:
        problem, solution = well_conditioned(problem, solution)
        self.likelihood, self.basis = problem.likelihood, problem.basis_change
        self.params, self.root = solution.weights_at, solution.root

    def of(self, block: Block, factors: Array | None = None) -> Array:
        """The information in a block, with each row's weight multiplied by a factor."""
        if factors is not None:
            weights = block.outcome.prior * block.outcome.counts * factors
            block = replace(block, outcome=replace(block.outcome, weights=weights))
        block = block if self.basis is None else self.basis.apply(block)
        return np.asarray(self.likelihood.evaluate(block, self.params, "expected")[2])

    def factor(self, x: DesignBlock, weights: Array) -> Array:
        """A narrow F, such that FFᵀ is the whitened information in rows with these working weights."""
        matrix = (x if self.basis is None else self.basis.columns(x)).gram(weights)
        if not len(used := np.flatnonzero(matrix.diagonal() > 0)):
            return np.zeros((self.root.shape[1], 0))
        lengths = np.sqrt(matrix.diagonal()[used])
        scaled = matrix[np.ix_(used, used)] / np.outer(lengths, lengths)
        triangle, order, rank, _ = scipy.linalg.lapack.dpstrf(scaled)
        return np.asarray((np.triu(triangle[:rank]) @ (self.root[used] * lengths[:, None])[order - 1]).T)


def cluster_leverages(problem: Problem, solution: Solution, labels: pd.Index) -> Leverages:
    """Each cluster's share of the information, in the order of the labels."""
    information, likelihood, params = Information(problem, solution), problem.likelihood, solution.weights_at
    limits.check_limit(len(labels) * len(solution.params) ** 2, _MOST_WORK, "CR2 needs", "products", REMEDY)

    def on_rows(rows: Rows) -> dict[object, Array]:
        (clusters,) = rows.grouping.clusters
        order = clusters.order()
        weights = rows.per_row(lambda block: likelihood.working_weights(block, params))[order]
        design = rows.design.take(order)

        def factor(span: slice) -> Array:
            return information.factor(design.block(span), weights[span])

        factors = threads.each(factor, clusters.spans(), parallel=rows.size > 5000 * len(clusters))
        return dict(zip(clusters.labels, factors, strict=True))

    def pooled(left: dict[object, Array], right: dict[object, Array]) -> dict[object, Array]:
        both = {key: np.hstack([left[key], right[key]]) for key in left.keys() & right.keys()}
        return left | right | {key: lower_root(own) for key, own in both.items()}

    factors = problem.source.over_partitions(on_rows, pooled)
    return Leverages.of([factors[label] for label in labels])


def unreplicated(problem: Problem, solution: Solution, way: int | None) -> Array:
    """An orthonormal basis of the whitened directions that rest on one cluster of this way, or on one row.

    Multiply each unit's rows by a number z of its own. A linear predictor stays in the model's span, whatever
    the z, only if each unit's part of it lies in that span. So the directions are those for which
    XᵀZ(I − H)ZX vanishes. Draws of z are added until one removes no more of them.
    """
    information = Information(problem, solution)

    def on_rows(rows: Rows, seed: int) -> Array:
        if way is None:
            z = np.random.default_rng(seed).uniform(1, 2, rows.size)
            squares = z * z + (rows.outcome.counts > 1)  # the repeats of a row are several units
        else:  # a cluster may straddle partitions, so its number follows from its label
            clusters = rows.grouping.clusters[way]
            hashes = pd.util.hash_pandas_object(clusters.labels).to_numpy() + np.uint64(seed)
            z = (1 + pd.util.hash_array(hashes) / 2.0**64)[clusters.codes]
            squares = z * z
        return rows.reduce(
            lambda b: np.array([information.of(b, own) for own in (None, z[b.rows], squares[b.rows])])
        )

    def lost(seed: int) -> Array:
        sums = problem.source.over_partitions(lambda rows: on_rows(rows, seed))
        whole, first, second = information.root.T @ sums @ information.root
        explained = first @ invert(whole, np.ones(len(whole), dtype=bool)).root
        return np.asarray(second - explained @ explained.T)

    width = solution.root.shape[1]
    total, found = np.zeros((width, width)), np.zeros((width, width + 1))
    for seed in range(width + 2):
        values, vectors = np.linalg.eigh(total := total + lost(seed))
        before, found = found, vectors[:, values < _UNSHARED]
        if found.shape[1] in (0, before.shape[1]):
            break
    return found
