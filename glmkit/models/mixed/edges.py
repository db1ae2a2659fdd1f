"""What has to be said of variances at their edge, and of those that the design cannot tell apart."""

import numpy as np

from glmkit.errors import Caveat, ConvergenceWarning, DataWarning, listing
from glmkit.formula.group_terms import GroupTerm
from glmkit.formula.terms import Formula
from glmkit.models.mixed.estimates import Covariances, Estimates
from glmkit.models.mixed.structure import Component, RandomTerms


def _edge(component: Component, own: Covariances) -> str:
    names, group = component.names, component.term.name
    if not own.rank:
        return f"the variance of {' and '.join(names)} among the groups of {group} is 0"
    if own.rank == 1 and len(names) == 2:
        return f"the correlation of {names[0]} and {names[1]} in {group} is {np.sign(own.matrix[0, 1]):.0f}"
    return f"the {len(names)} effects of {component.term.text} vary in only {own.rank} direction{'s' * (own.rank > 1)}"


def _simpler(term: GroupTerm, terms: RandomTerms, found: dict[Component, Covariances]) -> list[GroupTerm]:
    """The term without the slopes that do not vary or, if its effects are too closely tied, without its last."""
    own, slopes = [component for component in terms.listed if component.term is term], term.slopes
    assert slopes is not None
    if not any(found[component].rank for component in own):
        return []
    if all(found[component].rank == component.size for component in own):
        return [term]
    kept, intercept = slopes.terms[:-1], slopes.intercept or len(slopes.terms) == 1
    if not term.correlated:
        layout, varying = terms.layouts[term], np.array([found[component].rank for component in own])
        kept = tuple(
            names for names, span in zip(slopes.terms, layout.spans, strict=True) if varying[span].all()
        )
        intercept = (slopes.intercept and bool(varying[0])) or not kept
    return [term.with_slopes(kept, intercept)]


def edge_caveats(formula: Formula, terms: RandomTerms, estimates: Estimates, plain: str) -> list[Caveat]:
    """`plain` is the function that fits the model without random effects."""
    found, caveats = dict(zip(terms.listed, estimates.covariances, strict=True)), list[Caveat]()
    unknown = [component.term.text for component, own in found.items() if own.unknown.any()]
    if unknown:
        others = ["the residual variance"] * estimates.dispersion_unknown
        message = (
            f"The design cannot tell apart the variances of {listing([*dict.fromkeys(unknown), *others])}, so some are "
            "NA. The coefficients and their tests hold. Drop a term that repeats another, or a slope that is "
            "constant within the groups."
        )
        caveats.append((message, DataWarning))
    edges = [
        _edge(*pair) for pair in found.items() if pair[1].rank < pair[0].size and not pair[1].unknown.any()
    ]
    if edges:
        groups = {own.key: own for term in formula.groups for own in _simpler(term, terms, found)}
        simpler = formula.with_groups(groups.values()).text + f", by gk.{plain}" * (not groups)
        message = (
            f"The fit is singular: {'; '.join(edges)}. It is still the maximum. A simpler model is {simpler}."
        )
        caveats.append((message, ConvergenceWarning))
    return caveats
