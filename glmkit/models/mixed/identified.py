"""Which variance parameters the design can tell apart, and whether one set of random terms lies within another.

Each parameter multiplies a matrix in the covariance of the rows. Those matrices are compared by what they
do to a few fixed, irregular vectors.
"""

import numpy as np
import scipy

from glmkit.arrays import Array, upper_root, weighted
from glmkit.models.mixed.structure import Structure

_ZERO = 1e-6


def _probes(structure: Structure, *others: Structure) -> Array:
    count = max(size for own in (structure, *others) for size in own.sizes) + 1
    return np.random.default_rng(0).standard_normal((count, len(structure.design.parts[0].codes)))


def _images(structure: Structure, probe: Array) -> Array:
    """Each parameter's matrix times a vector."""
    design, images = structure.design, []
    sums = design.split(design.transposed(probe))
    for own, by_group, (rows, columns) in zip(design.groupings, sums, structure.entries, strict=True):
        at_rows = by_group.take(own.codes, axis=1)
        for i, j in zip(rows, columns, strict=True):
            image = weighted(at_rows[j], own.columns[i])
            images.append(image if i == j else image + weighted(at_rows[i], own.columns[j]))
    return np.array(images)


def flat_directions(
    structure: Structure, precision: Array | None, fixed: Array | None, weights: Array | None
) -> tuple[Array, Array]:
    """The changes in the parameters that leave the likelihood as it is, as columns, and the parameters that do nothing.

    Given the rows' `precision`, the residual variance is a last parameter. The `fixed` columns, which are
    orthonormal under the `weights`, are projected out.
    """
    gram, lengths = 0.0, 0.0
    for probe in _probes(structure):
        if fixed is not None:
            probe = probe - (fixed @ probe) @ weighted(fixed, weights)
        images = _images(structure, probe)
        images = images if precision is None else np.vstack([images, probe / precision])
        lengths += np.vecdot(images, images) + _ZERO * (probe @ probe) ** 2
        if fixed is not None:
            images = images - (weighted(images, weights) @ fixed.T) @ fixed
        gram += images @ images.T
    left = np.diagonal(gram)
    idle = left < _ZERO**3 * np.asarray(lengths)
    scale = 1 / np.sqrt(np.where(idle, lengths, left))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    null = vectors[:, values < _ZERO**2]
    return np.where(np.abs(null) > _ZERO, null, 0) * scale[:, None], idle


def lies_within(smaller: Structure, larger: Structure) -> bool:
    """Whether each of the smaller's matrices is a combination of the larger's."""
    triangle, count = np.zeros((0, larger.space.size + smaller.space.size)), larger.space.size
    for probe in _probes(smaller, larger):
        images = np.vstack([_images(larger, probe), _images(smaller, probe)])
        triangle = upper_root(np.vstack([triangle, images.T]))
    triangle /= np.linalg.norm(triangle, axis=0)
    basis = scipy.linalg.orth(triangle[:, :count], rcond=_ZERO**2)
    return bool(np.abs(triangle[:, count:] - basis @ (basis.T @ triangle[:, count:])).max() < _ZERO)
