"""The job that uploads a finished dataset."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

from tokenbeam import storage
from tokenbeam.errors import UsageError
from tokenbeam.pipelines.keywords import Path, PublishOptions
from tokenbeam.pipelines.request import as_path, checked
from tokenbeam.tools.publish import publish as upload

_LOG = logging.getLogger("tokenbeam")


class Published(NamedTuple):
    url: str
    private: bool
    uploaded: bool  # False if the repository had it all already


def publish(folder: Path, repo: str, **options: Unpack[PublishOptions]) -> str:
    """Uploads a dataset to the Hugging Face Hub as ORG/NAME, and returns its address."""
    return run(folder, repo, options).url


def run(place: Path, repo: str, given: Mapping[str, Any]) -> Published:
    folder, options = storage.absolute(as_path("`folder`", place)), checked("publish", given)
    if not isinstance(repo, str):
        raise UsageError(f"`repo` must be a str of the form ORG/NAME, not {repo!r}.")

    def progress(done: int, total: int) -> None:
        if not options.get("quiet"):
            _LOG.info(f"Uploading: {done:,} of {total:,} files done")

    public = options.get("public", False)
    url, uploaded = upload(folder, repo, public, options.get("overwrite", False), progress)
    return Published(url, not public, uploaded)
