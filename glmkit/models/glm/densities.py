"""The distribution of the rows given their random effects, with the derivatives that Laplace's method needs.

Each is written on its natural scale t: the log odds, the log of the mean, or the mean. `Linked` carries that
over to any other link. A loss is a negative log-likelihood, and `weights` are its second derivatives.
"""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import scipy

from glmkit.arrays import Array, total, weighted
from glmkit.engine.rows import Outcome
from glmkit.families import Binomial, Family, Gamma, Gaussian, NegativeBinomial, Poisson
from glmkit.families.special import rising_factorial
from glmkit.models.glm.loglik import saturated


class Density(ABC):
    """If it has a `dispersion` to estimate, that is the last parameter, and is a variance of some kind."""

    dispersion = False
    # The most that one step of the modes should move a linear predictor.
    stride = 3.0

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.y, self.weights = outcome, outcome.y, outcome.weights

    def take(self, rows: Array) -> Self:
        """The same density on some rows, for the values of each. Its totals stay those of all."""
        other = copy.copy(self)
        other.y, other.weights = self.y[rows], None if self.weights is None else self.weights[rows]
        return other

    @abstractmethod
    def derivatives(self, eta: Array, dispersion: float) -> tuple[float, Array, Array]:
        """The total loss without its `constant`, and each row's score and weight."""

    @abstractmethod
    def weight_slopes(self, eta: Array, dispersion: float, score: Array, weights: Array) -> Array:
        """The derivative of each weight in the linear predictor."""

    @abstractmethod
    def by_row(self, eta: Array, dispersion: float) -> tuple[Array, Array]:
        """Each row's loss, less any part that does not depend on `eta`, and its score. `eta` may be a stack."""

    @abstractmethod
    def constant(self, dispersion: float) -> tuple[float, float]:
        """The rest of the loss, and its derivative in the dispersion."""

    def by_dispersion(self, eta: Array, dispersion: float) -> tuple[Array, Array, Array]:
        """The derivatives in the dispersion of each row's loss, score and weight."""
        raise NotImplementedError

    def dispersion_information(self, eta: Array, dispersion: float) -> float:
        raise NotImplementedError

    def first_dispersion(self, eta: Array) -> float:
        """A rough estimate from a fit without random effects."""
        raise NotImplementedError


class _Fixed(Density):
    family: Family

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self._constant = -float(saturated(outcome, self.family, np.ones(1))[0])

    def derivatives(self, eta: Array, dispersion: float) -> tuple[float, Array, Array]:
        deviance, score, weights = self.family.derivatives(self.outcome, eta)
        return deviance / 2, score, weights

    def constant(self, dispersion: float) -> tuple[float, float]:
        return self._constant, 0.0


class _Logistic(_Fixed):
    family = Binomial()

    def weight_slopes(self, eta: Array, dispersion: float, score: Array, weights: Array) -> Array:
        mu = self.y - (score if self.weights is None else score / self.weights)
        return np.asarray(weights * (1 - 2 * mu))

    def by_row(self, eta: Array, dispersion: float) -> tuple[Array, Array]:
        held = np.maximum(eta, -700)
        inverse = np.exp(-held)
        inverse += 1
        held += np.log(inverse)
        held -= self.y * eta
        return weighted(held, self.weights), weighted(
            self.y - np.reciprocal(inverse, out=inverse), self.weights
        )


class _Poisson(_Fixed):
    family = Poisson()

    def weight_slopes(self, eta: Array, dispersion: float, score: Array, weights: Array) -> Array:
        return weights

    def by_row(self, eta: Array, dispersion: float) -> tuple[Array, Array]:
        mu = np.exp(eta)
        return weighted(mu - self.y * eta, self.weights), weighted(self.y - mu, self.weights)


class _NegativeBinomial(Density):
    """The dispersion is 1/θ, so that the Poisson lies at its bound of 0. A `known` one is not estimated."""

    def __init__(self, outcome: Outcome, known: float) -> None:
        super().__init__(outcome)
        self.dispersion, self.known, self.floor = math.isnan(known), known, 1e-10 / (1 + outcome.largest)

    def _alpha(self, dispersion: float) -> float:
        return max(dispersion, self.floor) if self.dispersion else self.known

    def by_row(self, eta: Array, dispersion: float) -> tuple[Array, Array]:
        alpha, mu = self._alpha(dispersion), np.exp(eta)
        losses = (self.y + 1 / alpha) * np.log1p(alpha * mu) - self.y * eta
        return weighted(losses, self.weights), weighted((self.y - mu) / (1 + alpha * mu), self.weights)

    def derivatives(self, eta: Array, dispersion: float) -> tuple[float, Array, Array]:
        (losses, score), alpha, mu = self.by_row(eta, dispersion), self._alpha(dispersion), np.exp(eta)
        return losses.sum(), score, weighted(mu * (1 + alpha * self.y) / (1 + alpha * mu) ** 2, self.weights)

    def weight_slopes(self, eta: Array, dispersion: float, score: Array, weights: Array) -> Array:
        return np.asarray(weights * (2 / (1 + self._alpha(dispersion) * np.exp(eta)) - 1))

    def constant(self, dispersion: float) -> tuple[float, float]:
        alpha, (counts, tally) = self._alpha(dispersion), self.outcome.tally
        value, slope, _ = rising_factorial(counts, np.array(1 / alpha))
        # Near the Poisson the slope is a small difference, so there its series serves.
        series = counts * (counts - 1) * (alpha * (2 * counts - 1) / 6 - 0.5)
        slopes = np.where(alpha * counts < 1e-5, series, slope / alpha)
        return float((scipy.special.gammaln(counts + 1) - value) @ tally), float(slopes @ tally)

    def by_dispersion(self, eta: Array, dispersion: float) -> tuple[Array, Array, Array]:
        alpha, mu, y = self._alpha(dispersion), np.exp(eta), self.y
        excess = alpha * mu
        share, series = mu / (1 + excess), excess * (2 / 3 - 0.75 * excess) - 0.5
        curve = np.where(excess < 1e-4, series * mu * mu, (alpha * share - np.log1p(excess)) / alpha**2)
        weights = share / (1 + excess) * (y - 2 * share * (1 + alpha * y))
        found = y * share + curve, share * (mu - y) / (1 + excess), weights
        return tuple(weighted(own, self.weights) for own in found)  # type: ignore[return-value]

    def dispersion_information(self, eta: Array, dispersion: float) -> float:
        return float(total(1 / (np.exp(-eta) + self._alpha(dispersion)) ** 2, self.weights)) / 2

    def first_dispersion(self, eta: Array) -> float:
        mu = np.exp(eta)
        excess = total((self.y - mu) ** 2 - self.y, self.weights) / total(mu * mu, self.weights)
        return float(np.clip(np.nan_to_num(excess / 2), 0.01, 1))


class _Scaled(Density):
    """A loss that is the deviance over twice the dispersion."""

    dispersion = True

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.count = float(np.sum(np.broadcast_to(self._counts(), self.y.shape)))

    @abstractmethod
    def _counts(self) -> Any:
        """How many observations each row counts for in the density's constant."""

    @abstractmethod
    def _unscaled(self, eta: Array) -> tuple[Array, Array, Array]:
        """Each row's loss, score and weight, at a dispersion and a prior weight of 1."""

    def _scaled(self, eta: Array, factor: float) -> tuple[Array, Array, Array]:
        scale = factor if self.weights is None else factor * self.weights
        losses, score, weights = self._unscaled(eta)
        return losses * scale, score * scale, weights * scale

    def derivatives(self, eta: Array, dispersion: float) -> tuple[float, Array, Array]:
        losses, score, weights = self._scaled(eta, np.divide(1, dispersion))
        return losses.sum(), score, weights

    def by_row(self, eta: Array, dispersion: float) -> tuple[Array, Array]:
        return self._scaled(eta, 1 / dispersion)[:2]

    def by_dispersion(self, eta: Array, dispersion: float) -> tuple[Array, Array, Array]:
        return self._scaled(eta, -1 / dispersion**2)

    def dispersion_information(self, eta: Array, dispersion: float) -> float:
        return self.count / (2 * dispersion**2)

    def first_dispersion(self, eta: Array) -> float:
        return float(self._scaled(eta, 1)[0].sum() / self.count)


class _Gamma(_Scaled):
    def _counts(self) -> Any:
        return 1.0 if self.weights is None else self.weights

    def _unscaled(self, eta: Array) -> tuple[Array, Array, Array]:
        log_ratio = np.log(self.y) - eta
        score = np.expm1(log_ratio)
        return score - log_ratio, score, score + 1

    def weight_slopes(self, eta: Array, dispersion: float, score: Array, weights: Array) -> Array:
        return -weights

    def constant(self, dispersion: float) -> tuple[float, float]:
        shape, one = 1 / dispersion, np.ones(1)
        gap = (
            math.log(shape) - scipy.special.digamma(shape) if shape < 1e4 else (6 + 1 / shape) / (12 * shape)
        )
        value = (
            total(np.log(self.y), self.weights) - self.count * Gamma().log_density(one, one, 1, dispersion)[0]
        )
        return float(value), self.count * shape**2 * gap


class _Gaussian(_Scaled):
    stride = math.inf

    def _counts(self) -> Any:
        return self.outcome.counts

    def _unscaled(self, eta: Array) -> tuple[Array, Array, Array]:
        residuals = self.y - eta
        return residuals * residuals / 2, residuals, np.ones(eta.shape)

    def weight_slopes(self, eta: Array, dispersion: float, score: Array, weights: Array) -> Array:
        return np.zeros(len(eta))

    def constant(self, dispersion: float) -> tuple[float, float]:
        logs = np.sum(self.outcome.counts * np.log(self.outcome.prior))
        return (self.count * math.log(2 * math.pi * dispersion) - logs) / 2, self.count / (2 * dispersion)


class Linked(Density):
    """A density on another link, by the chain rule. Differences give t″ and t‴, so a link needs only its slope."""

    def __init__(self, natural: Density, family: Family) -> None:
        super().__init__(natural.outcome)
        self.natural, self.link, self.dispersion = natural, family.link, natural.dispersion
        self.is_probability, self.edges = family.mean_range == (0, 1), sorted(family.edges)
        self.stride = math.inf if family.bounded else natural.stride
        self.latest: tuple[Array, tuple[Array, ...]] | None = None

    def take(self, rows: Array) -> Self:
        other = super().take(rows)
        other.natural = self.natural.take(rows)
        return other

    def _scale(self, eta: Array) -> tuple[Array, Array]:
        """t and its slope, which are NaN beyond the link's edges."""
        eta = np.where((eta > self.edges[0]) & (eta < self.edges[1]), eta, np.nan)
        if not self.is_probability:
            mu = self.link.inverse(eta)
            return np.log(mu), self.link.derivative(eta) / mu
        # Separated rows lie further out than a link's own arithmetic reaches.
        log_lower, log_upper, over_lower, over_upper = self.link.tails(eta.clip(-100, 100))
        return log_lower - log_upper, over_lower + over_upper

    def _chain(self, eta: Array) -> tuple[Array, ...]:
        """t and its first three derivatives."""
        if (latest := self.latest) is None or latest[0] is not eta:
            room = np.minimum(eta - self.edges[0], self.edges[1] - eta)
            step = 4e-3 * np.where(np.isfinite(room), room, 1)
            scales, slopes = self._scale(eta + np.arange(-2, 3)[:, None] * step)
            second = np.array([1, -8, 0, 8, -1]) @ slopes / (12 * step)
            third = np.array([-1, 16, -30, 16, -1]) @ slopes / (12 * step**2)
            self.latest = latest = eta, (scales[2], slopes[2], second, third)
        return latest[1]

    def derivatives(self, eta: Array, dispersion: float) -> tuple[float, Array, Array]:
        scale, first, second, _ = self._chain(eta)
        loss, score, weights = self.natural.derivatives(scale, dispersion)
        if self.is_probability:  # y − μ loses its digits where a steep link multiplies it most
            score = weighted(
                self.y * scipy.special.expit(-scale) - (1 - self.y) * scipy.special.expit(scale), self.weights
            )
        return loss, score * first, weights * first**2 - score * second

    def weight_slopes(self, eta: Array, dispersion: float, score: Array, weights: Array) -> Array:
        scale, first, second, third = self._chain(eta)
        score = score / first
        weights = (weights + score * second) / first**2
        slopes = self.natural.weight_slopes(scale, dispersion, score, weights)
        return np.asarray(slopes * first**3 + 3 * weights * first * second - score * third)

    def by_row(self, eta: Array, dispersion: float) -> tuple[Array, Array]:
        scale, first = self._scale(eta)
        if not self.is_probability:
            losses, score = self.natural.by_row(scale, dispersion)
            return losses, score * first
        successes, failures = weighted(self.y, self.weights), weighted(1 - self.y, self.weights)
        losses = successes * np.logaddexp(0, -scale) + failures * np.logaddexp(0, scale)
        return losses, (
            successes * scipy.special.expit(-scale) - failures * scipy.special.expit(scale)
        ) * first

    def constant(self, dispersion: float) -> tuple[float, float]:
        return self.natural.constant(dispersion)

    def by_dispersion(self, eta: Array, dispersion: float) -> tuple[Array, Array, Array]:
        scale, first, second, _ = self._chain(eta) if eta.ndim == 1 else (*self._scale(eta), 0, 0)
        losses, score, weights = self.natural.by_dispersion(scale, dispersion)
        return losses, score * first, weights * first**2 - score * second

    def dispersion_information(self, eta: Array, dispersion: float) -> float:
        return self.natural.dispersion_information(self._scale(eta)[0], dispersion)

    def first_dispersion(self, eta: Array) -> float:
        return self.natural.first_dispersion(self._scale(eta)[0])


def density_of(family: Family, outcome: Outcome) -> Density:
    natural: Density
    if isinstance(family, Gaussian):
        return _Gaussian(outcome)
    if isinstance(family, NegativeBinomial):
        natural = _NegativeBinomial(outcome, 1 / family.theta)
    else:
        kinds: dict[type[Family], type[Density]] = {Binomial: _Logistic, Poisson: _Poisson, Gamma: _Gamma}
        natural = kinds[type(family)](outcome)
    is_natural = family.link.name == ("logit" if isinstance(family, Binomial) else "log")
    return natural if is_natural else Linked(natural, family)
