"""Parses R expressions into trees. A tree's text is R's deparse of it, which names its variable."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from glmkit.errors import FormulaError, LimitError
from glmkit.formula import limits
from glmkit.report.numbers import format_number

Kind = Literal["number", "text", "constant", "name", "call", "group", "unary", "chain"]


@dataclass(frozen=True, slots=True)
class Node:
    """An expression. Operators of one precedence form a flat chain, so a long sum is not a deep tree.

    `value` is the literal, the name, the function or the unary operator. `labels` holds a call's
    keywords ("" where positional) or a chain's operators.
    """

    kind: Kind = field(compare=False)
    text: str
    value: Any = field(default=None, compare=False)
    parts: tuple["Node", ...] = field(default=(), compare=False)
    labels: tuple[str, ...] = field(default=(), compare=False)
    position: int = field(default=0, compare=False)

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def names(self) -> list[str]:
        """The variables that the expression mentions."""
        if self.kind == "name":
            return [self.value]
        if self.is_call("Q") and self.parts and self.parts[0].kind == "text":
            return [self.parts[0].value]
        return list(dict.fromkeys(name for part in self.parts for name in part.names()))


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
    |(?P<member>{_NAME}\${_NAME})
    |(?P<name>(?:(?:base|stats|splines)::)?{_NAME})
    |(?P<quoted>`(?:[^`\\]|\\.)*`)
    |(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|%%|%/%|\*\*|[<>=!]=|&&|\|\||[-+*/^:~<>=!&|(),\[\]])
    |(?P<stray>["'`].*|.)""",
    re.VERBOSE | re.DOTALL,
)
_LEVELS = {1: "~", 2: "| ||", 3: "& &&", 5: "== != < > <= >=", 6: "+ -", 7: "* /", 8: "%in% %% %/%", 9: ":"}
_PRECEDENCE = {operator: level for level, group in _LEVELS.items() for operator in group.split()} | {"^": 11}
_UNARY_PRECEDENCE = {"~": 1, "!": 4, "-": 10, "+": 10}
_UNSPACED = {"/", "^", ":", "%%", "%/%"}
_CONSTANTS = {"TRUE": True, "True": True, "FALSE": False, "False": False, "NULL": None, "None": None}
_MISSING_NUMBERS = ("NA", "NaN", "NA_real_", "NA_integer_", "NA_character_")
_SPECIAL_NUMBERS = {"Inf": float("inf")} | dict.fromkeys(_MISSING_NUMBERS, float("nan"))
# pandas' summaries, as in x.mean(), under R's names.
_METHODS = {"std": "sd", **{name: name for name in ("mean", "median", "min", "max", "sum", "var")}}
_ESCAPE = re.compile(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)", re.DOTALL)
_SPELT_OUT = {"\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_RESERVED = {"if", "else", "for", "in", "while", "repeat", "function", "next", "break"}
_STRAY_HINTS = {
    "$": " Name the column alone, without its data frame.",
    "%": " The operators are %in%, %% and %/%.",
    "/": " Whole division is %/%.",
    "=": " Write ~ after the response, and == to compare.",
    "[": " Only columns can be chosen, as in x[, 1]. Choose rows with subset=.",
    "and": " Write &.",
    "or": " Write |.",
    "in": " Write %in%.",
    "if": " Write ifelse(test, yes, no).",
    **dict.fromkeys("\"'`", " The quotation is never closed."),
    **dict.fromkeys("“”‘’", " Use straight quotation marks."),
    **dict.fromkeys("−–—∼˜", " Retype it as a plain - or ~."),
}


def fault(source: str, position: int, message: str) -> FormulaError:
    """An error that shows the formula with a caret under the fault."""
    start = max(source.rfind("\n", 0, position) + 1, position - 70)
    line = source[start : position + 70].partition("\n")[0].replace("\t", " ")
    return FormulaError(f"{message}\n    {line}\n    {' ' * (position - start)}^")


def _unquoted(token: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "t": "\t"}.get(code, code)

    return _ESCAPE.sub(character, token[1:-1])


def _quoted(text: str, mark: str) -> str:
    return mark + "".join(_SPELT_OUT.get(letter, letter) for letter in text).replace(mark, "\\" + mark) + mark


def _check_depth(depth: int) -> None:
    if depth > limits.NESTING:
        raise LimitError(f"The formula is nested more than {limits.NESTING} deep. Compute part of it first.")


def name_node(name: str, position: int = 0) -> Node:
    """A variable, in backticks if R would need them."""
    plain = re.fullmatch(_NAME, name) and name[0] != "_"
    keyword = name in _RESERVED or name in _CONSTANTS or name in _SPECIAL_NUMBERS
    return Node("name", name if plain and not keyword else _quoted(name, "`"), name, position=position)


def _chain(parts: list[Node], operators: list[str]) -> Node:
    joints = [operator if operator in _UNSPACED else f" {operator} " for operator in operators]
    text = parts[0].text + "".join(joint + part.text for joint, part in zip(joints, parts[1:], strict=True))
    return Node("chain", text, None, tuple(parts), tuple(operators), parts[0].position)


def _surface(node: Node) -> Node:
    """A polynomial in several variables, as the products of one in each. Those learn their own centres."""
    pairs = list(zip(node.labels, node.parts, strict=True))
    options = {keyword: part for keyword, part in pairs if keyword}
    rest = "".join(f", {keyword} = {part.text}" for keyword, part in options.items())
    each = tuple(
        Node(
            "call",
            f"poly({part.text}{rest})",
            "poly",
            (part, *options.values()),
            ("", *options),
            part.position,
        )
        for keyword, part in pairs
        if not keyword
    )
    return Node("call", node.text, "polym", each, ("",) * len(each), node.position)


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.calls = 0
        self.tokens = [
            _Token(match.lastgroup or "", "^" if match[0] == "**" else match[0], match.start())
            for match in _TOKEN.finditer(source)
            if match.lastgroup != "space"
        ]
        self.tokens.append(_Token("end", "", len(source.rstrip())))
        self.tokens.reverse()

    def unexpected(self, token: _Token) -> FormulaError:
        if token.kind == "end":
            return fault(self.source, token.position, "The formula ends too early.")
        hint = _STRAY_HINTS.get(token.text[0] if token.kind == "stray" else token.text, "")
        if not hint and token.kind in ("name", "number", "quoted"):
            hint = " Join terms with +, and put a name that holds spaces in backticks."
        return fault(self.source, token.position, f"Unexpected {token.text[:40]!r} in the formula.{hint}")

    def expression(self, floor: int, depth: int) -> Node:
        """Everything from here on that binds at least as tightly as `floor`."""
        _check_depth(depth)
        node = self.operand(depth)
        if [token.text for token in self.tokens[-2:]] == [",", "["]:
            opening, _ = self.tokens.pop(), self.tokens.pop()
            columns = self.expression(2, depth + 1)
            self.close(opening)
            node = Node(
                "call", f"{node.text}[, {columns.text}]", "[", (node, columns), ("", ""), node.position
            )
        while (level := _PRECEDENCE.get(self.tokens[-1].text, 0)) >= floor:
            parts, operators = [node], []
            while _PRECEDENCE.get(self.tokens[-1].text) == level:
                operators.append(self.tokens.pop().text)
                parts.append(self.expression(level if operators[0] == "^" else level + 1, depth + 1))
            if level == _PRECEDENCE["<"] and len(operators) > 1:
                message = "Comparisons cannot be chained. Join them with &, as in 0 < x & x < 1."
                raise fault(self.source, parts[2].position, message)
            node = _chain(parts, operators)
        return node

    def operand(self, depth: int) -> Node:
        kind, text, position = token = self.tokens.pop()
        if kind == "number":
            number = float(text.rstrip("L"))
            shown = f"{number:.0f}" if "L" in text and number.is_integer() else format_number(number, 15)
            return Node("number", shown, number, position=position)
        if kind == "text":
            value = _unquoted(text)
            return Node("text", _quoted(value, '"'), value, position=position)
        if kind == "member":
            return Node("name", text, text, position=position)
        if kind == "quoted":
            return name_node(_unquoted(text), position)
        if kind == "name":
            if self.tokens[-1].text == "(":
                return self.call(text, self.tokens.pop(), position, depth)
            if text in _CONSTANTS:
                return Node("constant", text, _CONSTANTS[text], position=position)
            if text in _SPECIAL_NUMBERS:
                return Node("number", text.partition("_")[0], _SPECIAL_NUMBERS[text], position=position)
            return name_node(text, position)
        if text == "[":
            return self.call("c", token, position, depth)
        if text == "(":
            inner = self.expression(2, depth + 1)
            if self.tokens[-1].text == "," and self.calls:  # a tuple, as in knots=(3, 5)
                self.tokens.pop()
                return self.call("c", token, position, depth, inner)
            self.close(token)
            return Node("group", f"({inner.text})", None, (inner,), position=position)
        if text in _UNARY_PRECEDENCE:
            # Inside a call, ~ is Python's "not", which binds as tightly as a sign.
            level = _UNARY_PRECEDENCE["-" if text == "~" and self.calls else text]
            inner = self.expression(level + 1, depth + 1)
            return Node("unary", text + inner.text, text, (inner,), position=position)
        raise self.unexpected(token)

    def call(self, function: str, opening: _Token, position: int, depth: int, *read: Node) -> Node:
        parts, keywords = list(read), [""] * len(read)
        self.calls += 1
        while self.tokens[-1].text not in (")", "]", ""):
            keyword = ""
            if self.tokens[-1].kind == "name" and self.tokens[-2].text == "=":
                keyword, _ = self.tokens.pop().text, self.tokens.pop()
            keywords.append(keyword)
            parts.append(self.expression(2, depth + 1))
            if self.tokens[-1].text != ",":
                break
            self.tokens.pop()
        self.close(opening)
        self.calls -= 1
        owner, _, method = function.rpartition(".")
        if owner and method in _METHODS and not parts:
            column = name_node(owner, position)
            return Node("call", f"{function}()", _METHODS[method], (column,), ("",), position)
        inside = ", ".join(f"{k} = {p.text}" if k else p.text for k, p in zip(keywords, parts, strict=True))
        text = f"[{inside}]" if opening.text == "[" else f"{function}({inside})"
        node = Node("call", text, function.rpartition("::")[2], tuple(parts), tuple(keywords), position)
        return (
            _surface(node)
            if node.is_call("poly", "polym") and "degree" in keywords and keywords.count("") > 1
            else node
        )

    def close(self, opening: _Token) -> None:
        token = self.tokens.pop()
        if token.kind == "end":
            raise fault(self.source, opening.position, "This bracket is never closed.")
        if token.text != {"(": ")", "[": "]"}[opening.text]:
            raise self.unexpected(token)


@functools.lru_cache(maxsize=256)
def parse(source: str) -> Node:
    """The tree of a formula or an expression."""
    remedy = "Use . for all columns."
    limits.check_limit(len(source), limits.CHARACTERS, "The formula has", "characters", remedy)
    parser = _Parser(source)
    node = parser.expression(1, 0)
    if parser.tokens[-1].kind != "end":
        raise parser.unexpected(parser.tokens[-1])
    layer, depth = [node], 0
    while layer := [part for above in layer for part in above.parts]:
        _check_depth(depth := depth + 1)
    return node
