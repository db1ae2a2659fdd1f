"""The function that fits an elastic net, and what only its fits have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import NotAvailableError
from glmkit.families import FAMILIES
from glmkit.habits import checks_keywords
from glmkit.models.elastic_net.model import ElasticNetModel, net_of, penalty_path
from glmkit.plots import paths, style
from glmkit.plots.style import Axes, Figure
from glmkit.results.fit import Fit


@checks_keywords
def elastic_net(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    link: Any = None,
    l1_ratio: float = 1.0,
    penalty: float | None = None,
    unpenalised: str | Sequence[str] | None = None,
    seed: int | None = None,
    folds: Any = 10,
    rule: str = "min",
    weights: Any = None,
    freq_weights: Any = None,
    sampling_weights: Any = None,
    subset: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    cluster: Any = None,
    class_weight: str | dict[Any, float] | None = None,
) -> "ElasticNetFit":
    """Fit a lasso, a ridge regression or a mixture of the two, as R's glmnet does.

    It minimises ``deviance / (2 Σw) + penalty (l1_ratio ‖b‖₁ + (1 − l1_ratio) ‖b‖² / 2)``, where b are
    the slopes of the standardised columns. There may be more columns than rows.

    Parameters
    ----------
    formula, data, weights, freq_weights, sampling_weights, subset, offset, missing, impute, contrasts, class_weight
        As for `glm`.
    cluster : str or values, optional
        Groups that every fold keeps whole.
    family : {"gaussian", "binomial", "poisson", "gamma"} or Family
        Also ``gk.families.Tweedie(power)``, with the power given.
    link : str or Link, optional
        Each family has one on offer, which is the default: the log link for "gamma", unlike in `glm`.
    l1_ratio : float
        glmnet's `alpha`: 1 for the lasso, 0 for ridge regression.
    penalty : float, optional
        glmnet's `lambda`. Left out, it is chosen by cross-validation.
    unpenalised : str or list of str, optional
        Terms whose columns are left out of b, and so get no penalty: a label, a list of labels, or
        a formula such as ``"age + sex"``.
    seed : int, optional
        Makes the folds repeatable.
    folds : int, str or values
        The number of folds, which are stratified for a binomial response; or a column name or
        values that give each row's fold.
    rule : {"min", "1se"}
        The penalty with the least held-out deviance, or the largest within one standard error of it.

    Returns
    -------
    ElasticNetFit
        Its coefficients are on the columns' own scale.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), penalty=1)
    >>> fit.params[fit.params != 0].round(2).to_dict()
    {'(Intercept)': 35.31, 'cyl': -0.87, 'hp': -0.01, 'wt': -2.59}
    >>> fit = fit.update(family="gamma", penalty=0.2, unpenalised="am")
    >>> fit.params[fit.params != 0].index.tolist()
    ['(Intercept)', 'am']
    """
    return ElasticNetFit._called(ElasticNetModel(FAMILIES["gaussian"]), **locals())


class ElasticNetFit(Fit):
    """A penalised regression, as `elastic_net` returns it. It has no standard errors or tests."""

    _fitting_function = staticmethod(elastic_net)

    @property
    def _model(self) -> ElasticNetModel:
        return net_of(self._record)

    @property
    def penalty(self) -> float:
        """The penalty of this fit, given or chosen."""
        return self._model.fitted_penalty

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty."""
        return self._model.l1_ratio

    @property
    def penalty_min(self) -> float | None:
        """The penalty with the least held-out deviance, or None if the penalty was given."""
        return self._model.search.penalty("min") if self._model.search else None

    @property
    def penalty_1se(self) -> float | None:
        """The largest penalty within one standard error of that deviance, or None if the penalty was given."""
        return self._model.search.penalty("1se") if self._model.search else None

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row for each penalty on glmnet's grid, largest first."""
        path = penalty_path(self._record)
        values = np.column_stack([path.intercepts, path.slopes])[:, 1 - self._record.layout.intercept :]
        return pd.DataFrame(values, pd.Index(path.penalties, name="penalty", copy=True), self._labels.view())

    @property
    def path_scores(self) -> pd.DataFrame:
        """By penalty: ``nonzero deviance_explained`` and, if cross-validated, ``cv_deviance cv_std_error``."""
        path, search = penalty_path(self._record), self._model.search
        columns = {"nonzero": path.nonzero, "deviance_explained": path.deviance_explained}
        if search is not None:
            columns |= {"cv_deviance": search.mean, "cv_std_error": search.standard_error}
        return pd.DataFrame(columns, pd.Index(path.penalties, name="penalty", copy=True))

    def plot_path(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each coefficient against the log of the penalty, and mark this fit's penalty.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), seed=1)
        >>> ax = fit.plot_path()
        """
        path, names = penalty_path(self._record), self._record.names[self._record.layout.intercept :]
        return paths.plot_paths(path.penalties, path.slopes, names, chosen=self.penalty, ax=ax)

    def plot_validation(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out deviance against the log of the penalty, and mark the two choices.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), seed=1)
        >>> ax = fit.plot_validation()
        """
        if (search := self._model.search) is None:
            raise NotAvailableError(
                "plot_validation() comes from cross-validation, and this fit's penalty was given. "
                "Use fit.update(penalty=None)."
            )
        curve = search.path.penalties, search.mean, search.standard_error, search.path.nonzero
        least, simpler = search.minimum, search.one_standard_error
        return paths.plot_validation(*curve, minimum=least, one_standard_error=simpler, ax=ax)

    def plot(self) -> "Figure":  # type: ignore[override]
        """Draw the path and, if the penalty was chosen, the held-out deviance beside it.

        Examples
        --------
        >>> import glmkit as gk
        >>> len(gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), seed=1).plot().axes)
        2
        """
        penalty_path(self._record)  # a fit without a path is refused before a figure opens
        figure, panels = style.panels(1 if self._model.search is None else 2, size=(6.4, 4.8))
        for draw, ax in zip((self.plot_path, self.plot_validation), panels, strict=False):
            draw(ax)
        return figure
