"""What a table or a plot calls a model's variables and levels."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from glmkit.errors import GlmkitError, suggestion
from glmkit.fitting.record import Record
from glmkit.formula.functions import DECLARATIONS
from glmkit.formula.sections import prefix_of
from glmkit.formula.syntax import Node
from glmkit.formula.terms import Term
from glmkit.formula.values import label

BASES = {"ns": "spline", "bs": "spline", "poly": "polynomial"}
# Calls that only say how their first argument is coded.
_CODINGS = (*DECLARATIONS, *BASES, "relevel", "droplevels", "as.character", "cut", "I")


def _core(node: Node) -> Node:
    while node.kind == "group" or (node.is_call(*_CODINGS) and node.parts):
        node = node.parts[node.labels.index("x") if "x" in node.labels else 0]
    return node


def plain_name(node: Node) -> str:
    """A variable without the calls that code it: the column's own name, or the expression."""
    core = _core(node)
    return core.names()[0] if core.kind == "name" or core.is_call("Q") else core.text.replace("`", "")


class Labels:
    """The user's own words, by a column, a term, a coefficient, or a pair of a column and one of its levels."""

    def __init__(self, given: Any = None) -> None:
        if not isinstance(given, Mapping | None) or not all(
            isinstance(own, str) for own in (given or {}).values()
        ):
            raise GlmkitError(
                "labels must be a dict of texts, such as {'lwt': 'Weight', ('race', 1): 'White'}."
            )
        self._given = {
            tuple(map(label, key)) if isinstance(key, tuple) else key: text
            for key, text in (given or {}).items()
        }
        self._asked: set[Any] = set()

    def get(self, *keys: Any) -> str | None:
        self._asked.update(keys)
        return next((self._given[key] for key in keys if key in self._given), None)

    def variable(self, record: Record, name: str) -> str:
        node, variables, sections = (
            record.formula.bare(name),
            record.layout.variables,
            record.formula.sections,
        )
        plain = text = plain_name(node)
        columns = {column: self.get(column) or column for column in node.names()}
        if columns:
            pattern = "|".join(map(re.escape, sorted(columns, key=len, reverse=True)))
            text = re.sub(rf"(?<![\w.])({pattern})(?![\w.(])", lambda match: columns[match[0]], text)
        text = self.get(plain) or text
        if node.is_call(*BASES) and len(variables[name].suffixes) > 1:
            text += f" ({BASES[node.value]})"
        elif variables[name].kind != "number" and plain != node.text:
            twins = (
                plain_name(record.formula.bare(other)) == plain
                for other in record.formula.predictors
                if other != name and prefix_of(sections, other) == prefix_of(sections, name)
            )
            text += " (grouped)" * any(twins)
        return self.get(name) or text if name != plain else text

    def level(self, record: Record, name: str, level: str) -> str:
        plain = plain_name(record.formula.bare(name))
        return self.get((name, level), (plain, level), name + level) or level

    def check_all_used(self) -> None:
        for key in self._given.keys() - self._asked:
            raise GlmkitError(
                f"labels names {key!r}, which is no column, term, coefficient or (column, level) of the table."
                + suggestion(key, sorted(self._asked, key=str))
            )


def terms_text(record: Record, terms: Iterable[Term]) -> str:
    """Some of a model's terms as a table names them. A spline keeps its call, which tells one from another."""
    nodes, labels = record.formula.variables, Labels()
    named = (
        [
            own
            if nodes[own].is_call(*BASES)
            else prefix_of(record.formula.sections, own) + labels.variable(record, own)
            for own in term
        ]
        for term in terms
    )
    return " + ".join(" × ".join(own) for own in named)
