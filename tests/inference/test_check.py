import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from simulated_audits import FAULTS, MODELS, findings

import glmkit as gk

CARS, QUINE, TITANIC = map(gk.datasets.load, ("mtcars", "quine", "titanic"))


def found(fit):
    return {finding.check: finding for finding in fit.check()}


def test_sound_models_are_nearly_always_quiet():
    alarms = [bool(names) for model in MODELS for size in (200, 1000) for names in findings(model, size, 6)]
    assert np.mean(alarms) < 0.05


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_faults_are_found(fault):
    model, check = FAULTS[fault]
    assert all(check in names for names in findings(model, 5000, 2, fault))


def test_curvature_is_raos_score_test():
    import statsmodels.api as sm

    data = TITANIC.dropna(subset="Age")
    fit = gk.glm("Survived ~ Age + Sex * factor(Pclass) + Fare + SibSp", data, "binomial")
    low, high = data.Age.quantile([0.02, 0.98])
    unit = ((2 * data.Age - low - high) / (high - low)).clip(-1, 1)
    peer = sm.GLM(data.Survived, gk.model_matrix(fit.formula, data), sm.families.Binomial()).fit()
    statistic = np.ravel(peer.score_test(exog_extra=np.column_stack([unit**2, unit**3]))[0])[0]
    reported = float(re.search(r"p = ([^)]+)", found(fit)["curvature"].evidence)[1])
    assert reported == pytest.approx(stats.chi2.sf(statistic, 2), rel=0.05)


def test_collinearity_is_not_fooled_by_products_or_powers():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal([0, 2000, 50], [1, 10, 1], (400, 3)), columns=["y", "year", "z"])
    data["g"] = rng.choice(["a", "b"], 400)
    for terms in (
        "year * z * g",
        "year + I(year^2) + I(year^3) + z",
        "0 + g + year + z",
        "year + z + I(year * z)",
    ):
        assert "collinearity" not in found(gk.lm(f"y ~ {terms}", data))
    data["twin"] = data.z + rng.normal(0, 0.1, 400)
    assert set(found(gk.lm("y ~ year * z + twin", data))["collinearity"].subjects) == {"z", "twin"}


def test_frequency_weights_equal_repeated_rows():
    counts = np.random.default_rng(1).integers(1, 4, len(QUINE))
    weighted = gk.glm("Days ~ Age * Lrn", QUINE, "poisson", freq_weights=counts)
    repeated = gk.glm("Days ~ Age * Lrn", QUINE.loc[QUINE.index.repeat(counts)], "poisson")
    assert weighted.check().findings == repeated.check().findings
    assert set(found(weighted)) == {"aliased columns", "over-dispersion", "excess zeros"}


def test_weights_on_single_trials_are_not_over_dispersion():
    table = TITANIC.groupby(["Survived", "Sex", "Pclass"]).size().reset_index(name="n")
    assert "over-dispersion" not in found(gk.glm("Survived ~ Sex", table, "binomial", weights="n"))


def test_trouble_with_the_estimates():
    with pytest.warns(gk.SeparationWarning):
        separated = found(gk.glm("am ~ factor(gear)", CARS, "binomial"))
    assert {"separation", "sparse cells", "few events"} <= set(separated)
    assert "firth" in separated["separation"].remedy
    with pytest.warns(gk.ConvergenceWarning):
        audit = gk.glm("Survived ~ Fare", TITANIC, "binomial", max_iter=1).check()
    assert [finding.check for finding in audit] == ["convergence"]
    assert "curvature" in audit.skipped


def test_a_loaded_fit_says_what_it_could_not_check(tmp_path):
    gk.glm("Survived ~ Age + Sex", TITANIC, "binomial").save(tmp_path / "fit.json")
    audit = gk.load(tmp_path / "fit.json").check()
    assert "177 of 891" in audit.findings[0].evidence
    assert "holds no rows" in str(audit)


@pytest.mark.parametrize("formula", ["mpg ~ 1", "mpg ~ 0", "I(2 * wt) ~ wt + qsec"])
def test_empty_and_perfect_models(formula):
    audit = gk.lm(formula, CARS).check()
    assert len(audit) == 0 and "no findings" in str(audit)
    assert list(audit.to_frame()) == ["check", "subjects", "evidence", "remedy"]


def test_names_stay_text():
    audit = gk.glm("Survived ~ `<b>`", TITANIC.rename(columns={"Age": "<b>"}), "binomial").check()
    assert "<b>" in str(audit) and "<b>" not in audit._repr_html_()


def test_sampling_weights_do_not_make_rows_influential():
    weights = np.random.default_rng(2).uniform(1, 500, len(TITANIC))
    fit = gk.glm("Survived ~ Sex + Pclass", TITANIC, "binomial", weights=weights, cov_type="HC0")
    assert "influential rows" in fit.check().passed


def test_a_partition_of_zero_proportions_keeps_its_weights_as_trials():
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"p": np.r_[np.zeros(50), np.tile([0.1, 0.2], 25)], "n": 20})
    report = gk.glm("p ~ 1", dd.from_pandas(frame, npartitions=2), "binomial", weights="n").check()
    ratio = (20 * (frame.p - 0.075) ** 2 / (0.075 * 0.925)).sum() / 99
    assert f"{ratio:.1f} times" in " ".join(repr(report).split())
