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
OUTSIDE = -1  # of any message's text
TAG_OPENS, TAG_CLOSES = -2, -3
INTERRUPTS = -4  # this message is printed within another's text
# What these print is gathered first, so its place in the text is not known.
_BUFFERED = (nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)


class Runaway(jinja2.TemplateError):
    """A template that would not end, or would fill the memory."""


class Trace:
    """One rendering: its output, and at which chunk of that each event came.

    An event is the number of the message that is printed from there on, or one of those above.
    """

    __slots__ = ("chunks", "events", "latest", "messages", "numbers", "owners", "steps_left")

    def __init__(self, messages: list[Any]) -> None:
        self.chunks: list[str] = []
        self.events: list[tuple[int, int]] = []
        self.messages = messages
        self.numbers = {id(message): number for number, message in enumerate(messages)}
        self.owners = [OUTSIDE]  # whose text is printed: around all loops, and in each open one
        self.latest = -1  # the last message that the outermost loop has come to
        # Some templates look through all messages for each one.
        self.steps_left = 1_000_000 + 4 * len(messages) ** 2

    def step(self, _: object) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise Runaway("it takes too many steps")

    def note(self, event: int) -> None:
        self.events.append((len(self.chunks), event))

    def enter_loop(self, _: object) -> None:
        if len(self.owners) == 1:
            self.latest = -1
        self.owners.append(self.owners[-1])

    def leave_loop(self, _: object) -> None:
        if self.owners.pop() != self.owners[-1]:
            self.note(self.owners[-1])

    def begin_round(self, value: Any) -> None:
        """A loop's round prints for its value if that is a message, or else as before the loop."""
        self.step(None)
        owners = self.owners
        number = self.numbers.get(id(value))
        if len(owners) == 2:
            number = self._original(value) if number is None else number
            self.latest = max(self.latest, number)
        elif number is None:
            number = owners[-2]
        if number != owners[-1]:
            owners[-1] = number
            self.events.append((len(self.chunks), number))

    def _original(self, value: Any) -> int:
        """Some templates print copies of the messages. A copy is of the next one with its role."""
        if type(value) is dict and "role" in value:
            for number in range(self.latest + 1, len(self.messages)):
                if self.messages[number]["role"] == value["role"]:
                    return number
        return OUTSIDE

    def look_ahead(self, value: Any) -> None:
        """An inner loop takes a message by index, as to print a tool's result within a turn."""
        if id(value) in self.numbers:
            self.begin_round(value)
            self.note(INTERRUPTS)


def _filter_for(method: Callable[[Trace, Any], None]) -> Callable[[Context, Any], None]:
    return jinja2.pass_context(lambda context, value: method(context.parent[TRACE], value))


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


_TOLD = (
    Trace.step,
    Trace.note,
    Trace.enter_loop,
    Trace.leave_loop,
    Trace.begin_round,
    Trace.look_ahead,
)
FILTERS = {method.__name__: _filter_for(method) for method in _TOLD} | {"bounded": _bounded}


def _filtered(name: str, value: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None)


def _tell(method: Callable[[Trace, Any], None], value: nodes.Expr | None = None) -> nodes.Stmt:
    return nodes.ExprStmt(_filtered(method.__name__, value or nodes.Const(None)))


def _value_of(target: nodes.Node) -> nodes.Expr:
    return nodes.Name(target.name, "load") if isinstance(target, nodes.Name) else nodes.Const(None)


class GenerationTags(Extension):
    """`{% generation %}`, with which a template's author marks the text to train on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        opens, closes = (_tell(Trace.note, nodes.Const(e)) for e in (TAG_OPENS, TAG_CLOSES))
        return nodes.Scope([opens, *body, closes])


def has_tags(tree: nodes.Node) -> bool:
    """For a tree that is not yet traced."""
    return any(node.name == Trace.note.__name__ for node in tree.find_all(nodes.Filter))


def has_buffered_tags(tree: nodes.Node) -> bool:
    return any(map(has_tags, tree.find_all(_BUFFERED)))


def trace(node: nodes.Node, loops: int = 0, buffered: bool = False) -> None:
    """Rewrites the statements under a node, which lies within so many loops."""
    buffered = buffered or isinstance(node, _BUFFERED)
    if isinstance(node, nodes.For):
        loops, buffered = loops + 1, buffered or node.recursive
    for field in ("body", "elif_", "else_"):
        if statements := getattr(node, field, None):
            setattr(node, field, [new for s in statements for new in _traced(s, loops, buffered)])
    if isinstance(node, nodes.For) and not buffered:
        node.body.insert(0, _tell(Trace.begin_round, _value_of(node.target)))
    elif isinstance(node, nodes.For | nodes.Macro):
        node.body.insert(0, _tell(Trace.step))


def _traced(statement: nodes.Node, loops: int, buffered: bool) -> list[nodes.Node]:
    trace(statement, loops, buffered)
    if isinstance(statement, nodes.For) and not buffered:
        return [_tell(Trace.enter_loop), statement, _tell(Trace.leave_loop)]
    if isinstance(statement, nodes.Assign):
        if isinstance(statement.node, nodes.Getitem) and loops > 1 and not buffered:
            return [statement, _tell(Trace.look_ahead, _value_of(statement.target))]
        if isinstance(statement.node, nodes.BinExpr | nodes.Concat):
            statement.node = _filtered("bounded", statement.node)
    return [statement]
