"""The completed frames that `impute` returns."""

import operator
import textwrap
from collections.abc import Mapping, Sequence
from typing import overload

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, NotAvailableError, listing, names_in, suggestion
from glmkit.formula.limits import check_limit
from glmkit.formula.snapshot import Snapshot, detached
from glmkit.imputation.chains import Chain
from glmkit.imputation.columns import Column
from glmkit.imputation.predictors import filled_from
from glmkit.plots import imputations
from glmkit.plots.style import Figure
from glmkit.report.table import Printed
from glmkit.report.text import counted, one_line

_USUAL_PLOTTED, _MOST_PLOTTED = 8, 30


class Imputations(Printed, Sequence[pd.DataFrame]):
    """Completed copies of a table, from `impute`. Each frame is built when it is asked for.

    Examples
    --------
    >>> import glmkit as gk
    >>> frames = gk.impute(gk.datasets.load("pima"), m=5, seed=1)
    >>> len(frames), frames[0].shape, len(frames[:2])
    (5, (300, 8), 2)
    """

    def __init__(
        self,
        data: Snapshot,
        columns: list[Column],
        left_out: Mapping[str, str],
        formulas: Mapping[str, str],
        chains: list[Chain],
        iterations: int,
    ) -> None:
        self._data, self._columns, self._left_out, self._formulas = data, columns, left_out, formulas
        self._chains, self._iterations = chains, iterations
        self._targets = {own.name: own for own in columns if len(own.gaps)}

    def __len__(self) -> int:
        return len(self._chains)

    @overload
    def __getitem__(self, position: int) -> pd.DataFrame: ...

    @overload
    def __getitem__(self, position: slice) -> "Imputations": ...

    def __getitem__(self, position: int | slice) -> "pd.DataFrame | Imputations":
        if isinstance(position, slice):
            chains = self._chains[position]
            return Imputations(
                self._data, self._columns, self._left_out, self._formulas, chains, self._iterations
            )
        if not hasattr(position, "__index__"):
            raise TypeError(f"Choose a frame by its position, as in frames[0], not by {position!r}.")
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"There is no frame {position}: there are {len(self)}, numbered from 0.")
        frame = detached(self._data.frame)
        for name, donors in self._chains[position].donors.items():
            # Values come from the column's own rows, so its type and its levels cannot change.
            place, rows = (
                self._data.names.index(name),
                filled_from(len(frame), self._targets[name].gaps, donors),
            )
            frame.isetitem(place, frame.iloc[:, place].take(rows).set_axis(frame.index))
        return frame

    def _predictors(self, own: Column) -> str:
        if own.name in self._formulas:
            return self._formulas[own.name]
        others = [other.name for other in self._columns if other.width and other is not own]
        return listing(others) if others and own.width else "none"

    def __repr__(self) -> str:
        size = len(self._data)
        title = f"{counted(len(self), 'imputation')} of {counted(size, 'row')} by chained equations"
        lines = [f"{title}, {counted(self._iterations, 'iteration')} each", ""]
        rows = [("", "gaps", "share", "method", "predictors")] + [
            (
                one_line(name),
                str(len(own.gaps)),
                f"{len(own.gaps) / size:.1%}",
                own.method,
                self._predictors(own),
            )
            for name, own in self._targets.items()
        ]
        a, b, c, d = (max(len(row[place]) for row in rows) for place in range(4))
        table = [f"{r[0]:<{a}} {r[1]:>{b}} {r[2]:>{c}} {r[3]:<{d}} {one_line(r[4])}" for r in rows]
        lines += (
            table if self._targets else ["The columns in use have no gaps, so every frame equals the data."]
        )
        notes = []
        if times := [own.name for own in self._columns if own.unit]:
            notes.append(f"Counted in days: {listing(times)}")
        for reason in dict.fromkeys(self._left_out.values()):
            names = [name for name, own in self._left_out.items() if own == reason]
            notes.append(f"Left out ({reason}): {listing(names, 30)}")
        wrapped = [textwrap.fill(one_line(note), 100, subsequent_indent="  ") for note in notes]
        return "\n".join(lines + [""] * bool(notes) + wrapped)

    def _plotted(self, columns: str | Sequence[str] | None) -> list[str]:
        if not (self._targets and self._chains):
            raise NotAvailableError("Nothing was imputed, so there is nothing to plot.")
        if columns is None:
            most = sorted(self._targets, key=lambda name: -len(self._targets[name].gaps))[:_USUAL_PLOTTED]
            return [name for name in self._targets if name in most]
        names = names_in("columns", columns)
        for name in names:
            if name not in self._targets:
                hint = suggestion(name, self._targets) or f" Choose among {listing(self._targets)}."
                raise GlmkitError(f"columns names {name!r}, which was not imputed.{hint}")
        check_limit(len(names), _MOST_PLOTTED, "columns has", "names", "Plot them in turns.")
        return names

    def plot(self, columns: str | Sequence[str] | None = None) -> Figure:
        """Draw each chain's mean and SD by iteration, and the imputed against the observed values.

        The chains should mingle and show no trend. A factor's mean and SD are those of its levels' positions.

        Parameters
        ----------
        columns : str or list of str, optional
            Up to 30 imputed columns. By default, the eight with the most gaps.

        Returns
        -------
        Figure
            A row of three panels for each column.

        Examples
        --------
        >>> import glmkit as gk
        >>> figure = gk.impute(gk.datasets.load("pima"), m=5, seed=1).plot("skin")
        >>> len(figure.axes)
        3
        """
        shown = [
            imputations.Filled(
                own.name + f" ({own.unit})" * bool(own.unit),
                own.levels,
                own.values[own.observed],
                np.array([own.values[chain.donors[own.name]] for chain in self._chains]),
                np.array([chain.trace[own.name] for chain in self._chains]),
            )
            for own in map(self._targets.__getitem__, self._plotted(columns))
        ]
        partial = columns is None and len(shown) < len(self._targets)
        title = f"The {len(shown)} columns with the most gaps, of {len(self._targets)}" * partial
        return imputations.figure(shown, title)
