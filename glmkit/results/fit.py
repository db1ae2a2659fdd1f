"""A fitted model with every verb. A verb that its model cannot offer says why."""

import os
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glmkit.errors import NotAvailableError
from glmkit.habits import OF_FITS, Absent
from glmkit.inference.tables.printout import printout_of
from glmkit.report.table import Report
from glmkit.results.diagnostics import DiagnosticVerbs
from glmkit.results.effects import EffectVerbs
from glmkit.results.likelihood import LikelihoodVerbs
from glmkit.results.resampling import ResamplingVerbs
from glmkit.results.scoring import ScoringVerbs

# Where to find what only some fits have.
_ELSEWHERE = {
    "fits of gk.lm. glance() has this fit's pseudo-R²": ("rsquared", "rsquared_adj"),
    "mixed models, as gk.lmer and gk.glmer fit them": (
        *("variance_components", "random_effects", "plot_random_effects"),
        *("icc", "singular", "ranova"),
    ),
    "fits of gk.lm and gk.glm with effects after a |. A mixed model's are its params": ("fixed_effects",),
    "fits of gk.ordinal": ("test_proportional_odds",),
    "fits that gk.pool gives": ("fits", "fraction_missing"),
    "fits of gk.gee": ("working_correlation",),
    "fits of gk.elastic_net, which have a penalty": (
        *("penalty", "l1_ratio", "penalty_min", "penalty_1se"),
        *("path", "path_scores", "plot_path", "plot_validation"),
    ),
}


class _Absent(NotAvailableError, AttributeError):
    """A refusal that `hasattr` understands."""


class Fit(LikelihoodVerbs, DiagnosticVerbs, EffectVerbs, ScoringVerbs, ResamplingVerbs):
    """A fitted model. It is immutable, and owns a snapshot of its data."""

    if not TYPE_CHECKING:  # a misspelt attribute stays an error of type

        def __getattr__(self, name):
            for owners, names in _ELSEWHERE.items():
                if name in names:
                    raise _Absent(f"{name} belongs to {owners}.")
            if name in OF_FITS:
                raise Absent(f"A fit has no {name}. Use {OF_FITS[name]}.")
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self
            )

    def summary(self) -> Report:
        """R's summary, followed by the event, the variables that cost rows, and any caveat.

        Returns
        -------
        Report
            It prints itself and exports as a table does; ``to_frame()`` gives the coefficients.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial").summary()
        Call:
        glm(formula = am ~ wt, family = binomial)
        ...
                    Estimate Std. Error z value Pr(>|z|)
        (Intercept)   12.040      4.510   2.670  0.00759 **
        wt            -4.024      1.436  -2.801  0.00509 **
        ...
        """
        return printout_of(self._record).summary()

    def tidy(
        self,
        exponentiate: bool = False,
        conf_int: bool = False,
        level: float = 0.95,
        method: str | None = None,
    ) -> pd.DataFrame:
        """One row for each coefficient.

        Parameters
        ----------
        exponentiate : bool
            Give odds or rate ratios. The standard error stays on the link scale.
        conf_int : bool
            Add the intervals of `confint`.
        level : float
            Their coverage.
        method : {"profile", "wald"}, optional
            As in `confint`.

        Returns
        -------
        DataFrame
            ``term estimate std_error statistic p_value [conf_low conf_high]``; of an elastic net, the first two.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.tidy(exponentiate=True, conf_int=True).round(3)
                  term  estimate  std_error  statistic  p_value  conf_low  conf_high
        0  (Intercept)     0.337      0.215     -5.062    0.000     0.218      0.507
        1        smoke     2.022      0.320      2.203    0.028     1.082      3.801
        """
        return printout_of(self._record).tidy(exponentiate, conf_int, level, method)

    def glance(self) -> pd.DataFrame:
        """One row: deviances, AIC, BIC, and McFadden's and Nagelkerke's R² (for `lm`, R² and F).

        An elastic net gives its penalty, the number of slopes that are not zero, and the deviance.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.glance()[["aic", "nobs", "mcfadden_r2"]].round(3)
              aic  nobs  mcfadden_r2
        0  23.176    32        0.556
        """
        with np.errstate(all="ignore"):
            return pd.DataFrame([printout_of(self._record).glance()])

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
        from glmkit.storage import file

        file.save(self._record, path)
