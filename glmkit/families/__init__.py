"""Distributions and links. Subclass `Family` or `Link` to add your own."""

from typing import Any

from glmkit.errors import GlmkitError, check_choice, warn
from glmkit.families import bridge
from glmkit.families.distributions import (
    Binomial,
    Categorical,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
)
from glmkit.families.family import Family
from glmkit.families.further import Beta, BetaBinomial, Quasi, TruncatedNegativeBinomial, TruncatedPoisson
from glmkit.families.links import (
    LINKS,
    Cauchit,
    CLogLog,
    Identity,
    Inverse,
    InverseSquare,
    Link,
    Log,
    Logit,
    LogLog,
    Power,
    Probit,
    Sqrt,
)

__all__ = [
    "FAMILIES",
    "LINKS",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "CLogLog",
    "Categorical",
    "Cauchit",
    "Family",
    "Gamma",
    "Gaussian",
    "Identity",
    "Inverse",
    "InverseGaussian",
    "InverseSquare",
    "Link",
    "Log",
    "LogLog",
    "Logit",
    "NegativeBinomial",
    "Poisson",
    "Power",
    "Probit",
    "Quasi",
    "QuasiBinomial",
    "QuasiPoisson",
    "Sqrt",
    "TruncatedNegativeBinomial",
    "TruncatedPoisson",
    "Tweedie",
]

FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "inverse_gaussian": InverseGaussian(),
    "quasibinomial": QuasiBinomial(),
    "quasipoisson": QuasiPoisson(),
    "negative_binomial": NegativeBinomial(),
    "beta": Beta(),
    "beta_binomial": BetaBinomial(),
    "truncated_poisson": TruncatedPoisson(),
    "truncated_negative_binomial": TruncatedNegativeBinomial(),
    "quasi": Quasi(),
}
_ELSEWHERE = {
    **dict.fromkeys(["nbinom2", "nb", "negbin", "negbinomial", "nbinom"], " Use 'negative_binomial'."),
    "nbinom1": " For a variance in proportion to the mean, use 'quasipoisson'.",
    "truncated_nbinom2": " Use 'truncated_negative_binomial'.",
    "beta_family": " Use 'beta'.",
    "normal": " Use 'gaussian'.",
    **dict.fromkeys(["logit", "logistic", "bernoulli"], " Use 'binomial'."),
    "tweedie": " Use gk.families.Tweedie(1.5), or Tweedie(None) to estimate the power.",
    "multinomial": " Use gk.multinomial.",
    "lognormal": " Fit log(y) with gk.lm.",
}
_R_SPELLINGS = {"Gamma": "gamma", "inverse.gaussian": "inverse_gaussian", "betabinomial": "beta_binomial"}


def as_family(family: Any, link: Any = None) -> Family:
    """The family that a `family=` and a `link=` argument mean."""
    if isinstance(family, type) or isinstance(link, type):
        given = family if isinstance(family, type) else link
        raise GlmkitError(f"{given.__name__} is a class. Call it, as in {given.__name__}().")
    if isinstance(family, Family):
        chosen = family
    elif not isinstance(family, str) and bridge.is_from_statsmodels(family):
        chosen = bridge.family_from_statsmodels(family)
    else:
        name = _R_SPELLINGS.get(family, family) if isinstance(family, str) else family
        check_choice("family", name, FAMILIES, _ELSEWHERE)
        chosen = FAMILIES[name]
    if link is None:
        return chosen
    linked = chosen.with_link(
        bridge.link_from_statsmodels(link) if bridge.is_from_statsmodels(link) else link
    )
    if chosen.link.name not in (linked.link.name, chosen.with_link(chosen.default_link).link.name):
        warn(f"link={linked.link.name!r} replaces the family's own {chosen.link.name} link. Give only one.")
    return linked
