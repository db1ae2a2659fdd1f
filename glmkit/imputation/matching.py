"""Predictive mean matching of type 1: estimated means for the donors, drawn means for the gaps."""

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.rank import invert

DONORS = 5
# A direction with less than this share of the predictors' variance is rounding error.
_ALIASED = 1e-12


def _least_squares(gram: Array, squares: Array) -> Array:
    """A root of the inverse of centred cross-products, without the directions in which nothing varies."""
    varies = gram.diagonal() > _ALIASED * squares
    if not (inverse := invert(gram, varies)).doubtful:
        return inverse.root
    scales = varies / np.sqrt(np.where(varies, gram.diagonal(), 1))
    sizes, vectors = np.linalg.eigh(gram * scales * scales[:, None])
    kept = sizes > _ALIASED * sizes[-1]
    return np.asarray(scales[:, None] * vectors[:, kept] / np.sqrt(sizes[kept]))


def _ridge(gram: Array, cross: Array, total: float, rows: int) -> Array:
    """A root of the posterior covariance under the normal prior that makes the data most likely."""
    sizes, vectors = np.linalg.eigh(gram)
    sizes, penalties = sizes.clip(0), len(gram) * np.logspace(-3, 3, 25)[:, None]
    left = (total - ((cross @ vectors) ** 2 / (sizes + penalties)).sum(1)).clip(_ALIASED * total)
    best = ((rows - 1) * np.log(left) + np.log1p(sizes / penalties).sum(1)).argmin()
    return np.asarray(vectors / np.sqrt(sizes + penalties[best]))


def means(x: Array, y: Array, new: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """The fitted values of the observed rows, and the means of the `new` rows under drawn parameters.

    `y` has a mean of 0. The engine's checked fit would cost many times this one solve, which needs few digits.
    """
    rows = len(y)
    centre, products, cross, total = x.sum(1) / rows, np.dot(x, x.T), x @ y, float(y @ y)
    gram = products - rows * centre * centre[:, None]
    root = _least_squares(gram, products.diagonal())
    freedom = rows - 1 - root.shape[1]
    if freedom < root.shape[1]:  # least squares would fit the noise, and leave too little of it
        root, freedom = _ridge(gram, cross, total, rows), rows - 1
    explained = cross @ root
    sigma = np.sqrt(max(total - explained @ explained, 0) / generator.chisquare(freedom))
    noise = sigma * generator.standard_normal(len(explained) + 1)
    beta, drawn = root @ explained, root @ (explained + noise[1:])
    return beta @ x - beta @ centre, drawn @ new + (noise[0] / np.sqrt(rows) - drawn @ centre)


def match(fitted: Array, wanted: Array, generator: np.random.Generator) -> Array:
    """For each wanted mean, the position of one of the nearest fitted values, taken at random."""
    fitted = fitted.round(10)  # rows with the same predictors must tie, however BLAS rounded them
    order = fitted.argsort()
    ranked, count = fitted[order], min(DONORS, len(fitted))
    # The nearest are a run. It moves on by one where the value that enters is nearer than the one that leaves.
    first = (ranked[:-count] + ranked[count:]).searchsorted(2 * wanted)
    chosen = first + generator.integers(count, size=len(wanted))
    if (ranked[1:] == ranked[:-1]).any():
        # Tied rows are equally near, so all are donors. Drawn parameters cannot tell them apart, so a Bayesian
        # bootstrap supplies the doubt about their distribution.
        low, high = (ranked.searchsorted(ranked[chosen], side) for side in ("left", "right"))
        ends = np.r_[0, generator.standard_exponential(len(ranked)).cumsum()]
        spots = ends[low] + generator.random(len(wanted)) * (ends[high] - ends[low])
        chosen = (ends.searchsorted(spots) - 1).clip(low, high - 1)
    return np.asarray(order[chosen])
