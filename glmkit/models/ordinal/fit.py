"""The function that fits a cumulative link model."""

from typing import Any

from glmkit.habits import checks_keywords
from glmkit.models.ordinal.model import Ordinal
from glmkit.models.ordinal.proportional import proportional_odds_table
from glmkit.report.table import Table
from glmkit.results.fit import Fit


@checks_keywords
def ordinal(
    formula: str,
    data: Any,
    *,
    link: str = "logit",
    nominal: str | None = None,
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
    class_weight: str | dict[Any, float] | None = None,
    start: Any = None,
    max_iter: int = 100,
) -> "OrdinalFit":
    """Fit a cumulative link model: link(P(Y ≤ k)) is threshold k less the linear predictor.

    Parameters
    ----------
    formula : str
        The response is a Categorical, numbers, or ``ordered(y, levels = c(...))``. Plain text has no order,
        and neither has an unordered Categorical whose levels are alphabetical.
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"}
    nominal : str, optional
        Such as ``"~ x"``: terms that have an effect of their own on each threshold, as in R's ``clm``.
        In tables of tests they are named ``nominal_x``.
    weights : str or values, optional
        As in R's polr, whole numbers count cases. Fractions are sampling weights.
    cov_type : {"model", "HC0", "HC1"}
    data, freq_weights, offset, missing, impute, contrasts, cluster, class_weight, start, max_iter
        As for `glm`.
    sampling_weights, subset, strata, fpc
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
    return OrdinalFit._called(Ordinal(), **locals())


class OrdinalFit(Fit):
    """A cumulative link model, as `ordinal` returns it."""

    _fitting_function = staticmethod(ordinal)

    def test_proportional_odds(self) -> Table:
        """Test, term by term, that the effect is the same at every threshold, as ``ordinal::nominal_test`` does.

        Returns
        -------
        Table
            ``Df``, ``LRT`` and ``Pr(>Chi)`` for making each term nominal. A robust fit gets Rao and Scott's tests.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.ordinal("Sat ~ Infl + Type + Cont", gk.datasets.load("housing"), weights="Freq")
        >>> fit.test_proportional_odds().to_frame()["LRT"].round(2).to_dict()
        {'Infl': 1.11, 'Type': 5.73, 'Cont': 2.44}
        """
        return proportional_odds_table(self._record)
