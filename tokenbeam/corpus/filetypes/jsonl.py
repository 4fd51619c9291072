"""Reads JSON Lines, and hands other JSON to json_stream.py."""

import codecs
import contextlib
import json
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from typing import Any

from tokenbeam import storage
from tokenbeam.corpus.filetypes.base import FileType
from tokenbeam.corpus.filetypes.content import HEAD
from tokenbeam.corpus.filetypes.json_records import (
    LENIENT,
    REFUSED,
    TOO_DEEP,
    strict_parser,
    values_of,
)
from tokenbeam.corpus.filetypes.json_stream import RecordStream, spans_lines
from tokenbeam.corpus.filetypes.lines import LongLine, after_newline, line_blocks, lines_in
from tokenbeam.corpus.filetypes.scan import NOT_UTF8, Bad, Records, Scan, too_large


def _parse_one(line: bytes, scan: Scan) -> list[Any]:
    """Also takes what Python's own json module writes: NaN, Infinity and lone surrogates."""
    try:
        record = LENIENT.decode(line.decode("utf-8-sig"))
        scan.note_names(record)
        return values_of(record, scan.fields, scan.needed)
    except UnicodeDecodeError:
        return scan.only(NOT_UTF8)
    except RecursionError:
        return scan.only(TOO_DEEP)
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
    parse, limit = strict_parser(scan.fields, scan.needed), scan.reading.max_document_bytes
    for i, line in enumerate(lines):
        size = len(line) - 1 if line.endswith(b"\n") else len(line)
        if size > limit:
            yield i, scan.only(too_large(limit))
        elif not line.removeprefix(codecs.BOM_UTF8).strip():
            continue
        elif scan.names is not None:
            yield i, _parse_one(line, scan)
        else:
            try:
                yield i, [column[0] for column in parse([line])]
            except REFUSED:
                yield i, _parse_one(line, scan)


def _records(lines: list[bytes], row: int, offsets: list[int], size: int, scan: Scan) -> Records:
    if size <= scan.reading.max_document_bytes and scan.names is None:
        with contextlib.suppress(*REFUSED):
            columns = strict_parser(scan.fields, scan.needed)(lines)
            return Records(columns, range(row, row + len(lines)), offsets, size)
    parsed = dict(_parse_each(lines, scan))
    columns = [[values[n] for values in parsed.values()] for n in range(len(scan.fields))]
    rows, places = [row + i for i in parsed], [offsets[i] for i in parsed]
    return Records(columns, rows, places, size, is_unicode=False)


def read_json(scan: Scan) -> Iterator[Records]:
    """Reads the lines that start within the scan's range."""
    offset = max(0, scan.start - 1)  # the byte before shows whether a line starts right there
    chunks = scan.chunks(offset)
    if scan.start:
        passed, head = after_newline(chunks, (scan.stop or scan.file.size) - offset)
        offset += passed
    elif spans_lines(head := next(chunks, b"")):
        yield from scan.batched(RecordStream(chain([head], chunks), scan), is_unicode=False)
        return
    yield from _lines(chain([head] if head else [], chunks), offset, scan)


def _lines(chunks: Iterable[bytes], offset: int, scan: Scan) -> Iterator[Records]:
    stop = scan.stop or float("inf")
    limit = scan.reading.max_document_bytes
    blocks = line_blocks(chunks, limit)
    if not scan.codec:
        scan.end = scan.file.size
    while offset < stop:
        block, row = next(blocks, None), scan.lines + 1
        if block is None:
            scan.end = offset
            return
        if isinstance(block, LongLine):
            if block.size is None:  # reported at once, since its end may be very far away
                scan.lines += 1
                if list(scan.stripe.select([offset])):
                    yield Records([[v] for v in scan.only(too_large(limit))], [row], [offset], 0)
            else:
                list(scan.take([offset], [offset, offset + block.size]))  # to note its span
                offset += block.size
            continue
        lines = lines_in(block)
        edges = list(accumulate(map(len, lines), initial=offset))
        while edges[-2] >= stop:
            del lines[-1], edges[-1]
        offsets, offset = edges[:-1], edges[-1]
        scan.lines += len(lines)
        for taken in scan.take(offsets, edges):
            size = edges[taken.stop] - edges[taken.start]
            yield _records(lines[taken], row + taken.start, offsets[taken], size, scan)


def _can_cut_at_lines(scan: Scan) -> bool:
    if scan.codec or not scan.file.size:
        return False
    return not spans_lines(storage.read(scan.file.uri, 0, min(scan.file.size, HEAD)))


JSONL = FileType(
    name="jsonl",
    extensions=("jsonl", "json", "ndjson", "jsonlines", "jsonline", "jl", "ldjson"),
    read=read_json,
    places_are_offsets=True,
    skips_quickly=True,
    can_cut_at_lines=_can_cut_at_lines,
)
