"""HTML, Markdown and LaTeX. All text is escaped, so that none of it is read as markup."""

import html
import itertools
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from glmkit.report.cells import LEGEND, Column, Grid
from glmkit.report.text import one_line


class Markup(ABC):
    """One export format."""

    tabulate_format: str

    @abstractmethod
    def escape(self, text: str) -> str:
        """One line of text, with nothing left that the format would act on."""

    @abstractmethod
    def paragraph(self, lines: list[str]) -> str:
        """Lines of prose, each on a line of its own."""

    @abstractmethod
    def preformatted(self, text: str) -> str:
        """Text whose spacing matters."""

    def document(self, blocks: Iterable[str]) -> str:
        """The blocks, one after another."""
        return "\n\n".join(blocks)

    def table(self, title: Sequence[str], grid: Grid, notes: Sequence[str]) -> list[str]:
        """The blocks of a table: its title, its body, its legend and its notes."""
        legend = [LEGEND, ""] if grid.stars else []
        return [*self._paragraphs(title), *self._body(grid), *self._paragraphs([*legend, *notes])]

    def _paragraphs(self, lines: Sequence[str]) -> list[str]:
        runs = itertools.groupby((one_line(line.expandtabs().strip()) for line in lines), key=bool)
        return [self.paragraph(list(run)) for filled, run in runs if filled]

    def _body(self, grid: Grid) -> list[str]:
        from tabulate import tabulate

        columns = list(grid.columns)
        if grid.labels is not None:
            columns.insert(0, Column("", grid.labels, words=True))
        if grid.stars:
            columns.append(Column("", grid.stars, words=True))
        if not columns:
            return []
        headings, *rows = zip(*map(self._cells, columns), strict=True)
        alignment = ["left" if column.words else "right" for column in columns]
        # tabulate cannot lay out headings alone, so a table without rows gets a blank one.
        rows = rows or [("",) * len(columns)]
        body = tabulate(rows, headings, self.tabulate_format, disable_numparse=True, colalign=alignment)
        return [self.ruled(body.split("\n"), grid.foot, sum(c.width + 2 for c in columns))]

    def _cells(self, column: Column) -> list[str]:
        parts = column.parts()
        longest = max((marks for _, marks in parts), key=len)
        cells = (self.cell(one_line(digits).strip(), column.words) for digits, _ in parts)
        return [
            self.hanging(own, marks, longest) if longest and own + marks else own
            for own, (_, marks) in zip(cells, parts, strict=True)
        ]

    def cell(self, text: str, words: bool) -> str:
        return self.escape(text)

    def hanging(self, digits: str, marks: str, longest: str) -> str:
        """Escaped digits with their marks, in the room that the longest marks take."""
        return digits + self.escape(marks)

    def ruled(self, lines: list[str], foot: int, width: int) -> str:
        """The lines of a table that is `width` characters wide, with a rule above its last `foot` rows."""
        return "\n".join(lines)


class Html(Markup):
    tabulate_format = "unsafehtml"

    def escape(self, text: str) -> str:
        return html.escape(text, quote=False)

    def paragraph(self, lines: list[str]) -> str:
        return "<p>" + "<br>\n".join(map(self.escape, lines)) + "</p>"

    def preformatted(self, text: str) -> str:
        # An exported notebook would otherwise set this in the font of its prose.
        return f'<pre style="font-family: monospace">{self.escape(text)}</pre>'

    def document(self, blocks: Iterable[str]) -> str:
        # The classes stop a notebook from reading the text between two dollar signs as mathematics.
        return "\n".join(['<div class="glmkit tex2jax_ignore mathjax_ignore">', *blocks, "</div>"])

    def hanging(self, digits: str, marks: str, longest: str) -> str:
        look = f"display: inline-block; width: {0.5 * len(longest):g}em; text-align: left"
        return f'{digits}<span style="{look}">{marks}</span>'

    def ruled(self, lines: list[str], foot: int, width: int) -> str:
        """The styles are inline, so that they survive pasting into a word processor."""
        rule, rows = "border-top: 1px solid;", [i for i, line in enumerate(lines) if line.startswith("<tr>")]
        for row in rows[1:2] + (rows[-foot:][:1] if foot else []):
            lines[row] = lines[row].replace("<tr>", f'<tr style="{rule}">')
        lines[0] = f'<table style="border-collapse: collapse; {rule} border-bottom: 1px solid;">'
        # Notebooks set every cell to the right unless it says otherwise.
        body = re.sub("<(t[dh])>", r'<\1 style="text-align: left;">', "\n".join(lines))
        body = body.replace('style="text-align: right;', 'style="text-align: right; white-space: nowrap;')
        return re.sub('(<t[dh] style="[^"]*)', r"\1 padding: 0.15em 0.6em;", body)


class Markdown(Markup):
    tabulate_format = "pipe"

    _ESCAPES = str.maketrans({"<": "&lt;", "&": "&amp;"} | {c: "\\" + c for c in "\\`*_[]|$~^"})
    # What would start a heading, a quotation, a list or a rule.
    _BLOCK_MARK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+#>=:]))")

    def escape(self, text: str) -> str:
        return text.translate(self._ESCAPES)

    def paragraph(self, lines: list[str]) -> str:
        return "  \n".join(self._BLOCK_MARK.sub(r"\1\\", self.escape(line)) for line in lines)

    def preformatted(self, text: str) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}text\n{text}\n{fence}"


def _latex_escapes() -> dict[int, str]:
    named = {"\\": "backslash", "<": "less", ">": "greater", "|": "bar", "'": "quotesingle"}
    named |= {"^": "asciicircum", "~": "asciitilde", "`": "asciigrave"}
    # pdfLaTeX stops at a Greek letter or a mathematical sign in text.
    signs = {c: unicodedata.name(c).split()[-1].lower() for c in "αβγδεζηθικμνξπρστυφχψω"}
    signs |= {c: unicodedata.name(c).split()[-1].title() for c in "ΓΔΘΞΠΣΦΨΩ"}
    signs |= {"λ": "lambda", "Λ": "Lambda", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty"}
    signs |= {"×": "times", "†": "dagger"}
    escapes = {c: "\\" + c for c in "&%$#_{}"} | {"−": "$-$"}
    escapes |= {c: f"\\text{name}{{}}" for c, name in named.items()}
    escapes |= {c: f"$\\{name}$" for c, name in signs.items()}
    return str.maketrans(escapes)


class Latex(Markup):
    tabulate_format = "latex_raw"

    _ESCAPES = _latex_escapes()

    def escape(self, text: str) -> str:
        text = re.sub("-(?=-)", "-{}", text.translate(self._ESCAPES))
        # The line break that ends the row above would take a leading [ or * as its own option.
        return "{}" + text if text.startswith(("[", "*")) else text

    def cell(self, text: str, words: bool) -> str:
        return self.escape(text if words else re.sub(r"(?<![\w-])-(?=\d|Inf)", "−", text))

    def hanging(self, digits: str, marks: str, longest: str) -> str:
        shown = f"$^{{{marks}}}$" if "*" in marks else marks
        return f"{digits}\\makebox[{0.45 * len(longest):g}em][l]{{{shown}}}"

    def ruled(self, lines: list[str], foot: int, width: int) -> str:
        if foot:
            lines.insert(-2 - foot, "\\hline")
        # A page holds about 85 characters, so a wider table is set smaller and tighter.
        size = (
            ""
            if width <= 85
            else "\\setlength{\\tabcolsep}{4pt}" + ("\\small" if width <= 105 else "\\footnotesize")
        )
        return "\n".join([f"\\nopagebreak\\smallskip\\noindent{{{size}%", *lines, "}\\smallskip"])

    def paragraph(self, lines: list[str]) -> str:
        return "\\noindent " + " \\\\\n".join(map(self.escape, lines))

    def preformatted(self, text: str) -> str:
        # Not verbatim: the text itself could end that environment.
        lines = (self.escape(one_line(line.expandtabs())).replace(" ", "~") for line in text.split("\n"))
        body = " \\\\\n".join("\\mbox{}" + line for line in lines)
        return f"\\begin{{flushleft}}\\ttfamily\n{body}\n\\end{{flushleft}}"


HTML, MARKDOWN, LATEX = Html(), Markdown(), Latex()
