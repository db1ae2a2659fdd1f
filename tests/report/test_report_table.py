import html
import pickle
import re

import numpy as np
import pandas as pd
import pytest

from glmkit.errors import NotAvailableError
from glmkit.report.table import Printed, Report, Table

AWKWARD = [
    "Pr(>|z|)",
    "<none>",
    "<script>alert(1)</script>",
    "a|b\\|c\\",
    "*a* _b_ `c` ~~d~~ $e$ x^2",
    "[a](b) ![c](d)",
    "&amp; 5% #1 {x}",
    "# heading",
    "1. item",
    "- item",
    "> quote",
    "---",
    "007",
]


@pytest.fixture
def table():
    frame = pd.DataFrame({"Df": [np.nan, 1], "Pr(>Chi)": [np.nan, 0.0123456789]}, index=["<none>", "x_1"])
    return Table(frame, title=["Deletions", ""], notes=["A note."], style="anova")


def everywhere(text):
    return Table(pd.DataFrame({text: [text]}, index=[text]), title=[text], notes=[text])


def shown(page):
    """The text of each cell and paragraph, provided it holds no tags."""
    found = re.findall(r"<(th|td|p)\b[^>]*>([^<]*)</\1>", page)
    return [html.unescape(text).strip() for _, text in found if text.strip()]


def test_title_body_legend_and_notes_come_in_order(table):
    assert str(table).split("\n") == [
        "Deletions",
        "",
        "       Df Pr(>Chi)",
        "<none>",
        "x_1     1  0.01235 *",
        "---",
        "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1",
        "A note.",
    ]


@pytest.mark.parametrize("export", ["to_html", "to_markdown", "to_latex", "_repr_html_"])
def test_exports_hold_the_whole_report(table, export):
    text = getattr(Report(["Before", table, "After"]), export)()
    assert re.search("Before.*Deletions.*0.01235.*Signif.*A note.*After", text, re.DOTALL)


def test_to_frame_is_a_copy_at_full_precision(table):
    changed = table.to_frame()
    changed.iloc[1, 1] = 0
    assert table.to_frame().iloc[1, 1] == 0.0123456789


def test_tables_pickle(table):
    assert str(pickle.loads(pickle.dumps(Report([table])))) == str(table)


def test_plain_style_takes_text_counts_and_pvalues():
    frame = pd.DataFrame(
        {"term": ["age", None], "n": [100000, 2], "ok": [True, False], "p_value": [0.123456, 0.0]}
    )
    assert str(Table(frame, index=False)).split("\n") == [
        " term      n    ok p_value",
        "  age 100000  TRUE  0.1235",
        " <NA>      2 FALSE  <2e-16",
    ]


def test_nullable_columns_show_missing_values():
    frame = pd.DataFrame({"a": [1, None], "b": [0.5, None]}).convert_dtypes()
    assert str(Table(frame)).split("\n") == ["   a   b", "0  1 0.5", "1 NA  NA"]


def test_ready_made_cells_replace_the_numbers(table):
    cells = pd.DataFrame({"A": ["1.50", "(0.20)", None]}, index=["x", "", ""])
    given = Table(table.to_frame(), cells=cells)
    assert str(given).split("\n") == ["       A", "x   1.50", "  (0.20)", ""]
    assert "1.50" in given.to_markdown()
    assert given.to_frame().equals(table.to_frame())


def test_only_notes_wrap():
    long = "word " * 29 + "word"
    title, _, _, *notes = str(Table(pd.DataFrame({"a": [1]}), title=[long], notes=[long])).split("\n")
    assert title == " ".join(notes) == long
    assert max(map(len, notes)) <= 80


def test_wide_characters_and_newlines_keep_the_columns_aligned():
    text = str(Table(pd.DataFrame({"n": [1, 2]}, index=["東京", "a\nb"])))
    assert text.split("\n") == ["     n", "東京 1", "a\\nb 2"]


@pytest.mark.parametrize("style", ["plain", "coefficients", "anova"])
def test_a_table_without_rows_shows_its_headings(style):
    empty = Table(pd.DataFrame(columns=["Estimate", "Std. Error", "z value", "Pr(>|z|)"]), style=style)
    for text in (str(empty), empty.to_html(), empty.to_markdown(), empty.to_latex()):
        assert "Std. Error" in text


def test_estimates_that_are_all_infinite_still_show():
    frame = pd.DataFrame({"Estimate": [-np.inf, np.inf], "SE": np.nan, "z": np.nan, "Pr(>|z|)": np.nan})
    rows = [line.split() for line in str(Table(frame, style="coefficients")).split("\n")[1:]]
    assert rows == [["0", "-Inf", "NA", "NA", "NA"], ["1", "Inf", "NA", "NA", "NA"]]


@pytest.mark.parametrize("text", AWKWARD)
def test_text_survives_html(text):
    assert shown(everywhere(text).to_html()) == [text] * 5


@pytest.mark.parametrize("text", AWKWARD)
def test_text_survives_markdown(text):
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    assert shown(parser.render(everywhere(text).to_markdown())) == [text] * 5


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("Pr(>|z|)", r"Pr(\textgreater{}\textbar{}z\textbar{})"),
        ("<none>", r"\textless{}none\textgreater{}"),
        ("y ~ x^2", r"y \textasciitilde{} x\textasciicircum{}2"),
        (r"\emph{a}", r"\textbackslash{}emph\{a\}"),
        ("$a_b & 5% #1", r"\$a\_b \& 5\% \#1"),
        ("[0,1)", "{}[0,1)"),
        ("*a", "{}*a"),
        ("ΔAIC", r"$\Delta$AIC"),
    ],
)
def test_text_survives_latex(text, escaped):
    assert everywhere(text).to_latex().count(escaped) == 5


def test_preformatted_text_cannot_leave_its_block():
    report = Report(["```\n</pre>  \\end{flushleft}"])
    assert report.to_markdown().startswith("````text\n")
    assert report.to_html().count("</pre>") == 1
    assert report.to_latex().count("\\end{flushleft}") == 1


def test_report_gives_its_main_table(table):
    other = Table(pd.DataFrame({"a": [1]}))
    assert Report(["x", table, other]).to_frame().equals(table.to_frame())
    assert Report([table, other], main=other).to_frame().equals(other.to_frame())
    with pytest.raises(NotAvailableError, match="no table"):
        Report(["x"]).to_frame()


def test_printed_escapes_the_repr():
    class Result(Printed):
        def __repr__(self):
            return "a < b"

    assert Result()._repr_html_() == '<pre style="font-family: monospace">a &lt; b</pre>'
