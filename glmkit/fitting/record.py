"""A fit as a frozen record: its recipe, its coding, its solution and its data, with the numbers that follow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.bordered import variances
from glmkit.covariance.covariance import Covariance
from glmkit.engine.likelihood import Likelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Rows, Source
from glmkit.engine.solve import Solution
from glmkit.errors import NotAvailableError
from glmkit.families import Family
from glmkit.fitting import statistics
from glmkit.fitting.group_effects import GroupEffects
from glmkit.fitting.model import Model, Need
from glmkit.fitting.penalty import Penalty
from glmkit.fitting.prepare import Coding, RowCounts, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.response import Response
from glmkit.fitting.robust import robust_covariance
from glmkit.formula.frame import Frame
from glmkit.formula.layout import Layout
from glmkit.formula.terms import Formula
from glmkit.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Record:
    """A fitted model. A loaded one has no `training`, and knows its model's `statistics` already."""

    recipe: Recipe
    coding: Coding
    counts: RowCounts
    model: Model
    solution: Solution
    training: Training | None
    # Of a pooled fit, those to the imputed data sets.
    members: tuple["Record", ...] = ()

    nobs = statistics.nobs
    deviance = statistics.deviance
    null_deviance = statistics.null_deviance
    llf = statistics.llf
    llnull = statistics.llnull
    dispersion = statistics.dispersion
    column_means = statistics.column_means
    baseline = statistics.baseline
    ungrouped = statistics.ungrouped

    @property
    def lacks(self) -> Mapping[Need, str]:
        return self.model.lacks

    def pooled(self, change: "Callable[[Record], Record]") -> "Record":
        """What a change makes of this fit or, if it is pooled, of each of its members."""
        return change(self)

    def require(self, need: Need, verb: str) -> "Record":
        """The record, unless its model lacks what the verb needs."""
        if reason := self.lacks.get(need):
            raise NotAvailableError(f"{verb} needs {need}, and {reason}")
        return self

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def response(self) -> Response:
        return self.coding.response

    @property
    def formula(self) -> Formula:
        return self.recipe.formula

    @property
    def layout(self) -> Layout:
        return self.coding.layout

    def trained(self, verb: str) -> Training:
        """The data, for a verb that needs them."""
        if self.training is None:
            raise NotAvailableError(
                f"{verb} needs the data's rows, and a loaded model holds none. Fit it again."
            )
        return self.training

    def rows(self, verb: str) -> tuple[Frame, Rows]:
        """The rows used, for a verb that needs them in memory."""
        frame, rows = self.trained(verb).in_memory(verb)
        return frame, rows if self.groups is None else self._with_effects

    @property
    def source(self) -> Source:
        return self.trained("This").source if self.groups is None else self._with_effects

    @cached_property
    def groups(self) -> GroupEffects | None:
        return self.model.group_effects(self) if self.model.group_effects else None

    @cached_property
    def _with_effects(self) -> Rows:
        assert self.groups is not None
        return self.trained("This").in_memory("This")[1].with_outcome(effects=self.groups.of_training())

    def index(self, verb: str) -> pd.Index:
        """The labels of the rows used."""
        return self.trained(verb).in_memory(verb)[0].index.view()  # naming a result's index stays there

    @cached_property
    def likelihood(self) -> Likelihood:
        likelihood = self.model.likelihood(self.coding)
        return likelihood.on_columns(likelihood.columns(self.solution.estimated))

    @property
    def extras(self) -> Array:
        """The estimates of the parameters that are no coefficients, such as thresholds."""
        return self.likelihood.split(self.solution.params)[1]

    @property
    def problem(self) -> Problem:
        return Problem(self.source, self.likelihood, self.solution.estimated)

    @cached_property
    def shown(self) -> Array:
        """The positions of the parameters that are reported: all but any that the likelihood never frees."""
        return self.likelihood.reported(self.layout.width).nonzero()[0]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.model.names(self.coding)

    def term_parameters(self, position: int) -> Array:
        """Which parameters belong to a term."""
        columns = np.zeros(self.layout.width, dtype=bool)
        columns[self.layout.spans[position]] = True
        return self.likelihood.coefficients(columns)

    @cached_property
    def finite(self) -> Array:
        """Which parameters have a finite estimate."""
        solution = self.solution
        return solution.estimated & (solution.divergence is None or solution.divergence.signs == 0)

    @cached_property
    @quietly
    def estimates(self) -> Array:
        """All parameters: NaN where aliased, and ±inf or NaN where they diverge."""
        divergence = self.solution.divergence
        limits = np.nan if divergence is None else divergence.signs * np.inf
        return np.where(self.finite, self.solution.params, limits)

    @cached_property
    def covariance(self) -> Covariance:
        if self.require("standard errors", "This").recipe.robust:
            return robust_covariance(self)
        return self.model.covariance(self)

    @cached_property
    def errors(self) -> Array:
        return np.where(self.finite, self.covariance.errors(), np.nan)

    def covariance_matrix(self) -> Array:
        """The covariance of all parameters, with NaN for those that have no standard error."""
        matrix, unknown = self.covariance.matrix(), ~(self.finite & self.covariance.supports())
        matrix[unknown], matrix[:, unknown] = np.nan, np.nan
        return matrix

    @cached_property
    @quietly
    def tvalues(self) -> Array:
        """Each estimate over its standard error; NaN where both are only the rounding of an exact fit."""
        ratios = self.estimates / self.errors
        if self.exact:
            ratios[self._signals < 100 * self._rounding] = np.nan
        return ratios

    @cached_property
    @quietly
    def _signals(self) -> Array:
        """The size of each estimate in standard errors at a dispersion of 1."""
        sizes = np.abs(self.solution.params) / np.sqrt(variances(self.solution.factor))
        return np.where(self.finite, sizes, 0)

    @cached_property
    def _rounding(self) -> float:
        """Residuals of this length are rounding error. Groups are taken out by iteration, which leaves more."""
        return max(1e-13 * float(self._signals.max()), 1e-11 * self.model.absorbed_signal(self))

    @cached_property
    def exact(self) -> bool:
        """Whether the residuals that estimate the dispersion are only rounding error."""
        if self.likelihood.fixed_dispersion or not self.finite.any():
            return False
        if not self.df_resid:
            return self.deviance <= 1e-12 * self.null_deviance or not self.df_null
        return bool(math.sqrt(self.dispersion * self.nobs) <= self._rounding)

    @property
    def perfect(self) -> bool:
        """Whether the residuals are only rounding error, even if the dispersion is known."""
        return self.exact or not abs(self.deviance) > 1e-20 * abs(self.null_deviance)

    @cached_property
    def pvalues(self) -> Array:
        return self.model.pvalues(self)

    @property
    def df_resid(self) -> float:
        df: float = self.model.residual_df(self, self.solution.rank)
        return df

    @property
    def dispersion_df(self) -> float:
        """The degrees of freedom on which the dispersion is estimated: infinite if it is known."""
        return math.inf if self.likelihood.fixed_dispersion else self.df_resid

    @property
    def null_parameters(self) -> Array:
        """Which parameters the null model keeps."""
        return self.likelihood.parameters(np.arange(self.layout.width) < self.layout.intercept)

    @property
    def df_null(self) -> float:
        return self.model.null_df(self)

    @property
    def parameter_count(self) -> int:
        """It takes in the dispersion, and any other parameters that are not reported."""
        unreported = self.model.nuisance_count + self.model.group_parameters
        return self.solution.rank + unreported + (not self.likelihood.fixed_dispersion)

    def penalty(self, k: float | str) -> Penalty:
        return Penalty.of(k, self.model.sample_size(self))

    @property
    def sparse_remedy(self) -> str:
        """The model's further remedy for separation and sparse cells, unless the fit's covariance rules it out."""
        return "" if self.recipe.robust else self.model.sparse_remedy

    @cached_property
    @quietly
    def design_criterion(self) -> tuple[float, float]:
        """The misfit and the effective count of parameters in Lumley and Scott's design-based AIC.

        As in R, the count is the sum of the slopes' design effects, and a quasi family's misfit is its deviance.
        """
        slopes = self.solution.estimated & ~self.null_parameters
        effects = self.covariance.design_effects(np.eye(len(slopes))[slopes & self.finite]).sum()
        quasi, fixed = math.isnan(self.llf), self.likelihood.fixed_dispersion
        scale = 1.0 if fixed or quasi else self.deviance / self.nobs
        others = (slopes & ~self.finite).sum() + self.model.nuisance_count + (not (fixed or quasi))
        others += self.model.group_parameters
        return self.deviance if quasi else -2 * self.llf, float(np.divide(effects, scale) + others)

    def criterion_parts(self) -> tuple[float, float]:
        """The misfit and the count of parameters in an information criterion."""
        if self.recipe.robust:  # an estimate that rests on one unit has an unknown design effect
            return self.design_criterion if self.covariance.unreplicated is None else (math.nan, math.nan)
        return -2 * self.llf, self.parameter_count

    def information_criterion(self, k: float | str) -> float:
        misfit, count = self.criterion_parts()
        return float(misfit + self.penalty(k)(count))
