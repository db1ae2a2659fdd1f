"""A score test for a bend in each numeric term. It needs no refit, and serves every likelihood."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import scipy

from glmkit.arrays import Array, quantiles
from glmkit.engine.rows import SMALL_ROWS, Block, Rows
from glmkit.errors import listing, silenced
from glmkit.fitting.estimate import estimate
from glmkit.fitting.record import Record
from glmkit.formula.blocks import DesignBlock, QuadraticForm
from glmkit.formula.design import Design
from glmkit.formula.layout import CodedTerm, Layout, Variable
from glmkit.inference.comparison.hypotheses import wald
from glmkit.inference.diagnostics.collinearity import data_columns
from glmkit.inference.diagnostics.findings import LEVEL, Finding, p_text

_PER_PASS = 16
# With fewer rows than this a sandwich test has little power, so it need only agree loosely.
_SANDWICH_ROWS = 500


@dataclass(frozen=True)
class _WidenedBlock:
    """A design followed by `added` columns. Its own XᵀWX is left at 0, since the fit has inverted that."""

    base: DesignBlock
    added: Array

    def times(self, beta: Array) -> Array:
        count = len(self.added)
        return np.asarray(self.base.times(beta[..., :-count]) + beta[..., -count:] @ self.added)

    def transposed(self, values: Array) -> Array:
        return np.concatenate([self.base.transposed(values), values @ self.added.T], axis=-1)

    def gram(self, weights: Array, signed: bool = False) -> Array:
        cross = self.transposed(self.added * weights)
        gram = np.zeros((cross.shape[1], cross.shape[1]))
        gram[-len(cross) :], gram[:, -len(cross) :] = cross, cross.T
        return gram

    def quadratic(self, form: QuadraticForm) -> Array:
        return form.through_root(self)


@dataclass(frozen=True)
class _Bends:
    """The square and the cube of some variables, held flat beyond `ends` so that far rows cannot decide."""

    ends: dict[str, Array]

    def columns(self, rows: Rows, span: slice) -> Array:
        """As (variables, 2, rows)."""
        added = np.empty((len(self.ends), 2, span.stop - span.start))
        for pair, (name, (low, high)) in zip(added, self.ends.items(), strict=True):
            values = rows.design.arrays[name][0, span]
            unit = ((values - (low + high) / 2) * (2 / (high - low))).clip(-1, 1)
            pair[0] = unit * unit
            pair[1] = pair[0] * unit
        return added

    def widened(self, rows: Rows, block: Block) -> Block:
        added = self.columns(rows, block.rows)
        return replace(block, x=_WidenedBlock(block.x, added.reshape(2 * len(added), -1)))


def straight_terms(record: Record) -> list[str]:
    """The numeric main effects that the model gives no means of bending."""
    variables = record.layout.variables
    sources = {name: data_columns(record, [name]) for name in variables}
    uses = Counter(sources.values())
    mains = (variables[term.names[0]] for term in record.layout.terms if len(term.names) == 1)
    return [
        v.name for v in mains if v.kind == "number" and len(v.suffixes) == 1 and uses[sources[v.name]] == 1
    ]


def _ranges(record: Record, names: list[str]) -> dict[str, Array]:
    """Where the bulk of each variable lies, for those with at least three values there."""

    def of_sample(rows: Rows) -> dict[str, Array]:
        ranges = {}
        for name in names:
            values = rows.design.arrays[name][0]
            low, high = ends = quantiles(values, (0.02, 0.98), rows.outcome.frequencies)
            if ((values > low) & (values < high)).any():
                ranges[name] = ends
        return ranges

    return record.source.on_sample(SMALL_ROWS, of_sample) or {}


def _sandwich_pvalue(record: Record, bends: _Bends, params: Array, directions: Array, score: Array) -> float:
    """The same test with the score's variance taken from the rows, which one odd row cannot satisfy."""
    likelihood = record.likelihood.unpenalised()

    def on_rows(rows: Rows) -> Array:
        def on_block(block: Block) -> Array:
            wide = bends.widened(rows, block)
            return likelihood.row_scores(wide, params, params).along(wide, directions)

        shares = rows.per_row(on_block)
        if not rows.grouping.ways:
            return np.asarray((shares / rows.outcome.counts) @ shares.T)
        codes = min(rows.grouping.clusters, key=len).codes
        totals = np.array([np.bincount(codes, share) for share in shares])
        return np.asarray(totals @ totals.T)

    meat = record.source.over_partitions(on_rows)
    return float(scipy.special.chdtrc(len(score), score @ np.linalg.pinv(meat, hermitian=True) @ score))


def _bent(record: Record, bends: _Bends, scale: float, level: float) -> dict[str, float]:
    """The p-value of each variable whose bend is significant at `level`."""
    likelihood, solution, width = record.likelihood.unpenalised(), record.solution, record.layout.width
    owners = np.r_[np.full(width, -1), np.arange(len(bends.ends)).repeat(2)]
    owners = np.r_[np.tile(owners, likelihood.predictors), np.full(likelihood.extras, -1)]
    params, root = np.zeros(len(owners)), np.zeros((len(owners), solution.root.shape[1]))
    params[owners < 0], root[owners < 0] = solution.weights_at, solution.root
    _, score, information = record.source.over_partitions(
        lambda rows: rows.reduce(
            lambda own: likelihood.evaluate(bends.widened(rows, own), params, "expected")
        )
    )
    assert information is not None
    # Where the user has asked for a sandwich, the model's own variance is not to be trusted at all.
    agreement = level if record.recipe.robust else 5 * level if record.nobs >= _SANDWICH_ROWS else 0.05
    found = {}
    for position, name in enumerate(bends.ends):
        # A bend belongs only in the linear predictors that have the variable.
        has = likelihood.split(record.term_parameters(record.formula.find([name]) or 0))[0].any(1)
        own = np.flatnonzero(owners == position)[has.repeat(2)]
        explained, whole = information[own] @ root, information[np.ix_(own, own)]
        if not np.isfinite(explained).all():
            continue
        values, vectors = np.linalg.eigh(whole - explained @ explained.T)
        kept = values > 1e-6 * whole.trace()
        # Each direction is a bend less what the model's own columns can imitate, scaled to unit information.
        directions = -explained @ root.T
        directions[np.arange(len(own)), own] = 1
        directions = (vectors[:, kept] / np.sqrt(values[kept])).T @ directions
        white = directions @ score
        pvalue = float(scipy.special.chdtrc(kept.sum(), white @ white / scale))
        significant = kept.any() and pvalue < level
        if significant and _sandwich_pvalue(record, bends, params, directions, white) < agreement:
            found[name] = pvalue
    return found


def curvature(record: Record, inflation: float) -> Finding | None:
    """`inflation` is any over-dispersion, which would otherwise pass for a bend."""
    ranges, scale = list(_ranges(record, straight_terms(record)).items()), record.dispersion * inflation
    if record.perfect or not scale > 0:
        return None
    found: dict[str, float] = {}
    for start in range(0, len(ranges), _PER_PASS):
        found |= _bent(
            record, _Bends(dict(ranges[start : start + _PER_PASS])), scale, 2.5 * LEVEL / len(ranges)
        )
    return _finding(found)


def curvature_by_refit(record: Record) -> Finding | None:
    """Wald's tests in one fit with all the bends, for a model whose groups rule out the score test."""
    training, bends = record.trained("check()"), _Bends(_ranges(record, straight_terms(record)))
    rows, layout = training.in_memory("check()")[1], record.layout
    added = {
        f"bend of {name}": own
        for name, own in zip(bends.ends, bends.columns(rows, slice(0, rows.size)), strict=True)
    }
    if not added:
        return None
    variables = layout.variables | {name: Variable(name, "number", ("2", "3")) for name in added}
    wide = Layout(
        variables, (*layout.terms, *(CodedTerm((name,), (False,)) for name in added)), layout.intercept
    )
    rows = replace(rows, design=Design(wide, {**rows.design.arrays, **added}, rows.size))
    with silenced():
        recipe, coding = replace(record.recipe, start=None), replace(record.coding, layout=wide)
        fit = estimate(recipe, coding, record.counts, replace(training, source=rows, complete=None))
    found, unit = {}, np.eye(wide.width)
    for position, name in enumerate(bends.ends, len(layout.terms)):
        constraints = unit[fit.term_parameters(position) & fit.solution.estimated]
        if (pvalue := wald(fit, constraints, constraints @ fit.solution.params).pvalue) < LEVEL / len(added):
            found[name] = pvalue
    return _finding(found)


def _finding(found: dict[str, float]) -> Finding | None:
    if not found:
        return None
    names = sorted(found, key=found.__getitem__)
    tests = listing((f"{name} ({p_text(found[name])})" for name in names), 5)
    return Finding(
        "curvature",
        tuple(names),
        f"On the scale of the link, a curve fits better than a straight line for {tests}.",
        f"Use a spline, such as ns({names[0]}, 3), or a transformation, and compare the fits with gk.anova.",
    )
