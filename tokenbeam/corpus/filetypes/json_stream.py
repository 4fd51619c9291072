"""Reads JSON whose records are in one array, or span several lines."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator

from tokenbeam.corpus.filetypes.content import HEAD
from tokenbeam.corpus.filetypes.json_records import LENIENT, TOO_DEEP, values_of
from tokenbeam.corpus.filetypes.scan import NOT_UTF8, Record, Scan, too_large
from tokenbeam.errors import TokenbeamError

_SPACE = re.compile(r"[ \t\r\n]*")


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


class _Window:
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


class RecordStream:
    """The records of one array, or records that follow each other with any white space in them.

    After an error the next record cannot be found, so none can be skipped.
    """

    def __init__(self, chunks: Iterable[bytes], scan: Scan) -> None:
        self._text, self._scan = _Window(chunks), scan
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
            raise self._broken(TOO_DEEP.detail) from error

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
                value, end = LENIENT.raw_decode(text.window, text.at)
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
        self._scan.note_names(value)
        values = values_of(value, self._scan.fields, self._scan.needed)
        record = Record(self._row, self._offset, end - text.at, values)
        self._offset += record.size
        text.at = end
        return record
