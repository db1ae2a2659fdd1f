"""The checks that count: sparse cells, events per coefficient, over-dispersion and excess zeros."""

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.engine.rows import Block, Outcome, Rows
from glmkit.errors import listing
from glmkit.families import Binomial, Family, NegativeBinomial, Poisson
from glmkit.fitting.record import Record
from glmkit.inference.check_finding import LEVEL, Finding, count_text, p_text

_FEWEST_EVENTS = 5
_FEWEST_ROWS = 3
_EVENTS_PER_COEFFICIENT = 10
_MOST_CELLS = 1_000_000
# On enough rows any departure is significant, so a finding must also be large enough to matter.
_DISPERSION = 1.2
_ZERO_EXCESS = 1.1


def is_count(record: Record) -> bool:
    return isinstance(record.family, Poisson | NegativeBinomial)


def has_events(record: Record) -> bool:
    return bool(record.coding.response.labels) or is_count(record)


def _tallies(kind: str, classes: int, reweighted: bool, outcome: Outcome, cells: Array, size: int) -> Array:
    """As (outcomes, cells): how often each outcome is seen. Class weights add no observations."""
    y, weights = outcome.y, outcome.weights
    if reweighted or kind == "rows":
        weights = outcome.frequencies if outcome.trials is None else outcome.trials * outcome.counts
    if kind == "classes":
        return np.bincount(y * np.intp(size) + cells, weights, classes * size).reshape(classes, size)
    shares = [1 - y, y] if kind == "binomial" else [y if kind == "count" else np.ones(len(y))]
    return np.array([np.bincount(cells, own if weights is None else own * weights, size) for own in shares])


def _tally_of(record: Record) -> "functools.partial[Array]":
    labels = record.coding.response.labels
    kind = "binomial" if labels else "count" if is_count(record) else "rows"
    reweighted = record.recipe.class_weight is not None
    return functools.partial(
        _tallies, "classes" if record.recipe.has_classes else kind, len(labels), reweighted
    )


def _codes(rows: Rows, name: str) -> Array | None:
    """A factor's codes, or a numeric column's if it holds only 0 and 1."""
    values = rows.design.arrays[name]
    if rows.layout.variables[name].kind != "number":
        return values
    binary = len(values) == 1 and all(((v == 0) | (v == 1)).all() for v in (values[0, :64], values[0]))
    return values[0].astype(np.int8) if binary else None


def _firth_remedy(record: Record) -> str:
    logistic = type(record.family) is Binomial and record.family.link.name == "logit"
    return ", or use method='firth'" * (logistic and record.recipe.model == "glm")


def sparse_cells(record: Record) -> Finding | None:
    """Levels, and combinations of levels, that hold too little to estimate their coefficient."""
    tally, response = _tally_of(record), record.coding.response
    levels = {name: variable.levels or ("0", "1") for name, variable in record.layout.variables.items()}
    shapes = {term.names: [len(levels[name]) for name in term.names] for term in record.layout.terms}

    def on_rows(rows: Rows) -> dict[tuple[str, ...], Array]:
        codes = {name: own for name in levels if (own := _codes(rows, name)) is not None}
        return {
            names: tally(
                rows.outcome, np.ravel_multi_index([codes[n] for n in names], shape), math.prod(shape)
            )
            for names, shape in shapes.items()
            if all(name in codes for name in names) and math.prod(shape) <= _MOST_CELLS
        }

    tables = record.source.over_partitions(on_rows, lambda a, b: {k: a[k] + b[k] for k in a if k in b})
    by_class = bool(response.labels) and record.recipe.model != "ordinal"
    fewest, found = _FEWEST_EVENTS if has_events(record) else _FEWEST_ROWS, []
    for names, table in tables.items():
        least = table.min(0) if by_class else table.sum(0)
        # An empty combination has no coefficient, and is reported as aliased.
        for cell in np.flatnonzero(
            (least < fewest - 1e-9) & (table.any(0) | (is_count(record) & (len(names) == 1)))
        ):
            place = zip(names, np.unravel_index(cell, shapes[names]), strict=True)
            where = " and ".join(f"{name} = {levels[name][code]}" for name, code in place)
            held = count_text(least[cell], "event" if is_count(record) else "observation")
            if by_class:
                held += f" of {response.name} = {response.labels[table[:, cell].argmin()]}"
            found.append((least[cell], ":".join(names), f"{where} has {held}"))
    if not found:
        return None
    found.sort(key=lambda entry: entry[0])
    return Finding(
        "sparse cells",
        tuple(dict.fromkeys(term for _, term, _ in found)),
        f"Some groups hold too little for a stable estimate: {listing((text for *_, text in found), 4)}.",
        f"Merge rare levels or drop the term{_firth_remedy(record)}.",
    )


def few_events(record: Record) -> Finding | None:
    """The rule of ten events for each slope."""
    tally, response = _tally_of(record), record.coding.response
    slopes = (record.df_null - record.df_resid) / record.likelihood.predictors
    totals = record.source.over_partitions(lambda r: tally(r.outcome, np.zeros(r.size, np.intp), 1))[:, 0]
    if record.recipe.model == "ordinal":
        events, what = totals.sum() - totals.max(), "observations outside the commonest class"
    elif response.labels:
        events, what = totals.min(), f"observations of {response.name} = {response.labels[totals.argmin()]}"
    else:
        events, what = totals[0], "events in all"
    if events >= _EVENTS_PER_COEFFICIENT * slopes:
        return None
    return Finding(
        "few events",
        (response.name,),
        f"There are {events:,.0f} {what} for {count_text(slopes, 'coefficient')}, or {events / slopes:.1f} each. "
        f"Below about {_EVENTS_PER_COEFFICIENT}, estimates tend to be too large and Wald tests unreliable.",
        f"Use fewer terms, chosen without looking at the response{_firth_remedy(record)}.",
    )


class CountSums(NamedTuple):
    """Sums over the rows that both tests of a count's distribution need."""

    observations: float
    pearson: float
    excess: float
    excess_variance: float
    excess_skew: float
    zeros: float
    expected_zeros: float
    zero_variance: float


def _count_sums(family: Family, theta: Array, rows: Rows) -> Array:
    binomial = isinstance(family, Binomial)
    # Weights on proportions or rates are trials or exposures. On whole responses they repeat the row.
    whole = bool((rows.outcome.y == np.floor(rows.outcome.y)).all())

    def on_block(block: Block) -> Array:
        outcome, mu = block.outcome, family.link.inverse(block.predictor(theta))
        y, ones = outcome.y, np.ones(len(outcome.y))
        size = outcome.trials if outcome.trials is not None else ones * (1.0 if whole else outcome.prior)
        repeats = outcome.prior / size
        variance = size * family.variance(mu)
        usable = variance > 1e-12
        residual, variance = np.where(usable, size * (y - mu), 0), np.maximum(variance, 1e-12)
        # The squared residual less its regression on the residual, as in Dean's score test. Rows
        # with a tiny mean are damped, since one event in them would swamp the rest.
        excess = (residual**2 - residual * (1 - 2 * mu if binomial else 1) - variance * usable) / (
            1 + variance
        )
        damping = repeats * variance / (1 + variance)
        spread = damping**2 * usable * (2 - 2 / size if binomial else 2)
        zero = np.exp(family.log_density(0 * y, mu, size, 1.0))
        terms = [
            repeats,
            repeats * residual**2 / variance,
            repeats * excess,
            spread,
            spread * damping * (4 + 2 / variance),
            repeats * (y == 0),
            repeats * zero,
            repeats**2 * zero * (1 - zero),
        ]
        return np.asarray(np.array(terms) @ (ones * outcome.counts))

    return rows.reduce(on_block)


def count_sums(record: Record) -> CountSums | None:
    """None unless the family fixes the spread of a count. Single trials cannot be over-dispersed."""
    family = record.family
    if record.recipe.has_classes or not (has_events(record) and family.fixed_dispersion):
        return None
    if record.recipe.class_weight is not None or record.coding.response.coded:
        return None
    work = functools.partial(_count_sums, family, record.solution.theta)
    sums = CountSums(*record.source.over_partitions(work))
    return sums if sums.excess_variance > 0 else None


def dispersion_ratio(record: Record, sums: CountSums | None) -> float:
    """Pearson's χ² over its degrees of freedom, or 1 where that means nothing."""
    spare = 0 if sums is None else sums.observations - record.solution.rank
    return sums.pearson / spare if sums is not None and spare > 0 else 1.0


def over_dispersion(record: Record, sums: CountSums) -> Finding | None:
    ratio = dispersion_ratio(record, sums)
    # A χ² with the statistic's own first three moments: the normal's tail is far too short.
    df = 8 * sums.excess_variance**3 / sums.excess_skew**2
    pvalue = scipy.special.chdtrc(df, max(df + sums.excess * math.sqrt(2 * df / sums.excess_variance), 0))
    if not (ratio > _DISPERSION and pvalue < LEVEL):
        return None
    binomial, name = isinstance(record.family, Binomial), record.coding.response.name
    families = "'quasibinomial'" if binomial else "'negative_binomial' or 'quasipoisson'"
    return Finding(
        "over-dispersion",
        (name,),
        f"{name} varies {ratio:.1f} times as much as the {record.family.name} family allows ({p_text(pvalue)}), "
        f"so the standard errors should be about {math.sqrt(ratio):.1f} times as large.",
        f"Look for a missing term, or use family={families}, or cov_type='HC3'.",
    )


def excess_zeros(record: Record, sums: CountSums) -> Finding | None:
    seen, expected = sums.zeros, sums.expected_zeros
    if not seen > _ZERO_EXCESS * expected:
        return None
    # The tail of a shifted Poisson count with the same mean and variance.
    pvalue = scipy.special.gammainc(seen - expected + sums.zero_variance, sums.zero_variance)
    if not pvalue < LEVEL:
        return None
    name, first = record.coding.response.name, "Try family='negative_binomial'. If the zeros remain, model"
    return Finding(
        "excess zeros",
        (name,),
        f"{name} is zero in {count_text(seen, 'observation')}, where the model expects {expected:,.1f} "
        f"({p_text(pvalue)}).",
        f"{first if isinstance(record.family, Poisson) else 'Model'} zero against the rest with a binomial fit, "
        "and the other rows apart (a hurdle model).",
    )
