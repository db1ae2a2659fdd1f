"""Models for a response with several classes."""

from typing import Any

from glmkit.models.likelihood_fit import LikelihoodFit


def multinomial(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
    class_weight: str | dict[Any, float] | None = None,
    start: Any = None,
    max_iter: int = 100,
) -> "MultinomialFit":
    """Fit a multinomial logit: the log odds of each class against the first.

    Parameters
    ----------
    formula, data, freq_weights, missing, impute, contrasts, cluster, class_weight, start, max_iter
        As for `glm`.
    weights : str or values, optional
        As in R's nnet, they count cases.
    cov_type : {"model", "HC0", "HC1"}

    Returns
    -------
    MultinomialFit
        Its coefficients are named ``Class:term``, and `predict` gives a column for each class.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.multinomial("Sat ~ Infl", gk.datasets.load("housing"), weights="Freq")
    >>> fit.predict({"Infl": ["High"]}).round(3)
       Low  Medium  High
    0  0.2    0.22  0.58
    """
    return MultinomialFit._called("multinomial", **locals())


def ordinal(
    formula: str,
    data: Any,
    *,
    link: str = "logit",
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
    class_weight: str | dict[Any, float] | None = None,
    start: Any = None,
    max_iter: int = 100,
) -> "OrdinalFit":
    """Fit a cumulative link model: link(P(Y ≤ k)) is threshold k less the linear predictor.

    Parameters
    ----------
    formula : str
        The response is a Categorical, numbers, or ``ordered(y, levels = c(...))``. Plain text has no order.
    link : {"logit", "probit", "cloglog", "cauchit"}
    weights : str or values, optional
        As in R's polr, they count cases.
    cov_type : {"model", "HC0", "HC1"}
    data, freq_weights, offset, missing, impute, contrasts, cluster, class_weight, start, max_iter
        As for `glm`.

    Returns
    -------
    OrdinalFit
        Its coefficients are the slopes, and then thresholds named such as ``Low|Medium``.

    Examples
    --------
    >>> import glmkit as gk
    >>> gk.ordinal("Sat ~ Infl", gk.datasets.load("housing"), weights="Freq").params.round(3).to_dict()
    {'InflMedium': 0.564, 'InflHigh': 1.249, 'Low|Medium': -0.201, 'Medium|High': 0.948}
    """
    return OrdinalFit._called("ordinal", **locals())


class MultinomialFit(LikelihoodFit):
    """A multinomial logit, as `multinomial` returns it."""

    _fitting_function = staticmethod(multinomial)


class OrdinalFit(LikelihoodFit):
    """A cumulative link model, as `ordinal` returns it."""

    _fitting_function = staticmethod(ordinal)
