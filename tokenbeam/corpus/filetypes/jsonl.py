"""Reads JSON Lines, and JSON whose records are in one array or span several lines."""

import abc
import codecs
import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import msgspec

from tokenbeam.corpus.filetypes.content import HEAD
from tokenbeam.corpus.filetypes.lines import LongLine, after_newline, line_blocks
from tokenbeam.corpus.filetypes.scan import NOT_UTF8, Bad, Record, Records, Scan, missing, too_large
from tokenbeam.errors import TokenbeamError

_TOO_DEEP = Bad("too_deep", "the JSON is nested more than 500 levels deep")
_SPACE = re.compile(r"[ \t\r\n]*")
_ABSENT = object()
_REFUSED = (msgspec.DecodeError, ValueError, AttributeError, TypeError, RecursionError)


class _Conflicting(dict[str, Any]):
    """An object that gives two values for each of the keys in `repeated`."""

    repeated: set[str]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        record = _Conflicting(record)
        record.repeated = {key for key, value in pairs if value != record[key]}
    return record


_LENIENT = json.JSONDecoder(
    strict=False, parse_int=lambda n: int(n) if len(n) < 4000 else n, object_pairs_hook=_object
)


def spans_lines(head: bytes) -> bool:
    """Whether a file that starts so holds an array or pretty-printed records, and cannot be cut."""
    text = head[:HEAD].decode("utf-8-sig", "replace").lstrip()
    if text.startswith("["):
        return True
    rest = text.partition("\n")[2].lstrip()
    if not text.startswith("{") or not rest:
        return False
    # A first record that is merely broken goes wrong on its own line, or where the next starts.
    try:
        _, end = json.JSONDecoder(parse_int=str).raw_decode(text)
    except json.JSONDecodeError as error:
        end = error.pos
    except RecursionError:
        return False
    return end > len(text) - len(rest)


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


def values_of(record: Any, fields: Sequence[str]) -> list[Any]:
    if not isinstance(record, dict):
        bad = Bad("not_a_record", f"the record is a {type(record).__name__}, not an object")
        return [bad, *[None] * (len(fields) - 1)]
    text = field_of(record, fields[0], _ABSENT)
    if _is_repeated(record, fields[0]):
        text = Bad("repeated_field", f"the record has two different values for {fields[0]!r}")
    elif text is _ABSENT:
        text = missing(fields[0], record)
    return [text, *(field_of(record, field) for field in fields[1:])]


class _Counted(abc.ABC):  # noqa: B024
    """The text's type. msgspec does not know it, and so passes each such value to a hook.

    That is the quick way to notice a key that comes twice, of which msgspec keeps the last.
    """


_Counted.register(str)
_Counted.register(type(None))


def _struct(paths: dict[tuple[str, ...], Any], slots: dict[str, str]) -> Any:
    """A type that has just these fields, given as their steps and their types."""
    if () in paths:
        return paths[()]
    keys = {slots[path[0]]: path[0] for path in paths}
    fields = [
        (slot, _struct({path[1:]: kind for path, kind in paths.items() if path[0] == key}, slots))
        for slot, key in keys.items()
    ]
    return msgspec.defstruct("Fields", fields, rename=keys, gc=False)


@functools.cache
def _strict_parser(fields: tuple[str, ...]) -> Callable[[list[bytes]], list[list[Any]]]:
    """Parses well-formed lines into columns without building their other fields."""
    paths = [tuple(field.split(".")) for field in fields]
    slots = {key: f"f{i}" for i, key in enumerate(chain(*paths))}
    kind = _struct(dict.fromkeys(paths, Any) | {paths[0]: _Counted}, slots)
    getters = [attrgetter(".".join(slots[key] for key in path)) for path in paths]

    def parse(lines: list[bytes]) -> list[list[Any]]:
        texts = []

        def count(_: type, text: object) -> object:
            texts.append(text)
            return text

        records = list(map(msgspec.json.Decoder(kind, dec_hook=count).decode, lines))
        if len(texts) != len(lines):
            raise ValueError("a record has its text twice")
        return [texts, *(list(map(getter, records)) for getter in getters[1:])]

    return parse


def _parse_one(line: bytes, scan: Scan) -> list[Any]:
    """Also takes what Python's own json module writes: NaN, Infinity and lone surrogates."""
    try:
        return values_of(_LENIENT.decode(line.decode("utf-8-sig")), scan.fields)
    except UnicodeDecodeError:
        return scan.only(NOT_UTF8)
    except RecursionError:
        return scan.only(_TOO_DEEP)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
        detail = f"the line is not valid JSON ({cause})"
        if b"\r" in line.rstrip():
            detail += "; lines must end in LF or CRLF, not in CR alone"
        elif line.strip() in (b"{", codecs.BOM_UTF8 + b"{"):
            detail += "; records on one line and on several cannot share a file"
        return scan.only(Bad("invalid_json", detail))


def _parse_each(lines: list[bytes], scan: Scan) -> Iterator[tuple[int, list[Any]]]:
    """The number and the values of each line that is not blank."""
    parse, limit = _strict_parser(scan.fields), scan.reading.max_document_bytes
    for i, line in enumerate(lines):
        if len(line) - line.endswith(b"\n") > limit:
            yield i, scan.only(too_large(limit))
        elif line.removeprefix(codecs.BOM_UTF8).strip():
            try:
                yield i, [column[0] for column in parse([line])]
            except _REFUSED:
                yield i, _parse_one(line, scan)


def _records(lines: list[bytes], row: int, offsets: list[int], size: int, scan: Scan) -> Records:
    if size <= scan.reading.max_document_bytes:
        with contextlib.suppress(*_REFUSED):
            columns = _strict_parser(scan.fields)(lines)
            return Records(columns, range(row, row + len(lines)), offsets, size)
    parsed = dict(_parse_each(lines, scan))
    columns = [[values[n] for values in parsed.values()] for n in range(len(scan.fields))]
    rows, places = [row + i for i in parsed], [offsets[i] for i in parsed]
    return Records(columns, rows, places, size, is_unicode=False)


def read_json(scan: Scan) -> Iterator[Records]:
    """Reads the lines that start within the scan's range."""
    offset = max(0, scan.start - 1)
    chunks = scan.chunks(offset)
    if scan.start:
        passed, head = after_newline(chunks, (scan.stop or scan.file.size) - offset)
        offset += passed
    elif spans_lines(head := next(chunks, b"")):
        yield from scan.batched(_Values(chain([head], chunks), scan), is_unicode=False)
        return
    yield from _lines(chain([head] if head else [], chunks), offset, scan)


def _lines(chunks: Iterable[bytes], offset: int, scan: Scan) -> Iterator[Records]:
    stop = scan.stop or float("inf")
    limit = scan.reading.max_document_bytes
    blocks = line_blocks(chunks, limit)
    if not scan.codec:
        scan.end = scan.file.size
    while offset < stop:
        lines, row = next(blocks, None), scan.lines + 1
        if lines is None:
            scan.end = offset
            return
        if isinstance(lines, LongLine):
            if lines.size is None:  # reported at once, since its end may be very far away
                scan.lines += 1
                if list(scan.stripe.select([offset])):
                    yield Records([[v] for v in scan.only(too_large(limit))], [row], [offset], 0)
            else:
                list(scan.take([offset], [offset, offset + lines.size]))
                offset += lines.size
            continue
        edges = list(accumulate(map(len, lines), initial=offset))
        while edges[-2] >= stop:
            del lines[-1], edges[-1]
        offsets, offset = edges[:-1], edges[-1]
        scan.lines += len(lines)
        for taken in scan.take(offsets, edges):
            size = edges[taken.stop] - edges[taken.start]
            yield _records(lines[taken], row + taken.start, offsets[taken], size, scan)


class _Text:
    """A window on decoded text, which grows on demand."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._pieces = codecs.iterdecode(chunks, "utf-8-sig")
        self.window, self.at = "", 0

    def grow(self) -> bool:
        """Doubles what lies ahead, so that parsing it again stays linear. False at the end."""
        pieces = [self.window[self.at :]]
        size = 0
        for piece in self._pieces:
            pieces.append(piece)
            if (size := size + len(piece)) >= len(pieces[0]):
                break
        self.window, self.at = "".join(pieces), 0
        return size > 0

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self.at = _SPACE.match(self.window, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.window) or not self.grow():
                return self.window[self.at : self.at + 1]


class _Values:
    """The records of one array, or records that follow each other with any white space in them.

    After an error the next record cannot be found, so none can be skipped.
    """

    def __init__(self, chunks: Iterable[bytes], scan: Scan) -> None:
        self._text, self._scan = _Text(chunks), scan
        self._row = self._offset = 0

    def __iter__(self) -> Iterator[Record]:
        try:
            if self._text.peek() == "[":
                yield from self._array()
            while self._text.peek():
                yield self._record()
        except UnicodeDecodeError as error:
            raise self._broken(f"here or soon after, {NOT_UTF8.detail}") from error
        except RecursionError as error:
            raise self._broken(_TOO_DEEP.detail) from error

    def _broken(self, detail: str) -> TokenbeamError:
        return TokenbeamError(f"{self._scan.file.uri}, record {max(self._row, 1):,}: {detail}.")

    def _takes(self, mark: str) -> bool:
        if is_next := self._text.peek() == mark:
            self._text.at += 1
        return is_next

    def _array(self) -> Iterator[Record]:
        self._takes("[")
        if self._text.peek() != "]":
            yield self._record()
            while self._takes(","):
                yield self._record()
        if not self._takes("]") or self._text.peek():
            raise self._broken("the array is cut off, or something other than a record follows it")

    def _record(self) -> Record:
        text, limit = self._text, self._scan.reading.max_document_bytes
        self._row += 1
        text.peek()
        while True:
            try:
                value, end = _LENIENT.raw_decode(text.window, text.at)
                if end < len(text.window) or isinstance(value, dict):  # or a number could go on
                    break
                problem = "the file ends early"
            except json.JSONDecodeError as error:
                problem = f"it is not valid JSON ({error.msg.removesuffix(' at')})"
                if error.pos < len(text.window) - 16 and "Unterminated" not in error.msg:
                    raise self._broken(problem) from error
            if len(text.window) - text.at > limit:
                raise self._broken(too_large(limit).detail + ". Raise --max-document-bytes")
            if not text.grow():
                raise self._broken(problem)
        record = Record(self._row, self._offset, end - text.at, values_of(value, self._scan.fields))
        self._offset += record.size
        text.at = end
        return record
