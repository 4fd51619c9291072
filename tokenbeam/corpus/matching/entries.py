"""A file that an input matches, and what becomes of it."""

import enum

import msgspec

from tokenbeam.corpus.matching.names import classify
from tokenbeam.storage import File


class Match(enum.Enum):
    """How plainly a file was asked for."""

    NAMED = enum.auto()  # an argument of its own, typed by the user or by a shell's `*`
    SPELLED = enum.auto()  # by a glob such as `*.py`, or by a dataset's card
    SWEPT = enum.auto()  # with all else in its folder


class Entry(msgspec.Struct, gc=False):
    """A file, or a whole folder that is passed over, whose address then ends in `/`."""

    file: File
    root: str  # the folder that the input names, that its glob starts in, or that holds its file
    match: Match
    split: str | None = None
    config: str | None = None  # set where a dataset's own rules chose the file and its split
    reason: str | None = None  # why it is passed over
    # These follow from `file`. They are kept because every step asks for them.
    uri: str = ""
    file_type: str | None = None
    codec: str | None = None

    def __post_init__(self) -> None:
        self.uri = self.file.uri
        self.file_type, self.codec = classify(self.uri.rpartition("/")[2])

    @property
    def name(self) -> str:
        """Its path from `root`."""
        return self.file.uri[len(self.root) + 1 :]


def passed(uri: str, root: str, reason: str) -> Entry:
    return Entry(File(uri, 0), root, Match.SWEPT, reason=reason)


def to_read(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.reason is None]
