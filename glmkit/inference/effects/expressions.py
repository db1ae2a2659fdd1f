"""Estimates of written functions of the coefficients, with exact derivatives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import quietly
from glmkit.errors import FormulaError, GlmkitError, check_choice, check_number, names_in
from glmkit.fitting.record import Record
from glmkit.formula.constraints import with_aliases
from glmkit.formula.syntax import Node, parse
from glmkit.inference.effects import delta
from glmkit.inference.effects.delta import Estimability, Functions
from glmkit.inference.effects.table import EstimateTable, Wording, statistic_letter, wald_numbers


def _normal_density(z: Any) -> Any:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


# Each function's value and slope.
_FUNCTIONS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "exp": lambda x: (np.exp(x), np.exp(x)),
    "expm1": lambda x: (np.expm1(x), np.exp(x)),
    "log": lambda x: (np.log(x), 1 / x),
    "log2": lambda x: (np.log2(x), 1 / (x * math.log(2))),
    "log10": lambda x: (np.log10(x), 1 / (x * math.log(10))),
    "log1p": lambda x: (np.log1p(x), 1 / (1 + x)),
    "sqrt": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
    "abs": lambda x: (np.abs(x), np.sign(x)),
    "plogis": lambda x: (scipy.special.expit(x), scipy.special.expit(x) * scipy.special.expit(-x)),
    "qlogis": lambda p: (scipy.special.logit(p), 1 / (p * (1 - p))),
    "pnorm": lambda x: (scipy.special.ndtr(x), _normal_density(x)),
    "qnorm": lambda p: (scipy.special.ndtri(p), 1 / _normal_density(scipy.special.ndtri(p))),
}


@dataclass(frozen=True)
class _Expression:
    record: Record
    text: str

    def refusal(self) -> FormulaError:
        hint = " For a test of an equation, subtract its sides or use wald_test()." * ("=" in self.text)
        return FormulaError(
            f"{self.text!r} must be arithmetic on coefficients and numbers: + - * / ^, and "
            f"{', '.join(_FUNCTIONS)} of one argument.{hint}"
        )

    def finite(self, part: Functions) -> Functions:
        """A sum of diverging coefficients can be finite, but nothing is known of any other function of them."""
        shift, allowed = delta.diverging_share(self.record, part.gradient)
        return part.at_least(Estimability.DIVERGES * (np.linalg.norm(shift, axis=-1) > allowed))

    def combined(self, left: Functions, operator: str, right: Functions) -> Functions:
        if operator in ("+", "-"):
            return left + right if operator == "+" else left - right
        if operator not in ("*", "/", "^"):
            raise self.refusal()
        scaling = operator != "^" and not right.gradient.any()
        if not (scaling or (operator == "*" and not left.gradient.any())):
            left, right = self.finite(left), self.finite(right)
        a, b = left.value, right.value
        if operator == "*":
            return left.mapped(a * b, b) + right.mapped(0 * b, a)
        if operator == "/":
            return left.mapped(a / b, 1 / b) + right.mapped(0 * b, -a / b**2)
        by_exponent = a**b * np.log(a) if right.gradient.any() else 0 * b
        return left.mapped(a**b, b * a ** (b - 1) if left.gradient.any() else 0 * b) + right.mapped(
            0 * b, by_exponent
        )

    def of(self, node: Node) -> Functions:
        solution = self.record.solution
        if node.kind == "number":
            return Functions(
                np.array([node.value], dtype=float), np.zeros((1, len(solution.params))), np.zeros(1, int)
            )
        if node.kind == "name":
            at = self.record.shown[[int(node.value[1:-1])]]
            gradient = (np.arange(len(solution.params)) == at[:, None]).astype(float)
            return Functions(solution.params[at], gradient, Estimability.ALIASED * ~solution.estimated[at])
        if not node.parts:
            raise self.refusal()
        first, *others = map(self.of, node.parts)
        if node.kind == "group" or (node.kind == "unary" and node.value in "+-"):
            return first.mapped(-first.value, -1.0) if node.value == "-" else first
        if node.is_call(*_FUNCTIONS) and not others:
            return self.finite(first).mapped(*_FUNCTIONS[node.value](first.value))
        if node.kind != "chain":
            raise self.refusal()
        for operator, other in zip(node.labels, others, strict=True):
            first = self.combined(first, operator, other)
        return first

    def evaluated(self) -> Functions:
        aliased = with_aliases(self.text, self.record.names, _FUNCTIONS)
        try:
            node = parse(aliased.strip())
        except FormulaError:
            raise self.refusal() from None
        if not node.names():
            raise FormulaError(f"{self.text!r} names no coefficient, so there is nothing to estimate.")
        return self.finite(self.of(node))[0]


@quietly
def estimate(record: Record, what: Any, exponentiate: bool, level: float) -> EstimateTable:
    """A row for each expression."""
    check_choice("exponentiate", exponentiate, (False, True))
    check_number("level", level, 0, 1)
    record.require("standard errors", "estimate()")
    if isinstance(what, Mapping) and not all(isinstance(text, str) for text in what.values()):
        raise GlmkitError(
            "A dict must lead from a row's label to its expression, such as {'ED50': '-a / b'}."
        )
    texts = names_in("what", list(what.values()) if isinstance(what, Mapping) else what)
    functions = Functions.stacked(_Expression(record, text).evaluated() for text in texts)
    found = functions.estimates(record, of_rows=False)
    found = found.exponentiated() if exponentiate else found
    labels = list(map(str, what)) if isinstance(what, Mapping) else texts
    notes = [f"{label} = {text}" for label, text in zip(labels, texts, strict=True) if label != text]
    notes += ["Tests are of a ratio of 1. They and the intervals are taken on the log scale."] * exponentiate
    notes += delta.inference_notes(record, found.estimability)
    title = f"{'Exponentiated functions' if exponentiate else 'Functions'} of the coefficients"
    wording = Wording(
        "ratio" if exponentiate else "estimate", title, notes, level, exponentiate, statistic_letter(found)
    )
    return EstimateTable([("term", labels)], wald_numbers(found, level, exponentiate), wording)
