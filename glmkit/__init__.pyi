from . import datasets, extend, families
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
from .models.elastic_net.fit import elastic_net
from .models.glm.fit import glm
from .models.lm.fit import lm
from .models.loading import load
from .models.multinomial.fit import multinomial
from .models.ordinal.fit import ordinal
from .report.table import Table
from .results.comparison import anova, compare
from .results.matrix import model_matrix
from .results.validation import cross_validate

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
    "extend",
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
