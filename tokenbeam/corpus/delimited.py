"""Reads CSV and TSV, as programs and spreadsheets save them."""

import csv
from collections.abc import Iterator
from typing import Any

from tokenbeam.corpus.lines import LongLine, line_blocks
from tokenbeam.corpus.scan import NOT_UTF8, Bad, Record, Records, Scan, missing, too_large
from tokenbeam.errors import TokenbeamError

_TITLE_LINES = 20
_CR = ord("\r")  # far quicker to look for than b"\r"


class _Lines:
    """Decoded lines, which stop a record that never ends, such as one with an unclosed quote."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self.offset = self.size = 0
        self.start()

    def start(self) -> None:
        """Begins a record."""
        self.offset += self.size
        self.row, self.size, self.is_utf8 = self._scan.lines + 1, 0, True

    def broken(self, detail: str) -> TokenbeamError:
        return TokenbeamError(f"{self._scan.file.uri}, line {self.row:,}: {detail}.")

    def __iter__(self) -> Iterator[str]:
        scan, limit = self._scan, self._scan.reading.max_document_bytes
        endless = too_large(limit).detail + ". Close its quotes, or raise --max-document-bytes"
        for block in line_blocks(scan.chunks(), limit):
            if isinstance(block, LongLine):
                raise self.broken(endless)
            for piece in block:
                for line in piece.splitlines(keepends=True) if _CR in piece else (piece,):
                    scan.lines += 1
                    self.size += len(line)
                    if self.size > limit:
                        raise self.broken(endless)
                    try:
                        yield line.decode("utf-8-sig" if scan.lines == 1 else "utf-8")
                    except UnicodeDecodeError:
                        self.is_utf8 = False
                        yield line.decode(errors="replace")


def _column(header: list[str], field: str) -> list[int]:
    """The columns of this name: exactly or, failing that, apart from letter case and padding."""
    exact = [i for i, name in enumerate(header) if name == field]
    return exact or [i for i, name in enumerate(header) if name.strip().lower() == field.lower()]


def _header(
    source: _Lines, lines: Iterator[str], field: str, usual: str
) -> tuple[dict[str, Any], list[str]]:
    """The dialect and the names. They are on the first line that has the text's column."""
    seen: list[str] = []
    for line, _ in zip(lines, range(_TITLE_LINES)):
        for separator in dict.fromkeys(usual + ",;\t|"):
            spaced = 0 < line.count(separator) == line.count(f"{separator} ")
            dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": spaced}
            names = next(csv.reader([line.rstrip("\r\n")], **dialect), [])
            if len(columns := _column(names, field)) > 1:
                raise source.broken(f"{len(columns)} columns are named {field!r}")
            if columns:
                return dialect, names
            if len(names) > len(seen) and not any(len(name) > 60 for name in names):
                seen = names
    if not source.size:
        return {}, []
    raise source.broken(f"{missing(field, seen).detail}. Give --text-field")


def _rows(scan: Scan, usual: str) -> Iterator[Record]:
    csv.field_size_limit(1 << 30)
    source = _Lines(scan)
    lines = iter(source)
    dialect, header = _header(source, lines, scan.fields[0], usual)
    columns = [next(iter(_column(header, field)), None) for field in scan.fields]
    width = max((i + 1 for i, name in enumerate(header) if name), default=0)
    source.start()
    try:
        for cells in csv.reader(lines, strict=True, **dialect):
            if not source.is_utf8:
                yield Record(source.row, source.offset, source.size, scan.only(NOT_UTF8))
            elif not any(cells):
                if len(cells) == 1:  # a quoted empty text, not an empty row
                    yield Record(source.row, source.offset, source.size, scan.only(""))
            elif len(cells) == 1 < width and cells[0].isspace():
                pass
            elif len(cells) < width or any(cells[len(header) :]):
                detail = f"the row has {len(cells)} cells and the header {width}; check its quotes"
                yield Record(
                    source.row, source.offset, source.size, scan.only(Bad("wrong_columns", detail))
                )
            elif cells != header or width == 1:  # files that were joined repeat the header
                yield Record(
                    source.row,
                    source.offset,
                    source.size,
                    [None if i is None else cells[i] for i in columns],
                )
            source.start()
    except csv.Error as error:
        raise source.broken(f"a cell's quotes do not close properly ({error})") from error


def read_csv(scan: Scan) -> Iterator[Records]:
    return scan.batched(_rows(scan, ","))


def read_tsv(scan: Scan) -> Iterator[Records]:
    return scan.batched(_rows(scan, "\t"))
