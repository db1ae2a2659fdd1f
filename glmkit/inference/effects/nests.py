"""Factors whose levels lie within those of others, so that a balanced grid has only some of their combinations."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.inference.effects.columns import Choices
from glmkit.inference.effects.population import Population


@dataclass(frozen=True)
class Nest:
    """Some columns' combinations, as positions among their values, and the share of the grid that each has."""

    positions: dict[str, Array]
    weights: Array

    @classmethod
    def alone(cls, name: str, count: int) -> "Nest":
        return cls({name: np.arange(count)}, np.full(count, 1 / count))


def _parents(population: Population, cells: pd.DataFrame) -> dict[str, list[str]]:
    """As in emmeans, a factor lies within one that its levels determine, or that it never appears without."""
    terms = [set(population.sources(term)) for term in population.record.formula.terms]
    parents: dict[str, list[str]] = {name: [] for name in cells}
    for outer, inner in itertools.permutations(parents, 2):
        written = all(outer in term for term in terms if inner in term) and any(
            outer in term and inner not in term for term in terms
        )
        pairs = len(cells[[outer, inner]].drop_duplicates())
        crossed = pairs == cells[outer].nunique() * cells[inner].nunique()
        nested = (written and len(parents) > 2) or (
            not crossed and (written or pairs == cells[inner].nunique())
        )
        if nested and inner not in parents[outer]:
            parents[inner].append(outer)
    return parents


def _nest(cells: pd.DataFrame, parents: Mapping[str, list[str]], by: Collection[str]) -> Nest | None:
    """Each level counts equally within its parents. None if some combinations are simply missing."""
    weights = np.ones(len(cells))
    for name in cells:
        above = parents[name]
        weights /= (
            cells.groupby(above)[name].transform("nunique").to_numpy() if above else cells[name].nunique()
        )
        outside = [other for other in above if other not in by]
        shown = [own for own in cells if own in by]
        if (
            name in by
            and outside
            and len(cells[shown + outside].drop_duplicates()) > len(cells[shown].drop_duplicates())
        ):
            return None  # its labels recur in several nests, and mean something else in each
    positions = {str(name): column.to_numpy() for name, column in cells.items()}
    return Nest(positions, weights) if abs(weights.sum() - 1) < 1e-9 else None


def find_nests(population: Population, choices: Mapping[str, Choices], by: Collection[str]) -> list[Nest]:
    """Every column in one nest, most of them alone. Nesting always leaves some coefficients aliased."""
    codes, moves = {}, {}
    for name, own in choices.items() if population.record.solution.null_vectors is not None else ():
        found = population.categories(name) if name in population.predictors() else None
        if found and set(own.shown) <= set(found[0].shown):
            codes[name], moves[name] = found[1], pd.Index(own.shown, dtype=object).get_indexer(found[0].shown)
    cells = pd.DataFrame(codes).drop_duplicates() if len(codes) > 1 else pd.DataFrame()
    parents, nests = _parents(population, cells), list[Nest]()
    families: list[set[str]] = []
    for name, above in parents.items():
        members = {name, *above}
        linked = [own for own in families if own & members]
        families = [own for own in families if own not in linked] + [members.union(*linked)]
    for family in (own for own in families if len(own) > 1):
        chosen = pd.DataFrame({name: moves[name][cells[name]] for name in parents if name in family})
        nests += filter(None, [_nest(chosen[(chosen >= 0).all(axis=1)].drop_duplicates(), parents, by)])
    nested = {name for nest in nests for name in nest.positions}
    return nests + [Nest.alone(name, len(own)) for name, own in choices.items() if name not in nested]
