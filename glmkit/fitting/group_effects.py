"""What a fit's groups add to the linear predictor, and the labels by which new rows find their groups."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.engine.rows import Rows
from glmkit.errors import DataError, suggestion
from glmkit.formula.frame import Frame
from glmkit.formula.groups import Groups
from glmkit.formula.layout import Variable
from glmkit.formula.values import Factor, Logical, Value, as_factor, label
from glmkit.lazy import cached_property

if TYPE_CHECKING:
    from glmkit.fitting.record import Record

Label = bool | int | float | str


def _as_held(value: Value, levels: pd.Index) -> Array:
    """Distinct labels as the user holds them. Whole numbers are integers, whatever type gaps gave the column."""
    if isinstance(value, Factor):
        plain = value.originals and len(levels) == len(value.levels) and type(value.originals[0]) is int
        return np.asarray(pd.Index(value.originals) if plain else levels, dtype=object)
    numbers = np.asarray(levels)
    if isinstance(value, Logical):
        return np.asarray(numbers != 0)
    return numbers.astype(np.int64) if ((numbers % 1 == 0) & (np.abs(numbers) < 2**53)).all() else numbers


def _as_labels(value: Value) -> Factor:
    """A column as a factor whose levels are spelt as those of a fit's groups are."""
    if not isinstance(value, np.ndarray):
        return as_factor(value)
    groups = Groups.of(value)
    numbers = tuple(_as_held(value, groups.labels.levels[0]).tolist())
    return Factor(groups.codes, tuple(map(label, numbers)), originals=numbers)


@dataclass(frozen=True, eq=False)
class GroupLabels:
    """For each variable of a grouping, its value in every group."""

    values: list[list[Label]]

    @classmethod
    def of(cls, frame: Frame, name: str, groups: Groups | None = None) -> "GroupLabels":
        nodes, labels = frame.request.formula.groupings[name], (groups or frame.groups[name]).labels
        parts = zip(nodes, labels.levels, labels.codes, strict=True)
        return cls(
            [_as_held(frame.values[node.text], levels)[codes].tolist() for node, levels, codes in parts]
        )

    def __len__(self) -> int:
        return len(self.values[0])

    def suits(self, variables: int) -> bool:
        """Whether labels from a file are those of distinct groups of this many variables."""
        same = len(self.values) == variables and all(len(own) == len(self) for own in self.values)
        return same and len(self) > 0 and self._lookup[1].is_unique

    def index(self, name: str, joint: str = ":") -> pd.Index:
        if len(self.values) == 1:
            return pd.Index(self.values[0], name=name)
        return pd.Index([joint.join(map(label, own)) for own in zip(*self.values, strict=True)], name=name)

    @cached_property
    def _lookup(self) -> tuple[list[tuple[str, ...]], pd.MultiIndex]:
        """The levels of each variable as text, and each group's codes among them."""
        coded = [pd.factorize(np.array(list(map(label, own)), dtype=object)) for own in self.values]
        return [tuple(levels) for _, levels in coded], pd.MultiIndex.from_arrays(
            [codes for codes, _ in coded]
        )

    def find(self, frame: Frame, name: str, remedy: str | None) -> Array:
        """Each row's group, or -1 for one that the fit has not seen. With a `remedy`, that is an error."""
        (levels, cells), nodes = self._lookup, frame.request.formula.groupings[name]
        factors = [_as_labels(frame.values[node.text]) for node in nodes]
        codes = [
            Variable(name, "factor", levels=own).conform(f) for own, f in zip(levels, factors, strict=True)
        ]
        found = (
            codes[0].astype(np.intp)
            if len(codes) == 1
            else cells.get_indexer(pd.MultiIndex.from_arrays(codes))
        )
        if remedy is not None and found.min(initial=0) < 0:
            at = int(found.argmin())
            shown = ":".join(own.levels[own.codes[at]] for own in factors)
            hint = suggestion(shown, levels[0][:1000]) * (len(codes) == 1 and not shown.isdigit())
            raise DataError(
                f"{name} is {shown!r} in row {frame.row_name(at)}, a group that the model has not seen.{hint} {remedy}"
            )
        return np.asarray(found)


class GroupEffects(ABC):
    """The effects of a fit's groups on rows.

    A group that the fit has not seen is `unseen`: "raise", "nan", or "population" for a typical group.
    """

    # Effects that stand in for columns of the design are NaN where a row is not estimable. If the fit `separates`
    # some rows, the effects and the coefficients together carry those rows far out.
    judges_rows: ClassVar[bool] = False
    separates = False
    # Whether new rows' responses are used, where they are given.
    reads_response: ClassVar[bool] = False
    unseen_choices: ClassVar[tuple[str, ...]] = ("raise", "nan")
    # Whether the effects are random, so that another sample would have others.
    drawn_afresh: ClassVar[bool] = False

    def __init__(self, record: "Record") -> None:
        self.record = record

    def of_training(self) -> Array:
        """The finite effect on each row used."""
        return self.of_rows(*self.record.trained("This").in_memory("This"), "raise")

    @abstractmethod
    def of_rows(self, frame: Frame, rows: Rows, unseen: str) -> Array:
        """The effect on each new row."""

    @abstractmethod
    def uncertainty(self, frame: Frame, rows: Rows) -> tuple[Array, Array]:
        """The error of each row's linear predictor with its effect.

        It is a gradient in the coefficients, as (rows, parameters), and a variance that is independent of them.
        """

    def working_weights(self) -> Array:
        """Those of the rows used, given their effects."""
        record = self.record
        return record.rows("This")[1].per_row(
            lambda block: record.likelihood.working_weights(block, record.solution.params)
        )

    def leverages(self) -> Array:
        """The diagonal of the hat matrix of the coefficients and the effects together, for one of a row's repeats."""
        record, (frame, rows) = self.record, self.record.rows("This")
        gradients, variance = self.uncertainty(frame, rows)
        variance = variance + record.model.covariance(record).errors(gradients) ** 2
        return np.asarray(variance * self.working_weights() / (record.dispersion * rows.outcome.counts))

    def unknown_variance(self, frame: Frame, rows: Rows) -> Any:
        """The variance of the effects that were set to 0, which a new response has too."""
        return 0.0

    def interval_df(self, frame: Frame, rows: Rows, fixed_df: Array, variances: Array) -> Array:
        """Satterthwaite's df of the sum of each row's `variances`.

        They are those of the coefficients, of the estimated effects, of the unknown effects, and the residual one.
        """
        return fixed_df

    def sampler(
        self, frame: Frame, rows: Rows, eta: Array, draw: Callable[[Array], Array], rng: np.random.Generator
    ) -> Callable[[], Array]:
        """What gives the rows a new response at each call. `draw` does that for independent rows.

        `eta` holds the effects, unless they are `drawn_afresh`.
        """
        return partial(draw, eta)

    def drawn_given_data(self, rng: np.random.Generator) -> Array:
        """The effect on each row used, from one draw of random effects given the data."""
        return self.of_training()

    def averaging(self, verb: str, balanced: bool) -> "GroupAveraging | None":
        """How the groups enter an average of predictions, if they do."""
        return None

    def notes(self, balanced: bool) -> list[str]:
        """What a table of effects or means says of the groups."""
        return []


class GroupAveraging(ABC):
    """The groups' part in an average over the rows used: a second predictor, with parameters of its own.

    `arrays` are the design's variables on some of those `rows`, perhaps at other values.
    """

    @abstractmethod
    def predictor(self, arrays: Mapping[str, Array], rows: Array) -> Array: ...

    @abstractmethod
    def transposed(self, arrays: Mapping[str, Array], rows: Array, values: Array) -> Array:
        """The derivatives of Σ values · predictor in those parameters."""

    @abstractmethod
    def mean(self, eta: Array, extras: Array) -> Array:
        """As `Model.mean`, from both predictors."""

    @abstractmethod
    def jacobian(self, eta: Array, extras: Array) -> Array:
        """As `Model.jacobian`."""

    @abstractmethod
    def reduced(self, gradient: Array, own: Array) -> tuple[Array, Array]:
        """From estimates' gradients in the coefficients and in those parameters: one in the coefficients alone,
        and what has to be added to its variance."""
