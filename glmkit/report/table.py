"""Tables and reports: numbers first, rendered only when asked."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import pandas as pd

from glmkit.errors import GlmkitError, NotAvailableError, check_choice, check_number, names_in, warn_if_unused
from glmkit.report.cells import DEFAULT_DIGITS, Grid, Style, formatted_grid, given_grid
from glmkit.report.markup import HTML, LATEX, MARKDOWN, Markup
from glmkit.report.text import named_values as named_values
from glmkit.report.text import table_text


class Printed:
    """A mixin that shows an object's ``repr`` in a notebook, with its spacing kept."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return HTML.preformatted(repr(self))


class Exportable(ABC):
    """The exports that tables and reports share."""

    @abstractmethod
    def _blocks(self, markup: Markup) -> list[str]:
        """The paragraphs and table bodies, in order."""

    def to_markdown(self) -> str:
        """Everything that is printed, as Markdown with pipe tables.

        Examples
        --------
        >>> import glmkit as gk
        >>> table = gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).anova()
        >>> "| Residuals" in table.to_markdown()
        True
        """
        return MARKDOWN.document(self._blocks(MARKDOWN))

    def to_html(self) -> str:
        """Everything that is printed, as a fragment of HTML.

        Examples
        --------
        >>> import glmkit as gk
        >>> table = gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).anova()
        >>> "<table" in table.to_html()
        True
        """
        return HTML.document(self._blocks(HTML))

    def to_latex(self) -> str:
        """Everything that is printed, as a fragment of LaTeX that needs no packages.

        Examples
        --------
        >>> import glmkit as gk
        >>> table = gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).anova()
        >>> "{tabular}" in table.to_latex()
        True
        """
        return LATEX.document(self._blocks(LATEX))

    def _repr_html_(self) -> str:
        return self.to_html()


class Table(Exportable):
    """A frame of results that prints as R prints it, and exports to Markdown, HTML and LaTeX.

    Parameters
    ----------
    frame : DataFrame
        The numbers, at full precision.
    title, notes : sequence of str
        Lines above and below the body; ``""`` is a blank line. Long notes wrap in plain text.
    style : {"plain", "coefficients", "anova"}
        As R prints a data frame, a summary's coefficients, or an analysis of deviance.
    digits : int, optional
        Significant digits; 7, 4 and 5 for the three styles unless given.
    index : bool
        Whether to show the row labels.
    cells : DataFrame, optional
        Ready-made text, of any shape, to show in place of `frame`.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"Df": [1, 2], "Pr(>Chi)": [0.00321, 0.4]}, index=["dose", "site"])
    >>> Table(frame, style="anova")
         Df Pr(>Chi)
    dose  1  0.00321 **
    site  2  0.40000
    ---
    Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        title: Sequence[str] = (),
        notes: Sequence[str] = (),
        style: Style = "plain",
        digits: int | None = None,
        index: bool = True,
        cells: pd.DataFrame | None = None,
    ) -> None:
        check_choice("style", style, DEFAULT_DIGITS)
        check_choice("index", index, (True, False))
        if digits is not None:
            check_number("digits", digits, 1, 22, closed=True, whole=True)
        if not isinstance(cells, pd.DataFrame | None):
            raise GlmkitError(f"cells must be a DataFrame of text, not {type(cells).__name__}.")
        if cells is not None:
            warn_if_unused("on ready-made cells", style=style != "plain", digits=digits)
        self._frame, self._cells = frame, cells
        self._title, self._notes = _texts("title", title), _texts("notes", notes)
        self._style, self._digits, self._index = style, digits, index

    def to_frame(self) -> pd.DataFrame:
        """A copy of the numbers, at full precision.

        Examples
        --------
        >>> import glmkit as gk
        >>> table = gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).anova()
        >>> table.to_frame()["Sum Sq"].round(1).to_dict()
        {'wt': 847.7, 'Residuals': 278.3}
        """
        return self._frame.copy()

    def __repr__(self) -> str:
        return table_text(*self._content())

    def _blocks(self, markup: Markup) -> list[str]:
        return markup.table(*self._content())

    def _content(self) -> tuple[list[str], Grid, list[str]]:
        if self._cells is None:
            grid = formatted_grid(self._frame, self._style, self._digits, self._index)
        else:
            grid = given_grid(self._cells, self._index)
        return _lines(self._title), grid, _lines(self._notes)


class Report(Exportable):
    """A printout made of text and tables, as R's summaries are.

    Parameters
    ----------
    parts : sequence of str or Table
        What to print, in order. Text keeps its own spacing and line breaks.
    main : Table, optional
        The table that `to_frame` gives; the first among `parts` unless given.

    Examples
    --------
    >>> import pandas as pd
    >>> Report(["Counts:", Table(pd.DataFrame({"n": [3, 12]}, index=["a", "b"])), "Total: 15"])
    Counts:
       n
    a  3
    b 12
    Total: 15
    """

    def __init__(self, parts: Sequence[str | Table], main: Table | None = None) -> None:
        self._parts = tuple(parts)
        self._main = main

    def to_frame(self) -> pd.DataFrame:
        """A copy of the main table's numbers, at full precision.

        Examples
        --------
        >>> import glmkit as gk
        >>> list(gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).summary().to_frame())
        ['Estimate', 'Std. Error', 't value', 'Pr(>|t|)']
        """
        for part in (self._main, *self._parts):
            if isinstance(part, Table):
                return part.to_frame()
        raise NotAvailableError("This report holds no table. Use str() to get its text.")

    def __repr__(self) -> str:
        return "\n".join(map(str, self._parts))

    def _blocks(self, markup: Markup) -> list[str]:
        blocks = []
        for is_text, run in itertools.groupby(self._parts, key=lambda part: isinstance(part, str)):
            if not is_text:
                blocks += [block for part in run if isinstance(part, Table) for block in part._blocks(markup)]
            elif text := "\n".join(map(str, run)).strip("\n"):
                blocks.append(markup.preformatted(text))
        return blocks


def _texts(argument: str, given: Sequence[str]) -> list[str]:
    return [] if isinstance(given, list | tuple) and not given else names_in(argument, given)


def _lines(texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in text.split("\n")]
