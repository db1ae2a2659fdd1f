"""The one source of randomness."""

import numpy as np

from glmkit.errors import check_number


def random_generator(seed: int | None) -> np.random.Generator:
    """The generator behind a `seed=` argument."""
    if seed is not None:
        check_number("seed", seed, 0, closed=True, whole=True)
    return np.random.default_rng(seed)
