"""Runs several models over the same folds of the same rows."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import (
    DataError,
    DataWarning,
    GlmkitError,
    GlmkitWarning,
    check_choice,
    check_number,
    listing,
    names_in,
    warn,
)
from glmkit.evaluation import folds as dealing
from glmkit.evaluation import scores
from glmkit.evaluation.estimators import Estimator
from glmkit.evaluation.folds import clusters_of
from glmkit.evaluation.heldout import FoldData, FoldModel, OwnModel, single_copies
from glmkit.evaluation.predictions import OutOfFold
from glmkit.evaluation.resamples import CrossValidation
from glmkit.evaluation.scores import Target
from glmkit.fitting.record import Record
from glmkit.formula.groups import Groups
from glmkit.report.progress import progress
from glmkit.report.text import counted, missingness_lines
from glmkit.seeds import random_generator

_VERB = "cross_validate()"
# Up to this many observations, the copies that a frequency weight stands for are dealt out one by one.
MOST_COPIES = 2_000_000
Finding = tuple[str, type[GlmkitWarning] | None]


def _target(record: Record, used: Array) -> Target:
    """The observed response in the rows at these positions of the data."""
    target, frame = Target.in_training(record, _VERB), record.rows(_VERB)[0]
    return target if len(used) == frame.size else target.take(np.searchsorted(frame.positions, used))


def _same_outcomes(first: Target, other: Target) -> bool:
    ours, theirs = first.response.labels, other.response.labels
    if len(ours) == len(theirs) <= 2:
        reversed_classes = bool(ours) and ours == theirs[::-1]
        return not reversed_classes and np.allclose(first.outcome.y, other.outcome.y, rtol=1e-12, atol=0)
    if set(ours) != set(theirs):
        return False
    return np.array_equal(np.array([ours.index(c) for c in theirs])[other.outcome.y], first.outcome.y)


def _common_rows(fits: Mapping[Any, Record], findings: list[Finding]) -> tuple[Array, Target]:
    """The positions of the rows that every fit uses, and the first fit's response there."""
    (first_name, first), *others = fits.items()
    frames = {name: fit.rows(_VERB)[0] for name, fit in fits.items()}
    for name, _ in others:
        if not frames[name].data.index.equals(frames[first_name].data.index):
            raise DataError(
                f"The models {first_name!r} and {name!r} were fitted to different data "
                f"({len(frames[first_name].data)} and {len(frames[name].data)} rows). Fit both to the same frame."
            )
    common = functools.partial(np.intersect1d, assume_unique=True)
    used = functools.reduce(common, [frame.positions for frame in frames.values()])
    if not len(used):
        raise DataError("No row is complete for every model. Fill in the missing values with impute=.")
    target = _target(first, used)
    for name, fit in others:
        other, both = _target(fit, used), f"The models {first_name!r} and {name!r}"
        if not _same_outcomes(target, other):
            raise DataError(
                f"{both} predict different things ({target.response.name} and {other.response.name}, with "
                "other values or classes), so their scores cannot be compared. Give both the same response."
            )
        if np.any(target.outcome.counts != other.outcome.counts):
            raise DataError(f"{both} have different frequency weights. Give both the same.")
        if np.any(target.outcome.prior != other.outcome.prior):
            findings.append((f"{name} is scored with the weights of {first_name}.", None))
    if losses := [f"{name} loses {lost}" for name in fits if (lost := frames[name].size - len(used))]:
        message = (
            f"The models use different rows, so all are trained and scored on the {len(used)} that they share: "
            f"{', '.join(losses)}."
            + " Use impute= to keep more."
            * any(fit.counts.dropped for fit in fits.values())
        )
        findings.append((message, DataWarning))
    if first.response.mean_weight is not None:
        findings.append(("The scores use the sampling weights.", None))
    findings += [(line, None) for line in missingness_lines(min(fit.counts.dropped for fit in fits.values()))]
    return used, target


def _score(
    fold_models: Mapping[Any, FoldModel],
    target: Target,
    batches: Any,
    plan: dealing.Plan,
    threshold: float,
    code: int | None,
    kept: OutOfFold,
) -> tuple[pd.DataFrame, dict[Any, int]]:
    """The scores of every model in every fold, and how many of its predictions ruled out what happened.

    The `target` already sets the class at `code` against the rest. The predictions go to `kept`.
    """
    count, size = len(plan.labels), len(target.outcome.y)
    parts: dict[Any, list[dict[str, Array]]] = {name: [] for name in fold_models}
    impossible = dict.fromkeys(fold_models, 0)
    with progress("cross_validate", len(fold_models) * plan.repeats * count) as bar:
        for folds in batches:
            repeated = target if len(folds) == 1 else target.take(np.tile(np.arange(size), len(folds)))
            numbers = (folds + count * np.arange(len(folds))[:, None]).ravel()
            kept.add_folds(folds)
            for name, model in fold_models.items():
                forecast = model.forecast(folds, count, threshold, bar).against_rest(code)
                kept.add(name, forecast)
                parts[name].append(scores.fold_scores(repeated, forecast, threshold, numbers))
                impossible[name] += int(scores.ruled_out(repeated, forecast).sum())
    pieces = [piece for own in parts.values() for piece in own]
    metrics = {metric: np.concatenate([piece[metric] for piece in pieces]) for metric in pieces[0]}
    if target.classes == 2:
        # Without true positives caret's F1 is 0/0. A mean that skipped those folds would reward them.
        occurs = metrics["prevalence"] + metrics["detection_prevalence"] > 0
        metrics["f1"][occurs & (metrics["detection_rate"] == 0)] = 0
    which, repeat, fold = np.indices((len(fold_models), plan.repeats, count)).reshape(3, -1)
    models, labels = pd.Series(list(fold_models)).array, pd.Series(plan.labels).array
    keys = {"model": models.take(which), "repeat": repeat + 1, "fold": labels.take(fold)}
    return pd.DataFrame(keys | metrics), impossible


def _clusters(fits: list[Record], used: Array) -> dict[str, Groups]:
    """Every way in which any of the fits clusters the rows used."""
    found = {}
    for fit in fits:
        frame = fit.rows(_VERB)[0]
        for name, own in clusters_of(fit, frame).items():
            found[name] = Groups.of(own.codes[np.searchsorted(frame.positions, used)])
    return found


def _plan(
    fits: list[Record],
    used: Array,
    target: Target,
    folds: Any,
    repeats: int,
    groups: Any,
    findings: list[Finding],
) -> tuple[dealing.Plan, Array | None]:
    """The folds; and, if frequency weights are dealt out copy by copy, which row each copy is."""
    data, frequencies = fits[0].rows(_VERB)[0].data, target.outcome.frequencies
    clusters = _clusters(fits, used)
    if groups is not None or not dealing.is_count(folds):
        if dealing.is_count(folds):
            codes = dealing.read_labels(groups, "groups", data, used).codes[used]
            plan = dealing.random_folds(folds, repeats, codes, target)
        else:
            plan = dealing.given_folds(folds, repeats, groups, data, used)
            codes = plan.fixed[used]  # type: ignore[index]
        if split := [name for name, own in clusters.items() if len(own.crossed(Groups.of(codes))) > len(own)]:
            message = f"The folds split the clusters of {listing(split)}, so the scores may be optimistic."
            findings.append((message, None if len(split) < len(clusters) else DataWarning))
        return plan, None
    if clusters:
        check_number("folds", folds, 2, closed=True, whole=True)
        codes = dealing.whole_clusters(clusters)
        return dealing.random_folds(min(folds, int(codes.max()) + 1), repeats, codes, target), None
    copies = None
    if frequencies is not None and frequencies.sum() <= MOST_COPIES and not (frequencies % 1).any():
        copies = np.repeat(np.arange(len(used)), frequencies.astype(np.intp))
    elif frequencies is not None:
        note = "Each row is held out whole, with all the observations that its weight counts."
        findings.append((note, None))
    dealt = target if copies is None else target.take(copies)
    return dealing.random_folds(folds, repeats, None, dealt), copies


@quietly
def cross_validate(
    models: Mapping[Any, Any],
    folds: Any,
    repeats: int,
    groups: Any,
    threshold: float,
    seed: int | None,
    positive: Any = None,
    metrics: Any = None,
) -> CrossValidation:
    """`models` holds at least one `Record`, and any number of scikit-learn estimators."""
    check_number("repeats", repeats, 1, closed=True, whole=True)
    generator, findings = random_generator(seed), list[Finding]()
    fits = {name: model for name, model in models.items() if isinstance(model, Record)}
    first = next(iter(fits))
    used, target = _common_rows(fits, findings)
    code = target.positive_code(positive)
    (scored := target.against_rest(code)).check_threshold(threshold)
    shown = None if metrics is None else list(dict.fromkeys(names_in("metrics", metrics)))
    for name in shown or ():
        check_choice("metrics", name, scored.metrics)
    sets = [
        [t.name for t in own.formula.groups if t.kind == "sets"] if name in fits else []
        for name, own in models.items()
    ]
    if any(own != sets[0] for own in sets):
        raise GlmkitError(
            "A conditional model is told each set's number of cases, so its scores compare only with those of "
            "models of the same sets. Cross-validate the others apart."
        )
    findings += [("The predictions and the AUC are taken within the matched sets.", None)] * bool(sets[0])
    findings += [
        (f"{name}: {note}", None) for name, fit in fits.items() for note in scores.selection_notes(fit)
    ]
    plan, copies = _plan(list(fits.values()), used, target, folds, repeats, groups, findings)
    if copies is not None:
        used, target = used[copies], replace(target, outcome=single_copies(target.outcome.take(copies)))
    inner_seed = int(generator.integers(2**31))
    fold_data = {name: FoldData.of(fit, used, plan.fixed, copies is not None) for name, fit in fits.items()}
    fold_models: dict[Any, FoldModel] = {
        name: OwnModel(fold_data[name], target)
        if name in fits
        else Estimator(fold_data[first], target, name, model, inner_seed)
        for name, model in models.items()
    }
    # The models learn every class, and only their scores take the positive one against the rest.
    target = target.against_rest(code)
    kept = OutOfFold(list(models), target, fits[first].rows(_VERB)[0].data.index.take(used), plan, threshold)
    frame, impossible = _score(
        fold_models, target, plan.batches(used, generator), plan, threshold, code, kept
    )

    total = plan.repeats * len(plan.labels)
    for name, model in fold_models.items():
        if len(model.log["failed"]) == total:
            error = model.first_error
            raise GlmkitError(f"The model {name!r} failed in every fold. {error}") from error
        findings += [(f"{name}: {text}", category) for text, category in model.findings(total)]
        if impossible[name]:
            ruled = f"{counted(impossible[name], 'prediction')} ruled out what happened"
            findings.append((f"{name}: {ruled}. {scores.floor_rule(target)}", None))
        if not model.gives_probabilities:
            text = "so it has no log loss, Brier score or calibration, and it ignores the threshold."
            findings.append((f"{name} gives no probabilities, {text}", None))
    if not target.classes and any(repr(fit.family) != repr(target.family) for fit in fits.values()):
        note = f"Every mean deviance is that of the {target.family.name} family, as in {first}."
        findings.append((note, None))
    if doubts := [(text, category) for text, category in findings if category]:
        warn(" ".join(["Cross-validation met difficulties.", *(text for text, _ in doubts)]), doubts[0][1])
    description = f"{plan.description}, on {counted(len(used), 'row')}"
    if target.classes == 2:
        description += f"; {target.response.labels[1]} is predicted above {threshold:.4g}"
    compact = ["accuracy", "auc", "log_loss", "brier"] if target.classes else target.headline
    notes = [text for text, _ in findings]
    return CrossValidation(frame, shown or compact, shown or target.headline, description, notes, kept)
