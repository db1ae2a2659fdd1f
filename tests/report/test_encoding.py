"""Plain text encodes in cp1252, which is what Windows writes to a file or a pipe."""

import ast
from pathlib import Path

import pytest

import glmkit as gk

PACKAGE = Path(gk.__file__).parent
# Characters that are read in the user's text or translated for markup, and never printed.
READ = "\u200b\u200e\u200f\ufeff\u2028\u2029\u2212\u223c"


def test_no_literal_is_outside_cp1252():
    found = []
    for file in PACKAGE.rglob("*.py"):
        if file.parent.name == "plots" or file.name == "markup.py":
            continue
        nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                text = node.value.replace("ΔAIC", "")  # which tables respell
                strange = {c for c in text if c > "\xff" and not c.encode("cp1252", "ignore")}
                if file.parent.name == "formula" or file.name == "text.py":
                    strange -= set(READ) if len(text.split()) < 4 else set()  # not in a sentence
                found += [(file.name, node.lineno, c) for c in strange]
    assert not found


@pytest.mark.parametrize("rows", [32, 30])
def test_a_comparison_keeps_its_greek_outside_plain_text(rows):
    cars = gk.datasets.load("mtcars")
    table = gk.compare(gk.lm("mpg ~ wt", cars), gk.lm("mpg ~ hp", cars.head(rows)))
    assert b"dAIC" in str(table).encode("cp1252")
    assert "ΔAIC" in table.to_frame().index
    assert "ΔAIC" in table.to_html()


@pytest.mark.parametrize("family", ["gaussian", "quasipoisson", "negative_binomial"])
def test_printouts(family):
    fit = gk.glm("breaks ~ wool + tension", gk.datasets.load("warpbreaks"), family)
    for result in (fit, fit.summary(), fit.anova(), fit.drop1(), fit.check(), fit.pairwise("tension")):
        str(result).encode("cp1252")
