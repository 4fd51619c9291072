"""Checks one file of a dataset against the size and the checksum that the manifest gives it."""

from tokenbeam import storage
from tokenbeam.core.manifest import Stored
from tokenbeam.errors import TokenbeamError


def check_size(folder: str, stored: Stored) -> storage.File:
    uri = f"{folder}/{stored.path}"
    file = storage.stat(uri)
    if file is None:
        raise TokenbeamError(f"{uri} is missing.")
    if file.size != stored.bytes:
        raise TokenbeamError(f"{uri} has {file.size:,} bytes, and should have {stored.bytes:,}.")
    return file


def check_digest(file: storage.File, digest: storage.Digest, stored: Stored) -> None:
    if digest.checksum != stored.checksum:
        raise TokenbeamError(f"{file.uri} is damaged: its checksum differs from the manifest's.")


def check_file(folder: str, stored: Stored) -> None:
    file = check_size(folder, stored)
    check_digest(file, storage.digest_of(file), stored)
