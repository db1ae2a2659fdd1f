"""Random cases for matched sets, each of which keeps its number of them."""

from collections.abc import Callable

import numpy as np
import scipy

from glmkit.arrays import Array


def set_sampler(
    codes: Array, eta: Array, trials: Array, cases: Array, rng: np.random.Generator
) -> Callable[[], Array]:
    """Draws each row's share of cases. `cases` has the number in each set.

    Independent trials that happen to give a set its number have exactly the conditional distribution, whatever
    is added to the set's log odds. Adding what makes that number the expected one keeps rejections few.
    """
    count, reach = len(cases), np.abs(eta).max(initial=0) + 40
    low, high = np.full(count, -reach), np.full(count, reach)
    for _ in range(60):
        middle = (low + high) / 2
        chances = scipy.special.expit(eta + middle[codes])
        over = np.bincount(codes, trials * chances, count) > cases
        low, high = np.where(over, low, middle), np.where(over, middle, high)

    def draw() -> Array:
        drawn, rows = np.zeros(len(codes)), np.arange(len(codes))
        while len(rows):
            drawn[rows] = rng.binomial(trials[rows], chances[rows])
            rows = rows[(np.bincount(codes[rows], drawn[rows], count) != cases)[codes[rows]]]
        return np.asarray(drawn / trials)

    return draw
