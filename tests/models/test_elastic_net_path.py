"""The elastic net against glmnet, scikit-learn and its own optimality conditions."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmkit.errors import DataError, GlmkitError
from glmkit.families import Binomial, as_family
from glmkit.families.family import Observed
from glmkit.models.elastic_net.path import ElasticNet
from glmkit.plots.paths import plot_paths, plot_validation

GLMNET = json.loads((Path(__file__).parents[1] / "reference" / "penalised.json").read_text())
MEANS = {"gaussian": lambda eta: eta, "binomial": lambda eta: (1 + np.tanh(eta / 2)) / 2, "poisson": np.exp}


def net(x, y, family, l1_ratio=1.0, weights=None, offset=None, intercept=True):
    return ElasticNet(x.copy(), Observed(y, weights), offset, as_family(family), l1_ratio, intercept)


def simulate(seed, family, rows, columns):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(columns, rows)) + rng.normal(size=rows) * rng.choice([0, 2])
    x[-1] = np.arange(rows) % 7 == 0
    mu = MEANS[family](0.5 * (x[0] - x[1]) + x[-1])
    draw = {"gaussian": rng.normal, "binomial": lambda mu: rng.binomial(1, mu), "poisson": rng.poisson}
    return x * 10 ** rng.uniform(-2, 2, (columns, 1)), draw[family](mu).astype(float), rng


def violation(fit, x, y, family, l1_ratio=1.0, weights=None, offset=None, intercept=True):
    """The largest breach of the Karush-Kuhn-Tucker conditions."""
    eta = fit.intercept + fit.slopes @ x + (0 if offset is None else offset)
    residuals = y - MEANS[family](eta)
    centred = x - np.average(x, 1, weights)[:, None]
    spread = np.sqrt(np.average(centred**2, 1, weights))
    slopes, lasso = fit.slopes * spread, fit.penalty * l1_ratio
    pull = np.average((centred if intercept else x) * residuals, 1, weights) / spread
    pull -= fit.penalty * (1 - l1_ratio) * slopes
    breaches = np.where(slopes == 0, np.abs(pull) - lasso, np.abs(pull - lasso * np.sign(slopes)))
    return max(breaches.max(), abs(np.average(residuals, weights=weights) if intercept else fit.intercept))


@pytest.mark.parametrize("name", GLMNET)
def test_matches_glmnet(name):
    case = {key: np.array(value) if isinstance(value, list) else value for key, value in GLMNET[name].items()}
    for key in ("x", "y", "weights"):
        case[key] = None if case[key] is None else case[key].astype(float)
    model = net(*(case[key] for key in ("x", "y", "family", "l1_ratio", "weights", "offset", "intercept")))
    search = model.cross_validate(case["folds"])
    assert search.converged.all()
    assert_allclose(search.mean, case["mean"], rtol=1e-3)
    assert_allclose(search.standard_error, case["standard_error"], rtol=1e-3)
    assert (search.minimum, search.one_standard_error) == (case["minimum"], case["one_standard_error"])
    for path in (search.path, model.path()):
        assert_allclose(path.penalties, case["penalties"], rtol=1e-7)
        # At its first ridge penalty glmnet reports the null model.
        assert_allclose(path.deviance_explained[1:], case["explained"][1:], atol=1e-4)
        assert path.null_deviance == pytest.approx(case["null_deviance"])
        assert list(path.nonzero[case["kept"]]) == list(case["nonzero"])
        assert_allclose(np.c_[path.intercepts, path.slopes][case["kept"]], case["coefficients"], atol=5e-4)
    for step, expected in zip(case["kept"], case["coefficients"], strict=True):
        fit = model.fit(case["penalties"][step])
        assert_allclose(np.r_[fit.intercept, fit.slopes], expected, atol=1e-5)
        assert 1 - fit.deviance / fit.null_deviance == pytest.approx(case["explained"][step], abs=1e-6)


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize("shape", [(60, 5), (300, 70), (25, 300), (12, 12), (9000, 4)])
def test_fits_are_optimal(family, shape):
    for seed, l1_ratio in enumerate([1, 1, 0.5, 0.02, 0]):
        x, y, rng = simulate(seed, family, *shape)
        x[2] = -3 * x[0] if seed % 2 else x[2]
        weights = rng.uniform(0.1, 3, len(y)) if seed % 3 else None
        offset = rng.normal(size=len(y)) if seed in (1, 4) else None
        problem = (x, y, family, l1_ratio, weights, offset, seed != 2)
        for penalty in (0.1, 1e-4):
            fit = net(*problem).fit(penalty)
            assert fit.converged
            assert violation(fit, *problem) < 1e-8


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize("shape", [(12_000, 4), (30, 200)])
def test_folds_match_separate_fits(family, shape):
    x, y, rng = simulate(3, family, *shape)
    folds, weights = rng.integers(3, size=len(y)), rng.integers(4, size=len(y)).astype(float)
    x[2] *= folds == 0  # constant once that fold is held out
    search = net(x, y, family, 0.3, weights).cross_validate(folds)
    assert search.converged.all()
    for step in (5, len(search.mean) - 1):
        deviances = np.empty(len(y))
        for held in folds == np.arange(3)[:, None]:
            fit = net(x[:, ~held], y[~held], family, 0.3, weights[~held]).fit(search.path.penalties[step])
            deviances[held] = as_family(family).row_deviance(y[held], fit.intercept + fit.slopes @ x[:, held])
        assert search.mean[step] == pytest.approx(np.average(deviances, weights=weights), rel=1e-4)


@pytest.mark.parametrize("shape", [(80, 6), (20, 60)])
def test_matches_scikit_learn(shape):
    linear_model = pytest.importorskip("sklearn.linear_model")
    x, y, _ = simulate(0, "gaussian", *shape)
    peer = linear_model.ElasticNet(alpha=0.1, l1_ratio=0.6, tol=1e-13, max_iter=100_000)
    peer.fit(x.T / x.std(1), y)
    fit = net(x, y, "gaussian", 0.6).fit(0.1)
    assert_allclose(fit.slopes * x.std(1), peer.coef_, atol=1e-8)
    assert list(fit.slopes == 0) == list(peer.coef_ == 0)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_constant_columns_and_units_change_nothing(l1_ratio):
    x, y, _ = simulate(1, "poisson", 50, 4)
    plain = net(x, y, "poisson", l1_ratio).fit(0.01)
    odd = net(np.vstack([x * 1e-170, np.full(50, 0.1)]), y, "poisson", l1_ratio).fit(0.01)
    assert_allclose(odd.slopes * 1e-170, np.r_[plain.slopes, 0], rtol=1e-8)


def test_separated_data_converge_only_with_a_penalty():
    x, _, _ = simulate(2, "binomial", 80, 4)
    y = (x[0] > 0).astype(float)
    fit = net(x, y, "binomial").fit(1e-7)
    assert fit.converged
    assert violation(fit, x, y, "binomial") < 1e-11
    assert net(x, y, "binomial").cross_validate(np.arange(80) % 5).converged.all()
    assert not net(x, y, "binomial").fit(0).converged


def test_a_level_without_failures_has_no_unpenalised_fit():
    x, y, _ = simulate(2, "binomial", 200, 4)
    assert net(x, y, "binomial").fit(0).converged
    assert not net(x, np.maximum(y, x[-1] > 0), "binomial").fit(0).converged


def test_bad_input_is_named():
    x, y, _ = simulate(0, "binomial", 20, 30)
    with pytest.raises(GlmkitError, match="l1_ratio=2"):
        net(x, y, "binomial", 2)
    with pytest.raises(GlmkitError, match="probit"):
        net(x, y, Binomial("probit"))
    with pytest.raises(GlmkitError, match="penalty=-1"):
        net(x, y, "binomial").fit(-1)
    with pytest.raises(DataError, match="no unique fit"):
        net(x, y, "binomial").fit(0)
    with pytest.raises(DataError, match="folds is held out"):
        net(x, y, "binomial").cross_validate(y)
    with pytest.raises(DataError, match="one fold"):
        net(x, y, "binomial").cross_validate(y * 0)
    with pytest.raises(DataError, match="Every penalty"):
        net(x, y * 0 + 0.1, "gaussian").path()
    with pytest.raises(DataError, match="Every penalty"):
        net(x[:0], y, "gaussian").path()


def test_plots_show_the_path_and_both_choices():
    from matplotlib.figure import Figure

    x, y, _ = simulate(0, "gaussian", 30, 200)
    search = net(x, y, "gaussian", 0).cross_validate(np.arange(30) % 3)
    path, (left, right) = search.path, Figure().subplots(1, 2)
    plot_paths(path.penalties, path.slopes, [f"_$^{j}^$" for j in range(200)], ax=left)
    labels = [text.get_text() for text in left.get_legend().get_texts()]
    assert (len(labels), labels[-1]) == (13, "188 more")
    plot_validation(
        path.penalties,
        search.mean,
        search.standard_error,
        path.nonzero,
        minimum=40,
        one_standard_error=9,
        ax=right,
    )
    assert_allclose([line.get_xdata()[0] for line in right.lines[1:]], np.log(path.penalties[[40, 9]]))
    left.figure.draw_without_rendering()
