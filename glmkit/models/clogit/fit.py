"""The function that fits a conditional logistic regression."""

from typing import Any

import pandas as pd

from glmkit.families import FAMILIES
from glmkit.fitting import prediction_table
from glmkit.habits import checks_keywords
from glmkit.models.clogit.model import Clogit
from glmkit.results.fit import Fit


@checks_keywords
def clogit(
    formula: str,
    data: Any,
    *,
    freq_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cluster: Any = None,
    max_iter: int = 100,
) -> "ClogitFit":
    """Fit a logistic regression to matched sets by the exact conditional likelihood, as R's `clogit` does.

    Parameters
    ----------
    formula : str
        Such as ``"case ~ x + strata(set)"``. A set may have any numbers of cases and controls, also as
        ``cbind(cases, controls)``.
    freq_weights : str or values, optional
        How many members of its set each row stands for.
    cluster : str or values, optional
        Groups of whole sets that may be correlated, such as the choices of one person.
    data, subset, offset, missing, impute, contrasts, max_iter
        As for `glm`.

    Returns
    -------
    ClogitFit

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.clogit("case ~ spontaneous + induced + strata(stratum)", gk.datasets.load("infert"))
    >>> fit.params.round(3).to_dict()
    {'spontaneous': 1.986, 'induced': 1.409}
    """
    return ClogitFit._called(Clogit(FAMILIES["binomial"]), **locals())


class ClogitFit(Fit):
    """A conditional logistic regression, as `clogit` returns it. Its `deviance` is −2 `llf`."""

    _fitting_function = staticmethod(clogit)

    def predict(
        self,
        data: Any = None,
        *,
        type: str = "response",
        se_fit: bool = False,
        interval: str | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        offset: Any = None,
        unseen: str = "raise",
    ) -> pd.Series | pd.DataFrame:
        """Predict which rows of each set are its cases.

        Parameters
        ----------
        type : {"response", "link", "terms", "class"}
            "response" is a row's probability of being a case, given the number of cases in its set. That is
            counted from the response if the data hold it, and is otherwise 1. "link" is the log odds ratio
            against a row whose columns are all 0, and needs no sets.
        data, se_fit, interval, level, threshold, offset, unseen
            As for `GlmFit.predict`. Only "link" and "terms" have errors.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.clogit("case ~ spontaneous + strata(stratum)", gk.datasets.load("infert"))
        >>> fit.predict({"spontaneous": [0, 1, 2], "stratum": [1, 1, 1]}).round(3).tolist()
        [0.068, 0.22, 0.713]
        """
        arguments = dict(locals())
        return prediction_table.predict(
            arguments.pop("self")._record, **arguments, random=type in ("response", "class")
        )
