"""The verbs that repeat a fit on bootstrap samples."""

from glmkit.evaluation.bootstrap import Bootstrap, bootstrap
from glmkit.evaluation.optimism import validate
from glmkit.report.table import Table
from glmkit.results.base import FitBase


class ResamplingVerbs(FitBase):
    """Each sample repeats the whole recipe: imputation, knots, every search and the choice of penalty.

    Whole clusters, groups or matched sets are drawn where the fit has them, within any strata.
    """

    def bootstrap(self, repeats: int = 1000, seed: int | None = None) -> Bootstrap:
        """Repeat the whole fit on bootstrap samples, and keep the coefficients.

        Parameters
        ----------
        repeats : int
        seed : int, optional

        Returns
        -------
        Bootstrap
            With `replicates`, `bse` and `confint`; after `step`, `chosen` says how often each term was.
            It counts the samples that failed or showed separation.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.lm("mpg ~ wt", gk.datasets.load("mtcars"))
        >>> fit.bootstrap(seed=1).bse.round(1).to_dict()
        {'(Intercept)': 2.3, 'wt': 0.7}
        """
        return bootstrap(self._record, repeats, seed)

    def validate(self, repeats: int = 200, seed: int | None = None) -> Table:
        """Correct the scores on the training rows for their optimism, by Harrell's bootstrap, as ``rms::validate``.

        Parameters
        ----------
        repeats : int
        seed : int, optional

        Returns
        -------
        Table
            By metric, ``apparent optimism corrected``. The optimism is the mean amount by which a sample's fit
            scores higher on that sample than on the original rows.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("low ~ age + lwt + smoke", gk.datasets.load("birthwt"), family="binomial")
        >>> fit.validate(seed=1).to_frame().loc["auc"].round(2).to_dict()
        {'apparent': 0.65, 'optimism': 0.03, 'corrected': 0.62}
        """
        return validate(self._record, repeats, seed)
