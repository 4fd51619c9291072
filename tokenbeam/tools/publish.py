"""Uploads a finished dataset to the Hugging Face Hub."""

import contextlib
import functools
import io
from collections import Counter
from collections.abc import Callable
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.manifest import (
    MANIFEST,
    REJECTS,
    REMOVED,
    Manifest,
    Stored,
    read_manifest,
    to_json,
)
from tokenbeam.dataset import ownership
from tokenbeam.dataset.checksums import check_file
from tokenbeam.errors import TokenbeamError, listed
from tokenbeam.formats import FORMATS, get_format
from tokenbeam.storage.hub import ask_hub
from tokenbeam.tokenizer.resolve import TIKTOKEN_NAME
from tokenbeam.tools.card import card, job_mark
from tokenbeam.tools.repository import Repository

FILES_A_COMMIT = 100  # the most that the Hub advises; a full folder then fits 128 commits an hour
_MOST_IN_A_FOLDER = 10_000
_CARD = "README.md"
_PRIVATE_LISTS = (REJECTS, REMOVED)  # they name places, and quote records and benchmarks


def _without_places(manifest: Manifest) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest with no folder or bucket in it, and the files that had to be written again."""
    info = manifest.tokenizer
    is_named = info.commit or TIKTOKEN_NAME.fullmatch(info.name)
    benchmarks = tuple(
        name if name.startswith("hf://") else f"BENCHMARK{number}"
        for number, name in enumerate(manifest.choosing.decontaminate, 1)
    )
    public = replace(
        manifest,
        tokenizer=info if is_named else replace(info, name="custom"),
        inputs=[input if input.commit else replace(input, folder="") for input in manifest.inputs],
        datasets=[replace(one, folder="") for one in manifest.datasets],
        choosing=replace(manifest.choosing, decontaminate=benchmarks),
        passed_over=[],
        notes=[],
    )
    extras = get_format(manifest.format).extras(public, None)
    public.files = [file for file in manifest.files if file.path not in (*_PRIVATE_LISTS, *extras)]
    public.files += [Stored.of(path, storage.Digest.of(data)) for path, data in extras.items()]
    return public, extras


def _additions(
    folder: str, files: list[Stored], rewritten: dict[str, bytes], stack: contextlib.ExitStack
) -> list[Any]:
    additions = []
    for file in files:
        content = rewritten[file.path] if file.path in rewritten else _checked(folder, file, stack)
        additions.append(CommitOperationAdd(file.path, content))
    return additions


def _checked(folder: str, file: Stored, stack: contextlib.ExitStack) -> Any:
    """A sound file as the Hub's client takes it: a local path, or else an open stream."""
    check_file(folder, file)
    uri = f"{folder}/{file.path}"
    if storage.is_local(uri):
        return uri
    stream = storage.Stream(storage.File(uri, file.bytes))
    return stack.enter_context(io.BufferedReader(stream, 8 << 20))


def _take_over(repo: Repository, manifest: Manifest, overwrite: bool) -> None:
    """Deletes any other dataset, and adds the card by which a later attempt knows this one."""
    if repo.files and not overwrite:
        raise TokenbeamError(
            f"{repo.name} already holds other files: {listed(sorted(repo.files), 5)}. Pass "
            "--overwrite to replace that dataset."
        )
    fixed = {MANIFEST, *ownership.FIXED}
    old = {path for path in repo.files if path in fixed or "-remainder." in path}
    old |= {path for path in repo.files if path.startswith("index/") and path.endswith(".mask")}
    for format in FORMATS:
        old |= ownership.claimed_by_trainer(format, repo.files)
    text = card(manifest, repo.name).encode()
    repo.commit(
        "Add the dataset card",
        lambda _: [*map(CommitOperationDelete, sorted(old)), CommitOperationAdd(_CARD, text)],
    )


def _refuse_crowded_folders(files: list[Stored]) -> None:
    sizes = Counter(file.path.rpartition("/")[0] for file in files)
    if max(sizes.values()) > _MOST_IN_A_FOLDER:
        raise TokenbeamError(
            f"The Hub holds at most {_MOST_IN_A_FOLDER:,} files in a folder. Make larger shards "
            "with `tokenbeam convert`."
        )


def publish(
    folder: str, name: str, public: bool, overwrite: bool, on_progress: Callable[[int, int], None]
) -> tuple[str, bool]:
    """Returns the repository's address, and whether anything had to be uploaded."""
    manifest, rewritten = _without_places(read_manifest(folder))
    files = list(manifest.stored())
    _refuse_crowded_folders(files)
    repo = ask_hub(f"The dataset {name}", lambda: Repository(name, public))
    if not public and not repo.private:
        raise TokenbeamError(
            f"{repo.name} exists and is public. Pass --public, or choose another name."
        )
    is_begun = job_mark(manifest.job).encode() in repo.read(_CARD)
    has_manifest = manifest.job.encode() in repo.read(MANIFEST)
    is_done = has_manifest and all(file.path in repo.files for file in files)
    if not is_done:
        if not is_begun:
            _take_over(repo, manifest, overwrite)
        for at in range(0, len(files), FILES_A_COMMIT):
            on_progress(at, len(files))
            some = files[at : at + FILES_A_COMMIT]
            repo.commit(
                f"Add files {at + 1} to {at + len(some)} of {len(files)}",
                functools.partial(_additions, folder, some, rewritten),
            )
        repo.commit("Add the manifest", lambda _: [CommitOperationAdd(MANIFEST, to_json(manifest))])
    if public and repo.private:
        repo.make_public()
    return repo.url, not is_done
