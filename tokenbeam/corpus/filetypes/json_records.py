"""Takes the wanted fields from a JSON record: strictly and fast, or leniently and one by one."""

import functools
import json
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from tokenbeam.corpus.filetypes.scan import Bad, missing

TOO_DEEP = Bad("too_deep", "the JSON is nested more than 500 levels deep")
# What the strict parser raises for lines that need a closer look.
REFUSED = (msgspec.DecodeError, ValueError, AttributeError, TypeError, RecursionError)
_ABSENT = object()


class _Conflicting(dict[str, Any]):
    """An object that gives two values for each of the keys in `repeated`."""

    repeated: set[str]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        record = _Conflicting(record)
        record.repeated = {key for key, value in pairs if value != record[key]}
    return record


LENIENT = json.JSONDecoder(
    strict=False, parse_int=lambda n: int(n) if len(n) < 4000 else n, object_pairs_hook=_object
)


def _is_repeated(record: Any, field: str) -> bool:
    if field in getattr(record, "repeated", ()):
        return True
    step, dot, rest = field.partition(".")
    if not dot or not isinstance(record, dict):
        return False
    return _is_repeated(record, step) or _is_repeated(record.get(step), rest)


def field_of(record: Any, field: str, default: Any = None) -> Any:
    """Dots reach into nested records, or else are part of the name."""
    value = record
    for step in field.split("."):
        if not isinstance(value, dict) or step not in value:
            return record.get(field, default)
        value = value[step]
    return value


def values_of(record: Any, fields: Sequence[str], needed: Sequence[str] = ()) -> list[Any]:
    """Neither the first field nor any of `needed` may have two values."""
    if not isinstance(record, dict):
        bad = Bad("not_a_record", f"the record is a {type(record).__name__}, not an object")
        return [bad, *[None] * (len(fields) - 1)]
    text = field_of(record, fields[0], _ABSENT)
    if repeated := [field for field in needed or fields[:1] if _is_repeated(record, field)]:
        text = Bad("repeated_field", f"the record has two different values for {repeated[0]!r}")
    elif text is _ABSENT:
        text = missing(fields[0], record)
    return [text, *(field_of(record, field) for field in fields[1:])]


def _struct(
    paths: dict[tuple[str, ...], Any], slots: dict[str, str], optional: Sequence[str] = ()
) -> Any:
    """A type that has just these fields, given as their steps and their types."""
    if () in paths:
        return paths[()]
    keys = {slots[path[0]]: path[0] for path in paths}
    fields: list[Any] = [
        (slot, _struct({path[1:]: kind for path, kind in paths.items() if path[0] == key}, slots))
        for slot, key in keys.items()
    ]
    fields = [(*field, None) if keys[field[0]] in optional else field for field in fields]
    return msgspec.defstruct("Fields", fields, rename=keys, kw_only=True, gc=False)


@functools.cache
def strict_parser(
    fields: tuple[str, ...], needed: tuple[str, ...]
) -> Callable[[list[bytes]], list[list[Any]]]:
    """Parses well-formed lines into columns without building their other fields.

    Where several fields are `needed`, a record may lack any of them.
    """
    paths = [tuple(field.split(".")) for field in fields]
    slots = {key: f"f{i}" for i, key in enumerate(chain(*paths))}
    has_choice = len(needed) > 1
    optional = [field for field in fields if has_choice or field != paths[0][0]]
    counted = [fields.index(field) for field in needed]
    # msgspec passes each value of the type `object` to a hook. Counting those is the quick way to
    # notice a key that comes twice, of which it keeps the last.
    kinds = dict.fromkeys(paths, Any) | {paths[i]: object for i in counted}
    kind = _struct(kinds, slots, optional)
    getters = [attrgetter(".".join(slots[key] for key in path)) for path in paths]

    def parse(lines: list[bytes]) -> list[list[Any]]:
        texts = []

        def count(_: type, text: object) -> object:
            texts.append(text)
            return text

        records = list(map(msgspec.json.Decoder(kind, dec_hook=count).decode, lines))
        first = list(map(getters[0], records)) if has_choice else texts
        columns = [first, *(list(map(getter, records)) for getter in getters[1:])]
        if has_choice:
            given = sum(len(lines) - columns[i].count(None) for i in counted)
            is_repeated = len(texts) - texts.count(None) != given
        else:
            is_repeated = len(texts) != len(lines)
        if is_repeated:
            raise ValueError("a record has its text twice")
        return columns

    return parse
