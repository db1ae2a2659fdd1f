"""Each row's leverage, Cook's distance and scaled residuals in a GLM."""

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.engine.problem import Problem
from glmkit.engine.rank import invert
from glmkit.engine.rows import Block
from glmkit.families import Binomial, Poisson
from glmkit.fitting import predict
from glmkit.fitting.record import Record
from glmkit.formula.blocks import QuadraticForm
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.models.glm.residuals import block_residuals

# A leverage this close to 1 is 1 but for rounding.
_ROUNDING = 1e-10


@quietly
def glm_row_measures(
    record: Record, verb: str, own_root: bool = True, squares: float | None = None, absorbed: int = 0
) -> RowMeasures:
    """The measures of a GLM's rows, from the model's own covariance even if the fit reports a sandwich.

    Without `own_root`, the solution's is not that of independent rows, and that is computed here. The residual
    sum of `squares` is the deviance unless given. Cook's distance counts the `absorbed` effects as coefficients.
    """
    rows, family, solution = record.rows(verb)[1], record.family, record.solution
    root, likelihood = solution.root, record.likelihood.unpenalised()
    if likelihood is not record.likelihood or not own_root:  # a penalty adds pseudo-observations
        root = invert(Problem.of(rows, likelihood).information(solution.params), solution.estimated).root
    form = QuadraticForm(root, solution.ill_conditioned)

    def on_block(block: Block) -> Array:
        link = predict.linear_predictors(record, block)[0]
        weights = likelihood.working_weights(block, solution.weights_at) / block.outcome.counts
        residuals = (
            block_residuals(block, family, solution.params, kind) for kind in ("deviance", "pearson")
        )
        values = np.array([link, block.x.quadratic(form) * weights, *residuals])
        values[1:, np.isinf(link)] = 0  # a separated row is fitted exactly, and has no weight
        return values

    link, leverage, deviance, pearson = rows.per_row(on_block)
    if record.groups:
        leverage = np.where(np.isinf(link), 0, record.groups.leverages())
    decisive, rank = leverage > 1 - _ROUNDING, solution.rank + absorbed
    leverage[decisive] = 1
    rest = np.where(decisive, np.nan, 1 - leverage)
    scale = np.sqrt(record.dispersion * rest)
    std_pearson = pearson / scale
    removed = np.where(decisive, 0, deviance**2 / rest)
    squares = record.deviance if squares is None else squares
    sigma = np.sqrt((squares - removed) / (record.df_resid - 1 if record.df_resid > 1 else np.nan))
    student = np.copysign(np.sqrt(deviance**2 + leverage * pearson**2 / rest), deviance)
    if not (isinstance(family, Binomial | Poisson) and family.fixed_dispersion):
        student /= sigma
    cooks = std_pearson**2 * leverage / (rest * rank)
    scaled = deviance / scale, std_pearson
    return RowMeasures(
        link, leverage, deviance, pearson, *scaled, cooks, sigma, student, deviance, False, rank
    )
