"""The verbs that ask whether a fit can be trusted."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from glmkit.fitting.simulate import simulate
from glmkit.inference.diagnostics import checks as check
from glmkit.inference.diagnostics import collinearity, influence
from glmkit.inference.diagnostics import plots as diagnostic_plots
from glmkit.inference.diagnostics.findings import Audit
from glmkit.inference.diagnostics.partial_residuals import plot_partial_residuals
from glmkit.inference.diagnostics.rootogram import Rootogram, rootogram
from glmkit.inference.tables.coefficient_plot import plot_coefficients
from glmkit.inference.tables.columns import Intervals
from glmkit.report.table import Table
from glmkit.results.base import FitBase

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class DiagnosticVerbs(FitBase):
    """Diagnostics, and simulation."""

    def vif(self) -> Table:
        """Generalised variance inflation factors by term, as ``car::vif`` gives them.

        Returns
        -------
        Table
            ``GVIF``, ``Df`` and ``GVIF^(1/(2*Df))``, which is the factor by which overlap with the
            other terms widens this term's intervals. The model's own covariance is used, never a sandwich.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.lm("mpg ~ wt + hp", gk.datasets.load("mtcars")).vif()
               GVIF Df GVIF^(1/(2*Df))
        wt 1.766625  1        1.329144
        hp 1.766625  1        1.329144
        """
        return collinearity.vif(self._record)

    def check(self) -> Audit:
        """Audit the fit, and say in plain words what is doubtful and what to do about it.

        It looks for non-convergence, separation, aliased columns, sparse cells, few events,
        an offset without its log, over-dispersion, excess zeros, collinearity, influential rows, curvature
        and dropped rows, as far as each applies to the model.

        Returns
        -------
        Audit
            With `findings`, ``len()`` and `to_frame()`.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("breaks ~ wool * tension", gk.datasets.load("warpbreaks"), family="poisson")
        >>> [finding.check for finding in fit.check().findings]
        ['over-dispersion']
        """
        return check.check(self._record)

    def augment(self, data: Any = None, *, offset: Any = None, unseen: str = "raise") -> pd.DataFrame:
        """The rows used in the fit, or new rows, with the model's columns attached, as in broom.

        Parameters
        ----------
        data : table, optional
            New rows, which get predictions only.
        offset, unseen
            As in `predict`.

        Returns
        -------
        DataFrame
            The data's columns, then ``.fitted`` (on the scale of the link) and ``.mean``; for the rows
            used, also ``.resid .hat .sigma .cooksd .std.resid``. A model of several classes gives
            ``.prob_<class>`` and ``.class``. A column of the data is never overwritten.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.augment({"wt": [2.62]}).round(3)
             wt  .fitted  .mean
        0  2.62    1.498  0.817
        """
        return influence.augment(self._record, data, offset, unseen)

    def plot_coefficients(
        self,
        exponentiate: bool = False,
        *,
        terms: str | Sequence[str] | None = None,
        level: float = 0.95,
        method: str | None = None,
        most: int | None = None,
        labels: Mapping[Any, str] | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """A forest plot of the slopes by variable and level, with their numbers. An infinite bound is an arrow.

        Parameters
        ----------
        exponentiate : bool
            Whether to show ratios, on a logarithmic axis.
        terms : str or list of str, optional
            The terms to show; all unless given. Intercepts and thresholds are never shown.
        level : float
            The intervals' coverage.
        method : {"profile", "wald"}, optional
            As in `confint`, except that a large regular fit gets Wald intervals. The axis says which.
        most : int, optional
            Show only so many coefficients: those with the largest test statistics.
        labels : dict, optional
            As in `glmkit.compare`.
        ax : matplotlib Axes, optional

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ smoke + factor(race)", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.plot_coefficients(exponentiate=True).get_xlabel()
        'Odds ratio, with 95% profile-likelihood intervals'
        """
        return plot_coefficients(
            self._record, exponentiate, terms, Intervals(level, method), most, labels, ax
        )

    def influence(self) -> pd.DataFrame:
        """R's ``hatvalues``, ``cooks.distance``, ``rstandard`` and ``rstudent`` for each row used.

        Returns
        -------
        DataFrame
            ``leverage cooks_distance std_resid student_resid``. The last three are NaN at a leverage
            of 1. All are 0 for a separated row. A frequency-weighted row has the values of one repeat.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.influence().iloc[0].round(3).tolist()
        [0.126, 0.018, 0.68, 0.66]
        """
        return influence.influence(self._record)

    def plot(self, *, labelled: int = 3, residuals: str | None = None, seed: int | None = None) -> "Figure":
        """R's four panels: residuals against fitted values, Q-Q, scale-location, and against leverage.

        A model without leverages shows its quantile residuals. A model of classes shows, for each class, the
        observed less the expected share in bins of its probability, and an ordinal one both.

        Parameters
        ----------
        labelled : int
            How many of the most extreme rows to name in each panel, up to 15.
        residuals : {"quantile"}, optional
            Draw only the quantile residuals: a Q-Q plot with a 95% band, and against the fitted values.
        seed : int, optional
            For the quantile residuals, as in `residuals`.

        Examples
        --------
        >>> import glmkit as gk
        >>> figure = gk.lm("mpg ~ wt + hp", gk.datasets.load("mtcars")).plot()
        >>> [ax.get_title() for ax in figure.axes]
        ['Residuals vs fitted', 'Q-Q residuals', 'Scale-location', 'Residuals vs leverage']
        """
        return diagnostic_plots.plot_diagnostics(self._record, labelled, residuals, seed)

    def plot_partial_residuals(self, terms: str | Sequence[str] | None = None) -> "Figure":
        """Each term's share of the linear predictor plus the working residual, as ``car::crPlots`` draws it.

        Where the smooth leaves the dashed line of the fitted term, the term has the wrong shape.

        Parameters
        ----------
        terms : str or list of str, optional
            The terms to show, up to 40; all that are in no interaction unless given. Terms of one column,
            such as ``x + I(x^2)``, share a panel.

        Examples
        --------
        >>> import glmkit as gk
        >>> figure = gk.lm("mpg ~ hp + factor(cyl)", gk.datasets.load("mtcars")).plot_partial_residuals()
        >>> [ax.get_title() for ax in figure.axes]
        ['hp', 'factor(cyl)']
        """
        return plot_partial_residuals(self._record, terms)

    def rootogram(self, most: int | None = None) -> Rootogram:
        """How often each count occurs and how often the model expects it, with a hanging ``plot()``.

        Parameters
        ----------
        most : int, optional
            Give each count below this its own line, up to 500, and pool the rest. By default the top 1% of
            the positive counts are pooled, and a long range is cut into about 40 lines.

        Returns
        -------
        Table
            ``count observed expected``, where `count` is the least count of its line.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.glm("Days ~ Eth + Age", gk.datasets.load("quine"), family="poisson").rootogram(2)
        Counts of Days
         count observed expected
             0        9      0.0
             1        4      0.0
            2+      133    145.9
        """
        return rootogram(self._record, most)

    def simulate(
        self,
        repeats: int = 1,
        data: Any = None,
        seed: int | None = None,
        *,
        offset: Any = None,
        unseen: str = "raise",
    ) -> pd.DataFrame:
        """Draw new responses from the model at its estimates, as R's ``simulate`` does.

        A mixed model draws new random effects for each repeat, and matched sets keep their numbers of cases.
        A row with a frequency weight gets the draw of one of its observations.

        Parameters
        ----------
        repeats : int
            Up to 100,000, and up to 100 million divided by the number of rows.
        data : table, optional
            New rows, with any trials, exposures or prior weights. The rows used, unless given.
        seed : int, optional
        offset, unseen
            As in `predict`.

        Returns
        -------
        DataFrame
            ``sim_1``, ``sim_2`` and so on, in the form of the response: numbers, proportions, rates or labels.
            For ``cbind(successes, failures)`` they are the successes. A row without a prediction is missing.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("breaks ~ tension", gk.datasets.load("warpbreaks"), family="poisson")
        >>> draws = fit.simulate(1000, {"tension": ["L", "H"]}, seed=1)
        >>> draws.shape, draws.mean(axis=1).round(-1).tolist()
        ((2, 1000), [40.0, 20.0])
        """
        return simulate(self._record, repeats, data, seed, offset, unseen)

    def residuals(self, type: str | None = None, *, seed: int | None = None) -> pd.Series:
        """The residual of each row used.

        Parameters
        ----------
        type : {"deviance", "pearson", "working", "response", "quantile"}, optional
            Left out, deviance residuals, or Pearson's where there are none, as in a beta or a zero-inflated model.
            Quantile residuals are standard normal under a true model, whatever the family. An ordinal model
            has only these.
        seed : int, optional
            For the quantile residuals of counts, classes and mixed models, which are randomised.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("breaks ~ wool", gk.datasets.load("warpbreaks"), family="poisson")
        >>> fit.residuals("pearson").head(2).round(3).tolist()
        [-0.904, -0.186]
        """
        model = self._record.model
        values = model.residuals(self._record, model.usual_residuals if type is None else type, seed)
        return pd.Series(values, self._record.index("residuals()"), copy=False)

    def to_statsmodels(self) -> Any:
        """The same model as statsmodels results, without any aliased columns.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.to_statsmodels().params.round(3).to_dict()
        {'(Intercept)': 12.04, 'wt': -4.024}
        """
        return self._record.model.to_statsmodels(self._record)
