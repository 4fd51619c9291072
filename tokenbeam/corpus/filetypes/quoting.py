"""Tells whether the quotes in a CSV or TSV file enclose cells, or may be part of the text.

Many TSV files are written without quoting. Read as if they had it, a cell that starts with a quote
loses it, and swallows every row up to the next one. So rows are read in the standard way, and each
is compared with what it would be without quoting, until one shows that the file is quoted.
"""

from tokenbeam.corpus.filetypes.header import Dialect, width_of


class Quotes:
    """`doubt` is the line of a row that can be read both ways, while nothing settles it."""

    def __init__(self, dialect: Dialect, header: list[str], column: int) -> None:
        self._dialect, self._header, self._column = dialect, header, column
        self._unquoted, self._width = dialect._replace(has_quoting=False), width_of(header)
        self._needless: int | None = None  # the line of a text in quotes that it does not need
        self._has_bare_text = self._has_bare_quote = False
        self.is_settled = False
        self.doubt: int | None = None

    def see(self, row: int, lines: list[str], cells: list[str]) -> None:
        """Takes in a row: its first line's number, its lines, and its cells if it is quoted."""
        if '"' not in lines[0]:
            if self._has_bare_text:
                return
            self._has_bare_text = self._fits(cells) and bool(cells[self._column])
        else:
            self._compare(row, [self._unquoted.cells(line) for line in lines], cells)
        if self.is_settled:
            self.doubt = None
        elif self._has_bare_quote or (self._has_bare_text and self._dialect.separator == "\t"):
            self.doubt = self.doubt or self._needless

    def _compare(self, row: int, unquoted: list[list[str]], cells: list[str]) -> None:
        first, *rest = (pieces for pieces in unquoted if pieces)
        if not self._are_rows(first, rest):
            self.is_settled = self._fits(cells)
        elif not self._fits(cells) or (rest and self._width > 1):
            self.doubt = self.doubt or row
        else:
            for column, (piece, cell) in enumerate(zip(first, cells)):
                if not piece.startswith('"'):
                    self._has_bare_quote |= '"' in cell
                    self._has_bare_text |= column == self._column and bool(cell)
                elif '"' in cell:  # it was doubled, as only a writer that quotes does
                    self.is_settled = True
                elif column == self._column and cell:
                    self._needless = self._needless or row

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self._width and not any(cells[len(self._header) :])

    def _are_rows(self, first: list[str], rest: list[list[str]]) -> bool:
        """Whether the lines could be rows, and are not lines of prose that have separators."""
        lines = [first, *rest]
        fits = list(map(self._fits, lines))
        if not (fits[0] and fits[-1] and fits.count(False) * 2 < len(fits)):  # a few may be bad
            return False
        if not rest or self._width == 1:
            return True
        if first[0].isdigit() and not any(c.isdigit() for line in rest for c in line[0]):
            return False  # rows are numbered, and these lines are not
        is_prose = any(cell.startswith(" ") for line in lines for cell in line[1:])
        return self._dialect.separator == "\t" or not is_prose
