"""Finds the header of a CSV or TSV file, which may have title rows above it."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

SEPARATORS = ",;\t|"


class Dialect(NamedTuple):
    separator: str
    is_spaced: bool  # a space follows each separator
    has_quoting: bool

    @classmethod
    def of(cls, line: str, separator: str, has_quoting: bool) -> "Dialect":
        is_spaced = 0 < line.count(separator) == line.count(f"{separator} ")
        return cls(separator, is_spaced, has_quoting)

    def reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=self.is_spaced,
            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
            strict=strict,
        )

    def cells(self, line: str) -> list[str]:
        return next(self.reader([line.rstrip("\r\n")]), [])


def width_of(cells: Sequence[str]) -> int:
    """Spreadsheets pad rows with empty cells, which do not count."""
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def columns_named(header: Sequence[str], field: str) -> list[int]:
    """The columns of this name: exactly or, failing that, apart from letter case and padding."""
    exact = [i for i, name in enumerate(header) if name == field]
    return exact or [i for i, name in enumerate(header) if name.strip().lower() == field.lower()]


def header_above(above: Sequence[str], line: str, dialect: Dialect) -> list[str] | None:
    """The names of a table that began above `line`, which is then one of its rows.

    None if the lines above are only titles and notes, so that `line` is the header.
    """
    above = [text for text in above if text.strip(SEPARATORS + ' "\r\n') and text[:4] != "sep="]
    cells = dialect.cells(line)
    width = width_of(cells)
    has_number = any(cell.strip().isdigit() for cell in cells)
    is_in_a_cell = sum(text.count('"') for text in above) % 2 == 1
    for text in above:
        for separator in SEPARATORS:
            theirs = Dialect.of(text, separator, dialect.has_quoting)
            names, row = theirs.cells(text), theirs.cells(line)
            is_sentence = theirs.is_spaced and f"{separator} " not in line
            if width_of(names) < 2 or is_sentence:
                continue
            if separator == dialect.separator:
                fits = width_of(names) >= width
            else:
                fits = len(names) == len(row) or width == 1
            if fits or has_number or is_in_a_cell:
                return names
    # With one column there is no shape to go by, but a title is seldom a single word.
    if width == 1 and above and len(above[0].split()) == 1:
        return dialect.cells(above[0])
    return None
