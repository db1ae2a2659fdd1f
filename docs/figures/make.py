"""Draw the manual's figures from its own examples: ``python docs/figures/make.py [page ...]``.

An image in a page is the last figure that the examples above it drew.
"""

import contextlib
import doctest
import io
import re
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

import glmkit as gk

FIGURES = Path(__file__).resolve().parent
PAGES = sorted([*FIGURES.parent.glob("*.md"), *FIGURES.parent.glob("tutorials/*.md")])
BLOCK_OR_IMAGE = re.compile(r"^```pycon\n(?P<block>.*?)^```|^!\[[^\]]*\]\((?P<image>[^)]+)\)", re.S | re.M)


def save(figure: Figure, path: Path, dpi: int = 100) -> None:
    """Write a PNG with a palette, which is a third of the size."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=dpi)
    Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    plt.close("all")


def draw_page(page: Path) -> None:
    names: dict[str, object] = {}
    for part in BLOCK_OR_IMAGE.finditer(page.read_text(encoding="utf-8")):
        if part["image"]:
            if not plt.get_fignums():
                raise SystemExit(f"{page.name}: no example draws {part['image']}.")
            save(plt.gcf(), page.parent / part["image"])
            continue
        for example in doctest.DocTestParser().get_examples(part["block"]):
            if example.exc_msg is None:
                with contextlib.redirect_stdout(io.StringIO()):
                    exec(example.source, names)


def draw_readme() -> None:
    titanic = gk.datasets.load("titanic")
    fit = gk.glm("Survived ~ Sex * ns(Age, 3) + factor(Pclass)", titanic, family="binomial")
    ax = fit.marginal_means(["Age", "Sex"], at={"Age": range(1, 66)}).plot()
    ax.set_title(fit.formula, family="monospace", fontsize=11, loc="left")
    ax.figure.set_size_inches(7, 3.8)
    save(ax.figure, FIGURES / "readme.png", dpi=120)


if __name__ == "__main__":
    plt.switch_backend("Agg")
    warnings.simplefilter("ignore", gk.GlmkitWarning)  # the pages show them
    for page in PAGES:
        if "![" in page.read_text(encoding="utf-8") and page.stem in (sys.argv[1:] or [page.stem]):
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.chdir(folder),
            ):  # some examples save files
                draw_page(page)
    if not sys.argv[1:]:
        draw_readme()
