"""A model that is one `Distribution`. It has every verb that needs only a likelihood."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Array, fractional, quietly
from glmkit.engine.likelihood import FAR_OUT
from glmkit.engine.rows import Block, Outcome
from glmkit.engine.solve import Solution
from glmkit.errors import Caveat, ConvergenceWarning, DataError, NotAvailableError, check_choice
from glmkit.families import Family
from glmkit.families.family import Bounds
from glmkit.fitting.model import Model
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.quantile_residuals import quantile_residuals
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import OF_A_LIKELIHOOD, quartiles, vector
from glmkit.formula.layout import INTERCEPT
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.terms import Formula
from glmkit.inference.tables.printout import Printout
from glmkit.models.distributional.checks import DistributionalChecks
from glmkit.models.distributional.distribution import At, Distribution, Edge
from glmkit.models.distributional.likelihood import DistributionalLikelihood
from glmkit.models.distributional.tables import DistributionalPrintout
from glmkit.models.glm.model import Glm
from glmkit.models.negative_binomial.model import NegativeBinomialTests


def _first_fraction(sized: bool, outcome: Outcome) -> list[float]:
    counts = np.r_[outcome.y * outcome.size, outcome.size] if sized else outcome.y
    return list(counts[fractional(counts, rounded=sized)][:1])


def _block_residuals(likelihood: Any, params: Array, scaled: bool, block: Block) -> Array:
    at, outcome, distribution = likelihood.coordinates(block, params), block.outcome, likelihood.distribution
    difference = outcome.y - distribution.mean(at)
    if not scaled:
        return np.asarray(difference)
    repeats = outcome.prior / outcome.size if distribution.sized else outcome.prior
    spread = np.sqrt(distribution.variance(at, outcome.size) / repeats)
    return np.where(np.abs(difference) > 1e-12, difference / spread, 0)  # a certain row has no variance


@vector(lambda record: 5)
def pearson_quartiles(record: Record) -> Array:
    return quartiles(
        record.source, partial(_block_residuals, record.likelihood, record.solution.params, True)
    )


@dataclass(frozen=True, eq=False)
class Distributional(Model):
    """`precision` is the estimate of θ or φ, if that is one number."""

    precision: float | None = field(default=None, repr=False)

    takes_dask = takes_any_family = True
    usual_residuals = "pearson"
    divergence_cause = (
        "The likelihood rises without end, as it does where some rows reach a limit of the distribution"
    )
    statistics = (*OF_A_LIKELIHOOD, pearson_quartiles)
    printout: ClassVar[type[Printout]] = DistributionalPrintout
    tests, checks = NegativeBinomialTests, DistributionalChecks
    likelihood_class: ClassVar[type[DistributionalLikelihood]] = DistributionalLikelihood
    links: ClassVar[tuple[str, ...]] = ("log",)
    precision_name: ClassVar[str] = "Theta"

    @property
    @abstractmethod
    def density(self) -> Distribution: ...

    @property
    def link_name(self) -> str:
        return self.family.link.name

    @property
    def kind(self) -> str:
        return f"{self.distribution} ({self.link_name})"

    @property
    def theta(self) -> float | None:
        return self.precision

    @property
    def mean_is_linked(self) -> bool:
        return False

    @property
    def dispersed_family(self) -> str | None:
        """The family that lets this model's counts vary more, if there is one."""
        return None

    def headings(self) -> dict[str, str]:
        """What a summary calls the table of each part."""
        return {"precision": "Precision model coefficients (log link)"}

    def constants(self, record: Record) -> list[tuple[str, float, float]]:
        """The name of each extra, its estimate on its own scale, and its slope in the parameter."""
        theta = self.precision
        return [] if theta is None else [(self.precision_name, theta, theta)]

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        check_choice("link", self.family.link.name, self.links)
        if recipe.class_weight is not None:
            raise NotAvailableError(
                f"class_weight is not offered for a {self.distribution} fit. Leave it out."
            )
        return recipe, data

    def check_formula(self, formula: Formula) -> None:
        super().check_formula(formula)
        for term in formula.groups:
            raise NotAvailableError(
                f"A {self.distribution} fit takes no absorbed or random effects, such as {term.text}. "
                f"Add factor({term.name}) as a term, or allow for the groups with cluster=."
            )

    def likelihood(self, coding: Coding) -> DistributionalLikelihood:
        prefixes = tuple(own.prefix for own in coding.layout.sections) or ("",)
        return self.likelihood_class(self.density, prefixes).for_layout(coding.layout)

    def parts(self, coding: Coding) -> tuple[str, ...]:
        return tuple(own.prefix[:-1] for own in coding.layout.sections) or ("",)

    def named(self, part: str, column: str) -> str:
        return f"{part}_{column}" if part and column == INTERCEPT else column

    def check_data(self, coding: Coding, training: Training) -> None:
        """Refuse a response that the distribution cannot have."""
        density = self.density
        if density.discrete and (
            found := training.source.over_outcomes(partial(_first_fraction, density.sized))
        ):
            remedy = (
                "Give cbind(successes, failures)"
                if density.sized
                else "For a rate, give the count and an offset"
            )
            raise DataError(
                f"This model needs whole counts, and {coding.response.name} gives {found[0]:g}. {remedy}."
            )

    @quietly
    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        self.check_data(coding, training)
        solution = super().fit(recipe, coding, training)[1]
        return self.at_estimates(self.likelihood(coding).split(solution.params)[1]), solution

    def at_estimates(self, extras: Array) -> Model:
        return replace(self, precision=float(np.exp(extras[0])) if len(extras) else None)

    def unfitted(self) -> Model:
        return replace(self, precision=None)

    def check_state(self, record: Record) -> bool:
        return (self.precision is None) == (not record.likelihood.extras)

    def loglik(self, record: Record, deviance: Any) -> Any:
        return -deviance / 2

    def _reached(self, record: Record) -> Iterator[tuple[Edge, Array]]:
        """The edges at which the maximum lies, each with its parameters."""
        likelihood = self.likelihood(record.coding)
        for edge in self.density.edges:
            position = likelihood.constant(edge.coordinate)
            if position is not None and record.solution.params[position] == edge.sign * FAR_OUT:
                yield edge, likelihood.members(edge.coordinate)

    def at_limits(self, record: Record) -> Array:
        return np.asarray(
            np.any([super().at_limits(record), *(own for _, own in self._reached(record))], axis=0)
        )

    def caveats(self, record: Record) -> list[Caveat]:
        messages = [edge.message.format(response=record.response.name) for edge, _ in self._reached(record)]
        if self.precision == 0:
            messages.append(
                f"{self.precision_name} is 0, the end of its range, so it has no error. Try another family."
            )
        return super().caveats(record) + [(message, ConvergenceWarning) for message in messages]

    def linear_indices(self, record: Record) -> Array:
        reached = {edge.coordinate for edge, _ in self._reached(record)}
        return np.eye(self.density.coordinates)[[own for own in self.density.in_mean if own not in reached]]

    def at(self, eta: Array, extras: Array) -> At:
        return [*eta, *extras[:, None]]

    @quietly
    def mean(self, eta: Array, extras: Array) -> Array:
        return self.density.mean(self.at(eta, extras))[None]

    @quietly
    def jacobian(self, eta: Array, extras: Array) -> Array:
        slopes = np.zeros((1, len(eta) + len(extras), eta.shape[1]))
        for coordinate, own in self.density.mean_slopes(self.at(eta, extras)).items():
            slopes[0, coordinate] = own
        return slopes

    @quietly
    def draw(self, record: Record, eta: Array, outcome: Outcome, rng: np.random.Generator) -> Array:
        return self.density.draw(self.at(eta, record.extras), outcome.size, rng)

    @quietly
    def probability_bounds(self, record: Record, eta: Array, outcome: Outcome) -> Bounds:
        return self.density.bounds(outcome.y, self.at(eta, record.extras), outcome.size)

    def residuals(self, record: Record, kind: str, seed: int | None) -> Array:
        check_choice("type", kind, ("pearson", "response", "quantile", "deviance", "working"))
        if kind == "quantile":
            return quantile_residuals(record, seed)
        if kind in ("deviance", "working"):
            raise NotAvailableError(
                f"A {self.distribution} fit has no {kind} residuals. Use type='quantile' or 'pearson'."
            )
        work = partial(_block_residuals, record.likelihood, record.solution.params, kind == "pearson")
        return record.rows("residuals()")[1].per_row(work)

    def without_residuals(self, verb: str) -> NotAvailableError:
        return NotAvailableError(
            f"{verb} needs each row's leverage, and a {self.distribution} fit has none. Use residuals('quantile')."
        )


@dataclass(frozen=True, eq=False)
class GlmRelative(Distributional):
    """One that `glm` fits, for the families that it `takes`."""

    link_given: bool = field(default=False, repr=False)

    name = "glm"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Glm.relatives.append(cls)

    @classmethod
    @abstractmethod
    def takes(cls, family: Family, formula: Formula) -> bool: ...

    @property
    def distribution(self) -> str:
        return self.unfitted().family.name

    @property
    def mean_is_linked(self) -> bool:
        return self.density.in_mean == (0,) and math.isinf(self.family.edges[0])

    def configured(self, arguments: dict[str, Any]) -> Model:
        return Glm(self.unfitted().family, self.link_given).configured(arguments)

    def check_state(self, record: Record) -> bool:
        return super().check_state(record) and self.takes(self.unfitted().family, record.formula)

    @quietly
    def predictions(self, eta: Array, extras: Array) -> dict[str, Array]:
        at = self.at(eta, extras)
        return {"precision": np.exp(at[1] + 0 * at[0])} if self.part_arguments and len(at) > 1 else {}
