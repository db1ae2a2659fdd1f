"""A marginal model of clustered rows, fitted by estimating equations with a working correlation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.covariance.covariance import NOT_SAVED
from glmkit.engine.problem import Problem
from glmkit.engine.solve import Solution
from glmkit.errors import Caveat, DataError, DataWarning, GlmkitError, NotAvailableError, check_choice
from glmkit.fitting.model import Model, Need
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import OF_ANY_FIT, dispersion, ungrouped
from glmkit.formula.groups import cluster_ways
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import Factor, label
from glmkit.inference.diagnostics.influence import RowMeasures
from glmkit.models.gee.correlation import STRUCTURES
from glmkit.models.gee.equations import Equations
from glmkit.models.gee.tables import GeeChecks, GeePrintout
from glmkit.models.glm.influence import glm_row_measures
from glmkit.models.glm.model import Glm

# The most visits that a working correlation matrix shows.
MOST_SHOWN = 1000


@dataclass(frozen=True, eq=False)
class Estimated:
    """The correlation's parameters, and whether they were `held_in` to keep it valid; and the scale.

    The correlation `is_fixed` at its first estimate if no other solves the equations. `visits` are the
    names of the first ones.
    """

    alpha: Array
    held_in: bool
    is_fixed: bool
    scale: float
    visits: list[str]
    clusters: int
    largest: int


@dataclass(frozen=True, eq=False)
class Gee(Glm):
    """`working` is the linear model of the whitened rows, from which the sandwich comes."""

    correlation: str = "exchangeable"
    estimated: Estimated | None = field(default=None, repr=False)
    working: tuple[Problem, Solution] | None = field(default=None, repr=False, metadata=NOT_SAVED)

    name = "gee"
    takes_dask = batches_folds = False
    lacks: ClassVar[Mapping[Need, str]] = dict.fromkeys(
        ("a likelihood", "an AIC"),
        "estimating equations have none. Use the Wald tests of drop1(), anova() and confint(), or gk.cross_validate.",
    )
    statistics = (*OF_ANY_FIT, dispersion, ungrouped)
    printout, checks = GeePrintout, GeeChecks

    def configured(self, arguments: dict[str, Any]) -> Model:
        return Gee(*self.chosen_family(arguments), arguments.pop("correlation", self.correlation))

    def unfitted(self) -> Model:
        return replace(self, estimated=None, working=None)

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        check_choice("correlation", self.correlation, STRUCTURES)
        if len(cluster_ways(recipe.request.cluster)) != 1:
            raise GlmkitError("gee() needs one way of clustering, such as cluster='patient'.")
        if self.correlation in ("ar1", "unstructured") and recipe.request.time is None:
            raise GlmkitError(f"correlation={self.correlation!r} needs time=, which names each row's visit.")
        if math.isnan(self.theta or 0):
            raise GlmkitError("gee() cannot estimate theta. Give it, as in gk.families.NegativeBinomial(2).")
        return recipe, data

    def check_state(self, record: Record) -> bool:
        if (own := self.estimated) is None or not super().check_state(record):
            return False
        count = {"independence": 0, "unstructured": math.comb(len(own.visits), 2)}.get(self.correlation, 1)
        return own.alpha.shape == (count,) and len(own.visits) <= MOST_SHOWN

    @quietly
    @threads.single_blas()
    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        frame, rows = training.in_memory("gee()")
        time = frame.grouping.time
        if self.correlation == "ar1" and isinstance(time, Factor) and (not time.declared or time.unranked):
            raise DataError(
                f"ar1 needs the order of the visits, and time holds labels such as {time.levels[0]!r}. "
                "Give numbers, dates or an ordered Categorical."
            )
        independent = super().fit(recipe, coding, training)[1]
        equations = Equations(frame, rows, self.family, self.correlation, independent)
        solution, last = equations.solve(recipe.tol, recipe.max_iter)
        sizes, times = equations.structure.sizes, equations.visits
        names = range(1, sizes.max() + 1) if times is None else times.labels.get_level_values(0)
        visits, alpha = [label(name) for name in names[:MOST_SHOWN]], last.alpha
        if sizes.max() == 1 and self.correlation != "independence":
            alpha = np.full(math.comb(len(visits), 2) if self.correlation == "unstructured" else 1, np.nan)
        estimated = Estimated(
            alpha, last.held_in, last.is_fixed, last.scale, visits, len(sizes), int(sizes.max())
        )
        return replace(self, estimated=estimated, working=equations.working_fit(last)), solution

    def working_fit(self, record: Record) -> tuple[Problem, Solution]:
        assert self.working is not None
        return self.working

    def dispersion(self, record: Record) -> float:
        assert self.estimated is not None
        return self.estimated.scale

    def caveats(self, record: Record) -> list[Caveat]:
        assert self.estimated is not None
        doubts = {
            "make an invalid or nearly singular matrix, so they were shrunk": self.estimated.held_in,
            "did not settle, so they are fixed at or below their first estimates": self.estimated.is_fixed,
        }
        rest = "The estimates and their errors still hold. A simpler correlation may be more precise."
        own = [
            f"The estimated {self.correlation} correlations {text}. {rest}" for text in doubts if doubts[text]
        ]
        return super().caveats(record) + [
            (message, DataWarning) for message in own if record.solution.converged
        ]

    def row_measures(self, record: Record, verb: str) -> RowMeasures:
        return glm_row_measures(record, verb, own_root=False)

    def to_statsmodels(self, record: Record) -> Any:
        raise NotAvailableError(
            "to_statsmodels() has no counterpart of a gee fit to fill. Use params and predict()."
        )
