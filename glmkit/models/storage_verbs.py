"""Saving, which every fit offers."""

import os

from glmkit.models.base import Fit


class StorageVerbs(Fit):
    """The verb that writes a model file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as versioned JSON that holds no rows of the data. `glmkit.load` reads it.

        Parameters
        ----------
        path : str or path
            An existing file is replaced in one step, and stays whole if saving fails.

        Examples
        --------
        >>> import glmkit as gk
        >>> import tempfile
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/model.json")
        ...     gk.load(f"{folder}/model.json").formula
        'am ~ wt'
        """
        from glmkit.fitting import saved

        saved.save(self._record, vars(self).get("_steps"), path)
