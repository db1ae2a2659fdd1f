"""Random effects as a sparse matrix on independent standard normal ones, from which they are drawn."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array


def white_design(groupings: Iterable[tuple[Array, Array, Array]]) -> Any:
    """(rows, effects), from each grouping's codes, its columns on the rows, and their effects' covariance."""
    parts = []
    for codes, columns, covariance in groupings:
        # Columns in very different units would otherwise lose the smaller variance to rounding.
        scales = np.sqrt(covariance.diagonal())
        units = np.where(scales > 0, scales, 1)
        values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
        root = scales[:, None] * vectors * np.sqrt(values.clip(min=0))
        places, shape = (np.arange(len(codes)), codes), (len(codes), int(codes.max(initial=0)) + 1)
        parts += [scipy.sparse.csr_array((own, places), shape) for own in root.T @ columns]
    return scipy.sparse.hstack(parts, format="csr")


def error_of_modes(design: Any, weights: Array, rng: np.random.Generator) -> Array:
    """On each row, a joint draw of the effects about their modes.

    Their precision is A = I + ZᵀWZ, and A⁻¹b has the covariance A⁻¹ if b has the covariance A.
    """
    noise = design.T @ (np.sqrt(weights) * rng.normal(size=len(weights))) + rng.normal(size=design.shape[1])
    precision = design.T @ (scipy.sparse.diags_array(weights) @ design) + scipy.sparse.eye_array(len(noise))
    scaling = scipy.sparse.diags_array(1 / precision.diagonal())
    return np.asarray(design @ scipy.sparse.linalg.cg(precision, noise, rtol=1e-8, M=scaling)[0])
