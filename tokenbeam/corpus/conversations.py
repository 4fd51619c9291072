"""Recognizes a record's layout, and makes a conversation of it."""

from collections.abc import Mapping
from typing import Any

from tokenbeam.chat.conversation import Conversation, Message, Rejected
from tokenbeam.core.options import CHAT_LAYOUTS, Reading
from tokenbeam.corpus.filetypes.scan import Bad
from tokenbeam.corpus.messages import as_kind, list_of, malformed, message_of

Record = Mapping[str, Any]
_MEDIA = ("image", "images", "videos", "audios")
_OPTIONAL = {"sharegpt": ("system",), "alpaca": ("input", "system", "history")}


def text_of(conversation: Conversation) -> str:
    """What its messages say, for the steps that choose documents by their text."""
    texts = []
    for message in conversation.messages:
        if len(message) > 2 or type(message["content"]) is not str:
            texts += _strings([value for key, value in message.items() if key != "role"])
        else:
            texts.append(message["content"])
    return "\n\n".join(texts)


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return [text for one in inner for text in _strings(one)]
    return [value] if isinstance(value, str) else []


def record_of(conversation: Conversation) -> dict[str, Any]:
    """In the layout `messages`."""
    return {
        "messages": conversation.messages,
        "tools": conversation.tools,
        "chat_template_kwargs": conversation.variables,
    }


def _said(role: str, text: Any, field: str) -> Message:
    if not isinstance(text, str):
        raise malformed(f"{field!r} is not text")
    return {"role": role, "content": text}


def _messages(record: Record, field: str) -> list[Message]:
    return [message_of(message) for message in list_of(record[field], field)]


def _side(record: Record, field: str, role: str, has_types: bool) -> list[Message]:
    """A prompt or a completion. In a file without types, a list of messages is JSON text."""
    value = record[field]
    if isinstance(value, str):
        is_json = not has_types and value.lstrip().startswith("[") and '"role"' in value
        if not is_json:
            return [_said(role, value, field)]
    return _messages(record, field)


def _prompt_and_completion(record: Record, has_types: bool) -> list[Message]:
    prompt = _side(record, "prompt", "user", has_types)
    prompt = [one | {"weight": 0} if one["role"] == "assistant" else one for one in prompt]
    return prompt + _side(record, "completion", "assistant", has_types)


def _alpaca(record: Record) -> list[Message]:
    messages = []
    for pair in list_of(record["history"] or [], "history"):
        if not isinstance(pair, list) or len(pair) != 2:
            raise malformed("'history' is not a list of pairs of a question and an answer")
        messages += [_said("user", pair[0], "history"), _said("assistant", pair[1], "history")]
    question = _said("user", record["instruction"], "instruction")
    if record["input"] not in (None, ""):
        question["content"] += "\n\n" + _said("user", record["input"], "input")["content"]
    return [*messages, question, _said("assistant", record["output"], "output")]


def _with_system(messages: list[Message], system: Any) -> list[Message]:
    if not system or not messages:
        return messages
    first = _said("system", system, "system")
    if messages[0]["role"] != "system":
        return [first, *messages]
    if messages[0]["content"] != system:
        raise malformed("the field 'system' and the first message give different system prompts")
    return messages


class ChatLayouts:
    """The layouts that a job accepts. A record must have one of `needed`, and `fields` are read."""

    def __init__(self, reading: Reading) -> None:
        self._layouts = CHAT_LAYOUTS
        if reading.text_field != "text":
            self._layouts = {reading.chat_layout or "messages": (reading.text_field,)}
        elif reading.chat_layout:
            self._layouts = {reading.chat_layout: CHAT_LAYOUTS[reading.chat_layout]}
        self.needed = tuple(fields[0] for fields in self._layouts.values())
        own = [f for name, fs in self._layouts.items() for f in (*fs, *_OPTIONAL.get(name, ()))]
        self.fields = tuple(dict.fromkeys([*own, "tools", "chat_template_kwargs", *_MEDIA]))

    def _layout_of(self, record: Record) -> str:
        found = [
            name
            for name, fields in self._layouts.items()
            if record[fields[0]] is not None and record[fields[-1]] is not None
        ]
        if len(found) > 1:  # a table's cells for the other layouts may be empty, and not null
            filled = [name for name in found if all(map(record.get, self._layouts[name]))]
            found = filled or found[:1]
        if len(found) > 1:
            raise Rejected(
                "two_layouts",
                f"the record has the fields of both {found[0]} and {found[1]}; choose one with "
                "--chat-layout",
            )
        if not found:
            wanted = (" and ".join(map(repr, fields)) for fields in self._layouts.values())
            raise Rejected("missing_field", f"a conversation needs {', or '.join(wanted)}")
        return found[0]

    def _conversation(self, record: Record, has_types: bool) -> Conversation | None:
        for field in self.fields:
            if isinstance(bad := record[field], Bad):
                raise Rejected(bad.reason, bad.detail)
        layout = self._layout_of(record)
        for field in _MEDIA:
            if record[field]:
                raise Rejected("not_text", f"the record has {field!r}, which is not text")
        if layout == "prompt-completion":
            messages = _prompt_and_completion(record, has_types)
        elif layout == "alpaca":
            messages = _alpaca(record)
        else:
            messages = _messages(record, self._layouts[layout][0])
        if layout in _OPTIONAL:
            messages = _with_system(messages, record["system"])
        tools, variables = record["tools"], record["chat_template_kwargs"]
        if tools:
            tools = [as_kind(tool, dict, "a tool") for tool in list_of(tools, "tools")]
        if variables:
            variables = as_kind(variables, dict, "'chat_template_kwargs'")
        return Conversation(messages, tools or None, variables or None) if messages else None

    def read(self, record: Record, has_types: bool = True) -> Conversation | Bad | None:
        """`record` has each of `fields`. None stands for a conversation without messages."""
        try:
            return self._conversation(record, has_types)
        except Rejected as rejected:
            return Bad(rejected.reason, rejected.detail)
