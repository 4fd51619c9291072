"""Puts a message, as datasets store it, into the form that chat templates expect."""

import json
from typing import Any, TypeVar

import msgspec

from tokenbeam.chat.conversation import Arguments, Message, Rejected
from tokenbeam.errors import listed

T = TypeVar("T")
_SHAREGPT_ROLES = {
    "system": "system",
    "human": "user",
    "user": "user",
    "gpt": "assistant",
    "assistant": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "tool": "tool",
}
_TEXT_PARTS = ("text", "input_text", "output_text")


def malformed(detail: str) -> Rejected:
    return Rejected("bad_conversation", detail)


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:  # Python's own module also writes NaN and lone surrogates
        return json.loads(text, strict=False)


def as_kind(value: Any, kind: type[T], what: str) -> T:
    """A list or a dict, which may be given as JSON text."""
    if isinstance(value, str):
        try:
            value = _parsed(value)
        except (ValueError, RecursionError):
            raise malformed(f"{what} is text that is not valid JSON") from None
    if not isinstance(value, kind):
        raise malformed(f"{what} is not {'a list' if kind is list else 'an object'}")
    return value


def list_of(value: Any, field: str) -> list[Any]:
    return value if type(value) is list else as_kind(value or [], list, repr(field))


def _from_sharegpt(message: Message) -> Message:
    speaker, said = message.pop("from"), message.pop("value", None)
    if not isinstance(speaker, str) or speaker not in _SHAREGPT_ROLES:
        raise malformed(
            f"a message is from {speaker!r:.60}, which is none of {listed(_SHAREGPT_ROLES)}"
        )
    if speaker != "function_call":
        return {"role": _SHAREGPT_ROLES[speaker], "content": said, **message}
    is_several = isinstance(said, str) and said.lstrip().startswith("[")
    calls = list_of(said, "value") if is_several else [as_kind(said, dict, "a function call")]
    calls = [{"type": "function", "function": call} for call in calls]
    return {"role": "assistant", "content": "", "tool_calls": calls, **message}


def _text_of_part(part: Any) -> str:
    if isinstance(part, str):
        return part
    if not isinstance(part, dict):
        raise malformed("a part of a message's content is neither text nor an object")
    if (kind := part.get("type", "text")) not in _TEXT_PARTS:
        raise Rejected("not_text", f"a message has a part of type {kind!r:.60}, which is not text")
    if not isinstance(text := part.get("text"), str):
        raise Rejected("not_text", "a message has a part without text")
    return text


def _content(message: Message) -> Any:
    """A tool's result may be any JSON, and a message that calls tools may have no content."""
    content, is_result = message.get("content"), message["role"] == "tool"
    if content is None and not message.keys() & {"tool_calls", "reasoning_content", "thinking"}:
        raise malformed("a message has no content")
    if isinstance(content, list):
        are_parts = any(isinstance(part, dict) and "type" in part for part in content)
        if are_parts or not is_result:
            return "".join(map(_text_of_part, content))
    if content is None or isinstance(content, str) or is_result:
        return content
    raise malformed("a message's content is neither text nor a list of parts")


def _call(call: Any) -> dict[str, Any]:
    """Templates write arguments as JSON, so those that are JSON text already are parsed."""
    call = as_kind(call, dict, "a tool call")
    if "function" in call:
        return {**call, "function": _call(call["function"])}
    given = call.get("arguments") or {}
    parsed = as_kind(given, dict, "a tool call's 'arguments'")
    return {**call, "arguments": Arguments(parsed, given) if isinstance(given, str) else parsed}


def message_of(given: Any) -> Message:
    """Always has `role` and `content`. Never changes what it is given."""
    if type(given) is dict and len(given) == 2:
        role = given.get("role")
        if role and type(role) is str and type(given.get("content")) is str:
            return given
    message = {k: v for k, v in as_kind(given, dict, "a message").items() if v is not None}
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message)
    if not message.get("role") or not isinstance(message["role"], str):
        raise malformed("a message has no role")
    if calls := list_of(message.pop("tool_calls", None), "tool_calls"):
        message["tool_calls"] = [_call(call) for call in calls]
    if message.get("weight", 1) not in (0, 1):
        raise malformed("a message's weight is neither 0 nor 1")
    message["content"] = _content(message)
    return message
