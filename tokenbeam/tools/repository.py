"""A dataset repository on the Hugging Face Hub, which is created if it is not there."""

import contextlib
from collections.abc import Callable
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError

from tokenbeam import storage
from tokenbeam.errors import UsageError
from tokenbeam.storage.hub import hub_errors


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
            with hub_errors(self.name), contextlib.ExitStack() as stack:
                self._api.create_commit(
                    self.name, operations(stack), commit_message=message, repo_type="dataset"
                )

        storage.retry(attempt)

    def make_public(self) -> None:
        with hub_errors(self.name):
            self._api.update_repo_settings(self.name, private=False, repo_type="dataset")
