"""Builds a text from a record's fields."""

import datetime
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenbeam.corpus.filetypes.scan import Bad
from tokenbeam.errors import UsageError

_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]|[^{}]+")


class _Slot(NamedTuple):
    field: str
    is_optional: bool

    def fill(self, value: Any) -> str | Bad:
        if isinstance(value, str | Bad):
            return value
        if value is None and self.is_optional:
            return ""
        if value is None:
            return Bad(
                "missing_field",
                f"the template's field {self.field!r} is null or absent; "
                f"write {{{self.field}?}} to leave it blank",
            )
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, int | float | datetime.date):
            return str(value)
        kind = type(value).__name__
        return Bad("not_text", f"the template's field {self.field!r} is a {kind}, not text")


class Template:
    def __init__(self, template: str) -> None:
        self._pieces: list[str | _Slot] = []
        for match in _PIECE.finditer(template):
            piece, name = match[0], match[1]
            if piece in ("{", "}"):
                raise UsageError(
                    f"--template has a {piece} that encloses no field. For a brace, write it twice."
                )
            if name:
                self._pieces.append(_Slot(name.removesuffix("?"), name.endswith("?")))
            else:
                self._pieces.append(piece[0] if piece in ("{{", "}}") else piece)
        slots = [piece for piece in self._pieces if isinstance(piece, _Slot)]
        if not slots:
            raise UsageError("--template names no field. Put names in braces, as in '{title}'.")
        slots.sort(key=lambda slot: slot.is_optional)
        self.fields = tuple(dict.fromkeys(slot.field for slot in slots))  # required ones first

    def fill(self, record: Mapping[str, Any]) -> str | Bad:
        texts = []
        for piece in self._pieces:
            text = piece if isinstance(piece, str) else piece.fill(record[piece.field])
            if isinstance(text, Bad):
                return text
            texts.append(text)
        return "".join(texts)
