import numpy as np
import pandas as pd
import polars as pl
import pytest

from glmkit import datasets
from glmkit.errors import GlmkitError
from glmkit.evaluation.split import split

TITANIC = datasets.load("titanic").set_index("Name")


@pytest.mark.parametrize("strata", [None, "Survived", "Cabin", "Ticket", ["Sex", "Embarked"], "Age"])
def test_parts_are_disjoint_complete_and_of_the_stated_size(strata):
    train, test = split(TITANIC, 0.7, strata=strata, seed=1)
    assert len(train) == 623
    assert train["PassengerId"].is_monotonic_increasing
    pd.testing.assert_frame_equal(pd.concat([train, test]).sort_values("PassengerId"), TITANIC)


@pytest.mark.parametrize("strata", ["Survived", "Cabin", ["Sex", "Embarked"], "Age"])
def test_every_stratum_keeps_its_share(strata):
    groups = pd.qcut(TITANIC["Age"], 4) if strata == "Age" else strata
    for seed in range(5):
        train, _ = split(TITANIC, 0.7, strata=strata, seed=seed)
        chosen = TITANIC.assign(chosen=TITANIC.index.isin(train.index))
        tally = chosen.groupby(groups, dropna=False)["chosen"].agg(["sum", "size"])
        assert (abs(tally["sum"] - tally["size"] * 623 / 891) < 1).all()


def test_every_row_has_the_same_chance():
    data = pd.DataFrame({"group": list("aaaaabbcde")})
    chosen = np.concatenate([split(data, strata="group", seed=seed)[0].index for seed in range(600)])
    np.testing.assert_allclose(np.bincount(chosen) / 600, 0.7, atol=0.07)


def test_strata_by_name_or_values_and_the_seed():
    expected = split(TITANIC, strata="Sex", seed=3)[0]
    for strata in (["Sex"], TITANIC["Sex"][::-1], TITANIC["Sex"].tolist(), TITANIC[["Sex"]]):
        assert split(TITANIC, strata=strata, seed=3)[0].equals(expected)
    assert not split(TITANIC, strata="Sex", seed=4)[0].equals(expected)


def test_other_tables_and_repeated_indexes():
    columns = {"x": list(range(100))}
    for data in (columns, pl.DataFrame(columns), pd.DataFrame(columns, index=[0] * 100)):
        assert [len(part) for part in split(data, 0.29, seed=0)] == [29, 71]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": 70}, "train=70"),
        ({"train": 0.0001}, "one set empty"),
        ({"strata": "survived"}, "Did you mean 'Survived'"),
        ({"strata": ["Sex", "age"]}, "Did you mean 'Age'"),
        ({"strata": [1, 2]}, "strata has 2 values"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(GlmkitError, match=message):
        split(TITANIC, **arguments)
