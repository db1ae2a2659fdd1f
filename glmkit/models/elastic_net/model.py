"""The elastic net as a model: its settings, its fit, and the choice of its penalty."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Array, total
from glmkit.engine.rows import Block
from glmkit.engine.solve import Solution
from glmkit.errors import (
    Caveat,
    ConvergenceWarning,
    DataError,
    DataWarning,
    check_choice,
    check_number,
    listing,
    warn_if_unused,
)
from glmkit.evaluation.folds import whole_clusters
from glmkit.evaluation.split import shuffled_by_stratum
from glmkit.families import Binomial, Family, Gamma
from glmkit.fitting.model import Model, Need
from glmkit.fitting.prepare import Coding, Training
from glmkit.fitting.recipe import Recipe, role_node
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import OF_ANY_FIT, Statistic
from glmkit.formula import terms
from glmkit.formula.groups import way_names
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.values import as_factor, take
from glmkit.models.elastic_net.path import ElasticNet, PenaltyPath, PenaltySearch, check_family
from glmkit.models.elastic_net.printout import ElasticNetPrintout
from glmkit.models.elastic_net.unpenalised import UnpenalisedTerms, term_labels
from glmkit.models.glm.model import Glm
from glmkit.seeds import random_generator


@Statistic
def penalty_path(record: Record) -> PenaltyPath:
    """The fits along glmnet's grid of penalties."""
    model = net_of(record)
    if model.search:
        return model.search.path
    training = record.trained("The path of a fit whose penalty was given")
    return model.solver(training, model.unpenalised_terms(record.recipe, training)).path()


def net_of(record: Record) -> "ElasticNetModel":
    assert isinstance(record.model, ElasticNetModel)
    return record.model


@dataclass(frozen=True, eq=False)
class ElasticNetModel(Glm):
    """`penalty` is as asked for, and `fitted_penalty` as used. `search` chose it, in `fold_count` folds.

    `unpenalised` holds the labels of terms, and `aliased` the names of their columns that are held at 0.
    """

    l1_ratio: float = 1.0
    penalty: float | None = None
    seed: int | None = None
    folds: int | str = 10
    rule: str = "min"
    fitted_penalty: float = math.nan
    search: PenaltySearch | None = None
    fold_count: int = 0
    unpenalised: tuple[str, ...] = ()
    aliased: tuple[str, ...] = ()

    name = "elastic_net"
    takes_dask = batches_folds = False
    lacks: ClassVar[Mapping[Need, str]] = {
        "standard errors": "an elastic net has none, because the penalty biases its estimates. Use gk.glm.",
        **dict.fromkeys(
            ("a likelihood", "an AIC"),
            "penalised fits do not compare by theirs. Use gk.cross_validate, importance('permutation') or gk.glm.",
        ),
    }
    statistics = OF_ANY_FIT
    printout = ElasticNetPrintout

    def chosen_family(self, arguments: dict[str, Any]) -> tuple[Family, bool]:
        """The gamma family by name takes the log link, the only one on offer."""
        by_name = isinstance(arguments.get("family", ""), str)
        family, link_given = super().chosen_family(arguments)
        if isinstance(family, Gamma) and by_name and not link_given:
            family = family.with_link("log")
        return family, link_given

    def configured(self, arguments: dict[str, Any]) -> Model:
        arguments["family"], arguments["link_given"] = self.chosen_family(arguments)
        check_family(arguments["family"])
        if arguments.get("penalty", self.penalty) is not None:
            folds, rule = arguments.get("folds", 10), arguments.get("rule", "min")
            warn_if_unused(
                "with a given penalty", folds=not isinstance(folds, int) or folds != 10, rule=rule == "1se"
            )
        return Model.configured(self, arguments)

    def checked(self, recipe: Recipe, data: Snapshot) -> tuple[Recipe, Snapshot]:
        """Check the settings and convert them to Python's own types. Fold labels become a column of the data."""
        check_number("l1_ratio", self.l1_ratio, 0, 1, closed=True)
        check_choice("rule", self.rule, ("min", "1se"))
        if self.penalty is not None:
            check_number("penalty", self.penalty, 0, closed=True)
        generator, folds = random_generator(self.seed), self.folds
        if isinstance(folds, str):
            if folds in (formula := recipe.formula).dot:
                others = tuple(name for name in formula.dot if name != folds)
                recipe = recipe.with_request(formula=terms.expand(formula.source, others))
        elif np.ndim(folds):
            folds, data = "(folds)", role_node("folds", folds, data)[1]
        else:
            check_number("folds", folds, 2, closed=True, whole=True)
            folds = int(folds)
        # A seed is drawn once, so that update() and cross_validate() repeat what this fit did.
        seed = int(generator.integers(2**32) if self.seed is None else self.seed)
        penalty = None if self.penalty is None else float(self.penalty)
        model = replace(self, l1_ratio=float(self.l1_ratio), penalty=penalty, seed=seed, folds=folds)
        model = replace(model, unpenalised=term_labels(recipe.formula, self.unpenalised))
        return replace(recipe, model=model), data

    def check_state(self, record: Record) -> bool:
        if not (super().check_state(record) and 0 <= self.fitted_penalty < math.inf):
            return False
        if (search := self.search) is None:
            return True
        path, count = search.path, search.path.penalties.size
        vectors = (path.penalties, path.intercepts, path.deviances, search.mean, search.standard_error)
        return (
            {own.shape for own in (*vectors, path.converged, search.converged)} == {(count,)}
            and path.slopes.shape == (count, record.layout.width - record.layout.intercept)
            and search.converged.dtype == bool
            and bool(count and path.penalties.min() > 0)
            and math.isfinite(path.slopes.sum() + path.penalties.sum())
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.folds,) if isinstance(self.folds, str) else ()

    def unpenalised_terms(self, recipe: Recipe, training: Training) -> UnpenalisedTerms | None:
        rows = training.in_memory("elastic_net()")[1]
        return (
            UnpenalisedTerms(self.unpenalised, recipe.formula, rows, self.family)
            if self.unpenalised
            else None
        )

    def solver(self, training: Training, spared: UnpenalisedTerms | None) -> ElasticNet:
        rows = training.in_memory("elastic_net()")[1]
        intercept, outcome = rows.layout.intercept, rows.outcome
        columns, free = rows.design.matrix()[int(intercept) :], None
        if spared:
            columns[spared.aliased] = 0  # a constant column gets no slope
            free = spared.columns & ~spared.aliased
        return ElasticNet(columns, outcome, outcome.offset, self.family, self.l1_ratio, intercept, free)

    def _row_folds(self, training: Training) -> Array:
        """The fold of each row used."""
        (frame, rows), folds = training.in_memory("elastic_net()"), self.folds
        if isinstance(folds, str):
            if folds == "(folds)" and folds not in training.data:
                raise DataError("The values given for folds belong to other rows. Pass folds= again.")
            codes = as_factor(take(training.data[folds], frame.positions)).codes
            if codes.min() < 0:
                row = frame.row_name(int(codes.argmin()))
                raise DataError(f"folds is missing in row {row}. Give it a fold.")
            return codes
        y = rows.outcome.y
        # Zeros are dealt out evenly too, so that no fold holds every one of a few positive counts.
        strata, units = y > 0.5 if isinstance(self.family, Binomial) else y != 0, np.arange(len(y))
        if clusters := dict(zip(way_names(frame.request.cluster), rows.grouping.clusters, strict=True)):
            units = whole_clusters(clusters)
            strata = np.bincount(units, strata != (strata.mean() > 0.5)) > 0  # which hold the rarer outcome
        order = shuffled_by_stratum(strata.astype(np.intp), random_generator(self.seed))
        codes = np.empty(len(order), dtype=np.intp)
        codes[order] = np.arange(len(order)) % folds
        return np.asarray(codes[units])

    def fit(self, recipe: Recipe, coding: Coding, training: Training) -> tuple[Model, Solution]:
        spared, aliased = self.unpenalised_terms(recipe, training), tuple[str, ...]()
        net, penalty, search, count = self.solver(training, spared), self.penalty, None, 0
        if spared:
            spared.check_finite(self._row_folds(training) if penalty is None else None)
            aliased = tuple(
                itertools.compress(coding.layout.names[coding.layout.intercept :], spared.aliased)
            )
        if penalty is None:
            search, count = net.cross_validate(folds := self._row_folds(training)), len(np.unique(folds))
            penalty = search.penalty(self.rule)
        fit = net.fit(penalty)
        params = np.r_[[fit.intercept] * coding.layout.intercept, fit.slopes]
        model = replace(self, fitted_penalty=penalty, search=search, fold_count=count, aliased=aliased)
        solution = Solution.without_covariance(params, fit.deviance, fit.converged)
        return model, replace(solution, several_peaks=fit.several_minima)

    def warn_of_data(self, record: Record) -> None:
        """There is no warning, since fractional counts affect only standard errors and the AIC."""

    def coefficient_sizes(self, record: Record) -> tuple[Array, str]:
        """Each coefficient times its column's standard deviation, which is what the penalty acts on."""
        source, params = record.trained("importance()").source, record.solution.params
        picks = np.where(np.flatnonzero(params)[:, None] == np.arange(len(params)), params, 0)

        def mean(values: Callable[[Block], Array]) -> Any:
            return source.reduce(lambda block: total(values(block), block.outcome.weights)) / source.totals[1]

        centres = mean(lambda block: block.x.times(picks))
        variances = mean(lambda block: (block.x.times(picks) - centres[:, None]) ** 2)
        return np.sqrt(variances) @ (picks != 0), "absolute standardised coefficient"

    def caveats(self, record: Record) -> list[Caveat]:
        found = []
        if not record.solution.converged:
            found.append(
                f"The fit did not converge at penalty={self.fitted_penalty:g}, so these are not the estimates. "
                "Use a larger penalty: without one, outcomes that are predicted perfectly have no finite fit."
            )
        elif record.solution.several_peaks:
            found.append(
                "With a Tweedie power above 2 the objective can have several minima, and here it has, so this "
                "may not be the lowest. Use a larger penalty, or a power of at most 2."
            )
        if self.search is not None and not self.search.converged.all():
            largest = self.search.path.penalties[~self.search.converged].max()
            found.append(
                f"Some folds did not converge, at penalties of {largest:.4g} and below, so the choice of "
                "penalty is in doubt. Look at plot(), and give penalty= if need be."
            )
        caveats: list[Caveat] = [(message, ConvergenceWarning) for message in found]
        if self.aliased:
            message = (
                f"Some unpenalised columns are combinations of earlier ones, so their coefficients are not "
                f"defined and are held at 0: {listing(self.aliased)}. The fitted values hold. Drop the "
                "collinear terms, or penalise them."
            )
            caveats.append((message, DataWarning))
        return caveats
