"""Objects in Google Cloud Storage."""

import contextlib
import errno
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.exceptions import InvalidOperation, RefreshError, TransportError
from google.cloud.storage import Client
from google.cloud.storage.retry import DEFAULT_RETRY
from google.resumable_media import DataCorruption, InvalidResponse
from requests import RequestException
from requests.adapters import HTTPAdapter

from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import payers
from tokenbeam.storage.backoff import announce_wait, retry
from tokenbeam.storage.gcs_client import signed_in
from tokenbeam.storage.remote import CHUNK, THREADS, Chunked, http_error, split_uri
from tokenbeam.storage.store import GZIP_MARK, File, Store, Writable

COMPOSE_SOURCES = 32
BATCH = 100
DELETE_THREADS = 4
CHUNK_SECONDS = 10
_LOGIN = "gcloud auth application-default login"
_FAILURES = (
    GoogleAPICallError,
    InvalidResponse,
    RequestException,
    RetryError,
    DataCorruption,
    TransportError,
)


def _os_error(error: Exception, uri: str) -> OSError:
    if isinstance(error, RetryError) and error.cause:
        return _os_error(error.cause, uri)
    if isinstance(error, InvalidResponse):
        return http_error(error.response.status_code, str(error), uri)
    if not isinstance(error, GoogleAPICallError):
        return OSError(errno.EIO, str(error), uri)
    message = error.message
    if error.code == 400 and "requester pays" in message.lower():
        setting = f"{payers.VARIABLE}=gs://{split_uri(uri)[0]}=PROJECT"
        message = f"The bucket bills its readers. To pay, set {setting}"
    return http_error(error.code or 500, message, uri)


def _file(blob: Any) -> File:
    stamp = str(blob.generation)
    if blob.content_encoding == "gzip":
        stamp += GZIP_MARK
    return File(f"gs://{blob.bucket.name}/{blob.name}", blob.size, stamp)


@contextlib.contextmanager
def _upload_in_chunks(blob: Any, uri: str) -> Iterator[Writable]:
    """An error in the block leaves no object. Only the client can repeat a single chunk."""

    def is_passing(error: Exception) -> bool:
        passes: bool = DEFAULT_RETRY._predicate(error)
        if passes:
            announce_wait(_os_error(error, uri))
        return passes

    briefly = DEFAULT_RETRY.with_predicate(is_passing).with_timeout(CHUNK_SECONDS)
    with blob.open("wb", chunk_size=CHUNK, checksum="crc32c", retry=briefly) as writer:
        try:
            yield writer
        except BaseException:
            # Before 3.0 the client would publish what it has so far, unless its buffer is closed.
            writer._buffer.close()
            raise


class GcsStore(Store):
    """Calls pass `retry=None`, since the client would wait in silence, even for a wrong address."""

    def __init__(self) -> None:
        client = signed_in()
        self._is_anonymous = client is None
        self._client = client or Client.create_anonymous_client()
        for scheme in ("http://", "https://"):
            self._client._http.mount(scheme, HTTPAdapter(pool_maxsize=4 * THREADS))

    @contextlib.contextmanager
    def _errors(self, uri: str) -> Iterator[None]:
        advice = f"No usable Google credentials for {uri}. Run `{_LOGIN}`."
        try:
            yield
        except InvalidOperation as error:  # after a 401, with no credentials to refresh
            raise TokenbeamError(advice) from error
        except RefreshError as error:
            if error.retryable or isinstance(error.__cause__, TransportError):
                raise OSError(errno.EIO, str(error), uri) from error
            raise TokenbeamError(advice) from error
        except _FAILURES as error:
            failure = _os_error(error, uri)
            if self._is_anonymous and isinstance(failure, PermissionError):
                raise TokenbeamError(advice) from error
            raise failure from error

    def _bucket(self, uri: str) -> Any:
        name = split_uri(uri)[0]
        return self._client.bucket(name, user_project=payers.agreed().get(f"gs://{name}"))

    def _blob(self, uri: str) -> Any:
        return self._bucket(uri).blob(split_uri(uri)[1])

    def walk(self, folder: str, depth: int | None) -> list[File]:
        def page(token: str | None) -> tuple[list[Any], str | None]:
            with self._errors(folder):
                listing = self._client.list_blobs(
                    self._bucket(folder),
                    prefix=split_uri(folder + "/")[1],
                    delimiter="/" if depth == 1 else None,
                    page_token=token,
                    retry=None,
                )
                return list(next(listing.pages)), listing.next_page_token

        files: list[File] = []
        token = None
        while True:
            blobs, token = retry(page, token)
            files += [_file(blob) for blob in blobs if not blob.name.endswith("/")]
            if not token:
                return files

    def stat(self, uri: str) -> File:
        if not split_uri(uri)[1]:
            raise FileNotFoundError(uri)
        with self._errors(uri):
            blob = self._blob(uri)
            blob.reload(retry=None)
            return _file(blob)

    def read(self, uri: str, start: int, size: int) -> bytes:
        with self._errors(uri):
            data: bytes = self._blob(uri).download_as_bytes(
                start=start, end=start + size - 1, raw_download=True, checksum=None, retry=None
            )
            return data

    def _upload(self, uri: str, data: bytes) -> None:
        with self._errors(uri):
            self._blob(uri).upload_from_string(
                data, "application/octet-stream", checksum="crc32c", retry=None
            )

    @contextlib.contextmanager
    def create(self, uri: str, durable: bool) -> Iterator[Writable]:
        with self._errors(uri), contextlib.ExitStack() as stack:
            upload: Any = None

            def send(chunk: bytes) -> None:
                nonlocal upload
                upload = upload or stack.enter_context(_upload_in_chunks(self._blob(uri), uri))
                upload.write(chunk)

            chunked = Chunked(send)
            yield chunked
            if upload:
                upload.write(chunked.rest())
            else:
                retry(self._upload, uri, chunked.rest())

    def _delete_batch(self, left: list[str]) -> None:
        """Leaves in the list what was not deleted, for the next try."""
        with self._errors(left[0]), self._client.batch(raise_exception=False) as batch:
            for uri in left:
                self._blob(uri).delete(retry=None)
        failed = {
            uri: reply.status_code
            for uri, reply in zip(left, batch._responses, strict=True)
            if not reply.ok and reply.status_code != 404
        }
        left[:] = failed.keys()
        if left:
            status = failed[left[0]]
            raise http_error(status, f"deleting was answered with {status}", left[0])

    def delete(self, uris: Sequence[str]) -> None:
        batches = [list(uris[i : i + BATCH]) for i in range(0, len(uris), BATCH)]
        with ThreadPoolExecutor(DELETE_THREADS) as pool:
            list(pool.map(lambda batch: retry(self._delete_batch, batch), batches))

    def join(self, uri: str, pieces: Sequence[File], last_check: Callable[[], None]) -> None:
        uris = [piece.uri for piece in pieces]
        while len(uris) > COMPOSE_SOURCES:
            groups = [uris[i : i + COMPOSE_SOURCES] for i in range(0, len(uris), COMPOSE_SOURCES)]
            uris = [f"{pieces[0].uri}.{uuid.uuid4().hex}" for _ in groups]
            for target, group in zip(uris, groups):
                retry(self._compose, target, group)

        def finish() -> None:
            last_check()
            self._compose(uri, uris)

        retry(finish)

    def _compose(self, uri: str, sources: list[str]) -> None:
        with self._errors(uri):
            blob = self._blob(uri)
            blob.content_type = "application/octet-stream"
            blob.compose([self._blob(source) for source in sources], retry=None)
