"""Writes files whole or not at all, and keeps their checksums."""

import contextlib
import io
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from tokenbeam.storage.backoff import retry
from tokenbeam.storage.files import store
from tokenbeam.storage.store import File, Writable
from tokenbeam.storage.stream import read_blocks


class Digest(msgspec.Struct):
    """The size and CRC-32 of some bytes. Those of pieces combine into that of the whole."""

    size: int = 0
    crc: int = 0

    @classmethod
    def of(cls, data: bytes) -> "Digest":
        """For small files. It does without the faster `isal`, which a reader may not have."""
        return cls(len(data), zlib.crc32(data))

    @property
    def checksum(self) -> str:
        return f"crc32:{self.crc:08x}"

    def update(self, data: Any) -> None:
        from isal import isal_zlib

        self.size += memoryview(data).nbytes
        self.crc = isal_zlib.crc32(data, self.crc)

    def extend(self, other: "Digest") -> None:
        from isal import isal_zlib

        self.size += other.size
        self.crc = isal_zlib.crc32_combine(self.crc, other.crc, other.size)


def digest_of(file: File) -> Digest:
    digest = Digest()
    for block in read_blocks(file):
        digest.update(block)
    return digest


class Sink(io.RawIOBase):
    """A file being written. Takes bytes or contiguous arrays."""

    def __init__(self, target: Writable) -> None:
        self._target, self.digest = target, Digest()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if view.nbytes:
            self._target.write(view.cast("B"))
            self.digest.update(view)
        return view.nbytes

    def tell(self) -> int:
        return self.digest.size


@contextlib.contextmanager
def create(uri: str, durable: bool = True) -> Iterator[Sink]:
    with store(uri).create(uri, durable) as target:
        yield Sink(target)


def write(uri: str, blocks: Iterable[Any], durable: bool = True) -> Digest:
    with create(uri, durable) as sink:
        for block in blocks:
            sink.write(block)
    return sink.digest


def write_all(uri: str, data: bytes, durable: bool = True) -> Digest:
    return retry(write, uri, [data], durable)
