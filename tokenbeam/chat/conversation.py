"""A conversation as a chat template takes it."""

from typing import Any

import msgspec

Message = dict[str, Any]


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
