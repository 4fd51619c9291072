"""Reads CSV and TSV, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from tokenbeam.corpus.filetypes.base import FileType
from tokenbeam.corpus.filetypes.header import (
    SEPARATORS,
    Dialect,
    columns_named,
    header_above,
    width_of,
)
from tokenbeam.corpus.filetypes.lines import LongLine, line_blocks
from tokenbeam.corpus.filetypes.quoting import Quotes
from tokenbeam.corpus.filetypes.scan import NOT_UTF8, Bad, Record, Records, Scan, missing, too_large
from tokenbeam.errors import TokenbeamError

_TITLE_LINES = 20
_MOST_HELD = 4 << 20  # bytes of rows that wait for a sign of how the file is quoted
_IF_UNQUOTED = "If the file was written without quoting, a row a line, pass --quoting none"
_WITHIN_QUOTES = r'[^"]*+(?:""[^"]*+)*+'
_UNTIL_CLOSED = re.compile(_WITHIN_QUOTES.encode())
_MOST_MATCHED_COLUMNS = 50  # the csv module is the quicker for very many short cells


def _line_count(lines: bytes) -> int:
    if lines.endswith(b"\n") and lines.find(b"\r", 0, -2) < 0:
        return lines.count(b"\n")
    return len(lines.splitlines())


def _unquoted(cell: bytes) -> bytes:
    return cell[1:-1].replace(b'""', b'"') if cell.startswith(b'"') else cell


def _row_pattern(dialect: Dialect, columns: int) -> re.Pattern[bytes] | None:
    """Matches a row of so many cells, several times as fast as the csv module reads a long one."""
    if not dialect.has_quoting or dialect.is_spaced or columns > _MOST_MATCHED_COLUMNS:
        return None
    separator = re.escape(dialect.separator)
    cell = rf'("{_WITHIN_QUOTES}"|(?!")[^{separator}\r\n]*+)'
    return re.compile(rf"(?![\r\n]){separator.join([cell] * columns)}\r?\n".encode())


class _Lines:
    """Decoded lines, which stop a record that never ends, such as one with an unclosed quote."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._block, self._at = b"", 0
        self.offset = self.size = 0
        self.joins_lines = False  # a quoted cell's later lines come as one, which is far quicker
        self.start()

    def start(self) -> None:
        """Begins a record."""
        self.offset += self.size
        self.row, self.size, self.is_utf8 = self._scan.lines + 1, 0, True
        self.lines: list[str] = []

    def broken(self, detail: str, row: int | None = None) -> TokenbeamError:
        return TokenbeamError(f"{self._scan.file.uri}, line {row or self.row:,}: {detail}.")

    def _split(self) -> Iterator[bytes]:
        """Counts the lines too. A record goes on past its first line only within quotes."""
        data, feed = self._block, 0
        while (start := self._at) < len(data):
            last = start  # a place in the last line to give
            if self.joins_lines and self.lines and (cell := _UNTIL_CLOSED.match(data, start)):
                last = cell.end()
            if feed <= last:
                feed = data.find(b"\n", last) + 1 or len(data)
            stop = data.find(b"\r", last, feed) + 1
            if not stop or data.startswith(b"\n", stop):
                stop = feed
            lines, self._at = data[start:stop], stop
            self._scan.lines += 1 if last == start else _line_count(lines)
            yield lines

    def regular_row(self, pattern: re.Pattern[bytes]) -> list[str] | None:
        """Takes the next record at once, if it is sound and lies within the block at hand."""
        found = pattern.match(self._block, self._at)
        if not found or found.end() - self._at > self._scan.reading.max_document_bytes:
            return None
        try:
            cells = [_unquoted(cell).decode() for cell in found.groups()]
        except UnicodeDecodeError:
            return None
        self.size, self._at = found.end() - self._at, found.end()
        self._scan.lines += _line_count(found[0])
        return cells

    def __iter__(self) -> Iterator[str]:
        scan, limit = self._scan, self._scan.reading.max_document_bytes
        endless = too_large(limit).detail + ". Close its quotes, or raise --max-document-bytes"
        if scan.reading.quoting is None:
            endless += f". {_IF_UNQUOTED}"
        for block in line_blocks(scan.chunks(refuse_binary=True), limit):
            if isinstance(block, LongLine):
                raise self.broken(endless)
            self._block, self._at = block, 0
            for line in self._split():
                self.size += len(line)
                if self.size > limit:
                    raise self.broken(endless)
                try:
                    text = line.decode("utf-8-sig" if scan.lines == 1 else "utf-8")
                except UnicodeDecodeError:
                    self.is_utf8 = False
                    text = line.decode(errors="replace")
                self.lines.append(text)
                yield text


def _header(
    source: _Lines, lines: Iterator[str], scan: Scan, usual: str
) -> tuple[Dialect, list[str]] | None:
    """The first line below any titles, which must have the text's column. None for no lines."""
    field, has_quoting = scan.fields[0], scan.reading.quoting != "none"
    seen: list[str] = []
    for line in islice(lines, _TITLE_LINES):
        for separator in dict.fromkeys(usual + SEPARATORS):
            dialect = Dialect.of(line, separator, has_quoting)
            names = dialect.cells(line)
            if any(columns_named(names, needed) for needed in scan.needed):
                if earlier := header_above(source.lines[:-1], line, dialect):
                    raise source.broken(
                        f"{missing(field, earlier).detail}. {scan.advice}. Or, if line "
                        f"{scan.lines} is the header, delete the lines above it"
                    )
                return dialect, names
            if len(names) > len(seen) and not any(len(name) > 60 for name in names):
                seen = names
    if not source.size:
        return None
    raise source.broken(f"{missing(field, seen).detail}. {scan.advice}")


def _column(source: _Lines, header: list[str], field: str) -> int | None:
    columns = columns_named(header, field)
    if len(columns) > 1:
        raise source.broken(f"{len(columns)} columns are named {field!r}")
    return columns[0] if columns else None


def _rows(scan: Scan, usual: str) -> Iterator[Record]:
    csv.field_size_limit(1 << 30)
    source = _Lines(scan)
    lines = iter(source)
    if not (found := _header(source, lines, scan, usual)):
        return
    dialect, header = found
    columns, width = [_column(source, header, field) for field in scan.fields], width_of(header)
    matched = [field for field, column in zip(scan.fields, columns) if column is not None]
    scan.note_names(dict.fromkeys(header + matched))
    quotes = Quotes(dialect, header, next(column for column in columns if column is not None))
    is_quoted = header != dialect._replace(has_quoting=False).cells(source.lines[-1])
    quotes.is_settled = is_quoted or scan.reading.quoting is not None

    def values_of(cells: list[str]) -> Sequence[object] | None:
        if not source.is_utf8:
            return scan.only(NOT_UTF8)
        if not any(cells):  # one cell is a quoted empty text, and more are an empty row
            return scan.only("") if len(cells) == 1 else None
        if len(cells) == 1 and width > 1 and cells[0].isspace():
            return None
        if len(cells) < width or any(cells[len(header) :]):
            detail = f"the row has {len(cells)} cells and the header {width}; check its quotes"
            return scan.only(Bad("wrong_columns", detail))
        if cells == header and width > 1:  # files that were joined repeat the header
            return None
        return [None if i is None else cells[i] for i in columns]

    pattern, reader = _row_pattern(dialect, len(header)), dialect.reader(lines, strict=True)

    def next_row() -> list[str] | None:
        if pattern and quotes.is_settled and (cells := source.regular_row(pattern)):
            return cells
        return next(reader, None)

    held: list[Record] = []
    source.start()
    try:
        for cells in iter(next_row, None):
            if not quotes.is_settled:
                quotes.see(source.row, source.lines, cells)
            source.joins_lines = quotes.is_settled
            if values := values_of(cells):
                held.append(Record(source.row, source.offset, source.size, values))
            if not quotes.doubt:
                yield from held
                held.clear()
            elif held and source.offset - held[0].offset > _MOST_HELD:
                break
            source.start()
    except csv.Error as error:
        detail = f"a cell's quotes do not close properly ({error}). {_IF_UNQUOTED}"
        raise source.broken(detail) from error
    if quotes.doubt:
        raise source.broken(
            "a cell starts with a quote, which may enclose it or be part of its text. "
            f"{_IF_UNQUOTED}. If quotes enclose cells, pass --quoting standard",
            quotes.doubt,
        )


def read_csv(scan: Scan) -> Iterator[Records]:
    return scan.batched(_rows(scan, ","))


def read_tsv(scan: Scan) -> Iterator[Records]:
    return scan.batched(_rows(scan, "\t"))


CSV = FileType(name="csv", extensions=("csv",), read=read_csv, has_types=False)
TSV = FileType(name="tsv", extensions=("tsv", "tab"), read=read_tsv, has_types=False)
