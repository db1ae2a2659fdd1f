"""A first look at a table: what is missing, nearly constant, redundant or unreadable."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.errors import DataError, check_number, listing
from glmkit.formula import ambiguity
from glmkit.formula.snapshot import as_frame, read_column
from glmkit.formula.values import Factor, Logical, Value, cells, is_missing
from glmkit.plots import exploration
from glmkit.plots.style import Axes
from glmkit.report.table import Report, Table

# The defaults of caret's nearZeroVar.
_FREQUENCY_CUT, _UNIQUE_CUT = 95 / 5, 10
_BANDS = 1000
_BLOCK_CELLS = 500_000
_PAIRS_SHOWN = 20
_HEADINGS = {
    "type": "Type",
    "missing": "Missing",
    "percent_missing": "% missing",
    "distinct": "Distinct",
    "near_zero_variance": "Near-zero variance",
}


class Screen(Report):
    """What `screen` found. It prints and exports as a Table does.

    Attributes
    ----------
    columns : DataFrame
        By column: `type`, `missing`, `percent_missing`, `distinct`, `frequency_ratio` (the commonest
        value's count over the next one's), `percent_unique`, `near_zero_variance`, and `problem`:
        why a model would refuse the column as it is, or "".
    correlated : DataFrame
        `first`, `second`, `correlation` and the `rows` that have both, strongest first.
    complete_rows : int
        How many rows have no missing value.
    """

    def __init__(
        self, columns: pd.DataFrame, correlated: pd.DataFrame, cutoff: float, incomplete: Array, gaps: Array
    ) -> None:
        rows, complete = len(incomplete), int((~incomplete).sum())
        self.columns, self.correlated, self.complete_rows = columns, correlated, complete
        self._rows, self._gaps = rows, gaps
        shown = columns[list(_HEADINGS)].assign(
            percent_missing=columns["percent_missing"].map(exploration.percent_text),
            near_zero_variance=np.where(columns["near_zero_variance"], "yes", ""),
        )
        title = [f"{rows} rows ({complete} complete) and {len(columns)} columns", ""]
        problems = [f"- {problem}" for problem in columns["problem"] if problem]
        notes = ["", "A model would refuse:", *problems] if problems else []
        main = Table(columns, title=title, notes=notes, cells=shown.rename(columns=_HEADINGS))
        super().__init__([main, "", _pairs_part(correlated, cutoff)])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw where the missing values lie. Of more than 50 columns, it shows those that miss most.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw.

        Examples
        --------
        >>> import glmkit as gk
        >>> ax = gk.screen(gk.datasets.load("titanic")).plot()
        """
        names = [str(name) for name in self.columns.index]
        shares = self.columns["percent_missing"].to_numpy()
        return exploration.draw_missing(names, shares, self._gaps, self._rows, ax)


def _pairs_part(pairs: pd.DataFrame, cutoff: float) -> str | Table:
    if pairs.empty:
        return f"No two numeric columns are correlated beyond {cutoff:g}."
    hidden = len(pairs) - _PAIRS_SHOWN
    notes = [f"and {hidden} more pairs, in .correlated"] if hidden > 0 else []
    title = [f"Pairs correlated beyond {cutoff:g}:"]
    return Table(pairs.head(_PAIRS_SHOWN), title=title, notes=notes, digits=4, index=False)


def _type_name(column: pd.Series, value: Value) -> str:
    if isinstance(value, Factor):
        return "ordered" if value.ordered else "factor" if value.declared else "text"
    if isinstance(value, Logical):
        return "logical"
    return {"M": "date", "m": "duration"}.get(column.dtype.kind, "numeric")


def _check_usable(name: str, value: Value, tally: Array) -> None:
    """Raise what a model would, given this column as a predictor."""
    if not len(tally):
        raise DataError(f"{name} is missing in every row. Leave it out.")
    if not isinstance(value, Factor):
        if np.isinf(cells(value)).any():
            raise DataError(f"{name} holds infinite values. Remove or recode those rows.")
        return
    if not value.declared:
        ambiguity.check_not_numbers(name, value.levels)
        ambiguity.check_not_identifier(name, value.levels, tally.sum())
        ambiguity.check_spelling(name, value.levels)
    if len(tally) == 1:
        level = listing(np.array(value.levels)[value.used()])
        raise DataError(f"{name} has only one level, {level}. Leave it out.")


def _describe(name: str, value: Value, missing: Array) -> dict[str, Any]:
    present = cells(value)[~missing] if missing.any() else cells(value)
    tally = np.bincount(present) if isinstance(value, Factor) else np.unique(present, return_counts=True)[1]
    tally = tally[tally > 0]
    ratio = 0.0
    if len(tally) > 1:
        second, first = np.sort(tally)[-2:]
        ratio = first / second
    unique = 100 * len(tally) / len(missing)
    try:
        _check_usable(name, value, tally)
        problem = ""
    except DataError as error:
        problem = str(error)
    return {
        "distinct": len(tally),
        "frequency_ratio": ratio,
        "percent_unique": unique,
        "near_zero_variance": len(tally) <= 1 or bool(ratio > _FREQUENCY_CUT and unique <= _UNIQUE_CUT),
        "problem": problem,
    }


@quietly
@threads.single_blas()
def _correlations(columns: list[Array]) -> tuple[Array, Array]:
    """Each pair's correlation over the rows where both are finite, and how many those are."""
    size, rows = len(columns), len(columns[0])
    # Centred and scaled first, so that sums of products neither cancel nor overflow.
    centres, scales = np.zeros((2, size, 1))
    for j, column in enumerate(columns):
        finite = column[np.isfinite(column)]
        if len(finite):
            centres[j], scales[j] = finite.mean(dtype=float), float(finite.max()) - float(finite.min())
    counts, sums, squares, products = np.zeros((4, size, size))
    step = max(1000, _BLOCK_CELLS // size)
    for start in range(0, rows, step):
        block = np.array([column[start : start + step] for column in columns], dtype=float)
        block = (block - centres) / scales
        present = np.isfinite(block)
        block[~present] = 0
        products += block @ block.T
        # Only columns with gaps need products of their own.
        gappy = ~present.all(1)
        mask = present[gappy].T.astype(float)
        for into, values in ((counts, present), (sums, block), (squares, block**2)):
            into[:, ~gappy] += values.sum(1)[:, None]
            if gappy.any():
                into[:, gappy] += values @ mask
    spread = squares - sums**2 / counts
    spread[spread <= 1e-12 * squares] = np.nan
    return ((products - sums * sums.T / counts) / np.sqrt(spread * spread.T)).clip(-1, 1), counts


def _correlated_pairs(names: list[Any], columns: list[Array], cutoff: float) -> pd.DataFrame:
    matrix, counts = _correlations(columns) if len(columns) > 1 else np.zeros((2, 0, 0))
    # Any two points lie on a line.
    i, j = np.nonzero(np.triu((np.abs(matrix) > cutoff) & (counts > 2), 1))
    labels = pd.Index(names, tupleize_cols=False)
    pairs = {"first": labels[i], "second": labels[j], "correlation": matrix[i, j], "rows": counts[i, j]}
    frame = pd.DataFrame(pairs).astype({"rows": int})
    return frame.sort_values("correlation", key=lambda r: -r.abs(), kind="stable", ignore_index=True)


def screen(data: Any, *, correlation: float = 0.9) -> Screen:
    """Look over every column before fitting.

    A column has near-zero variance, by the rule of caret's ``nearZeroVar``, if it is constant, or if
    its commonest value is over 19 times as frequent as the next and its distinct values number at
    most 10% of the rows. Blank text is missing, as it is in a fit.

    Parameters
    ----------
    data : DataFrame, Arrow table or dict of columns
        The table.
    correlation : float
        Pairs of numeric or logical columns are listed if their correlation, over the rows that
        have both, lies beyond this in either direction.

    Returns
    -------
    Screen
        With the frames `columns` and `correlated`, and a `plot` of what is missing.

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.screen(gk.datasets.load("mtcars")[["mpg", "cyl", "disp"]])
    32 rows (32 complete) and 3 columns
    <BLANKLINE>
            Type Missing % missing Distinct Near-zero variance
    mpg  numeric       0         0       25
    cyl  numeric       0         0        3
    disp numeric       0         0       27
    <BLANKLINE>
    Pairs correlated beyond 0.9:
     first second correlation rows
       cyl   disp       0.902   32
    """
    check_number("correlation", correlation, 0, 1, closed=True)
    frame = as_frame(data)
    rows, width = frame.shape
    if frame.empty:
        raise DataError(f"The data have {rows} rows and {width} columns, so there is nothing to screen.")
    bands = min(rows, _BANDS)
    edges = np.arange(bands + 1) * rows // bands
    incomplete = np.zeros(rows, dtype=bool)
    records, gaps, names, numbers = [], [], [], []
    for (key, column), repeated in zip(frame.items(), frame.columns.duplicated(), strict=True):
        record: dict[str, Any]
        try:
            value = read_column(column, str(key))
        except DataError as error:
            missing = column.isna().to_numpy()
            record = {"type": "other", "near_zero_variance": False, "problem": str(error)}
        else:
            missing = is_missing(value)
            record = {"type": _type_name(column, value), **_describe(str(key), value, missing)}
            if not isinstance(value, Factor) and record["distinct"] > 1:
                names.append(key)
                numbers.append(cells(value))
        if repeated:
            record["problem"] = f"Several columns are named {key!r}. Rename or drop one."
        incomplete |= missing
        by_band = np.add.reduceat(missing, edges[:-1], dtype=np.intp)
        gaps.append(by_band / np.diff(edges))
        records.append(record | {"missing": by_band.sum(), "percent_missing": 100 * by_band.sum() / rows})
    order = [*list(_HEADINGS)[:-1], "frequency_ratio", "percent_unique", "near_zero_variance", "problem"]
    columns = pd.DataFrame(records, frame.columns, order)
    if columns["distinct"].hasnans:
        columns["distinct"] = columns["distinct"].astype("Int64")
    pairs = _correlated_pairs(names, numbers, correlation)
    return Screen(columns, pairs, correlation, incomplete, np.array(gaps))
