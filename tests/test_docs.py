"""The examples in the README and the manual print what the pages say they print."""

import doctest
import re
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import glmkit as gk

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(p for p in (ROOT / "docs").rglob("*.md") if "_build" not in p.parts)]
BLOCK = re.compile(r"^ *```pycon\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def only_examples(text):
    """The page with all but its pycon blocks blanked, so that a failure names the right line."""
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        first, body = text.count("\n", 0, block.start(1)), block[1].splitlines()
        lines[first : first + len(body)] = body
    return "\n".join(lines)


def print_warning(message, category, *_where):
    print(f"{category.__name__}: {message}")


@pytest.fixture
def fresh_console(tmp_path, monkeypatch):
    """An empty directory and no figures. glmkit's warnings count as output, so a page must show them."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    with warnings.catch_warnings(action="always", category=gk.GlmkitWarning):
        warnings.showwarning = print_warning
        yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if ">>>" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
@pytest.mark.usefixtures("fresh_console")
def test_examples(page):
    text = only_examples(page.read_text(encoding="utf-8"))
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, page.name, str(page), 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    report = []
    results = runner.run(test, out=report.append)
    assert results.attempted, "The page has prompts, but none in a pycon block."
    assert not results.failed, "".join(report)


def test_readme_links():
    """Sphinx checks the manual's links, but does not read the README."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", readme):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
