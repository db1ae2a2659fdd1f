"""The verbs that say what a model's predictors do: effects, marginal means and contrasts."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from glmkit.inference.effects import dose, expressions, marginal, means, pairwise
from glmkit.inference.effects.subgroups import EffectTable
from glmkit.inference.effects.table import EstimateTable
from glmkit.results.base import FitBase

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class EffectVerbs(FitBase):
    """Effects on the scale people report. Their variables are the data's columns, not the formula's terms."""

    def estimate(
        self,
        what: str | Sequence[str] | Mapping[str, str],
        exponentiate: bool = False,
        *,
        level: float = 0.95,
    ) -> EstimateTable:
        """Any function of the coefficients, by the delta method, as R's ``deltaMethod``.

        Parameters
        ----------
        what : str, list of str or dict
            Expressions in the coefficients' names. The keys of a dict label the rows. They may use
            ``+ - * / ^``, ``exp expm1 log log2 log10 log1p sqrt abs`` and ``plogis qlogis pnorm qnorm``.
        exponentiate : bool
            Give the exponential, with its test and interval taken on the log scale.
        level : float
            The intervals' coverage.

        Returns
        -------
        EstimateTable

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.estimate({"even odds": "-(Intercept) / wt"}).to_frame().iloc[:, :3].round(3)
                term  estimate  std_error
        0  even odds     2.992      0.151
        """
        return expressions.estimate(self._record, what, exponentiate, level)

    def marginal_effects(
        self,
        variables: str | Sequence[str] | Mapping[str, Any] | None = None,
        scale: str = "difference",
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> EffectTable:
        """Each variable's effect on the response, averaged over the rows, as R's ``avg_comparisons``.

        A number gives a slope. A factor, a logical or a 0/1 column gives a contrast of each level with
        the first. Every term that uses the column moves with it.

        Parameters
        ----------
        variables : str, list of str or dict, optional
            Columns of the data; all that the terms use unless given. ``{"age": 10}`` is a step up from each
            row's value, and ``{"age": [40, 60]}`` is from one value or level to the other.
        scale : {"difference", "ratio", "odds_ratio", "elasticity"}
            A ratio divides two mean predictions, and an odds ratio their odds; a number then takes a step of 1.
            An elasticity is the mean slope of the prediction's log in a number's log.
        by : str or list of str, optional
            Average within the observed subgroups. A list gives their cells, and ``"a + b"`` each in turn.
        at : dict, optional
            Values to give every row, by column. Each combination has its own rows in the table.
        level : float
            The intervals' coverage.

        Returns
        -------
        EffectTable
            Its rows are named by any subgroups and settings, ``variable`` and ``contrast``. A multinomial
            or ordinal model has a row for each class, in a column named after the response.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ smoke + log(lwt)", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.marginal_effects().to_frame()[["variable", "contrast", "estimate"]].round(3)
          variable contrast  estimate
        0    smoke    1 - 0     0.139
        1      lwt    dY/dX    -0.003
        """
        return marginal.marginal_effects(self._record, variables, scale, by, at, level)

    def marginal_means(
        self,
        by: str | Sequence[str],
        at: Mapping[str, Any] | None = None,
        population: str = "observed",
        *,
        per: str | None = None,
        exponentiate: bool = False,
        level: float = 0.95,
    ) -> means.MarginalMeans:
        """The mean prediction at each value of some variables, as R's ``avg_predictions`` or ``emmeans``.

        Parameters
        ----------
        by : str or list of str
            Columns. A factor takes its levels, and a number up to 25 values over its range.
            Any further number takes its quartiles.
        at : dict, optional
            Values by column. They replace the grid of a column in `by`, and fix any other column.
        population : {"observed", "balanced"}
            Average the predictions over the rows, which is partial dependence; or average on the link
            scale over all combinations of levels, with numbers at their means.
        per : str, optional
            A column of exposures. Dividing by its mean gives a standardised rate.
        exponentiate : bool
            Undo a logged response, which gives geometric means.
        level : float
            The intervals' coverage.

        Returns
        -------
        MarginalMeans
            The columns of `by`, then ``estimate std_error conf_low conf_high``.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("breaks ~ wool * tension", gk.datasets.load("warpbreaks"))
        >>> fit.marginal_means("tension", at={"wool": "A"}).to_frame().round(1)
          tension  estimate  std_error  conf_low  conf_high
        0       L      44.6        3.6      37.2       51.9
        1       M      24.0        3.6      16.7       31.3
        2       H      24.6        3.6      17.2       31.9
        """
        return means.marginal_means(self._record, by, at, population, per, exponentiate, level)

    def plot_effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        population: str = "observed",
        per: str | None = None,
        exponentiate: bool = False,
        level: float = 0.95,
        data: bool = False,
        log: str | None = None,
    ) -> "Figure":
        """A grid of panels with each variable's marginal means, as R's ``plot(allEffects(fit))``.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns of the data; all that the terms use unless given.
        population, per, exponentiate, level
            As for `marginal_means`.
        data : bool
            Add the observed responses.
        log : {"x", "y", "xy"}, optional
            The axes to make logarithmic. Only an x axis of positive numbers changes.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("mpg ~ log(wt) + factor(cyl)", gk.datasets.load("mtcars"))
        >>> [ax.get_xlabel() for ax in fit.plot_effects(data=True).axes]
        ['wt', 'cyl']
        """
        return means.plot_effects(self._record, variables, population, per, exponentiate, level, data, log)

    def pairwise(
        self,
        factor: str,
        adjust: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Any = None,
        exponentiate: bool = False,
        level: float = 0.95,
    ) -> EffectTable:
        """The differences between a factor's levels, as R's ``pairs(emmeans(fit, factor))``.

        They are on the link scale, with other factors balanced and numbers at their means.

        Parameters
        ----------
        factor : str
            A column that the model treats as categories, or one whose values `at` gives.
        adjust : {"tukey", "dunnett", "bonferroni", "holm", "none"}, optional
            How the p-values and intervals allow for the number of comparisons. Left out, Tukey's
            method, or with a reference Dunnett's.
        by : str or list of str, optional
            Compare within subgroups, each a family of its own. A list gives their cells, and ``"a + b"`` each in turn.
        at : dict, optional
            Values by column. Several for a column that is not in `by` are averaged over.
        reference : optional
            A level to subtract from each of the others, in the place of all pairs.
        exponentiate : bool
            Give odds or rate ratios.
        level : float
            The intervals' joint coverage.

        Returns
        -------
        EffectTable
            Its rows are named by any subgroups, the classes of a multinomial model, and ``contrast``.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("breaks ~ wool + tension", gk.datasets.load("warpbreaks"))
        >>> fit.pairwise("tension").to_frame().round(3)
          contrast  estimate  std_error  statistic  p_value  conf_low  conf_high
        0    L - M    10.000      3.872      2.582    0.034     0.647     19.353
        1    L - H    14.722      3.872      3.802    0.001     5.369     24.076
        2    M - H     4.722      3.872      1.219    0.447    -4.631     14.076
        """
        return pairwise.pairwise(self._record, factor, adjust, by, at, reference, exponentiate, level)

    def dose_response(
        self, variable: str, reference: Any, at: Mapping[str, Any] | None = None, *, level: float = 0.95
    ) -> dose.DoseResponse:
        """A variable's values against a reference value, as R's ``rms::contrast``.

        It is the difference on the link scale, exponentiated under a log or logit link.

        Parameters
        ----------
        variable : str
            A column of the data, typically one inside a spline.
        reference
            The value that the others are set against.
        at : dict, optional
            The variable's values, which are otherwise round numbers over its range. Each value of another
            column gives a curve.
        level : float
            The intervals' pointwise coverage.

        Returns
        -------
        DoseResponse

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ lwt", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.dose_response("lwt", 120, at={"lwt": [100, 150]}).to_frame()["estimate"].round(3).tolist()
        [1.325, 0.656]
        """
        return dose.dose_response(self._record, variable, reference, at, level)
