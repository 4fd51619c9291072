"""A conversation as a chat template takes it."""

from typing import Any

import msgspec

Message = dict[str, Any]


class Arguments(dict[str, Any]):
    """A tool call's arguments that were given as JSON text, which `str` gives back."""

    def __init__(self, parsed: dict[str, Any], text: str) -> None:
        super().__init__(parsed)
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __radd__(self, before: str) -> str:
        """Some templates, such as DeepSeek's, add them to a text."""
        return before + self._text


class Conversation(msgspec.Struct, gc=False):
    messages: list[Message]
    tools: list[Any] | None = None
    variables: dict[str, Any] | None = None  # further names for the template

    def up_to(self, stop: int) -> "Conversation":
        return Conversation(self.messages[:stop], self.tools, self.variables)


class Rejected(Exception):
    """A conversation that is a bad record."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason, self.detail = reason, detail
