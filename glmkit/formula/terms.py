"""Expands a formula into its terms, in R's order. The size of each step is checked, and then patsy applies it."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from glmkit.errors import FormulaError, GlmkitWarning, warn
from glmkit.formula import limits
from glmkit.formula.group_terms import (
    GroupTerm,
    absorbed_terms,
    is_bar,
    matched_sets,
    nested_groupings,
    operands,
)
from glmkit.formula.sections import Section, joined, prefix_of
from glmkit.formula.syntax import Node, fault, name_node, parse
from glmkit.lazy import cached_property

Term = tuple[str, ...]
_Terms = list[frozenset[str]]

_FEWER_TERMS = "Use a lower power or fewer variables."


@dataclass(frozen=True, eq=False)
class Formula:
    """A response and its terms. A term is the names of its variables, in order of first appearance.

    `variables` also holds those that were subtracted, whose missing values drop rows, as in R.
    `source` and `dot` (the columns that `.` stood for) are enough to read the formula again.
    `groups` are the random terms, the absorbed effects or the matched sets.
    """

    response: Node | None
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Node, ...]
    variables: dict[str, Node]
    text: str
    source: str
    dot: tuple[str, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    sections: tuple[Section, ...] = ()

    def label(self, term: Term) -> str:
        return joined(prefix_of(self.sections, term[0]), term)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(self.label, self.terms))

    def bare(self, name: str) -> Node:
        """A variable as it was written, without the prefix of its part."""
        return replace(self.variables[name], text=name.removeprefix(prefix_of(self.sections, name)))

    @property
    def written(self) -> str:
        """The text without any parts that are `arguments` of their own."""
        return self.text

    @property
    def arguments(self) -> dict[str, str]:
        return {}

    @property
    def as_scope(self) -> str:
        return " + ".join(self.labels) or "1"

    def substituted(self, source: str, keeps_others: bool = False) -> "Formula":
        """The formula in which `.` stands for the same side of this one. `keeps_others` is for further parts."""
        sides(source)
        return _updated(self, source)

    @cached_property
    def predictors(self) -> dict[str, Node]:
        """The variables that some term uses, or some random slope."""
        used = {name for term in self.terms for name in term}.union(self.slope_variables)
        return {name: node for name, node in self.variables.items() if name in used}

    @cached_property
    def slope_variables(self) -> dict[str, Node]:
        slopes = (term.slopes for term in self.groups if term.slopes)
        return {name: node for own in slopes for name, node in own.predictors.items()}

    @cached_property
    def groupings(self) -> dict[str, tuple[Node, ...]]:
        """The variables of each grouping, by its name."""
        return {term.name: term.by for term in self.groups}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the columns (or caller's variables) that the terms are computed from."""
        return tuple(dict.fromkeys(name for node in self.predictors.values() for name in node.names()))

    def with_terms(self, terms: Iterable[Term], variables: dict[str, Node] | None = None) -> "Formula":
        """The formula as R's `update` would write it with these terms, and as it would then be read."""
        known = self.variables | (variables or {})
        ordered = sorted(terms, key=len)
        text = _write(replace(self, terms=tuple(ordered), variables=known))
        used = {name: known[name] for term in ordered for name in term} | self.slope_variables
        return replace(self, terms=_arrange(ordered, used), variables=used, text=text, source=text, dot=())

    def with_groups(self, groups: Iterable[GroupTerm]) -> "Formula":
        """The same fixed terms with other groups."""
        return replace(self, groups=tuple(groups)).with_terms(self.terms)

    def without(self, names: Collection[str]) -> "Formula":
        """The formula as it stands when some variables are constants."""
        if not names:
            return self
        terms = dict.fromkeys(tuple(name for name in term if name not in names) for term in self.terms)
        return replace(self, intercept=self.intercept or () in terms).with_terms(filter(None, terms))

    def find(self, term: Collection[str]) -> int | None:
        """The position of a term, in whatever order its variables are given."""
        return self._positions.get(frozenset(term))

    @cached_property
    def _positions(self) -> dict[frozenset[str], int]:
        return {frozenset(term): position for position, term in enumerate(self.terms)}


def _write(formula: Formula) -> str:
    """A formula's text, written out from its terms."""

    def written(name: str) -> str:
        # A bare comparison binds more loosely than + and :, so it needs its brackets back.
        return f"({name})" if formula.variables[name].kind in ("chain", "unary") else name

    terms = [":".join(map(written, term)) for term in formula.terms]
    terms += [term.text for term in formula.groups if term.kind != "absorbed"]
    right = " + ".join(terms + [offset.text for offset in formula.offsets])
    right = (right or "1") if formula.intercept else f"{right} - 1" if right else "0"
    if absorbed := [term.text for term in formula.groups if term.kind == "absorbed"]:
        right += f" | {' + '.join(absorbed)}"
    return f"{formula.response.text} ~ {right}" if formula.response else f"~{right}"


def _arrange(terms: Iterable[Collection[str]], variables: dict[str, Node]) -> tuple[Term, ...]:
    place = {name: position for position, name in enumerate(variables)}
    return tuple(tuple(sorted(term, key=place.__getitem__)) for term in sorted(terms, key=len))


def _check_count(count: float) -> None:
    limits.check_limit(min(count, 1e18), limits.TERMS, "The formula expands to", "terms", _FEWER_TERMS)


@functools.cache
def _patsy() -> Any:
    """patsy's evaluator, taught to take terms that are already expanded. Its parser reads Python, not R."""
    from patsy.desc import Evaluator, IntermediateExpr

    evaluator = Evaluator()
    evaluator.add_op("terms", 0, lambda _, leaf: IntermediateExpr(False, None, False, leaf.token))
    return evaluator


def _apply(left: _Terms, operator: str, right: _Terms) -> _Terms:
    """patsy's expansion of `left operator right`."""
    from patsy import Term as PatsyTerm
    from patsy.infix_parser import ParseNode

    leaves = [ParseNode("terms", list(map(PatsyTerm, side)), [], None) for side in (left, right)]
    expanded = _patsy().eval(ParseNode(operator, None, leaves, None)).terms
    _check_count(len(expanded))
    return [frozenset(term.factors) for term in expanded]


@dataclass
class _Expansion:
    """One walk over a right-hand side, which gathers its variables, groups and intercept on the way.

    Unless the model is of `matched` sets, `strata` is a function like any other.
    """

    source: str
    dot: Formula | Sequence[str]
    matched: bool = False
    groups: dict[object, GroupTerm] = field(default_factory=dict)
    variables: dict[str, Node] = field(default_factory=dict)
    intercept: bool = True
    work: int = 0

    def expand(self, node: Node, adding: bool = True) -> _Terms:
        if node.kind == "group":
            return self.expand(node.parts[0], adding)
        if node.kind == "number" and node.value in (0, 1):
            self.intercept = adding == bool(node.value)
            return []
        if node.kind == "unary" and node.value in "+-":
            terms = self.expand(node.parts[0], adding == (node.value == "+"))
            return terms if node.value == "+" else []
        if node.kind == "chain" and node.labels[0] in "+-":
            return self.add_up(node, adding)
        if node.kind == "chain" and node.labels[0] == "^":
            return self.power(self.expand(node.parts[0], adding), node.parts[1])
        if node.kind == "chain" and set(node.labels) <= {"*", "/", ":", "%in%"}:
            if grouped := next(filter(self.names_groups, operands(node, "*", "/", ":", "%in%")), None):
                message = f"{grouped.text} cannot be part of an interaction. Add it with +."
                raise fault(
                    self.source,
                    grouped.position,
                    message + " For a logical or, write I(a | b)." * is_bar(grouped),
                )
            terms = self.expand(node.parts[0], adding)
            for operator, part in zip(node.labels, node.parts[1:], strict=True):
                right = self.expand(part, adding)
                if operator == "%in%":
                    operator, right = ":", [frozenset().union(*right)] if right else []
                terms = self.multiply(terms, operator, right)
            return terms
        if node.text == ".":
            return self.expand_dot(adding)
        if node.kind in ("number", "text", "constant"):
            message = f"{node.text} is not a term. Put arithmetic inside I(), and column names in backticks."
            raise fault(self.source, node.position, message)
        if self.names_groups(node):
            self.add_groups(
                self.random_terms(node) if is_bar(node) else [matched_sets(self.source, node)], adding
            )
            return []
        if "~" in (node.value, *node.labels):
            raise fault(self.source, node.position, "A formula has only one ~.")
        self.variables.setdefault(node.text, node)
        return [frozenset([node.text])]

    def names_groups(self, node: Node) -> bool:
        return is_bar(node) or (self.matched and node.is_call("strata"))

    def add_groups(self, groups: Iterable[GroupTerm], adding: bool) -> None:
        for term in groups:
            if adding:
                self.groups.setdefault(term.key, term)
            else:
                self.groups.pop(term.key, None)
        limits.check_limit(
            len(self.groups), limits.GROUPINGS, "The formula has", "terms of groups", "Use fewer."
        )

    def random_terms(self, node: Node) -> list[GroupTerm]:
        left = node.parts[0]
        if len(node.parts) > 2 or any(part.text == "." for part in left.walk()):
            raise fault(
                self.source, node.position, "Write a random term as (1 | g), or (x | g) with its slopes."
            )
        slopes = _from_walk(_Expansion(self.source, ()), None, left)
        if slopes.groups or slopes.offsets or not (slopes.terms or slopes.intercept):
            message = f"{left.text} gives no effects to vary. Write (1 | g), or (x | g) with its slopes."
            raise fault(self.source, left.position, message)
        slopes, correlated = replace(slopes, text=left.text), node.labels[0] == "|" or not slopes.terms
        return [
            GroupTerm("random", by, slopes, correlated) for by in nested_groupings(self.source, node.parts[1])
        ]

    def multiply(self, left: _Terms, operator: str, right: _Terms) -> _Terms:
        if not (left and right):
            return [] if operator == ":" else left  # as in R, 1*x and 1/x have no terms
        widest = max(map(len, left)) + max(map(len, right))
        limits.check_limit(widest, limits.NESTING, "An interaction has", "variables", _FEWER_TERMS)
        self.spend(len(left) * len(right) + len(left))
        if operator != "/":  # a term that shares no variable with the other side gives only new products
            theirs = frozenset().union(*right)
            _check_count(sum(map(theirs.isdisjoint, left)) * len(right))
        return _apply(left, operator, right)

    def spend(self, products: int) -> None:
        """Bound the work too, which can be great even where few of the terms differ."""
        self.work += products
        limits.check_limit(self.work, limits.PRODUCTS, "The formula takes", "products of terms", _FEWER_TERMS)

    def add_up(self, node: Node, adding: bool) -> _Terms:
        terms: _Terms = []
        signed = zip(("+", *node.labels), node.parts, strict=True)
        for operator, run in itertools.groupby(signed, key=lambda pair: pair[0]):
            operands: dict[frozenset[str], None] = {}
            for _, part in run:
                operands |= dict.fromkeys(self.expand(part, adding == (operator == "+")))
                _check_count(len(operands))
            self.spend(len(terms))
            terms = _apply(terms, operator, list(operands))
        return terms

    def power(self, base: _Terms, exponent: Node) -> _Terms:
        if exponent.kind != "number" or exponent.value < 1 or not exponent.value.is_integer():
            message = f"A power of terms must be a whole number, not {exponent.text}."
            raise fault(self.source, exponent.position, f"{message} For arithmetic, use I().")
        degree = min(int(exponent.value), len(base))
        singles = sum(len(term) == 1 for term in base)
        _check_count(sum(math.comb(singles, size) for size in range(1, min(degree, 20) + 1)))
        terms = base
        for _ in range(degree - 1):
            previous, terms = terms, self.multiply(base, ":", terms)
            if terms == previous:
                break
        return terms

    def expand_dot(self, adding: bool) -> _Terms:
        if not isinstance(self.dot, Formula):
            _check_count(len(self.dot))
            self.spend(5 * len(self.dot))
            nodes = [name_node(name) for name in self.dot]
            self.variables |= {node.text: node for node in nodes}
            return [frozenset([node.text]) for node in nodes]
        self.spend(5 * len(self.dot.terms))
        self.variables |= self.dot.variables | {offset.text: offset for offset in self.dot.offsets}
        self.add_groups(self.dot.groups, adding)
        if not self.dot.intercept:
            self.intercept = not adding
        return [frozenset(term) for term in self.dot.terms] + [frozenset([o.text]) for o in self.dot.offsets]


def sides(source: str) -> tuple[Node | None, Node]:
    """The left and the right of the ~. Text without one is a right-hand side."""
    if not isinstance(source, str):
        raise FormulaError(f"The formula must be text such as 'y ~ x', not {type(source).__name__}.")
    tree = parse(source)
    if tree.kind == "unary" and tree.value == "~":
        return None, tree.parts[0]
    if tree.kind != "chain" or tree.labels[0] != "~":
        return None, tree
    if len(tree.parts) > 2:
        hint = " glmkit fits no instrumental variables." * is_bar(tree.parts[1])
        raise fault(source, tree.parts[2].position, f"A formula has only one ~.{hint}")
    return tree.parts[0], tree.parts[1]


def _from_walk(walk: _Expansion, response: Node | None, right: Node) -> Formula:
    terms = walk.expand(right)
    is_offset = {name for name, node in walk.variables.items() if node.is_call("offset")}
    # As in R, a power or a product of the whole right-hand side leaves the offset as it is.
    kept = {name for term in terms for name in term & is_offset}
    offsets = tuple(node for name, node in walk.variables.items() if name in kept)
    variables = {name: node for name, node in walk.variables.items() if name not in is_offset}
    if response and frozenset([response.text]) in terms:
        raise FormulaError(f"The response {response.text} is also a predictor. Remove it from the right.")
    arranged = _arrange([term for term in terms if not term & is_offset], variables)
    text, groups = parse(walk.source).text, tuple(walk.groups.values())
    return Formula(response, arranged, walk.intercept, offsets, variables, text, walk.source, groups=groups)


def _with_groups_settled(formula: Formula, absorbed: Node | None, old: Sequence[GroupTerm]) -> Formula:
    """Effects after a `|` replace any that came with a `.`, and several `strata` are crossed.

    Both take the place of the intercept, whose column stays so that factors keep their contrasts.
    """
    groups, source = list(formula.groups), formula.source
    if absorbed is not None:
        groups = [term for term in groups if term.kind != "absorbed"]
        groups += absorbed_terms(source, absorbed, [term for term in old if term.kind == "absorbed"])
        limits.check_limit(len(groups), limits.GROUPINGS, "The formula has", "terms of groups", "Use fewer.")
    if sets := [node for term in groups if term.kind == "sets" for node in term.by]:
        groups = [
            *(term for term in groups if term.kind != "sets"),
            GroupTerm("sets", tuple(dict.fromkeys(sets))),
        ]
    intercept = formula.intercept or any(term.kind != "random" for term in groups)
    formula = replace(formula, groups=tuple(groups), intercept=intercept)
    return replace(formula, variables=formula.variables | formula.slope_variables)


def _expand(source: str, response: Node | None, dot: Formula | tuple[str, ...], matched: bool) -> Formula:
    right, absorbed = sides(source)[1], None
    if is_bar(right):
        if right.labels != ("|",):
            message = (
                "Only one | can follow the terms. A random term goes in brackets, as in y ~ x + (x || g)."
            )
            raise fault(source, right.parts[-1].position, message)
        right, absorbed = right.parts
    formula = _from_walk(_Expansion(source, dot, matched), response, right)
    if formula.groups or absorbed:
        formula = _with_groups_settled(formula, absorbed, dot.groups if isinstance(dot, Formula) else ())
    return replace(formula, text=_write(formula), dot=dot) if dot and isinstance(dot, tuple) else formula


@functools.lru_cache(maxsize=256)
def expand(source: str, dot: tuple[str, ...] = (), matched: bool = False) -> Formula:
    """The formula in which `.` stands for the given columns. If it is `matched`, `strata()` names its sets."""
    return _expand(source, sides(source)[0], dot, matched)


@functools.lru_cache(maxsize=256)
def _has_dot(source: str) -> bool:
    return any(node.text == "." for node in sides(source)[1].walk())


def read(
    source: str, columns: Iterable[str], reserved: Collection[str] = (), matched: bool = False
) -> Formula:
    """The formula in which `.` stands for every column but the response's, the groups' and the reserved ones."""
    response, _ = sides(source)
    formula = expand(source, (), matched)
    if not _has_dot(source):
        return formula
    nodes = [response, *(node for by in formula.groupings.values() for node in by)]
    taken = {*reserved, *(name for node in nodes if node for name in node.names())}
    taken |= {name.partition("$")[2] for name in taken if "$" in name}
    return expand(source, tuple(name for name in columns if name not in taken), matched)


@functools.lru_cache(maxsize=64)
def _updated(old: Formula, source: str) -> Formula:
    response = sides(source)[0]
    if response is None or response.text == ".":
        response = old.response
    elif old.response and "." in response.names():
        dots_are_whole = all(part.text == "." or "." not in part.names() for part in response.parts)
        is_argument = response.kind == "call" and dots_are_whole
        bracketed = old.response.kind in ("chain", "unary") and not is_argument
        inner = f"({old.response.text})" if bracketed else old.response.text
        for position in sorted((node.position for node in response.walk() if node.text == "."), reverse=True):
            source = source[:position] + inner + source[position + 1 :]
        response = sides(source)[0]
    return _expand(source, response, old, any(term.kind == "sets" for term in old.groups))


def update(old: Formula, source: str) -> Formula:
    """R's `update`: substitute, then simplify."""
    new = old.substituted(source, keeps_others=True)
    absorbed, right = {term.text for term in new.groups if term.kind == "absorbed"}, sides(source)[1]
    for sign, part in zip(right.labels, right.parts[1:], strict=False) if right.kind == "chain" else ():
        if sign == "-" and part.text in absorbed and (part.text,) not in old.terms:
            warn(
                f"{part.text} is still absorbed. To drop it, write '. ~ . | . - {part.text}'.", GlmkitWarning
            )
    return new.with_terms(new.terms)
