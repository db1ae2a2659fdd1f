"""One audit of a fit, in plain words."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Array, quietly
from glmkit.errors import ConvergenceWarning, DataWarning, GlmkitWarning, SeparationWarning, listing
from glmkit.fitting.estimate import caveats
from glmkit.fitting.record import Record
from glmkit.fitting.robust import robust_caveats
from glmkit.formula.frame import WAYS_TO_IMPUTE, describe_gaps, lost_to
from glmkit.formula.groups import cluster_ways
from glmkit.inference.diagnostics.collinearity import aliased_names, data_columns, log_inflation
from glmkit.inference.diagnostics.counts import few_events, has_events, sparse_cells
from glmkit.inference.diagnostics.curvature import curvature, straight_terms
from glmkit.inference.diagnostics.findings import Audit, Finding
from glmkit.report.numbers import format_number
from glmkit.report.progress import progress
from glmkit.report.text import counted

_INFLATION = 10
# Below these degrees of freedom CR2 loses its level, and so does a sandwich without a correction.
_FEWEST_DF, _FEWEST_CLUSTERS = 4, 20


def from_caveats(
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
    return from_caveats(record, "separation", SeparationWarning, names)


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


def _sandwich(record: Record) -> Finding | None:
    """Coefficients without an error, and errors that rest on too few units to be trusted."""
    covariance, names = record.covariance, np.array(record.names)
    if robust_caveats(record):
        return from_caveats(
            record, "sandwich", DataWarning, names[~covariance.supports()[record.shown]].tolist()
        )
    corrected = covariance.coefficient_df is not None
    df = np.where(record.finite & ~record.null_parameters, covariance.df_of(), np.inf)[record.shown]
    ways = cluster_ways(record.recipe.request.cluster)
    if not ways or not (few := df < (_FEWEST_DF if corrected else _FEWEST_CLUSTERS)).any():
        return None
    evidence = f"The tests of {listing(names[few], 5)} have as few as {df.min():.3g} degrees of freedom, "
    if corrected:
        evidence += "so a few clusters decide them, and their p-values are rough."
    else:
        evidence += "and with so few clusters this sandwich tends to be too small."
    usable = (
        "HC2" in record.model.covariances
        and covariance.kind != "CR2"
        and not record.recipe.survey
        and len(ways) == 1
    )
    remedy = "Use cov_type='HC2'." if usable else "Treat them with caution, and get more clusters if you can."
    return Finding("sandwich", tuple(names[few].tolist()), evidence, remedy)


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


def _dropped_rows(record: Record) -> Finding | None:
    counts = record.counts
    if not counts.dropped:
        return None
    whole = counts.size + counts.dropped
    return Finding(
        "dropped rows",
        tuple(sorted(lost_to(counts.gaps))),
        f"The fit leaves out {counts.dropped:,} of {counted(whole, 'row', ',')} "
        f"({format_number(100 * counts.dropped / whole, 2)}%) for {describe_gaps(counts.gaps)}.",
        f"See whether those rows differ from the rest. {WAYS_TO_IMPUTE}",
    )


# A check's name, the check itself, and why it cannot run if it cannot.
Check = tuple[str, Callable[[], Finding | None], str | None]


class Checks:
    """The checks that serve any likelihood, the gravest first. A model adds its own, or leaves some out."""

    def __init__(self, record: Record) -> None:
        self.record, solution = record, record.solution
        self.no_rows = None if record.training else "a loaded model holds no rows"
        self.unconverged = None if solution.converged else "the fit did not converge"
        self.no_residuals = self.no_rows or self.unconverged
        self.on_edge = "the maximum is on the boundary" if solution.on_boundary else None

    @property
    def inflation(self) -> float:
        """By how much the response varies more than the model allows, which would pass for other faults."""
        return 1.0

    def convergence(self) -> Iterator[Check]:
        yield "convergence", partial(from_caveats, self.record, "convergence", ConvergenceWarning, []), None

    def aliasing(self) -> Finding | None:
        return _aliasing(self.record)

    def of_counts(self) -> Iterator[Check]:
        yield "sparse cells", partial(sparse_cells, self.record), self.no_rows
        if has_events(self.record):
            yield "few events", partial(few_events, self.record), self.no_rows

    def of_distribution(self) -> Iterator[Check]:
        return iter(())

    def of_rows(self) -> Iterator[Check]:
        return iter(())

    def curvature(self) -> Finding | None:
        return curvature(self.record, self.inflation)

    def __iter__(self) -> Iterator[Check]:
        record, diverges = self.record, self.record.solution.divergence is not None
        yield from self.convergence()
        if has_events(record) or diverges:
            yield "separation", partial(_separation, record), None if diverges else self.unconverged
        yield "aliased columns", self.aliasing, None
        if record.recipe.robust:
            yield "sandwich", partial(_sandwich, record), self.unconverged
        yield from self.of_counts()
        yield from self.of_distribution()
        obstacle = self.unconverged or (self.on_edge and self.no_rows)
        yield "collinearity", partial(_collinearity, record), obstacle
        yield from self.of_rows()
        if straight_terms(record):
            yield "curvature", self.curvature, self.no_residuals or self.on_edge
        yield "dropped rows", partial(_dropped_rows, record), None


@quietly
def check(record: Record) -> Audit:
    """Run every check that applies to the model."""
    with progress("check"):
        checks = list((record.model.checks or Checks)(record.require("standard errors", "check()")))
        results = {name: test() for name, test, obstacle in checks if not obstacle}
    skipped = {name: obstacle for name, _, obstacle in checks if obstacle}
    passed = tuple(name for name, finding in results.items() if not finding)
    return Audit(record.formula.text, tuple(filter(None, results.values())), passed, skipped)
