"""Renders a chat template in Jinja2's sandbox, to the text that transformers makes of it."""

from __future__ import annotations

import datetime
import json
from itertools import accumulate
from types import BuiltinMethodType
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import loopcontrols
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokenbeam.chat import tracing
from tokenbeam.chat.conversation import Conversation, Rejected
from tokenbeam.errors import TokenbeamError, UsageError

_ASKS = "add_generation_prompt"
_DICT_METHODS = frozenset(dir(dict))
_HARMLESS: dict[type, set[str]] = {
    LoopContext: {"first", "last", "index", "index0"},
    str: {"startswith", "endswith", "strip", "lstrip", "rstrip", "split"},
    dict: {"get", "items"},
}
_SCOPES = {"_loop_vars", "_block_vars"}  # which Jinja adds to a call's keywords


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        tracing.check_product(operator, left, right)
        return super().call_binop(context, operator, left, right)

    # The sandbox's checks are most of a template's work, so the commonest safe cases skip them.
    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_METHODS:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in _HARMLESS.get(kind, ()):
            return getattr(obj, attribute)
        if kind is Namespace and not attribute.startswith("_"):
            value = getattr(obj, attribute, None)
            if type(value) in (bool, int, str, list):
                return value
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = type(function) is BuiltinMethodType and kwargs.keys() <= _SCOPES
        if is_plain and function.__name__ in _HARMLESS.get(type(function.__self__), ()):
            return function(*args)
        return super().call(context, function, *args, **kwargs)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _names(node: nodes.Node, use: str) -> set[str]:
    return {name.name for name in node.find_all(nodes.Name) if name.ctx == use}


def _ends_alike(tree: nodes.Template) -> bool:
    """Whether all that follows the last loop is the same for any messages."""
    loops = [n for n, statement in enumerate(tree.body) if isinstance(statement, nodes.For)]
    if not loops:
        return False
    head, tail = nodes.Scope(tree.body[: loops[-1] + 1]), nodes.Scope(tree.body[loops[-1] + 1 :])
    macros = {macro.name for macro in tree.find_all(nodes.Macro)}
    varying = {"messages", "tools", *macros, *_names(head, "store")}
    return _ASKS not in _names(head, "load") and varying.isdisjoint(_names(tail, "load"))


class Rendered(NamedTuple):
    text: str
    events: list[tuple[int, int]]  # as in a `Trace`, each with its place in the text


class Template:
    def __init__(self, source: str, tokens: dict[str, str], date: datetime.date) -> None:
        """`tokens` has `eos_token` and its like."""
        sandbox = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[tracing.GenerationTags, loopcontrols]
        )
        sandbox.filters |= {"tojson": _tojson, **tracing.FILTERS}
        try:
            tree = sandbox.parse(source)
            self.has_tags, self.ends_alike = tracing.has_tags(tree), _ends_alike(tree)
            self.has_buffered_tags = tracing.has_buffered_tags(tree)
            tracing.trace(tree)
            self._template = sandbox.from_string(tree.set_lineno(1).set_environment(sandbox))  # type: ignore[arg-type]
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f"The chat template, line {error.lineno}: {error.message}") from error
        self._variables = {
            **sandbox.globals,
            **tokens,
            "raise_exception": _raise_exception,
            "strftime_now": datetime.datetime.combine(date, datetime.time()).strftime,
            "documents": None,
        }

    def render(self, conversation: Conversation, asks: bool = False) -> Rendered:
        """With `asks`, the text ends in the prompt for an assistant's turn."""
        trace = tracing.Trace(conversation.messages)
        variables = {
            **self._variables,
            **(conversation.variables or {}),
            "messages": conversation.messages,
            "tools": conversation.tools,
            _ASKS: asks,
            tracing.TRACE: trace,
        }
        context = self._template.new_context(variables, shared=True)
        try:
            trace.chunks.extend(self._template.root_render_func(context))
            places = [0, *accumulate(map(len, trace.chunks))]
            if places[-1] > tracing.LONGEST:
                raise tracing.Runaway("it makes too long a text")
        except (tracing.Runaway, RecursionError, MemoryError, OverflowError) as error:
            raise TokenbeamError(f"The chat template was stopped, since {error}.") from None
        except Exception as error:  # a template can fail in any way on messages that do not fit it
            detail = f"the chat template rejects it ({str(error)[:300]!r})"
            raise Rejected("template_failed", detail) from None
        events = [(places[chunk], event) for chunk, event in trace.events]
        return Rendered("".join(trace.chunks), events)
