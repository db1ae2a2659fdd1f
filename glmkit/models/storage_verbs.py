"""Storage verbs."""

from glmkit.models.base import Fit


class StorageVerbs(Fit):
    """Storage verbs."""
