"""The functions that fit zero-inflated and hurdle models."""

from typing import Any

from glmkit.families import FAMILIES
from glmkit.habits import checks_keywords
from glmkit.models.zeros.model import HurdleModel, ZeroInflated
from glmkit.results.fit import Fit


@checks_keywords
def zero_inflated(
    formula: str,
    data: Any,
    family: Any = "poisson",
    *,
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
    strata: Any = None,
    fpc: Any = None,
    start: Any = None,
    max_iter: int = 100,
) -> "ZeroInflatedFit":
    """Fit a mixture of a count and excess zeros, as pscl's ``zeroinfl`` does.

    Parameters
    ----------
    formula : str
        ``"y ~ x | z"`` has the terms of the log of the count's mean, and then those of the log odds of an
        excess zero. Without a ``|`` both parts get the terms. An offset belongs to the count alone, unlike in pscl.
    family : {"poisson", "negative_binomial"}
    weights : str or values, optional
        Whole numbers multiply each row's log-likelihood. Fractions are sampling weights.
    cov_type : {"model", "HC0", "HC1"}
    data, freq_weights, sampling_weights, subset, offset, missing, impute, contrasts
        As for `glm`.
    cluster, strata, fpc, start, max_iter
        As for `glm`.

    Returns
    -------
    ZeroInflatedFit
        Its coefficients and terms are named ``count_x`` and ``zero_z``. `predict` gives the overall mean;
        with ``type="count"`` the count's mean, and with ``type="zero"`` the probability of an excess zero.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.zero_inflated("art ~ ment | ment", gk.datasets.load("biochemists"))
    >>> fit.params.round(3).to_dict()
    {'count_(Intercept)': 0.542, 'count_ment': 0.018, 'zero_(Intercept)': -0.634, 'zero_ment': -0.127}
    """
    return ZeroInflatedFit._called(ZeroInflated(FAMILIES["poisson"]), **locals())


@checks_keywords
def hurdle(
    formula: str,
    data: Any,
    family: Any = "poisson",
    *,
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
    strata: Any = None,
    fpc: Any = None,
    start: Any = None,
    max_iter: int = 100,
) -> "HurdleFit":
    """Fit a logistic model of whether a count is above 0, and a truncated one of its size, as pscl's ``hurdle`` does.

    Parameters
    ----------
    formula : str
        ``"y ~ x | z"`` has the terms of the count, and then those of the log odds that it is above 0.
    family, data, weights, freq_weights, sampling_weights, subset, offset, missing, impute, contrasts
        As for `zero_inflated`.
    cov_type, cluster, strata, fpc, start, max_iter
        As for `zero_inflated`.

    Returns
    -------
    HurdleFit
        `predict` gives the overall mean. As in pscl, that is the product of ``type="count"``, the count's mean
        before truncation, and ``type="zero"``, the ratio of the two parts' probabilities of a count above 0.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.hurdle("art ~ ment", gk.datasets.load("biochemists"))
    >>> fit.params.round(3).to_dict()
    {'count_(Intercept)': 0.539, 'count_ment': 0.019, 'zero_(Intercept)': 0.249, 'zero_ment': 0.081}
    """
    return HurdleFit._called(HurdleModel(FAMILIES["poisson"]), **locals())


class ZeroInflatedFit(Fit):
    """A zero-inflated count model, as `zero_inflated` returns it."""

    _fitting_function = staticmethod(zero_inflated)


class HurdleFit(Fit):
    """A hurdle count model, as `hurdle` returns it."""

    _fitting_function = staticmethod(hurdle)
