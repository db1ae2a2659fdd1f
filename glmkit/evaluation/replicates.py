"""Draws bootstrap samples as the data were drawn, and repeats a fit's whole recipe on each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Array
from glmkit.engine.batch import fit_folds
from glmkit.errors import DataError, GlmkitError, NotAvailableError, check_number, listing
from glmkit.evaluation.folds import clusters_of, whole_clusters
from glmkit.evaluation.heldout import learns_only_coefficients
from glmkit.evaluation.refit import Refitter
from glmkit.fitting.recipe import role_node
from glmkit.fitting.record import Record
from glmkit.formula.groups import Groups, cluster_ways
from glmkit.formula.limits import check_limit
from glmkit.formula.snapshot import Snapshot
from glmkit.report.progress import progress
from glmkit.report.text import counted
from glmkit.seeds import random_generator

MOST_REPEATS = 1_000_000
# The most replicates times rows in one batch.
_BATCH_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Sampling:
    """The `units` that are drawn, as each row's code, or None for single observations; and each unit's stratum."""

    record: Record
    refitter: Refitter
    units: Array | None
    strata: Array | None
    description: str

    @classmethod
    def of(cls, record: Record, verb: str) -> "Sampling":
        refitter, frame = Refitter.of(record, verb), record.rows(verb)[0]
        ways = clusters_of(record, frame)
        units, strata, drawn = None, None, counted(record.nobs, "observation", ",")
        if ways:
            try:
                units = whole_clusters(ways)
            except DataError:
                raise NotAvailableError(
                    f"{verb} resamples whole clusters, and those of {listing(ways)} link all the rows. "
                    "Use the fit's own errors, or gk.cross_validate with groups=."
                ) from None
            drawn = f"{counted(int(units.max()) + 1, 'cluster', ',')} of {listing(ways)}"
        if frame.request.strata:
            if frame.request.frequencies and units is None:
                raise NotAvailableError(
                    f"{verb} in strata needs a row for each observation. Repeat the rows."
                )
            units = np.arange(frame.size) if units is None else units
            strata = np.zeros(units.max() + 1, dtype=np.intp)
            strata[units] = frame.grouping.strata.codes
            drawn += f", within the strata of {frame.request.strata.text}"
        return cls(record, refitter, units, strata, drawn)

    @property
    def _cases(self) -> Array | None:
        return self.record.rows("This")[1].outcome.frequencies

    def _scales(self) -> Array:
        """Rao and Wu draw one unit fewer than a stratum has, and raise their weights to make up for it."""
        assert self.strata is not None
        sizes = np.bincount(self.strata)[self.strata]
        return np.asarray(sizes / np.maximum(sizes - 1, 1))

    def draw(self, generator: np.random.Generator) -> Array:
        """How often each unit is drawn."""
        if self.strata is not None:
            order, sizes = np.argsort(self.strata, kind="stable"), np.bincount(self.strata)
            drawn = np.repeat(np.arange(len(sizes)), np.maximum(sizes - 1, sizes > 0))
            places = (np.cumsum(sizes) - sizes)[drawn] + generator.integers(sizes[drawn])
            return np.bincount(order[places], minlength=len(order))
        if self.units is None and (cases := self._cases) is not None:
            return generator.multinomial(round(cases.sum()), cases / cases.sum())
        count = self.record.counts.size if self.units is None else int(self.units.max()) + 1
        return np.bincount(generator.integers(count, size=count), minlength=count)

    def weights(self, draws: Array) -> Array:
        """The factor on each row's weight, as (replicates, rows)."""
        if self.units is None:
            return draws / (1.0 if (cases := self._cases) is None else cases)
        return np.asarray((draws * (1.0 if self.strata is None else self._scales()))[:, self.units])

    def _relabelled(self, data: Snapshot, copies: Array) -> Snapshot:
        """Each copy of a cluster is a cluster of its own. Only for inner folds do the copies stay together."""
        formula, request = self.record.formula, self.record.recipe.request
        nodes = [node for way in cluster_ways(request.cluster) for node in way]
        nodes += [node for term in formula.groups if term.kind != "absorbed" for node in term.by]
        names = {name for node in nodes for name in node.names() if name in data} - set(formula.inputs)
        names -= set(request.strata.names() if request.strata else ())
        if "standard errors" in self.record.lacks:
            return data
        codes = {name: Groups.of(data[name]).codes for name in names}
        return data.with_columns(
            {name: 1.0 * own + copies * (own.max() + 1.0) for name, own in codes.items()}
        )

    def sample(self, draws: Array) -> Refitter:
        """The recipe on one sample."""
        frame, refitter, response = self.record.rows("This")[0], self.refitter, self.record.response
        if self.units is None:
            rows, recipe = np.flatnonzero(draws), refitter.recipe
            node, data = role_node("freq_weights", draws[rows], refitter.data.take(frame.positions[rows]))
            weights = None if response.by_class and not response.sampled else recipe.request.weights
            return Refitter(recipe.with_request(frequencies=node, weights=weights), data)
        times = draws[self.units]
        rows = np.repeat(np.arange(frame.size), times)
        copies = np.arange(len(rows)) - (np.cumsum(times) - times)[rows]
        recipe, data = refitter.recipe, self._relabelled(refitter.data.take(frame.positions[rows]), copies)
        if self.strata is not None:
            own = frame.numbers(frame.request.weights if response.sampled else frame.request.sampling_weights)
            scaled = (self._scales()[self.units] * (1.0 if own is None else own))[rows]
            node, data = role_node("sampling_weights", scaled, data)
            weights = None if response.sampled else recipe.request.weights
            recipe = replace(
                recipe.with_request(sampling_weights=node, weights=weights, fpc=None), sampled=False
            )
        return Refitter(recipe, data)


@dataclass(frozen=True, eq=False)
class Batch:
    """Replicates by their `numbers`. Those fitted together have `params` on the fit's own columns, and the
    `weights` of its rows. One that was fitted alone has its `record`, or None if it failed."""

    numbers: Array
    params: Array | None = None
    weights: Array | None = None
    record: Record | None = None


class Replicates:
    """The fits to all samples, with a `log` of those that went wrong."""

    def __init__(self, record: Record, repeats: int, seed: int | None, verb: str) -> None:
        check_number("repeats", repeats, 2, closed=True, whole=True)
        check_limit(repeats, MOST_REPEATS, f"{verb} was asked for", "repeats", "Use fewer.")
        self.record, self.repeats, self.verb = record, int(repeats), verb
        self.sampling, self.generator = Sampling.of(record, verb), random_generator(seed)
        self.log: Counter[str] = Counter()
        self.first_error = ""

    def _alone(self, draws: Array) -> Record | None:
        sample = self.sampling.sample(draws)
        try:
            record = sample.attempt(Refitter.fit, self.record.coding.state)[0]
        except (GlmkitError, np.linalg.LinAlgError) as error:
            self.first_error = self.first_error or str(error)
            self.log["failed"] += 1
            return None
        if not record.solution.converged:
            self.log["unconverged"] += 1
            return None
        self.log["separated"] += bool((record.solution.estimated & ~record.finite)[record.shown].any())
        return record

    def batches(self, rescaled: bool) -> Iterator[Batch]:
        """With `rescaled`, only the predictions have to be those of the whole recipe, not the coefficients."""
        record, sampling = self.record, self.sampling
        together, height = (
            learns_only_coefficients(record, rescaled),
            max(_BATCH_CELLS // record.counts.size, 4),
        )
        with progress(self.verb.removesuffix("()"), self.repeats) as bar:
            for start in range(0, self.repeats, height):
                numbers = np.arange(start, min(start + height, self.repeats))
                draws, done = (
                    np.array([sampling.draw(self.generator) for _ in numbers]),
                    np.zeros(len(numbers), bool),
                )
                if together:
                    refits = fit_folds(
                        record.problem, record.solution.params, weights := sampling.weights(draws)
                    )
                    if (done := refits.regular).any():
                        yield Batch(numbers[done], refits.params[done], weights[done])
                    bar.advance(int(done.sum()))
                for place in np.flatnonzero(~done):
                    yield Batch(numbers[place, None], record=self._alone(draws[place]))
                    bar.advance()
        if self.log["failed"] + self.log["unconverged"] > self.repeats - 2:
            raise GlmkitError(f"{self.verb} could fit hardly any of the samples. {self.first_error}")

    def troubles(self) -> list[str]:
        texts = {
            "failed": f"could not be fitted, and are left out. {self.first_error}",
            "unconverged": "did not converge, and are left out.",
            "separated": "showed separation.",
            "recoded": "lacked a level or a class, or had other breaks, so some coefficients have no value.",
        }
        return [
            f"{self.log[name]} of {self.repeats} samples {text}"
            for name, text in texts.items()
            if self.log[name]
        ]

    def notes(self) -> list[str]:
        record, notes = self.record, [f"{self.repeats:,} samples of {self.sampling.description}."]
        repeated = ["the imputation"] * any(record.counts.filled.values())
        repeated += ["the selection of terms"] * bool(record.recipe.selection)
        notes += [f"Each repeats the whole fit, with {' and '.join(repeated)}."] * bool(repeated)
        notes += ["The finite-population correction is not used."] * bool(record.recipe.request.fpc)
        return notes + self.troubles()
