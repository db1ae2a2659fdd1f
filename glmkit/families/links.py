"""Link functions, on arrays or plain numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, quietly
from glmkit.errors import GlmkitError, check_number

Tails = tuple[Array, Array, Array, Array]


class Link(ABC):
    """The map from a mean to the linear predictor.

    A link of your own sets `name` and `mean_range` and defines the three abstract methods.

    Attributes
    ----------
    name : str
        As printed in summaries.
    mean_range : tuple of float
        The open interval of means on which the link is defined and monotone.

    Examples
    --------
    >>> import glmkit as gk
    >>> logit = gk.families.Logit()
    >>> float(logit(0.5)), float(logit.inverse(0))
    (0.0, 0.5)
    """

    name = "custom"
    mean_range = (-math.inf, math.inf)

    @abstractmethod
    def __call__(self, mu: Any) -> Any:
        """The linear predictor at the mean `mu`."""

    @abstractmethod
    def inverse(self, eta: Any) -> Any:
        """The mean at the linear predictor `eta`.

        Examples
        --------
        >>> import glmkit as gk
        >>> float(gk.families.Logit().inverse(0))
        0.5
        """

    @abstractmethod
    def derivative(self, eta: Any) -> Any:
        """The slope of the mean at the linear predictor `eta`.

        Examples
        --------
        >>> import glmkit as gk
        >>> float(gk.families.Logit().derivative(0))
        0.25
        """

    def tails(self, eta: Array) -> Tails:
        """For probabilities: log μ, log(1 − μ), μ′/μ and μ′/(1 − μ), which keep their digits far out.

        Examples
        --------
        >>> import glmkit as gk
        >>> import numpy as np
        >>> gk.families.Logit().tails(np.array([800.0]))[1].tolist()
        [-800.0]
        """
        mu, slope = self.inverse(eta), self.derivative(eta)
        lower, upper = np.maximum(mu, 1e-300), np.maximum(1 - mu, 1e-16)
        return np.log(lower), np.log(upper), slope / lower, slope / upper

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Logit(Link):
    """The log odds, log(μ / (1 − μ))."""

    name = "logit"
    mean_range = (0.0, 1.0)

    @quietly
    def __call__(self, mu: Any) -> Any:
        return np.log(np.divide(mu, np.subtract(1.0, mu)))

    def inverse(self, eta: Any) -> Any:
        return scipy.special.expit(eta)

    def derivative(self, eta: Any) -> Any:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2

    def tails(self, eta: Array) -> Tails:
        shared = np.log1p(np.exp(-np.abs(eta)))
        log_lower, log_upper = np.minimum(eta, 0) - shared, np.minimum(-eta, 0) - shared
        return log_lower, log_upper, np.exp(log_upper), np.exp(log_lower)


class Probit(Link):
    """The normal quantile of μ."""

    name = "probit"
    mean_range = (0.0, 1.0)

    def __call__(self, mu: Any) -> Any:
        return scipy.special.ndtri(mu)

    def inverse(self, eta: Any) -> Any:
        return scipy.special.ndtr(eta)

    @quietly
    def derivative(self, eta: Any) -> Any:
        return np.exp(-0.5 * np.square(eta)) / math.sqrt(2 * math.pi)

    def tails(self, eta: Array) -> Tails:
        # The smaller tail is ratio · exp(−η²/2), and the ratio never underflows.
        ratio = 0.5 * scipy.special.erfcx(np.abs(eta) * math.sqrt(0.5))
        exponent = -0.5 * eta * eta
        bell = np.exp(exponent)
        large = 1 - ratio * bell
        log_small, log_large = np.log(ratio) + exponent, np.log(large)
        height = 1 / math.sqrt(2 * math.pi)
        over_small, over_large = height / ratio, height * bell / large
        left = eta < 0
        log_lower, log_upper = np.where(left, log_small, log_large), np.where(left, log_large, log_small)
        over_lower = np.where(left, over_small, over_large)
        over_upper = np.where(left, over_large, over_small)
        return log_lower, log_upper, over_lower, over_upper


class CLogLog(Link):
    """The complementary log-log, log(−log(1 − μ))."""

    name = "cloglog"
    mean_range = (0.0, 1.0)

    @quietly
    def __call__(self, mu: Any) -> Any:
        return np.log(-np.log1p(np.negative(mu)))

    @quietly
    def inverse(self, eta: Any) -> Any:
        return -np.expm1(-np.exp(eta))

    @quietly
    def derivative(self, eta: Any) -> Any:
        eta = np.minimum(eta, 700)
        return np.exp(eta - np.exp(eta))

    def tails(self, eta: Array) -> Tails:
        hazard = np.exp(eta.clip(-300, 300))
        mu = -np.expm1(-hazard)
        return np.log(mu) + np.minimum(eta + 300, 0), -hazard, hazard * np.exp(-hazard) / mu, hazard


class LogLog(Link):
    """The log-log, −log(−log μ), which mirrors the complementary log-log."""

    name = "loglog"
    mean_range = (0.0, 1.0)

    @quietly
    def __call__(self, mu: Any) -> Any:
        return -np.log(-np.log(mu))

    @quietly
    def inverse(self, eta: Any) -> Any:
        return np.exp(-np.exp(np.negative(eta)))

    def derivative(self, eta: Any) -> Any:
        return CLogLog().derivative(np.negative(eta))

    def tails(self, eta: Array) -> Tails:
        log_upper, log_lower, over_upper, over_lower = CLogLog().tails(-eta)
        return log_lower, log_upper, over_lower, over_upper


class Cauchit(Link):
    """The Cauchy quantile of μ."""

    name = "cauchit"
    mean_range = (0.0, 1.0)

    @quietly
    def __call__(self, mu: Any) -> Any:
        centred = np.subtract(mu, 0.5)
        return np.tan(np.pi * centred) / (np.abs(centred) < 0.5)  # infinite at the ends

    def inverse(self, eta: Any) -> Any:
        return np.arctan2(1, np.negative(eta)) / np.pi

    @quietly
    def derivative(self, eta: Any) -> Any:
        return 1 / (np.pi * (1 + np.square(eta)))

    def tails(self, eta: Array) -> Tails:
        lower, upper, slope = self.inverse(eta), self.inverse(-eta), self.derivative(eta)
        return np.log(lower), np.log(upper), slope / lower, slope / upper


class Log(Link):
    """The logarithm of μ."""

    name = "log"
    mean_range = (0.0, math.inf)

    @quietly
    def __call__(self, mu: Any) -> Any:
        return np.log(mu)

    @quietly
    def inverse(self, eta: Any) -> Any:
        return np.exp(eta)

    def derivative(self, eta: Any) -> Any:
        return self.inverse(eta)

    def tails(self, eta: Array) -> Tails:
        upper = -np.expm1(eta)
        return eta, np.log(upper), np.ones_like(eta), np.exp(eta) / upper


class Power(Link):
    """μ raised to a power other than 0.

    Parameters
    ----------
    power : float
        The exponent. For 0, use `Log`.

    Examples
    --------
    >>> import glmkit as gk
    >>> float(gk.families.Power(0.25)(16))
    2.0
    """

    mean_range = (0.0, math.inf)

    def __init__(self, power: float) -> None:
        check_number("power", power)
        if power == 0:
            raise GlmkitError("power=0 is no link. Use link='log', which is its limit.")
        self.power = float(power)
        self.name = {1: "identity", -1: "inverse", 0.5: "sqrt", -2: "1/mu^2"}.get(power, f"mu^{power:g}")

    @quietly
    def __call__(self, mu: Any) -> Any:
        return np.multiply(mu, 1.0) ** self.power

    @quietly
    def inverse(self, eta: Any) -> Any:
        return np.multiply(eta, 1.0) ** (1 / self.power)

    @quietly
    def derivative(self, eta: Any) -> Any:
        return np.multiply(eta, 1.0) ** (1 / self.power - 1) / self.power

    def __repr__(self) -> str:
        return f"Power({self.power:g})" if type(self) is Power else super().__repr__()


class Identity(Power):
    """μ itself."""

    mean_range = (-math.inf, math.inf)

    def __init__(self) -> None:
        super().__init__(1)


class Inverse(Power):
    """1 / μ."""

    mean_range = (-math.inf, math.inf)

    def __init__(self) -> None:
        super().__init__(-1)

    @quietly
    def derivative(self, eta: Any) -> Any:
        return -1.0 / np.square(np.multiply(eta, 1.0))


class Sqrt(Power):
    """The square root of μ."""

    def __init__(self) -> None:
        super().__init__(0.5)


class InverseSquare(Power):
    """1 / μ²."""

    def __init__(self) -> None:
        super().__init__(-2)


_LINKS = (
    Logit(),
    Probit(),
    CLogLog(),
    LogLog(),
    Cauchit(),
    Log(),
    Identity(),
    Inverse(),
    Sqrt(),
    InverseSquare(),
)
LINKS: dict[str, Link] = {link.name: link for link in _LINKS}
# μ″/μ′ for each link that is the quantile function of a distribution.
DENSITY_SLOPES: dict[str, Callable[[Array], Array]] = {
    "logit": lambda x: -np.tanh(x / 2),
    "probit": np.negative,
    "cloglog": lambda x: -np.expm1(np.minimum(x, 300)),
    "loglog": lambda x: np.expm1(np.minimum(-x, 300)),
    "cauchit": lambda x: -2 * x / (1 + x * x),
}
