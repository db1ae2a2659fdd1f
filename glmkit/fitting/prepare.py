"""From a recipe and its data to rows that the engine can fit."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from glmkit.covariance.survey import SurveyDesign
from glmkit.engine.rows import Rows, Source
from glmkit.errors import GlmkitError, NotAvailableError
from glmkit.fitting.dask.learning import learn_from_partitions
from glmkit.fitting.dask.partitions import Partitioned
from glmkit.fitting.dask.rows import DaskRows
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.response import (
    CASES,
    Response,
    by_case,
    describe_response,
    read_outcome,
    with_class_weights,
)
from glmkit.formula.design import Design, conform
from glmkit.formula.frame import Frame, FrameSummary, build_frame
from glmkit.formula.layout import Layout, describe_variables, lay_out
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import Matrix, as_factor


@dataclass(frozen=True, eq=False)
class Coding:
    """All that was learnt about turning data into a design and a response. It holds no rows."""

    state: dict[str, Any]
    layout: Layout
    response: Response


@dataclass(frozen=True, eq=False)
class RowCounts:
    """How many rows were used (`size`) and dropped, and the missing and the imputed values by variable."""

    size: int
    dropped: int
    gaps: dict[str, int]
    filled: dict[str, int]


@dataclass(frozen=True, eq=False)
class Training:
    """The data of a fit. There is no `frame` if they are in partitions.

    If some rows were dropped for saying nothing about the coefficients, `complete` holds them with the others.
    """

    data: Snapshot
    source: Source
    frame: Frame | None
    complete: tuple[Frame, Rows] | None = None
    # The survey design, once a covariance has needed it.
    designs: list[SurveyDesign] = field(default_factory=list)

    def in_memory(self, verb: str) -> tuple[Frame, Rows]:
        """The rows, for a verb that gives or needs a value for each."""
        if self.frame is None or not isinstance(self.source, Rows):
            raise NotAvailableError(
                f"{verb} would bring every row of the Dask frame into memory. "
                "Use it on a fit to a sample: fit.update(data=data.sample(frac=0.01).compute())."
            )
        return self.frame, self.source


def encode(recipe: Recipe, coding: Coding, frame: Frame) -> Rows:
    """A frame as the engine's rows."""
    design = Design(coding.layout, conform(coding.layout, frame.values), frame.size)
    return Rows(design, read_outcome(recipe.model.family, coding.response, frame), frame.grouping)


def _encode_partition(recipe: Recipe, coding: Coding, layout: Layout, frame: Frame) -> Rows:
    return encode(recipe, replace(coding, layout=layout), frame)


def _frame(recipe: Recipe, data: Snapshot, transforms: TransformState) -> Frame:
    frame, response = build_frame(recipe.request, data, transforms), recipe.formula.response
    by_class = recipe.model.response_kind != "numbers"
    if by_class and response and not isinstance(value := frame.values[response.text], Matrix):
        frame.values[response.text] = as_factor(value)
    return by_case(frame) if by_class else frame


def _coding(recipe: Recipe, transforms: TransformState, summary: FrameSummary) -> Coding:
    summary.check_rows(recipe.request.missing)
    assert recipe.formula.response is not None
    response = describe_response(recipe.model, recipe.formula.response, summary)
    layout = lay_out(recipe.formula, describe_variables(recipe.formula, summary, recipe.contrasts))
    coding, request, sampled = Coding(transforms.state, layout, response), recipe.request, recipe.sampled
    if sampled is None and request.weights and not request.sampling_weights:
        # Fractions can be trials of a proportion or exposures of a rate, but neither if the response is whole.
        sampled = summary.fractions[0] and not summary.fractions[1]
        sampled = (
            sampled
            and recipe.model.likelihood(coding).fixed_dispersion
            and recipe.model.family.fixed_dispersion
        )
    if not (sampled or request.sampling_weights):
        return coding
    response = replace(response, sampled=bool(sampled), mean_weight=summary.weight / summary.count)
    return replace(coding, response=response)


def _is_binary(source: Source) -> bool:
    return source.whole and not source.over_outcomes(lambda own: own.trials is not None or not own.binary)


def prepare(recipe: Recipe, data: Snapshot) -> tuple[Coding, RowCounts, Training]:
    """Learn the coding from the data, and refuse data that cannot be fitted."""
    source_for: Callable[[Coding], Source]
    transforms, frame = TransformState(), None
    if isinstance(data, Partitioned):
        pooled, summary, whole = learn_from_partitions(recipe.request, data)
        transforms = pooled

        def source_for(coding: Coding) -> Source:
            read = functools.partial(_encode_partition, recipe, coding)
            plain = not (recipe.request.weights or recipe.survey)
            plain = plain and not isinstance(summary.kinds[coding.response.name], Matrix)
            totals = [(float(summary.count), float(summary.count))] if plain else []
            return DaskRows(data, recipe.request, pooled, summary, read, coding.layout, whole, totals)
    else:
        frame = _frame(recipe, data, transforms)
        summary, source_for = frame.summary(), functools.partial(encode, recipe, frame=frame)
    coding = _coding(recipe, transforms, summary)
    robust = recipe.robust or coding.response.sampled
    if frame and frame.request.frequencies is CASES and robust and not recipe.request.cluster:
        raise GlmkitError(
            f"A sandwich has to know what was sampled, and each row of {coding.response.name} holds several cases. "
            "If it was the rows, pass cluster=range(len(data)). If it was the cases, melt the data."
        )
    source = source_for(coding)
    if recipe.class_weight is not None:
        totals = source.over_outcomes(coding.response.class_totals)
        coding = replace(coding, response=with_class_weights(coding.response, recipe.class_weight, totals))
        source = source_for(coding)
    if (recipe.request.weights or recipe.robust) and not coding.response.by_class and _is_binary(source):
        coding = replace(coding, response=replace(coding.response, binary=True))
    training = Training(data, source, frame)
    if frame and isinstance(source, Rows) and (used := recipe.model.informative(frame, source)) is not None:
        kept = frame.take(used.nonzero()[0])
        training = Training(data, encode(recipe, coding, kept), kept, (frame, source))
    gaps = dict(summary.gaps.most_common())
    return coding, RowCounts(training.source.size, summary.dropped, gaps, dict(summary.filled)), training
