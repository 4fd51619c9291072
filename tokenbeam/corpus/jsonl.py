"""Reads JSON Lines, and files that hold one JSON array."""

import codecs
import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from operator import attrgetter, itemgetter
from typing import Any

import msgspec

from tokenbeam.corpus.lines import LongLine, after_newline, line_blocks
from tokenbeam.corpus.scan import NOT_UTF8, Bad, Record, Records, Scan, missing, too_large
from tokenbeam.errors import TokenbeamError

_LENIENT = json.JSONDecoder(strict=False, parse_int=lambda n: int(n) if len(n) < 4000 else n)
_TOO_DEEP = Bad("too_deep", "the JSON is nested more than 500 levels deep")
_SPACE = re.compile(r"[ \t\r\n]*")
_OUR_COUNTS = re.compile(rb'\{\n(  "\w+": \d+,\n)+  "training_tokens_count": ')
_ABSENT = object()
_REFUSED = (msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError)


def is_array(head: bytes) -> bool:
    return head[:4096].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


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
    text = missing(fields[0], record) if text is _ABSENT else text
    return [text, *(field_of(record, field) for field in fields[1:])]


@functools.cache
def _strict_parser(fields: tuple[str, ...]) -> Callable[[list[bytes]], list[list[Any]]]:
    """Parses well-formed lines into columns without building their other fields."""
    paths = [field.split(".") for field in fields]
    slots = {name: f"f{i}" for i, name in enumerate(dict.fromkeys(path[0] for path in paths))}
    names = {slot: name for name, slot in slots.items()}
    decode = msgspec.json.Decoder(msgspec.defstruct("Record", names, rename=names, gc=False)).decode

    def parse(lines: list[bytes]) -> list[list[Any]]:
        records = list(map(decode, lines))
        columns = []
        for first, *rest in paths:
            column = map(attrgetter(slots[first]), records)
            for step in rest:
                column = map(itemgetter(step), column)
            columns.append(list(column))
        return columns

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
            detail += "; each record must be on one line, or all in one array"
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
    elif is_array(head := next(chunks, b"")):
        yield from scan.batched(_array_items(chain([head], chunks), scan), is_unicode=False)
        return
    elif _OUR_COUNTS.match(head):
        scan.end = 0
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


def _array_items(chunks: Iterable[bytes], scan: Scan) -> Iterator[Record]:
    """After an error in an array the next record cannot be found, so none can be skipped."""
    text, row, limit = _Text(chunks), 0, scan.reading.max_document_bytes
    offset = 0

    def broken(detail: str) -> TokenbeamError:
        return TokenbeamError(f"{scan.file.uri}, record {max(row, 1):,} of its array: {detail}.")

    try:
        while (mark := text.peek()) == ("," if row else "["):
            text.at += 1
            if text.peek() == "]" and not row:
                mark = "]"
                break
            row += 1
            while True:
                try:
                    record, end = _LENIENT.raw_decode(text.window, text.at)
                    if end < len(text.window):  # or a number could go on
                        break
                    problem = "the file ends early"
                except json.JSONDecodeError as error:
                    problem = f"it is not valid JSON ({error.msg.removesuffix(' at')})"
                    if error.pos < len(text.window) - 16 and "Unterminated" not in error.msg:
                        raise broken(problem) from error
                if len(text.window) - text.at > limit:
                    raise broken(too_large(limit).detail + ". Raise --max-document-bytes")
                if not text.grow():
                    raise broken(problem)
            yield Record(row, offset, end - text.at, values_of(record, scan.fields))
            offset += end - text.at
            text.at = end
        text.at += 1
        if mark != "]" or text.peek():
            raise broken("the array is cut off, or something other than a record follows it")
    except UnicodeDecodeError as error:
        raise broken(f"here or soon after, {NOT_UTF8.detail}") from error
    except RecursionError as error:
        raise broken(_TOO_DEEP.detail) from error
