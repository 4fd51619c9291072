"""One pass over a range of one file: its bytes, and the records that a reader makes of them."""

import bz2
import lzma
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from isal import igzip_lib

from tokenbeam.core.options import CHAT_LAYOUTS, Reading
from tokenbeam.corpus.filetypes.base import FileType
from tokenbeam.corpus.filetypes.content import HEAD, is_binary, other_format
from tokenbeam.errors import TokenbeamError, listed
from tokenbeam.storage import File, Stream

if TYPE_CHECKING:
    from tokenbeam.corpus.expressions.recipe import Recipe

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK = 1 << 18
CHAT_ADVICE = " (to read conversations, pass --chat)"

# Beam's readers, and the file classes of bz2 and lzma, pass over some kinds of damage in silence.
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gz": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP),
    "zst": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
_INVALID: Any = (OSError, igzip_lib.IsalError, zstd.ZstdError, lzma.LZMAError)


class Bad(msgspec.Struct):
    """Stands where a record's text should be."""

    reason: str
    detail: str


def missing(field: str, seen: Iterable[object]) -> Bad:
    names = list(seen)
    detail = f"there is no field {field!r}, only: {listed(map(repr, names), 30)}"
    if field == "text" and any(set(fields) <= set(names) for fields in CHAT_LAYOUTS.values()):
        detail += CHAT_ADVICE
    return Bad("missing_field", detail)


def too_large(limit: int) -> Bad:
    return Bad("too_large", f"the record is longer than {limit:,} bytes")


NOT_UTF8 = Bad("not_utf8", "the bytes are not UTF-8; if they are Latin-1 or UTF-16, convert them")
FILTERED = object()  # stands for the text of a record that does not meet the condition


class Records(msgspec.Struct, gc=False):
    """Records as columns: the text, then each other field. `size` is about their bytes."""

    columns: list[list[Any]]
    rows: Sequence[int]
    places: Sequence[int]
    size: int
    is_unicode: bool = True  # known to hold no lone surrogate


class Record(msgspec.Struct, gc=False):
    """One record. `values` is None where there proves to be none, as between two separators."""

    row: int
    offset: int  # how much of the file's content comes before it
    size: int
    values: Sequence[Any] | None


def _blocks(records: Iterable[Record]) -> Iterator[list[Record]]:
    """A bad record ends its block, so that it is reported before any more is read."""
    block: list[Record] = []
    total = 0
    for record in records:
        block.append(record)
        total += record.size + 1
        if total >= BLOCK or (record.values and isinstance(record.values[0], Bad)):
            yield block
            block, total = [], 0
    if block:
        yield block


class Stripe:
    """A share of a file that must be read from its start: each `count`-th run of `size` bytes.

    A record belongs to the run in which it starts. So the share depends on the file alone, and not
    on the blocks in which it is read, nor on which of its records are bad.
    """

    def __init__(self, number: int = 0, count: int = 1, size: int = 1) -> None:
        self.number, self._count, self._size = number, count, size
        self.run = 0  # of the records that were selected last

    def select(self, offsets: Sequence[int]) -> Iterator[slice]:
        """Of the records at these ascending offsets, those in the share, a run at a time."""
        first = 0
        while first < len(offsets):
            run, stop = 0, len(offsets)
            if self._count > 1:
                run = offsets[first] // self._size
                stop = bisect_left(offsets, (run + 1) * self._size, first)
            if run % self._count == self.number:
                self.run = run
                yield slice(first, stop)
            first = stop


class Scan:
    """`lines` counts the lines passed so far, and `position` is how far into the file that is.

    `spans` are the half-open ranges of the file whose records the scan has taken, and `end` is
    the file's total, once that is known. They count decompressed bytes in JSON Lines, and records
    in all else. The spans of all of a file's units must cover 0 to `end` exactly once.
    """

    def __init__(
        self,
        file: File,
        file_type: FileType,
        codec: str | None,
        reading: Reading,
        start: int = 0,
        stop: int | None = None,
        stripe: Stripe | None = None,
    ) -> None:
        self.file, self.type, self.codec, self.reading = file, file_type, codec, reading
        self.start, self.stop, self.stripe = start, stop, stripe or Stripe()
        self.fields = (reading.text_field, *reading.extra_fields)
        self.names: dict[str, None] | None = None  # if given, gathers the file's field names
        self.recipe: Recipe | None = None  # the condition and the template
        self.ruled_out: list[int] = []  # counts of records that were filtered without being read
        self.lines, self.position = 0, start
        self.spans: list[tuple[int, int]] = []
        self.end: int | None = None
        self.peeks = False  # wants only the first records, so nothing is fetched ahead
        self.content: bytes | None = None  # the whole file, if it was fetched ahead

    @property
    def is_small_text(self) -> bool:
        return self.file.size <= BLOCK and self.type.is_sequential

    @property
    def rows_are_lines(self) -> bool:
        """Whether the rows of the records so far are line numbers, and not record numbers."""
        return self.lines > 0

    @property
    def needed(self) -> tuple[str, ...]:
        """The fields of which a file must have one. The first is the first of `fields`."""
        return (
            self.recipe.layouts.needed if self.recipe and self.recipe.layouts else self.fields[:1]
        )

    @property
    def advice(self) -> str:
        """What to do about a file that lacks the first field."""
        return "Give --text-field" if self.reading.template is None else "Check --template"

    def note_names(self, record: object, prefix: str = "") -> None:
        if self.names is not None and isinstance(record, dict):
            for name, value in record.items():
                self.names[prefix + name] = None
                self.note_names(value, f"{prefix}{name}.")

    def rule_out(self, start: int, stop: int) -> None:
        """Accounts for records that the condition cannot keep. They fall to the first stripe."""
        if self.stripe.number == 0:
            self.spans.append((start, stop))
            self.ruled_out.append(stop - start)

    def byte_offset(self, place: int) -> int | None:
        """Where the record with this place starts in the file's content, if that is known."""
        return place if self.rows_are_lines and self.type.places_are_offsets else None

    def expect(self, stream: Stream, ranges: Iterable[tuple[int, int]]) -> None:
        if not self.peeks:
            stream.expect(ranges)

    def damaged(self, cause: object) -> TokenbeamError:
        with Stream(self.file) as stream:
            if (head := stream.read(32)).startswith(b"version"):
                self._check_text(head, refuse_binary=False)
        return TokenbeamError(f"{self.file.uri} is damaged or cut off: {cause}")

    def _check_text(self, head: bytes, refuse_binary: bool) -> None:
        cause = other_format(head)
        if not cause and refuse_binary and is_binary(head):
            cause = "is binary data, not text"
        if cause:
            raise TokenbeamError(f"{self.file.uri}, line 1: the file {cause}.")

    def chunks(self, start: int = 0, *, refuse_binary: bool = False) -> Iterator[bytes]:
        """The file's bytes, decompressed, up to its end. Its head is whole in the first chunk.

        A file in a known format that is not text, such as ZIP, is always refused. `refuse_binary`
        extends that to any file that starts with binary data.
        """
        chunks = self._decompressed(self.codec) if self.codec else self._raw(start)
        if not start:
            head = b""
            while len(head) < HEAD and (chunk := next(chunks, None)):
                head += chunk
            if head:
                self._check_text(head[:HEAD], refuse_binary)
                yield head
        yield from chunks

    def _raw(self, start: int) -> Iterator[bytes]:
        if self.content:
            self.position = self.file.size
            yield self.content[start:]
            return
        with Stream(self.file) as stream:
            self.expect(stream, [(start, self.stop + BLOCK if self.stop else self.file.size)])
            self.position = stream.seek(start)
            while self.position < self.file.size:
                chunk = stream.read(BLOCK)
                self.position += len(chunk)
                yield chunk

    def _decompressed(self, codec: str) -> Iterator[bytes]:
        decompressor = _DECOMPRESSORS[codec]()
        for data in self._raw(0):
            while True:
                if decompressor.eof:  # another member may follow; xz allows zeros between them
                    data = data.lstrip(b"\0") if codec == "xz" else data
                    if not data:
                        break
                    decompressor = _DECOMPRESSORS[codec]()
                try:
                    chunk = decompressor.decompress(data, BLOCK)
                except _INVALID as error:
                    raise self.damaged(f"it is not valid {codec} data ({error})") from error
                if chunk:
                    yield chunk
                data = decompressor.unused_data if decompressor.eof else b""
                if not decompressor.eof and decompressor.needs_input and len(chunk) < BLOCK:
                    break
        if not decompressor.eof:
            raise self.damaged("its compressed data ends early")

    def take(self, offsets: Sequence[int], edges: Sequence[int]) -> Iterator[slice]:
        """Selects the stripe's records, and notes their spans.

        Record `i` starts at `offsets[i]`, and spans `edges[i]` to `edges[i + 1]`.
        """
        for taken in self.stripe.select(offsets):
            start, stop = edges[taken.start], edges[taken.stop]
            if self.spans and self.spans[-1][1] == start:
                start = self.spans.pop()[0]
            if start < stop:
                self.spans.append((start, stop))
            yield taken

    def batched(self, records: Iterable[Record], is_unicode: bool = True) -> Iterator[Records]:
        """Gathers the stripe's share of all of a file's records."""
        before = 0
        for block in _blocks(records):
            numbers = range(before, before + len(block) + 1)
            for taken in self.take([record.offset for record in block], numbers):
                if found := [record for record in block[taken] if record.values is not None]:
                    rows, _, sizes, values = zip(*map(msgspec.structs.astuple, found))
                    columns = [list(column) for column in zip(*values)]
                    yield Records(columns, rows, rows, sum(sizes) + len(rows), is_unicode)
            before += len(block)
        self.end = before

    def only(self, text: object) -> list[Any]:
        """A record's values where there is a text, or a `Bad`, and no other field."""
        return [text, *[None] * (len(self.fields) - 1)]
