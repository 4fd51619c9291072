"""Small questions about the addresses of files and folders."""

import re
from collections.abc import Collection

from tokenbeam.storage.addresses import on_hub

# Inputs that share no more than this have nothing to do with each other.
_TOO_GENERAL = {"", "/home", "/Users", "gs:/", "s3:/"}


def commit_of(uri: str) -> str | None:
    """The commit that a Hub address is pinned to."""
    pinned = re.search(r"@(\w+)", uri) if on_hub(uri) else None
    return pinned[1] if pinned else None


def parent(uri: str) -> str:
    return uri.rpartition("/")[0]


def base_name(uri: str) -> str:
    return uri.rpartition("/")[2]


def relative(uri: str, folder: str) -> str:
    return uri[len(folder) + 1 :]


def common_folder(uris: Collection[str]) -> str:
    """The deepest folder that holds all these files."""
    shared = []
    for first, last in zip(min(uris).split("/")[:-1], max(uris).split("/")[:-1]):
        if first != last:
            break
        shared.append(first)
    return "/".join(shared)


def is_shared_home(folder: str) -> bool:
    """Whether files that have this folder in common belong together."""
    if on_hub(folder + "/"):
        return commit_of(folder) is not None
    return folder not in _TOO_GENERAL
