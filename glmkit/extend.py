"""What it takes to add a model from outside the package. The manual's page on architecture shows how."""

from typing import Any

from glmkit.engine.likelihood import Directions, Likelihood, Margin, RowLikelihood
from glmkit.fitting.model import Model
from glmkit.results.fit import Fit

__all__ = ["Directions", "Fit", "Likelihood", "Margin", "Model", "RowLikelihood", "fit"]


def fit(model: Model, formula: str, data: Any, **arguments: Any) -> Fit:
    """Fit any model.

    Parameters
    ----------
    model : Model
    formula, data
        As for `glmkit.glm`.
    **arguments
        The model's own fields, and the arguments that `glmkit.glm` shares with all models, such as `cluster`.

    Examples
    --------
    >>> import glmkit as gk
    >>> from glmkit.models.lm.model import Lm
    >>> round(gk.extend.fit(Lm(gk.families.Gaussian()), "mpg ~ wt", gk.datasets.load("mtcars")).aic, 2)
    166.03
    """
    Fit._check_arguments(model, arguments)
    return Fit._called(model, formula, data, **arguments)
