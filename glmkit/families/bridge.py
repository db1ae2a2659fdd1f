"""Translates families and links between glmkit and statsmodels."""

import math
import warnings
from typing import Any

import numpy as np

from glmkit.arrays import Array
from glmkit.errors import NotAvailableError
from glmkit.families import distributions
from glmkit.families.family import Family
from glmkit.families.links import LINKS, Link, Power

_LINK_CLASSES = {
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "cauchit": "Cauchy",
    "log": "Log",
    "identity": "Identity",
    "inverse": "InversePower",
    "sqrt": "Sqrt",
    "1/mu^2": "InverseSquared",
}
_SHARED_FAMILIES = ("Gaussian", "Binomial", "Poisson", "Gamma", "InverseGaussian")


class _BorrowedLink(Link):
    """A statsmodels link that glmkit has no twin of."""

    def __init__(self, link: Any) -> None:
        self.borrowed = link
        self.name = type(link).__name__.lower()
        with np.errstate(all="ignore"):
            far = link.inverse(np.array([-40.0, 40.0]))
        self.probability = bool(((far >= 0) & (far <= 1)).all())
        self.mean_range = (0.0, 1.0) if self.probability else (0.0, math.inf)

    def __call__(self, mu: Any) -> Any:
        eta = self.borrowed(mu)
        at_end = (mu == 0) | (mu == 1)  # statsmodels clips probabilities, which hides the infinite ends
        return np.where(at_end, np.sign(eta) * np.inf, eta) if self.probability else eta

    def inverse(self, eta: Any) -> Any:
        return self.borrowed.inverse(eta)

    def derivative(self, eta: Any) -> Any:
        return self.borrowed.inverse_deriv(eta)


class _BorrowedFamily(Family):
    """A user's own statsmodels family."""

    def __init__(self, family: Any) -> None:
        super().__init__(link_from_statsmodels(family.link))
        self.borrowed = family
        self.name = type(family).__name__
        self.mean_range = (float(family.valid[0]), float(family.valid[1]))
        ancestors = {base.__name__ for base in type(family).__mro__}
        self.fixed_dispersion = bool(ancestors & {"Binomial", "Poisson", "NegativeBinomial"})  # as it does
        if "Binomial" in ancestors:
            self.mean_range = (0.0, 1.0)

    def variance(self, mu: Array) -> Array:
        return np.asarray(self.borrowed.variance(mu))

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(self.borrowed.resid_dev(np.broadcast_to(y, mu.shape), mu) ** 2)


def is_from_statsmodels(value: object) -> bool:
    return any(base.__module__.startswith("statsmodels.genmod.families") for base in type(value).__mro__)


def link_from_statsmodels(link: Any) -> Link:
    for name, theirs in _LINK_CLASSES.items():
        if type(link).__name__ == theirs:
            return LINKS[name]
    if type(link).__name__ == "Power":
        power = Power(link.power)
        return LINKS.get(power.name, power)
    return _BorrowedLink(link)


def family_from_statsmodels(family: Any) -> Family:
    name, link = type(family).__name__, link_from_statsmodels(family.link)
    if name == "NegativeBinomial":
        return distributions.NegativeBinomial(1 / family.alpha, link)
    if name == "Tweedie":
        return distributions.Tweedie(family.var_power, link)
    if name in _SHARED_FAMILIES:
        shared: Family = getattr(distributions, name)(link)
        return shared
    return _BorrowedFamily(family)


def family_to_statsmodels(family: Family) -> Any:
    from statsmodels.genmod import families

    if isinstance(family, _BorrowedFamily):
        return family.borrowed
    if isinstance(family.link, _BorrowedLink):
        link = family.link.borrowed
    elif family.link.name in _LINK_CLASSES:
        link = getattr(families.links, _LINK_CLASSES[family.link.name])()
    elif isinstance(family.link, Power):
        link = families.links.Power(family.link.power)
    else:
        raise NotAvailableError(f"statsmodels has no link like {family.link.name!r}. Use a built-in link.")
    with warnings.catch_warnings(action="ignore"):  # it warns of links that it cannot keep in range
        if isinstance(family, distributions.NegativeBinomial):
            return families.NegativeBinomial(link, alpha=1 / family.theta, check_link=False)
        if isinstance(family, distributions.Tweedie):
            return families.Tweedie(link, var_power=family.power, check_link=False)
        for name in _SHARED_FAMILIES:
            if isinstance(family, getattr(distributions, name)):
                return getattr(families, name)(link, check_link=False)
    raise NotAvailableError(f"statsmodels has no family like {family.name!r}. Use a built-in family.")
