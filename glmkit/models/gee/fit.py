"""The function that fits generalised estimating equations."""

from typing import Any, cast

import pandas as pd

from glmkit.families import FAMILIES
from glmkit.habits import checks_keywords
from glmkit.models.gee.correlation import STRUCTURES
from glmkit.models.gee.model import Gee
from glmkit.results.fit import Fit


@checks_keywords
def gee(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    cluster: Any,
    correlation: str = "exchangeable",
    time: Any = None,
    link: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cov_type: str = "model",
    strata: Any = None,
    fpc: Any = None,
    start: Any = None,
    tol: float = 1e-8,
    max_iter: int = 100,
) -> "GeeFit":
    """Fit a marginal model to clustered rows by generalised estimating equations, as R's `geeglm` does.

    The rows may come in any order, and visits may be missed. The errors are always a sandwich's.

    Parameters
    ----------
    cluster : str or values
        The groups of correlated rows, such as patients.
    correlation : {"exchangeable", "independence", "ar1", "unstructured"}
        The working correlation within a cluster. The last two need `time`.
    time : str or values, optional
        Each row's visit. Under "ar1", the distinct values that occur count as one step apart.
    sampling_weights : str or values, optional
        One for each cluster, unless the correlation is "independence".
    formula, data, family, link, weights, subset, offset, missing, impute, contrasts
        As for `glm`.
    cov_type, strata, fpc, start, tol, max_iter
        As for `glm`.

    Returns
    -------
    GeeFit

    Examples
    --------
    >>> import glmkit as gk
    >>> ohio = gk.datasets.load("ohio")
    >>> gk.gee("resp ~ age + smoke", ohio, "binomial", cluster="id").params.round(3).to_dict()
    {'(Intercept)': -1.88, 'age': -0.113, 'smoke': 0.265}
    """
    return GeeFit._called(Gee(FAMILIES["gaussian"]), **locals())


class GeeFit(Fit):
    """A marginal model, as `gee` returns it. Its `dispersion` is the estimated scale."""

    _fitting_function = staticmethod(gee)

    @property
    def working_correlation(self) -> pd.DataFrame:
        """The estimated correlations between the visits, or between the places in the largest cluster.

        It shows the first 1,000.
        """
        model = cast(Gee, self._record.model)
        assert model.estimated is not None
        alpha, visits = model.estimated.alpha, model.estimated.visits
        return pd.DataFrame(STRUCTURES[model.correlation].matrix(alpha, len(visits)), visits, visits)
