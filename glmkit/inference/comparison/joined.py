"""Two fits of the same rows with their designs side by side, so that one can be tested within the other."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.grouped.likelihood import GroupedLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rank import analyse_rank
from glmkit.engine.rows import Rows, Source
from glmkit.errors import GlmkitError, NotAvailableError
from glmkit.fitting.prepare import prepare
from glmkit.fitting.record import Record
from glmkit.formula.design import Design
from glmkit.formula.layout import CodedTerm, Layout, Variable
from glmkit.inference.comparison.hypotheses import without_columns
from glmkit.inference.comparison.nested import Parent, score_statistics
from glmkit.lazy import cached_property


def _side_by_side(first: Record, second: Record) -> Source:
    """Both designs side by side on the second fit's outcome, then the difference of their offsets, if any."""
    intercept = first.layout.intercept or second.layout.intercept
    one, two = first.trained("anova()").source, second.trained("anova()").source
    if not (isinstance(one, Rows) and isinstance(two, Rows)):
        if first.recipe.request.offsets != second.recipe.request.offsets:
            raise GlmkitError("On Dask, anova() compares only fits with the same offset.")
        union = second.formula.with_terms(
            {*first.formula.terms, *second.formula.terms}, first.formula.variables
        )
        source = prepare(second.recipe.with_request(formula=union), second.trained("anova()").data)[2].source
        variables = first.layout.variables | second.layout.variables
        both = first.layout.terms + second.layout.terms
        return source.with_layout(Layout(variables, both, intercept, second.layout.sections))
    variables, arrays, terms = {}, dict[str, Array](), []
    for side, rows in (("first ", one), ("second ", two)):
        variables |= {side + name: variable for name, variable in rows.layout.variables.items()}
        arrays |= {side + name: rows.design.arrays[name] for name in rows.layout.variables}
        terms += [
            replace(term, names=tuple(side + name for name in term.names)) for term in rows.layout.terms
        ]
    offsets = [
        np.zeros(rows.size) if rows.outcome.offset is None else rows.outcome.offset for rows in (one, two)
    ]
    if not np.allclose(offsets[0], offsets[1], rtol=1e-12, atol=1e-12):
        variables["offsets"] = Variable("offsets", "number")
        arrays["offsets"] = (offsets[0] - offsets[1])[None]
        terms.append(
            CodedTerm(("offsets",), (False,), "".join(own.prefix for own in two.layout.sections[:1]))
        )
    return Rows(
        Design(Layout(variables, tuple(terms), intercept, two.layout.sections), arrays, two.size),
        two.outcome,
        two.grouping,
    )


def _plainly_nested(smaller: Record, larger: Record) -> bool:
    """Whether one fit has some of the other's terms, computed from the very same columns."""
    one, two = smaller.source, larger.source
    fewer = set(smaller.layout.terms) <= set(larger.layout.terms)
    if not fewer or smaller.layout.intercept > larger.layout.intercept:
        return False
    recoded = any(larger.layout.variables.get(name) != own for name, own in smaller.layout.variables.items())
    if recoded or smaller.recipe.request.offsets != larger.recipe.request.offsets:
        return False
    if not (isinstance(one, Rows) and isinstance(two, Rows)):
        return True
    pairs = [(one.design.arrays[name], two.design.arrays[name]) for name in one.layout.variables]
    return all(np.array_equal(*pair) for pair in [*pairs, (one.outcome.offset, two.outcome.offset)])  # type: ignore[arg-type]


@dataclass(frozen=True)
class Joined:
    """The joint design is built only when something asks for it."""

    smaller: Record
    larger: Record

    @cached_property
    def problem(self) -> Problem:
        return Problem.of(_side_by_side(self.smaller, self.larger), self.larger.model.nested(self.larger)[0])

    def _columns(self, side: int) -> Array:
        """One model's columns within the joint design."""
        layouts, joint = (self.smaller.layout, self.larger.layout), self.problem.source.layout
        owners = np.repeat([0, 1, 2], [*(layout.width - layout.intercept for layout in layouts), 1])
        columns = np.r_[[layouts[side].intercept] * joint.intercept, owners == side]
        return np.asarray(columns[: joint.width], dtype=bool)

    @property
    def nested(self) -> bool:
        """Whether the smaller model's columns, and any difference in offsets, lie in the span of the larger's."""
        if not self.larger.model.nests_groups(self.larger, self.smaller):
            return False
        prefixes = {own.prefix for own in self.larger.layout.sections} or {""}
        if any(term.prefix not in prefixes for term in self.smaller.layout.terms):
            return False
        pairs = zip(self.smaller.layout.sections, self.larger.layout.sections, strict=False)
        if any(one.intercept > two.intercept for one, two in pairs):
            return False
        if _plainly_nested(self.smaller, self.larger):
            return True
        own = self.larger.likelihood.columns(self.larger.solution.estimated).sum()
        if isinstance(likelihood := self.problem.likelihood, GroupedLikelihood):
            return bool(likelihood.rank(self.problem) == own)
        return bool(analyse_rank(self.problem).estimable.sum() == own)

    def constraints(self) -> tuple[Array, Array]:
        """L and c, such that the smaller model is the larger one with Lβ = c, over the larger's columns."""
        layout, solution = self.larger.layout, self.larger.solution
        if _plainly_nested(self.smaller, self.larger):
            dropped = np.full(layout.width, not self.smaller.layout.intercept)
            for term, span in zip(layout.terms, layout.spans, strict=True):
                dropped[span] = term not in self.smaller.layout.terms
            rows = without_columns(dropped, solution.null_vectors, solution.lengths)
            return rows, np.zeros(len(rows))
        rank = analyse_rank(self.problem)
        rows = without_columns(~self._columns(0), rank.null_vectors, rank.lengths)
        return rows[:, self._columns(1)], rows[:, -1] * ("offsets" in self.problem.source.layout.variables)

    def score(self) -> float:
        """Rao's statistic, at the smaller fit."""
        likelihood, layout = self.problem.likelihood, self.problem.source.layout
        if likelihood.predictors != self.smaller.likelihood.predictors:
            raise NotAvailableError("test='Rao' needs fits with the same parts. Use 'Chisq'.")
        beta, extras = likelihood.split(self.smaller.model.nested(self.smaller)[1].params)
        placed = np.zeros((likelihood.predictors, layout.width))
        placed[:, self._columns(0)] = beta
        placed[:, -1] += "offsets" in layout.variables
        params, larger = np.r_[placed.ravel(), extras], likelihood.parameters(self._columns(1))
        return float(score_statistics(self.problem, params[None], larger[None])[0])

    def comparison(self) -> tuple[Parent, Array, Array]:
        """The joint design, not yet fitted, with the free parameters of the smaller model and of both."""
        if "offsets" in self.problem.source.layout.variables:
            raise GlmkitError(
                "These fits cannot be compared with different offsets. Give both the same offset."
            )
        own, wider = (self.problem.likelihood.parameters(self._columns(side))[None] for side in (0, 1))
        return Parent(self.problem, 0.0 * self.problem.free, math.nan, 0, warm=False), own, own | wider
