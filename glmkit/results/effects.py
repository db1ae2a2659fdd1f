"""The verbs that say what a model's predictors do: effects, marginal means and pairwise differences."""

from collections.abc import Mapping, Sequence
from typing import Any

from glmkit.inference.effects import marginal as effects
from glmkit.inference.effects import means, pairwise
from glmkit.report.table import Table
from glmkit.results.base import FitBase


class EffectVerbs(FitBase):
    """Effects on the scale people report. Their variables are the data's columns, not the formula's terms."""

    def marginal_effects(
        self, variables: str | Sequence[str] | None = None, scale: str = "difference"
    ) -> Table:
        """Each variable's effect on the response, averaged over the rows, as R's ``avg_slopes``.

        A number gives a slope. A factor, a logical or a 0/1 column gives a contrast of each level with
        the first. Every term that uses the column moves with it.

        Parameters
        ----------
        variables : str or list of str, optional
            Columns of the data; all that the terms use unless given.
        scale : {"difference", "ratio"}
            A ratio divides two mean predictions: at two levels, or after and before adding 1 to a number.
            It is tested against 1, on the log scale.

        Returns
        -------
        Table
            ``variable contrast estimate std_error statistic p_value conf_low conf_high``. A multinomial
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
        return effects.marginal_effects(self._record, variables, scale)

    def marginal_means(
        self, by: str | Sequence[str], at: Mapping[str, Any] | None = None, population: str = "observed"
    ) -> means.MarginalMeans:
        """The mean prediction at each value of one or two variables, as R's ``avg_predictions`` or ``emmeans``.

        Parameters
        ----------
        by : str or list of str
            One or two columns. A factor takes its levels, and a number up to 25 values over its range.
            The second of two numbers takes its quartiles.
        at : dict, optional
            Values by column. They replace the grid of a column in `by`, and fix any other column.
        population : {"observed", "balanced"}
            Average the predictions over the rows, which is partial dependence; or average on the link
            scale over all combinations of levels, with numbers at their means.

        Returns
        -------
        Table
            The columns of `by`, then ``estimate std_error conf_low conf_high``. It has ``plot()``.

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
        return means.marginal_means(self._record, by, at, population)

    def pairwise(self, factor: str, adjust: str = "tukey") -> Table:
        """The differences between all pairs of a factor's levels, as R's ``pairs(emmeans(fit, factor))``.

        They are on the link scale, with other factors balanced and numbers at their means.

        Parameters
        ----------
        factor : str
            A column that the model treats as categories.
        adjust : {"tukey", "holm", "none"}
            How the p-values allow for the number of comparisons.

        Returns
        -------
        Table
            ``contrast estimate std_error statistic p_value``, for each class of a multinomial model.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("breaks ~ wool + tension", gk.datasets.load("warpbreaks"))
        >>> fit.pairwise("tension").to_frame().round(3)
          contrast  estimate  std_error  statistic  p_value
        0    L - M    10.000      3.872      2.582    0.034
        1    L - H    14.722      3.872      3.802    0.001
        2    M - H     4.722      3.872      1.219    0.447
        """
        return pairwise.pairwise(self._record, factor, adjust)
