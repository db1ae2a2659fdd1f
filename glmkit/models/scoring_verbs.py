"""Scoring verbs."""

from glmkit.models.base import Fit


class ScoringVerbs(Fit):
    """Scoring verbs."""
