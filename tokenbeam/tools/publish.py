"""Uploads a finished dataset to the Hugging Face Hub."""

import contextlib
import io
from collections import Counter
from collections.abc import Callable
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.manifest import MANIFEST, REJECTS, Manifest, Stored, read_manifest, to_json
from tokenbeam.dataset import ownership
from tokenbeam.dataset.verify import check_file
from tokenbeam.errors import TokenbeamError, UsageError, listed
from tokenbeam.formats import FORMATS, get_format
from tokenbeam.storage.hub import hub_errors
from tokenbeam.tokenizer.resolve import TIKTOKEN_NAME
from tokenbeam.tools.card import card, job_mark

FILES_A_COMMIT = 50
_MOST_IN_A_FOLDER = 10_000
_CARD = "README.md"


def _without_places(manifest: Manifest) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest with no folder or bucket in it, and the files that had to be written again."""
    info = manifest.tokenizer
    is_named = info.commit or TIKTOKEN_NAME.fullmatch(info.name)
    public = replace(
        manifest,
        tokenizer=info if is_named else replace(info, name="custom"),
        inputs=[input if input.commit else replace(input, folder="") for input in manifest.inputs],
        datasets=[replace(one, folder="") for one in manifest.datasets],
        passed_over=[],
        notes=[],
    )
    extras = get_format(manifest.format).extras(public, None)
    public.files = [file for file in manifest.files if file.path not in (REJECTS, *extras)]
    public.files += [Stored.of(path, storage.Digest.of(data)) for path, data in extras.items()]
    return public, extras


class _Repository:
    def __init__(self, name: str, public: bool) -> None:
        self._api = HfApi()
        try:
            url = self._api.create_repo(
                name, repo_type="dataset", private=not public, exist_ok=True
            )
        except HFValidationError as error:
            raise UsageError(f"{name} is not a name of the form ORG/NAME.") from error
        self.name, self.url = url.repo_id, str(url)
        info = self._api.dataset_info(self.name)
        self.private, self._root = bool(info.private), f"hf://datasets/{self.name}@{info.sha}"
        self.files = storage.walk(self._root).keys() - {".gitattributes"} if info.sha else set()

    def read(self, path: str) -> bytes:
        return (path in self.files and storage.read_all(f"{self._root}/{path}")) or b""

    def commit(self, message: str, operations: Callable[[contextlib.ExitStack], list[Any]]) -> None:
        """The client leaves out files that the Hub already has."""

        def attempt() -> None:
            with hub_errors(self.name), contextlib.ExitStack() as stack:
                self._api.create_commit(
                    self.name, operations(stack), commit_message=message, repo_type="dataset"
                )

        storage.retry(attempt)

    def make_public(self) -> None:
        self._api.update_repo_settings(self.name, private=False, repo_type="dataset")


def _upload(
    folder: str, file: Stored, rewritten: dict[str, bytes], stack: contextlib.ExitStack
) -> Any:
    if file.path in rewritten:
        return CommitOperationAdd(file.path, rewritten[file.path])
    check_file(folder, file)
    uri = f"{folder}/{file.path}"
    if storage.is_local(uri):
        return CommitOperationAdd(file.path, uri)
    stream = storage.Stream(storage.File(uri, file.bytes))
    return CommitOperationAdd(file.path, stack.enter_context(io.BufferedReader(stream, 16 << 20)))


def publish(
    folder: str, name: str, public: bool, overwrite: bool, on_progress: Callable[[int, int], None]
) -> tuple[str, bool]:
    """Returns the repository's address, and whether anything had to be uploaded."""
    manifest, rewritten = _without_places(read_manifest(folder))
    files = list(manifest.stored())
    if max(Counter(file.path.rpartition("/")[0] for file in files).values()) > _MOST_IN_A_FOLDER:
        raise TokenbeamError(
            f"The Hub holds at most {_MOST_IN_A_FOLDER:,} files in a folder. Make larger shards "
            "with `tokenbeam convert`."
        )
    with hub_errors(f"The dataset {name}"):
        repo = _Repository(name, public)
    if not (public or repo.private):
        raise TokenbeamError(
            f"{repo.name} exists and is public. Pass --public, or choose another name."
        )
    is_ours = job_mark(manifest.job).encode() in repo.read(_CARD)
    is_done = manifest.job.encode() in repo.read(MANIFEST) and all(
        f.path in repo.files for f in files
    )
    if not is_done:
        if not is_ours:
            if repo.files and not overwrite:
                raise TokenbeamError(
                    f"{repo.name} already holds other files: {listed(sorted(repo.files), 5)}. Pass "
                    "--overwrite to replace that dataset."
                )
            old = set.union(
                *(ownership.claimed_by_trainer(format, repo.files) for format in FORMATS)
            )
            old |= {path for path in repo.files if path == MANIFEST or "-remainder." in path}
            text = card(manifest, repo.name).encode()
            repo.commit(
                "Add the dataset card",
                lambda _: [
                    *map(CommitOperationDelete, sorted(old)),
                    CommitOperationAdd(_CARD, text),
                ],
            )
        for at in range(0, len(files), FILES_A_COMMIT):
            on_progress(at, len(files))
            some = files[at : at + FILES_A_COMMIT]
            repo.commit(
                f"Add files {at + 1} to {at + len(some)} of {len(files)}",
                lambda stack: [_upload(folder, file, rewritten, stack) for file in some],  # noqa: B023
            )
        repo.commit("Add the manifest", lambda _: [CommitOperationAdd(MANIFEST, to_json(manifest))])
    if public and repo.private:
        with hub_errors(repo.name):
            repo.make_public()
    return repo.url, not is_done
