"""Example data sets, exported from R packages."""

import html
import json
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from glmkit.errors import check_choice

__all__ = ["describe", "load", "names"]


class Description(str):
    """Text that shows as it is, without quotes, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="font-family: monospace">{html.escape(self)}</pre>'


def names() -> list[str]:
    """The names of the data sets, in alphabetical order.

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.datasets.names()
    ['apistrat', 'attrition', 'biochemists', 'birthwt', 'cbpp', 'housing', 'infert', 'insurance', ...]
    """
    return sorted(_catalogue())


def load(name: str) -> pd.DataFrame:
    """Read a data set.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    DataFrame
        A fresh frame. R's factors are categoricals, with their levels in R's order.

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.datasets.load("warpbreaks").head(2)
       breaks wool tension
    0      26    A       L
    1      30    A       L
    """
    entry = _entry(name)
    factors = {
        column: pd.CategoricalDtype(about["levels"], about["ordered"])
        for column, about in entry["columns"].items()
        if "levels" in about
    }
    return pd.read_csv(_folder() / f"{name}.csv", dtype=factors, index_col=entry.get("index"))


def describe(name: str) -> Description:
    """Say where a data set comes from, on what terms, and what its columns mean.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    str
        Text that shows without quotes.

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.datasets.describe("warpbreaks")
    warpbreaks: Breaks in yarn during weaving
    ...
    tension  Low, medium or high tension (levels: L, M, H)
    """
    entry = _entry(name)
    facts = {
        "Source:": entry["source"],
        "From:": f"{entry['object']} in the R package {entry['package']}",
        "Terms:": entry["terms"],
    }
    if "note" in entry:
        facts["Note:"] = entry["note"]
    meanings = {column: _meaning(about) for column, about in entry["columns"].items()}
    return Description("\n\n".join([f"{name}: {entry['title']}", _glossary(facts), _glossary(meanings)]))


def _folder() -> Path:
    """A wheel holds the files inside the package; a checkout holds them beside it.

    Both are found from this file, not by import: an editable install leaves a copy in
    site-packages, which goes stale.
    """
    package = Path(__file__).resolve().parent
    shipped = package / "_datasets"
    return shipped if shipped.is_dir() else package.parent / "datasets"


def _catalogue() -> dict[str, dict[str, Any]]:
    return dict(json.loads((_folder() / "catalogue.json").read_text(encoding="utf-8")))


def _entry(name: str) -> dict[str, Any]:
    catalogue = _catalogue()
    check_choice("name", name, sorted(catalogue))
    return catalogue[name]


def _meaning(about: dict[str, Any]) -> str:
    if "levels" not in about:
        return str(about["meaning"])
    separator = " < " if about["ordered"] else ", "
    return f"{about['meaning']} (levels: {separator.join(about['levels'])})"


def _glossary(entries: dict[str, str]) -> str:
    indent = max(map(len, entries)) + 2
    wrapper = textwrap.TextWrapper(80, subsequent_indent=" " * indent, break_on_hyphens=False)
    return "\n".join(wrapper.fill(term.ljust(indent) + text) for term, text in entries.items())
