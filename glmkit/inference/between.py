"""Analysis of deviance between fits, once they are known to be nested models of the same rows."""

import itertools
from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.engine.exponential import GlmLikelihood
from glmkit.engine.problem import Problem
from glmkit.engine.rank import analyse
from glmkit.engine.rows import Rows, Source
from glmkit.errors import GlmkitError, listing
from glmkit.families import Gaussian
from glmkit.fitting.prepare import prepare
from glmkit.fitting.record import Record
from glmkit.formula.design import Design
from glmkit.formula.frame import lost_to
from glmkit.formula.layout import CodedTerm, Layout, Variable
from glmkit.inference import tables
from glmkit.inference.anova import sequence_columns
from glmkit.inference.nested import penalised_test, score_statistics
from glmkit.report.table import Table


def _fingerprint(source: Source) -> Array:
    """Sums of the response and of the weights, for partitions whose rows cannot be laid side by side."""
    return source.over_partitions(
        lambda r: np.array(
            [
                r.outcome.y.sum(),
                (r.outcome.y**2).sum(),
                np.sum(r.outcome.prior * r.outcome.counts * r.outcome.y),
            ]
        )
    )


def difference_in_data(first: Record, second: Record) -> str | None:
    """Why two fits' likelihoods do not compare, with the remedy, or None if they do."""
    gaps = sorted(lost_to(first.tally.gaps) | lost_to(second.tally.gaps))
    remedy = "Fit both to the same rows" + (
        f", such as those where none of {listing(gaps)} is missing: data.dropna(subset=[...])."
        if gaps
        else "."
    )
    if first.tally.size != second.tally.size:
        return f"they use different rows, {first.tally.size} and {second.tally.size}. {remedy}"
    one, two = first.trained("Comparing fits").source, second.trained("Comparing fits").source
    names = first.coding.response.name, second.coding.response.name
    if not (isinstance(one, Rows) and isinstance(two, Rows)):
        same = first.tally.gaps == second.tally.gaps and np.allclose(
            _fingerprint(one), _fingerprint(two), rtol=1e-12
        )
        return None if same else f"they use different rows, responses or weights. {remedy}"
    if not first.index("Comparing fits").equals(second.index("Comparing fits")):
        return f"they use {first.tally.size} rows each, but not the same rows in the same order. {remedy}"
    if not np.allclose(one.outcome.y, two.outcome.y, rtol=1e-12, atol=0):
        return f"their responses, {names[0]} and {names[1]}, differ on these rows. Use one response. {remedy}"
    for weights in ((one.outcome.prior, two.outcome.prior), (one.outcome.counts, two.outcome.counts)):
        if not np.allclose(*weights, rtol=1e-12, atol=0):
            return "their weights differ. Give both the same weights."
    return None


def _kind(record: Record) -> str:
    recipe = record.recipe
    family = recipe.model if recipe.has_classes else recipe.family.name
    return f"{'Firth ' * (recipe.method == 'firth')}{family} ({recipe.family.link.name})"


def _joined(first: Record, second: Record) -> Source:
    """Both designs side by side on the second fit's outcome, then the difference of their offsets, if any."""
    intercept = first.layout.intercept or second.layout.intercept
    one, two = first.source, second.source
    if not (isinstance(one, Rows) and isinstance(two, Rows)):
        if first.recipe.request.offsets != second.recipe.request.offsets:
            raise GlmkitError("On Dask, anova() compares only fits with the same offset.")
        union = second.formula.with_terms(
            {*first.formula.terms, *second.formula.terms}, first.formula.variables
        )
        source = prepare(second.recipe.with_request(formula=union), second.trained("anova()").data)[2].source
        variables = first.layout.variables | second.layout.variables
        return source.with_layout(Layout(variables, first.layout.terms + second.layout.terms, intercept))
    variables, arrays, terms = {}, dict[str, Array](), []
    for side, rows in (("first ", one), ("second ", two)):
        variables |= {side + name: variable for name, variable in rows.layout.variables.items()}
        arrays |= {side + name: rows.design.arrays[name] for name in rows.layout.variables}
        terms += [
            CodedTerm(tuple(side + name for name in term.names), term.full) for term in rows.layout.terms
        ]
    offsets = [
        np.zeros(rows.size) if rows.outcome.offset is None else rows.outcome.offset for rows in (one, two)
    ]
    if not np.allclose(offsets[0], offsets[1], rtol=1e-12, atol=1e-12):
        variables["offsets"], arrays["offsets"] = (
            Variable("offsets", "number"),
            (offsets[0] - offsets[1])[None],
        )
        terms.append(CodedTerm(("offsets",), (False,)))
    return Rows(Design(Layout(variables, tuple(terms), intercept), arrays, two.size), two.outcome)


def _places(smaller: Record, larger: Record, joined: Layout) -> tuple[Array, Array]:
    """Each model's columns within the joined design."""
    owners = np.repeat(
        [0, 1, 2],
        [smaller.layout.width - smaller.layout.intercept, larger.layout.width - larger.layout.intercept, 1],
    )
    marks = [
        np.r_[[record.layout.intercept] * joined.intercept, owners == side][: joined.width].astype(bool)
        for side, record in enumerate((smaller, larger))
    ]
    return marks[0], marks[1]


def _plainly_nested(smaller: Record, larger: Record) -> bool:
    """Whether one fit has some of the other's terms, computed from the very same columns."""
    one, two = smaller.source, larger.source
    if (
        not set(smaller.layout.terms) <= set(larger.layout.terms)
        or smaller.layout.intercept > larger.layout.intercept
    ):
        return False
    if smaller.recipe.request.offsets != larger.recipe.request.offsets:
        return False
    if not (isinstance(one, Rows) and isinstance(two, Rows)):
        return True
    pairs = [(one.design.arrays[name], two.design.arrays[name]) for name in one.layout.variables]
    return all(np.array_equal(*pair) for pair in [*pairs, (one.outcome.offset, two.outcome.offset)])  # type: ignore[arg-type]


def _nested(smaller: Record, larger: Record) -> bool:
    """Whether the smaller model's columns, and any difference in offsets, lie in the span of the larger's."""
    if _plainly_nested(smaller, larger):
        return True
    rank = analyse(Problem.of(_joined(smaller, larger), GlmLikelihood(Gaussian()))).estimable.sum()
    return bool(rank == larger.likelihood.columns(larger.solution.estimated).sum())


def _score(smaller: Record, larger: Record) -> float:
    joined, likelihood = _joined(smaller, larger), larger.nested_likelihood
    own, wider = _places(smaller, larger, joined.layout)
    beta, extras = likelihood.split((smaller.joint or smaller.solution).theta)
    placed = np.zeros((likelihood.predictors, joined.layout.width))
    placed[:, own] = beta
    placed[:, -1] += "offsets" in joined.layout.variables
    theta = np.r_[placed.ravel(), extras]
    return float(
        score_statistics(Problem.of(joined, likelihood), theta[None], likelihood.parameters(wider)[None])[0]
    )


def _penalised(smaller: Record, larger: Record) -> tuple[int, float]:
    joined = _joined(smaller, larger)
    if "offsets" in joined.layout.variables:
        raise GlmkitError("Firth fits with different offsets cannot be compared. Give both the same offset.")
    own, wider = _places(smaller, larger, joined.layout)
    return penalised_test(Problem.of(joined, larger.likelihood), own, own | wider)


@quietly
def anova_between(records: Sequence[Record], test: str | None) -> Table:
    """Each fit against the one before it."""
    pairs, remedy = [], "Compare their AICs with gk.compare."
    for number, (first, second) in enumerate(itertools.pairwise(records), 1):
        subject = f"Models {number} and {number + 1} cannot be compared:"
        if reason := difference_in_data(first, second):
            raise GlmkitError(f"{subject} {reason}")
        if _kind(first) != _kind(second):
            raise GlmkitError(f"{subject} {_kind(first)} is not nested in {_kind(second)}. {remedy}")
        pair = sorted((first, second), key=lambda record: record.solution.rank)
        if not _nested(*pair):
            raise GlmkitError(
                f"{subject} {pair[0].formula.text} is not nested in {pair[1].formula.text}. {remedy}"
            )
        pairs.append(pair)
    largest = max(records, key=lambda record: record.solution.rank)
    chosen, labels = tables.choose_test(largest, test), [str(number + 1) for number in range(len(records))]
    title = [
        "Analysis of Variance Table" if largest.recipe.model == "lm" else "Analysis of Deviance Table",
        "",
    ]
    title += [
        f"Model {label}: {tables.code_lines(record.formula.text)}"
        for label, record in zip(labels, records, strict=True)
    ]
    if largest.recipe.method == "firth":
        tests = [(np.nan, np.nan), *(_penalised(*pair) for pair in pairs)]
        return tables.penalised_table(largest, tests, labels, title, chosen)  # type: ignore[arg-type]
    solutions = [record.joint or record.solution for record in records]
    deviance = np.array([solution.deviance if solution.converged else np.nan for solution in solutions])
    scores = np.array([_score(*pair) for pair in pairs] if chosen == "Rao" else [])
    changes, models, statistics = sequence_columns(
        largest, deviance, np.array([s.rank for s in solutions]), scores, chosen
    )
    failed = [
        f"model {label}" for label, solution in zip(labels, solutions, strict=True) if not solution.converged
    ]
    return tables.test_table(largest, models | changes | statistics, labels, title, failed)
