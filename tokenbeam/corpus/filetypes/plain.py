"""Reads plain text: a document a file, or documents between separators."""

import codecs
from collections.abc import Iterator

from tokenbeam.corpus.filetypes.base import FileType
from tokenbeam.corpus.filetypes.content import HEAD, is_binary
from tokenbeam.corpus.filetypes.scan import NOT_UTF8, Bad, Record, Records, Scan, too_large


def _unix_chunks(scan: Scan) -> Iterator[bytes]:
    """The file without a byte-order mark, and with LF for CRLF and CR, as Python reads text."""
    held, first = b"", True
    # Without a separator the file is one document, which is a bad record if it is binary.
    for chunk in scan.chunks(refuse_binary=bool(scan.reading.separator)):
        if first:
            chunk, first = chunk.removeprefix(codecs.BOM_UTF8), False
        chunk, held = held + chunk, b""
        if chunk.endswith(b"\r"):  # whose LF may start the next chunk
            chunk, held = chunk[:-1], b"\r"
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
    yield b"\n" if held else b""


def _pieces(scan: Scan, separator: bytes | None) -> Iterator[tuple[int, int, bytes | None]]:
    """What lies between separators, after its first line and its offset. None is past the limit."""
    limit = scan.reading.max_document_bytes
    overlap = len(separator) - 1 if separator else 0  # a separator may lie across two chunks
    held, line, offset = bytearray(), 1, 0
    refused = False  # the text at hand is past the limit, and is dropped as it comes
    for chunk in _unix_chunks(scan):
        searched = max(0, len(held) - overlap)
        held += chunk
        if separator and held.find(separator, searched) >= 0:
            *pieces, rest = bytes(held).split(separator)
            for piece in pieces:
                if not refused:
                    yield line, offset, piece
                refused = False
                line += piece.count(b"\n") + separator.count(b"\n")
                offset += len(piece) + len(separator)
            held = bytearray(rest)
        if refused or len(held) > limit + overlap:
            if not refused:
                yield line, offset, None
            if not separator:
                return
            passed = max(0, len(held) - overlap)
            refused = True
            line += held.count(b"\n", 0, passed)
            offset += passed
            del held[:passed]
    if not refused:
        yield line, offset, bytes(held)


def _documents(scan: Scan) -> Iterator[Record]:
    separator = scan.reading.separator
    pieces = _pieces(scan, separator.encode() if separator else None)
    for number, (line, offset, piece) in enumerate(pieces, 1):
        text: str | Bad
        if piece is None:
            bad = too_large(scan.reading.max_document_bytes)
            advice = "" if separator else "; if the file holds many documents, give --separator"
            text = Bad(bad.reason, bad.detail + advice)
        elif not separator and is_binary(piece[:HEAD]):
            text = Bad("not_text", "the file is binary data, not text")
        else:
            try:
                text = (piece.strip(b"\n") if separator else piece).decode()
            except UnicodeDecodeError as error:
                stripped = len(piece) - len(piece.lstrip(b"\n")) if separator else 0
                line += piece.count(b"\n", 0, stripped + error.start)
                text = Bad(NOT_UTF8.reason, f"at line {line:,}, {NOT_UTF8.detail}")
        values = scan.only(text) if text or not separator else None
        yield Record(number, offset, len(piece or b""), values)


def read_text(scan: Scan) -> Iterator[Records]:
    return scan.batched(_documents(scan))


TEXT = FileType(name="text", extensions=("txt", "text"), read=read_text, has_fields=False)
