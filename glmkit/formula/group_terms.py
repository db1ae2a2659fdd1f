"""The parts of a formula that name groups: `(x | g)`, the effects absorbed after `|`, and `strata(set)`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from glmkit.formula.syntax import Node, fault

if TYPE_CHECKING:
    from glmkit.formula.terms import Formula

GroupKind = Literal["random", "absorbed", "sets"]
# What a model that cannot take each kind is told.
ELSEWHERE: dict[GroupKind, str] = {
    "random": "is a random effect. Use gk.lmer or gk.glmer, or for a logical or, write I(a | b)",
    "absorbed": "follows a |, so its effects are to be absorbed. Use gk.lm or gk.glm. For random effects, "
    "write (1 | g) in brackets, in gk.lmer or gk.glmer; for a logical or, I(a | b)",
    "sets": "names matched sets. Use gk.clogit",
}


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """The groups are the cells of the variables in `by`. A random term has `slopes`, with or without an intercept."""

    kind: GroupKind
    by: tuple[Node, ...]
    slopes: "Formula | None" = None
    correlated: bool = True

    @property
    def name(self) -> str:
        """The name of the grouping."""
        joint = {"random": ":", "absorbed": "^", "sets": ", "}[self.kind]
        return joint.join(node.value if node.kind == "name" else node.text for node in self.by)

    @property
    def text(self) -> str:
        """The term as a formula spells it."""
        texts = [node.text for node in self.by]
        if self.slopes is not None:
            return f"({self.slopes.text} {'|' if self.correlated else '||'} {':'.join(texts)})"
        return "^".join(texts) if self.kind == "absorbed" else f"strata({', '.join(texts)})"

    def with_slopes(self, terms: tuple[tuple[str, ...], ...], intercept: bool) -> "GroupTerm":
        """A random term with only some of its slopes."""
        assert self.slopes is not None
        text = " + ".join(["0"] * (not intercept) + [":".join(names) for names in terms]) or "1"
        slopes = replace(self.slopes, terms=terms, intercept=intercept, text=text)
        return replace(self, slopes=slopes, correlated=self.correlated or not terms)

    @property
    def key(self) -> tuple[object, ...]:
        """The same for any spelling of the term."""
        slopes = self.slopes and (self.slopes.intercept, frozenset(map(frozenset, self.slopes.terms)))
        return self.kind, frozenset(node.text for node in self.by), slopes, self.correlated


def is_bar(node: Node) -> bool:
    return node.kind == "chain" and node.labels[0] in ("|", "||")


def operands(node: Node, *operators: str) -> list[Node]:
    """What these operators join, through any brackets."""
    if node.kind == "group":
        return operands(node.parts[0], *operators)
    if node.kind == "chain" and set(node.labels) <= set(operators):
        return [leaf for part in node.parts for leaf in operands(part, *operators)]
    return [node]


def _labels(source: str, nodes: list[Node], remedy: str) -> tuple[Node, ...]:
    for node in nodes:
        if node.is_call("offset"):
            raise fault(source, node.position, f"{node.text} does not name groups. Put it before the |.")
        if node.kind not in ("name", "call") or node.text == ".":
            raise fault(source, node.position, f"{node.text} does not name groups. {remedy}")
    return tuple(dict.fromkeys(nodes))


def nested_groupings(source: str, node: Node) -> Iterator[tuple[Node, ...]]:
    """The groupings of a random term, the finest first. As in lme4, `a/b` is `b:a` and `a`."""
    remedy = "Write (1 | a/b) for nested groups, (1 | a:b) for cells, or (1 | a) + (1 | b) for crossed ones."
    levels = [_labels(source, operands(part, ":"), remedy) for part in operands(node, "/")]
    for depth in range(len(levels), 0, -1):
        yield tuple(dict.fromkeys(own for level in reversed(levels[:depth]) for own in level))


def absorbed_terms(source: str, node: Node, old: list[GroupTerm]) -> list[GroupTerm]:
    """The effects after a `|`, where `.` stands for the `old` ones and 0 for none."""
    if node.kind == "chain" and node.labels[0] in "+-":
        found: dict[object, GroupTerm] = {}
        for sign, part in zip(("+", *node.labels), node.parts, strict=True):
            own = {term.key: term for term in absorbed_terms(source, part, old)}
            found = found | own if sign == "+" else {key: found[key] for key in found if key not in own}
        return list(found.values())
    if node.text in ("0", "1") or (node.text == "." and old):
        return old * (node.text == ".")
    remedy = "After |, join the groupings with +, and write a^b for cells."
    return [GroupTerm("absorbed", _labels(source, operands(node, "^", ":"), remedy))]


def matched_sets(source: str, node: Node) -> GroupTerm:
    if not node.parts or any(node.labels):
        raise fault(source, node.position, "strata() takes the columns that name the sets, and nothing else.")
    nodes = [own for part in node.parts for own in operands(part, ":")]
    return GroupTerm("sets", _labels(source, nodes, "Write strata(set), or strata(a, b) for cells."))
