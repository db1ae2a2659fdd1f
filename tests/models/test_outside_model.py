"""A model added by the manual's instructions gets every verb right, against statsmodels and plain calculation."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy
import truncated_poisson as outside
from numpy.testing import assert_allclose
from statsmodels.discrete.truncated_model import TruncatedLFPoisson

import glmkit as gk
from glmkit.evaluation.refit import Refitter

RNG = np.random.default_rng(5)
DATA = pd.DataFrame({"x": RNG.normal(size=500), "z": RNG.normal(size=500), "t": RNG.integers(2, size=500)})
DATA = DATA.assign(site=np.arange(500) // 6, y=RNG.poisson(np.exp(0.5 * DATA.x + 0.4 * DATA.t))).query(
    "y > 0"
)
FIT = outside.truncated_poisson("y ~ x + z + t", DATA)


def peer(columns=("x", "z", "t"), data=DATA, **options):
    design = data[list(columns)].assign(one=1.0)[["one", *columns]]
    return TruncatedLFPoisson(data.y, design, **options).fit(method="newton", disp=False, tol=1e-12)


def mean(params, data):
    rate = np.exp(params.iloc[0] + data[["x", "z", "t"]] @ params.iloc[1:].to_numpy())
    return rate / (1 - np.exp(-rate))


PEER = peer()


def test_estimates_likelihood_and_predictions():
    assert_allclose([FIT.llf, FIT.aic, FIT.bic, FIT.llnull], [PEER.llf, PEER.aic, PEER.bic, peer([]).llf])
    assert_allclose([FIT.params, FIT.bse], [PEER.params, PEER.bse], rtol=1e-4)
    assert_allclose(FIT.predict(DATA), mean(PEER.params, DATA), rtol=1e-6)
    assert "truncated_poisson(formula = y ~ x + z + t)" in repr(FIT.summary())
    assert "curvature" in FIT.check().passed


def delta_error(function):
    gradient = [(function(PEER.params + h) - function(PEER.params - h)) / 2e-4 for h in 1e-4 * np.eye(4)]
    return np.sqrt(gradient @ PEER.cov_params() @ gradient)


@pytest.mark.parametrize(
    ("variable", "effect"),
    [
        ("t", lambda b: (mean(b, DATA.assign(t=1)) - mean(b, DATA.assign(t=0))).mean()),
        (
            "x",
            lambda b: (
                (mean(b, DATA.assign(x=DATA.x + 1e-4)) - mean(b, DATA.assign(x=DATA.x - 1e-4))).mean() / 2e-4
            ),
        ),
    ],
)
def test_effects(variable, effect):
    found = FIT.marginal_effects(variable).to_frame()[["estimate", "std_error"]].iloc[0]
    assert_allclose(found, [effect(PEER.params), delta_error(effect)], rtol=1e-3)


def test_the_error_of_a_prediction():
    error = delta_error(lambda b: mean(b, DATA.head(1)).item())
    assert FIT.predict(DATA.head(1), se_fit=True).se_fit.item() == pytest.approx(error, rel=1e-3)


def test_drop1_and_step():
    smaller = [peer([other for other in "xzt" if other != name]) for name in "xzt"]
    table = FIT.drop1().to_frame()[1:]
    assert_allclose(table.AIC, [own.aic for own in smaller])
    assert_allclose(table.LRT, [2 * (PEER.llf - own.llf) for own in smaller], atol=1e-6)
    best = min([PEER, *smaller], key=lambda own: own.aic)
    assert FIT.step().terms == tuple(best.params.index[1:]) == ("x", "t")


def test_profile_intervals():
    for bound in FIT.confint().loc["x"]:
        held = peer(["z", "t"], offset=bound * DATA.x)
        assert 2 * (PEER.llf - held.llf) == pytest.approx(scipy.stats.chi2.ppf(0.95, 1), abs=1e-4)


def test_clustered_errors():
    totals = pd.DataFrame(PEER.model.score_obs(PEER.params.to_numpy())).groupby(DATA.site.to_numpy()).sum()
    spread = totals.to_numpy() @ PEER.cov_params().to_numpy()
    expected = np.sqrt((spread**2).sum(0) * len(totals) / (len(totals) - 1))
    assert_allclose(FIT.update(cluster="site").bse, expected, rtol=1e-4)


def test_cross_validation():
    folds = np.arange(len(DATA)) % 4
    errors = [
        DATA.y[folds == k] - mean(peer(data=DATA[folds != k]).params, DATA[folds == k]) for k in range(4)
    ]
    assert_allclose(
        gk.cross_validate(FIT, folds=folds).scores.rmse, [np.sqrt((e**2).mean()) for e in errors], 1e-6
    )


def test_a_refit_takes_repeated_rows():
    counts, refitter = RNG.integers(3, size=len(DATA)), Refitter.of(FIT._record, "test")
    rows = np.repeat(np.arange(len(DATA)), counts)
    assert_allclose(refitter.on_rows(rows).fit().estimates, peer(data=DATA.iloc[rows]).params, rtol=1e-4)


@dataclasses.dataclass(frozen=True, eq=False)
class Labelled(outside.TruncatedPoisson):
    name = "labelled"
    unit: str = "visits"


def test_the_saved_file_holds_the_models_own_fields(tmp_path):
    fit, path = (
        gk.extend.fit(Labelled(gk.families.Poisson()), "y ~ x + z + t", DATA, unit="nights"),
        tmp_path / "m.json",
    )
    fit.save(path)
    with pytest.raises(gk.ModelFileError, match="labelled"):
        gk.load(path)
    loaded = gk.load(path, functions={"labelled": Labelled})
    assert loaded._record.model.unit == "nights"
    assert repr(loaded.summary()) == repr(fit.summary())
    assert_allclose(loaded.predict(DATA), mean(PEER.params, DATA), rtol=1e-6)


def test_what_the_model_lacks_is_refused_with_advice():
    for verb in (FIT.residuals, FIT.influence, FIT.plot, FIT.to_statsmodels, lambda: FIT.drop1(test="F")):
        with pytest.raises(gk.NotAvailableError, match="Use"):
            verb()
    with pytest.raises(gk.GlmkitError, match="no argument 'clusters'"):
        FIT.update(clusters="site")


@pytest.mark.parametrize("missing", ["name", "likelihood", "mean", "loglik"])
def test_leaving_out_a_required_method_is_an_error_at_once(missing):
    given = {
        name: vars(outside.TruncatedPoisson)[name]
        for name in {"name", "likelihood", "mean", "loglik"} - {missing}
    }
    with pytest.raises(TypeError, match=missing):
        type("Partial", (gk.extend.Model,), given)(gk.families.Poisson())


def test_the_model_is_the_manuals_own():
    source = Path(outside.__file__).read_text(encoding="utf-8")
    manual = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    shown = {line[4:].strip() for line in manual.splitlines() if line.startswith((">>>", "..."))}
    assert {line.strip() for line in source.splitlines()[1:]} <= shown
    assert len(source.splitlines()) < 100


def test_generic_code_never_asks_which_model_it_has():
    package = Path(gk.__file__).parent
    asking = re.compile(
        r"model\.(name|key) (==|!=|in)\b|isinstance\([\w.]*model, (?!Fit|Record)|import.*\bGlm\b"
    )
    generic = [file for file in package.glob("*/**/*.py") if package / "models" not in file.parents]
    assert len(generic) > 100
    assert not [file.name for file in generic if asking.search(file.read_text(encoding="utf-8"))]


class ScaledNormalLikelihood(gk.extend.RowLikelihood):
    def __init__(self, scale):
        self.scale = scale

    def derivatives(self, outcome, eta):
        weights = outcome.prior * outcome.counts * np.ones_like(eta)
        deviance = -2 * (weights * scipy.stats.norm.logpdf(outcome.y, eta, self.scale)).sum(-1)
        return deviance, weights * (outcome.y - eta) / self.scale**2, weights / self.scale**2


@dataclasses.dataclass(frozen=True, eq=False)
class ScaledNormal(gk.extend.Model):
    scale: float = 1.0
    name = "scaled_normal"

    def likelihood(self, coding):
        return ScaledNormalLikelihood(self.scale)

    def mean(self, eta, extras):
        return eta

    def loglik(self, record, deviance):
        return -deviance / 2


def test_a_density_may_have_a_negative_deviance_and_its_settings_decide_nesting():
    data = DATA.assign(small=DATA.z / 100)
    fit = gk.extend.fit(ScaledNormal("gaussian"), "small ~ x", data, scale=0.01)
    line = np.polyval(np.polyfit(data.x, data.small, 1), data.x)
    expected = [scipy.stats.norm.logpdf(data.small, own, 0.01).sum() for own in (line, data.small.mean())]
    assert_allclose([fit.llf, fit.llnull], expected)
    with pytest.raises(gk.GlmkitError, match=r"scale = 0\.01.* is not nested"):
        gk.anova(fit, fit.update(". ~ . + t", scale=0.02))


def test_tables_do_not_name_a_link_that_is_not_the_models():
    assert "rate ratio" not in repr(gk.compare(FIT, exponentiate=True))
    assert "on the linear predictor scale" in repr(FIT.pairwise("t"))
