"""A dataset repository on the Hugging Face Hub, which is created if it is not there."""

import contextlib
import errno
import re
from collections.abc import Callable
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from tokenbeam import storage
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.storage.hub import ALLOWANCE, ask_hub
from tokenbeam.storage.remote import http_error


def _upload_error(error: RuntimeError, name: str) -> Exception:
    """Xet reports every failure as a RuntimeError, and uploads by LFS wrap theirs in one."""
    if isinstance(error.__cause__, HfHubHTTPError):
        return error.__cause__
    detail = re.sub(r"(https?://[^\s?]+)\?[^\s)]+", r"\1", str(error))  # without signatures
    status = re.search(r"\b(4\d\d) [A-Z][a-z]", detail)
    if status is None:
        return OSError(errno.EIO, f"the upload failed: {detail}", name)
    if status[1] == "402":
        return TokenbeamError(f"{name}: the upload failed: {detail}. {ALLOWANCE}")
    return http_error(int(status[1]), f"the upload failed: {detail}", name)


class Repository:
    """`files` and `read` give the repository as it was when it was opened."""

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
        self.private = bool(info.private)
        self._root = f"hf://datasets/{self.name}@{info.sha}"
        self.files = storage.walk(self._root).keys() - {".gitattributes"} if info.sha else set()

    def read(self, path: str) -> bytes:
        """A file's content, or nothing if it is not there."""
        if path not in self.files:
            return b""
        return storage.read_all(f"{self._root}/{path}") or b""

    def commit(self, message: str, operations: Callable[[contextlib.ExitStack], list[Any]]) -> None:
        """Each attempt calls `operations` afresh, with a stack that closes the files it opens.

        The client leaves out files that the Hub already has.
        """

        def attempt() -> None:
            with contextlib.ExitStack() as stack:
                changes = operations(stack)
                try:
                    self._api.create_commit(
                        self.name, changes, commit_message=message, repo_type="dataset"
                    )
                except RuntimeError as error:
                    raise _upload_error(error, self.name) from None

        ask_hub(self.name, attempt)

    def make_public(self) -> None:
        ask_hub(
            self.name,
            lambda: self._api.update_repo_settings(self.name, private=False, repo_type="dataset"),
        )
