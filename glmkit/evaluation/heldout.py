"""Predicts held-out rows from the other rows. Every row gets a prediction, by rules that are reported."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit import threads
from glmkit.arrays import Array
from glmkit.engine.batch import fit_folds
from glmkit.engine.problem import Problem
from glmkit.engine.rows import Block, Outcome, Rows
from glmkit.errors import Caveat, ConvergenceWarning, DataWarning, GlmkitError, SeparationWarning, silenced
from glmkit.evaluation.refit import Refitter
from glmkit.evaluation.scores import Forecast, Target, row_means
from glmkit.fitting import baseline, predict
from glmkit.fitting.record import Record
from glmkit.formula.design import Design
from glmkit.formula.functions import DECLARATIONS
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.lazy import cached_property
from glmkit.report.progress import Progress
from glmkit.report.text import counted

_VERB = "cross_validate()"
# These functions learn from the rows, but what they learn only changes the basis of the columns.
_RESCALINGS = ("scale", "center", "standardize", "minmax", "poly")
# The most folds times rows in one batch.
_BATCH_CELLS = 4_000_000
_RULES = {
    "failed": "the model could not be fitted, so the baseline predicted. {}",
    "unconverged": "the fit did not converge, and its last estimates predicted. Raise max_iter.",
    "separated": "the training rows showed separation, so some predictions are at their limits.",
    "constant": "{} did not vary in the training rows, and was left out of the model.",
    "unseen": "the training rows lacked a level of {}, which was predicted as their commonest level.",
    "aliased": "held-out rows depended on a coefficient that could not be estimated, which counted as 0.",
    "class": "the training rows lacked a class, which got a probability of 0.",
    "undefined": "some held-out rows lay outside the model's domain, so the baseline predicted them.",
}
# The other rules give a DataWarning.
_WARNINGS = {"failed": ConvergenceWarning, "unconverged": ConvergenceWarning, "separated": SeparationWarning}


@dataclass(frozen=True, eq=False)
class FoldData:
    """A fit and what is needed to refit it in each fold. `used` are the positions of the rows to be scored.

    `spare` holds the position and the fold of each row that the fit drops. They train beside the
    others, because knots and imputed values are learnt before incomplete rows go.
    """

    record: Record
    refitter: Refitter
    used: Array
    spare: Array
    copies: bool

    @classmethod
    def of(cls, record: Record, used: Array, fixed: Array | None, copies: bool) -> "FoldData":
        """With `copies`, `used` repeats each row as often as its frequency weight says."""
        frame, refitter = record.rows(_VERB)[0], Refitter.of(record, _VERB)
        if copies:
            counted_cases = record.response.by_class and not record.response.sampled
            weights = None if counted_cases else refitter.recipe.request.weights
            recipe = refitter.recipe.with_request(frequencies=None, weights=weights)
            refitter = replace(refitter, recipe=recipe)
        spare = np.zeros((2, 0), dtype=np.intp)
        if fixed is not None:
            dropped = np.setdiff1d(np.flatnonzero(fixed >= 0), frame.positions, assume_unique=True)
            spare = np.array([dropped, fixed[dropped]])
        return cls(record, refitter, used, spare, copies)

    def split(self, held: Array, fold: int) -> tuple[Refitter, Snapshot]:
        """The training rows and the held-out ones."""
        training = np.concatenate([self.used[~held], self.spare[0, self.spare[1] != fold]])
        return self.refitter.on_rows(training), self.refitter.data.take(self.used[held])

    def rows(self) -> Rows:
        """The rows to be scored, under the whole fit's coding."""
        frame, rows = self.record.rows(_VERB)
        if self.copies or len(self.used) < frame.size:
            rows = rows.take(np.searchsorted(frame.positions, self.used))
        return replace(rows, outcome=single_copies(rows.outcome)) if self.copies else rows


def single_copies(outcome: Outcome) -> Outcome:
    """Rows that each stand for one observation, whatever their frequency weights."""
    prior = outcome.prior
    return replace(outcome, weights=None if np.all(prior == 1) else prior, frequencies=None)


class FoldModel(ABC):
    """A model that is trained afresh for each fold."""

    gives_probabilities = True
    # What a fold may raise without ending the run.
    survivable: tuple[type[Exception], ...] = (GlmkitError, np.linalg.LinAlgError)

    def __init__(self, fold_data: FoldData, target: Target) -> None:
        self.fold_data, self.target = fold_data, target
        self.first_error: Exception | None = None
        # For each of the rules, a detail from every fold that needed it.
        self.log: defaultdict[str, list[str]] = defaultdict(list)

    def findings(self, total: int) -> Iterator[Caveat]:
        """Each rule that was needed, with the number of its folds and the detail from the first."""
        for rule, text in _RULES.items():
            if details := self.log[rule]:
                share = f"{len(details)} of {counted(total, 'fold')}"
                yield f"in {share} {text.format(details[0])}", _WARNINGS.get(rule, DataWarning)

    @abstractmethod
    def trial(self, training: Refitter, held: Snapshot) -> Forecast:
        """Train on some rows and predict others, with NaN where there is no prediction."""

    def fit_batches(self, folds: Array, count: int, values: Array) -> Array:
        """Fill in the `values` of whichever folds can be fitted in a batch, and say which those are."""
        return np.zeros(len(folds) * count, dtype=bool)

    def forecast(self, folds: Array, count: int, threshold: float, bar: Progress) -> Forecast:
        """Predict every row of every repeat, given each row's fold as (repeats, rows)."""
        values = np.empty((self.target.classes if self.target.classes > 2 else 1, *folds.shape))
        calls = None if self.gives_probabilities else np.empty(folds.shape, dtype=np.intp)
        done = self.fit_batches(folds, count, values)
        bar.advance(int(done.sum()))
        for repeat, fold in zip(*np.divmod(np.flatnonzero(~done), count), strict=True):
            held = folds[repeat] == fold
            own = self._one_fold(held, fold)
            values[:, repeat, held] = own.values
            if calls is not None:
                calls[repeat, held] = own.classes(threshold)
            bar.advance()
        return Forecast(values.reshape(len(values), -1), None if calls is None else calls.ravel())

    def _one_fold(self, held: Array, fold: int) -> Forecast:
        try:
            with silenced():  # the whole fit has given them already
                training, rows = self.fold_data.split(held, fold)
                state = self.fold_data.record.coding.state
                forecast, constant = training.attempt(lambda own: self.trial(own, rows), state)
        except self.survivable as error:
            self.first_error = self.first_error or error
            self.log["failed"].append(str(error))
            return Forecast(self._naive(held))
        self.log["constant"] += constant[:1]
        if forecast.calls is None and (undefined := ~np.isfinite(forecast.values).all(0)).any():
            self.log["undefined"].append("")
            return Forecast(np.where(undefined, self._naive(held), forecast.values))
        return forecast

    def _naive(self, held: Array) -> Array:
        if (shares := self.target.take(held).shares_of_sets()) is not None:
            return shares
        response, family, outcome = self.target.response, self.target.family, self.target.outcome
        blank = Design(replace(self.fold_data.record.layout, variables={}, terms=()), {}, int((~held).sum()))
        learnt = baseline.learn(response, family, Rows(blank, outcome.take(~held)))
        return baseline.predict(learnt, response, family, outcome.take(held).offset, int(held.sum()))

    def encode(
        self, encoder: Callable[..., predict.NewRows], training: Rows, held: Snapshot
    ) -> predict.NewRows:
        """Held-out rows under a fold's coding. A level that it lacks becomes its commonest."""
        unseen: list[str] = []

        def commonest(name: str) -> int:
            unseen.append(name)
            return int(np.bincount(training.design.arrays[name], training.outcome.frequencies).argmax())

        new = encoder(held, unseen=commonest)
        if unseen:
            self.log["unseen"].append(unseen[0])
        return new

    def by_class(self, values: Array, labels: tuple[str, ...]) -> Array:
        """The values of a fold's classes, placed among all the classes. One that the fold lacks gets 0."""
        everything = self.target.response.labels
        if len(labels) < len(everything):
            self.log["class"].append("")
        placed = np.zeros((len(everything), values.shape[1]))
        placed[[everything.index(label) for label in labels]] = values
        return Forecast.of(placed).values


def learns_only_coefficients(record: Record, rescaled: bool = True) -> bool:
    """Whether a fold's fit is the whole fit with some rows given no weight, perhaps with its columns `rescaled`."""
    recipe, formula, state = record.recipe, record.formula, record.coding.state
    regular = record.solution.regular and record.solution.rank
    if not (record.model.batches_folds and regular) or record.likelihood.multimodal:
        return False
    if recipe.selection or recipe.class_weight == "balanced" or any(record.counts.filled.values()):
        return False
    factors = [variable for variable in record.layout.variables.values() if variable.kind != "number"]
    if any(len(factor.column_suffixes(False)) < len(factor.levels) - 1 for factor in factors):
        return False

    def keeps_span(node: Node) -> bool:
        terms = [term for term in formula.terms if node.text in term]
        margins = [[name for name in term if name != node.text] for term in terms]
        covered = all(not rest or (len(rest) == 1 and formula.find(rest) is not None) for rest in margins)
        return rescaled and node.is_call(*_RESCALINGS) and formula.intercept and covered

    others = [formula.response, *recipe.request.offsets, *recipe.request.all_weights.values()]
    parts = [part for node in others if node for part in node.walk()]
    for node in formula.predictors.values():
        parts += list(node.walk())[node.is_call(*DECLARATIONS, "relevel") or keeps_span(node) :]
    return not any(part.text in state for part in parts if part.kind == "call")


class OwnModel(FoldModel):
    """One of glmkit's fits."""

    def trial(self, training: Refitter, held: Snapshot) -> Forecast:
        return self.predictions(training.fit(), held)

    def predictions(self, record: Record, held: Snapshot) -> Forecast:
        """What a fit to other rows predicts for these."""
        solution = record.solution
        new = self.encode(
            partial(predict.new_rows, record, new_groups="population"), record.rows(_VERB)[1], held
        )
        if solution.divergence is not None:
            self.log["separated"].append("")
        elif not solution.converged:
            self.log["unconverged"].append("")
        if not new.rows.size:
            return Forecast(np.full((1, len(held)), np.nan))
        if solution.null_vectors is not None and not (record.groups and record.groups.judges_rows):
            if new.rows.reduce(lambda block: int(np.any(predict.not_estimable(record, block)))):
                self.log["aliased"].append("")
            record = replace(record, solution=replace(solution, null_vectors=None))
        means = row_means(record, new.rows)
        if record.response.by_class:
            means = self.by_class(means, record.response.labels)
        return Forecast(new.spread(self.target.bounded(means)))

    @cached_property
    def _problem(self) -> Problem | None:
        record = self.fold_data.record
        if not learns_only_coefficients(record):
            return None
        return Problem(self.fold_data.rows(), record.likelihood, record.solution.estimated)

    def fit_batches(self, folds: Array, count: int, values: Array) -> Array:
        done = super().fit_batches(folds, count, values)
        if (problem := self._problem) is None:
            return done
        step = max(_BATCH_CELLS // folds.shape[1], 16)
        for start in range(0, len(done), step):
            repeats, own = np.divmod(np.arange(start, min(start + step, len(done))), count)
            done[start : start + step] = self._batch(problem, folds, repeats, own, values[0])
        return done

    def _batch(self, problem: Problem, folds: Array, repeats: Array, own: Array, means: Array) -> Array:
        """Fit the folds `own` of these `repeats`, and write the means of their held-out rows."""
        record, small = self.fold_data.record, np.min_scalar_type(own.max(initial=0) + folds.max())
        included = folds.astype(small)[repeats] != own.astype(small)[:, None]
        refits = fit_folds(problem, record.solution.params, included)
        sound = refits.regular.copy()

        def write(block: Block) -> None:
            fold, row = np.divmod(np.flatnonzero(~included[:, block.rows]), len(block.outcome.y))
            predicted = predict.means(record, block.predictor(refits.params)[fold, row][None])[0]
            sound[fold[~np.isfinite(predicted)]] = False
            means[repeats[fold], row + block.rows.start] = self.target.bounded(predicted)

        with threads.single_blas():  # waking BLAS's threads costs more than this product
            problem.source.reduce(write)
        return sound
