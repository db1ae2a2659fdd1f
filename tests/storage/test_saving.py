import copy
import json
import os
import pickle
import random
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_models import FUNCTIONS, MODELS, calls, fitted, mutated, outcome, rewrite, sample

import glmkit as gk

DATA, NEW = sample(), sample(40, seed=1)
SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def document_of(name, path):
    fitted(name, DATA).save(path)
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def assert_same(first, second, checks):
    for call in checks:
        expected, found = outcome(call, first), outcome(call, second)
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected, check_exact=True)
        elif isinstance(expected, pd.Series):
            pd.testing.assert_series_equal(found, expected, check_exact=True)
        else:
            assert found == expected


@pytest.mark.parametrize("name", MODELS)
def test_loaded_pickled_and_copied_fits_are_the_same_to_the_bit(name, path):
    fit = fitted(name, DATA)
    fit.save(path)
    text, loaded = path.read_text(), gk.load(path, FUNCTIONS)
    assert type(loaded) is type(fit)
    assert len(fit.predict(DATA)) == len(DATA)
    # The errors of the groups' effects are not saved.
    checks = calls(NEW, errors_of_predictions="|" not in fit.formula)
    assert_same(fit, loaded, [*checks, lambda f: f.update(data=DATA.head(100)).params])
    for other in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit), pickle.loads(pickle.dumps(loaded))):
        assert_same(fit, other, [repr, lambda f: f.predict(NEW)])
    loaded.save(path)
    assert path.read_text() == text


def test_a_loaded_fit_knows_every_number_that_comes_from_the_rows(path):
    fitted("clustered", DATA).save(path)
    record = gk.load(path)._record
    assert {statistic.name for statistic in record.model.statistics} <= set(vars(record))


def test_a_new_process_prints_and_predicts_the_same(path):
    (fit := fitted("lm", DATA)).save(path)
    row = {"x": [0.3], "z": [0.1], "w": [2], "g": ["c"]}
    code = f"import glmkit; f = glmkit.load({str(path)!r}); print(f.summary(), f.predict({row})[0].hex())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed == f"{fit.summary()} {fit.predict(row)[0].hex()}\n"


@pytest.mark.parametrize("file", sorted(SAVED.glob("v1-*.json")), ids=lambda file: file.stem)
def test_version_1_files_predict_as_r_does(file):
    case = json.loads((SAVED.parent / "reference" / "saved.json").read_text())[file.stem]
    fit = gk.load(file)
    predicted = fit.predict(gk.datasets.load(case["data"]).iloc[case["rows"]])
    np.testing.assert_allclose(predicted, case["predicted"], rtol=1e-4, atol=1e-7)
    assert "Call:" in repr(fit.summary())


@pytest.mark.parametrize("name", json.loads((SAVED / "expected-grouped.json").read_text()))
def test_grouped_files_keep_their_numbers(name):
    fit, numbers = (
        gk.load(SAVED / f"grouped-{name}.json"),
        runpy.run_path(str(SAVED / "make_grouped.py"))["numbers"],
    )
    expected = json.loads((SAVED / "expected-grouped.json").read_text())[name]
    np.testing.assert_allclose(numbers(name, fit), expected, rtol=1e-9)
    assert "Pr(>" in repr(fit.summary())


@pytest.mark.parametrize("file", sorted(SAVED.glob("v2-*.json")), ids=lambda file: file.stem)
def test_version_2_files_keep_their_numbers(file):
    name, fit = file.stem.removeprefix("v2-"), gk.load(file)
    numbers = runpy.run_path(str(SAVED / "make_version_2.py"))["numbers"]
    expected = json.loads((SAVED / "version-2-expected.json").read_text())[name]
    np.testing.assert_allclose(numbers(name, fit), np.array(expected, dtype=float), rtol=1e-9)
    assert "Call:" in repr(fit.summary())


@pytest.mark.parametrize(
    "verb",
    [
        lambda fit: fit.fittedvalues,
        lambda fit: fit.linear_predictor,
        lambda fit: fit.predict(),
        lambda fit: fit.residuals(),
        lambda fit: fit.update(". ~ x"),
        lambda fit: fit.anova(),
        lambda fit: fit.anova(type=2),
        lambda fit: fit.drop1(),
        lambda fit: fit.add1("~ . + z"),
        lambda fit: fit.step(),
        lambda fit: fit.confint(),
        lambda fit: fit.tidy(conf_int=True),
        lambda fit: fit.to_statsmodels(),
        lambda fit: gk.anova(fit, fit),
        lambda fit: gk.cross_validate(fit),
        lambda fit: fit.evaluate(),
        lambda fit: fit.importance("permutation"),
        lambda fit: fit.influence(),
        lambda fit: fit.augment(),
        lambda fit: fit.plot(),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.marginal_means("Sex"),
    ],
)
def test_a_verb_that_needs_the_rows_says_so(verb):
    with pytest.raises(gk.NotAvailableError, match="needs the data's rows"):
        verb(gk.load(SAVED / "v1-logistic.json"))


def test_a_file_holds_nothing_by_row(path):
    sizes = []
    for rows in (200, 4000):
        data = sample(rows).assign(name=[f"person{i}" for i in range(rows)])[["b", "gx", "g", "name"]]
        data.index = [f"index{i}" for i in range(rows)]
        beside, clusters = np.linspace(0, 1, rows), [f"clinic{i % 20}" for i in range(rows)]
        formula = "b ~ . - name + beside"
        gk.glm(formula, data, "binomial", offset=beside / 9, cluster=clusters, impute="mode").save(path)
        assert not any(word in path.read_text() for word in ("person", "index", "clinic"))
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]
    with pytest.raises(gk.DataError, match="Pass offset= again"):
        gk.load(path).update(data=data)


def test_a_subtracted_column_takes_no_part_in_imputation(path):
    gk.lm("y ~ . - site", DATA[["y", "gx", "z", "site"]], impute="regression").save(path)
    assert "site1" not in path.read_text()
    plain = gk.lm("y ~ gx + z", DATA, impute="regression")
    pd.testing.assert_series_equal(gk.load(path).predict(NEW.drop(columns="site")), plain.predict(NEW))


def test_a_constant_that_could_be_rows_is_refused(path):
    everyone = DATA.x.to_numpy()  # noqa: F841
    with pytest.raises(gk.NotAvailableError, match="120 values of everyone"):
        gk.lm("y ~ I(x - mean(everyone))", DATA.head(80)).save(path)
    assert not path.exists()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_own_objects_must_be_passed_in(name, path):
    fitted("own", DATA).save(path)
    with pytest.raises(gk.ModelFileError, match=f"functions={{'{name}'"):
        gk.load(path, {key: value for key, value in FUNCTIONS.items() if key != name})


def test_names_in_a_file_are_not_looked_up_in_the_caller(path):
    called = []
    squash, CUTOFF = called.append, 0.0  # noqa: F841
    document = document_of("constants", path)
    del document["model"]["call"]["constants"]["CUTOFF"]
    rewrite(path, document)
    with pytest.raises(gk.DataError, match="no column named 'CUTOFF'"):
        gk.load(path).predict(NEW)
    document["model"]["call"]["roles"] = {"weights": {"kind": "expression", "text": "squash(x)"}}
    rewrite(path, document)
    with pytest.raises(gk.ModelFileError, match="'squash'"):
        gk.load(path)
    assert not called


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(gk.ModelFileError, match="No space left"):
        fitted("lm", DATA).save(path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"used":', '"used":1'), "checksum"),
        (lambda text: text.replace('"version":1', '"version":99'), "newer"),
        (lambda text: text.replace('"version":1', '"version":"1"'), "no version"),
        (lambda text: text.replace('"tol":1e-08', '"tol":NaN'), "damaged"),
        (lambda text: "", "not a glmkit model"),
        (lambda text: "a,b\n1,2\n", "not a glmkit model"),
        (lambda text: '{"a":' * 100_000, "not a glmkit model"),
        (lambda text: f"[{text}]", "not a glmkit model"),
    ],
)
def test_a_bad_file_gets_a_clear_error(change, message, path):
    path.write_text(change((SAVED / "v1-logistic.json").read_text()))
    with pytest.raises(gk.ModelFileError, match=message):
        gk.load(path)


def test_bad_paths_are_named(path):
    fit = fitted("lm", DATA)
    for call in (gk.load, fit.save):
        for wrong in (path / "absent" / "model.json", path.parent, None):
            with pytest.raises(gk.GlmkitError, match=r"path|folder|file"):
                call(wrong)


def test_a_file_may_be_indented_and_sorted(path):
    path.write_text(
        json.dumps(document_of("regressed", path), indent=2, sort_keys=True), encoding="utf-8-sig"
    )
    assert_same(fitted("regressed", DATA), gk.load(path), calls(NEW))


def test_a_small_file_cannot_ask_for_a_large_contrast_matrix(path):
    document = document_of("contrasts", path)
    levels = list(map(str, range(9000)))
    document["model"]["coding"]["variables"]["g"] |= {"labels": levels, "contrast": {"scheme": "helmert"}}
    rewrite(path, document)
    with pytest.raises(gk.ModelFileError, match="too many levels"):
        gk.load(path)


def test_mutated_files_raise_nothing_but_our_errors(path):
    generator, documents, loaded = random.Random(1), [document_of(name, path) for name in MODELS], 0
    for _ in range(200):
        rewrite(path, mutated(generator.choice(documents), documents, generator))
        if (fit := outcome(lambda file: gk.load(file, FUNCTIONS), path)) is not gk.ModelFileError:
            loaded += 1
            for call in calls(NEW):
                outcome(call, fit)
    assert 20 < loaded < 180
