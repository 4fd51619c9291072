"""Files of a Hub dataset at one commit, named `hf://datasets/ORG/NAME@COMMIT/PATH`."""

import contextlib
import errno
import functools
import http.client
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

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
from tokenbeam.storage.backoff import retry
from tokenbeam.storage.files import map_requests
from tokenbeam.storage.hub_http import CONNECTION_ERRORS, request
from tokenbeam.storage.hub_limits import rate_limited
from tokenbeam.storage.hub_token import token
from tokenbeam.storage.remote import http_error
from tokenbeam.storage.store import File, Store

_LOGIN = "log in with `hf auth login` or set HF_TOKEN"
ALLOWANCE = (
    "The account's allowance on the Hub is spent. Free some storage there or change its plan, "
    "and run the same command again to go on. Public datasets have a larger allowance."
)
_MOST_REDIRECTS = 10
_MOST_HANDED_ON = 500  # each may cost a call, of the 3,000 that are allowed without a token
T = TypeVar("T")
Reply = tuple[Any, Iterator[bytes]]


class _Address(NamedTuple):
    """The Hub counts calls to /resolve/, and redirects them to a host that counts nothing."""

    url: str  # signed, on that host
    is_public: bool  # it was given without a token


_ADDRESSES: dict[str, _Address] = {}  # by file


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
        if status == 429:
            uri = name if "://" in name else f"hf://datasets/{name.removeprefix('The dataset ')}"
            raise rate_limited(error.response.headers, detail, uri) from error
        if status == 402 or (status == 403 and "storage limit" in detail.lower()):
            raise TokenbeamError(
                f"{name}: the Hub answered {status}: {detail}. {ALLOWANCE}"
            ) from error
        advice = f"; {_LOGIN}" if status in (401, 403) else ""
        raise http_error(status, f"the Hub answered {status}: {detail}{advice}", name) from error
    except OfflineModeIsEnabled as error:
        raise TokenbeamError(f"{name} needs the Hub, but HF_HUB_OFFLINE is set.") from error
    except CONNECTION_ERRORS as error:
        raise OSError(errno.EIO, f"the Hub cannot be reached: {error}", name) from error


def ask_hub(name: str, function: Callable[[], T]) -> T:
    """Makes a call that is safe to repeat, through rate limits and passing errors."""
    return retry(hub_errors(name)(function))


def _parse(uri: str) -> tuple[str, str, str]:
    repo, _, rest = uri.removeprefix("hf://datasets/").partition("@")
    commit, _, path = rest.partition("/")
    return repo, commit, path


def _url(uri: str) -> str:
    repo, commit, path = _parse(uri)
    return hf_hub_url(repo, path, repo_type="dataset", revision=commit)


def _is_on_hub(url: str, uri: str) -> bool:
    return urlsplit(url)[:2] == urlsplit(_url(uri))[:2]


def _resolve(
    method: str, uri: str, headers: dict[str, str], stack: contextlib.ExitStack
) -> str | Reply:
    """The file's address on another host, or else the Hub's own reply. Only the Hub is asked."""
    url = _url(uri)
    for _ in range(_MOST_REDIRECTS):
        reply, body = stack.enter_context(request(method, url, headers))
        if reply.status_code not in (301, 302, 303, 307, 308):
            return reply, body
        b"".join(body)  # so that the connection can be used again
        url = urljoin(url, reply.headers["Location"])
        if not _is_on_hub(url, uri):
            return url
    raise TokenbeamError(f"The Hub redirects {uri} in a circle.")


def is_public(uri: str) -> bool:
    """Whether a file can be read without a token."""

    def ask() -> bool:
        with contextlib.ExitStack() as stack:
            found = _resolve("HEAD", uri, {}, stack)
            if isinstance(found, str):
                return True
            if found[0].status_code in (401, 403, 404):
                return False
            hf_raise_for_status(found[0])
            return True

    return ask_hub(uri, ask)


def _public_address(uri: str) -> str | None:
    known = _ADDRESSES.get(uri)
    if known and known.is_public:
        return known.url
    with contextlib.suppress(*CONNECTION_ERRORS), contextlib.ExitStack() as stack:
        if isinstance(found := _resolve("HEAD", uri, {}, stack), str):
            return found
    return None


def public_addresses(uris: Sequence[str]) -> dict[str, str]:
    """Addresses that the Hub gives to anyone. That of a private file is a key to it."""
    uris = uris[:_MOST_HANDED_ON]
    if not uris or not (first := _public_address(uris[0])):
        return {}
    found = [first, *map_requests(uris[0], _public_address, uris[1:])]
    return {uri: address for uri, address in zip(uris, found) if address}


def receive_address(uri: str, address: str) -> None:
    _ADDRESSES.setdefault(uri, _Address(address, is_public=True))


class HubStore(Store):
    def __init__(self) -> None:
        self._listing = functools.lru_cache(8)(self._list)  # a commit never changes
        self._resolving: dict[str, threading.Lock] = {}

    def walk(self, folder: str, depth: int | None) -> list[File]:
        return self._listing(folder, depth != 1)

    def _list(self, folder: str, recursive: bool) -> list[File]:
        repo, commit, path = _parse(folder)

        def ask() -> list[File]:
            with contextlib.suppress(EntryNotFoundError):
                tree = HfApi(token=token()).list_repo_tree(
                    repo, path or None, recursive=recursive, revision=commit, repo_type="dataset"
                )
                root = f"hf://datasets/{repo}@{commit}"
                files = (item for item in tree if isinstance(item, RepoFile))
                return [File(f"{root}/{file.path}", file.size, commit) for file in files]
            return []

        return ask_hub(repo, ask)

    def stat(self, uri: str) -> File:
        folder = uri.rpartition("/")[0]
        for file in self.walk(folder, 1):
            if file.uri == uri:
                return file
        raise FileNotFoundError(uri)

    def _open(self, uri: str, wanted: dict[str, str], stack: contextlib.ExitStack) -> Reply:
        """Uses the file's address until it is refused. The token goes to the Hub alone."""
        refused = None
        while True:
            with self._resolving.setdefault(uri, threading.Lock()):
                is_new = uri not in _ADDRESSES or _ADDRESSES[uri].url == refused
                if is_new:
                    headers = build_hf_headers(token=token(), headers=wanted)
                    found = _resolve("GET", uri, headers, stack)
                    if not isinstance(found, str):
                        hf_raise_for_status(found[0])
                        return found
                    _ADDRESSES[uri] = _Address(found, is_public="authorization" not in headers)
                address = _ADDRESSES[uri].url
            reply, body = stack.enter_context(request("GET", address, wanted, follow=True))
            status = reply.status_code
            if status < 300:
                return reply, body
            if status == 429:
                raise rate_limited(reply.headers, "Too Many Requests", uri)
            if is_new or status >= 500:
                raise http_error(status, f"the Hub's file server answered {status}", uri)
            refused = address

    def read(self, uri: str, start: int, size: int) -> bytes:
        """Makes no API call, waits out rate limits, and goes on from where a connection broke."""
        chunks: list[bytes] = []
        end = start + size

        def read_on() -> bool:
            """Whether the reply came to its end."""
            nonlocal start
            before = start
            wanted = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
            with contextlib.ExitStack() as stack:
                reply, body = self._open(uri, wanted, stack)
                if reply.status_code != 206 and start:
                    raise TokenbeamError(f"The server of {uri} does not serve byte ranges.")
                try:
                    for chunk in body:
                        chunks.append(chunk[: end - start])
                        start += len(chunks[-1])
                except CONNECTION_ERRORS:
                    if start == before:
                        raise
                    return False
            return True

        while start < end:
            if ask_hub(uri, read_on):
                break
        return b"".join(chunks)
