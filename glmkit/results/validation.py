"""Cross-validation of fits, and of scikit-learn estimators beside them."""

from collections.abc import Mapping, Sequence
from typing import Any

from glmkit.errors import GlmkitError
from glmkit.evaluation import cross_validation
from glmkit.evaluation.resamples import CrossValidation
from glmkit.habits import checks_keywords
from glmkit.results.fit import Fit


def _entry(name: Any, model: Any) -> Any:
    if isinstance(model, Fit):
        return model._record
    if not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise GlmkitError(
            f"The model {name!r} is a {type(model).__name__}. Give a glmkit fit or a scikit-learn estimator."
        )
    return model


@checks_keywords
def cross_validate(
    models: Any,
    *,
    folds: Any = 10,
    repeats: int = 1,
    groups: Any = None,
    threshold: float = 0.5,
    positive: Any = None,
    metrics: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> CrossValidation:
    """Score models on rows that they were not trained on, all on the same folds of the same rows.

    Each fold repeats a fit's whole recipe: imputation, scaling, knots, `step` and the choice of
    penalty. Every held-out row gets a prediction. A level that the training rows lack counts as
    their commonest one, and a fold that cannot be fitted predicts the naive baseline. One warning
    and the printout report such folds.

    Parameters
    ----------
    models : fit, or dict of fits and scikit-learn estimators
        The fits share their data and response. If they use different rows, all are trained and scored
        on those in common. An estimator is cloned, and gets the first fit's model matrix.
    folds : int, str, Series or array
        How many folds to deal, stratified for classes. Or each row's fold: a column's name, a Series
        (matched by its index), or a label for each of the data's rows or for each row used.
    repeats : int
        How often to deal the folds afresh.
    groups : str, Series or array, optional
        Rows with the same label are held out together. Left out, the fits' own clusters are, and there
        are no more folds than clusters.
    threshold : float
        With two classes, the event is predicted where its probability is above this.
    positive : label, optional
        The class that counts as the event; the model's own unless given. Among more than two classes it
        is scored against all the others.
    metrics : str or list of str, optional
        The columns of the printed table. `scores` has every metric regardless.
    seed : int, optional
        Makes the folds repeatable, and any estimator that has no `random_state` of its own.

    Returns
    -------
    CrossValidation
        With `scores` (`model repeat fold` and the metrics of `evaluate`), the out-of-fold `predictions`
        and `plot`.

    Examples
    --------
    >>> import glmkit as gk
    >>> cars = gk.datasets.load("mtcars")
    >>> models = {"line": gk.lm("mpg ~ hp", cars), "curve": gk.lm("mpg ~ log(hp)", cars)}
    >>> scores = gk.cross_validate(models, folds=4, repeats=20, seed=1).scores
    >>> scores.groupby("model")["rmse"].mean().idxmin()
    'curve'
    """
    if isinstance(models, list | tuple):
        raise GlmkitError("Several models need names. Give a dict, such as {'small': fit1, 'large': fit2}.")
    named = models if isinstance(models, Mapping) else {"model": models}
    entries = {name: _entry(name, model) for name, model in named.items()}
    if not any(isinstance(model, Fit) for model in named.values()):
        raise GlmkitError("models holds no glmkit fit, which gives the data and the predictors. Add one.")
    return cross_validation.cross_validate(
        entries, folds, repeats, groups, threshold, seed, positive, metrics
    )
