import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glmkit import datasets
from glmkit.errors import GlmkitError

ROOT = Path(__file__).parents[1]
R = json.loads((ROOT / "tests/reference/datasets.json").read_text())


def test_names_are_the_files():
    assert datasets.names() == sorted(R) == sorted(path.stem for path in (ROOT / "datasets").glob("*.csv"))


@pytest.mark.parametrize("name", R)
def test_data_are_as_in_r(name):
    frame = datasets.load(name)
    assert len(frame) == R[name]["rows"]
    assert list(frame) == list(R[name]["columns"])
    for label, expected in R[name]["columns"].items():
        column = frame[label]
        assert column.isna().sum() == expected["missing"]
        assert isinstance(column.dtype, pd.CategoricalDtype) == ("levels" in expected)
        if "levels" in expected:
            assert list(column.cat.categories) == expected["levels"]
            assert column.cat.ordered == expected["ordered"]
            column = column.cat.codes + 1
        elif column.dtype.kind == "O":
            column = column.str.len()
        assert (column * np.arange(1, len(frame) + 1)).sum() == pytest.approx(expected["checksum"], rel=1e-12)


@pytest.mark.parametrize("name", R)
def test_description_has_the_terms_and_every_column(name):
    description = datasets.describe(name)
    starts = {line.split(" ")[0] for line in repr(description).splitlines()}
    assert starts >= {"Source:", "Terms:", *R[name]["columns"]}
    assert description._repr_html_().count("<") == 2
    assert f"| `{name}` |" in (ROOT / "datasets/README.md").read_text()


def test_cars_are_indexed_by_name():
    assert datasets.load("mtcars").loc["Mazda RX4", "mpg"] == 21


def test_each_load_is_fresh():
    changed = datasets.load("quine")
    changed.loc[0, "Days"] = -1
    assert datasets.load("quine").loc[0, "Days"] == 2


@pytest.mark.parametrize("function", [datasets.load, datasets.describe])
@pytest.mark.parametrize(("typed", "meant"), [("titanik", "titanic"), ("Insurance", "insurance")])
def test_unknown_name_suggests_the_nearest(function, typed, meant):
    with pytest.raises(GlmkitError, match=f"{typed}.*Did you mean '{meant}'"):
        function(typed)


@pytest.mark.parametrize("folder", ["glmkit/_datasets", "datasets"])
def test_files_are_found_from_the_module_in_a_wheel_and_in_a_checkout(tmp_path, folder):
    (tmp_path / "glmkit").mkdir()
    module = shutil.copy(datasets.__file__, tmp_path / "glmkit")
    shutil.copytree(ROOT / "datasets", tmp_path / folder)
    (tmp_path / folder / "warpbreaks.csv").write_text("breaks,wool,tension\n7,B,H\n")
    assert runpy.run_path(module)["load"]("warpbreaks")["breaks"].tolist() == [7]
