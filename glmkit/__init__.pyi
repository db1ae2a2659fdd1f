from . import datasets, families
from .errors import (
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
from .evaluation.confusion import confusion_matrix
from .evaluation.predictors import plot_predictors
from .evaluation.roc import roc
from .evaluation.screen import screen
from .evaluation.split import split
from .models.classes import multinomial, ordinal
from .models.comparison import compare
from .models.elastic_net import elastic_net
from .models.glm import glm, lm
from .models.likelihood_fit import anova
from .models.matrix import model_matrix
from .models.storage import load
from .models.validation import cross_validate
from .report.table import Table

__version__: str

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
