"""Finds a maximum that may lie where a mean reaches the end of its range, by a vanishing barrier."""

from dataclasses import replace

from glmkit.arrays import Array
from glmkit.engine.likelihood import Barrier
from glmkit.engine.newton import Summit, approach, climb, summit_at
from glmkit.engine.problem import Problem
from glmkit.engine.starts import clearance


def along_barrier(problem: Problem, theta: Array, budget: int) -> Summit:
    """The maximum over all valid means, from parameters that are strictly valid."""
    likelihood = problem.likelihood
    centre = likelihood.centre(problem.source)
    assert centre is not None
    reach = min(abs(centre - edge) for edge, _ in likelihood.edges)

    steps, arrived, gaps = 0, False, []
    for share in (1e-2, 1e-4, 1e-6, 1e-8, 1e-10):
        strength = share * problem.unit(problem.evaluate(theta, "none").deviance)
        fenced = replace(problem, likelihood=likelihood.with_barrier(Barrier(strength, reach)))
        point, done, arrived = approach(
            fenced, fenced.evaluate(theta, "observed"), 0.02 * strength, budget, "observed"
        )
        theta, steps = point.theta, steps + done
        gaps.append(clearance(problem, theta))
        if not arrived or gaps[-1] < 1e-12 * reach:  # any nearer, and rounding would cross the edge
            break
    # Off the boundary, the nearest row stays where it is as the barrier fades.
    if arrived and (len(gaps) == 1 or gaps[-1] < 0.7 * gaps[-2]):
        return summit_at(problem, theta, steps, settled=True, on_boundary=True)
    summit = climb(problem, problem.evaluate(theta), budget if arrived else 0)
    return replace(summit, iterations=steps + summit.iterations)
