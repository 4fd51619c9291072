"""Rewrites a template's syntax tree, so that it tells a `Trace` what it is doing.

The added statements print nothing. They call filters, which cost far less than sandboxed calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context

TRACE = "tokenbeam trace"  # its name among the variables, which no template can spell
LONGEST = 1 << 28  # characters in a text, or items in a list
OUTSIDE, TAG_OPENS, TAG_CLOSES = -1, -2, -3
# What these print is gathered first, so its place in the text is not known.
_BUFFERED = (nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)


class Runaway(jinja2.TemplateError):
    """A template that would not end, or would fill the memory."""


class Trace:
    """One rendering: its output, and at which chunk of that each event came.

    An event is the number of the message that is printed from there on, or one of the three above.
    """

    __slots__ = ("chunks", "events", "numbers", "steps_left")

    def __init__(self, messages: list[Any]) -> None:
        self.chunks: list[str] = []
        self.events: list[tuple[int, int]] = []
        self.numbers = {id(message): number for number, message in enumerate(messages)}
        # Some templates look through all messages for each one.
        self.steps_left = 1_000_000 + 4 * len(messages) ** 2


@jinja2.pass_context
def _step(context: Context, value: Any) -> None:
    """Counts a loop's round or a macro's call. If the value is a message, its text comes next."""
    trace: Trace = context.parent[TRACE]
    trace.steps_left -= 1
    if trace.steps_left < 0:
        raise Runaway("it takes too many steps")
    if (number := trace.numbers.get(id(value))) is not None:
        trace.events.append((len(trace.chunks), number))


@jinja2.pass_context
def _event(context: Context, event: int) -> None:
    trace: Trace = context.parent[TRACE]
    trace.events.append((len(trace.chunks), event))


def _bounded(value: Any) -> Any:
    if type(value) in (str, list) and len(value) > LONGEST:
        raise Runaway("it makes too long a text")
    if type(value) is int and value.bit_length() > 1 << 16:
        raise Runaway("it makes too large a number")
    return value


def check_product(operator: str, left: Any, right: Any) -> None:
    """Refuses a `*` or `**` whose result would be huge, before it is computed."""
    for repeated, times in ((left, right), (right, left)):
        if (
            isinstance(repeated, Sized)
            and isinstance(times, int)
            and len(repeated) * times > LONGEST
        ):
            raise Runaway("it makes too long a text")
    if operator == "**" and isinstance(left, int) and left.bit_length() * right > 1 << 16:
        raise Runaway("it makes too large a number")


FILTERS: dict[str, Callable[..., Any]] = {"_step": _step, "_event": _event, "_bounded": _bounded}


def _filtered(name: str, value: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None)


def _tell(name: str, value: nodes.Expr) -> nodes.Stmt:
    return nodes.ExprStmt(_filtered(name, value))


def _value_of(target: nodes.Node | None) -> nodes.Expr:
    return nodes.Name(target.name, "load") if isinstance(target, nodes.Name) else nodes.Const(None)


class GenerationTags(Extension):
    """`{% generation %}`, with which a template's author marks the text to train on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        opens, closes = (_tell("_event", nodes.Const(e)) for e in (TAG_OPENS, TAG_CLOSES))
        return nodes.Scope([opens, *body, closes])


def has_tags(tree: nodes.Node) -> bool:
    """For a tree that is not yet traced."""
    return any(node.name == "_event" for node in tree.find_all(nodes.Filter))


def has_buffered_tags(tree: nodes.Node) -> bool:
    return any(map(has_tags, tree.find_all(_BUFFERED)))


def trace(node: nodes.Node, loops: tuple[nodes.For, ...] = (), buffered: bool = False) -> None:
    """Rewrites the statements under a node, which lies within these loops."""
    buffered = buffered or isinstance(node, _BUFFERED)
    if isinstance(node, nodes.For):
        loops, buffered = (*loops, node), buffered or node.recursive
    for field in ("body", "elif_", "else_"):
        if statements := getattr(node, field, None):
            setattr(node, field, [new for s in statements for new in _traced(s, loops, buffered)])
    if isinstance(node, nodes.For):
        node.body.insert(0, _tell("_step", _value_of(None if buffered else node.target)))
    elif isinstance(node, nodes.Macro):
        node.body.insert(0, _tell("_step", nodes.Const(None)))


def _traced(
    statement: nodes.Node, loops: tuple[nodes.For, ...], buffered: bool
) -> list[nodes.Node]:
    trace(statement, loops, buffered)
    if isinstance(statement, nodes.Assign):
        # An inner loop may look ahead by index, to print the results of a turn's tool calls.
        looks_ahead = len(loops) > 1 and isinstance(statement.node, nodes.Getitem)
        if looks_ahead and not buffered:
            return [statement, _tell("_step", _value_of(statement.target))]
        if isinstance(statement.node, nodes.BinExpr | nodes.Concat):
            statement.node = _filtered("_bounded", statement.node)
    if isinstance(statement, nodes.For) and not buffered:
        back = [_tell("_step", _value_of(loop.target)) for loop in loops]
        return [statement, _tell("_event", nodes.Const(OUTSIDE)), *back]
    return [statement]
