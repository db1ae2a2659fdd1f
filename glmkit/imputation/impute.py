"""The public call for multiple imputation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from glmkit.errors import check_number
from glmkit.formula import limits
from glmkit.formula.snapshot import Snapshot, as_frame
from glmkit.imputation.chains import Sampler
from glmkit.imputation.columns import read_columns
from glmkit.imputation.predictors import MOST_CELLS, read_formulas
from glmkit.imputation.result import Imputations
from glmkit.seeds import random_generator

_MOST_CHAINS = _MOST_ITERATIONS = 1_000


def impute(
    data: Any,
    m: int = 20,
    *,
    columns: str | Sequence[str] | None = None,
    formulas: Mapping[str, str] | None = None,
    iterations: int = 10,
    seed: int | None = None,
) -> Imputations:
    """Fill the gaps in a table several times over, by chained equations, as R's `mice` does.

    Each column with gaps is drawn in turn from a regression on the others, with parameters that are drawn too.
    Numbers, dates and durations take the value of one of the five observed rows with the nearest predicted
    mean. Factors, text and truth values come from a logistic, multinomial or ordinal model with a weak prior.
    Identifiers and free text are left out, and the printout names them.

    Parameters
    ----------
    data : table
        It should hold the response of the later analysis. It is not changed.
    m : int
        How many completed frames to make, up to 1,000.
    columns : str or list of str, optional
        The columns to impute and to predict from; by default, all. The others pass through as they are.
    formulas : dict, optional
        The predictors of particular columns, such as ``{"bmi": "~ age * sex + ns(chol, 3)"}``. A dot stands for
        the other columns in use, which is the default.
    iterations : int
        How often each chain redraws every column, up to 1,000. Raise it if `plot` shows a trend.
    seed : int, optional
        Gives the same frames on any number of threads.

    Returns
    -------
    Imputations
        A sequence of `m` pandas frames with the data's index, columns, types and levels. It has a `plot`.

    Examples
    --------
    >>> import glmkit as gk
    >>> frames = gk.impute(gk.datasets.load("pima"), seed=1)
    >>> frames
    20 imputations of 300 rows by chained equations, 10 iterations each
    <BLANKLINE>
         gaps share method predictors
    bp     13  4.3% pmm    npreg, glu, skin, bmi, ped, age, type
    skin   98 32.7% pmm    npreg, glu, bp, bmi, ped, age, type
    bmi     3  1.0% pmm    npreg, glu, bp, skin, ped, age, type
    >>> int(frames[0].isna().sum().sum())
    0
    """
    for name, count, most in (("m", m, _MOST_CHAINS), ("iterations", iterations, _MOST_ITERATIONS)):
        check_number(name, count, 1, closed=True, whole=True)
        limits.check_limit(
            count, most, f"{name}= asks for", "imputations" if name == "m" else name, "Use fewer."
        )
    generators, snapshot = random_generator(seed).spawn(m), Snapshot(as_frame(data))
    with np.errstate(all="ignore"):
        used, left_out = read_columns(snapshot, columns)
        cells = int(m) * sum(len(own.gaps) for own in used)
        limits.check_limit(cells, MOST_CELLS, "The frames would hold", "imputed values", "Lower m.")
        written = read_formulas(formulas, snapshot, used)
        chains = Sampler(used, written, len(snapshot)).run(generators, iterations)
    texts = {name: f"~ {own.request.formula.as_scope}" for name, own in written.items()}
    inputs = {name for own in written.values() for name in own.request.formula.inputs}
    left_out |= dict.fromkeys(inputs.intersection(left_out), "except in a formula")
    return Imputations(snapshot, used, left_out, texts, chains, iterations)
