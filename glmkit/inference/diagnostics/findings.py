"""What an audit of a fit finds, and how it prints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields

import pandas as pd

from glmkit.report.markup import Markup
from glmkit.report.numbers import format_number
from glmkit.report.table import Exportable
from glmkit.report.text import counted, one_line, wrapped

# Several tests run on every fit, so each must be strict for a sound model to pass them all.
LEVEL = 0.002


@dataclass(frozen=True)
class Finding:
    """One doubt about a fit: the `check` that raised it, what it concerns, the evidence and the remedy."""

    check: str
    subjects: tuple[str, ...]
    evidence: str
    remedy: str


def p_text(pvalue: float) -> str:
    return "p < 1e-10" if pvalue < 1e-10 else f"p = {format_number(pvalue, 2)}"


@dataclass(frozen=True, repr=False)
class Audit(Exportable):
    """The result of ``fit.check()``. Its length is the number of findings.

    Attributes
    ----------
    findings : tuple of Finding
        Each has `check`, `subjects`, `evidence` and `remedy`.
    passed : tuple of str
        The checks that ran and found nothing.
    skipped : mapping
        Why each check that applies to this model could not run.
    """

    formula: str
    findings: tuple[Finding, ...]
    passed: tuple[str, ...]
    skipped: Mapping[str, str]

    def __len__(self) -> int:
        return len(self.findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def to_frame(self) -> pd.DataFrame:
        """A row for each finding, with the columns ``check subjects evidence remedy``.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("Days ~ Eth", gk.datasets.load("quine"), family="poisson")
        >>> fit.check().to_frame()["check"].tolist()
        ['over-dispersion', 'excess zeros']
        """
        return pd.DataFrame(map(astuple, self.findings), columns=[field.name for field in fields(Finding)])

    def _paragraphs(self) -> Sequence[list[str]]:
        verdict = counted(len(self), "finding", ",") if self.findings else "no findings"
        found = [
            [f"{number}. {finding.check.capitalize()}", finding.evidence, f"Remedy: {finding.remedy}"]
            for number, finding in enumerate(self.findings, 1)
        ]
        rest = [[f"Passed: {', '.join(self.passed)}."]] if self.passed else []
        for reason in dict.fromkeys(self.skipped.values()):
            names = ", ".join(name for name, own in self.skipped.items() if own == reason)
            rest.append([f"Not checked, since {reason}: {names}."])
        model = self.formula if len(self.formula) <= 56 else self.formula[:52] + " ..."
        return [[f"Check of {model}: {verdict}"], *found, *rest]

    def _blocks(self, markup: Markup) -> list[str]:
        return [markup.paragraph(list(map(one_line, lines))) for lines in self._paragraphs()]

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join(wrapped(one_line(line), *["   " * (place > 0)] * 2) for place, line in enumerate(lines))
            for lines in self._paragraphs()
        )
