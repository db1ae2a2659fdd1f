"""Decides whether the estimate exists, by linear programming, once a fit has shown signs that it may not.

Rows that a converged fit leaves uncertain cannot be separated, so a direction of divergence lies in
their null space. Within it, the directions that make no nearly certain row worse form a cone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.likelihood import FAR_OUT, Directions
from glmkit.engine.problem import Problem
from glmkit.engine.rank import find_dependence
from glmkit.engine.rows import Block

_ZERO = 1e-7
# A sum of squares this far below another is only what rounding left of a change of basis.
_ROUNDING = 1e-18
_WORKING_ROWS = 2000
# While the separated rows become certain, no other linear predictor may move by more than this.
_HARMLESS = 1e-2
_SOLVERS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("highs", {"primal_feasibility_tolerance": 1e-10}),
    ("highs-ds", {"primal_feasibility_tolerance": 1e-9, "presolve": False}),
    ("highs-ipm", {}),
)


@dataclass(frozen=True)
class Divergence:
    """The likelihood rises for ever along `direction`, and the data fix nothing in the span of `basis`.

    `signs` is ±1 for a parameter that runs to ±∞, NaN where even the sign is open, and else 0.
    `scales` are the units in which to judge what is zero. Holding the parameters at `pivots`
    fixes a point in the span, and `push` times the direction makes every separated row certain.
    """

    direction: Array
    basis: Array
    signs: Array
    scales: Array
    pivots: Array = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    push: float = 0.0

    def without_pivots(self, free: Array) -> Array:
        """The parameters that stay free while the separated rows are held certain."""
        rest = free.copy()
        rest[self.pivots] = False
        return rest

    def still_certain(self, score: Array, moving: Array) -> Array:
        """Whether, at some scores, nothing is to be gained along the directions whose pivots are not `moving`."""
        slopes = np.abs(score @ self.basis[:, : len(self.pivots)])
        return np.asarray(np.vecdot(slopes, ~moving[:, self.pivots]) < 1e-6)

    @property
    def undetermined(self) -> Array:
        """The basis, and the parameters that have no effect once others are infinite."""
        idle = (self.signs != 0) & ~self.basis.any(1)
        return np.c_[self.basis, np.eye(len(idle))[:, idle]] if idle.any() else self.basis


def _null_space(gram: Array) -> Array:
    values, vectors = np.linalg.eigh(gram)
    return np.asarray(vectors[:, values < 1e-11 * max(values.max(initial=0), 1)])


def _echelon(basis: Array) -> tuple[Array, Array]:
    """The same span, as the identity at some rows. A diverging dummy then has a vector to itself."""
    pivots = scipy.linalg.qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
    reduced = np.linalg.solve(basis[pivots].T, basis.T).T
    return np.where(np.abs(reduced) < 1e-14, 0, reduced), pivots


def _distinct(rows: Array) -> Array:
    return rows[np.unique(np.round(rows, 12) + 0.0, axis=0, return_index=True)[1]]


class Undecided(Exception):
    """No linear programme could be solved, so separation is neither shown nor ruled out."""


def _furthest_point(objective: Array, rows: Array) -> Array:
    """The u in the unit box, with rows · u ≥ 0, that goes furthest along a vector."""
    for method, options in _SOLVERS:
        result = scipy.optimize.linprog(
            -objective, -rows, np.zeros(len(rows)), bounds=(-1, 1), method=method, options=options
        )
        if result.success:
            return np.asarray(result.x)
    raise Undecided


class _Cone:
    """The vectors u with Au ≥ 0. Only the rows of A that turn out to matter are ever collected."""

    def __init__(self, problem: Problem, params: Array, basis: Array, hint: Array) -> None:
        likelihood = problem.likelihood

        def rows(block: Block) -> tuple[Array, Array]:
            found = [
                m.directions.along(block, basis.T).T[m.suspect] for m in likelihood.margins(block, params)
            ]
            lengths = np.linalg.norm(stacked := np.concatenate(found), axis=1)
            return stacked[lengths > _ZERO] / lengths[lengths > _ZERO, None], lengths[lengths > _ZERO]

        self._problem, self._rows = problem, rows
        self.working, self.complete = self._tightest(hint, np.inf)

    def over_rows(self, work: Callable[[Array, Array], Any], *combine: Any) -> Any:
        """One pass over the rows of A, given as unit vectors and their lengths."""
        rows = self._rows
        return self._problem.reduce(lambda block: work(*rows(block)), *combine)

    def _tightest(self, point: Array, below: float) -> tuple[Array, bool]:
        """The rows whose margins at a point are least and below a bound, and whether those are all such."""

        def least(rows: Array, whole: bool) -> tuple[Array, bool]:
            rows = _distinct(rows[rows @ point < below])
            return rows[np.argsort(rows @ point)[:_WORKING_ROWS]], whole and len(rows) <= _WORKING_ROWS

        found: tuple[Array, bool] = self.over_rows(
            lambda rows, _: least(rows, True), lambda a, b: least(np.concatenate([a[0], b[0]]), a[1] and b[1])
        )
        return found

    def furthest(self, objective: Array) -> Array:
        """The point of the cone, within the unit box, that goes furthest along a vector."""
        objective = objective / max(np.abs(objective).max(), 1e-300)
        for _ in range(100):
            point = _furthest_point(objective, self.working)
            violated = () if self.complete else self._tightest(point, -_ZERO / 10)[0]
            if not len(violated):
                return point
            self.working = np.concatenate([self.working, violated])
        raise Undecided

    def interior(self, hint: Array) -> tuple[Array, float]:
        """A point that separates every row that can be separated, and the margin that counts as separated."""
        if self.over_rows(lambda rows, _: (rows @ hint).min(initial=np.inf), min) > 1e-12:
            return hint, 1e-12
        point = np.zeros(len(hint))
        while (remaining := self._unseparated(point))[0]:
            further = point + self.furthest(remaining[1])
            if self._unseparated(further)[0] >= remaining[0]:
                break
            point = further
        return point, _ZERO

    def _unseparated(self, point: Array) -> tuple[int, Array]:
        """How many rows a point leaves unseparated, and their sum."""
        count, total = self.over_rows(lambda rows, _: (len(left := rows[rows @ point <= _ZERO]), left.sum(0)))
        return count, total

    def signs(self, functionals: Array, inside: Array) -> Array:
        """For each linear function, its sign if that is the same all over the cone, and else NaN."""
        signs = np.sign(np.where(np.abs(values := functionals @ inside) > 1e-12, values, np.nan))
        # A function that is itself a row of A needs no proof.
        unproved = ~np.isnan(signs)
        unproved[unproved] = ((signs[:, None] * functionals)[unproved] @ self.working.T).max(
            1, initial=0
        ) < 1 - 1e-14
        together = True
        while unproved.any():
            tried = np.flatnonzero(unproved)[: None if together else 1]
            witness = self.furthest(-signs[tried] @ functionals[tried])
            refuted = unproved & (signs * (functionals @ witness) < -_ZERO)
            signs[refuted], unproved[refuted] = np.nan, False
            unproved[tried[0]] &= len(tried) > 1
            together = together and bool(refuted.any())
        return np.asarray(signs)


def find_divergence(problem: Problem, params: Array) -> Divergence | None:
    """The separation that a fit has run into, if any. Only `signs` is mapped to the design's basis."""
    likelihood, free, lift = problem.likelihood, problem.free, problem.lift

    basis_change = problem.basis_change

    def sizes(block: Block) -> tuple[Array, Array, int]:
        margins = likelihood.margins(block, params)
        uncertain = sum(m.directions.outer(block, 1.0 * (m.present & ~m.suspect)).diagonal() for m in margins)
        suspect = sum(m.directions.outer(block, 1.0 * m.suspect).diagonal() for m in margins)
        return np.asarray(uncertain), np.asarray(suspect), sum(int(m.suspect.sum()) for m in margins)

    def uncertain_rows(block: Block) -> list[tuple[Directions, Array]]:
        margins = likelihood.margins(block if basis_change is None else basis_change.apply(block), params)
        return [(m.directions, 1.0 * (m.present & ~m.suspect)) for m in margins]

    uncertain, suspect, count = problem.reduce(sizes)
    if not count:
        return None
    # A far-out row must not set the scale on which the others are judged.
    squares = np.where(uncertain > _ROUNDING * suspect, uncertain, suspect)
    free = free & (squares > 0)
    # The same routine, tolerance and basis as for the design's rank, so that the two never disagree.
    null = find_dependence(Problem(problem.source, likelihood, free), uncertain_rows, free).null_vectors(free)
    if not null.shape[1]:
        return None
    null = (null if lift is None else np.linalg.solve(lift, null))[free]
    scales = np.sqrt(np.where(free, squares, 1) / problem.source.size)
    null = null * scales[free, None]
    null, pivots = _echelon(null / np.abs(null).max(0))
    basis = np.zeros((len(params), null.shape[1]))
    basis[free] = null / scales[free, None]
    hint = (params * scales)[free][pivots]
    hint = hint / max(np.abs(hint).max(), 1e-300)

    cone = _Cone(problem, params, basis, hint)
    inside, cut = cone.interior(hint)
    least = cone.over_rows(
        lambda rows, size: (rows @ inside * size)[rows @ inside > cut].min(initial=np.inf), min
    )
    if not np.isfinite(least):
        return None
    overlapping = cone.over_rows(lambda rows, _: (tied := rows[rows @ inside <= cut]).T @ tied)
    within = _null_space(overlapping)
    if not within.shape[1]:
        return None
    inside = within @ (within.T @ inside)  # sheds the linear programme's own tolerance
    span, pivots = _echelon(null @ within)
    open_basis = np.zeros((len(params), span.shape[1]))
    open_basis[free] = span / scales[free, None]

    mapping = np.eye(len(params)) if lift is None else lift
    reach = np.abs(mapping) @ (free / scales)
    diverging = np.abs(mapping @ open_basis).max(1) > _ZERO * reach
    functionals = (mapping @ basis)[diverging]
    signs = np.zeros(len(params))
    signs[diverging] = cone.signs(functionals / np.linalg.norm(functionals, axis=1, keepdims=True), inside)
    direction = open_basis @ (null @ inside)[pivots]
    push = FAR_OUT / least
    if _largest_adverse_change(problem, params, push * direction) > _HARMLESS:
        return None
    return Divergence(direction, open_basis, signs, scales, np.flatnonzero(free)[pivots], push)


def _largest_adverse_change(problem: Problem, params: Array, step: Array) -> float:
    """The most that a step moves an uncertain row either way, or a nearly certain one the wrong way."""
    likelihood = problem.likelihood

    def on_block(block: Block) -> float:
        moves = [(m, m.directions.along(block, step[None])[0]) for m in likelihood.margins(block, params)]
        return max(
            float(np.where(m.suspect, -move, np.abs(move)).max(where=m.present, initial=0))
            for m, move in moves
        )

    return float(problem.reduce(on_block, max))


def lifted(divergence: Divergence, lift: Array) -> Divergence:
    """A divergence in the design's own basis."""
    return replace(divergence, direction=lift @ divergence.direction, basis=lift @ divergence.basis)
