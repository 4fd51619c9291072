"""Which files in a folder are tokenbeam's own, and so may be replaced or deleted.

A finished dataset's files follow from its manifest. While a job writes shards there is no manifest,
and a claim file lists them instead, along with what is left of the dataset being replaced.
"""

import contextlib
import re
from collections.abc import Collection, Iterable

import msgspec

from tokenbeam import storage
from tokenbeam.core.manifest import MANIFEST, REJECTS, REMOVED, SOURCES, Manifest, find_manifest
from tokenbeam.core.options import NAME
from tokenbeam.dataset.paths import CLAIM, split_paths
from tokenbeam.errors import TokenbeamError, listed
from tokenbeam.formats import get_format
from tokenbeam.storage.local import PARTIAL
from tokenbeam.tokenizer.frozen import FILES, MODEL_FILE

FIXED = (SOURCES, REJECTS, REMOVED, *(f"tokenizer/{name}" for name in (*FILES, MODEL_FILE)))
# Names that stay inside the folder, at most one level down.
_SAFE = re.compile(rf"{NAME.pattern}(/[\w.-]*\w)?|[\w.-]*\w")


class Claim(msgspec.Struct):
    """`run` is the launch that holds the folder. It is empty while the folder changes hands."""

    files: list[str]
    run: str = ""


def read_claim(folder: str) -> Claim | None:
    data = storage.read_all(f"{folder}/{CLAIM}")
    try:
        return None if data is None else msgspec.json.decode(data, type=Claim)
    except msgspec.DecodeError as error:
        raise TokenbeamError(f"{folder}/{CLAIM} is damaged. Delete it: {error}") from error


def write_claim(folder: str, run: str, files: Iterable[str]) -> None:
    uri, data = f"{folder}/{CLAIM}", msgspec.json.encode(Claim(sorted(files), run))
    try:
        storage.write_all(uri, data)
    except FileNotFoundError:  # a second attempt at the same claim cleared the partial files
        storage.write_all(uri, data)


def owned(manifest: Manifest | None, claim: Claim | None) -> set[str]:
    """A path in a manifest counts only if tokenbeam would have chosen that very name."""
    names = set(claim.files if claim else ())
    if manifest:
        expected = {*FIXED, *get_format(manifest.options.format).extras(manifest, None)}
        for name, split in manifest.splits.items():
            segments = sum(len(shard.indexes) for shard in split.shards)
            expected.update(split_paths(manifest.options, name, segments, bool(split.remainder)))
        names |= expected & {file.path for file in manifest.stored()}
    return set(filter(_SAFE.fullmatch, names))


def files_in(folder: str) -> set[str]:
    """The addresses of the files of a dataset, finished or not, if this folder holds one."""
    with contextlib.suppress(TokenbeamError, PermissionError):  # someone else's manifest
        if names := owned(find_manifest(folder), read_claim(folder)):
            return {f"{folder}/{name}" for name in (*names, MANIFEST, CLAIM)}
    return set()


def claimed_by_trainer(format: str, names: Iterable[str]) -> set[str]:
    """The files that a trainer, or tokenbeam, would take as part of a dataset of this format."""
    pattern = re.compile(rf"{get_format(format).claims}|index/[\w.-]+-\d{{6}}\.parquet")
    return set(filter(pattern.fullmatch, names))


def refuse_foreign(folder: str, names: Collection[str]) -> None:
    if names:
        raise TokenbeamError(
            f"{folder} holds files that tokenbeam did not write, and that would be replaced or "
            f"taken for part of the dataset: {listed(sorted(names))}. Move them, or choose "
            "another --output."
        )


def partial_files(names: Iterable[str]) -> list[str]:
    """What writers that were killed left behind."""
    return list(filter(PARTIAL.fullmatch, names))
