"""What the fit of any mixed model has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from glmkit import threads
from glmkit.arrays import quietly
from glmkit.covariance.covariance import critical_value
from glmkit.errors import GlmkitError, check_choice, check_number, listing, suggestion, warn_if_unused
from glmkit.fitting import prediction_table
from glmkit.inference import intervals
from glmkit.models.mixed.effects import RandomEffects
from glmkit.models.mixed.model import Mixed
from glmkit.models.mixed.profile import Quantity
from glmkit.models.mixed.space import triangle
from glmkit.models.mixed.structure import RandomTerms
from glmkit.models.mixed.tests import ranova
from glmkit.plots.caterpillar import caterpillar
from glmkit.report.progress import progress
from glmkit.report.table import Table
from glmkit.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class MixedFit(Fit):
    """A mixed model. Its `params`, `bse` and `pvalues` are those of the fixed effects."""

    @property
    def _model(self) -> Mixed:
        return cast(Mixed, self._record.model)

    @property
    def _terms(self) -> RandomTerms:
        return cast(RandomEffects, self._record.groups).terms

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each variance and covariance: ``group term other covariance sd_or_corr``."""
        return self._model.found.frame(self._terms, self._model.printout.has_residual)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, the conditional modes of its effects, level by term."""
        pairs = zip(self._terms.components, self._model.found.effects, strict=True)
        return {
            name: pd.DataFrame(own.modes.T, own.labels.index(name), self._terms.names(name), copy=True)
            for name, own in sorted(pairs, key=lambda pair: -len(pair[1].labels))
        }

    @property
    def singular(self) -> bool:
        """Whether a variance is 0, or the effects of a term are perfectly correlated."""
        return any(own.rank < len(own.matrix) for own in self._model.found.covariances)

    @property
    def icc(self) -> float:
        """The share of the latent variance that lies between groups; with random slopes, its mean over the rows."""
        return self._model.icc(self._record)

    def predict(
        self,
        data: Any = None,
        *,
        random: bool = True,
        unseen: str = "raise",
        type: str = "response",
        se_fit: bool = False,
        interval: str | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        offset: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """Predict new rows, or the rows used in the fit.

        Parameters
        ----------
        random : bool
            Whether to add the groups' effects. If not, they are 0, and the data need no labels.
        unseen : {"raise", "nan", "population"}
            What a group that the fit never saw gives. With "population", its effects are 0.
        se_fit, interval
            The errors allow for those of the effects. A prediction interval of `lmer` also takes in
            the variance of any effects that were set to 0, so it serves a new group.
        data, type, level, threshold, offset
            As for `GlmFit.predict`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lmer("Reaction ~ Days + (Days | Subject)", gk.datasets.load("sleepstudy"))
        >>> fit.predict({"Days": [5, 5], "Subject": [308, 999]}, unseen="population").round(1).tolist()
        [352.0, 303.7]
        """
        arguments = dict(locals())
        warn_if_unused("with random=False", unseen=unseen == "population" and not random)
        warn_if_unused("on the terms' shares, which are all fixed", random=type == "terms" and not random)
        return prediction_table.predict(arguments.pop("self")._record, **arguments)

    @quietly
    def confint(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        parm: str | Sequence[str] | None = None,
        exponentiate: bool = False,
        variances: bool = False,
    ) -> pd.DataFrame:
        """Confidence intervals for the fixed effects, and for the spread of the random ones.

        Parameters
        ----------
        level : float
        method : {"profile", "wald"}, optional
            Left out, the bounds of the profile of the likelihood, also after a fit by REML.
        parm : str or list of str, optional
            The coefficients or terms wanted.
        exponentiate : bool
            Give the bounds of odds or rate ratios. The standard deviations stay as they are.
        variances : bool
            Whether to put the standard deviations and correlations first, under lme4's names.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lmer("Reaction ~ Days + (1 | Subject)", gk.datasets.load("sleepstudy"))
        >>> fit.confint(variances=True).round(1)
                                2.5 %  97.5 %
        sd_(Intercept)|Subject   26.0    52.9
        sigma                    27.8    34.6
        (Intercept)             232.0   270.8
        Days                      8.9    12.0
        """
        check_choice("variances", variances, (False, True))
        if variances and method == "wald":
            raise GlmkitError("Wald's rule does not suit a variance. Leave out method=, or variances=True.")
        fixed = super().confint(level, method, parm=parm, exponentiate=exponentiate)
        if not variances:
            return fixed
        model, rows = self._model, {}
        with progress("confint"), threads.single_blas():
            profile, rise = model.profile(self._record)[1], critical_value(level, np.inf) ** 2
            for group, component, own in model.found.ordered(self._terms):
                names = component.names
                bounds = profile.component_bounds(model.found.covariances.index(own), own.unknown, rise)
                for i, j, pair in zip(*triangle(component.size), bounds, strict=True):
                    rows[f"sd_{names[i]}|{group}" if i == j else f"cor_{names[i]}.{names[j]}|{group}"] = pair
            if profile.objective.density.dispersion:
                last = Quantity.linear(np.eye(profile.objective.space.size)[-1], 0)
                unknown = model.found.dispersion_unknown
                rows |= model.dispersion_bounds(
                    np.array([np.nan] * 2 if unknown else profile.bounds(last, rise))
                )
        return pd.concat([intervals.bounds_frame(np.array(list(rows.values())), list(rows), level), fixed])

    def ranova(self) -> Table:
        """Test each random slope, and each random term without slopes, as `gk.anova` would.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lmer("Reaction ~ Days + (Days | Subject)", gk.datasets.load("sleepstudy"))
        >>> fit.ranova().to_frame()["LRT"].round(2).to_dict()
        {'<none>': nan, 'Days in (Days | Subject)': 42.14}
        """
        return ranova(self._record)

    def plot_random_effects(
        self, group: str | None = None, *, level: float = 0.95, ax: "Axes | None" = None
    ) -> "Axes | Figure":
        """Draw each group's effects in order, with intervals from their conditional standard deviations.

        Parameters
        ----------
        group : str, optional
            One grouping. Left out, all are drawn.
        level : float
            The intervals' coverage.
        ax : Axes, optional
            Where to draw a single panel.

        Returns
        -------
        Axes or Figure
            The Figure if there are several panels.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lmer("Reaction ~ Days + (Days | Subject)", gk.datasets.load("sleepstudy"))
        >>> [ax.get_xlabel() for ax in fit.plot_random_effects().axes]
        ['(Intercept)', 'Days']
        """
        check_number("level", level, 0, 1)
        found = dict(zip(self._terms.components, self._model.found.effects, strict=True))
        if group is not None and (not isinstance(group, str) or group not in found):
            raise GlmkitError(
                f"group={group!r} is none of the groupings, {listing(found)}.{suggestion(group, found)}"
            )
        reach = critical_value(level, np.inf)
        panels = {
            name: (own.labels.index(name), self._terms.names(name), own.modes, reach * own.deviations)
            for name, own in found.items()
            if group in (None, name)
        }
        return caterpillar(panels, f"Random effects, with {100 * level:g}% intervals", ax)
