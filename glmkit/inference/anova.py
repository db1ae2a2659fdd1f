"""Analysis of deviance of one fit: sequential, type II and type III."""

import itertools
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import check_choice, listing, warn
from glmkit.fitting.record import Record
from glmkit.fitting.statistics import residuals
from glmkit.inference import tables
from glmkit.inference.nested import Parent, penalised_test, score_statistics
from glmkit.report.progress import progress
from glmkit.report.table import Table


@dataclass(frozen=True)
class Contrasted:
    """Pairs of a smaller and a larger model: deviances and ranks, as two rows, and Rao's statistics."""

    deviance: Array
    rank: Array
    score: Array

    @property
    def df(self) -> Array:
        return np.asarray(self.rank[1] - self.rank[0])

    @property
    def change(self) -> Array:
        return np.asarray(np.maximum(self.deviance[0] - self.deviance[1], 0) * (self.df != 0))

    def failed(self, labels: list[str]) -> list[str]:
        return [labels[pair] for pair in np.flatnonzero(np.isnan(self.deviance).any(0))]


def contrast(parent: Parent, smaller: Array, larger: Array, score: bool) -> Contrasted:
    """Fit each distinct model among the pairs once, and all of them together."""
    masks = np.concatenate([[parent.problem.free], smaller, larger])
    first: dict[bytes, int] = {}
    places = np.array([first.setdefault(mask.tobytes(), len(first)) for mask in masks])
    refits = parent.fit(masks[np.unique(places, return_index=True)[1]][1:])
    deviance = np.r_[parent.deviance, np.where(refits.converged, refits.deviance, np.nan)]
    pairs = places[1:].reshape(2, -1)
    thetas = np.concatenate([[parent.theta], refits.theta])[pairs[0]]
    rao = score_statistics(parent.problem, thetas, larger) if score else np.zeros(0)
    return Contrasted(deviance[pairs], np.r_[parent.rank, refits.rank][pairs], rao)


def stacked(parent: Parent, masks: list[Array]) -> Array:
    return np.array(masks, dtype=bool).reshape(len(masks), len(parent.theta))


def sequence_columns(
    record: Record, deviance: Array, rank: Array, score: Array, test: str
) -> tuple[dict[str, Array], dict[str, Array], dict[str, Array]]:
    """A sequence's columns: of the changes, of the models, and of the tests on `record`'s scale."""
    df, linear = np.diff(rank), record.recipe.model == "lm"
    change = np.where(df == 0, 0 * deviance[1:], -np.diff(deviance))
    name = "Sum of Sq" if linear else "LRT" if record.recipe.estimates_theta else "Deviance"
    changes = {"Df": tables.after_gap(df), name: tables.after_gap(change)}
    models = {
        "Res.Df" if linear else "Resid. Df": tables.residual_df(record, rank),
        "RSS" if linear else tables.deviance_name(record, "Resid. Dev"): deviance,
    }
    tests = {}
    if test == "F":
        tests["F"], tests["Pr(>F)"] = tables.f_test(change, df, record.dispersion, record.test_df)
    elif test == "Rao":
        tests = {
            "Rao": score * np.sign(df),
            "Pr(>Chi)": tables.chi_squared(score / record.dispersion, np.abs(df)),
        }
    elif test == "Chisq":
        tests = {"Pr(>Chi)": tables.chi_squared(change / record.dispersion, df)}
    return changes, models, {name: tables.after_gap(column) for name, column in tests.items()}


def _sequential(record: Record, parent: Parent, test: str) -> Table:
    labels, response = list(record.formula.labels), f"Response: {record.coding.response.name}"
    masks = stacked(parent, [parent.without(range(count, len(labels))) for count in range(len(labels) + 1)])
    model = record.recipe.model if record.recipe.has_classes else record.recipe.family.name
    title = [
        "Analysis of Deviance Table",
        "",
        f"Model: {model}, link: {record.family.link.name}",
        "",
        response,
    ]
    title += ["", "Terms added sequentially (first to last)", "", ""]
    if record.recipe.method == "firth":
        tests = [penalised_test(parent.problem, *pair) for pair in itertools.pairwise(masks)]
        return tables.penalised_table(record, tests, labels, title, test)
    pairs = contrast(parent, masks[:-1], masks[1:], test == "Rao")
    deviance, rank = np.r_[pairs.deviance[0], parent.deviance], np.r_[pairs.rank[0], parent.rank]
    if record.recipe.model != "lm":
        changes, models, statistics = sequence_columns(record, deviance, rank, pairs.score, test)
        return tables.test_table(
            record, changes | models | statistics, ["NULL", *labels], title, pairs.failed(labels)
        )
    kept = pairs.df > 0  # as in R, a term that is wholly aliased has no row
    df, squares = np.r_[pairs.df[kept], record.df_resid], np.r_[pairs.change[kept], record.deviance]
    columns = {"Df": df, "Sum Sq": squares, "Mean Sq": squares / df} | _with_residual_row(
        squares[:-1], df[:-1], record.dispersion, record.df_resid, test
    )
    labels = [label for label, keep in zip(labels, kept, strict=True) if keep]
    return tables.test_table(
        record, columns, [*labels, "Residuals"], ["Analysis of Variance Table", "", response]
    )


def _with_residual_row(
    change: Array, df: Array, scale: float, scale_df: float, test: str
) -> dict[str, Array]:
    columns = {}
    if test == "F":
        columns["F value"], columns["Pr(>F)"] = tables.f_test(change, df, scale, scale_df)
    elif test != "none":
        columns["Pr(>Chi)"] = tables.chi_squared(change / scale, df)
    return {name: np.r_[column, np.nan] for name, column in columns.items()}


def _warn_of_reference_levels(record: Record) -> None:
    """A term's type III test depends on the contrasts of a factor that a higher term crosses it with."""
    terms, variables, culprits = [set(term) for term in record.formula.terms], record.layout.variables, set()
    for term in terms:
        for name in (name for higher in terms if term < higher for name in higher - term):
            if variables[name].kind != "number" and not np.allclose(
                variables[name].coding(False).table().sum(1), 0
            ):
                culprits.add(name)
    if culprits:
        chosen = ", ".join(f"{name!r}: 'sum'" for name in sorted(culprits))
        warn(
            f"These type III tests depend on the reference levels of {listing(sorted(culprits))}. "
            f"Use sum contrasts, fit.update(contrasts={{{chosen}}}), or type=2."
        )


def _pearson(record: Record) -> float:
    """Pearson's χ² at the estimates themselves; the summary's dispersion has the last iteration's weights."""
    family, solution = record.family, record.solution
    return record.source.reduce(
        lambda block: float(np.sum(residuals(block, family, solution, "pearson") ** 2 * block.outcome.counts))
    )


def _partial(record: Record, parent: Parent, kind: int, test: str) -> Table:
    terms, labels, linear = (
        [set(term) for term in record.formula.terms],
        list(record.formula.labels),
        record.recipe.model == "lm",
    )
    higher = [[j for j, other in enumerate(terms) if term < other and kind == 2] for term in terms]
    smaller, larger = (
        [parent.without([i, *rest]) for i, rest in enumerate(higher)],
        [parent.without(rest) for rest in higher],
    )
    if kind == 3:
        _warn_of_reference_levels(record)
        if linear and record.layout.intercept:
            labels, smaller, larger = (
                ["(Intercept)", *labels],
                [parent.without([], True), *smaller],
                [parent.without([]), *larger],
            )
    heading = "Anova Table" if linear else "Analysis of Deviance Table"
    title = [f"{heading} (Type {'I' * kind} tests)", "", f"Response: {record.coding.response.name}"]
    if record.recipe.method == "firth":
        tests = [penalised_test(parent.problem, *pair) for pair in zip(smaller, larger, strict=True)]
        return tables.penalised_table(record, tests, labels, title, test)
    pairs = contrast(parent, stacked(parent, smaller), stacked(parent, larger), test == "Rao")
    if test == "F" or linear:
        title += [] if linear else ["Error estimate based on Pearson residuals", ""]
        # As in car, an F test estimates the dispersion even of a family that fixes it.
        squares, df = _pearson(record), record.df_resid
        columns = {
            "Sum Sq": np.r_[np.where(pairs.df > 0, pairs.change, np.nan), squares],
            "Df": np.r_[pairs.df, df],
        }
        tested = _with_residual_row(pairs.change, pairs.df, np.divide(squares, df), df, test)
        spelling = {"F value": "F values"} if kind == 3 and not linear else {}  # car's own
        columns |= {spelling.get(name, name): column for name, column in tested.items()}
        return tables.test_table(record, columns, [*labels, "Residuals"], title, pairs.failed(labels))
    statistic = (pairs.score if test == "Rao" else pairs.change) / record.dispersion
    columns = {
        "Rao Chisq" if test == "Rao" else "LR Chisq": np.where(pairs.df > 0, statistic, np.nan),
        "Df": pairs.df,
    }
    if test != "none":
        columns["Pr(>Chisq)"] = tables.chi_squared(statistic, pairs.df)
    return tables.test_table(record, columns, labels, title, pairs.failed(labels))


@quietly
def anova(record: Record, kind: int | str = 1, test: str | None = None) -> Table:
    """The analysis of deviance of a fit's terms."""
    check_choice("type", kind, (1, 2, 3, "I", "II", "III"))
    order, chosen = len(kind) if isinstance(kind, str) else int(kind), tables.choose_test(record, test)
    parent = Parent.of(record, "anova()")
    with progress("anova"):
        return _sequential(record, parent, chosen) if order == 1 else _partial(record, parent, order, chosen)
