"""Translates families and links between glmkit and statsmodels."""

import copy
import math
from typing import Any

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import NotAvailableError
from glmkit.families import distributions
from glmkit.families.family import Family
from glmkit.families.links import LINKS, Link, Power

# statsmodels' class for each built-in link. Only three differ in name from glmkit's.
_LINK_CLASSES = {name: type(link).__name__ for name, link in LINKS.items()}
_LINK_CLASSES |= {"cauchit": "Cauchy", "inverse": "InversePower", "1/mu^2": "InverseSquared"}
_SHARED_FAMILIES = ("Gaussian", "Binomial", "Poisson", "Gamma", "InverseGaussian")
_MEANS = np.array([0.01, 0.15, 0.4, 0.7, 0.95, 1.5, 4, 30, 1000])  # where functions are compared


def _built_in(kind: type) -> bool:
    return kind.__module__.startswith("statsmodels.genmod.families")


def _agree(left: Any, right: Any, tolerance: float = 1e-9) -> bool:
    return bool(np.allclose(left, right, tolerance, 0))


class _BorrowedLink(Link):
    """A statsmodels link that has no equivalent in glmkit."""

    def __init__(self, link: Any) -> None:
        self.borrowed = copy.deepcopy(link)
        name = type(link).__name__.lower()
        # Under a built-in link's name it would be mistaken for that link.
        self.name = f"custom {name}" if name in LINKS else name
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
        self.borrowed, self.name = copy.deepcopy(family), type(family).__name__
        if self.name.lower() in map(str.lower, (*_SHARED_FAMILIES, "NegativeBinomial", "Tweedie")):
            self.name = f"custom {self.name}"
        self.mean_range = (float(family.valid[0]), float(family.valid[1]))
        self.ancestors = {base.__name__ for base in type(family).__mro__ if _built_in(base)}
        # These are the families whose dispersion statsmodels fixes.
        self.fixed_dispersion = bool(self.ancestors & {"Binomial", "Poisson", "NegativeBinomial"})
        if "Binomial" in self.ancestors:
            self.mean_range, self.borrowed.n = (0.0, 1.0), 1  # a fit there leaves its trials in n

    def variance(self, mu: Array) -> Array:
        return np.asarray(self.borrowed.variance(mu))

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(self.borrowed.resid_dev(np.broadcast_to(y, mu.shape), mu) ** 2)


def is_from_statsmodels(value: object) -> bool:
    return any(map(_built_in, type(value).__mro__))


@quietly
def link_from_statsmodels(link: Any) -> Link:
    name = type(link).__name__
    twin = next((LINKS[ours] for ours, theirs in _LINK_CLASSES.items() if name == theirs), None)
    if _built_in(type(link)):
        if hasattr(link, "power"):
            twin = LINKS.get((power := Power(link.power)).name, power)
        if twin is not None and _agree(link.inverse(eta := np.array([0.2, 0.9, 2.0])), twin.inverse(eta)):
            return twin
    return _BorrowedLink(link)


@quietly
def family_from_statsmodels(family: Any) -> Family:
    """The family that behaves as this one does. Its class says too little, as its parts can be replaced."""
    own, name = _BorrowedFamily(family), type(family).__name__
    low, high = own.mean_range
    mu = _MEANS[(low < _MEANS) & (high > _MEANS)]
    if len(mu) < 2:
        ends = low if low > -math.inf else high - 10, high if high < math.inf else low + 10
        mu = np.linspace(*ends, 5)[1:-1]
    variance, y, step = own.variance(mu), np.roll(mu, 1), 1e-5 * mu
    # statsmodels' __init__ hides a subclass's variance behind its own, so the two may differ.
    users = (vars(base) for base in type(family).__mro__ if not _built_in(base))
    written: Any = next((names["variance"] for names in users if "variance" in names), None)
    written = written.__get__(family) if hasattr(written, "__get__") else written
    if written is not None and not _agree(written(mu), variance):
        raise NotAvailableError(
            f"The class {name} defines a variance that statsmodels' __init__ replaces, so it is unclear which "
            "is meant. Subclass gk.families.Family, with variance and unit_deviance."
        )
    weighs = "weights" not in vars(family) and type(family).weights.__module__.startswith("statsmodels.")
    weighs = weighs or _agree(family.weights(mu) * family.link.deriv(mu) ** 2 * variance, 1)
    slope = (own.unit_deviance(y, mu + step) - own.unit_deviance(y, mu - step)) / (2 * step)
    ratios = (slope * variance / (2 * (mu - y)))[np.isfinite(slope) & (variance > 0)]
    if weighs and len(ratios) and _agree(ratios, 1, 1e-3):  # else variance and deviance have different optima
        twin: Family = own
        if _built_in(type(family)) and _built_in(type(family.variance)):
            if name == "NegativeBinomial":
                twin = distributions.NegativeBinomial(1 / family.alpha, own.link)
            elif name == "Tweedie":
                twin = distributions.Tweedie(family.var_power, own.link)
            elif name in _SHARED_FAMILIES:
                twin = getattr(distributions, name)(own.link)
        return twin if _agree(twin.variance(mu), variance) else own
    power = round(math.log2(abs(own.variance(np.array([2.0])).item()) or 1), 12)
    continuous = own.ancestors & {"Gaussian", "Gamma", "InverseGaussian"}
    if weighs and continuous and power >= 1 and _agree(variance, mu**power):
        return distributions.Tweedie(power, own.link)  # which has the deviance that goes with this variance
    raise NotAvailableError(
        f"The variance of this statsmodels {name} family does not go with its deviance or its weights, as "
        "happens when variance, alpha or var_power is changed afterwards. Make a new family with the value "
        "you want, or subclass gk.families.Family, with variance and unit_deviance."
    )


def family_to_statsmodels(family: Family) -> Any:
    from statsmodels.genmod import families

    if isinstance(family.link, _BorrowedLink):
        link = family.link.borrowed
    elif family.link.name in _LINK_CLASSES:
        link = getattr(families.links, _LINK_CLASSES[family.link.name])()
    elif isinstance(family.link, Power):
        link = families.links.Power(family.link.power)
    else:
        raise NotAvailableError(f"statsmodels has no link like {family.link.name!r}. Use a built-in link.")
    shared = [name for name in _SHARED_FAMILIES if isinstance(family, getattr(distributions, name))]
    if isinstance(family, _BorrowedFamily):
        theirs = copy.deepcopy(family.borrowed)
        theirs.links = [type(link)]
        theirs.link = link  # link= may have replaced its own
    elif isinstance(family, distributions.NegativeBinomial):
        theirs = families.NegativeBinomial(link, alpha=1 / family.theta, check_link=False)
    elif isinstance(family, distributions.Tweedie):
        theirs = families.Tweedie(link, var_power=family.power, check_link=False)
    elif shared:
        theirs = getattr(families, shared[0])(link, check_link=False)
    else:
        raise NotAvailableError(f"statsmodels has no family like {family.name!r}. Use a built-in family.")
    theirs.safe_links = [type(link)]  # else it warns of a link that the fit has already kept in range
    return theirs
