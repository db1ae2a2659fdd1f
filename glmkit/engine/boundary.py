"""Finds a maximum that may lie where a mean reaches the end of its range, by a vanishing barrier."""

from dataclasses import replace

from glmkit.arrays import Array
from glmkit.engine.likelihood import Barrier
from glmkit.engine.newton import Optimum, newton, newton_until, optimum_at
from glmkit.engine.problem import Problem
from glmkit.engine.starts import clearance


def along_barrier(problem: Problem, params: Array, budget: int) -> Optimum:
    """The maximum over all valid means, from parameters that are strictly valid."""
    likelihood = problem.likelihood
    centre = likelihood.centre(problem.source)
    assert centre is not None
    reach = min(abs(centre - edge) for edge, _ in likelihood.edges)

    steps, arrived, gaps = 0, False, []
    for share in (1e-2, 1e-4, 1e-6, 1e-8, 1e-10):
        strength = share * problem.unit(problem.evaluate(params, "none").deviance)
        fenced = replace(problem, likelihood=likelihood.with_barrier(Barrier(strength, reach)))
        point, done, arrived = newton_until(
            fenced, fenced.evaluate(params, "observed"), 0.02 * strength, budget, "observed"
        )
        params, steps = point.params, steps + done
        gaps.append(clearance(problem, params))
        if not arrived or gaps[-1] < 1e-12 * reach:  # any nearer, and rounding would cross the edge
            break
    # Off the boundary, the nearest row stays where it is as the barrier fades.
    if arrived and (len(gaps) == 1 or gaps[-1] < 0.7 * gaps[-2]):
        return optimum_at(problem, params, steps, converged=True, on_boundary=True)
    optimum = newton(problem, problem.evaluate(params), budget if arrived else 0)
    return replace(optimum, iterations=steps + optimum.iterations)
