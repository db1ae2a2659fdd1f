"""Sandwich covariances: HC0 to HC3, clustered in one or more ways, CR2, and a survey's."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from glmkit import threads
from glmkit.arrays import Array, quietly
from glmkit.covariance import meat as meats
from glmkit.covariance.covariance import Covariance
from glmkit.covariance.information import cluster_leverages, unreplicated
from glmkit.covariance.meat import POWERS, Totals
from glmkit.covariance.satterthwaite import Leverages, hotelling_df
from glmkit.covariance.survey import SurveyDesign
from glmkit.engine.problem import Problem
from glmkit.engine.solve import Solution
from glmkit.errors import DataError, listing
from glmkit.formula.groups import Grouping, Groups, cells_of
from glmkit.formula.values import label

# Up to this many clusters, the default is CR2.
FEW_CLUSTERS = 50
# Only a direction with less than this share of the usual meat can rest on one unit.
_SUSPECT = 1e-4
_ROUNDING = 1e-12
_MOST_INFLATION = 2.0
REPAIRED = ", with negative eigenvalues set to 0"


@dataclass(frozen=True, eq=False)
class Plan:
    """Which sandwich is wanted. `kind` is None unless the user has named one, and then `usual` may serve.

    `ways` names each way of clustering. `df` is that of the model's own tests. `absorbed` parameters count in
    HC1 beside the coefficients. With `least_count`, every term of a multi-way sum takes the least G/(G − 1).
    """

    kind: str | None
    usual: str
    offers_cr2: bool
    ways: list[str]
    design: SurveyDesign | None
    df: float
    dispersion: float
    absorbed: int = 0
    least_count: bool = False


@dataclass(frozen=True, eq=False)
class _Meat:
    """`singles` has the meat of each way alone, or that of the rows."""

    kind: str
    matrix: Array
    singles: list[Array]
    leverages: Leverages | None = None


def _cells(ways: tuple[int, ...], grouping: Grouping) -> Groups:
    return cells_of([grouping.clusters[way] for way in ways])


def _combinations(count: int) -> list[tuple[int, ...]]:
    """Every set of ways, the single ones first."""
    return [own for size in range(count) for own in itertools.combinations(range(count), size + 1)]


def _of_survey(
    problem: Problem, solution: Solution, design: SurveyDesign, groups: tuple[Totals, ...]
) -> Array:
    """Units are centred within strata. Those outside the domain have a total of 0, and still count."""
    if not groups:  # the scores of a lone stratum already sum to 0
        return meats.by_row(problem, solution, design=design)
    strata = design.stratum_of((totals := groups[0]).labels)
    if design.units is None:
        squares = meats.by_row(problem, solution, design=design)
    else:
        squares = totals.squares(solution, design.multipliers[strata])
    sums = meats.merged(strata, totals.sums, len(design.strata)) @ solution.root
    # A fold of cross-validation may leave a stratum one unit, which is then centred on the grand mean.
    return np.asarray(squares - (sums.T * (design.sampled > 1) * design.multipliers / design.sampled) @ sums)


def _of_clusters(problem: Problem, solution: Solution, plan: Plan, totals: tuple[Totals, ...]) -> _Meat:
    one_way = len(plan.ways) == 1
    few = one_way and plan.offers_cr2 and len(totals[0]) <= FEW_CLUSTERS
    kind = plan.kind or ("HC2" if few else plan.usual)
    if kind == "HC2" and one_way:
        leverages = cluster_leverages(problem, solution, totals[0].labels)
        white = leverages.adjusted(totals[0].sums @ solution.root)
        matrix = white.T @ white
        return _Meat("CR2", matrix, [matrix], leverages)
    terms = []
    for ways, own in zip(_combinations(len(plan.ways)), totals, strict=True):
        if kind in POWERS:
            white = meats.corrected_scores(problem, solution, own, partial(_cells, ways), POWERS[kind])
            term = white.T @ white
        else:
            count = min(map(len, totals)) if plan.least_count else len(own)
            term = own.squares(solution) * (count / (count - 1))
        terms.append(term if len(ways) % 2 else -term)
    return _Meat(kind, sum(terms[1:], terms[0]), terms[: len(plan.ways)])


def _meat(problem: Problem, solution: Solution, plan: Plan, totals: tuple[Totals, ...]) -> _Meat:
    if plan.design is not None and plan.kind is None:
        matrix = _of_survey(problem, solution, plan.design, totals)
        return _Meat("survey", matrix, [matrix])
    if plan.ways:
        meat = _of_clusters(problem, solution, plan, totals)
    else:
        matrix = meats.by_row(problem, solution, POWERS.get(plan.kind or "", 0))
        meat = _Meat(plan.kind or plan.usual, matrix, [matrix])
    if meat.kind != "HC1":
        return meat
    rows = problem.source.totals[0]
    return replace(
        meat, matrix=meat.matrix * np.divide(rows - bool(plan.ways), rows - solution.rank - plan.absorbed)
    )


def _unreplicated(problem: Problem, solution: Solution, plan: Plan, meat: _Meat) -> Array | None:
    """The directions that rest on one unit. No unit's score moves along them, which is quick to rule out."""
    found = [np.zeros((len(meat.matrix), 0))]
    for way, single in enumerate(meat.singles):
        values = np.linalg.eigvalsh(single)
        if (values <= _SUSPECT * values.max(initial=plan.dispersion)).any():
            found.append(unreplicated(problem, solution, way if plan.ways else None))
    if not (directions := np.hstack(found)).size:
        return None
    if len(found) > 2:
        axes, lengths, _ = np.linalg.svd(directions, full_matrices=False)
        directions = axes[:, lengths > 1e-4]
    return directions


def _root(meat: _Meat, bread: Array, directions: Array | None) -> tuple[Array, bool]:
    """A root of the covariance, and whether a multi-way sum had negative eigenvalues.

    As in `vcovCL`, the covariance's own are set to 0. That depends on the predictors' units, so if it
    strays far from doing the same in whitened coordinates, which does not, the latter is taken.
    """
    values, vectors = np.linalg.eigh(meat.matrix)
    root = bread @ (vectors * np.sqrt(values.clip(min=0)))
    if len(meat.singles) == 1 or values.min(initial=0) >= -1e-9 * np.abs(values).max(initial=0):
        return root, False
    # With the largest variances first, the smallest keep their digits.
    order, own = np.argsort(-np.vecdot(bread, bread)), np.zeros((len(bread), len(bread)))
    values, vectors = scipy.linalg.eigh(bread[order] @ meat.matrix @ bread[order].T, driver="ev")
    own[order] = vectors * np.sqrt(values.clip(min=0))
    own *= bread.any(1, keepdims=True)
    tested = Covariance(root, unreplicated=directions, bread=bread).supports()
    inflated = np.vecdot(own, own) > _MOST_INFLATION * np.vecdot(root, root)
    return root if inflated[tested].any() else own, True


def _df_and_detail(problem: Problem, rank: int, plan: Plan, totals: tuple[Totals, ...]) -> tuple[float, str]:
    df, detail = plan.df, ""
    if plan.ways:
        counts = [len(own) for own in totals[: len(plan.ways)]]
        named = (f"{name} ({count} clusters)" for name, count in zip(plan.ways, counts, strict=True))
        df, detail = min(counts) - 1.0, f", clustered by {listing(named)}"
    if (design := plan.design) is not None:
        strata = len(np.unique(design.stratum_of(totals[0].labels))) if totals else 1
        df = (df + 1 if plan.ways else problem.source.totals[0]) - strata + 1 - rank
        unused = ", which set only the degrees of freedom" * (plan.kind is not None)
        detail += f", in {strata} strata{unused}" * (len(design.strata) > 1)
        detail += ", with a finite population correction" * (design.fpc is not None)
    return df, detail


@quietly
@threads.single_blas()
def sandwich(problem: Problem, solution: Solution, bread: Array, plan: Plan) -> Covariance:
    """The sandwich of a problem's scores. `bread` is its solution's root, in the basis of the reported parameters."""
    choices: list[meats.Choice] = [partial(_cells, ways) for ways in _combinations(len(plan.ways))]
    if plan.design is not None and not choices and len(plan.design.strata) > 1:
        choices = [lambda grouping: grouping.strata]
    totals = meats.group_totals(problem, solution, choices) if choices else ()
    for name, own in zip(plan.ways, totals, strict=False):
        if len(own) < 2:
            only = ":".join(map(label, own.labels[0]))
            raise DataError(f"The cluster variable {name} has only the value {only!r}. It needs several.")
    meat = _meat(problem, solution, plan, totals)
    df, detail = _df_and_detail(problem, solution.rank + plan.absorbed, plan, totals)
    if problem.source.totals[0] <= solution.rank + plan.absorbed or not np.isfinite(meat.matrix).all():
        return Covariance(bread * np.nan, df, meat.kind, detail, bread=bread)  # an exact fit shows no error
    directions, floor = _unreplicated(problem, solution, plan, meat), _ROUNDING * plan.dispersion
    root, repaired = _root(meat, bread, directions)
    detail += REPAIRED * repaired
    covariance = Covariance(root, df, meat.kind, detail, directions, floor, bread=bread)
    if meat.leverages is None or plan.design is not None or not bread.size:
        return covariance
    own_df, tested = np.full(len(root), np.nan), covariance.supports() & bread.any(1)
    if tested.any():
        white = bread[tested] / np.linalg.norm(bread[tested], axis=1, keepdims=True)
        own_df[tested] = hotelling_df(white[:, None], None, meat.leverages)
    return replace(covariance, coefficient_df=own_df, leverages=meat.leverages)
