"""One audit of a fit, in plain words."""

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import ConvergenceWarning, GlmkitWarning, SeparationWarning, listing
from glmkit.families import NegativeBinomial
from glmkit.fitting.estimate import caveats
from glmkit.fitting.record import Record
from glmkit.formula.frame import describe_gaps, lost_to
from glmkit.inference import check_counts
from glmkit.inference.check_curvature import curvature, straight_terms
from glmkit.inference.check_finding import Audit, Finding, count_text
from glmkit.inference.collinearity import aliased_names, data_columns, log_inflation
from glmkit.inference.influence import row_measures
from glmkit.report.numbers import format_number
from glmkit.report.progress import progress

_INFLATION = 10


def _from_caveats(
    record: Record, name: str, category: type[GlmkitWarning], subjects: list[str]
) -> Finding | None:
    """The fit's own warnings, each of which ends with its remedy."""
    said = [message.rpartition(". ") for message, kind in caveats(record) if kind is category]
    if not said:
        return None
    return Finding(name, tuple(subjects), " ".join(f"{s[0]}." for s in said), " ".join(s[2] for s in said))


def _separation(record: Record) -> Finding | None:
    diverging = (record.solution.estimated & ~record.finite)[record.shown]
    names = [name for name, own in zip(record.names, diverging, strict=True) if own]
    return _from_caveats(record, "separation", SeparationWarning, names)


def _aliasing(record: Record) -> Finding | None:
    if not (names := aliased_names(record)):
        return None
    return Finding(
        "aliased columns",
        tuple(names),
        f"There is no estimate for {listing(names)}: earlier columns determine "
        f"{'them' if len(names) > 1 else 'it'} exactly, and absorb the effect.",
        "Drop the redundant term, or merge levels so that every combination occurs.",
    )


def _collinearity(record: Record) -> Finding | None:
    """Terms made from the same data columns count as one, and products of other terms are left out."""
    layout, base = record.layout, record.null_parameters
    groups: dict[frozenset[str], Array] = {}
    labels: dict[frozenset[str], list[str]] = {}
    for position, term in enumerate(layout.terms):
        if term.full == (True,):  # this factor stands in for the intercept
            base = base | record.term_parameters(position)
            continue
        key = data_columns(record, term.names)
        groups[key] = groups.get(key, False) | record.term_parameters(position)
        labels.setdefault(key, []).append(term.label)
    sources = [data_columns(record, term.names) for term in layout.terms]
    keys = [key for key in groups if len(key) == 1 or not any(other < key for other in sources)]
    if len(keys) < 2:
        return None
    logs, sizes = log_inflation(record, [groups[key] for key in keys], base)
    factors = np.exp(logs / sizes)
    order = [i for i in np.argsort(-factors.round(6), kind="stable") if factors[i] > _INFLATION]
    if not order:
        return None
    named = (f"{' + '.join(labels[keys[i]])} ({format_number(factors[i], 3)} times)" for i in order)
    return Finding(
        "collinearity",
        tuple(label for i in order for label in labels[keys[i]]),
        f"Overlap with other predictors inflates the variance of {listing(named, 6)}. "
        "Their separate effects are poorly determined; predictions are not harmed.",
        "Keep one of them, combine them, or test them together with wald_test().",
    )


def _influential_rows(record: Record, inflation: float) -> Finding | None:
    rank = record.solution.rank
    if not (rank and record.deviance > 1e-20 * record.null_deviance):
        return None
    measures, recipe = row_measures(record, "check()"), record.recipe
    if recipe.robust and (recipe.request.weights or recipe.class_weight) and record.finite.any():
        # Sampling and class weights say nothing of precision, so the sandwich sets the scale.
        ratios = record.errors**2 / (
            record.dispersion * np.vecdot(record.solution.root, record.solution.root)
        )
        inflation = max(inflation, float(np.median(ratios[record.finite])))
    distance = measures.cooks_distance / inflation
    # In a small table every row has much leverage, so there a row must also fit badly.
    odd = (measures.std_pearson**2 > 4 * inflation) | ((measures.leverage > 0.9) & (record.nobs > 10 * rank))
    # Rank times the distance is the squared shift in the estimates, in standard errors.
    found = np.flatnonzero(odd & (distance * rank > np.clip(rank / 2, 1, 4)))
    if not len(found):
        return None
    found = found[np.argsort(-distance[found])]
    names = [str(label) for label in record.index("check()")[found].tolist()]
    named = (f"row {name} ({format_number(d, 2)})" for name, d in zip(names, distance[found], strict=True))
    return Finding(
        "influential rows",
        tuple(names),
        f"Cook's distance{', allowing for the dispersion,' * bool(inflation > 1.05)} is large for {listing(named, 5)}. "
        f"Leaving out row {names[0]} would move the estimates by about "
        f"{format_number(np.sqrt(distance[found[0]] * rank), 2)} standard errors.",
        "Look for errors in the data there. If there are none, report the fit with and without those rows.",
    )


def _dropped_rows(record: Record) -> Finding | None:
    tally = record.tally
    if not tally.dropped:
        return None
    whole = tally.size + tally.dropped
    return Finding(
        "dropped rows",
        tuple(sorted(lost_to(tally.gaps))),
        f"The fit leaves out {tally.dropped:,} of {count_text(whole, 'row')} "
        f"({format_number(100 * tally.dropped / whole, 2)}%) for {describe_gaps(tally.gaps)}.",
        "See whether those rows differ from the rest. Fill in predictors with impute=, or leave them out.",
    )


@quietly
def check(record: Record) -> Audit:
    """Run every check that applies to the model, the gravest first."""
    recipe, training, events = record.recipe, record.training, check_counts.has_events(record)
    no_rows = None if training else "a loaded model holds no rows"
    unsettled = None if record.solution.converged else "the fit did not converge"
    no_residuals = no_rows or unsettled
    on_edge = "the maximum is on the boundary" if record.solution.on_boundary else None
    in_partitions = "the rows are in a Dask frame" if training and training.frame is None else None
    results: dict[str, Finding | None] = {}
    skipped: dict[str, str] = {}

    def run(name: str, test: Callable[[], Finding | None], obstacle: str | None = None) -> None:
        if obstacle:
            skipped[name] = obstacle
        else:
            results[name] = test()

    with progress("check"):
        sums = None if no_residuals else check_counts.count_sums(record)
        inflation = max(check_counts.dispersion_ratio(record, sums), 1.0)
        run("convergence", lambda: _from_caveats(record, "convergence", ConvergenceWarning, []))
        if events or record.solution.divergence is not None:
            run(
                "separation",
                lambda: _separation(record),
                unsettled if not record.solution.divergence else None,
            )
        run("aliased columns", lambda: _aliasing(record))
        if recipe.method != "firth":  # which is the remedy for both
            run("sparse cells", lambda: check_counts.sparse_cells(record), no_rows)
            if events:
                run("few events", lambda: check_counts.few_events(record), no_rows)
        if sums or (no_residuals and check_counts.is_count(record) and record.family.fixed_dispersion):
            if not (recipe.robust or isinstance(record.family, NegativeBinomial)):
                run(
                    "over-dispersion",
                    lambda: sums and check_counts.over_dispersion(record, sums),
                    no_residuals,
                )
            run("excess zeros", lambda: sums and check_counts.excess_zeros(record, sums), no_residuals)
        run("collinearity", lambda: _collinearity(record), unsettled or (on_edge and no_rows))
        if not recipe.has_classes:
            run(
                "influential rows",
                lambda: _influential_rows(record, inflation),
                no_residuals or in_partitions or on_edge,
            )
        if straight_terms(record):
            run("curvature", lambda: curvature(record, inflation), no_residuals or on_edge)
        run("dropped rows", lambda: _dropped_rows(record))
    findings = tuple(finding for finding in results.values() if finding)
    return Audit(record.formula.text, findings, tuple(n for n, f in results.items() if not f), skipped)
