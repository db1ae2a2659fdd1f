"""The function that fits a multinomial logit."""

from typing import Any

from glmkit.habits import checks_keywords
from glmkit.models.multinomial.model import Multinomial
from glmkit.results.fit import Fit


@checks_keywords
def multinomial(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    cluster: Any = None,
    strata: Any = None,
    fpc: Any = None,
    class_weight: str | dict[Any, float] | None = None,
    start: Any = None,
    max_iter: int = 100,
) -> "MultinomialFit":
    """Fit a multinomial logit: the log odds of each class against the first.

    Parameters
    ----------
    formula : str
        The response is a class, or ``cbind(a, b, c)`` with a count for each class.
    data, freq_weights, missing, impute, contrasts, cluster, class_weight, start, max_iter
        As for `glm`.
    sampling_weights, subset, strata, fpc
        As for `glm`.
    weights : str or values, optional
        As in R's nnet, whole numbers count cases. Fractions are sampling weights.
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
    return MultinomialFit._called(Multinomial(), **locals())


class MultinomialFit(Fit):
    """A multinomial logit, as `multinomial` returns it."""

    _fitting_function = staticmethod(multinomial)
