"""Which sandwich a fit gets, and what has to be said about it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from glmkit.covariance.covariance import Covariance
from glmkit.covariance.sandwich import Plan, sandwich
from glmkit.covariance.survey import SurveyDesign
from glmkit.errors import Caveat, DataWarning, listing, silenced
from glmkit.fitting.dask.learning import needed_columns
from glmkit.fitting.dask.partitions import Partitioned
from glmkit.fitting.weights import weight_notes
from glmkit.formula.frame import Frame, Request, build_frame
from glmkit.formula.groups import way_names
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.transforms import TransformState

if TYPE_CHECKING:
    from glmkit.fitting.record import Record


def _design_of(frame: Frame) -> SurveyDesign:
    request = frame.request
    return SurveyDesign.of(frame.grouping, frame.numbers(request.frequencies), frame.numbers(request.fpc))


def _design_reader(record: "Record") -> tuple[Request, Callable[[Snapshot], SurveyDesign | None]]:
    """Every row with a place in the design counts, also outside the subset, or with a gap or a weight of 0."""
    own, state = record.recipe.request, record.coding.state
    in_partitions = not record.source.in_memory
    weights = tuple(filter(None, (own.sampling_weights, own.weights)))
    blank = replace(own.formula, response=None, variables={}, terms=(), offsets=())
    request = Request(blank, None, own.frequencies, None, own.cluster, weights, bindings=own.bindings)
    request = replace(request, strata=own.strata, fpc=own.fpc)

    def read(data: Snapshot) -> SurveyDesign | None:
        with silenced(DataWarning):
            frame = build_frame(request, data, TransformState(dict(state), learning=False))
        return _design_of(replace(frame, is_partition=in_partitions)) if frame.size else None

    return request, read


def survey_design(record: "Record") -> SurveyDesign:
    """The design of a fit that has sampling weights, class weights or strata. Its refits share it."""
    training, own = record.trained("A survey's covariance"), record.recipe.request
    if not training.designs:
        (request, read), data = _design_reader(record), training.data
        declared = own.sampling_weights or own.strata or own.fpc or record.response.sampled
        if training.frame is not None and not (declared and training.frame.rows is not None):
            design = _design_of(training.frame)
        elif not isinstance(data, Partitioned):
            design = read(data)  # type: ignore[assignment]
        elif declared:
            design = data.scan(needed_columns(request, data), read, SurveyDesign.__add__)
        else:
            design = training.source.over_partitions(
                lambda rows: SurveyDesign.of(rows.grouping, rows.outcome.frequencies, None)
            )
        training.designs.append(design)
    return training.designs[0]


def robust_covariance(record: "Record") -> Covariance:
    recipe, model = record.recipe, record.model
    plan = Plan(
        None if recipe.cov_type == "model" else recipe.cov_type,
        model.default_sandwich,
        "HC2" in model.covariances,
        way_names(recipe.request.cluster),
        survey_design(record) if recipe.survey else None,
        record.dispersion_df,
        float(np.nan_to_num(record.dispersion)),
    )
    return sandwich(*model.working_fit(record), record.solution.root, model.sandwich_plan(record, plan))


def basis_notes(record: "Record") -> list[str]:
    """What a table says of a fit's weights and, if it is robust, of its covariance and degrees of freedom."""
    lines = weight_notes(record)
    if record.recipe.robust or record.members:
        lines.append(f"Standard errors: {record.covariance.name}; inference by {record.covariance.reference}")
    return lines


def robust_caveats(record: "Record") -> list[Caveat]:
    """The coefficients that have no error, and a design that has no tests."""
    covariance, found = record.covariance, list[Caveat]()
    unit = "cluster" if record.recipe.request.cluster else "row"
    lacking = (record.finite & ~covariance.supports())[record.shown]
    if lacking.any() and not record.exact:
        cause = f"rests on one {unit}, or on {unit}s that the model fits exactly"
        message = (
            f"There is no sandwich error for {listing(np.array(record.names)[lacking], 6)}: each {cause}. "
            f"The other errors hold. To test these, merge levels or get more {unit}s."
        )
        found.append((message, DataWarning))
    if not covariance.df > 0 and record.df_resid > 0:
        message = (
            f"The design leaves {covariance.df:.0f} degrees of freedom, so there are no tests or intervals. "
            f"Use fewer coefficients than {unit}s less strata."
        )
        found.append((message, DataWarning))
    return found
