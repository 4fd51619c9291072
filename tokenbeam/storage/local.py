"""Files on a local or mounted disk."""

import contextlib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from io import BufferedWriter
from typing import Any

from tokenbeam.errors import TokenbeamError
from tokenbeam.storage.store import File, Store, Writable

PARTIAL = re.compile(r"(.*/)?\.tokenbeam-[0-9a-f]{32}\.partial")
_FLUSH_BYTES = 16 << 20


def _file(path: str, status: os.stat_result) -> File:
    # Programs such as `cp -p` set a file's mtime back. None can do that to its ctime.
    return File(path, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")


def _sync_folder(folder: str) -> None:
    """A new name survives a power cut only once its folder is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folder(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync_folder(os.path.dirname(folder))


def _flush_and_uncache(descriptor: int) -> None:
    """Starts writing a file's pages, and lets clean ones serve again: fresh ones cost far more."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


class _Flushing:
    """Sends data to the disk as it comes, so that the final sync has little to wait for."""

    def __init__(self, file: BufferedWriter) -> None:
        self._file, self._waiting = file, 0

    def write(self, data: Any) -> None:
        self._waiting += self._file.write(data)
        if self._waiting >= _FLUSH_BYTES:
            _flush_and_uncache(self._file.fileno())
            self._waiting = 0


class LocalStore(Store):
    def walk(self, folder: str, depth: int | None) -> list[File]:
        return self.walk_visible(folder, depth)[0]

    def walk_visible(self, folder: str, depth: int | None) -> tuple[list[File], list[str]]:
        """The files below a folder, and the hidden folders that were not entered."""
        hidden: list[str] = []
        files = list(self._walk(folder, depth, (), hidden)) if os.path.isdir(folder) else []
        return files, hidden

    def _walk(
        self, folder: str, depth: int | None, above: tuple[str, ...], hidden: list[str]
    ) -> Iterator[File]:
        real = os.path.realpath(folder)
        if depth == 0 or real in above:  # a link back up
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_dir():
                    try:
                        yield _file(entry.path, entry.stat())
                    except FileNotFoundError:
                        if entry.is_symlink():  # fails by name if anyone reads it
                            yield _file(entry.path, entry.stat(follow_symlinks=False))
                elif entry.name.startswith("."):
                    hidden.append(entry.path)
                else:
                    levels_left = None if depth is None else depth - 1
                    yield from self._walk(entry.path, levels_left, (*above, real), hidden)

    def stat(self, uri: str) -> File:
        status = os.stat(uri)
        if stat.S_ISDIR(status.st_mode):
            raise FileNotFoundError(uri)
        if not stat.S_ISREG(status.st_mode):
            raise TokenbeamError(f"{uri} is a pipe or a device. Save its data to a file first.")
        return _file(uri, status)

    def read(self, uri: str, start: int, size: int) -> bytes:
        descriptor = os.open(uri, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, start)
        finally:
            os.close(descriptor)

    def read_into(self, uri: str, start: int, buffer: memoryview) -> int:
        descriptor = os.open(uri, os.O_RDONLY)
        try:
            return os.preadv(descriptor, [buffer], start)
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def create(self, uri: str, durable: bool) -> Iterator[Writable]:
        folder = os.path.dirname(uri)
        _make_folder(folder)
        partial = f"{folder}/.tokenbeam-{uuid.uuid4().hex}.partial"
        try:
            with open(partial, "wb") as file:
                yield _Flushing(file) if durable else file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(partial, uri)
            if durable:
                _sync_folder(folder)
        except BaseException:
            self.delete([partial])
            raise

    def delete(self, uris: Sequence[str]) -> None:
        for uri in uris:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(uri)

    def delete_folder(self, folder: str) -> None:
        super().delete_folder(folder)
        shutil.rmtree(folder, ignore_errors=True)

    def join(self, uri: str, pieces: Sequence[File], last_check: Callable[[], None]) -> None:
        with self.create(uri, durable=True) as target:
            for piece in pieces:
                with open(piece.uri, "rb") as source:
                    shutil.copyfileobj(source, target, 1 << 18)
                    _flush_and_uncache(source.fileno())
            last_check()
