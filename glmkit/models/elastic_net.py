"""The elastic net, from the lasso to ridge regression."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.engine.penalised import PenaltySearch
from glmkit.errors import ConvergenceWarning, DataError, NotAvailableError, check_choice, check_number, warn
from glmkit.evaluation.split import random_generator, shuffled_by_stratum
from glmkit.families import Binomial
from glmkit.fitting import penalised
from glmkit.fitting.prepare import Training, prepare
from glmkit.fitting.recipe import Recipe, role_node
from glmkit.formula import terms
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import as_factor, take
from glmkit.inference import penalised as printouts
from glmkit.models.base import Fit
from glmkit.models.scoring_verbs import ScoringVerbs
from glmkit.models.storage_verbs import StorageVerbs
from glmkit.plots import paths, style
from glmkit.report.progress import progress
from glmkit.report.table import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def elastic_net(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    l1_ratio: float = 1.0,
    penalty: float | None = None,
    seed: int | None = None,
    folds: Any = 10,
    rule: str = "min",
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    impute: str | dict[str, str] | None = None,
    contrasts: dict[str, Any] | None = None,
    class_weight: str | dict[Any, float] | None = None,
) -> "ElasticNetFit":
    """Fit a lasso, a ridge regression or a mixture of the two, as R's glmnet does.

    It minimises ``deviance / (2 Σw) + penalty (l1_ratio ‖b‖₁ + (1 − l1_ratio) ‖b‖² / 2)``, where b are
    the slopes of the standardised columns. There may be more columns than rows.

    Parameters
    ----------
    formula, data, weights, freq_weights, offset, missing, impute, contrasts, class_weight
        As for `glm`.
    family : {"gaussian", "binomial", "poisson"}
    l1_ratio : float
        glmnet's `alpha`: 1 for the lasso, 0 for ridge regression.
    penalty : float, optional
        glmnet's `lambda`. Left out, it is chosen by cross-validation.
    seed : int, optional
        Makes the folds repeatable.
    folds : int, str or values
        The number of folds, which are stratified for a binomial response; or a column name or
        values that give each row's fold.
    rule : {"min", "1se"}
        The penalty with the least held-out deviance, or the largest within one standard error of it.

    Returns
    -------
    ElasticNetFit
        Its coefficients are on the columns' own scale.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), penalty=1)
    >>> fit.params[fit.params != 0].round(2).to_dict()
    {'(Intercept)': 35.31, 'cyl': -0.87, 'hp': -0.01, 'wt': -2.59}
    """
    return ElasticNetFit._called("elastic_net", **locals())


def _settled(recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
    """The recipe with its options checked and made plain. Fold labels join the data, to follow their rows."""
    l1_ratio, penalty, seed, folds, rule = (
        recipe.options[name] for name in ("l1_ratio", "penalty", "seed", "folds", "rule")
    )
    check_number("l1_ratio", l1_ratio, 0, 1, closed=True)
    check_choice("rule", rule, penalised.RULES)
    if penalty is not None:
        check_number("penalty", penalty, 0, closed=True)
    generator = random_generator(seed)
    if isinstance(folds, str):
        if folds in (formula := recipe.formula).dot:
            others = tuple(name for name in formula.dot if name != folds)
            recipe = recipe.with_request(formula=terms.expand(formula.source, others))
    elif np.ndim(folds):
        folds, data = "(folds)", role_node("folds", folds, data)[1]
    else:
        check_number("folds", folds, 2, closed=True, whole=True)
        folds = int(folds)
    options = {
        "l1_ratio": float(l1_ratio),
        "penalty": None if penalty is None else float(penalty),
        # A seed is drawn once, so that update() and cross_validate() repeat what this fit did.
        "seed": int(generator.integers(2**32) if seed is None else seed),
        "folds": folds,
        "rule": rule,
    }
    return replace(recipe, options=options), data


def _folds(recipe: Recipe, training: Training) -> Array:
    """The fold of each row used."""
    (frame, rows), folds = training.in_memory("elastic_net()"), recipe.options["folds"]
    if isinstance(folds, str):
        if folds == "(folds)" and folds not in training.data:
            raise DataError("The values given for folds belong to other rows. Pass folds= again.")
        codes = as_factor(take(training.data[folds], frame.positions)).codes
        if codes.min() < 0:
            raise DataError(f"folds is missing in row {frame.row_name(int(codes.argmin()))}. Give it a fold.")
        return codes
    y = rows.outcome.y
    # Zeros are dealt out evenly too, so that no fold holds every one of a few positive counts.
    strata = y > 0.5 if isinstance(recipe.family, Binomial) else y != 0
    order = shuffled_by_stratum(strata.astype(np.intp), random_generator(recipe.options["seed"]))
    codes = np.empty(len(y), dtype=np.intp)
    codes[order] = np.arange(len(y)) % min(folds, len(y))
    return codes


class ElasticNetFit(ScoringVerbs, StorageVerbs, Fit):
    """A penalised regression, as `elastic_net` returns it. It has no standard errors or tests."""

    _record: penalised.PenalisedRecord
    _fitting_function = staticmethod(elastic_net)

    @classmethod
    def _fitted(cls, instructions: Recipe, data: Snapshot, quiet: bool = False) -> Self:
        recipe, data = _settled(instructions, data)
        with progress("elastic_net"):
            coding, tally, training = prepare(recipe, data)
            folds = _folds(recipe, training) if recipe.options["penalty"] is None else None
            record = penalised.estimate(recipe, coding, tally, training, folds)
        for message in () if quiet else penalised.doubts(record):
            warn(message, ConvergenceWarning)
        return cls(record)

    def __repr__(self) -> str:
        return printouts.overview(self._record)

    def _search(self, verb: str) -> PenaltySearch:
        if self._record.search is None:
            raise NotAvailableError(
                f"{verb} comes from cross-validation, and this fit's penalty was given. "
                "Use fit.update(penalty=None)."
            )
        return self._record.search

    @property
    def penalty(self) -> float:
        """The penalty of this fit, given or chosen."""
        return self._record.penalty

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty."""
        return float(self._record.recipe.options["l1_ratio"])

    @property
    def penalty_min(self) -> float | None:
        """The penalty with the least held-out deviance, or None if the penalty was given."""
        search = self._record.search
        return None if search is None else float(search.path.penalties[search.minimum])

    @property
    def penalty_1se(self) -> float | None:
        """The largest penalty within one standard error of that deviance, or None if the penalty was given."""
        search = self._record.search
        return None if search is None else float(search.path.penalties[search.one_standard_error])

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row for each penalty on glmnet's grid, largest first."""
        path = self._record.path
        values = np.column_stack([path.intercepts, path.slopes])[:, 1 - self._record.layout.intercept :]
        return pd.DataFrame(values, pd.Index(path.penalties, name="penalty", copy=True), self._labels.view())

    @property
    def path_scores(self) -> pd.DataFrame:
        """By penalty: ``nonzero deviance_explained`` and, if cross-validated, ``cv_deviance cv_std_error``."""
        return printouts.path_scores(self._record)

    def summary(self) -> Report:
        """The penalty, the coefficients that are not zero, the two cross-validated choices and the deviance.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), penalty=1)
        >>> fit.summary().to_frame().index.tolist()
        ['(Intercept)', 'cyl', 'hp', 'wt']
        """
        return printouts.summary(self._record)

    def tidy(self, exponentiate: bool = False) -> pd.DataFrame:
        """The columns ``term estimate``, with a row for every coefficient.

        Parameters
        ----------
        exponentiate : bool
            Whether to give odds ratios or rate ratios.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.elastic_net("mpg ~ wt + qsec", gk.datasets.load("mtcars"), penalty=3).tidy().round(2)
                  term  estimate
        0  (Intercept)     27.26
        1           wt     -2.23
        2         qsec      0.00
        """
        return printouts.tidy(self._record, exponentiate)

    def glance(self) -> pd.DataFrame:
        """One row: the penalty, the number of slopes that are not zero, and the deviance.

        Examples
        --------
        >>> import glmkit as gk
        >>> gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), penalty=1).glance()["nonzero"].item()
        3
        """
        return printouts.glance(self._record)

    def plot_path(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each coefficient against the log of the penalty, and mark this fit's penalty.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), seed=1)
        >>> ax = fit.plot_path()
        """
        path, names = self._record.path, self._record.names[self._record.layout.intercept :]
        return paths.plot_paths(path.penalties, path.slopes, names, chosen=self.penalty, ax=ax)

    def plot_validation(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out deviance against the log of the penalty, and mark the two choices.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), seed=1)
        >>> ax = fit.plot_validation()
        """
        search = self._search("plot_validation()")
        return paths.plot_validation(
            search.path.penalties,
            search.mean,
            search.standard_error,
            search.path.nonzero,
            minimum=search.minimum,
            one_standard_error=search.one_standard_error,
            ax=ax,
        )

    def plot(self) -> "Figure":
        """Draw the path and, if the penalty was chosen, the held-out deviance beside it.

        Examples
        --------
        >>> import glmkit as gk
        >>> len(gk.elastic_net("mpg ~ .", gk.datasets.load("mtcars"), seed=1).plot().axes)
        2
        """
        self._record.path  # noqa: B018  (a fit without a path is refused before a figure opens)
        figure, panels = style.panels(1 if self._record.search is None else 2, size=(6.4, 4.8))
        for draw, ax in zip((self.plot_path, self.plot_validation), panels, strict=False):
            draw(ax)
        return figure
