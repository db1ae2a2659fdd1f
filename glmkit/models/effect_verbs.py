"""Effect verbs."""

from glmkit.models.base import Fit


class EffectVerbs(Fit):
    """Effect verbs."""
