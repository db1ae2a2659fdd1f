"""Generalised linear models from R formulas, with R's tables."""

from glmkit import datasets, families
from glmkit.errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    GlmkitError,
    GlmkitWarning,
    LimitError,
    ModelFileError,
    NotAvailableError,
    SeparationWarning,
)
from glmkit.evaluation.confusion import confusion_matrix
from glmkit.evaluation.predictors import plot_predictors
from glmkit.evaluation.roc import roc
from glmkit.evaluation.screen import screen
from glmkit.evaluation.split import split
from glmkit.models.classes import multinomial, ordinal
from glmkit.models.comparison import compare
from glmkit.models.elastic_net import elastic_net
from glmkit.models.glm import glm, lm
from glmkit.models.likelihood_fit import anova
from glmkit.models.matrix import model_matrix
from glmkit.models.storage import load
from glmkit.models.validation import cross_validate
from glmkit.report.table import Table

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "FormulaError",
    "GlmkitError",
    "GlmkitWarning",
    "LimitError",
    "ModelFileError",
    "NotAvailableError",
    "SeparationWarning",
    "Table",
    "anova",
    "compare",
    "confusion_matrix",
    "cross_validate",
    "datasets",
    "elastic_net",
    "families",
    "glm",
    "lm",
    "load",
    "model_matrix",
    "multinomial",
    "ordinal",
    "plot_predictors",
    "roc",
    "screen",
    "split",
]
