"""Fits an elastic net's recipe to prepared rows, choosing the penalty if it is not given."""

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.penalised import ElasticNet, PenalisedPath, PenaltySearch
from glmkit.engine.solve import Solution
from glmkit.errors import NotAvailableError
from glmkit.fitting.prepare import Coding, Tally, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.lazy import cached_property

RULES = ("min", "1se")


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedRecord(Record):
    """An elastic net at one penalty. `search` is the cross-validation that chose it, in `fold_count` folds."""

    penalty: float
    search: PenaltySearch | None = None
    fold_count: int = 0

    @cached_property
    def covariance_root(self) -> Array:
        raise NotAvailableError(
            "An elastic net has no standard errors, because the penalty biases its estimates. Use gk.glm."
        )

    @cached_property
    def path(self) -> PenalisedPath:
        if self.search is not None:
            return self.search.path
        return _net(self.recipe, self.trained("The path of a fit whose penalty was given")).path()

    @property
    def slopes(self) -> Array:
        return self.solution.theta[int(self.layout.intercept) :]


def _net(recipe: Recipe, training: Training) -> ElasticNet:
    rows = training.in_memory("elastic_net()")[1]
    intercept, outcome = rows.layout.intercept, rows.outcome
    columns = rows.design.matrix()[int(intercept) :]
    return ElasticNet(columns, outcome, outcome.offset, recipe.family, recipe.options["l1_ratio"], intercept)


def estimate(
    recipe: Recipe, coding: Coding, tally: Tally, training: Training, folds: Array | None
) -> PenalisedRecord:
    """Fit at the recipe's penalty or, given a fold for each row, at the one that its rule chooses."""
    net, penalty, search = _net(recipe, training), recipe.options["penalty"], None
    if folds is not None:
        search = net.cross_validate(folds)
        step = search.minimum if recipe.options["rule"] == "min" else search.one_standard_error
        penalty = float(search.path.penalties[step])
    fit = net.fit(penalty)
    theta = np.r_[[fit.intercept] * coding.layout.intercept, fit.slopes]
    everything, no_covariance = np.ones(len(theta), dtype=bool), np.zeros((len(theta), 0))
    solution = Solution(theta, everything, no_covariance, theta, fit.deviance, 0, fit.converged)
    record = PenalisedRecord(
        recipe,
        coding,
        tally,
        recipe.family,
        solution,
        training,
        penalty=penalty,
        search=search,
        fold_count=0 if folds is None else len(np.unique(folds)),
    )
    vars(record)["null_deviance"] = fit.null_deviance
    return record


def doubts(record: PenalisedRecord) -> list[str]:
    """What has to be said wherever this fit is printed."""
    found = []
    if not record.solution.converged:
        found.append(
            f"The fit did not converge at penalty={record.penalty:g}, so these are not the estimates. "
            "Use a larger penalty: without one, outcomes that are predicted perfectly have no finite fit."
        )
    if record.search is not None and not record.search.converged.all():
        largest = record.search.path.penalties[~record.search.converged].max()
        found.append(
            f"Some folds did not converge, at penalties of {largest:.4g} and below, so the choice of "
            "penalty is in doubt. Look at plot(), and give penalty= if need be."
        )
    return found
