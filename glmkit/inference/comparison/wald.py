"""Wald tests of terms and of written constraints, on the fit's own covariance."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.errors import FormulaError, GlmkitError, listing
from glmkit.fitting.record import Record
from glmkit.fitting.robust import basis_notes
from glmkit.formula import terms
from glmkit.formula.constraints import read_constraints
from glmkit.inference.comparison.hypotheses import independent, no_effect, wald
from glmkit.inference.comparison.tests import EXACT
from glmkit.report.numbers import format_number, format_pvalues
from glmkit.report.table import Printed
from glmkit.report.text import wrapped


@dataclass(frozen=True, repr=False)
class WaldTest(Printed):
    """A Wald test: chi-squared, or F where `df_resid` is finite.

    Attributes
    ----------
    statistic, df, pvalue
        For an F test, `df` is the numerator's and `df_resid` the denominator's.
    hypothesis, cov_type : str
    """

    statistic: float
    df: int
    pvalue: float
    df_resid: float
    hypothesis: str
    cov_type: str
    _basis: str = ""
    _doubt: str = ""

    def __repr__(self) -> str:
        value, p = format_number(self.statistic, 5), format_pvalues([self.pvalue], 4)[0]
        p = p if p.startswith("<") else f"= {p}"
        if np.isinf(self.df_resid):
            result = f"Chi-squared test:\nX2 = {value}, df = {self.df}, P(> X2) {p}"
        else:
            result = f"F test:\nW = {value}, df1 = {self.df}, df2 = {self.df_resid:g}, P(> W) {p}"

        return (
            f"Wald test:\n----------\n\nHypothesis: {self.hypothesis}{self._basis}\n\n{result}{self._doubt}"
        )


def _term_positions(record: Record, text: str) -> list[int] | None:
    """The terms that text names, or None if it is not a sum of the model's terms."""
    outermost = re.sub(r"`[^`]*`", "", text)
    while (shorter := re.sub(r"\([^()]*\)", "", outermost)) != outermost:
        outermost = shorter
    if "-" in outermost:  # "a - b" is a difference of coefficients, where a formula would read it as "a"
        return None
    try:
        named = (record.formula.substituted(text) if record.formula.sections else terms.expand(text)).terms
    except FormulaError:
        return None
    found = [record.formula.find(term) for term in named]
    return [position for position in found if position is not None] if found and None not in found else None


def _constraints(record: Record, text: Any) -> tuple[Array, Array, str]:
    """L, c and the wording of Lθ = c, over all the parameters."""
    if not isinstance(text, str) or not text.strip():
        raise GlmkitError(f"wald_test() takes terms or constraints as text, such as 'a = b', not {text!r}.")
    unit = np.eye(len(record.solution.params))
    if (positions := _term_positions(record, text)) is None:
        matrix, values = read_constraints(text, record.names)
        return matrix @ unit[record.shown], values, text if "=" in text else f"{text} = 0"
    matrix = no_effect(record, np.any(list(map(record.term_parameters, positions)), axis=0))
    return matrix, np.zeros(len(matrix)), f"no effect of {text}"


def _doubt(record: Record) -> str:
    if not record.solution.converged:
        return "\nThe fit did not converge, so this test is unreliable."
    if record.solution.on_boundary:
        return "\nThe maximum lies on the boundary, so this test is unreliable." + " Use drop1()." * (
            not record.recipe.robust
        )
    return f"\n{EXACT}" if record.exact else ""


@quietly
@threads.single_blas()  # waking its threads takes ten times as long as the test
def wald_test(record: Record, what: Any) -> WaldTest:
    """Test a term, several terms, or written constraints."""
    covariance = record.require("standard errors", "wald_test()").covariance
    items = list(what) if isinstance(what, list | tuple) and what else [what]
    matrices, values, wordings = zip(*(_constraints(record, item) for item in items), strict=True)
    matrix, target = np.concatenate(matrices), np.concatenate(values)
    if not len(matrix):
        raise GlmkitError(f"{listing(items)} is aliased with other terms, so there is nothing to test.")
    if (lacking := (matrix.any(0) & ~record.finite)[record.shown]).any():
        raise GlmkitError(
            f"{listing(np.array(record.names)[lacking])} has no finite estimate "
            "(it is aliased or separated), so it has no Wald test. Use drop1() or anova()."
        )
    distance = matrix @ record.solution.params - target
    # Repeated constraints count once.
    lengths = np.linalg.norm(plain := matrix @ record.solution.root, axis=1)
    df = len(kept := independent(record, matrix, 1e-10))
    solved = np.linalg.lstsq(plain / lengths[:, None], distance / lengths, rcond=1e-10)[0]
    if df < len(matrix) and not np.allclose(plain @ solved / lengths, distance / lengths, atol=1e-6):
        raise GlmkitError(f"The constraints {listing(items)} contradict each other. Remove one.")
    result = wald(record, matrix[kept], distance[kept], unconverged=True)
    if result.obstacle:
        raise GlmkitError(
            f"The sandwich covariance cannot support a test of {listing(items)}: {result.obstacle}. "
            "Test fewer coefficients, or use more clusters."
        )
    notes = "".join(f"\n{wrapped(line)}" for line in basis_notes(record))
    numbers = result.statistic, df, result.pvalue, result.den_df
    kind = covariance.kind + ", clustered" * bool(record.recipe.request.cluster)
    return WaldTest(*numbers, "; ".join(wordings), kind, notes, _doubt(record))
