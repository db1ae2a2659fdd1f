"""The verbs that say how well a fit predicts, and what it relies on."""

from typing import Any

from glmkit.evaluation.evaluate import Evaluation, evaluate
from glmkit.evaluation.importance import Importance, importance
from glmkit.results.base import FitBase


class ScoringVerbs(FitBase):
    """`evaluate` and `importance`."""

    def evaluate(
        self, data: Any = None, threshold: float = 0.5, *, offset: Any = None, positive: Any = None
    ) -> Evaluation:
        """Score the model's predictions, beside those of a baseline that ignores every predictor.

        Scores are weighted by the rows' weights and trials, but never by class weights. Log loss takes
        a probability below 1e-15 as 1e-15.

        Parameters
        ----------
        data : table, optional
            Rows with the response; the training rows unless given. The printout says when it is
            scoring training rows, and how many rows it could not score.
        threshold : float
            With two classes, the event is predicted where its probability is above this.
        offset : str, number or values, optional
            Takes the place of the fit's `offset=` argument.
        positive : label, optional
            The class that counts as the event; the model's own unless given. Among more than two
            classes it is set against all the others.

        Returns
        -------
        Evaluation
            With `metrics`, `baseline`, `calibration`, `lift` and `plot`; for classes also `confusion`,
            `roc` and `decision_curve`. `gk.compare` sets several side by side.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("am ~ wt", gk.datasets.load("mtcars"), family="binomial")
        >>> fit.evaluate().to_frame().loc[["accuracy", "auc"]].round(3)
                  model  baseline
        accuracy  0.906     0.594
        auc       0.933     0.500
        """
        return evaluate(self._record, data, threshold, offset, positive)

    def importance(
        self,
        method: str = "statistic",
        *,
        data: Any = None,
        repeats: int | None = None,
        seed: int | None = None,
    ) -> Importance:
        """Rank the coefficients or the terms.

        Parameters
        ----------
        method : {"statistic", "deviance", "permutation"}
            Each coefficient's absolute z or t value (for an elastic net, its absolute standardised
            size); the rise in deviance without each term; or the rise in log loss or mean deviance
            when each term's columns are shuffled.
        data : table, optional
            The rows to shuffle and score; the training rows unless given.
        repeats : int, optional
            How often each term is shuffled; 10 unless given.
        seed : int, optional
            Makes the shuffles repeatable.

        Returns
        -------
        Table
            With the column `importance`, largest first, and `plot`.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.lm("mpg ~ hp + wt", gk.datasets.load("mtcars")).importance()
        Importance: absolute t value
        <BLANKLINE>
           importance
        wt      6.129
        hp      3.519
        """
        return importance(self._record, method, data, repeats, seed)
