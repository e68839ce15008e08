"""A formula's text as a tree, by precedence climbing.

Formula libraries hand what is inside a call to Python's `eval`. A formula may come from a file, so this grammar
has only names, literals, operators and calls by name.
"""

import ast
import re
from collections import deque
from typing import Any, NamedTuple

_TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*")"""
    r"|(?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?:True|False|None)(?![\w.]))"
    r"|(?P<name>`[^`]*`|\w[\w.]*)|\*\*|[<>=!]=|\S"
)
_LEVELS = ("~", "=", "|", "== != < <= > >=", "+ -", "* /", ":", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}


class Node(NamedTuple):
    """`kind` is an operator, a bracket, "name", "call" or "literal". `name` is the text in the fit's rows.

    `value` is that of a literal, the name of a call's function, or the level in `choice['bus']`.
    """

    kind: str
    name: str
    children: tuple[Node, ...] = ()
    value: Any = None


def parse(text: str) -> Node:
    tokens = deque(map(_token, _TOKEN.finditer(text)))
    tokens.append(Node("end", ""))
    tree = _expression(tokens)
    _expect(tokens, "end")
    return tree


def _token(match: re.Match[str]) -> Node:
    text = match.group()
    if match["name"]:
        return Node("name", text.strip("`"))
    if match["text"]:
        return Node("literal", text, value=text[1:-1])
    if match["number"]:
        return Node("literal", str(value := ast.literal_eval(text)), value=value)
    return Node("**" if text == "^" else text, text)


def _expression(tokens: deque[Node], lowest: int = 0) -> Node:
    left = _operand(tokens)
    while (level := _PRECEDENCE.get(tokens[0].kind, -1)) >= lowest:
        symbol = tokens.popleft().kind
        right = _expression(tokens, level + (symbol != "**"))
        spaced = symbol if symbol in "=:" else f" {symbol} "
        left = Node(symbol, left.name + spaced + right.name, (left, right))
    return left


def _operand(tokens: deque[Node]) -> Node:
    token = _expect(tokens, "name", "literal", "+", "-", "(", "{")
    if token.kind in ("+", "-"):
        inner = _expression(tokens, _PRECEDENCE["**"])  # so that -x**2 is negative
        return Node(token.kind, token.kind + inner.name, (inner,))
    if token.kind in ("(", "{"):
        inner, bracket = _expression(tokens), _expect(tokens, ")" if token.kind == "(" else "}")
        return Node("(", f"({inner.name})", (inner,)) if bracket.kind == ")" else _call("I", [inner])
    if token.kind != "name" or tokens[0].kind not in ("(", "["):
        return token
    if tokens.popleft().kind == "[":
        level, _ = _expect(tokens, "name", "literal"), _expect(tokens, "]")
        return Node("[", token.name, (token,), level.value if isinstance(level.value, str) else level.name)
    arguments = []
    while tokens[0].kind != ")":
        arguments.append(_expression(tokens))
        if tokens[0].kind != ")":
            _expect(tokens, ",")
    tokens.popleft()
    return _call(token.name, arguments)


def _call(function: str, arguments: list[Node]) -> Node:
    arguments.sort(key=lambda each: each.kind == "=")
    return Node(
        "call", f"{function}({', '.join(each.name for each in arguments)})", tuple(arguments), function
    )


def _expect(tokens: deque[Node], *kinds: str) -> Node:
    if (token := tokens.popleft()).kind not in kinds:
        raise ValueError("it ends too soon" if token.kind == "end" else f"{token.name!r} is out of place")
    return token
