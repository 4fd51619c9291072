"""Applies a job's condition, and its template or chat layouts, to the records that a scan reads."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.options import Reading
from tokenbeam.corpus.conversations import ChatLayouts, text_of
from tokenbeam.corpus.expressions.template import Template
from tokenbeam.corpus.expressions.values import Cell, plain
from tokenbeam.corpus.filetypes.scan import FILTERED, Bad, Records, Scan
from tokenbeam.errors import UsageError, listed

if TYPE_CHECKING:
    from tokenbeam.corpus.expressions.condition import Condition


@functools.lru_cache(16)
def condition_of(sql: str) -> Condition:
    from tokenbeam.corpus.expressions.condition import Condition

    return Condition(sql)


def unknown_field(option: str, field: str, known: Iterable[str], where: str) -> UsageError:
    names = listed(map(repr, known), 50)
    return UsageError(f"{option} names the field {field!r}, but {where} have only: {names}.")


class Recipe:
    """`fields` are what a scan must read: the one it needs most, the kept ones, and the rest.

    `tested` are those that the condition takes from the file. With a template, its `text` is the
    built text, and for a conversation what its messages say.
    """

    def __init__(self, reading: Reading) -> None:
        self.condition = None if reading.where is None else condition_of(reading.where)
        self.template = None if reading.template is None else Template(reading.template)
        self.tested = self.condition.fields if self.condition else ()
        self.filled = self.template.fields if self.template else ()
        self.layouts = ChatLayouts(reading) if reading.chat else None
        built_from = self.layouts.fields if self.layouts else self.filled
        first = reading.text_field
        if built_from:
            self.tested = tuple(name for name in self.tested if name != "text")
            first = first if first in built_from else built_from[0]
        self._others = [n for n in dict.fromkeys(built_from + self.tested) if n != first]
        self._kept = len(reading.extra_fields)
        self.fields = (first, *reading.extra_fields, *self._others)

    def check_known(self, known: Collection[str], where: str) -> None:
        for option, fields in (("--template", self.filled), ("--where", self.tested)):
            for field in fields:
                if field not in known:
                    raise unknown_field(option, field, known, where)

    def rules_out(self, group: Any) -> bool:
        """Whether a Parquet row group's statistics show that none of it is kept."""
        if self.condition is None:
            return False
        from tokenbeam.corpus.expressions.statistics import rules_out

        return rules_out(self.condition, group, self.tested)

    def _text(self, values: tuple[Any, ...], scan: Scan) -> Any:
        text = first = values[0]
        if isinstance(first, Bad) and first.reason == "missing_field":
            first = None
        elif isinstance(first, Bad) and not scan.type.read_columns:  # so no field could be read
            return first
        record = {
            name: None if one is None else plain(one) for name, one in zip(self._others, values[1:])
        }
        record[self.fields[0]] = plain(first)
        if self.template:
            text = self.template.fill(record)
        elif self.layouts:
            text = self.layouts.read(record, scan.type.has_types)
        if self.condition is None:
            return text
        if not scan.type.has_types:
            record = {name: Cell(cell) if cell else None for name, cell in record.items()}
        if self.template or self.layouts:
            record["text"] = text_of(text) if isinstance(text, Conversation) else text
        verdict = self.condition.keeps(record)
        if isinstance(verdict, Bad):
            return verdict
        return text if verdict else FILTERED

    def apply(self, records: Records, scan: Scan) -> Records:
        """The same rows, with each one's text, or `FILTERED`, and the kept fields."""
        first, *rest = records.columns
        texts = [self._text(values, scan) for values in zip(first, *rest[self._kept :])]
        return replace(records, columns=[texts, *rest[: self._kept]])


@functools.lru_cache(16)
def recipe_of(reading: Reading) -> Recipe | None:
    is_plain = reading.where is None and reading.template is None and not reading.chat
    return None if is_plain else Recipe(reading)
