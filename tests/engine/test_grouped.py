"""The elimination of groups' effects, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmkit.engine.grouped import design as designs
from glmkit.engine.grouped.design import GroupColumns, GroupDesign
from glmkit.engine.grouped.elimination import Elimination

SIZE = 240
# Each grouping's name, with its number of columns. a lies within b, and b within c.
STRUCTURES = [
    "a1",
    "a3",
    "a1 b1",
    "a2 b2 c1",
    "b1 d1",
    "d2 b3",
    "a1 b2 d2",
    "a2 c1 d1 e2",
    "a1 f1 b1",
    "c3 a1",
]


def build(structure, seed):
    rng = np.random.default_rng(seed)
    fine = rng.permutation(np.arange(SIZE) % 60)
    codes = {"a": fine, "b": fine // 4, "c": fine // 20}
    codes |= {
        name: rng.permutation(np.arange(SIZE) % count) for name, count in (("d", 7), ("e", 4), ("f", 40))
    }
    groupings = [
        GroupColumns(codes[name], codes[name].max() + 1, (None, *rng.normal(size=(int(width) - 1, SIZE))))
        for name, width in structure.split()
    ]
    design = GroupDesign(groupings)
    dense = np.zeros((SIZE, design.size))
    for own, span in zip(groupings, design.spans, strict=True):
        for place, column in enumerate(own.columns):
            dense[np.arange(SIZE), span.start + place * own.count + own.codes] = (
                1 if column is None else column
            )
    return rng, design, dense


@pytest.fixture(params=["dense", "sparse"], autouse=True)
def links(request, monkeypatch):
    monkeypatch.setattr(designs.Links, "is_dense", request.param == "dense")


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("scale", [1, 1e-7])
def test_random_effects(structure, scale):
    rng, design, dense = build(structure, 1)
    weights, right = rng.uniform(0.1, 2, SIZE), rng.normal(size=(3, design.size))
    roots = [scale * rng.normal(size=[len(own.columns)] * 2) for own in design.groupings]
    assert_allclose(design.times(right), right @ dense.T)
    assert_allclose(design.transposed(dense.T[:2], weights), (dense.T[:2] * weights) @ dense, atol=1e-12)

    scaled = design.mapped([root.T for root in roots], dense)
    products = scaled.T * weights @ scaled
    inverse = np.linalg.inv(products + np.eye(design.size))
    found = Elimination(design, design.transformed(design.products(weights), roots), random=True)
    assert found.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1], abs=1e-10)
    assert_allclose(found.solve(right), right @ inverse, atol=1e-11)
    assert_allclose(found.solve(right[0]), right[0] @ inverse, atol=1e-11)
    leverages = design.quadratic(design.transformed(found.inverse.entries, [root.T for root in roots]))
    assert_allclose(leverages, np.vecdot(scaled @ inverse, scaled), rtol=1e-9)
    for own, places in zip(found.inverse.reliability, design.split(np.arange(design.size)), strict=True):
        assert_allclose(own, (inverse @ products)[places[:, None], places], rtol=1e-7, atol=1e-12 * scale**2)


@pytest.mark.parametrize("structure", ["a1", "b1 d1", "a1 d1 e1", "a1 f1 d1"])
@pytest.mark.parametrize("budget", [0, 500])
def test_absorbed_effects(structure, budget):
    rng, design, dense = build(structure, 2)
    weights, values = rng.uniform(0.1, 2, SIZE), rng.normal(size=(2, SIZE))
    hat = dense @ np.linalg.pinv(dense.T * weights @ dense, rcond=1e-10) @ dense.T
    found = Elimination(design, design.products(weights), False, 1e-12, budget)
    assert_allclose(
        design.times(found.solve(design.transposed(values, weights))), values * weights @ hat, atol=1e-9
    )
    if not budget:
        assert found.rank == np.linalg.matrix_rank(dense)
        assert_allclose(design.quadratic(found.inverse.entries), hat.diagonal(), rtol=1e-9)
