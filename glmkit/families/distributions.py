"""The built-in families. The common pairs of family and link have shorter arithmetic of their own."""

import math
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, total, weighted
from glmkit.errors import GlmkitError, check_number
from glmkit.families.family import Bounds, Derivatives, Family, Observed
from glmkit.families.links import Identity, Link, Log, Logit
from glmkit.families.special import series_nodes


def total_log(values: Array, weights: Array | None) -> Any:
    """Σ w log(values). Taking one logarithm for eight values is several times faster, but may overflow."""
    if weights is not None or values.size < 2048:
        return total(np.log(values), weights)
    whole = values.shape[-1] // 8 * 8
    products = values[..., :whole].reshape(*values.shape[:-1], 8, -1).prod(-2)
    return np.log(products).sum(-1) + np.log(values[..., whole:]).sum(-1)


def _is_finite(deviance: Any) -> bool:
    return math.isfinite(deviance.sum() if deviance.ndim else deviance)


class Gaussian(Family):
    """Normal errors, on the identity link by default."""

    name = "gaussian"
    _variance_power = 0

    def variance(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray((y - mu) ** 2)

    def log_density(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Array:
        variance = dispersion / weights
        return np.asarray(-0.5 * (np.log(2 * np.pi * variance) + (y - mu) ** 2 / variance))

    def likelihood_dispersion(self, deviance: Any, rows: float, weight: float) -> Any:
        return deviance / rows

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: float) -> Bounds:
        below = scipy.special.ndtr((y - mu) * np.sqrt(weights / dispersion))
        return below, below

    def draw(self, mu: Array, weights: Any, dispersion: float, rng: np.random.Generator) -> Array | None:
        return rng.normal(mu, np.sqrt(dispersion / weights))

    def derivatives(self, observed: Observed, eta: Array) -> Derivatives:
        if type(self) is not Gaussian or type(self.link) is not Identity:
            return super().derivatives(observed, eta)
        residual = observed.y - eta
        score = weighted(residual, observed.weights)
        return np.vecdot(score, residual), score, weighted(np.ones(eta.shape), observed.weights)


class Binomial(Family):
    """Successes out of trials, on the logit link by default."""

    name = "binomial"
    default_link = "logit"
    mean_range = (0.0, 1.0)
    fixed_dispersion = True

    @property
    def log_concave(self) -> bool:
        return self.link.name in ("logit", "probit", "cloglog", "loglog", "log", "identity")

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu * (1 - mu))

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(2 * (scipy.special.rel_entr(y, mu) + scipy.special.rel_entr(1 - y, 1 - mu)))

    def log_density(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Array:
        successes, failures = weights * y, weights * (1 - y)
        special = scipy.special
        ways = special.gammaln(weights + 1) - special.gammaln(successes + 1) - special.gammaln(failures + 1)
        return np.asarray(ways + special.xlogy(successes, mu) + special.xlogy(failures, 1 - mu))

    def starting_mean(self, y: Array, weights: Any) -> Array:
        return np.asarray((weights * y + 0.5) / (weights + 1))

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: float) -> Bounds | None:
        def at_most(count: Array) -> Array:
            inside = scipy.special.betaincc(count + 1, weights - count, mu)
            return np.where(count < 0, 0.0, np.where(count >= weights, 1.0, inside))

        successes = np.round(weights * y)
        return (at_most(successes - 1), at_most(successes)) if self.fixed_dispersion else None

    def draw(self, mu: Array, weights: Any, dispersion: float, rng: np.random.Generator) -> Array | None:
        trials = np.round(weights).astype(np.int64)
        return np.asarray(rng.binomial(trials, mu) / trials) if self.fixed_dispersion else None

    def derivatives(self, observed: Observed, eta: Array) -> Derivatives:
        y, weights = observed.y, observed.weights
        if type(self.link) is Logit:
            odds = np.negative(eta)
            np.exp(odds, out=odds)
            mu = odds + 1.0
            loss = total_log(mu, weights) + np.vecdot(eta, weighted(1.0 - y, weights))
            if _is_finite(loss):
                np.reciprocal(mu, out=mu)
                odds *= mu
                odds *= mu
                score = weighted(np.subtract(y, mu, out=mu), weights)
                return 2 * (loss + observed.saturated_binomial), score, weighted(odds, weights)
        log_lower, log_upper, over_lower, over_upper = self.link.tails(eta)
        successes, failures = weighted(y, weights), weighted(1 - y, weights)
        loss = -np.vecdot(log_lower, successes) - np.vecdot(log_upper, failures)
        score = successes * over_lower - failures * over_upper
        return 2 * (loss + observed.saturated_binomial), score, weighted(over_lower * over_upper, weights)

    def row_deviance(self, y: Array, eta: Array) -> Array:
        log_lower, log_upper, _, _ = self.link.tails(eta)
        entropy = scipy.special.entr(y) + scipy.special.entr(1 - y)
        successes, failures = np.where(y > 0, y * log_lower, 0), np.where(y < 1, (1 - y) * log_upper, 0)
        return np.asarray(-2 * (entropy + successes + failures))

    def _score_slope(self, eta: Array) -> Array:
        _, _, over_lower, over_upper = self.link.tails(eta)
        return np.asarray(over_lower + over_upper)


class Categorical(Family):
    """One of several classes. The mean is the probability of each, and the link is that of their model."""

    name = "categorical"
    default_link = "logit"
    mean_range = (0.0, 1.0)
    fixed_dispersion = True

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu * (1 - mu))

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(-2 * scipy.special.xlogy(y, mu))


class QuasiBinomial(Binomial):
    """The binomial mean and variance, with an estimated dispersion."""

    name = "quasibinomial"
    fixed_dispersion = False
    log_density = Family.log_density


class Poisson(Family):
    """Counts, on the log link by default."""

    name = "poisson"
    counts = True
    _variance_power = 1
    default_link = "log"
    mean_range = (0.0, math.inf)
    fixed_dispersion = True

    def variance(self, mu: Array) -> Array:
        return mu

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(2 * (scipy.special.rel_entr(y, mu) - (y - mu)))

    def log_density(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Array:
        return np.asarray(weights * (scipy.special.xlogy(y, mu) - mu - scipy.special.gammaln(y + 1)))

    def starting_mean(self, y: Array, weights: Any) -> Array:
        return y + 0.1

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: float) -> Bounds | None:
        below = np.where(y > 0, scipy.special.gammaincc(y, mu), 0.0)
        return (below, scipy.special.gammaincc(y + 1, mu)) if self.fixed_dispersion else None

    def draw(self, mu: Array, weights: Any, dispersion: float, rng: np.random.Generator) -> Array | None:
        return 1.0 * rng.poisson(mu) if self.fixed_dispersion else None

    def derivatives(self, observed: Observed, eta: Array) -> Derivatives:
        # Sums taken apart cancel, which costs digits when the counts are large.
        if type(self.link) is not Log or observed.largest > 1000:
            return super().derivatives(observed, eta)
        counts, mu = weighted(observed.y, observed.weights), weighted(np.exp(eta), observed.weights)
        return 2 * (observed.saturated_poisson + mu.sum(-1) - np.vecdot(eta, counts)), counts - mu, mu


class QuasiPoisson(Poisson):
    """The Poisson mean and variance, with an estimated dispersion."""

    name = "quasipoisson"
    fixed_dispersion = False
    log_density = Family.log_density


class Gamma(Family):
    """Positive responses with a constant coefficient of variation, on the inverse link by default."""

    name = "Gamma"
    _variance_power = 2
    default_link = "inverse"
    mean_range = (0.0, math.inf)
    includes_ends = False

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu * mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        ratio = y / mu
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def log_density(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Array:
        shape, ratio = 1 / dispersion, y / mu
        # Stirling's series takes over where the two large terms would cancel.
        stirling = 0.5 * np.log(shape / (2 * np.pi)) - 1 / (12 * shape)
        constant = np.where(shape < 1e4, shape * (np.log(shape) - 1) - scipy.special.gammaln(shape), stirling)
        return np.asarray(weights * (constant - shape * (ratio - 1 - np.log(ratio)) - np.log(y)))

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: float) -> Bounds:
        below = scipy.special.gammainc(weights / dispersion, weights * y / (dispersion * mu))
        return below, below

    def draw(self, mu: Array, weights: Any, dispersion: float, rng: np.random.Generator) -> Array | None:
        return np.asarray(rng.gamma(weights / dispersion, mu * dispersion / weights))

    def derivatives(self, observed: Observed, eta: Array) -> Derivatives:
        if type(self.link) is Log:
            ratio = np.exp(-eta)
            ratio *= observed.y
            score = weighted(ratio - 1, observed.weights)
            deviance = 2 * (score.sum(-1) - total_log(ratio, observed.weights))
            if _is_finite(deviance):
                return deviance, score, weighted(np.ones(eta.shape), observed.weights)
        return super().derivatives(observed, eta)


class InverseGaussian(Family):
    """Positive responses with variance μ³, on the link 1/μ² by default."""

    name = "inverse.gaussian"
    _variance_power = 3
    default_link = "1/mu^2"
    mean_range = (0.0, math.inf)
    includes_ends = False

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu * mu * mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray((y / mu - 1) ** 2 / y)

    def log_density(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Array:
        constant = np.log(2 * np.pi * dispersion) + 3 * np.log(y)
        return np.asarray(-0.5 * weights * (constant + self.unit_deviance(y, mu) / dispersion))

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: float) -> Bounds:
        shape = weights / dispersion
        root = np.sqrt(shape / y)
        reflected = np.exp(2 * shape / mu + scipy.special.log_ndtr(-root * (y / mu + 1)))
        below = scipy.special.ndtr(root * (y / mu - 1)) + reflected
        return below, below

    def draw(self, mu: Array, weights: Any, dispersion: float, rng: np.random.Generator) -> Array | None:
        return np.asarray(rng.wald(mu, weights / dispersion))


class NegativeBinomial(Family):
    """Over-dispersed counts with variance μ + μ²/θ, on the log link by default.

    Parameters
    ----------
    theta : float, optional
        Held at this value. Left out, it is estimated.
    link : str or Link, optional

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.families.NegativeBinomial(theta=2)
    Family: Negative Binomial(2)
    Link function: log
    """

    default_link = "log"
    mean_range = (0.0, math.inf)
    fixed_dispersion = counts = True

    def __init__(self, theta: float | None = None, link: str | Link | None = None) -> None:
        super().__init__(link)
        if theta is not None:
            check_number("theta", theta, 0)
        self.theta = math.nan if theta is None else float(theta)
        self.name = "Negative Binomial" + ("" if theta is None else f"({round(theta, 4):.15g})")

    @property
    def log_concave(self) -> bool:
        return self.link.name == "log"

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu + mu * mu / self.theta)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        if math.isnan(self.theta):  # with no one θ, predictions are scored as a Poisson count's
            return Poisson().unit_deviance(y, mu)
        log_ratio = np.log1p((y - mu) / (mu + self.theta))
        return np.asarray(2 * (scipy.special.rel_entr(y, mu) - (y + self.theta) * log_ratio))

    def log_density(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Array:
        theta = self.theta
        ways = -scipy.special.betaln(y + 1, theta) - np.log(y + theta)
        kernel = scipy.special.xlogy(y, mu / (mu + theta)) - theta * np.log1p(mu / theta)
        return np.asarray(weights * (ways + kernel))

    def starting_mean(self, y: Array, weights: Any) -> Array:
        return np.asarray(y + (y == 0) / 6)

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: float) -> Bounds:
        share = self.theta / (self.theta + mu)
        below = np.where(y > 0, scipy.special.betainc(self.theta, y, share), 0.0)
        return below, scipy.special.betainc(self.theta, y + 1, share)

    def draw(self, mu: Array, weights: Any, dispersion: float, rng: np.random.Generator) -> Array | None:
        return 1.0 * rng.poisson(rng.gamma(self.theta, mu / self.theta))


class Tweedie(Family):
    """Variance μ to a given power, on the log link by default. As in R, it then has no AIC.

    Parameters
    ----------
    power : float or None
        Above 1. Below 2 the response may hold exact zeros, as insurance losses do. None estimates it
        between 1 and 2, with the dispersion, by maximum likelihood.
    link : str or Link, optional

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.families.Tweedie(1.5)
    Family: Tweedie(1.5)
    Link function: log
    """

    default_link = "log"
    mean_range = (0.0, math.inf)

    def __init__(self, power: float | None, link: str | Link | None = None) -> None:
        super().__init__(link)
        if power is not None:
            check_number("power", power)
            if power < 1:
                raise GlmkitError(
                    f"Tweedie power={power!r} must be at least 1. For 0, use family='gaussian'."
                )
        self.power = self._variance_power = math.nan if power is None else float(power)
        self.name, self.is_glm = "Tweedie" if power is None else f"Tweedie({power:g})", power is not None
        self.includes_ends = not self.power >= 2

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu**self.power)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        power = self.power
        if power in (1, 2):
            return (Poisson() if power == 1 else Gamma()).unit_deviance(y, mu)
        # Capped, so that a response of 0 at a mean of 0 has no deviance.
        scaled = np.minimum(mu ** (1 - power), 1e300)
        saturated = y ** (2 - power) / ((1 - power) * (2 - power))
        return np.asarray(2 * (saturated - scaled * (y / (1 - power) - mu / (2 - power))))

    def starting_mean(self, y: Array, weights: Any) -> Array:
        return np.asarray(y + 0.1 * (y == 0))

    def _claims(self, mu: Array, dispersion: Any) -> tuple[Array, float, Array]:
        """Below a power of 2 the response is a Poisson number of gamma amounts: its mean, their shape and scale."""
        power = self.power
        rate, scale = (
            mu ** (2 - power) / (dispersion * (2 - power)),
            dispersion * (power - 1) * mu ** (power - 1),
        )
        return rate, (2 - power) / (power - 1), scale

    def probability_bounds(self, y: Array, mu: Array, weights: Any, dispersion: Any) -> Bounds | None:
        if not 1 < self.power < 2:
            return None
        rate, shape, scale = self._claims(mu, dispersion / weights)
        special, (numbers, spacing) = scipy.special, series_nodes(rate, np.sqrt(rate))
        chances = np.exp(special.xlogy(numbers, rate) - rate - special.gammaln(numbers + 1))
        through = np.exp(-rate) + spacing * (chances * special.gammainc(numbers * shape, y / scale)).sum(0)
        return np.where(y > 0, through, 0.0), through

    def draw(self, mu: Array, weights: Any, dispersion: Any, rng: np.random.Generator) -> Array | None:
        if not 1 < self.power < 2:
            return None
        rate, shape, scale = self._claims(mu, dispersion / weights)
        return rng.gamma(shape * rng.poisson(rate), scale)
