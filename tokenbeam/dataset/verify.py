"""Checks a finished dataset against its manifest, and its parts against one another.

`check_dataset` looks at all but the shards. `CHECK_SHARDS` then reads each
shard with its index. What passes both can be read whole, by every reader.
"""

import contextlib
from collections.abc import Iterator, Sequence

import msgspec

from tokenbeam import storage
from tokenbeam.core.hashing import KEYS
from tokenbeam.core.manifest import MANIFEST, Manifest, Stored, read_manifest, read_sources
from tokenbeam.core.passes import Pass
from tokenbeam.dataset import ownership
from tokenbeam.dataset.checksums import check_file
from tokenbeam.dataset.consistency import file_faults, manifest_faults
from tokenbeam.dataset.reader import Dataset
from tokenbeam.dataset.shard_check import Check, check_shard
from tokenbeam.errors import TokenbeamError

_MOST_SHOWN = 30
_MOST_SOURCES = 1 << 31


def _checks(datasets: dict[str, Manifest], _: object) -> Iterator[Check]:
    for folder, manifest in datasets.items():
        sources = _MOST_SOURCES  # if their list is damaged, which `check_dataset` reports
        with contextlib.suppress(TokenbeamError, ValueError, msgspec.DecodeError):
            sources = len(read_sources(folder))
        for name, split in manifest.splits.items():
            for number in range(len(split.stream)):
                yield Check(folder=folder, split=name, shard=number, sources=sources)


def _run_check(datasets: dict[str, Manifest], task: Check) -> Check:
    check = msgspec.structs.replace(task)
    try:
        check_shard(Dataset(task.folder, datasets[task.folder], task.split, mapped=False), check)
    except TokenbeamError as error:
        check.problem = str(error)
    return check


def _problems(datasets: dict[str, Manifest], _: object, checks: list[Check]) -> list[str]:
    if problems := [check.problem for check in checks if check.problem]:
        return list(dict.fromkeys(problems))
    for folder, manifest in datasets.items():
        for name, split in manifest.splits.items():
            own = [check for check in checks if (check.folder, check.split) == (folder, name)]
            padding = sum(check.padding for check in own)
            text_bytes = sum(check.text_bytes for check in own)
            trained = sum(check.trained_tokens for check in own)
            listed = (split.padding, split.text_bytes, split.trained_tokens or 0)
            if (padding, text_bytes, trained) != listed:
                problems.append(f"{folder}/{MANIFEST}: the totals of {name} differ from its index.")
            if sum(check.links for check in own) % KEYS != 0:  # hashes wrap around
                problems.append(f"{folder}/index: the pieces of {name} do not link up.")
    return problems


CHECK_SHARDS: Pass[dict[str, Manifest], object] = Pass(
    "CheckShards", _checks, _run_check, _problems
)


def check_dataset(folder: str, manifest: Manifest) -> list[str]:
    """What is wrong apart from the shards. Raises if the manifest cannot even be followed."""
    refuse_damage([f"{folder}/{MANIFEST}: {fault}." for fault in manifest_faults(manifest)])

    def problem(stored: Stored) -> str | None:
        try:
            check_file(folder, stored)
        except TokenbeamError as error:
            return str(error)
        return None

    problems = list(filter(None, storage.map_requests(folder, problem, manifest.files)))
    if not problems:  # only sound files are worth comparing with the manifest
        problems = [f"{folder}/{MANIFEST}: {fault}." for fault in file_faults(folder, manifest)]
    named = {file.path for file in manifest.stored()}
    strays = ownership.claimed_by_trainer(manifest.format, storage.walk(folder, 2)) - named
    lines = [f"{folder}/{name} is a stray: the manifest does not list it." for name in strays]
    return problems + sorted(lines)


def checked_manifest(folder: str) -> Manifest:
    """The manifest of a dataset that passes `check_dataset`."""
    manifest = read_manifest(folder)
    refuse_damage(check_dataset(folder, manifest))
    return manifest


def refuse_damage(problems: Sequence[str]) -> None:
    if problems:
        lines = list(problems[:_MOST_SHOWN])
        if len(problems) > _MOST_SHOWN:
            lines.append(f"and {len(problems) - _MOST_SHOWN:,} more")
        raise TokenbeamError("\n  ".join(["The dataset is not whole:", *lines]))
