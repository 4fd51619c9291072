"""What tokenbeam asks of a place that holds files."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import msgspec

GZIP_MARK = "+gzip"


class File(msgspec.Struct, frozen=True, gc=False):
    """One version of a file. `stamp` is its time, generation, ETag or commit."""

    uri: str
    size: int
    stamp: str = ""

    @property
    def is_gzip_encoded(self) -> bool:
        """Whether the store holds it compressed, whatever its name. Reads give the packed bytes."""
        return self.stamp.endswith(GZIP_MARK)


class Writable(Protocol):
    def write(self, data: Any, /) -> object: ...


class Store:
    """A missing file raises `FileNotFoundError`, and any other failure an `OSError`."""

    def walk(self, folder: str, depth: int | None) -> list[File]:
        """The files below a folder. May leave out those past `depth` or in hidden folders."""
        raise NotImplementedError

    def stat(self, uri: str) -> File:
        raise NotImplementedError

    def read(self, uri: str, start: int, size: int) -> bytes:
        raise NotImplementedError

    def read_into(self, uri: str, start: int, buffer: memoryview) -> int:
        data = self.read(uri, start, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def create(self, uri: str, durable: bool) -> AbstractContextManager[Writable]:
        """The file appears whole when the block ends, or not at all if it raises.

        A `durable` file also survives a power cut from then on.
        """
        raise NotImplementedError

    def delete(self, uris: Sequence[str]) -> None:
        """Passes over files that are already gone."""
        raise NotImplementedError

    def delete_folder(self, folder: str) -> None:
        self.delete([file.uri for file in self.walk(folder, None)])

    def join(self, uri: str, pieces: Sequence[File], last_check: Callable[[], None]) -> None:
        """Creates a file from other files' bytes, downloading as few as it can.

        `last_check` is called just before the file appears, and prevents that by raising.
        """
        raise NotImplementedError
