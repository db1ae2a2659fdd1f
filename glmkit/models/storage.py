"""Loads a saved model as a fit of its own kind."""

import os
from collections.abc import Mapping
from typing import Any

from glmkit.models.classes import MultinomialFit, OrdinalFit
from glmkit.models.elastic_net import ElasticNetFit
from glmkit.models.glm import GlmFit, LmFit

FIT_CLASSES: dict[str, Any] = {
    "glm": GlmFit,
    "lm": LmFit,
    "multinomial": MultinomialFit,
    "ordinal": OrdinalFit,
    "elastic_net": ElasticNetFit,
}


def load(path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Any:
    """Read a model that `save` wrote. No code is run from the file, whatever it holds.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        By name, any functions of your own that the formula calls, and any family or link of your own.

    Returns
    -------
    fit
        Of the kind that was saved. It prints and predicts as the original did; a verb that needs
        the rows raises `NotAvailableError`, and ``update(data=...)`` fits it again.

    Raises
    ------
    ModelFileError
        If the file is missing, damaged, of another kind or from a newer release.

    Examples
    --------
    >>> import glmkit as gk
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).save(f"{folder}/model.json")
    ...     loaded = gk.load(f"{folder}/model.json")
    >>> loaded.predict({"wt": [3.0]}).round(2).tolist()
    [21.25]
    """
    from glmkit.fitting import saved

    record, steps = saved.load(path, functions)
    kind = FIT_CLASSES[record.recipe.model]
    return kind(record) if steps is None else kind(record, steps)
