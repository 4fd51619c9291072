"""Files of a Hub dataset at one commit, named `hf://datasets/ORG/NAME@COMMIT/PATH`."""

import contextlib
import errno
import functools
import http.client
from collections.abc import Iterator

from huggingface_hub import HfApi, hf_hub_url
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
)

from tokenbeam.errors import TokenbeamError
from tokenbeam.storage.hub_http import CONNECTION_ERRORS, request
from tokenbeam.storage.remote import http_error
from tokenbeam.storage.store import File, Store

_LOGIN = "log in with `hf auth login` or set HF_TOKEN"


@contextlib.contextmanager
def hub_errors(name: str) -> Iterator[None]:
    """Turns the Hub client's errors about `name` into ours."""
    try:
        yield
    except GatedRepoError as error:
        raise TokenbeamError(
            f"{name} is gated. Accept its terms on its Hub page, and {_LOGIN}."
        ) from error
    except RevisionNotFoundError as error:
        raise TokenbeamError(f"{name} has no such revision on the Hub.") from error
    except RepositoryNotFoundError as error:
        raise TokenbeamError(f"{name} is not on the Hub. If it is private, {_LOGIN}.") from error
    except HfHubHTTPError as error:
        status = error.response.status_code
        detail = error.server_message or http.client.responses.get(status, "no reason")
        advice = f"; {_LOGIN}" if status in (401, 403) else ""
        raise http_error(status, f"the Hub answered {status}: {detail}{advice}", name) from error
    except OfflineModeIsEnabled as error:
        raise TokenbeamError(f"{name} needs the Hub, but HF_HUB_OFFLINE is set.") from error
    except CONNECTION_ERRORS as error:
        raise OSError(errno.EIO, f"the Hub cannot be reached: {error}", name) from error


def _parse(uri: str) -> tuple[str, str, str]:
    repo, _, rest = uri.removeprefix("hf://datasets/").partition("@")
    commit, _, path = rest.partition("/")
    return repo, commit, path


def _url(uri: str) -> str:
    repo, commit, path = _parse(uri)
    return hf_hub_url(repo, path, repo_type="dataset", revision=commit)


def is_public(uri: str) -> bool:
    """Whether a file can be read without a token."""
    with hub_errors(uri), request("HEAD", _url(uri), {}) as (reply, _):
        return bool(reply.status_code < 400)


class HubStore(Store):
    def __init__(self) -> None:
        self._listing = functools.lru_cache(8)(self._list)  # a commit never changes

    def walk(self, folder: str, depth: int | None) -> list[File]:
        return self._listing(folder, depth != 1)

    def _list(self, folder: str, recursive: bool) -> list[File]:
        repo, commit, path = _parse(folder)
        with hub_errors(repo), contextlib.suppress(EntryNotFoundError):
            tree = HfApi().list_repo_tree(
                repo, path or None, recursive=recursive, revision=commit, repo_type="dataset"
            )
            root = f"hf://datasets/{repo}@{commit}"
            files = (item for item in tree if isinstance(item, RepoFile))
            return [File(f"{root}/{file.path}", file.size, commit) for file in files]
        return []

    def stat(self, uri: str) -> File:
        folder = uri.rpartition("/")[0]
        for file in self.walk(folder, 1):
            if file.uri == uri:
                return file
        raise FileNotFoundError(uri)

    def read(self, uri: str, start: int, size: int) -> bytes:
        """Makes no API call, waits out rate limits, and goes on from where a connection broke."""
        url = _url(uri)
        chunks: list[bytes] = []
        end = start + size
        with hub_errors(uri):
            while start < end:
                before = start
                wanted = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
                headers = build_hf_headers(headers=wanted)
                with request("GET", url, headers) as (reply, body):
                    hf_raise_for_status(reply)
                    if reply.status_code != 206 and start:
                        raise TokenbeamError(f"The server of {uri} does not serve byte ranges.")
                    try:
                        for chunk in body:
                            chunks.append(chunk[: end - start])
                            start += len(chunks[-1])
                        break
                    except CONNECTION_ERRORS as error:
                        broken = error
                if start == before:
                    raise broken
        return b"".join(chunks)
