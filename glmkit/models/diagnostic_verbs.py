"""Diagnostic verbs."""

from glmkit.models.base import Fit


class DiagnosticVerbs(Fit):
    """Diagnostic verbs."""


class GlmDiagnosticVerbs(Fit):
    """Diagnostics that need one residual for each row."""
