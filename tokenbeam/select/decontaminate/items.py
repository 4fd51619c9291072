"""Reads the texts of a benchmark file's items, with the corpus's own readers."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam.core.options import Reading
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.filetypes.header import SEPARATORS, Dialect
from tokenbeam.corpus.filetypes.json_records import LENIENT, REFUSED
from tokenbeam.corpus.filetypes.json_stream import spans_lines
from tokenbeam.corpus.filetypes.lines import LongLine, line_blocks, lines_in
from tokenbeam.corpus.filetypes.scan import Bad, Scan
from tokenbeam.corpus.units import scan_of
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import File, Stream

Texts = list[tuple[str, str]]  # each after the name of its field
_SPACE = re.compile(r"\s*")
_KEYS_ALONE = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LABEL = re.compile(
    r"(?:^|[._])(?:id|uid|uuid|idx|url|label|subject|category|title|license)s?(?:\[\])?$",
    re.IGNORECASE,
)


@functools.lru_cache(1024)
def _is_label(field: str) -> bool:
    """Whether the field tells about its item, and is no part of it."""
    return bool(_LABEL.search(field))


def _json_values(scan: Scan) -> Iterator[Any]:
    """Passes over what is not valid, which the reader then reports with its place."""
    chunks = scan.chunks()
    head = next(chunks, b"")
    if spans_lines(head):
        text, at = b"".join([head, *chunks]).decode("utf-8-sig", "replace"), 0
        with contextlib.suppress(ValueError, RecursionError):
            while space := _SPACE.match(text, at):
                value, at = LENIENT.raw_decode(text, space.end())
                yield from value if isinstance(value, list) else [value]
        return
    for block in line_blocks(chain([head], chunks), scan.reading.max_document_bytes):
        if isinstance(block, LongLine):
            continue
        try:
            yield from _KEYS_ALONE.decode_lines(block)
        except REFUSED:
            for line in lines_in(block):
                with contextlib.suppress(ValueError, RecursionError):
                    yield LENIENT.decode(line.decode("utf-8-sig"))


def _column_names(scan: Scan) -> list[str]:
    try:
        with Stream(scan.file) as stream:
            if scan.type.name == "parquet":
                return list(pq.read_schema(stream).names)
            opener = pa.ipc.open_file if stream.read(6) == b"ARROW1" else pa.ipc.open_stream
            stream.seek(0)
            return list(opener(stream).schema.names)
    except pa.ArrowException as error:
        raise scan.damaged(error) from error


def _field_names(scan: Scan) -> list[str]:
    if scan.type.name == "jsonl":
        records = (value for value in _json_values(scan) if isinstance(value, dict))
        return list(dict.fromkeys(chain.from_iterable(records)))
    if scan.type.read_columns:
        return _column_names(scan)
    header = next(scan.chunks(), b"").splitlines()[:1]
    line = b"".join(header).decode("utf-8-sig", "replace")
    rows = (Dialect.of(line, separator, True).cells(line) for separator in SEPARATORS)
    return [name for name in max(rows, key=len) if name]


def _texts(name: str, value: Any) -> Texts:
    """A list of strings, such as a question's choices, is one text, named `NAME[]`."""
    if isinstance(value, str):
        return [(name, value)]
    if isinstance(value, dict):
        return [text for key, inner in value.items() for text in _texts(f"{name}.{key}", inner)]
    if not isinstance(value, list):
        return []
    if all(isinstance(inner, str) for inner in value):
        return [(f"{name}[]", "\n".join(value))]
    return [text for inner in value for text in _texts(name, inner)]


def _is_among(name: str, fields: Sequence[str]) -> bool:
    return any(f"{name.removesuffix('[]')}.".startswith(f"{field}.") for field in fields)


def read_items(file: File, fields: Sequence[str]) -> Iterator[tuple[int, Texts]]:
    """Each item's row and texts: of these fields, or else of all but its labels.

    Plain text has an item on each line.
    """
    scan = scan_of(file, Reading(separator="\n"))
    names = ["text"]
    if scan.type.has_fields:
        names = _field_names(scan) or names
        if fields:
            names = [n for n in names if any(_is_among(field, [n]) for field in fields)]
        if not names:
            return
        scan = scan_of(file, Reading(text_field=names[0], keep_fields=tuple(names[1:])))
    for records in records_of(scan):
        for row, *values in zip(records.rows, *records.columns):
            if isinstance(bad := values[0], Bad) and bad.reason != "missing_field":
                raise TokenbeamError(f"The benchmark {file.uri}, row {row:,}: {bad.detail}.")
            texts = list(chain.from_iterable(map(_texts, names, values)))
            if not fields:
                texts = [text for text in texts if not _is_label(text[0])]
            elif scan.type.has_fields:
                texts = [text for text in texts if _is_among(text[0], fields)]
            yield row, texts
