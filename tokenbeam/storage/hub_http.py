"""Streams a reply through the Hub client's own session, with its proxies and certificates.

huggingface_hub is built on requests in 0.x, on httpx in 1.x and on httpx2 since. This is the one
place where that shows.
"""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import huggingface_hub
import requests
import urllib3

_MAJOR = int(huggingface_hub.__version__.partition(".")[0])
_utils: Any = importlib.import_module("huggingface_hub.utils")

CONNECTION_ERRORS: tuple[type[Exception], ...]
if _MAJOR == 0:
    CONNECTION_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
else:
    _httpx = importlib.import_module("httpx" if _MAJOR == 1 else "httpx2")
    CONNECTION_ERRORS = (_httpx.TransportError,)


@contextlib.contextmanager
def request(
    method: str, url: str, headers: dict[str, str], follow: bool = False
) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """The reply, and its body as it arrives. `follow` is for redirects."""
    session, options = _utils.get_session(), {"headers": headers, "timeout": 60}
    if _MAJOR == 0:
        with session.request(method, url, stream=True, allow_redirects=follow, **options) as reply:
            # Unlike iter_content, this hands over the last bytes before a connection broke.
            is_encoded = "Content-Encoding" in reply.headers
            yield reply, reply.raw.stream(1 << 16, decode_content=is_encoded)
    else:
        with session.stream(method, url, follow_redirects=follow, **options) as reply:
            yield reply, reply.iter_bytes()
