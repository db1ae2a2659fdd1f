"""Sets a fit against the simpler models at the edge of its parameters, which no finite step reaches."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.likelihood import FAR_OUT, Limit
from glmkit.engine.problem import Problem
from glmkit.engine.separation import Divergence

if TYPE_CHECKING:
    from glmkit.engine.solve import Solution

# In squared standard errors: a limit this much worse, before the rest is fitted again, cannot win; and a tie.
_HOPELESS, _TIE = 30, 1e-5


def _diverging(found: Divergence | None, limit: Limit) -> Divergence:
    """Only the one parameter is in the basis, since the idle ones change no prediction."""
    unit = 1.0 * (np.arange(len(limit.members)) == limit.position)
    found = found or Divergence(0 * unit, np.zeros((len(unit), 0)), 0 * unit, np.ones(len(unit)))
    signs = np.where(unit, limit.sign, np.where(limit.members, np.nan, found.signs))
    return replace(
        found, direction=found.direction + limit.sign * unit, basis=np.c_[found.basis, unit], signs=signs
    )


def best_of_limits(
    problem: Problem, solution: "Solution", held: Array, maximise: "Callable[[Problem, Array], Solution]"
) -> "Solution":
    """The solution, or a simpler model that fits as well."""
    unit = problem.unit(solution.deviance)
    for limit in problem.likelihood.limits():
        if (
            not problem.free[limit.position]
            or held[limit.members].any()
            or abs(solution.params[limit.position]) == FAR_OUT
        ):
            continue
        moved = np.where(limit.members, 0, solution.params)
        moved[limit.position] = limit.sign * FAR_OUT
        if (
            solution.regular
            and not problem.evaluate(moved, "none").deviance < solution.deviance + _HOPELESS * unit
        ):
            continue
        simpler = maximise(
            replace(problem, free=problem.free & ~limit.members), np.where(limit.members, moved, held)
        )
        if simpler.converged and not simpler.deviance > solution.deviance + _TIE * unit:
            divergence = _diverging(
                simpler.divergence, replace(limit, members=limit.members & solution.estimated)
            )
            kept = {name: getattr(solution, name) for name in ("estimated", "null_vectors", "lengths")}
            solution = replace(simpler, divergence=divergence, **kept)
    return solution
