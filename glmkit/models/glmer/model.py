"""The generalised linear mixed model, by Laplace's method or adaptive quadrature."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, lower_root, quietly
from glmkit.covariance.covariance import Covariance
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Rows
from glmkit.engine.solve import Solution
from glmkit.errors import Caveat, ConvergenceWarning, DataWarning, GlmkitError, check_number
from glmkit.families import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula.snapshot import Snapshot
from glmkit.models.glm.model import Glm
from glmkit.models.glmer.points import MOST_POINTS, refined
from glmkit.models.glmer.tables import GlmerPrintout
from glmkit.models.mixed.estimates import Estimates
from glmkit.models.mixed.identified import flat_directions
from glmkit.models.mixed.likelihood import LaplaceLikelihood
from glmkit.models.mixed.minimise import confirmed
from glmkit.models.mixed.model import Fitted, Mixed, covariance_axes, latent_moments
from glmkit.models.mixed.structure import Structure

_FAMILIES = (Binomial, Poisson, NegativeBinomial, Gamma)
# The variance of the latent residual that each link of a probability implies.
_LATENT = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}


# Effects with a larger standard deviation leave most groups with responses that are all alike.
_SATURATING = 5.0


def _constant_within(structure: Structure, rows: Rows) -> str:
    """A grouping in each of whose groups the outcome is all events or none, if there is one."""
    for name, own in zip(structure.terms.components, structure.design.groupings, strict=True):
        events, sizes = np.bincount(own.codes, rows.outcome.y), np.bincount(own.codes)
        if ((events == 0) | (events == sizes)).all():
            return name
    return ""


@dataclass(frozen=True, eq=False)
class Glmer(Mixed):
    """`quadrature` is what was asked for, and `points` what was used, at which the log-likelihood is `settled`.

    If it `estimates_theta`, the fitted `family` holds that, or is the Poisson. `constant_within` names a
    grouping within which a 0/1 response never varies.
    """

    quadrature: int | None = None
    estimates_theta: bool = field(default=False, repr=False)
    points: int = field(default=1, repr=False)
    settled: bool = field(default=True, repr=False)
    constant_within: str = field(default="", repr=False)

    name, plain = "glmer", "glm"
    printout = GlmerPrintout

    @property
    def distribution(self) -> str:
        return "Negative Binomial" if self.estimates_theta else self.family.name

    @property
    def theta(self) -> float | None:
        return getattr(self.family, "theta", math.inf if self.estimates_theta else None)

    def configured(self, arguments: dict[str, Any]) -> Model:
        family, link_given = self.chosen_family(arguments)
        if (quadrature := arguments.pop("quadrature", self.quadrature)) is not None:
            check_number("quadrature", quadrature, 1, MOST_POINTS, closed=True, whole=True)
        unknown = math.isnan(getattr(family, "theta", 0))
        return Glmer(family, link_given, quadrature=quadrature and int(quadrature), estimates_theta=unknown)

    def unfitted(self) -> Model:
        family = NegativeBinomial(link=self.family.link) if self.estimates_theta else self.family
        return Glmer(
            family, self.link_given, quadrature=self.quadrature, estimates_theta=self.estimates_theta
        )

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        if type(self.family) not in _FAMILIES:
            remedy = "Use gk.lmer" if isinstance(self.family, Gaussian) else "Use one of those, or gk.gee"
            raise GlmkitError(
                "glmer() fits the binomial, poisson, negative_binomial and gamma families, "
                f"not {self.family.name}. {remedy}."
            )
        return super().checked(recipe, data)

    def check_state(self, record: Record) -> bool:
        return 1 <= self.points <= MOST_POINTS and super().check_state(record)

    @quietly
    @threads.single_blas()
    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        frame, rows, structure = self.set_up(coding, training)
        scalar, settled = structure.sizes == [1], True
        if (self.quadrature or 1) > 1 and not scalar:
            raise GlmkitError(
                f"quadrature={self.quadrature} needs a single random term with one effect, such as (1 | g). "
                "Use quadrature=1, which is Laplace's method."
            )
        likelihood = LaplaceLikelihood(structure, self.family, points=self.quadrature or 1)
        tolerance = likelihood.tolerance(problem := Problem.of(rows, likelihood))
        fixed, objective, found = likelihood.fit(problem, recipe.max_iter, tolerance=tolerance)
        found = confirmed(objective, found, tolerance, keep=False)
        if self.quadrature is None and scalar:
            objective, found, settled = refined(
                objective, found, fixed.plain.root, tolerance, recipe.max_iter
            )
        point = found.point
        free = objective.space.free
        axes, in_doubt = covariance_axes(objective.space, found)
        root, params = lower_root(axes), point.params[free : free + structure.space.size]
        family, dispersion = self.family, 1.0 if self.family.fixed_dispersion else float(point.params[-1])
        if self.estimates_theta:
            family = (
                NegativeBinomial(1 / point.params[-1], family.link)
                if point.params[-1]
                else Poisson(family.link)
            )
        flat = flat_directions(structure, None, None, None)[0] if in_doubt and not scalar else None
        if (
            fixed.plain.divergence and point.value < 1e-6
        ):  # the fixed terms leave the groups nothing to explain
            flat = np.eye(structure.space.size)
        likelihood = replace(likelihood, near=point.params[free:], points=objective.points)
        model = replace(
            self,
            family=family,
            estimates=Estimates.of(structure, frame, point, params, (1, 1), dispersion, flat),
            working=Fitted(likelihood, params, root[free : free + len(params)]),
            points=objective.points,
            settled=settled,
            constant_within=_constant_within(structure, rows) if isinstance(family, Binomial) else "",
        )
        solution = fixed.solution(found, point.params[:free], 2 * point.value)
        return model, replace(solution, factor=fixed.plain.root @ root[:free, :free])

    def covariance(self, record: Record) -> Covariance:
        return Covariance(record.solution.root)

    def residual_deviance(self, record: Record) -> float:
        """As in lme4, it is that of the rows given their effects."""
        return record.problem.evaluate(record.solution.params, "none").deviance

    def null_deviance(self, record: Record) -> float:
        return super().null_deviance(replace(record, model=Glm(self.family)))

    @property
    def group_parameters(self) -> int:
        return super().group_parameters + self.estimates_theta

    def dispersion_bounds(self, bounds: Array) -> dict[str, Array]:
        return {"theta": 1 / bounds[::-1]} if self.estimates_theta else {"sigma": np.sqrt(bounds)}

    def latent_residual(self, record: Record) -> float:
        """That of the latent variable behind a probability, or of the log of a count or an amount."""
        family, moments = self.family, latent_moments(record)
        eta, between = moments[1], moments[2:].sum()
        if isinstance(family, Binomial) or family.link.name != "log":
            return _LATENT.get(family.link.name, math.nan)
        if isinstance(family, Gamma):
            return float(scipy.special.polygamma(1, 1 / record.dispersion))
        separated = record.solution.divergence is not None
        return (
            math.nan if separated else math.log1p(math.exp(-eta - between / 2) + 1 / (self.theta or math.inf))
        )

    def _widest(self, record: Record) -> tuple[str, float] | None:
        """The grouping with the largest effects and their standard deviation, if the link saturates under them."""
        deviations = dict(zip(record.formula.groupings, np.sqrt(latent_moments(record)[2:]), strict=True))
        group = max(deviations, key=deviations.__getitem__)
        return (group, float(deviations[group])) if deviations[group] > _SATURATING else None

    def caveats(self, record: Record) -> list[Caveat]:
        name, found = record.response.name, super().caveats(record)
        if self.constant_within and record.solution.divergence is None:
            message = (
                f"{name} never varies within a group of {self.constant_within}, so the data set no bound to its "
                "variance, and the estimates rest on the approximation alone. Fit one row for each group by gk.glm."
            )
            return [(message, DataWarning)]
        if not self.family.bounded and (wide := self._widest(record)):
            group, deviation = wide
            if not record.solution.converged:
                message = (
                    f"The groups of {group} nearly separate {name}, so their variance grows without bound and these "
                    "are not estimates. Simplify the random terms, or use gk.gee."
                )
                return [(message, ConvergenceWarning)]
            if self.points == 1:
                message = (
                    f"The effects of {group} have a standard deviation of {deviation:.3g} on the link scale. Laplace's "
                    "method is then far from the likelihood, so treat the estimates as rough. Simplify the random "
                    "terms to one with a single effect, which allows quadrature, or use gk.gee."
                )
                found.append((message, ConvergenceWarning))
        if not self.settled:
            message = (
                f"The log-likelihood has not settled at {self.points} points of quadrature, since the variance is "
                "very large. Treat the estimates as rough, or use gk.gee or gk.clogit."
            )
            found.append((message, ConvergenceWarning))
        if self.theta == math.inf and record.solution.converged:
            message = (
                f"theta is infinite: given its groups, {name} is no more dispersed than a Poisson count. "
            )
            found.append((message + "Use family='poisson'.", ConvergenceWarning))
        return found
