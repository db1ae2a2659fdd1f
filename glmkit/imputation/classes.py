"""Draws of a factor's levels from a logistic, multinomial or ordinal model with drawn parameters."""

import functools
from dataclasses import replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import Pass, Sums
from glmkit.engine.newton import line_search
from glmkit.engine.problem import Problem
from glmkit.engine.rank import Inverse, invert
from glmkit.engine.rows import Outcome, Rows
from glmkit.families import Logit
from glmkit.formula.design import Design
from glmkit.formula.layout import CodedTerm, Layout, Variable
from glmkit.models.classes.likelihood import ClassLikelihood
from glmkit.models.multinomial.likelihood import MultinomialLikelihood, class_probabilities
from glmkit.models.ordinal.likelihood import OrdinalLikelihood

# The prior's standard deviation for the log odds ratio of a level, or of one standard deviation of a number.
_PRIOR_SD = 2.5
# A Newton step of less than one standard error leaves an error that the draw's own noise dwarfs.
_LAST_STEP, _NO_GAIN = 1.0, 1e-4
_MOST_STEPS = 100
# With fewer rows of some class than this for each coefficient, the posterior is too skewed to pass for normal.
_FEW_ROWS = 10
# Predictors are capped at this many standard deviations. One wild row would hold its slope at 0.
_FURTHEST = 20.0


class _WithPrior(ClassLikelihood):
    """Independent normal priors about 0, which keep estimates finite under separation and collinearity."""

    precision: Array

    def with_global_terms(self, over_blocks: Pass, params: Array, sums: Sums) -> Sums:
        deviance, score, information = sums
        pull = self.precision * params
        if information is not None:
            information = information + np.diag(self.precision)
        return deviance + pull @ params, score - pull, information


class _Multinomial(_WithPrior, MultinomialLikelihood):
    pass


class _Ordinal(_WithPrior, OrdinalLikelihood):
    pass


@functools.lru_cache(maxsize=64)
def _layout(width: int) -> Layout:
    if not width:
        return Layout({}, (), True)
    return Layout({"x": Variable("x", "number", ("",) * width)}, (CodedTerm(("x",), (False,)),), True)


def _mode(problem: Problem, start: Array) -> tuple[Array, Inverse]:
    """The posterior's mode, and the inverse of the information near it."""
    point = problem.evaluate(start)
    for _ in range(_MOST_STEPS):
        assert point.information is not None
        inverse = invert(point.information, problem.free)
        step = inverse.solve(point.score)
        # Where classes are nearly separated, a step can be short in standard errors and yet far from the last.
        if step @ point.score < (_LAST_STEP if np.abs(step).max(initial=0) < 0.1 else _NO_GAIN):
            return point.params + step.clip(-0.1, 0.1), inverse
        if (following := line_search(problem, point, step, "expected")[0]) is None:
            break
        point = following
    return point.params, inverse


class ClassModel:
    """One chain's model for one factor. Each fit starts from the last."""

    def __init__(self, codes: Array, ordered: bool) -> None:
        counts = np.bincount(codes)
        # A rare reference class would make every coefficient as doubtful as its own.
        order = np.arange(len(counts)) if ordered else np.argsort(-counts, kind="stable")
        self.ordered, self.counts, self.outcome = ordered, counts[order], Outcome(order.argsort()[codes])
        self.examples = np.unique(self.outcome.y, return_index=True)[1]
        self.likelihood: _WithPrior = _Ordinal(len(counts), Logit()) if ordered else _Multinomial(len(counts))
        self.last: tuple[Array, Inverse] | None = None

    def _problem(self, x: Array) -> Problem:
        width, counts = len(x), self.counts
        informative = np.array([counts.sum() - counts.max()]) if self.ordered else counts[1:]
        precision = np.zeros((len(informative), width + 1))
        # A class with few rows cannot pin down many slopes, and loose ones would scatter it over the gaps.
        precision[:, 1:] = np.maximum(_PRIOR_SD**-2, width / (4 * informative))[:, None]
        self.likelihood.precision = np.append(precision, np.zeros(self.likelihood.extras))
        return Problem.of(Rows(Design(_layout(width), {"x": x}, x.shape[1]), self.outcome), self.likelihood)

    def _start(self, problem: Problem) -> Array:
        if self.last is None or len(self.last[0]) != len(problem.free):
            return self.likelihood.null_start(problem.source)
        # The last information still serves for a step, which saves computing one.
        params, inverse = self.last
        step = inverse.solve(problem.evaluate(params, "none").score)
        return self._in_order(params + step) if np.abs(step).max() < 1 else params

    def _in_order(self, params: Array) -> Array:
        if extras := self.likelihood.extras:
            params[-extras:].sort()
        return params

    def _parameters(self, x: Array, generator: np.random.Generator) -> Array:
        problem = self._problem(x)
        mode, inverse = _mode(problem, self._start(problem))
        self.last = self._in_order(mode), inverse
        drawn = self._in_order(mode + inverse.root @ generator.standard_normal(inverse.root.shape[1]))
        if len(x) and self.counts.min() < _FEW_ROWS * len(x):
            # Noise in the slopes makes a rare class commoner, unless the intercepts are drawn to suit them.
            intercepts = problem.free & (self.likelihood.precision == 0)
            mode, inverse = _mode(replace(problem, free=intercepts), drawn)
            drawn = mode + inverse.root @ generator.standard_normal(inverse.root.shape[1])
        return drawn

    def draw(self, x: Array, new: Array, generator: np.random.Generator) -> Array:
        """For each of the `new` rows, the position of an observed row that has the class drawn for it."""
        x, new = x.clip(-_FURTHEST, _FURTHEST), new.clip(-_FURTHEST, _FURTHEST)
        beta, thresholds = self.likelihood.split(self._parameters(x, generator))
        eta, size = beta[:, 1:] @ new + beta[:, :1], new.shape[1]
        if self.ordered:
            passed = eta + generator.logistic(size=size) > thresholds[:, None]
        else:
            passed = generator.random(size) > class_probabilities(eta)[:-1].cumsum(0)
        return np.asarray(self.examples[passed.sum(0)])
