"""Reads, joins and updates the formulas of a model's parts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from glmkit.errors import FormulaError
from glmkit.formula import terms
from glmkit.formula.group_terms import is_bar
from glmkit.formula.sections import ARGUMENTS, Section, prefix_of
from glmkit.formula.syntax import Node, fault
from glmkit.formula.terms import Formula, Term


def _right(text: str) -> str:
    """The right-hand side of a formula, as it was typed."""
    return text[terms.sides(text)[1].position :]


def _at_the_bar(source: str) -> list[str]:
    """The right-hand side, or its two sides of a `|`."""
    right = terms.sides(source)[1]
    if not is_bar(right):
        return [source[right.position :]]
    if right.labels != ("|",):
        raise fault(
            source, right.parts[-1].position, "The formula has two parts at most, with one | between them."
        )
    second = right.parts[1].position
    return [source[right.position : source.rindex("|", 0, second)], source[second:]]


def _left(source: str) -> str:
    return source[: terms.sides(source)[1].position]


@dataclass(frozen=True, eq=False)
class PartedFormula(Formula):
    """The terms of all parts, under their prefixes. `pieces` are the parts' own formulas."""

    pieces: tuple[Formula, ...] = ()

    @property
    def arguments(self) -> dict[str, str]:
        pairs = zip(self.sections, self.pieces, strict=True)
        return {own.argument: f"~{_right(piece.text)}" for own, piece in pairs if own.argument}

    @property
    def written(self) -> str:
        pairs = zip(self.sections[1:], self.pieces[1:], strict=True)
        return self.pieces[0].text + "".join(
            f" | {_right(piece.text)}" for own, piece in pairs if not own.argument
        )

    @property
    def as_scope(self) -> str:
        return " | ".join(piece.as_scope for piece in self.pieces)

    def with_terms(self, terms: Iterable[Term], variables: dict[str, Node] | None = None) -> Formula:
        listed, known, pieces = list(terms), self.variables | (variables or {}), []
        for section, piece in zip(self.sections, self.pieces, strict=True):
            own = [term for term in listed if prefix_of(self.sections, term[0]) == section.prefix]
            nodes = {
                name: replace(known[name], text=name.removeprefix(section.prefix))
                for term in own
                for name in term
            }
            bare = [tuple(nodes[name].text for name in term) for term in own]
            pieces.append(piece.with_terms(bare, {node.text: node for node in nodes.values()}))
        return combined(self.sections, pieces)

    def _shared_out(self, source: str, keeps_others: bool) -> list[str]:
        """Each part's right-hand side, from one without a `|`.

        A term under its own label goes to its part. Any other goes to all that are written in the formula.
        """
        right = terms.sides(source)[1]
        is_sum = right.kind == "chain" and right.labels[0] in "+-"
        signed = zip(("+", *right.labels), right.parts, strict=True) if is_sum else [("+", right)]
        dotted = keeps_others or any(node.text == "." for node in right.walk())
        sides = ["." * bool(own.argument and dotted) for own in self.sections]
        for sign, node in signed:
            prefix = prefix_of(self.sections, node.text)
            # A column may well be called count_x, and then that name is the column's.
            namesake = any(not own.namesakes.isdisjoint(node.names()) for own in self.sections)
            labelled = node.text in self.labels or (bool(prefix) and not namesake)
            for place, own in enumerate(self.sections):
                if own.prefix == prefix if labelled else not own.argument:
                    sides[place] += f" {sign} {node.text.removeprefix(prefix * labelled)}"
        return [side.removeprefix(" +") or "1" for side in sides]

    def substituted(self, source: str, keeps_others: bool = False) -> Formula:
        sides = _at_the_bar(source)
        sides = sides if len(sides) > 1 else self._shared_out(source, keeps_others)
        pairs = zip(self.pieces, sides, strict=True)
        return combined(self.sections, [piece.substituted(_left(source) + side) for piece, side in pairs])


def combined(sections: Sequence[Section], pieces: Sequence[Formula]) -> Formula:
    """One formula from those of the parts."""
    first, variables, named = pieces[0], dict[str, Node](), list[Term]()
    for section, piece in sorted(zip(sections, pieces, strict=True), key=lambda pair: not pair[0].leads):
        if piece.offsets and piece is not first:
            raise FormulaError(
                f"The {section.prefix[:-1]} part takes no offset. Put {piece.offsets[0].text} in the first part, "
                "and its expression here as an ordinary term."
            )
        for name, node in piece.variables.items():
            if (prefix := prefix_of(sections, section.prefix + name)) != section.prefix:
                raise FormulaError(
                    f"{name} would pass for a term of the {prefix[:-1]} part. Rename the column."
                )
            variables[prefix + name] = replace(node, text=prefix + name)
        named += [tuple(section.prefix + name for name in term) for term in piece.terms]
    if first.response and first.response.text in variables:
        raise FormulaError(f"The response {first.response.text} has the name of a term. Rename the column.")
    formula = PartedFormula(
        first.response,
        tuple(named),
        True,
        first.offsets,
        variables,
        "",
        "",
        groups=tuple(term for piece in pieces for term in piece.groups),
        sections=tuple(
            replace(own, intercept=piece.intercept) for own, piece in zip(sections, pieces, strict=True)
        ),
        pieces=tuple(pieces),
    )
    text = ", ".join([formula.written, *(f"{name} = {own}" for name, own in formula.arguments.items())])
    return replace(formula, text=text, source=formula.written)


def read(
    source: str, prefixes: Sequence[str], columns: Sequence[str], reserved: Collection[str] = ()
) -> Formula:
    """A formula with a part on each side of a `|`. Without one, both get its terms, and the first its offsets."""
    pieces = [terms.read(_left(source) + side, columns, reserved) for side in _at_the_bar(source)]
    if len(pieces) == 1:
        pieces.append(replace(pieces[0], offsets=()).with_terms(pieces[0].terms))
    sections = [
        Section(own, namesakes=frozenset(name for name in columns if name.startswith(own)))
        for own in prefixes
    ]
    return combined(sections, pieces)


def with_arguments(
    formula: Formula, given: Mapping[str, Any], columns: Sequence[str], reserved: Collection[str] = ()
) -> Formula:
    """The formula with the parts that some arguments give, or without those that they leave None."""
    parts = {"": (Section(""), formula)}
    if isinstance(formula, PartedFormula):
        parts = {
            own.argument or own.prefix: (own, piece)
            for own, piece in zip(formula.sections, formula.pieces, strict=True)
        }
    for argument, source in given.items():
        if source is None:
            parts.pop(argument, None)
            continue
        if not isinstance(source, str) or terms.sides(source)[0] is not None:
            raise FormulaError(
                f"{argument} must be a formula without a response, such as '~ x', not {source!r}."
            )
        source = f"{formula.response.text if formula.response else ''} ~ {_right(source)}"
        old = parts.get(argument)
        parts[argument] = (
            ARGUMENTS[argument],
            terms.update(old[1], source) if old else terms.read(source, columns, reserved),
        )
    sections, pieces = zip(*parts.values(), strict=True)
    return combined(sections, pieces) if len(pieces) > 1 else pieces[0]
