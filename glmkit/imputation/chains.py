"""Runs the chains: each fills the gaps at random, and then redraws each column in turn given the others."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from glmkit import threads
from glmkit.arrays import Array
from glmkit.formula import limits
from glmkit.imputation import matching
from glmkit.imputation.blocks import Draw, plan_draws
from glmkit.imputation.classes import ClassModel
from glmkit.imputation.columns import Column
from glmkit.imputation.predictors import Written, check_size, main_effects, standardised
from glmkit.report.progress import progress

MOST_LEVELS = 50
# On fewer cells of predictors, threads would mostly wait for the interpreter lock.
_THREADED_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Chain:
    """By column: the last donor of each gap, and the imputed values' mean and SD, as (iterations, 2)."""

    donors: dict[str, Array]
    trace: dict[str, Array]


def _moments(values: Array) -> tuple[float, float]:
    size = float(np.abs(values).max()) or 1.0  # squares must not overflow
    scaled = values / size
    scaled -= (mean := scaled.sum() / len(values))
    return size * mean, size * float(scaled @ scaled / max(len(values) - 1, 1)) ** 0.5


class Sampler:
    """What all chains share. Making one refuses any model that is past a limit."""

    def __init__(self, columns: list[Column], formulas: Mapping[str, Written], size: int) -> None:
        self.targets, self.formulas = [own for own in columns if len(own.gaps)], formulas
        self.modelled = [own for own in self.targets if own.width]
        # Spread evenly over the observed values, so that a formula is tried on a fair sample of them.
        trial = {own.name: np.resize(own.observed, len(own.gaps)) for own in self.targets}
        total = sum(own.width for own in columns)
        for own in self.modelled:
            remedy = "Merge the rare ones, or leave it out of columns=."
            limits.check_limit(len(own.levels), MOST_LEVELS, f"{own.name} has gaps and", "levels", remedy)
            written = formulas.get(own.name)
            width = written.design(trial).layout.width - 1 if written else total - own.width
            check_size(own.name, width, size, own.width if own.method == "multinomial" else 1)
        plain = any(own.name not in formulas for own in self.modelled)
        inputs = {name for own in formulas.values() for name in own.request.formula.inputs}
        used = [own for own in columns if plain or own.name in inputs or own.name in formulas]
        self.matrix, self.spans = main_effects(used, size)
        self.fixed = {name: own.matrix({}) for name, own in formulas.items() if not own.changing}
        self.draws = plan_draws(self.matrix, self.modelled, self.spans) if self.modelled else {}
        self.responses = {}
        for own in self.modelled:
            if own.method == "pmm":
                y = standardised(own.values[own.observed])
                self.responses[own.name] = (y - y.mean()) / y.std()

    def _predictors(
        self, own: Column, draw: Draw, matrix: Array, donors: Mapping[str, Array]
    ) -> tuple[Array, Array]:
        """A column's predictors in its observed rows and in its gaps."""
        if own.name in self.fixed:
            whole = self.fixed[own.name]
        elif own.name in self.formulas:
            whole = self.formulas[own.name].matrix(donors, draw.without)
        else:
            whole = matrix[draw.given]
        return whole.take(own.observed, 1, mode="clip"), whole.take(own.gaps[draw.places], 1, mode="clip")

    def chain(self, generator: np.random.Generator, iterations: int, tick: Callable[[], None]) -> Chain:
        matrix, donors = self.matrix.copy(), dict[str, Array]()
        trace = {own.name: np.empty((iterations, 2)) for own in self.targets}

        def fill(own: Column, positions: Array) -> None:
            donors[own.name] = rows = own.observed[positions]
            for predictor in matrix[self.spans.get(own.name, slice(0))]:
                predictor[own.gaps] = predictor[rows]

        for own in self.targets:
            fill(own, generator.integers(len(own.observed), size=len(own.gaps)))
            trace[own.name][:] = _moments(own.values[donors[own.name]])
        models = {
            draw: ClassModel(own.values[own.observed], own.method == "ordinal")
            for own in self.modelled
            if own.levels
            for draw in self.draws[own.name]
        }
        for iteration in range(iterations):
            for own in self.modelled:
                positions = np.empty(len(own.gaps), dtype=np.intp)
                for draw in self.draws[own.name]:
                    x, new = self._predictors(own, draw, matrix, donors)
                    if own.levels:
                        positions[draw.places] = models[draw].draw(x, new, generator)
                    else:
                        fitted, wanted = matching.means(x, self.responses[own.name], new, generator)
                        positions[draw.places] = matching.match(fitted, wanted, generator)
                fill(own, positions)
                trace[own.name][iteration] = _moments(own.values[donors[own.name]])
                tick()
        small = np.min_scalar_type(matrix.shape[1])
        return Chain({name: rows.astype(small) for name, rows in donors.items()}, trace)

    def run(self, generators: list[np.random.Generator], iterations: int) -> list[Chain]:
        """A chain for each generator. They share no random numbers, so threads cannot change them."""
        steps, lock, done = len(generators) * iterations * len(self.modelled), threading.Lock(), 0

        def tick() -> None:
            nonlocal done
            with lock:
                done += 1
            if threading.get_ident() == bar.thread:  # other threads would race to open the bar
                bar.advance(done - bar.done)

        # The user's own functions in a formula may not be safe on threads.
        foreign = any(own.request.bindings.functions for own in self.formulas.values())
        parallel = self.matrix.size > _THREADED_CELLS and not foreign
        with progress("Imputing", steps) as bar, threads.single_blas():
            return threads.each(lambda own: self.chain(own, iterations, tick), generators, parallel)
