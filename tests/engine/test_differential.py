"""Fits of awkward designs against a plain dense calculation. GLMKIT_SEEDS=2000 makes the long run."""

import os

import awkward
import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

SEEDS = int(os.environ.get("GLMKIT_SEEDS", 48))
CASES = [(seed, 500 if seed % 5 else 3000) for seed in range(SEEDS)]
CASES += [(seed, 19_000 if seed % 3 == 0 else 24_000) for seed in range(1, SEEDS // 4)]


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
@pytest.mark.parametrize(("seed", "size"), CASES)
def test_fit_equals_plain_qr_and_newton(seed, size):
    formula, data, family = awkward.draw(seed, size)
    fit, x, y = gk.glm(formula, data, family), gk.model_matrix(formula, data).to_numpy(), data.y.to_numpy()
    basis, kept, near_tolerance = awkward.orthonormal_columns(x)
    assert fit.converged
    assert fit.deviance <= fit.null_deviance
    if near_tolerance:  # either rank is defensible
        return
    deviance, eta = awkward.newton(basis, y, family)
    assert fit.df_resid == size - len(kept)
    assert fit.deviance == pytest.approx(deviance, rel=1e-6)
    assert_allclose(fit.fittedvalues, fit.family.link.inverse(eta), atol=2e-3, rtol=2e-3)
    assert fit.params.drop(fit.params.index[kept]).isna().all()
    finite = np.isfinite(fit.params.iloc[kept]).all()
    if size <= 3000 and np.abs(eta).max() > 12:
        assert finite != awkward.is_separated(basis, y, family)
    elif np.abs(eta).max() <= 12:
        assert finite
    if finite:
        weights = fit.family.variance(fit.family.link.inverse(eta))
        triangle = np.linalg.qr(x[:, kept] * np.sqrt(weights / fit.dispersion)[:, None], mode="r")
        assert_allclose(fit.bse.iloc[kept], np.linalg.norm(np.linalg.inv(triangle), axis=1), rtol=0.03)
