"""Which terms may be dropped or added, and the rows on which a whole scope is compared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from glmkit.errors import DataWarning, FormulaError, listing, suggestion, warn
from glmkit.fitting.estimate import estimate
from glmkit.fitting.prepare import prepare
from glmkit.fitting.recipe import Recipe
from glmkit.fitting.record import Record
from glmkit.formula.evaluate import capture
from glmkit.formula.frame import describe_gaps, lost_to
from glmkit.formula.layout import Variable, lay_out
from glmkit.formula.terms import Formula, Term


def read_scope(formula: Formula, scope: Any) -> Formula:
    """The scope as a formula, in which `.` has become the model's own terms."""
    found, own = formula.substituted(scope_text(scope)), {term.key for term in formula.groups}
    if other := next((term for term in found.groups if term.key not in own), None):
        raise FormulaError(
            f"A scope holds fixed terms, and the model lacks {other.text}. Add it with update(), "
            "and compare the fits with gk.anova."
        )
    return found


def scope_text(scope: Any) -> Any:
    """A formula, a list of terms or another fit, as the text of a formula."""
    if isinstance(scope, Mapping):
        raise FormulaError("A scope is one formula, not a dict. Write step(upper, lower=...) for two.")
    if isinstance(record := getattr(scope, "_record", None), Record):
        scope = record.formula.as_scope
    if isinstance(scope, Iterable) and not isinstance(scope, str):
        scope = " + ".join(map(str, scope)) or "1"
    return scope


def find_terms(formula: Formula, scope: Formula) -> list[int]:
    """The positions in a model of a scope's terms, all of which it must have."""
    found = [formula.find(term) for term in scope.terms]
    # A term that is named without its part need only be in one of them.
    bare = [[scope.bare(name).text for name in term] for term in scope.terms]
    present = [own for own, position in zip(bare, found, strict=True) if position is not None]
    if None in found and (
        lacking := [label for label, own in zip(scope.labels, bare, strict=True) if own not in present]
    ):
        label = lacking[0]
        hint = suggestion(label, formula.labels) or f" Its terms are {listing(formula.labels) or 'none'}."
        raise FormulaError(f"The model has no term {label!r}.{hint}")
    return [position for position in found if position is not None]


def droppable(formula: Formula, lower: Formula | None = None) -> list[int]:
    """The terms that no other term contains, and that the lower scope does not hold."""
    higher = [set(term) for term in formula.terms if len(term) > 1]
    return [
        position
        for position, term in enumerate(formula.terms)
        if not any(set(term) < other for other in higher) and (lower is None or lower.find(term) is None)
    ]


def addable(formula: Formula, upper: Formula) -> list[Term]:
    """The upper scope's other terms whose margins in that scope are all in the model."""
    absent = [term for term in upper.terms if formula.find(term) is None]
    chosen: list[Term] = []
    # Terms come by degree, so one that contains any absent term contains one already chosen.
    by_variable: dict[str, list[set[str]]] = {}
    for term in absent:
        if not any(margin < set(term) for name in term for margin in by_variable.get(name, ())):
            chosen.append(term)
            by_variable.setdefault(term[0], []).append(set(term))
    return chosen


def on_common_rows(record: Record, upper: Formula, verb: str) -> tuple[Record, dict[str, Variable]]:
    """The fit on the rows where the whole scope is present, and the scope's variables on those rows.

    The recipe of the fit returned keeps to those rows whatever terms it is given.
    """
    if record.members:
        found = {id(own): on_common_rows(own, upper, verb) for own in record.members}
        return record.pooled(lambda own: found[id(own)][0]), next(iter(found.values()))[1]
    training, recipe, formula = record.trained(verb), record.recipe, record.formula
    variables, layout = record.layout.variables, record.layout
    known = formula.variables | upper.predictors
    if new := [name for name in upper.predictors if name not in variables]:
        data, bindings = capture([known[name] for name in new], training.data, recipe.request.bindings)
        wide = replace(
            formula, terms=tuple((name,) for name in formula.predictors | upper.predictors), variables=known
        )
        coding, counts, training = prepare(recipe.with_request(formula=wide, bindings=bindings), data)
        variables, recipe = coding.layout.variables, recipe.with_request(bindings=bindings)
        layout = lay_out(formula, variables)
        coding = replace(coding, layout=layout)
        training = replace(training, source=training.source.with_layout(layout))
        if lost := record.counts.size - counts.size:
            gaps = {name: n for name, n in counts.gaps.items() if lost_to({name: n}) <= set(new)}
            warn(
                f"{verb} compares all models on the {counts.size} rows where the whole scope is present: "
                f"{lost} rows are lost to {describe_gaps(gaps)}. Narrow the scope, or fill them in with gk.impute.",
                DataWarning,
            )
            record = estimate(replace(recipe, start=None), coding, counts, training)
        else:
            record = replace(record, coding=coding, training=training)
    return replace(record, recipe=_keeping_rows(recipe, list(known.values()), record)), variables


def _keeping_rows(recipe: Recipe, nodes: Sequence[Any], record: Record) -> Recipe:
    costly = [node for node in nodes if node.text in lost_to(record.counts.gaps)]
    return recipe.with_request(complete=tuple(dict.fromkeys([*recipe.request.complete, *costly])))
